"""`exp`, `log`, `tanh` and their kin as straight vector code, within 4 ulp and with NumPy's special values.

Each reduces its argument exactly, then evaluates a Taylor series that has been economised: written in Chebyshev
polynomials over the reduced range and cut short, which is close to the best polynomial of that degree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from undertow.backends.cpu.assembler import Operand, Val, Variable

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747229615390820")


class _Format(NamedTuple):
    dtype: type[np.floating]
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sine_terms: int
    exp_range: tuple[float, float]  # outside it, exp is 0 or infinite
    max_angle: float  # up to here, three words of pi/2 reduce an angle accurately


_FORMATS = {
    "float": _Format(np.float32, "i32", 23, 127, 5, 3, 3, (-104.0, 89.0), 1e4),
    "double": _Format(np.float64, "i64", 52, 1023, 10, 7, 6, (-746.0, 710.0), 1e8),
}


@cache
def _economised(coefficient: Callable[[int], float], low: float, high: float, terms: int) -> list[float]:
    series = np.polynomial.Polynomial([coefficient(power) for power in range(terms + 8)])
    shortened = series.convert(kind=np.polynomial.Chebyshev, domain=(low, high)).truncate(terms)
    return shortened.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()


def _exp_tail(power: int) -> float:
    """(exp(r) - 1 - r) / r**2"""
    return 1 / math.factorial(power + 2)


def _log_tail(power: int) -> float:
    """(2 atanh(s) - 2 s) / s**3, in powers of s**2"""
    return 2 / (2 * power + 3)


def _sine_tail(power: int) -> float:
    """(sin(r) - r) / r**3, in powers of r**2"""
    return (-1) ** (power + 1) / math.factorial(2 * power + 3)


def _cosine_tail(power: int) -> float:
    """(cos(r) - 1 + r**2 / 2) / r**4, in powers of r**2"""
    return (-1) ** power / math.factorial(2 * power + 4)


@cache
def words(exact: Fraction, kind: str, count: int) -> list[float]:
    """Numbers of one format whose sum is ever closer to `exact`."""
    words: list[float] = []
    for _ in range(count):
        words.append(float(_FORMATS[kind].dtype(float(exact - sum(map(Fraction, words))))))
    return words


def fma(x: Val, y: Operand, z: Operand) -> Val:
    return x.function.intrinsic("fma", x, y, z)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total: Operand = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(x, total, coefficient)
    assert isinstance(total, Val)
    return total


def at_most(x: Val, limit: float) -> Val:
    """A NaN passes, here and in `_at_least`."""
    return x.function.select(x > limit, limit, x)


def _at_least(x: Val, limit: float) -> Val:
    return x.function.select(x < limit, limit, x)


def rarely(condition: Val, rare: Callable[[], Val], usual: Val) -> Val:
    """As `select`, but the code of `rare` runs only if some lane needs it."""
    f, result = usual.function, Variable(usual)
    is_needed = (
        f.call(f"llvm.vector.reduce.or.{condition.mangled}", "i1", condition) if condition.lanes > 1 else condition
    )
    with f.when(is_needed):
        result.set(f.select(condition, rare(), usual))
    return result.get()


def _reduced(x: Val, period: Fraction, count: int) -> tuple[Val, Val]:
    """A whole `n` and a small `r` with `x = n * period + r`."""
    form = _FORMATS[x.kind]
    # Adding this leaves no bits for a fraction, so the sum's last bits are the nearest integer.
    rounder = x.function.constant(x.kind, 1.5 * 2.0**form.fraction_bits, x.lanes)
    shifted = fma(x, float(1 / period), rounder)
    whole = shifted - rounder
    for word in words(period, x.kind, count):
        x = fma(whole, -word, x)
    return shifted.cast("bitcast", form.integer) - rounder.cast("bitcast", form.integer), x


def _two_to(n: Val, kind: str) -> Val:
    return ((n + _FORMATS[kind].bias) << _FORMATS[kind].fraction_bits).cast("bitcast", kind)


def _expm1_reduced(x: Val) -> tuple[Val, Val]:
    """`n` and `m` with `exp(x) = 2**n * (1 + m)`."""
    n, r = _reduced(x, _LN2, 2)
    return n, fma(r * r, polynomial(r, _economised(_exp_tail, -0.347, 0.347, _FORMATS[x.kind].exp_terms)), r)


def exp(x: Val) -> Val:
    f, (low, high) = x.function, _FORMATS[x.kind].exp_range
    # A product that underflows is very slow on some processors, and masked attention scores are full of them.
    vanishes = x < low
    n, m = _expm1_reduced(f.select(vanishes, 0, at_most(x, high)))
    # Two factors reach the subnormals and the largest numbers, which one power of two cannot.
    half = f.binary("lshr", n + 2048, 1) - 1024
    factor = _two_to(half, x.kind)
    return f.select(vanishes, 0, fma(m, factor, factor) * _two_to(n - half, x.kind))


def expm1(x: Val) -> Val:
    f = x.function
    n, m = _expm1_reduced(_at_least(at_most(x, _FORMATS[x.kind].exp_range[1]), -40))
    half = _two_to(n - 1, x.kind)
    return f.intrinsic("copysign", f.select(n.eq(0), m, fma(half, m, half - 0.5) * 2), x)


def tanh(x: Val) -> Val:
    f = x.function
    size = at_most(f.intrinsic("fabs", x), 20)
    n, m = _expm1_reduced(size + size)
    power = _two_to(n, x.kind)
    grown = fma(power, m, power - 1)
    return f.intrinsic("copysign", grown / (grown + 2), x)


def _log_of_normal(x: Val, is_scaled: Val | None = None) -> Val:
    """For a positive, finite `x` that is not subnormal, or has been scaled up from there."""
    f, form = x.function, _FORMATS[x.kind]
    bits = x.cast("bitcast", form.integer)
    # x = 2**exponent * (1 + u), with 1 + u between sqrt(1/2) and sqrt(2).
    lowest = f.constant(x.kind, math.sqrt(0.5), x.lanes).cast("bitcast", form.integer)
    moved = bits + ((form.bias << form.fraction_bits) - lowest)
    u = ((moved & ((1 << form.fraction_bits) - 1)) + lowest).cast("bitcast", x.kind) - 1
    # The exponent is converted by making it the last bits of a float, since few processors convert 64-bit lanes.
    big = f.constant(x.kind, 2.0**form.fraction_bits, x.lanes)
    biased = (f.binary("lshr", moved, form.fraction_bits) | big.cast("bitcast", form.integer)).cast("bitcast", x.kind)
    bias = big + form.bias
    exponent = biased - (bias if is_scaled is None else f.select(is_scaled, bias + form.fraction_bits, bias))

    # log(1 + u) = 2 atanh(s), arranged so that the leading term is the exact u.
    s = u / (u + 2)
    square = s * s
    tail = square * polynomial(square, _economised(_log_tail, 0, 0.0295, form.log_terms))
    high, low = words(_LN2, x.kind, 2)
    return fma(exponent, high, fma(exponent, low, fma(s, tail - u, u)))


def log(x: Val) -> Val:
    f, form = x.function, _FORMATS[x.kind]
    is_tiny = x < float(np.finfo(form.dtype).tiny)
    result = _log_of_normal(f.select(is_tiny, x * 2.0**form.fraction_bits, x), is_tiny)
    special = f.select(x.eq(0), -math.inf, f.select(x < 0, math.nan, x))
    return f.select((x > 0) & (x < math.inf), result, special)


def log1p(x: Val) -> Val:
    f = x.function
    rounded = x + 1
    lost = f.select((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return f.select(x.eq(0), x, log(rounded) + lost)


def logaddexp(x: Val, y: Val) -> Val:
    f = x.function
    high, low = f.select(x > y, x, y), f.select(x > y, y, x)
    gap = f.select(x.eq(y), 0, low - high)  # infinities of one sign have no difference
    # Beside a `high` near 0 the other term is the whole result, and the rounding of the gap would show.
    term, lost = exp(gap), (low - gap) - high
    total = term + 1
    lost = fma(term, f.select(f.intrinsic("fabs", lost) < 1, lost, 0), term - (total - 1))
    return high + (_log_of_normal(total) + lost / total)


def sine(x: Val, quarter_turns: int, exactly: Callable[[Val], Val]) -> Val:
    """`sin(x + quarter_turns * pi / 2)`. `exactly` does the same for the rare angle that is too large to reduce."""
    f, form = x.function, _FORMATS[x.kind]
    n, r = _reduced(x, _HALF_PI, 3)
    n, square = n + quarter_turns, r * r
    odd, even = (polynomial(square, _economised(tail, 0, 0.62, form.sine_terms)) for tail in (_sine_tail, _cosine_tail))
    near = f.select((n & 1).eq(0), fma(r * square, odd, r), fma(square, fma(square, even, -0.5), 1))
    near = f.select((n & 2).eq(0), near, -near)
    near = near if quarter_turns else f.select(x.eq(0), x, near)
    return rarely(f.intrinsic("fabs", x) > form.max_angle, lambda: exactly(x), near)
