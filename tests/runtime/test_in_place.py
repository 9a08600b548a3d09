"""A run overwrites an array only if nothing else can see it."""

import math

import numpy as np
import pytest

import undertow as ut
from graphs import every_step, graphs_of
from undertow.backends.cpu.arithmetic import is_native
from undertow.compiler.pipeline import schedule_of
from undertow.recording import recorder

pytestmark = pytest.mark.usefixtures("mode")


def overwrite(x):
    """Both ways of reusing memory: a write to a part, and an elementwise result."""
    x[1] = -1.0
    float(x.sum())
    x *= 3.0
    return np.asarray(x)


def computed(size=6):
    x = ut.asarray(np.arange(size, dtype=float)) + 0.0
    float(x[0])
    return x


def address(x):
    return np.asarray(x, copy=False).ctypes.data


def test_an_array_that_nothing_else_sees_is_updated_where_it_lies():
    x = computed(10_000)
    before = address(x)
    x[3] = 7.0
    assert address(x) == before
    assert x[3] == 7


def test_a_snapshot_keeps_its_contents():
    x = computed()
    snapshot = np.asarray(x)[::2]
    assert overwrite(x)[1] == -3
    np.testing.assert_array_equal(snapshot, [0, 2, 4])


def test_a_copy_keeps_its_contents():
    x = computed()
    copies = [x.copy(), ut.stop_gradient(x), x.reshape(2, 3).copy()]
    overwrite(x)
    for copy in copies:
        np.testing.assert_array_equal(np.ravel(copy), np.arange(6))


def test_a_view_of_an_older_value_keeps_its_contents():
    x = computed()
    view = x.copy()[1:]
    overwrite(x)
    np.testing.assert_array_equal(view, np.arange(1, 6))


@pytest.mark.parametrize("size", [6, 200_000])
def test_a_users_ndarray_keeps_its_contents(size):
    def loss(x):
        x[1] = -1.0
        x *= 3.0
        return np.sum(x)

    given = np.arange(size, dtype=float)
    assert ut.grad(loss)(given)[:3].tolist() == [3, 0, 3]
    np.testing.assert_array_equal(given, np.arange(size))


def test_a_saved_value_keeps_its_contents():
    def loss(x):
        y = np.exp(x)
        total = np.sum(y)
        y.sum().item()
        y[1] = 0.0
        y *= 2.0
        return total + np.sum(y)

    x = np.array([0.5, 1.0, 1.5])
    _, pullback = ut.vjp(loss, x)
    for _ in range(2):
        np.testing.assert_allclose(pullback(1.0)[0], np.exp(x) * [3, 1, 3])


def test_a_cotangent_that_goes_to_two_inputs_is_not_changed_through_one():
    def loss(x, y):
        first = x[0] * 5.0
        first.item()
        return np.sum(np.sin(x + y)) + first

    dx, dy = ut.grad(loss, (0, 1))(np.zeros(3), np.zeros(3))
    assert (dx.tolist(), dy.tolist()) == ([6, 1, 1], [1, 1, 1])


def copy_rows(table):
    table = table * 1.0
    for row in range(1, 200):
        table[row] = table[row - 1] * 0.5 + table[row]
    return np.sum(table[199])


def read_rows(table):
    return sum(np.sum(table[row] ** 2) for row in range(200))


@pytest.mark.parametrize("loss", [copy_rows, read_rows])
def test_a_loop_over_rows_does_not_copy_the_table(loss):
    table = np.ones((20_000, 8))
    schedules = [schedule_of(graph, is_native, (), 1) for graph in graphs_of(ut.grad(loss), table)]
    whole = [step for schedule in schedules for step in every_step(schedule) if math.prod(step.shape) > len(table)]
    assert len(schedules) > 20
    assert len(whole) <= 3


def test_views_of_one_buffer_enter_a_transform_without_a_copy_and_leave_it_writable():
    flat = computed(30_000)
    parts = [flat[:20_000].reshape(100, 200), flat[20_000:], flat.reshape(300, 100)[7], flat[::-1][::-1][3:9]]
    places, start = [], address(flat)

    def loss(parts):
        places.extend(recorder.read(part._value).ctypes.data - start for part in parts)
        return sum(np.sum(part**2) for part in parts)

    gradients = [np.asarray(gradient) for gradient in ut.grad(loss)(parts)]
    assert places == [0, 8 * 20_000, 8 * 700, 8 * 3]
    before = address(flat)
    flat[5] = -1.0
    assert address(flat) == before
    np.testing.assert_array_equal(gradients[2], 2 * np.arange(700, 800))
    np.testing.assert_array_equal(parts[3], [3, 4, -1, 6, 7, 8])


def test_a_snapshot_of_a_lent_ndarray_does_not_follow_later_writes():
    lent, snapshots = np.ones(200_000), []

    def loss(x):
        snapshots.append(np.asarray(np.broadcast_arrays(x, lent)[1]))
        return np.sum(x * lent)

    assert ut.grad(loss)(1.0) == len(lent)
    lent[:] = 7
    assert snapshots[0].max() == 1
