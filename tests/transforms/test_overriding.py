"""A replaced gradient rule holds inside its scope and nowhere else."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut

X = np.array([0.5, -1.0, 2.0])


def loss(x):
    return np.sum(3 * np.tanh(2 * x))


def test_no_cached_expansion_crosses_the_border(mode):
    gradient, scale = ut.grad(loss), [1.0]
    for _ in range(2):
        assert_allclose(gradient(X), 6 / np.cosh(2 * X) ** 2)
        with ut.override_gradient(np.tanh, lambda g, y, x: g * x * scale[0]):
            for scale[0] in 1.0, 5.0:
                assert_allclose(gradient(X), 12 * X * scale[0])
            with ut.override_gradient("tanh", lambda g, y, x: g * y):
                assert_allclose(gradient(X), 6 * np.tanh(2 * X))
            assert_allclose(gradient(X), 60 * X)


def test_under_jit():
    gradient = ut.jit(ut.grad(loss))
    for factor in 1.0, 2.0, 1.0:
        assert_allclose(gradient(X), 6 / np.cosh(2 * X) ** 2)
        with ut.override_gradient(np.tanh, lambda g, y, x, factor=factor: g * factor):
            assert_allclose([gradient(X), gradient(X)], 6 * factor)


def test_the_scope_is_where_the_operation_is_recorded_and_is_one_thread_s():
    results = []
    _, before = ut.vjp(np.sin, 0.0)
    with ut.override_gradient(np.sin, lambda g, y, x: 7 * g):
        _, inside = ut.vjp(np.sin, 0.0)
        results += before(1.0)
        thread = threading.Thread(target=lambda: results.append(ut.grad(np.sin)(0.0)))
        thread.start()
        thread.join()
    assert [*results, *inside(1.0)] == [1, 1, 7]


def test_operators_broadcasting_and_promotion():
    a, b = np.ones((2, 3), np.float32), np.arange(3.0)
    with ut.override_gradient(np.multiply, lambda g, y, a, b: (2 * g, g)):
        found = ut.grad(lambda a, b: np.sum(a * b + a[1, 1] * 5), (0, 1))(a, b)
    assert_allclose(found[0], [[2, 2, 2], [2, 14, 2]])
    assert_allclose(found[1], [2, 2, 2])
    assert found[0].dtype == np.float32


def test_a_primitive_inside_a_function_and_with_parameters():
    with ut.override_gradient("sum", lambda g, y, x, axes: g * len(axes) * x):
        assert_allclose(ut.grad(np.mean)(np.ones((2, 2))), np.full((2, 2), 0.5))
    with ut.override_gradient(np.matmul, lambda g, y, a, b: (None, a.T @ g)):
        found = ut.grad(np.dot, (0, 1))(X, 2 * X)
    assert_allclose(found, [0 * X, X])


def test_other_transforms():
    with ut.override_gradient(np.exp, lambda g, y, x: 2 * g * y):
        assert_allclose(ut.grad(ut.grad(np.exp))(1.0), 4 * np.e)
        assert_allclose(ut.jvp(np.exp, (X,), (X,))[1], 2 * X * np.exp(X))
        assert_allclose(ut.vmap(ut.grad(np.exp))(X), 2 * np.exp(X))
        assert_allclose(ut.grad(ut.checkpoint(np.exp))(1.0), 2 * np.e)


@pytest.mark.parametrize(
    ("primitive", "error", "words"),
    [("tanhh", ValueError, "nearest are 'tanh'"), (np.sort, TypeError, "custom_vjp"), ("slice", ValueError, "moves")],
)
def test_what_cannot_be_overridden(primitive, error, words):
    with pytest.raises(error, match=words), ut.override_gradient(primitive, lambda g, y, x: g):
        pass


def test_a_rule_with_the_wrong_number_of_cotangents():
    with pytest.raises(TypeError, match="tuple of 2"), ut.override_gradient(np.add, lambda g, *_: g):
        ut.grad(lambda x: x + x)(1.0)
