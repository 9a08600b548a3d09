"""Operations on single float64 numbers, computed as they are recorded.

That takes nanoseconds, and a branch or a domain check can then look at the number without ending the block. A block
that holds nothing else is still taped, but has no forward run.

An `Immediate` is the graph of one op as instructions on registers. The operands are the first registers, and each
instruction fills the next. Booleans are 0 and 1.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc cimport math as m

from undertow.runtime.runner cimport count_native
from undertow.runtime.values cimport BOOLEAN, hand_over

import numpy as np

from undertow.backends.memory import HOST

cdef enum:
    MAX_REGISTERS = 48

cdef enum Code:
    CONSTANT, LOAD, SAME, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, SQUARE, RECIPROCAL, MAXIMUM, MINIMUM, WHERE
    EQUAL, NOT_EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, AND, OR, NOT, IS_NONZERO, ISNAN, ISINF, ISFINITE
    ABSOLUTE, SQRT, EXP, EXPM1, LOG, LOG1P, LOG10, SIN, COS, TAN, SINH, COSH, TANH, ARCSIN, ARCCOS, ARCTAN
    ARCTAN2, HYPOT, POWER, FLOOR, CEIL, TRUNC, RINT, ERF, ERFC

# By the name of a primitive.
_OF_NUMBERS = {
    "add": ADD, "subtract": SUBTRACT, "multiply": MULTIPLY, "divide": DIVIDE, "negative": NEGATIVE, "square": SQUARE,
    "reciprocal": RECIPROCAL, "maximum": MAXIMUM, "minimum": MINIMUM, "absolute": ABSOLUTE, "fabs": ABSOLUTE,
    "equal": EQUAL, "not_equal": NOT_EQUAL, "less": LESS, "less_equal": LESS_EQUAL, "greater": GREATER,
    "greater_equal": GREATER_EQUAL, "isnan": ISNAN, "isinf": ISINF, "isfinite": ISFINITE, "sqrt": SQRT, "exp": EXP,
    "expm1": EXPM1, "log": LOG, "log1p": LOG1P, "log10": LOG10, "sin": SIN, "cos": COS, "tan": TAN, "sinh": SINH,
    "cosh": COSH, "tanh": TANH, "arcsin": ARCSIN, "arccos": ARCCOS, "arctan": ARCTAN, "arctan2": ARCTAN2,
    "hypot": HYPOT, "power": POWER, "floor": FLOOR, "ceil": CEIL, "trunc": TRUNC, "rint": RINT, "erf": ERF,
    "erfc": ERFC, "positive": SAME, "real": SAME, "conjugate": SAME,
}
_OF_BOOLEANS = {
    "bitwise_and": AND, "logical_and": AND, "bitwise_or": OR, "logical_or": OR, "invert": NOT, "logical_not": NOT,
}
_OF_EITHER = {"identity": SAME, "stop_gradient": SAME, "reshape": SAME, "broadcast": SAME, "where": WHERE}
_FLOAT, _BOOL, _INT = np.dtype(np.float64), np.dtype(bool), np.dtype(np.int64)


def _is_number(var, dtypes=(_FLOAT, _BOOL)):
    return var.dtype in dtypes and all([length == 1 for length in var.shape])


def _code_for(node):
    name, last = node.primitive.name, node.operands[-1]
    if name == "convert":
        return (IS_NONZERO if node.result.dtype == _BOOL else SAME) if _is_number(last, (_FLOAT, _BOOL, _INT)) else None
    if not all(map(_is_number, node.operands)):
        return None
    return _OF_EITHER.get(name) or (_OF_NUMBERS if last.dtype == _FLOAT else _OF_BOOLEANS).get(name)


def _is_element(node, base, numbers):
    """Whether a node reads or writes one element of the first operand, at a place that Python numbers give."""
    is_store = node.primitive.name == "update"
    if not (is_store or node.primitive.name == "slice") or node.operands[0] is not base or base.dtype != _FLOAT:
        return False
    part, starts = node.operands[1] if is_store else node.result, node.operands[1 + is_store :]
    return _is_number(part) and all([start in numbers and start.dtype == _INT for start in starts])


def immediate(operands, signatures, nodes, result, device):
    """What computes an op at once, or None if it is not that simple.

    Args:
        signatures: That of each operand, or None for a Python number.
    """
    if device != HOST or any([x is not None and x.device != HOST for x in signatures]):
        return None
    if len(operands) + len(nodes) > MAX_REGISTERS:
        return None
    numbers = [var for var, signature in zip(operands, signatures) if signature is None]
    registers, rows, element = {var: position for position, var in enumerate(operands)}, [], None
    for node in nodes:
        if element is None and operands and _is_element(node, operands[0], numbers):
            element = node
            row = (SAME, [registers[node.operands[1]]], 0) if node.primitive.name == "update" else (LOAD, [], 0)
        elif len(node.results) != 1 or not _is_number(node.result) or (element and operands[0] in node.operands):
            return None
        elif node.primitive.name == "constant":
            row = CONSTANT, [], node.params["value"]
        elif node.operands and (code := _code_for(node)) is not None:
            row = code, [registers[x] for x in node.operands], 0
        else:
            return None
        registers[node.result] = len(operands) + len(rows)
        rows.append(row)
    stores = element is not None and element.primitive.name == "update"
    if not (result is element.result if stores else _is_number(result) and not result.shape):
        return None
    for var, signature in list(zip(operands, signatures))[element is not None :]:
        if not _is_number(var, (_FLOAT, _BOOL, _INT) if signature is None else (_FLOAT, _BOOL)):
            return None
    if element is None:
        return Immediate(rows, registers[result], None, None, False)
    if any([operands[0] in node.operands for node in nodes if node is not element]) or operands.count(operands[0]) > 1:
        return None
    starts = tuple([registers[start] for start in element.operands[1 + stores :]])
    return Immediate(rows, registers[result], element.params["axes"], starts, stores)


@cython.final
cdef class Immediate:
    """`stores` says that the result is the first operand with one element changed, and takes its memory over."""

    def __init__(self, rows, int result, tuple axes, tuple starts, bint stores):
        self.instructions = <Instruction*>PyMem_Malloc(sizeof(Instruction) * len(rows) + 1)
        if self.instructions == NULL:
            raise MemoryError
        for position, (code, operands, constant) in enumerate(rows):
            self.instructions[position].code, self.instructions[position].constant = code, constant
            self.instructions[position].operands = [*operands, 0, 0, 0][:3]
        self.count, self.result = len(rows), result
        self.axes, self.starts, self.stores, self.indexes = axes, starts, stores, axes is not None

    def __dealloc__(self):
        PyMem_Free(self.instructions)

    cdef bint is_ready(self, PyObject** operands, Py_ssize_t count) noexcept:
        for position in range(count):
            if type(<object>operands[position]) is Value and (<Value>operands[position]).memory == NULL:
                return False
        return True

    cdef int compute(self, PyObject** operands, Py_ssize_t count, Value result) except -1:
        cdef double[MAX_REGISTERS] registers
        cdef double* element = NULL
        cdef Instruction* step
        cdef Value value
        cdef Py_ssize_t position
        registers[0] = 0
        for position in range(self.indexes, count):
            if type(<object>operands[position]) is Value:
                value = <Value>operands[position]
                is_boolean = value.signature.element == BOOLEAN
                registers[position] = value.memory[0] != 0 if is_boolean else (<double*>value.memory)[0]
            else:
                registers[position] = <object>operands[position]
        if self.indexes:
            element = _element(<Value>operands[0], self.axes, self.starts, registers)
        for position in range(self.count):
            step = &self.instructions[position]
            registers[count + position] = element[0] if step.code == LOAD else _applied(step, registers)
        if self.stores:
            element[0] = registers[self.result]
            hand_over(<Value>operands[0], result)
        else:
            result.memory = <char*>result.inside
            if result.signature.element == BOOLEAN:
                result.memory[0] = registers[self.result] != 0
            else:
                result.inside[0] = registers[self.result]
        count_native(1)
        return 0


cdef double* _element(Value base, tuple axes, tuple starts, double* registers) except NULL:
    # Every other axis has length 1.
    cdef Py_ssize_t offset = 0, length, start
    for position in range(len(axes)):
        length, start = base.signature.shape[<Py_ssize_t>axes[position]], <Py_ssize_t>registers[<int>starts[position]]
        if not 0 <= start < length:
            raise IndexError(f"index {start} is out of bounds for an axis with size {length}.")
        offset = offset * length + start
    return <double*>base.memory + offset


@cython.cdivision(True)
cdef inline double _applied(Instruction* step, double* registers) noexcept:
    cdef double x = registers[step.operands[0]], y = registers[step.operands[1]]
    cdef Code code = <Code>step.code
    if code == SAME:
        return x
    elif code == CONSTANT:
        return step.constant
    elif code == ADD:
        return x + y
    elif code == SUBTRACT:
        return x - y
    elif code == MULTIPLY:
        return x * y
    elif code == DIVIDE:
        return x / y
    elif code == NEGATIVE:
        return -x
    elif code == SQUARE:
        return x * x
    elif code == RECIPROCAL:
        return 1 / x
    elif code == MAXIMUM:
        return x if x > y or x != x else y
    elif code == MINIMUM:
        return x if x < y or x != x else y
    elif code == WHERE:
        return y if x else registers[step.operands[2]]
    elif code == EQUAL:
        return x == y
    elif code == NOT_EQUAL:
        return x != y
    elif code == LESS:
        return x < y
    elif code == LESS_EQUAL:
        return x <= y
    elif code == GREATER:
        return x > y
    elif code == GREATER_EQUAL:
        return x >= y
    elif code == AND:
        return x != 0 and y != 0
    elif code == OR:
        return x != 0 or y != 0
    elif code == NOT:
        return x == 0
    elif code == IS_NONZERO:
        return x != 0
    elif code == ISNAN:
        return x != x
    elif code == ISINF:
        return m.isinf(x) != 0
    elif code == ISFINITE:
        return m.isfinite(x) != 0
    elif code == ARCTAN2:
        return m.atan2(x, y)
    elif code == HYPOT:
        return m.hypot(x, y)
    elif code == POWER:
        return m.pow(x, y)
    return _FROM_LIBM[<int>code](x)


ctypedef double (*Function)(double) noexcept nogil

cdef Function[ERFC + 1] _FROM_LIBM
_FROM_LIBM[<int>ABSOLUTE], _FROM_LIBM[<int>SQRT], _FROM_LIBM[<int>EXP] = m.fabs, m.sqrt, m.exp
_FROM_LIBM[<int>EXPM1], _FROM_LIBM[<int>LOG], _FROM_LIBM[<int>LOG1P] = m.expm1, m.log, m.log1p
_FROM_LIBM[<int>LOG10], _FROM_LIBM[<int>SIN], _FROM_LIBM[<int>COS] = m.log10, m.sin, m.cos
_FROM_LIBM[<int>TAN], _FROM_LIBM[<int>SINH], _FROM_LIBM[<int>COSH] = m.tan, m.sinh, m.cosh
_FROM_LIBM[<int>TANH], _FROM_LIBM[<int>ARCSIN], _FROM_LIBM[<int>ARCCOS] = m.tanh, m.asin, m.acos
_FROM_LIBM[<int>ARCTAN], _FROM_LIBM[<int>FLOOR], _FROM_LIBM[<int>CEIL] = m.atan, m.floor, m.ceil
_FROM_LIBM[<int>TRUNC], _FROM_LIBM[<int>RINT] = m.trunc, m.rint
_FROM_LIBM[<int>ERF], _FROM_LIBM[<int>ERFC] = m.erf, m.erfc
