"""`BSpline`, `NdBSpline`, and the functions that make a `BSpline` from data."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.interpolate import BSpline, NdBSpline, make_interp_spline, make_lsq_spline

from undertow.arrays.array import boxed, holds_array, in_order
from undertow.arrays.dispatch import TABLE, implements, implements_method
from undertow.runtime import orders
from undertow.scipy.rules.interpolate import bases, fitting
from undertow.scipy.rules.interpolate.instances import as_it_is, check_with, doubles, fields, numbers, points_at
from undertow.scipy.rules.interpolate.polynomials import beyond_of


@implements_method(BSpline.__call__)
def call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    points, (t, c) = numbers(x), fields(self, "t", "c")
    if not holds_array([t, c, points]):
        return as_it_is(BSpline.__call__, self, x, nu, extrapolate)
    if not bases.is_spline([t], c, [self.k]) or nu < 0:
        return NotImplemented
    result = bases.evaluated([t], c, [self.k], [points], [nu], beyond_of(self, extrapolate))
    return points_at(self.axis, result, points.ndim)


@implements_method(BSpline.integrate)
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    limits, (t, c) = numbers([a, b], float), fields(self, "t", "c")
    if not (holds_array([t, c, limits]) and bases.is_spline([t], c, [self.k])) or limits.shape != (2,):
        return NotImplemented
    beyond = beyond_of(self, extrapolate)
    return boxed(bases.integral(t, c, self.k, limits, "clamp" if beyond == "nan" else beyond))


@implements_method(NdBSpline.__call__)
def call_on_axes(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
    points, (c,) = numbers(xi), fields(self, "c")
    knots = list(map(numbers, TABLE.callee(getattr)(self, "t")))  # they are stored in one padded array
    derivatives = np.zeros(len(knots), int) if nu is None else np.asarray(nu, int)
    is_valid = points.shape[-1:] == derivatives.shape == (len(knots),) and derivatives.min() >= 0
    if not (is_valid and holds_array([*knots, c, points]) and bases.is_spline(knots, c, self.k)):
        return NotImplemented
    coordinates = [points[..., axis] for axis in range(len(knots))]
    return boxed(bases.evaluated(knots, c, self.k, coordinates, derivatives, beyond_of(self, extrapolate)))


def _spline(t: Any, c: Any, k: int, extrapolate: Any, axis: int) -> Any:
    return TABLE.callee(BSpline.construct_fast)(t, in_order(c, orders.C), k, extrapolate, axis % c.ndim)


@implements(make_interp_spline)
def interpolating(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0, check_finite: bool = True
) -> Any:
    if (k < 2 and t is None) or not numbers(y).size:
        return NotImplemented  # the data are the coefficients
    check_with(make_interp_spline, x, y, k, t, bc_type, axis, check_finite)
    x, y, k = numbers(x, float), np.moveaxis(doubles(y), axis, 0), int(k)
    if bc_type == "periodic":
        t = fitting.periodic_knots(x, k)
        return _spline(t, fitting.periodic(t, k, x, y), k, "periodic", axis)
    ends = (bc_type, bc_type) if bc_type is None or isinstance(bc_type, str) else bc_type
    left, right = (fitting.conditions(given, y) for given in ends)
    if t is None:
        t = fitting.with_ends(x[1:-1] if len(left) + len(right) else fitting.inner_knots(x, k), k, x[0], x[-1])
    t = numbers(t, float)
    return _spline(t, fitting.interpolating(t, k, x, y, left, right), k, True, axis)


@implements(make_lsq_spline)
def least_squares(
    x: Any, y: Any, t: Any, k: int = 3, w: Any = None, axis: int = 0, check_finite: bool = True, **method: Any
) -> Any:
    check_with(make_lsq_spline, x, y, t, k, w, axis, check_finite, **method)
    x, y, t, k = numbers(x, float), np.moveaxis(doubles(y), axis, 0), numbers(t, float), int(k)
    return _spline(t, fitting.least_squares(t, k, x, y, w if w is None else numbers(w, float)), k, True, axis)
