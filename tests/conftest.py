"""What every test shares: a cache folder of its own process, and the `mode` fixture."""

import gc
import itertools
import os
import shutil
import sys
import tempfile

import pytest

# Settings are read when Undertow is imported, and child processes inherit this one.
_CACHE = os.environ["UNDERTOW_CACHE_DIR"] = tempfile.mkdtemp(prefix="undertow-tests-")
# OpenBLAS's idle threads would spin, and take the processor from the other tests.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"

import undertow as ut

_MAX_BLOCKS = 12_000_000  # of Python's allocator, which come to about a gigabyte. Counting them is slow.
_numbers = itertools.count()


def pytest_configure(config):
    gc.set_threshold(200_000)
    # A block that falls back to the interpreter gives the right answer, and would hide a fault in the compiler.
    config.addinivalue_line("filterwarnings", "error::undertow.CompileWarning")


def pytest_runtest_setup():
    """Hide what earlier tests have left from the garbage collector, which would spend a third of the time on it.

    That is the caches of thousands of programs. They are looked through only when they have grown large.
    """
    if next(_numbers) % 100 == 0 and sys.getallocatedblocks() > _MAX_BLOCKS:
        gc.unfreeze()
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    shutil.rmtree(_CACHE, ignore_errors=True)


@pytest.fixture(params=["off", "now"])
def mode(request):
    """Run the test twice: interpreted, and with every block compiled before its first run."""
    with ut.config(compile=request.param):
        yield request.param


@pytest.fixture
def interpreted():
    """Compile nothing, for a test in which machine code plays no part."""
    with ut.config(compile="off"):
        yield
