"""Plain ndarrays as operands. An operation runs later than its call, and must see the array as it was at the call.

A small array is copied. So is a large one, unless it can be had on loan.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow import settings
from undertow.bounded import remember
from undertow.dtypes import is_number
from undertow.runtime import queue
from undertow.runtime.queue import LOCK
from undertow.tracing import loans, orders, recorder
from undertow.tracing.buffers import SHADOWS, shadowed
from undertow.tracing.orders import C, Order
from undertow.tracing.values import Value, concrete

MAX_COPIED_BYTES = 1 << 20
_MAX_RECENT = 32

# The last copy of each array, by id. A tape then holds one copy of a matrix that a loop uses, not one for each turn.
_recent: dict[int, tuple[bytes, tuple[int, ...], Value]] = {}


def check_dtype(dtype: np.dtype[Any]) -> None:
    if not is_number(dtype):
        raise TypeError(f"Undertow arrays hold booleans and numbers, not {dtype}. Keep other data in NumPy arrays.")


def adopt(array: np.ndarray, order: Order | None = None) -> Value:
    """A value for an array that nothing else will write to. It has the array's memory order, unless one is given."""
    check_dtype(array.dtype)
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        return copied(array, order)
    if queue.hold(array.nbytes):
        recorder.flush()
    return concrete(array, 0, settings.current.device, order or C)


def copied(array: np.ndarray, order: Order | None = None) -> Value:
    data = np.array(array, array.dtype.newbyteorder("="), order="C")
    return adopt(data, orders.of_array(array) if order is None else order)


def forget() -> None:
    _recent.clear()


def borrow(array: np.ndarray) -> Value:
    """A value for what the user's array holds now."""
    if SHADOWS and (shadow := shadowed(array)) is not array:
        return shadow._value
    if array.nbytes > MAX_COPIED_BYTES:
        check_dtype(array.dtype)
        return loans.lent(array) or copied(array)
    content = array.tobytes()
    known = _recent.get(id(array))
    if known is not None and known[0] == content and known[1] == array.strides:
        signature = known[2].signature
        if signature.shape == array.shape and signature.dtype == array.dtype:
            return known[2]
    check_dtype(array.dtype)
    value = adopt(np.ndarray(array.shape, array.dtype, content), orders.of_array(array))
    with LOCK:
        remember(_recent, id(array), (content, array.strides, value), _MAX_RECENT)
    return value
