"""`find_nans` names the line at which a value or a gradient first stops being finite."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from undertow import nn


def found(call, **options):
    with pytest.raises(FloatingPointError) as caught, ut.find_nans(**options):
        call()
    heading, code, _ = str(caught.value).split("\n")
    assert __file__ in heading
    return heading, code.strip()


def length(x):
    squares = np.sum(x * x, axis=1)
    root = np.sqrt(squares + 0.0)
    return np.sum(root * 2)


def test_forward(mode):
    def loss(x):
        y = x - 2
        z = np.log(y)
        return np.sum(z * x)

    ut.grad(loss)(np.array([3.0, 4.0, 5.0]))  # what is cached must not get in the way
    heading, code = found(lambda: ut.grad(loss)(np.array([3.0, 1.0, 5.0])))
    assert "result of log" in heading and "NaN in 1 of 3 elements, first at [1]" in heading
    assert code == "z = np.log(y)"


@pytest.mark.parametrize(
    "transform",
    [
        ut.grad,
        lambda f: ut.jit(ut.grad(f)),
        lambda f: ut.grad(ut.jit(f)),
        lambda f: ut.grad(ut.checkpoint(f)),
        lambda f: lambda x: ut.vmap(ut.grad(f))(x[None]),
        ut.hessian,
    ],
)
def test_only_in_the_gradient(transform):
    call = transform(length)
    call(np.ones((2, 2)))
    heading, code = found(lambda: call(np.array([[3.0, 4.0], [0.0, 0.0]])))
    assert "gradient of sqrt" in heading and code == "root = np.sqrt(squares + 0.0)"


def test_only_in_a_tangent_or_a_second_derivative():
    def rough(x):
        return x**1.5

    assert found(lambda: ut.jvp(np.sqrt, (0.0,), (1.0,)))[0].startswith("The gradient of sqrt")
    with ut.find_nans():
        assert ut.grad(rough)(0.0) == 0
    assert found(lambda: ut.grad(ut.grad(rough))(0.0))[1] == "return x**1.5"


def test_the_same_operation_on_two_lines_and_inside_a_layer():
    norm = nn.LayerNorm(2, eps=0.0)

    def loss(x, is_first):
        if is_first:
            return norm(x + np.float32([0, 1])).sum()
        return norm(x + np.float32([0, 0])).sum()

    with ut.find_nans():
        ut.grad(loss)(np.ones(2, np.float32), True)
    assert found(lambda: ut.grad(loss)(np.ones(2, np.float32), False))[1].endswith("[0, 0])).sum()")


def test_a_pullback_that_is_called_after_the_block():
    with ut.find_nans():
        _, pullback = ut.vjp(np.sqrt, 0.0)
    with pytest.raises(FloatingPointError, match="gradient of sqrt"):
        pullback(1.0)


def test_a_nan_in_the_data():
    with pytest.raises(FloatingPointError, match="came in with the data"), ut.find_nans():
        ut.asarray([1.0, np.nan]) * 2


def test_infinities_that_are_masks_or_are_not_looked_for():
    x = np.array([0.0, 1.0])
    with ut.find_nans():
        assert_allclose(ut.grad(lambda x: np.sum(np.exp(np.where(x > 0, x, -np.inf))))(x), [0, np.e])
    assert "result of log" in found(lambda: np.log(ut.asarray(x)))[0]
    with ut.find_nans(infinities=False):
        assert np.log(ut.asarray(x))[0] == -np.inf


def test_it_changes_no_finite_result_and_ends_with_its_block_and_thread():
    def loss(x):
        y = x.copy()
        y[0] = y[1] * x[0]
        return np.sum(y**3)

    a, b = x = np.array([2.0, 3.0])
    results = []
    with ut.find_nans():
        assert_allclose(ut.grad(loss)(x), [3 * a**2 * b**3, 3 * a**3 * b**2 + 3 * b**2])
        assert_allclose(ut.hessian(loss)(x)[0], [6 * a * b**3, 9 * a**2 * b**2])
        thread = threading.Thread(target=lambda: results.append(ut.grad(np.sqrt)(0.0)))
        thread.start()
        thread.join()
    assert [*results, ut.grad(np.sqrt)(0.0)] == [np.inf, np.inf]


def test_a_custom_rule_that_gives_nan():
    def backward(_, g):
        return (np.full(2, np.nan),)

    ruled = ut.custom_vjp(lambda x: x)
    ruled.defvjp(lambda x: (x, None), backward)
    with ut.find_nans(), pytest.raises(FloatingPointError, match=r"custom rule at .*\n +def backward"):
        ut.grad(lambda x: np.sum(ruled(x)))(np.ones(2))
