"""Stores into plain ndarrays."""

import functools
import json
import math
import operator
from collections import deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
import undertow.numpy as unp
from frontend.comparing import X, check, check_other_transforms, programs

WEIGHTS = np.arange(1.0, 5.0)
SCRATCH = np.zeros(4)


def elements(x):
    u = np.empty(4)
    for i in range(4):
        u[i] = x[i] * x[i - 1]
    return u @ WEIGHTS


def uninitialised(x):
    u = np.ndarray(4)
    u[:2], u[2:] = x[2:], np.sin(x[:2])
    return u @ u


def a_global(x):
    SCRATCH[...] = 1
    SCRATCH[[0, 2]] *= x[:2]
    return np.sum(SCRATCH**3)


def older_views(x):
    grid = np.ones((4, 4))
    row, corner, flat, turned = grid[1], grid[::-2, 1:3], grid.ravel(), grid.T
    corner += x.reshape(2, 2)
    flat[5] *= x[0]
    turned[2] = turned[2] * x
    return np.sum(row * WEIGHTS) + np.sum(grid**2) + np.sum(flat[3:14:3] ** 3)


def fortran_order(x):
    table = np.zeros((4, 3), order="F")
    table[:, 1] = x
    return np.sum(table.ravel("K")[4:8] * x) + table.T[1, 2]


def overlapping_views(x):
    line = np.zeros(5)
    pairs = as_strided(line, (4, 2), (8, 8))
    line[1:] = x
    return np.sum(pairs.prod(1)) + np.sum(np.broadcast_to(line, (2, 5)) ** 2)


def parts_of_complex_numbers(x):
    z = np.zeros(2, complex)
    imaginary = z.imag
    z.real = x[:2]
    imaginary[:] = x[2:]
    return np.sum(z**2).real + z.view(float)[1]


def single_precision(x):
    u = np.zeros(4, np.float32)
    u[:] = x
    assert u.dtype == np.float32
    return np.sum(x * x) + 0 * u.sum()


def foreign_memory(x):
    u = np.frombuffer(bytearray(32))
    u[1:] = x[1:] ** 2
    return u.sum()


def aliases(x):
    total = alias = np.zeros(4)
    total += x
    total *= x
    assert total is alias
    return alias @ WEIGHTS


def a_callers_array(x):
    def add(total, term):
        total += term

    mine = np.ones(4)
    add(mine, x)
    add(mine[1:], mine[:-1] * x[0])
    return np.prod(mine)


def arrays_in_a_list(x):
    rows = [np.zeros(4)] * 2 + [np.ones(4)]
    rows[0] += x
    for a, b, c, d in rows:
        rows[2] *= 1 + a * b + c * d
    return np.sum(np.stack(rows) ** 2) + sum(rows)[0]


def out(x):
    u, total = np.zeros(4), np.zeros(())
    assert np.multiply(x, x, out=u) is u
    np.add(u, WEIGHTS, u)
    np.sqrt(u, out=u, where=WEIGHTS > 1)
    (u * x).sum(out=total)
    return total * 1


def out_of_a_product(x):
    u = np.zeros(2)
    np.dot(x.reshape(2, 2), x[:2], u)
    return u @ u


def writers(x):
    u, square = np.zeros(4), np.ones((2, 2))
    u.fill(x[0])
    np.copyto(u[1:], x[1:] ** 2)
    np.add.at(u, [0, 0, 3], x[:3])
    np.put(u, [2], [x[3]])
    np.fill_diagonal(square, u[:2])
    square.flat[1] = x[1]
    square.flat[::3] += x[2]
    return u @ WEIGHTS + np.linalg.det(square) + sum(square.flat)


def shuffled(x):
    rows = np.zeros((4, 2))
    rows[:, 0], rows[:, 1] = x, x * x
    np.random.default_rng(3).shuffle(rows)
    np.random.RandomState(1).shuffle(rows[:, 1])
    return np.sum(WEIGHTS @ rows)


def a_swap_of_rows_loses_one_as_in_numpy(x):
    rows = x.reshape(2, 2) * 1
    rows[0], rows[1] = rows[1], rows[0]
    return np.sum(rows**2)


def a_loop_over_what_it_writes(x):
    u = np.ones(4)
    for i, previous in enumerate(u[:-1]):
        u[i + 1] = previous * x[i] + 1
    return u[-1]


def swapped_buffers(x):
    old, new = np.ones(4), np.zeros(4)
    for _ in range(3):
        new[1:] = old[:-1] * x[1:]
        new[0] = x[0]
        old, new = new, old
    return max(old[:1]) * np.sum(old)


def by_reduce(x):
    total = np.zeros(4)
    functools.reduce(operator.iadd, [x, x * x], total)
    operator.setitem(total, 0, x[1])
    total.__setitem__(1, x[2])
    return total.dot(total)


def a_copy_is_its_own(x):
    u = np.zeros(4)
    u[:] = x
    before = [u.copy(), np.array(u), u.astype(float)]
    u *= x
    return sum(np.sum(each * u) for each in before)


def through_asarray(x):
    u = np.zeros(4)
    unp.asarray(u)[:2] = x[:2]
    np.asarray(u)[2:] = x[2:]
    return np.prod(u)


def asarray_of_a_constant(x):
    u = np.zeros_like(x)
    view = np.asarray(u[1:])
    view += 2
    u *= WEIGHTS
    view[0] *= x[0]
    u[2] *= x[1]
    return u @ x + view.sum()


def by_nditer(x):
    u = np.zeros(4)
    for source, target in np.nditer([x, u], op_flags=[["readonly"], ["writeonly"]]):
        target[...] = source**2
    return u @ WEIGHTS + np.sum(as_strided(x * x, (3, 2), (8, 8)).prod(1))


def loops_over_plain_values(x):
    weights, totals, kept = np.ones(4), np.zeros(4), []
    for scale in 1.0, x[0], 2.0:
        for i, weight in enumerate(weights):
            if i > 0:
                totals[i] += previous * scale  # noqa: F821
            previous = weight * math.sqrt(totals[i] + 1)  # noqa: F841
            kept.append(totals[i])
        i = 0
        while i < 2:
            row, i = totals[i:], i + 1
            row *= 1.5
    return totals @ x + sum(kept)


def plain_values_into_a_constant(x):
    u = np.zeros_like(x)
    np.eye(4).dot(WEIGHTS, out=u)
    return u @ x


def integers_have_no_gradient(x):
    counts = np.zeros(4, int)
    counts[:] = x * 3
    counts[0] = x[3]
    return counts @ x


def a_mask(x):
    u = np.zeros(4)
    u[x > 1] = x[x > 1] ** 2
    u.sort()
    return u @ WEIGHTS


PROGRAMS = programs(globals())
BRANCHING = ("integers_have_no_gradient", "a_mask")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_store_keeps_the_gradient(name, mode):
    check(PROGRAMS[name])


@pytest.mark.parametrize("name", PROGRAMS)
def test_under_every_transform(name):
    check_other_transforms(PROGRAMS[name], is_straight=name not in BRANCHING)


@pytest.mark.filterwarnings("error::undertow.JitWarning")
def test_a_work_array_of_the_calls_own_is_replayed(capsys):
    def loss(x):
        print("Python runs")
        u = np.zeros(4)
        u[1:] = np.array([float(x[0]), x[1], 2.0]) * x[1:]
        return u @ u

    step = ut.jit(ut.grad(loss))
    found = [step(X * scale) for scale in (1, 2, 3)]
    assert capsys.readouterr().out.count("runs") == 1
    assert_allclose(found[2], ut.grad(loss)(X * 3))


def test_a_jitted_function_may_store_into_a_plain_argument():
    fill = ut.jit(lambda u, x: operator.setitem(u, slice(1, None), x[1:] ** 2))

    def loss(x):
        u = np.ones(4)
        fill(u, x)
        return u @ WEIGHTS

    check(loss)


_SLICES = st.sampled_from([slice(None), slice(1, None), slice(None, None, -1), slice(None, None, 2), 0, -1, None])
_MOVES = st.one_of(
    st.tuples(_SLICES, _SLICES).map(lambda index: lambda a: a[(*index[: a.ndim], ...)]),
    st.sampled_from(
        [
            np.transpose,
            lambda a: a.reshape(-1),
            lambda a: a.reshape(-1, 2) if a.size % 2 == 0 else a,
            lambda a: np.broadcast_to(a, (2, *a.shape)),
            lambda a: a.diagonal() if a.ndim > 1 else a,
        ]
    ),
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(_MOVES, max_size=4), st.sampled_from("CF"))
def test_any_older_view_shows_the_store(moves, order):
    base, x = np.zeros((4, 3, 2), order=order), np.arange(24.0).reshape(4, 3, 2)
    view = functools.reduce(lambda array, move: move(array), moves, base)

    def store(x):
        base[...] = x
        return view * 1

    found, pullback = ut.vjp(store, x)
    assert_array_equal(found, view)
    if np.shares_memory(view, base):
        assert_array_equal(pullback(np.ones(view.shape))[0].ravel(), np.bincount(view.astype(int).ravel(), None, 24))


@pytest.mark.parametrize("fails", [False, True])
def test_afterwards_an_ndarray_holds_what_numpy_would_have_left(fails, mode):
    class Rod:
        shared = np.ones(4)

        def __init__(self):
            self.u = np.zeros(6)

        def run(self, x):
            self.inner = self.u[1:-1]
            self.inner += x
            self.shared *= x
            if fails:
                raise KeyError("stop")
            return self.u @ self.u

    rod = Rod()
    buffer = rod.u
    with pytest.raises(KeyError) if fails else np.errstate():
        ut.grad(rod.run)(X)
    assert rod.u is buffer and rod.shared is Rod.shared
    assert_array_equal(buffer, [0, *X, 0])
    assert_array_equal(Rod.shared, X)
    assert type(rod.inner) is np.ndarray and np.shares_memory(rod.inner, buffer)


def test_a_read_only_array_refuses_as_in_numpy():
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    for store in lambda x: operator.setitem(frozen, 0, x[0]), lambda x: operator.iadd(frozen, x):
        with pytest.raises(ValueError, match="read-only"):
            ut.vjp(store, X)
    assert_array_equal(frozen, 0)


def test_stop_gradient_sees_a_store():
    def loss(x):
        u = np.zeros(4)
        u[:] = x
        return ut.stop_gradient(u) @ x

    assert_array_equal(ut.grad(loss)(X), X)


Record = namedtuple("Record", "loss point")
latest = None


def test_what_the_program_keeps_is_plain_afterwards():
    def loss(x):
        global latest
        nonlocal best
        value = x @ x
        log.append({"loss": float(value), "x": x.tolist()})
        recent.append(Record(value, x))
        table["twice"], state.square = 2 * value, x * x
        latest = best = value.item()
        return value

    log, recent, table, state, best = [], deque(maxlen=1), {}, SimpleNamespace(), None
    for _ in range(2):
        ut.grad(loss)(X)
    assert json.loads(json.dumps(log[1]))["x"] == X.tolist()
    kept = [log[1]["loss"], recent[0].loss, recent[0].point, table["twice"], state.square, latest, best]
    assert list(map(type, kept)) == [float, np.float64, np.ndarray, np.float64, np.ndarray, float, float]
    assert_allclose(np.hstack(kept), np.hstack([X @ X, X @ X, X, 2 * X @ X, X * X, X @ X, X @ X]))


def test_a_caller_with_arrays_keeps_arrays_and_python_numbers():
    def loss(x):
        log.extend([x @ x, float(x @ x)])
        return x @ x

    log = []
    ut.grad(loss)(ut.asarray(X))
    assert list(map(type, log)) == [ut.Array, float]


def test_a_list_that_is_returned_keeps_its_gradient():
    def squares(x):
        for element in x:
            kept.append(element**2)
        return kept

    kept = []
    assert_allclose(ut.jacobian(squares)(X), np.diag(2 * X))


def test_outside_a_transform_asarray_passes_writes_on():
    buffer = np.zeros((2, 3))
    array = unp.asarray(buffer.T)
    array[1] = [1, 2]
    array[:, 0] += 5
    assert_array_equal(buffer, [[5, 6, 5], [0, 2, 0]])
    assert_array_equal(array, buffer.T)


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_outside_a_transform_shuffling_loses_no_row(generator):
    rows, expected = unp.arange(40.0).reshape(20, 2), np.arange(40.0).reshape(20, 2)
    generator(0).shuffle(rows)
    generator(0).shuffle(expected)
    assert_array_equal(rows, expected)
