"""Arithmetic on numbers, with Python's rules where they differ from NumPy's.

Promotion, and what a ufunc is made of, come from the recorder's own ops.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np

from undertow.arrays import ops
from undertow.arrays.dispatch import TABLE
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.guards import IN_REGIONS, SINGLE
from undertow.frontend.loops.values import Known, NotTaken, Scalar
from undertow.ir import DType, Graph, Type, Var
from undertow.primitives import elementwise as e
from undertow.recording.operations import Weak
from undertow.regions.analysis import is_scalar_code
from undertow.regions.complexes import Pair
from undertow.regions.statements import BOOL, COMPLEX, FLOAT, INT, constant_in

UFUNCS: dict[Any, np.ufunc] = {
    getattr(operator, name): getattr(np, ufunc)
    for name, ufunc in (
        *(("add", "add"), ("sub", "subtract"), ("mul", "multiply"), ("truediv", "divide"), ("mod", "remainder")),
        *(
            ("floordiv", "floor_divide"),
            ("pow", "power"),
            ("neg", "negative"),
            ("pos", "positive"),
            ("abs", "absolute"),
        ),
        *(("and_", "bitwise_and"), ("or_", "bitwise_or"), ("xor", "bitwise_xor"), ("invert", "invert")),
        *(("lshift", "left_shift"), ("rshift", "right_shift"), ("eq", "equal"), ("ne", "not_equal")),
        *(("lt", "less"), ("le", "less_equal"), ("gt", "greater"), ("ge", "greater_equal")),
    )
}
SAFE_BITS, EXACT_BITS = 62, 53

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_KEEPING_INTEGERS = (
    np.add,
    np.subtract,
    np.multiply,
    np.floor_divide,
    np.remainder,
    np.negative,
    np.positive,
    np.absolute,
)
_SAME_ON_REALS = (np.add, np.subtract, np.multiply, np.divide, np.negative, np.conjugate, np.absolute)
_MAX_PRODUCT = 16  # a power up to this is a product
_TOO_LARGE = "an integer outgrows 64 bits"

Kind = tuple[DType, bool]  # a dtype, and whether it gives way as a Python number does


@lru_cache(maxsize=512)
def _template(op: Any, kinds: tuple[Kind, ...]) -> tuple[list[Var], Var]:
    operands = [(Weak if is_weak else Var)(Type((), dtype)) for dtype, is_weak in kinds]
    dtypes = " and ".join(str(dtype) for dtype, _ in kinds)
    try:
        result = op(*operands)
    except (TypeError, ValueError):
        raise NotTaken(f"an operation that is not defined for {dtypes}") from None
    nodes = Graph.of(operands, (), [result]).nodes
    for node in nodes:
        is_usable = is_scalar_code(node) if node.operands else node.primitive.name == "constant"
        is_usable |= any(x.dtype == COMPLEX for x in (*node.operands, node.result))  # the builder decides
        if not is_usable or IN_REGIONS.get(node.result.dtype) != node.result.dtype:
            raise NotTaken(f"{node.primitive.name} of {dtypes}")
    return operands, result


def kinds_of(operands: Sequence[Any]) -> tuple[Kind, ...]:
    """Those of numbers and arrays."""
    found = []
    for x in operands:
        is_numpy = constant_in(x.is_numpy) if isinstance(x, Scalar) else True
        if isinstance(x, Scalar) and (is_numpy is None or is_doubtful(x)) and any(y.dtype == SINGLE for y in operands):
            raise NotTaken("a number whose type changes, beside float32")
        found.append((x.dtype, is_numpy is not None and not is_numpy and x.dtype != BOOL))
    # Alone, Python's integers would be compared as objects.
    return tuple(found) if not all(is_weak for _, is_weak in found) else tuple((dtype, False) for dtype, _ in found)


def result_dtype(op: Any, kinds: tuple[Kind, ...]) -> DType:
    return _template(op, kinds)[1].dtype


def common_dtype(kinds: tuple[Kind, ...]) -> DType:
    return np.result_type(*(dtype.type(0).item() if is_weak else dtype for dtype, is_weak in kinds))


def applied(t: Context, op: Any, kinds: tuple[Kind, ...], operands: Sequence[Var], is_numpy: Var | None = None) -> Var:
    stand_ins, result = _template(op, kinds)
    var = t.build.absorb(result, dict(zip(stand_ins, operands)).get)
    for each in (*operands, var) if var.dtype == INT else ():
        _check_narrow(t, each, t.flag(True) if is_numpy is None else is_numpy)
    return var


def _check_narrow(t: Context, var: Var, is_numpy: Var) -> None:
    """NumPy would wrap round, or refuse a Python integer that does not fit."""
    build = t.build
    for limits in map(np.iinfo, sorted(t.inputs.narrow, key=str)) if var.dtype == INT else ():
        above, below = build.apply(e.greater_equal, var, limits.min), build.apply(e.less_equal, var, limits.max)
        fits = build.apply(e.bitwise_or, build.apply(e.invert, is_numpy), build.apply(e.bitwise_and, above, below))
        build.check(fits, f"an integer may outgrow {limits.dtype}")


@cache
def _special_op(ufunc: np.ufunc) -> Any:
    from undertow.primitives.special import SPECIAL  # it imports SciPy

    TABLE.load("special")

    def op(*operands: Var) -> Var:
        if any(x.dtype not in (INT, FLOAT) for x in operands):
            raise NotTaken(f"{ufunc.__name__} of what is not in double precision")
        return SPECIAL[ufunc].build(*(e.cast(x, FLOAT) for x in operands))

    return op if ufunc in SPECIAL and not SPECIAL[ufunc].constants and ufunc.nout == 1 else None


def op_of(ufunc: np.ufunc) -> Any:
    op = ops.UFUNC_OPS[ufunc]
    if op is None and "scipy.special" in sys.modules:
        op = _special_op(ufunc)
    if op is None or ufunc.signature is not None:
        raise NotTaken(f"a call of {ufunc.__name__}")
    return op


def literal(t: Context, number: Any) -> Scalar:
    if type(number) is int:
        if number.bit_length() > SAFE_BITS:
            raise NotTaken("a very large integer")
        return t.integer(number)
    return t.element(t.build.constant(number, np.dtype(type(number))), is_numpy=False)


def constant(t: Context, thing: Any) -> Scalar | Known:
    return literal(t, thing) if type(thing) in (bool, int, float, complex) else Known(thing)


def is_doubtful(x: Scalar) -> bool:
    """Whether a float64 may stand for an integer, or a complex number for a real one."""
    return x.dtype in (FLOAT, COMPLEX) and not constant_in(x.is_float)


def check_complex(t: Context, operands: Sequence[Any]) -> None:
    """Some operand has to be really complex, if any seems to be."""
    if flags := [getattr(x, "is_float", t.flag(True)) for x in operands if x.dtype == COMPLEX]:
        t.build.check(_any(t, flags), "a variable that is complex in some turns is still real")


def _check_within(t: Context, var: Var, bits: int) -> None:
    build = t.build
    above, below = build.apply(e.greater, var, -(1 << bits)), build.apply(e.less, var, 1 << bits)
    build.check(build.apply(e.bitwise_and, above, below), _TOO_LARGE)


def bounded(t: Context, x: Scalar, bits: int) -> Scalar:
    if x.dtype == INT and x.bits > bits:
        _check_within(t, x.var, bits)
    return replace(x, bits=min(x.bits, bits, 1 if x.dtype == BOOL else bits))


def widened(t: Context, x: Scalar, dtype: DType) -> Scalar:
    """In a wider dtype, where it still stands for what it was."""
    if x.dtype == dtype:
        return x
    return Scalar(t.build.cast(bounded(t, x, EXACT_BITS).var, dtype), x.is_numpy, t.flag(False))


def truth(t: Context, x: Scalar) -> Var:
    return t.build.cast(x.var, BOOL)


def index_in(t: Context, x: Any, what: str = "an index") -> Scalar:
    if isinstance(x, Scalar) and x.dtype == FLOAT and constant_in(x.is_float) is None:
        t.build.check(t.build.apply(e.invert, x.is_float), f"{what} is not an integer")
        return replace(whole(t, x), is_numpy=x.is_numpy)
    if not isinstance(x, Scalar) or x.dtype != INT:
        raise NotTaken(f"{what} that is not always an integer")
    return bounded(t, x, SAFE_BITS)


def _any(t: Context, flags: Sequence[Var]) -> Var:
    return reduce(lambda x, y: t.build.apply(e.bitwise_or, x, y), flags)


def _bits(t: Context, ufunc: np.ufunc, operands: Sequence[Scalar]) -> int:
    """A bound for an integer result, with the checks that keep it from overflowing."""
    build, own = t.build, [bounded(t, x, SAFE_BITS).bits for x in operands]
    if ufunc is np.left_shift or ufunc is np.right_shift:
        count = operands[1].var
        build.check(
            build.apply(e.bitwise_and, build.apply(e.greater_equal, count, 0), build.apply(e.less, count, 62)),
            _TOO_LARGE,
        )
        if ufunc is np.right_shift:
            return own[0]
        operands = [operands[0], t.integer(build.apply(e.left_shift, 1, count), SAFE_BITS)]
    elif ufunc is np.square:
        operands = [operands[0]] * 2
    elif ufunc is not np.multiply:
        return own[-1] if ufunc is np.remainder else max(own) + 1
    elif sum(own) <= SAFE_BITS:
        return sum(own)
    product = build.apply(e.multiply, *(build.cast(x.var, FLOAT) for x in operands))
    build.check(build.apply(e.less, build.apply(e.absolute, product), 2.0**61), _TOO_LARGE)
    return SAFE_BITS


def _check_exact(t: Context, var: Var, is_float: Var) -> None:
    if var.dtype == FLOAT and not constant_in(is_float):
        is_small = t.build.apply(e.less, t.build.apply(e.absolute, var), 2.0**EXACT_BITS)
        t.build.check(t.build.apply(e.bitwise_or, is_float, is_small), _TOO_LARGE)


def check_finite(t: Context, var: Var, unless: Var, what: str) -> None:
    if not constant_in(unless):
        t.build.check(t.build.apply(e.bitwise_or, unless, t.build.apply(e.isfinite, var)), what)


def by_ufunc(t: Context, ufunc: np.ufunc, operands: Sequence[Scalar], is_operator: bool = False) -> Scalar:
    build = t.build
    is_numpy = _any(t, [x.is_numpy for x in operands]) if is_operator else t.flag(True)
    if ufunc not in _SAME_ON_REALS:
        check_complex(t, operands)
    if ufunc is np.power:
        return _power(t, operands[0], operands[1], is_numpy)
    if all(x.dtype == BOOL for x in operands) and ufunc not in (*_COMPARISONS, *_LOGICAL) and not constant_in(is_numpy):
        if constant_in(is_numpy) is None:
            raise NotTaken("arithmetic on booleans whose type changes")
        operands = [t.integer(build.cast(x.var, INT), 1) for x in operands]
    op, kinds = op_of(ufunc), kinds_of(operands)
    dtype = result_dtype(op, kinds)
    is_float = t.flag(dtype.kind in "fc")
    if any(x.dtype == COMPLEX for x in operands):
        is_float = _any(t, [x.is_float for x in operands if x.dtype == COMPLEX]) if dtype == COMPLEX else is_float
    elif dtype == FLOAT and any(map(is_doubtful, operands)) and ufunc is not np.divide:
        # A function that keeps integers has the same value for a float.
        keeps_integers = ufunc in _KEEPING_INTEGERS or ufunc.resolve_dtypes((*[INT] * ufunc.nin, None))[-1] == INT
        is_float = _any(t, [x.is_float for x in operands]) if keeps_integers else is_float
    if ufunc in _DIVISIONS and (dtype == INT or not constant_in(is_numpy) or not constant_in(is_float)):
        is_allowed = build.apply(e.bitwise_and, is_numpy, is_float)
        build.check(build.apply(e.bitwise_or, is_allowed, truth(t, operands[1])), "a division by zero")
    bits = _bits(t, ufunc, operands) if dtype == INT else 63
    var = applied(t, op, kinds, [x.var for x in operands], is_numpy)
    _check_exact(t, var, is_float)
    return Scalar(var, is_numpy, is_float, bits)


def product_of(t: Context, x: Any, count: int, multiply: Any) -> Any:
    """`x` to a positive power."""
    if count == 1:
        return x
    half = product_of(t, x, count // 2, multiply)
    return multiply(multiply(half, half), x) if count % 2 else multiply(half, half)


def float_power(t: Context, base: Var, exponent: Var) -> Var:
    build = t.build
    is_real = isinstance(exponent, Pair) and constant_in(exponent.parts[1]) == 0
    known = constant_in(exponent.parts[0] if isinstance(exponent, Pair) and is_real else exponent)

    def multiply(x: Var, y: Var) -> Var:
        return build.apply(e.square, x) if x is y else build.apply(e.multiply, x, y)

    if known is not None and known == 0.5:
        return build.apply(e.sqrt, base)
    if known is None or not 0 < abs(known) <= _MAX_PRODUCT or known % 1:  # type: ignore[arg-type,operator]
        return build.apply(e.power, base, exponent)
    return product_of(t, base if known > 0 else build.apply(e.reciprocal, base), abs(int(known)), multiply)  # type: ignore[operator]


def _power(t: Context, base: Scalar, exponent: Scalar, is_numpy: Var) -> Scalar:
    build, known = t.build, constant_in(exponent.var)
    if BOOL in (base.dtype, exponent.dtype):
        raise NotTaken("a power of booleans")
    dtype = common_dtype(kinds_of([base, exponent]))
    if dtype == INT and known is not None and 0 < int(known) <= _MAX_PRODUCT:
        power = product_of(t, base, int(known), lambda x, y: by_ufunc(t, np.multiply, [x, y], is_operator=True))
        return replace(power, is_numpy=is_numpy, pin=None)
    is_float = _any(t, [base.is_float, exponent.is_float])
    if not constant_in(is_float):
        is_negative = build.apply(e.less, exponent.var, 0)
        is_refused = build.apply(
            e.bitwise_and, build.apply(e.bitwise_and, is_numpy, is_negative), build.apply(e.invert, is_float)
        )
        build.check(build.apply(e.invert, is_refused), "NumPy refuses a negative power of an integer")
        is_float = build.apply(e.bitwise_or, is_float, is_negative)
    var = float_power(t, *(build.cast(x.var, FLOAT if dtype == INT else dtype) for x in (base, exponent)))
    check_finite(t, var, is_numpy, "a power is not a finite real number")
    _check_exact(t, var, is_float)
    if dtype == INT and constant_in(is_float) is not None and not constant_in(is_float):
        return Scalar(build.cast(var, INT), is_numpy, is_float, EXACT_BITS)
    return Scalar(var, is_numpy, is_float)


def whole(t: Context, x: Scalar, rounding: Any = e.trunc) -> Scalar:
    """As `int`, `round` or `math.floor`."""
    if x.dtype.kind != "f":
        return t.integer(t.build.cast(x.var, INT), bounded(t, x, 63).bits)
    t.build.check(
        t.build.apply(e.less, t.build.apply(e.absolute, x.var), 2.0**48), "a number is too large to be an int"
    )
    return t.integer(t.build.cast(t.build.apply(rounding, x.var), INT), 49)


def as_dtype(t: Context, x: Scalar, dtype: DType) -> Var:
    """What an array of this dtype holds once a number has been stored in it."""
    var = whole(t, x).var if dtype == INT else t.build.cast(x.var, dtype)
    _check_narrow(t, var, t.flag(True))
    return var
