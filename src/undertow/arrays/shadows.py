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
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from undertow.arrays import placing
from undertow.arrays.array import Array, cell
from undertow.recording import borrowing, loans, refusals
from undertow.recording.batches import every_example
from undertow.recording.buffers import READING, SHADOWS, WRITING, BaseShadow, lengths, owner_of, shadowed
from undertow.recording.recorder import read

_MARK = 0x7FC5EED5
_MARKED_NAN = np.array(_MARK, np.uint32).view(np.float32)
_MAX_VIEWS = 1024


class _PerThread(threading.local):
    has_had_one = False


THREAD = _PerThread()


def _writable_view(owner: np.ndarray) -> np.ndarray:
    """The program may have made the array read-only since it stored into it."""
    if owner.flags.writeable:
        return np.ndarray.view(owner, np.ndarray)
    owner.flags.writeable = True
    try:
        return np.ndarray.view(owner, np.ndarray)
    finally:
        owner.flags.writeable = False


def _dense(owner: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """All of a buffer, in the order of its memory. One that is not of floating numbers is seen as `dtype`."""
    if type(owner) is np.ndarray and owner.dtype == dtype and owner.ndim and owner.flags.carray and dtype.isnative:
        return owner
    whole = _writable_view(owner) if isinstance(owner, np.ndarray) else np.frombuffer(owner, np.uint8)
    whole = np.atleast_1d(whole.transpose(np.argsort([-stride for stride in whole.strides], kind="stable")))
    if not whole.flags.c_contiguous or not dtype.isnative:
        raise ValueError("its memory is not one block in the machine's byte order")
    if whole.dtype.kind in "fc" or whole.dtype == dtype:
        return whole
    if whole.dtype.fields:
        raise ValueError("it is a field of an array of records")
    return whole.reshape(-1).view(np.uint8)[: whole.nbytes - whole.nbytes % dtype.itemsize].view(dtype)


class Shadow(BaseShadow):
    """It must not keep the buffer alive, so it refers to ndarrays weakly.

    Attributes:
        accumulates: Its first store added to what the buffer held.
    """

    accumulates = False

    def __init__(self, array: np.ndarray, contents: Array | None = None) -> None:
        owner = owner_of(array)
        self._key, self._dtype, self.thread = id(owner), array.dtype, threading.get_ident()
        try:
            # A callback that runs no Python cannot swallow an interrupt.
            self.owner: Any = weakref.ref(owner, partial(SHADOWS.pop, self._key))
        except TypeError:  # a bytearray
            self.owner = lambda: owner
        dense = _dense(owner, array.dtype)
        loans.recall(array)
        first = borrowing.snapshot(dense)
        self._before = first.data  # for when a computation fails, and there is nothing newer to write back
        self.array = cell(first) if contents is None else contents
        self._views = {}
        if isinstance(owner, np.ndarray) and (owner.shape, owner.strides) == (dense.shape, dense.strides):
            self._views[id(owner)] = weakref.ref(owner), self.array, lengths(owner)
        THREAD.has_had_one = True
        SHADOWS[self._key] = self
        if self.thread not in READING.causes:
            WRITING.begin(self.thread)
            READING.begin(self.thread)
        dense[...] = _MARKED_NAN

    def dense(self) -> np.ndarray:
        return _dense(self.owner(), self._dtype)

    def array_for(self, view: np.ndarray) -> Array:
        """For a view that `_views` lacks."""
        try:
            found: Array = placing.in_array(self.array, self.dense(), view)
        except (TypeError, ValueError) as error:
            raise refusals.would_lose(f"Viewing an ndarray as {view.dtype} ({error})") from None
        if len(self._views) < _MAX_VIEWS:
            self._views[id(view)] = weakref.ref(view, partial(self._views.pop, id(view))), found, lengths(view)
        return found

    def write_back(self) -> None:
        """Of the examples of a `vmap` it is the last that stays, as after a loop.

        Each has seen the buffer as it was before all of them. So where a loop would have left a total, NaN stays.
        """
        if (owner := self.owner()) is None:
            return
        dense, values = _dense(owner, self._dtype), self._before
        try:
            found = every_example(self.array._value)
            examples = found.reshape(-1, *dense.shape) if found.size else values[None]
            values = examples[-1]
            if self.accumulates and len(examples) > 1:
                values = np.where((examples != self._before).any(0), np.nan, values)
        finally:
            untouched = np.isnan(dense)
            np.copyto(dense, values, where=untouched)
            SHADOWS.pop(self._key, None)
        if not untouched.all():
            refusals.noted(_UNSEEN.format("wrote to"))


_UNSEEN = (
    "Code that could not be rewritten (compiled code that holds a pointer, a function with no source or another "
    "thread) {} an ndarray that holds differentiated values. Pass the array to it as an argument, and give it a rule "
    "with ut.custom_vjp."
)


def of(array: np.ndarray, accumulates: bool = False) -> Any:
    """The `Array` that a writable ndarray of floating numbers stands for, from now on."""
    if id(owner_of(array)) not in SHADOWS:
        try:
            Shadow(array).accumulates = accumulates
        except (TypeError, ValueError) as error:
            raise refusals.would_lose(f"Storing in this ndarray ({error})") from None
    return shadowed(array)


def own() -> list[Shadow]:
    """This thread's."""
    return [shadow for shadow in list(SHADOWS.values()) if shadow.thread == threading.get_ident()]


def watch() -> None:
    """An ndarray of objects has been given an `Array`, so reading ndarrays needs care until the transform ends."""
    THREAD.has_had_one = True
    READING.begin((watch, threading.get_ident()))


def relax() -> None:
    """This thread has no shadow left, so plain ndarrays need no hooks for its sake."""
    READING.end(threading.get_ident())
    WRITING.end(threading.get_ident())


def memory_of(base: Array) -> np.ndarray | None:
    """The buffer whose shadow an `Array` is, if any."""
    return next((shadow.dense() for shadow in own() if shadow.array is base), None)


def ndarray_for(array: Array) -> np.ndarray:
    """A real ndarray that stands for an `Array` of floating numbers. They share elements, if its layout allows."""
    base = array._base
    if (memory := memory_of(base)) is None and base.ndim and base.flags.c_contiguous:
        Shadow(memory := np.zeros(base.shape, base.dtype), base)
    view = None if memory is None else placing.in_ndarray(memory, array._lenses)
    if view is None:
        view = np.zeros_like(array._skeleton())
        of(view)[...] = array
    return view


@contextmanager
def showing(arrays: list[np.ndarray] | None = None) -> Iterator[None]:
    """A context in which the buffers of some ndarrays, or of all, hold their values, for code that only reads them."""
    keys = SHADOWS.keys() if arrays is None else {id(owner_of(array)) for array in arrays}
    shown = [(each.dense(), read(each.array._value)) for each in own() if id(each.owner()) in keys]
    try:
        for dense, values in shown:
            dense[...] = values
        yield
    finally:
        for dense, _ in shown:
            dense[...] = _MARKED_NAN


@contextmanager
def undoing() -> Iterator[None]:
    """A context whose differentiated stores into ndarrays do not last."""
    before = {shadow: shadow.array._value for shadow in own()}
    try:
        yield
    finally:
        for shadow in own():
            shadow.array._value = before.get(shadow) or borrowing.adopt(shadow._before)
            if shadow not in before:
                shadow.write_back()
        if not before and threading.get_ident() in READING.causes:
            relax()


def _has_mark(data: np.ndarray) -> bool:
    if not data.ndim and (number := data.item()) == number:
        return False
    nans = data.real[np.isnan(data.real)].astype(np.float32)
    return bool((nans.view(np.uint32) & 0x7FFFFFFF == _MARK).any())


def check_unmarked(data: np.ndarray) -> None:
    """Refuse a result that was computed from a shadowed buffer's own memory."""
    if _has_mark(data):
        raise refusals.noted(_UNSEEN.format("read"))


def write_back() -> None:
    """End this thread's shadows. This can be done again after an interrupt."""
    if not THREAD.has_had_one:
        return
    failure = None
    borrowing.forget_snapshots()
    for shadow in own():
        try:
            shadow.write_back()
        except BaseException as error:  # the other buffers must not be left with the mark
            failure = failure or error
    relax()
    READING.end((watch, threading.get_ident()))
    THREAD.has_had_one = bool(own())
    if failure is not None:
        raise failure
