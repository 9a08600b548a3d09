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

from undertow.arrays.array import value_of, wrap
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import Call, NoDerivative, attempt
from undertow.frontend.solvers.linearised import Linearised
from undertow.frontend.solvers.optimize.inverses import SINGULAR, Inverse, inverse_of
from undertow.recording import excerpts, levels
from undertow.recording.recorder import read
from undertow.runtime.values import Value

# Distances are relative to the scale of each unknown. SciPy's answer may be this far from the root, according to
# whether it reports success, does not say, or reports failure, as it often does when rounding stops its progress.
CONVERGED, UNTOLD, FAILED = 0.1, 1e-3, 1e-6
_NOISE = 1e-6  # Newton's steps may stall at this length, in a function that is itself solved to a tolerance
_PROBES = (1e-7, 1e-10, 1e-5, 1e-3, 1e-13, 1e-16)
_MAX_STEPS = 8

_NOT_CONVERGED = "the solve did not converge. Start it nearer, or give it more iterations or a tighter tolerance"


def slack_of(success: Any) -> float:
    return CONVERGED if np.all(success) else FAILED


def scale_of(x: Any, start: Any) -> np.ndarray:
    """The size of each unknown. A start of 0 tells nothing."""
    start = np.abs(start)
    return np.maximum(np.abs(x), np.where(start > 0, start, 1.0))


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
    direction = 1.0 if inverse.is_diagonal else inverse.soft_direction / scale
    direction = direction / np.abs(direction).max(initial=0) * scale
    is_linear = np.zeros(z.shape, bool)
    for length in (side * length for length in _PROBES if length >= step for side in (1, -1)):
        with suppress(ArithmeticError, ValueError):  # the root may lie at the edge of the function's domain
            move = length * direction
            agrees = np.abs(inverse.times(plain(residual(z + move)) - at_z) - move) <= 0.1 * abs(length) * scale
            is_linear |= agrees if inverse.is_diagonal else agrees.all()
            if is_linear.all():
                return
    raise NoDerivative(SINGULAR)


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
            inverse, at_z = inverse_of(linearised), read(linearised.results[0]._value)
        step = inverse.times(at_z)
        length = float((np.abs(step) / scale).max(initial=0))
        if last == np.inf and not length <= slack:
            raise NoDerivative(_NOT_CONVERGED if slack < CONVERGED else f"{SINGULAR}. Or {_NOT_CONVERGED}")
        has_stalled = not length <= last / 4
        if has_stalled and not length <= _NOISE:
            break
        if has_stalled or (np.abs(step) <= 1e-10 * np.abs(z)).all() or (length <= 1e-14 and last < np.inf):
            if z.size:
                _check_linear(residual, z, at_z, inverse, scale, length)
            return z, inverse
        z, last = np.asarray(z - step), length
    raise NoDerivative(SINGULAR)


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
