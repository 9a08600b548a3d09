"""Programs with data and state of their own. Under `jit` each must do what it does in plain NumPy, call for call.

A program is a generator function. It is given what to wrap its step in, and yields all that can be observed.
"""

import collections
import contextlib
import copy
import cProfile
import dataclasses
import enum
import functools
import gc
import logging
import math
import pstats
import threading
import time
import types
import warnings

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.linalg
import scipy.sparse
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import undertow as ut
from undertow import nn, optim
from undertow.transforms.jit import inputs, replays

REPLAYED, NOT_REPLAYED = {}, {}


def replayed(at_least):
    return lambda program: REPLAYED.setdefault(program.__name__, (program, at_least))[0]


def warns(words):
    return lambda program: NOT_REPLAYED.setdefault(program.__name__, (program, words))[0]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic | float):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-12, strict=True)
    else:
        assert found == expected


def compare(program, monkeypatch):
    """The warnings and the number of replays."""
    count, replay = [], replays.Replay.__call__
    monkeypatch.setattr(replays.Replay, "__call__", lambda *given: (replay(*given), count.append(1))[0])
    expected = list(map(copy.deepcopy, program(lambda function: function)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = list(map(copy.deepcopy, program(ut.jit)))
    assert_same(found, expected)
    return [each for each in caught if each.category is ut.JitWarning], len(count)


# Data


@replayed(5)
def regression_on_data_that_is_refilled(jit):
    x, y, w = normal(20, 3), normal(20), np.zeros(3)

    def loss(w):
        centred = (x - x.mean(axis=0)) / x.std(axis=0)
        return np.mean((centred @ w - y) ** 2) + 0.1 * w @ w

    step = jit(ut.value_and_grad(loss))
    for turn in range(7):
        value, gradient = step(w)
        w -= 0.1 * gradient
        x[turn] += 1
        y = normal(20, seed=turn)
        if turn == 3:
            x, y = x[:10], y[:10]
        y = y[: len(x)]
        yield value, gradient


@replayed(4)
def a_likelihood_with_its_data_on_self(jit):
    @dataclasses.dataclass
    class Model:
        counts: np.ndarray
        design: np.ndarray
        prior: float = 2.0

        @property
        def size(self):
            return len(self.counts)

        def loss(self, beta):
            rate = self.design @ beta
            total = np.sum(np.exp(rate) - self.counts * rate + scipy.special.gammaln(self.counts + 1))
            return total / self.size - scipy.stats.norm.logpdf(beta, 0, self.prior).sum()

    model = Model(np.arange(6), normal(6, 2))
    step = jit(ut.grad(model.loss))
    for turn in range(6):
        yield step(normal(2, seed=turn))
        model.counts[turn] += 2
        model.prior = 2.0 + (turn > 2)


@replayed(3)
def data_in_a_partial_a_default_and_containers(jit):
    layers = [(normal(3, 3), normal(3)), (normal(3, 3, seed=1), normal(3, seed=1))]
    named = {"scale": np.ones(3), "rows": [normal(2), normal(2, seed=2)]}
    shift, target = np.ones(3), normal(3)

    def loss(h, target, shift=shift):
        for w, b in layers:
            h = np.tanh(w @ h + b)
        for index, (first, second) in enumerate(named["rows"]):
            h = h + index * first * second
        extra = np.stack(named["rows"]).sum() + sum(named["rows"]).sum() + sum(np.sum(w**2) for w, _ in layers)
        return np.sum((h * named["scale"] + shift - target) ** 2) * extra

    step = jit(ut.value_and_grad(functools.partial(loss, target=target)))
    for _ in range(4):
        yield step(np.ones(3))
        for array in *layers[0], layers[1][1], named["scale"], *named["rows"], shift, target:
            array *= 1.1


@replayed(3)
def minibatches_of_large_data(jit):
    data = normal(50_000, 4)
    step = jit(ut.grad(lambda w, rows: np.sum((data[rows] @ w) ** 2)))
    for turn in range(4):
        yield step(np.ones(4), np.arange(5) * 7 + turn)
        data *= 2


@replayed(3)
def minibatches_that_are_drawn_afresh(jit):
    data, rng = normal(30, 2), np.random.default_rng(1)
    rows = ut.afresh(lambda: rng.shuffle(data) or rng.integers(len(data), size=4))

    def loss(w):
        chosen = rows()
        return np.sum((data[chosen] @ w) ** 2)

    step = jit(ut.grad(loss))
    for _ in range(4):
        yield step(np.ones(2))


@replayed(3)
def a_scalar_recursion_over_a_series(jit):
    returns = normal(30) / 10

    def garch(p):
        variance, total = returns.var(), 0.0
        for t in range(1, len(returns)):
            variance = p[0] + p[1] * returns[t - 1] ** 2 + p[2] * variance
            total += math.log(variance) + np.asarray(returns)[t] ** 2 / variance
        return total

    step = jit(ut.value_and_grad(garch))
    for turn in range(4):
        yield step(np.array([0.01, 0.1, 0.8]))
        returns[turn] += 0.3


@replayed(4)
def a_branch_and_a_mask_on_the_data(jit):
    data, labels = np.array([1.0, -2.0, 3.0]), np.array([0, 1, 1])

    def loss(w):
        sign = 1 if data[0] > 0 else -1
        return sign * np.sum(w * data[labels == 1].sum()) * len(np.unique(labels))

    step = jit(ut.grad(loss))
    for change in lambda: None, lambda: np.negative(data, out=data), lambda: labels.fill(1), lambda: data.fill(2):
        change()
        yield step(np.ones(2)), step(np.zeros(2))


@replayed(3)
def data_inside_the_objects_of_libraries(jit):
    matrix = scipy.sparse.csr_array(np.array([[1.0, 0.0], [2.0, 3.0]]))
    spline = scipy.interpolate.CubicSpline(np.arange(4.0), np.arange(4.0) ** 2)
    prior, line = scipy.stats.norm(np.zeros(2), 2.0), np.poly1d([1.0, 2.0])
    step = jit(ut.value_and_grad(lambda x: np.sum(spline(matrix @ x) + prior.logpdf(x) + line(x))))
    for change in lambda: None, lambda: matrix.data.fill(0.5), lambda: spline.c.fill(1), lambda: line.coeffs.fill(3):
        change()
        yield step(np.full(2, 0.3)), step(np.full(2, 0.4))


@replayed(3)
def a_gaussian_process(jit):
    t, y = np.linspace(0, 1, 6), normal(6)

    def evidence(p):
        kernel = np.exp(p[0] - (t[:, None] - t) ** 2 / np.exp(p[1])) + 0.1 * np.eye(len(t))
        factor = scipy.linalg.cho_factor(kernel, lower=True)
        return y @ scipy.linalg.cho_solve(factor, y) / 2 + np.log(np.diag(factor[0])).sum()

    step = jit(ut.value_and_grad(evidence))
    for turn in range(4):
        yield step(np.array([0.1, -1.0]))
        t[turn] -= 0.05
        y += 1


@replayed(2)
def ndarrays_that_are_not_of_numbers(jit):
    names, table = np.array(["a", "b"]), np.zeros(2, [("mass", float)])
    step = jit(lambda x: x * (names == "a") + table["mass"])
    for change in lambda: None, lambda: names.fill("a"), lambda: table["mass"].fill(2):
        change()
        yield step(np.ones(2)), step(np.zeros(2))


@replayed(2)
def python_that_reads_with_no_name_in_sight(jit):
    class Mode(enum.Enum):
        FAST = 1
        SLOW = 2

    class Base:
        gain = 1.0

        def __mul__(self, x):
            return self.gain * x

    class Derived(Base):
        def __mul__(self, x):
            return super().__mul__(x) + super().gain

    Point = collections.namedtuple("Point", "x y")
    options, rows, thing = types.SimpleNamespace(mode=Mode.FAST), [np.ones(2), np.ones(2)], Derived()

    @contextlib.contextmanager
    def scaled():
        yield len(rows)

    def each():
        yield from rows

    def function(x):
        with scaled() as scale:
            x = thing * (x * scale)
        match options.mode:
            case Mode.SLOW:
                x = x + 1
        (a, b), _ = rows
        point = Point(*rows[1])
        total = functools.reduce(np.add, rows) + sum(each()) + sum(map(np.sum, rows))
        return x * (a - 2 * b) + point.x + total + getattr(options, "extra", 0)

    step = jit(function)
    for change in (
        lambda: None,
        lambda: rows[0].fill(3),
        lambda: rows[1].fill(5),
        lambda: setattr(Base, "gain", 2.0),
        lambda: setattr(Derived, "gain", 4.0),
        lambda: setattr(Base, "__mul__", lambda self, x: -x),
        lambda: setattr(options, "mode", Mode.SLOW),
        lambda: setattr(options, "extra", 7),
    ):
        change()
        yield step(np.ones(2)), step(np.zeros(2))


@replayed(2)
def a_data_set_with_special_methods(jit):
    class Data:
        def __init__(self):
            self.rows = normal(3, 2)

        def __len__(self):
            return len(self.rows)

        def __iter__(self):
            return iter(self.rows)

    data = Data()
    step = jit(lambda w: (lambda **named: named["total"] / len(data))(total=sum(row @ w for row in data)))
    for rows in data.rows, normal(3, 2, seed=1), normal(4, 2), normal(4, 2, seed=1):
        data.rows = rows
        yield step(np.ones(2))


@replayed(5)
def state_that_is_not_read_may_change(jit):
    options = types.SimpleNamespace(scale=2.0, calls=0, log=[], clock=time.time, rng=np.random.default_rng(0))

    def function(x):
        if options.scale < 0:
            options.log.append(options.clock() + options.rng.random() + options.calls)
        return x * options.scale

    step = jit(function)
    for options.calls in range(6):
        options.log.append(0)
        yield step(np.ones(2))


@replayed(4)
def globals_that_share_a_name_with_a_local(jit):
    def function(x):
        size = x.size
        return sum(x * turn for turn in range(size)) + sum([rate * x for rate in [rate, 1.0]])  # noqa: F821

    namespace = {"__name__": __name__}
    step = jit(types.FunctionType(function.__code__, namespace))
    for n in range(6):
        namespace.update(turn=n, size=n, rate=1.0 + (n > 2))
        yield step(np.ones(2))


# Writes


@replayed(3)
def work_arrays_under_a_gradient(jit):
    class Rod:
        def __init__(self):
            self.u, self.source = np.zeros(8), np.linspace(0, 1, 8)

        def warmth(self, conductivity):
            self.u[:] = self.source
            for step in range(5):
                self.u[0] = math.sin(0.1 * step * conductivity)
                self.u[1:-1] += conductivity * np.diff(self.u, 2)
            return float(self.u.sum())

    rod = Rod()
    step, u = jit(ut.grad(rod.warmth)), rod.u
    for turn in range(4):
        yield step(np.array(0.1 * turn)), rod.u, rod.u is u
        rod.source += 1


@replayed(4)
def a_simulation_that_swaps_its_buffers(jit):
    class Wave:
        def __init__(self):
            self.now, self.before, self.clock = normal(6), np.zeros(6), np.zeros(())

        def advance(self):
            np.subtract(2 * self.now + 0.1 * np.roll(self.now, 1), self.before, out=self.before)
            self.now, self.before = self.before, self.now
            self.clock += 0.5
            self.energy = np.sum(self.now**2)
            self.tail = self.now[3:]
            return self.now

    wave = Wave()
    step, first = jit(wave.advance), wave.now
    for _ in range(6):
        yield step() is wave.now, vars(wave), wave.now is first, wave.tail.base is wave.now


@replayed(3)
def momentum_kept_in_a_dict_and_a_closure(jit):
    data, state, w = normal(5, 2), {"velocity": np.zeros(2)}, np.ones(2)

    def descend(rate):
        nonlocal w
        gradient = ut.grad(lambda w: np.sum((data @ w) ** 2))(w)
        state["velocity"] = 0.9 * state["velocity"] + gradient
        w = w - rate * state["velocity"]
        return np.linalg.norm(gradient)

    step = jit(descend)
    for _ in range(4):
        yield step(0.01), w, state


@replayed(2)
def a_plain_store_and_a_flag(jit):
    state = types.SimpleNamespace(counts=np.zeros(3, int), is_stale=True)

    def function(x):
        state.counts[1] += 1
        state.is_stale = False
        return x * state.counts

    step = jit(function)
    for _ in range(3):
        state.is_stale = True
        yield step(np.ones(3)), vars(state)


@replayed(2)
def an_argument_that_is_captured_too(jit):
    data = np.zeros(2)

    def function(x):
        x += 1
        return data * 2

    step = jit(function)
    for x in data, np.zeros(2), data, np.zeros(2):
        yield step(x), x


@replayed(2)
def a_gradient_outside_that_reaches_a_captured_ndarray(jit):
    work = np.zeros(2)
    inner = jit(lambda x: np.sum(x * work**2))

    def loss(p):
        work[:] = p * np.arange(1, 3)
        return inner(np.ones(2))

    for p in 1.0, 2.0, 3.0:
        yield ut.grad(loss)(p), inner(np.ones(2))


@replayed(3)
def training_on_captured_data(jit):
    x, labels, rng = normal(8, 3).astype(np.float32), np.arange(8) % 2, nn.Generator(0)
    model = nn.Sequential(nn.Linear(3, 4, rng=rng), nn.relu, nn.Dropout(0.2, rng=rng), nn.Linear(4, 2, rng=rng))
    optimiser = optim.SGD(model, lr=lambda steps: 0.1 / (1 + steps))

    def train():
        loss, gradient = ut.value_and_grad(lambda model: nn.cross_entropy(model(x), labels))(optimiser.params)
        optimiser.step(gradient)
        return loss

    step = jit(train)
    for _ in range(4):
        yield round(step().item(), 4)
        x[::-1] = x * 2


@replayed(1)
def state_that_an_afresh_function_changes_now_and_then(jit):
    state = types.SimpleNamespace(calls=0, epoch=0)

    @ut.afresh
    def tick():
        state.calls += 1
        state.epoch = state.calls // 4
        return 0.0

    after, before = jit(lambda x: tick() + x * state.epoch), jit(lambda x: x * state.epoch + tick())
    for step in [after] * 9 + [before] * 9:
        yield step(np.ones(1))


@replayed(2)
def a_cell_and_an_item_that_an_afresh_function_changes_now_and_then(jit):
    calls, epoch, table = iter(range(1, 99)), 0, {"epoch": 0}

    @ut.afresh
    def tick():
        nonlocal epoch
        epoch = table["epoch"] = next(calls) // 4
        return 0.0

    by_cell, by_item = jit(lambda x: tick() + x * epoch), jit(lambda x: len(table) + tick() + x * table["epoch"])
    for step in [by_cell] * 9 + [by_item] * 9:
        yield step(np.ones(1))


# What runs normally


@warns("overlaps another")
def a_write_through_one_of_two_views(jit):
    whole = np.zeros(4)
    part = whole[:2]

    def function(x):
        before = whole.sum()
        part[...] += x
        return whole * before

    step = jit(function)
    for _ in range(3):
        yield step(np.ones(2)), whole


@warns("a library's object")
def a_write_to_what_a_library_holds(jit):
    matrix = scipy.sparse.csr_array(np.eye(2))

    def function(x):
        matrix.data[0] += 1
        return matrix @ x

    step = jit(function)
    for _ in range(3):
        yield step(np.ones(2))


@warns("cannot be watched")
def a_function_with_no_source_that_shares_the_data(jit):
    data, namespace = np.zeros(2), {}
    exec("def bump():\n data[1] += data[0]", namespace)
    namespace["data"] = data

    def function(x):
        view = data[:]
        view[0] += x.sum()
        namespace["bump"]()
        return view * 1

    step = jit(function)
    for _ in range(3):
        yield step(np.ones(2)), data


@warns("cannot be watched")
def a_special_method_that_compiled_code_calls(jit):
    class Table(dict):
        def __missing__(self, key):
            return scale

    step = jit(lambda x, table: x * table["a"])
    for scale in 1.0, 1.0, 2.0:  # noqa: B007
        yield step(np.ones(1), Table())


@warns("cannot be watched")
def code_that_runs_in_the_middle_of_a_write(jit):
    data = np.zeros(3)

    class Position:
        def __index__(self):
            return int(data[0])

    def function(x):
        data[0] += 1
        data[Position()] = x
        return data * 2

    step = jit(function)
    for x in 5.0, 7.0:
        yield step(np.array(x)), data


@warns("reads a value")
def state_that_is_stored_after_a_branch(jit):
    state = types.SimpleNamespace(h=np.ones(2), log=[])

    def function(x):
        h = state.h * 2
        if (h * x).sum() > 5:
            h = h / 3
        state.h = h
        state.log.append(h)
        return h

    step = jit(function)
    for _ in range(4):
        yield step(np.ones(2)), vars(state)


@warns("draws random numbers")
def a_draw_inside_a_library(jit):
    step = jit(lambda x: x + scipy.sparse.random_array((1, 1), density=1).toarray()[0])
    yield len({step(np.zeros(1)).item() for _ in range(3)})


@warns("draws random numbers")
def the_clock_as_a_factory(jit):
    @dataclasses.dataclass
    class Stamp:
        when: float = dataclasses.field(default_factory=time.perf_counter_ns)

    step = jit(lambda x: x + Stamp().when)
    yield len({step(np.zeros(1, int)).item() for _ in range(3)})


@warns("the clock")
def an_ode_whose_right_hand_side_reads_the_clock(jit):
    rates = np.array([1.0, 2.0])

    def slope(t, y, scale):
        return -scale * rates * y * (time.time() > 0)

    step = jit(ut.grad(lambda p: scipy.integrate.solve_ivp(slope, (0, 1), np.ones(2), args=(p[0],)).y[:, -1].sum()))
    for _ in range(2):
        yield step(np.ones(1))
        rates += 1


@warns("reads a value")
def an_ode_with_captured_rates(jit):
    rates = np.array([1.0, 2.0])

    def solved(p):
        return scipy.integrate.solve_ivp(lambda t, y: -p * rates * y, (0, 1), np.ones(2)).y[:, -1].sum()

    step = jit(ut.grad(solved))
    for _ in range(2):
        yield step(np.ones(1))
        rates += 1


@warns("MaskedArray")
def a_subclass_of_ndarray(jit):
    data = np.ma.array([1.0, 2.0], mask=[False, True])
    step = jit(lambda x: x * data.sum())
    for _ in range(3):
        yield step(np.ones(1))
        data[0] += 1


@warns("before a function marked with afresh")
def an_afresh_function_that_writes_what_was_read(jit):
    data = np.zeros(2)
    refill = ut.afresh(lambda: np.add(data, 1, out=data).sum())
    step = jit(lambda x: x * data + refill() * data)
    for _ in range(3):
        yield step(np.ones(2))


@pytest.mark.parametrize("name", REPLAYED)
def test_it_replays(name, monkeypatch):
    program, at_least = REPLAYED[name]
    caught, count = compare(program, monkeypatch)
    assert [str(each.message) for each in caught] == [] and count >= at_least


@pytest.mark.parametrize("name", NOT_REPLAYED)
def test_it_warns_once(name, monkeypatch):
    program, words = NOT_REPLAYED[name]
    (warning,), _ = compare(program, monkeypatch)
    assert words in str(warning.message) and warning.filename == __file__


def test_a_branch_on_large_data_runs_normally(monkeypatch):
    monkeypatch.setattr(inputs, "MAX_FIXED_BYTES", 8)
    caught, count = compare(a_branch_and_a_mask_on_the_data, monkeypatch)
    assert "captured data" in str(caught[0].message) and count == 0


def test_a_write_to_a_read_only_ndarray_raises():
    data = np.zeros(2)
    step = ut.jit(lambda x: np.add(data, x, out=data).sum())
    assert [step(np.ones(2)), step(np.ones(2))] == [2, 4]
    data.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        step(np.ones(2))


def test_another_thread_sees_the_data_and_the_functions_as_they_are():
    data, seen, entered, left = np.arange(2.0), [], threading.Event(), threading.Event()

    def loss(x):
        return np.sum(x * data)

    def other():
        entered.wait()
        seen.extend([type(data), data.tolist(), ut.grad(loss)(np.ones(2)).tolist()])
        left.set()

    logger, thread = logging.Logger("pause"), threading.Thread(target=other)
    logger.addFilter(lambda _: entered.set() or not left.wait())
    thread.start()
    assert ut.jit(lambda x: (loss(x), logger.info("now"), loss(x))[2])(np.ones(2)) == 1
    thread.join()
    assert seen == [np.ndarray, [0, 1], [0, 1]]


@pytest.mark.filterwarnings("error::undertow.JitWarning")
def test_a_profiler_and_the_collector_go_on_working(request):
    class Litter:
        def __del__(self):
            pass

    def marker():
        pass

    litter = Litter()
    gc.callbacks.append(noted := lambda *_: marker)
    request.addfinalizer(lambda: gc.callbacks.remove(noted))
    litter.cycle, before = litter, list(gc.callbacks)
    del litter
    with cProfile.Profile() as profile:
        ut.jit(lambda x: [[] for _ in range(5000)] and x)(np.ones(1))
        marker()
    assert "marker" in pstats.Stats(profile).get_stats_profile().func_profiles and gc.callbacks == before
