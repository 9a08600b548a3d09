"""Linear systems, least squares, inverses, powers and determinants."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import SlogdetResult

from undertow.numpy.linalg.decompositions import svd
from undertow.numpy.linalg.operands import call, checked, hermitian_transpose, known, matrices
from undertow.primitives import solvers
from undertow.primitives.library import mirrored
from undertow.tracing.array import Array, apply, as_array
from undertow.tracing.dispatch import implements

_UNSET: Any = object()


def as_columns(name: str, a: Array, b: Any) -> Any:
    """The right-hand side of a system as a matrix, or a stack of them."""
    if not b.ndim or b.shape[-min(2, b.ndim)] != a.shape[-2]:
        raise ValueError(
            f"{name}: for a matrix of shape {a.shape}, expected a right-hand side of shape ({a.shape[-2]},) or "
            f"(..., {a.shape[-2]}, k), got {b.shape}. For a stack of vectors, pass b[..., None]."
        )
    return b[:, None] if b.ndim == 1 else b


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = matrices("solve", a, b, square=True)
    (x,) = call(solvers.solve, a, as_columns("solve", a, b))
    return checked(x[..., 0] if b.ndim == 1 else x, np.linalg.inv, a)


@implements(np.linalg.inv)
def inv(a: Any) -> Any:
    (a,) = matrices("inv", a, square=True)
    return checked(call(solvers.inverse, a)[0], np.linalg.inv, a)


@implements(np.linalg.det)
def det(a: Any) -> Array:
    return call(solvers.det, *matrices("det", a, square=True))[0]


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return SlogdetResult(*call(solvers.slogdet, *matrices("slogdet", a, square=True)))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise LinAlgError(f"tensorsolve: the first {b.ndim} axes of {a.shape} must have as many elements as the rest.")
    return solve(a.reshape(math.prod(shape), math.prod(shape)), b.reshape(-1)).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError(f"tensorinv: expected a positive ind, got {ind}.")
    a = as_array(a)
    return inv(a.reshape(math.prod(a.shape[ind:]), -1)).reshape(a.shape[ind:] + a.shape[:ind])


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    a, n = as_array(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power: expected a square matrix on the last two axes, got shape {a.shape}.")
    if n == 0:
        return np.full_like(a, np.eye(a.shape[-1]))
    result = base = inv(a) if n < 0 else a
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def pseudo_inverse(a: Any, rtol: Any, atol: Any = 0.0) -> tuple[Any, Any, Any]:
    """The pseudo-inverse, the singular values, and which of them exceed `atol + rtol * largest` and are kept."""
    if a.shape[-2] < a.shape[-1]:
        x, s, kept = pseudo_inverse(a.mT, rtol, atol)
        return x.mT, s, kept
    u, s, vh = svd(a, full_matrices=False)
    rtol, atol = (as_array(tolerance)[..., None] for tolerance in (rtol, atol))
    kept = s > atol + rtol * s[..., :1]
    x = hermitian_transpose(vh) @ (np.where(kept, 1 / s, 0)[..., None] * hermitian_transpose(u))
    # Dropping more than rounding noise inverts another matrix than `a`, and the gradient has to pass through that.
    truncated = known((~kept & (s > s[..., :1] * (a.shape[-2] * np.finfo(s.dtype).eps))).any())
    if truncated is None or truncated:
        basis = np.where(kept[..., None], vh, 0)
        a = a @ (hermitian_transpose(basis) @ basis)
    return call(solvers.pseudo_inverse, a, x)[0], s, kept


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    (a,) = matrices("pinv", a)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("pinv: rcond and rtol mean the same. Give one of them.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    return pseudo_inverse(apply((mirrored, True), a) if hermitian else a, rcond)[0]


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = matrices("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"lstsq: expected shapes (m, n) and (m,) or (m, k), got {a.shape} and {b.shape}.")
    (m, n), epsilon = a.shape, float(np.finfo(a.dtype).eps)
    # LAPACK takes a cutoff outside (0, 1) for its own rounding unit.
    cutoff = max(m, n) * epsilon if rcond is None else rcond if 0 < rcond < 1 else epsilon / 2
    inverse, s, kept = pseudo_inverse(a, cutoff)
    x, rank = inverse @ b, kept.sum(dtype=np.int32)
    rank_value = known(rank)
    if m > n and (rank_value is None or rank_value == n):
        misfit = as_columns("lstsq", a, b - a @ x)
        return x, (misfit.conj() * misfit).real.sum(0), rank, s
    return x, np.zeros_like(s, shape=0), rank, s
