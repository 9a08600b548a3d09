import numpy as np
import pytest

import undertow as ut


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_values_and_gradients(axis):
    def stacked(x):
        return np.stack([x * n for n in range(70)], axis)

    x = np.arange(6.0).reshape(2, 3)
    with ut.config(compile="off"):
        result, pullback = ut.vjp(stacked, x)
        np.testing.assert_array_equal(result, stacked(x), strict=True)
        np.testing.assert_allclose(pullback(result)[0], x * sum(n * n for n in range(70)))
        np.testing.assert_array_equal(ut.vmap(stacked)(x), [stacked(row) for row in x])


def test_a_new_number_of_parts_soon_compiles_nothing():
    slope = ut.grad(lambda x, count: np.sum(np.stack([x] * count)))
    with ut.config(compile="now"):
        for count in 75, 87, 99:
            slope(np.ones(3), count)
        before = ut.stats().compiles
        np.testing.assert_array_equal(slope(np.ones(3), 123), [123] * 3)
    assert ut.stats().compiles == before


def test_the_gradient_of_a_concatenation_of_thousands_of_parts():
    weights = np.arange(9000.0)
    with ut.config(compile="off"):
        gradient = ut.grad(lambda x: np.concatenate([x * 2] * 3000) @ weights)(np.ones(3))
    np.testing.assert_array_equal(gradient, 2 * weights.reshape(-1, 3).sum(0))
