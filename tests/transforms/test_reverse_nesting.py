"""Transforms inside transforms. Each must see its own variable and no other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from differences import numeric_gradient
from undertow import grad

X = np.array([0.5, -1.0, 2.0])


def test_derivatives_up_to_the_fourth(mode):
    function, x = (lambda x: np.exp(2 * x) + np.sin(x)), 0.3
    for order in range(1, 5):
        function = grad(function)
        assert function(x) == pytest.approx(2**order * np.exp(2 * x) + np.sin(x + order * np.pi / 2))


def test_perturbations_are_not_confused(mode):
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0) == 6
    assert grad(lambda x: x * grad(lambda y: x)(x))(3.0) == 0
    assert grad(lambda x: x * grad(lambda y: y)(x))(3.0) == 1


def test_closures_three_deep(mode):
    # d/dz gives 4 x^2 y^3 z^3; at z = y, d/dy gives 24 x^2 y^5; at y = x, d/dx gives 168 x^6.
    nested = grad(lambda x: grad(lambda y: grad(lambda z: x**2 * y**3 * z**4)(y))(x))
    for x in (1.5, -0.5):
        assert nested(x) == pytest.approx(168 * x**6)


def test_a_middle_level_may_be_skipped(mode):
    assert grad(lambda x: grad(lambda y: y * grad(lambda z: x * x * z * z)(2.0))(5.0))(3.0) == 24


def test_inner_transforms_one_after_another(mode):
    def outer(x):
        kept = []
        first = grad(lambda y: kept.append(x * y * y) or kept[0])(x)
        # `kept[0]` is x^3. It depends on x still, and not on the z that has taken the place of y.
        return first + grad(lambda z: z * kept[0])(x)

    assert grad(outer)(2.0) == 4 * 2 + 3 * 4


def test_inner_values_and_aux_carry_the_outer_gradient(mode):
    def outer(x):
        (value, aux), slope = ut.value_and_grad(lambda y: (x * y * y, {"cube": x**3 * y}), has_aux=True)(2.0)
        return value + aux["cube"] + slope

    assert grad(outer)(3.0) == 4 + 54 + 4


def test_stop_gradient_stops_every_level(mode):
    assert grad(grad(lambda x: x * x * ut.stop_gradient(x)))(3.0) == 6
    assert grad(lambda x: grad(lambda y: y * ut.stop_gradient(x * y))(x))(3.0) == 0


def test_a_value_that_escapes_is_a_constant_afterwards(mode):
    kept = []

    def loss(x):
        kept.extend([x, x * x, x[::-1]])
        return np.sum(x)

    grad(loss)(X)
    for escaped, expected in zip(kept, (X, X * X, X[::-1]), strict=True):
        assert_array_equal(np.asarray(escaped), expected)
        assert_array_equal(grad(lambda y, c: np.sum(y * c))(X, escaped), expected)
        assert_array_equal(grad(lambda y: np.sum(y * y))(escaped), 2 * expected)
        assert_array_equal(grad(lambda y, c: c[0])(X, escaped), 0)


def test_state_carried_between_steps_is_a_constant(mode):
    state = [ut.asarray(1.0)]

    def step(w):
        state[0] = state[0] * w
        return state[0]

    assert [grad(step)(2.0) for _ in range(4)] == [1, 2, 4, 8]


def test_a_pullback_is_differentiable_in_its_cotangent_and_its_point(mode):
    _, pullback = ut.vjp(np.sin, X)
    assert_allclose(grad(lambda v: np.sum(pullback(v)[0] ** 2))(X), 2 * X * np.cos(X) ** 2)

    def called_deeper(x):
        _, pullback = ut.vjp(np.sin, x)
        return np.sum(grad(lambda v: np.sum(pullback(v)[0]))(np.ones(3)))

    assert_allclose(grad(called_deeper)(X), -np.sin(X))


def test_a_pullback_outlives_the_transform_that_it_was_made_in(mode):
    kept = []

    def outer(x):
        kept.append(ut.vjp(lambda y: np.sin(x * y), x)[1])
        return np.sum(x)

    grad(outer)(X)
    assert_allclose(grad(lambda x: np.sum(x * kept[0](np.ones(3))[0]))(np.zeros(3)), X * np.cos(X * X))


def test_second_derivatives_through_loops_views_and_writes(mode):
    def loss(x):
        table = np.zeros_like(x, shape=(6, 3))
        table[0] = x
        for i in range(1, 6):
            row = table[i]
            row += np.tanh(table[i - 1, ::-1] * x)
            row[[0, 2]] *= np.max(x)
        return np.sum(table**2)

    assert_allclose(grad(loss)(X), numeric_gradient(loss, X), rtol=1e-6)
    ut.check_grads(loss, (X,), order=2)


def test_through_steps_of_gradient_descent(mode):
    def distance_left(rate):
        params = {"w": X, "b": [1.0]}
        for _ in range(4):
            slopes = grad(lambda p: 0.5 * np.sum(p["w"] ** 2) + p["b"][0] ** 2)(params)
            params = {"w": params["w"] - rate * slopes["w"], "b": [params["b"][0] - rate * slopes["b"][0]]}
        return np.sum(params["w"]) + params["b"][0]

    assert grad(distance_left)(0.1) == pytest.approx(-4 * 0.9**3 * X.sum() - 8 * 0.8**3)


def test_a_transform_that_calls_itself_is_stopped():
    def endless(x):
        return grad(endless)(x)

    with pytest.raises(RecursionError, match="calls itself"):
        endless(1.0)
    assert grad(lambda x: x * x)(3.0) == 6
