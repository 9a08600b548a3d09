"""`PPoly`, and with it `CubicSpline`, `CubicHermiteSpline`, `PchipInterpolator` and `Akima1DInterpolator`; `BPoly`.

`c[j, i]` multiplies `(point - x[i]) ** (degree - j)` on the piece `i`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.interpolate import BPoly, PPoly

from undertow.arrays.array import apply, as_array, boxed, holds_array
from undertow.arrays.dispatch import TABLE, implements_method
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.primitives.indexing import gather
from undertow.primitives.polynomials import polynomial_root
from undertow.primitives.sources import length, literal
from undertow.primitives.views import full
from undertow.scipy.rules.interpolate.bases import brought_inside
from undertow.scipy.rules.interpolate.instances import as_it_is, fields, numbers, plain, points_at
from undertow.scipy.rules.taps import DOUBLE, filled, piece_of, with_rank

_JUMP = 1e-9  # of the largest value at a break


def beyond_of(interpolator: Any, extrapolate: Any) -> str:
    """What `brought_inside` calls the meaning of an `extrapolate` argument."""
    extrapolate = interpolator.extrapolate if extrapolate is None else extrapolate
    return "periodic" if extrapolate == "periodic" else "extrapolate" if extrapolate else "nan"


def _polynomial(degree: int, nu: int, beyond: str, c: Var, x: Var, points: Var) -> Var:
    x, last, dtype = e.cast(x, DOUBLE), x.shape[0] - 1, np.promote_types(c.dtype, DOUBLE)
    start, end = gather(x, length(0)), gather(x, length(last))
    points, is_outside = brought_inside(beyond, e.cast(points, DOUBLE), start, end)
    direction = e.where(end < start, -1, literal(1, DOUBLE))
    piece = piece_of(x * direction, points * direction, 0, last - 1)
    total = full(points.shape + c.shape[2:], 0, dtype)
    offset = with_rank(e.cast(points - gather(x, piece), dtype), total.ndim)
    for power in range(degree, nu - 1, -1):
        term = e.cast(gather(c, length(degree - power), piece), dtype)
        term = term * math.perm(power, nu) if nu else term
        total = term if power == degree else total * offset + term
    return filled(is_outside, math.nan, total)


def _evaluated(c: Any, x: Any, points: Any, nu: int, beyond: str) -> Any:
    return apply((_polynomial, len(c) - 1, int(nu), beyond), c, x, points)


def _is_served(c: Any, x: Any, *others: Any) -> bool:
    return holds_array([c, x, *others]) and x.ndim == 1 and c.ndim > 1 and len(c) > 0 and 0 < c.shape[1] == len(x) - 1


@implements_method(PPoly.__call__, BPoly.__call__)
def call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    points, (c, breaks) = numbers(x), fields(self, "c", "x")
    if not holds_array([c, breaks, points]):
        return as_it_is(type(self).__call__, self, x, nu, extrapolate)
    if not _is_served(c, breaks, points) or nu < 0:
        return NotImplemented
    if isinstance(self, BPoly):
        (c,) = fields(TABLE.callee(PPoly.from_bernstein_basis)(self), "c")
    return points_at(self.axis, _evaluated(c, breaks, points, nu, beyond_of(self, extrapolate)), points.ndim)


def _integrated(c: Any, x: Any) -> tuple[Any, Any]:
    """The coefficients of each piece's integral from its start, without the constant, and those integrals whole."""
    c = c / np.arange(len(c), 0.0, -1).reshape(-1, *[1] * (c.ndim - 1))
    widths = (x[1:] - x[:-1]).reshape(-1, *[1] * (c.ndim - 2))
    wholes = c[0] * widths
    for row in c[1:]:
        wholes = (wholes + row) * widths
    return c, wholes


@implements_method(PPoly.antiderivative)
def antiderivative(self: Any, nu: int = 1) -> Any:
    c, x = fields(self, "c", "x")
    if nu <= 0 or not _is_served(c, x):
        return NotImplemented
    for _ in range(nu):
        c, wholes = _integrated(c, x)
        c = np.concatenate([c, np.cumulative_sum(wholes[:-1], axis=0, include_initial=True)[None]])
    extrapolate = self.extrapolate != "periodic" and self.extrapolate
    return TABLE.callee(self.construct_fast)(c, x, extrapolate, self.axis)


@implements_method(PPoly.integrate)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    limits, (c, x) = numbers([a, b], float), fields(self, "c", "x")
    if limits.shape != (2,) or not _is_served(c, x, limits):
        return NotImplemented
    beyond, (c, wholes) = beyond_of(self, extrapolate), _integrated(as_array(c), x)
    parts = _evaluated(np.concatenate([c, np.zeros((1, *c.shape[1:]))]), x, limits, 0, beyond)
    # Only the pieces between the limits are added up, since a difference of two antiderivatives would lose digits.
    positions = np.arange(len(wholes), dtype=float)
    pieces = _evaluated(positions[None], x, limits, 0, beyond)
    counts = (positions < pieces[1]).astype(float) - (positions < pieces[0])
    if beyond == "periodic":
        turns = (limits - x[0]) // (x[-1] - x[0])
        counts = counts + (turns[1] - turns[0])
    counts = counts.reshape(-1, *[1] * (wholes.ndim - 1))
    return boxed(parts[1] - parts[0] + (counts * np.where(counts == 0, 0, wholes)).sum(0))


def _jumps(c: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The breaks at which the pieces do not meet."""
    starts, ends = c[-1], np.polyval(c, np.diff(x))
    return x[1:-1][abs(starts[1:] - ends[:-1]) > _JUMP * max(abs(starts).max(), abs(ends).max())]


def as_roots(found: np.ndarray, c: Any, x: Any, level: Any = 0.0) -> Any:
    """The points at which SciPy has found a piecewise polynomial to reach a level, as functions of both."""
    coefficients, breaks = plain(c), plain(x)
    direction = np.sign(breaks[-1] - breaks[0])
    pieces = np.clip(np.searchsorted(direction * breaks, direction * found, "right") - 1, 0, len(x) - 2)
    rows = [c[-1, pieces] - level, *c[-2::-1, pieces]] if len(c) > 1 else [c[0, pieces] - level, np.zeros(len(found))]
    # Where the polynomial jumps past the level, the root stays on the break. A line through it stands in.
    is_jump = np.isin(found, _jumps(coefficients, breaks))
    rows = [np.where(is_jump, float(power == 1), row) for power, row in enumerate(rows)]
    return x[pieces] + apply(polynomial_root, found - breaks[pieces], *rows)


@implements_method(PPoly.solve)
def solve(self: Any, y: Any = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Any:
    level, (c, x) = numbers(y), fields(self, "c", "x")
    if not _is_served(c, x, level) or c.ndim != 2 or level.ndim or c.dtype != float:
        return NotImplemented
    on_numbers = PPoly.construct_fast(plain(c), plain(x), self.extrapolate)
    return as_roots(on_numbers.solve(plain(level), discontinuity, extrapolate), c, x, level)
