"""What every test shares: a cache folder of its own process, and the `mode` fixture."""

import os
import shutil
import tempfile

import pytest

# Settings are read when Undertow is imported, and child processes inherit this one.
_CACHE = os.environ["UNDERTOW_CACHE_DIR"] = tempfile.mkdtemp(prefix="undertow-tests-")

import undertow as ut


def pytest_configure(config):
    # A block that falls back to the interpreter gives the right answer, and would hide a fault in the compiler.
    config.addinivalue_line("filterwarnings", "error::undertow.CompileWarning")


def pytest_unconfigure():
    shutil.rmtree(_CACHE, ignore_errors=True)


@pytest.fixture(params=["off", "now"])
def mode(request):
    """Run the test twice: interpreted, and with every block compiled before its first run."""
    with ut.config(compile=request.param):
        yield request.param
