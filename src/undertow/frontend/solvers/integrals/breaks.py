"""Where the integrand is not smooth, and how that place moves with the parameters.

The place is the root of a *surface*: the difference between the two sides of a comparison, for instance.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.optimize import brentq

from undertow.arrays.array import Array, wrap
from undertow.frontend.solvers import modes
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import NoDerivative
from undertow.frontend.solvers.integrals.samples import Channels
from undertow.frontend.solvers.linearised import Linearised
from undertow.ir import Graph, Var
from undertow.recording import excerpts, levels, operations
from undertow.recording.intercepting import Interceptor, Operation, intercepting
from undertow.recording.recorder import live_levels, record
from undertow.runtime.values import Value


class Watch(Interceptor):
    """Notices the ways in which a differentiated value can make a function jump.

    Attributes:
        has_switched: One has gone into an operation that is not smooth.
        has_read: The function has taken the plain value of one, as `int` does.
    """

    key = "breaks"

    def __init__(self) -> None:
        self.has_switched = self.has_read = False
        self._bits = sum(level.bit for level in levels.active())

    def wants(self, operation: Operation) -> bool:
        is_tracked = any(type(x) is Value and x.signature.levels for x in operation.operands)
        return is_tracked and any(map(modes.may_break, operation.graph.nodes))

    def record(self, operation: Operation) -> Sequence[Value]:
        self.has_switched |= any(type(x) is Value and live_levels(x) & self._bits for x in operation.operands)
        return operation.recorded(operation.operands)

    def see_read(self, value: Value) -> None:
        self.has_read |= bool(live_levels(value) & self._bits)


def _surfaces_of(op: Any, *operands: Var) -> Var:
    built = operations.build(op, operands)
    nodes = Graph.of(operands, (), [built] if isinstance(built, Var) else built).nodes
    return modes.together(list(filter(None, map(modes.break_of, nodes)))).surface


class _Collector(Watch):
    """
    Attributes:
        has_read_any: The function has taken a plain value that depends on its argument or on a parameter.
    """

    def __init__(self) -> None:
        super().__init__()
        self.surfaces: list[Any] = [np.ones(1)]
        self.has_read_any = False

    def record(self, operation: Operation) -> Sequence[Value]:
        self.surfaces.append(wrap(record((_surfaces_of, operation.op), *operation.operands)))
        return super().record(operation)

    def see_read(self, value: Value) -> None:
        self.has_read_any |= bool(live_levels(value))
        super().see_read(value)

    def of(self, function: Callable[[Any], Any], x: Any) -> list[Any]:
        """The surfaces and the value."""
        with intercepting(self):
            y = function(x)
        return [np.concatenate(self.surfaces), y]


class _Side:
    """A point just beside a break, with the surfaces that pass through 0 within `reach` of it."""

    def __init__(self, function: Callable[[Any], Any], x: float, reach: float) -> None:
        self._function, self._x, self.collector = function, x, _Collector()
        linearised = Linearised(lambda x: self.collector.of(function, x), np.float64(x))
        self._surfaces, self.value = linearised.results[0], plain(linearised.results[1])
        with excerpts.suspended(levels.active()):
            self._slopes = plain(linearised.jacobian())
        self._offsets = -plain(self._surfaces) / self._slopes
        self.near = np.flatnonzero((np.abs(self._offsets) <= reach) & np.isfinite(self._slopes))

    def motions(self) -> Array:
        """Numbers that have the first derivative of each near surface's root."""
        return -self._surfaces[self.near] / self._slopes[self.near]

    def root(self, is_moving: bool) -> Any:
        """That of the first near surface."""
        index, found = self.near[0], []
        slope = self._slopes[index]
        if not is_moving:
            return float(self._x + self._offsets[index])

        def residual(x: Value) -> Value:
            found.append(wrap(x))
            return _Collector().of(self._function, wrap(x))[0][index]._value

        excerpts.solution(np.array(self._x), residual, lambda cotangent: (wrap(cotangent) / slope)._value)
        return found[0] + self._offsets[index]


def _surfaces(function: Callable[[Any], Any], x: float) -> np.ndarray:
    return plain(_Collector().of(function, x)[0])


def crossings(function: Callable[[Any], Any], grid: Sequence[float]) -> list[float]:
    """Where a surface that depends on a parameter changes its sign, at most once between two points of a grid."""

    def surface(x: float, index: int) -> float:
        return _surfaces(function, x)[index]

    found = []
    for (lower, before), (upper, after) in itertools.pairwise((x, _surfaces(function, x)) for x in grid):
        # What comes after a change may belong to another branch.
        for index in np.flatnonzero(before[: len(after)] * after[: len(before)] < 0)[:1]:
            with suppress(IndexError, RuntimeError):
                found.append(brentq(surface, lower, upper, (index,), 1e-11 * (upper - lower), maxiter=12))
    return found


def located(function: Callable[[Any], Any], lower: float, upper: float, is_declared: bool) -> Any:
    """The break in a narrow interval, with its derivatives. None if a declared point is to stand as it is."""
    sides: list[_Side] = []

    def motions() -> Any:
        sides.extend(_Side(function, x, 2 * (upper - lower)) for x in (lower, upper))
        return np.concatenate([np.zeros(1), *(side.motions() for side in sides)])[:, None]

    channels = Channels(from_inputs=True)
    rates = channels.of(motions)[1][1:, channels.orders == 1, 0]
    where = f"near {(lower + upper) / 2:.6g}"
    if len(rates):
        if (np.ptp(rates, axis=0) > 1e-4 * np.abs(rates).max(axis=0)).any():
            raise NoDerivative(
                f"the integrand has two breaks {where} that move apart. Integrate their terms separately"
            )
        side = next(side for side in sides if len(side.near))
        return side.root(is_moving=bool(rates.any()) or len(levels.active()) > 1)
    has_read = any(side.collector.has_read for side in sides)
    if is_declared and (not has_read or np.allclose(sides[0].value, sides[1].value, 1e-5, 0)):
        return None
    if not has_read and any(side.collector.has_read_any for side in sides):
        return (lower + upper) / 2
    raise NoDerivative(
        f"the integrand is not smooth {where}, and it is unknown how that place moves. Split the integral there, "
        "with a limit that is computed from the parameters"
    )
