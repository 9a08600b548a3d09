"""A run of a region as one entry on the tape, differentiable to any order.

The pullback of a region R is its backward region. Call that V, so that V(x, g) is the gradient of g . R(x). The
pullback of V, for a cotangent u, comes from the tangent region T(x, u): it is T's result for g, and the gradient of g .
T(x, u) for x. T is a region like any other, so that goes on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from undertow.ir import Source
from undertow.primitives.traits import FLAT, LOGARITHMIC, POLE, ROOT, STEEP, STEEPER
from undertow.recording import levels
from undertow.recording.batches import for_each_example
from undertow.recording.borrowing import adopt
from undertow.recording.recorder import THREAD, live_levels, read
from undertow.regions.running import Cells, Layout, Region, Run, Segment
from undertow.runtime.values import Value

Cotangents = Sequence[Value | None]


class Call:
    """A region as a function from some segments of its heap to others. It has run once, so it is known not to fail.

    Attributes:
        start: What the heap held before that run, apart from the operands.
        heap: That run's, of which `start` may have views.
    """

    def __init__(
        self,
        region: Region,
        start: Sequence[tuple[Segment, np.ndarray | Value]],
        operands: Sequence[Segment],
        results: Sequence[Segment],
        layout: Layout,
        heap: Cells | None,
    ) -> None:
        self.region, self.start, self.operands, self.results = region, start, operands, results
        self.layout, self.heap = layout, heap

    @cached_property
    def tangent(self) -> Call:
        """It takes the operands and then their tangents, and gives the tangents of the results."""

        def moved(segments: Sequence[Segment]) -> list[Segment]:
            return [each._replace(plane=each.plane + self.region.planes) for each in segments]

        operands = [*self.operands, *moved(self.operands)]
        return Call(self.region.tangent, self.start, operands, moved(self.results), self.layout, self.heap)

    def detach(self) -> float:
        """Let go of the first run's heap. Returns the bytes that it has copied from there."""
        self.start = [(x, data if isinstance(data, Value) else data.copy()) for x, data in self.start]
        self.heap = None
        return sum(data.nbytes for _, data in self.start if not isinstance(data, Value))

    def run(self, operands: Sequence[np.ndarray | Value]) -> Run:
        return Run(self.region, [*self.start, *zip(self.operands, operands)], self.layout)


def _each_example(function: Callable[..., list[np.ndarray]], values: Sequence[Value]) -> list[Any]:
    """Ndarrays, or under a `vmap` values that have no gradient."""
    return for_each_example(function, values) if THREAD.recorder.batching else function(*map(read, values))


def _attached(operands: Sequence[Value], found: list[Any], pullback: Callable[[Cotangents], Any]) -> Sequence[Value]:
    if THREAD.recorder.batching:
        return levels.attach(operands, found, pullback, is_linear=True)
    traits = FLAT
    for operand in operands:
        own = operand.signature.traits
        traits |= own & (STEEP | STEEPER | POLE | LOGARITHMIC) | (STEEP if own & ROOT else 0)
    return levels.attach_computed(operands, found, pullback, traits)


def results(call: Call, operands: Sequence[Value]) -> Sequence[Value]:
    found = _each_example(lambda *data: list(map(call.run(data).read, call.results)), operands)
    return _attached(operands, found, partial(_pulled, call, operands, None))


class _Taped:
    """A run on a tape. See `recording.thrift` for how its stack and its operands are dropped and made again."""

    def __init__(self, call: Call, operands: Sequence[Value], run: Run | None) -> None:
        self._call, self._operands, self._run = call, operands, run
        self.token, self.inputs = 0, list[Any]()

    def pullback(self, cotangents: Cotangents) -> Sequence[Value]:
        return _pulled(self._call, self._operands, self._run, cotangents)

    def again(self, inputs: list[Value], saves: bool) -> Sequence[Value]:
        run = self._call.run(list(inputs))
        if saves:
            self._operands, self._run = inputs, run
        return [adopt(run.read(segment)) for segment in self._call.results]

    def drop(self) -> None:
        self._operands, self._run = (), None


def taped(call: Call, operands: Sequence[Value], run: Run, source: Source) -> Sequence[Value]:
    """The results of the call's first run, outside a `vmap`."""
    found, active, nbytes = list(map(run.read, call.results)), levels.active(), run.nbytes(call.layout)
    thrift = next(filter(None, [level.thrifty() for level in active]), None)
    # For nested transforms the stack is simply made again when it is needed.
    entry = _Taped(call, operands, None if thrift and len(active) > 1 else run)
    values = _attached(operands, found, entry.pullback)
    kept = [data for _, data in call.start if isinstance(data, Value)]
    kept += operands if thrift is None or len(active) > 1 else []
    kept_bytes = nbytes if thrift is None else call.detach()
    for level in active:
        level.keep(kept, kept_bytes)
    if thrift and len(active) == 1:
        entry.token, entry.inputs = values[0].run, list(operands)
        thrift.add(entry, operands, source, nbytes)
    return values


def _pulled(call: Call, operands: Sequence[Value], run: Run | None, cotangents: Cotangents) -> Sequence[Value]:
    seeded = [position for position, g in enumerate(cotangents) if g is not None]
    seeds, count = [g for g in cotangents if g is not None], 0 if run else len(operands)
    segments = [call.results[position] for position in seeded]

    def backward(*data: np.ndarray) -> list[np.ndarray]:
        given = list(zip(segments, data[count:]))
        return (run or call.run(data[:count])).pull_back(given, call.operands, call.layout)

    found = _each_example(backward, [*operands[:count], *seeds])
    follows_operands, follows_seeds = any(map(live_levels, operands)), any(map(live_levels, seeds))

    def pullback(given: Cotangents) -> list[Value | None]:
        both = [*operands, *(u or adopt(np.zeros(x.shape, x.dtype)) for u, x in zip(given, call.operands))]
        of_operands = _pulled(call.tangent, both, None, cotangents) if follows_operands else [None] * len(both)
        of_seeds = results(call.tangent, both) if follows_seeds else [None] * len(cotangents)
        return [*of_operands[: len(operands)], *(of_seeds[position] for position in seeded)]

    return _attached([*operands, *seeds], found, pullback)
