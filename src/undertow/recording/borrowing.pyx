"""Plain ndarrays as operands. An operation runs later than its call, and must see the array as it was at the call.

A small array is copied. So is a large one, or a window of a large one, unless it can be had on loan.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.string cimport memcmp, memcpy

from undertow.recording cimport recorder
from undertow.recording.buffers cimport shadowed
from undertow.runtime cimport queue
from undertow.runtime.values cimport Signature, new_token, pending, reserve, signature_of

import numpy as np

from undertow import settings
from undertow.dtypes import is_number
from undertow.recording import loans, rules
from undertow.runtime import orders
from undertow.runtime.values import concrete

cnp.import_array()

cdef enum:
    RECENT = 61
    SNAPSHOTS = 4
    BARE_BYTES = 4096

cdef Py_ssize_t _MAX_COPIED_BYTES = loans.MAX_COPIED_BYTES, _WINDOW_BYTES = rules.WINDOW_BYTES

# The last copy of each array, by its address. A tape then holds one copy of a matrix that a loop uses, not one for each
# turn.
cdef list _recent = [None] * RECENT
cdef list _snapshots = []
cdef set _numbers = set()


def check_dtype(dtype):
    if dtype not in _numbers:
        if not is_number(dtype):
            raise TypeError(f"Undertow arrays hold booleans and numbers, not {dtype}. Keep other data in NumPy arrays.")
        _numbers.add(dtype)


def adopt(cnp.ndarray array not None, order=None):
    """A value for an array that nothing else will write to. It has the array's memory order, unless one is given."""
    check_dtype(array.dtype)
    if not cnp.PyArray_ISCARRAY_RO(array):
        return copied(array, order)
    if queue.hold(cnp.PyArray_NBYTES(array)):
        recorder.flush()
    return concrete(array, 0, settings.current.device, order or orders.C)


def copied(array, order=None):
    data = np.array(array, array.dtype.newbyteorder("="), order="C")
    return adopt(data, orders.of_array(array) if order is None else order)


def snapshot(cnp.ndarray dense not None):
    """A value for what a dense array holds now. A loop that begins each turn with `np.zeros` gets the same one."""
    cdef Signature signature = signature_of((<object>dense).shape, dense.dtype, 0, settings.current.device)
    cdef Value value
    for value in _snapshots if cnp.PyArray_ISCARRAY_RO(dense) else ():
        if value.signature is signature and value.memory != NULL:
            if memcmp(value.memory, cnp.PyArray_DATA(dense), cnp.PyArray_NBYTES(dense)) == 0:
                return value
    value = adopt(dense.copy())
    _snapshots[:] = [value, *_snapshots[: SNAPSHOTS - 1]]
    return value


def forget_snapshots():
    _snapshots.clear()


def forget():
    _recent[:] = [None] * RECENT
    forget_snapshots()


cpdef Value borrow(array):
    """A value for what the user's array holds now."""
    shadow = shadowed(array)
    if shadow is not array:
        return shadow._value
    cdef cnp.ndarray dense = array
    cdef Py_ssize_t nbytes = cnp.PyArray_NBYTES(dense), place = (<size_t><PyObject*>array >> 4) % RECENT
    if dense.dtype not in _numbers:
        check_dtype(dense.dtype)
    if nbytes > _MAX_COPIED_BYTES:
        return loans.lent(array) or copied(array)
    if nbytes >= _WINDOW_BYTES and cnp.PyArray_BASE(dense) != NULL and (window := loans.lent(array)) is not None:
        return window
    order = ()
    if not cnp.PyArray_ISCARRAY_RO(dense):
        order, dense = orders.of_array(array), np.array(array, array.dtype.newbyteorder("="), order="C")
    cdef Signature signature = signature_of((<object>dense).shape, dense.dtype, 0, settings.current.device, order)
    cdef Value value = _recent[place]
    if value is not None and value.signature is signature and value.memory != NULL:
        if memcmp(value.memory, cnp.PyArray_DATA(dense), nbytes) == 0:
            return value
    if queue.hold(nbytes):
        recorder.flush()
    value = pending(signature, new_token(), 0)
    if nbytes <= BARE_BYTES:
        value.memory = reserve(value, nbytes)
        memcpy(value.memory, cnp.PyArray_DATA(dense), nbytes)
    else:
        value.data = dense.copy() if dense is array else dense
    _recent[place] = value
    return value
