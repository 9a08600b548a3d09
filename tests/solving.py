"""How the tests of solvers judge a program: by the differences of its solution in closed form."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut

P = np.array([1.3, 0.6])


def differences(function, x, step=1e-4):
    """Of the fourth order, with the axis of `x` last."""
    pairs = [[np.subtract(function(x + k * h), function(x - k * h)) for k in (1, 2)] for h in step * np.eye(len(x))]
    return np.stack([(8 * near - far) / (12 * step) for near, far in pairs], -1)


def check(program, exact, x=P, order=1):
    value, jacobian = ut.jacobian(lambda x: (program(x),) * 2, has_aux=True)(x)[::-1]
    assert_array_equal(value, program(x))
    assert_allclose(jacobian, differences(exact, x), rtol=1e-6, atol=1e-8)
    if order > 1:
        expected = differences(lambda x: differences(exact, x, 1e-3), x, 1e-3)
        assert_allclose(ut.hessian(program)(x), expected, rtol=1e-5, atol=1e-6)
