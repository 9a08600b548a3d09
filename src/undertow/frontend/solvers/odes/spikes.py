"""Solutions with sudden transitions, as at an ignition or in a relaxation oscillator.

A parameter shifts such a transition in time, so at a fixed time the deviation is huge while it lasts, and small again
afterwards. The errors that were made meanwhile do not shrink with it. So the equation is given a clock as one more
state, whose pace can vary: during a transition it takes up the shift, and afterwards it hands that back. Any pace
describes the same solutions, so the choice affects the errors alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array
from undertow.frontend.solvers.odes.flows import variation
from undertow.frontend.solvers.odes.traces import Function
from undertow.frontend.solvers.odes.trajectories import Tolerance, Trajectory, tables_for

# The clock works wherever the suddenness is above this, and settles at this rate for each interval.
_SUDDEN, _RATE = 1.0, 2.0


class Spikes:
    """The solution in intervals of some of SciPy's steps.

    Attributes:
        suddenness: For each interval, its speed over the mean speed, were all the way covered in the time so far.
        tolerance: That for the state followed by the clock.
    """

    def __init__(self, trajectory: Trajectory, tolerance: Tolerance, stride: int) -> None:
        self._edges = trajectory.every(stride)
        states = trajectory(self._edges)
        self._weights = 1 / (np.ptp(states, axis=0) + tolerance.of(np.abs(states).max(0)) + np.finfo(float).tiny)
        self._moves, self._lengths = np.diff(states, axis=0) * self._weights, np.diff(self._edges)
        distances = np.linalg.norm(self._moves, axis=1)
        self.suddenness = distances / self._lengths * (self._edges[1:] - self._edges[0]) / max(distances.sum(), 1)
        least = tolerance.relative.min()
        clocks = least, 1e-3 * least * (self._edges[-1] - self._edges[0])
        self.tolerance = Tolerance(*map(np.append, tolerance, clocks))

    def growth(self, times: np.ndarray, deviations: np.ndarray) -> float:
        """How much larger some column of deviations is in the transitions than elsewhere."""
        is_sudden = self.suddenness[np.searchsorted(self._edges[1:-1], times)] > _SUDDEN
        sizes = np.abs(deviations * self._weights).max(-1)
        within, elsewhere = (sizes[:, chosen].max(1, initial=0) for chosen in (is_sudden, ~is_sudden))
        return float(np.max(within / np.where(elsewhere > 0, elsewhere, np.inf)))

    def with_clock(self, function: Function) -> Function:
        """The right-hand side for the state followed by the clock."""
        is_sudden = self.suddenness > _SUDDEN
        squares = np.where(is_sudden, np.sum(self._moves**2, 1), np.inf)[:, None]
        gains = _RATE * np.column_stack([self._moves * self._weights / squares, ~is_sudden / self._lengths])

        def paced(time: Any, state: Array) -> Any:
            (table,) = tables_for(as_array(time), gains)
            pace = 1 - table[np.searchsorted(self._edges[1:-1], time)] @ variation(state)
            return pace * np.append(function(state[-1], state[:-1].copy()), 1.0)

        return paced
