"""Rules 6 to 8: autograd's conventions, no NaN from what does not count, and no fast-math."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp

import undertow as ut

INF, NAN = np.inf, np.nan


def slopes(function, *x):
    return ut.grad(lambda x: np.sum(function(x)))(np.array(x, float))


# Rule 6


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (np.max, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
        (np.min, [1, 1, 3, 2], [0.5, 0.5, 0, 0]),
        (lambda x: np.max(x.reshape(2, 2), axis=1), [2, 2, 1, 0], [0.5, 0.5, 1, 0]),
        (lambda x: np.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
        (lambda x: np.minimum(0, x), [-1, 0, 1], [1, 0.5, 0]),
        (lambda x: np.fmax(x, 0) + np.fmin(x, 1), [0, 1], [1.5, 1.5]),
        (lambda x: np.maximum(x, x), [2], [1]),
        (np.abs, [-2, -0.0, 0, 2], [-1, 0, 0, 1]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
        (lambda x: np.floor(x) + np.sign(x) + np.round(x), [0, 0.5, 1], [0, 0, 0]),
    ],
)
def test_slopes_at_kinks(function, x, expected, mode):
    assert_allclose(slopes(function, *x), expected)


def test_the_complex_gradient(mode):
    assert ut.grad(lambda z: np.abs(z) ** 2)(1 + 2j) == pytest.approx(2 - 4j)
    assert ut.grad(lambda z: np.real(z * z))(1 + 2j) == pytest.approx(2 + 4j)
    assert ut.grad(lambda x: np.imag(np.exp(1j * x)))(0.5) == pytest.approx(np.cos(0.5))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(np.float16,) * 2, (np.float32,) * 2, (np.float64,) * 2, (np.complex64,) * 2, (int, float), (bool, float)],
)
def test_a_gradient_has_the_shape_and_dtype_of_its_input(dtype, expected, mode):
    def loss(x, unused):
        return np.sum(np.real(x * np.ones((2, 3, 5))))

    used, unused = ut.grad(loss, (0, 1))(np.ones((3, 1), dtype), np.ones((2, 0, 4), dtype))
    assert_array_equal(used, np.full((3, 1), 10, expected), strict=True)
    assert_array_equal(unused, np.zeros((2, 0, 4), expected), strict=True)


def test_an_unused_input_gets_zeros():
    assert_array_equal(ut.grad(lambda x: 3.0)(np.array([INF, NAN])), [0.0, 0.0], strict=True)


# Rule 7


def log_sum_exp(x):
    top = np.max(x)
    return top + np.log(np.sum(np.exp(x - top)))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: np.where(x > 0, x * np.log(x), 0), [-1, 0, 1], [0, 0, 1]),
        (lambda x: np.where(x == 0, 1, 1 / x), [0, 2], [0, -0.25]),
        (lambda x: np.where(x < 30, np.log1p(np.exp(x)), x), [0, 1000], [0.5, 1]),
        (lambda x: np.where(np.isnan(x), 0, x**2), [NAN, 3], [0, 6]),
        (lambda x: np.log(x)[1:], [0, 2], [0, 0.5]),
        (lambda x: np.max(np.log(x)), [0, 2], [0, 0.5]),
        (lambda x: np.prod(x.reshape(2, 2), axis=1)[1], [INF, NAN, 0, 3], [0, 0, 3, 0]),
        (lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, 0]),
        (lambda x: np.sqrt(np.sum(x * x)) ** 2, [0, 0], [0, 0]),
        (log_sum_exp, [-INF, 1, 1], [0, 0.5, 0.5]),
        (lambda x: np.logaddexp(x[0], x[1]), [-INF, 1], [0, 1]),
    ],
)
def test_what_does_not_count_gives_no_nan(function, x, expected, mode):
    assert_allclose(slopes(function, *x), expected, atol=1e-15)


def test_a_nan_that_counts_is_not_hidden(mode):
    assert_array_equal(slopes(np.sqrt, -1, 0, 4), [NAN, INF, 0.25])
    assert_array_equal(slopes(lambda x: x * np.array([NAN, INF]), 0, 0), [NAN, INF])


def test_a_cotangent_that_happens_to_be_zero_keeps_its_derivative(mode):
    def second(function):
        return ut.grad(ut.grad(function))(0.0)

    assert second(lambda x: np.sin(x) ** 2) == pytest.approx(2)
    assert second(lambda x: (np.exp(x) - 1) ** 2) == pytest.approx(2)
    assert second(lambda x: np.where(x > 0, np.sqrt(x), x * x)) == 2


# Rule 8

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def special_values(dtype):
    info = np.finfo(dtype)
    positive = [0, info.smallest_subnormal, info.tiny / 4, info.tiny, info.eps, 1, 100, 800, info.max, INF]
    return np.array([*positive, *(-x for x in positive), NAN], dtype)


def assert_identical(found, expected):
    found = np.asarray(found)
    assert_array_equal(found, expected, strict=True)
    assert_array_equal(np.signbit(found) & ~np.isnan(found), np.signbit(expected) & ~np.isnan(expected))


@FLOATS
def test_no_algebra_that_changes_special_values(dtype, mode):
    def results(x):
        y = x[:, None]
        exact = [x - x, x * 0, x / x, x + 0, 0 - x, (x + 1) - 1, x * 4 / 4, x / 3, np.sqrt(x) ** 2, np.abs(x)]
        return [*exact, x != x, x + y, x * y, x / y, x < y, x >= y, np.where(x < y, x, y)]

    x = special_values(dtype)
    with np.errstate(all="ignore"):
        for found, expected in zip(results(ut.asarray(x)), results(x), strict=True):
            assert_identical(found, expected)


@FLOATS
def test_extrema_and_sums_pass_on_nan_and_infinity(dtype, mode):
    def results(x):
        folds = [fold(x, axis=axis) for fold in (np.max, np.min, np.sum) for axis in (0, 1, None)]
        return [*folds, np.maximum(x, 0.5), np.minimum(0.5, x), np.argmax(x, axis=1)]

    x = np.ones((4, 37), dtype)
    x[0, 36], x[1, 3], x[2, 3], x[2, 20] = NAN, INF, -INF, INF
    with np.errstate(all="ignore"):
        for found, expected in zip(results(ut.asarray(x)), results(x), strict=True):
            assert_array_equal(np.asarray(found), expected, strict=True)


@FLOATS
@pytest.mark.parametrize("function", [np.exp, np.log, np.tanh, np.log1p, np.expm1, np.sin, np.cos])
def test_functions_are_within_four_ulp(function, dtype, mode):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    spread = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1, 4000))
    edge = np.log(float(info.max)) * rng.uniform(-1.2, 1.01, 4000)
    x = np.concatenate([special_values(dtype), spread, -spread, edge, rng.uniform(-3, 3, 4001)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.longdouble)).astype(dtype)
    found, finite = np.asarray(function(ut.asarray(x))), np.isfinite(expected)
    assert_array_equal(found[~finite], expected[~finite])
    assert_identical(found[x == 0], expected[x == 0])
    assert_array_max_ulp(found[finite], expected[finite], maxulp=4)


@pytest.mark.parametrize(
    ("shape", "axis"), [((2_000_003,), 0), ((500_001, 3), 0), ((3, 500_001), 1), ((50_000, 40), 0)]
)
def test_long_float32_sums_are_accurate_along_any_axis(shape, axis, mode):
    # Added one after another in float32, these are wrong in the fourth digit or sooner.
    x = np.full(shape, 0.1, np.float32)
    exact = x.astype(np.float64).sum(axis, keepdims=True)
    assert_allclose(np.sum(ut.asarray(x), axis, keepdims=True), exact, rtol=1e-6)
    assert_allclose(ut.grad(lambda w: np.sum(w * x))(np.ones(exact.shape, np.float32)), exact, rtol=1e-6)
