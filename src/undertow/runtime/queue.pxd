from undertow.runtime.runs cimport Run

cdef bint enqueue(Run run, Py_ssize_t largest) except -1
cpdef Py_ssize_t largest_pending() noexcept
cpdef bint hold(Py_ssize_t nbytes) noexcept
cpdef flush()
