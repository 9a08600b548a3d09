from undertow.runtime.values cimport Value

cpdef tuple basic(tuple items, tuple shape)
cdef Value look(Value value, tuple lens)
cdef object picking(Py_ssize_t axes)
cdef object writing(tuple op)
cdef Value applied(object op, Value value, object new, object numbers, bint may_overwrite)
