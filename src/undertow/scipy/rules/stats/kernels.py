"""The compiled sums behind `gaussian_kde`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.stats import _stats

from undertow.arrays.array import as_array
from undertow.arrays.dispatch import implements
from undertow.numpy.linalg.operands import call
from undertow.primitives import solvers
from undertow.scipy.rules.spatial.distances import cdist
from undertow.scipy.rules.special import logsumexp


def _log_kernels(centres: Any, points: Any, factor: Any) -> Any:
    """A row for each point. `factor` is the lower Cholesky factor of the kernel's covariance."""
    factor = as_array(factor)

    def whitened(x: Any) -> Any:
        return call(solvers.solve_triangular, factor, as_array(x).astype(float).T, lower=True)[0].T

    squares = cdist(whitened(points), whitened(centres), "sqeuclidean")
    return squares / -2 - np.log(factor.diagonal() * math.sqrt(2 * math.pi)).sum()


@implements(_stats.gaussian_kernel_estimate["double"])
def _estimate(centres: Any, weights: Any, points: Any, factor: Any, dtype: Any) -> Any:
    return np.exp(_log_kernels(centres, points, factor)) @ weights


@implements(_stats.gaussian_kernel_estimate_log["double"])
def _log_estimate(centres: Any, weights: Any, points: Any, factor: Any, dtype: Any) -> Any:
    return logsumexp(_log_kernels(centres, points, factor)[:, :, None], 1, weights)
