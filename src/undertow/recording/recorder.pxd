from cpython.object cimport PyObject

from undertow.recording.steps cimport Step
from undertow.runtime.values cimport Value


cdef class Recorder:
    cdef Step step
    cdef readonly long long token
    cdef long long comparisons, operations, elements
    cdef readonly list inputs, scalars, results
    cdef readonly tuple levels
    cdef readonly bint batching
    cdef public object transcript, intercept
    cdef public tuple interceptors, mode
    cdef long long newest_start
    cdef object own_bits, foreign_bits
    cdef list made_signatures
    cdef bint is_busy, is_plain, is_immediate, must_stay_immediate

    cdef object record(self, object op, PyObject** operands, Py_ssize_t count, bint may_overwrite)
    cpdef close(self, reason=*)
    cpdef Py_ssize_t largest_value(self) noexcept
    cdef bint is_unobserved(self) except -1


cpdef Recorder current()
cpdef Value record1(object op, Value x)
cpdef Value record2(object op, object x, object y)
cpdef object live_levels(Value value)
cdef bint is_live(Value value) except -1
cdef char* scalar_memory(Value value) except? NULL
cpdef flush()
cpdef object read(Value value)
