"""Shadows: how a plain ndarray comes to hold values that have a gradient.

The first such store gives the ndarray's buffer a shadow, an `Array` with the same contents. From then on every ndarray
on that buffer, older views included, stands for a view of the shadow (`buffers.shadowed`). When the outermost
transform ends, the values are written back. A buffer that dies takes its shadow with it.

Meanwhile the buffer itself is filled with a marked NaN. So code that was not rewritten can neither read old numbers
from it nor write to it without leaving a trace.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np

from undertow.tracing import borrowing, loans, placing, refusals
from undertow.tracing.array import Array, cell
from undertow.tracing.batches import every_example
from undertow.tracing.buffers import READING, SHADOWS, WRITING, owner_of, shadowed

_MARK = 0x7FC5EED5
_MARKED_NAN = np.array(_MARK, np.uint32).view(np.float32)
_MAX_VIEWS = 1024


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.shadows: dict[int, Shadow] = {}
        self.has_had_one = False


THREAD = _PerThread()


def _dense(owner: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """All of a buffer, in the order of its memory. One that is not of floating numbers is seen as `dtype`."""
    whole = owner.view(np.ndarray) if isinstance(owner, np.ndarray) else np.frombuffer(owner, np.uint8)
    whole = np.atleast_1d(whole.transpose(np.argsort([-stride for stride in whole.strides], kind="stable")))
    if not whole.flags.c_contiguous or not whole.flags.writeable or not dtype.isnative:
        raise ValueError("its memory is not one writable block in the machine's byte order")
    if whole.dtype.kind in "fc" or whole.dtype == dtype:
        return whole
    if whole.dtype.fields:
        raise ValueError("it is a field of an array of records")
    return whole.reshape(-1).view(np.uint8)[: whole.nbytes - whole.nbytes % dtype.itemsize].view(dtype)


class Shadow:
    """It must not keep the buffer alive, so it refers to ndarrays weakly."""

    def __init__(self, array: np.ndarray) -> None:
        owner = owner_of(array)
        self._key, self._dtype, self._siblings = id(owner), array.dtype, THREAD.shadows
        try:
            self.owner: Any = weakref.ref(owner, self._forget)
        except TypeError:  # a bytearray
            self.owner = lambda: owner
        dense = _dense(owner, array.dtype)
        loans.recall(array)
        self._before = dense.copy()  # for when a computation fails, and there is nothing newer to write back
        self.array = cell(borrowing.adopt(self._before))
        self._views: dict[int, tuple[weakref.ref[np.ndarray], Array]] = {}
        if isinstance(owner, np.ndarray) and (owner.shape, owner.strides) == (dense.shape, dense.strides):
            self._views[id(owner)] = weakref.ref(owner), self.array
        self._siblings[self._key], THREAD.has_had_one = self, True
        SHADOWS[self._key] = self.array_for
        READING.begin(self._key)
        WRITING.begin(self._key)
        dense[...] = _MARKED_NAN

    def dense(self) -> np.ndarray:
        return _dense(self.owner(), self._dtype)

    def array_for(self, view: np.ndarray) -> Array:
        known = self._views.get(id(view))
        if known is not None and known[0]() is view and known[1].shape == view.shape:
            return known[1]
        try:
            found: Array = placing.in_array(self.array, self.dense(), view)
        except (TypeError, ValueError) as error:
            raise refusals.would_lose(f"Viewing an ndarray as {view.dtype} ({error})") from None
        if len(self._views) < _MAX_VIEWS:
            views, key = self._views, id(view)
            views[key] = weakref.ref(view, lambda _: views.pop(key, None)), found
        return found

    def _forget(self, _: Any = None) -> None:
        SHADOWS.pop(self._key, None)
        READING.end(self._key)
        WRITING.end(self._key)
        self._views.clear()
        self._siblings.pop(self._key, None)
        self.owner = lambda: None

    def write_back(self) -> None:
        """Of the examples of a `vmap` it is the last that stays, as after a loop."""
        if (owner := self.owner()) is None:
            return
        dense, values = _dense(owner, self._dtype), self._before
        try:
            found = every_example(self.array._value)
            values = found.reshape(-1, *dense.shape)[-1] if found.size else values
        finally:
            untouched = np.isnan(dense)
            np.copyto(dense, values, where=untouched)
            self._forget()
        if not untouched.all():
            refusals.noted(_UNSEEN.format("wrote to"))


_UNSEEN = (
    "Code that could not be rewritten (compiled code that holds a pointer, a function with no source or another "
    "thread) {} an ndarray that holds differentiated values. Pass the array to it as an argument, and give it a rule "
    "with ut.custom_vjp."
)


def of(array: np.ndarray) -> Any:
    """The `Array` that a writable ndarray of floating numbers stands for, from now on."""
    if id(owner_of(array)) not in SHADOWS:
        try:
            Shadow(array)
        except (TypeError, ValueError) as error:
            raise refusals.would_lose(f"Storing in this ndarray ({error})") from None
    return shadowed(array)


def _has_mark(data: np.ndarray) -> bool:
    nans = data.real[np.isnan(data.real)].astype(np.float32)
    return bool((nans.view(np.uint32) & 0x7FFFFFFF == _MARK).any())


def check_unmarked(data: np.ndarray) -> None:
    """Refuse a result that was computed from a shadowed buffer's own memory."""
    if _has_mark(data):
        raise refusals.noted(_UNSEEN.format("read"))


def write_back() -> None:
    """End this thread's shadows. This can be done again after an interrupt."""
    failure = None
    for shadow in list(THREAD.shadows.values()):
        try:
            shadow.write_back()
        except BaseException as error:  # the other buffers must not be left with the mark
            failure = failure or error
    THREAD.has_had_one = False
    if failure is not None:
        raise failure
