"""Derivatives of the regularised incomplete gamma and beta functions in their parameters, to any order.

SciPy gives the value. How it changes comes from running the classical power series and continued fractions on truncated
Taylor series in the parameters. Each is used where its function is the smaller tail, or nearly so.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.special as sp

# Doubling the depth at least squares the error of a series, and raises that of a fraction to the power 1.4.
_AGREEMENT = 1e-11
_DEPTHS = [1 << k for k in range(3, 19)]


class Taylor:
    """A truncated Taylor series for each of many points. `terms` has an axis for each variable, then the points'."""

    __array_ufunc__ = None

    def __init__(self, terms: Any) -> None:
        self.terms = terms

    @staticmethod
    def variables(orders: Sequence[int], values: Sequence[Any]) -> list[Taylor]:
        found = []
        for axis, value in enumerate(values):
            terms = np.zeros((*(order + 1 for order in orders), len(value)))
            terms[(0,) * len(orders)] = value
            if orders[axis]:
                terms[tuple(int(other == axis) for other in range(len(orders)))] = 1
            found.append(Taylor(terms))
        return found

    @property
    def value(self) -> Any:
        return self.terms[(0,) * (self.terms.ndim - 1)]

    def _shifts(self) -> Iterator[tuple[Any, ...]]:
        """Each term's index, where its multiples of another series land, and which terms of that series they take."""
        shape = self.terms.shape[:-1]
        for index in np.ndindex(shape):
            yield index, tuple(slice(i, None) for i in index), tuple(slice(n - i) for i, n in zip(index, shape))

    def __add__(self, other: Any) -> Taylor:
        if isinstance(other, Taylor):
            return Taylor(self.terms + other.terms)
        total = Taylor(self.terms.copy())
        total.value[...] += other
        return total

    def __sub__(self, other: Any) -> Taylor:
        return self + other * -1

    def __mul__(self, other: Any) -> Taylor:
        if not isinstance(other, Taylor):
            return Taylor(self.terms * other)
        product = np.zeros_like(self.terms)
        for index, target, source in self._shifts():
            product[target] += self.terms[index] * other.terms[source]
        return Taylor(product)

    def __truediv__(self, other: Taylor) -> Taylor:
        rest, quotient = self.terms.copy(), np.empty_like(self.terms)
        for index, target, source in self._shifts():
            quotient[index] = rest[index] / other.value
            rest[target] -= quotient[index] * other.terms[source]
        return Taylor(quotient)

    def change(self, derivative: Callable[[int], Any]) -> Taylor:
        """How a function of this series differs from its value, given its derivative of each order there."""
        step, total = self - self.value, self * 0
        for k in range(sum(self.terms.shape[:-1]) - self.terms.ndim + 1, 0, -1):
            total = (total + derivative(k) / math.factorial(k)) * step
        return total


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


def _derivative(orders: Sequence[int], value: Any, log_change: Taylor, ratio: Taylor) -> Any:
    highest = (ratio * (log_change.change(lambda k: 1.0) + 1)).terms[tuple(orders)]
    return value * highest * math.prod(map(math.factorial, orders))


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
        result[part] = sign * _derivative(orders, tail(shape.value, at), log_change, ratio)
    return result


def _small_beta_derivative(a: Any, b: Any, x: Any, y: Any, orders: Sequence[int]) -> Any:
    p, q = Taylor.variables(orders, [a, b])
    log_x, log_y = (np.where(u < 0.5, np.log(u), np.log1p(-v)) for u, v in ((x, y), (y, x)))
    log_change = (p - a) * log_x + (q - b) * log_y
    log_change = log_change + _log_factorial_change(p + q) - _log_factorial_change(p) - _log_factorial_change(q)
    return _derivative(orders, sp.betainc(a, b, x), log_change, _limit(_beta_fraction, orders, [a, b], x))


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
