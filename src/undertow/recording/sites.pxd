from undertow.recording.steps cimport Step

cdef Step root_here(tuple mode, object settings)
