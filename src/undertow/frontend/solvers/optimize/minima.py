"""A minimum, as a root of the Karush-Kuhn-Tucker conditions.

The unknowns are `x` and a multiplier for each active constraint. The gradient of the Lagrangian is 0 in each element
of `x` that is not held at a bound, and each active constraint is at its limit. Some of SciPy's methods stop short of a
limit, so which are active is guessed from the forces at its answer, and corrected until the root bears the guess out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

from undertow.arrays.array import Array, as_array
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import Call, NoDerivative, numeric
from undertow.frontend.solvers.linearised import Linearised
from undertow.frontend.solvers.optimize.equations import Root, polished, scale_of
from undertow.frontend.solvers.optimize.inverses import MANY, generic

# Relative to the scale of the unknowns: a limit this near may be active, and one may be passed by this much.
_NEAR, _ROUNDING = 3e-2, 1e-9
_MAX_GUESSES = 6

UNBOUNDED = (-np.inf, np.inf)


class Constraint(NamedTuple):
    function: Callable[[Any], Any]
    lower: Any
    upper: Any


class Point(NamedTuple):
    """
    Attributes:
        linearised: Its results are the objective, the constraints, and whatever else the objective returns.
    """

    x: Array
    linearised: Linearised

    @property
    def value(self) -> Array:
        return self.linearised.results[0]

    @property
    def gradient(self) -> Array:
        return self.linearised.pull_back(1.0)


def _spread(limits: Sequence[Any], sizes: Sequence[int]) -> Any:
    return np.concatenate([np.broadcast_to(np.ravel(numeric(limit)), (size,)) for limit, size in zip(limits, sizes)])


class Minimum:
    """
    Limits are numbered together, the bounds of `x` first. `sides` has -1 for each that is active below, 1 above, or 0.

    Args:
        objective: From a vector, a sequence that starts with the value to minimise.
    """

    def __init__(
        self,
        objective: Callable[[Any], Sequence[Any]],
        found: Any,
        start: Any,
        bounds: Sequence[Any] = UNBOUNDED,
        constraints: Sequence[Constraint] = (),
    ) -> None:
        self._objective, self._constraints = objective, constraints
        self._found = np.array(found, float).ravel()
        self._scale = scale_of(self._found, np.ravel(plain(start)))
        self._size = size = self._found.size
        sizes = [size, *(np.size(plain(each.function(self._found.copy()))) for each in constraints)]
        self._lower = _spread([bounds[0], *(each.lower for each in constraints)], sizes)
        self._upper = _spread([bounds[1], *(each.upper for each in constraints)], sizes)
        self._limits = plain(self._lower), plain(self._upper)
        self._is_equality = self._limits[0] == self._limits[1]

    def _at(self, x: Any) -> Point:
        def call(x: Array) -> list[Any]:
            # The functions may write to their argument.
            value, *others = self._objective(x.copy())
            constrained = [np.ravel(numeric(each.function(x.copy()))) for each in self._constraints]
            return [numeric(value).reshape(()), np.concatenate(constrained or [np.zeros(0)]), *others]

        return Point(as_array(x), Linearised(call, x))

    def _conditions(self, sides: np.ndarray, z: Any) -> tuple[Any, Point, Any]:
        """The residual, the point, and the gradient of the Lagrangian."""
        size = self._size
        if not sides.any():
            point = self._at(z)
            return (gradient := point.gradient), point, gradient
        is_held, active = sides[:size] != 0, np.flatnonzero(sides[size:])
        limits = np.where(sides < 0, self._lower, np.where(sides > 0, self._upper, 0.0))
        point = self._at(np.where(is_held, limits[:size], z[:size]))
        multipliers = np.eye(len(sides) - size)[:, active] @ z[size:] if active.size else None
        gradient = point.linearised.pull_back(1.0, multipliers)
        # An element that is held keeps an unknown, which stands for nothing.
        residual = np.where(is_held, z[:size] - self._found, gradient)
        if active.size:
            residual = np.concatenate([residual, (point.linearised.results[1] - limits[size:])[active]])
        return residual, point, gradient

    def _guess(self) -> tuple[np.ndarray, np.ndarray]:
        """The sides and the multipliers. This also measures what counts as a small gap or force for each limit."""
        size, (lower, upper) = self._size, self._limits
        values, normals = self._found, np.zeros((0, size))
        if self._constraints:
            linearised = self._at(values).linearised
            values, normals = np.concatenate([values, plain(linearised.results[1])]), plain(linearised.jacobian(1))
        self._reach = np.concatenate([self._scale, np.abs(normals) @ self._scale])
        self._force = np.zeros(len(values))
        gaps = np.maximum(np.minimum(values - lower, upper - values), 0)
        near = np.where(values - lower <= upper - values, -1, 1) * ((gaps <= _NEAR * self._reach) | self._is_equality)
        if not near.any() and not self._constraints:
            return near, np.zeros(len(values))
        second = Linearised(lambda x: [self._at(x).gradient], self._found)
        if size <= MANY:
            hessian = np.abs(np.nan_to_num(plain(second.jacobian()), posinf=0, neginf=0))
            curvatures, forces = np.diag(hessian), hessian @ self._scale
        else:
            forces = np.abs(np.nan_to_num(plain(second.pull_back(self._scale * generic(size))), posinf=0, neginf=0))
            curvatures = forces / self._scale
        gradient, lengths = plain(second.results[0]), np.sum(normals**2, axis=1)
        stiffness = np.concatenate([curvatures, normals**2 @ curvatures / lengths**2])
        forces = forces + np.abs(gradient)
        self._force = np.concatenate([forces, np.abs(normals) @ forces / lengths])
        multipliers = (
            self._multipliers(gradient, normals, near) if near[size:].any() else np.pad(-gradient, (0, len(normals)))
        )
        # A limit is active if its force would close the gap.
        return near * ((near * multipliers > gaps * stiffness) | self._is_equality), multipliers

    def _multipliers(self, gradient: np.ndarray, normals: np.ndarray, near: np.ndarray) -> np.ndarray:
        """Those that best balance the gradient, with the right signs. The limits that get one are independent."""
        columns = np.concatenate([np.eye(self._size), normals]).T
        is_pushing = (near != 0) & ~self._is_equality
        fixed, pushing = columns[:, self._is_equality], columns[:, is_pushing] * near[is_pushing]
        free = scipy.linalg.null_space(fixed.T).T if fixed.size else np.eye(self._size)
        pushes = scipy.optimize.nnls(free @ pushing, -free @ gradient)[0] if pushing.size and free.size else 0.0
        multipliers = np.zeros(len(near))
        multipliers[is_pushing] = pushes * near[is_pushing]
        multipliers[self._is_equality] = np.linalg.lstsq(fixed, -gradient - columns @ multipliers)[0]
        return multipliers

    def _corrected(self, sides: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The sides, less the limits that pull and with those that are passed."""
        size, (lower, upper) = self._size, self._limits
        x, constrained, multipliers = z[:size], np.zeros(0), np.zeros(len(sides))
        if sides.any() or self._constraints:
            _, point, gradient = self._conditions(sides, z)
            x, constrained, multipliers[:size] = plain((point.x, point.linearised.results[1], -gradient))
            multipliers[size:][sides[size:] != 0] = z[size:]
        values, margin = np.concatenate([x, constrained]), _ROUNDING * self._reach
        passed = np.where(values < lower - margin, -1, 1 * (values > upper + margin))
        pulls = sides * multipliers < -_ROUNDING * self._force
        return np.where(sides == 0, passed, np.where(pulls, -sides * self._is_equality, sides))

    def root(self, call: Call, slack: float, fields: Callable[[Point], Any]) -> Root:
        size = self._size
        sides, multipliers = self._guess()

        def residual(z: Any) -> Any:
            return self._conditions(sides, z)[0]

        def equations(z: Any) -> tuple[Any, Any]:
            found, point, _ = self._conditions(sides, z)
            return found, fields(point)

        for _ in range(_MAX_GUESSES):
            active = size + np.flatnonzero(sides[size:])
            start = np.concatenate([self._found, multipliers[active]])
            scale = np.concatenate([self._scale, scale_of(multipliers[active], self._force[active])])
            z, inverse = polished(call, residual, start, scale, slack)
            if np.array_equal(sides, corrected := self._corrected(sides, z)):
                return Root(z, inverse, equations)
            sides = corrected
        raise NoDerivative("it is unclear which bounds and constraints are active. Give it a tighter tolerance")
