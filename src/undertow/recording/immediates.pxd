from cpython.object cimport PyObject

from undertow.runtime.values cimport Value


cdef struct Instruction:
    int code
    int[3] operands
    double constant


cdef class Immediate:
    cdef Instruction* instructions
    cdef int count, result
    cdef readonly bint stores
    cdef bint indexes
    cdef tuple axes, starts

    cdef bint is_ready(self, PyObject** operands, Py_ssize_t count) noexcept
    cdef int compute(self, PyObject** operands, Py_ssize_t count, Value result) except -1
