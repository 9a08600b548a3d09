"""The root of the trie for the user's call site, without running Python: a cache in front of `trie.root`."""

cimport cython
from cpython.object cimport PyObject

from undertow.recording import callsites, trie

cdef extern from "Python.h":
    void* PyEval_GetFrame()

cdef extern from *:
    """
    #define frame_code(frame) ((PyObject*)PyFrame_GetCode((PyFrameObject*)(frame)))
    #define frame_position(frame) PyFrame_GetLasti((PyFrameObject*)(frame))
    static PyObject* frame_caller(PyObject* frame) {
        PyObject* caller = (PyObject*)PyFrame_GetBack((PyFrameObject*)frame);
        return caller ? caller : Py_NewRef(Py_None);
    }
    """
    object frame_code(object)
    int frame_position(object)
    object frame_caller(object)

cdef enum:
    CAPACITY = 1 << 14


@cython.final
cdef class _Site:
    """`root` is None for a site in the engine or in NumPy."""

    cdef object code, settings
    cdef tuple mode
    cdef int position
    cdef Step root


cdef list _sites = [None] * CAPACITY


cdef Step root_here(tuple mode, object settings):
    cdef PyObject* innermost = <PyObject*>PyEval_GetFrame()
    cdef _Site site
    cdef Py_ssize_t place
    cdef int position
    frame = None if innermost == NULL else <object>innermost
    while frame is not None:
        code, position = frame_code(frame), frame_position(frame)
        place = ((<size_t><PyObject*>code >> 4) * 40503 + (position >> 1)) % CAPACITY
        site = <_Site>_sites[place]
        if site is None or site.code is not code or site.position != position or not _holds(site, mode, settings):
            site = _Site.__new__(_Site)
            site.code, site.position, site.mode, site.settings = code, position, mode, settings
            site.root = None if callsites.is_engine(code) else trie.root(mode)
            _sites[place] = site
        if site.root is not None:
            return site.root
        frame = frame_caller(frame)
    return trie.root(mode)


cdef inline bint _holds(_Site site, tuple mode, object settings):
    return site.root is None or (site.settings is settings and not site.root.is_forgotten and site.mode == mode)
