"""Special functions in their tails and at their awkward points, against mpmath or a derivation."""

import pickle
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from undertow.scipy import special, stats


def partial(function, orders):
    """An elementwise partial derivative, of one order for each argument."""
    for position, order in enumerate(orders):
        for _ in range(order):
            function = ut.grad(lambda *xs, inner=function: np.sum(inner(*xs)), position)
    return function


def assert_derivatives(function, reference, points, all_orders, rtol, digits=30):
    columns = np.array(points, float).reshape(len(points), -1).T
    for orders in all_orders:
        with mpmath.workdps(digits):
            expected = [float(mpmath.diff(reference, tuple(map(mpmath.mpf, point)), orders)) for point in columns.T]
        with ut.config(compile="off"):
            assert_allclose(partial(function, orders)(*columns), expected, rtol, atol=1e-300, err_msg=str(orders))


def test_scipy_is_imported_only_by_its_user_and_its_ufuncs_then_dispatch():
    program = """
import sys, undertow as ut
assert "scipy" not in sys.modules and "opt_einsum" not in sys.modules
from scipy.special import expit
assert ut.grad(expit)(0.0) == 0.25
assert "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_incomplete_gamma():
    orders = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2), (3, 0)]
    near_the_left = [(0.01, 0.3), (1, 1e-8), (2, 2.999), (2, 3), (1, 2), (30, 2), (400, 390), (5000, 5100)]
    assert_derivatives(
        sp.gammainc, lambda a, x: mpmath.gammainc(a, 0, x, regularized=True), near_the_left, orders, rtol=1e-9
    )
    assert_derivatives(
        sp.gammaincc, lambda a, x: mpmath.gammainc(a, x, regularized=True), [(0.05, 9), (3.5, 300)], orders, rtol=1e-11
    )


def test_incomplete_beta():
    orders = [
        (1, 0, 0),
        (0, 1, 0),
        (0, 0, 1),
        (2, 0, 0),
        (0, 2, 0),
        (0, 0, 2),
        (1, 1, 0),
        (1, 0, 1),
        (0, 1, 1),
        (2, 1, 1),
    ]
    points = [(0.02, 0.5, 0.3), (2, 3, 0.42), (2, 3, 0.43), (1.5, 1, 1e-9), (4, 0.1, 0.999), (300, 200, 0.58)]
    assert_derivatives(sp.betainc, lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True), points, orders, 1e-9)


def test_incomplete_functions_are_flat_in_their_parameters_at_the_ends():
    assert_array_equal(partial(sp.gammainc, (1, 0))(np.full(2, 2.5), np.array([0, np.inf])), 0)
    assert_array_equal(partial(sp.gammainc, (0, 1))(np.array([1, 2.5, 2.5]), np.array([0, 0, np.inf])), [1, 0, 0])
    assert_array_equal(partial(sp.betainc, (1, 1, 0))(np.full(2, 2.5), np.full(2, 0.5), np.array([0.0, 1.0])), 0)
    assert np.isnan(partial(sp.gammainc, (1, 0))(-1.0, 1.0))


def test_student_distribution_function_near_its_centre():
    def reference(df, t):
        return 0.5 + t * mpmath.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mpmath.sqrt(df) / mpmath.beta(df / 2, 0.5)

    points = [(3, 0), (3, 1e-9), (0.7, -2), (40, -6)]
    assert_derivatives(sp.stdtr, reference, points, [(1, 0), (0, 1), (2, 0), (1, 1)], rtol=1e-10)


@pytest.mark.parametrize(
    ("function", "reference", "points"),
    [
        (sp.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), [-1e6, -300, -20.001, -19.999, 0, 8]),
        (sp.erfcx, lambda x: mpmath.exp(x * x) * mpmath.erfc(x), [-5, 0, 14.1, 14.2, 1e5]),
        (sp.dawsn, lambda x: x * mpmath.hyp1f1(1, 1.5, -x * x), [-1e7, 0.3, 13.9, 14.1, 300]),
        (sp.expit, lambda x: 1 / (1 + mpmath.exp(-x)), [-600, -1, 0.5, 40]),
        (sp.log_expit, lambda x: -mpmath.log1p(mpmath.exp(-x)), [-40, 0, 600]),
        (sp.rgamma, mpmath.rgamma, [-3, -1, 0, 0.49, 0.5, 6]),
        (sp.exprel, lambda x: mpmath.hyp1f1(1, 2, x), [0, 1e-9, 0.499, 0.5, -30]),
    ],
    ids=lambda thing: thing.__name__ if isinstance(thing, np.ufunc) else "",
)
def test_two_derivatives_in_the_tails(function, reference, points):
    assert_derivatives(function, reference, points, [(1,), (2,)], rtol=1e-10, digits=60)


def test_beta_where_it_is_zero_and_beside_a_pole():
    points = [(-0.5, 0.5), (-1.5, 0.5), (-2.25, -0.75), (-200.5, 100.5), (-1.5, 0.501), (-0.999, 1e-5), (2, 3)]
    assert_derivatives(sp.beta, mpmath.beta, points, [(1, 0), (0, 1), (2, 0)], rtol=1e-9, digits=50)


def test_log_beta_of_arguments_far_apart_in_size():
    points = [(1e12, 0.5), (3.0, 1e-10), (1e4, 70.0), (1e4, 90.0)]
    orders = [(1, 0), (0, 1), (2, 0), (1, 1)]
    assert_derivatives(sp.betaln, lambda a, b: mpmath.log(mpmath.beta(a, b)), points, orders, rtol=1e-12, digits=60)


def test_the_far_wing_of_a_voigt_profile():
    def reference(x, y):
        z = mpmath.mpc(x, y)
        return (mpmath.exp(-z * z) * mpmath.erfc(-1j * z)).real

    points = [(1e5, 2.0), (14.5, 0.5), (0.5, 20.0), (30.0, -1.0), (2.0, -1.0)]
    assert_derivatives(lambda x, y: sp.wofz(x + 1j * y).real, reference, points, [(1, 0), (0, 1), (2, 0)], 1e-10, 60)


@pytest.mark.parametrize(
    ("function", "points"),
    [(sp.i0e, [1e3, 1e4]), (sp.dawsn, [10, 1e3]), (sp.log_ndtr, [-1e4, -19, -5, 3]), (sp.erfcx, [3.9, 4.1, 13])],
    ids=["i0e", "dawsn", "log_ndtr", "erfcx"],
)
def test_single_precision_derivatives_agree_with_double(function, points):
    x = np.array(points, np.float32)
    with ut.config(compile="off"):
        for orders in (1,), (2,):
            found = partial(function, orders)(x)
            assert found.dtype == np.float32
            assert_allclose(found, partial(function, orders)(x.astype(float)), rtol=2e-4)


FIRST_TWO = [(1,), (2,)]
IN_BOTH = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]


def test_elliptic_integrals_at_a_parameter_of_0_and_near_their_limits():
    assert_derivatives(sp.ellipk, mpmath.ellipk, [0, 1e-9, -1e8, 1 - 1e-9], [*FIRST_TWO, (3,)], 1e-12)
    assert_derivatives(sp.ellipeinc, mpmath.ellipe, [(np.pi / 2 - 1e-9, 0), (-7, 0.999), (1e-5, -3)], IN_BOTH, 1e-6)
    assert_allclose(partial(sp.ellipe, (1,))(np.array([0.0, 1.0])), [-np.pi / 8, -np.inf])


def test_jacobis_functions_at_the_ends_of_their_parameter():
    u, m = np.full(2, 1.3), np.array([0.0, 1.0])
    sin, cos, sinh, cosh = np.sin(1.3), np.cos(1.3), np.sinh(1.3), np.cosh(1.3)
    expected = [-(1.3 - sin * cos) * cos / 4, -(sinh * cosh - 1.3) / cosh**2 / 4]  # DLMF 22.10.4 and 22.10.7
    assert_allclose(partial(lambda u, m: sp.ellipj(u, m)[0], (0, 1))(u, m), expected)


def test_legendre_functions_at_the_poles():
    ends = np.array([-1.0, 1.0])
    assert_allclose(partial(lambda x: sp.eval_legendre(80, x), (1,))(ends), ends * 80 * 81 / 2)
    assert_allclose(partial(sp.legendre(3), (2,))(ends), 15 * ends)
    for order, expected in (1, [-30, -30]), (2, [90, -90]), (3, [-90, -90]):  # 15 x (1 - x ** 2)
        assert_allclose(partial(lambda x: sp.lpmv(2, 3, x), (order,))(ends), expected)
    assert_array_equal(partial(lambda x: sp.lpmv(1, 1, x), (1,))(ends), ends * np.inf)
    if hasattr(sp, "sph_harm_y"):  # -sqrt(3 / 8 pi) sin(polar)
        slopes = partial(lambda polar: sp.sph_harm_y(1, 1, polar, 0.0).real, (1,))(np.array([0, np.pi]))
        assert_allclose(slopes, ends * np.sqrt(3 / 8 / np.pi))


def test_a_polynomial_object_in_its_parameter():
    # It is (x ** 2 - 2 (a + 2) x + (a + 1) (a + 2)) / 2. Building it makes and drops many inner functions.
    assert_allclose(ut.grad(lambda p: sp.genlaguerre(2, p[0])(p[1]))(np.array([0.5, 0.3])), [1.7, -2.2])


def test_spherical_bessel_functions_at_0():
    for order, expected in (1, [0, 1 / 3, 0]), (2, [-1 / 3, 0, 2 / 15]):
        assert_allclose(partial(lambda z: sp.spherical_jn(np.arange(3), z), (order,))(np.zeros(3)), expected)


def test_derivatives_in_an_order_or_a_parameter():
    assert_derivatives(sp.kv, mpmath.besselk, [(0.3, 1e-8), (-40.5, 3), (2.5, 300)], IN_BOTH, 1e-11)
    assert_derivatives(sp.iv, mpmath.besseli, [(0.3, 1e-8), (2.5, 100)], IN_BOTH, 1e-11)
    assert_derivatives(sp.zeta, mpmath.zeta, [(1.001, 0.2), (12, 3)], IN_BOTH, 1e-11)
    orders = [(1, 0, 0, 0), (0, 1, 1, 0), (1, 0, 0, 1)]
    assert_derivatives(sp.hyp2f1, mpmath.hyp2f1, [(0, 1.2, 2.5, 0.5), (-2.5, 3.1, 0.4, -2)], orders, 1e-10)


def test_a_series_that_cancels_or_diverges_gives_nan():
    assert np.isnan(ut.grad(sp.hyp0f1)(1.5, -400.0))
    assert np.isnan(ut.grad(sp.hyp2f1)(0.5, 0.5, 3.0, 1.0))


def test_a_voigt_profile_with_no_gaussian_part():
    # A narrow Gaussian adds sigma ** 2 / 2 times the curvature of the Lorentzian.
    assert_allclose(partial(sp.voigt_profile, (0, 2, 0))(np.ones(2), np.array([0, 1e-3]), 1.0), 0.5 / np.pi, 1e-4)


def test_xlogy_at_a_zero_factor(mode):
    by_x, by_y = ut.grad(lambda x, y: sp.xlogy(x, y).sum(), (0, 1))(np.zeros(2), np.array([np.e, 0]))
    assert_array_equal(by_x, [1, -np.inf])
    assert_array_equal(by_y, 0)
    assert partial(sp.xlogy, (1, 1))(0.0, 4.0) == 0.25


def test_logsumexp_keeps_small_terms_and_ignores_absent_ones(mode):
    x = np.array([[0, -50, -np.inf], [-np.inf, -np.inf, -np.inf]])
    assert_allclose(special.logsumexp(ut.asarray(x), 1), [np.exp(-50), -np.inf], rtol=1e-14)
    assert_allclose(ut.grad(lambda x: special.logsumexp(x, 1).sum())(x), [[1, np.exp(-50), 0], [0, 0, 0]], rtol=1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda v: sp.jv(v, 1.0),
        lambda n: special.polygamma(n, 1.0),
        lambda x: abs(sp.gamma(x + 1j)),
        sp.spence,
        lambda a: sp.roots_jacobi(2, a, 2.0)[0][0],
    ],
    ids=["order", "polygamma", "complex", "unknown", "special_nodes"],
)
def test_what_has_no_rule_raises(function):
    with pytest.raises(ut.GradientError, match="no gradient rule"):
        ut.grad(function)(2.0)


def test_points_outside_the_support_add_nothing_to_a_gradient(mode):
    times = np.array([-1.0, 0.0, 2.0, np.inf])
    # Only t = 2 counts: d/ds (1 - exp(-(t/s)^c)) = -c (t/s)^c exp(-(t/s)^c) / s, and the slope in c is 0 at t = s.
    gradient = ut.grad(lambda p: stats.weibull_min.cdf(times, p[0], scale=p[1]).sum())(np.array([0.5, 2.0]))
    assert_allclose(gradient, [0, -0.25 / np.e], atol=1e-16)
    assert_array_equal(stats.gamma.logpdf(ut.asarray([-np.inf, np.inf]), 2.0), -np.inf)


def test_the_hazard_of_the_normal_far_out():
    assert ut.grad(stats.norm.logsf)(1e4) == pytest.approx(-(1e4 + 1e-4), rel=1e-14)


def test_without_arrays_the_distributions_are_scipys():
    assert type(stats.norm.logpdf(np.zeros(2))) is np.ndarray
    assert stats.gamma(3.0, scale=2.0).mean() == 6
    assert stats.norm.rvs(size=3, random_state=0).shape == (3,)


def test_a_density_that_vanishes_at_an_edge_keeps_its_slope():
    assert ut.grad(lambda p: stats.bernoulli.pmf(1, p))(0.0) == 1
    assert ut.grad(lambda p: stats.binom.pmf(2, 3, p))(1.0) == pytest.approx(-3)  # 3 p^2 (1 - p)
    assert ut.grad(lambda mu: stats.poisson.pmf(1, mu))(0.0) == 1
    assert ut.grad(lambda p: stats.geom.cdf(1, p))(1.0) == pytest.approx(1)
    assert ut.grad(lambda x: stats.gamma.pdf(x, 2.0))(0.0) == 1


def test_a_parameter_out_of_range_gives_nan_for_the_gradient_too():
    assert np.isnan(ut.value_and_grad(lambda scale: stats.norm.logpdf(1.0, 0.5, scale))(-1.0)).all()


def test_student_with_infinitely_many_degrees_of_freedom_is_normal():
    for name in "logpdf", "logcdf", "ppf":
        found = ut.value_and_grad(getattr(stats.t, name))(0.3, np.inf)
        assert_allclose(found, ut.value_and_grad(getattr(stats.norm, name))(0.3))


def test_functions_and_distributions_can_be_pickled():
    function, method, frozen = pickle.loads(pickle.dumps((special.logsumexp, stats.t.cdf, stats.norm(1.0))))
    assert (function, method, frozen.cdf(1.0)) == (special.logsumexp, stats.t.cdf, 0.5)


def test_a_frozen_distribution_takes_scipys_keywords():
    gradient = ut.grad(lambda mean: stats.multivariate_normal(mean=mean, seed=1).logpdf(x=[1.0, 2.0]))(np.zeros(2))
    assert_allclose(gradient, [1, 2])
