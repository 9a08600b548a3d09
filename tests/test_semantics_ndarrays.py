"""Rule 3: an operation sees a plain ndarray as it was at the call."""

import ctypes
import inspect
import io
import operator
import threading

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_array_equal

import undertow as ut

MEBIBYTE = (1 << 20) // 8  # in float64 elements
LARGE = MEBIBYTE + 1


def refilled(w, buffer):
    total = 0.0
    for value in (1.0, 10.0, 10.0, 100.0):
        buffer[...] = value
        total = total + np.mean(w * buffer)
    buffer[...] = np.nan
    return total


@pytest.mark.parametrize("shape", [(), (3,), (MEBIBYTE,), (LARGE,)])
def test_a_buffer_may_be_refilled(shape, mode):
    assert ut.value_and_grad(refilled)(2.0, np.empty(shape)) == pytest.approx((242, 121))


def test_a_large_buffer_may_be_refilled_outside_grad(mode):
    assert float(refilled(ut.asarray(2.0), np.empty(LARGE))) == pytest.approx(242)
    value, pullback = ut.vjp(lambda w: refilled(w, np.empty(LARGE)), 2.0)
    assert (value, *pullback(1.0)) == pytest.approx((242, 121))


def test_a_large_array_that_owns_no_memory_is_copied(mode):
    assert ut.grad(refilled)(2.0, np.frombuffer(bytearray(8 * LARGE))) == pytest.approx(121)


def test_a_copy_is_reused_only_if_the_bytes_are_the_same(mode):
    buffer, one = np.zeros(2), ut.asarray(1.0)
    positive = one / buffer
    buffer[1] = -0.0  # equal to what was there
    negative = one / buffer
    buffer.resize(2, 1)
    assert (one / buffer).shape == (2, 1)
    assert_array_equal(positive, [np.inf, np.inf])
    assert_array_equal(negative, [np.inf, -np.inf])


def test_indices_masks_and_lists_are_seen_as_they_were(mode):
    def loss(x):
        index, mask, numbers = np.array([0, 0]), np.array([False, True, False]), [0.0, 0.0, 5.0]
        total = np.sum(x[index]) + np.sum(np.where(mask, x, 0)) + np.sum(x * numbers)
        index[:], mask[:], numbers[0] = 2, True, 9.0
        return total

    assert_array_equal(ut.grad(loss)(np.ones(3)), [2, 1, 5])


def _in_a_with_block(base, row):
    with np.nditer(row, op_flags=["writeonly"], flags=["external_loop"]) as chunks:
        for chunk in chunks:
            chunk[...] = 7


def _through_a_memoryview(base, row):
    memory = memoryview(row)
    memory[0] = 7.0


def _in_a_loop(base, row):
    for i in range(2):
        part = base[i]
        part *= 7


WRITES = {
    "a loop": _in_a_loop,
    "the operand": lambda base, row: operator.setitem(row, ..., 7),
    "its base": lambda base, row: base.fill(7),
    "a new view": lambda base, row: operator.imul(base[:, :5], 7),
    "out": lambda base, row: np.add(row, 6, row),
    "out of a function": lambda base, row: np.cumsum(np.ones(LARGE), out=row),
    "at": lambda base, row: np.add.at(row, [0], 6),
    "copyto": lambda base, row: np.copyto(dst=row, src=7),
    "flat": lambda base, row: operator.setitem(base.flat, 0, 7),
    "a generator": lambda base, row: np.random.default_rng(0).random(out=row),
    "overwrite": lambda base, row: scipy.linalg.solve_triangular([[7.0]], row[None, :1], overwrite_b=True),
    "BLAS": lambda base, row: scipy.linalg.blas.dscal(7.0, row),
    "a file": lambda base, row: io.BytesIO(bytes(8)).readinto(row),
    "a pointer": lambda base, row: ctypes.memset(row.ctypes.data, 0, 8),
    "undertow.numpy": lambda base, row: ut.numpy.multiply(row, 7, out=row),
    "no source": eval("lambda base, row: row.fill(7)"),
    "nditer": _in_a_with_block,
    "a memoryview": _through_a_memoryview,
}


@pytest.mark.parametrize("name", WRITES)
def test_a_large_operand_may_be_written_to_afterwards(name):
    base = np.ones((2, LARGE))
    row = base[0]

    def loss(w):
        total = np.sum(w * w * row)
        assert base.flags.writeable and row.flags.writeable
        WRITES[name](base, row)
        return total + w * np.sum(row)

    value, gradient = ut.value_and_grad(loss)(1.0)
    assert np.sum(row) != LARGE
    assert (value, gradient) == pytest.approx((LARGE + np.sum(row), 2 * LARGE + np.sum(row)), rel=1e-12)


def test_a_function_with_no_source_may_refill_a_large_buffer():
    namespace = {"np": np}
    exec(inspect.getsource(refilled), namespace)
    assert ut.value_and_grad(namespace["refilled"])(2.0, np.empty(LARGE)) == pytest.approx((242, 121))


def test_an_array_that_was_read_only_stays_so():
    data = np.ones(LARGE)
    data.flags.writeable = False
    assert ut.grad(lambda w: np.sum(w * data))(1.0) == LARGE
    assert not data.flags.writeable


def test_what_outlives_the_call_does_not_see_later_writes(mode):
    data, kept = np.ones(LARGE), []

    def loss(w, x):
        kept.extend([x, x[1:], w * data, ut.vjp(lambda v: v * data, 1.0)[1]])
        return np.sum(w * x * data)

    gradient, _ = ut.grad(loss, (0, 1))(ut.asarray(1.0), data)
    data[...] = 5
    *arrays, pullback = kept
    assert float(gradient) == LARGE
    assert [float(np.max(array)) for array in arrays] == [1, 1, 1]
    assert pullback(np.ones(LARGE)) == (LARGE,)


def test_a_large_array_may_change_between_calls(mode):
    data, gradient = np.empty(LARGE), ut.grad(lambda w, data: np.mean(w * data))
    for value in (1.0, 2.0, 3.0):
        data[...] = value
        assert gradient(1.0, data) == pytest.approx(value)


@pytest.mark.parametrize("first_uses_a_view", [False, True])
def test_two_threads_may_use_one_large_array(first_uses_a_view):
    data = np.ones(LARGE + 1)
    view = data[1:]
    used, finish, gradients = threading.Event(), threading.Event(), []

    def waiting(w):
        total = np.sum(w * (view if first_uses_a_view else data))
        used.set()
        finish.wait(60)
        return total

    thread = threading.Thread(target=lambda: gradients.append(ut.grad(waiting)(1.0)))
    thread.start()
    try:
        assert used.wait(60)
        gradients.append(ut.grad(lambda w: np.sum(w * (data if first_uses_a_view else view)))(1.0))
    finally:
        finish.set()
        thread.join()
    assert sorted(gradients) == [LARGE, LARGE + 1]
    assert data.flags.writeable and view.flags.writeable
