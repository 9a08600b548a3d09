"""A smooth function has its own derivatives at the kinks that it is written with. They are derived on paper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
import undertow.autograd
import undertow.autograd.numpy as anp

LOG_2 = np.log(2)
# The value and the first three derivatives at 0.
SOFTPLUS, SIGMOID, IDENTITY = (LOG_2, 0.5, 0.25, 0), (0.5, 0.25, 0, -0.125), (0, 1, 0, 0)


def tail(z):
    return np.log1p(np.exp(-np.abs(z)))


def stable_sigmoid(z):
    decay = np.exp(-abs(z))
    return np.where(z >= 0, 1 / (1 + decay), decay / (1 + decay))


SMOOTH = {
    "clip": (lambda z: np.clip(z, 0, None) + tail(z), SOFTPLUS),
    "maximum": (lambda z: np.maximum(z, 0) + tail(z), SOFTPLUS),
    "constant first": (lambda z: np.maximum(0, z) + tail(z), SOFTPLUS),
    "minimum": (lambda z: z - np.minimum(z, 0) + tail(z), SOFTPLUS),
    "mirrored": (lambda z: z + np.fmax(-z, 0) + tail(z), SOFTPLUS),
    "halves": (lambda z: (z + np.fabs(z)) / 2 + tail(z), SOFTPLUS),
    "where": (lambda z: np.where(z > 0, z, 0) + tail(z), SOFTPLUS),
    "mask": (lambda z: z * (z >= 0) + tail(z), SOFTPLUS),
    "logaddexp": (lambda z: np.maximum(2 * z, z) + tail(2 * z - z) - z, SOFTPLUS),
    "log cosh": (lambda z: abs(z) + tail(2 * z) - LOG_2, (0, 0, 1, 0)),
    "two branches": (stable_sigmoid, SIGMOID),
    "one denominator": (lambda z: np.where(z < 0, np.exp(-abs(z)), 1) / (1 + np.exp(-abs(z))), SIGMOID),
    "no branch": (lambda z: np.exp(np.minimum(z, 0)) / (1 + np.exp(-abs(z))), SIGMOID),
    "sign": (lambda z: np.sign(z) * np.sin(abs(z)), (0, 1, 0, -1)),
    "copysign": (lambda z: np.copysign(np.sin(abs(z)), z), (0, 1, 0, -1)),
    "cos": (lambda z: np.cos(abs(z)), (1, 0, -1, 0)),
    "squares": (lambda z: np.maximum(z, 0) ** 2 + np.minimum(z, 0) ** 2, (0, 0, 2, 0)),
    "difference": (lambda z: np.maximum(z, 0) - np.maximum(-z, 0), IDENTITY),
    "Huber": (lambda z: 0.5 * (q := np.minimum(abs(z), 1)) ** 2 + abs(z) - q, (0, 0, 1, 0)),
    "guarded": (lambda z: np.where(z > 0, z, np.minimum(z, 0)), IDENTITY),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives_at_the_kink(name):
    function, (value, slope, curvature, third) = SMOOTH[name]

    def along(f):
        return lambda z: ut.jvp(f, (z,), (1.0,))[1]

    with ut.config(compile="off"):
        for zero in 0.0, -0.0:
            z = np.float64(zero)
            for first in ut.grad, along:
                assert_allclose(first(function)(z), slope, atol=1e-15)
                for second in ut.grad, along:
                    assert_allclose(second(first(function))(z), curvature, atol=1e-15)
            outer = ut.hessian(lambda z: np.exp(function(z)))(z)
            assert_allclose(outer, np.exp(value) * (curvature + slope**2), atol=1e-15)
        assert_allclose(ut.grad(ut.grad(ut.grad(function)))(z), third, atol=1e-15)


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_newton_step_of_a_logistic_regression_from_zero(is_cut, mode):
    x, y = np.random.default_rng(0).normal(size=(20, 5)), np.arange(20) % 2

    def loss(w):
        z = x @ w
        size = abs(z)
        assert not is_cut or str(size)
        return np.sum(np.clip(z, 0, None) - z * y + np.log1p(np.exp(-size)))

    assert_allclose(ut.grad(loss)(np.zeros(5)), x.T @ (0.5 - y))
    assert_allclose(ut.hessian(loss)(np.zeros(5)), x.T @ x / 4)


def test_kinks_that_stand_alone():
    assert [ut.grad(f)(0.0) for f in (abs, lambda x: np.where(x < 5, abs(x), 0), lambda x: np.clip(x, 0, 1))] == [
        0,
        0,
        0.5,
    ]
    assert undertow.autograd.grad(lambda x: anp.clip(x, 0, 1) + x.clip(-1, 0))(np.float64(0)) == 0


def test_a_bound_that_keeps_an_argument_in_its_domain_gives_no_infinity(mode):
    assert_allclose(ut.grad(lambda c: np.sum(np.arccos(np.clip(c, -1, 1))))(np.array([-1.0, 0, 1])), [0, -1, 0])
