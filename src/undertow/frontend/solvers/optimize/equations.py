"""The derivative of a solution of `residual(z) = 0`, which is what a root, a fixed point and a minimum all are.

The implicit function theorem holds at a simple root. SciPy's answer is only near a root, if that. So Newton's method
takes it the rest of the way, and its behaviour is the test: it converges at once to a simple root, and slowly or not
at all to a multiple root, a pole, a jump or a kink. The value that the program gets stays SciPy's.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import Call, NoDerivative, attempt
from undertow.frontend.solvers.linearised import Linearised
from undertow.tracing import excerpts, levels
from undertow.tracing.array import value_of, wrap
from undertow.tracing.recorder import read
from undertow.tracing.values import Value

# Distances are relative to the scale of each unknown. SciPy's answer may be this far from the root, according to
# whether it reports success, does not say, or reports failure, as it often does when rounding stops its progress.
CONVERGED, UNTOLD, FAILED = 0.1, 1e-3, 1e-6
_NOISE = 1e-6  # Newton's steps may stall at this length, in a function that is itself solved to a tolerance
_PROBES = (1e-7, 1e-10, 1e-5, 1e-3, 1e-13, 1e-16)
_MAX_STEPS = 8
_MAX_CONDITION = 1e14
_MIN_DIAGONAL, _MAX_DENSE = 8, 5000

_NOT_CONVERGED = "the solve did not converge. Start it nearer, or give it more iterations or a tighter tolerance"
_SINGULAR = (
    "the solution is not a simple one: the Jacobian there (for a minimum, the Hessian) is singular or not finite, or "
    "the function has a jump or a kink there. Remove redundant unknowns, or smooth the function"
)


def slack_of(success: Any) -> float:
    return CONVERGED if np.all(success) else FAILED


def scale_of(x: Any, start: Any) -> np.ndarray:
    """The size of each unknown. A start of 0 tells nothing."""
    start = np.abs(start)
    return np.maximum(np.abs(x), np.where(start > 0, start, 1.0))


def _generic(shape: tuple[int, ...]) -> np.ndarray:
    """Numbers between 1 and 2 that follow no pattern of a program's."""
    return 1 + np.arange(1, int(np.prod(shape)) + 1).reshape(shape) ** 2 * 0.6180339887498949 % 1


class Inverse:
    """That of a Jacobian. One that is diagonal has the shape of the unknowns."""

    def __init__(self, linearised: Linearised) -> None:
        shape, size = linearised.results[0].shape, linearised.results[0].size
        self.is_diagonal = size == 1
        if size == 1 or size >= _MIN_DIAGONAL:
            diagonal = read(linearised.pull_back(np.ones(shape))._value)
            if size > 1:
                probe = _generic(shape)
                self.is_diagonal = np.allclose(read(linearised.pull_back(probe)._value), diagonal * probe, 1e-12, 0)
        if self.is_diagonal:
            self._matrix, self.rows = 1 / diagonal, np.abs(diagonal)
            if not np.isfinite(self._matrix + diagonal).all():
                raise NoDerivative(_SINGULAR)
        elif size > _MAX_DENSE:
            raise NoDerivative(
                f"that takes a dense Jacobian of at most {_MAX_DENSE} coupled unknowns, and it has {size}"
            )
        else:
            self._invert(read(linearised.jacobian()._value))

    def _invert(self, jacobian: np.ndarray) -> None:
        # The units of the equations and of the unknowns are not to count in the condition.
        self.rows = np.abs(jacobian).max(axis=1, initial=0)
        balanced = jacobian / self.rows[:, None]
        columns = np.abs(balanced).max(axis=0, initial=0)
        balanced /= columns
        try:
            inverse = np.linalg.inv(balanced)
        except np.linalg.LinAlgError:
            raise NoDerivative(_SINGULAR) from None
        if not np.abs(inverse).max(initial=0) < _MAX_CONDITION:
            raise NoDerivative(_SINGULAR)
        self._matrix = inverse / self.rows / columns[:, None]

    def times(self, residual: np.ndarray) -> np.ndarray:
        return self._matrix * residual if self.is_diagonal else self._matrix @ residual

    def solve_transposed(self, cotangent: Value) -> Value:
        return (wrap(cotangent) * self._matrix if self.is_diagonal else wrap(cotangent) @ self._matrix)._value


class Root(NamedTuple):
    """
    Attributes:
        equations: From the unknowns, their residual and the fields of the solver's result.
    """

    point: np.ndarray
    inverse: Inverse
    equations: Callable[[Any], tuple[Any, Any]]


def _check_linear(
    residual: Callable[[Any], Any], z: np.ndarray, at_z: np.ndarray, inverse: Inverse, scale: np.ndarray, step: float
) -> None:
    """Near a simple root, the Jacobian predicts the residual at some distance beyond the root and the noise."""
    # This is mostly the direction in which the Jacobian is nearest to singular.
    direction = 1.0 if inverse.is_diagonal else inverse.times(inverse.rows * _generic(z.shape)) / scale
    direction = direction / np.abs(direction).max(initial=0) * scale
    is_linear = np.zeros(z.shape, bool)
    for length in (side * length for length in _PROBES if length >= step for side in (1, -1)):
        with suppress(ArithmeticError, ValueError):  # the root may lie at the edge of the function's domain
            move = length * direction
            agrees = np.abs(inverse.times(plain(residual(z + move)) - at_z) - move) <= 0.1 * abs(length) * scale
            is_linear |= agrees if inverse.is_diagonal else agrees.all()
            if is_linear.all():
                return
    raise NoDerivative(_SINGULAR)


def polished(
    call: Call, residual: Callable[[Any], Any], start: np.ndarray, scale: np.ndarray, slack: float
) -> tuple[np.ndarray, Inverse]:
    """The simple root within `slack` of `start`, to rounding, and the inverse of the Jacobian there."""
    z, last = start, np.inf
    if not np.isfinite(z).all():
        raise NoDerivative(_NOT_CONVERGED)
    if call.callbacks.keep_state:  # a cache of the last point would answer with no derivatives
        with suppress(ArithmeticError, ValueError):
            residual(z + _PROBES[0] * scale)
    for _ in range(_MAX_STEPS):
        linearised = Linearised(lambda z: [residual(z)], z)
        with excerpts.suspended(levels.active()):
            inverse, at_z = Inverse(linearised), read(linearised.results[0]._value)
        step = inverse.times(at_z)
        length = float((np.abs(step) / scale).max(initial=0))
        if last == np.inf and not length <= slack:
            raise NoDerivative(_NOT_CONVERGED if slack < CONVERGED else f"{_SINGULAR}. Or {_NOT_CONVERGED}")
        has_stalled = not length <= last / 4
        if has_stalled and not length <= _NOISE:
            break
        if has_stalled or (np.abs(step) <= 1e-10 * np.abs(z)).all() or (length <= 1e-14 and last < np.inf):
            if z.size:
                _check_linear(residual, z, at_z, inverse, scale, length)
            return z, inverse
        z, last = np.asarray(z - step), length
    raise NoDerivative(_SINGULAR)


def solved(call: Call, find: Callable[[Any], Root], revisit: Callable[[Any], Any] | None, *arguments: Any) -> Any:
    """Have SciPy solve, and give its result the derivatives of the root that it stands for.

    Args:
        find: Gives that root from SciPy's result, or raises `NoDerivative`.
        revisit: Calls the user's function at the solution in a result, if there is a function.
        arguments: Those that the solution may depend on, other than through the functions.
    """
    result, root = call.solve(lambda result: attempt(lambda: find(result)) if call.is_followed(arguments) else None)
    if root is None:
        return result
    if isinstance(root, NoDerivative):
        result = call.refused(result, root, arguments)
        if revisit and call.callbacks.keep_state:  # what the function has kept has no derivative either
            attempt(lambda: revisit(result))
        return result
    fields = None

    def residual(z: Value) -> Value:
        nonlocal fields
        found, fields = root.equations(wrap(z))
        return value_of(found)

    tracking = excerpts.solution(root.point, residual, root.inverse.solve_transposed)
    return call.differentiated(result, fields, tracking)
