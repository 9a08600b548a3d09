"""The right-hand side, or an event function, at many points. It is traced once for each set of branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays import shadows
from undertow.arrays.array import Array, wrap
from undertow.errors import BatchingError, GradientError
from undertow.frontend.solvers.captures import Captures
from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.pieces import Called, Replayed, Tangents
from undertow.frontend.solvers.odes.traces import Function, Trace
from undertow.recording import refusals, tape
from undertow.recording.recorder import live_levels
from undertow.runtime.values import Value


class Points(NamedTuple):
    """
    Attributes:
        piece: The number of the trace that holds at each.
        mode: Equal for two points if the function has the same smooth form at both.
    """

    t: np.ndarray
    y: np.ndarray
    piece: np.ndarray
    mode: np.ndarray

    def at(self, index: Any) -> Points:
        return Points(*(column[index] for column in self))


@lru_cache(maxsize=16)
def _hash_weights(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 62, size=count) * 2 + 1


class Field:
    """
    Args:
        function: From a time and a real vector to a real vector of `width` elements.
        roots: The user's own function and arguments, which `function` calls.
        order: The highest derivative that may be taken.

    Attributes:
        parameters: By origin, each differentiated value that the traces so far have used.
        is_local: Some trace holds at one point alone, so `parameters` may not tell all.
    """

    def __init__(self, function: Function, roots: list[Any], width: int, order: int) -> None:
        self.width, self.order = width, order
        self.traces: list[Trace] = []
        self.parameters: dict[tape.Origin, Value] = {}
        self.is_local = False
        self._function, self._roots = function, roots
        self._pieces: list[Replayed | Called] = []
        self._general: list[int] = []
        self._local: dict[bytes, tuple[int, int]] = {}
        self._follows_time = True

    def extended(self, extend: Callable[[Function], Function]) -> Field:
        """A field with one more state, whose function is made from this one's."""
        return Field(extend(self._function), self._roots, self.width + 1, self.order)

    def _call(self, t: Any, y: Array) -> Array:
        """A call that SciPy has not made must leave no mark on counters, logs and work arrays."""
        captures = Captures(self._roots)
        held = [(x._base, x._base._value) for x in captures.arrays if live_levels(x._base._value)]
        try:
            with shadows.undoing():
                return wrap(self._function(t, y)._value)
        finally:
            captures.undo()
            for base, value in held:
                base._value = value

    @cached_property
    def _cells(self) -> dict[tape.Origin, Array]:
        """The cell behind each captured `Array`."""
        return {tape.origin(array._value): array._base for array in Captures(self._roots).arrays}

    def _trace(self, t: float, y: np.ndarray) -> Trace:
        noted = refusals.THREAD.refusals or []
        earlier = len(noted)
        try:
            return Trace(self._call, t, y, self.order > 1, self._follows_time)
        except Exception as error:
            if not self._follows_time:
                if isinstance(error, GradientError | BatchingError):
                    raise
                raise NoDerivative(
                    f"its function raised {error!r} between the solver's steps. Make it defined near the solution."
                ) from error
        # The time may have been used as only a plain number can be, as a key for instance.
        del (refusals.THREAD.refusals or [])[earlier:]
        self._follows_time = False
        return self._trace(t, y)

    def _add(self, t: float, y: np.ndarray) -> int:
        trace = self._trace(t, y)
        self.traces.append(trace)
        self.parameters.update((tape.origin(value), value) for value in trace.parameters.values())
        self.is_local |= trace.is_local
        if trace.is_local:
            cells = [self._cells.get(tape.origin(value)) for value in trace.parameters.values()]
            used = {id(cell): cell for cell in cells if cell is not None}
            self._pieces.append(Called(trace, self._call, list(used.values())))
        else:
            self._pieces.append(Replayed(trace, trace.formula.result))
            self._general.append(len(self.traces) - 1)
        return len(self.traces) - 1

    def at(self, t: np.ndarray, y: np.ndarray) -> Points:
        points = Points(t, y, np.full(len(t), -1), np.zeros(len(t), int))

        def claim(number: int, waiting: np.ndarray, is_own: bool = False) -> np.ndarray:
            trace = self.traces[number]
            holds, modes = trace.test(t[waiting], y[waiting])
            holds[0] |= is_own  # machine code may round differently
            claimed = waiting[holds]
            points.piece[claimed] = number
            points.mode[claimed] = modes[holds] @ _hash_weights(modes.shape[1]) + (0 if trace.is_local else number)
            return waiting[~holds]

        waiting = np.arange(len(t))
        for number in self._general:
            waiting = claim(number, waiting) if len(waiting) else waiting
        while len(waiting):
            first = waiting[0]
            key = t[first].tobytes() + y[first].tobytes()
            if key not in self._local:
                number = self._add(float(t[first]), y[first])
                if not self.traces[number].is_local:
                    waiting = claim(number, waiting, is_own=True)
                    continue
                claim(number, waiting[:1], is_own=True)
                self._local[key] = number, points.mode[first]
            points.piece[first], points.mode[first] = self._local[key]
            waiting = waiting[1:]
        return points

    @property
    def is_smooth(self) -> bool:
        """Whether the traces so far show no branch, jump or kink."""
        return all(trace.formula.tests is None for trace in self.traces)

    def check_choices(self, points: Points) -> None:
        """Refuse a switch between neighbouring points that no mode shows, since nothing tells how it moves."""
        choices = [self.traces[number].choices for number in points.piece] if self.is_local else []
        for index, (old, new) in enumerate(pairwise(choices)):
            if None not in (old, new) and old != new and points.mode[index] == points.mode[index + 1]:
                raise NoDerivative(
                    f"its right-hand side switches near time {abs(points.t[index]):.3g}, on a test that compiled code "
                    "makes. Write that test with comparisons or with np.searchsorted."
                )

    def groups(self, points: Points) -> Iterator[tuple[int, Any]]:
        """The number of each trace, with the index of its points."""
        if (points.piece == points.piece[0]).all():
            yield points.piece[0], slice(None)
            return
        order = np.argsort(points.piece, kind="stable")
        for index in np.split(order, np.flatnonzero(np.diff(points.piece[order])) + 1):
            yield points.piece[index[0]], index

    def values(self, points: Points) -> np.ndarray:
        result = np.empty((len(points.t), self.width))
        for number, index in self.groups(points):
            result[index] = self._pieces[number].values(points.t[index], points.y[index])
        return result

    def derivative(self, points: Points, tangents: Tangents, order: int = 1) -> np.ndarray:
        """By column, then by point."""
        result = np.empty((tangents.columns, len(points.t), self.width))
        for number, index in self.groups(points):
            piece = self._pieces[number]
            result[:, index] = piece.derivative(points.t[index], points.y[index], tangents.at(index), order)
        return result

    def pulled(self, points: Points, cotangents: np.ndarray) -> np.ndarray:
        """The state's cotangent by column, then by point. No trace may be local."""
        result = np.empty((len(cotangents), *points.y.shape))
        for number, index in self.groups(points):
            piece = self._pieces[number]
            assert isinstance(piece, Replayed)
            result[:, index] = piece.pulled(points.t[index], points.y[index], cotangents[:, index])
        return result

    def recorded(self, points: Points, delay: Any = None, deviation: Any = None) -> Any:
        """The values as the transforms see them, with the times and states moved by `Array`s whose values are 0."""
        t, y = moved_points(points, delay, deviation)
        groups = list(self.groups(points))
        return reassembled([(self._pieces[number].recorded(t[index], y[index]), index) for number, index in groups])


def moved_points(points: Points, delay: Any, deviation: Any) -> tuple[Any, Any]:
    return points.t if delay is None else points.t + delay, points.y if deviation is None else points.y + deviation


def reassembled(parts: list[tuple[Any, Any]]) -> Any:
    """One array in the order of the points, from a part and its index for each group."""
    if len(parts) == 1:
        return parts[0][0]
    values, indices = zip(*parts)
    return np.concatenate(values)[np.argsort(np.concatenate(indices))]
