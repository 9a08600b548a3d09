"""The equations of `collocation` for many states: step by step, and by iteration within each.

Plain substitution converges in a step that is not stiff. A stiff one takes one Jacobian for all its nodes as a
preconditioner, which splits into a few systems of the order of the state. Failing that, it is factorised whole.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from undertow.frontend.solvers.odes.collocation import INTEGRATION, STAGES, Saltation
from undertow.frontend.solvers.odes.jacobians import StepJacobians, finite

# From a residual to a correction, each with the axes column, node and state. The flag asks for the transpose.
Preconditioner: TypeAlias = Callable[[np.ndarray, bool], np.ndarray]

_MAX_ITERATIONS = 30
_DENSE = 0.2

_eigenvalues, _vectors = np.linalg.eig(INTEGRATION)
# The data are real, so one eigenvalue of each conjugate pair stands for both.
_kept = _eigenvalues.imag >= 0
_SHIFTS = [value if value.imag else value.real for value in _eigenvalues[_kept]]
_INTO = np.linalg.inv(_vectors)[_kept]
_OUT_OF = (_vectors * np.where(_eigenvalues.imag > 0, 2, 1))[:, _kept]


def _factorised(part: Any) -> Callable[[np.ndarray, bool], np.ndarray]:
    """What solves with the identity less a matrix, or with its transpose, for a right-hand side in each row."""
    order = part.shape[0]
    if sparse.issparse(part) and part.nnz > _DENSE * order**2:
        part = part.toarray()
    if not sparse.issparse(part):
        inverse = np.linalg.inv(np.eye(order) - part)
        return lambda rows, turned: rows @ (inverse if turned else inverse.T)
    factors = splu((sparse.eye_array(order, format="csr") - part).tocsc())
    return lambda rows, turned: factors.solve(rows.T, "T" if turned else "N").T


def _unchanged(residual: np.ndarray, turned: bool) -> np.ndarray:
    return residual


def _by_one_jacobian(length: float, jacobians: StepJacobians) -> Preconditioner:
    matrix = jacobians.matrix(STAGES // 2)
    solvers = [_factorised(length * shift * matrix) for shift in _SHIFTS]

    def precondition(residual: np.ndarray, turned: bool) -> np.ndarray:
        into, out_of = (_OUT_OF.T, _INTO.T) if turned else (_INTO, _OUT_OF)
        parts = into @ residual
        for index, (shift, solve) in enumerate(zip(_SHIFTS, solvers)):
            parts[:, index] = solve(parts[:, index] if shift.imag else parts[:, index].real, turned)
        return (out_of @ parts).real

    return precondition


def _by_all_jacobians(length: float, jacobians: StepJacobians) -> Preconditioner:
    matrices = [sparse.csr_array(jacobians.matrix(node)) for node in range(STAGES)]
    whole = sparse.block_array([[weight * x for weight, x in zip(row, matrices)] for row in length * INTEGRATION])
    solve = _factorised(whole)
    return lambda residual, turned: solve(residual.reshape(len(residual), -1), turned).reshape(residual.shape)


_STRONGER = (_by_one_jacobian, _by_all_jacobians)


class Effort:
    """The preconditioner that one step has needed so far. It outlasts a mesh, if the step does."""

    def __init__(self) -> None:
        self.precondition: Preconditioner = _unchanged
        self.stronger = list(_STRONGER)


class LargeSystem:
    """As `SmallSystem`."""

    def __init__(
        self,
        lengths: np.ndarray,
        jacobians: Callable[[int], StepJacobians],
        saltations: dict[int, Saltation],
        efforts: list[Effort],
        noise: float,
    ) -> None:
        self.noise = noise
        self._lengths, self._jacobians, self._saltations, self._efforts = lengths, jacobians, saltations, efforts

    def _solve(self, k: int, side: np.ndarray, turned: bool, guess: np.ndarray | None = None) -> np.ndarray:
        jacobians, effort, weights = self._jacobians(k), self._efforts[k], self._lengths[k] * INTEGRATION

        def applied(z: np.ndarray) -> np.ndarray:
            return z - (jacobians.transposed_times(weights.T @ z) if turned else weights @ jacobians.times(z))

        while True:
            first = effort.precondition(side, turned) if guess is None else guess
            z, has_converged = self._iterate(lambda z: effort.precondition(side - applied(z), turned), first)
            if has_converged or not effort.stronger:
                return z
            effort.precondition = effort.stronger.pop(0)(self._lengths[k], jacobians)

    def _iterate(self, correct: Callable[[np.ndarray], np.ndarray], z: np.ndarray) -> tuple[np.ndarray, bool]:
        if not np.isfinite(z).all():  # a cotangent may hold NaN, which spreads as it would anywhere
            return np.full(z.shape, np.nan), True
        scale, least = None, np.inf
        for _ in range(_MAX_ITERATIONS):
            correction = correct(z)
            z = z + correction
            scale = np.abs(z).max((1, 2)) + np.finfo(float).tiny if scale is None else scale
            change = float(finite(np.abs(correction).max((1, 2)) / scale).max())
            # A stiff product loses digits, so the corrections may stop falling before they reach the goal.
            if change <= self.noise or least <= change <= 1e-9:
                return z, True
            if change > 4 * least:
                break
            least = min(least, change)
        return z, False

    def forward(self, r: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        z = r.copy()
        for k in range(len(self._lengths)):
            if k:
                end = z[:, k - 1, -1]
                z[:, k, 0] += self._saltations[k].forward(end) if k in self._saltations else end
            first = None if guess is None else guess[:, k, 1:] + (z[:, k, :1] - guess[:, k, :1])
            z[:, k, 1:] = self._solve(k, z[:, k, 1:] + z[:, k, :1], False, first)
        return z

    def backward(self, g: np.ndarray) -> np.ndarray:
        r = g.copy()
        for k in reversed(range(len(self._lengths))):
            r[:, k, 1:] = self._solve(k, r[:, k, 1:], turned=True)
            r[:, k, 0] += r[:, k, 1:].sum(1)
            if k:
                r[:, k - 1, -1] += self._saltations[k].backward(r[:, k, 0]) if k in self._saltations else r[:, k, 0]
        return r
