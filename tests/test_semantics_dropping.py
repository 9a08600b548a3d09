"""Rule 4: a gradient is never dropped silently."""

import math
import pickle
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import it2struve0

import undertow as ut
import undertow.numpy as unp

X = np.array([1.0, 2.0, 3.0])


def store_element(x):
    np.zeros(3)[0] = x[0]


def store_slice(x):
    np.zeros(3)[:] = x


def store_through_indices(x):
    np.zeros(3)[[0, 1]] = x[:2]


def add_to_an_element(x):
    np.zeros(3)[0] += x[0]


def add_to_a_slice(x):
    np.zeros(6)[:3] += x


def add_to_an_aliased_ndarray(x):
    total = alias = np.zeros(3)
    total += x
    return alias


def add_to_a_viewed_ndarray(x):
    total = np.zeros(3)
    view = total[:2]
    total += x
    return view


def add_to_the_callers_ndarray(x):
    def add(total):
        total += x

    mine = np.zeros(3)
    add(mine)
    return mine


def add_to_an_ndarray_in_a_list(x):
    totals = [np.zeros(3)] * 2
    totals[0] += x


def out_with_one_name(x):
    out = np.zeros(3)
    np.add(out, x, out=out)


LOSSES = {
    "float": lambda x: float(x[0]),
    "complex": lambda x: complex(x[0]),
    "math": lambda x: math.exp(x[0]),
    "asarray": np.asarray,
    "pickle": pickle.dumps,
    "array of a list": lambda x: np.array([x[0], x[1]]),
    "sum of a list": lambda x: np.sum([x[0], x[1]]),
    "mean of a list of arrays": lambda x: np.mean([x, x]),
    "ndarray.dot": lambda x: np.ones(3).dot(x),
    "ndarray.fill": lambda x: np.ones(3).fill(x[0]),
    "full": lambda x: np.full(3, x[0]),
    "copyto": lambda x: np.copyto(np.zeros(3), x),
    "ufunc.at": lambda x: np.add.at(np.zeros(3), [0, 1, 1], x),
    "ufunc out": lambda x: np.exp(x, out=np.zeros(3)),
    "reduction out": lambda x: np.sum(x, out=np.zeros(())),
    "random": lambda x: np.random.default_rng(0).normal(x),
} | {
    function.__name__: function
    for function in (
        *(store_element, store_slice, store_through_indices, add_to_an_element, add_to_a_slice, out_with_one_name),
        *(add_to_an_aliased_ndarray, add_to_a_viewed_ndarray, add_to_the_callers_ndarray, add_to_an_ndarray_in_a_list),
    )
}


@pytest.mark.parametrize("name", LOSSES)
def test_losing_a_gradient_raises_and_names_a_remedy(name):
    def loss(x):
        LOSSES[name](x * 2)
        return np.sum(x)

    with pytest.raises(ut.GradientError, match=r"zeros_like|undertow\.numpy|stop_gradient") as caught:
        ut.grad(loss)(X)
    assert __file__ in [frame.filename for frame in traceback.extract_tb(caught.tb)[1:]]
    assert_array_equal(ut.grad(lambda x: np.sum(x * x))(X), 2 * X)


@pytest.mark.parametrize("name", LOSSES)
def test_the_same_forms_are_allowed_on_a_constant(name):
    def loss(x):
        LOSSES[name](ut.stop_gradient(x * 2))
        return np.sum(x)

    assert_array_equal(ut.grad(loss)(X), 1)


def test_the_error_of_an_assignment_points_at_it():
    with pytest.raises(ut.GradientError, match="like=x") as caught:
        ut.vjp(store_element, X)
    assert "np.zeros(3)[0] = x[0]" in [frame.line for frame in traceback.extract_tb(caught.tb)]


def test_a_value_of_an_outer_transform_is_guarded_too():
    with pytest.raises(ut.GradientError):
        ut.grad(lambda x: ut.grad(lambda y: y * float(x))(1.0))(2.0)


@pytest.mark.parametrize("make", [np.zeros_like, lambda x: np.zeros(3, like=x), lambda x: unp.zeros(3)])
def test_the_remedies_for_storing_work(make, mode):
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
