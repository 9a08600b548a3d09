"""Calling an `interp1d`. SciPy has frozen the class, so its private attributes are stable."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.interpolate import interp1d

from undertow.arrays.array import apply, holds_array
from undertow.arrays.dispatch import implements_method
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.primitives.indexing import gather
from undertow.primitives.sources import length
from undertow.scipy.rules.interpolate import bases
from undertow.scipy.rules.interpolate.instances import as_it_is, fields, holds_anywhere, numbers, points_at
from undertow.scipy.rules.taps import filled, piece_of, with_rank


def _linear(side: str, dtype: np.dtype[Any], x: Var, y: Var, points: Var) -> Var:
    real = e.real_dtype(dtype)
    x, points = e.cast(x, real), e.cast(points, real)
    piece = piece_of(x, points, 0, 0 if x.shape[0] == 1 else x.shape[0] - 2, side)
    following = e.minimum(piece + 1, length(x.shape[0] - 1))
    low, high = (e.cast(gather(y, place), dtype) for place in (piece, following))
    start, end = gather(x, piece), gather(x, following)
    width, offset = (with_rank(e.cast(part - start, dtype), low.ndim) for part in (end, points))
    slope = (high - low) / width
    if side == "left":
        return slope * offset + low
    # As in `np.interp`, a point on an abscissa has the value there, even beside a jump or a NaN.
    is_rough = ~e.isfinite(slope) & (e.equal(offset, 0) | e.equal(offset, width))
    on_line = e.where(is_rough, 0, high - low) / e.where(is_rough, 1, width) * offset + low
    return e.where(is_rough, e.where(e.equal(offset, width), high, low), on_line)


def _step(side: str, shift: int, edges: Var, y: Var, points: Var) -> Var:
    dtype = np.result_type(edges.dtype, points.dtype)
    piece = piece_of(e.cast(edges, dtype), e.cast(points, dtype), -shift, y.shape[0] - 1 - shift, side)
    return gather(y, piece + shift)


def _bounded(values: Var, x: Var, points: Var, below: Var, above: Var) -> Var:
    dtype = np.result_type(x.dtype, points.dtype)
    start, end = (e.cast(gather(x, length(place)), dtype) for place in (0, x.shape[0] - 1))
    points = e.cast(points, dtype)
    return filled(points < start, below, filled(points > end, above, values))


def _operation(self: Any, x: Any, y: Any, points: Any) -> tuple[Any, ...] | None:
    """The op for the kind of interpolation, and its operands. `y` has a row for each abscissa."""
    method = self._call.__name__
    if method == "_call_spline":
        t, c = fields(self._spline, "t", "c")
        return (bases.spline, (self._spline.k,), (0,), "extrapolate"), c, t, points
    if method in ("_call_linear", "_call_linear_np"):
        dtype = np.result_type(x.dtype, y.dtype, points.dtype)
        return (_linear, "left" if method == "_call_linear" else "right", dtype), x, y, points
    if method == "_call_nearest":
        return (_step, self._side, 1), *fields(self, "x_bds"), y, points
    if method == "_call_previousnext":
        return (_step, self._side, self._ind), *fields(self, "_x_shift"), y, points
    return None


@implements_method(interp1d.__call__)
def call(self: Any, x: Any) -> Any:
    if not isinstance(self, interp1d):  # the polynomial interpolators inherit the same function
        return NotImplemented
    points, (abscissae, y) = numbers(x), fields(self, "x", "_y")
    points = points if points.dtype.kind == "f" else numbers(points, float)
    fills = [] if self._extrapolate else fields(self, "_fill_value_below", "_fill_value_above")
    operation = _operation(self, abscissae, y, points)
    if operation is None or len(abscissae) != len(y):
        return NotImplemented
    if not holds_array([abscissae, *operation[1:], *fills]):
        return as_it_is(interp1d.__call__, self, x)
    if fills and self.bounds_error:
        if holds_anywhere((points < abscissae[0]) | (points > abscissae[-1])):
            return NotImplemented
        fills = []
    values = apply(*operation)
    values = apply(_bounded, values, abscissae, points, *fills) if fills else values
    return points_at(self.axis, values.reshape(points.shape + self._y_extra_shape), points.ndim)
