"""Plain ndarrays as operands. An operation runs later than its call, and must see the array as it was at the call.

A small array is copied. A large one, inside a `Loans` context, is used where it lies and is read-only meanwhile.
"""

from __future__ import annotations

import threading
from sys import getrefcount
from types import TracebackType
from typing import Any

import numpy as np

from undertow.bounded import remember
from undertow.runtime import queue
from undertow.runtime.queue import LOCK
from undertow.tracing import recorder
from undertow.tracing.values import Value, concrete

MAX_COPIED_BYTES = 1 << 20
_MAX_RECENT = 32
# A loss that takes just a few huge arrays is not to be cut into pieces by a sweep.
_FEW_LOANS = 16

# The last copy of each array, by id. A tape then holds one copy of a matrix that a loop uses, not one for each turn.
_recent: dict[int, tuple[bytes, Value]] = {}
# The arrays made read-only, by id, with how many contexts need that.
_locks: dict[int, int] = {}


class _PerThread(threading.local):
    loans: Loans | None = None


_THREAD = _PerThread()


def check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufc":
        raise TypeError(f"Undertow arrays hold booleans and numbers, not {dtype}. Keep other data in NumPy arrays.")


def adopt(array: np.ndarray) -> Value:
    """A value for an array that nothing else will write to."""
    check_dtype(array.dtype)
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        return copied(array)
    if queue.hold(array.nbytes):
        recorder.flush()
    return concrete(array)


def copied(array: np.ndarray) -> Value:
    return adopt(np.array(array, array.dtype.newbyteorder("="), order="C"))


def borrow(array: np.ndarray) -> Value:
    """A value for what the user's array holds now."""
    if array.nbytes > MAX_COPIED_BYTES:
        loans = _THREAD.loans
        return (loans and loans.take(array)) or copied(array)
    content = array.tobytes()
    known = _recent.get(id(array))
    if known is not None and known[0] == content:
        signature = known[1].signature
        if signature.shape == array.shape and signature.dtype == array.dtype:
            return known[1]
    check_dtype(array.dtype)
    value = adopt(np.ndarray(array.shape, array.dtype, content))
    with LOCK:
        remember(_recent, id(array), (content, value), _MAX_RECENT)
    return value


def share(value: Value, twin: Value) -> Value:
    """Declare that `twin` has the data of `value`, which may be on loan. Returns `twin`."""
    loans = _THREAD.loans
    if loans is not None and id(value.data) in loans.views:
        loans.values.append(twin)
    return twin


class Loans:
    """A context in which large arrays are locked instead of copied. The outermost in a thread does the work."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.views: set[int] = set()
        self._taken: dict[tuple[Any, ...], Value] = {}
        self._locked: list[np.ndarray] = []
        self._locked_ids: set[int] = set()
        self._unswept_bytes = 0

    def __enter__(self) -> None:
        _THREAD.loans = _THREAD.loans or self

    def take(self, array: np.ndarray) -> Value | None:
        """None if the array cannot be used where it lies, or if a lock would not protect it."""
        chain = [array]
        while type(chain[-1].base) is np.ndarray:
            chain.append(chain[-1].base)
        usable = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        if not (usable and chain[-1].flags.owndata):
            return None
        check_dtype(array.dtype)
        with LOCK:
            if array.flags.writeable and not (chain[-1].flags.writeable or id(chain[-1]) in _locks):
                return None  # NumPy would not let this view be made writable again
            for link in chain:
                if (link.flags.writeable or id(link) in _locks) and id(link) not in self._locked_ids:
                    self._locked_ids.add(id(link))
                    self._locked.append(link)
                    _locks[id(link)] = _locks.get(id(link), 0) + 1
                    link.flags.writeable = False
        key = array.ctypes.data, array.shape, array.dtype
        if key not in self._taken:
            self._unswept_bytes += array.nbytes
            if self._unswept_bytes > queue.MAX_HELD_BYTES and len(self._taken) > _FEW_LOANS:
                self._sweep()
            # A view does not own its data, so no run will overwrite it or pass it on as a result.
            value = self._taken[key] = concrete(array.view())
            self.values.append(value)
            self.views.add(id(value.data))
        return self._taken[key]

    def _sweep(self) -> None:
        """Let go of the arrays that only this context refers to, such as the noise that each turn of a loop draws."""
        self._unswept_bytes = 0
        recorder.flush()
        keys = {id(value): key for key, value in self._taken.items()}
        self._taken = {}
        counts = list(map(getrefcount, self.values))
        self.values = [value for value, count in zip(self.values, counts) if count > _ONLY_THE_LIST]
        self.views = {id(value.data) for value in self.values}
        self._taken = {keys[id(value)]: value for value in self.values if id(value) in keys}
        with LOCK:
            for position, count in reversed(list(enumerate(list(map(getrefcount, self._locked))))):
                if count == _ONLY_THE_LIST:
                    self._locked_ids.remove(id(self._locked[position]))
                    del _locks[id(self._locked.pop(position))]

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if _THREAD.loans is not self:
            return
        _THREAD.loans = None
        if not self.values and not self._locked:
            return
        if isinstance(error, ValueError) and "read-only" in str(error):
            error.add_note(
                "While a gradient is taken, an ndarray of more than 1 MiB is read-only from its first use with a "
                "differentiated value. Write to a copy, or pass array.copy() to that operation."
            )
        try:
            recorder.flush()
        finally:
            self._give_back()

    def _give_back(self) -> None:
        try:
            self._taken.clear()
            for position, count in enumerate(list(map(getrefcount, self.values))):
                if count > _ONLY_THE_LIST:
                    self.values[position].data = self.values[position].data.copy()
        finally:
            with LOCK:
                # Owners first: a view of a read-only array cannot be made writable.
                for array in sorted(self._locked, key=lambda array: array.base is not None):
                    _locks[id(array)] -= 1
                    if not _locks[id(array)]:
                        del _locks[id(array)]
                        _unlock(array)


def _unlock(array: np.ndarray) -> None:
    owner = array.base
    if isinstance(owner, np.ndarray) and id(owner) in _locks:  # still on loan to another thread
        owner.flags.writeable = array.flags.writeable = True
        owner.flags.writeable = False
    else:
        array.flags.writeable = True


_ONLY_THE_LIST = next(map(getrefcount, [object()]))
