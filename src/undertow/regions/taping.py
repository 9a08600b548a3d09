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
        heap: Cells,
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

    def run(self, operands: Sequence[np.ndarray]) -> Run:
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


def results(call: Call, operands: Sequence[Value], run: Run | None = None) -> Sequence[Value]:
    """`run` is the call's for these operands, if there has been one."""

    def forward(*data: np.ndarray) -> list[np.ndarray]:
        return list(map((run or call.run(data)).read, call.results))

    found = forward() if run else _each_example(forward, operands)
    return _attached(operands, found, partial(_pulled, call, operands, run))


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
