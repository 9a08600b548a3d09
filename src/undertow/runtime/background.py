"""The thread that runs LLVM.

Every job runs there, even one that the caller waits for. Only the main thread takes Ctrl-C, and an interrupt inside
llvmlite can leave its process-wide lock held. For the same reason the caller's side uses nothing of `threading` that is
written in Python.
"""

from __future__ import annotations

import _thread
import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

from undertow.holding import Held

MAX_WAITING = 64
_SECONDS_BETWEEN_PAUSES, _LONGEST_PAUSE = 5e-4, 2e-3

# Held for the whole of a job, so that a fork and the exit can wait for it.
_BUSY = threading.RLock()
_jobs: deque[tuple[Callable[[], object], SimpleQueue[None]]] = deque()
_wake: SimpleQueue[None] | None = None
_is_exiting = _unfinished = False
_last_pause = 0.0


def submit(job: Callable[[], object], wait: bool) -> None:
    """Have a job run, which must not raise. A caller that is far ahead of the thread waits in any case.

    Once the process is exiting, jobs are dropped.
    """
    global _unfinished
    if _is_exiting:
        return
    done: SimpleQueue[None] = SimpleQueue()
    wait = wait or len(_jobs) >= MAX_WAITING
    (_jobs.appendleft if wait else _jobs.append)((job, done))
    _unfinished = True  # even to wake, the thread needs the GIL
    _rouse()
    if wait:
        done.get()


def give_way() -> None:
    """Let the thread have the GIL, if it has a job. Call this often while waiting for one.

    It needs the GIL after each of its many calls of LLVM, and Python would make it wait 5 ms each time. A pause of
    no length may be over before it has woken.
    """
    global _last_pause
    if _unfinished and (busy := time.perf_counter() - _last_pause) > _SECONDS_BETWEEN_PAUSES:
        time.sleep(min(busy / 4, _LONGEST_PAUSE))
        _last_pause = time.perf_counter()


def finish() -> None:
    """Run all that is waiting, on this thread."""
    global _unfinished
    while True:
        with Held(_BUSY):
            _unfinished = bool(_jobs)
            if not _jobs:
                return
            job, done = _jobs.popleft()
            try:
                if not _is_exiting:
                    job()
            finally:
                done.put(None)


def _rouse() -> None:
    global _wake
    if _wake is None:
        wake: SimpleQueue[None] = SimpleQueue()
        try:
            _thread.start_new_thread(_work, (wake,))
        except RuntimeError:  # the process may have no more threads
            finish()
            return
        _wake = wake
    _wake.put(None)


def _work(wake: SimpleQueue[None]) -> None:
    while True:
        wake.get()
        finish()


@atexit.register
def _stop() -> None:
    global _is_exiting
    _is_exiting = True
    with Held(_BUSY):
        pass


def _after_fork_in_child() -> None:
    global _wake
    _wake = None
    _BUSY.release()
    if _jobs:
        _rouse()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_BUSY.acquire, after_in_parent=_BUSY.release, after_in_child=_after_fork_in_child)
