"""Running a function in a process of its own, and the gradient that must be right after each fault."""

import faulthandler
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import undertow as ut
from undertow import settings

PATIENCE = 120  # seconds after which a process is taken to hang
SETTINGS = {"compile": "now", "threads": 2}
TESTS = Path(__file__).parents[1]

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["pytest", "undertow"])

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


def _module_of(function):
    return ".".join(Path(function.__code__.co_filename).relative_to(TESTS).with_suffix("").parts)


def _environment(settings):
    return os.environ | {f"UNDERTOW_{name.upper()}": str(given) for name, given in (SETTINGS | settings).items()}


def started(function, *arguments, **settings):
    """An interpreter that calls `function`. Warnings are errors in it, and each keyword is a setting of Undertow's."""
    module = _module_of(function)
    # Were floating-point warnings errors too, each operation would run by itself.
    program = f"import sys, numpy; numpy.seterr(all='ignore'); sys.path.append({str(TESTS)!r}); import {module}; "
    program += f"{module}.{function.__name__}(*{arguments!r})"
    # From 3.12, Python warns of any fork in a process that has threads.
    options = "-X", "faulthandler", "-W", "error", "-W", "ignore:This process:DeprecationWarning"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, *options, "-c", program], env=_environment(settings), text=True, **pipes)


def finished(process, patience=PATIENCE):
    """What a process has printed. It must end well and in silence."""
    try:
        output, errors = process.communicate(timeout=patience)
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGABRT)  # it prints where each thread stands
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, ""), output + errors
    return output


def _call(module, name, arguments, changes, environment, logs):
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY), descriptor)
    faulthandler.enable()
    os.environ.update(environment)
    settings.current = settings.changed(settings.current, SETTINGS | changes)
    np.seterr(all="ignore")
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", "This process", DeprecationWarning)
    getattr(importlib.import_module(module), name)(*arguments)


def in_new_process(function, *arguments, **settings):
    """As `finished(started(...))`, but for the way that it exits. It is forked from one that has only done imports."""
    with tempfile.NamedTemporaryFile("r") as output, tempfile.NamedTemporaryFile("r") as errors:
        call = _module_of(function), function.__name__, arguments, settings, _environment(settings)
        process = _SERVER.Process(target=_call, args=(*call, [output.name, errors.name]))
        process.start()
        process.join(PATIENCE)
        if process.exitcode is None:
            os.kill(process.pid, signal.SIGABRT)
            process.join()
        printed, complaints = output.read(), errors.read()
    assert (process.exitcode, complaints) == (0, ""), printed + complaints
    return printed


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
