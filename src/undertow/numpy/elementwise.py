"""The elementwise functions that are not ufuncs, and the ufuncs with two results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from undertow.arrays import lenses
from undertow.arrays.array import Array, apply, as_array, boxed, unboxed, viewed
from undertow.arrays.dispatch import implements
from undertow.arrays.ops import promoted
from undertow.dtypes import is_floating, is_inexact
from undertow.ir import Primitive, Var
from undertow.numpy.fallback import eagerly
from undertow.numpy.layouts import by_rule, like, like_fortran
from undertow.numpy.numbers import recordable, weak_or_array
from undertow.numpy.outputs import deliver
from undertow.primitives import elementwise as e
from undertow.recording.levels import follows_autograd
from undertow.recording.order_rules import as_ufunc


def _clip(sides: tuple[Primitive, ...], is_flat_at_bound: bool, x: Var, *bounds: Var) -> Var:
    """Both bounds are in one op, because all three operands have a say in the memory order."""
    for side, bound in zip(sides, bounds):
        x, bound = promoted(x, bound)
        x = e.where(e.equal(x, bound), bound, side(x, bound)) if is_flat_at_bound else side(x, bound)
    return x


@implements(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None, **kwargs: Any
) -> Any:
    result = as_array(a)
    sides, bounds = [], []
    for op, bound in (e.maximum, a_min if min is None else min), (e.minimum, a_max if max is None else max):
        if type(bound) is int and result.dtype.kind in "iu":
            limits = np.iinfo(result.dtype)
            is_idle = bound <= limits.min if op is e.maximum else bound >= limits.max
            bound = None if is_idle else result.dtype.type(bound)
        if bound is not None:
            sides.append(op)
            bounds.append(bound)
    clipping = _clip, tuple(sides), follows_autograd()
    result = apply(clipping, *recordable(result, *bounds)) if bounds else result.copy("K")
    return np.positive(result, out=out, **kwargs) if kwargs or out is not None else result


@implements(np.real)
def real(val: Any) -> Array:
    x = as_array(val)
    return _part(x, "real") if x.dtype.kind == "c" else x


@implements(np.imag)
def imag(val: Any) -> Any:
    x = as_array(val)
    if x.dtype.kind == "c":
        return _part(x, "imag")
    return apply(e.imag, x) if x._is_scalar else np.broadcast_to(np.zeros_like(x, order="A"), x.shape)  # read-only


def _part(z: Array, name: str) -> Array:
    return apply((lenses.part, name), z) if z._is_scalar else viewed(z, lenses.part, name)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    x = as_array(z)
    radians = np.arctan2(x.imag if x.dtype.kind == "c" else 0, x.real)
    return np.degrees(radians) if deg else radians


@implements(np.real_if_close)
def real_if_close(a: Any, tol: float = 100) -> Any:
    x = boxed(as_array(a))
    is_close = x.dtype.kind == "c" and np.all(abs(x.imag) < (tol * np.finfo(x.dtype).eps if tol > 1 else tol))
    return x.real if is_close else x


@implements(np.iscomplex)
def iscomplex(x: Any) -> Any:
    x = as_array(x)
    return imag(x) != 0 if x.dtype.kind == "c" else (imag(x) != 0).copy()


@implements(np.isreal)
def isreal(x: Any) -> Any:
    return imag(x) == 0


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    return np.logical_and(np.isinf(x := as_array(x)), ~np.signbit(x), out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    return np.logical_and(np.isinf(x := as_array(x)), np.signbit(x), out)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    x, y = weak_or_array(a), weak_or_array(b)
    y = y * 1.0
    close = ((abs(x - y) <= np.add(atol, np.multiply(rtol, abs(y)))) & np.isfinite(y)) | (x == y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@implements(np.round, np.around)
def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    x: Any = as_array(a)
    if x.dtype.kind in "iu" and decimals >= 0:
        result = x.copy("K")
    elif x.dtype.kind == "c":
        result = like(x, apply(e.make_complex, round(x.real, decimals), round(x.imag, decimals)))
    elif not decimals:
        result = np.rint(x)
    else:
        factor = 10.0 ** abs(decimals)
        rounded = np.rint(x * factor) / factor if decimals > 0 else np.rint(x / factor) * factor
        result = like_fortran(x, rounded.astype(x.dtype))
    return deliver("round", unboxed(result), out)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(as_array(x), out)


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = as_array(x).copy("K") if copy else as_array(x)
    if is_inexact(result.dtype):
        limits = np.finfo(result.dtype)
        high, low = limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        whole = result[...]
        for part in (whole.real, whole.imag)[: 1 + (result.dtype.kind == "c")]:
            infinite = np.where(part > 0, high, low)
            part[...] = np.where(np.isfinite(part), part, np.where(np.isnan(part), nan, infinite))
        return result if result.ndim else whole[()]
    return unboxed(result)


# sin(y) / y = sum of (-y^2)^k / (2k + 1)!. Near 0 the quotient's derivatives cancel, and the series' do not.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(7))]
_SINC_REACH = 0.25


def _sinc(x: Var) -> Var:
    y = x * math.pi
    is_small = e.absolute(y) < _SINC_REACH
    squared, far = e.square(e.where(is_small, y, 0)), e.where(is_small, 1, y)
    series = squared * _SINC_SERIES[0] + _SINC_SERIES[1]
    for coefficient in _SINC_SERIES[2:]:
        series = series * squared + coefficient
    return e.where(is_small, series, e.sin(far) / far)


@implements(np.sinc)
def sinc(x: Any) -> Array:
    return apply(_sinc, as_array(x) * 1.0)


def _bessel_i0(x: Var) -> Var:
    from undertow.primitives.bessel import i0

    if x.dtype.kind == "c":
        raise TypeError(f"i0: not supported for complex values, got {x.dtype}. Use scipy.special.iv(0, x).")
    dtype = x.dtype if is_floating(x.dtype) else np.dtype(float)
    return e.cast(i0(e.cast(x, np.dtype(float))), dtype)


@implements(np.i0)
def i0(x: Any) -> Array:
    return boxed(apply(_bessel_i0, x))


@implements(np.divmod)
def divmod(x: Any, y: Any) -> tuple[Any, Any]:
    return np.floor_divide(x, y), np.remainder(x, y)


@implements(np.modf)
def modf(x: Any) -> tuple[Any, Any]:
    x = as_array(x)
    x = x.astype(np.modf.resolve_dtypes((x.dtype, None, None))[0], copy=False)
    fraction = np.where(np.isinf(x), 0, x - np.trunc(x))
    return unboxed(np.where((fraction == 0) & np.signbit(x), -(0 - fraction), fraction)), np.trunc(x)


@implements(np.frexp)
def frexp(x: Any) -> tuple[Any, Any]:
    (mantissa, exponent), _ = eagerly(np.frexp, (x,), {})
    x = as_array(x)
    exponent = by_rule(as_ufunc, exponent, x)
    return np.ldexp(x.astype(mantissa.dtype, copy=False), -exponent), exponent
