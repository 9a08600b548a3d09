from cpython.object cimport PyObject

cdef extern from "Python.h":
    ctypedef struct PyMethodDef:
        const char* ml_name
        void* ml_meth
        int ml_flags

    object vectorcall "PyObject_Vectorcall"(object, PyObject**, size_t, PyObject*)
    PyObject** items_of "PySequence_Fast_ITEMS"(object)


# What a hook has to know of a thing. `survey` gives several at once.
cdef enum:
    SCALAR = 0  # a plain number, a string, None and the like
    NDARRAY = 1  # with no shadow
    ARRAY = 2  # whose own operators do all that is needed
    OTHER = 4
    LENT = 8  # an ndarray, whose loan has to be recalled before a write
    NOT_NUMBERS = 16  # an ndarray of strings, dates or objects


cdef class Shortcut:
    cdef object general, original, detail
    cdef int number


ctypedef object (*Body)(Shortcut, PyObject**, Py_ssize_t, PyObject*)

cdef PyMethodDef* define(const char* name, Body body) except NULL
cdef object builtin(PyMethodDef* definition, general, original=*, detail=*, int number=*)
cdef int kind_of(thing) except -1
cdef int survey(PyObject** things, Py_ssize_t count, PyObject* names) except -1
cdef object standing_for(thing)
