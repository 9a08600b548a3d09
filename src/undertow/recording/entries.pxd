from undertow.runtime.runs cimport Launchable
from undertow.runtime.tables cimport Patterns


cdef struct Origin:
    long long run
    long long slot


cdef class Positions:
    cdef long long* items
    cdef Py_ssize_t count


cdef class BaseRule:
    cdef Positions tracked, offsets, saved, seedable
    cdef Patterns plans


cdef class BasePlan:
    cdef readonly Launchable block
    cdef Positions picks, reaches
    cdef tuple signatures


cdef class Entry:
    cdef readonly BaseRule rule
    cdef readonly long long token
    cdef public tuple saved
    cdef readonly tuple sizes
    cdef readonly list scalars
    cdef tuple signatures
    cdef Origin* sources


cdef class Taping:
    cdef public object bit, repeatable
    cdef public long long start
    cdef public list tape
    cdef public bint has_branched, follows_autograd
    cdef public double allowance


cdef Entry new_entry(
    BaseRule rule, long long token, tuple sizes, list inputs, list scalars, list results, bint is_plain
)
cpdef double newly_kept(values, bit) except -1
