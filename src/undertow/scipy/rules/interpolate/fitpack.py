"""FITPACK's splines: `splrep`, `splev` and their kin, `UnivariateSpline` and `RectBivariateSpline`.

A constructor first runs on plain numbers. Then its knots and coefficients are replaced by functions of the data.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.interpolate import _fitpack_impl

from undertow.arrays.array import as_array, boxed, holds_array
from undertow.arrays.dispatch import implements, implements_method
from undertow.arrays.numbers import number
from undertow.recording import callsites, refusals
from undertow.scipy.rules.interpolate import bases, fitting
from undertow.scipy.rules.interpolate.instances import (
    as_it_is,
    assign,
    check_with,
    fields,
    holds_anywhere,
    numbers,
    plain,
)
from undertow.scipy.rules.interpolate.polynomials import as_roots

# What `bases.brought_inside` calls each value of `ext`. For 2, a point outside is an error.
_BEYOND = {0: "extrapolate", 1: "zero", 2: "extrapolate", 3: "clamp"}
# Where a `UnivariateSpline` has these among FITPACK's results.
_KNOTS, _COEFFICIENTS, _RESIDUAL = 8, 9, 10


def _curve(tck: Any) -> tuple[Any, Any, int] | None:
    """None for a parametric curve, and for what SciPy rejects."""
    t, c, k = numbers(tck[0], float), numbers(tck[1], float), tck[2]
    return (t, c, k) if c.ndim == 1 and bases.is_spline([t], c, [k]) else None


@implements(_fitpack_impl.splev)
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    if numbers(tck[1]).ndim > 1:  # a parametric curve
        coordinates = [splev(x, (tck[0], c, tck[2]), der, ext) for c in tck[1]]
        return NotImplemented if any(part is NotImplemented for part in coordinates) else coordinates
    points, curve = numbers(x), _curve(tck)
    if curve is None or ext not in _BEYOND or not 0 <= der <= curve[2] or not points.size:
        return NotImplemented
    t, c, k = curve
    if ext == 2 and holds_anywhere((points < t[k]) | (points > t[-k - 1])):
        return NotImplemented
    # FITPACK extrapolates a derivative that it is asked to clamp.
    return boxed(bases.evaluated([t], c, [k], [points], [der], _BEYOND[0 if der and ext == 3 else ext]))


@implements(_fitpack_impl.spalde)
def spalde(x: Any, tck: Any) -> Any:
    points, curve = numbers(x).reshape(-1), _curve(tck)
    if curve is None or len(points) != 1:
        return NotImplemented
    t, c, k = curve
    if holds_anywhere((points < t[k]) | (points > t[-k - 1])):
        return NotImplemented
    return np.concatenate([bases.evaluated([t], c, [k], [points], [nu], "extrapolate") for nu in range(k + 1)])


@implements(_fitpack_impl.splint)
def splint(a: Any, b: Any, tck: Any, full_output: int = 0) -> Any:
    limits, curve = numbers([a, b], float), _curve(tck)
    if curve is None or full_output or limits.shape != (2,):
        return NotImplemented
    return number(bases.integral(*curve, limits, "clamp")._value)


@implements(_fitpack_impl.sproot)
def sproot(tck: Any, mest: int = 10) -> Any:
    if (curve := _curve(tck)) is None:
        return NotImplemented
    t, c, k = curve
    found = _fitpack_impl.sproot((plain(t), plain(c), k), mest)
    breaks = t[k:-k]
    powers = [
        bases.evaluated([t], c, [k], [breaks[:-1]], [nu], "extrapolate") / math.factorial(nu) for nu in range(k + 1)
    ]
    return as_roots(found, np.stack(powers[::-1]), breaks)


def _smoothing(name: str) -> Exception:
    return refusals.noted(
        f"{name}, {callsites.described()}, has no gradient rule for s > 0, where it places knots by comparing "
        "residuals. Pass s=0 to interpolate, or choose the knots and use make_lsq_spline."
    )


def _knots(x: Any, k: int, ends: Any, inner: Any = None) -> Any:
    start, end = ends
    inner = fitting.inner_knots(x, k) if inner is None else numbers(inner, float)
    return fitting.with_ends(inner, k, x[0] if start is None else start, x[-1] if end is None else end)


def _fitted(x: Any, y: Any, w: Any, ends: Any, k: int, inner: Any, is_periodic: bool = False) -> tuple[Any, Any, Any]:
    """The knots, as many coefficients, and the sum of squares. With no inner knots given, the spline interpolates."""
    x, y, residual = numbers(x, float).reshape(-1), numbers(y, float).reshape(-1), 0.0
    t = fitting.periodic_knots(x, k) if is_periodic else _knots(x, k, ends, inner)
    if inner is None:
        c = (fitting.periodic if is_periodic else fitting.interpolating)(t, k, x, y)
    else:
        w = np.ones(len(x)) if w is None else numbers(w, float)
        c = fitting.least_squares(t, k, x, y, w)
        residual = np.sum((w * (y - bases.evaluated([t], c, [k], [x], [0], "extrapolate"))) ** 2)
    return t, np.pad(c, (0, k + 1)), residual


@implements(_fitpack_impl.splrep)
def splrep(
    x: Any,
    y: Any,
    w: Any = None,
    xb: Any = None,
    xe: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    per: int = 0,
    quiet: int = 1,
) -> Any:
    results = []

    def on_numbers(*arguments: Any) -> None:
        results.append(_fitpack_impl.splrep(*arguments))

    check_with(on_numbers, x, y, w, xb, xe, k, task, s, t, full_output, per, quiet)
    if t is None and (w is not None if s is None else s > 0):
        raise _smoothing("splrep")
    if (per and t is not None) or (full_output and results[-1][2] > 0):
        return NotImplemented
    knots, c, residual = _fitted(x, y, w, (xb, xe), k, t, bool(per))
    return ((knots, c, k), residual, *results[-1][2:]) if full_output else (knots, c, k)


@implements(_fitpack_impl.splprep)
def splprep(
    x: Any,
    w: Any = None,
    u: Any = None,
    ub: Any = None,
    ue: Any = None,
    k: int = 3,
    task: int = 0,
    s: Any = None,
    t: Any = None,
    full_output: int = 0,
    nest: Any = None,
    per: int = 0,
    quiet: int = 1,
) -> Any:
    if task or full_output or nest is not None:
        return NotImplemented
    points = numbers(x, float)
    check_with(_fitpack_impl.splprep, points, w, u, ub, ue, k, task, s, t, full_output, nest, per, quiet)
    if s is None or s > 0:
        raise _smoothing("splprep")
    if per:  # SciPy closes the curve in the caller's own array
        points[:, -1] = np.where(points[:, -1] == points[:, 0], points[:, -1], points[:, 0])
    points = np.concatenate([points[:, :-1], points[:, :1]], axis=1).T if per else points.T
    if u is None:  # the share of the polygon's length
        lengths = np.cumulative_sum(np.linalg.norm(np.diff(points, axis=0), axis=1), include_initial=True)
        u, ub, ue = lengths / lengths[-1], None, None
    u = numbers(u, float)
    knots = fitting.periodic_knots(u, k) if per else _knots(u, k, (ub, ue))
    c = (fitting.periodic if per else fitting.interpolating)(knots, k, u, points)
    return [knots, list(c.T), k], u


@implements_method(interpolate.UnivariateSpline.__call__)
def call_curve(self: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    (tck,) = fields(self, "_eval_args")
    if not holds_array([x, tck]):
        return as_it_is(interpolate.UnivariateSpline.__call__, self, x, nu, ext)
    return splev(x, tck, nu, self.ext) if ext is None else NotImplemented


def _refit(self: Any, x: Any, y: Any, w: Any, bbox: Any, k: int, inner: Any = None) -> None:
    t, c, residual = _fitted(x, y, w, bbox, k, inner)
    data = list(self._data)
    data[_KNOTS], data[_COEFFICIENTS], data[_RESIDUAL] = t, c, residual
    assign(self, _data=tuple(data), _eval_args=(t, c, k))


@implements(interpolate.UnivariateSpline.__init__)
def univariate(
    self: Any,
    x: Any,
    y: Any,
    w: Any = None,
    bbox: Any = (None, None),
    k: int = 3,
    s: Any = None,
    *rest: Any,
    **named: Any,
) -> None:
    check_with(interpolate.UnivariateSpline.__init__, self, x, y, w, bbox, k, s, *rest, **named)
    if s is None or s > 0:
        raise _smoothing("UnivariateSpline")
    _refit(self, x, y, w, bbox, k)


@implements(interpolate.InterpolatedUnivariateSpline.__init__)
def interpolated_univariate(
    self: Any, x: Any, y: Any, w: Any = None, bbox: Any = (None, None), k: int = 3, *rest: Any, **named: Any
) -> None:
    check_with(interpolate.InterpolatedUnivariateSpline.__init__, self, x, y, w, bbox, k, *rest, **named)
    _refit(self, x, y, w, bbox, k)


@implements(interpolate.LSQUnivariateSpline.__init__)
def least_squares_univariate(
    self: Any, x: Any, y: Any, t: Any, w: Any = None, bbox: Any = (None, None), k: int = 3, *rest: Any, **named: Any
) -> None:
    check_with(interpolate.LSQUnivariateSpline.__init__, self, x, y, t, w, bbox, k, *rest, **named)
    _refit(self, x, y, w, bbox, k, t)


@implements(interpolate.RectBivariateSpline.__init__)
def rectangular(
    self: Any,
    x: Any,
    y: Any,
    z: Any,
    bbox: Any = (None,) * 4,
    kx: int = 3,
    ky: int = 3,
    s: Any = 0,
    *rest: Any,
    **named: Any,
) -> None:
    check_with(interpolate.RectBivariateSpline.__init__, self, x, y, z, bbox, kx, ky, s, *rest, **named)
    if s:
        raise _smoothing("RectBivariateSpline")
    grid = [numbers(line, float).reshape(-1) for line in (x, y)]
    knots = _knots(grid[0], kx, bbox[:2]), _knots(grid[1], ky, bbox[2:])
    assign(self, tck=(*knots, fitting.on_grid(knots, (kx, ky), grid, numbers(z, float)).ravel()))


def _surface(self: Any, *others: Any) -> tuple[Any, Any] | None:
    """The knots of both axes, and the coefficients as a matrix. None if the call is left to SciPy."""
    *knots, c = map(numbers, fields(self, "tck")[0][:3])
    shape = [len(t) - k - 1 for t, k in zip(knots, self.degrees)]
    if not holds_array([*knots, c, *others]) or min(shape) < 1 or c.shape != (shape[0] * shape[1],):
        return None
    c = c.reshape(shape)
    return (knots, c) if bases.is_spline(knots, c, self.degrees) else None


@implements_method(interpolate.BivariateSpline.__call__)
def call_surface(self: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Any:
    points, orders = [numbers(x), numbers(y)], (dx, dy)
    surface = _surface(self, *points)
    is_valid = not any(orders) or all(0 <= nu < k for nu, k in zip(orders, self.degrees))
    if surface is None or not is_valid or not all(p.size for p in points):
        return NotImplemented
    knots, c = surface
    if not grid:
        return boxed(bases.evaluated(knots, c, self.degrees, np.broadcast_arrays(*points), orders, "clamp"))
    lines = [p.reshape(-1) for p in points]
    if any(p.size not in (1, *p.shape[:1]) for p in points):
        return NotImplemented
    if any(len(line) > 1 and holds_anywhere(~(line[1:] >= line[:-1])) for line in lines):
        return NotImplemented
    for axis in 1, 0:
        c = bases.evaluated([knots[axis]], c.T, [self.degrees[axis]], [lines[axis]], [orders[axis]], "clamp")
    return c


@implements_method(interpolate.BivariateSpline.integral)
def surface_integral(self: Any, xa: Any, xb: Any, ya: Any, yb: Any) -> Any:
    limits = numbers([[xa, xb], [ya, yb]], float)
    if (surface := _surface(self, limits)) is None or limits.shape != (2, 2):
        return NotImplemented
    knots, c = surface
    for t, k, pair in zip(knots, self.degrees, limits):
        c = bases.integral(t, as_array(c), k, pair, "clamp")
    return number(c._value)


@implements_method(interpolate.BivariateSpline.partial_derivative)
def partial_derivative(self: Any, dx: int, dy: int) -> Any:
    surface = _surface(self)
    if surface is None or not (dx or dy) or not all(0 <= nu < k for nu, k in zip((dx, dy), self.degrees)):
        return NotImplemented
    knots, c = surface
    derived = self._from_tck((*map(plain, knots), np.zeros(c.size), *self.degrees)).partial_derivative(dx, dy)
    for axis, (k, nu) in enumerate(zip(self.degrees, (dx, dy))):
        for degree in range(k, k - nu, -1):
            t = knots[axis] = knots[axis][1:-1]
            c = np.diff(c, axis=axis) * np.expand_dims(degree / (t[degree:] - t[:-degree]), 1 - axis)
    assign(derived, tck=(*knots, c.ravel()))
    return derived
