"""Interpolators, image filters and recursive filters in programs, against SciPy's values and differences of them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, ndimage, signal

import undertow as ut

RANDOM = np.random.default_rng(0)
X = np.cumsum(RANDOM.uniform(0.5, 1, 7))
Y, IMAGE, SIGNAL = (RANDOM.standard_normal(shape) for shape in (7, (7, 4), 24))
AROUND = np.array([X[0] - 0.3, X[2] + 0.1, X[-1] + 0.4])
MODES = "reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant"


@pytest.fixture(autouse=True)
def _interpreted():
    with ut.config(compile="off"):
        yield


def check(function, *point, tolerance=1e-6):
    """The value, and the gradient along one direction."""
    value, pull_back = ut.vjp(function, *point)
    expected = function(*point)
    assert_allclose(value, expected, rtol=1e-10, atol=1e-11, strict=True)
    random = np.random.default_rng(1)
    weights = np.where(np.isnan(expected), 0, random.standard_normal(np.shape(expected)))
    directions = [random.standard_normal(np.shape(x)) for x in point]
    above, below = (function(*(x + step * v for x, v in zip(point, directions))) for step in (1e-6, -1e-6))
    found = sum(np.sum(g * v) for g, v in zip(pull_back(weights), directions))
    assert_allclose(found, np.nansum(weights * (above - below)) / 2e-6, rtol=tolerance, atol=tolerance)


def closed(y):
    return np.append(y[:-1], y[0])


def with_integrals(curve, p):
    return np.append(curve(p), curve.integrate(-3 * p[0], 2 * p[2]))


def fitpack(curve, p):
    return np.r_[curve(p), curve.integral(p[2], p[1]), curve.get_residual()]


CURVES = {
    "previous": lambda x, y, p: interpolate.interp1d(x, y, "previous", fill_value="extrapolate")(p),
    "nearest": lambda x, y, p: interpolate.interp1d(x, y, "nearest", bounds_error=False)(p),
    "linear": lambda x, y, p: interpolate.interp1d(x, y, bounds_error=False, fill_value=(y[1], 2.0))(p),
    "cubic": lambda x, y, p: interpolate.interp1d(x[::-1], y, "cubic", fill_value="extrapolate")(p),
    "CubicSpline": lambda x, y, p: with_integrals(interpolate.CubicSpline(x, closed(y), bc_type="periodic"), p),
    "end conditions": lambda x, y, p: interpolate.CubicSpline(x, y, bc_type=("not-a-knot", (2, p[0])))(p),
    "Pchip": lambda x, y, p: interpolate.PchipInterpolator(x, y, extrapolate=False)(p),
    "plateaus": lambda x, y, p: interpolate.PchipInterpolator(x, y[0] * np.array([0, 0, 0, 1, 2, 2, 3]))(p + 1),
    "Akima": lambda x, y, p: interpolate.Akima1DInterpolator(x, y).derivative()(p),
    "descending": lambda x, y, p: interpolate.PPoly(np.stack([y[1:], y[:-1]]), x[::-1])(p),
    "roots": lambda x, y, p: interpolate.CubicHermiteSpline(x, y, y[::-1]).solve(p[0] / 9),
    "jumps": lambda x, y, p: interpolate.PPoly(np.stack([y[1:], y[:-1]]), x).roots(),
    "natural": lambda x, y, p: interpolate.make_interp_spline(x, y, bc_type=("natural", [(1, p[0])]))(p, 1),
    "periodic": lambda x, y, p: with_integrals(interpolate.make_interp_spline(x, closed(y), 2, bc_type="periodic"), p),
    "splrep": lambda x, y, p: interpolate.splev(p, interpolate.splrep(x, y, k=2), ext=1),
    "splprep": lambda x, y, p: np.stack(interpolate.splev(p / 7, interpolate.splprep([x, y], s=0, k=2)[0])),
    "interpolated": lambda x, y, p: fitpack(interpolate.InterpolatedUnivariateSpline(x, y, k=1, ext="const"), p),
    "least squares": lambda x, y, p: fitpack(interpolate.LSQUnivariateSpline(x, y, p[1:2], w=x, k=2), p),
}


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_in_its_abscissae_values_and_points(name):
    check(CURVES[name], X, Y, AROUND)


@pytest.mark.parametrize("method", ["linear", "nearest", "splinef2d"])
def test_a_grid_in_its_lines_values_points_and_fill_value(method):
    def sampled(x, values, p, fill):
        return interpolate.interpn((x, X[:4]), values, (p, p[1] - 0.2), method, False, fill)

    check(sampled, X, IMAGE, AROUND, 0.5)


def test_a_cubic_grid_has_the_value_of_scipys_iteration_and_the_derivative_of_the_equation():
    def sampled(values):
        return interpolate.RegularGridInterpolator((X, X[:4]), values, "cubic")([1.7, 2.1])[0]

    value, gradient = ut.value_and_grad(sampled)(IMAGE)
    assert_allclose(value, sampled(IMAGE), rtol=1e-12)
    along = [interpolate.CubicSpline(x, np.eye(len(x)))(p) for x, p in ((X, 1.7), (X[:4], 2.1))]
    assert_allclose(gradient, np.outer(*along), atol=1e-12)


def test_interpolators_are_mapped_and_replayed():
    curve = interpolate.interp1d(X, Y, "cubic")
    slope = interpolate.CubicSpline(X, Y).derivative()
    assert_allclose(ut.vmap(ut.grad(curve))(X[1:4] + 0.1), slope(X[1:4] + 0.1))
    mapped = ut.vmap(lambda y: interpolate.CubicSpline(X, y)(2.0))
    assert_allclose(mapped(IMAGE.T), interpolate.CubicSpline(X, IMAGE)(2.0))
    replayed = ut.jit(ut.grad(lambda p: interpolate.splev(p, interpolate.splrep(np.arange(4), np.arange(4) ** 3))))
    assert_allclose([replayed(np.float64(p)) for p in (0.5, 1.0, 2.5)], [0.75, 3, 18.75])
    with pytest.raises(ValueError, match="above the interpolation range"):
        ut.grad(curve)(X[-1] + 1)


def test_a_store_into_the_coefficients_is_seen_and_a_kept_interpolator_works_afterwards():
    spline, kept = interpolate.make_interp_spline(X, Y), []

    def loss(c):
        spline.c[:] = c
        kept.append(interpolate.InterpolatedUnivariateSpline(X, c))
        return spline(2.0)

    assert_allclose(ut.grad(loss)(Y), spline.design_matrix([2.0], spline.t, 3).toarray()[0])
    assert type(kept[0].get_coeffs()) is np.ndarray
    assert_allclose(kept[0](X), Y)


def test_a_smoothing_spline_is_refused_with_the_remedy():
    with pytest.raises(ut.GradientError, match=r"UnivariateSpline.*test_sampling\.py.*s=0"):
        ut.grad(lambda y: interpolate.UnivariateSpline(X, y)(2.0))(Y)


@pytest.mark.parametrize("mode", MODES[:5])
def test_image_filters_in_every_mode(mode):
    def filtered(image, sigma, cval):  # the Gaussian is several times as wide as the image
        blurred = ndimage.gaussian_filter1d(image, sigma, mode=mode, cval=cval)
        return ndimage.uniform_filter1d(blurred, 4, 0, mode=mode, origin=1)

    check(filtered, IMAGE, 2.3, 0.5)


@pytest.mark.parametrize("mode", MODES)
def test_resampling_in_every_mode(mode):
    order = 2 + MODES.index(mode) % 4
    line = RANDOM.standard_normal(33 if order % 2 else 4)  # a long line's filter is transposed in another way
    far = np.linspace(-2.1, 3.2, 40)[None] * len(line)
    check(lambda x, p, cval: ndimage.map_coordinates(x, p, order=order, mode=mode, cval=cval), line, far, 0.5)
    halves = np.arange(-20, 20, 0.5)[None]
    check(lambda x: ndimage.map_coordinates(x, halves, order=0, mode=mode), Y)


def test_geometric_transforms():
    check(lambda image, angle: ndimage.rotate(image, angle, order=1), IMAGE, 23.0)
    check(lambda by: ndimage.zoom(ndimage.shift(IMAGE, by, order=1), (0.7, 2.3), order=1), np.array([0.3, -1.2]))


def test_an_affine_map_rounds_coordinates_as_scipy_does():
    tenths = np.array([[0.1, 0.7, 0.3], [0.3, 0.1, 0.1]])  # many points lie halfway between two pixels
    check(lambda image: ndimage.affine_transform(image, tenths, output_shape=(12, 12), order=0), IMAGE)


def test_filters_of_a_fourier_transform():
    def filtered(image, width, by):
        blurred = ndimage.fourier_uniform(ndimage.fourier_gaussian(np.fft.rfft2(image), width, 4), width, 4)
        return np.fft.irfft2(ndimage.fourier_shift(blurred, (by, 0.2), 4))

    check(filtered, IMAGE, 0.6, 1.3)


def test_a_filter_writes_to_its_output_and_rounds_integers():
    def filtered(sigma):
        output = np.zeros(7)
        ndimage.gaussian_filter1d(Y, sigma, output=output)
        return output * ndimage.gaussian_filter1d(np.arange(7) ** 2, sigma)

    check(filtered, 0.8)


def test_a_masked_nan_in_an_image_does_not_reach_the_gradient():
    holed = np.where(np.arange(24) == 9, np.nan, SIGNAL)
    check(lambda sigma: ndimage.gaussian_filter1d(holed, sigma), 0.8)


def test_a_tiny_direction_in_the_weights_is_not_taken_for_zero():
    weights = IMAGE[:2, :2]
    tangent = ut.jvp(lambda w: ndimage.convolve(IMAGE, w), (weights,), (1e-20 * weights,))[1]
    assert_allclose(1e20 * tangent, ndimage.convolve(IMAGE, weights))


def test_filter_design_in_the_cut_off():
    check(lambda cut, x: signal.sosfiltfilt(signal.butter(2, cut, output="sos"), x), 0.3, SIGNAL)


def test_a_leading_coefficient_of_one_has_a_gradient():
    def filtered(b, a):
        return np.append(signal.filtfilt(b, a, SIGNAL), signal.lfiltic(b, a, Y[:2]))

    check(filtered, *signal.butter(2, 0.3))
