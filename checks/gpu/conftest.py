"""These tests run on the GPU, and fail if there is none. `make check-cuda` gives them a simulated one."""

import os
import warnings

import pytest

import undertow as ut


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return os.environ.get("UNDERTOW_CACHE_DIR") or tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def gpu(cache):
    """The host stays the default device, so that a test says what it puts on the GPU."""
    ut.asarray(0.0, device="cuda")
    with ut.config(cache_dir=cache), warnings.catch_warnings():
        # A block that falls back to the host gives the right answer, and would hide a fault in the compiler.
        warnings.simplefilter("error", ut.CompileWarning)
        warnings.simplefilter("error", ut.JitWarning)
        yield
