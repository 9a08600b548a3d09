"""Derivatives of the regularised incomplete gamma and beta functions in their parameters, to any order.

SciPy gives the value. How it changes comes from running the classical power series and continued fractions on truncated
Taylor series in the parameters. Each is used where its function is the smaller tail, or nearly so.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.primitives.taylor import Taylor

# Doubling the depth at least squares the error of a series, and raises that of a fraction to the power 1.4.
_AGREEMENT = 1e-11
_DEPTHS = [1 << k for k in range(3, 19)]


def _log_factorial_change(a: Taylor) -> Taylor:
    return a.change(lambda k: sp.polygamma(k - 1, a.value + 1))


def _limit(expansion: Callable[..., Taylor], orders: Sequence[int], parameters: Sequence[Any], x: Any) -> Taylor:
    """The limit of an expansion in its depth, relative to its value. NaN where it does not settle."""
    limit = np.full((*(order + 1 for order in orders), len(x)), np.nan)
    open_points, earlier = np.arange(len(x)), limit.copy()
    for depth in _DEPTHS:
        if not len(open_points):
            break
        series = expansion(depth, *Taylor.variables(orders, [p[open_points] for p in parameters]), x[open_points])
        rows, change = (terms.reshape(-1, len(open_points)) for terms in (series.terms, series.terms - earlier))
        allowed = _AGREEMENT * (abs(rows) + 1e-3 * abs(rows[1:]).max(0))
        settled = (abs(change) <= allowed).all(0) | np.isnan(rows).any(0)
        limit[..., open_points[settled]] = (series.terms / series.value)[..., settled]
        open_points, earlier = open_points[~settled], series.terms[..., ~settled]
    return Taylor(limit)


def _gamma_series(depth: int, a: Taylor, x: Any) -> Taylor:
    total = a * 0 + 1
    for n in range(depth, 0, -1):
        total = total * x / (a + n) + 1
    return total


def _gamma_fraction(depth: int, a: Taylor, x: Any) -> Taylor:
    tail = a * 0
    for n in range(depth, 0, -1):
        tail = (a - n) * n / (tail - a + (x + 2 * n + 1))
    return a / (tail - a + (x + 1))


def _beta_fraction(depth: int, a: Taylor, b: Taylor, x: Any) -> Taylor:
    tail, both = a * 0 + 1, a + b
    for m in range(depth - 1, -1, -1):
        tail = (b - (m + 1)) * ((m + 1) * x) / ((a + (2 * m + 1)) * (a + (2 * m + 2)) * tail) + 1
        odd = (both + m) * -x / ((a + (2 * m + 1)) * tail)
        tail = (odd * (a + m) / (a + 2 * m) if m else odd) + 1
    return b / (both * tail)


def _flat(*operands: Any) -> list[Any]:
    return np.broadcast_arrays(*(np.asarray(x, float) for x in operands))  # type: ignore[return-value]


def gamma_derivative(a: Any, x: Any, orders: Sequence[int]) -> Any:
    """A derivative of the lower function in `a`."""
    a, x = _flat(a, x)
    result = np.where((a > 0) & (x >= 0), 0.0, np.nan)
    inside = (a > 0) & (x > 0) & np.isfinite(a + x)
    for part, sign, tail, expansion in (
        (inside & (x < a + 1), 1, sp.gammainc, _gamma_series),
        (inside & (x >= a + 1), -1, sp.gammaincc, _gamma_fraction),
    ):
        (shape,), at = Taylor.variables(orders, [a[part]]), x[part]
        log_change = (shape - shape.value) * np.log(at) - _log_factorial_change(shape)
        ratio = _limit(expansion, orders, [shape.value], at)
        result[part] = sign * tail(shape.value, at) * (ratio * log_change.exp()).highest_derivative()
    return result


def _small_beta_derivative(a: Any, b: Any, x: Any, y: Any, orders: Sequence[int]) -> Any:
    p, q = Taylor.variables(orders, [a, b])
    log_x, log_y = (np.where(u < 0.5, np.log(u), np.log1p(-v)) for u, v in ((x, y), (y, x)))
    log_change = (p - a) * log_x + (q - b) * log_y
    log_change = log_change + _log_factorial_change(p + q) - _log_factorial_change(p) - _log_factorial_change(q)
    return sp.betainc(a, b, x) * (_limit(_beta_fraction, orders, [a, b], x) * log_change.exp()).highest_derivative()


def beta_derivative(a: Any, b: Any, x: Any, orders: Sequence[int], complement: Any = None) -> Any:
    """A derivative of the lower function in `a` and `b`. `complement` is `1 - x`, if that is known more precisely."""
    a, b, x, y = _flat(a, b, x, 1 - np.asarray(x, float) if complement is None else complement)
    result = np.where((a > 0) & (b > 0) & (x >= 0) & (y >= 0), 0.0, np.nan)
    inside, is_low = (result == 0) & (x > 0) & (y > 0) & np.isfinite(a + b), x < (a + 1) / (a + b + 2)
    low, high = inside & is_low, inside & ~is_low
    result[low] = _small_beta_derivative(a[low], b[low], x[low], y[low], orders)
    result[high] = -_small_beta_derivative(b[high], a[high], y[high], x[high], orders[::-1])
    return result


def student_derivative(a: Any, u: Any, orders: Sequence[int]) -> Any:
    """A derivative in `a` of the distribution function whose density is proportional to `(1 + u**2) ** -(a + 1/2)`."""
    square = np.square(np.asarray(u, float))
    return -0.5 * np.sign(u) * beta_derivative(a, 0.5, 1 / (1 + square), (*orders, 0), 1 / (1 + 1 / square))
