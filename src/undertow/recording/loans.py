"""Large ndarrays that a gradient uses where they lie.

Rewritten code shows the front end every write, and the front end recalls a loan before its buffer is written to or
handed to code that might write. What still needs the old contents then gets a copy. Nothing is ever locked.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from undertow import settings
from undertow.ir import Var
from undertow.primitives import views
from undertow.recording import recorder, refusals
from undertow.recording.buffers import LENT, WRITING, owner_of
from undertow.recording.order_rules import order_rule
from undertow.runtime import queue
from undertow.runtime.values import Value, concrete, references

T = TypeVar("T")

MAX_COPIED_BYTES = 1 << 20
# A loss that takes just a few huge arrays is not to be cut into pieces by a sweep.
_FEW_LOANS = 16


class _PerThread(threading.local):
    loans: _Loans | None = None


_THREAD = _PerThread()


def lending(function: Callable[[], T]) -> T:
    """Call a function in which `lent` may take arrays. The outermost such call in a thread gives them back."""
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
        recorder.wind_up(error, loans.give_back)
        raise
    return result


def lent(array: np.ndarray) -> Value | None:
    """None if the array cannot be used where it lies, or if a write to it might go unseen."""
    if _THREAD.loans is None or refusals.THREAD.unread:
        return None
    if array.nbytes > MAX_COPIED_BYTES and array.flags.forc:
        value = _THREAD.loans.take(array)
        return value if value is None or array.flags.c_contiguous else recorder.record1(_turned, value)
    owner = array.base
    # Should the buffer be written to on every turn of a loop, copying the windows is cheaper than copying it.
    if type(owner) is not np.ndarray or owner.nbytes <= MAX_COPIED_BYTES or id(owner) in _THREAD.loans.recalled:
        return None
    if (starts := _corner(array, owner)) is None or (value := _THREAD.loans.take(owner)) is None:
        return None
    return recorder.record((_window, array.shape), value, *starts)


def _corner(view: np.ndarray, owner: np.ndarray) -> list[int] | None:
    """Where a view begins, if it is made of slices with a step of 1 from an array in C order."""
    if view.strides != owner.strides or view.dtype != owner.dtype or not owner.flags.c_contiguous:
        return None
    offset, starts = view.ctypes.data - owner.ctypes.data, []
    for stride, count, length in zip(owner.strides, view.shape, owner.shape):
        start, offset = divmod(offset, stride) if length > 1 else (0, offset)
        if not 0 <= start <= length - count:
            return None
        starts.append(start)
    return None if offset else starts


def _window(shape: tuple[int, ...], x: Var, *starts: Var) -> Var:
    return views.slice(x, *starts, shape=shape, axes=tuple(range(x.ndim)), steps=(1,) * x.ndim)


@order_rule(lambda shape, x: x.miniature().T.strides)
def _turned(x: Var) -> Var:
    return views.transposed(x, tuple(reversed(range(x.ndim))))


def recall(target: np.ndarray | memoryview) -> None:
    """End this thread's loans of a buffer that is about to be written to."""
    loans = _THREAD.loans
    if loans is not None and id(owner := owner_of(target)) in loans.owners:
        loans.recalled.add(id(owner))
        loans.give_back(owner)


def has_any() -> bool:
    return _THREAD.loans is not None and bool(_THREAD.loans.owners)


def recall_all() -> None:
    if _THREAD.loans is not None:
        _THREAD.loans.recalled |= _THREAD.loans.owners
        _THREAD.loans.give_back()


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
        owners: The id of the owner of each.
        recalled: The ids of the owners whose loans have had to end early.
    """

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.views: set[int] = set()
        self.owners: set[int] = set()
        self.recalled: set[int] = set()
        self._taken: dict[tuple[Any, ...], Value] = {}
        self._unswept_bytes = 0

    def take(self, array: np.ndarray) -> Value | None:
        """A value for the array, or for its transpose if that is the one in C order."""
        owner = owner_of(array)
        usable = array.flags.forc and array.flags.aligned and array.dtype.isnative
        if not (usable and isinstance(owner, np.ndarray) and owner.flags.owndata):
            return None
        # A view does not own its data, so no run will overwrite it or pass it on as a result.
        view = array.view() if array.flags.c_contiguous else array.T
        view.flags.writeable = False
        key = view.ctypes.data, view.shape, view.dtype, settings.current.device
        if key not in self._taken:
            self._unswept_bytes += array.nbytes
            if self._unswept_bytes > queue.MAX_HELD_BYTES and len(self._taken) > _FEW_LOANS:
                # This lets go of arrays such as the noise that each turn of a loop draws.
                self._unswept_bytes = 0
                recorder.flush()
                self._keep_used()
            value = concrete(view, 0, settings.current.device)
            self.values.append(value)
            self.views.add(id(view))
            self.owners.add(id(owner))
            LENT[id(self)] = self.owners
            WRITING.begin(self)
            self._taken[key] = value
        return self._taken[key]

    def _keep_used(self) -> None:
        """Forget the values that nothing else refers to, and those that have been given data of their own."""
        keys = {id(value): key for key, value in self._taken.items()}
        self._taken = {}
        counts = references(self.values)
        self.values = [value for value, count in zip(self.values, counts) if count and id(value.data) in self.views]
        self.views = {id(value.data) for value in self.values}
        self.owners.intersection_update([id(owner_of(value.data)) for value in self.values])
        self._taken = {keys[id(value)]: value for value in self.values if id(value) in keys}

    def give_back(self, owner: np.ndarray | None = None) -> None:
        """Compute what uses the loans, and copy those that are still needed: all, or those of one owner."""
        try:
            if self.values:
                recorder.flush()
        finally:
            if self.values:
                self._copy_used(owner)
            if not self.values and self in WRITING.causes:
                LENT.pop(id(self), None)
                WRITING.end(self)

    def _copy_used(self, owner: np.ndarray | None) -> None:
        self._keep_used()
        # The views stay alive until they are forgotten, so that no copy gets the id of one.
        due = [(value, value.data) for value in self.values if owner is None or owner_of(value.data) is owner]
        for value, view in due:
            try:
                value.data = view.copy()
            except MemoryError:
                value.data = None  # reading it raises
        self._keep_used()
