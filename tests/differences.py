"""An oracle for gradients that runs nothing of Undertow's."""

import numpy as np

import undertow as ut


def numeric_gradient(function, x, step=1e-6):
    """Central differences of a scalar function of a float64 ndarray."""
    gradient = np.zeros(x.shape)
    for position in np.ndindex(x.shape):
        above, below = x.copy(), x.copy()
        above[position] += step
        below[position] -= step
        gradient[position] = (function(above) - function(below)) / (2 * step)
    return gradient


def assert_two_derivatives(function, x, step=1e-4, tolerance=1e-6):
    """The value, the gradient, and the Hessian along one direction, against the plain function's differences."""
    first, second = np.random.default_rng(0).uniform(-1, 1, (2, *x.shape))

    def along(f, direction):
        return lambda y: (f(y + step * direction) - f(y - step * direction)) / (2 * step)

    with ut.config(compile="off"):
        value, gradient = ut.value_and_grad(function)(x)
        product = ut.hvp(function, (x,), (second,))
    np.testing.assert_allclose(value, function(x), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(np.sum(gradient * first), along(function, first)(x), tolerance, tolerance)
    expected = along(along(function, first), second)(x)
    np.testing.assert_allclose(np.sum(product * first), expected, 10 * tolerance, 10 * tolerance)
