"""`jit` gives what the plain function gives, and skips its Python. Staleness is in test_jit_staleness.py."""

import datetime
import gc
import logging
import threading
import types
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
import undertow.numpy as xp
from undertow import nn, optim
from undertow.recording.recorder import read
from undertow.runtime import queue, scripts
from undertow.transforms import jit as jit_package

pytestmark = pytest.mark.filterwarnings("error::undertow.JitWarning")

RNG = np.random.default_rng(0)


def counted(function):
    """`function` under jit, and a list that grows whenever its Python runs."""
    calls, logger = [], logging.Logger("calls")
    logger.addFilter(calls.append)

    def logged(*arguments, **keywords):
        logger.info("called")
        return function(*arguments, **keywords)

    return ut.jit(logged), calls


def recurrent(w, xs):
    h = xp.zeros(len(w))
    for x in xs:
        h = np.tanh(w @ h + x)
    return np.sum(h * h)


def recurrent_gradient(w, xs):
    states = [np.zeros(len(w))]
    for x in xs:
        states.append(np.tanh(w @ states[-1] + x))
    g, total = 2 * states[-1], np.zeros_like(w)
    for before, after in zip(states[-2::-1], states[:0:-1]):
        g = g * (1 - after**2)
        total, g = total + np.outer(g, before), w.T @ g
    return total


@pytest.mark.parametrize("convert", [np.asarray, ut.asarray])
def test_around_grad_the_python_runs_once_for_each_shape(mode, convert):
    step, calls = counted(ut.grad(recurrent))
    for length in 20, 31, 20, 31, 20:
        w, xs = RNG.normal(size=(4, 4)) / 2, RNG.normal(size=(length, 4))
        found = step(convert(w), convert(xs))
        assert type(found) is type(convert(w))
        assert_allclose(found, recurrent_gradient(w, xs), rtol=1e-10)
    assert len(calls) == 2


@pytest.mark.parametrize(("limit", "graphs"), [(2000, range(1, 2)), (120, range(2, 7))])
def test_a_call_that_keeps_recurring_becomes_one_graph_or_a_few(monkeypatch, limit, graphs):
    monkeypatch.setattr(scripts, "_SEAMS_A_NODE", 0.1)
    monkeypatch.setattr(scripts, "_MAX_JOINED_NODES", limit)
    runs, run = [], queue.run
    monkeypatch.setattr(queue, "run", lambda queued, commit: runs.append(len(queued)) or run(queued, commit))
    total, expected = ut.asarray(np.zeros((4, 4))), np.zeros((4, 4))

    @ut.jit
    def step(w, xs):
        total[...] += ut.grad(recurrent)(w, xs)

    with ut.config(compile="now"):
        for _ in range(9):
            w, xs = RNG.normal(size=(4, 4)) / 2, RNG.normal(size=(20, 4))
            step(w, xs)
            expected += recurrent_gradient(w, xs)
            assert_allclose(total, expected, rtol=1e-10)
    assert runs[0] > 10 and runs[-1] in graphs


def test_inside_grad(mode):
    inner, calls = counted(recurrent)
    for _ in range(3):
        w, xs = RNG.normal(size=(4, 4)) / 2, RNG.normal(size=(20, 4))
        assert_allclose(ut.grad(lambda w, xs: 3 * inner(w, xs))(w, xs), 3 * recurrent_gradient(w, xs), rtol=1e-10)
    assert len(calls) == 1


def test_between_two_transforms():
    slope, calls = counted(ut.grad(lambda x: np.sum(x**3 * ut.stop_gradient(x))))
    for x in RNG.normal(size=(3, 5)):
        assert_allclose(slope(x), 3 * x**3)
        assert_allclose(ut.grad(lambda x: np.sum(slope(x)))(x), 6 * x**2)
        assert_allclose(ut.jvp(slope, (x,), (x,))[1], 6 * x**3)
    assert len(calls) == 2


def test_around_other_transforms():
    @ut.custom_vjp
    def doubled(x):
        return x

    doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))

    def derivatives(x):
        return (
            ut.hessian(lambda x: np.sum(x**3))(x),
            ut.vmap(ut.grad(np.sin))(x),
            ut.jvp(np.exp, (x,), (x,))[1],
            ut.grad(lambda x: np.sum(ut.checkpoint(np.sin)(doubled(x))))(x),
        )

    step, calls = counted(derivatives)
    for x in RNG.normal(size=(3, 4)):
        for found, expected in zip(step(x), (np.diag(6 * x), np.cos(x), x * np.exp(x), 2 * np.cos(x)), strict=True):
            assert_allclose(found, expected)
    assert len(calls) == 1


def test_under_vmap_and_under_another_jit():
    inner = ut.jit(lambda x: np.sum(x * x))
    outer, calls = counted(lambda x: inner(x) + inner(2 * x))
    for x in RNG.normal(size=(3, 2, 4)):
        assert_allclose(ut.vmap(inner)(x), np.sum(x * x, axis=1))
        assert_allclose(outer(x), 5 * np.sum(x * x))
    assert len(calls) == 1


def test_as_a_method_with_keywords():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @ut.jit
        def __call__(self, x, *, shift=0.0):
            return self.factor * x + shift

    x = np.arange(3.0)
    for factor, shift in [(2, 1.0), (2, 1.0), (3, 1.0), (2, 5.0)]:
        assert_array_equal(Scaler(factor)(x, shift=shift), factor * x + shift)


def test_results_keep_their_structure_and_are_new_each_time():
    class Result:
        pass

    def function(x):
        result, y = Result(), x + 1
        result.parts = [y, x]
        return {"same": (y, y), "object": result, "text": "a", "none": None, "constant": np.ones(2), "sum": y.sum()}

    step, calls = counted(function)
    for x in map(ut.asarray, RNG.normal(size=(3, 2))):
        found = step(x)
        assert found["same"][0] is found["same"][1] is found["object"].parts[0]
        assert found["object"].parts[1] is x
        assert_array_equal(found["same"][0], np.asarray(x) + 1)
        assert (found["text"], found["none"], found["constant"].tolist()) == ("a", None, [1, 1])
        found["constant"][0] = 7
        found["same"][0][...] = 0
        assert_allclose(found["sum"], np.sum(np.asarray(x) + 1))
    assert len(calls) == 1


def test_returned_views_alias_as_they_would():
    def function(x):
        y = x * 2
        return x[1:], y, y[::-1]

    step, calls = counted(function)
    for _ in range(3):
        x = ut.asarray([1.0, 2.0, 3.0])
        tail, y, flipped = step(x)
        tail[0] = flipped[0] = -1
        assert (x.tolist(), y.tolist()) == ([1, -1, 3], [2, 4, -1])
    assert len(calls) == 1


@pytest.mark.parametrize("convert", [np.array, ut.asarray])
def test_writes_reach_the_arguments(mode, convert):
    def update(params, g):
        params["a"] -= g
        params["b"] = params["b"] * 2

    step, calls = counted(update)
    a, b = convert([1.0, 2.0]), convert([3.0])
    params = {"a": a, "b": b}
    for _ in range(3):
        step(params, convert([0.5, 1.0]))
    assert params["a"] is a and type(params["b"]) is type(b)
    assert (a.tolist(), b.tolist(), params["b"].tolist(), len(calls)) == ([-0.5, -1], [3], [24], 1)


def test_a_write_shows_in_an_ndarray_that_overlaps():
    def write(a, b):
        a.fill(7)
        return b.sum()

    x, step = np.arange(4.0), ut.jit(write)
    assert_array_equal(ut.jit(np.add)(x[1:], x[:-1]), [1, 3, 5])
    assert [step(np.zeros(3), np.ones(3)) for _ in range(2)] == [3, 3]
    with pytest.warns(ut.JitWarning, match="overlaps another"):
        assert step(x[1:], x[:-1]) == 14
    assert_array_equal(x, [0, 7, 7, 7])


@pytest.mark.parametrize("size", [4, 1 << 18], ids=["copied", "lent"])
def test_results_alias_ndarrays_as_they_would(size):
    def function(x):
        return x, {"row": x.reshape(2, -1)[1, ::-1]}, x + 0

    step, calls = counted(function)
    for _ in range(3):
        x = np.zeros(size)
        same, views, new = step(x)
        assert same is x and x.flags.writeable
        views["row"][0], new[0] = 1, 2
        assert x[-1] == x.sum() == 1
    assert len(calls) == 1


def test_a_view_that_is_put_in_an_argument_is_a_view():
    parts = [np.zeros(2)]
    ut.jit(lambda parts: parts.append(parts[0][1:]))(parts)
    parts[1].fill(3)
    assert parts[0].tolist() == [0, 3]


def test_a_returned_row_at_a_computed_index_is_a_view():
    step = ut.jit(lambda x: x[np.argmax(x[:, 0])])
    x = np.array([[1.0, 5.0], [2.0, 6.0]])
    with pytest.warns(ut.JitWarning, match="computed index"):
        step(x).fill(0)
    assert x.tolist() == [[1, 5], [0, 0]]


def test_rebound_variables_and_attributes(mode):
    class State:
        pass

    state, total = State(), ut.asarray(np.zeros(2))
    state.history = [ut.asarray([1.0, 0.0]), ut.asarray([0.0, 1.0])]

    def advance(x):
        nonlocal total
        state.history = [state.history[1], state.history[0] + state.history[1]]
        total = total + x

    step, calls = counted(advance)
    for _ in range(5):
        step(ut.asarray([1.0, 2.0]))
    assert (state.history[1].tolist(), total.tolist(), len(calls)) == ([5, 8], [5, 10], 1)


def test_state_that_the_first_call_creates():
    state = {}

    def accumulate(x):
        state["total"] = state["total"] + x if state else x * 1

    step, calls = counted(accumulate)
    for _ in range(5):
        step(ut.asarray([1.0]))
    assert (state["total"].tolist(), len(calls)) == ([5], 2)


class Classifier(nn.Module):
    def __init__(self, seed):
        rng = nn.Generator(seed)
        self.embedding = nn.Embedding(11, 6, rng=rng)
        self.layers = nn.Sequential(
            nn.Linear(6, 8, rng=rng), nn.BatchNorm(8), nn.relu, nn.Dropout(0.3, rng=rng), nn.Linear(8, 3, rng=rng)
        )

    def __call__(self, tokens):
        return self.layers(self.embedding(tokens).mean(axis=1))


def train(optimiser, tokens, labels):
    loss, gradient = ut.value_and_grad(lambda model: nn.cross_entropy(model(tokens), labels))(optimiser.params)
    optimiser.step(gradient)
    return loss


@pytest.mark.parametrize(
    "make",
    [
        partial(optim.AdamW, lr=optim.cosine(0.05, 10, warmup=2), max_norm=1.0),
        partial(optim.SGD, lr=0.1, momentum=0.9),
    ],
)
def test_a_whole_training_step_with_dropout_and_a_schedule(mode, make):
    """Two models share the one recording. The reference is the same step without jit, which tests/optim checks."""
    step, calls = counted(train)
    pairs = [(make(Classifier(seed)), make(Classifier(seed))) for seed in (1, 2)]
    for turn in range(5):
        for replayed, plain in pairs:
            batch = RNG.integers(11, size=(9, 4)), RNG.integers(3, size=9)
            if turn == 3:
                replayed.lr = plain.lr = 0.01
            assert_allclose(step(replayed, *batch), train(plain, *batch), rtol=1e-4)
    for replayed, plain in pairs:
        assert replayed.steps == 5
        assert repr(replayed.params.named_generators()) == repr(plain.params.named_generators())
        for name, expected in plain.params.state_dict().items():
            if name != "layers.0.bias":  # batch norm leaves it only rounding errors, which Adam scales up
                assert_allclose(replayed.params.state_dict()[name], expected, rtol=1e-2, atol=2e-2, err_msg=name)
    assert len(calls) == 1


def test_a_bad_label_raises_and_the_step_is_not_taken():
    step, optimiser = ut.jit(train), optim.Adam(Classifier(0))
    tokens, labels = RNG.integers(11, size=(9, 4)), RNG.integers(3, size=9)
    for _ in range(2):
        step(optimiser, tokens, labels)
    before = np.array(optimiser.params.embedding.weight)
    with pytest.raises(IndexError):
        step(optimiser, tokens, labels + 2)
    assert optimiser.steps == 2
    assert_array_equal(optimiser.params.embedding.weight, before)


def test_computed_indices_are_checked_on_every_replay(mode):
    def lookup(table, tokens):
        total = table[tokens].sum() + table[np.argmax(tokens), 1:].sum()
        for token in tokens:
            total = total + table[token, 0] * 10
        return total

    step, calls = counted(ut.value_and_grad(lookup))
    table = RNG.normal(size=(5, 2))
    for tokens in np.array([[0, 1, 4], [3, 3, -1], [2, -5, 0]]):
        expected = np.zeros((5, 2))
        np.add.at(expected, tokens, [11, 1])
        expected[np.argmax(tokens), 1] += 1
        value, gradient = step(table, tokens)
        assert_allclose(value, lookup(table, tokens))
        assert_allclose(gradient, expected)
    assert len(calls) == 1
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        step(table, np.array([0, 5, 1]))
    assert_allclose(step(table, tokens)[0], value)


def test_writes_at_computed_indices(mode):
    def write(x, i, repeated):
        column = x[..., i[0]]
        column += 1
        x[repeated, 0] = column[:3]
        x[i[1]] *= 2
        return column.sum()

    step, calls = counted(write)
    for i, repeated in [([1, 0], [0, 1, 2]), ([2, 3], [1, 1, 0]), ([-1, -1], [3, 0, 3])]:
        expected = RNG.normal(size=(4, 3))
        found = ut.asarray(expected)
        assert_allclose(step(found, ut.asarray(i), ut.asarray(repeated)), write(expected, np.array(i), repeated))
        assert_allclose(found, expected)
    assert len(calls) == 1


def test_a_factorisation_that_fails_in_a_replay_can_be_caught():
    def root(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return -a

    step, calls = counted(root)
    assert [step(np.array([[a]])).item() for a in (4.0, 9.0, -2.0, 16.0)] == [2, 3, 2, 4]
    assert len(calls) == 2


def test_values_that_no_argument_affects_may_be_read():
    step, calls = counted(lambda x: x[xp.arange(3) % 2 == 0] * int(xp.ones(2).sum()))
    for x in RNG.normal(size=(3, 3)):
        assert_array_equal(step(x), 2 * x[::2])
    assert len(calls) == 1


def test_afresh_is_called_once_for_every_call():
    rng, twin, size = np.random.default_rng(5), np.random.default_rng(5), [2]
    draw = ut.afresh(lambda scale: {"noise": scale * rng.normal(size=size[0])})
    step, calls = counted(lambda x: x + draw(2)["noise"] * draw(3)["noise"])
    for _ in range(3):
        assert_allclose(step(np.ones(2)), 1 + 6 * twin.normal(size=2) * twin.normal(size=2))
    assert len(calls) == 1
    size[0] = 1
    for _ in range(3):
        assert_allclose(step(np.ones(2)), np.full(2, 1 + 6 * twin.normal() * twin.normal()))
    assert len(calls) == 3


def test_afresh_may_draw_from_any_generator():
    rng, twin = nn.Generator(3), nn.Generator(3)
    draw = ut.afresh(lambda: rng.uniform(2) + np.random.rand())
    step, calls = counted(lambda x: x + draw())
    np.random.seed(0)
    for shared in np.random.RandomState(0).rand(3).tolist():
        assert_allclose(step(np.zeros(2)), twin.uniform(2) + shared, rtol=1e-6)
    assert len(calls) == 1


def test_a_failed_check_does_not_call_afresh_twice():
    numbers = iter(range(1, 9))
    number = ut.afresh(lambda: float(next(numbers)))

    @ut.jit
    def step(a):
        n = number()
        try:
            return n * np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return n * a

    assert [step(np.array([[a]])).item() for a in (1.0, 1.0, -1.0, 1.0)] == [1, 2, -3, 4]


def test_two_steps_and_a_change_of_mode_in_one_call():
    def twice(optimiser, *batch):
        train(optimiser, *batch)
        train(optimiser, *batch)
        optimiser.params.eval()
        scores = optimiser.params(batch[0])
        optimiser.params.train()
        return scores

    step, calls = counted(twice)
    replayed, plain = optim.SGD(Classifier(1), 0.1), optim.SGD(Classifier(1), 0.1)
    for _ in range(4):
        batch = RNG.integers(11, size=(9, 4)), RNG.integers(3, size=9)
        assert_allclose(step(replayed, *batch), twice(plain, *batch), rtol=1e-3, atol=1e-5)
    assert len(calls) == 2


def test_code_that_does_not_run_is_no_reason_to_refuse():
    class Model(nn.Module):
        def __init__(self):
            self.w = ut.asarray(np.random.default_rng(0).random(2))

        def __repr__(self):
            return f"Model at {id(self)}"

        def __call__(self, x, options):
            return x * self.w * options.random * options.start.year

    model, options = Model(), types.SimpleNamespace(random=3, start=datetime.date(2000, 1, 1))
    step, calls = counted(model)
    for x in RNG.normal(size=(3, 2)):
        assert_allclose(step(x, options), 6000 * x * np.random.default_rng(0).random(2))
    assert len(calls) == 1


def test_results_are_made_without_the_hooks_of_their_class():
    class Result:
        __slots__ = ("__dict__", "total")

        def __getstate__(self):
            return {}

    def function(x):
        result = Result()
        result.total, result.doubled, result.mark = x.sum(), 2 * x, mark
        return result

    mark = object()
    step, calls = counted(function)
    for x in RNG.normal(size=(3, 2)):
        found = step(ut.asarray(x))
        assert_allclose([found.total.item(), *found.doubled.tolist()], [x.sum(), *2 * x])
        assert found.mark is mark
    assert len(calls) == 1


def test_a_write_to_an_ndarray_is_kept_when_the_function_raises():
    @ut.jit
    def step(x):
        x += 1
        raise KeyError

    x = np.zeros(2)
    with pytest.raises(KeyError):
        step(x)
    assert x.tolist() == [1, 1]


def test_a_key_does_not_keep_a_transformed_function_alive():
    step, held = ut.jit(lambda f, x: f(x)), ut.asarray(3.0)
    assert step(ut.grad(partial(np.multiply, held)), ut.asarray(1.0)) == 3
    held = weakref.ref(held)
    gc.collect()
    assert held() is None


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(jit_package, "MAX_RECORDINGS", 4)
    step, calls = counted(lambda x, n: x * n)
    for n in [*range(6), 5, 2, 0]:
        assert step(np.ones(1), n) == n
    assert len(calls) == 7


def test_it_stops_recording_calls_that_never_recur_and_starts_again(monkeypatch):
    recordings = []
    original = jit_package.Recording
    monkeypatch.setattr(jit_package, "Recording", lambda: recordings.append(1) or original())
    step, calls = counted(lambda x, n: x * n)
    x = ut.asarray([1.0])
    for n in range(500):
        step(x, n)
    assert len(recordings) < 150
    for _ in range(300):
        step(x, -1)
    calls.clear()
    for _ in range(20):
        assert step(x, -1).item() == -1
    assert len(calls) <= 1


@pytest.mark.parametrize("first", [np.ones, xp.ones])
@pytest.mark.parametrize("second", [np.ones, xp.ones])
def test_results_keep_their_type_once_it_has_stopped_recording(first, second):
    step = ut.jit(lambda x, y, n: xp.asarray(x) + y * n)
    expected = np.ndarray if first is second is np.ones else ut.Array
    for n in range(200):
        result = step(first(1), second(1), n)
        assert type(result) is expected and result[0] == 1 + n


def test_a_recording_keeps_no_argument_or_result_alive():
    step, x = ut.jit(lambda x: x * 2), ut.asarray(np.ones(5))
    y = step(x)
    arrays = [weakref.ref(thing) for thing in (x, y, x._value.data, read(y._value))]
    del x, y
    gc.collect()
    assert [ref() for ref in arrays] == [None] * 4


def test_an_exception_in_the_function_leaves_it_usable():
    step = ut.jit(lambda a, b: a @ b)
    with pytest.raises(ValueError, match="matmul"):
        step(np.ones(2), np.ones(3))
    assert [step(np.ones(2), np.full(2, n)) for n in (1.0, 2.0)] == [2, 4]


def test_settings_apply_to_replays():
    step, x = ut.jit(np.tanh), ut.asarray(np.ones(4))
    for mode in "off", "now", "off":
        with ut.config(compile=mode):
            step(x)
            before = ut.stats()
            assert_allclose(step(x), np.tanh(np.ones(4)))
            assert (ut.stats().native_ops > before.native_ops) == (mode == "now")


def test_threads_share_one_function():
    step, errors = ut.jit(ut.grad(recurrent)), []

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(15):
            w, xs = rng.normal(size=(3, 3)) / 2, rng.normal(size=(rng.integers(14, 17), 3))
            errors.append(np.abs(step(w, xs) - recurrent_gradient(w, xs)).max())

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 60 and max(errors) < 1e-12
