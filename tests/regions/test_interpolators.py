"""Interpolation inside compiled loops, against SciPy's values and their differences."""

from functools import partial

import numpy as np
import pytest
from scipy import interpolate

import undertow as ut
from differences import numeric_gradient
from regions.harness import compiling

KNOTS = np.array([0.0, 0.5, 1.25, 2, 3, 3.5, 5])
POINT = np.array([1.0, 0.3, -0.8, 1.7, 0.4, 2.2, -1, 0.9])  # the data, and then a factor for the places
INSIDE, BEYOND = np.array([0.2, 1.1, 2.7, 4.9, 3.6]), np.array([-0.7, 1.1, 6, 4.9])

MAKERS = {
    "interp": (lambda x, y: lambda at: np.interp(at, x, y), BEYOND),
    "linear": (interpolate.interp1d, INSIDE),
    "extrapolating": (partial(interpolate.interp1d, fill_value="extrapolate"), BEYOND),
    "filled": (lambda x, y: interpolate.interp1d(x, y, bounds_error=False, fill_value=(y[2], 3)), BEYOND),
    "cubic": (partial(interpolate.interp1d, kind="cubic"), INSIDE),
    "quadratic": (partial(interpolate.interp1d, kind="quadratic", bounds_error=False, fill_value=0), BEYOND),
    "spline": (interpolate.CubicSpline, BEYOND),
    "pchip": (partial(interpolate.PchipInterpolator, extrapolate=False), INSIDE),
    "b_spline": (partial(interpolate.make_interp_spline, k=5), BEYOND),
}


def looping(make, places, is_fixed=False):
    fixed = make(KNOTS, POINT[:-1])

    def function(p):
        table, total = fixed if is_fixed else make(KNOTS, p[:-1]), 0.0
        for n, x in enumerate(places):
            total += (n + 1) * table(x * p[-1]) + np.sum(table(places[n:] * p[-1]) ** 2)
        return total

    return function


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("name", MAKERS)
def test_a_call_runs_as_machine_code(name, is_fixed):
    function = looping(*MAKERS[name], is_fixed)
    with compiling() as outcomes:
        value, gradient = ut.value_and_grad(function)(POINT)
    assert outcomes[-1] == "ran"
    np.testing.assert_allclose(value, function(POINT), rtol=1e-11)
    np.testing.assert_allclose(gradient, numeric_gradient(function, POINT), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", MAKERS)
def test_the_slope_on_a_knot_does_not_depend_on_what_is_compiled(name):
    function, point = looping(MAKERS[name][0], KNOTS), np.append(POINT[:-1], 1)
    with ut.config(loops="off"):
        recorded = ut.grad(function)(point)
    with compiling() as outcomes:
        value, gradient = ut.value_and_grad(function)(point)
    assert outcomes[-1] == "ran"
    np.testing.assert_allclose(value, function(point), rtol=1e-11)
    np.testing.assert_allclose(gradient, recorded, rtol=1e-9)


@pytest.mark.parametrize("kind", ["linear", "cubic"])
def test_a_place_out_of_bounds_raises_scipys_error(kind):
    with compiling(), pytest.raises(ValueError, match="above the interpolation range"):
        ut.grad(looping(partial(interpolate.interp1d, kind=kind), np.array([1.0, 6])))(POINT)


@pytest.mark.parametrize(
    "make",
    [
        partial(interpolate.interp1d, kind="nearest", fill_value="extrapolate"),
        partial(interpolate.CubicSpline, extrapolate="periodic"),
        lambda x, y: interpolate.PPoly(y[:6] * np.ones((2, 1)), x[::-1]),
    ],
)
def test_another_kind_is_left_to_the_recorder(make):
    function = looping(make, BEYOND)
    with compiling() as outcomes:
        gradient = ut.grad(function)(POINT)
    assert outcomes[-1] != "ran"
    np.testing.assert_allclose(gradient, numeric_gradient(function, POINT), rtol=1e-5, atol=1e-6)
