"""A signal stops a run of machine code that would take hours, and loses nothing. A test that fails here hangs."""

import re
import signal
import sys
import traceback
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from faults.harness import in_new_process
from undertow.runtime import queue

LENGTH = 4_000_000
MISSES = re.compile(r"undertow/(runtime/|recording/(trie|rules|recipes))")


@contextmanager
def on_signal(handler):
    """Call `handler` whenever the process has computed for a while, if the main thread is launching machine code."""

    def handle(number, frame):
        # The queue is locked during a flush, which has a Python frame of its own only while it compiles or interprets.
        paths = [each.f_code.co_filename for each, _ in traceback.walk_stack(frame)]
        if queue.LOCK._is_owned() and not any(map(MISSES.search, paths)):
            handler()

    signal.signal(signal.SIGVTALRM, handle)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def stop():
    raise KeyboardInterrupt


def spread(x, *shape):
    return np.broadcast_to(x[0], shape)


ENDLESS = {
    "many rows": lambda x: np.mean((x[:, None] - x) ** 2),
    "few rows": lambda x: np.sum(np.sin(x[:2, None, None] + x[:, None] * x), axis=(1, 2)),
    "one loop": lambda x: np.sum(spread(x, 1 << 50) * x[1]),
    "a product": lambda x: spread(x, 500, 1 << 32) @ spread(x, 1 << 32, 500),
    "a stack of products": lambda x: spread(x, 4000, 30, 1 << 28) @ spread(x, 4000, 1 << 28, 30),
}


def stop_each():
    ones = np.ones(LENGTH)
    for name, endless in ENDLESS.items():
        print(name)
        x = ut.asarray(ones) * 1.0
        x.item(0)
        x += 1
        mistake = endless(x)
        with pytest.raises(KeyboardInterrupt), on_signal(stop):
            np.asarray(mistake)
        assert_array_equal(x[:: LENGTH // 10], 2)

    def loss(w):
        buffer[0] = kept["mean"] = ENDLESS["many rows"](w * ones)
        return buffer[0]

    # Neither writing the buffer back nor giving the loan back begins the computation again.
    buffer, kept, stops = np.zeros(1), {}, []
    with pytest.raises(KeyboardInterrupt), on_signal(lambda: stops or stops.append(1) or stop()):
        ut.grad(loss)(1.0)
    assert buffer[0] == 0


def compute_in_a_handler():
    def compute():
        slopes.append(ut.grad(lambda w: np.sum(np.tanh(w * small)))(0.0))

    small, slopes = np.ones(50_000), []
    x = np.linspace(0, 1, 12_000)
    compute()
    with on_signal(compute):
        found = float(np.sum(np.exp(ut.asarray(x)[:, None] + x)))
    assert_allclose(found, np.sum(np.exp(x)) ** 2)
    assert len(slopes) > 1 and set(slopes) == {50_000}


@pytest.mark.skipif(sys.platform == "win32", reason="has no machine code")
@pytest.mark.parametrize(("function", "threads"), [(stop_each, 1), (stop_each, 3), (compute_in_a_handler, 3)])
def test_signals_during_a_long_run(function, threads):
    in_new_process(function, threads=threads, compile="background" if function is stop_each else "now")
