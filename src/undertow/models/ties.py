"""Parameters that are views of other parameters, as a decoder's weight may be the transpose of its encoder's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from undertow.arrays import placing
from undertow.arrays.array import Array
from undertow.models.members import ARRAYS
from undertow.recording.buffers import owner_of
from undertow.runtime import orders


class Tie(NamedTuple):
    """How a view lies in its source.

    Attributes:
        source: A position among the arrays that were given to `among`.
        axes: Those of the source, outermost in memory first.
        offset, steps: Of the view, in elements.
    """

    source: int
    source_shape: tuple[int, ...]
    axes: tuple[int, ...]
    offset: int
    shape: tuple[int, ...]
    steps: tuple[int, ...]

    def of(self, source: Any) -> Any:
        """The same view of another source. None if that has another shape, or allows no such view."""
        if not isinstance(source, ARRAYS) or source.shape != self.source_shape:
            return None
        turned: Any = source if self.axes == tuple(range(source.ndim)) else source.transpose(self.axes)
        if isinstance(turned, np.ndarray) and turned.flags.c_contiguous:
            return self._within(turned)
        dense = orders.hollow(turned.shape, turned.dtype, orders.C)
        try:
            view = placing.in_array(turned, dense, self._within(dense))
        except AttributeError:  # it takes more than slices, which only an `Array` offers in any memory order
            return None
        return view if _memory(view) is _memory(source) else None

    def holds(self, source: Any, view: Any) -> bool:
        """Whether values for the source and for the view agree."""
        expected = self._within(np.asarray(source).transpose(self.axes).copy())
        return np.array_equal(expected, np.asarray(view), equal_nan=True)

    def _within(self, dense: np.ndarray) -> np.ndarray:
        strides = [step * dense.itemsize for step in self.steps]
        return as_strided(dense.reshape(-1)[self.offset :], self.shape, strides)


class _Region(NamedTuple):
    start: int
    stop: int
    position: int
    layout: np.ndarray


def _memory(array: Any) -> Any:
    return array._base if isinstance(array, Array) else owner_of(array)


def _regions(arrays: Sequence[Any], positions: list[int]) -> Iterator[_Region]:
    """Where in their common memory some arrays lie."""
    memory = _memory(arrays[positions[0]])
    whole = (
        orders.hollow(memory.shape, memory.dtype, memory._value.signature.order) if isinstance(memory, Array) else None
    )
    for position in positions:
        layout = arrays[position] if whole is None else placing.in_ndarray(whole, arrays[position]._lenses)
        if layout is not None and layout.size:
            yield _Region(*byte_bounds(layout), position, layout)


def _clusters(regions: Iterator[_Region]) -> Iterator[list[_Region]]:
    """The groups of regions whose bounds overlap."""
    cluster: list[_Region] = []
    stop = -math.inf
    for region in sorted(regions, key=lambda region: region[:3]):
        if region.start >= stop:
            yield cluster
            cluster = []
        cluster.append(region)
        stop = max(stop, region.stop)
    yield cluster


def _is_dense(region: _Region) -> bool:
    return region.stop - region.start == region.layout.nbytes and orders.is_dense(region.layout)


def _tie(source: _Region, view: _Region) -> Tie | None:
    whole, part = source.layout, view.layout
    if not (
        _is_dense(source) and source.start <= view.start and view.stop <= source.stop and whole.dtype == part.dtype
    ):
        return None
    axes = tuple(sorted(range(whole.ndim), key=lambda axis: -whole.strides[axis]))
    offset = (part.ctypes.data - source.start) // whole.itemsize
    return Tie(source.position, whole.shape, axes, offset, part.shape, tuple(x // whole.itemsize for x in part.strides))


def among(arrays: Sequence[Any], names: Sequence[str] = (), preferred: Container[int] = ()) -> dict[int, Tie]:
    """By position, the arrays that are views of others. Each is a distinct object, and what is no array is passed over.

    Args:
        names: Those of the first arrays, which are parameters and may overlap in no other way. If there are any, only
            these are sources.
        preferred: The positions that are to be the source, of two that show the same elements.
    """
    sharing = defaultdict(list)
    for position, array in enumerate(arrays):
        if isinstance(array, ARRAYS):
            sharing[id(_memory(array))].append(position)

    def rank(region: _Region) -> tuple[Any, ...]:
        array, position = arrays[region.position], region.position
        depth = len(array._lenses) if isinstance(array, Array) else array.base is not None
        is_later = position >= len(names)
        return is_later, region.start - region.stop, not _is_dense(region), position not in preferred, depth, position

    found = {}
    for positions in sharing.values():
        for cluster in _clusters(_regions(arrays, positions)) if len(positions) > 1 else ():
            sources: list[_Region] = []
            for region in sorted(cluster, key=rank) if len(cluster) > 1 else ():
                source = next((x for x in sources if np.shares_memory(x.layout, region.layout)), None)
                if source is not None and (tie := _tie(source, region)):
                    found[region.position] = tie
                elif region.position < len(names) or not names:
                    if source is not None and names:
                        raise ValueError(
                            f"The parameters '{names[source.position]}' and '{names[region.position]}' overlap in "
                            "memory, and training would part them. Keep one dense array that holds both and take the "
                            "views in the call, or give each a .copy()."
                        )
                    sources.append(region)
    return found
