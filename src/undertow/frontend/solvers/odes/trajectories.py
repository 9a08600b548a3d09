"""SciPy's solution as one polynomial for each of its steps, which can be evaluated at many times at once."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate._ivp.rk import RkDenseOutput

from undertow.arrays.array import Array, as_array


class Tolerance(NamedTuple):
    """Each is a number, or has one for each state."""

    relative: np.ndarray
    absolute: np.ndarray

    def of(self, size: np.ndarray) -> np.ndarray:
        return self.absolute + self.relative * size


def fractions(degree: int) -> np.ndarray:
    """Where in a step the solution is sampled: Chebyshev's points, which include both ends."""
    return (1 - np.cos(np.pi * np.arange(degree + 1) / degree)) / 2


def within_steps(starts: np.ndarray, ends: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """A row of times for each step. The fractions go from 0 to 1, and the ends come out exact."""
    times = starts[:, None] + (ends - starts)[:, None] * fractions
    times[:, -1] = ends
    return np.minimum(times, ends[:, None])


def sampled_steps(solution: Any, degree: int) -> np.ndarray:
    """The samples for a `Trajectory`, from SciPy's dense output."""
    sign = 1.0 if solution.ascending else -1.0
    times = sign * within_steps(sign * solution.ts[:-1], sign * solution.ts[1:], fractions(degree))
    steps = solution.interpolants
    if type(steps[0]) is not RkDenseOutput:
        return np.array([step(row) for step, row in zip(steps, times)]).mT.copy()
    # These are the default, and calling each would add a third to the time of the solve.
    starts, lengths, states, series = (
        np.array([vars(x)[name] for x in steps]) for name in ("t_old", "h", "y_old", "Q")
    )
    powers = ((times - starts[:, None]) / lengths[:, None])[..., None] ** np.arange(1, series.shape[2] + 1)
    return states[:, None] + lengths[:, None, None] * (powers @ series.mT)


def tables_for(index: Any, *tables: np.ndarray) -> tuple[Any, ...]:
    """The tables, in the form that an index of this kind can be used on."""
    return tuple(map(as_array, tables)) if isinstance(index, Array) else tables


@cache
def _to_coefficients(degree: int) -> np.ndarray:
    return np.linalg.inv(np.vander(2 * fractions(degree) - 1))


def _horner(coefficients: Any, step: Any, x: Any) -> Any:
    total = coefficients[step, 0]
    for power in range(1, coefficients.shape[1]):
        total = total * x + coefficients[step, power]
    return total


class Trajectory:
    """
    Args:
        knots: The ends of the steps, ascending.
        samples: By step, then by each of `fractions`, the state.

    Attributes:
        sizes: The largest magnitude of each state.
    """

    def __init__(self, knots: np.ndarray, samples: np.ndarray) -> None:
        self.knots = knots
        self.size = samples.shape[2]
        # A state at rest stays exactly where it is, so that no branch on it flickers.
        self._starts = samples[:, 0].copy()
        samples -= self._starts[:, None]
        self._coefficients = _to_coefficients(samples.shape[1] - 1) @ samples
        self._roundings = _horner(self._coefficients, slice(None), -1.0)
        self.sizes = np.abs(self._starts).max(0)

    def with_clock(self) -> Trajectory:
        """The same, with the time as one more state."""
        times = within_steps(self.knots[:-1], self.knots[1:], fractions(self._coefficients.shape[1] - 1))
        states = self(times.ravel()).reshape(*times.shape, -1)
        return Trajectory(self.knots, np.concatenate([states, times[..., None]], 2))

    @staticmethod
    def at_rest(time: float, state: np.ndarray) -> Trajectory:
        """For an interval of no length. It gets one too short to matter, so that it is no special case."""
        return Trajectory(np.array([time, time + max(64 * np.spacing(abs(time)), 1e-100)]), np.tile(state, (1, 2, 1)))

    def __call__(self, times: Any) -> Any:
        """A row for each time."""
        starts, coefficients, roundings = tables_for(times, self._starts, self._coefficients, self._roundings)
        step, x, _ = self._places(times)
        return (_horner(coefficients, step, x) - roundings[step]) + starts[step]

    def slopes(self, times: np.ndarray) -> np.ndarray:
        step, x, lengths = self._places(times)
        powers = np.arange(self._coefficients.shape[1] - 1, 0, -1)[:, None]
        return _horner(self._coefficients[step, :-1] * powers, slice(None), x) * 2 / lengths[:, None]

    def _places(self, times: Any) -> tuple[Any, Any, Any]:
        """For each time its step, its place there from -1 to 1, and the length of the step."""
        (knots,) = tables_for(times, self.knots)
        step = np.searchsorted(self.knots[1:-1], times)
        start = knots[step]
        length = knots[step + 1] - start
        return step, (2 * (times - start) / length - 1)[:, None], length

    def every(self, stride: int) -> np.ndarray:
        """The knots that are so many steps apart, and the last."""
        return np.append(self.knots[:-1:stride], self.knots[-1])

    def in_steps(self, times: np.ndarray) -> np.ndarray:
        """How many of SciPy's steps, with a fraction, lie before each time."""
        return np.interp(times, self.knots, np.arange(len(self.knots)))

    def after_steps(self, counts: np.ndarray) -> np.ndarray:
        return np.interp(counts, np.arange(len(self.knots)), self.knots)
