"""Flat parameters: the leaves of a tree, end to end in one buffer for each dtype."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import optree

import undertow as ut

NAMESPACE = "undertow"

Buffers: TypeAlias = dict[np.dtype[Any], ut.Array]


class Place(NamedTuple):
    """Where a parameter lies. `name` is the path of its first leaf, and `offset` counts elements."""

    name: str
    dtype: np.dtype[Any]
    offset: int
    shape: tuple[int, ...]

    def within(self, buffer: Any) -> Any:
        return buffer[self.offset : self.offset + math.prod(self.shape)].reshape(self.shape)


def dotted(path: Iterable[Any]) -> str:
    return ".".join(map(str, path))


def _as_parameter(name: str, leaf: Any) -> Any:
    array = np.asarray(leaf) if isinstance(leaf, float | np.generic) else leaf
    is_array = isinstance(array, ut.Array | np.ndarray)
    if not is_array or array.dtype.kind != "f":
        came = f"an array of {array.dtype}" if is_array else type(leaf).__name__
        raise TypeError(
            f"optim: expected real floating-point parameters, but {name!r} is {came}. Convert it with "
            "np.asarray(x, np.float32), or keep it out of the tree."
        )
    return array


class FlatTree:
    """A copy of a tree whose leaves are views of `buffers`. An array that is several leaves is stored once.

    Attributes:
        places, views: One for each parameter, in the order of their first leaves.
    """

    def __init__(self, tree: Any) -> None:
        paths, leaves, self._structure = optree.tree_flatten_with_path(tree, namespace=NAMESPACE)
        if not leaves:
            raise ValueError("optim: expected a tree with at least one parameter, got an empty one.")
        # Numbers become arrays here, each its own, so equal ones are not taken for tied.
        arrays = [_as_parameter(dotted(path), leaf) for path, leaf in zip(paths, leaves)]
        self.places: list[Place] = []
        self._owners: list[int] = []
        numbers: dict[int, int] = {}
        sizes: dict[np.dtype[Any], int] = {}
        for path, array in zip(paths, arrays):
            if id(array) not in numbers:
                numbers[id(array)] = len(self.places)
                dtype = array.dtype.newbyteorder("=")
                self.places.append(Place(dotted(path), dtype, sizes.setdefault(dtype, 0), array.shape))
                sizes[dtype] += array.size
            self._owners.append(numbers[id(array)])
        self._shapes = [array.shape for array in arrays]
        self._members = {dtype: [n for n, place in enumerate(self.places) if place.dtype == dtype] for dtype in sizes}
        self.buffers = self.joined(list({id(array): array for array in arrays}.values()))
        self.views = [place.within(self.buffers[place.dtype]) for place in self.places]
        self.tree = self._structure.unflatten(self.views[owner] for owner in self._owners)

    def joined(self, parts: list[Any]) -> Buffers:
        """An array for each parameter, laid out like the parameters."""
        return {
            dtype: ut.asarray(np.concatenate([parts[number] for number in members], axis=None, dtype=dtype))
            for dtype, members in self._members.items()
        }

    def zeros(self) -> Buffers:
        # Two `zeros` of one shape may share their memory, which the first step could then not overwrite.
        return {dtype: ut.numpy.full_like(buffer, 0.0) for dtype, buffer in self.buffers.items()}

    def matched(self, gradients: Any) -> list[Any]:
        """The gradient of each parameter, from a tree of them. Those of tied leaves are summed."""
        try:
            leaves = self._structure.flatten_up_to(gradients)
        except ValueError as error:
            raise ValueError(f"optim: the gradients must have the structure of the parameters. {error}") from None
        totals: list[Any] = [None] * len(self.places)
        for position, (leaf, owner, shape) in enumerate(zip(leaves, self._owners, self._shapes)):
            given = () if isinstance(leaf, int | float) else getattr(leaf, "shape", type(leaf).__name__)
            if given != shape:
                name = dotted(self._structure.paths()[position])
                raise ValueError(f"optim: expected a gradient of shape {shape} for {name!r}, got {given}.")
            totals[owner] = leaf if totals[owner] is None else totals[owner] + leaf
        return totals
