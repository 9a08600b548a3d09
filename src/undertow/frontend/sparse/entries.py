"""The algebra of a sparse array as a list of positions and values. The positions never depend on the values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from undertow.arrays.array import apply, as_array, wrap
from undertow.arrays.ops import promoted
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.primitives.indexing import gather, scatter_add
from undertow.primitives.reductions import reduce_sum
from undertow.primitives.views import broadcasted, full, reshaped
from undertow.recording import borrowing

Shape = tuple[int, ...]
Coordinates = tuple[np.ndarray, ...]


def _recorded(index: np.ndarray) -> Any:
    """An index that is in range, and that nothing will write to."""
    return wrap(borrowing.adopt(index.astype(np.int64, copy=False)))


def taken(values: Any, index: np.ndarray) -> Any:
    return apply(gather, values, _recorded(index))


def _totals(count: int, values: Var, index: Var) -> Var:
    return scatter_add(full((count, *values.shape[1:]), 0, values.dtype), values, index)


def totals(values: Any, index: np.ndarray, count: int) -> Any:
    return apply((_totals, count), values, _recorded(index))


def _product(height: int, values: Var, rows: Var, columns: Var, x: Var) -> Var:
    values, x = promoted(values, x)
    return _totals(height, reshaped(values, values.shape + (1,) * (x.ndim - 1)) * gather(x, columns), rows)


def _undefined_in(values: Var, sources: Var, weights: Var) -> Var:
    """`values`, with a derivative of NaN wherever one of `sources` has any but 0."""
    total = reduce_sum(sources * e.cast(weights, sources.dtype), axes=(0,))
    return values + e.scale(broadcasted(total - e.stop_gradient(total), values.shape), np.nan)


def _scaled(values: Var, factors: Var) -> Var:
    return e.scale(*promoted(values, factors))


def flat(coordinates: Coordinates, shape: Shape) -> np.ndarray:
    """Positions in C order."""
    if math.prod(shape) >= 1 << 63:
        raise ValueError(f"A differentiated sparse array has fewer than 2**63 elements, got the shape {shape}.")
    found = coordinates[0].astype(np.int64, copy=False)
    for index, length in zip(coordinates[1:], shape[1:]):
        found = found * length + index
    return found


class Entries:
    """It is never changed. Values at the same position add up.

    Attributes:
        coordinates: For each axis, an ndarray of indices that are in range.
        values: A vector that the program has no reference to.
    """

    def __init__(self, shape: Sequence[int], coordinates: Sequence[np.ndarray], values: Any) -> None:
        self.shape: Shape = tuple(map(int, shape))
        self.coordinates: Coordinates = tuple(index.astype(np.int64, copy=False) for index in coordinates)
        self.values: Any = wrap(as_array(values)._value)

    @staticmethod
    def of_dense(array: Any) -> Entries:
        """Any element of an `Array` may have a derivative. Of a constant, only those that are not 0 count."""
        if isinstance(array, np.ndarray):
            coordinates = array.nonzero()
            return Entries(array.shape, coordinates, array[coordinates])
        return Entries(array.shape, tuple(np.indices(array.shape).reshape(array.ndim, -1)), array.reshape(-1))

    @staticmethod
    def joined(shape: Shape, parts: Sequence[Entries]) -> Entries:
        """The sum of some entries."""
        coordinates = list(map(np.concatenate, zip(*(part.coordinates for part in parts))))
        return Entries(shape, coordinates, np.concatenate([part.values for part in parts]))

    def __len__(self) -> int:
        return len(self.coordinates[0])

    @cached_property
    def positions(self) -> np.ndarray:
        return flat(self.coordinates, self.shape)

    def with_values(self, values: Any) -> Entries:
        return Entries(self.shape, self.coordinates, values)

    def chosen(self, index: np.ndarray) -> Entries:
        index = np.flatnonzero(index) if index.dtype == bool else index
        return Entries(self.shape, [axis[index] for axis in self.coordinates], taken(self.values, index))

    def part(self, lines: Sequence[np.ndarray]) -> Entries:
        """The crossings of some distinct indices along each axis."""
        coordinates = []
        for index, kept, length in zip(self.coordinates, lines, self.shape):
            renumbered = np.full(length, -1)
            renumbered[kept] = np.arange(len(kept))
            coordinates.append(renumbered[index])
        return Entries(list(map(len, lines)), coordinates, self.values).chosen(np.min(coordinates, axis=0) >= 0)

    def transposed(self, axes: Sequence[int] | None = None) -> Entries:
        axes = range(len(self.shape))[::-1] if axes is None else axes
        return Entries([self.shape[axis] for axis in axes], [self.coordinates[axis] for axis in axes], self.values)

    def reshaped(self, shape: Shape) -> Entries:
        return self if shape == self.shape else Entries(shape, np.unravel_index(self.positions, shape), self.values)

    def with_axes(self, count: int) -> Entries:
        """With leading axes of length 1, up to this many."""
        return self.reshaped((1,) * (count - len(self.shape)) + self.shape)

    def moved(self, corner: Shape, shape: Shape) -> Entries:
        return Entries(shape, [index + start for index, start in zip(self.coordinates, corner)], self.values)

    def broadcast(self, shape: Shape) -> Entries:
        own = self.with_axes(len(shape))
        repeats = tuple(wanted if length != wanted else 1 for length, wanted in zip(own.shape, shape))
        return own if own.shape == shape else Entries.of_dense(np.ones(repeats, bool)).kron(own)

    @cached_property
    def _summed(self) -> Entries | None:
        positions = self.positions
        if (positions[1:] > positions[:-1]).all():
            return None
        order = np.argsort(positions, kind="stable")  # the fastest for long runs that are in order already
        ordered = positions[order]
        is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
        places, firsts = np.empty_like(order), order[is_first]
        places[order] = np.cumsum(is_first) - 1
        coordinates = [index[firsts] for index in self.coordinates]
        return Entries(self.shape, coordinates, totals(self.values, places, len(firsts)))

    def summed(self) -> Entries:
        """With each position once, in C order."""
        return self if self._summed is None else self._summed

    def _find(self, coordinates: Coordinates) -> tuple[np.ndarray, np.ndarray]:
        """Which of some positions have an entry, and the index of each such entry among the summed ones."""
        own, wanted = self.summed().positions, flat(coordinates, self.shape)
        index = np.searchsorted(own, wanted)
        found = np.flatnonzero(np.append(own, -1)[index] == wanted)
        return found, index[found]

    def at(self, coordinates: Coordinates) -> Any:
        """The elements at some positions."""
        found, index = self._find(coordinates)
        return totals(taken(self.summed().values, index), found, len(coordinates[0]))

    def as_listed(self, coordinates: Coordinates, numbers: np.ndarray) -> tuple[Any, bool]:
        """The values that SciPy lists as `numbers`, and whether that list leaves out any entry.

        If an entry that is left out moved, the list would grow. So it has no derivative then, and gets NaN. The same
        goes for a position that is listed twice, unless the list is that of these very entries.
        """
        if len(self) == len(numbers) and all(map(np.array_equal, self.coordinates, coordinates)):
            return self.values, False
        own, (found, index) = self.summed(), self._find(coordinates)
        is_listed = np.bincount(index, minlength=len(own)) == 1
        found, index = found[is_listed[index]], index[is_listed[index]]
        values = taken(own.values, index)
        if len(found) < len(numbers):
            values, part = as_array(numbers).copy(), values
            values[found] = part
        if is_listed.all():
            return values, False
        missing = taken(own.values, np.flatnonzero(~is_listed))
        # Unequal weights keep the derivatives of two entries from cancelling.
        return apply(_undefined_in, values, missing, np.random.default_rng(0).uniform(1, 2, len(missing))), True

    def split(self, coordinates: Coordinates) -> tuple[Entries, Entries]:
        """Those at some positions, and the others."""
        own = self.summed()
        is_among = np.bincount(self._find(coordinates)[1], minlength=len(own)) > 0
        return own.chosen(is_among), own.chosen(~is_among)

    def scaled(self, factors: Any) -> Entries:
        """For entries that SciPy has dropped. They stay 0 whatever the factors, which apply to their derivatives."""
        zeros = self.values - apply(e.stop_gradient, self.values)
        return self.with_values(apply(_scaled, zeros, factors))

    def dense(self) -> Any:
        return totals(self.values, self.positions, math.prod(self.shape)).reshape(self.shape)

    def lanes(self, axes: Sequence[int]) -> tuple[np.ndarray, int]:
        """For a reduction over some axes, the element of the result that each entry goes to, and how many there are."""
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        shape = tuple(self.shape[axis] for axis in kept)
        index = flat(tuple(self.coordinates[axis] for axis in kept), shape) if kept else np.zeros(len(self), np.int64)
        return index, math.prod(shape)

    def times(self, x: Any) -> Any:
        """The product of a matrix with the first axis of a dense array."""
        return apply((_product, self.shape[0]), self.values, *map(_recorded, self.coordinates), x)

    def product(self, other: Entries) -> Entries:
        """The product of two matrices."""
        left, right = self.summed(), other.summed()
        (height, inner), width = left.shape, right.shape[1]
        starts = np.searchsorted(right.coordinates[0], left.coordinates[1])
        counts = np.searchsorted(right.coordinates[0], left.coordinates[1], "right") - starts
        # Operands that were made from dense arrays have more pairs of entries than dense matrices have elements.
        if counts.sum() > 4 * (height * inner + inner * width + height * width):
            return Entries.of_dense(left.dense() @ right.dense())
        first = np.repeat(np.arange(len(left)), counts)
        second = np.arange(len(first)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        coordinates = left.coordinates[0][first], right.coordinates[1][second]
        return Entries((height, width), coordinates, taken(left.values, first) * taken(right.values, second)).summed()

    def kron(self, other: Entries) -> Entries:
        count = max(len(self.shape), len(other.shape))
        left, right = self.with_axes(count), other.with_axes(count)
        coordinates = [
            np.add.outer(outer * length, inner).reshape(-1)
            for outer, inner, length in zip(left.coordinates, right.coordinates, right.shape)
        ]
        shape = [m * n for m, n in zip(left.shape, right.shape)]
        return Entries(shape, coordinates, (left.values[:, None] * right.values).reshape(-1))

    def multiplied(self, other: Entries) -> Entries:
        """The product, element by element, with an array that broadcasts to this one's shape."""
        other = other.with_axes(len(self.shape))
        found, index = other._find(tuple(i % length for i, length in zip(self.coordinates, other.shape)))
        shared = self.chosen(found)
        return shared.with_values(shared.values * taken(other.summed().values, index))
