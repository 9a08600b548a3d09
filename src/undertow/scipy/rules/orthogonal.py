"""Legendre functions and spherical harmonics, and orthogonal polynomials as functions of their parameters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.arrays.array import apply, as_array, boxed, holds_array, unboxed
from undertow.arrays.dispatch import TABLE, Rule, implements
from undertow.ir import DType, Var
from undertow.numpy.fallback import ever
from undertow.numpy.linalg.operands import is_differentiated
from undertow.primitives import elementwise as e
from undertow.primitives import orthogonal
from undertow.scipy.rules.ufuncs import call_special

# Each gives the factors of the polynomials of degrees `k - 1` and `k - 2` in that of degree `k`.


def _laguerre_step(k: int, alpha: Any, x: Any) -> tuple[Any, Any]:
    return (2 * k - 1 + alpha - x) / k, (1 - k - alpha) / k


def _gegenbauer_step(k: int, alpha: Any, x: Any) -> tuple[Any, Any]:
    return 2 * (k - 1 + alpha) * x / k, (2 - k - 2 * alpha) / k


def _jacobi_step(k: int, a: Any, b: Any, x: Any) -> tuple[Any, Any]:
    if k == 1:
        return ((a + b + 2) * x + a - b) / 2, 0
    total = 2 * k + a + b
    divisor = 2 * k * (k + a + b) * (total - 2)
    first = (total - 1) * (total * (total - 2) * x + a * a - b * b)
    return first / divisor, -2 * (k + a - 1) * (k + b - 1) * total / divisor


def _by_recurrence(ufunc: np.ufunc, step: Callable[..., Any], n: Any, *operands: Any, **keywords: Any) -> Any:
    """The derivative in a parameter is no member of a family, so the polynomials are built up degree by degree."""
    if keywords or is_differentiated(n) or not any(map(is_differentiated, operands[:-1])):
        return call_special(ufunc, n, *operands, **keywords)
    degrees = np.asarray(n)
    if not np.all((degrees >= 0) & (degrees == np.floor(degrees))):
        return call_special(ufunc, n, *operands)
    like = call_special(ufunc, n, *operands)
    operands = tuple(map(as_array, operands))
    earlier, current, result = 0.0, 1.0, np.ones_like(like)
    for k in range(1, int(degrees.max(initial=0)) + 1):
        first, second = step(k, *operands)
        earlier, current = current, first * current + second * earlier
        if k in degrees:
            result = np.where(degrees == k, current, result)
    return unboxed(result.astype(like.dtype))


for _ufunc, _step in (
    (sp.eval_genlaguerre, _laguerre_step),
    (sp.eval_gegenbauer, _gegenbauer_step),
    (sp.eval_jacobi, _jacobi_step),
):
    TABLE.functions[_ufunc] = partial(_by_recurrence, _ufunc, _step)


# For special parameters SciPy gives another family's nodes, which do not move as this one's do.


@implements(sp.roots_jacobi)
def roots_jacobi(n: Any, alpha: Any, beta: Any, mu: bool = False) -> Any:
    is_special = (is_differentiated(alpha) or is_differentiated(beta)) and ever(abs(as_array(alpha)) == abs(beta))
    return TABLE.without_rule(sp.roots_jacobi, (n, alpha, beta, mu), {}) if is_special else NotImplemented


@implements(sp.roots_gegenbauer)
def roots_gegenbauer(n: Any, alpha: Any, mu: bool = False) -> Any:
    is_special = is_differentiated(alpha) and ever(alpha == 0)
    return TABLE.without_rule(sp.roots_gegenbauer, (n, alpha, mu), {}) if is_special else NotImplemented


def _in_float64(build: Callable[..., Var], dtype: DType, *operands: Var) -> Var:
    return e.cast(build(*(e.cast(x, np.dtype(float)) for x in operands)), dtype)


def _associated(n: Var, m: Var, x: Var) -> Var:
    return orthogonal.associated_legendre(m, n, x)


def _legendre(n: Var, x: Var) -> Var:
    return orthogonal.associated_legendre(0, n, x)


def _of_degrees(function: Any, build: Callable[..., Var], count: int, *arguments: Any, **options: Any) -> Any:
    """One of the functions that take `count` integers and then angles or points, with its default options."""
    points = list(map(as_array, arguments[count:]))
    if options not in ({}, {"diff_n": 0}) or any(x.dtype.kind == "c" for x in points):
        return NotImplemented
    sample = function(*(np.zeros((), as_array(x).dtype if holds_array(x) else np.asarray(x).dtype) for x in arguments))
    result = boxed(apply((_in_float64, build, sample.dtype), *arguments))
    return result[None].copy() if sample.ndim else result  # SciPy has an axis for the derivatives


def _up_to_degrees(rule: Rule, count: int, *arguments: Any, **options: Any) -> Any:
    """The form that gives all degrees up to `n`, and all orders up to `m`, the negative ones last."""
    (n, *m), points = arguments[:count], arguments[count:]
    ranges = np.ix_(np.arange(n + 1), *(np.r_[: k + 1, -k:0] for k in m))
    axes = (1,) * max(as_array(x).ndim for x in points)
    return rule(*(x.reshape(x.shape + axes) for x in ranges), *points, **options)


def _old_harmonic(m: Any, n: Any, azimuth: Any, polar: Any) -> Any:
    if is_differentiated(m) or is_differentiated(n):
        return TABLE.without_rule(sp.sph_harm, (m, n, azimuth, polar), {})
    dtype = np.result_type(*(as_array(x).dtype if holds_array(x) else x for x in (azimuth, polar)), 1j)
    values = apply((_in_float64, orthogonal.spherical_harmonic, dtype), np.trunc(n), np.trunc(m), polar, azimuth)
    return unboxed(np.where(np.abs(m) > n, np.nan, values))


if hasattr(sp, "sph_harm"):  # until SciPy 1.16
    TABLE.functions[sp.sph_harm] = _old_harmonic

if hasattr(sp, "sph_harm_y"):  # since SciPy 1.15
    for _name, _build, _count in (
        ("legendre_p", _legendre, 1),
        ("assoc_legendre_p", _associated, 2),
        ("sph_legendre_p", orthogonal.spherical_legendre, 2),
        ("sph_harm_y", orthogonal.spherical_harmonic, 2),
    ):
        _rule = TABLE.functions[getattr(sp, _name)] = partial(_of_degrees, getattr(sp, _name), _build, _count)
        TABLE.functions[getattr(sp, f"{_name}_all")] = partial(_up_to_degrees, _rule, _count)
    # These functions are objects of one class.
    TABLE.methods[type(sp.sph_harm_y).__call__] = TABLE.functions.get
