"""The code for each elementwise primitive: one row of `_CODE`. A primitive with no row runs through NumPy.

Nothing here is contracted or reordered, so a cheap value has the same bits whichever back end computes it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from undertow.backends.cpu import statistical, transcendental
from undertow.backends.cpu.assembler import Function, Val, kind_of
from undertow.ir import DType, Kind, Node, Primitive

_Code = Callable[..., Val]
_BITS = {"float": "i32", "double": "i64"}


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.char in "fd"


def converted(x: Val, old: DType, new: DType) -> Val:
    kind, signed = kind_of(new), old.kind == "i"
    if x.kind == kind:
        return x
    if new.kind == "b":
        return x.ne(0)
    if old.kind == "f" and new.kind == "f":
        return x.cast("fpext" if new.itemsize > old.itemsize else "fptrunc", kind)
    if new.kind == "f":
        return x.cast("sitofp" if signed else "uitofp", kind)
    if old.kind == "f":
        # Out of range the result is arbitrary, as NumPy's is, but it must be some value.
        whole = x.cast("fptosi", "i64")
        if new.char in "LQ":  # a negative number wraps around
            whole = x.function.select(x < 0, whole, x.cast("fptoui", "i64"))
        whole = x.function.emit("i64", x.lanes, f"freeze {whole}")
        return whole if kind == "i64" else whole.cast("trunc", kind)
    return x.cast("trunc" if new.itemsize < old.itemsize else "sext" if signed else "zext", kind)


def _intrinsic(name: str) -> _Code:
    return lambda *operands: operands[0].function.intrinsic(name, *operands)


def _comparison(predicate: str) -> _Code:
    return lambda x, y: x.function.compare(predicate, x, y)


def _from_libm(name: str) -> _Code:
    """A function of the C library, called for one lane after another."""

    def code(*operands: Val) -> Val:
        f, kind = operands[0].function, operands[0].kind
        lanes = max(x.lanes for x in operands)
        symbol = name + "f" * (kind == "float")
        results = [f.call(symbol, kind, *(x.lane(lane) for x in operands)) for lane in range(lanes)]
        vector = results[0].spread(lanes)
        for lane, result in enumerate(results[1:], 1):
            vector = f.emit(kind, lanes, f"insertelement {vector}, {result}, i64 {lane}")
        return vector

    return code


def _same(x: Val) -> Val:
    return x


def _always(number: Any, kind: str = "") -> _Code:
    return lambda x: x.function.constant(kind or x.kind, number)


def _is_nan(x: Val) -> Val:
    return x.function.compare("uno", x, 0)


def _masked_product(keeps_infinite: bool, x: Val, y: Val) -> Val:
    """The conditions are joined as whole lanes. Without AVX-512, LLVM packs and unpacks vectors of booleans."""
    x, y = x.function.matched(x, y)
    bits = _BITS[x.kind]
    by_slope = y.ne(0).cast("sext", bits)
    if keeps_infinite:
        by_slope = by_slope | _is_infinite(x).cast("sext", bits)
    return ((x * y).cast("bitcast", bits) & x.ne(0).cast("sext", bits) & by_slope).cast("bitcast", x.kind)


def _is_infinite(x: Val) -> Val:
    return x.function.intrinsic("fabs", x).eq(float("inf"))


def _extreme(wins: _Code, prefers_nan: bool) -> _Code:
    def code(x: Val, y: Val) -> Val:
        f = x.function
        return f.select(_is_nan(x if prefers_nan else y), x, f.select(wins(x, y), x, y))

    return code


def _sign(x: Val) -> Val:
    f = x.function
    return f.select(x > 0, 1, f.select(x < 0, -1, f.select(x.eq(0), 0, x)))


def _sign_bit(x: Val) -> Val:
    return x.cast("bitcast", _BITS[x.kind]) < 0


def _float_divmod(x: Val, y: Val) -> tuple[Val, Val]:
    """The floored quotient and the remainder, which has the sign of `y`."""
    f, rest = x.function, _from_libm("fmod")(x, y)
    overshot = rest.ne(0) & ((rest < 0) ^ (y < 0))
    quotient = f.intrinsic("rint", (x - rest) / y)
    quotient = f.select(overshot, quotient - 1, quotient)
    quotient = f.select(y.eq(0), x / y, f.select(quotient.eq(0), f.intrinsic("copysign", 0, x / y), quotient))
    return quotient, f.select(overshot, rest + y, f.select(rest.eq(0), f.intrinsic("copysign", 0, y), rest))


def _signed_divmod(x: Val, y: Val) -> tuple[Val, Val]:
    # Dividing by 0, or the least integer by -1, would trap.
    f = x.function
    divisor = f.select(y.eq(0) | y.eq(-1), 1, y)
    quotient, rest = x // divisor, x % divisor
    overshot = rest.ne(0) & ((rest ^ y) < 0)
    quotient = f.select(y.eq(0), 0, f.select(y.eq(-1), -x, f.select(overshot, quotient - 1, quotient)))
    return quotient, f.select(overshot, rest + y, rest)


def _unsigned(instruction: str) -> _Code:
    def code(x: Val, y: Val) -> Val:
        f = x.function
        return f.select(y.eq(0), 0, f.binary(instruction, x, f.select(y.eq(0), 1, y)))

    return code


def _shift(instruction: str) -> _Code:
    """LLVM leaves a count that is negative or too large undefined. NumPy shifts everything out."""

    def code(x: Val, count: Val) -> Val:
        f, last = x.function, int(x.kind[1:]) - 1
        shifted = f.binary(instruction, x, f.intrinsic("umin", count, last))
        return shifted if instruction == "ashr" else f.select(f.compare("ugt", count, last), 0, shifted)

    return code


def _ordering(name: str) -> dict[str, _Code]:
    return {"f": _comparison("o" + name), "i": _comparison("s" + name), "bu": _comparison("u" + name)}


def _extremes(name: str, wins: _Code, prefers_nan: bool) -> dict[str, _Code]:
    return {"f": _extreme(wins, prefers_nan), "i": _intrinsic("s" + name), "bu": _intrinsic("u" + name)}


_LIBM = {name: name for name in ("tan", "sinh", "cosh", "exp2", "log2", "log10", "cbrt", "hypot", "fmod")}
_LIBM |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
_LIBM |= {"power": "pow"}

# By the primitive's name, then by NumPy's letters for the kinds of the operands' dtype.
_CODE: dict[str, dict[str, _Code]] = {
    **{name: {"biuf": _same} for name in ("identity", "stop_gradient", "positive", "conjugate", "real")},
    "imag": {"biuf": _always(0)},
    "where": {"biuf": lambda condition, x, y: x.function.select(condition, x, y)},
    "add": {"iuf": operator.add, "b": operator.or_},
    "subtract": {"iuf": operator.sub},
    "multiply": {"iuf": operator.mul, "b": operator.and_},
    "scale": {"f": partial(_masked_product, False)},
    "fade": {"f": partial(_masked_product, True)},
    "divide": {"f": operator.truediv},
    "floor_divide": {
        "f": lambda x, y: _float_divmod(x, y)[0],
        "i": lambda x, y: _signed_divmod(x, y)[0],
        "u": _unsigned("udiv"),
    },
    "remainder": {
        "f": lambda x, y: _float_divmod(x, y)[1],
        "i": lambda x, y: _signed_divmod(x, y)[1],
        "u": _unsigned("urem"),
    },
    "negative": {"iuf": operator.neg},
    "reciprocal": {"f": lambda x: 1 / x},
    "square": {"iuf": lambda x: x * x},
    "sqrt": {"f": _intrinsic("sqrt")},
    "absolute": {"f": _intrinsic("fabs"), "i": lambda x: x.function.select(x < 0, -x, x), "bu": _same},
    "fabs": {"f": _intrinsic("fabs")},
    "sign": {"if": _sign, "u": lambda x: x.ne(0).cast("zext", x.kind)},
    "copysign": {"f": _intrinsic("copysign")},
    "maximum": _extremes("max", operator.gt, prefers_nan=True),
    "minimum": _extremes("min", operator.lt, prefers_nan=True),
    "fmax": _extremes("max", operator.gt, prefers_nan=False),
    "fmin": _extremes("min", operator.lt, prefers_nan=False),
    **{name: {"f": _intrinsic(name), "biu": _same} for name in ("floor", "ceil", "trunc", "rint")},
    **{name: {"f": getattr(transcendental, name)} for name in ("exp", "expm1", "log", "log1p", "tanh", "logaddexp")},
    "sin": {"f": partial(transcendental.sine, quarter_turns=0, exactly=_from_libm("sin"))},
    "cos": {"f": partial(transcendental.sine, quarter_turns=1, exactly=_from_libm("cos"))},
    **{name: {"f": getattr(statistical, name)} for name in ("erf", "erfc", "erfcx", "ndtr", "log_ndtr")},
    "gammaln": {"f": partial(statistical.gammaln, exactly=_from_libm("lgamma"))},
    "psi": {"f": partial(statistical.psi, tan=_from_libm("tan"))},
    **{name: {"f": _from_libm(symbol)} for name, symbol in _LIBM.items()},
    "equal": {"biuf": Val.eq},
    "not_equal": {"biuf": Val.ne},
    "less": _ordering("lt"),
    "less_equal": _ordering("le"),
    "greater": _ordering("gt"),
    "greater_equal": _ordering("ge"),
    "isnan": {"f": _is_nan, "biu": _always(False, "i1")},
    "isinf": {"f": _is_infinite, "biu": _always(False, "i1")},
    "isfinite": {"f": lambda x: x.function.intrinsic("fabs", x) < float("inf"), "biu": _always(True, "i1")},
    "signbit": {"f": _sign_bit},
    "logical_and": {"biuf": lambda x, y: x.ne(0) & y.ne(0)},
    "logical_or": {"biuf": lambda x, y: x.ne(0) | y.ne(0)},
    "logical_xor": {"biuf": lambda x, y: x.ne(0) ^ y.ne(0)},
    "logical_not": {"biuf": lambda x: x.eq(0)},
    "invert": {"biu": operator.invert},
    "left_shift": {"iu": _shift("shl")},
    "right_shift": {"i": _shift("ashr"), "u": _shift("lshr")},
    "bitwise_and": {"biu": operator.and_},
    "bitwise_or": {"biu": operator.or_},
    "bitwise_xor": {"biu": operator.xor},
}


def _code_for(primitive: Primitive, dtype: DType) -> _Code | None:
    return next((code for kinds, code in _CODE.get(primitive.name, {}).items() if dtype.kind in kinds), None)


def is_native(node: Node) -> bool:
    """Whether this back end has code for a node."""
    primitive, dtypes = node.primitive, [x.dtype for x in node.operands]
    if primitive.kind is Kind.LIBRARY or len(node.results) != 1:
        return False
    if not all(map(is_supported, [*dtypes, node.result.dtype])):
        return False
    if primitive.kind is Kind.CONTRACTION:
        return dtypes[0].kind == "f"
    if primitive.combine is not None:
        return _code_for(primitive.combine, node.result.dtype) is not None
    if primitive.kind is not Kind.ELEMENTWISE or primitive.name == "convert":
        return True
    # NumPy compares int64 with uint64 as they are.
    return len(set(dtypes[-2:])) == 1 and _code_for(primitive, dtypes[-1]) is not None


def computed(primitive: Primitive, operands: list[Val], dtype: DType, result: DType) -> Val:
    """Apply an elementwise primitive whose last operand has `dtype`."""
    if primitive.name == "convert":
        return converted(operands[0], dtype, result)
    code = _code_for(primitive, dtype)
    assert code is not None
    return code(*operands)


def literal(f: Function, number: Any, lanes: int = 1) -> Val:
    """A NumPy scalar as a constant."""
    return f.constant(kind_of(number.dtype), number.item(), lanes)
