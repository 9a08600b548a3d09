"""Distributions of vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats

from undertow.numpy.linalg import decompositions, systems
from undertow.numpy.linalg.operands import call, known
from undertow.primitives import solvers
from undertow.scipy.stats.distributions import real
from undertow.tracing.array import as_array

_LOG_2PI = math.log(2 * math.pi)
# SciPy takes an eigenvalue below this fraction of the largest for zero.
_RANK_CUTOFF = 1e6 * np.finfo(float).eps


def _squeezed(x: Any) -> Any:
    return x.squeeze()[()]


def _mean_and_covariance(mean: Any, cov: Any) -> tuple[Any, Any]:
    cov = as_array(real(1.0 if cov is None else cov))
    mean = as_array(real(np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else mean))
    n = mean.size
    if n == 1 == cov.size:
        return mean.reshape(1), cov.reshape(1, 1)
    if mean.ndim != 1 or cov.shape not in ((), (n,), (n, n)):
        raise ValueError(
            "multivariate_normal: expected a mean of shape (n,) and a covariance of shape (), (n,) or (n, n), got "
            f"{mean.shape} and {cov.shape}."
        )
    return mean, cov if cov.ndim == 2 else cov * np.eye(n)


def _singular_terms(deviations: Any, cov: Any) -> Any:
    """Twice the negative log density, within the subspace that the covariance spans."""
    cov = (cov + cov.T) / 2
    w = decompositions.eigvalsh(cov)
    cutoff = _RANK_CUTOFF * abs(w).max()
    is_negative = known(w[0] < -cutoff)
    if is_negative is not None and is_negative:
        raise ValueError("multivariate_normal: the covariance must be symmetric positive semidefinite.")
    solved = deviations @ systems.pinv(cov, _RANK_CUTOFF)
    terms = (solved * deviations).sum(-1) + np.where(w > cutoff, np.log(w) + _LOG_2PI, 0).sum()
    is_outside = (w[0] <= cutoff) & (np.linalg.norm(deviations - solved @ cov, axis=-1) >= 1e3 * cutoff)
    return np.where(is_outside, math.inf, terms)


def _normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    (mean, cov), x = _mean_and_covariance(mean, cov), as_array(real(x))
    deviations = (x[..., None] if len(mean) == 1 and x.ndim < 2 else x) - mean
    if allow_singular:
        return _squeezed(-0.5 * _singular_terms(deviations, cov))
    factor = decompositions.cholesky(cov)
    (whitened,) = call(solvers.solve_triangular, factor, deviations.reshape(-1, len(mean)).T, lower=True)
    distances = (whitened**2).sum(0).reshape(deviations.shape[:-1])
    return _squeezed(-0.5 * (distances + len(mean) * _LOG_2PI) - np.log(factor.diagonal()).sum())


def _normal_entropy(mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    if allow_singular:
        return NotImplemented
    mean, cov = _mean_and_covariance(mean, cov)
    return 0.5 * len(mean) * (_LOG_2PI + 1) + np.log(decompositions.cholesky(cov).diagonal()).sum()


def _dirichlet_logpdf(x: Any, alpha: Any) -> Any:
    x, alpha = as_array(real(x)), as_array(real(alpha))
    values = known(x), known(alpha)
    if values[0] is not None and values[1] is not None:
        scipy.stats.dirichlet.logpdf(*values)  # refuses a point off the simplex
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    return _squeezed(sp.xlogy(alpha - 1, x.T).sum(-1).T + sp.gammaln(alpha.sum()) - sp.gammaln(alpha).sum())


METHODS: dict[str, Any] = {
    "multivariate_normal": {
        "logpdf": _normal_logpdf,
        "pdf": lambda *arguments, **keywords: np.exp(_normal_logpdf(*arguments, **keywords)),
        "entropy": _normal_entropy,
    },
    "dirichlet": {"logpdf": _dirichlet_logpdf, "pdf": lambda x, alpha: np.exp(_dirichlet_logpdf(x, alpha))},
}
