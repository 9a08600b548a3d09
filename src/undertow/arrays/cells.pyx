# cython: c_api_binop_methods=True
"""The base of `Array`: the cell that holds its value, and the common cases of its operators and indexing.

Whatever is not common goes to a method of the Python class, whose name begins with `_general`. An operator here takes
its operands in the order of the expression, so either may be the cell.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT, Py_NE, PyObject
from libc.math cimport isfinite

from undertow.arrays.basic cimport applied, basic, look, picking, writing
from undertow.recording.borrowing cimport borrow
from undertow.recording.entries cimport Taping
from undertow.recording.recorder cimport Recorder, current, is_live, live_levels, read, record1, record2, scalar_memory
from undertow.runtime.values cimport BOOLEAN, DOUBLE, Signature, new_token, pending, signature_of

import operator

import numpy as np

from undertow.arrays import indexing, ops, strides
from undertow.dtypes import is_floating
from undertow.recording.borrowing import adopt
from undertow.recording.buffers import ALIASES

cdef extern from *:
    """
    static inline PyObject* instance_of(PyObject* kind, PyObject* arguments) {
        return ((PyTypeObject*)kind)->tp_new((PyTypeObject*)kind, arguments, NULL);
    }
    """
    object instance_of(object, tuple)
    PyObject** items_of "PySequence_Fast_ITEMS"(object)

cnp.import_array()

# The numbers that travel as scalar inputs. Others, such as float16, travel as 0-d arrays.
SCALARS = frozenset({bool, float, complex} | {np.dtype(code).type for code in "?bhilqBHIfdFD"})

cdef frozenset _SCALARS = SCALARS
cdef object _FLOAT64 = np.float64, _INT64 = np.int64, _UFUNC_OPS = ops.UFUNC_OPS
cdef dict _CONSTANT_POWERS = ops.CONSTANT_POWERS, _ALIASES = ALIASES
cdef object _POWER = ops.UFUNC_OPS[np.power], _FIRST = picking(1), _WRITE_FIRST = writing(_FIRST)
cdef Py_ssize_t _MAX_LENSES = strides.MAX_LENSES, _MANY_PARTS = ops.MANY_PARTS
cdef object _COMPLEX = np.dtype(complex)
cdef Py_ssize_t _FEW_POSITIONS = 1024
cdef object _EXACT = 2**53, _STACKED = ops.stacked, _GATHER = (indexing.gather_at, 0), _INDEX = np.dtype(np.int64)

# The Python classes. See `enter`.
cdef object _Array = None, _ZeroDimensional = None, _View = None, _Number = None


def enter(kind):
    """Make one of the four classes known, whose instances are handled and made here."""
    global _Array, _ZeroDimensional, _View, _Number
    if kind.__name__ == "Array":
        _Array = kind
    elif kind.__name__ == "ZeroDimensional":
        _ZeroDimensional = kind
    elif kind.__name__ == "View":
        _View = kind
    else:
        _Number = kind
    return kind


cdef dict _OPERATORS = {}


@cython.final
cdef class Operator:
    def __init__(self, function, ufunc, bint divides=False):
        self.function, self.ufunc, self.op, self.divides = function, ufunc, _UFUNC_OPS[ufunc], divides
        _OPERATORS[function] = self


cdef Operator operator_for(function):
    return _OPERATORS[function]


cdef Operator ADD = Operator(operator.add, np.add), SUBTRACT = Operator(operator.sub, np.subtract)
cdef Operator MULTIPLY = Operator(operator.mul, np.multiply), DIVIDE = Operator(operator.truediv, np.divide, True)
cdef Operator FLOOR_DIVIDE = Operator(operator.floordiv, np.floor_divide, True)
cdef Operator REMAINDER = Operator(operator.mod, np.remainder, True), MATMUL = Operator(operator.matmul, np.matmul)
cdef Operator AND = Operator(operator.and_, np.bitwise_and), OR = Operator(operator.or_, np.bitwise_or)
cdef Operator XOR = Operator(operator.xor, np.bitwise_xor), LEFT = Operator(operator.lshift, np.left_shift)
cdef Operator RIGHT = Operator(operator.rshift, np.right_shift), POWER = Operator(operator.pow, np.power)
cdef dict _COMPARISONS = {
    Py_LT: Operator(operator.lt, np.less),
    Py_LE: Operator(operator.le, np.less_equal),
    Py_EQ: Operator(operator.eq, np.equal),
    Py_NE: Operator(operator.ne, np.not_equal),
    Py_GT: Operator(operator.gt, np.greater),
    Py_GE: Operator(operator.ge, np.greater_equal),
}
cdef object _NEGATIVE = _UFUNC_OPS[np.negative], _POSITIVE = _UFUNC_OPS[np.positive]
cdef object _ABSOLUTE = _UFUNC_OPS[np.absolute], _INVERT = _UFUNC_OPS[np.invert], _LDEXP = np.ldexp


cdef inline object _holding(kind, Value value):
    array = instance_of(kind, ())
    (<Cell>array).held = value
    return array


cpdef object wrap(Value value):
    """The result of an operation: a scalar, if it has no axes."""
    return _holding(_Array, value)


cpdef object cell(Value value):
    """A new array that can be written to, with or without axes."""
    return _holding(_Array if value.signature.ndim else _ZeroDimensional, value)


cpdef object number(Value value):
    """`value` is a float64 or complex128 without axes."""
    return _holding(_Number, value)


cdef bint is_array(object thing) noexcept:
    """Whether it is an instance of one of the four classes."""
    kind = type(thing)
    return kind is _Array or kind is _Number or kind is _View or kind is _ZeroDimensional


cdef Value value_in(object thing):
    """The value of an instance of one of the four classes. None for anything else."""
    kind = type(thing)
    if kind is _Array or kind is _Number or kind is _ZeroDimensional:
        return (<Cell>thing).held
    return _derived(<ViewCell>thing) if kind is _View else None


cdef Value _value_of(Cell array):
    cdef Value value = value_in(array)
    return (<object>array)._value if value is None else value


cdef Value scalar_in(object thing):
    """The value of a float64 scalar on the host. None for anything else."""
    if type(thing) is not _Array and type(thing) is not _Number:
        return None
    cdef Value value = (<Cell>thing).held
    return value if value.signature.element == DOUBLE and not value.signature.ndim else None


cdef double* double_in(object thing) except? NULL:
    """The number in a float64 scalar, computed now if need be. NULL for anything else, or if a read has to be seen."""
    cdef Value value = scalar_in(thing)
    return NULL if value is None else <double*>scalar_memory(value)


cdef bint double_of(object thing, double* found) except -1:
    """As `double_in`, for a plain number too, if a double holds it exactly. Returns whether it has been found."""
    cdef double* memory
    if type(thing) is float or type(thing) is _FLOAT64 or (type(thing) is int and -_EXACT <= thing <= _EXACT):
        found[0] = thing
        return True
    if (memory := double_in(thing)) != NULL:
        found[0] = memory[0]
    return memory != NULL


cdef Value _derived(ViewCell view):
    if view._base is None:
        return view.held
    cdef Value base = _value_of(view._base), derived
    if base.run != view._base_run or base.slot != view._base_slot:
        derived = base
        for lens in view._lenses:
            derived = look(derived, lens)
        view.held, view._base_run, view._base_slot = derived, base.run, base.slot
    return view.held


# Arithmetic


cdef inline bint _is_python_number(thing) noexcept:
    return type(thing) is float or type(thing) is int or type(thing) is _Number or type(thing) is bool


cdef inline bint _is_double(thing, Value value) noexcept:
    """Whether a `Number` beside it has nothing to give way to."""
    return value.signature.element == DOUBLE if value is not None else type(thing) is _FLOAT64


cdef object _beside(Value value, other):
    """What the recorder takes for a plain operand beside a value. None if that is not a common one."""
    if type(other) is float or type(other) is _FLOAT64 or type(other) in _SCALARS:
        return other
    if type(other) is int:
        return float(other) if value.signature.inexact else None
    if type(other) is cnp.ndarray and cnp.PyArray_NDIM(other) and cnp.PyArray_ISNUMBER(other):
        return borrow(other)
    return None


cdef Value _of_two(op, left, right):
    """None unless the operands are common ones."""
    cdef Value x = value_in(left), y = value_in(right)
    if type(left) is _Number and not (_is_python_number(right) or _is_double(right, y)):
        return None
    if type(right) is _Number and not (_is_python_number(left) or _is_double(left, x)):
        return None
    if x is None and y is None:
        return None
    first, second = _beside(y, left) if x is None else x, _beside(x, right) if y is None else y
    return None if first is None or second is None else record2(op, first, second)


cdef object _generally(Operator how, left, right):
    owner = right if type(right) is _Number or not isinstance(left, Cell) else left
    return type(owner)._general_operator(how.function, how.ufunc, left, right)


cdef object _operate(Operator how, left, right):
    cdef bint is_python = _is_python_number(left) and _is_python_number(right)
    cdef double* divisor
    if is_python and how.divides:  # Python raises for a divisor of 0
        if type(right) is _Number:
            divisor = double_in(right)
            if divisor == NULL or divisor[0] == 0:
                return _generally(how, left, right)
        elif not right:
            return _generally(how, left, right)
    cdef Value result = _of_two(how.op, left, right)
    if result is None:
        return _generally(how, left, right)
    return _holding(_Number if is_python else _Array, result)


cdef object operated(Operator how, left, right):
    """What Python's protocol for an operator would end in, where an operand is an `Array`. None unless that is sure."""
    cdef Value result
    if type(left) is _FLOAT64 or (type(left) is cnp.ndarray and how is not POWER):  # by way of NumPy's dispatch
        result = _of_two(how.op, left, right)
        return None if result is None else _holding(_Array, result)
    if not (_is_number(left) and _is_number(right)):
        return None
    return _power(left, right) if how is POWER else _operate(how, left, right)


cdef inline bint _is_number(thing) noexcept:
    return is_array(thing) or type(thing) is float or type(thing) is int or type(thing) is _FLOAT64


cdef object _power(base, exponent):
    cdef Value x = value_in(base), y = value_in(exponent), result = None
    if x is not None and (type(exponent) is int or type(exponent) is float) and exponent in _CONSTANT_POWERS:
        if x.signature.element == DOUBLE or is_floating(x.signature.dtype):
            result = record1(_CONSTANT_POWERS[exponent], x)
    elif _is_double(base, x) or _is_double(exponent, y):
        result = _of_two(_POWER, base, exponent)
    if result is None:
        return _generally(POWER, base, exponent)
    if not (_is_python_number(base) and _is_python_number(exponent)):
        return wrap(result)
    power = number(result)
    if type(exponent) is int and 0 <= exponent <= 4:
        return power
    cdef double* found = double_in(power)  # Python raises, or gives a complex number, where this is not finite
    return power if found != NULL and isfinite(found[0]) else _generally(POWER, base, exponent)


cdef object _in_place(Operator how, Cell target, other):
    result = _power(target, other) if how is POWER else _operate(how, target, other)
    is_scalar = type(target) is _Number or (type(target) is _Array and not target.held.signature.ndim)
    return result if is_scalar or result is NotImplemented else (<object>target)._store_in_place(how.ufunc, result)


cdef object _unary(op, Cell array):
    return _holding(_Number if type(array) is _Number else _Array, record1(op, _value_of(array)))


cpdef object common_call(object ufunc, tuple inputs):
    """A plain call of a ufunc that is a primitive. None unless its operands are common ones."""
    op = _UFUNC_OPS[ufunc]
    cdef Value value = None
    if op is not None and len(inputs) == 1:
        value = value_in(inputs[0])
        value = value if value is None else record1(op, value)
    elif op is not None and len(inputs) == 2 and op is not _POWER and ufunc is not _LDEXP:
        value = _of_two(op, inputs[0], inputs[1])
    return None if value is None else wrap(value)


cdef int _note_branch() except -1:
    cdef tuple levels = current().levels
    if levels and isinstance(levels[-1], Taping):
        (<Taping>levels[-1]).has_branched = True
    return 0


cpdef int note_comparison() except -1:
    """Something has been done with the numbers in `Array`s, of which nothing may have been recorded."""
    cdef Recorder recorder = current()
    recorder.comparisons += 1
    return _note_branch()


cdef object branch_on(int relation, double x, double y):
    """A comparison of the numbers in `Array`s, of which only the truth counts."""
    note_comparison()
    if relation == Py_EQ or relation == Py_NE:
        return (x == y) == (relation == Py_EQ)
    return x < y if relation == Py_LT else x <= y if relation == Py_LE else x > y if relation == Py_GT else x >= y


cdef bint _truth(Value value) except -1:
    cdef char* memory = NULL
    _note_branch()
    if not value.signature.ndim and (value.signature.element == BOOLEAN or value.signature.element == DOUBLE):
        memory = scalar_memory(value)
    if memory == NULL:
        return wrap(value)._general_truth()
    return memory[0] != 0 if value.signature.element == BOOLEAN else (<double*>memory)[0] != 0


cdef extern from "Python.h":
    int PyGC_Disable()
    int PyGC_Enable()
    void PyObject_GC_UnTrack(void*)


# Lists


cdef int _weigh_numbers(parts) except -2:
    """-1 unless these are few scalars and plain numbers, or a few like lists of such. 1 if one is followed."""
    cdef int found = 0, own
    if not 0 < len(parts) <= _MANY_PARTS:
        return -1
    for part in parts:
        if type(part) is list or type(part) is tuple:
            own = _weigh_numbers(part)
        elif type(part) is _Array or type(part) is _Number:
            own = -1 if (<Cell>part).held.signature.ndim else is_live((<Cell>part).held)
        else:
            own = 0 if type(part) in _SCALARS or (type(part) is int and abs(part) < _EXACT) else -1
        if own < 0:
            return -1
        found |= own
    return found


cdef Value _stacked(parts):
    cdef list operands = [
        _stacked(x) if type(x) is list or type(x) is tuple else (<Cell>x).held if is_array(x) else x for x in parts
    ]
    return current().record(_STACKED, items_of(operands), len(operands), False)


# Each vector that has been taken apart, by the run that gave its elements.
UNSTACKED = {}
cdef Py_ssize_t _SPARSEST = 50  # an element by itself costs as much as so many of a vector


def unstacked(Value vector not None, bint is_numpy):
    """The elements of a float64 vector, outside a `vmap`, as a list that `np.array` can put together again at no cost.

    Returns their values too, which are the results of one run that the caller is to tape.
    """
    if vector.signature.element != DOUBLE or vector.signature.ndim != 1:
        raise TypeError("Expected a vector of float64.")
    cdef cnp.ndarray data = read(vector)
    cdef double* numbers = <double*>cnp.PyArray_DATA(data)
    cdef Signature whole = vector.signature
    cdef Signature each = signature_of((), whole.dtype, live_levels(vector), whole.device, (), whole.traits)
    cdef long long token = new_token()
    cdef list elements = [], arrays = []
    cdef Value element
    cdef Py_ssize_t position
    cdef bint was_collecting = PyGC_Disable()  # it would go through the new objects again and again
    try:
        for position in range(len(data)):
            element = pending(each, token, position)
            element.inside[0], element.memory = numbers[position], <char*>element.inside
            elements.append(element)
            number = _holding(_Array if is_numpy else _Number, element)
            PyObject_GC_UnTrack(<void*>number)  # a number cannot be stored into, so it never joins a cycle
            arrays.append(number)
    finally:
        if was_collecting:
            PyGC_Enable()
    UNSTACKED[token] = vector
    return elements, arrays


cdef bint _flatten(parts, list leaves, list shape, Py_ssize_t axis) except -1:
    """Whether a nest of lists is rectangular."""
    if axis == len(shape):
        leaves.append(parts)
        return True
    if (type(parts) is not list and type(parts) is not tuple) or len(parts) != shape[axis]:
        return False
    if axis == len(shape) - 1:
        leaves.extend(parts)
        return True
    for part in parts:
        if not _flatten(part, leaves, shape, axis + 1):
            return False
    return True


def pieces_of(parts):
    """How to make an array of a nest of floats, if many of them are elements of vectors that have been taken apart.

    Returns those vectors, the other floats, and where each element of the array is when all of these are joined.
    """
    cdef list leaves = [], shape = [], others = []
    cdef dict starts = {}
    cdef Py_ssize_t position, total = 0, start = 0
    cdef long long run = -1
    cdef Value value
    inner = parts
    while (type(inner) is list or type(inner) is tuple) and len(inner):
        shape.append(len(inner))
        inner = inner[0]
    if not len(UNSTACKED) or not _flatten(parts, leaves, shape, 0) or len(leaves) <= _MANY_PARTS:
        return None
    cdef long long[::1] places = np.empty(len(leaves), np.int64)
    for position, leaf in enumerate(leaves):
        value = scalar_in(leaf)
        if value is not None and (value.run == run or value.run in UNSTACKED):
            if value.run != run:
                run = value.run
                if run not in starts:
                    starts[run] = total
                    total += (<Value>UNSTACKED[run]).signature.shape[0]
                start = starts[run]
            places[position] = start + value.slot
        elif value is not None or type(leaf) is float or type(leaf) is _FLOAT64:
            others.append(leaf)
            places[position] = -len(others)
        else:
            return None
    if not starts or total > _SPARSEST * len(leaves):
        return None
    return [UNSTACKED[token] for token in starts], others[::-1], np.asarray(places).reshape(shape)


cdef Value stacked(parts):
    """What `np.array` makes of a short nest of numbers, some of which have a gradient. None for any other."""
    return _stacked(parts) if _weigh_numbers(parts) == 1 else None


# Indexing


cdef object _view(Cell array, tuple lens, Value derived):
    cdef bint is_view = type(array) is _View
    cdef Cell base = (<ViewCell>array)._base if is_view else array
    cdef Value value = _value_of(base)
    cdef ViewCell view = <ViewCell>_holding(_View, derived)
    view._base = base if value.signature.ndim or type(base) is not _Array else cell(value)
    view._lenses = (<ViewCell>array)._lenses + (lens,) if is_view else (lens,)
    if len(view._lenses) > _MAX_LENSES:
        whole = value.signature
        view._lenses = strides.shortened(view._lenses, whole.shape, whole.dtype, whole.order)
    view._base_run, view._base_slot = value.run, value.slot
    return view


cdef inline object _position(index, Value value):
    """An integer as a position along the first axis. None for any other index, and for one out of range."""
    cdef int overflow = 0
    if (type(index) is not int and type(index) is not _INT64) or not value.signature.ndim:
        return None
    cdef long long position = PyLong_AsLongLongAndOverflow(index, &overflow), length = value.signature.shape[0]
    if overflow or not -length <= position < length:
        return None
    return index if position >= 0 and type(index) is int else position + (length if position < 0 else 0)


cdef Value _rows(Value value, index):
    """What a vector of integers, or a mask of the first axis, selects. None for any other index, or a wrong one."""
    cdef Value given = None if type(index) is tuple or type(index) is slice else value_in(index)
    if given is not None and given.signature.ndim == 1 and given.signature.element != DOUBLE:
        index = read(given) if current().is_unobserved() else None
    if type(index) is not cnp.ndarray or cnp.PyArray_NDIM(index) != 1 or not value.signature.ndim:
        return None
    cdef cnp.npy_intp length = value.signature.shape[0], count = cnp.PyArray_SIZE(index), position
    if cnp.PyArray_TYPE(index) == cnp.NPY_BOOL and count == length:
        return record2(_GATHER, value, adopt(index.nonzero()[0]))
    if index.dtype != _INDEX:
        return None
    # Checked positions must never change, so they are not taken on loan.
    cdef Value positions = borrow(index) if count <= _FEW_POSITIONS else adopt(index.copy())
    for position in range(count):
        if not -length <= (<long long*>positions.memory)[position] < length:
            return None
    return record2(_GATHER, value, positions)


cdef bint _store(Cell array, index, new) except -1:
    """Returns whether that was a common store, which is then done."""
    cdef Recorder recorder = current()
    cdef Value old = array.held
    if type(array) is not _Array or (len(_ALIASES) and id(array) in _ALIASES):
        return False
    if type(new) is _Array or type(new) is _Number:
        new = (<Cell>new).held
    elif type(new) is not _FLOAT64:
        if old.signature.element != DOUBLE and old.signature.dtype is not _COMPLEX:
            return False
        if type(new) is int and abs(new) < _EXACT:
            new = float(new)
        elif type(new) is not float and (old.signature.element == DOUBLE or type(new) not in _SCALARS):
            return False
    position = _position(index, old)
    if position is not None:
        op, numbers = _WRITE_FIRST, (position,)
    else:
        lens = basic(index if type(index) is tuple else (index,), old.signature.shape)
        if lens is None:
            return False
        op, numbers = writing(lens[0]), lens[1]
    value = applied(op, old, new, numbers, True)
    if recorder.largest_value():
        (<object>array)._before_write()
    array.held = value
    return True


cdef Value _UNSET = Value(signature_of((), np.dtype(float)))


cdef class Cell:
    def __cinit__(self):
        self.held = _UNSET

    @property
    def _value(self):
        return self.held

    @_value.setter
    def _value(self, Value value not None):
        self.held = value

    @property
    def shape(self):
        return self.held.signature.shape

    @shape.setter
    def shape(self, new):
        raise AttributeError("The shape of an Array cannot be assigned. Write `x = x.reshape(shape)`.")

    @property
    def dtype(self):
        return self.held.signature.dtype

    @dtype.setter
    def dtype(self, new):
        raise AttributeError("The dtype of an Array cannot be assigned. Write `x = x.view(dtype)`.")

    @property
    def ndim(self):
        return self.held.signature.ndim

    @property
    def size(self):
        elements = 1
        for length in self.held.signature.shape:
            elements *= length
        return elements

    def __len__(self):
        if not self.held.signature.ndim:
            raise TypeError("len() of unsized object")
        return self.held.signature.shape[0]

    def __add__(left, right):
        return _operate(ADD, left, right)

    def __sub__(left, right):
        return _operate(SUBTRACT, left, right)

    def __mul__(left, right):
        return _operate(MULTIPLY, left, right)

    def __truediv__(left, right):
        return _operate(DIVIDE, left, right)

    def __floordiv__(left, right):
        return _operate(FLOOR_DIVIDE, left, right)

    def __mod__(left, right):
        return _operate(REMAINDER, left, right)

    def __matmul__(left, right):
        return _operate(MATMUL, left, right)

    def __and__(left, right):
        return _operate(AND, left, right)

    def __or__(left, right):
        return _operate(OR, left, right)

    def __xor__(left, right):
        return _operate(XOR, left, right)

    def __lshift__(left, right):
        return _operate(LEFT, left, right)

    def __rshift__(left, right):
        return _operate(RIGHT, left, right)

    def __pow__(base, exponent, modulus):
        return _power(base, exponent) if modulus is None else NotImplemented

    def __iadd__(self, other):
        return _in_place(ADD, self, other)

    def __isub__(self, other):
        return _in_place(SUBTRACT, self, other)

    def __imul__(self, other):
        return _in_place(MULTIPLY, self, other)

    def __itruediv__(self, other):
        return _in_place(DIVIDE, self, other)

    def __ifloordiv__(self, other):
        return _in_place(FLOOR_DIVIDE, self, other)

    def __imod__(self, other):
        return _in_place(REMAINDER, self, other)

    def __imatmul__(self, other):
        return _in_place(MATMUL, self, other)

    def __iand__(self, other):
        return _in_place(AND, self, other)

    def __ior__(self, other):
        return _in_place(OR, self, other)

    def __ixor__(self, other):
        return _in_place(XOR, self, other)

    def __ilshift__(self, other):
        return _in_place(LEFT, self, other)

    def __irshift__(self, other):
        return _in_place(RIGHT, self, other)

    def __ipow__(self, other):
        return _in_place(POWER, self, other)

    def __richcmp__(self, other, int relation):
        cdef double x, y
        cdef bint is_python = type(self) is _Number and _is_python_number(other)
        if is_python and double_of(self, &x) and double_of(other, &y):
            return branch_on(relation, x, y)
        cdef Operator how = _COMPARISONS[relation]
        cdef Value result = None
        if not is_python or current().is_unobserved():
            result = _of_two(how.op, self, other)
        if result is None:
            return _generally(how, self, other)
        return _truth(result) if is_python else wrap(result)

    def __neg__(self):
        return _unary(_NEGATIVE, self)

    def __pos__(self):
        return self if type(self) is _Number else _unary(_POSITIVE, self)

    def __abs__(self):
        return _unary(_ABSOLUTE, self)

    def __invert__(self):
        return _unary(_INVERT, self)

    def __bool__(self):
        return _truth(_value_of(self))

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        result = common_call(ufunc, inputs) if not keywords and method == "__call__" else None
        return self._general_ufunc(ufunc, method, *inputs, **keywords) if result is None else result

    def __getitem__(self, index):
        cdef Value value = _value_of(self), derived
        position = _position(index, value)
        if position is not None:
            derived = record2(_FIRST, value, position)
            return _view(self, (_FIRST, [position]), derived) if value.signature.ndim > 1 else wrap(derived)
        if (derived := _rows(value, index)) is not None:
            return wrap(derived)
        cdef tuple items = index if type(index) is tuple else (index,)
        lens = None if type(index) is cnp.ndarray else basic(items, value.signature.shape)
        if lens is None:
            return self._general_item(items)
        derived = look(value, lens)
        return _view(self, lens, derived) if derived.signature.ndim or any([x is ... for x in items]) else wrap(derived)

    def __setitem__(self, index, new):
        if not _store(self, index, new):
            self._general_store(index, new)

    def _view(self, tuple lens not None, Value derived not None):
        """A view through one more lens, where it shows `derived`."""
        return _view(self, lens, derived)


cdef class ViewCell(Cell):
    """A view of the cell `_base`. It derives its value again when that cell holds another than it last saw."""

    @property
    def _value(self):
        return _derived(self)

    @property
    def _derived(self):
        """The value that it last showed."""
        return self.held

    @_derived.setter
    def _derived(self, Value value not None):
        self.held = value
