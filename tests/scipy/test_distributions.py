"""Distributions that go through SciPy's own code, at the points where that takes a formula of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import undertow as ut
from differences import assert_two_derivatives

X = np.array([0.0, 0.25, 0.6])


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize(
    ("name", "methods", "shapes"),
    [
        ("genextreme", "logpdf sf ppf", [0]),
        ("genextreme", "logpdf sf ppf", [1e-9]),
        ("kappa4", "logpdf", [0, 0]),
        ("skewnorm", "pdf cdf ppf", [0]),
        ("pearson3", "logpdf", [0]),
        ("gennorm", "cdf", [2]),
        ("tukeylambda", "pdf", [0]),
    ],
)
def test_a_shape_of_0_and_a_point_at_the_centre(name, methods, shapes):
    def total(p):
        frozen = getattr(stats, name)(*p[:-1], loc=p[-1])
        return sum(np.sum(getattr(frozen, method)(X + 0.2 * (method == "ppf"))) for method in methods.split())

    assert_two_derivatives(total, np.array([*shapes, 0.0]), step=4e-3 if name != "gennorm" else 1e-5, tolerance=1e-4)


def test_parameters_at_the_end_of_their_range():
    x = X[1:]
    for slope, expected in [
        (lambda c: stats.genpareto.logpdf(x, c), x**2 / 2 - x),
        (lambda kappa: stats.vonmises.logpdf(x, kappa), np.cos(x)),
        (lambda b: stats.rice.pdf(x, b), 0),
        (lambda nc: stats.ncx2.logpdf(x, 3, nc), x / 6 - 0.5),
        (lambda c: stats.triang.pdf(x, c), 2 * (1 - x)),
    ]:
        assert_allclose(ut.jvp(slope, (0.0,), (1.0,))[1], expected, atol=1e-14)


def test_a_moment_about_a_location_of_0():
    # The second moment is a (a + 1) + 2 a loc + loc ** 2.
    assert_allclose(ut.hessian(lambda p: stats.gamma.moment(2, p[0], p[1]))(np.array([3.0, 0])), np.full((2, 2), 2))


@pytest.mark.parametrize("likelihood", [stats.boxcox_llf, stats.yeojohnson_llf])
def test_power_transforms_at_the_logarithm(likelihood):
    assert_two_derivatives(lambda p: likelihood(p[0], X + p[1]), np.array([0.0, 0.5]), step=1e-3)


def test_what_cannot_be_made_smooth_is_refused():
    with pytest.raises(ut.GradientError, match=r"pearson3\._cdf, where skew is within 0\.01 of 0"):
        ut.grad(lambda skew: stats.pearson3.cdf(0.3, skew))(0.0)


def test_points_outside_the_support_and_vmap():
    def total(c, x):
        return np.sum(stats.lomax.cdf(x, c))

    x, c = np.array([-1.0, 0.5]), np.array([1.0, 2.0])
    expected = np.log(1.5) * 1.5**-c
    assert_allclose(ut.grad(total)(c[0], x), expected[0])
    assert_allclose(ut.vmap(lambda c: ut.grad(total)(c, x[1:]))(c), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda p: stats.multivariate_t(X[1:], np.diag(p), 4).logpdf([0.3, 1.0]),
        lambda p: stats.gaussian_kde(X * p[0], p[1]).logpdf(X).sum() + stats.gaussian_kde(X, p[1])(p[0])[0],
        lambda p: stats.beta(*p + 1).entropy(),
    ],
    ids=["identity_scale", "kernel_estimate", "buffer_from_vectorize"],
)
def test_other_methods(function):
    assert_two_derivatives(function, np.ones(2))


class Tilted(stats.rv_continuous):
    def _pdf(self, x, k):
        return k * np.exp(k * x) / np.expm1(k)


def test_a_distribution_of_the_users_with_only_a_density():
    tilted, k, q = Tilted(a=0, b=1), 1.5, 0.3
    with ut.config(compile="off"):
        found = ut.grad(lambda k: tilted(k).ppf(q) + tilted.nnlf((k, 0, 1), X))(k)
    # The quantile is log1p(q expm1(k)) / k.
    quantile = q * np.exp(k) / (1 + q * np.expm1(k)) / k - np.log1p(q * np.expm1(k)) / k**2
    assert_allclose(found, quantile - np.sum(1 / k + X - np.exp(k) / np.expm1(k)))
