"""`RegularGridInterpolator`, and with it `interpn`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.interpolate import NdBSpline, RegularGridInterpolator, _rgi

from undertow.arrays.array import apply, holds_array
from undertow.arrays.dispatch import TABLE, implements, implements_method
from undertow.ir import Var
from undertow.numpy.fallback import map_leaves, values_of
from undertow.primitives import elementwise as e
from undertow.primitives.contraction import swapped
from undertow.primitives.indexing import gather
from undertow.primitives.sources import INDEX, length
from undertow.primitives.views import full
from undertow.scipy.rules.interpolate import fitting
from undertow.scipy.rules.interpolate.instances import as_it_is, doubles, fields, holds_anywhere, numbers
from undertow.scipy.rules.taps import DOUBLE, Taps, any_of, consecutive, filled, piece_of, weighted_sum

_SPLINES = "slinear", "cubic", "quintic"


@implements(_rgi._ndim_coords_from_arrays)
def as_points(points: Any, ndim: int | None = None) -> Any:
    """One array with the coordinates along its last axis, from that or from a tuple of coordinates."""
    if isinstance(points, tuple) and len(points) == 1:
        (points,) = points
    if isinstance(points, tuple):
        return np.stack(np.broadcast_arrays(*(numbers(x, float) for x in points)), -1)
    points = numbers(points)
    return points.reshape(-1, ndim or 1) if points.ndim == 1 else points


def _located(line: Var, x: Var) -> tuple[Var, Var]:
    """The cell that `x` lies in or is nearest to, and how far along that cell it is."""
    if line.shape[0] == 1:
        return full(x.shape, 0, INDEX), full(x.shape, 0, DOUBLE)
    cell = piece_of(line, x, 0, line.shape[0] - 2)
    start = gather(line, cell)
    return cell, (x - start) / (gather(line, cell + 1) - start)


def _linear_taps(line: Var, x: Var) -> Taps:
    cell, fraction = _located(line, x)
    return consecutive(cell, [1 - fraction] if line.shape[0] == 1 else [1 - fraction, fraction])


def _nearest(line: Var, x: Var) -> Var:
    cell, fraction = _located(line, x)
    return e.where(fraction <= 0.5, cell, cell + 1)


def _coordinates(points: Var, grid: tuple[Var, ...]) -> list[Var]:
    return [gather(swapped(points), length(axis)) for axis in range(len(grid))]


def _is_outside(points: Var, *grid: Var) -> Var:
    """Also for NaN."""
    ends = ([gather(line, length(place)) for place in (0, line.shape[0] - 1)] for line in grid)
    return any_of(~((x >= low) & (x <= high)) for x, (low, high) in zip(_coordinates(points, grid), ends))


def _is_nan(points: Var, *grid: Var) -> Var:
    return any_of(map(e.isnan, _coordinates(points, grid)))


def _interpolated(method: str, fills: bool, values: Var, points: Var, *grid: Var) -> Var:
    # What is computed for a point that gets a constant is not used, but a NaN in it would reach the gradient.
    is_unused = (_is_outside if fills else _is_nan)(points, *grid)
    coordinates = [e.where(is_unused, 0, x) for x in _coordinates(points, grid)]
    if method == "nearest":
        return gather(values, *map(_nearest, grid, coordinates))
    return weighted_sum(values, list(map(_linear_taps, grid, coordinates)))


def _finished(fills: bool, result: Var, fill: Var, points: Var, *grid: Var) -> Var:
    result = filled(_is_outside(points, *grid), fill, result) if fills else result
    return filled(_is_nan(points, *grid), math.nan, result)


@implements_method(RegularGridInterpolator.__call__)
def call(self: Any, xi: Any, method: str | None = None, *, nu: Any = None) -> Any:
    grid, values, fill = fields(self, "grid", "values", "fill_value")
    method = method or self.method
    is_direct = method in ("linear", "nearest") and nu is None
    if not (is_direct or (method == self.method and method in _SPLINES)):
        return NotImplemented
    if not holds_array([xi, values, fill, *grid]):
        return as_it_is(RegularGridInterpolator.__call__, self, xi, method) if is_direct else NotImplemented
    points, values = as_points(xi, len(grid)), numbers(values)
    if points.shape[-1:] != (len(grid),) or values.shape[: len(grid)] != tuple(map(len, grid)) or not values.size:
        return NotImplemented
    shape, points = points.shape[:-1], numbers(points, float).reshape(-1, len(grid))
    if self.bounds_error and holds_anywhere(apply(_is_outside, points, *grid)):
        return NotImplemented
    fills = not self.bounds_error and fill is not None
    if is_direct:
        result = apply((_interpolated, method, fills), values, points, *grid)
    else:
        result = TABLE.callee(self._spline)(points, nu=nu)
    if not self.bounds_error:
        result = apply((_finished, fills), result, fill if fills else 0.0, points, *grid)
    return result.reshape(shape + values.shape[len(grid) :])


@implements(_rgi.make_ndbspl)
def spline_through(points: Any, values: Any, k: Any = 3, **solver: Any) -> Any:
    def coefficients(*arguments: Any) -> Any:
        return _rgi.make_ndbspl(*map_leaves(np.array, arguments), k, **solver).c

    found = values_of(coefficients, tuple(map(numbers, points)), values)
    grid, degrees = [numbers(line, float) for line in points], np.broadcast_to(k, len(points)).tolist()
    knots = tuple(fitting.with_ends(fitting.inner_knots(x, d), d, x[0], x[-1]) for x, d in zip(grid, degrees))
    exact = fitting.on_grid(knots, degrees, grid, doubles(values))
    # SciPy's solver stops at about five digits. Its value stands, with the derivative of the equation.
    return TABLE.callee(NdBSpline)(knots, exact + apply(e.stop_gradient, found - exact), k)
