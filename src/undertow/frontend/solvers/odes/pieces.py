"""A function of time and state where it takes one set of branches: by the graphs of a trace, or by calling it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from undertow.arrays.array import Array, as_array, cell, wrap
from undertow.frontend.solvers.odes.mapped import STATE, TIME, Mapped
from undertow.frontend.solvers.odes.traces import Function, Trace
from undertow.recording import borrowing, tape
from undertow.recording.levels import Level
from undertow.recording.recorder import live_levels, read
from undertow.runtime.values import Value

# For a parameter, how it moves in each column.
Directions: TypeAlias = Callable[[Value], np.ndarray]


class Tangents(NamedTuple):
    """Columns of directions. Those of the time and the state have the points along their second axis."""

    columns: int
    time: np.ndarray | None = None
    state: np.ndarray | None = None
    parameters: Directions | None = None

    def at(self, points: Any) -> Tangents:
        time, state = (None if x is None else x[:, points] for x in (self.time, self.state))
        return self._replace(time=time, state=state)


class Replayed:
    """One output of a trace, at any points that pass its tests."""

    def __init__(self, trace: Trace, output: Mapped) -> None:
        self._trace, self._output = trace, output

    def values(self, t: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._output.values(self._trace.given, t, y)[0]

    def derivative(self, t: np.ndarray, y: np.ndarray, tangents: Tangents, order: int = 1) -> np.ndarray | float:
        moved = {position: x for position, x in ((TIME, tangents.time), (STATE, tangents.state)) if x is not None}
        if tangents.parameters is not None:
            moved |= {position: tangents.parameters(x) for position, x in self._trace.parameters.items()}
        return self._output.derivative(self._trace.given, t, y, moved, order) if moved else 0.0

    def pulled(self, t: np.ndarray, y: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        return self._output.pulled(self._trace.given, t, y, cotangents)

    def recorded(self, t: Any, y: Any) -> Array:
        return self._output.recorded(self._trace.given, as_array(t), as_array(y))


class Called:
    """A function at the one point of a local trace. It is called again for each use.

    Args:
        cells: The differentiated `Array`s that it is known to capture. They serve error control alone.
    """

    def __init__(self, trace: Trace, function: Function, cells: Sequence[Array]) -> None:
        self._value, self._function, self._cells = trace.value, function, cells
        self._parameters = [array._value for array in cells]
        self._jacobians: dict[bool, list[np.ndarray]] = {}

    def values(self, t: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.tile(read(self._value), (len(t), 1))

    def derivative(self, t: np.ndarray, y: np.ndarray, tangents: Tangents, order: int = 1) -> np.ndarray | float:
        """Only the first is known. The others would serve error control alone."""
        if order > 1:
            return 0.0
        # Compiled code may have been given the time, which is no harm unless the time moves.
        follows_time = tangents.time is not None
        if follows_time not in self._jacobians:
            self._jacobians[follows_time] = self._differentiate(float(t[0]), y[0], follows_time)
        by_time, by_state, *by_parameters = self._jacobians[follows_time]
        total: Any = 0.0 if tangents.state is None else tangents.state @ by_state.T
        if tangents.time is not None:
            total = total + tangents.time[..., None] @ by_time.T
        if tangents.parameters is not None:
            for value, jacobian in zip(self._parameters, by_parameters):
                total = total + (tangents.parameters(value).reshape(tangents.columns, 1, -1) @ jacobian.T).real
        return total

    def _differentiate(self, t: float, y: np.ndarray, follows_time: bool) -> list[np.ndarray]:
        level, held = Level(), [array._value for array in self._cells]

        def call() -> tuple[Sequence[Value], Value]:
            sources = level.track([borrowing.adopt(np.array(x)) for x in (t, y, *map(read, self._parameters))])
            try:
                for array, source in zip(self._cells, sources[STATE + 1 :]):
                    array._value = source
                return sources, self._function(wrap(sources[TIME]) if follows_time else t, cell(sources[STATE]))._value
            finally:
                for array, value in zip(self._cells, held):
                    array._value = value

        sources, output = level.run(call)
        origins, basis = list(map(tape.origin, sources)), np.eye(output.signature.shape[0])
        seeds = [[tape.seed(output, borrowing.adopt(row))] if level.tracks(output) else [] for row in basis]
        rows = [tape.pull_back(level.entries(), seed, origins) for seed in seeds]
        return [
            np.array([np.ravel(read(part) if part else np.zeros(source.signature.shape)) for part in parts])
            for source, parts in zip(sources, zip(*rows))
        ]

    def recorded(self, t: Any, y: Any) -> Array:
        is_moving = isinstance(t, Array) and live_levels(t._value)
        times = t if is_moving else np.asarray(t).tolist()
        return as_array([self._function(time, as_array(state).copy()) for time, state in zip(times, y)])
