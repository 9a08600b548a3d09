"""The hooks of watched code. Each passes its arguments to a method of the thread's watcher."""

cimport cython

from undertow.frontend import watching

cdef object _THREAD = watching.THREAD


cdef bint _are_among(tuple things, set kinds) except -1:
    for thing in things:
        is_index = type(thing) is tuple and thing is not things[0]
        if not (_are_among(thing, kinds) if is_index else type(thing) in kinds):
            return False
    return True


@cython.final
cdef class Event:
    """With no watcher it is the ordinary hook: a generator may go on running when the watch is over.

    Args:
        only_reads: The watcher is not told if every argument is of a type that it `ignores`, or is an index of such.
    """

    cdef str name
    cdef object ordinary
    cdef bint only_reads

    def __init__(self, str name not None, ordinary, bint only_reads):
        self.name, self.ordinary, self.only_reads = name, ordinary, only_reads

    def __call__(self, *arguments):
        watcher = _THREAD.watcher
        if watcher is None or (self.only_reads and _are_among(arguments, watcher.ignores)):
            return arguments[0] if self.ordinary is None else self.ordinary(*arguments)
        return getattr(watcher, self.name)(self.ordinary, *arguments)
