"""Polynomials as vectors of coefficients, highest power first.

NumPy drops leading coefficients that are zero. One that is being differentiated is kept, because it has a gradient.
"""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np

from undertow.arrays.array import as_array
from undertow.arrays.dispatch import implements
from undertow.dtypes import is_inexact
from undertow.numpy.linalg.operands import is_differentiated, known


def _coefficients(p: Any) -> Any:
    x = as_array(p.coeffs if isinstance(p, np.poly1d) else p)
    return x if x.ndim else x[None]


def _inexact(x: Any) -> Any:
    return x if is_inexact(x.dtype) else x.astype(float)


def _trimmed(p: Any, tolerance: float = 0.0) -> Any:
    values = None if is_differentiated(p) else known(p)
    if values is None:
        return p
    counted = np.flatnonzero(~(abs(values) <= tolerance))
    return p[counted[0] :] if len(counted) else p[-1:]


def _padded(p: Any, before: int, after: int = 0) -> Any:
    return np.concatenate([np.zeros(max(before, 0), p.dtype), p, np.zeros(after, p.dtype)])


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = as_array(x)
    y = np.zeros_like(x)
    for index, coefficient in enumerate(_coefficients(p)):
        y = y * x + coefficient if index else y + coefficient
    return y


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Any:
    a, b = _coefficients(a1), _coefficients(a2)
    return _padded(a, len(b) - len(a)) + _padded(b, len(a) - len(b))


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Any:
    a, b = _coefficients(a1), _coefficients(a2)
    return _padded(a, len(b) - len(a)) - _padded(b, len(a) - len(b))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(_trimmed(_coefficients(a1)), _trimmed(_coefficients(a2)))


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Any, Any]:
    u, v = _inexact(_coefficients(u)), _inexact(_coefficients(v))
    rest, terms = u.astype(np.result_type(u.dtype, v.dtype)), []
    for k in range(len(u) - len(v) + 1):
        terms.append(rest[k] / v[0])
        rest[k : k + len(v)] -= terms[-1] * v
    quotient = np.stack(terms) if terms else np.zeros_like(rest, shape=1)
    return quotient, _trimmed(rest[min(len(terms), len(u) - 1) :], 1e-8)


def _times(name: str, m: Any) -> int:
    if int(m) < 0:
        raise ValueError(f"{name}: the order must not be negative, got {m}. Use polyder and polyint for the two ways.")
    return int(m)


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Any:
    p = _coefficients(p)
    for _ in range(_times("polyder", m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    p, m, constants = _coefficients(p), _times("polyint", m), _coefficients(0.0 if k is None else k)
    if 1 != len(constants) < m:
        raise ValueError(f"polyint: expected one integration constant or {m}, got {len(constants)}.")
    for step in range(m):
        p = np.concatenate([p / np.arange(len(p), 0, -1), constants[step % len(constants), None]])
    return p


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    given = _coefficients(seq_of_zeros)
    if given.ndim > 2 or (given.ndim == 2 and not 0 < given.shape[0] == given.shape[1]):
        raise ValueError(f"poly: expected a vector of roots or a square matrix, got shape {given.shape}.")
    zeros: Any = np.linalg.eigvals(given) if given.ndim == 2 else _inexact(given)
    if not len(zeros):
        return 1.0
    p = np.ones_like(zeros, shape=1)
    for zero in zeros:
        p = _padded(p, 0, 1) - zero * _padded(p, 1)
    if given.dtype.kind != "c":
        return p.real.copy()
    # Conjugate pairs give real coefficients, but a step in the roots would not keep them so.
    values = None if is_differentiated(zeros) else known(zeros)
    return p.real if values is not None and np.array_equal(np.sort(values), np.sort(values.conj())) else p


@implements(np.roots)
def roots(p: Any) -> Any:
    p = _inexact(_coefficients(p))
    if p.ndim != 1:
        raise ValueError(f"roots: expected a vector of coefficients, got shape {p.shape}.")
    # A zero that leads stands for a root at infinity, which has no derivative either.
    counted = np.flatnonzero(np.asarray(p != 0))
    if not len(counted):
        return np.zeros_like(p, float, shape=0)
    end = len(p) if is_differentiated(p) else counted[-1] + 1
    kept = p[counted[0] : end]
    n = len(kept) - 1
    if not n:
        return np.zeros_like(p, float, shape=len(p) - end)
    companion = np.concatenate([(-kept[1:] / kept[0])[None], np.eye(n, dtype=p.dtype)])[:n]
    found: Any = np.linalg.eigvals(companion)
    values = known(found)
    is_real = p.dtype.kind != "c" and values is not None and not values.imag.any()
    return _padded(found.real if is_real else found, 0, len(p) - end)


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = as_array(x)
    if x.ndim != 1:
        raise ValueError(f"vander: x must be a one-dimensional array, got shape {x.shape}.")
    n = len(x) if N is None else operator.index(N)
    x = x.astype(np.promote_types(x.dtype, int), copy=False)
    if n < 1:
        return np.zeros_like(x, shape=(len(x), n))
    powers = [np.ones_like(x)]
    for _ in range(n - 1):
        powers.append(powers[-1] * x)
    return np.stack(powers if increasing else powers[::-1], 1)


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    x, y, order = _inexact(as_array(x)), _inexact(as_array(y)), int(deg) + 1
    if order < 1:
        raise ValueError(f"polyfit: expected deg >= 0, got {deg}.")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(
            f"polyfit: expected x of shape (n,) and y of shape (n,) or (n, k), got {x.shape} and {y.shape}."
        )
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    design = vander(x, order)
    if w is not None:
        w = as_array(w)
        if w.shape != x.shape:
            raise TypeError(f"polyfit: expected weights of shape {x.shape}, got {w.shape}.")
        design, y = design * w[:, None], (y.T * w).T
    # Columns of equal length keep the problem well conditioned.
    lengths = np.linalg.norm(design, axis=0)
    design = design / lengths
    solution, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    p = (solution.T / lengths).T
    if full:
        return p, residuals, rank, singular_values, rcond
    if known(rank) not in (None, order):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return p
    covariance = np.linalg.inv(design.T @ design) / np.outer(lengths, lengths)
    if cov == "unscaled":
        return p, covariance if y.ndim == 1 else covariance[..., None]
    if len(x) <= order:
        raise ValueError(f"polyfit: scaling the covariance needs more than {order} points. Use cov='unscaled'.")
    return p, (covariance if y.ndim == 1 else covariance[..., None]) * (residuals / (len(x) - order))
