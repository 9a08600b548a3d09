from undertow.runtime.tables cimport Patterns


cdef class Launchable:
    cdef Patterns launches
    cdef long long epoch
    cdef bint is_weighed, is_large
    cdef double nbytes, work

    cdef int weigh(self) except -1


cdef class BaseLaunch:
    cdef public object plan


cdef class Run:
    cdef Launchable code
    cdef readonly tuple sizes
    cdef readonly list inputs, scalars, results
    cdef public BaseLaunch launch
    cdef public object progress


cdef long long current_epoch() noexcept
cdef Run new_run(Launchable code, tuple sizes, list inputs, list scalars, list results)
cdef void hide(Run run) noexcept
cdef void unhide(Run run) noexcept
