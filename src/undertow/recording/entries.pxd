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
    cdef readonly tuple saved, sizes
    cdef readonly list scalars
    cdef tuple signatures
    cdef Origin* sources


cdef class Taping:
    cdef public object bit, repeatable
    cdef public long long start
    cdef public list tape
    cdef public bint has_branched, follows_autograd


cdef Entry new_entry(
    BaseRule rule, long long token, tuple sizes, list inputs, list scalars, list results, bint is_plain
)
