"""Eigenvectors and singular vectors at and near ties: a derivative is right or NaN, and NaN only where it has to be."""

import warnings

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut

RANDOM = np.random.default_rng(0)
WEIGHTS, DIRECTION = RANDOM.normal(size=(2, 4, 4))
ROTATION = np.linalg.qr(RANDOM.normal(size=(4, 4))).Q
CORNER = np.eye(4, k=1) * [0, 1, 0, 0]


@pytest.fixture(autouse=True)
def interpreted():
    with ut.config(compile="off"):
        yield


def by_eigh(f, a):
    w, v = np.linalg.eigh((a + a.conj().T) / 2)
    return v * f(w) @ v.conj().T


def by_eig(f, a):
    w, v = np.linalg.eig(a)
    return (v * f(w) @ np.linalg.inv(v)).real


def by_svd(f, a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return u * f(s) @ vh


def divided_differences(f, xs, ys, sign=1):
    def quotient(x, y):
        return mpmath.diff(f, x) if x == sign * y else (f(x) - sign * f(y)) / (x - sign * y)

    with mpmath.workdps(50):
        return np.array([[float(quotient(mpmath.mpf(x), mpmath.mpf(y))) for x in xs] for y in ys])


def exact_gradient(route, f, w, basis, weights):
    """Of `sum(route(f, a) * weights)`, by the formula of Daleckii and Krein."""
    turned = basis.T @ weights @ basis
    odd = {by_eigh: 0, by_eig: divided_differences(f, w, w), by_svd: divided_differences(f, w, w, -1)}[route]
    return basis @ (divided_differences(f, w, w) * (turned + turned.T) + odd * (turned - turned.T)) @ basis.T / 2


@pytest.mark.parametrize("route", [by_eigh, by_eig, by_svd])
@pytest.mark.parametrize(
    ("f", "reference", "tie"),
    [
        (np.log, mpmath.log, 1.0),
        (np.sqrt, mpmath.sqrt, 1.0),
        (lambda w: np.sqrt(w) - 1, lambda w: mpmath.sqrt(w) - 1, 1.0),
        (lambda w: np.log(1 + w), mpmath.log1p, 0.0),
    ],
    ids=["zero at the tie", "not zero", "cancelling", "cancelling at 0"],
)
def test_a_function_of_a_matrix_is_right_or_nan(route, f, reference, tie):
    cases = (np.eye(4), CORNER), (np.eye(4), CORNER - CORNER.T), (np.eye(4), np.ones((4, 4))), (ROTATION, WEIGHTS)
    for basis, weights in cases:

        def loss(a, weights=weights):
            return np.sum(route(f, a) * weights)

        for gap in 0, 2.3e-16, 1e-14, 1e-12, 1e-7:
            w = np.array([tie, tie + gap, 2, 3])
            a, exact = basis * w @ basis.T, exact_gradient(route, reference, w, basis, weights)
            gradient, (_, tangent) = ut.grad(loss)(a), ut.jvp(loss, (a,), (DIRECTION,))
            if gap == 1e-7 or not np.isnan(gradient).any():
                assert_allclose(gradient, exact, atol=1e-5, err_msg=str(gap))
            if gap == 1e-7 or not np.isnan(tangent):
                assert_allclose(tangent, np.sum(exact * DIRECTION), atol=1e-5, err_msg=str(gap))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_element_with_no_slope_in_values_or_vectors_is_nan(dtype):
    for compile in "off", "now":
        with ut.config(compile=compile):
            assert np.isnan(ut.grad(lambda a: by_eigh(np.log, a)[0, 1])(np.eye(2, dtype=dtype))).any()
    assert np.isnan(ut.grad(lambda a: by_eigh(np.log, a)[0, 1].imag)(np.eye(2, dtype=dtype) + 0j)).any()
    assert np.isnan(ut.grad(lambda a: by_svd(np.sin, a)[2, 1])(np.eye(3, 2, dtype=dtype) * dtype([1, 0]))).any()
    stack = np.array([np.eye(2), np.diag([1, np.e])], dtype)
    tied, apart = ut.vmap(ut.grad(lambda a: by_eigh(np.log, a)[0, 1]))(stack)
    assert np.isnan(tied).any()
    assert_allclose(apart, (1 - np.eye(2)) / 2 / (np.e - 1), rtol=1e-6)


def test_the_vectors_of_a_tie_are_numpys_to_rounding():
    assert_array_equal(np.linalg.eigh(ut.asarray(np.eye(3))).eigenvectors, np.eye(3))
    assert_allclose(ut.vjp(lambda a: np.linalg.eigh(a).eigenvectors, np.eye(3))[0], np.eye(3), atol=1e-14)


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-12, 1e-9, 1e-7, 1e-3])
def test_a_second_derivative_near_a_tie_is_right_or_nan(gap):
    def curvature(function):
        return ut.hvp(
            lambda a: np.sum(function(a) * WEIGHTS), (ROTATION * [1, 1 + gap, 2, 3] @ ROTATION.T,), (DIRECTION,)
        )

    found = curvature(lambda a: by_eigh(np.reciprocal, a))
    if gap == 1e-3 or not np.isnan(found).any():
        assert_allclose(found, curvature(lambda a: np.linalg.inv((a + a.T) / 2)), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_principal_components_beside_a_null_space(dtype):
    x, direction = np.random.default_rng(1).normal(size=(2, 3, 12))

    def leading(x):
        w, v = np.linalg.eigh(x.T @ x)
        return w[-1] * v[0, -1] ** 2

    def explained(x):
        w, v = np.linalg.eigh(x.T @ x)
        return w[-1] / w.sum() * v[0, -1] ** 2

    def filtered(x):
        return by_svd(lambda s: s / (s * s + 1), (x.T @ x)[:, :7])[2, 5]

    for loss in leading, explained, filtered:
        expected = (loss(x + 1e-6 * direction) - loss(x - 1e-6 * direction)) / 2e-6
        assert_allclose(np.sum(ut.grad(loss)(x.astype(dtype)) * direction), expected, rtol=1e-3)
        if loss is leading:
            assert_allclose(ut.jvp(loss, (x.astype(dtype),), (direction.astype(dtype),))[1], expected, rtol=1e-3)


def test_a_gradient_that_vanishes_at_an_optimum_is_not_taken_for_noise():
    data = np.random.default_rng(2).normal(size=(50, 4))

    def deviance(covariance):
        w, v = np.linalg.eigh(covariance)
        return 50 * np.log(w).sum() + np.sum((data @ v) ** 2 / w)

    assert_allclose(ut.grad(deviance)(data.T @ data / 50), 0, atol=1e-11)


def test_whitening_in_single_precision_is_not_refused():
    x, weights = np.random.default_rng(3).normal(size=(2, 128, 64)) * np.geomspace(1, 1e-2, 64)

    def loss(x):
        return np.sum(x @ by_eigh(lambda w: (w + 1e-5) ** -0.5, x.T @ x / 128) * weights.astype(x.dtype))

    exact = ut.grad(loss)(x)
    assert_allclose(ut.grad(loss)(x.astype(np.float32)), exact, atol=1e-3 * abs(exact).max())


@pytest.mark.parametrize("n", [2, 3, 4, 6, 10])
def test_a_matrix_within_rounding_of_a_defective_one(n):
    basis = np.random.default_rng(n).normal(size=(n, n))
    a = basis @ (np.eye(n) + np.eye(n, k=1)) @ np.linalg.inv(basis)
    for loss, exact in (
        (lambda a: np.linalg.eigvals(a).prod().real, np.linalg.inv(a).T),
        (lambda a: by_eig(np.square, a).sum(), a.sum(0)[:, None] + a.sum(1)),
    ):
        gradient = ut.grad(loss)(a)
        assert np.isnan(gradient).all() or np.allclose(gradient, exact, atol=1e-4 * abs(exact).max())


def test_a_replayed_call_notices_a_tie():
    gradient = ut.jit(ut.grad(lambda a: by_eigh(np.log, a)[0, 1]))
    for _ in range(3):
        assert_allclose(gradient(np.diag([1, np.e]))[0, 1], 0.5 / (np.e - 1))
    with warnings.catch_warnings(action="ignore"):
        assert np.isnan(gradient(np.eye(2))).any()
