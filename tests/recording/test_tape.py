"""A cached program holds no tensors, and a tape holds only what its backward run has yet to read."""

import gc
import itertools
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from graphs import graphs_of
from undertow.recording.recorder import read

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture(autouse=True)
def without_the_cycle_collector():
    """Arrays must be freed when they are let go of, not at some later collection."""
    gc.disable()
    yield
    gc.enable()


def watch(array):
    """A weak reference to the buffer of an `Array`."""
    return weakref.ref(read(array._value))


def peak_bytes(function, *arguments):
    function(*arguments)
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_input_that_no_rule_reads_is_freed_before_the_backward_run(mode):
    x, offset, gain = ut.asarray(X), ut.asarray(X + 1), ut.asarray(X + 2)
    buffers = [watch(array) for array in (x, offset, gain)]
    given = [offset, gain]
    result, pullback = ut.vjp(lambda x: np.sum((x + given[0]) * given[1]), x)
    assert float(result) == np.sum((2 * X + 1) * (X + 2))

    given.clear()
    del x, offset, gain
    assert [buffer() is None for buffer in buffers] == [True, True, False]
    assert_array_equal(pullback(1.0)[0], X + 2)
    del pullback
    assert buffers[2]() is None


def test_a_cached_program_keeps_no_argument(mode):
    for _ in range(3):
        w, data = ut.asarray(X), ut.asarray(2 * X)
        buffers = [watch(array) for array in (w, data)]
        assert_allclose(ut.grad(lambda w, data: np.sum(np.sin(w * data)))(w, data), 2 * X * np.cos(2 * X * X))
        del w, data
        assert [buffer() for buffer in buffers] == [None, None]


def test_a_saved_value_is_freed_after_its_last_reader(mode):
    # Each layer saves an array and makes a gradient of that size. Kept to the end, they would be twice the layers.
    layers, size = 24, 100_000

    def loss(weights):
        h = 1.0
        for w in weights:
            h = np.tanh(h + w)
            assert h[0] > 0
        return np.sum(h)

    def step(weights):
        return [np.asarray(gradient, copy=False) for gradient in ut.grad(loss)(weights)]

    peak = peak_bytes(step, [ut.asarray(np.ones(size)) for _ in range(layers)])
    assert peak < 1.4 * layers * size * 8


def test_a_loop_whose_rules_read_nothing_takes_constant_memory(mode):
    def loss(x):
        for _ in range(300):
            x = 0.5 * x + 0.25 * x[::-1] + 1.0
        return np.sum(x)

    x = np.ones(50_000)
    assert peak_bytes(ut.grad(loss), x) < 20 * x.nbytes


def test_an_ndarray_that_a_loop_uses_is_copied_once(mode):
    matrix = np.eye(300)

    def loss(x):
        for _ in range(100):
            x = np.tanh(matrix @ x)
        return np.sum(x)

    assert peak_bytes(ut.grad(loss), np.ones(300)) < 10 * matrix.nbytes


def test_steps_that_are_never_read_do_not_pile_up(mode):
    def objects():
        # A collection empties Python's lists of spare objects. Frozen, any cycles of ours stay to be counted.
        gc.freeze()
        gc.collect()
        gc.unfreeze()
        return sys.getallocatedblocks()

    w, counts = ut.asarray(np.ones(50)), []
    for _ in range(2):
        for _ in range(600):
            w = w - 0.01 * ut.grad(lambda w: np.sum(np.tanh(w) ** 2))(w)
        counts.append(objects())
    assert counts[1] - counts[0] < 300


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_pending_pullbacks_of_one_cached_block_each_give_their_own_gradient(order, mode):
    def forward(x, rate):
        return ut.vjp(lambda x: np.exp(rate * x) * x, ut.asarray(x))[1]

    cases = [(X, 1.0), (2 * X, 0.5), (X + 1, -2.0)]
    pullbacks = [forward(*case) for case in cases]
    gradients = {index: pullbacks[index](np.full(3, index + 1.0))[0] for index in order}
    for index, (x, rate) in enumerate(cases):
        assert_allclose(gradients[index], (index + 1) * np.exp(rate * x) * (1 + rate * x), atol=1e-14)


@pytest.mark.parametrize("convert", [np.asarray, ut.asarray])
def test_a_pullback_may_be_called_again(convert, mode):
    def function(x):
        y = np.exp(x)
        y[0] = y[1] * x[2]
        return y * y

    _, b, c = X
    jacobian = [
        [0, 2 * np.exp(2 * b) * c * c, 2 * np.exp(2 * b) * c],
        [0, 2 * np.exp(2 * b), 0],
        [0, 0, 2 * np.exp(2 * c)],
    ]
    _, pullback = ut.vjp(function, convert(X))
    for row in (0, 1, 2, 0):
        assert_allclose(pullback(convert(np.eye(3)[row]))[0], jacobian[row])


def test_a_loop_of_100_000_iterations(mode):
    steps = 100_000

    def compound(rate):
        balance = 1.0
        for _ in range(steps):
            balance = balance + balance * rate
        return balance

    value, slope = ut.value_and_grad(compound)(1e-5)
    assert value == pytest.approx((1 + 1e-5) ** steps)
    assert slope == pytest.approx(steps * (1 + 1e-5) ** (steps - 1))


def test_recursion_nearly_as_deep_as_python_allows(mode):
    def power(x, n):
        return x * power(x, n - 1) if n else 1.0

    depth = sys.getrecursionlimit() - 200
    assert ut.grad(power)(1.001, depth) == pytest.approx(depth * 1.001 ** (depth - 1))


def test_large_ndarrays_that_no_rule_reads_are_freed_during_the_call(mode):
    steps, size = 400, 200_000

    def loss(x):
        for step in range(steps):
            x = x + np.full(size, float(step))
        return np.mean(x * x)

    assert ut.grad(loss)(1.0) == pytest.approx(2 + steps * (steps - 1))
    assert peak_bytes(ut.grad(loss), 1.0) < steps * size * 8 / 3


def test_a_longer_loop_is_cut_alike_from_another_call_site():
    def loss(x, turns):
        for _ in range(turns):
            x = np.sin(x) * 0.5 + np.cos(x) * 0.25 - np.tanh(x) * 0.125 + x * x * 0.0625 - np.exp(-x * x)
        return np.sum(x)

    def longest(graphs):
        return max(len(graph.nodes) for graph in graphs)

    x, slope = np.ones(3), ut.grad(loss)
    one_turn = longest(graphs_of(lambda x: slope(x, 1), x))
    assert longest(graphs_of(lambda x: slope(x, 6), x)) <= one_turn + 8
