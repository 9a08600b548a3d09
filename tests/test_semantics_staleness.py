"""Rule 5: nothing goes stale. Whatever may differ between two calls is an input of the cached code, or in its key."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
import undertow.numpy as unp

X = np.arange(1.0, 9.0)
RATE = 1.0


@pytest.mark.parametrize("kind", [float, int, bool, np.float32, np.int64, np.array])
def test_numbers(kind, mode):
    gradient = ut.grad(lambda x, c: np.sum(c * x * x + x / (c + 2) - np.maximum(x, 4.5 * c)))
    for c in map(kind, (1, 0, 2, -1, 1)):
        assert_allclose(gradient(X, c), 2 * c * X + 1 / np.float64(c + 2) - (4.5 * c < X))


def test_numbers_that_compare_equal_or_unequal_to_themselves(mode):
    x = ut.asarray(X)
    with np.errstate(all="ignore"):
        for c in (0.0, -0.0, np.nan, np.inf, 0.0):
            assert_array_equal(x / c, X / c)
    integers = ut.asarray([1, 2])
    assert [(integers * one).dtype for one in (1, 1.0, 1 + 0j, 1)] == [np.int64, np.float64, np.complex128, np.int64]


def test_exponents(mode):
    gradient = ut.grad(lambda x, p: np.sum(x**p))
    for p in (2, 3, 0.5, 2.5, -1, 0, 1, 7, 2):
        assert_allclose(gradient(X, p), p * X ** (p - 1))


def test_globals_and_closures(mode, monkeypatch):
    weights = np.ones(8)
    gradient = ut.grad(lambda x: np.sum(RATE * weights * x))
    for rate in (1.0, 2.0, 5.0):
        monkeypatch.setattr(sys.modules[__name__], "RATE", rate)
        weights[3] = -rate
        assert_array_equal(gradient(X), rate * weights)


def test_indices_and_slices(mode):
    gradient = ut.grad(lambda x, index: np.sum(x[index] ** 2))
    slices = [slice(0, 2), slice(3, 5), slice(1, 6), slice(1, 6, 2), slice(6, 1, -2), slice(4, 4), slice(7, None)]
    for index in [0, 5, -1, *slices, [0, 1], [6, 2], X > 6, X > 2, X < 3]:
        expected = np.zeros(8)
        expected[index] = 2 * X[index]
        assert_array_equal(gradient(X, index), expected)


def test_stored_values_bounds_and_fills(mode):
    def program(xp, x, at, c):
        y = xp.full(8, c) + xp.arange(c, c + 8) + xp.clip(x, c, c + 2) + xp.where(x > c, c, x) + xp.roll(x, at)
        y[at] = c
        return y

    for at, c in [(0, 1.0), (3, 2.5), (7, -4.0)]:
        assert_allclose(program(unp, ut.asarray(X), at, c), program(np, X, at, c))


def test_sizes(mode):
    def loss(x):
        return np.sum(np.mean(x, axis=0) ** 2) + np.concatenate([x, 2 * x])[-1, -1] + x.reshape(-1)[::-1][0]

    # Lengths that start out equal must not be taken for one.
    for shape in [(3, 3), (4, 4), (2, 5), (17, 2), (1, 5), (3, 3)]:
        x = np.random.default_rng(0).standard_normal(shape)
        expected = np.broadcast_to(2 * x.mean(axis=0) / shape[0], shape).copy()
        expected[-1, -1] += 3
        assert_allclose(ut.grad(loss)(x), expected)


def test_which_operands_are_the_same_array(mode):
    def combine(a, b):
        return a * b - a

    a, b = ut.asarray(X), ut.asarray(X + 1)
    for first, second in [(a, a), (a, b), (b, a), (b, b)]:
        assert_array_equal(combine(first, second), combine(np.asarray(first), np.asarray(second)))


def test_which_results_are_kept_and_which_arguments_are_differentiated(mode):
    def results(a, b):
        return a * b, a + b, a - b

    a, b = ut.asarray(X), ut.asarray(2 * X)
    for kept in (0, 1, 2, 0):
        assert_array_equal(results(a, b)[kept], results(X, 2 * X)[kept])
    for argnum, expected in [(0, 2 * X), (1, X), (0, 2 * X)]:
        assert_array_equal(ut.grad(lambda a, b: np.sum(results(a, b)[0]), argnum)(a, b), expected)
