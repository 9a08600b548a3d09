"""Threads, forks and interrupts."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut

X = np.array([0.5, -1.0, 2.0])


@pytest.fixture
def pool():
    """Eight threads that Python switches between as often as it can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(8) as executor:
        yield executor
    sys.setswitchinterval(interval)


def in_a_thread(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


@pytest.mark.parametrize("compile", ["off", "now", "background"])
def test_eight_threads_differentiate_at_once(compile, pool):
    start, shared = threading.Barrier(8), ut.asarray(X) * 1.0

    def power(x, n):
        y = shared
        for _ in range(n):
            y = y * x
        return np.sum(y)

    def work(number):
        start.wait(60)
        for turn in range(12):
            x, n = 1 + 0.01 * (number + turn), 2 + 12 * ((number + turn) % 3)
            assert ut.grad(power)(x, n) == pytest.approx(n * x ** (n - 1) * X.sum())
            assert ut.grad(ut.grad(power))(x, 2) == pytest.approx(2 * X.sum())
        return number

    with ut.config(compile=compile):
        assert list(pool.map(work, range(8))) == list(range(8))


def test_an_array_that_is_not_computed_yet_passes_between_threads(mode):
    x = ut.asarray(X) + 1
    y = in_a_thread(lambda: x * 2)
    z = y + x
    assert_array_equal(in_a_thread(lambda: np.asarray(z - y)), X + 1)
    assert_array_equal(z * x, 3 * (X + 1) ** 2)


def test_arrays_pass_back_and_forth_between_open_blocks(pool, mode):
    x = ut.asarray(X)
    for _ in range(20):
        x = pool.submit(np.add, x, 1.0).result() + 1.0
    assert_array_equal(x, X + 40)


def test_threads_build_on_each_others_results(pool):
    arrays = [(ut.asarray(X), 0)]

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(150):
            x, count = arrays[-1 - rng.integers(min(len(arrays), 4))]
            arrays.append((x + 1.0, count + 1))
            if rng.random() < 0.1:
                assert_array_equal(x, X + count)

    list(pool.map(work, range(8)))
    for x, count in arrays:
        assert_array_equal(x, X + count)


def test_a_pullback_may_be_called_from_other_threads(pool, mode):
    _, pullback = ut.vjp(lambda x: np.sin(x) * x, X)
    gradients = list(pool.map(lambda k: pullback(np.full(3, float(k)))[0], range(32)))
    assert_allclose(gradients, np.outer(range(32), np.cos(X) * X + np.sin(X)))


def test_a_value_being_differentiated_stays_in_its_thread(mode):
    def loss(x):
        y = x * x
        for use in (lambda: y + 1, lambda: np.asarray(y), lambda: ut.grad(lambda z: np.sum(z * y))(X)):
            with pytest.raises(ut.GradientError, match="stop_gradient"):
                in_a_thread(use)
        fixed = ut.stop_gradient(y)
        return np.sum(y + x * in_a_thread(lambda: fixed + 1))

    assert_allclose(ut.grad(loss)(X), 2 * X + X * X + 1)


FORKING = """
import multiprocessing, os, signal, threading
import numpy as np
import undertow as ut

x = np.linspace(0, 1, 300_000)
gradient = ut.grad(lambda x, k: np.sum(np.sin(k * x)))

def check(k):
    signal.alarm(100)
    assert np.allclose(gradient(x, k), k * np.cos(k * x))
    assert np.allclose(ut.grad(lambda y: np.sum(np.exp(y * k)))(x[:9]), k * np.exp(k * x[:9]))
    assert np.array_equal(pending, x + 1)
    return k

def busy():
    while not done.wait(0.0005):
        gradient(x[:50], 3.0)

for _ in range(20):
    gradient(x, 1.0)
done = threading.Event()
thread = threading.Thread(target=busy)
thread.start()
try:
    for _ in range(3):
        pending = ut.asarray(x) + 1
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(check, [2.0, 3.0, 4.0]).get(100) == [2.0, 3.0, 4.0]
finally:
    done.set()
    thread.join()
print(check(5.0))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("compile", ["off", "now", "background"])
def test_a_forked_child_carries_on_beside_a_busy_parent(compile, tmp_path):
    settings = {"UNDERTOW_COMPILE": compile, "UNDERTOW_THREADS": "2", "UNDERTOW_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", FORKING], env=os.environ | settings, capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, done.stdout) == (0, "5.0\n"), done.stderr
    assert "CompileWarning" not in done.stderr
