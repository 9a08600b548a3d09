"""Finding the methods that Python would call by itself."""

from cpython.object cimport PyObject, PyTypeObject

from types import FunctionType

cdef extern from "Python.h":
    PyObject* type_lookup "_PyType_Lookup"(PyTypeObject*, object)

MISSING = object()

cdef object _MISSING = MISSING, _Function = FunctionType


cpdef member(kind, name, after=None):
    """What a class has under a name, as it is stored. With `after`, the search is that of `super`."""
    if not isinstance(kind, type):
        raise TypeError(f"Expected a class, got {kind!r}.")
    if after is None:
        found = type_lookup(<PyTypeObject*>kind, name)
        return _MISSING if found == NULL else <object>found
    order = kind.__mro__
    for base in order[order.index(after) + 1 :]:
        if name in base.__dict__:
            return base.__dict__[name]
    return _MISSING


def python_method(kind, name):
    """A method, if it is written in Python, and otherwise None."""
    found = member(kind, name)
    return found if type(found) is _Function else None


def bound(found, instance):
    get = getattr(type(found), "__get__", None)
    return found if get is None else get(found, instance, type(instance))


def package_of(module):
    return (<str>module).partition(".")[0] if type(module) is str else ""
