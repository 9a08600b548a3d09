"""Values that leave their transform or their process."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from faults.harness import WEIGHTS, check_gradient, in_new_process, loss
from undertow import nn, optim

CLONES = {"deepcopy": copy.deepcopy, "pickle": lambda thing: pickle.loads(pickle.dumps(thing))}


def let_values_escape():
    def leaking(w):
        kept[:] = w, w * w, w[::-1]
        return loss(w)

    kept = []
    for transform in (
        ut.grad,
        ut.hessian,
        lambda f: ut.grad(ut.checkpoint(f)),
        lambda f: lambda w: ut.jvp(f, (w,), (w,)),
    ):
        transform(leaking)(WEIGHTS)
        for value, expected in zip(kept, (WEIGHTS, WEIGHTS**2, WEIGHTS[::-1]), strict=True):
            assert_array_equal(ut.grad(lambda w, constant: np.sum(w * constant))(WEIGHTS, value), expected)
            assert_array_equal(CLONES["pickle"](value), expected)
        check_gradient()
    ut.vmap(leaking)(WEIGHTS[None])
    for use in np.sin, np.asarray, pickle.dumps, ut.grad(loss):
        with pytest.raises(ut.BatchingError, match="outside the vmap"):
            use(kept[1])
        check_gradient()


def test_a_value_that_escapes():
    in_new_process(let_values_escape)


def load_and_differentiate(content):
    layer, x = pickle.loads(content)
    x *= 2
    assert_allclose(ut.grad(lambda layer: np.sum(layer(x)))(layer).weight, [2 * WEIGHTS[::-1] ** 2] * 2)
    check_gradient()


def test_a_module_and_a_view_that_is_not_computed_yet_pass_to_another_process():
    x = ut.asarray(WEIGHTS)
    in_new_process(load_and_differentiate, pickle.dumps((nn.Linear(3, 2, rng=nn.Generator(0)), (x * x)[::-1])))


@pytest.mark.parametrize("clone", CLONES.values(), ids=CLONES)
def test_a_scalar_stays_a_scalar_and_an_array_without_axes_an_array(clone):
    for original, is_changed in (np.sum(ut.asarray(WEIGHTS)), False), (ut.asarray(np.array(1.5)), True):
        first = second = clone(original)
        second += 1
        assert (float(original), float(first), float(second)) == (1.5, 1.5 + is_changed, 2.5)


def test_a_copy_inside_a_transform_keeps_its_gradient_and_a_pickle_is_refused(mode):
    def total(layer):
        return np.sum(copy.deepcopy(layer)(WEIGHTS)) + np.sum(copy.copy(layer.weight))

    assert_allclose(ut.grad(total)(nn.Linear(3, 2, rng=nn.Generator(0))).weight, [WEIGHTS + 1] * 2)
    with pytest.raises(ut.GradientError, match="Pickling"):
        ut.grad(lambda layer: len(pickle.dumps(layer)))(nn.Linear(3, 2, rng=nn.Generator(0)))


@pytest.mark.parametrize("clone", CLONES.values(), ids=CLONES)
def test_a_copy_of_an_optimiser_has_the_parameters_and_refuses_to_step(clone):
    optimiser = optim.SGD({"w": WEIGHTS}, lr=1.0)
    other = clone(optimiser)
    with pytest.raises(ValueError, match="checkpoints"):
        other.step({"w": WEIGHTS})
    optimiser.step({"w": WEIGHTS})
    assert_array_equal(other.params["w"], WEIGHTS)
    assert_array_equal(optimiser.params["w"], 0)
