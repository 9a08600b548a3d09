"""Programs whose paths or shapes seldom repeat are right, and stop missing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from engines import ENGINES
from irregular import IRREGULAR
from measure import converted

SIZES = {"sliding": 20, "survivors": 300, "stack_machine": 60, "graph": 30, "ragged": 40, "scalars": 70}


def steps(name, engine, seed):
    make = IRREGULAR[name]
    params, _, loss = make(np.random.default_rng(0), SIZES.get(name, 30))
    if name == "survivors":
        batches = make(np.random.default_rng(seed), SIZES[name], 8)[1]
        params, _, loss = make(np.random.default_rng(0), SIZES[name], 8)
    else:
        batches = make(np.random.default_rng(seed), SIZES.get(name, 30))[1]
    to_array, step = ENGINES[engine](loss)
    for batch, given in zip(batches, converted(batches, to_array)):
        yield params, lambda p, batch=batch: loss(np, p, *batch), step(list(map(to_array, params)), given)


@pytest.mark.parametrize("engine", ["undertow", "undertow_numpy"])
@pytest.mark.parametrize("name", IRREGULAR)
def test_gradients_match_differences(name, engine):
    rng = np.random.default_rng(1)
    for params, loss, (value, gradients) in steps(name, engine, 1):
        moves = [1e-7 * rng.standard_normal(p.shape) for p in params]
        above, below = (loss([p + sign * move for p, move in zip(params, moves)]) for sign in (1, -1))
        assert_allclose(float(value), loss(params), rtol=1e-10)
        slope = sum(np.vdot(np.asarray(g), move) for g, move in zip(gradients, moves))
        assert_allclose(slope, (above - below) / 2, rtol=1e-4, atol=1e-11)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", [name for name in IRREGULAR if name != "functions"])
def test_misses_stop_after_warm_up(name):
    def misses(seed):
        before = ut.stats().misses
        for *_, (value, _) in steps(name, "undertow", seed):
            float(value)
        return ut.stats().misses - before

    # Every round has new paths and shapes. A rare mixture of operands may still come for the first time.
    assert any(misses(seed) == 0 for seed in range(2, 30))


@pytest.mark.usefixtures("interpreted")
def test_a_loop_over_ever_longer_prefixes_misses_no_more_in_a_second_call():
    def loss(x):
        return sum(np.sum(x[:i] ** 2) for i in range(1, len(x) + 1))

    x = np.linspace(0, 1, 3000)
    for _ in range(2):
        before = ut.stats().misses
        assert_allclose(ut.grad(loss)(x), 2 * x * np.arange(3000, 0, -1))
        assert ut.stats().misses - before < 500
    before = ut.stats().misses
    ut.grad(loss)(x)
    assert ut.stats().misses == before


def test_windows_of_a_buffer_that_is_written_to_meanwhile(mode):
    def loss(w):
        history, total = start.copy(), 0.0
        for turn in range(4):
            total = total + np.sum(np.tanh(history[:, turn : turn + 20] @ w))
            history[:, turn + 1] = turn
        return total

    start, w = np.random.default_rng(0).normal(0, 0.1, (4000, 40)), np.linspace(-0.1, 0.1, 20)
    expected = [(loss(w + 1e-6 * e) - loss(w - 1e-6 * e)) / 2e-6 for e in np.eye(20)]
    assert_allclose(ut.grad(loss)(w), expected, rtol=1e-6, atol=1e-4)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_many_pieces_are_joined_as_in_numpy(axis, mode):
    def joined(x):
        return np.concatenate([np.take(x, np.arange(n % 4), axis) * n for n in range(12)], axis)

    x = np.arange(20.0).reshape(4, 5)
    value, pullback = ut.vjp(joined, x)
    assert_allclose(value, joined(x), strict=True)
    expected = [np.sum(value * joined(e.reshape(4, 5))) for e in np.eye(20)]
    assert_allclose(pullback(value)[0].ravel(), expected)
