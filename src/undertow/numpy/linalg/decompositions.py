"""Cholesky, QR, eigenvalues and singular values."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import Array, apply
from undertow.arrays.dispatch import TABLE, implements
from undertow.numpy.diagonals import triangle_strides
from undertow.numpy.layouts import by_rule
from undertow.numpy.linalg.operands import (
    call,
    checked,
    hermitian_transpose,
    is_differentiated,
    known,
    matrices,
    symmetric,
)
from undertow.primitives import factorisations, ties
from undertow.primitives.library import mirrored
from undertow.recording.order_rules import as_stack
from undertow.recording.transcripts import happens

# NumPy does not export the classes of its named results.
from numpy.linalg._linalg import EighResult, EigResult, QRResult, SVDResult  # isort: skip


@implements(np.linalg.cholesky)
def cholesky(a: Any, *, upper: bool = False) -> Array:
    (a,) = matrices("cholesky", a, square=True)
    a = hermitian_transpose(a) if upper else a
    factor = checked(call(factorisations.cholesky, symmetric(a))[0], np.linalg.cholesky, a)
    return by_rule(as_stack, hermitian_transpose(factor), a) if upper else factor


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        return TABLE.without_rule(np.linalg.qr, (a, mode), {})
    (a,) = matrices("qr", a)
    m, n = a.shape[-2:]
    q, r = call(factorisations.qr, a[..., :m] if n > m else a)
    if n > m:
        r = np.concatenate([r, hermitian_transpose(q) @ a[..., m:]], -1)
    elif m > n and mode == "complete":
        (q,) = call(factorisations.completed, q, a, source="qr")
        r = np.concatenate([r, np.zeros_like(r, shape=(*a.shape[:-2], m - n, n))], -2)
    r = by_rule(triangle_strides, r, a)
    return r if mode == "r" else QRResult(q, r)


def _has_ties(values: Any, with_zero: bool = False) -> bool:
    """Whether values that are being differentiated lie so close together, or to 0, that their vectors need a nudge."""

    def are_close(w: np.ndarray) -> bool:
        margin = abs(w).max(-1, keepdims=True, initial=0) * ties.reach(w)
        with np.errstate(invalid="ignore"):
            pairs = abs(w[..., None] - w[..., None, :]) <= margin[..., None]
        return pairs.sum() > w.size or (with_zero and (w <= margin).any())

    return is_differentiated(values) and happens(values._value, are_close)


def _nudged(vectors: Any, values: Any, orthogonal: bool) -> Any:
    return apply((ties.nudged, orthogonal), vectors, values) if _has_ties(values) else vectors


def _eigh(a: Any, UPLO: str) -> tuple[Any, Any]:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"eigh: UPLO argument must be 'L' or 'U', got {UPLO!r}.")
    lower = UPLO.upper() == "L"
    (given,) = matrices("eigh", a, square=True)
    a = by_rule(as_stack, apply((mirrored, lower), given), given)
    w, v = call(factorisations.eigh, a, lower=lower)
    return checked(w, np.linalg.eigh, a), v


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> Any:
    w, v = _eigh(a, UPLO)
    return EighResult(w, _nudged(v, w, orthogonal=True))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Array:
    return _eigh(a, UPLO)[0]


def _eig(a: Any) -> tuple[Any, Any]:
    (a,) = matrices("eig", a, square=True)
    w, v = call(factorisations.eig, a)
    values = known(checked(w, np.linalg.eig, a))
    # From version 2.5 on, NumPy's results are complex even when they could be real.
    may_be_real = a.dtype.kind != "c" and np.lib.NumpyVersion(np.__version__) < "2.5.0"
    if not may_be_real or values is None or values.imag.any():
        return w, v
    # NumPy works in double precision, so only its single-precision results are copies of the real parts.
    return (w.real, v.real) if a.dtype == np.float64 else (w.real.copy("K"), v.real.copy("K"))


@implements(np.linalg.eig)
def eig(a: Any) -> Any:
    w, v = _eig(a)
    return EigResult(w, _nudged(v, w, orthogonal=False))


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Array:
    return _eig(a)[0]


def thin_svd(a: Any) -> tuple[Any, Any, Any]:
    """Of an operand from `matrices`. The vectors are not nudged, so no function of both them and `s` may follow."""
    m, n = a.shape[-2:]
    u, s, vh = call(factorisations.svd, a, form="tall" if m > n else "wide" if m < n else "square")
    return u, checked(s, np.linalg.svdvals, a), vh


def _general_svd(a: Any) -> tuple[Any, Any, Any]:
    u, s, vh = thin_svd(a)
    if not _has_ties(s, with_zero=True):
        return u, s, vh
    u, v = (_nudged(x, s, orthogonal=True) for x in (u, hermitian_transpose(vh)))
    u, v = (u, apply(ties.nudged_null, v, s)) if a.shape[-2] < a.shape[-1] else (apply(ties.nudged_null, u, s), v)
    return u, s, hermitian_transpose(v)


def _hermitian_svd(a: Any) -> tuple[Any, Any, Any]:
    w, v = eigh(a)
    order = np.argsort(abs(w))[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)
    # At 0 a singular value takes the slope of the side that its vectors take.
    return u, np.where(w < 0, -w, w), hermitian_transpose(np.where(w[..., None, :] < 0, -u, u))


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    (a,) = matrices("svd", a)
    if not compute_uv:
        return np.sort(abs(eigvalsh(a)))[..., ::-1] if hermitian else thin_svd(a)[1]
    m, n = a.shape[-2:]
    u, s, vh = _hermitian_svd(a) if hermitian else _general_svd(a)
    if full_matrices and m > n:
        (u,) = call(factorisations.completed, u, a, source="columns")
    elif full_matrices and m < n:
        vh = hermitian_transpose(*call(factorisations.completed, hermitian_transpose(vh), a, source="rows"))
    if not hermitian:
        u, vh = by_rule(as_stack, u, a), by_rule(as_stack, vh, a)
    return SVDResult(u, s, vh)


@implements(np.linalg.svdvals)
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)
