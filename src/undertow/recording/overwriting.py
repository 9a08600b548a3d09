"""Writes whose new value may turn out never to be computable.

A write takes effect at once, and its value is computed later. If that takes a far larger computation than the array
itself, such as a batch that is too large or a broadcast made by mistake, the failure would come when the old value is
gone. So such a write waits for its value. Within a gradient, where waiting would cut the blocks, it is undone instead
if the gradient fails.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from undertow.recording import recorder
from undertow.runtime import queue
from undertow.runtime.postponing import ARRAYS
from undertow.runtime.values import Value

T = TypeVar("T")

_FAR_LARGER = 4


class _PerThread(threading.local):
    overwritten: dict[int, tuple[Any, Value]] | None = None  # by id, each array with its old value


_THREAD = _PerThread()


def before_write(array: Any) -> None:
    """Call this between recording an array's new value and storing it, if any large value is yet to be computed."""
    old = array._value
    signature, largest = old.signature, recorder.THREAD.recorder.largest_value()
    if signature.levels or largest < _FAR_LARGER * math.prod(signature.shape) * signature.dtype.itemsize:
        return
    if _THREAD.overwritten is None:
        recorder.flush()
    else:
        _THREAD.overwritten.setdefault(id(array), (array, old))


def settled(gradient: Callable[[], T]) -> T:
    """Call a function that records a gradient, and compute that if it is heavy: it must fail before a step uses it."""
    if recorder.THREAD.recorder.levels or _THREAD.overwritten is not None:
        return gradient()
    overwritten: dict[int, tuple[Any, Value]] = {}
    try:
        _THREAD.overwritten = overwritten
        result = gradient()
        if queue.is_heavy():
            recorder.flush()
        return result
    except BaseException as error:
        for array, old in overwritten.values() if recorder.ends_runs(error) else ():
            if not isinstance(array._value.data, ARRAYS):
                array._value = old
        raise
    finally:
        _THREAD.overwritten = None
