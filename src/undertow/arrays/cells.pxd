from undertow.runtime.values cimport Value


cdef class Cell:
    cdef Value held
    cdef object __weakref__


cdef class ViewCell(Cell):
    cdef public Cell _base
    cdef public tuple _lenses
    cdef public long long _base_run
    cdef public Py_ssize_t _base_slot


cdef class Operator:
    cdef object function, ufunc, op
    cdef bint divides


cdef Operator operator_for(function)
cdef object operated(Operator how, left, right)
cdef bint is_array(object thing) noexcept
cdef Value scalar_in(object thing)
cdef bint double_of(object thing, double* found) except -1
cdef object branch_on(int relation, double x, double y)
cdef Value stacked(parts)
cpdef object cell(Value value)
cdef Value value_in(object thing)
cdef double* double_in(object thing) except? NULL
cpdef object wrap(Value value)
cpdef object number(Value value)
cpdef object common_call(object ufunc, tuple inputs)
