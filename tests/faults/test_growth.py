"""Memory stays flat while shapes and structure keep changing.

`make soak` takes 100,000 steps under the real limits. The other tests shrink the limits, to reach them in seconds.
"""

import _thread
import gc
import os
import random
import resource
import sys
from queue import SimpleQueue

import numpy as np
import pytest

import undertow as ut
from faults.harness import finished, in_a_thread, in_new_process, started
from undertow.arrays import lenses
from undertow.backends.cpu import linker, target
from undertow.numpy import shapes
from undertow.recording import recorder, rules, trie
from undertow.runtime import launches, orders, programs, values, variants

OPERATIONS = [
    np.sin,
    np.tanh,
    lambda y: y * y,
    lambda y: y.T,
    lambda y: y[::-1] + 0.5,
    lambda y: y - np.mean(y, axis=0),
    lambda y: y @ y.T / y.shape[1] if len(y) < 100 else y,
    lambda y: np.concatenate([y, y[:1]]),
    lambda y: y[np.arange(len(y)) // 2],
    lambda y: np.cumsum(y, axis=1) / y.shape[1],
    lambda y: np.cos(y) if np.sum(y).real > 0.123 else y,
]

SLOPES = [
    *[lambda f, x, v: np.sum(ut.grad(f)(x) * v)] * 4,
    lambda f, x, v: np.sum(ut.vjp(f, x)[1](1.0)[0] * v),
    lambda f, x, v: np.sum(ut.grad(ut.checkpoint(f))(x) * v),
    lambda f, x, v: ut.jvp(f, (x,), (v,))[1],
    lambda f, x, v: np.sum(ut.vmap(ut.vjp(f, x)[1])(np.ones(len(x)))[0][-1] * v),
]


def changing_programs(rng):
    """A new function at a new shape, under some transform, checked against NumPy's own values."""
    chosen = rng.choices(OPERATIONS, k=rng.randint(1, 5))
    is_large = rng.random() < 0.002
    shape = [rng.randint(300, 600) if is_large else rng.randint(2, 40) for _ in range(2)]
    x, v = np.random.default_rng(rng.getrandbits(32)).uniform(-1, 1, (2, *shape))

    def function(y):
        for operation in chosen:
            y = operation(y)
        return np.mean(y)

    def check():
        # The imaginary part of f(x + ihv) / h is the slope along v, to rounding.
        assert slope(function, x, v) == pytest.approx(function(x + 1e-30j * v).imag * 1e30, abs=1e-9)

    slope = rng.choice(SLOPES)
    in_a_thread(check) if rng.random() < 0.01 else check()


def changing_uses(rng):
    """One block, of whose results a new choice gets a gradient. Nothing new is recorded."""
    chosen = [k for k in range(16) if rng.random() < 0.5]

    def function(x):
        parts, total = [x * 1.0 for _ in range(6)] + [-x for _ in range(5)] + [x + 1.0 for _ in range(5)], x
        int(parts[0])
        for k in chosen:
            total = total + parts[k]
            int(total)
        return total

    assert ut.grad(function)(1.0) == 1 + sum(-1 if 6 <= k < 11 else 1 for k in chosen)


def changing_outputs(rng):
    """One block, of whose large results a new choice is wanted."""
    x = ut.asarray(np.ones(3000))
    results = [x + 1, x * 2, -x + 3, x * x + 1, x + x, 2 / x, x / 0.5, 3 - x]
    results = [result for result in results if rng.random() < 0.5]
    assert all(result.item(0) == 2 for result in results)


def peaks(step, count, samples, measure):
    """The most that `measure` gives in each quarter of the steps."""
    rng, found = random.Random(0), []
    for number in range(1, count + 1):
        step(rng)
        if number % (count // samples) == 0:
            found.append(measure())
    return [max(found[samples * quarter // 4 : samples * (quarter + 1) // 4]) for quarter in range(4)]


def python_objects():
    # These are bounded by `lru_cache`, whose limit cannot be shrunk.
    lenses.skeleton.cache_clear()
    shapes._reshaping.cache_clear()
    orders.from_strides.cache_clear()
    orders.miniature.cache_clear()
    gc.collect()
    return sys.getallocatedblocks()


def stay_flat_within_small_limits(name):
    trie.MAX_WEIGHT, programs.MAX_NODES, launches.MAX_LAUNCHES, values.MAX_SIGNATURES = 500, 300, 50, 100
    rules.MAX_PLANS = 16
    gc.collect()
    gc.freeze()
    print(*peaks(globals()[name], 600, 60, python_objects))


@pytest.mark.parametrize("step", [changing_programs, changing_uses])
def test_memory_is_flat_once_the_caches_are_full(step):
    printed = in_new_process(stay_flat_within_small_limits, step.__name__, compile="off")
    _, second, _, fourth = map(int, printed.split())
    assert fourth - second < 3000  # ten objects a step


def test_a_block_settles_on_a_few_choices_of_results(monkeypatch):
    made, make = [], variants.Variant.__init__
    monkeypatch.setattr(variants.Variant, "__init__", lambda *arguments: made.append(make(*arguments)))
    with ut.config(compile="off"):
        rng = random.Random(0)
        for _ in range(200):
            changing_outputs(rng)
    assert 1 < len(made) <= 16 + 8


def test_threads_that_python_did_not_start_leave_nothing_behind():
    def work():
        try:
            slopes.append(ut.grad(np.square)(3.0))
        finally:
            done.put(None)

    slopes, done, before = [], SimpleQueue(), len(recorder.RECORDERS)
    for _ in range(50):
        _thread.start_new_thread(work, ())  # as a C library's callback does, this goes round `threading`
        done.get()
    assert slopes == [6] * 50
    assert len(recorder.RECORDERS) < before + 25


def resident_kibibytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize() >> 10


def load_and_drop_libraries():
    code = linker.object_code("define i64 @answer() {\n  ret i64 42\n}", target.host())
    print(*peaks(lambda _: linker.linked(code, {}, ["answer"]), 1200, 12, resident_kibibytes))


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@needs_linux
def test_machine_code_that_is_dropped_leaves_nothing_behind():
    first, *_, last = map(int, in_new_process(load_and_drop_libraries).split())
    assert last - first < 1000


def soak():
    def step(rng):
        rng.choices([changing_programs, changing_uses, changing_outputs], [18, 1, 1])[0](rng)

    print(*peaks(step, 100_000, 1000, resident_kibibytes), ut.stats().compiles)


@needs_linux
@pytest.mark.skipif(not os.environ.get("SOAK"), reason="make soak")
def test_memory_is_flat_over_100_000_steps():
    *quarters, compiles = map(int, finished(started(soak, compile="background"), patience=7200).split())
    print(f"peak MiB in each quarter: {[peak >> 10 for peak in quarters]}; {compiles} blocks compiled")
    assert quarters[3] < 1.03 * max(quarters[:2])
