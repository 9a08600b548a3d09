"""From a graph to machine code: the Python passes on the caller's thread, LLVM on one of its own.

LLVM runs without the GIL, so the program goes on meanwhile. Python in the background would only take turns with it.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from undertow import settings
from undertow.backends.cpu import blocks, linker, target
from undertow.backends.cpu.arithmetic import is_native
from undertow.backends.cpu.plans import Kernel, Plan, plan_for
from undertow.backends.cpu.support import Support
from undertow.bounded import remember
from undertow.compiler.loops import Parallel, Schedule
from undertow.compiler.pipeline import schedule_of
from undertow.counters import COUNTERS
from undertow.ir import Graph
from undertow.runtime import disk, queue
from undertow.runtime.launches import LAUNCHES

_MAX_LIBRARIES = 1024

# Held for the whole of a job. A fork and the exit wait for it, since llvmlite has a process-wide lock of its own.
_BUSY = threading.RLock()
_jobs: deque[Callable[[], None]] = deque()
_thread: threading.Thread | None = None
_wake = threading.Event()
_is_exiting = False

_support: Support | None = None
_libraries: dict[str, Any] = {}


class Compilation:
    """The machine code for a graph, which is there once `kernel` is set.

    It never will be once `error` is, or if it `is_pointless`: most of the graph would run through NumPy anyway, which
    the interpreter does with less ado.
    """

    def __init__(self, graph: Graph, is_urgent: bool) -> None:
        self.kernel: Kernel | None = None
        self.error: Exception | None = None
        self.is_reported = self.is_pointless = False
        current = settings.current
        try:
            schedule = schedule_of(graph, is_native, current.interpret, current.threads)
            emitted = blocks.emit(schedule, target.host())
        except Exception as error:
            self.error = error
            return
        job = partial(self._finish, graph, schedule, emitted, current)
        if 2 * len(emitted.host_calls) > graph.operations() and not current.interpret:
            self.is_pointless = True
        elif is_urgent:
            with _BUSY:
                job()
        else:
            _submit(job)

    def _finish(self, graph: Graph, schedule: Schedule, emitted: blocks.Emitted, current: settings.Settings) -> None:
        try:
            library = _library(emitted, current)
            self.kernel = Kernel(graph, schedule, emitted.host_calls, library[blocks.ENTRY], library)
        except Exception as error:
            self.error = error

    def plan(self, sizes: Sequence[int], slots: Sequence[int]) -> Plan:
        assert self.kernel is not None and _support is not None
        steps = self.kernel.schedule.steps
        _support.start_workers(max((step.parts for step in steps if isinstance(step, Parallel)), default=1))
        return plan_for(self.kernel, sizes, slots)

    @property
    def run_queue(self) -> Callable[[list[Any], int], int]:
        assert _support is not None
        return _support.run_queue


def _key(text: str, processor: target.Target) -> str:
    return disk.key_of(text, *processor, linker.version())


def _object_code(text: str, processor: target.Target, current: settings.Settings | None = None) -> tuple[bytes, bool]:
    """The code, and whether it came from the disk."""
    folder, key = (current or settings.current).cache_folder(), _key(text, processor)
    code = disk.load(folder, key)
    if code is not None:
        return code, True
    code = linker.object_code(text, processor)
    disk.store(folder, key, code)
    return code, False


def _library(emitted: blocks.Emitted, current: settings.Settings) -> Any:
    global _support
    processor = target.host()
    _support = _support or Support(processor, lambda text: _object_code(text, processor)[0])
    key = _key(emitted.text, processor)
    if key not in _libraries:
        code, is_from_disk = _object_code(emitted.text, processor, current)
        remember(_libraries, key, linker.linked(code, _support.symbols(emitted.needs), [blocks.ENTRY]), _MAX_LIBRARIES)
        COUNTERS.disk_hits += is_from_disk
        COUNTERS.compiles += not is_from_disk
    return _libraries[key]


def _submit(job: Callable[[], None]) -> None:
    _jobs.append(job)
    if _thread is None:
        _start_thread()
    _wake.set()


def _start_thread() -> None:
    global _thread, _wake
    _wake = threading.Event()
    _wake.set()
    _thread = threading.Thread(target=_work, name="undertow-compiler", daemon=True)
    _thread.start()


def _work() -> None:
    while _wake.wait():
        _wake.clear()
        finish()


def finish() -> None:
    """Compile all that is waiting, on this thread."""
    while True:
        with _BUSY:
            if _is_exiting or not _jobs:
                return
            _jobs.popleft()()


@atexit.register
def _stop() -> None:
    global _is_exiting
    _is_exiting = True
    with _BUSY:
        pass


def _before_fork() -> None:
    # In this order everywhere: a flush holds the first while it waits for the second.
    queue.LOCK.acquire()
    _BUSY.acquire()


def _after_fork() -> None:
    _BUSY.release()
    queue.LOCK.release()


def _after_fork_in_child() -> None:
    """The child has lost the workers and the compiler's thread. It starts its own, which takes over the jobs left."""
    global _thread
    _thread = None
    if _support is not None:
        _support.forget_workers()
    LAUNCHES.clear()
    _after_fork()
    if _jobs:
        _start_thread()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
