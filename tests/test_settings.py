"""Settings, from the environment and from `ut.config`, and what importing costs."""

import os
import subprocess
import sys

import numpy as np
import pytest

import undertow as ut
from undertow import settings
from undertow.backends.cpu import arithmetic


def python(code, **variables):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)


def test_the_environment_is_read(tmp_path):
    done = python(
        "from undertow.settings import current as s\n"
        "print(s.compile, sorted(s.interpret), s.threads, s.cache_folder())",
        UNDERTOW_COMPILE="off",
        UNDERTOW_INTERPRET="exp, tanh",
        UNDERTOW_THREADS="3",
        UNDERTOW_CACHE_DIR=str(tmp_path),
    )
    assert done.stdout == f"off ['exp', 'tanh'] 3 {tmp_path}\n", done.stderr


def test_a_bad_variable_is_named():
    done = python("import undertow", UNDERTOW_COMPILE="yes")
    assert done.returncode and "UNDERTOW_COMPILE" in done.stderr and "background, now, off" in done.stderr


@pytest.mark.parametrize("change", [{"compile": "always"}, {"threads": 0}, {"threads": 1.5}, {"threads": "many"}])
def test_a_bad_setting_changes_nothing(change):
    before = settings.current
    with pytest.raises(ValueError, match=f"{next(iter(change))}.*expected"), ut.config(**change):
        pass
    assert settings.current == before


def test_config_nests_and_is_undone_after_an_error():
    before = settings.current
    with pytest.raises(ZeroDivisionError), ut.config(compile="off", threads=2):
        with ut.config(threads=1):
            assert (settings.current.compile, settings.current.threads) == ("off", 1)
        assert settings.current.threads == 2
        raise ZeroDivisionError
    assert settings.current == before


def test_stats_are_snapshots_of_operations_that_ran():
    with ut.config(compile="off"):
        before = ut.stats()
        y = np.tanh(np.exp(ut.asarray([1.0, 2.0])))
        assert ut.stats().interpreted_ops == before.interpreted_ops
        np.asarray(y)
        assert ut.stats().interpreted_ops == before.interpreted_ops + 2


def test_a_small_gradient_taken_once_compiles_nothing_and_imports_nothing_heavy():
    done = python(
        "import sys, numpy as np, undertow as ut\n"
        "slope = ut.grad(lambda x: np.sum(np.tanh(x)))(np.zeros(2))\n"
        "heavy = {'llvmlite', 'scipy', 'opt_einsum', 'autograd', 'torch', 'jax'}\n"
        "print(slope, ut.stats().compiles, heavy.intersection(sys.modules))",
        UNDERTOW_COMPILE="background",
    )
    assert done.stdout == "[1. 1.] 0 set()\n", done.stderr


def test_interpret_narrows_a_miscompile_down_to_one_primitive(monkeypatch):
    """Wrong machine code for `cos` spoils the gradient of `sin`. Naming either puts it right, and no other does."""
    monkeypatch.setitem(arithmetic._CODE, "cos", {"f": lambda x: x})
    x = np.array([0.5, 1.0, 1.5])
    gradient = ut.grad(lambda x: np.sum(np.exp(np.sin(x))))
    for name, is_right in ("exp", False), ("sin", True), ("cos", True), ("sum", False):
        with ut.config(compile="now", interpret=name):
            assert np.allclose(gradient(x), np.cos(x) * np.exp(np.sin(x))) == is_right


def test_an_unknown_name_in_interpret_gets_a_warning():
    with pytest.warns(UserWarning, match="named 'tan_h'. The nearest are 'tanh'"), ut.config(interpret="tan_h"):
        pass
