"""The deviation at times that can move: those that the program asks for, and those of events."""

from __future__ import annotations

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
    """The right-hand side knows best how the solution moves, except where it is stiff.

    There it magnifies the error of the state, so the polynomials of SciPy's steps are followed instead.

    Args:
        sensitivity: It may have a clock for one more state than `field`. See `spikes`.
    """

    def __init__(self, field: Field, sensitivity: Sensitivity, may_be_stiff: bool) -> None:
        self._field, self._sensitivity, self._may_be_stiff = field, sensitivity, may_be_stiff
        self._trajectory, self._size = sensitivity.trajectory, field.width
        self._has_clock = sensitivity.field is not field

    def at(self, times: Any, delay: Any) -> Any:
        """The deviation at each time, which comes later by `delay`."""
        if delay is None and not self._has_clock:
            return self._sensitivity.at(times)
        if not isinstance(times, np.ndarray):
            return self._by_polynomials(times, delay, self._field.order)
        return self._delayed(times, *self._points(times), delay, self._field.order)

    def _points(self, times: np.ndarray) -> tuple[Points, np.ndarray]:
        """The solution at some times, and a column that tells which are stiff."""
        near = self._sensitivity.mesh.points_near(times)
        points = self._field.at(near.t, near.y[:, : self._size]) if self._has_clock else near
        if not self._may_be_stiff:
            return points, np.zeros((len(times), 1), bool)
        tolerance, knots = self._sensitivity.tolerance, self._trajectory.knots
        error = tolerance.of(np.abs(near.y)) * np.random.default_rng(0).uniform(-1, 1, near.y.shape)
        change = self._field.derivative(points, Tangents(1, state=error[None, :, : self._size]))[0]
        lengths = np.diff(knots)[np.searchsorted(knots[1:-1], points.t), None]
        allowed = _STIFF * tolerance.of(np.abs(near.y))[:, : self._size]
        return points, (np.abs(change) * lengths > allowed).any(1, keepdims=True)

    def _delayed(self, times: np.ndarray, points: Points, is_stiff: np.ndarray, delay: Any, order: int) -> Any:
        if is_stiff.all():
            return self._by_polynomials(times, delay, order)
        deviation, since, remaining = self._sensitivity.at(times), None, delay
        if self._has_clock:
            deviation, since = deviation[:, :-1], deviation[:, -1]
            remaining = flows.plus(delay, -since)
        drifted = flows.drifted(self._field, points, deviation, since, remaining, order)
        return np.where(is_stiff, self._by_polynomials(times, delay, order), drifted) if is_stiff.any() else drifted

    def _by_polynomials(self, times: Any, delay: Any, order: int) -> Any:
        shift = delay
        for _ in range(order if self._has_clock else 0):
            shift = flows.plus(delay, -self._sensitivity.at(flows.plus(times, shift))[:, -1])
        if shift is None:
            return self._sensitivity.at(times)
        moved = self._trajectory(times + shift)
        moved = flows.variation(moved) if isinstance(times, np.ndarray) else moved - self._trajectory(times)
        return (moved + self._sensitivity.at(times + shift))[:, : self._size]

    def event_delay(self, event: Field, met: Points) -> Any:
        """How much later an event function comes to 0, at the points where it has."""
        points, is_stiff = self._points(met.t)
        slopes = np.where(is_stiff, self._trajectory.slopes(met.t)[:, : self._size], self._field.values(points))
        rates = event.derivative(met, Tangents(1, np.ones((1, len(met.t))), slopes[None]))[0, :, 0]
        resolution = 1e-6 * np.ptp(self._trajectory.knots[[0, -1]]) + 64 * np.spacing(np.abs(met.t))
        if not (np.abs(event.values(met)[:, 0]) < resolution * np.abs(rates)).all():
            raise NoDerivative(
                "an event function touches 0 or jumps over it, and does not pass through it. Return a smooth function "
                "of the time and the state, such as the distance to a threshold."
            )

        def surface(delay: Any, order: int) -> Any:
            return event.recorded(met, delay, self._delayed(met.t, points, is_stiff, delay, order))[:, 0]

        return flows.delay_until(surface, rates, self._field.order)
