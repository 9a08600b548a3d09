"""One initial value problem, between SciPy's terms and those of the other files.

There the state is a real vector, with any imaginary parts after the real ones, and time runs forwards.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays.array import Array, as_array
from undertow.frontend.solvers.callbacks import Callback, numbers_in, plain
from undertow.frontend.solvers.odes import flows
from undertow.frontend.solvers.odes.accuracy import accurate
from undertow.frontend.solvers.odes.calls import followed
from undertow.frontend.solvers.odes.failures import NoDerivative, refusing
from undertow.frontend.solvers.odes.fields import Field
from undertow.frontend.solvers.odes.meshes import Mesh
from undertow.frontend.solvers.odes.readings import Readings
from undertow.frontend.solvers.odes.trajectories import Tolerance, Trajectory
from undertow.recording import levels
from undertow.recording.recorder import THREAD

_MAX_SAMPLES = 48
_LEAST_RTOL = 100 * np.finfo(float).eps


class Method(NamedTuple):
    """
    Attributes:
        degree: That of the polynomial which describes one of its steps.
        stride: How many of its steps make one of the sensitivities' to begin with.
        is_explicit: Its steps are short beside the time scales of the equation, so none is stiff.
        is_multistep: The dense output of a step need not begin where that of the step before has ended.
    """

    degree: int
    stride: int
    is_explicit: bool = False
    is_multistep: bool = False


class Sampled:
    """The right-hand side as SciPy calls it. Some calls are kept, evenly spread, to compare with its graphs."""

    def __init__(self, function: Callable[[Any, np.ndarray], Any]) -> None:
        self.samples: list[tuple[float, np.ndarray, np.ndarray]] = []
        self._function, self._stride, self._wait = function, 1, 1

    def __call__(self, t: float, y: np.ndarray) -> Any:
        self._wait -= 1
        if self._wait:
            return self._function(t, y)
        state, slope = np.array(y), self._function(t, y)
        self.samples.append((t, state, np.array(slope)))
        if len(self.samples) == _MAX_SAMPLES:
            del self.samples[::2]
            self._stride = 2 * self._stride + 1  # an odd one falls on every stage of a method in turn
        self._wait = self._stride
        return slope


class Problem:
    """
    Args:
        name: That of SciPy's function.
        first: The initial state, as SciPy has it.
        sign: -1 if time runs backwards.
    """

    def __init__(self, name: str, method: Method, first: np.ndarray, sign: float, rtol: Any, atol: Any) -> None:
        self.name, self.method, self.sign = name, method, sign
        self._size, self._is_complex = first.size, first.dtype.kind == "c"
        self.width = first.size * (1 + self._is_complex)
        self.tolerance = Tolerance(
            *(np.resize(np.array(x, float), self.width) for x in (np.maximum(rtol, _LEAST_RTOL), atol))
        )
        self._order = len(levels.active())
        self._readings: Readings | NoDerivative
        if (transcript := THREAD.recorder.transcript) is not None:
            transcript.refuse(f"calls {name}, whose steps depend on the values. Keep that call outside")

    def real(self, states: Any) -> Any:
        """States, which lie along the last axis, as real vectors."""
        if self._is_complex:
            states = np.concatenate([states.real, states.imag], -1)
        return states.real.astype(float, copy=False)

    def _native(self, states: Any) -> Any:
        return states[..., : self._size] + 1j * states[..., self._size :] if self._is_complex else states

    def _widened(self, slope: Any) -> Any:
        return slope if len(slope) == self._size else np.broadcast_to(slope, self._size)

    def _field(self, function: Callable[[Any, Any], Any], callback: Callback, is_slope: bool) -> Field:
        def converted(t: Any, y: Array) -> Array:
            result: Any = as_array(numbers_in(function(t if self.sign > 0 else -t, self._native(y))))
            result = result if result.ndim == 1 else result.reshape(-1)
            if not is_slope:
                return result.real.astype(float)
            result = self.real(self._widened(result))
            return result if self.sign > 0 else -result

        return Field(converted, [callback.parts], self.width if is_slope else 1, self._order)

    def fail(self, reason: str) -> None:
        self._readings = NoDerivative(reason)

    def linearise(
        self,
        slope: Callable[[Any, Any], Any],
        callback: Callback,
        sampled: Sampled,
        trajectory: Callable[[], Trajectory],
        y0: Any,
        t0: Any,
    ) -> None:
        """
        Args:
            slope: It calls `callback` on a time and a state.
        """
        field, start = self._field(slope, callback, is_slope=True), followed(y0)
        try:
            with np.errstate(all="ignore"):
                path = trajectory()
                self._compare(field, sampled, path)
                start = None if start is None else self.real(start.reshape(-1))
                stride = self.method.stride
                sensitivity = accurate(Mesh(field, path, self.tolerance, stride), stride, start, self.delay(t0))
                self._readings = Readings(field, sensitivity, not self.method.is_explicit)
        except NoDerivative as reason:
            self._readings = reason.with_traceback(None)

    def _compare(self, field: Field, sampled: Sampled, trajectory: Trajectory) -> None:
        """The function is called again for its derivatives, which says nothing of the solution if it has a memory."""
        samples = [x for x in sampled.samples if x[1].size == self._size and np.isfinite(x[1]).all()]
        if not samples:
            return
        t = self.sign * np.array([x[0] for x in samples], float)
        y = self.real(np.array([x[1].ravel() for x in samples]))
        slopes = self.sign * self.real(np.array([self._widened(x[2].ravel()) for x in samples]))
        found = field.values(field.at(t, y))
        typical = np.sort(np.abs(slopes), 0)[len(slopes) // 2]
        excess = np.abs(found - slopes) - 1e-5 * (np.abs(slopes) + typical)
        excess -= 1e-3 * self.tolerance.of(np.abs(y)) / np.ptp(trajectory.knots[[0, -1]])
        if len(doubtful := np.flatnonzero((excess > 0).any(1))):
            # Terms that cancel leave rounding errors of their own size, which a slight move of the state shows.
            nearby = y[doubtful] * (1 + 1e-11 * np.random.default_rng(0).uniform(-1, 1, (3, len(doubtful), self.width)))
            noise = np.max([np.abs(field.values(field.at(t[doubtful], x)) - found[doubtful]) for x in nearby], 0)
            if (excess[doubtful] > noise).any():
                raise NoDerivative(
                    "its right-hand side gives another result when it is called again with the same time and state. "
                    "Draw random numbers before the solve, and turn what it remembers into a state or an event."
                )

    def delay(self, times: Any) -> Any:
        """The variation of some times, in a vector. None if they are not differentiated."""
        moving: Any = followed(times)
        return None if moving is None else flows.variation(moving.reshape(-1).astype(float)) * self.sign

    def delayed(self, times: np.ndarray, delay: Any) -> Any:
        return times if delay is None else times + self.sign * delay

    def _attempt(self, shape: tuple[int, ...], compute: Callable[[Readings], Any]) -> Any:
        reason = self._readings
        if isinstance(reason, Readings):
            try:
                with np.errstate(all="ignore"):
                    return compute(reason)
            except NoDerivative as error:
                reason = error
        return refusing(self.name, reason, shape)

    def deviations(self, times: Any, delay: Any) -> Any:
        """What to add to the states at some times, which come later by `delay`: a row for each."""
        shape = len(times), self.width
        return self._native(self._attempt(shape, lambda readings: readings.at(self.sign * times, delay)))

    def event_delay(self, event: Callback, times: np.ndarray, states: np.ndarray) -> Any:
        def compute(readings: Readings) -> Any:
            field = self._field(event, event, is_slope=False)
            return readings.event_delay(field, field.at(self.sign * times, self.real(states)))

        return self._attempt(times.shape, compute)


def plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """They steer the solver, and the solution of the equation does not depend on them."""
    return {name: plain(value) for name, value in options.items()}
