"""A model trains, and keeps its state, however it refers to its own parts."""

import copy
import functools
import gc
import logging
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import optree
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from undertow import nn, optim
from undertow.models import layouts

X = np.array([1.0, 2.0, 3.0])


@pytest.fixture(autouse=True)
def interpreted():
    with ut.config(compile="off"):
        yield


class Scale(nn.Module):
    def __init__(self, make=ut.asarray):
        self.w = make(np.ones(3))

    def __call__(self, x):
        return x * self.w


class Holder(nn.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


class Calling:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return self.inner(x)


def ruled(function):
    function = ut.custom_vjp(function)
    function.defvjp(lambda x: (function(x), None), lambda _, g: (None,))
    return function


def recursive(model):
    def apply(x, depth=2):
        return apply(x, depth - 1) if depth else model(x)

    return apply


# Each gives a function that multiplies by the model's `w`.
WAYS = {
    "method": lambda model: model.__call__,
    "lambda": lambda model: lambda x: x * model.w,
    "default": lambda model: lambda x, w=model.w: x * w,
    "view": lambda model: lambda x, w=model.w[::-1]: x * w[::-1],
    "partial": lambda model: functools.partial(Scale.__call__, model),
    "partial of a parameter": lambda model: functools.partial(np.multiply, model.w),
    "checkpoint": lambda model: ut.checkpoint(model.__call__),
    "jit": lambda model: ut.jit(model.__call__),
    "vmap": lambda model: lambda x, f=ut.vmap(model.__call__): f(x[None])[0],  # noqa: B008
    "custom_vjp": lambda model: ruled(model.__call__),
    "object": Calling,
    "weak reference": lambda model: lambda x, owner=weakref.ref(model): owner()(x),  # noqa: B008
    "recursion": recursive,
    "sequential": lambda model: nn.Sequential(lambda x: model(x)),
}


def block_loss(model):
    return np.sum(model.block(X))


@pytest.mark.parametrize("way", WAYS)
def test_a_function_of_its_own_model_trains(way):
    model = Scale()
    model.block = WAYS[way](model)
    assert list(model.named_parameters()) == ["w"]
    optimiser = optim.SGD(model, lr=0.5)
    for _ in range(2):
        optimiser.step(ut.grad(block_loss)(optimiser.params))
    twin = copy.deepcopy(model)
    twin.w[...] = 7
    for each, w in (optimiser.params, 1 - X), (model, 1), (twin, 7):
        assert_allclose(each.block(ut.asarray(X)), w * X)


@dataclass(frozen=True, slots=True)
class Parts:
    layer: nn.Module

    def __call__(self, x):
        return self.layer(x)


class Layers(list):
    def __call__(self, x):
        return self[0](x)


@pytest.mark.parametrize(
    ("wrapped", "name"),
    [
        (ut.checkpoint, "block.w"),
        (lambda inner: lambda x: inner(x), "block.inner.w"),
        (Calling, "block.inner.w"),
        (Parts, "block.layer.w"),
        (lambda inner: Layers([inner]), "block.0.w"),
    ],
)
def test_a_layer_inside_something_else_is_a_part(wrapped, name):
    layer = Scale()
    model = Holder(block=wrapped(layer)).eval()
    assert list(model.state_dict()) == [name] and not layer.training
    assert_allclose(ut.grad(block_loss)(model).named_parameters()[name], X)


def test_a_part_that_refers_to_its_model_can_be_trained_alone():
    model = Scale()
    model.block = nn.Sequential(Scale(), lambda x: x * model.w)
    optimiser = optim.SGD(model.block, lr=1.0)
    model.block = optimiser.params
    optimiser.step(ut.grad(block_loss)(model).block)
    assert list(model.named_parameters()) == ["w", "block.0.w"]
    assert_allclose(model.block(X), (1 - X) * X)


GLOBAL = Scale()
GLOBAL.block = lambda x: GLOBAL(x)


def test_what_a_copy_could_not_follow_is_refused():
    class Trainer:
        pass

    cached, trained, trainer = Scale(), Scale(), Trainer()
    cached.block = functools.cache(cached.__call__)
    trained.trainer, trainer.model = trainer, trained
    whole = ut.asarray(np.arange(4.0))
    for model, error, message in [
        (cached, TypeError, "'block' is a _lru_cache_wrapper that holds a part"),
        (trained, ValueError, r"'trainer\.model', in a Trainer, refers to a module"),
        (GLOBAL, ValueError, "global variable 'GLOBAL'"),
        (Holder(a=whole[:3], b=whole[1:]), ValueError, "'a' and 'b' overlap"),
    ]:
        with pytest.raises(error, match=message):
            ut.grad(lambda _: 0.0)(model)


def test_other_objects_are_shared():
    model = Holder(w=np.ones(1), log=logging.getLogger("model").info, options=SimpleNamespace(depth=2), act=nn.relu)
    other = optree.tree_map(np.zeros_like, model, namespace="undertow")
    assert all(getattr(other, name) is getattr(model, name) for name in ("log", "options", "act"))


def test_copies_that_refer_to_themselves_do_not_pile_up(monkeypatch):
    model = Scale()
    model.block = model.__call__
    monkeypatch.setattr(layouts, "_uncollected_bytes", layouts._MAX_UNCOLLECTED_BYTES - 40)
    gc.disable()
    try:
        first = weakref.ref(optree.tree_map(np.zeros_like, model, namespace="undertow"))
        assert first() is not None
        optree.tree_map(np.zeros_like, model, namespace="undertow")
        assert first() is None
    finally:
        gc.enable()


VIEWS = {
    "transpose": lambda w: w.T,
    "rows": lambda w: w[1:, ::-2],
    "flat": lambda w: w.reshape(-1)[1:5],
    "diagonal": np.diagonal,
    "broadcast": lambda w: np.broadcast_to(w[0], (4, 3)),
}


@pytest.mark.parametrize("make", [ut.asarray, np.array])
@pytest.mark.parametrize("tree", [Holder, dict])
@pytest.mark.parametrize("name", VIEWS)
def test_a_view_stays_tied(name, tree, make):
    def parts(model):
        return vars(model) if tree is Holder else model

    def loss(model):
        return np.sum(parts(model)["a"] ** 2) / 2 + np.sum(parts(model)["w"])

    view, start = VIEWS[name], np.arange(9.0).reshape(3, 3)
    w = make(start)
    optimiser = optim.SGD(tree(a=view(w), w=w), lr=0.1)
    uses = np.bincount(view(np.arange(9).reshape(3, 3)).ravel(), minlength=9).reshape(3, 3)
    for _ in range(2):
        optimiser.step(ut.grad(loss)(optimiser.params))
        start = start - 0.1 * (uses * start + 1)
    assert_allclose(parts(optimiser.params)["w"], start)
    assert_allclose(parts(optimiser.params)["a"], view(start))


def test_a_tied_view_survives_maps_copies_and_loads():
    w = ut.asarray(np.arange(6.0).reshape(2, 3))
    model = Holder(w=w, back=w.T)
    stacked = optree.tree_map(lambda x: np.stack([x, 2 * x]), model, namespace="undertow")
    assert_allclose(ut.vmap(lambda each: each.back[2])(stacked), [[2, 5], [4, 10]])
    twin = copy.deepcopy(model)
    twin.load_state_dict({"w": np.ones((2, 3))})
    assert np.all(twin.back == 1) and model.back[2, 1] == 5
    with pytest.raises(ValueError, match="'back' differs from 'w', of which it is a view"):
        twin.load_state_dict({"w": np.ones((2, 3)), "back": np.zeros((3, 2))})


def test_pieces_of_one_array_are_parameters_of_their_own():
    whole = ut.asarray(np.ones((2, 4)))
    assert list(Holder(a=whole[:, ::2], b=whole[:, 1::2]).named_parameters()) == ["a", "b"]


class Stateful(Scale):
    def __init__(self, make=ut.asarray):
        super().__init__(make)
        self.calls, self.hidden, self.history = 0, None, []
        self.mean, self.total = make(np.zeros(3)), make(np.zeros(3))
        self.mixed = {"layer": Scale(make), "count": 0}

    def __call__(self, x):
        self.calls += 1
        self.mixed["count"] += 2
        y = super().__call__(x) * self.calls
        self.hidden = y if self.hidden is None else self.hidden + y
        self.mean = 0.5 * self.mean + y
        self.total += y
        self.history.append(y)
        self.last, self.layer = float(y[0]), self.mixed["layer"]
        return np.sum(self.hidden)


TRANSFORMS = {
    "grad": ut.grad,
    "nested": lambda f: ut.grad(lambda model: np.sum(ut.grad(f)(model).w)),
    "vjp": lambda f: lambda model: ut.vjp(f, model),
    "jit": lambda f: ut.jit(ut.grad(f)),
}


@pytest.mark.filterwarnings("ignore::undertow.JitWarning")
@pytest.mark.parametrize("make", [ut.asarray, np.array])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_leaves_the_model_as_a_plain_call_does(name, make):
    plain, model = Stateful(np.array), Stateful(make)
    names, step = list(model.named_parameters()), TRANSFORMS[name](lambda model: model(X))
    for _ in range(3):
        plain(X), step(model)
    for attribute in "calls", "hidden", "mean", "total", "history", "last":
        assert_allclose(getattr(model, attribute), getattr(plain, attribute))
    assert type(model.last) is float and model.mixed["count"] == 6 and model.layer is model.mixed["layer"]
    assert list(model.named_parameters()) == names


def test_a_model_with_state_trains():
    optimiser = optim.SGD(Stateful(), lr=0.1)
    for _ in range(3):
        optimiser.step(ut.grad(lambda model: model(X))(optimiser.params))
    assert_allclose(optimiser.params.w, 1 - 0.6 * X)


def test_state_lasts_after_an_error_and_under_vmap():
    def count(model, x):
        model.calls += 1
        return x[3]

    model = Stateful()
    with pytest.raises(IndexError):
        ut.grad(count)(model, X)
    ut.vmap(count, (None, 0))(model, np.eye(4))
    assert model.calls == 2
    with pytest.raises(ut.BatchingError, match="changes a parameter"):
        ut.vmap(Stateful.__call__, (None, 0))(model, np.eye(3))
    assert not np.any(model.mean) and not np.any(model.total)


class Caching(Scale):
    @functools.cached_property
    def squares(self):
        return self.w**2

    def by_hand(self, keep):
        if not hasattr(self, "cache"):
            self.cache = {"pair": (keep(self.w**2), 1.0)}
        return self.cache["pair"][0] * self.w


@pytest.mark.parametrize("make", [ut.asarray, np.array])
def test_a_cached_result_never_drops_its_gradient(make):
    model, constant = Caching(make), Caching(make)
    by_hand = ut.grad(lambda model, keep: np.sum(model.by_hand(keep)))
    assert_allclose(by_hand(model, np.positive).w, 3)
    for _ in range(2):
        assert_allclose(ut.grad(lambda model: np.sum(model.squares))(model).w, 2)
        assert_allclose(by_hand(constant, ut.stop_gradient).w, 1)
        with pytest.raises(ut.GradientError, match=r"Caching\.cache was computed from the parameters"):
            by_hand(model, np.positive)


def test_what_a_call_keeps_for_show_hinders_no_other():
    def loss(model, x):
        model.shown = model(x)
        return np.sum(model.shown)

    model, gradient = Scale(), ut.grad(loss)
    for run in gradient, ut.vmap(gradient, (None, 0)), gradient, *[ut.jit(gradient)] * 4:
        assert_allclose(run(model, X[None]).w.ravel(), X)
