"""The optimisers against their textbook recurrences in NumPy. checks/ compares them with PyTorch itself."""

import itertools
import math
import sys
import tracemalloc

import numpy as np
import optree
import pytest

import undertow as ut
from undertow import nn, optim
from undertow.recording import trie


def sgd(w, g, state, step, lr, momentum=0.0, nesterov=False, weight_decay=0.0):
    g = g + weight_decay * w
    state["v"] = momentum * state.get("v", 0) + g
    return w - lr * (g + momentum * state["v"] if nesterov else state["v"])


def adam(w, g, state, step, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
    g = g + weight_decay * w
    state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g**2
    return w - lr * state["m"] / (1 - betas[0] ** step) / (np.sqrt(state["v"] / (1 - betas[1] ** step)) + eps)


def adamw(w, g, state, step, lr, weight_decay=0.01, **settings):
    return adam(w, g, state, step, lr, **settings) - lr * weight_decay * w


def tree(seed):
    rng = np.random.default_rng(seed)
    return {"a": [rng.normal(size=(3, 4)), rng.normal(size=5).astype(np.float32)], "b": (rng.normal(), np.zeros(0))}


def settle(optimiser):
    return np.asarray(optimiser.locate(optree.tree_leaves(optimiser.params)[0])[0], copy=False)


@pytest.mark.parametrize(
    ("kind", "reference", "settings"),
    [
        (optim.SGD, sgd, {}),
        (optim.SGD, sgd, {"momentum": 0.9, "weight_decay": 0.1}),
        (optim.SGD, sgd, {"momentum": 0.8, "nesterov": True}),
        (optim.Adam, adam, {"betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.1}),
        (optim.AdamW, adamw, {}),
    ],
)
def test_steps_follow_the_recurrence(mode, kind, reference, settings):
    optimiser = kind(tree(0), lr=lambda step: np.float64(0.1 / (step + 1)), **settings)
    held, expected = optree.tree_leaves(optimiser.params), optree.tree_leaves(tree(0))
    states = [{} for _ in expected]
    for step in range(1, 5):
        optimiser.step(tree(step))
        rows = zip(expected, optree.tree_leaves(tree(step)), states)
        expected = [reference(*row, step, 0.1 / step, **settings) for row in rows]
    assert optimiser.steps == 4
    for got, wanted in zip(held, expected, strict=True):
        assert isinstance(got, ut.Array)
        assert (got.shape, got.dtype) == (np.shape(wanted), np.result_type(wanted))
        np.testing.assert_allclose(got, wanted, rtol=1e-5 if got.dtype == np.float32 else 1e-12)


def test_each_dtype_has_one_buffer_that_its_parameters_view():
    given = tree(0)
    optimiser = optim.SGD(given)
    (matrix, vector), (number, _) = optimiser.params["a"], optimiser.params["b"]
    (wide, first), (narrow, only), (same, second) = map(optimiser.locate, (matrix, vector, number))
    assert wide is same and (wide.shape, narrow.shape, first, only, second) == ((13,), (5,), 0, 0, 12)
    wide[12], matrix[1, 0] = 7.0, 8.0
    assert (number.item(), wide[4].item()) == (7, 8)
    np.testing.assert_array_equal(given["a"][0], tree(0)["a"][0])
    with pytest.raises(ValueError, match="leaf of this optimiser"):
        optimiser.locate(given["a"][0])


def test_a_lone_array_is_copied_too():
    given = ut.asarray(np.ones(3))
    optimiser = optim.SGD(given, lr=1.0)
    optimiser.step(np.ones(3))
    assert (given.tolist(), optimiser.params.tolist()) == ([1] * 3, [0] * 3)


def test_tied_arrays_are_stored_once_and_equal_numbers_are_not_tied():
    shared, zero = np.array([1.0, 2.0]), 0.0
    optimiser = optim.SGD([shared, zero, shared, zero], lr=1.0)
    params = optimiser.params
    assert params[0] is params[2] and optimiser.locate(params[0])[0].size == 4
    optimiser.step(ut.grad(lambda p: np.sum(2 * p[0] + 3 * p[2]) + p[1] - p[3])(params))
    assert [leaf.tolist() for leaf in params] == [[-4, -3], -1, [-4, -3], 1]


def test_a_module_learns():
    x = np.random.default_rng(0).normal(size=(32, 3)).astype(np.float32)
    optimiser = optim.Adam(nn.Linear(3, 1, rng=nn.Generator(0)), lr=optim.cosine(0.3, 150))
    with ut.config(compile="off"):
        for _ in range(150):
            optimiser.step(ut.grad(lambda m: np.mean((m(x)[:, 0] - x @ [1, -2, 3] - 4) ** 2))(optimiser.params))
    np.testing.assert_allclose([*optimiser.params.weight[0], *optimiser.params.bias], [1, -2, 3, 4], atol=0.01)


@pytest.mark.parametrize(("max_norm", "factor"), [(1.3, 0.1), (20.0, 1.0)])
def test_the_accumulated_sum_is_clipped_over_all_dtypes(mode, max_norm, factor):
    optimiser = optim.SGD([np.zeros(2), np.zeros(1, np.float32)], lr=1.0, max_norm=max_norm)
    optimiser.accumulate([np.array([1.0, 4.0]), np.array([2.0])])
    optimiser.step([np.array([2.0, 0.0]), np.array([10.0])])
    np.testing.assert_allclose(np.concatenate(optimiser.params), np.array([-3, -4, -12]) * factor, rtol=1e-6)
    optimiser.accumulate([np.zeros(2), np.ones(1)])
    optimiser.step()
    np.testing.assert_allclose(optimiser.params[1], -12 * factor - 1, rtol=1e-6)
    with pytest.raises(ValueError, match="no gradients"):
        optimiser.step()


def test_a_gradient_is_clipped_without_accumulation_too():
    optimiser = optim.SGD([np.zeros(2), np.zeros(1, np.float16)], lr=1.0, max_norm=1.3)
    optimiser.step([np.array([300.0, 400.0]), np.array([1200], np.float16)])  # whose square float16 cannot hold
    np.testing.assert_allclose(np.concatenate(optimiser.params), [-0.3, -0.4, -1.2], rtol=1e-3)


def test_a_step_is_native_and_in_place_and_a_new_rate_compiles_nothing():
    trie.forget()  # earlier tests may have shown the step so many shapes that its operations are no longer fused
    with ut.config(compile="now"):
        optimiser = optim.AdamW([np.ones((100, 1000)), np.ones(150_000)])
        gradient = ut.grad(lambda params: np.sum(params[0] ** 2) + np.sum(params[1] ** 3))
        for step in range(6):
            gradients = gradient(optimiser.params)
            np.asarray(gradients[0])
            if step == 2:
                before = ut.stats()
            optimiser.lr = [0.1, 1, np.float32(0.5)][step % 3] / (step + 1)
            tracemalloc.start()
            optimiser.step(gradients)
            nbytes = settle(optimiser).nbytes
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        after = ut.stats()
    assert (after.compiles, after.interpreted_ops) == (before.compiles, before.interpreted_ops)
    assert peak < nbytes / 4


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ({"w": np.ones((3, 2))}, r"shape \(2, 3\) for 'w', got \(3, 2\)"),
        ({"w": None}, "for 'w', got NoneType"),
        ({"v": np.ones((2, 3))}, "structure of the parameters"),
    ],
)
def test_wrong_gradients_change_nothing(gradients, message):
    optimiser = optim.Adam({"w": np.ones((2, 3))})
    with pytest.raises(ValueError, match=message):
        optimiser.step(gradients)
    assert optimiser.steps == 0 and np.all(optimiser.params["w"] == 1)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: optim.SGD({"n": np.arange(2)}), TypeError, "'n' is an array of int64"),
        (lambda: optim.SGD({"z": np.ones(2, complex)}), TypeError, "'z' is an array of complex128"),
        (lambda: optim.SGD([]), ValueError, "at least one parameter"),
        (lambda: optim.SGD(1.0, lr=-1), ValueError, "0 <= lr"),
        (lambda: optim.SGD(1.0, lr=lambda step: math.nan).step(1.0), ValueError, "0 <= lr"),
        (lambda: optim.SGD(1.0, nesterov=True), ValueError, "needs a momentum"),
        (lambda: optim.Adam(1.0, betas=(0.9, 1)), ValueError, r"betas\[1\] < 1"),
        (lambda: optim.Adam(np.ones(2, np.float16)), ValueError, "is 0 in float16"),
        (lambda: optim.cosine(1.0, 5, warmup=6), ValueError, "warmup <= steps"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_cosine_schedule():
    lr = optim.cosine(3.0, 5, warmup=2, final=1.0)
    assert list(map(lr, range(7))) == pytest.approx([1.5, 3, 3, 2.5, 1.5, 1, 1])


@pytest.mark.parametrize("convert", [lambda x: x, np.array])
def test_a_replaced_parameter_is_trained_on(convert):
    layer = nn.Linear(1, 1, rng=nn.Generator(0))
    optimiser = optim.SGD({"w": np.ones(2), "pair": (1.0, 2.0), "layer": layer}, lr=0.25)
    params, kept = optimiser.params, convert(np.clip(optimiser.params["w"], 0, 0.5))
    params["w"], params["pair"], params["layer"].bias = kept, params["pair"][::-1], np.array([3.0])
    for _ in range(2):
        optimiser.step(ut.grad(lambda p: np.sum(p["w"] + p["layer"].bias) + p["pair"][0])(params))
    assert [x.tolist() for x in (params["w"], *params["pair"], params["layer"].bias)] == [[0, 0], 1.5, 1, [2]]
    assert kept.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda params: params.pop("b"), "'b' has been removed"),
        (lambda params: params.update(b=np.ones(3)), r"'b' has been replaced by one of shape \(3,\)"),
        (lambda params: params.update(c=np.ones(2)), "'c' is new"),
        (lambda params: params.update(a=np.zeros(2), b=np.full(2, 2.0)), "'a' and a parameter that is tied"),
    ],
)
def test_a_replacement_that_cannot_be_trained_is_refused(change, message):
    optimiser = optim.SGD(dict.fromkeys("ab", np.ones(2)))
    view = optimiser.params["a"]
    change(optimiser.params)
    with pytest.raises(ValueError, match=message):
        optimiser.step(dict.fromkeys("ab", np.ones(2)))
    assert view.tolist() == [1, 1]


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_a_step_is_all_or_nothing(error):
    def state(optimiser):
        """What a further step gives, which depends on the count, the moments and what has been accumulated."""
        optimiser.step(tree(3))
        return optimiser.steps, [x.tolist() for x in optree.tree_leaves(optimiser.params)]

    def prepared():
        optimiser = optim.Adam(tree(0), lr=0.1)
        optimiser.accumulate(tree(1))
        return optimiser

    def fail_at(count):
        def trace(frame, event, _):
            nonlocal count
            count -= event == "line"
            if not count:
                raise error
            return trace if "optim" in frame.f_code.co_filename and "flat" not in frame.f_code.co_filename else None

        return trace

    with ut.config(compile="off"):
        whole, gradients = prepared(), tree(2)
        whole.step(gradients)
        outcomes = [state(prepared()), state(whole)]
        for count in itertools.count(1):
            optimiser, tracer = prepared(), sys.gettrace()
            sys.settrace(fail_at(count))
            try:
                optimiser.step(gradients)
                break
            except error:
                pass
            finally:
                sys.settrace(tracer)
            assert state(optimiser) in outcomes
    assert count > 20


def test_a_replayed_step_is_all_or_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    optimiser, gradient = optim.SGD(np.zeros(1), lr=1.0), ut.asarray(np.ones(1))
    step = ut.jit(lambda: optimiser.step(gradient))
    step(), step()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("undertow.runtime.queue.run", interrupt)
        step()
    assert optimiser.steps == -optimiser.params[0] == 2
