"""Large ndarrays that a gradient uses where they lie. They are read-only until it has been taken."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from sys import getrefcount
from typing import Any, TypeVar

import numpy as np

from undertow import settings
from undertow.ir import Var
from undertow.primitives.views import transposed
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
    if _THREAD.loans is None:
        return None
    value = _THREAD.loans.take(array)
    return value if value is None or array.flags.c_contiguous else recorder.record1(_turned, value)


def _turned(x: Var) -> Var:
    return transposed(x, tuple(reversed(range(x.ndim))))


def recall(targets: Iterable[Any]) -> None:
    """End this thread's loans of the arrays that an operation is about to write to."""
    if _THREAD.loans is not None:
        for target in targets:
            if id(target) in _THREAD.loans.locked:
                _THREAD.loans.give_back(_chain(target)[-1])


def _chain(array: np.ndarray) -> list[np.ndarray]:
    """An array and its bases."""
    chain = [array]
    while type(chain[-1].base) is np.ndarray:
        chain.append(chain[-1].base)
    return chain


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
        """A value for the array, or for its transpose if that is the one in C order."""
        chain = _chain(array)
        usable = array.flags.forc and array.flags.aligned and array.dtype.isnative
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
        # A view does not own its data, so no run will overwrite it or pass it on as a result.
        view = array.view() if array.flags.c_contiguous else array.T
        key = view.ctypes.data, view.shape, view.dtype, settings.current.device
        if key not in self._taken:
            self._unswept_bytes += array.nbytes
            if self._unswept_bytes > queue.MAX_HELD_BYTES and len(self._taken) > _FEW_LOANS:
                self._sweep()
            value = concrete(view, 0, settings.current.device)
            self.values.append(value)
            self.views.add(id(view))
            self._taken[key] = value
        return self._taken[key]

    def _keep_used(self) -> None:
        """Forget the values that nothing else refers to, and those that have been given data of their own."""
        keys = {id(value): key for key, value in self._taken.items()}
        self._taken = {}
        counts = list(map(getrefcount, self.values))
        self.values = [
            value for value, count in zip(self.values, counts) if count > UNWANTED and id(value.data) in self.views
        ]
        self.views = {id(value.data) for value in self.values}
        self._taken = {keys[id(value)]: value for value in self.values if id(value) in keys}

    def _sweep(self) -> None:
        """Let go of the arrays that nothing else refers to, such as the noise that each turn of a loop draws."""
        self._unswept_bytes = 0
        recorder.flush()
        self._keep_used()
        with LOCK:
            for identity, count in list(zip(self.locked, map(getrefcount, self.locked.values()))):
                if count == UNWANTED:
                    del _borrowers[identity], self.locked[identity]

    def give_back(self, owner: np.ndarray | None = None) -> None:
        """Compute what uses the loans, copy those that are still needed, and unlock: all, or those of one owner."""
        if not self.values and not self.locked:
            return

        def is_due(array: np.ndarray) -> bool:
            return owner is None or _chain(array)[-1] is owner

        try:
            recorder.flush()
        finally:
            self._keep_used()
            # The views stay alive until they are forgotten, so that no copy gets the id of one.
            due = [(value, value.data) for value in self.values if is_due(value.data)]
            for value, view in due:
                try:
                    value.data = view.copy()
                except MemoryError:
                    value.data = None  # reading it raises
            self._keep_used()
            self.unlock(filter(is_due, self.locked.values()))

    def unlock(self, arrays: Iterable[np.ndarray]) -> None:
        with LOCK:
            # Owners first: a view of a read-only array cannot be made writable.
            for array in sorted(arrays, key=lambda array: array.base is not None):
                borrowers = _borrowers.get(id(array), set())
                borrowers.discard(self)
                if not borrowers:
                    _make_writable(array)
                    _borrowers.pop(id(array), None)
                del self.locked[id(array)]


def _make_writable(array: np.ndarray) -> None:
    owner = array.base
    if isinstance(owner, np.ndarray) and id(owner) in _borrowers:  # still on loan to another thread
        owner.flags.writeable = array.flags.writeable = True
        owner.flags.writeable = False
    else:
        array.flags.writeable = True


def _after_fork_in_child() -> None:
    """The other threads are gone, and will give nothing back."""
    for loans in set().union(*_borrowers.values()) - {_THREAD.loans}:
        for value in loans.values:
            value.data = None
        loans.unlock(loans.locked.values())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
