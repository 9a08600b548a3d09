"""Ordinary programs run as machine code, and what changes from step to step compiles nothing."""

from contextlib import contextmanager
from dataclasses import asdict
from itertools import chain, islice
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from engines import ENGINES
from measure import ALL_WORKLOADS, converted
from test_workloads import workload
from workloads import WORKLOADS


@pytest.fixture(autouse=True)
def compile_now():
    with ut.config(compile="now"):
        yield


@contextmanager
def counting():
    """Gives an object that holds, after the block, how far each counter moved inside it."""
    change, before = SimpleNamespace(), asdict(ut.stats())
    yield change
    vars(change).update({name: count - before[name] for name, count in asdict(ut.stats()).items()})


def run_steps(engine, name, seed, count):
    """`count` steps, on batches that depend on `seed`."""
    params, _, loss = workload(name)
    to_array, step = ENGINES[engine](loss)
    params = [to_array(p) for p in params]
    batches = chain.from_iterable(converted(workload(name, [seed, turn])[1], to_array) for turn in range(count))
    for batch in islice(batches, count):
        value, gradients = step(params, batch)
        assert all(np.isfinite(np.asarray(result)).all() for result in (value, *gradients))


@pytest.mark.parametrize("engine", ["undertow", "undertow_numpy"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_95_percent_of_operations_are_native(name, engine):
    with counting() as counts:
        run_steps(engine, name, seed=0, count=3)
    assert counts.native_ops / (counts.native_ops + counts.interpreted_ops) >= 0.95


@pytest.mark.parametrize("name", ALL_WORKLOADS)
def test_after_100_steps_new_data_lengths_and_loop_counts_compile_nothing(name):
    run_steps("undertow", name, seed=0, count=100)
    with counting() as counts:
        run_steps("undertow", name, seed=1, count=24)
    assert counts.native_ops > 0
    assert counts.compiles + counts.disk_hits <= (2 if name == "tree" else 0)


def test_new_python_numbers_and_indices_compile_nothing():
    def loss(x, rate, row, count):
        return np.sum(np.tanh(rate * x[row]) / count) + np.sum(x[row : row + 2] ** rate)

    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, (300, 5))

    def run(steps):
        for _ in range(steps):
            arguments = float(rng.uniform(0.6, 0.9)), int(rng.integers(298)), int(rng.integers(1, 1000))
            assert_allclose(ut.value_and_grad(loss)(x, *arguments)[0], loss(x, *arguments))

    run(2)
    with counting() as counts:
        run(100)
    assert (counts.compiles, counts.disk_hits, counts.interpreted_ops) == (0, 0, 0)


def test_results_repeat_bit_for_bit():
    params, batches, loss = workload("mixture")
    _, step = ENGINES["undertow_numpy"](loss)
    (value, gradients), *others = (step(params, batches[0]) for _ in range(30))
    for other_value, other_gradients in others:
        assert other_value == value
        for other, gradient in zip(other_gradients, gradients):
            assert_array_equal(other, gradient)
