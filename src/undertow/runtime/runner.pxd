from undertow.runtime.runs cimport Run


cdef class Allocation:
    cdef object previous

    cdef int begin(self) except -1
    cdef int end(self) except -1


cdef double execute(Run run, Allocation allocation) except -1
cdef void count_native(long long operations) noexcept
