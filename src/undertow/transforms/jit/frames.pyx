"""Noticing every Python function that a thread enters, by whatever route: from C, from an operator, from a library."""

from cpython.object cimport PyObject

cdef extern from "Python.h":
    """
    #define profile_function() (PyThreadState_Get()->c_profilefunc)
    #define profile_object() (PyThreadState_Get()->c_profileobj)
    """
    ctypedef struct PyFrameObject:
        pass

    ctypedef int (*Py_tracefunc)(PyObject*, PyFrameObject*, int, PyObject*) except -1
    int PyTrace_CALL
    Py_tracefunc profile_function()
    PyObject* profile_object()
    void PyEval_SetProfile(Py_tracefunc, PyObject*)
    object code_of "(PyObject*)PyFrame_GetCode"(PyFrameObject*)


cdef class _Listener:
    """It passes every event on to the profiler that it has displaced, if there is one."""

    cdef dict ignored
    cdef object report, outer_object
    cdef Py_tracefunc outer
    cdef PyObject* outer_address


cdef int _on_event(PyObject* address, PyFrameObject* frame, int event, PyObject* detail) except -1:
    cdef _Listener listener = <_Listener>address
    if event == PyTrace_CALL:
        code = code_of(frame)
        if <size_t><PyObject*>code not in listener.ignored:
            listener.report(<object><PyObject*>frame)
    return 0 if listener.outer == NULL else listener.outer(listener.outer_address, frame, event, detail)


def reporting(function, dict ignored not None, report):
    """Call `function`. Each frame that begins meanwhile is reported, unless the id of its code is `ignored`."""
    cdef _Listener listener = _Listener()
    listener.ignored, listener.report = ignored, report
    listener.outer, listener.outer_address = profile_function(), profile_object()
    if listener.outer_address != NULL:
        listener.outer_object = <object>listener.outer_address
    PyEval_SetProfile(_on_event, <PyObject*>listener)
    try:
        return function()
    finally:
        PyEval_SetProfile(listener.outer, listener.outer_address)
