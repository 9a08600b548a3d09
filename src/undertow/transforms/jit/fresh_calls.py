"""`afresh`: the Python that a replay still runs."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from undertow import frontend
from undertow.arrays.array import Array
from undertow.arrays.examples import differ_in
from undertow.frontend import watching
from undertow.recording.recorder import THREAD
from undertow.transforms import trees
from undertow.transforms.jit.callees import CallWatcher
from undertow.transforms.jit.exposure import AFRESH
from undertow.transforms.jit.recordings import Recording
from undertow.transforms.reverse import check_function

P = ParamSpec("P")

UNDOING = "_undertow_undoing"

Results: TypeAlias = list[tuple[Callable[..., Any], Any]]


class _Ahead(threading.local):
    def __init__(self) -> None:
        self.results: deque[tuple[Callable[..., Any], Any]] = deque()


_ahead = _Ahead()


@contextmanager
def made_already(results: Results) -> Iterator[None]:
    """Answer the next calls with the results of a replay that was given up, so that none is made twice."""
    before = _ahead.results
    try:
        _ahead.results = deque(results)
        yield
    finally:
        _ahead.results = before


def afresh(function: Callable[P, Any], *, undoing: Callable[P, Callable[[], None]] | None = None) -> Callable[P, Any]:
    """Mark a function or method that `jit` calls on every replay: for random numbers, a schedule or a counter.

    It uses no `Array` from outside, and returns numbers and ndarrays, alone or in containers. Its caller gets NumPy
    values, or `Array`s while `jit` is recording. A replay makes these calls first, in order.

    Args:
        undoing: It is called first, with the same arguments, and returns what takes the call back. A replay that is
            interrupted before it has written to any array does so.

    >>> rng = np.random.default_rng(0)
    >>> noise = afresh(lambda: rng.normal(size=3))
    >>> noisy = ut.jit(lambda x: x + noise())
    >>> np.array_equal(noisy(np.zeros(3)), noisy(np.zeros(3)))
    False
    """
    check_function("afresh", function)

    @wraps(function)
    def called(*arguments: P.args, **keywords: P.kwargs) -> Any:
        recording = THREAD.recorder.transcript
        if isinstance(recording, Recording):
            return recording.add_call(called, arguments, keywords)
        if _ahead.results and _ahead.results[0][0] is called:
            return _ahead.results.popleft()[1]
        if isinstance(watcher := watching.THREAD.watcher, CallWatcher):
            watcher.reads.constant(function)
            runnable = watcher.callee(frontend.inside, function)
        else:  # only rewritten code gives each example of a `vmap` its own draws
            runnable = frontend.inside(function) if THREAD.recorder.batching else function
        leaves, structure = trees.flatten(runnable(*arguments, **keywords))
        return structure.unflatten([x if isinstance(x, Array) and differ_in(x) else np.asarray(x)[()] for x in leaves])

    setattr(called, AFRESH, function)
    setattr(called, UNDOING, undoing)
    return called
