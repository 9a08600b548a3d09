"""The runs that have been recorded and not yet computed.

A run is the list `[block, inputs, scalars, results, launch]`. `inputs` and `results` hold `Holder`s, and `launch` is
filled in by `flush`. Machine code reads these lists, so their layout is fixed.

A result is wanted if anything but its own run refers to it when the queue is flushed. Reference counts tell that at
no cost to recording.

No failure loses a value. A run stays in its list until its results are stored, and one that fails either leaves its
inputs as they were or has a sixth item: what it takes to restore them, or to carry on. See `postponing`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from sys import getrefcount
from typing import Any, TypeAlias

from undertow import observing
from undertow.backends.holder import Holder
from undertow.errors import FailedRunError
from undertow.runtime import launches, merging, postponing
from undertow.runtime.launches import LAUNCHES
from undertow.runtime.postponing import ARRAYS, Postponed
from undertow.runtime.programs import LONG_WORK

Run: TypeAlias = list[Any]

MAX_RUNS = 512
MAX_HELD_BYTES = 64 << 20
HEAVY_BYTES = 32 << 20

# Guards the queue, the trie and the caches of programs.
LOCK = threading.RLock()
PENDING: list[Run] = []
largest = 0  # the bytes of the largest value that a pending forward run makes, if that is heavy
_held_bytes = 0
# Runs on their way to being postponed. Should a second interrupt come, they wait here.
_abandoned: list[Run] = []


class _PerThread(threading.local):
    is_winding_up = False


_THREAD = _PerThread()


def hold(nbytes: int) -> bool:
    """Count an array that pending runs may keep alive. Returns whether it is time to flush."""
    global _held_bytes
    _held_bytes += nbytes
    return _held_bytes > MAX_HELD_BYTES


def flush() -> None:
    """Compute every pending run. If one fails, it and the rest are postponed."""
    global _held_bytes, largest
    with LOCK:
        _held_bytes = largest = 0
        if _abandoned:
            _postpone_abandoned()
        if not PENDING:
            return
        runs: list[Any]
        runs, PENDING[:] = PENDING[:], ()  # with no call between, where a signal handler or another thread could run
        try:
            prepare(runs)
            (_launch if observing.current is None else _launch_observed)(runs)
        except BaseException:
            _abandoned[:] += runs  # Python takes no interrupt before this, since it is no call
            _postpone_abandoned()
            raise


def run(runs: list[Any], commit: Callable[[], None] | None = None) -> None:
    """Compute runs that are prepared already, after those that are pending.

    `commit` makes others depend on their results, and can be done twice. If a run then fails, it and the rest are
    postponed, as in a flush.
    """
    with LOCK:
        flush()
        try:
            if commit is not None:
                commit()
            (_launch if observing.current is None else _launch_observed)(runs)
        except BaseException:
            if commit is not None:
                _abandoned[:] += runs
                commit()
                _postpone_abandoned()
            raise


def _postpone_abandoned() -> None:
    while _abandoned:
        if _abandoned[-1] is not None:
            postponing.postpone(_abandoned[-1])
        del _abandoned[-1]


def catch_up(holders: Sequence[Holder]) -> None:
    """Compute those that are postponed. If that fails, they stay so."""
    if _THREAD.is_winding_up:
        raise failure()
    with LOCK:
        for run in postponing.runs_for(holders):
            _launch([run])
        postponing.collect(holders)
    if any(type(holder.data) is Postponed for holder in holders):
        raise failure()


def is_heavy() -> bool:
    """Whether the pending runs may well run out of memory, or take long enough to be interrupted on purpose."""
    nbytes = work = 0
    for run in PENDING[:]:
        load = run[0].load
        nbytes += load.nbytes
        work += load.work
    return nbytes >= HEAVY_BYTES or work >= LONG_WORK


def wind_up(clean_up: Callable[[], None]) -> None:
    """Clean up after an interrupt or a `MemoryError`, without beginning or repeating a heavy computation.

    Reading a value that would take one raises `FailedRunError`, which goes no further than this.
    """
    with LOCK:
        if is_heavy():
            _abandoned[:], PENDING[:] = _abandoned + PENDING, ()
            _postpone_abandoned()
    try:
        _THREAD.is_winding_up = True
        with suppress(FailedRunError):
            clean_up()
    finally:
        _THREAD.is_winding_up = False


def prepare(runs: list[Any]) -> None:
    """Merge the runs if that pays, give each its launch, and put None in place of those that nobody wants."""
    if 1 < len(runs) <= merging.MAX_RUNS and merging.is_worth_merging(runs) and (together := merging.merged(runs)):
        if observing.current is not None:
            observing.current.merged(runs, together[0])
        runs[:] = together
    # Last first: a run that nobody wants lets go of its inputs, which may leave earlier runs unwanted too.
    for position in range(len(runs) - 1, -1, -1):
        run = runs[position]
        key = (run[0], *map(getrefcount, run[3]))
        run[4] = LAUNCHES.get(key) or launches.choose(key)
        if run[4] is launches.NOTHING:
            runs[position] = None


def _launch(runs: list[Any]) -> None:
    """Each run is replaced by None once it is over, which frees its inputs."""
    position = 0
    while position < len(runs):
        if runs[position] is None:
            position += 1
        elif obstacles := [holder for holder in runs[position][1] if not isinstance(holder.data, ARRAYS)]:
            _pass(obstacles, runs, position)
        elif runs[position][4].is_native():
            position = runs[position][4].run_queue(runs, position)
        else:
            runs[position][4].interpret(runs[position])
            runs[position] = None


def _pass(obstacles: list[Holder], runs: list[Any], position: int) -> None:
    """Deal with inputs that have no array. If one has a marker of the recorder's instead, so do the run's results."""
    if any(holder.data is None for holder in obstacles):
        raise failure()
    if lacking := [holder.data for holder in obstacles if type(holder.data) is not Postponed]:
        _, _, _, results, launch, *_ = runs[position]
        for slot in launch.slots:
            results[slot].data = lacking[0]
        runs[position] = None
    else:
        catch_up(obstacles)


def _launch_observed(runs: list[Any]) -> None:
    """As `_launch`, one run at a time."""
    observer = observing.current
    assert observer is not None
    for position in range(len(runs)):
        if runs[position] is not None:
            observer.starting(runs[position], runs[position][4].is_native())
            alone, runs[position] = [runs[position]], None
            try:
                _launch(alone)
            finally:
                runs[position] = alone[0]
                observer.finished()


def failure() -> FailedRunError:
    """The error for reading a holder that has no array after a flush."""
    return FailedRunError(
        "This value cannot be computed. If a signal handler has asked for it, it is being computed already: have the "
        "handler set a flag or raise instead. Otherwise an operand was lost to an earlier error: compute it again."
    )
