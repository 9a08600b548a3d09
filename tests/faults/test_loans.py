"""Large ndarrays that a gradient uses where they lie: writes to them, their order, and failures while they are lent."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut

LARGE = (1 << 17) + 1


def test_an_array_on_loan_may_be_the_target_of_an_in_place_operator(mode):
    other = np.ones(LARGE)

    def loss(w):
        total = np.full(LARGE, 3.0)
        first = np.mean(w * w * total * other)
        total += w
        return first + np.mean(total * total)

    assert ut.value_and_grad(loss)(2.0) == pytest.approx((3 * 4 + 25, 6 * 2 + 10))


def test_a_constant_may_be_added_to_an_array_on_loan(mode):
    data = np.ones(LARGE)

    def loss(w, buffer):
        total = 0.0
        for _ in range(3):
            total = total + np.mean(w * w * buffer)
            buffer += ut.stop_gradient(w)
        return total

    assert ut.grad(loss)(2.0, data) == pytest.approx(2 * 2 * (1 + 3 + 5))
    assert_array_equal(data, 7)
    assert data.flags.writeable


def test_an_array_on_loan_that_has_two_names_may_be_added_to():
    def loss(w):
        total = alias = np.ones(LARGE)
        first = np.sum(w * total)
        total += w
        return first + np.sum(alias)

    assert ut.value_and_grad(loss)(1.0) == (3 * LARGE, 2 * LARGE)


@pytest.mark.parametrize("turn", [np.transpose, np.asfortranarray])
def test_an_array_in_fortran_order_is_not_copied(turn, mode):
    rng = np.random.default_rng(0)
    matrix, w = turn(rng.standard_normal((600, 600))), rng.standard_normal(600)
    gradient = ut.grad(lambda w: np.sum((matrix @ w) ** 2))
    gradient(w)
    tracemalloc.start()
    found = gradient(w)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(found, 2 * matrix.T @ (matrix @ w))
    assert peak < matrix.nbytes / 2
    assert matrix.flags.writeable


def test_an_array_in_fortran_order_is_seen_as_it_was(mode):
    data, kept = np.asfortranarray(np.arange(60.0**3).reshape(30, 60, 120)), []
    before = data.copy()

    def loss(x):
        kept.extend([x, x[0, 0, 0] * data])
        total = np.sum(x * data)
        data[0] = 1
        return total

    gradient = ut.grad(loss)(data)
    data[...] = -1
    assert_array_equal(gradient, before)
    assert_array_equal(kept[0], before)
    assert_array_equal(kept[1], 0)
