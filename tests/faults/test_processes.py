"""Threads, pools of processes, and the end of a process."""

import atexit
import multiprocessing
import os
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from faults.harness import (
    DATA,
    PATIENCE,
    WEIGHTS,
    check_gradient,
    finished,
    in_new_process,
    loss,
    started,
    succeeds_in_fork,
)
from undertow import nn
from undertow.backends.cpu import linker
from undertow.runtime import background, compilation


def eight_threads():
    """They meet cold caches together, and all borrow one array."""
    start = threading.Barrier(8)

    def work(number):
        start.wait(PATIENCE)
        for turn in range(10):
            w = WEIGHTS * (1 + number + turn)
            assert_allclose(ut.grad(loss)(w)[0], 2 * w[0] + np.sum(DATA / np.cosh(w[0] * DATA) ** 2))

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    check_gradient()


@pytest.mark.parametrize("compile", ["background", "now"])
def test_eight_threads_start_at_once(compile):
    in_new_process(eight_threads, compile=compile)


def slope_in_worker(layer, x):
    check_gradient()
    return ut.grad(lambda layer: np.sum(layer(x)))(layer)


def use_a_pool(method):
    check_gradient()
    layer, inputs = nn.Linear(3, 2, rng=nn.Generator(0)), [ut.asarray(WEIGHTS) * k for k in range(3)]
    pool = multiprocessing.get_context(method).Pool(2)
    gradients = pool.starmap_async(slope_in_worker, [(layer, x) for x in inputs]).get(PATIENCE)
    pool.close()
    pool.join()
    for k, gradient in enumerate(gradients):
        assert_allclose(gradient.weight, [k * WEIGHTS] * 2)
    check_gradient()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_of_processes(method):
    in_new_process(use_a_pool, method)


def slow_down_llvm():
    """Returns an event that is set once a compile has begun."""

    def slowly(*arguments):
        begun.set()
        time.sleep(0.05)
        return object_code(*arguments)

    begun, object_code, linker.object_code = threading.Event(), linker.object_code, slowly
    return begun


def until_a_compile_begins():
    begun = slow_down_llvm()
    while not begun.is_set():
        check_gradient()


def fork_during_a_compile():
    def child():
        with ut.config(compile="now"):
            before = ut.stats().native_ops
            check_gradient()
        assert ut.stats().native_ops > before

    until_a_compile_begins()
    assert succeeds_in_fork(child)
    child()


def fork_during_a_loan():
    def waiting(w):
        total = loss(w)
        steps.wait(PATIENCE)
        steps.wait(PATIENCE)
        return total

    steps = threading.Barrier(2)
    with ThreadPoolExecutor(1) as pool:
        gradient = pool.submit(ut.grad(waiting), WEIGHTS)
        steps.wait(PATIENCE)
        went_well = succeeds_in_fork(check_gradient)
        steps.wait(PATIENCE)
    assert went_well
    assert_allclose(gradient.result(), ut.grad(loss)(WEIGHTS))


def test_a_fork_during_a_compile(tmp_path):
    in_new_process(fork_during_a_compile, compile="background", cache_dir=tmp_path)


def test_a_fork_while_another_thread_has_an_array_on_loan():
    in_new_process(fork_during_a_loan)


def exit_during_a_compile(is_abrupt):
    until_a_compile_begins()
    if is_abrupt:
        os._exit(0)


@pytest.mark.parametrize("is_abrupt", [False, True])
def test_exit_during_a_compile(is_abrupt, tmp_path):
    finished(started(exit_during_a_compile, is_abrupt, compile="background", cache_dir=tmp_path))
    in_new_process(check_gradient, cache_dir=tmp_path)


def exit_during_a_run():
    def endless():
        x = ut.asarray(np.linspace(0, 1, 3000))
        while True:
            np.sum(np.tanh(x[:, None] * x)).item()
            begun.set()

    begun = threading.Event()
    threading.Thread(target=endless, daemon=True).start()
    begun.wait(PATIENCE)


def first_gradient_at_exit():
    atexit.register(check_gradient)


def gradient_after_the_compiler_has_stopped():
    background._stop()
    assert_allclose(ut.grad(lambda w: np.sum(w * w))(WEIGHTS), 2 * WEIGHTS)


def no_thread_can_start():
    threading.stack_size(1 << 60)
    check_gradient()
    assert background._wake is None


def small_stacks():
    threading.stack_size(256 << 10)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(check_gradient).result()
        matrix = np.ones((300, 300))
        assert_allclose(pool.submit(ut.grad(lambda a: np.sum(a @ a)), matrix).result(), 600)


def tracing_stops_while_a_worker_starts():
    check_gradient()
    sys.setswitchinterval(1)
    tracemalloc.start()
    compilation._support.start_workers(3)
    until = time.monotonic() + 0.05
    while time.monotonic() < until:  # with the GIL held
        pass
    tracemalloc.stop()
    time.sleep(0.05)


@pytest.mark.parametrize(
    "function",
    [
        tracing_stops_while_a_worker_starts,
        gradient_after_the_compiler_has_stopped,
        no_thread_can_start,
        small_stacks,
    ],
)
def test_at_the_edge_of_what_a_process_allows(function):
    in_new_process(function)


@pytest.mark.parametrize("function", [exit_during_a_run, first_gradient_at_exit])
def test_as_the_interpreter_ends(function):
    finished(started(function))


def test_a_caller_far_ahead_of_the_compiler_waits():
    done, lengths = [], []
    for number in range(3 * background.MAX_WAITING):
        background.submit(lambda number=number: (time.sleep(0.0005), done.append(number)), wait=False)
        lengths.append(len(background._jobs))
    background.finish()
    assert max(lengths) <= background.MAX_WAITING
    assert sorted(done) == list(range(3 * background.MAX_WAITING))
