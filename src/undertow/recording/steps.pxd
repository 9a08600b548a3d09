from cpython.object cimport PyObject

from undertow.recording.immediates cimport Immediate
from undertow.runtime.runs cimport Launchable
from undertow.runtime.tables cimport Formulas
from undertow.runtime.values cimport Signature

cdef enum:
    FEW_OPERANDS = 6  # an edge with more is looked up by its key alone
    MAX_NUMBERS = 64  # the most lengths that a recipe takes, and the most formulas that it has


cdef class Ending:
    cdef readonly Launchable block
    cdef readonly list inputs
    cdef readonly dict rules, derived
    cdef public long long runs


cdef class Step


cdef class Edge:
    cdef object op
    cdef tuple key
    cdef Py_ssize_t count
    cdef size_t[FEW_OPERANDS] parts
    cdef Step target
    cdef bint is_cut
    cdef Edge next


cdef class Step:
    cdef readonly Step parent
    cdef public dict edges, cuts
    cdef public Ending ending
    cdef public tuple signatures
    cdef public bint gives_tuple, is_last, is_single, is_forgotten
    cdef public Immediate immediate
    cdef public Py_ssize_t largest, elements
    cdef public long long entries, single_until
    cdef Edge recent

    cdef Edge recent_edge(self, object op, size_t* parts, Py_ssize_t count)
    cdef Edge edge(self, tuple key, size_t* parts)


cdef class Recipe:
    cdef readonly Ending ending
    cdef Formulas formulas
    cdef bytes relations
    cdef tuple kinds
    cdef bint gives_tuple
    cdef Immediate immediate
    cdef Py_ssize_t size_count
    cdef public Py_ssize_t elements
