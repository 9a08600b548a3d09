"""The deviation at times that can move: those that the program asks for, and those of events."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from undertow.frontend.solvers.odes import flows
from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.fields import Field, Points
from undertow.frontend.solvers.odes.pieces import Tangents
from undertow.frontend.solvers.odes.sensitivities import Sensitivity

# A point is stiff if an error in the state changes the slope by this many times itself, within one of SciPy's steps.
_STIFF = 20


class Readings:
    """
    Args:
        has_clock: The last state is the time, which then has a deviation of its own. See `spikes`.
    """

    def __init__(self, sensitivity: Sensitivity, has_clock: bool, may_be_stiff: bool) -> None:
        self._sensitivity, self._has_clock, self._may_be_stiff = sensitivity, has_clock, may_be_stiff
        self._field, self._trajectory = sensitivity.field, sensitivity.trajectory

    def at(self, times: Any, delay: Any) -> Any:
        """The deviation at each time, which comes later by `delay`."""
        if delay is None and not self._has_clock:
            return self._sensitivity.at(times)
        return self._motion(times)[1](delay, self._field.order)

    def _motion(self, times: Any) -> tuple[Callable[[], np.ndarray], Callable[[Any, int], Any]]:
        """What gives the slopes at some times, and what gives the deviations after a delay, up to an order.

        The right-hand side knows the slope best, unless it is stiff: then it magnifies the error of the state.
        """
        if not self._has_clock:
            points = self._sensitivity.mesh.points_near(times)
            if not (self._may_be_stiff and self._is_stiff(points)):
                drift = partial(flows.drifted, self._field, points, self._sensitivity.at(times), None)
                return partial(self._field.values, points), drift
        return lambda: self._trajectory.slopes(times)[:, : self._field.width - self._has_clock], partial(
            self._slid, times
        )

    def _is_stiff(self, points: Points) -> bool:
        error = self._sensitivity.tolerance.of(np.abs(points.y)) * np.random.default_rng(0).uniform(
            -1, 1, points.y.shape
        )
        change = self._field.derivative(points, Tangents(1, state=error[None]))[0]
        knots = self._trajectory.knots
        lengths = np.diff(knots)[np.searchsorted(knots[1:-1], points.t)]
        allowed = _STIFF * self._sensitivity.tolerance.of(self._trajectory.sizes)
        return bool((np.abs(change) * lengths[:, None] > allowed).any())

    def _slid(self, times: Any, delay: Any, order: int) -> Any:
        """The deviation after a delay, from the polynomials of the solution and of the deviation."""
        shift = delay
        for _ in range(order if self._has_clock else 0):
            shift = flows.plus(delay, -self._sensitivity.at(flows.plus(times, shift))[:, -1])
        if shift is None:
            return self._sensitivity.at(times)
        moved = self._trajectory(times + shift)
        moved = flows.variation(moved) if isinstance(times, np.ndarray) else moved - self._trajectory(times)
        return (moved + self._sensitivity.at(times + shift))[:, : self._field.width - self._has_clock]

    def event_delay(self, event: Field, met: Points) -> Any:
        """How much later an event function comes to 0, at the points where it has."""
        slopes, drift = self._motion(met.t)
        rates = event.derivative(met, Tangents(1, np.ones((1, len(met.t))), slopes()[None]))[0, :, 0]
        if not (np.abs(event.values(met)[:, 0]) < 1e-6 * np.ptp(self._trajectory.knots[[0, -1]]) * np.abs(rates)).all():
            raise NoDerivative(
                "an event function touches 0 or jumps over it, and does not pass through it. Return a smooth function "
                "of the time and the state, such as the distance to a threshold."
            )

        def surface(delay: Any, order: int) -> Any:
            return event.recorded(met, delay, drift(delay, order))[:, 0]

        return flows.delay_until(surface, rates, self._field.order)
