"""Running a function in a process of its own, and the gradient that must be right after each fault."""

import os
import signal
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import undertow as ut

PATIENCE = 120  # seconds after which a process is taken to hang

# Large enough to be lent, and for its block to use the worker threads.
DATA = np.linspace(0, 1, 140_000)
WEIGHTS = np.array([0.5, -1.0, 2.0])


def loss(w):
    return np.sum(np.tanh(w[0] * DATA)) + np.sum(w * w)


def check_gradient(w=WEIGHTS):
    """The gradient is right, and has run as machine code if the settings promise that."""
    before = ut.stats()
    expected = 2 * w + [np.sum(DATA / np.cosh(w[0] * DATA) ** 2), 0, 0]
    assert_allclose(ut.grad(loss)(w), expected, rtol=1e-10)
    assert DATA.flags.writeable
    if os.environ["UNDERTOW_COMPILE"] == "now":
        assert ut.stats().interpreted_ops == before.interpreted_ops


def started(function, *arguments, **settings):
    """A process that calls `function`. Warnings are errors in it, and each keyword is one of Undertow's settings."""
    tests = Path(__file__).parents[1]
    module = ".".join(Path(function.__code__.co_filename).relative_to(tests).with_suffix("").parts)
    # Were floating-point warnings errors too, each operation would run by itself.
    program = f"import sys, numpy; numpy.seterr(all='ignore'); sys.path.append({str(tests)!r}); import {module}; "
    program += f"{module}.{function.__name__}(*{arguments!r})"
    settings = {"compile": "now", "threads": 2} | settings
    environment = os.environ | {f"UNDERTOW_{name.upper()}": str(given) for name, given in settings.items()}
    # From 3.12, Python warns of any fork in a process that has threads.
    options = "-X", "faulthandler", "-W", "error", "-W", "ignore:This process:DeprecationWarning"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, *options, "-c", program], env=environment, text=True, **pipes)


def finished(process, patience=PATIENCE):
    """What a process has printed. It must end well and in silence."""
    try:
        output, errors = process.communicate(timeout=patience)
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGABRT)  # it prints where each thread stands
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, ""), output + errors
    return output


def in_new_process(function, *arguments, **settings):
    return finished(started(function, *arguments, **settings))


def succeeds_in_fork(function, *arguments):
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        signal.alarm(PATIENCE // 4)
        function(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def in_a_thread(function):
    errors = []

    def run():
        try:
            function()
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if errors:
        raise errors[0]
