"""The inverse of the Jacobian at a root, as a constant: diagonal, dense, or applied by iteration."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, gcrotmk

from undertow.arrays.array import Array, wrap
from undertow.frontend.solvers.calling import NoDerivative
from undertow.frontend.solvers.linearised import Linearised
from undertow.frontend.solvers.sparse.linear import Map
from undertow.recording import excerpts, levels, refusals
from undertow.recording.recorder import read
from undertow.runtime.values import Value

# Numbers of unknowns. From the first on, two products are spent on a test for a diagonal. Beyond the second an
# iteration is tried first, and beyond the third it is all there is.
_SOME, MANY, _MAX_DENSE = 8, 1000, 5000
_MAX_CONDITION = 1e14
_TOLERANCE, _MAX_CYCLES = 1e-10, 100

SINGULAR = (
    "the solution is not a simple one: the Jacobian there (for a minimum, the Hessian) is singular or not finite, or "
    "the function has a jump or a kink there. Remove redundant unknowns, or smooth the function"
)
_STUCK = "the iteration with its Jacobian, which is too large to factorise, does not converge. Rescale the problem"


class Inverse(NamedTuple):
    """
    Attributes:
        times: Its product with an ndarray.
        solve_transposed: The product of a cotangent with it, recorded.
        soft_direction: A vector that lies mostly where the Jacobian is nearest to singular. None for a diagonal.
    """

    times: Callable[[np.ndarray], np.ndarray]
    solve_transposed: Callable[[Value], Value]
    soft_direction: Any = None

    @property
    def is_diagonal(self) -> bool:
        return self.soft_direction is None


def generic(size: int) -> np.ndarray:
    """Numbers between 1 and 2 that follow no pattern of a program's."""
    return 1 + np.arange(1, size + 1) ** 2 * 0.6180339887498949 % 1


def _diagonal(diagonal: np.ndarray) -> Inverse:
    inverse = 1 / diagonal
    if not np.isfinite(inverse + diagonal).all():
        raise NoDerivative(SINGULAR)
    return Inverse(partial(np.multiply, inverse), lambda cotangent: (wrap(cotangent) * inverse)._value)


def _dense(jacobian: np.ndarray) -> Inverse:
    # The units of the equations and of the unknowns are not to count in the condition.
    rows = np.abs(jacobian).max(axis=1, initial=0)
    balanced = jacobian / rows[:, None]
    columns = np.abs(balanced).max(axis=0, initial=0)
    try:
        inverse = np.linalg.inv(balanced / columns)
    except np.linalg.LinAlgError:
        raise NoDerivative(SINGULAR) from None
    if not np.abs(inverse).max(initial=0) < _MAX_CONDITION:
        raise NoDerivative(SINGULAR)
    inverse /= rows * columns[:, None]
    soft = inverse @ (rows * generic(len(rows)))
    return Inverse(inverse.dot, lambda cotangent: (wrap(cotangent) @ inverse)._value, soft)


def _iterative(linearised: Linearised, size: int) -> Inverse:
    def solve(product: Callable[[np.ndarray], Array], failure: Callable[[str], Exception], b: np.ndarray) -> np.ndarray:
        matrix = LinearOperator((size, size), lambda x: read(product(x.ravel())._value).copy(), dtype=float)
        with excerpts.suspended(levels.active()):
            x, unfinished = gcrotmk(matrix, b, rtol=_TOLERANCE, maxiter=_MAX_CYCLES)
        if unfinished or not np.isfinite(x).all():
            raise failure(_STUCK)
        return x

    def refusal(reason: str) -> Exception:
        return refusals.noted(f"A root or a minimum of {size} unknowns has no derivative, because {reason}.")

    push_forward = linearised.push_forward()
    times = partial(solve, push_forward, NoDerivative)
    transposed = Map(partial(solve, linearised.pull_back, refusal), partial(solve, push_forward, refusal))
    return Inverse(times, transposed.of, times(generic(size)))


def inverse_of(linearised: Linearised) -> Inverse:
    """For a function from a scalar to a scalar, or from a vector to one of the same size."""
    shape, size = linearised.results[0].shape, linearised.results[0].size
    if size == 1 or size >= _SOME:
        sums = read(linearised.pull_back(np.ones(shape))._value)
        if size == 1 or np.allclose(read(linearised.pull_back(generic(size))._value), sums * generic(size), 1e-12, 0):
            return _diagonal(sums)
    if size > _MAX_DENSE:
        return _iterative(linearised, size)
    if size > MANY:
        with suppress(NoDerivative):
            return _iterative(linearised, size)
    return _dense(read(linearised.jacobian()._value))
