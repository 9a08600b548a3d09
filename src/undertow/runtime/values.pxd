cimport numpy as cnp

# What a signature's elements are to the code that computes with single numbers.
cdef enum Element:
    OTHER
    DOUBLE
    BOOLEAN


cdef class Signature:
    cdef readonly tuple shape, order
    cdef readonly object dtype, levels, device
    cdef readonly int traits
    cdef readonly bint inexact
    cdef readonly Signature kind
    cdef bint has_levels
    cdef Element element
    cdef Py_ssize_t ndim
    cdef readonly double nbytes
    cdef dict of_kind
    cdef Signature plain


cdef class Value:
    cdef public Signature signature
    cdef public long long run
    cdef public Py_ssize_t slot
    cdef public object mirror
    cdef object content
    cdef char* memory
    cdef char* allocated
    cdef int input_hint
    cdef unsigned int counted_by
    cdef double[2] inside


cdef long long new_token() noexcept
cpdef Signature signature_of(shape, dtype, levels=*, device=*, tuple order=*, int traits=*)
cdef Signature shaped(Signature kind, tuple shape)
cdef Signature without_levels(Signature signature)
cdef Value pending(Signature signature, long long run, Py_ssize_t slot)
cdef char* reserve(Value value, Py_ssize_t nbytes) except NULL
cdef int store(Value value, object data) except -1
cdef object data_of(Value value)
cdef bint is_overwritable(Value value) noexcept
cdef void hand_over(Value old, Value new) noexcept
