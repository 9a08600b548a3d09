"""Saved values past the budget are made again. The gradient stays right, and the program's Python runs once."""

import math
import tracemalloc

import numpy as np
import pytest

import undertow as ut
from marks import marked
from regions.harness import compiling
from undertow.recording import budget
from undertow.recording.thrift import first_advance

SIZE = 2000
START, DIRECTION = np.random.default_rng(0).uniform(0.2, 0.8, (2, SIZE))


def relaxed(x, steps=300, turns=None):
    u, before, total, rng = np.sin(x), x, 0.0, np.random.default_rng(1)
    for step in range(steps):
        u, before = np.tanh(u + 0.1 * x * np.roll(before, 1)) + 0.01 * rng.random(), u  # here
        if step % 50 == 7:
            total = total + np.sum(u * u) * (1 if u[0] > 0.3 else 2)
        if step == 100:
            early = np.cos(u)
        turns is None or turns.append(step)
    return total + np.sum(u * early)


def refilled(x):
    u = x
    for _ in range(200):
        new = np.zeros(SIZE)
        new[1:-1] = np.sin(u[2:] + u[:-2]) * x[1:-1] + 0.2
        u = new
    return u @ u


def forced(x):
    """Each step takes more from outside than it saves."""
    u = x
    for step in range(150):
        u = np.sin(u) + np.cos(START + step) - np.sin(START * step) * 0.1
    return np.sum(u * u)


@ut.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))


def mixed(x):
    u = x
    for step in range(200):
        u = np.sin(u) * x + 0.3
        if step % 70 == 30:
            u = ut.checkpoint(lambda v: np.cos(np.cos(v)))(doubled(u))
    return np.sum(u * u)


def slope(function, step=1e-6):
    return (function(START + step * DIRECTION) - function(START - step * DIRECTION)) / (2 * step)


@pytest.fixture(autouse=True)
def recorded():
    with ut.config(loops="off", compile="off"):
        yield


@pytest.mark.parametrize(
    ("function", "memory"),
    [(relaxed, "400kB"), (relaxed, "1MB"), (relaxed, "6MB"), (mixed, "1MB"), (refilled, "1MB"), (forced, "4MB")],
)
def test_the_gradient_is_right(function, memory):
    before = ut.stats().repeated_runs
    with ut.config(memory=memory):
        gradient = ut.grad(function)(START)
    assert gradient @ DIRECTION == pytest.approx(slope(function), rel=1e-6)
    assert (ut.stats().repeated_runs > before) == (function is not forced)


def test_nothing_is_repeated_within_the_budget_and_python_never_is():
    before, turns = ut.stats().repeated_runs, []
    with ut.config(memory="30MB"):
        ut.grad(relaxed)(START)
    assert ut.stats().repeated_runs == before
    with ut.config(memory="1MB"):
        ut.grad(relaxed)(START, turns=turns)
    assert turns == list(range(300))


def test_the_peak_does_not_grow_with_the_steps():
    def peak(steps, memory):
        tracemalloc.start()
        try:
            with ut.config(memory=memory):
                ut.grad(relaxed)(np.tile(START, 10), steps)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(500, "8MB") < 14e6 < 60e6 < peak(500, "1GB")


def test_a_tape_can_be_walked_twice_and_differentiated():
    with ut.config(memory="1MB"):
        pullback = ut.vjp(relaxed, START)[1]
        slopes = [pullback(weight)[0] @ DIRECTION / weight for weight in (1.0, 2.0)]
    np.testing.assert_allclose(slopes, slope(relaxed), rtol=1e-6)
    before = ut.stats().repeated_runs
    with ut.config(memory="12MB"):
        curvature = ut.grad(lambda x: ut.grad(relaxed)(x) @ DIRECTION)(START)
    assert ut.stats().repeated_runs > before
    np.testing.assert_allclose(curvature, slope(ut.grad(relaxed)), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("memory", ["300kB", "3MB"])
def test_a_compiled_loop_keeps_within_it_too(memory):
    def sweeps(x):
        u = x[:200] * 1.0
        for _ in range(1500):
            for i in range(1, 200):
                u[i] = 0.5 * math.sin(u[i - 1] + u[i]) + 0.2 * x[i]
        return u @ u

    before = ut.stats()
    with ut.config(memory=memory, compile="now"), compiling(after=100):
        gradient = ut.grad(sweeps)(START)
    after = ut.stats()
    assert gradient @ DIRECTION == pytest.approx(slope(sweeps), rel=1e-6)
    assert after.repeated_runs > before.repeated_runs and after.loop_runs > before.loop_runs + 3


def test_a_budget_that_cannot_be_met_says_what_is_needed():
    with ut.config(memory="50kB"), pytest.raises(MemoryError, match=r"may keep 0.1 MB .* needs at least 0.\d MB"):
        ut.grad(relaxed)(START)
    with ut.config(memory="50kB"), pytest.raises(MemoryError), ut.explain():
        ut.grad(relaxed)(START)


def test_explain_shows_what_was_computed_again():
    with ut.config(memory="1MB"), ut.explain() as report:
        ut.grad(relaxed)(START)
    assert report.recomputed[marked(relaxed)] > 0
    assert "Computed again, to keep saved values within 1.0 MB" in report.text()


@pytest.mark.parametrize(("states", "repeats"), [(1, 5), (2, 3), (4, 2), (3, 4)])
def test_the_schedule_meets_the_binomial_bound(states, repeats):
    def most_repeats(stretches, states):
        if stretches == 1:
            return 0
        first = first_advance(stretches, states)
        assert states > 1 or first == stretches - 1
        return max(1 + most_repeats(first, states), most_repeats(stretches - first, max(states - 1, 1)))

    assert most_repeats(math.comb(states + repeats, states), states) == repeats


@pytest.mark.parametrize(
    ("line", "file"), [("0::/jobs/one", "jobs/memory.max"), ("4:memory:/jobs/one", "memory/memory.limit_in_bytes")]
)
def test_the_default_respects_a_container(tmp_path, monkeypatch, line, file):
    for name, text in ("cgroup", line), (file, "200000000"), ("jobs/one/memory.max", "max"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(budget, "_CGROUPS", tmp_path)
    monkeypatch.setattr(budget, "_OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(budget, "usable", budget.usable.__wrapped__)
    assert budget.limit() == 100e6


@pytest.mark.parametrize(("given", "nbytes"), [("500MB", 5e8), ("1.5 GiB", 1.5 * 2**30), ("2g", 2e9), (4e6, 4e6)])
def test_sizes(given, nbytes):
    with ut.config(memory=given):
        assert budget.limit() == nbytes
    with pytest.raises(ValueError, match="such as 500MB"), ut.config(memory=f"-{given}"):
        pass
