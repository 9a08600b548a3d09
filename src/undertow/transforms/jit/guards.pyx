"""A guard: the reads of a recorded call, made again before a replay, each with a test of what it finds.

A step reads from what an earlier step has found. So a guard holds paths and not objects, and two models of one
structure pass the same guard. What it finds, by position, is what a replay works on.
"""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.object cimport PyObject
from libc.string cimport memcmp, memcpy

from undertow.recording.buffers cimport shadowed
from undertow.runtime.values cimport Value

import marshal

import numpy as np

from undertow.recording.recorder import live_levels
from undertow.runtime import orders
from undertow.transforms.jit import purity

cdef extern from "Python.h":
    """
    #define namespace_of(kind) (((PyTypeObject*)(kind))->tp_dict)
    """
    PyObject* namespace_of(object)
    object PyObject_GenericGetDict(object, void*)

cnp.import_array()

cpdef enum Read:
    GIVEN  # the call's function and arguments
    CONSTANT  # the key itself
    ENTRY  # of a dict
    INDEX  # of a sequence
    CLASS_ENTRY  # of a class's own namespace
    APPLIED  # what the key gives for the owner

cpdef enum Test:
    IS  # the expected object
    EQUALS  # a value of the same type
    WAS_FOUND  # the object at an earlier position
    IS_NEW  # an object of the same type that no other such step has found

cdef frozenset _CONTAINERS = frozenset(purity.BASES_THAT_HOLD)

MISSING = object()
cdef object _MISSING = MISSING, _dumps = marshal.dumps


cpdef object fetched(Read read, owner, key):
    cdef PyObject* found
    if read == ENTRY:
        found = PyDict_GetItemWithError(owner, key)
        return _MISSING if found == NULL else <object>found
    if read == INDEX:
        return owner[key]
    if read == CLASS_ENTRY:
        if namespace_of(owner) == NULL:  # one of Python's own classes
            return owner.__dict__.get(key, _MISSING)
        return fetched(ENTRY, <object>namespace_of(owner), key)
    if read == APPLIED:
        try:
            return key(owner)
        except (AttributeError, LookupError, ValueError):  # an unset slot, context variable or cell
            return _MISSING
    return key


@cython.final
cdef class Step:
    """`describe`, unless it is None, gives what is compared with `expected`."""

    cdef Read read
    cdef Py_ssize_t owner
    cdef Test test
    cdef object key, kind, describe, expected

    def __init__(self, Read read, Py_ssize_t owner, key, Test test, kind, describe, expected):
        self.read, self.owner, self.key = read, owner, key
        self.test, self.kind, self.describe, self.expected = test, kind, describe, expected


def followed(list steps not None, given, earlier=()):
    """What each step finds, or None if a test fails. `earlier` has what the steps before these have found."""
    cdef list found = list(earlier)
    cdef set distinct = set()
    cdef Py_ssize_t count
    cdef Step step
    for step in steps:
        if step.read == GIVEN or step.read == CONSTANT:
            thing = given if step.read == GIVEN else step.key
        else:
            thing = fetched(step.read, found[step.owner], step.key)
        if step.test == IS:
            if thing is not step.expected:
                return None
        elif step.test == WAS_FOUND:
            if thing is not found[step.expected]:
                return None
        elif type(thing) is not step.kind:
            return None
        elif step.describe is not None:
            if step.describe(thing) != step.expected:
                return None
        elif step.test == EQUALS and thing is not step.expected and thing != step.expected:
            return None
        if step.test == IS_NEW:
            count = len(distinct)
            distinct.add(<size_t><PyObject*>thing)
            if len(distinct) == count:
                return None
        found.append(thing)
    return found


def attributes(owner):
    """`vars(owner)`, whatever its class says."""
    return PyObject_GenericGetDict(owner, NULL)


def items(container):
    """For a dict, its keys. No method of a subclass is called."""
    if type(container) in _CONTAINERS:
        return tuple(container)
    return tuple([base for base in type(container).__mro__ if base in _CONTAINERS][0].__iter__(container))


def values(mapping):
    return tuple(mapping.values() if type(mapping) is dict else [dict.get(mapping, key) for key in items(mapping)])


def size(kind):
    """The number of names that a class of the program's defines."""
    return len(kind.__dict__)


def text(container):
    """For a container of plain values. This tells 1 from 1.0 and True, and 0.0 from -0.0."""
    try:
        return _dumps(container if type(container) is list else tuple(container), 2)
    except ValueError:
        return None


def bits(number):
    """Equality would confuse 0.0 with -0.0, and would tell a NaN from itself."""
    cdef double real
    cdef long long pattern
    if type(number) is not float:
        return np.asarray(number).tobytes(), getattr(number, "dtype", None)
    real = number
    memcpy(&pattern, &real, sizeof(real))
    return pattern


def array_type(array):
    cdef Value value = array._value
    return value.signature.with_levels(live_levels(value)) if value.signature.levels else value.signature


def view_type(view):
    """Where a view starts is left out, so that a moving window on a data set passes one guard."""
    return [op for op, _ in view._lenses]


def ndarray_type(cnp.ndarray array not None):
    cdef object thing = array, shadow = shadowed(array)
    shadows_type = None if shadow is thing else array_type(shadow)
    order = orders.C if cnp.PyArray_IS_C_CONTIGUOUS(array) else orders.of_array(array)
    return thing.shape, order, thing.dtype, cnp.PyArray_ISWRITEABLE(array), shadows_type


@cython.final
cdef class Contents:
    """Tells whether an ndarray, of the type of the first, holds what that held."""

    cdef bytes data

    def __init__(self, cnp.ndarray array not None):
        self.data = array.tobytes()

    def __call__(self, cnp.ndarray array not None):
        if not cnp.PyArray_IS_C_CONTIGUOUS(array):
            return shadowed(array) is array and array.tobytes() == self.data
        if shadowed(array) is not array or cnp.PyArray_NBYTES(array) != len(self.data):
            return False
        return memcmp(cnp.PyArray_DATA(array), <char*>self.data, len(self.data)) == 0
