"""When a loop is compiled, what the program sees when it fails or is interrupted, and what is reported."""

import math
import os
import signal
import subprocess
import sys
import threading
import traceback
import warnings

import numpy as np
import pytest
from scipy import special

import undertow as ut
from differences import numeric_gradient
from marks import marked
from regions.harness import compiling


def decay(rate, series):
    level = 0.0
    for x in series:
        level = rate * level + x
    return level


def slope_of_decay(rate, series):
    powers = np.arange(len(series))[::-1]
    return np.sum(series * powers * rate ** (powers - 1.0))


def test_a_long_first_loop_switches_over_and_new_lengths_and_numbers_compile_nothing():
    before, series = ut.stats(), np.cos(np.arange(30_000))
    assert ut.grad(decay)(0.99, series) == pytest.approx(slope_of_decay(0.99, series))
    first = ut.stats()
    assert (first.compiled_loops, first.loop_runs) == (before.compiled_loops + 1, before.loop_runs + 1)
    for length, rate in (700, 0.5), (12_345, 0.9), (900, -0.3):
        assert ut.grad(decay)(rate, series[:length]) == pytest.approx(slope_of_decay(rate, series[:length]))
    assert (ut.stats().compiled_loops, ut.stats().loop_runs) == (first.compiled_loops, first.loop_runs + 3)


def test_the_setting_turns_them_off():
    before, series = ut.stats().loop_runs, np.cos(np.arange(30_000))
    with ut.config(loops="off"):
        assert ut.grad(decay)(0.99, series) == pytest.approx(slope_of_decay(0.99, series))
    assert ut.stats().loop_runs == before


def test_another_process_finds_the_code_on_the_disk(tmp_path):
    script = tmp_path / "decay.py"
    script.write_text(
        "import undertow as ut\nfrom undertow.backends.cpu import linker\n"
        "real, whole = linker.object_code, []\n"
        "linker.object_code = lambda text, target, is_raw: whole.append(is_raw) or real(text, target, is_raw)\n"
        "def power(x):\n    y = 1.0\n    for _ in range(30_000):\n        y = y * x\n    return y\n"
        "print(ut.grad(power)(1.0), ut.stats().loop_runs, sum(whole))\n"
    )
    environment = os.environ | {"UNDERTOW_CACHE_DIR": str(tmp_path / "cache")}
    runs = [subprocess.check_output([sys.executable, script], env=environment, text=True).split() for _ in range(2)]
    assert runs == [["30000.0", "1", "2"], ["30000.0", "1", "0"]]


@pytest.mark.parametrize(
    ("error", "term"),
    [
        (IndexError, lambda x, i: x[i // 7 * 20]),
        (ZeroDivisionError, lambda x, i: x[0] + 1 / (i - 7)),
        (ValueError, lambda x, i: math.sqrt(6.5 * x[0] - i)),
        (OverflowError, lambda x, i: math.exp(x[0] * 110 * i) * 0),
    ],
)
def test_an_error_is_pythons_own_and_leaves_the_arrays_as_python_would(error, term):
    def fill(x, work, log, rng):
        for i in range(10):
            work[i] = rng.random()
            log.append(i)
            work[i] += term(x, i)
        return work.sum()

    states = []
    for function in fill, ut.grad(fill):
        work, log, rng = np.zeros(10), [], np.random.default_rng(0)
        with compiling() as outcomes, pytest.raises(error) as caught:
            function(np.ones(10), work, log, rng)
        lines = [x.lineno for x in traceback.extract_tb(caught.tb) if x.filename == __file__]
        states.append((work.tolist(), log, rng.random(), lines[1:]))
    assert "ran" in outcomes and states[0] == states[1]


def test_an_integer_that_outgrows_64_bits_is_pythons():
    def grow(x):
        n = 1
        for _ in range(50):
            n, x = n * 7, x * (1 + n % 11 / 100)
        return x

    with compiling() as outcomes:
        assert ut.grad(grow)(1.0) == pytest.approx(grow(1.0))
    assert "an integer outgrows 64 bits" in outcomes


def test_python_runs_only_the_turns_that_print(capsys):
    def simulate(x):
        n = 0
        while (n := n + 1) < 40:
            x = np.sin(x) + 0.1
            if n % 10 == 0:
                print(n)
        for n in range(40):
            x = np.cos(x) * x + 0.2
            if n % 15 == 14:
                print(f"{n}")
        return x.sum()

    with compiling() as outcomes:
        gradient = ut.grad(simulate)(np.array([0.3, 0.4]))
    assert capsys.readouterr().out.split() == ["10", "20", "30", "14", "29"] and outcomes.count("ran") == 7
    np.testing.assert_allclose(gradient, numeric_gradient(simulate, np.array([0.3, 0.4])), atol=1e-8)


def test_a_large_array_may_be_written_to_once_a_loop_has_read_it():
    def weighed(x, weights):
        total = 0.0
        for i in range(0, len(weights), 1000):
            total += weights[i] * x
        weights[:] = 0
        return total

    with compiling() as outcomes:
        assert ut.grad(weighed)(1.0, np.ones(200_000)) == 200
    assert outcomes == ["ran"]


def test_ctrl_c_stops_a_compiled_loop():
    def spin(x, work):
        n = 0
        while n >= 0:
            n = (n + 1) % 1000
            work[0] = n
        return x

    def interrupt_once_compiled():
        while ut.stats().compiled_loops == before and not ended.wait(0.01):
            pass
        if not ended.wait(0.05):
            signal.raise_signal(signal.SIGINT)

    before, ended, work = ut.stats().compiled_loops, threading.Event(), np.zeros(1)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits none
    threading.Thread(target=interrupt_once_compiled, daemon=True).start()
    try:
        with compiling(), pytest.raises(KeyboardInterrupt) as caught:
            ut.grad(lambda x: spin(x, work + x))(1.0)
    finally:
        ended.set()
        signal.signal(signal.SIGINT, handler)
    assert traceback.extract_tb(caught.tb)[-1].filename.endswith("running.py")


def test_explain_and_stats_name_what_stopped_a_loop_and_its_inner_loop_is_still_taken():
    def sweeps(x):
        total = 0.0
        for sweep in range(40):
            label = f"sweep {sweep}"  # here
            for i in range(1000):
                total += x * i
        return total * len(label)

    before = ut.stats()
    with ut.config(compile="now"), ut.explain() as report:
        assert ut.grad(sweeps)(1.0) == 8 * 40 * 499_500
    after, line = ut.stats(), marked(sweeps)[1]
    assert (after.compiled_loops - before.compiled_loops, after.refused_loops - before.refused_loops) == (1, 1)
    text = " ".join(report.text().split())
    assert f":{line - 1}: It was recorded because it has an f-string, at line {line}." in text
    assert f":{line + 1}: Ran " in text


def test_a_function_whose_slope_has_no_machine_code_is_recorded():
    def digammas(x):
        total = 0.0
        for _ in range(10):
            total = total / 2 + special.psi(x)
        return total

    with compiling() as outcomes:
        assert ut.grad(digammas)(1.0) == pytest.approx(np.pi**2 / 6 * (2 - 2**-9))
    assert set(outcomes) == {"it has a function whose slope has no machine code"}


def test_a_fault_of_the_compiler_leaves_the_loop_to_the_recorder(monkeypatch):
    def power(x):
        y = 1.0
        for _ in range(30_000):
            y = y * x
        return y

    monkeypatch.setattr("undertow.regions.emitting.emit", lambda *arguments: 1 / 0)
    with warnings.catch_warnings(record=True, action="default", category=ut.CompileWarning) as caught:
        assert ut.grad(power)(1.0) == 30_000
    assert "ZeroDivisionError" in str(caught[0].message)


def test_one_loop_serves_any_number_of_functions_in_turn():
    """As an integrator does in a notebook, where the equation is written again and again."""

    def integrated(x, slope):
        for _ in range(5):
            x = x + 0.1 * slope(x)
        return x

    for ufunc in np.sin, np.cos, np.tanh, np.exp, np.arctan, np.sinh, np.cosh, np.log1p, np.expm1, np.square, np.sin:
        with compiling() as outcomes:
            found = ut.grad(integrated)(0.3, ufunc)
        assert outcomes == ["ran"]
        assert np.isclose(found, (integrated(0.3 + 1e-6, ufunc) - integrated(0.3 - 1e-6, ufunc)) / 2e-6)


def test_a_loop_that_was_refused_is_compiled_once_its_function_is_mended():
    def integrated(x, slope):
        for _ in range(40):
            x = x + 0.01 * slope(x)
        return x

    with compiling(after=5) as outcomes:
        for _ in range(30):
            ut.grad(integrated)(0.3, lambda x: x * len({1, 2}))
        assert "ran" not in outcomes
        found = [ut.grad(integrated)(0.3, lambda x: x * 2) for _ in range(10)]
    assert outcomes[-1] == "ran"
    np.testing.assert_allclose(found, 1.02**40)


def test_a_few_rows_of_a_large_table_keep_a_branch_that_is_left_out_at_0():
    table, shifts = np.ones((20_000, 2)), np.array([0.0, 1e4, 0.5])

    def loss(table):
        total = 0.0
        for row in range(3):
            total += np.sum(np.where(shifts[row] < 1, table[row] * np.exp(shifts[row]), 0))
        return total

    expected = np.zeros_like(table)
    expected[0], expected[2] = 1, np.exp(0.5)
    with compiling() as outcomes:
        np.testing.assert_allclose(ut.grad(loss)(table), expected)
    assert "ran" in outcomes
