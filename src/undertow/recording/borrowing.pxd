from undertow.runtime.values cimport Value

cpdef Value borrow(array)
