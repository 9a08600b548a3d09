"""Rule 4: a gradient is never dropped silently. `frontend/` has the conversions, the stores and the refusals."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import it2struve0

import undertow as ut
import undertow.numpy as unp

X = np.array([1.0, 2.0, 3.0])


def test_a_value_of_an_outer_transform_is_kept_or_refused_too():
    assert ut.grad(lambda x: ut.grad(lambda y: y * float(x))(1.0))(2.0) == 1
    with pytest.raises(ut.GradientError, match="Pickling"):
        ut.grad(lambda x: ut.grad(lambda y: y * len(pickle.dumps(x)))(1.0))(2.0)


@pytest.mark.parametrize("make", [np.zeros_like, lambda x: np.zeros(3, like=x), lambda x: unp.zeros(3)])
def test_an_array_may_be_stored_into(make, mode):
    def loss(x):
        table = make(x)
        for i in range(3):
            table[i] = x[i] * x[i - 1]
        return np.sum(table)

    assert_array_equal(ut.grad(loss)(X), [5, 4, 3])


def test_undertow_numpy_takes_lists(mode):
    def loss(x):
        return unp.sum([x[0], x[1]]) + unp.mean([x[2], x[2]]) + unp.array([[x[0], 1.0], [2.0, x[1]]])[1, 1]

    assert_array_equal(ut.grad(loss)(X), [1, 2, 1])


def test_a_gradient_may_be_dropped_on_purpose(mode):
    assert ut.grad(lambda x: x * ut.stop_gradient(x).item() + x * float(ut.stop_gradient(x)))(3.0) == 6


def test_values_that_carry_no_gradient_may_be_converted():
    def loss(x):
        assert np.asarray(x > 1).tolist() == [False, True, True]
        assert float(np.argmax(x)) == 2
        assert np.asarray(np.zeros_like(x)).tolist() == [0, 0, 0]
        return np.sum(x)

    assert_array_equal(ut.grad(loss)(X), 1)


def test_an_ndarray_with_one_name_may_be_accumulated_into(mode):
    def loss(x):
        total = np.ones(3, np.float32)
        for weight in (1.0, 2.0):
            total += weight * x
        assert total.dtype == np.float32
        product = np.full((2, 3), 2.0)
        product *= total
        return np.sum(product)

    value, gradient = ut.value_and_grad(loss)(X)
    assert value == 84
    assert_allclose(gradient, 12)


def test_a_constant_is_added_into_the_ndarray_itself():
    total = alias = np.zeros(3)
    total += ut.asarray(X)
    assert total is alias
    assert_array_equal(alias, X)


def test_a_function_with_no_rule_raises_only_once_a_gradient_reaches_it(mode):
    cube = np.frompyfunc(lambda x: x**3, 1, 1)
    with pytest.raises(ut.GradientError, match=r"it2struve0.*test_semantics_dropping\.py.*stop_gradient"):
        ut.grad(lambda x: np.sum(it2struve0(x) + x))(X)
    with pytest.raises(ut.GradientError, match="no gradient rule"):
        ut.grad(lambda x: np.sum(cube(x)))(X)
    assert_array_equal(ut.grad(lambda x: np.sum(np.where(it2struve0(x) < 0.8, x, 0)))(X), [0, 1, 1])
    assert_array_equal(ut.grad(lambda x: np.sum(it2struve0(ut.stop_gradient(x)) * x))(X), it2struve0(X))
