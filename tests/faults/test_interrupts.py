"""Ctrl-C while recording, compiling and running: sent for real, and raised at each place where Python can take one."""

import itertools
import os
import pickle
import signal
import sys
import time
from collections import Counter

import numpy as np
import numpy.random  # Cython swallows an interrupt while it is being imported
import pytest
from numpy.testing import assert_allclose

import undertow as ut
from faults.harness import (
    WEIGHTS,
    check_gradient,
    finished,
    in_a_thread,
    in_new_process,
    loss,
    started,
    succeeds_in_fork,
)
from undertow.backends.cpu import linker

# The passes, the rules and the code generator change nothing outside their own results.
PURE = tuple(f"/undertow/{name}" for name in ("compiler", "ir", "autodiff", "primitives", "backends/cpu"))
# An interrupt can damage Python's own import machinery.
NOT_OURS = "/tests/faults/", "/numpy/testing/", "importlib"


def recording():
    def endless(w):
        total = loss(w)
        print(flush=True)
        while True:
            total = np.sin(total)

    ut.grad(endless)(WEIGHTS)


def compiling():
    def held_up(*arguments):
        linker.object_code = object_code
        print(flush=True)
        sys.stdin.readline()
        return object_code(*arguments)

    object_code, linker.object_code = linker.object_code, held_up
    check_gradient()


def running():
    x = ut.asarray(np.linspace(0, 1, 3000))
    for turn in itertools.count():
        ut.grad(lambda x: np.sum(np.tanh(x[:, None] * x)))(x).item(0)
        if not turn:
            print(flush=True)


def interrupted(name):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits none
    with pytest.raises(KeyboardInterrupt):
        globals()[name]()
    print("interrupted", flush=True)
    check_gradient()


@pytest.mark.parametrize("name", ["recording", "compiling", "running"])
def test_ctrl_c(name, tmp_path):
    process = started(interrupted, name, **({"cache_dir": tmp_path} if name == "compiling" else {}))
    process.stdout.readline()
    time.sleep(0.01)  # for the process to get past its print
    process.send_signal(signal.SIGINT)
    answer = process.stdout.readline()
    finished(process)
    assert answer == "interrupted\n"


@ut.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))


def every_transform():
    def nested(w):
        y = ut.vmap(ut.grad(ut.checkpoint(lambda x: x * x * x)))(w)
        y[1:] *= float(ut.stop_gradient(w)[2])
        return np.sum(doubled(y))

    with ut.config(compile="off"):
        assert_allclose(ut.grad(nested)(WEIGHTS), 12 * WEIGHTS * [1, 2, 2])


@ut.jit
def halve(w):
    slope = ut.grad(lambda w: np.sum(w * w))(w)
    w -= slope / 4
    return slope


def replays():
    w = ut.asarray(WEIGHTS)
    for turn in range(3):
        assert_allclose(halve(w), 2 * WEIGHTS / 2**turn)


def watching(visit):
    """A profile function that visits each place where CPython checks for signals, but for the ends of loops."""

    def profile(frame, event, argument):
        file = frame.f_code.co_filename
        if event in ("call", "c_return") and not any(part in file for part in NOT_OURS):
            visit((file, frame.f_lineno, frame.f_lasti, event))

    return profile


def places_of(function, note):
    visits = []
    sys.setprofile(watching(visits.append))
    function()
    sys.setprofile(None)
    with open(note, "wb") as file:
        pickle.dump(visits, file)


def interrupt_at(function, place, passed_over):
    def visit(here):
        if here == place and next(visits) == passed_over:
            raised.append(True)
            raise KeyboardInterrupt

    visits, raised, ignored = itertools.count(), [], []
    sys.unraisablehook = ignored.append  # an interrupt is lost in a generator that is being discarded
    try:
        sys.setprofile(watching(visit))
        function()
        sys.setprofile(None)
    except KeyboardInterrupt:
        pass
    else:
        assert not raised or any("generator" in f"{x.object} {x.err_msg}" for x in ignored), "It was swallowed."
    function()
    in_a_thread(check_gradient)  # which a lock left held would stop


def interrupt_everywhere(name, stride, note):
    """Each interrupt comes in a fork of its own, so that it meets the caches empty. Prints how many there were."""
    function = globals()[name]
    float(ut.asarray(1.0) + 1)
    assert succeeds_in_fork(places_of, function, note)
    with open(note, "rb") as file:
        counts = Counter(pickle.load(file))
    chosen = [
        (place, passed_over)
        for number, (place, count) in enumerate(counts.items())
        if number % 20 == 0 or not any(folder in place[0] for folder in PURE)
        for passed_over in sorted({0, count - 1})
    ][::stride]
    for place, passed_over in chosen:
        if not succeeds_in_fork(interrupt_at, function, place, passed_over):
            print(f"The above came of an interrupt at {place}, on visit {passed_over}.\n", file=sys.stderr)
    print(len(chosen))


@pytest.mark.parametrize("name", ["check_gradient", "every_transform", "replays"])
def test_an_interrupt_at_any_place(name, tmp_path):
    in_new_process(check_gradient)  # fills the disk cache
    stride = 1 if os.environ.get("SOAK") else 61
    count = finished(started(interrupt_everywhere, name, stride, str(tmp_path / "places")), patience=3600)
    print(f"{name}: {int(count)} interrupts")
    assert int(count) > 10
