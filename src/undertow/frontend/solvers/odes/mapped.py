"""The graph of a function of one time and one state, and its derivatives, at many points in one run."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays.array import Array, wrap
from undertow.autodiff.batching import batch
from undertow.autodiff.expand import Port, Tracking, expand
from undertow.autodiff.zeros import hardened
from undertow.bounded import remember
from undertow.holding import Held
from undertow.ir import Dim, Graph, Var
from undertow.ir.generalise import named_sizes, size_name
from undertow.ir.sizes import evaluate_shape, symbol, symbols_of
from undertow.primitives.elementwise import identity
from undertow.primitives.views import broadcasted, full
from undertow.recording.operations import whole_graph
from undertow.recording.recorder import THREAD, record
from undertow.runtime import queue
from undertow.runtime.programs import Block, Program
from undertow.runtime.runs import Run
from undertow.runtime.values import Value

# The positions of a graph's first two inputs. The others are the same at all points.
TIME, STATE = 0, 1

_MAX_ELEMENTS = 1 << 21  # of one value of a run
_MIN_POINTS, _MAX_VARIANTS = 8, 64


class Given(NamedTuple):
    """A graph's other inputs and its scalars."""

    values: Sequence[Value]
    scalars: list[Any]


def _fresh(variables: Sequence[Var]) -> list[Var]:
    return [Var(var.type) for var in variables]


def _pulled(graph: Graph, moved: Sequence[int], arguments: Sequence[Var], seeds: Sequence[Var]) -> list[Var]:
    """The cotangents of some inputs, for a seed of each output. `arguments` has the inputs and then the scalars."""
    count = len(graph.inputs)
    backward = expand(
        graph, Tracking(moved, dict.fromkeys(moved, 0)), graph.inputs, [*map(Port, range(len(seeds)))], ()
    )
    offered = [*arguments[:count], *map(hardened, seeds)]
    parts = whole_graph(backward.graph, *(offered[pick] for pick in backward.picks), *arguments[count:])
    found = dict(zip(backward.reaches, parts))
    zeros = [full(arguments[position].shape, 0, arguments[position].dtype) for position in moved]
    return [found.get(index, zero) for index, zero in enumerate(zeros)]


def _pushed(graph: Graph, moved: Sequence[int], arguments: Sequence[Var], tangents: Sequence[Var]) -> Var:
    """The tangent of the one output. The backward graph is linear in its seed, and this is its transpose."""
    inputs, scalars, (seed,) = _fresh(graph.inputs), _fresh(graph.scalars), _fresh(graph.outputs)
    backward = Graph.of([seed, *inputs], scalars, _pulled(graph, moved, inputs + scalars, [seed]))
    return _pulled(backward, [0], [full(seed.shape, 0, seed.dtype), *arguments], tangents)[0]


def _batched(graph: Graph, positions: Sequence[int], count: Dim) -> Graph:
    """As `batch`, and every output has the new axis."""
    graph, flags = batch(graph, [position in positions for position in range(len(graph.inputs))], count)
    outputs = [x if flag else broadcasted(x, (count, *x.shape)) for x, flag in zip(graph.outputs, flags)]
    return graph.with_outputs(map(identity, outputs))


def _room(count: int) -> int:
    """Points are repeated up to a power of two, so that few sizes are ever prepared."""
    return max(_MIN_POINTS, 1 << (count - 1).bit_length())


class _Kernel:
    """A graph for any number of points and a fixed number of columns.

    Args:
        at_points: The inputs that have an axis for the points.
        in_columns: Those that have one for the columns, which comes first. If any has, so do the outputs.
    """

    def __init__(
        self, graph: Graph, at_points: Sequence[int], in_columns: Sequence[int] = (), columns: int = 1
    ) -> None:
        self._axes = {position: int(position in in_columns) for position in at_points}
        self._output_axis = int(bool(in_columns))
        graph = _batched(graph, at_points, symbol(size_name(0)))
        self._program = Program(_batched(graph, in_columns, columns) if in_columns else graph)
        shapes = {var.shape for var in self._program.graph.variables() if any(map(symbols_of, var.shape))}
        largest = max(math.prod(evaluate_shape(shape, named_sizes([1]))) for shape in shapes)
        self._limit = _room(_MAX_ELEMENTS // (2 * largest or 1) or 1)
        self._blocks: dict[int, Block] = {}

    def __call__(self, inputs: Sequence[np.ndarray | Value], scalars: list[Any]) -> list[np.ndarray]:
        count = len(inputs[TIME])  # type: ignore[arg-type]
        spans = [(start, min(start + self._limit, count)) for start in range(0, count, self._limit)]
        parts = [self._run(inputs, scalars, *span) for span in spans]
        return parts[0] if len(parts) == 1 else [np.concatenate(each, self._output_axis) for each in zip(*parts)]

    def _run(self, inputs: Sequence[Any], scalars: list[Any], start: int, stop: int) -> list[np.ndarray]:
        room = _room(stop - start)
        chosen = np.minimum(np.arange(start, start + room), stop - 1)
        given = [
            Value(data=x.take(chosen, self._axes[position]))
            if position in self._axes
            else Value(data=np.array(x, order="C"))
            if type(x) is np.ndarray
            else x
            for position, x in enumerate(inputs)
        ]
        block = self._blocks.get(room) or self._blocks.setdefault(room, Block(self._program, (room,)))
        results = [Value() for _ in self._program.graph.outputs]
        THREAD.recorder.close()
        runs = [Run(block, given, scalars, results[:])]
        with Held(queue.LOCK):
            queue.prepare(runs)
            queue.run(runs)
        if any(result.data is None for result in results):
            raise queue.failure()
        return [result.data[(slice(None),) * self._output_axis + (slice(stop - start),)] for result in results]


class Mapped:
    """Each method takes a time and a state for each point, along the first axis."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._made: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        return self._made.get(key) or remember(self._made, key, make(), _MAX_VARIANTS)

    def values(self, given: Given, t: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        kernel = self._once("values", lambda: _Kernel(self._graph, (TIME, STATE)))
        return kernel([t, y, *given.values], given.scalars)

    def derivative(
        self, given: Given, t: np.ndarray, y: np.ndarray, tangents: Mapping[int, np.ndarray], order: int
    ) -> np.ndarray:
        """The derivative of some order along each column of the tangents, which are by the positions of the inputs.

        The columns are the first axis of each tangent and of the result.
        """
        moved, columns = tuple(tangents), len(next(iter(tangents.values())))
        kernel = self._once((moved, columns, order), lambda: self._derivative(moved, columns, order))
        return kernel([t, y, *given.values, *tangents.values()], given.scalars)[0]

    def _derivative(self, moved: tuple[int, ...], columns: int, order: int) -> _Kernel:
        graph, count = self._graph, len(self._graph.inputs)
        for _ in range(order):
            inputs, scalars = _fresh(self._graph.inputs), _fresh(graph.scalars)
            tangents = _fresh([inputs[position] for position in moved])
            arguments = [*inputs, *tangents][: len(graph.inputs)] + scalars
            graph = Graph.of(inputs + tangents, scalars, [_pushed(graph, moved, arguments, tangents)])
        at_points = [TIME, STATE, *(count + index for index, position in enumerate(moved) if position <= STATE)]
        return _Kernel(graph, at_points, range(count, count + len(moved)), columns)

    def pulled(self, given: Given, t: np.ndarray, y: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
        """The state's cotangent, for each column of the result's."""
        kernel = self._once(("pulled", len(cotangents)), lambda: self._pulled(len(cotangents)))
        return kernel([t, y, *given.values, cotangents], given.scalars)[0]

    def _pulled(self, columns: int) -> _Kernel:
        graph = self._graph
        inputs, scalars, seeds = _fresh(graph.inputs), _fresh(graph.scalars), _fresh(graph.outputs)
        backward = Graph.of(inputs + seeds, scalars, _pulled(graph, [STATE], inputs + scalars, seeds))
        return _Kernel(backward, (TIME, STATE, len(inputs)), [len(inputs)], columns)

    def recorded(self, given: Given, t: Array, y: Array) -> Array:
        """The one output, as the transforms under way see it."""
        count, room = len(t), _room(len(t))
        graph = self._once(room, lambda: _batched(self._graph, (TIME, STATE), room))
        chosen = np.minimum(np.arange(room), count - 1)
        points = t[chosen]._value, y[chosen]._value
        # In a block of its own, the graph is differentiated once, whatever the number of points.
        THREAD.recorder.close()
        (result,) = record((whole_graph, graph), *points, *given.values, *given.scalars)
        THREAD.recorder.close()
        return wrap(result)[:count]
