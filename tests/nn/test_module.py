import copy
import pickle
from typing import NamedTuple

import numpy as np
import optree
import pytest

import undertow as ut
from undertow import nn


class Pair(NamedTuple):
    left: object
    right: object


class Model(nn.Module):
    def __init__(self, seed=0):
        rng = nn.Generator(seed)
        self.table = nn.Embedding(5, 3, rng=rng, dtype=np.float64)
        self.body = nn.Sequential(nn.Linear(3, 3, rng=rng, dtype=np.float64), np.tanh, nn.Dropout(0.0, rng=rng))
        self.head = nn.Linear(3, 5, bias=False, rng=rng, dtype=np.float64)
        self.head.weight = self.table.weight
        self.extras = {"z": [ut.asarray(np.ones(2))], "a": Pair(ut.asarray(2.0), "text")}
        self.calls = nn.Buffer(np.zeros((), np.int64))
        self.scale, self.order = 1 / np.sqrt(3), np.arange(3)


def tree_map(function, *trees):
    return optree.tree_map(function, *trees, namespace="undertow")


def values(model):
    return {name: np.array(value) for name, value in model.state_dict().items()}


NAMES = ["table.weight", "body.0.weight", "body.0.bias", "extras.z.0", "extras.a.left"]


def test_names_and_leaves():
    model = Model()
    assert list(model.named_parameters()) == NAMES
    assert list(model.state_dict()) == [*NAMES[:3], "head.weight", *NAMES[3:], "calls", "order"]
    assert list(model.named_generators()) == ["body.2.rng"]
    leaves = optree.tree_leaves(model, namespace="undertow")
    assert list(map(id, leaves)) == list(map(id, model.named_parameters().values()))


def test_a_tied_weight_gets_the_sum_of_its_gradients(mode):
    model = Model()
    gradient = ut.grad(lambda model: np.sum(model.head(model.table(np.array([1, 1, 4])))))(model)
    weight = np.array(model.table.weight)
    expected = np.outer([0, 2, 0, 0, 1], weight.sum(0)) + weight[[1, 1, 4]].sum(0)
    assert type(gradient) is Model and gradient.head.weight is gradient.table.weight
    np.testing.assert_allclose(gradient.table.weight, expected)


def test_a_shared_part_stays_one():
    layer = nn.Linear(1, 1, bias=False, rng=nn.Generator(0))
    gradient = ut.grad(lambda model: model(np.ones(1, np.float32))[0])(nn.Sequential(layer, layer))
    assert gradient[0] is gradient[1]
    np.testing.assert_allclose(gradient[0].weight, 2 * layer.weight)


def test_a_buffer_changes_inside_grad_and_passes_no_gradient():
    model = Model()
    model.seen = nn.Buffer(np.zeros(2))

    def loss(model):
        model.calls.value += 1
        model.seen.value = 3 * model.extras["z"][0]
        return np.sum(model.seen.value * model.extras["z"][0])

    np.testing.assert_array_equal(ut.grad(loss)(model).extras["z"][0], [3, 3])
    assert model.calls.value == 1 and model.seen.value.tolist() == [3, 3]


@pytest.mark.parametrize("function", [lambda x: 0, np.shape, lambda x: np.asarray(x) * 2, np.sum])
def test_any_map_keeps_the_structure(function):
    model = Model()
    mapped = tree_map(function, model)
    assert list(mapped.named_parameters()) == NAMES
    tree_map(lambda *_: None, model, mapped, Model(1).eval())


def test_forward_mode_and_vmap_take_modules():
    layers = [nn.Linear(2, 3, rng=nn.Generator(seed), dtype=np.float64) for seed in range(2)]
    x = np.array([1.0, -2.0])
    outputs = ut.vmap(lambda layer: layer(x))(tree_map(lambda *leaves: np.stack(leaves), *layers))
    np.testing.assert_allclose(outputs, [np.array(layer(x)) for layer in layers])
    np.testing.assert_allclose(ut.jvp(lambda layer: layer(x), layers[:1], layers[1:])[1], layers[1](x))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_still_tied(clone):
    model = tree_map(lambda x: x * 1, Model())
    other = clone(model)
    other.calls.value += 1
    other.table.weight[...] = 0
    assert model.calls.value == 0 and np.all(model.head.weight != 0) and np.all(other.head.weight == 0)


def test_loading_writes_in_place():
    model, state = Model(), values(Model(1))
    weight = model.table.weight
    model.load_state_dict({name: value for name, value in state.items() if name != "table.weight"})
    assert model.head.weight is weight
    np.testing.assert_equal(values(model), state)


def test_loading_a_models_own_arrays_under_other_names():
    model = nn.Sequential(*(nn.Linear(2, 2, bias=False, rng=nn.Generator(seed)) for seed in range(2)))
    before = values(model)
    model.load_state_dict({"0.weight": model[1].weight, "1.weight": model[0].weight})
    np.testing.assert_equal(values(model), {"0.weight": before["1.weight"], "1.weight": before["0.weight"]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"body.0.bias": None}, "'body.0.bias' is missing"),
        ({"other": np.ones(1)}, "'other' is unexpected"),
        ({"body.0.bias": np.ones(1)}, r"'body.0.bias' has the shape \(1,\) instead of \(3,\)"),
        ({"calls": np.array(0.5)}, "'calls' has the dtype float64"),
        ({"head.weight": np.ones((5, 3))}, "'head.weight' differs from 'table.weight'"),
    ],
)
def test_a_bad_state_changes_nothing(change, message):
    model = Model()
    with pytest.raises(ValueError, match=message):
        model.load_state_dict({name: x for name, x in (values(Model(1)) | change).items() if x is not None})
    np.testing.assert_equal(values(model), values(Model()))


def test_modes_reach_every_part():
    model = Model()
    assert not model.eval().body[2].training
    assert model.train().body[2].training


def test_a_cycle_is_refused():
    model = Model()
    model.head.owner = model
    with pytest.raises(ValueError, match=r"'head\.owner' refers to a module that contains it"):
        model.named_parameters()


def test_integer_arrays_are_in_the_state_and_may_be_missing():
    model, other = Model(), Model(1)
    model.order = np.array([2, 0, 1])
    other.load_state_dict(model.state_dict())
    other.load_state_dict({name: x for name, x in Model().state_dict().items() if name != "order"})
    assert other.order.tolist() == [2, 0, 1]
