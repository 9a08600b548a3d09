"""Functions that depend on values, under `vmap`. A loop over NumPy's results is the expected value."""

import numpy as np
import pytest

import undertow as ut

RANDOM = np.random.default_rng(0)
XS, INDICES = RANDOM.normal(size=(4, 5)), RANDOM.integers(-5, 5, (4, 7))


def assigned(x, i):
    y = x * 1
    y[i] = x[0] * np.arange(7)
    return y


def scattered(x, i):
    y = x * 1
    np.add.at(y, i, x[1])
    np.maximum.at(y, i, x[2] * np.arange(7))
    return y


def accumulated(x, i):
    total = np.ones(5)
    total += x
    return total


FUNCTIONS = {
    "index": lambda x, i: x[i] + x[i[0]] + np.outer(x, x)[1:, i[1]].sum(),
    "take": lambda x, i: np.take(x, i, mode="clip") * np.take_along_axis(x, i, 0),
    "order": lambda x, i: np.sort(x) + x[np.argsort(x)] + x[np.argmax(x)] + np.median(x) + np.quantile(x, 0.3),
    "fallback": lambda x, i: x * np.digitize(x, [0, 1]) + np.partition(x, 2)[2],
    "checked": lambda x, i: (
        np.average(x, weights=x * x) * np.nanargmax(x) + np.choose(i % 2, np.geomspace(1, x[0] ** 2, 2))
    ),
    "scans": lambda x, i: np.cumsum(x) * np.cumprod(x) + np.logaddexp.accumulate(x),
    "interp": lambda x, i: np.interp(x, np.sort(2 * x), x),
    **{function.__name__: function for function in (assigned, scattered, accumulated)},
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient(name, mode):
    function = FUNCTIONS[name]
    np.testing.assert_allclose(ut.vmap(function)(XS, INDICES), list(map(function, XS, INDICES)))
    direction = np.random.default_rng(1).normal(size=XS.shape)
    above, below = (np.sum(np.square(list(map(function, XS + h * direction, INDICES)))) for h in (1e-6, -1e-6))
    gradient = ut.grad(lambda xs: np.sum(ut.vmap(function)(xs, INDICES) ** 2))(XS)
    assert np.sum(gradient * direction) == pytest.approx((above - below) / 2e-6, rel=1e-6)


def test_an_index_is_checked_for_every_example():
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        ut.vmap(lambda x, i: x[i])(XS, np.array([0, 1, 5, 2]))
