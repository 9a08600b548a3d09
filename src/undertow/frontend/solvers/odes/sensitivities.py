"""The deviation of the solution, as an `Array`.

Error control needs deviations to look at, so some are computed forwards, a column for each. With few parameters there
is a column for every one, and a first derivative is read off those. With many there are two random mixtures, and the
derivative comes from the adjoint: the collocation equations are recorded, and their solution is a linear function that
has its transpose for a gradient rule. Each of Newton's steps with that function makes one more derivative right.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.arrays.array import cell, wrap
from undertow.frontend.solvers.odes import collocation, flows, jacobians
from undertow.frontend.solvers.odes.collocation import INTEGRATION, STAGES, Saltation, SmallSystem, weights_at
from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.large import Effort, LargeSystem
from undertow.frontend.solvers.odes.meshes import Mesh
from undertow.frontend.solvers.odes.pieces import Tangents
from undertow.frontend.solvers.odes.switches import Jumps
from undertow.frontend.solvers.odes.trajectories import tables_for
from undertow.recording import borrowing, levels, tape
from undertow.recording.batches import for_all_examples
from undertow.recording.recorder import read
from undertow.runtime.values import Value

# How many parameters are few, for a small system and for a large one.
_FEW, _FEW_IF_LARGE = 16, 4
# Steps are divided at an error of 1, but one that is slightly above is not worth another round.
_ENOUGH = 2

Linear = Callable[[np.ndarray], np.ndarray]


def _linear(function: Linear, transpose: Linear, x: Value, is_zero: bool = False) -> Value:
    """A linear function that keeps the shape of its operand, and takes any number of them along a first axis."""
    shape = x.signature.shape

    def of_examples(data: np.ndarray) -> np.ndarray:
        return function(data.reshape(-1, *shape)).reshape(data.shape) if data.any() else data

    def pullback(cotangents: list[Value | None]) -> list[Value | None]:
        return [cotangent and _linear(transpose, function, cotangent) for cotangent in cotangents]

    result = borrowing.adopt(np.zeros(shape)) if is_zero else for_all_examples(of_examples, x)
    return levels.attach([x], [result], pullback, is_linear=True)[0]


class _Columns:
    """The directions in which some values move: each element alone if they are few, and otherwise at random.

    Attributes:
        units: If they are few, how far each element moves. That is its size, or 1 if that is more.
    """

    def __init__(self, values: list[Value], limit: int) -> None:
        self._directions: dict[tape.Origin, np.ndarray] = {}
        self.count, self.units = 2, None
        sizes = [math.prod(value.signature.shape) for value in values]
        if 0 < sum(sizes) <= limit and all(value.signature.dtype.kind != "c" for value in values):
            self.count = sum(sizes)
            self.units = np.maximum(np.abs(np.concatenate([read(value).ravel() for value in values], dtype=float)), 1)
            self.units = 2 ** np.floor(np.log2(self.units))  # exact in any precision
            for value, part in zip(values, np.split(np.diag(self.units), np.cumsum(sizes[:-1], dtype=int), 1)):
                signature = value.signature
                self._directions[tape.origin(value)] = part.reshape(self.count, *signature.shape).astype(
                    signature.dtype
                )

    def __call__(self, value: Value) -> np.ndarray:
        if tape.origin(value) not in self._directions:
            data, random = read(value), np.random.default_rng(len(self._directions))
            moves = random.uniform(-0.5, 0.5, (2, *data.shape))
            moves += np.copysign(0.5, moves)
            moves[0] *= np.where(np.isfinite(data), np.abs(data), 0)
            factor = 1 + 1j if data.dtype.kind == "c" else 1
            self._directions[tape.origin(value)] = (factor * moves).astype(data.dtype)
        return self._directions[tape.origin(value)]


class Sensitivity:
    """
    Args:
        start: The initial state as a real vector, if it is differentiated.
        start_delay: The variation of the initial time, in a vector of one, if it is differentiated.

    Attributes:
        columns: The deviations that error control looks at. They are rough until `refine`.
    """

    def __init__(self, mesh: Mesh, start: Any, start_delay: Any) -> None:
        field, trajectory = self.field, self.trajectory = mesh.field, mesh.trajectory
        self.mesh, self.tolerance = mesh, mesh.tolerance
        self._start = None if start is None else flows.variation(start)[None]
        if start_delay is not None:
            first = self.mesh.points_near(trajectory.knots[:1])
            self._start = flows.drifted(field, first, self._start, start_delay, -start_delay, field.order)
        self._large = jacobians.Jacobians(field) if field.width > collocation.MAX_SMALL else None
        self._efforts: dict[tuple[float, float], Effort] = {}

        # Only its size matters, which is what the initial state moves by.
        self._first_state = [] if self._start is None else [borrowing.copied(trajectory(trajectory.knots[:1]))]
        self._gaps = np.zeros((0, 2))
        self._jumps: Jumps | None = None
        self._is_refined = False
        self._moves: Any = None
        self._deviation: Any = None
        self._solve_columns(None)

    def _solve_columns(self, guess: np.ndarray | None) -> None:
        self._linearise()
        limit = 0 if self.field.is_local else _FEW_IF_LARGE if self._large else _FEW
        self._parameters = list(self.field.parameters.values())
        directions = self._directions = _Columns(self._first_state + self._parameters, limit)
        r = jacobians.finite(self._forced(Tangents(directions.count, parameters=directions), 1))
        for state in self._first_state:
            r[:, 0, :1] = directions(state)
        if self._jumps is not None:
            r[:, self._after_jumps, 0] = self._jumps.forcing(directions.count, directions)
        if isinstance(self._system, LargeSystem) and guess is not None and guess.shape == r.shape:
            self.columns = self._system.forward(r, guess)
        else:
            self.columns = self._system.forward(r)

    def _divide(self, errors: np.ndarray) -> None:
        coarse, guess = copy.copy(self.mesh), None
        self.mesh.refine(errors)
        if self._large:
            times = self.mesh.times
            steps = coarse.places(times.mean(1))[0]
            fractions = np.clip((times - coarse.starts[steps, None]) / coarse.lengths[steps, None], 0, 1)
            guess = weights_at(fractions.ravel()).reshape(*times.shape, -1) @ self.columns[:, steps]
        self._solve_columns(guess)

    def refine(self) -> None:
        """Divide the steps until the columns meet the tolerance."""
        while not self._is_refined:
            errors = self._errors(self.columns)
            if self.field.order > 1 and errors.max() <= _ENOUGH:
                errors = self._errors(self._second_order(self._directions))
            self._is_refined = errors.max() <= _ENOUGH
            if not self._is_refined:
                self._divide(errors)

    def correction(self) -> np.ndarray:
        """What one of Newton's steps would add to the states at the places: an estimate of their global error."""
        states = self.mesh.states()
        r = states[:, :1] - states
        r[:, 1:] += self._integrated(self.field.values(self.mesh.nodes))
        return self._system.forward(r[None])[0]

    def finish(self) -> None:
        """Record the deviation."""
        self.refine()
        if self._directions.units is not None and self.field.order == 1:
            sources = [*([] if self._start is None else [self._start]), *map(wrap, self._parameters)]
            self._read_off(sources, self._directions.units)
        else:
            for done in range(self.field.order):
                self._deviation = self._improved(self._deviation, done + 1)

    def _read_off(self, sources: list[Any], units: np.ndarray) -> None:
        """A source with no effect is left out. It may be the old contents of a work array, which have no derivative."""
        sizes = [source.size for source in sources]
        has_effect = [part.any() for part in np.split(self.columns, np.cumsum(sizes[:-1], dtype=int))]
        kept = np.repeat(has_effect, sizes)
        moves = [source.reshape(-1) for source in itertools.compress(sources, has_effect)]
        self.columns = self.columns[kept]
        self._moves = flows.variation(np.concatenate(moves)) / units[kept] if moves else np.zeros(0)

    def _linearise(self) -> None:
        field, mesh = self.field, self.mesh
        steps = np.flatnonzero(mesh.follows_gap)[1:]
        gaps = np.stack([mesh.ends[steps - 1], mesh.starts[steps]], 1)
        if not np.array_equal(gaps, self._gaps):
            slopes = np.abs(field.values(mesh.nodes)).max(0)
            jumps = Jumps(field, self.trajectory, self.tolerance, gaps, slopes)
            self._gaps, self._jumps = gaps, jumps if len(jumps.chosen) else None
        saltations = {}
        if self._jumps is not None:
            self._after_jumps = steps[self._jumps.chosen]
            saltations = dict(zip(self._after_jumps.tolist(), map(Saltation, self._jumps.change, self._jumps.delay)))
        self._system: SmallSystem | LargeSystem
        if self._large is None:
            size = field.width
            by_node = jacobians.along(field, mesh.nodes, np.eye(size)).transpose(1, 2, 0)
            self._system = SmallSystem(mesh.lengths, by_node.reshape(-1, STAGES, size, size), saltations)
        else:
            spans = zip(mesh.starts.tolist(), mesh.ends.tolist())
            self._efforts = {span: self._efforts.get(span) or Effort() for span in spans}
            noise = float(np.clip(1e-2 * np.min(self.tolerance.relative), 1e-13, 1e-6))
            by_step = self._large.by_step(mesh.nodes)
            self._system = LargeSystem(mesh.lengths, by_step, saltations, list(self._efforts.values()), noise)

    def _integrated(self, slopes: Any) -> Any:
        """From a slope at each node, its integral from the start of the step."""
        by_step = slopes.reshape(*slopes.shape[:-2], -1, STAGES, self.field.width)
        return self.mesh.lengths[:, None, None] * (INTEGRATION @ by_step)

    def _forced(self, tangents: Tangents, order: int) -> np.ndarray:
        r = np.zeros((tangents.columns, len(self.mesh.lengths), STAGES + 1, self.field.width))
        r[:, :, 1:] = self._integrated(self.field.derivative(self.mesh.nodes, tangents, order))
        return r

    def _second_order(self, columns: _Columns) -> np.ndarray:
        """The second derivative along a mixture of the columns, but for its jumps, which are no concern of the mesh."""
        weights = np.random.default_rng(0).uniform(0.5, 1, (1, columns.count))
        state = np.tensordot(weights, self.columns[:, :, 1:], 1).reshape(1, -1, self.field.width)
        tangents = Tangents(1, None, state, lambda x: np.tensordot(weights, columns(x), 1).astype(x.signature.dtype))
        return self._system.forward(np.nan_to_num(self._forced(tangents, 2), posinf=0, neginf=0))

    def _errors(self, z: np.ndarray) -> np.ndarray:
        if not np.isfinite(z).all():
            raise NoDerivative("its sensitivities overflow, as those of a chaotic system do. Solve for a shorter time.")
        return self.mesh.errors(z, self._system.noise)

    def _improved(self, z: Any, order: int) -> Any:
        """One of Newton's steps on the collocation equations."""
        size = self.field.width
        slopes = self.field.recorded(self.mesh.nodes, None, None if z is None else z[:, 1:].reshape(-1, size))
        residual: Any = cell(borrowing.adopt(np.zeros((len(self.mesh.lengths), STAGES + 1, size))))
        residual[:, 1:] = self._integrated(slopes)
        if self._start is not None:
            residual[:1, 0] = self._start
        if z is not None:
            residual[1:, 0] = z[:-1, -1]
            residual[:, 1:] += z[:, :1]
        if (jumps := self._jumps) is not None:
            residual[self._after_jumps, 0] = jumps.recorded(None if z is None else z[self._after_jumps - 1, -1], order)
        # SciPy has solved the equation, so the residual counts for its derivatives alone.
        residual = residual if z is None else residual - z
        return flows.plus(z, wrap(_linear(self._system.forward, self._system.backward, residual._value, is_zero=True)))

    def at(self, times: Any) -> Any:
        """The deviation at each time."""
        steps, weights = self.mesh.places(times)
        if self._moves is None:
            deviation = (weights[:, None] @ self._deviation[steps])[:, 0]
        else:
            (columns,) = tables_for(steps, self.columns.transpose(1, 2, 3, 0))
            deviation = (weights[:, :, None, None] * columns[steps]).sum(1) @ self._moves
        return deviation
