"""The times at which the right-hand side changes its form, and what they do to the deviation.

If a switch comes later by `d`, the solution follows the old slope for longer, so the deviation jumps by `d` times the
difference of the slopes. A kink has no such difference, and makes a jump in the second derivative alone.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from undertow.frontend.solvers.odes import flows
from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.fields import Field, moved_points, reassembled
from undertow.frontend.solvers.odes.pieces import Directions, Replayed, Tangents
from undertow.frontend.solvers.odes.traces import Trace
from undertow.frontend.solvers.odes.trajectories import Tolerance, Trajectory, within_steps

# A switch is found to within this part of the distance between the two points that showed it.
_RESOLUTION = 1e-10
_MAX_SWITCHES = 50_000
# So many changes in so small a part of that distance come from rounding, if the slopes stay smooth.
_FLICKERS, _NARROW = 3, 1e-2
_SMOOTH = 1e-8
_CHATTERS = (
    "its right-hand side switches back and forth without end, as with dry friction at rest. Smooth the switch, with "
    "np.tanh for instance, or end the solve there with a terminal event."
)


def margin(times: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """A distance from each time that is negligible beside a width, and is not lost to rounding."""
    return np.maximum(_RESOLUTION * widths, 8 * np.spacing(np.abs(times)))


def merged(intervals: np.ndarray) -> np.ndarray:
    """Rows of a start and an end, in order, with those that overlap joined."""
    starts, ends = intervals[np.argsort(intervals[:, 0])].T
    ends = np.maximum.accumulate(ends)
    is_apart = starts[1:] > ends[:-1]
    return np.stack([starts[np.append(True, is_apart)], ends[np.append(is_apart, True)]], 1)


def located(
    field: Field, trajectory: Trajectory, tolerance: Tolerance, before: np.ndarray, after: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A tiny interval round each switch between these pairs of times, and the stretches where the form flickers."""
    found, flickering, widths = [], [np.zeros((0, 2))], after - before
    while len(before):
        if len(before) > _MAX_SWITCHES:
            raise NoDerivative(_CHATTERS)
        parts = 2 if field.is_local else 128 if len(before) * trajectory.size < 64 else 16
        times = within_steps(before, after, np.linspace(0, 1, parts + 1))
        points = field.at(times.ravel(), trajectory(times.ravel()))
        changes = np.diff(points.mode.reshape(times.shape)) != 0
        flickers = (changes.sum(1) >= _FLICKERS) & (after - before <= _NARROW * widths)
        if flickers.any():
            slopes = field.values(points).reshape(*times.shape, -1)[flickers]
            allowed = tolerance.absolute + _SMOOTH * np.abs(slopes).max(1, keepdims=True)
            flickers[flickers] = (np.abs(np.diff(slopes, 3, 1)) <= allowed).all((1, 2))
            flickering.append(times[flickers][:, [0, -1]])
            changes[flickers] = False
        rows, columns = np.nonzero(changes)
        before, after, widths = times[rows, columns], times[rows, columns + 1], widths[rows]
        # The margin keeps the ends off the surface itself, where the two sides would share the derivative.
        spare = margin(after, widths)
        done = after - before <= spare
        found.append(np.stack([before - spare, after + spare], 1)[done])
        before, after, widths = before[~done], after[~done], widths[~done]
    return np.concatenate(found), np.concatenate(flickering)


class _Crossing(NamedTuple):
    """The surface that a switch lies on: its place among those of the trace, and how fast the solution crosses it."""

    switch: int
    element: int
    rate: float


def _has_moved(before: Trace, after: Trace, t: np.ndarray, y: np.ndarray) -> bool:
    """Whether two local traces, one for each point, differ in a mode whose surface can move."""
    old, new = (trace.test(t[[side]], y[[side]])[1][0] for side, trace in enumerate((before, after)))
    common = min(len(old), len(new))
    return bool((before.formula.moves[:common] & (old[:common] != new[:common])).any())


class Jumps:
    """The switches whose time can move.

    Args:
        gaps: For each switch, the end of the step before it and the start of the step after it.
        slopes: The largest magnitude of each slope along the solution.

    Attributes:
        chosen: Which of the gaps they are.
        change: For each, the slope before the switch less that after it.
        delay: The gradient of its time in the state.
    """

    def __init__(
        self, field: Field, trajectory: Trajectory, tolerance: Tolerance, gaps: np.ndarray, slopes: np.ndarray
    ) -> None:
        self._field, self._trajectory = field, trajectory
        before, after = gaps.T
        times = np.concatenate([2 * before - after, before, after, 2 * after - before])
        points = field.at(times, trajectory(times))
        earlier, self._old, self._new, later = field.values(points).reshape(4, len(gaps), -1)
        self._before, self._after = (points.at(slice(n * len(gaps), (n + 1) * len(gaps))) for n in (1, 2))
        size = np.abs(self._old - self._new)
        smooth = 10 * (np.abs(self._old - earlier) + np.abs(later - self._new)) + 1e-12 * slopes
        self._is_kink = (size <= smooth).all(1)
        self._is_slight = (size <= smooth + 1e-2 * tolerance.relative * slopes).all(1)

        crossings = [found for n in range(len(gaps)) if (found := self._crossing(n))]
        chosen = np.array([crossing.switch for crossing in crossings], int)
        self.chosen, self.change = chosen, (self._old - self._new)[chosen]
        self._before, self._after = self._before.at(chosen), self._after.at(chosen)
        self._elements = np.array([crossing.element for crossing in crossings], int)
        self._rates = np.array([crossing.rate for crossing in crossings])
        self.delay = np.zeros(self.change.shape)
        for n in range(len(chosen)):
            point, number = self._before.at([n]), self._before.piece[n]
            seed = np.eye(1, len(field.traces[number].formula.moves), self._elements[n])[None]
            self.delay[n] = self._surfaces(number).pulled(point.t, point.y, seed)[0, 0] / -self._rates[n]

    def _surfaces(self, number: int) -> Replayed:
        trace = self._field.traces[number]
        return Replayed(trace, trace.formula.surfaces)

    def _crossing(self, n: int) -> _Crossing | None:
        """None if the switch makes no jump."""
        if self._is_kink[n] and self._field.order == 1:
            return None
        number = self._before.piece[n]
        trace, other = self._field.traces[number], self._field.traces[self._after.piece[n]]
        if not trace.formula.moves.any():
            return None
        t, y = (np.stack([old[n], new[n]]) for old, new in zip(self._before[:2], self._after[:2]))
        when = f"{abs(t[0]):.6g}"
        if trace.is_local or other.is_local:
            if _has_moved(trace, other, t, y) and (not self._is_slight[n] or self._field.order > 1):
                raise NoDerivative(
                    f"its right-hand side switches at time {when}, which can move, and also reads a number or calls "
                    "a function that has a rule of its own. End the solve there with a terminal event, and go on."
                )
            return None

        changed = np.flatnonzero(np.subtract(*trace.test(t, y)[1]))
        surfaces = self._surfaces(number)
        old, new = surfaces.values(t, y)[:, changed]
        # Only a surface that is near 0 on both sides has been crossed. Others have followed from that one.
        along = Tangents(2, np.ones((2, 1)), np.stack([self._old[[n]], self._new[[n]]]))
        rates, onward = np.asarray(surfaces.derivative(t[:1], y[:1], along))[:, 0, changed]
        seen = (new - old) / (t[1] - t[0])
        is_crossed = (rates != 0) & (np.abs(old) + np.abs(new) <= 1e4 * np.abs(rates) * (t[1] - t[0]))
        if not len(changed) or not trace.formula.moves[changed[is_crossed] if is_crossed.any() else changed].any():
            return None
        first = int(np.argmax(is_crossed))
        if self._starts_on(surfaces, changed[first], t[0]):
            return None
        is_clean = is_crossed.any() and rates[first] * onward[first] >= -1e-6 * rates[first] ** 2
        if self._is_kink[n]:
            is_clean = is_clean and abs(seen[first] - rates[first]) <= abs(rates[first]) / 2
        if not is_clean:
            if self._is_slight[n]:
                return None
            raise NoDerivative(
                f"at time {when} it touches or slides along a jump of its right-hand side, and does not cross it. "
                "Smooth the jump, with np.tanh for instance, or end the solve there with a terminal event."
            )
        if is_crossed.sum() > 1 and not self._move_alike(surfaces, t, y, changed[is_crossed], rates[is_crossed]):
            raise NoDerivative(
                f"two switches of its right-hand side, which can move apart, coincide at time {when}. Move the "
                "parameters slightly off this point."
            )
        return _Crossing(n, changed[first], rates[first])

    def _starts_on(self, surfaces: Replayed, element: int, t: float) -> bool:
        """A solution that begins on a surface is taken to begin just past it."""
        start = self._trajectory.knots[:1]
        is_early = self._trajectory.in_steps(np.array(t)) < 0.1
        return bool(is_early) and surfaces.values(start, self._trajectory(start))[0, element] == 0

    def _move_alike(self, surfaces: Replayed, t: np.ndarray, y: np.ndarray, elements: Any, rates: Any) -> bool:
        random = np.random.default_rng(0)

        def direction(value: Any) -> np.ndarray:
            return random.standard_normal((1, *value.signature.shape)).astype(value.signature.dtype)

        tangents = Tangents(1, None, random.standard_normal((1, *y[:1].shape)), direction)
        delays = np.ravel(surfaces.derivative(t[:1], y[:1], tangents))[elements] / rates
        return bool(np.ptp(delays) <= 1e-6 * np.abs(delays).max())

    def forcing(self, columns: int, directions: Directions) -> np.ndarray:
        """By column and then by switch, the jump that comes from the parameters in the surface."""
        moves = np.zeros((columns, len(self.chosen)))
        for number, index in self._field.groups(self._before):
            points = self._before.at(index)
            found = self._surfaces(number).derivative(points.t, points.y, Tangents(columns, parameters=directions))
            if isinstance(found, np.ndarray):
                moves[:, index] = found[:, np.arange(len(points.t)), self._elements[index]]
        return (moves / -self._rates)[..., None] * self.change

    def recorded(self, deviation: Any, order: int) -> Any:
        """The deviation after each switch, from that before it."""

        def surface(delay: Any, order: int) -> Any:
            there = flows.drifted(self._field, self._before, deviation, None, delay, order)
            t, y = moved_points(self._before, delay, there)
            parts = []
            for number, index in self._field.groups(self._before):
                every = self._surfaces(number).recorded(t[index], y[index])
                parts.append((every[np.arange(len(every)), self._elements[index]], index))
            return reassembled(parts)

        delay = flows.delay_until(surface, self._rates, order)
        at_switch = flows.drifted(self._field, self._before, deviation, None, delay, order)
        return flows.drifted(self._field, self._after, at_switch, delay, -delay, order)
