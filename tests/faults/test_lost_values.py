"""An interrupt or a `MemoryError` in the middle of a run loses no value, even of an array that it was overwriting."""

import gc
import inspect
import itertools
import os
import sys
import weakref
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from undertow import nn, optim
from undertow.arrays.array import wrap
from undertow.ir import Kind, Primitive
from undertow.recording.recorder import flush, read, record1
from undertow.runtime.queue import LOCK

SIZE = 20_000  # so many are overwritten in place, even beside a host call
X = np.linspace(0, 1, SIZE)
ERRORS = pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
PACKAGE = os.path.dirname(ut.__file__)
faults = []


def _copy_or_raise(x):
    if faults:
        raise faults.pop()
    return x.copy()


FRAGILE = Primitive("fragile", Kind.LIBRARY, _copy_or_raise, lambda x: x)


def fragile(x):
    """`x`, through a host call that raises what is in `faults`."""
    return wrap(record1(FRAGILE, x._value))


@pytest.fixture(autouse=True)
def no_fault_left():
    yield
    faults.clear()


def computed(data):
    """An array whose memory a run may take."""
    array = ut.asarray(data) * 1.0
    flush()
    return array


def impossible(x):
    """A value that needs all of an array that fits no memory."""
    return np.sort(np.broadcast_to(x[:2], (1 << 50, 2)) * 2.0)[0, 0]


def add_to_a_slice(x):
    x[2:5] += 1


def add_at_indices(x):
    np.add.at(x, np.array([3, 3, 4]), 1.0)


def scale_all(x):
    x *= 3


@ERRORS
@pytest.mark.parametrize("write", [add_to_a_slice, add_at_indices, scale_all])
def test_a_write_before_a_failure_is_made_exactly_once(write, error, mode):
    def program(x, passed):
        write(x)
        x[7] += passed(x[3] * 2) * 0.5
        write(x)
        return x

    x = computed(X)
    program(x, fragile)
    faults[:] = error, error
    for _ in range(2):
        with pytest.raises(error):
            np.asarray(x)
    assert_array_equal(x, program(X.copy(), np.copy))


@pytest.mark.parametrize("write", [add_to_a_slice, add_at_indices])
def test_a_write_beside_a_host_call_is_still_made_in_place(write, mode):
    x = computed(X)
    address = read(x._value).ctypes.data
    write(x)
    x[7] += fragile(x[3] * 2) * 0.5
    assert read(x._value).ctypes.data == address


@ERRORS
def test_the_runs_after_a_failure_are_computed_when_they_are_used(error, mode):
    x, total = computed(X), fragile(ut.asarray(1.0)) * 2 + 1
    for _ in range(40):
        x *= 0.5
        x += total
    faults.append(error)
    with pytest.raises(error):
        flush()
    assert_allclose(x + total, X * 0.5**40 + 9 - 3 * 0.5**39)


def test_a_step_outlives_a_value_of_its_block_that_fits_no_memory(mode):
    optimiser = optim.SGD({"w": X}, lr=0.5, momentum=0.5)
    gradient = ut.grad(lambda params: np.sum(params["w"]))
    for _ in range(2):
        optimiser.step(gradient(optimiser.params))
        mistake = impossible(optimiser.params["w"])
        with pytest.raises(MemoryError):
            float(mistake)
    assert_allclose(optimiser.params["w"], X - 0.5 - 0.75)


def test_a_gradient_that_fits_no_memory_fails_before_the_step(mode):
    optimiser = optim.SGD({"w": X}, lr=0.5)
    with pytest.raises(MemoryError):
        optimiser.step(ut.grad(lambda params: impossible(params["w"]))(optimiser.params))
    assert_array_equal(optimiser.params["w"], X)


@pytest.mark.parametrize("index", [0, slice(2), ...])
def test_a_write_that_fits_no_memory_leaves_the_old_value(index, mode):
    x = computed(X)
    with pytest.raises(MemoryError):
        x[index] = impossible(x)
    assert_array_equal(x, X)


def test_state_that_a_failed_gradient_has_written_keeps_its_old_value(mode):
    def loss(w):
        nonlocal total
        value = impossible(w)
        total += ut.stop_gradient(value)
        buffer.value = buffer.value + value
        plain[0] = value
        return value

    total, buffer, plain = computed(np.ones(2)), nn.Buffer(np.ones(2)), np.ones(2)
    with pytest.raises(MemoryError):
        ut.grad(loss)(ut.asarray(X))
    assert_array_equal([total, buffer.value, plain], 1)


def test_what_a_failed_run_held_is_freed_with_its_results(mode):
    x = computed(X)
    memory, y = weakref.ref(read(x._value)), impossible(x)
    del x
    gc.disable()
    try:
        with pytest.raises(MemoryError):
            flush()
        assert memory() is not None
        del y
        assert memory() is None
    finally:
        gc.enable()


def visiting(passed_over, visit):
    """A profile function that calls `visit` at one of the places in Undertow where CPython checks for signals."""
    visits = itertools.count()

    def profile(frame, event, argument):
        is_ours = frame.f_code.co_filename.startswith(PACKAGE)
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR  # one that is being discarded would swallow it
        if event in ("call", "c_return") and is_ours and not is_generator and next(visits) == passed_over:
            visited.append(True)
            visit()

    visited = []
    return profile, visited


def interrupt():
    raise KeyboardInterrupt


def is_visited(function, passed_over, visit=interrupt):
    profile, visited = visiting(passed_over, visit)
    try:
        sys.setprofile(profile)
        function()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    assert not LOCK._is_owned()  # or every other thread would wait for ever
    return bool(visited)


def update(x, y):
    x[2:5] += 1
    y *= 2
    x[7] += np.sort(x[3:5])[0]


def outcome(*arrays):
    return [np.asarray(array[:8]).tolist() for array in arrays]


def old_and_new():
    arrays = X.copy(), X.copy()
    update(*arrays)
    return outcome(X, X), outcome(*arrays)


def places():
    """The first turns are not interrupted, so that later ones find their code."""
    return itertools.count(-3)


@pytest.mark.parametrize("then", [flush, lambda: ut.grad(np.sin)(1.0)], ids=["flush", "grad"])
def test_an_interrupt_at_any_place_after_a_write_loses_nothing(then, mode):
    _, new = old_and_new()
    for place in places():
        arrays = computed(X), computed(X)
        update(*arrays)
        if not is_visited(then, place) and place >= 0:
            break
        is_visited(partial(outcome, *arrays), 7 * place % 200 if place >= 0 else -1)  # a second, while catching up
        assert outcome(*arrays) == new, place
    assert place > 5  # a flush of machine code runs next to no Python


def test_an_interrupt_at_any_place_in_a_replay_leaves_all_old_or_all_new(mode):
    replayed = ut.jit(update)
    for place in places():
        replayed(computed(X), computed(X))  # after many calls that come to nothing, jit would stop replaying
        arrays = computed(X), computed(X)
        if not is_visited(partial(replayed, *arrays), place) and place >= 0:
            break
        assert outcome(*arrays) in old_and_new(), place
    assert place > 10


def test_a_handler_that_computes_at_any_place_is_right_or_refused_and_harms_nothing(mode):
    def program():
        update(x, y)
        flush()

    def handler():
        with suppress(RuntimeError):
            assert float(np.sum(other * 3 - other)) == 8
            assert outcome(view * 1) in ([old[1]], [new[1]])
            served.append(place)

    (old, new), other, served = old_and_new(), computed(np.ones(4)), []
    for place in places():
        x, y = computed(X), computed(X)
        view = y[:10]
        if not is_visited(program, place, handler) and place >= 0:
            break
        assert outcome(x, view) == new, place
    assert 10 < len(served) < place
