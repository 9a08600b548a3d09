"""Elementwise primitives. Operands broadcast, and already have the dtypes of one of NumPy's loops.

Complex cotangents follow autograd: a holomorphic function multiplies by its derivative, with no conjugate.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ir import DType, Kind, Operand, Primitive, Type, Var
from undertow.primitives.rules import broadcast_shapes, each
from undertow.primitives.traits import KINKED, LOGARITHMIC, POLE, ROOT, STEEP, STEEPER

UFUNC_PRIMITIVES: dict[np.ufunc, Primitive] = {}
SLOW = 16  # the cost of a transcendental function


def elementwise(
    name: str, reference: Callable[..., Any], dtype: Callable[..., DType], *rules: Any, **fields: Any
) -> Primitive:
    """Declare a primitive from its result's dtype and a rule `(cotangent, result, *operands)` for each operand."""

    def infer(*types: Type, **params: Any) -> Type:
        return Type(broadcast_shapes(name, *(t.shape for t in types)), dtype(*(t.dtype for t in types), **params))

    return Primitive(name, Kind.ELEMENTWISE, reference, infer, each(*rules) if rules else None, **fields)


def ufunc(reference: np.ufunc, *rules: Any, **fields: Any) -> Primitive:
    """Declare the primitive that a ufunc dispatches to."""

    def dtype(*operands: DType) -> DType:
        *expected, result = reference.resolve_dtypes((*operands, None))
        if tuple(expected) != operands:
            raise TypeError(f"{reference.__name__}: expected operands of dtypes {expected}, got {list(operands)}.")
        return result

    UFUNC_PRIMITIVES[reference] = elementwise(reference.__name__, reference, dtype, *rules, **fields)
    return UFUNC_PRIMITIVES[reference]


def slope(derivative: Callable[..., Operand]) -> Callable[..., Var]:
    """The rule for a partial derivative, given as `(result, *operands)`."""
    return lambda g, *values: fade(g, derivative(*values))


def smooth(reference: np.ufunc, *derivatives: Callable[..., Operand], cost: int = SLOW, **fields: Any) -> Primitive:
    return ufunc(reference, *map(slope, derivatives), cost=cost, **fields)


def _unbounded(reference: np.ufunc, derivative: Callable[..., Var], trait: int = 0, cost: int = SLOW) -> Primitive:
    """Declare a function that grows for ever, and ever more slowly.

    After an overflow its slope is NaN. A slope of 0 would hide the overflow, and the true product may be anything.
    """
    return smooth(reference, lambda out, x: where(isinf(x), np.nan, derivative(out, x)), cost=cost, traits=(trait,))


def cast(x: Var, dtype: DType) -> Var:
    """`x` in `dtype`. A complex value that becomes real loses its imaginary part."""
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = real(x)
    return x if x.dtype == dtype else convert(x, dtype=dtype)


def _same(first: DType, *others: DType) -> DType:
    if any(other != first for other in others):
        raise TypeError(f"Expected operands of one dtype, got {[first, *others]}.")
    return first


def _scale(x: Any, y: Any) -> Any:
    product = x * y
    undefined = product != product
    return np.where(undefined & ((x == 0) | (y == 0)), 0, product) if undefined.any() else product


def _fade(x: Any, y: Any) -> Any:
    product = x * y
    undefined = product != product
    return np.where(undefined & ((x == 0) | ((y == 0) & ~np.isinf(x))), 0, product) if undefined.any() else product


def _passed(g: Var, *_: Var, **params: Any) -> Var:
    return g


def _share(wins: Callable[[Var, Var], Var]) -> tuple[Callable[..., Var], Callable[..., Var]]:
    """The rules of a choice between two operands. Ties share equally."""

    def first(g: Var, _: Var, x: Var, y: Var) -> Var:
        return where(equal(x, y), g * 0.5, where(wins(x, y), g, 0))

    return first, lambda g, out, x, y: first(g, out, y, x)


def _abs_rule(g: Var, out: Var, x: Var) -> Var:
    return scale(cast(g, x.dtype), conjugate(sign(x)) if x.dtype.kind == "c" else sign(x))


def _sign_rule(g: Var, out: Var, z: Var) -> Var | None:
    if z.dtype.kind != "c":
        return None
    radius = absolute(z)
    turn = where(equal(radius, 0), 0, imag(g * out) / radius)
    return scale(cast(turn, z.dtype), conjugate(out) * 1j)


def _power_base(out: Var, x: Var, y: Var) -> Var:
    # At x = y = 0 the factor y makes the slope 0, as it is for the constant x**0.
    return scale(y, power(x, y - 1))


def _divisor_rule(g: Var, inverse: Var, quotient: Var) -> Var:
    # The cotangent goes in first. It often has the size of the divisor, whose square may be out of range.
    return -scale(fade(g, inverse), where(equal(inverse, 0), 1, quotient))


def _make_complex(real: Any, imag: Any) -> Any:
    z = np.empty(np.broadcast(real, imag).shape, np.promote_types(real.dtype, np.complex64))
    z.real, z.imag = real, imag
    return z


def real_dtype(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype


_PRODUCT_RULES = (lambda g, _, x, y: scale(g, y)), (lambda g, _, x, y: scale(g, x))

# A product in which 0 * inf and 0 * NaN are 0, so that what does not count gives no NaN. Its own derivative is a
# product's, which keeps Hessians right where a cotangent happens to be zero.
scale: Primitive = elementwise("scale", _scale, _same, *_PRODUCT_RULES, cost=2)
# As `scale`, for a cotangent and a slope that may have been rounded to 0. An infinite cotangent then gives NaN, as in
# log(exp(-800)), whose true slope is 1.
fade: Primitive = elementwise("fade", _fade, _same, *_PRODUCT_RULES, cost=2)

identity = elementwise("identity", lambda x: x, _same, _passed, cost=0, as_stored=True)
stop_gradient = elementwise("stop_gradient", lambda x: x, _same, cost=0, as_stored=True)
convert = elementwise("convert", lambda x, dtype: x.astype(dtype), lambda _, dtype: dtype, _passed, as_stored=True)
where: Primitive = elementwise(
    "where",
    np.where,
    lambda _, x, y: _same(x, y),
    None,
    lambda g, _, chosen, x, y: where(chosen, g, 0),
    lambda g, _, chosen, x, y: where(chosen, 0, g),
)

real = elementwise("real", np.real, real_dtype, _passed)
imag = elementwise("imag", np.imag, real_dtype, lambda g, _, z: cast(g, z.dtype) * -1j if z.dtype.kind == "c" else None)
# `real + 1j * imag` would turn an infinite imaginary part into a NaN real part.
make_complex = elementwise(
    "complex",
    _make_complex,
    lambda *parts: np.promote_types(_same(*parts), np.complex64),
    lambda g, *_: real(g),
    lambda g, *_: -imag(g),
)
bitcast = elementwise("bitcast", lambda x, dtype: x.view(dtype), lambda _, dtype: dtype, cost=0, as_stored=True)
conjugate: Primitive = ufunc(np.conjugate, lambda g, *_: conjugate(g))

add = ufunc(np.add, _passed, _passed)
subtract = ufunc(np.subtract, _passed, lambda g, *_: -g)
negative = ufunc(np.negative, lambda g, *_: -g)
positive = ufunc(np.positive, _passed)
multiply = ufunc(np.multiply, *_PRODUCT_RULES)
divide = ufunc(
    np.divide, slope(lambda _, x, y: 1 / y), lambda g, out, x, y: _divisor_rule(g, 1 / y, out), cost=4, traits=(0, POLE)
)
reciprocal = ufunc(np.reciprocal, lambda g, out, x: _divisor_rule(g, out, out), cost=4, traits=(POLE,))
square = ufunc(np.square, lambda g, _, x: scale(g, x * 2))
power = smooth(
    np.power,
    _power_base,
    lambda out, x, y: scale(out, log(where(equal(x, 0), 1, x))),
    cost=4 * SLOW,
    traits=(STEEP | STEEPER | POLE,),
)
remainder = ufunc(np.remainder, _passed, slope(lambda _, x, y: -floor_divide(x, y)), cost=SLOW)
fmod = ufunc(np.fmod, _passed, slope(lambda out, x, y: rint((out - x) / y)), cost=SLOW)
floor_divide: Primitive = ufunc(np.floor_divide, cost=SLOW)

absolute = ufunc(np.absolute, _abs_rule, traits=(KINKED,))
fabs = ufunc(np.fabs, _abs_rule, traits=(KINKED,))
sign = ufunc(np.sign, _sign_rule, cost=2)
copysign = smooth(np.copysign, lambda out, x, y: sign(x) * sign(out), cost=1)
maximum = ufunc(np.maximum, *_share(lambda x, y: (x > y) | isnan(x)), traits=(KINKED, KINKED))
minimum = ufunc(np.minimum, *_share(lambda x, y: (x < y) | isnan(x)), traits=(KINKED, KINKED))
fmax = ufunc(np.fmax, *_share(lambda x, y: (x > y) | isnan(y)), traits=(KINKED, KINKED))
fmin = ufunc(np.fmin, *_share(lambda x, y: (x < y) | isnan(y)), traits=(KINKED, KINKED))
floor, ceil, trunc = map(ufunc, (np.floor, np.ceil, np.trunc))
rint: Primitive = ufunc(np.rint)
ldexp: Primitive = ufunc(np.ldexp, lambda g, _, x, n: ldexp(g, n), cost=SLOW)
nextafter = ufunc(np.nextafter, _passed, cost=SLOW, as_stored=True)
spacing = ufunc(np.spacing, cost=SLOW, as_stored=True)

sqrt = _unbounded(np.sqrt, lambda out, x: 0.5 / out, ROOT, cost=5)
cbrt = _unbounded(np.cbrt, lambda out, x: (1 / 3) / (out * out), STEEP | STEEPER)
hypot = smooth(np.hypot, lambda out, x, y: scale(x, 1 / out), lambda out, x, y: scale(y, 1 / out), traits=(ROOT, ROOT))
exp = smooth(np.exp, lambda out, x: out)
exp2 = smooth(np.exp2, lambda out, x: out * math.log(2))
expm1 = smooth(np.expm1, lambda _, x: exp(x))
log: Primitive = _unbounded(np.log, lambda _, x: 1 / x, LOGARITHMIC)
log2 = _unbounded(np.log2, lambda _, x: (1 / math.log(2)) / x, LOGARITHMIC)
log10 = _unbounded(np.log10, lambda _, x: (1 / math.log(10)) / x, LOGARITHMIC)
log1p = _unbounded(np.log1p, lambda _, x: 1 / (x + 1), LOGARITHMIC)


def _weights(exponential: Primitive) -> tuple[Callable[..., Var], Callable[..., Var]]:
    """The slopes of a log-sum of two terms. A term of -inf has none, even beside another."""

    def first(_: Var, x: Var, y: Var) -> Var:
        gap = where(equal(x, y) & isinf(x), 0, y - x)
        return where(equal(x, -math.inf), 0, 1 / (exponential(gap) + 1))

    return first, lambda out, x, y: first(out, y, x)


logaddexp = smooth(np.logaddexp, *_weights(exp), cost=2 * SLOW)
logaddexp2 = smooth(np.logaddexp2, *_weights(exp2), cost=2 * SLOW)

sin = smooth(np.sin, lambda _, x: cos(x))
cos: Primitive = smooth(np.cos, lambda _, x: -sin(x))
tan = smooth(np.tan, lambda out, x: out * out + 1)
# On a branch cut, only the result tells which side a complex operand lies on.
arcsin = smooth(
    np.arcsin, lambda out, x: 1 / (cos(out) if x.dtype.kind == "c" else sqrt((1 - x) * (1 + x))), traits=(STEEP,)
)
arccos = smooth(
    np.arccos, lambda out, x: -1 / (sin(out) if x.dtype.kind == "c" else sqrt((1 - x) * (1 + x))), traits=(STEEP,)
)
arctan = smooth(np.arctan, lambda _, x: 1 / (x * x + 1))
arctan2 = smooth(
    np.arctan2,
    lambda _, y, x: x / hypot(x, y) / hypot(x, y),
    lambda _, y, x: -y / hypot(x, y) / hypot(x, y),
)
sinh = smooth(np.sinh, lambda _, x: cosh(x))
cosh: Primitive = smooth(np.cosh, lambda _, x: sinh(x))
tanh = smooth(np.tanh, lambda out, x: (1 - out) * (1 + out))
arcsinh = _unbounded(np.arcsinh, lambda out, x: 1 / (cosh(out) if x.dtype.kind == "c" else hypot(x, 1)))
arccosh = _unbounded(
    np.arccosh, lambda out, x: 1 / (sinh(out) if x.dtype.kind == "c" else sqrt(x - 1) * sqrt(x + 1)), STEEP
)
arctanh = smooth(np.arctanh, lambda _, x: 1 / ((1 - x) * (1 + x)), traits=(LOGARITHMIC,))

equal: Primitive = ufunc(np.equal)
not_equal, less, less_equal = map(ufunc, (np.not_equal, np.less, np.less_equal))
greater, greater_equal = map(ufunc, (np.greater, np.greater_equal))
isnan: Primitive = ufunc(np.isnan)
isinf: Primitive = ufunc(np.isinf)
isfinite, signbit = map(ufunc, (np.isfinite, np.signbit))
logical_and, logical_or, logical_xor = map(ufunc, (np.logical_and, np.logical_or, np.logical_xor))
logical_not, invert = map(ufunc, (np.logical_not, np.invert))
bitwise_and, bitwise_or, bitwise_xor = map(ufunc, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
left_shift, right_shift, bitwise_count = map(ufunc, (np.left_shift, np.right_shift, np.bitwise_count))
gcd, lcm = ufunc(np.gcd, cost=SLOW), ufunc(np.lcm, cost=SLOW)
