"""Whole programs give NumPy's value, and the gradient that differences of NumPy's values give."""

import numpy as np
import pytest

import undertow as ut
from programs import NAMES, build


def check(name, seed):
    plain, x = build(name, seed)
    before = x.copy()
    value, gradient = ut.value_and_grad(plain)(x)
    np.testing.assert_array_equal(x, before)
    np.testing.assert_allclose(value, plain(x), rtol=1e-10)
    for direction in np.random.default_rng(seed).normal(size=(3, *x.shape)):
        step = 1e-7 * direction
        expected = (plain(x + step) - plain(x - step)) / 2e-7
        np.testing.assert_allclose(np.sum(gradient * direction), expected, rtol=1e-4, atol=1e-7 * max(abs(value), 1))


@pytest.mark.parametrize("name", NAMES)
def test_program(name, mode):
    check(name, seed=0)


@pytest.mark.parametrize("name", NAMES)
def test_program_at_other_sizes(name):
    with ut.config(compile="off"):
        check(name, seed=1)
        check(name, seed=2)
