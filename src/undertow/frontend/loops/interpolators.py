"""Calling one of SciPy's interpolators of one variable, as a model does for its forcing or its tables."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from undertow.frontend.loops import arrays, scipy_formulas
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.functions import array
from undertow.frontend.loops.values import Known, NotTaken, Outside, Value

_POLYNOMIALS = ("PPoly", "CubicSpline", "CubicHermiteSpline", "PchipInterpolator", "Akima1DInterpolator")
_SIDES = {"_call_linear": "left", "_call_linear_np": "right"}

Read = Callable[..., Value]


def _field(name: str, interpolator: Any) -> Any:
    from undertow.scipy.rules.interpolate.instances import fields  # it imports scipy.interpolate

    return fields(interpolator, name)[0]


def is_interpolator(kind: Any) -> bool:
    """A subclass is none, since it may do otherwise."""
    name = getattr(kind, "__name__", "")
    return name in (*_POLYNOMIALS, "BSpline", "interp1d") and scipy_formulas.is_in("scipy.interpolate", kind, name)


def formula_of(t: Context, owner: Outside) -> list[Value]:
    """The function that gives its value at a number, and what that takes after the number."""

    def read(key: str, fetch: Callable[[Any], Any] | None = None) -> Value:
        return t.bound(t.inputs.at(owner.place, (__name__, key), fetch or partial(_field, key)))

    name = type(t.inputs.things[owner.place]).__name__
    if name == "interp1d":
        return _of_table(t, read)
    extrapolates = t.known(read("extrapolate", attrgetter("extrapolate")), "extrapolate")
    if extrapolates == "periodic" or len(arrays.shape_of(array(t, read("c")))) != (1 if name == "BSpline" else 2):
        raise NotTaken("an interpolator that is periodic or has several values")
    if name == "BSpline":
        margin = read("k", attrgetter("k"))
        function, knots, table = Known(scipy_formulas.b_spline), read("t"), [read("c"), margin]
    else:
        function, knots, table, margin = Known(scipy_formulas.polynomial), read("x"), [read("c")], t.integer(0)
    if extrapolates:
        return [function, knots, *table]
    return [Known(scipy_formulas.inside), function, knots, margin, *table]


def _of_table(t: Context, read: Read) -> list[Value]:
    def setting(name: str) -> Any:
        return t.known(read(name, attrgetter(name)), name)

    method, margin = setting("_call.__name__"), t.integer(0)
    if setting("y.ndim") != 1 or method not in (*_SIDES, "_call_spline"):
        raise NotTaken("an interp1d of this kind")
    if method in _SIDES:
        function, knots, table = Known(scipy_formulas.linear), read("x"), [read("_y"), Known(_SIDES[method])]
    else:
        knots, c = (read(name, partial(lambda name, x: _field(name, x._spline), name)) for name in "tc")
        margin = read("k", attrgetter("_spline.k"))  # type: ignore[assignment]
        function, table = Known(scipy_formulas.b_spline), [c, margin]
    if setting("_extrapolate"):
        return [function, knots, *table]
    if setting("bounds_error"):
        return [Known(scipy_formulas.inside), function, knots, margin, *table]
    fills = [
        read(name, partial(lambda name, x: np.ravel(_field(name, x))[0], name))
        for name in ("_fill_value_below", "_fill_value_above")
    ]
    return [Known(scipy_formulas.filled), function, read("x"), *fills, knots, *table]
