"""What the tests of sparse matrices and of their solvers share. SciPy, run with no transform, is the oracle."""

import warnings

import numpy as np
import scipy.sparse as sp

import undertow as ut
from differences import numeric_gradient


def flattened(result):
    """Dense and sparse results as one real vector."""
    parts = result if isinstance(result, tuple | list) else [result]
    parts = [np.asarray(part.toarray() if sp.issparse(part) else part).ravel() for part in parts]
    whole = np.concatenate(parts)
    return np.concatenate([whole.real, whole.imag]) if np.iscomplexobj(whole) else whole


def described(result):
    parts = result if isinstance(result, tuple | list) else [result]
    return [(type(x), np.shape(x), x.dtype, x.nnz if sp.issparse(x) else None) for x in parts]


def check(function, x, order=1, tolerance=1e-6):
    """The results' values, classes and structure, the warnings, and the derivatives."""
    x, seen = np.asarray(x, float), []

    def loss(x):
        result = function(x)
        seen.append(described(result))
        y = flattened(result)
        return np.sum(np.cos(np.arange(y.size)) * (y + 0.1 * y * y))

    with ut.config(compile="off"), warnings.catch_warnings(record=True, action="always") as caught:
        expected = loss(x.copy())
        expected_warnings = {each.category for each in caught}
        caught.clear()
        value, gradient = ut.value_and_grad(loss)(x)
        assert {each.category for each in caught} == expected_warnings
        assert seen[1] == seen[0]
        np.testing.assert_allclose(value, expected, rtol=tolerance / 100, atol=tolerance / 100)
        np.testing.assert_allclose(gradient, numeric_gradient(loss, x, 1e-5), rtol=tolerance, atol=tolerance)
        if order > 1:
            direction = np.sin(1.0 + np.arange(x.size)).reshape(x.shape)
            slope = ut.jvp(loss, (x,), (direction,))[1]
            np.testing.assert_allclose(slope, np.sum(gradient * direction), rtol=tolerance, atol=tolerance)
            above, below = (ut.grad(loss)(x + step * direction) for step in (1e-5, -1e-5))
            found = np.tensordot(ut.hessian(loss)(x), direction, x.ndim)
            np.testing.assert_allclose(found, (above - below) / 2e-5, rtol=10 * tolerance, atol=10 * tolerance)
