"""The steps on which the deviation is computed. None spans a switch, and all meet the tolerance."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.frontend.solvers.odes import collocation, switches
from undertow.frontend.solvers.odes.collocation import PLACES, STAGES, weights_at
from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.fields import Field, Points
from undertow.frontend.solvers.odes.trajectories import Tolerance, Trajectory, fractions, tables_for, within_steps

# Where the state is at rest, SciPy's steps tell nothing of what the parameters would do.
_MIN_STEPS = 16
_MAX_PARTS, _MAX_ROUNDS, _MAX_EXTRA_STEPS = 8, 60, 200_000


class Mesh:
    """
    Args:
        stride: How many of SciPy's steps make one of these to begin with.
        has_clock: The field is known to switch between each two of those. See `spikes`.

    Attributes:
        follows_gap: For each step, whether a switch or the start comes just before it.
        times: Those of the places, by step.
        nodes: Those of all the steps, end to end.
    """

    def __init__(
        self, field: Field, trajectory: Trajectory, tolerance: Tolerance, stride: int, has_clock: bool = False
    ) -> None:
        self.field, self.trajectory, self.tolerance = field, trajectory, tolerance
        knots = trajectory.knots
        # A branch that changes exactly at either end is no part of the solution, so the mesh stops just short.
        spare = np.minimum(switches.margin(knots[[0, -1]], 1e-2 * np.diff(knots)[[0, -1]]), (knots[-1] - knots[0]) / 4)
        self._gaps = np.array([[-np.inf, knots[0] + spare[0]], [knots[-1] - spare[1], np.inf]])
        self._flickering = np.zeros((0, 2))
        coarse = trajectory.every(stride)
        if has_clock:
            spare = switches.margin(coarse[1:-1], 1e-2 * np.minimum(np.diff(coarse)[:-1], np.diff(coarse)[1:]))
            self._gaps = switches.merged(np.vstack([self._gaps, coarse[1:-1, None] + spare[:, None] * [-1, 1]]))
        elif field.width > collocation.MAX_SMALL:
            coarse = _thinned(coarse, trajectory, tolerance)
        parts = np.ceil(_MIN_STEPS * np.diff(coarse) / (knots[-1] - knots[0])).astype(int)
        self._edges = np.append(coarse, _between(coarse[:-1], coarse[1:], parts))
        self._rounds = 0
        self._lay_out()

    def _lay_out(self) -> None:
        """Set the steps, with a gap at each switch that their nodes show."""
        while True:
            self._rounds += 1
            if self._rounds > _MAX_ROUNDS or len(self._edges) > len(self.trajectory.knots) + _MAX_EXTRA_STEPS:
                raise NoDerivative(
                    "its sensitivities cannot be brought within the tolerance. Loosen rtol and atol, or look for a "
                    "point at which the right-hand side is not smooth."
                )
            edges = np.unique(np.concatenate([self._edges, self._gaps.ravel()[1:-1], self._flickering.ravel()]))
            is_step = ~_inside(self._gaps, edges[:-1], edges[1:])
            self.starts, self.ends = edges[:-1][is_step], edges[1:][is_step]
            self.lengths = self.ends - self.starts
            self.follows_gap = np.append(True, self.starts[1:] > self.ends[:-1])
            times = self.times = within_steps(self.starts, self.ends, PLACES)
            self.nodes = self._points(times[:, 1:].ravel())
            self.field.check_choices(self.nodes)
            if self.field.is_smooth:
                return
            modes = np.column_stack([self._points(self.starts).mode, self.nodes.mode.reshape(-1, STAGES)])
            is_clear = ~_inside(self._flickering, self.starts, self.ends)
            steps, places = np.nonzero((np.diff(modes) != 0) & is_clear[:, None])
            if not len(steps):
                return
            before, after = times[steps, places], times[steps, places + 1]
            gaps, flickering = switches.located(self.field, self.trajectory, self.tolerance, before, after)
            self._gaps = switches.merged(np.concatenate([self._gaps, gaps]))
            if len(flickering):
                self._flickering = switches.merged(np.concatenate([self._flickering, flickering]))

    def _points(self, times: np.ndarray) -> Points:
        return self.field.at(times, self.trajectory(times))

    def states(self) -> np.ndarray:
        """Those at the places, by step."""
        nodes = self.nodes.y.reshape(len(self.starts), STAGES, -1)
        return np.concatenate([self.trajectory(self.starts)[:, None], nodes], 1)

    def trajectory_through(self, states: np.ndarray) -> Trajectory:
        knots = np.concatenate([self.trajectory.knots[:1], self.starts[1:], self.trajectory.knots[-1:]])
        return Trajectory(knots, weights_at(fractions(STAGES)) @ states)

    def errors(self, z: np.ndarray, noise: float) -> np.ndarray:
        """A step whose error is above 1 is too long for these columns of deviations."""
        errors = collocation.errors(z, self.lengths, self.follows_gap, self.tolerance, noise)
        return errors / collocation.slack(self.states(), self.tolerance)

    def refine(self, errors: np.ndarray) -> None:
        """Divide the steps whose errors exceed 1, at the ends of SciPy's own where there are any to choose from."""
        bad = errors > 1
        parts = np.clip(np.ceil(1.2 * errors[bad] ** (1 / STAGES)), 2, _MAX_PARTS).astype(int)
        starts, ends = self.starts[bad], self.ends[bad]
        first, last = self.trajectory.in_steps(starts), self.trajectory.in_steps(ends)
        is_long = last - first > 1.5
        chosen = self.trajectory.after_steps(np.rint(_between(first[is_long], last[is_long], parts[is_long])))
        self._edges = np.concatenate([self._edges, chosen, _between(starts[~is_long], ends[~is_long], parts[~is_long])])
        self._lay_out()

    def places(self, times: Any) -> tuple[Any, Any]:
        """For each time, its step and the weights of that step's values."""
        starts, lengths = tables_for(times, self.starts, self.lengths)
        steps = np.searchsorted(self.starts[1:], times, "right")
        parts = (times - starts[steps]) / lengths[steps]
        # A time in a gap takes the end of the step before. In a trace, that would make a kink beside each switch.
        return steps, weights_at(parts if isinstance(times, Array) else np.clip(parts, 0, 1))

    def points_near(self, times: np.ndarray) -> Points:
        """The points at these times, each on the side of a switch that `places` takes."""
        steps = np.searchsorted(self.starts[1:], times, "right")
        return self._points(np.clip(times, self.starts[steps], self.ends[steps]))


def _thinned(edges: np.ndarray, trajectory: Trajectory, tolerance: Tolerance) -> np.ndarray:
    """Fewer edges, wherever a longer step still follows the solution. SciPy's may be short only to be stable."""
    few = np.append(edges[:-1:_MAX_PARTS], edges[-1])
    states = trajectory(within_steps(few[:-1], few[1:], PLACES).ravel()).reshape(len(few) - 1, STAGES + 1, -1)
    steps, follows = np.searchsorted(few[1:-1], trajectory.knots), []
    for step, times in enumerate(np.split(trajectory.knots, np.flatnonzero(np.diff(steps)) + 1)):
        misses = weights_at((times - few[step]) / (few[step + 1] - few[step])) @ states[step] - trajectory(times)
        follows.append((np.abs(misses) <= 10 * tolerance.of(np.abs(states[step]).max(0))).all())
    return np.union1d(few, edges[~np.array(follows)[np.searchsorted(few[1:-1], edges)]])


def _inside(intervals: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each pair of a start and an end, whether one of some ordered intervals holds both."""
    return np.append(-np.inf, intervals[:, 1])[np.searchsorted(intervals[:, 0], starts, "right")] >= ends


def _between(starts: np.ndarray, ends: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """The points that divide each interval into equal parts."""
    rows, columns = np.nonzero(np.arange(1, parts.max(initial=1)) < parts[:, None])
    return starts[rows] + (ends - starts)[rows] * (columns + 1) / parts[rows]
