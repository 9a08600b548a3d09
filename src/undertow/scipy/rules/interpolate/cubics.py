"""Making a `CubicSpline` or a `CubicHermiteSpline`, which `PchipInterpolator` and `Akima1DInterpolator` end by doing.

SciPy's own Python gives the same gradient, but it reads each array several times to check it. That is slow, and `vmap`
refuses it. Here a constructor runs on plain numbers, and then its coefficients are replaced by functions of the data.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.interpolate import CubicHermiteSpline, CubicSpline

from undertow.arrays.array import apply
from undertow.arrays.dispatch import implements
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.primitives.views import joined, narrowed, reshaped
from undertow.scipy.rules.interpolate import bases, fitting
from undertow.scipy.rules.interpolate.instances import assign, check_with, fields, numbers
from undertow.scipy.rules.taps import with_rank


def _hermite(x: Var, y: Var, slopes: Var) -> Var:
    def ends(values: Var) -> tuple[Var, Var]:
        return narrowed(values, 0, 0, x.shape[0] - 1), narrowed(values, 0, 1, x.shape[0] - 1)

    (left, right), (low, high), (first, last) = ends(x), ends(y), ends(slopes)
    width = with_rank(e.cast(right - left, y.dtype), y.ndim)
    mean = (high - low) / width
    bend = (first + last - mean * 2) / width
    return joined([reshaped(c, (1, *c.shape)) for c in (bend / width, (mean - first) / width - bend, first, low)], 0)


def _data(self: Any, thing: Any) -> Any:
    """In the dtype of the coefficients that SciPy has made, with the interpolated axis first."""
    array = numbers(thing, fields(self, "c")[0].dtype)
    return np.moveaxis(array, self.axis, 0) if self.axis else array


@implements(CubicHermiteSpline.__init__)
def hermite(self: Any, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
    check_with(CubicHermiteSpline.__init__, self, x, y, dydx, axis, extrapolate)
    x = numbers(x, float).copy()
    assign(self, x=x, c=apply(_hermite, x, _data(self, y), _data(self, dydx)))


@implements(CubicSpline.__init__)
def cubic(self: Any, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    if numbers(x).size < 4 or not numbers(y).size:
        return NotImplemented  # these are special cases
    check_with(CubicSpline.__init__, self, x, y, axis, bc_type, extrapolate)
    x, y = numbers(x, float).copy(), _data(self, y)
    if bc_type == "periodic":
        t = fitting.periodic_knots(x, 3)
        c = fitting.periodic(t, 3, x, y)
    else:
        ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
        left, right = (fitting.conditions(end if isinstance(end, str) else [end], y) for end in ends)
        t = fitting.with_ends(x[2 - len(left) : len(right) - 2], 3, x[0], x[-1])
        c = fitting.interpolating(t, 3, x, y, left, right)
    assign(self, x=x, c=apply(_hermite, x, y, bases.evaluated([t], c, [3], [x], [1], "extrapolate")))
    return None
