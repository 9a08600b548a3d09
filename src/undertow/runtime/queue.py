"""The runs that have been recorded and not yet computed.

A run is the list `[block, inputs, scalars, results, launch]`. `inputs` and `results` hold `Holder`s, and `launch` is
filled in by `flush`. Machine code reads these lists, so their layout is fixed.

A result is wanted if anything but its own run refers to it when the queue is flushed. Reference counts tell that at
no cost to recording.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from itertools import repeat
from sys import getrefcount
from typing import Any, TypeAlias

import numpy as np

from undertow import observing
from undertow.backends.holder import Resident
from undertow.errors import FailedRunError
from undertow.runtime import launches, merging
from undertow.runtime.launches import LAUNCHES

Run: TypeAlias = list[Any]

MAX_RUNS = 512
MAX_HELD_BYTES = 64 << 20
_ARRAYS = (np.ndarray, Resident)

# Guards the queue, the trie and the caches of programs.
LOCK = threading.RLock()
PENDING: list[Run] = []
_held_bytes = 0


def hold(nbytes: int) -> bool:
    """Count an array that pending runs may keep alive. Returns whether it is time to flush."""
    global _held_bytes
    _held_bytes += nbytes
    return _held_bytes > MAX_HELD_BYTES


def flush() -> None:
    """Compute every pending run. If one fails, its results say so when read, and the rest stay pending."""
    global _held_bytes
    with LOCK:
        _held_bytes = 0
        if not PENDING:
            return
        runs: list[Any] = PENDING[:]
        del PENDING[: len(runs)]  # another thread may append meanwhile
        try:
            prepare(runs)
            (_launch if observing.current is None else _launch_observed)(runs)
        except BaseException:
            PENDING[:0] = filter(None, runs)
            raise


def run(runs: list[Any], commit: Callable[[], None] | None = None) -> None:
    """Compute runs that are prepared already, after those that are pending.

    `commit` makes others depend on their results. If a run then fails, the rest stay pending, as in a flush.
    """
    with LOCK:
        flush()
        try:
            if commit is not None:
                commit()
            (_launch if observing.current is None else _launch_observed)(runs)
        except BaseException:
            PENDING[:0] = filter(None, runs) if commit else ()
            raise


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
    """Each run is replaced by None once it has begun, so that its inputs are freed as soon as it is over."""
    position = 0
    while position < len(runs):
        if runs[position] is None:
            position += 1
        elif runs[position][4].is_native() and not _obstacles(runs[position]):
            position = runs[position][4].run_queue(runs, position)
        else:
            _interpret(runs, position)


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


def _obstacles(run: Run) -> list[Any]:
    """What stands in the place of any input's array: None after a failed run, or a marker of the recorder's."""
    return [holder.data for holder in run[1] if not isinstance(holder.data, _ARRAYS)]


def _interpret(runs: list[Any], position: int) -> None:
    obstacles = _obstacles(runs[position])
    _, inputs, scalars, results, launch = runs[position]
    runs[position] = None
    arrays = [holder.data for holder in inputs]
    del inputs
    for slot, output in zip(launch.slots, repeat(obstacles[0]) if obstacles else launch.interpret(arrays, scalars)):
        results[slot].data = output


def failure() -> FailedRunError:
    """The error for reading a holder that has no array after a flush."""
    return FailedRunError(
        "This value was never computed: an earlier error or interrupt ended the run that should have made it. "
        "Compute it again from its inputs."
    )
