"""`grad`, `value_and_grad`, `vjp`, `stop_gradient` and `check_grads`: what goes in and what comes out."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from differences import numeric_gradient
from undertow.arrays.array import apply
from undertow.ir import Kind, Primitive
from undertow.primitives.rules import each

X = np.array([0.5, -1.0, 2.0])


class Layer(NamedTuple):
    weight: object
    bias: object


def test_a_recurrent_loss_agrees_with_differences(mode):
    rng = np.random.default_rng(0)
    w, xs = rng.standard_normal((5, 5)) / 2, rng.standard_normal((9, 5))

    def loss(w):
        h = np.zeros(5)
        for x in xs:
            h = np.tanh(w @ h + x)
            if np.max(np.abs(h)) < 1e-3:
                break
        return np.sum(h * h)

    value, gradient = ut.value_and_grad(loss)(w)
    assert value == pytest.approx(loss(w))
    assert_allclose(gradient, numeric_gradient(loss, w), atol=1e-8)


def test_gradients_have_the_structure_of_the_argument(mode):
    def loss(p):
        (layer, (gain,)), scale = p["layers"], p["extra"]["z"]
        return np.sum(layer.weight * gain + layer.bias) * scale

    params = {"layers": [Layer(X, 1.0), (np.float32(2),)], "extra": OrderedDict(z=3, a=np.ones(2)), "none": None}
    gradient = ut.grad(loss)(params)
    assert list(gradient) == list(params) and gradient["none"] is None
    assert type(gradient["extra"]) is OrderedDict and list(gradient["extra"]) == ["z", "a"]
    assert [type(part) for part in (gradient["layers"], *gradient["layers"])] == [list, Layer, tuple]
    layer, (gain,) = gradient["layers"]
    assert_array_equal(layer.weight, [6, 6, 6])
    assert (layer.bias, gain, gradient["extra"]["z"]) == (9, 4.5, 6)
    assert_array_equal(gradient["extra"]["a"], [0, 0])


@pytest.mark.parametrize("empty", [[], {}, (), None])
def test_an_empty_container_has_an_empty_gradient(empty):
    assert ut.value_and_grad(lambda _: 2.0)(empty) == (2.0, empty)


@pytest.mark.parametrize(
    ("x", "value_type", "gradient_type"),
    [
        (2.0, np.float64, np.float64),
        (2, np.float64, np.float64),
        (np.float32(2), np.float32, np.float32),
        (np.array(2.0), np.float64, np.ndarray),
        (np.array([2.0]), np.float64, np.ndarray),
    ],
)
def test_numpy_values_in_numpy_values_out(x, value_type, gradient_type):
    value, gradient = ut.value_and_grad(lambda x: np.sum(x**3))(x)
    assert (type(value), type(gradient)) == (value_type, gradient_type)
    assert (value, gradient) == (8, 12)


def test_arrays_in_arrays_out():
    value, gradients = ut.value_and_grad(lambda p: np.sum(p[0] * p[1]))([ut.asarray(X), 2 * X])
    assert all(isinstance(result, ut.Array) for result in (value, *gradients))
    assert_array_equal(gradients[1], X)


def test_argnums_and_keywords(mode):
    def loss(a, b, c, *, power):
        return a * b**power * c

    assert ut.grad(loss, 1)(2.0, 3.0, 5.0, power=2) == 60
    assert ut.grad(loss, -1)(2.0, 3.0, 5.0, power=2) == 18
    assert ut.grad(loss, (2, 0))(2.0, 3.0, 5.0, power=2) == (18, 45)
    assert ut.grad(loss, (0,))(2.0, 3.0, 5.0, power=2) == (45,)


def test_other_arguments_are_passed_as_they_are():
    others = ("label", object(), X, [X])

    def loss(x, *given):
        assert all(a is b for a, b in zip(given, others, strict=True))
        return x

    assert ut.grad(loss)(1.0, *others) == 1


@pytest.mark.parametrize("convert", [np.asarray, ut.asarray])
def test_one_array_given_twice_is_two_variables(convert, mode):
    x = convert(X)
    first, second = ut.grad(lambda a, b: np.sum(a * a * b * x), (0, 1))(x, x)
    assert_allclose(first, 2 * X**3)
    assert_allclose(second, X**3)


def test_aux(mode):
    def loss(x):
        return np.sum(x * x), {"doubled": 2 * x, "name": "run", "count": 3}

    (value, aux), gradient = ut.value_and_grad(loss, has_aux=True)(X)
    assert (value, aux["name"], aux["count"], type(aux["doubled"])) == (5.25, "run", 3, np.ndarray)
    assert_array_equal(aux["doubled"], gradient)
    assert_array_equal(ut.grad(loss, has_aux=True)(X)[0], 2 * X)
    result, pullback, aux = ut.vjp(loss, X, has_aux=True)
    assert (result, aux["name"]) == (5.25, "run")
    assert_array_equal(pullback(2.0)[0], 4 * X)


def test_the_gradient_keeps_the_name_of_the_function():
    def energy(x):
        return x

    assert ut.grad(energy).__name__ == "energy"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ut.grad(np.sin)(X), TypeError, r"grad.*real scalar.*\(3,\).*np\.sum"),
        (lambda: ut.value_and_grad(np.sin)(X[:1]), TypeError, r"value_and_grad.*real scalar.*\(1,\)"),
        (lambda: ut.grad(lambda x: x * 1j)(1.0), TypeError, r"complex128.*np\.real"),
        (lambda: ut.grad(lambda x: None)(1.0), TypeError, r"real scalar, got None"),
        (lambda: ut.grad(lambda x: (x, x))(1.0), TypeError, r"has_aux=True"),
        (lambda: ut.grad(lambda x: "loss")(1.0), TypeError, r"result.*str"),
        (lambda: ut.grad(np.sin, has_aux=True)(1.0), TypeError, r"pair \(value, aux\)"),
        (lambda: ut.grad(np.sum(X)), TypeError, r"expected a function, got float64"),
        (lambda: ut.grad(np.sin, 1)(1.0), TypeError, r"argnums=1.*has 1"),
        (lambda: ut.grad(lambda x: x)(x=1.0), TypeError, r"by position"),
        (lambda: ut.grad(np.add, (0, -2))(1.0, 2.0), ValueError, r"twice"),
        (lambda: ut.grad(len)({"name": "text"}), TypeError, r"got str.*not differentiated"),
        (lambda: ut.grad(len)(np.array([None])), TypeError, r"object.*np\.asarray"),
        (lambda: ut.grad(np.sum)(np.ma.masked_less(X, 0)), TypeError, r"mask.*filled"),
        (lambda: ut.vjp(np.sin, X)[1](np.ones(2)), ValueError, r"cotangent of shape \(3,\).*\(2,\)"),
        (lambda: ut.vjp(lambda x: (x, x), X)[1](X), ValueError, r"structure"),
        (lambda: ut.check_grads(np.sin, (X,), order=0), ValueError, r"at least 1"),
    ],
)
def test_bad_calls_say_what_to_do(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert_allclose(ut.grad(lambda x: np.sum(np.sin(x)))(X), np.cos(X))


def test_vjp_of_containers(mode):
    def function(pair, scale):
        product = pair[0] * pair[1]
        return {"same": pair[0], "twice": [product, product], "view": product[::-1] * scale, "fixed": 1.0}

    result, pullback = ut.vjp(function, (X, 2 * X), 3.0)
    assert_allclose(result["view"], 6 * X[::-1] ** 2)
    (a, b), scale = pullback({"same": X, "twice": [X, 2 * X], "view": np.array([1.0, 0, 0]), "fixed": 5.0})
    of_product = 3 * X + [0, 0, 3]
    assert_allclose(a, X + of_product * 2 * X)
    assert_allclose(b, of_product * X)
    assert scale == 8


def test_a_cotangent_takes_the_dtype_of_the_result():
    (gradient,) = ut.vjp(lambda x: x * 2, X.astype(np.float32))[1](np.array([1, 2, 3]))
    assert_array_equal(gradient, np.array([2, 4, 6], np.float32), strict=True)


def test_stop_gradient(mode):
    def loss(x):
        fixed = ut.stop_gradient({"x": x, "rest": [x[0], "label"]})
        assert fixed["rest"][1] == "label"
        straight_through = x + ut.stop_gradient(np.floor(x) - x)
        return np.sum(x * fixed["x"] * fixed["rest"][0] + straight_through)

    value, gradient = ut.value_and_grad(loss)(X)
    assert value == 5.25 / 2 + 1
    assert_allclose(gradient, X / 2 + 1)
    assert ut.stop_gradient(X) is X


def test_writing_to_a_stopped_array_leaves_the_original():
    def loss(x):
        ut.stop_gradient(x)[0] = 100
        return np.sum(x * x)

    assert_array_equal(ut.grad(loss)(X), 2 * X)


def _cube(name, rule):
    return Primitive(name, Kind.LIBRARY, lambda x: x**3, lambda x: x, each(rule))


RIGHT_CUBE = _cube("right_cube", lambda g, _, x: g * x * x * 3)
WRONG_CUBE = _cube("wrong_cube", lambda g, _, x: g * x * x * 3.01)


def test_check_grads_rejects_a_wrong_rule(mode):
    ut.check_grads(lambda x: apply(RIGHT_CUBE, x), (X,), order=2)
    with pytest.raises(AssertionError, match="derivative 1"):
        ut.check_grads(lambda x: apply(WRONG_CUBE, x), (X,))


def test_check_grads_rejects_a_wrong_second_derivative():
    def first_order_sine(x):
        fixed = ut.stop_gradient(x)
        return np.sin(fixed) + np.cos(fixed) * (x - fixed)

    ut.check_grads(first_order_sine, (X,), order=1)
    with pytest.raises(AssertionError, match="derivative 2"):
        ut.check_grads(first_order_sine, (X,), order=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_check_grads_looks_at_every_leaf(dtype):
    point = {"a": X.astype(dtype), "b": [(X + 2).astype(dtype)]}
    ut.check_grads(lambda p: (p["a"] * p["b"][0], np.exp(p["a"])), (point,), order=2)
    with pytest.raises(AssertionError, match="central differences"):
        ut.check_grads(lambda p: (p["a"] * ut.stop_gradient(p["b"][0]), np.exp(p["a"])), (point,))


def test_check_grads_rejects_nan():
    with pytest.raises(AssertionError, match="nan"), np.errstate(invalid="ignore"):
        ut.check_grads(np.sqrt, (X,))
