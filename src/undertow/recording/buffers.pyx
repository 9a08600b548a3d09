"""The memory behind ndarrays, and which of it is being watched."""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.string cimport memcmp

import threading

import numpy as np

cnp.import_array()

cdef enum:
    FEW_SHADOWS = 4

# By the id of a buffer's owner, its shadow. See `shadows`.
SHADOWS = {}
cdef dict _shadows = SHADOWS
# By the id of an `Array`, what passes a write on to the ndarray that it was made from. See `aliases`.
ALIASES = {}
# For each thread that has ndarrays on loan, the ids of their owners. See `loans`.
LENT = {}
cdef dict _lent = LENT

_LOCK = threading.RLock()


cpdef object owner_of(array):
    """The object that holds the memory. It is the same for all views of that memory."""
    thing = array
    while (base := thing.obj if type(thing) is memoryview else getattr(thing, "base", None)) is not None:
        if base is thing:  # as for the arrays that Cython allocates
            break
        if type(base) is np.nditer:
            base = [*[x for x in base.operands if np.may_share_memory(x, thing)], base][0]
        thing = base
    return thing


cdef size_t _owners_id(array) except 0:
    cdef PyObject* owner = <PyObject*>array
    while type(<object>owner) is cnp.ndarray and cnp.PyArray_BASE(<cnp.ndarray>owner) != NULL:
        owner = cnp.PyArray_BASE(<cnp.ndarray>owner)
    return <size_t>owner if type(<object>owner) is cnp.ndarray else id(owner_of(array))


cdef BaseShadow _shadow_of(size_t owner):
    if len(_shadows) > FEW_SHADOWS:
        return _shadows.get(owner)
    for shadow in _shadows.values():  # this is quicker than making the key
        if (<BaseShadow>shadow)._key == owner:
            return <BaseShadow>shadow
    return None


cdef class BaseShadow:
    """`_views` has, by the id of an ndarray: a weak reference to it, its `Array`, and its `lengths` at the time."""


def lengths(cnp.ndarray array not None):
    return (<char*>cnp.PyArray_DIMS(array))[: cnp.PyArray_NDIM(array) * sizeof(cnp.npy_intp)]


cpdef object shadowed(array):
    """The `Array` that an ndarray stands for, or the ndarray itself if its buffer has no shadow."""
    if not len(_shadows) or (shadow := _shadow_of(_owners_id(array))) is None:
        return array
    known = (<BaseShadow>shadow)._views.get(<size_t><PyObject*>array)
    if known is not None and (<tuple>known)[0]() is array:
        before = <bytes>(<tuple>known)[2]
        if len(before) == cnp.PyArray_NDIM(<cnp.ndarray>array) * <Py_ssize_t>sizeof(cnp.npy_intp):
            if memcmp(<char*>before, cnp.PyArray_DIMS(<cnp.ndarray>array), len(before)) == 0:
                return (<tuple>known)[1]
    return (<object>shadow).array_for(array)


cpdef bint is_lent(array) except -1:
    """Whether any thread has a loan of an ndarray's buffer."""
    if len(_lent):
        owner = <object>_owners_id(array)
        for owners in _lent.values():
            if owner in <set>owners:
                return True
    return False


class Alert:
    """A state, of any thread, in which some types need more care than usual.

    The front end takes shortcuts for the types in certain sets. While an alert is on, its types are missing from them.
    """

    def __init__(self):
        self.causes = set()
        self._governed = []

    def govern(self, members, kinds):
        with _LOCK:
            self._governed.append((members, tuple(kinds)))
            self._apply()

    def begin(self, cause):
        with _LOCK:
            self.causes.add(cause)
            if len(self.causes) == 1:
                self._apply()

    def end(self, cause):
        with _LOCK:
            self.causes.discard(cause)
            if not self.causes:
                self._apply()

    def _apply(self):
        for members, kinds in self._governed:
            (members.difference_update if self.causes else members.update)(kinds)


# Some buffer has a shadow, so reading an ndarray needs care. Some buffer has one or is on loan, so writing does.
READING, WRITING = Alert(), Alert()
