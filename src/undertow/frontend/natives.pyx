"""What the native hooks are made of.

Each is a builtin function that serves the common cases of a Python function, its *general* form, and calls that for
all the others. So no behaviour is defined here that Python does not define too. A builtin adds no frame, and is the
kind of callable that the interpreter calls soonest.
"""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc

from undertow.arrays.cells cimport is_array
from undertow.recording.buffers cimport is_lent, shadowed

import numpy as np

from undertow.frontend import kinds
from undertow.recording.buffers import READING

cdef extern from "Python.h":
    int METH_FASTCALL, METH_KEYWORDS
    object PyCFunction_NewEx(PyMethodDef*, object, PyObject*)

cnp.import_array()

cdef enum:
    MAX_DEPTH = 8  # of nested lists

cdef set _READING = READING.causes, _CHECKING = kinds.CHECKING.causes
cdef frozenset _SCALARS = kinds.SCALARS, _DESCRIPTORS = kinds.DESCRIPTORS, _ARRAY_TYPES = kinds.ARRAY_TYPES
cdef object _FLOAT64 = np.float64


@cython.final
cdef class Shortcut:
    """The `__self__` of a native hook. `original` is what it stands for, and its body knows what the rest mean."""


cdef PyMethodDef* define(const char* name, Body body) except NULL:
    cdef PyMethodDef* definition = <PyMethodDef*>PyMem_Calloc(1, sizeof(PyMethodDef))
    if definition == NULL:
        raise MemoryError
    definition.ml_name, definition.ml_meth, definition.ml_flags = name, <void*>body, METH_FASTCALL | METH_KEYWORDS
    return definition


cdef object builtin(PyMethodDef* definition, general, original=None, detail=None, int number=0):
    cdef Shortcut state = Shortcut.__new__(Shortcut)
    state.general, state.original, state.detail, state.number = general, original, detail, number
    return PyCFunction_NewEx(definition, state, NULL)


cdef object standing_for(thing):
    """`thing`, or its shadow's view if it is an ndarray that has one."""
    return shadowed(thing) if type(thing) is cnp.ndarray else thing


cdef int kind_of(thing) except -1:
    kind = type(thing)
    if kind is float or kind is int or kind is _FLOAT64:
        return SCALAR
    if is_array(thing):
        return OTHER if len(_CHECKING) else ARRAY
    if kind is cnp.ndarray:
        if len(_READING) and (cnp.PyArray_TYPE(<cnp.ndarray>thing) == cnp.NPY_OBJECT or shadowed(thing) is not thing):
            return OTHER
        return NDARRAY
    if kind in _SCALARS:
        return SCALAR
    return ARRAY if kind in _ARRAY_TYPES and not len(_CHECKING) else OTHER


cdef int _survey(PyObject** things, Py_ssize_t count, int depth) except -1:
    cdef int found = SCALAR, own
    for position in range(count):
        thing = <object>things[position]
        if type(thing) is list or type(thing) is tuple:
            own = _survey(items_of(thing), len(thing), depth - 1) if depth else OTHER
        else:
            own = kind_of(thing)
            if own == NDARRAY:
                own |= LENT if is_lent(thing) else 0
                own |= 0 if cnp.PyArray_ISNUMBER(<cnp.ndarray>thing) else NOT_NUMBERS
            elif own == OTHER and type(thing) in _DESCRIPTORS:
                own = SCALAR
        found |= own
        if found & OTHER:
            break
    return found


cdef int survey(PyObject** things, Py_ssize_t count, PyObject* names) except -1:
    """The kinds among the arguments of a call, and in the lists and tuples there. Classes and dtypes are scalars."""
    return _survey(things, count + (0 if names == NULL else len(<tuple>names)), MAX_DEPTH)
