"""Running a region and its backward region on ndarrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from undertow.ir import DType
from undertow.regions import emitting
from undertow.regions.reverse import forward_and_backward
from undertow.regions.statements import HEAP_IS_FULL, LENGTH, STACK_IS_FULL, USED, Block, Failure
from undertow.regions.tangent import with_tangents
from undertow.runtime import compilation

_Entry = ctypes.PYFUNCTYPE(
    ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p
)

_FIRST_CELLS, _GROWTH = 1 << 16, 8  # memory that is never touched costs nothing
_MAX_SPARES, _MAX_SPARE_CELLS = 8, 1 << 24

allocate = np.empty  # the tests put guard pages around it


class Cells:
    """Uninitialised memory. It is used again, since the first touch of a page costs more than a loop does on it."""

    __slots__ = ("address", "floats", "integers")
    _spares: ClassVar[list[tuple[np.ndarray, np.ndarray, int]]] = []

    def __init__(self, count: int) -> None:
        spares = self._spares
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
        if hasattr(self, "address") and len(self.floats) <= _MAX_SPARE_CELLS:
            self._spares.append((self.floats, self.integers, self.address))
            del self._spares[:-_MAX_SPARES]


class _Kernel:
    def __init__(self, block: Block, is_careful: bool) -> None:
        text, self.reasons = emitting.emit(block, is_careful)
        self._library = compilation.whole_function(text, emitting.ENTRY)
        self.entry = _Entry(self._library[emitting.ENTRY])


class Region:
    """
    Attributes:
        room, depth: How many cells its runs have needed: on the heap beyond their inputs, and on the stack.
    """

    def __init__(self, block: Block, planes: int = 1) -> None:
        self.block, self.planes = block, planes
        self.room, self.depth = _FIRST_CELLS, _FIRST_CELLS
        self._forward, self._backward = forward_and_backward(block)

    def compile(self) -> None:
        """Now, so that a failure still leaves the loop to the recorder."""
        self.forward, self.backward  # noqa: B018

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
        return Region(with_tangents(self.block, self.planes), 2 * self.planes)


class Segment(NamedTuple):
    """An array in the heap, in C order."""

    start: int
    shape: tuple[int, ...]
    dtype: DType
    plane: int = 0

    def of(self, cells: Cells, length: int) -> np.ndarray:
        """A view, whose dtype is that of the cells. `length` is that of a plane."""
        start = self.plane * length + self.start
        own = cells.floats if self.dtype.kind == "f" else cells.integers
        return own[start : start + math.prod(self.shape)].reshape(self.shape)


class Run:
    """A forward run that has passed its checks.

    Attributes:
        length: That of each plane of the heap.
    """

    def __init__(
        self, region: Region, inputs: Sequence[tuple[Segment, np.ndarray]], used: int, length: int = 0
    ) -> None:
        """Raises `Failure`. The inputs reach `used` cells. A run that repeats another gives its `length`."""
        self.region, kernel = region, region.forward
        while True:
            self.length = length or used + region.room
            depth = region.depth  # which another thread may change
            self.heap, self._stack = Cells(self.length * region.planes), Cells(depth)
            if region.planes > 1:  # the tangent of a constant is 0
                self.heap.floats[: self.length * region.planes].reshape(-1, self.length)[1:, :used] = 0
            for segment, data in inputs:
                segment.of(self.heap, self.length)[...] = data
            self.heap.integers[LENGTH], self.heap.integers[USED] = self.length, used
            self._top = kernel.entry(self.heap.address, self.length, self._stack.address, depth, None)
            if self._top >= 0:
                return
            reason = kernel.reasons[~self._top]
            if reason is STACK_IS_FULL:
                region.depth = depth * _GROWTH
            elif reason is HEAP_IS_FULL and not length:
                region.room *= _GROWTH
            else:
                raise Failure(reason)

    def read(self, segment: Segment) -> np.ndarray:
        return segment.of(self.heap, self.length).astype(segment.dtype)

    def pull_back(
        self, seeds: Sequence[tuple[Segment, np.ndarray]], sources: Sequence[Segment], extents: Sequence[slice]
    ) -> list[np.ndarray]:
        """The cotangent of each source. `extents` are the parts of a plane that the run has used."""
        region, length = self.region, self.length
        cotangents = Cells(length * region.planes)
        for is_careful in False, True:
            planes = cotangents.floats[: length * region.planes].reshape(-1, length)
            for extent in extents:
                planes[:, extent] = 0
            for segment, g in seeds:
                segment.of(cotangents, length)[...] = g
            kernel = region.careful_backward if is_careful else region.backward
            kernel.entry(self.heap.address, length, self._stack.address, self._top, cotangents.address)
            parts = [segment.of(cotangents, length).astype(segment.dtype) for segment in sources]
            if not any(math.isnan(np.vdot(part, part) if part.ndim else part) for part in parts):
                break
        return parts
