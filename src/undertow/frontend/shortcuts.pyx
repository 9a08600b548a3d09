"""The common cases of `callee`, and of what it gives for NumPy's functions, `math` and the builtins. See `natives`."""

cimport numpy as cnp
from cpython.object cimport Py_GT, Py_LT, PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.math cimport isfinite

from undertow.arrays.cells cimport (
    branch_on,
    cell,
    common_call,
    double_in,
    double_of,
    is_array,
    number,
    scalar_in,
    stacked,
)
from undertow.frontend.natives cimport (
    ARRAY,
    LENT,
    NDARRAY,
    NOT_NUMBERS,
    OTHER,
    SCALAR,
    PyMethodDef,
    Shortcut,
    builtin,
    define,
    items_of,
    kind_of,
    standing_for,
    survey,
    vectorcall,
)
from undertow.recording.recorder cimport current, is_live, record1, record2
from undertow.runtime.values cimport Value

from types import BuiltinFunctionType, FunctionType, MethodType

from undertow.frontend.effects import WRITING_KEYWORDS
from undertow.recording.buffers import SHADOWS

cdef extern from "Python.h":
    """
    #define function_part(function, name) (((PyFunctionObject*)(function))->func_##name)
    #define code_of(function) function_part(function, code)
    #define globals_of(function) function_part(function, globals)
    #define method_definition(method) ((size_t)((PyCFunctionObject*)(method))->m_ml)
    #define method_owner(method) (((PyCFunctionObject*)(method))->m_self)
    #define share_part(new, old, name) Py_XSETREF(function_part(new, name), Py_XNewRef(function_part(old, name)))
    static PyObject* with_code(PyObject* function, PyObject* code, PyObject* namespace) {
        PyObject* new = PyFunction_NewWithQualName(code, namespace, function_part(function, qualname));
        if (new != NULL) {
            share_part(new, function, name);
            share_part(new, function, defaults);
            share_part(new, function, kwdefaults);
            share_part(new, function, closure);
        }
        return new;
    }
    """
    PyObject* code_of(object)
    PyObject* globals_of(object)
    size_t method_definition(object)
    PyObject* method_owner(object)
    object with_code(object, object, object)
    object PyMethod_New(object, object)
    PyObject* PyMethod_GET_FUNCTION(object)
    PyObject* PyMethod_GET_SELF(object)

cnp.import_array()

cdef enum:
    MAX_CODES = 8192

cdef object _Function = FunctionType, _Method = MethodType, _Builtin = BuiltinFunctionType
cdef dict _SHADOWS = SHADOWS
cdef frozenset _NOT_FOR_RULES = WRITING_KEYWORDS

# By the address of a function's code: that code, the rewritten code, and the address of the function's globals.
cdef dict _codes = {}
# By the address of a method's function or C definition, and then by its owner's type: what takes the method's place.
cdef dict _methods = {}
# The threads that have a watcher, and so need other twins. See `watching`.
WATCHED_THREADS = set()
cdef set _watched_threads = WATCHED_THREADS


def copy(function, code, namespace):
    """A function with other code and globals, whose cells are the same."""
    if type(function) is not _Function or code.co_freevars != function.__code__.co_freevars:
        raise TypeError("Expected a Python function, and code with the same free variables.")
    return with_code(function, code, namespace)


def route_function(function, twin):
    """From now on, a function with this code and these globals gets such a twin without being looked into."""
    if len(_codes) >= MAX_CODES:
        _codes.clear()
    _codes[id(function.__code__)] = function.__code__, twin.__code__, id(function.__globals__)


def route_method(method, rule, bint takes_owner=False):
    """From now on this method, of any instance of the same class, is `rule(method, ...)` or `rule(owner, ...)`.

    With None for a rule it stays as it is. The class and the function have to last as long as the process.
    """
    address = method_definition(method) if type(method) is _Builtin else id(method.__func__)
    _methods.setdefault(address, {})[type(method.__self__)] = rule, takes_owner


cdef object _twin(function):
    found = _codes.get(<size_t>code_of(function))
    if found is None or <size_t>(<tuple>found)[2] != <size_t>globals_of(function):
        return None
    return with_code(function, (<tuple>found)[1], <object>globals_of(function))


cdef object _routed(method, size_t address, owner):
    by_type = _methods.get(address)
    found = None if by_type is None else (<dict>by_type).get(type(owner))
    if found is None:
        return None
    rule, takes_owner = <tuple>found
    return method if rule is None else PyMethod_New(rule, owner if takes_owner is True else method)


cdef object _known(Shortcut self, function):
    address = <size_t><PyObject*>function
    key = <object>address
    if len(_watched_threads) and <unsigned long>PyThread_get_thread_ident() in _watched_threads:
        return (<tuple>self.detail)[1].get(key) or (<tuple>self.detail)[2].get(key)
    for table in <tuple>self.detail:
        if (found := (<dict>table).get(key)) is not None:
            return found
    return _twin(function) if type(function) is _Function else None


cdef object _callee(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    function = <object>given[0]
    if type(function) is _Method:
        inner, owner = <object>PyMethod_GET_FUNCTION(function), <object>PyMethod_GET_SELF(function)
        if is_array(owner):
            found = _routed(function, <size_t><PyObject*>inner, owner)
        else:
            found = _known(self, inner) if type(inner) is _Function else None
            found = None if found is None else PyMethod_New(found, owner)
    elif (found := _known(self, function)) is None and type(function) is _Builtin and method_owner(function) != NULL:
        owner = <object>method_owner(function)
        found = function if type(owner) is Shortcut else _routed(function, method_definition(function), owner)
    return self.general(function) if found is None else found


cdef PyMethodDef* _CALLEE = define("callee", _callee)


def callee(tuple tables not None, general):
    """`tables` have, by the id of a function, what takes its place. Of the three, only the first holds twins."""
    return builtin(_CALLEE, general, None, tables)


# NumPy's and SciPy's functions


cdef bint _may_write(Shortcut self, Py_ssize_t count, PyObject* names) except -1:
    return count > self.number or (names != NULL and not _NOT_FOR_RULES.isdisjoint(<tuple>names))


cdef object _on_shadows(rule, PyObject** given, Py_ssize_t count):
    cdef list operands = [standing_for(<object>given[position]) for position in range(count)]
    if survey(items_of(operands), count, NULL) & (ARRAY | OTHER | NOT_NUMBERS) != ARRAY:
        return NotImplemented
    result = vectorcall(rule, items_of(operands), count, NULL)
    for position in range(count):
        if result is operands[position]:  # an ndarray that comes back is the caller's own, and not its shadow
            return <object>given[position]
    return result


cdef object _numerical(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    cdef int found = survey(given, count, names)
    rule, is_known = <tuple>self.detail
    if found & OTHER:
        if len(_SHADOWS) and names == NULL and rule is not None and is_known is True and count <= self.number:
            if (result := _on_shadows(rule, given, count)) is not NotImplemented:
                return result
    elif not found & ARRAY:
        if not (found & LENT and (is_known is False or _may_write(self, count, names))):
            return vectorcall(self.original, given, count, names)
    elif rule is not None and not found & NOT_NUMBERS and not (names != NULL and "like" in <tuple>names):
        if not (found & NDARRAY and _may_write(self, count, names)):
            result = vectorcall(rule, given, count, names)
            if result is not NotImplemented:
                return result
    return vectorcall(self.general, given, count, names)


cdef object _ufunc(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    if count == self.number and names == NULL:
        first = standing_for(<object>given[0])
        operands = (first,) if count == 1 else (first, standing_for(<object>given[1]))
        if (kind_of(first) | (kind_of(operands[1]) if count == 2 else SCALAR)) & (ARRAY | OTHER) == ARRAY:
            if (result := common_call(self.original, operands)) is not None:
                return result
    return vectorcall(self.general, given, count, names)


cdef object _array(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    cdef Value value = None
    cdef int found = survey(given, count, names)
    if count and not found & (ARRAY | OTHER):
        return vectorcall(self.original, given, count, names)
    if count == 1 and names == NULL and found == ARRAY:
        thing = <object>given[0]
        value = stacked(thing) if type(thing) is list or type(thing) is tuple else None
    return vectorcall(self.general, given, count, names) if value is None else cell(value)


cdef PyMethodDef* _NUMERICAL = define("numerical", _numerical)
cdef PyMethodDef* _UFUNC = define("ufunc", _ufunc)
cdef PyMethodDef* _ARRAY = define("array", _array)


def numerical(original, rule, int reading, bint is_known, general):
    """`original` for plain arguments, and `rule`, unless that is None, for `Array`s.

    Args:
        reading: With no more positional arguments than this, and none of some keywords, it writes to none.
        is_known: That holds of `original` too, and not only of the rule.
    """
    return builtin(_NUMERICAL, general, original, (rule, is_known), reading)


def ufunc(original, general):
    return builtin(_UFUNC, general, original, None, original.nin) if original.nin <= 2 else general


def array(original, general):
    """For `np.array` and its like."""
    return builtin(_ARRAY, general, original)


# Python's functions


cdef object _plainly(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    is_plain = not survey(given, count, names) & (ARRAY | OTHER | LENT)
    return vectorcall(self.original if is_plain else self.general, given, count, names)


cdef object _unless_array(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    cdef bint is_plain = count == self.number and names == NULL
    for kind in <tuple>self.detail:
        is_plain = is_plain and not PyObject_TypeCheck(<object>given[0], <PyTypeObject*>kind)
    return vectorcall(self.original if is_plain else self.general, given, count, names)


cdef object _append(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    if count == 2 and names == NULL and kind_of(<object>given[1]) == SCALAR:
        return (<object>given[0])(<object>given[1])
    return vectorcall(self.general, given, count, names)


cdef object _length(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    if count == 1 and names == NULL:
        thing = <object>given[0]
        if type(thing) is cnp.ndarray or type(thing) in <set>self.detail or is_array(thing):
            return len(thing)
    return vectorcall(self.general, given, count, names)


cdef object _mathematical(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    op, can_fail = <tuple>self.detail
    cdef Value x, y, result = None
    cdef double* found
    if count == self.number and names == NULL and current().is_unobserved():
        first, last = <object>given[0], <object>given[count - 1]
        x, y = _followed(first), _followed(last)
        if count == 1 and x is not None:
            result = record1(op, x)
        elif (x is not None or type(first) is float) and (y is not None or type(last) is float) and (x or y):
            result = record2(op, first if x is None else x, last if y is None else y)
    if result is None:
        return _plainly(self, given, count, names)
    answer = number(result)
    if can_fail is False or ((found := double_in(answer)) != NULL and isfinite(found[0])):
        return answer
    return vectorcall(self.general, given, count, names)


cdef Value _followed(thing):
    cdef Value value = scalar_in(thing) if kind_of(thing) == ARRAY else None
    return value if value is not None and is_live(value) else None


cdef object _float(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    cdef Value value = _followed(<object>given[0]) if count == 1 and names == NULL else None
    return _plainly(self, given, count, names) if value is None else number(value)


cdef object _discrete(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    cdef double* found = double_in(<object>given[0]) if count == 1 and names == NULL else NULL
    return _plainly(self, given, count, names) if found == NULL else self.original(found[0])


cdef object _extreme(Shortcut self, PyObject** given, Py_ssize_t count, PyObject* names):
    cdef double best, other
    cdef Py_ssize_t chosen = 0
    if count < 2 or names != NULL or survey(given, count, NULL) != ARRAY or not double_of(<object>given[0], &best):
        return _plainly(self, given, count, names)
    for position in range(1, count):
        if not double_of(<object>given[position], &other):
            return vectorcall(self.general, given, count, names)
        if branch_on(self.number, other, best):
            chosen, best = position, other
    return <object>given[chosen]


cdef PyMethodDef* _PLAINLY = define("plainly", _plainly)
cdef PyMethodDef* _UNLESS_ARRAY = define("unless_array", _unless_array)
cdef PyMethodDef* _APPEND = define("append", _append)
cdef PyMethodDef* _LENGTH = define("len", _length)
cdef PyMethodDef* _MATHEMATICAL = define("mathematical", _mathematical)
cdef PyMethodDef* _FLOAT = define("float", _float)
cdef PyMethodDef* _DISCRETE = define("discrete", _discrete)
cdef PyMethodDef* _EXTREME = define("extreme", _extreme)


def plainly(original, general):
    """`original` where every argument is plain."""
    return builtin(_PLAINLY, general, original)


def unless_first_is(tuple classes not None, int count, original, general):
    """`original` for so many arguments, unless the first is an instance of one of some classes."""
    return builtin(_UNLESS_ARRAY, general, original, tuple([<type?>kind for kind in classes]), count)


def append(general):
    """Its first argument is the bound method."""
    return builtin(_APPEND, general)


def length(set types not None, general):
    return builtin(_LENGTH, general, None, types)


def mathematical(original, op, int count, bint can_fail, general):
    """For a function of `math` that is one op on so many numbers. It `can_fail` only where that is not finite."""
    return builtin(_MATHEMATICAL, general, original, (op, can_fail), count)


def as_float(general):
    return builtin(_FLOAT, general, float)


def discrete(original, general):
    """For a function of one number whose result has no gradient."""
    return builtin(_DISCRETE, general, original)


def extreme(original, general):
    """For `min` or `max`."""
    return builtin(_EXTREME, general, original, None, Py_LT if original is min else Py_GT)
