cdef class Patterns:
    cdef dict known
    cdef bytes last_pattern
    cdef object last_found
    cdef Py_ssize_t limit

    cdef object find(self, char* pattern, Py_ssize_t length)
    cdef int enter(self, char* pattern, Py_ssize_t length, object found) except -1


cdef class Formulas:
    cdef long long* code
    cdef readonly Py_ssize_t count

    cdef void evaluate(self, double* symbols, double* results) noexcept
