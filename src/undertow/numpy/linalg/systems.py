"""Linear systems, least squares, inverses, powers and determinants."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import SlogdetResult

from undertow.arrays.array import Array, apply, as_array
from undertow.arrays.dispatch import implements
from undertow.numpy.layouts import by_rule
from undertow.numpy.linalg.decompositions import thin_svd
from undertow.numpy.linalg.operands import call, checked, hermitian_transpose, known, matrices
from undertow.primitives import solvers
from undertow.primitives.elementwise import stop_gradient
from undertow.primitives.library import mirrored
from undertow.recording.order_rules import as_stack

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


class Truncation:
    """A matrix without the singular values that do not exceed `atol + rtol * largest`.

    Attributes:
        kept: Which of the singular values `s` stay.
    """

    def __init__(self, a: Any, rtol: Any, atol: Any = 0.0) -> None:
        u, self.s, self._vh = thin_svd(a)
        self._a, self._uh = a, hermitian_transpose(u)
        self.kept = self.s > as_array(atol)[..., None] + as_array(rtol)[..., None] * self.s[..., :1]

    def _inverted(self, coordinates: Any) -> Any:
        return hermitian_transpose(self._vh) @ (np.where(self.kept, 1 / self.s, 0)[..., None] * coordinates)

    def _matrix(self) -> Any:
        a, s = self._a, self.s
        # Dropping more than rounding noise inverts another matrix than `a`, and the gradient has to pass through that.
        differs = known((~self.kept & (s > s[..., :1] * (max(a.shape[-2:]) * np.finfo(s.dtype).eps))).any())
        if differs is None or differs:
            basis = np.where(self.kept[..., None], self._vh, 0)
            return a @ hermitian_transpose(basis) @ basis
        return a

    def inverse(self) -> Any:
        a, x = self._matrix(), self._inverted(self._uh)
        if a.shape[-2] < a.shape[-1]:
            return call(solvers.pseudo_inverse, a.mT, x.mT)[0].mT
        return call(solvers.pseudo_inverse, a, x)[0]

    def solution(self, b: Any) -> Any:
        # The explicit inverse serves the gradient. Its product would leave residuals as large as the condition number.
        (x,) = call(solvers.least_squares, self._matrix(), b, apply(stop_gradient, self._inverted(self._uh)))
        return x + apply(stop_gradient, self._inverted(self._uh @ b) - x)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    (a,) = matrices("pinv", a)
    if rcond is not None and rtol is not _UNSET:
        raise ValueError("pinv: rcond and rtol mean the same. Give one of them.")
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    return by_rule(as_stack, Truncation(apply((mirrored, True), a) if hermitian else a, rcond).inverse(), a)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    a, b = matrices("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"lstsq: expected shapes (m, n) and (m,) or (m, k), got {a.shape} and {b.shape}.")
    # NumPy works in double precision, and LAPACK takes a cutoff outside (0, 1) for its own rounding unit.
    (m, n), dtype, epsilon = a.shape, a.dtype, float(np.finfo(float).eps)
    cutoff = max(m, n) * epsilon if rcond is None else rcond if 0 < rcond < 1 else epsilon / 2
    a, columns = (x.astype(np.promote_types(dtype, float), copy=False) for x in (a, as_columns("lstsq", a, b)))
    truncation = Truncation(a, cutoff)
    x, rank, s = truncation.solution(columns), truncation.kept.sum(dtype=np.int32), truncation.s
    residuals = np.zeros_like(s, shape=0)
    if m > n and known(rank) in (None, n):
        misfit = columns - a @ x
        residuals = (misfit.conj() * misfit).real.sum(0)
    real = np.finfo(dtype).dtype
    return (x[:, 0] if b.ndim == 1 else x).astype(dtype), residuals.astype(real), rank, s.astype(real)
