"""Distributions of vectors."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.special as sp
import scipy.stats
from scipy.stats._covariance import CovViaPSD
from scipy.stats._multivariate import _PSD, dirichlet_frozen, multivariate_normal_frozen

from undertow.arrays.array import apply, as_array
from undertow.arrays.dispatch import TABLE, Rule, implements
from undertow.numpy.fallback import anywhere
from undertow.numpy.linalg import decompositions, systems
from undertow.numpy.linalg.operands import call, symmetric
from undertow.numpy.mapping import called
from undertow.primitives import solvers
from undertow.primitives.library import mirrored
from undertow.primitives.markers import valued
from undertow.recording.batches import every_example
from undertow.recording.recorder import read
from undertow.recording.transcripts import fails, happens
from undertow.scipy.rules.stats.distributions import Methods, real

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


def _is_refused(allow_singular: bool, cov: np.ndarray) -> bool:
    if not np.isfinite(cov).all():
        return True
    w = np.linalg.eigvalsh(cov)
    cutoff = _RANK_CUTOFF * abs(w).max(-1)
    return bool(np.any(w[..., 0] < -cutoff if allow_singular else w[..., 0] <= cutoff))


def _check_covariance(cov: Any, allow_singular: bool) -> None:
    """Raise what SciPy does for a covariance that is not finite, or not definite enough."""
    if fails(cov._value, partial(_is_refused, allow_singular)):
        for one in every_example(cov._value).reshape(-1, *cov.shape):
            scipy.stats.multivariate_normal(cov=one, allow_singular=allow_singular)


def _spectrum(cov: Any) -> tuple[Any, Any]:
    """The eigenvalues of a symmetric matrix, and the size up to which they count as zero."""
    w = decompositions.eigvalsh(cov)
    return w, _RANK_CUTOFF * abs(w).max()


def _singular_terms(deviations: Any, cov: Any) -> Any:
    """Twice the negative log density, within the subspace that the covariance spans."""
    cov = _symmetric(cov)
    w, cutoff = _spectrum(cov)
    solved = deviations @ systems.pinv(cov, _RANK_CUTOFF)
    terms = (solved * deviations).sum(-1) + np.where(w > cutoff, np.log(w) + _LOG_2PI, 0).sum()
    is_outside = (w[0] <= cutoff) & (np.linalg.norm(deviations - solved @ cov, axis=-1) >= 1e3 * cutoff)
    return np.where(is_outside, math.inf, terms)


def _symmetric(cov: Any) -> Any:
    """The matrix of the lower triangle, which is all that SciPy reads."""
    return apply((mirrored, True), symmetric(cov))


def _normal_logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    if isinstance(cov, scipy.stats.Covariance):
        return NotImplemented
    (mean, cov), x = _mean_and_covariance(mean, cov), as_array(real(x))
    _check_covariance(cov, allow_singular)
    deviations = (x[..., None] if len(mean) == 1 and x.ndim < 2 else x) - mean
    if allow_singular:
        return _squeezed(-0.5 * _singular_terms(deviations, cov))
    factor = decompositions.cholesky(cov)
    (whitened,) = call(solvers.solve_triangular, factor, deviations.reshape(-1, len(mean)).T, lower=True)
    distances = (whitened**2).sum(0).reshape(deviations.shape[:-1])
    return _squeezed(-0.5 * (distances + len(mean) * _LOG_2PI) - np.log(factor.diagonal()).sum())


def _entropy(cov: Any) -> Any:
    # A factor is preferred, since second derivatives through repeated eigenvalues are NaN.
    if not happens(cov._value, partial(_is_refused, False)):
        return 0.5 * len(cov) * (_LOG_2PI + 1) + np.log(decompositions.cholesky(cov).diagonal()).sum()
    w, cutoff = _spectrum(_symmetric(cov))
    return 0.5 * np.where(w > cutoff, np.log(w) + _LOG_2PI + 1, 0).sum()


def _normal_entropy(mean: Any = None, cov: Any = 1) -> Any:
    if isinstance(cov, scipy.stats.Covariance):
        return NotImplemented
    _, cov = _mean_and_covariance(mean, cov)
    _check_covariance(cov, allow_singular=True)
    return _entropy(cov)


@implements(_PSD.__init__)
def _decompose(self: Any, M: Any, *options: Any, **named: Any) -> Any:
    """How SciPy's other distributions take a scale matrix apart. Its eigenvectors have no derivative at the identity.

    They use only a root `U` of the inverse, which a Cholesky factor gives too, turned to have the same value.
    """
    matrix = as_array(real(M))
    plain = _PSD(read(matrix._value).copy(), *options, **named)
    if plain.rank < len(matrix) or len(options) > 2 or not named.get("lower", True):
        return NotImplemented
    factor = decompositions.cholesky(matrix)
    root = systems.inv(factor).T @ (read(factor._value).T @ plain.U)
    differentiated = {"_M": matrix, "U": apply(valued, plain.U, root), "log_pdet": 2 * np.log(factor.diagonal()).sum()}
    for name, value in (vars(plain) | differentiated).items():
        called(setattr, self, name, value)
    return None


def _concentrations(alpha: Any) -> Any:
    alpha = as_array(real(alpha))
    if alpha.ndim != 1 or anywhere(alpha <= 0):
        raise ValueError(f"dirichlet: expected a vector of parameters that are all above 0, got shape {alpha.shape}.")
    return alpha


def _dirichlet_logpdf(x: Any, alpha: Any) -> Any:
    x, alpha = as_array(real(x)), _concentrations(alpha)
    if len(alpha) - len(x) not in (0, 1):
        raise ValueError(f"dirichlet: expected a point of {len(alpha)} entries or one fewer, got shape {x.shape}.")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    if anywhere(((x < 0) | (x > 1) | ((x.T == 0) & (alpha < 1)).T).any() | (abs(x.sum(0) - 1) > 1e-9).any()):
        raise ValueError(
            "dirichlet: expected entries between 0 and 1 that sum to 1, and no 0 where the parameter is below 1."
        )
    return _squeezed(sp.xlogy(alpha - 1, x.T).sum(-1).T + sp.gammaln(alpha.sum()) - sp.gammaln(alpha).sum())


def _normal_pdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    logarithm = _normal_logpdf(x, mean, cov, allow_singular)
    return logarithm if logarithm is NotImplemented else np.exp(logarithm)


def _dirichlet_pdf(x: Any, alpha: Any) -> Any:
    return np.exp(_dirichlet_logpdf(x, alpha))


class _Frozen:
    """A distribution whose parameters hold `Array`s. What has no rule is asked of SciPy's frozen object."""

    def __init__(self, name: str, *parameters: Any, **options: Any) -> None:
        self._name, self._parameters, self._options = name, parameters, options

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(getattr(scipy.stats, self._name)(*self._parameters, **self._options), name)


class FrozenNormal(_Frozen):
    def __init__(self, mean: Any, cov: Any, allow_singular: bool, **options: Any) -> None:
        self.mean, self.cov = _mean_and_covariance(mean, cov)
        self.dim, self.allow_singular = len(self.mean), allow_singular
        _check_covariance(self.cov, allow_singular)
        super().__init__("multivariate_normal", self.mean, self.cov, allow_singular, **options)

    def logpdf(self, x: Any) -> Any:
        return _normal_logpdf(x, self.mean, self.cov, self.allow_singular)

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def entropy(self) -> Any:
        return _entropy(self.cov)


class FrozenDirichlet(_Frozen):
    def __init__(self, alpha: Any, seed: Any = None) -> None:
        self.alpha = _concentrations(alpha)
        super().__init__("dirichlet", self.alpha, seed)

    def logpdf(self, x: Any) -> Any:
        return _dirichlet_logpdf(x, self.alpha)

    def pdf(self, x: Any) -> Any:
        return _dirichlet_pdf(x, self.alpha)


def _freeze_normal(mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None, **kwds: Any) -> Any:
    if isinstance(cov, scipy.stats.Covariance):
        return NotImplemented
    return FrozenNormal(mean, cov, allow_singular, seed=seed, **kwds)


METHODS: dict[str, Methods] = {
    "multivariate_normal": {
        "__call__": _freeze_normal,
        "logpdf": _normal_logpdf,
        "pdf": _normal_pdf,
        "entropy": _normal_entropy,
    },
    "dirichlet": {"__call__": FrozenDirichlet, "logpdf": _dirichlet_logpdf, "pdf": _dirichlet_pdf},
}


def _of_frozen_normal(rule: Rule, frozen: Any) -> Rule | None:
    if type(frozen) is not multivariate_normal_frozen:
        return None
    # A matrix that was given as such is wrapped in a CovViaPSD. Other representations have their own idea of rank.
    if type(frozen.cov_object) is not CovViaPSD:
        return None
    return lambda x: rule(x, frozen.mean, frozen.cov, frozen.cov_object.rank < frozen.dim)


def _of_frozen_dirichlet(rule: Rule, frozen: Any) -> Rule | None:
    return (lambda x: rule(x, frozen.alpha)) if type(frozen) is dirichlet_frozen else None


for _method in "logpdf", "pdf":
    _normal, _dirichlet = METHODS["multivariate_normal"][_method], METHODS["dirichlet"][_method]
    TABLE.methods[getattr(multivariate_normal_frozen, _method)] = partial(_of_frozen_normal, _normal)
    TABLE.methods[getattr(dirichlet_frozen, _method)] = partial(_of_frozen_dirichlet, _dirichlet)
