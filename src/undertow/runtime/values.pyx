"""Immutable values, which may not have been computed yet, and their signatures.

A small value keeps its elements in bare memory, since making an ndarray costs more than most operations on it do. It
gets one when Python first asks for its `data`.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.string cimport memcpy

import numpy as np

from undertow.backends.memory import HOST
from undertow.dtypes import is_inexact
from undertow.runtime import orders

cdef extern from "Python.h":
    void PyObject_GC_Track(void*)
    void PyObject_GC_UnTrack(void*)
    bint PyObject_GC_IsTracked(object)
    PyObject** items_of "PySequence_Fast_ITEMS"(object)
    Py_ssize_t Py_REFCNT(PyObject*)

cnp.import_array()

MAX_SIGNATURES = 1 << 16

cdef long long _token = 0
cdef dict _kinds = {}
cdef Py_ssize_t _signatures = 0


cdef long long new_token() noexcept:
    global _token
    _token += 1
    return _token


def next_token():
    """Tokens name runs. They only grow, so they also tell whether a value was made before a level began."""
    return new_token()


@cython.final
cdef class Signature:
    """All that recording needs to know of a value. It is interned, so that a key can compare it by identity.

    Attributes:
        levels: A bit for each transform that the value depended on differentiably when it was made.
        device: Where the value belongs. One made from an ndarray moves there when it is first used.
        order: How NumPy would have laid it out. See `orders`.
        traits: See `primitives.traits`. Only a value with levels has any.
        kind: The same, but with 2 for every length above 1.
    """

    def with_levels(self, levels):
        return signature_of(self.shape, self.dtype, levels, self.device, self.order, self.traits if levels else 0)

    def miniature(self):
        return orders.miniature(self.shape, self.order)


cdef Signature _new_signature(tuple shape, dtype, levels, device, tuple order, int traits):
    global _signatures
    if _signatures >= MAX_SIGNATURES:
        _signatures = 0
        for kind in _kinds.values():
            (<Signature>kind).of_kind.clear()
        if 2 * len(_kinds) > MAX_SIGNATURES:
            _kinds.clear()
    _signatures += 1
    cdef Signature new = Signature.__new__(Signature)
    new.shape, new.dtype, new.levels, new.device, new.order, new.traits = shape, dtype, levels, device, order, traits
    new.ndim, new.has_levels, new.nbytes = len(shape), levels != 0, dtype.itemsize
    for length in shape:
        new.nbytes *= length
    return new


cdef Signature shaped(Signature kind, tuple shape):
    """The signature of one kind that has a shape."""
    cdef Signature found = kind.of_kind.get(shape)
    if found is None:
        found = _new_signature(shape, kind.dtype, kind.levels, kind.device, kind.order, kind.traits)
        found.kind, found.inexact, found.element = kind, kind.inexact, kind.element
        kind.of_kind[shape] = found
    return found


cpdef Signature signature_of(shape, dtype, levels=0, device=HOST, tuple order=(), int traits=0):
    lengths = tuple([2 if length > 2 else length for length in <tuple?>shape])
    key = lengths, dtype, levels, device, order, traits
    cdef Signature kind = _kinds.get(key)
    if kind is None:
        kind = _new_signature(lengths, dtype, levels, device, order, traits)
        kind.kind, kind.of_kind, kind.inexact = kind, {}, is_inexact(dtype)
        if device == HOST:
            kind.element = DOUBLE if dtype == np.float64 else BOOLEAN if dtype == np.bool_ else OTHER
        _kinds[key] = kind
    return shaped(kind, shape)


cdef Signature without_levels(Signature signature):
    """The signature of a cotangent that no transform follows."""
    if signature.plain is None:
        signature.plain = signature_of(signature.shape, signature.dtype, 0, signature.device)
    return signature.plain


@cython.final
@cython.freelist(256)
cdef class Value:
    """Result number `slot` of the run whose token is `run`. It keeps neither that run nor any other value alive.

    `data` is None until computed. An ndarray there is C-contiguous, aligned and in native byte order. It is written to
    only by a run that holds the last reference to both the value and the array. It may also be a `Resident`, or a
    marker that says why there is no array. `mirror` is a device's copy of the elements, if there is one.
    """

    def __init__(self, Signature signature=None, long long run=0, Py_ssize_t slot=0, data=None):
        self.signature, self.run, self.slot = signature, run, slot
        store(self, data)

    def __dealloc__(self):
        PyMem_Free(self.allocated)

    @property
    def data(self):
        return data_of(self)

    @data.setter
    def data(self, data):
        store(self, data)

    @property
    def marker(self):
        """`data`, unless the elements are in the host's memory."""
        return self.content if self.memory == NULL else None


cdef Value pending(Signature signature, long long run, Py_ssize_t slot):
    cdef Value value = Value.__new__(Value)
    # A tape holds millions of these, and only one with a marker for its data can be part of a cycle.
    PyObject_GC_UnTrack(<void*>value)
    value.signature, value.run, value.slot = signature, run, slot
    return value


cdef char* reserve(Value value, Py_ssize_t nbytes) except NULL:
    """Bare memory for the elements. The value is computed once its `memory` points there."""
    if nbytes <= <Py_ssize_t>sizeof(value.inside):
        return <char*>value.inside
    if value.allocated == NULL:
        value.allocated = <char*>PyMem_Malloc(nbytes)
        if value.allocated == NULL:
            raise MemoryError
    return value.allocated


cdef int store(Value value, object data) except -1:
    # Bare memory stays until the value dies, since machine code on another thread may be reading it.
    if type(data) is cnp.ndarray:
        value.memory = <char*>cnp.PyArray_DATA(data)
    else:
        value.memory = NULL
        if data is not None and not PyObject_GC_IsTracked(value):
            PyObject_GC_Track(<void*>value)
    value.content = data
    return 0


cdef object data_of(Value value):
    if value.content is None and value.memory != NULL:
        array = np.empty(value.signature.shape, value.signature.dtype)
        if value.content is None:  # unless another thread has just done the same
            memcpy(cnp.PyArray_DATA(array), value.memory, cnp.PyArray_NBYTES(array))
            store(value, array)
    return value.content


cdef bint is_overwritable(Value value) noexcept:
    """Whether the elements can be seen through this value alone."""
    if value.content is None:
        return value.memory != NULL
    if value.memory == NULL or Py_REFCNT(<PyObject*>value.content) != 1:
        return False
    return cnp.PyArray_CHKFLAGS(<cnp.ndarray>value.content, cnp.NPY_ARRAY_OWNDATA | cnp.NPY_ARRAY_WRITEABLE)


cdef void hand_over(Value old, Value new) noexcept:
    """Move the elements to a value that has none."""
    new.content, new.memory, new.allocated = old.content, old.memory, old.allocated
    if old.memory == <char*>old.inside:
        new.inside, new.memory = old.inside, <char*>new.inside
    old.content, old.memory, old.allocated = None, NULL, NULL


def concrete(data, levels=0, device=HOST, tuple order=()):
    """A value for an array that is laid out as `Value` asks and that nothing will write to."""
    cdef Value value = pending(signature_of(data.shape, data.dtype, levels, device, order), new_token(), 0)
    store(value, data)
    return value


def references(list things):
    """For each item of a list, how many references it has besides that one."""
    return [Py_REFCNT(items_of(things)[position]) - 1 for position in range(len(things))]
