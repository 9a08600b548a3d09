"""What scientists write. Every loop here runs as machine code, and agrees with Python and its differences."""

import cmath
import itertools
import math
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import undertow as ut
from differences import numeric_gradient
from regions.harness import compiling

POINT = np.array([0.9, 0.8, 0.7])
RANDOM = np.random.default_rng(0)
SERIES, PLACES = RANDOM.normal(size=24), RANDOM.normal(size=(18, 3))
EDGES = [(k % 18, 7 * k % 18, math.cos(k)) for k in range(30)]
State = namedtuple("State", "x v")
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@dataclass
class Body:
    mass: float
    x: np.ndarray

    def distance(self, other):
        return np.linalg.norm(self.x - other.x)


@dataclass(frozen=True)
class Plane:
    x: float
    y: float

    def __mul__(self, other):
        return (
            Plane(self.x * other, self.y * other)
            if isinstance(other, float | int)
            else self.x * other.x + self.y * other.y
        )


@program
def a_list_that_is_read_and_appended_to(p):
    errors = [0, 0.0]
    for t in range(2, len(SERIES)):
        errors.append(SERIES[t] - p[0] * errors[t - 1] * 0.3 - 0.2 * p[1] * errors[-2])
    return sum(x * x for x in errors)


@program
def a_list_of_arrays_that_is_read_and_appended_to(p):
    states = [p * 1.0, p[::-1]]
    for n in range(1, 20):
        states.append(2 * states[n] - states[n - 1] - 0.1 * np.sin(states[-1]) * p)
    return np.sum(np.array(states) ** 2)


@program
def two_lists_that_swap(p):
    old, new = [0.1] * 20, [0] * 20
    for _ in range(5):
        for i in range(1, 19):
            new[i] = old[i] + p[0] * (old[i - 1] - old[i + 1]) + p[1] * math.sin(i)
        old, new = new, old
    return np.dot(old, new)


@program
def a_state_in_a_short_list(p):
    def rates(y):
        return [y[1], -p[0] * math.sin(y[0]) - p[1] * y[1]]

    y, path = [1.0, p[2]], []
    for _ in range(20):
        middle = rates([a + 0.05 * b for a, b in zip(y, rates(y))])
        y = [a + 0.1 * b for a, b in zip(y, middle)]
        path.append(y)
    return np.sum(np.array(path) ** 2) * (path[-1] is y)


@program
def new_lists_in_each_turn(p):
    rows = []
    for i in range(6):
        row = []
        for j in range(i + 1):
            row.append(math.sin(p[0] * i + p[1] * j))
        rows.append(row)
    return rows[5][3] * rows[2][1] + len(rows[4])


@program
def named_tuples_and_dataclasses(p):
    state, arrow = State(1.0, 0.0), Plane(0.5, p[2])
    for _ in range(10):
        state = State(x=state.x + 0.1 * state.v, v=state.v - 0.1 * p[0] * state.x)
        arrow = arrow * (1 + 0.1 * (arrow * Plane(state.x, -p[1])))
    return state.v + arrow.x * arrow.y


@program
def dicts_with_fixed_keys(p):
    state, history = {"s": 0.9, "i": 0.1}, {"i": []}
    for _ in range(10):
        rates = dict(s=-p[0] * state["s"] * state["i"], i=(p[0] * state["s"] - p[1]) * state["i"])
        for name, rate in rates.items():
            state[name] += rate
        history["i"].append(state.get("i", 0))
    return np.sum(history["i"]) + state["s"]


@program
def a_few_objects_that_change(p):
    bodies = [Body(p[0], PLACES[0].copy()), Body(p[1], PLACES[1] * p), Body(1.0, PLACES[2].copy())]
    for _ in range(5):
        for a in bodies:
            for b in bodies:
                if a is not b:
                    a.x += 0.1 * b.mass * (b.x - a.x)
    return bodies[0].distance(bodies[2])


@program
def long_lists_of_objects_and_tuples(p):
    bodies, energy = [Body(p[i % 3] * 1.0, x * p) for i, x in enumerate(PLACES)], 0
    for i, j, weight in EDGES:
        if bodies[i] is not bodies[j]:
            energy += weight * bodies[i].mass / bodies[i].distance(bodies[j])
    return energy


@program
def functions_defined_in_the_loop(p):
    total, scaled = 0.0, partial(lambda x, by: x * by, by=p[1])
    for mean in np.linspace(0.1, 3, 6):
        slope = lambda x: 1 - 0.3 * p[0] * np.cos(x)  # noqa: E731

        def gap(x, mean=mean):
            return x - 0.3 * p[0] * np.sin(x) - mean

        x = mean
        for _ in range(50):
            x -= (step := gap(x) / slope(x))
            if abs(step) < 1e-13:
                break
        else:
            raise RuntimeError(f"No convergence at {mean}")
        total += scaled(x)
    return total


@program
def comprehensions(p):
    near = [np.exp(-p[1] * np.sum((PLACES[i] * p - PLACES[j]) ** 2)) for i in range(6) for j in range(i) if j != 2]
    return (
        max(x * n for n, x in enumerate(near)) + np.array([math.prod(map(math.cos, row * p)) for row in PLACES]).sum()
    )


@program
def complex_numbers(p):
    total, field = 0, np.exp(1j * SERIES[:5])
    for k in range(1, 6):
        index = complex(1.5, 0.01 * p[2])
        phase = index * k * p[k % 2]
        layer = np.array([[np.cos(phase), -1j * cmath.sin(phase) / index], [-1j * index * np.sin(phase), 1]])
        field[k - 1 :] *= np.linalg.solve(layer, field[:2].conj())[0] ** 0.5
        total += np.vdot(field, field[::-1]) / cmath.sqrt(phase - 9)
    return abs(total) + np.angle(field).sum()


@program
def random_draws(p):
    rng, x = np.random.default_rng(1), np.ones(3)
    for _ in range(12):
        x = x * rng.lognormal(0, 0.1 * p) + rng.normal(p[0], 0.2, size=3) * rng.integers(1, 4)
        if rng.random() < 0.4:
            x[rng.integers(3)] -= rng.exponential(p[1]) + rng.uniform(high=p[2]) * rng.poisson(3.0)
    return x @ rng.standard_normal(3)


@program
def draws_from_the_global_state(p):
    np.random.seed(4)
    own, x = np.random.RandomState(np.random.PCG64(2)), np.ones(3) * np.random.randn()  # which leaves half a pair
    for _ in range(7):
        x = x * np.random.lognormal(0, 0.1 * p) + np.random.normal(p[0], 0.2, size=3) * np.random.rand()
        x += own.randn(2, 3)[1] * own.poisson(3.0) + own.poisson(40.0) * own.random_sample() * own.standard_normal()
        if np.random.random() < 0.6:
            x[0] -= np.random.exponential(p[1]) + np.random.uniform(high=p[2]) * np.random.randn()
    return x @ np.random.randn(3) + own.randn() + own.rand()


@program
def masks_and_index_arrays(p):
    x, total, places = SERIES * p[0], 0, np.arange(24, dtype=np.uint32) // 3
    for n in range(5):
        x[x > 0.1234] *= p[1]
        np.add.at(x, places[n:], 0.01 * p[2])
        total += x[x < -0.3].sum() * np.count_nonzero(x > 0) + x[np.where(x > 0.05)[0][0]]
    return total


@program
def small_linear_algebra(p):
    x, spread, total = np.zeros(2), np.eye(2), 0
    move, view = np.array([[1, 0.1], [0, p[0]]]), np.array([[1.0, 0]])
    for y in SERIES[:6]:
        x, spread = move @ x, move @ spread @ move.T + np.diag([p[1], p[2]])
        gain = spread @ view.T @ np.linalg.inv(view @ spread @ view.T + 1)
        x = x + (gain @ (y - view @ x)).flatten()
        joined = np.vstack([np.hstack([x, y]), np.append(np.linalg.norm(spread, axis=0), 1)])
        total += np.linalg.slogdet(spread)[1] + np.einsum("ij,kj->ik", joined, joined).trace()
    return total


@program
def scipys_functions(p):
    weights, total = np.zeros(3), 0
    for k, y in enumerate(SERIES[:6]):
        weights = special.logsumexp(weights[:, None] + np.outer(p, p) * y, axis=0) - special.softmax(weights * p)
        total += special.gammaln(k + p[0]) + special.expit(y * p[1]) + stats.norm.logpdf(y, p[2], scale=p[1])
    return total + weights.sum()


@program
def pairs_from_itertools(p):
    total, places = 0.0, PLACES * p
    for n, (a, b) in enumerate(itertools.combinations(places, 2), start=1):
        total += n / np.linalg.norm(a - b)
        for i, j in itertools.combinations(range(n % 5), 2):
            total += math.sin(p[0] * i + j * j)
    return total


@program
def products_copy_what_they_are_given(p):
    values, weights, total = p * 1.5, [0.5, 0.25], 0.0
    for x, w, k in itertools.product(values, weights, range(2, 7, 2)):
        values[k % 3] += 0.1 * x * w
        weights[k % 2] *= 0.9
        for y, z in itertools.product(values, repeat=2):
            values[0] *= 0.99
            total += math.sin(y - 2 * z) * k
        for y, z in itertools.product(weights, (1.5, 2.5)):
            weights[1] += 0.01
            total += y * z * x
    return total + values @ values


@program
def indices_from_numpy(p):
    field, total = np.outer(p, SERIES[:4]), 0.0
    for i, j in np.ndindex(field.shape):
        field[i, j] += math.sin(field[i - 1, j - 1]) * p[1]
        for at in np.ndindex(*field[:2].shape):
            total += field[at] * (at[0] + 2 * at[1])
    for (i, j), x in np.ndenumerate(field.T):
        field[(j + 1) % 3, i] += 0.1 * x
    for x, y in zip(field[0], field[1], strict=True):
        total += x * y
    return total + np.sum(field**2)


@program
def any_and_all_stop_early(p):
    rng, total = np.random.default_rng(3), 0.0
    for row in PLACES:
        total += p[0] if any(x + rng.normal() > p[1] for x in row if rng.random() < 0.8) else p[2] ** 2
        total += all([x * rng.random() < 0.3 for x in row]) * p[1] + all(row > 0) + any(x > y for x in p for y in row)
    return total + rng.random()


@program
def stencils(p):
    line, sheet = np.sin(SERIES) * p[0], PLACES * p
    for _ in range(3):
        line = np.convolve(np.pad(line, 1, "edge"), p, "valid") * 0.3 + np.gradient(line, p[1]) * np.tile(p, 8)
        sheet = np.roll(sheet, 1, axis=0) + np.diff(np.pad(sheet, (1, 0)), axis=1)[1:] / sheet.std(0, ddof=1)
        sheet += np.kron(np.block([[p[:2], p[2]]]), np.cumsum(sheet, 1)[:, 2:]) * np.repeat(p[:1], 3)
    return line @ line + np.sum(np.sin(sheet))


@program
def values_that_may_be_none(p):
    def root(x):
        return None if x < 0 else np.sqrt(x) * p

    total, last = 0.0, None
    for row in PLACES:
        best = None
        for x in row:
            last = root(x * p[0])
            if last is not None and (best is None or last[0] > best):
                best = last[0]
        total += -p[1] if best is None else best
    return total + (last is None)


@program
def elements_that_are_assembled(p):
    stiffness, triangles = np.eye(18), [[k, (k + 1) % 18, (k + 5) % 18] for k in range(18)]
    for corners in triangles:
        slopes = np.linalg.inv(np.column_stack([np.ones(3), PLACES[corners, :2] * p[:2]]))[1:]
        stiffness[np.ix_(corners, corners)] += p[2] * slopes.T @ slopes
    return np.linalg.solve(stiffness, SERIES[:18])[3]


@program
def guards_that_never_fire(p):
    total = 0.0
    for n, y in enumerate(SERIES):
        if n > 1000:
            print("at", n)
        try:
            with np.errstate(over="ignore"):
                total += math.log(p[0] * y * y + p[1]) / math.factorial(n % 4)
        except ValueError:
            total += 1
    return total


@program
def large_arrays_and_their_views(p):
    grid = np.outer(SERIES, SERIES) * p[0]
    edge, fixed = grid[::-1, 0], np.cos(np.outer(SERIES, SERIES)).T
    for i in range(1, 24):
        grid[i, i:] += p[1] * fixed[i, i:] * edge[i] + grid[i - 1, :i] @ fixed[:i, i]
        last = grid[i]
    last *= 2
    return np.sum(np.sin(grid))


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_a_program_runs_as_machine_code(function):
    with compiling() as outcomes:
        value, gradient = ut.value_and_grad(function)(POINT)
    assert set(outcomes) == {"ran"}
    np.testing.assert_allclose(value, function(POINT), rtol=1e-11)
    np.testing.assert_allclose(gradient, numeric_gradient(function, POINT), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("function", [two_lists_that_swap, complex_numbers, random_draws, large_arrays_and_their_views])
def test_higher_derivatives_run_as_machine_code(function):
    direction = np.array([0.3, -0.5, 0.8])
    with compiling() as outcomes:
        slope, curvature = ut.jvp(function, (POINT,), (direction,))[1], ut.hessian(function)(POINT)
        above, below = (ut.grad(function)(POINT + step * direction) for step in (1e-6, -1e-6))
    assert set(outcomes) == {"ran"}
    np.testing.assert_allclose(slope, numeric_gradient(function, POINT) @ direction, rtol=1e-5)
    np.testing.assert_allclose(curvature @ direction, (above - below) / 2e-6, rtol=1e-4, atol=1e-6)


def test_a_loop_under_vmap_is_right():
    points = POINT * np.array([[1], [0.9]])
    with compiling():
        ut.grad(two_lists_that_swap)(POINT)
        found = ut.vmap(ut.grad(two_lists_that_swap))(points)
    np.testing.assert_allclose(found, [numeric_gradient(two_lists_that_swap, x) for x in points], rtol=1e-5, atol=1e-7)
