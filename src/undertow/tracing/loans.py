"""Large ndarrays that a gradient uses where they lie. They are read-only until it has been taken."""

from __future__ import annotations

import threading
from collections.abc import Callable
from sys import getrefcount
from typing import Any, TypeVar

import numpy as np

from undertow.runtime import queue
from undertow.runtime.launches import UNWANTED
from undertow.runtime.queue import LOCK
from undertow.tracing import recorder
from undertow.tracing.values import Value, concrete

T = TypeVar("T")

# A loss that takes just a few huge arrays is not to be cut into pieces by a sweep.
_FEW_LOANS = 16

# For each array made read-only, by id, the calls that need it so.
_borrowers: dict[int, set[_Loans]] = {}


class _PerThread(threading.local):
    loans: _Loans | None = None


_THREAD = _PerThread()


def lending(function: Callable[[], T]) -> T:
    """Call a function in which `lent` may lock arrays. The outermost such call in a thread unlocks them."""
    if _THREAD.loans is not None:
        return function()
    loans = _Loans()
    try:
        _THREAD.loans = loans
        result = function()
        _THREAD.loans = None
        loans.give_back()
    except BaseException as error:
        # Giving back may itself have been interrupted, and can be done twice.
        _THREAD.loans = None
        if loans.locked and isinstance(error, ValueError) and "read-only" in str(error):
            error.add_note(
                "While a gradient is taken, an ndarray of more than 1 MiB is read-only from its first use with a "
                "differentiated value. Write to a copy, or pass array.copy() to that operation."
            )
        loans.give_back()
        raise
    return result


def lent(array: np.ndarray) -> Value | None:
    """None if the array cannot be used where it lies, or if a lock would not protect it."""
    return None if _THREAD.loans is None else _THREAD.loans.take(array)


def is_on_loan(value: Value) -> bool:
    return _THREAD.loans is not None and id(value.data) in _THREAD.loans.views


def share(value: Value, twin: Value) -> Value:
    """Declare that `twin` has the data of `value`, which may be on loan. Returns `twin`."""
    if _THREAD.loans is not None and is_on_loan(value):
        _THREAD.loans.values.append(twin)
    return twin


class _Loans:
    """
    Attributes:
        values: Those whose data is on loan.
        views: The id of each such data.
        locked: The arrays that this has made read-only, by id.
    """

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.views: set[int] = set()
        self.locked: dict[int, np.ndarray] = {}
        self._taken: dict[tuple[Any, ...], Value] = {}
        self._unswept_bytes = 0

    def take(self, array: np.ndarray) -> Value | None:
        chain = [array]
        while type(chain[-1].base) is np.ndarray:
            chain.append(chain[-1].base)
        usable = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        if not (usable and chain[-1].flags.owndata):
            return None
        with LOCK:
            if array.flags.writeable and not (chain[-1].flags.writeable or id(chain[-1]) in _borrowers):
                return None  # NumPy would not let this view be made writable again
            for link in chain:
                if link.flags.writeable or id(link) in _borrowers:
                    self.locked[id(link)] = link
                    _borrowers.setdefault(id(link), set()).add(self)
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

    def _still_used(self) -> list[Value]:
        self._taken = {}
        counts = list(map(getrefcount, self.values))
        return [value for value, count in zip(self.values, counts) if count > UNWANTED]

    def _sweep(self) -> None:
        """Let go of the arrays that nothing else refers to, such as the noise that each turn of a loop draws."""
        self._unswept_bytes = 0
        recorder.flush()
        keys = {id(value): key for key, value in self._taken.items()}
        self.values = self._still_used()
        self.views = {id(value.data) for value in self.values}
        self._taken = {keys[id(value)]: value for value in self.values if id(value) in keys}
        with LOCK:
            for identity, count in list(zip(self.locked, map(getrefcount, self.locked.values()))):
                if count == UNWANTED:
                    del _borrowers[identity], self.locked[identity]

    def give_back(self) -> None:
        """Compute what uses the loans, copy those that outlive the call, and unlock."""
        if not self.values and not self.locked:
            return
        try:
            recorder.flush()
        finally:
            self.values = self._still_used()
            while self.values:
                self.values[-1].data = self.values[-1].data.copy()
                self.values.pop()
            self._unlock()

    def _unlock(self) -> None:
        with LOCK:
            # Owners first: a view of a read-only array cannot be made writable.
            for array in sorted(self.locked.values(), key=lambda array: array.base is not None):
                borrowers = _borrowers.get(id(array), set())
                borrowers.discard(self)
                if not borrowers:
                    _make_writable(array)
                    _borrowers.pop(id(array), None)
            self.locked = {}


def _make_writable(array: np.ndarray) -> None:
    owner = array.base
    if isinstance(owner, np.ndarray) and id(owner) in _borrowers:  # still on loan to another thread
        owner.flags.writeable = array.flags.writeable = True
        owner.flags.writeable = False
    else:
        array.flags.writeable = True
