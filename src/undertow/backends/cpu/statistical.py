"""The error function, the normal distribution function and the logarithm of gamma as vector code, with their kin.

Each rests on one polynomial in `(x - centre) / (x + centre)`. That ratio brings a half line into (-1, 1) and moves the
poles of gamma out of it, so that no table of intervals is needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from undertow.backends.cpu.assembler import Val
from undertow.backends.cpu.coefficients import COEFFICIENTS
from undertow.backends.cpu.transcendental import at_most, exp, fma, log, polynomial, rarely, words


class Decay(NamedTuple):
    """A function that falls as 1 / x, written as a polynomial over `x + offset`. The offset makes that flat at 0."""

    name: str
    centre: float
    offset: float


ERFCX = Decay("erfcx", 3.0, 0.875)
NORMAL_TAIL = Decay("normal_tail", 4.5, 1.25)  # the tail beyond x, times exp(x**2 / 2)
ERF_NEAR = 1.0  # up to here, erf is a series in x**2
_GONE = 40  # beyond it, a Gaussian underflows

# The polynomials of gamma hold from low to high, and Stirling's series from far. A recurrence covers the rest.
GAMMA_LOW, GAMMA_CENTRE, GAMMA_HIGH, GAMMA_FAR = 0.5, 1.125, 2.5, 6.5
PSI_ROOT = Fraction("1.461632144968362341262659542325721328468196204006446351295988")


def _fitted(name: str, x: Val) -> Val:
    return polynomial(x, COEFFICIENTS[name][x.kind])


def _in_ratio(name: str, x: Val, centre: float) -> Val:
    return _fitted(name, (x - centre) / (x + centre))


def _size(x: Val) -> Val:
    return x.function.intrinsic("fabs", x)


def _decayed(decay: Decay, x: Val) -> tuple[Val, Val]:
    """The value at a finite `x` that is not negative, and what rounding took from it."""
    top, bottom = _in_ratio(decay.name, x, decay.centre), x + decay.offset
    bottom_lost = x.function.select(x > decay.offset, decay.offset - (bottom - x), x - (bottom - decay.offset))
    inverse = 1 / bottom
    value = top * inverse
    return value, fma(-value, bottom_lost, fma(-value, bottom, top)) * inverse


def _gaussian(x: Val, rate: float) -> tuple[Val, Val]:
    """`exp(rate * x**2)` and its relative error, which the rounding of the square would make large."""
    scaled = x * rate
    exponent = scaled * x
    return exp(exponent), fma(scaled, x, -exponent)


def _tail(decay: Decay, x: Val, rate: float) -> Val:
    size = at_most(_size(x), _GONE)
    (value, lost), (bell, error) = _decayed(decay, size), _gaussian(size, rate)
    return fma(value, bell, fma(value, error, lost) * bell)


def erf(x: Val) -> Val:
    f, size = x.function, at_most(_size(x), 6)
    far = fma(-_in_ratio(ERFCX.name, size, ERFCX.centre) / (size + ERFCX.offset), exp(-size * size), 1)
    near = fma(size, _fitted("erf", size * size), size)
    return f.intrinsic("copysign", f.select(size < ERF_NEAR, near, far), x)


def erfc(x: Val) -> Val:
    tail = _tail(ERFCX, x, -1)
    return x.function.select(x < 0, 2 - tail, tail)


def erfcx(x: Val) -> Val:
    f, (value, lost) = x.function, _decayed(ERFCX, _size(x))
    right, (bell, error) = value + lost, _gaussian(x, 1)
    left = f.select(bell < math.inf, fma(bell, 2, fma(bell, error + error, -right)), bell)
    return f.select(x < 0, left, f.select(x.eq(math.inf), 0, right))


def ndtr(x: Val) -> Val:
    tail = _tail(NORMAL_TAIL, x, -0.5)
    return x.function.select(x > 0, 1 - tail, tail)


def log_ndtr(x: Val) -> Val:
    f, is_left = x.function, x < 0
    size = f.select(is_left, -x, at_most(x, _GONE))
    (value, lost), (bell, error) = _decayed(NORMAL_TAIL, size), _gaussian(size, -0.5)
    # One logarithm serves both sides, and is then corrected for the rounding of its argument.
    argument = f.select(is_left, value, fma(-value, bell, 1))
    lost = f.select(is_left, lost, fma(-value, bell, 1 - argument) - fma(value, error, lost) * bell)
    logarithm = f.intrinsic("copysign", log(argument) + lost / argument, -1)
    return f.select(is_left, f.select(x.eq(-math.inf), x, fma(x * -0.5, x, logarithm)), logarithm)


def _stepped_down(x: Val) -> tuple[Val, Val, Val]:
    """`x - n` for the `n` that makes it no more than high, the product of `x - 1` to `x - n`, and that one's slope."""
    f = x.function
    product, slope = f.constant(x.kind, 1, x.lanes), f.constant(x.kind, 0, x.lanes)
    for _ in range(round(GAMMA_FAR - GAMMA_HIGH)):
        is_high = x > GAMMA_HIGH
        x = f.select(is_high, x - 1, x)
        product, slope = f.select(is_high, product * x, product), f.select(is_high, fma(slope, x, product), slope)
    return x, product, slope


def gammaln(x: Val, exactly: Callable[[Val], Val]) -> Val:
    """`exactly` does the same, in double precision, for the rare argument that is negative or infinite."""
    f, is_low, is_far = x.function, x < GAMMA_LOW, x >= GAMMA_FAR
    y, product, _ = _stepped_down(at_most(x, GAMMA_FAR))
    logarithm = log(f.select(is_low | is_far, x, product))
    # The zeros at 1 and 2 are factors, so that the result is accurate beside them.
    first = f.select(is_low, x, y - 1)
    zeros = fma(first, first, -first)
    rest = _in_ratio("gammaln", f.select(is_low, x + 1, y), GAMMA_CENTRE)
    near = fma(zeros, rest, f.select(is_low, -logarithm, logarithm))
    inverse = 1 / x
    series = fma(_fitted("gammaln_far", inverse * inverse), inverse, (math.log(2 * math.pi) - 1) / 2)
    result = f.select(is_far, fma(x - 0.5, logarithm - 1, series), near)

    def otherwise() -> Val:
        found = exactly(x) if x.kind == "double" else exactly(x.cast("fpext", "double")).cast("fptrunc", x.kind)
        return f.select(x.eq(-math.inf), x, found)

    return rarely((x < 0) | x.eq(math.inf), otherwise, result)


def psi(x: Val, tan: Callable[[Val], Val]) -> Val:
    f, is_negative = x.function, x < 0
    z = f.select(is_negative, 1 - x, x)
    is_low, inverse = z < GAMMA_LOW, 1 / z
    y, product, slope = _stepped_down(at_most(z, GAMMA_FAR))
    y, (high, low) = f.select(is_low, z + 1, y), words(PSI_ROOT, x.kind, 2)
    near = fma((y - high) - low, _in_ratio("psi", y, GAMMA_CENTRE), f.select(is_low, -inverse, slope / product))
    far = fma(-inverse, fma(_fitted("psi_far", inverse * inverse), inverse, 0.5), log(z))
    result = f.select(z >= GAMMA_FAR, far, near)

    def reflected() -> Val:
        fraction = x - f.intrinsic("rint", x)
        return f.select(fraction.eq(0), math.nan, result - math.pi / tan(fraction * math.pi))

    return rarely(is_negative, reflected, result)
