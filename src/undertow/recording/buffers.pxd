cdef class BaseShadow:
    cdef public dict _views
    cdef public size_t _key


cpdef object owner_of(array)
cpdef object shadowed(array)
cpdef bint is_lent(array) except -1
