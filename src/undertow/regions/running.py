"""Running a region and its backward region on ndarrays."""

from __future__ import annotations

import cmath
import ctypes
import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from undertow.ir import DType
from undertow.recording import budget
from undertow.recording.recorder import read
from undertow.recording.thrift import STRETCH_SHARE
from undertow.regions import emitting, generators
from undertow.regions.reverse import forward_and_backward
from undertow.regions.statements import (
    COMPLEX,
    ENDLESS,
    FLOAT,
    HEAP_IS_FULL,
    INT,
    LENGTH,
    STACK_IS_FULL,
    TURN,
    USED,
    Block,
    Failure,
    Memory,
    width_of,
)
from undertow.regions.tangent import with_tangents
from undertow.runtime import compilation
from undertow.runtime.values import Value

_Entry = ctypes.PYFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p
)

_FIRST_CELLS, _GROWTH = 1 << 16, 8  # memory that is never touched costs nothing
_MAX_SPARES, _MAX_SPARE_CELLS = 8, 1 << 25

_WIDE = {"f": FLOAT, "c": COMPLEX}

allocate = np.empty  # the tests put guard pages around it


class Cells:
    """Uninitialised memory. It is used again, since the first touch of a page costs more than a loop does on it."""

    __slots__ = ("_most_spare", "address", "floats", "integers")
    _spares: ClassVar[list[tuple[np.ndarray, np.ndarray, int]]] = []

    def __init__(self, count: int) -> None:
        spares, self._most_spare = self._spares, min(_MAX_SPARE_CELLS, budget.limit() * STRETCH_SHARE / 8)
        for _ in range(len(spares)):
            try:
                found = spares.pop()
            except IndexError:  # another thread has taken it
                break
            if count <= len(found[0]) <= _GROWTH * count:
                self.floats, self.integers, self.address = found
                return
            spares.insert(0, found)
        floats = allocate(count)
        self.floats, self.integers, self.address = floats, floats.view(np.int64), floats.ctypes.data

    def __del__(self) -> None:
        if hasattr(self, "address") and len(self.floats) <= self._most_spare:
            spares = self._spares
            spares.append((self.floats, self.integers, self.address))
            while len(spares) > _MAX_SPARES or sum([len(floats) for floats, _, _ in spares]) > self._most_spare:
                del spares[0:1]


class _Kernel:
    def __init__(self, block: Block, is_careful: bool) -> None:
        text, self.reasons = emitting.emit(block, is_careful)
        self._library = compilation.whole_function(text, emitting.ENTRY)
        self.entry = _Entry(self._library[emitting.ENTRY])


class Region:
    """
    Attributes:
        room, depth: How many cells its runs have needed: on the heap beyond their inputs, and on the stack.
        is_hasty: A pullback first runs code that takes 0 times infinity for NaN, and then searches its results for one.
            That pays unless the results are large for the work that it does.
    """

    def __init__(self, block: Block, is_hasty: bool, planes: int = 1) -> None:
        self.block, self.is_hasty, self.planes = block, is_hasty, planes
        self.room, self.depth = _FIRST_CELLS, _FIRST_CELLS
        self._forward, self._backward = forward_and_backward(block)

    def compile(self) -> None:
        """Now, so that a failure still leaves the loop to the recorder."""
        self.forward, self.backward if self.is_hasty else self.careful_backward  # noqa: B018

    @cached_property
    def forward(self) -> _Kernel:
        return _Kernel(self._forward, is_careful=True)

    @cached_property
    def backward(self) -> _Kernel:
        return _Kernel(self._backward, is_careful=False)

    @cached_property
    def careful_backward(self) -> _Kernel:
        return _Kernel(self._backward, is_careful=True)

    @cached_property
    def tangent(self) -> Region:
        return Region(with_tangents(self.block, self.planes), self.is_hasty, 2 * self.planes)


class Segment(NamedTuple):
    """An array in the heap, in C order.

    Attributes:
        apart: If it has an array of its own in place of cells, its memory. No other segment has that.
    """

    start: int
    shape: tuple[int, ...]
    dtype: DType
    plane: int = 0
    apart: Memory | None = None

    @property
    def cells(self) -> int:
        return math.prod(self.shape) * width_of(self.dtype)

    @property
    def wide(self) -> DType:
        """The dtype that its elements have in the heap."""
        return _WIDE.get(self.dtype.kind, INT)

    def of(self, cells: Cells, length: int) -> np.ndarray:
        """A view. `length` is that of a plane."""
        start, shape, dtype, plane, _ = self
        return np.ndarray(shape, _WIDE.get(dtype.kind, INT), cells.floats, 8 * (plane * length + start))

    def displace(self, cells: Cells, length: int, array: np.ndarray) -> None:
        assert self.apart is not None and self.apart.displacement is not None
        assert (array.shape, array.dtype, array.flags.c_contiguous) == (self.shape, self.wide, True)
        plane = self.plane * length
        cells.integers[plane + self.apart.displacement] = array.ctypes.data - cells.address - 8 * (plane + self.start)


class Layout(NamedTuple):
    """What all runs of one execution of a loop have in common.

    Attributes:
        used: How far the inputs reach.
        active: The segments that lie apart and may have a gradient.
        generators: Each cell that is to point at a bit generator, and one in the state to begin from.
        length, extents: That of a plane, and the parts of it that are used. The first run finds them.
    """

    used: int
    active: Sequence[Segment]
    generators: Sequence[tuple[int, generators.Source]]
    length: int = 0
    extents: Sequence[slice] = ()


def _contents(data: np.ndarray | Value) -> np.ndarray:
    return data if isinstance(data, np.ndarray) else read(data)


def _is_dense(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


class Run:
    """A forward run that has passed its checks.

    Attributes:
        length: That of each plane of the heap.
        generators: As the run has left them.
    """

    def __init__(self, region: Region, inputs: Sequence[tuple[Segment, np.ndarray | Value]], layout: Layout) -> None:
        """Raises `Failure`. An input that lies apart must stay as it is, which a `Value` does."""
        self.region, kernel = region, region.forward
        while True:
            # A first run keeps within its share of the budget. The heap counts twice, for its cotangents.
            most = ENDLESS if layout.length else max(int(budget.limit() * STRETCH_SHARE) // 8, _FIRST_CELLS)
            room, depth = min(region.room, most // 2), min(region.depth, most)
            self.length = layout.length or layout.used + room
            self.heap, self._stack = Cells(self.length * region.planes), Cells(depth)
            self._fill(inputs, layout)
            self._top = kernel.entry(self.heap.address, self.length, self._stack.address, depth, None)
            if self._top >= 0:
                return
            reason = kernel.reasons[~self._top]
            if reason is STACK_IS_FULL and depth < most:
                region.depth = depth * _GROWTH
            elif reason is HEAP_IS_FULL and not layout.length and room < most // 2:
                region.room = room * _GROWTH
            else:
                raise Failure(reason, self.heap.integers.item(TURN))

    def _fill(self, inputs: Sequence[tuple[Segment, np.ndarray | Value]], layout: Layout) -> None:
        heap, length, planes = self.heap, self.length, self.region.planes
        for extent in layout.extents if planes > 1 else ():  # the tangent of a constant is 0
            heap.floats[: length * planes].reshape(-1, length)[1:, extent] = 0
        self._apart: dict[Segment, np.ndarray | Value] = {}
        for segment, data in inputs:
            if segment.apart is None:
                segment.of(heap, length)[...] = _contents(data)
            elif segment.apart.is_mutated or segment.dtype != segment.wide or not _is_dense(_contents(data)):
                self._apart[segment] = np.array(_contents(data), segment.wide, order="C")
            else:
                self._apart[segment] = data
        for segment in self._in_all_planes(layout.active):
            if segment not in self._apart:
                self._apart[segment] = np.zeros(segment.shape, segment.wide)
        heap.integers[LENGTH], heap.integers[USED] = length, layout.used
        self.generators = [generators.copied(first) for _, first in layout.generators]
        for (cell, _), generator in zip(layout.generators, self.generators):
            heap.integers[cell] = generators.address_of(generator)
        self._held = self._displace()

    def _in_all_planes(self, segments: Sequence[Segment]) -> list[Segment]:
        return [each._replace(plane=plane) for each in segments for plane in range(self.region.planes)]

    def _displace(self) -> list[np.ndarray]:
        """The data of a value may have moved since it was last read, when a loan was given back."""
        arrays = list(map(_contents, self._apart.values()))
        for segment, array in zip(self._apart, arrays):
            segment.displace(self.heap, self.length, array)
        return arrays

    def nbytes(self, layout: Layout) -> float:
        """Those that it keeps, and that its cotangents will take."""
        return 8 * (self._top + 2 * sum(len(range(self.length)[extent]) for extent in layout.extents))

    def input(self, segment: Segment) -> np.ndarray | Value:
        """One that was not stored into. It lasts as long as the heap does."""
        return segment.of(self.heap, self.length) if segment.apart is None else self._apart[segment]

    def read(self, segment: Segment) -> np.ndarray:
        """Once for each segment, as the array may be the run's own."""
        if segment.apart is None:
            return segment.of(self.heap, self.length).astype(segment.dtype)
        if segment.apart.is_mutated:
            return _contents(self._apart.pop(segment)).astype(segment.dtype, copy=False)
        return _contents(self._apart[segment]).astype(segment.dtype)

    def pull_back(
        self, seeds: Sequence[tuple[Segment, np.ndarray]], sources: Sequence[Segment], layout: Layout
    ) -> list[np.ndarray]:
        """The cotangent of each source. That of a complex number is the conjugate of those of its parts."""
        region, length = self.region, self.length
        cotangents, self._held = Cells(length * region.planes), self._displace()
        planes = cotangents.floats[: length * region.planes].reshape(-1, length)
        for is_careful in (False, True) if region.is_hasty else (True,):
            for extent in layout.extents:
                planes[:, extent] = 0
            apart = {x: np.zeros(x.shape, x.wide) for x in self._in_all_planes(layout.active)}
            for segment, array in apart.items():
                segment.displace(cotangents, length, array)
            for segment, g in seeds:
                target = apart[segment] if segment.apart else segment.of(cotangents, length)
                target += _conjugate(g)  # the columns of a list of tuples overlap
            kernel = region.careful_backward if is_careful else region.backward
            kernel.entry(self.heap.address, length, self._stack.address, self._top, cotangents.address)
            parts = [
                apart[x].astype(x.dtype, copy=False) if x.apart else x.of(cotangents, length).astype(x.dtype)
                for x in sources
            ]
            if is_careful or not any(cmath.isnan(np.vdot(part, part) if part.ndim else part) for part in parts):
                break
        return list(map(_conjugate, parts))


def _conjugate(array: np.ndarray) -> np.ndarray:
    return np.asarray(array.conj()) if array.dtype.kind == "c" else array
