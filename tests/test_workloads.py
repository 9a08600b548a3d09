"""The benchmark's workloads give autograd's results."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from engines import ENGINES
from measure import ALL_WORKLOADS, converted

# Smaller than in the benchmark, where full size would only make the tests slow.
SMALLER = {
    "survival": {"rows": 40_001},
    "mixture": {"points": 1001},
    "wave": {"side": 45, "steps": 8},
    "mlp": {"batch": 32},
    "transformer": {"width": 32, "batch": 2},
    "particles": {"count": 300, "days": 10},
    "nbody": {"bodies": 37},
    "hmm": {"states": 9, "batch": 5},
    "soft_dtw": {"length": 5},
}


def workload(name, seed=0):
    return ALL_WORKLOADS[name](np.random.default_rng(seed), **SMALLER.get(name, {}))


def results(engine, name):
    """The value and gradients for the first three batches."""
    params, batches, loss = workload(name)
    to_array, step = ENGINES[engine](loss)
    params = [to_array(p) for p in params]
    steps = [step(params, batch) for batch in converted(batches[:3], to_array)]
    return [np.asarray(result) for value, gradients in steps for result in (value, *gradients)]


@functools.cache
def autograd_results(name):
    return results("autograd", name)


@pytest.mark.parametrize("engine", ["undertow", "undertow_numpy"])
@pytest.mark.parametrize("name", ALL_WORKLOADS)
def test_agreement_with_autograd(name, engine, mode):
    for found, expected in zip(results(engine, name), autograd_results(name), strict=True):
        assert found.shape == expected.shape
        tolerance = 2e-4 if found.dtype == np.float32 else 1e-9
        assert_allclose(found, expected, rtol=0, atol=tolerance * np.max(np.abs(expected)))
