"""The common cases of the hooks for operators, items, attributes and loops. See `natives`."""

cimport cython
cimport numpy as cnp
from cpython.number cimport PyNumber_InPlacePower, PyNumber_Power
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT, Py_NE, PyObject, PyObject_RichCompare

from undertow.arrays.cells cimport Operator, branch_on, double_of, is_array, operated, operator_for, scalar_in
from undertow.frontend.natives cimport (
    ARRAY,
    OTHER,
    SCALAR,
    PyMethodDef,
    Shortcut,
    builtin,
    define,
    kind_of,
    standing_for,
    survey,
    vectorcall,
)
from undertow.recording.buffers cimport is_lent, shadowed

import operator
from types import ModuleType

import numpy as np

from undertow.frontend import escapes, kinds
from undertow.recording.buffers import SHADOWS

cdef extern from "Python.h":
    object PyNumber_Add(object, object)
    object PyNumber_Subtract(object, object)
    object PyNumber_Multiply(object, object)
    object PyNumber_TrueDivide(object, object)

cnp.import_array()

cdef enum:
    ANY, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MODULO, POWER_IN_PLACE

cdef dict _CODES = {
    operator.add: ADD, operator.sub: SUBTRACT, operator.mul: MULTIPLY, operator.truediv: DIVIDE, operator.pow: POWER,
    operator.mod: MODULO, operator.imod: MODULO, operator.ipow: POWER_IN_PLACE,
}
cdef dict _RELATIONS = {
    operator.lt: Py_LT, operator.le: Py_LE, operator.gt: Py_GT, operator.ge: Py_GE,
    operator.eq: Py_EQ, operator.ne: Py_NE,
}
cdef dict _SHADOWS = SHADOWS
cdef object _FLOAT64 = np.float64, _HOLDERS = kinds.HOLDERS, _SETTERS = kinds.SETTERS
cdef object _PROPERTY_HOLDERS = kinds.PROPERTY_HOLDERS, _Module = ModuleType, _note = escapes.note
cdef set _BUILTINS = kinds.BUILTINS


# Operators


cdef inline object _apply(Shortcut self, left, right):
    if self.number == ADD:
        return PyNumber_Add(left, right)
    elif self.number == SUBTRACT:
        return PyNumber_Subtract(left, right)
    elif self.number == MULTIPLY:
        return PyNumber_Multiply(left, right)
    elif self.number == DIVIDE:
        return PyNumber_TrueDivide(left, right)
    elif self.number == POWER:
        return PyNumber_Power(left, right, None)
    elif self.number == POWER_IN_PLACE:
        return PyNumber_InPlacePower(left, right, None)
    return self.original(left, right)


cdef inline bint _is_sequence(thing) noexcept:
    return type(thing) is list or type(thing) is tuple


cdef bint _is_simple_with_sequence(left, right) except -1:
    """Whether it is a list that is joined or repeated, or one of plain numbers beside a plain value."""
    if _is_sequence(left) and (_is_sequence(right) or type(right) is int):
        return True
    cdef (PyObject*)[2] both = [<PyObject*>left, <PyObject*>right]
    return (_is_sequence(left) or _is_sequence(right)) and not survey(both, 2, NULL) & (ARRAY | OTHER)


cdef object _binary(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    if count != 2 or names != NULL:
        return vectorcall(self.general, given, count, names)
    left, right = standing_for(<object>given[0]), standing_for(<object>given[1])
    cdef int first = kind_of(left), second = kind_of(right)
    if (first | second) & OTHER:
        if not _is_simple_with_sequence(left, right):
            return vectorcall(self.general, given, 2, NULL)
    elif (first | second) & ARRAY:
        if self.number == MODULO and (type(left) is str or type(left) is bytes):
            return vectorcall(self.general, given, 2, NULL)
        if (result := operated(<Operator>self.detail, left, right)) is not None:
            return result
    return _apply(self, left, right)


cdef object _updated(Shortcut self, target, value):
    """`target += value`, or another such operator."""
    array, operand = standing_for(target), standing_for(value)
    cdef int first = kind_of(array), second = kind_of(operand)
    if (first | second) & OTHER:
        return self.general(target, value)
    if type(target) is not cnp.ndarray:
        if (second == ARRAY and first != ARRAY) or scalar_in(target) is not None:
            if type(target) is str or type(target) is bytes:
                return self.general(target, value)
            if (result := operated(<Operator>self.detail, target, operand)) is not None:
                return result
        return _apply(self, target, operand)
    if array is target:
        return self.general(target, value) if second == ARRAY or is_lent(target) else _apply(self, target, operand)
    if not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>target):
        return self.general(target, value)
    result = _apply(self, array, operand)
    return target if result is array else result


cdef object _in_place(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    if count != 2 or names != NULL:
        return vectorcall(self.general, given, count, names)
    return _updated(self, <object>given[0], <object>given[1])


cdef object _unary(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    if count == 1 and names == NULL and kind_of(thing := standing_for(<object>given[0])) != OTHER:
        return self.original(thing)
    return vectorcall(self.general, given, count, names)


cdef object _comparison(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    """`detail` has whether only the truth counts, and whether `staleness` has to see a hit."""
    cdef double x, y
    cdef int relation = self.number
    is_tested, is_watched = <tuple>self.detail
    left, right = standing_for(<object>given[0]), standing_for(<object>given[1])
    cdef int first = kind_of(left), second = kind_of(right)
    if (first | second) & OTHER:
        if not (_is_sequence(left) and _is_sequence(right) and survey(given, 2, NULL) == SCALAR):
            return vectorcall(self.general, given, 2, NULL)
    elif (first | second) & ARRAY:
        if is_tested is True and double_of(left, &x) and double_of(right, &y) and (is_watched is False or x != y):
            return branch_on(relation, x, y)
        if is_watched is True and first != second and type(left) is not int and type(right) is not int:
            return vectorcall(self.general, given, 2, NULL)
    return PyObject_RichCompare(left, right, relation)


cdef object _tested(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    thing = <object>given[0]
    return thing if type(thing) is bool or type(thing) in _BUILTINS or kind_of(thing) != OTHER else self.general(thing)


cdef PyMethodDef* _BINARY = define("binary", _binary)
cdef PyMethodDef* _IN_PLACE = define("in_place", _in_place)
cdef PyMethodDef* _UNARY = define("unary", _unary)
cdef PyMethodDef* _COMPARISON = define("compared", _comparison)
cdef PyMethodDef* _TESTED = define("tested", _tested)


def binary(function, general):
    """The hook for a function of `operator`."""
    return builtin(_BINARY, general, function, operator_for(function), _CODES.get(function, ANY))


def in_place(function, fallback, general):
    return builtin(_IN_PLACE, general, function, operator_for(fallback), _CODES.get(function, ANY))


def unary(function, general):
    return builtin(_UNARY, general, function)


def comparison(function, general, bint is_tested, bint is_watched):
    return builtin(_COMPARISON, general, function, (is_tested, is_watched), _RELATIONS[function])


def tested(general):
    return builtin(_TESTED, general)


# Items


cdef bint _has_array(index) except -1:
    if type(index) is int or type(index) is slice:
        return False
    if type(index) is tuple:
        for part in <tuple>index:
            if _has_array(part):
                return True
        return False
    return is_array(index) or type(index) in kinds.ARRAY_TYPES


cdef object _item(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    if count == 2 and names == NULL:
        owner, index = <object>given[0], <object>given[1]
        if type(owner) is cnp.ndarray:
            if not _has_array(index):
                return shadowed(owner)[index]
        elif is_array(owner) or _is_sequence(owner) or type(owner) is dict or type(owner) is str:
            return owner[index]
    return vectorcall(self.general, given, count, names)


cdef int _store_in(general, value, owner, index) except -1:
    new = standing_for(value)
    cdef int kind = kind_of(new)
    if kind == OTHER:
        general(value, owner, index)
    elif type(owner) is cnp.ndarray:
        target = shadowed(owner)
        if not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>owner):
            general(value, owner, index)
        elif target is owner and (kind == ARRAY or new is not value or is_lent(owner) or _has_array(index)):
            general(value, owner, index)
        else:
            target[index] = new
    elif is_array(owner):
        owner[index] = new
    elif (type(owner) is list or type(owner) is dict) and kind != ARRAY:
        owner[index] = value
    else:
        general(value, owner, index)
    return 0


cdef object _store(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    _store_in(self.general, <object>given[0], <object>given[1], <object>given[2])


cdef PyMethodDef* _ITEM = define("item", _item)
cdef PyMethodDef* _STORE = define("store", _store)


def item(general):
    return builtin(_ITEM, general)


def store(general):
    return builtin(_STORE, general)


# Attributes


cdef object _attribute(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    owner, name = <object>given[0], <object>given[1]
    kind = type(owner)
    if kind is _Module or kind in <set>_HOLDERS[name]:
        return getattr(owner, name)
    if kind in <set>_PROPERTY_HOLDERS[name] and type(found := getattr(kind, name, None)) is property:
        return self.detail(found.fget)(owner)
    return vectorcall(self.general, given, count, names)


cdef object _store_attribute(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    value, owner, name = <object>given[0], <object>given[1], <object>given[2]
    if type(owner) not in <set>_SETTERS[name]:
        return vectorcall(self.general, given, count, names)
    setattr(owner, name, value)
    if type(value) is not cnp.ndarray and kind_of(value) != SCALAR:
        _note(owner, name, value)


cdef PyMethodDef* _ATTRIBUTE = define("attribute", _attribute)
cdef PyMethodDef* _STORE_ATTRIBUTE = define("store_attribute", _store_attribute)


def attribute(callee, general):
    return builtin(_ATTRIBUTE, general, None, callee)


def store_attribute(general):
    return builtin(_STORE_ATTRIBUTE, general)


# Targets


@cython.final
@cython.freelist(8)
cdef class _Target:
    """Stands for the owner in `f(x)[i] += y`, or where `x[i]` or `x.a` is one of several targets.

    What it loads is another such object, whose in-place operators are the hooks.
    """

    cdef object owner
    cdef Shortcut hooks

    def __getitem__(self, index):
        return _Loaded.of(self.hooks.original(self.owner, index), self.hooks.detail)

    def __setitem__(self, index, value):
        self.hooks.general(value, self.owner, index)

    def __getattribute__(self, name):
        return _Loaded.of(self.hooks.original(self.owner, name), self.hooks.detail)

    def __setattr__(self, name, value):
        self.hooks.general(value, self.owner, name)


@cython.final
@cython.freelist(8)
cdef class _Loaded:
    cdef object old
    cdef dict operators

    @staticmethod
    cdef _Loaded of(old, dict operators):
        cdef _Loaded new = _Loaded.__new__(_Loaded)
        new.old, new.operators = old, operators
        return new

    def __iadd__(self, value):
        return self.operators[operator.iadd](self.old, value)

    def __isub__(self, value):
        return self.operators[operator.isub](self.old, value)

    def __imul__(self, value):
        return self.operators[operator.imul](self.old, value)

    def __itruediv__(self, value):
        return self.operators[operator.itruediv](self.old, value)

    def __ifloordiv__(self, value):
        return self.operators[operator.ifloordiv](self.old, value)

    def __imod__(self, value):
        return self.operators[operator.imod](self.old, value)

    def __ipow__(self, value):
        return self.operators[operator.ipow](self.old, value)

    def __imatmul__(self, value):
        return self.operators[operator.imatmul](self.old, value)

    def __iand__(self, value):
        return self.operators[operator.iand](self.old, value)

    def __ior__(self, value):
        return self.operators[operator.ior](self.old, value)

    def __ixor__(self, value):
        return self.operators[operator.ixor](self.old, value)

    def __ilshift__(self, value):
        return self.operators[operator.ilshift](self.old, value)

    def __irshift__(self, value):
        return self.operators[operator.irshift](self.old, value)


cdef object _target(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    cdef _Target new = _Target.__new__(_Target)
    new.owner, new.hooks = <object>given[0], self
    return new


cdef PyMethodDef* _TARGET = define("target", _target)


def target(load, put, dict operators not None):
    """The hook that gives a `_Target`. `operators` has the hook for each in-place function of `operator`."""
    return builtin(_TARGET, put, load, operators)


# Loops


@cython.final
cdef class Elements:
    """Those of an ndarray with one axis. The loop's own body may give it a shadow."""

    cdef cnp.ndarray vector
    cdef Py_ssize_t position

    def __init__(self, cnp.ndarray vector not None):
        self.vector = vector

    def __iter__(self):
        return self

    def __next__(self):
        if self.position >= len(self.vector):
            raise StopIteration
        self.position += 1
        return shadowed(self.vector)[self.position - 1]


cdef object _iterated(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    thing = <object>given[0]
    return thing if type(thing) in <frozenset>self.detail else self.general(thing)


cdef object _unpacked(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    thing = <object>given[0]
    if _is_sequence(thing) and (not len(_SHADOWS) or not survey(given, 1, NULL) & OTHER):
        return thing
    return self.general(thing)


cdef PyMethodDef* _ITERATED = define("iterated", _iterated)
cdef PyMethodDef* _UNPACKED = define("unpacked", _unpacked)


def unless_among(frozenset types not None, general):
    """A hook of one argument, which leaves instances of these types as they are."""
    return builtin(_ITERATED, general, None, types)


def unpacked(general):
    return builtin(_UNPACKED, general)
