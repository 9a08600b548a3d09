"""Flat parameters: the leaves of a tree, end to end in one buffer for each dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import optree

import undertow as ut
from undertow.models import ties
from undertow.models.members import NAMESPACE
from undertow.models.sites import sites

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
        places, views: One for each parameter, in the order of their first leaves. A view of another leaf is none.
    """

    def __init__(self, tree: Any) -> None:
        paths, leaves, self._structure = optree.tree_flatten_with_path(tree, namespace=NAMESPACE)
        if not leaves:
            raise ValueError("optim: expected a tree with at least one parameter, got an empty one.")
        # Numbers become arrays here, each its own, so equal ones are not taken for tied.
        arrays = [_as_parameter(dotted(path), leaf) for path, leaf in zip(paths, leaves)]
        names: dict[int, str] = {}
        for path, array in zip(paths, arrays):
            names.setdefault(id(array), dotted(path))
        distinct = list({id(array): array for array in arrays}.values())
        tied = ties.among(distinct, list(names.values()))
        own = [array for position, array in enumerate(distinct) if position not in tied]
        self.places: list[Place] = []
        sizes: dict[np.dtype[Any], int] = {}
        for array in own:
            dtype = array.dtype.newbyteorder("=")
            self.places.append(Place(names[id(array)], dtype, sizes.setdefault(dtype, 0), array.shape))
            sizes[dtype] += array.size
        self._members = {dtype: [n for n, place in enumerate(self.places) if place.dtype == dtype] for dtype in sizes}
        self.buffers = self.joined(own)
        self.views = [place.within(self.buffers[place.dtype]) for place in self.places]

        owners: dict[int, tuple[int, ties.Tie | None]] = {id(array): (n, None) for n, array in enumerate(own)}
        owners |= {id(distinct[n]): (owners[id(distinct[tie.source])][0], tie) for n, tie in tied.items()}
        new = {key: self.views[n] if tie is None else tie.of(self.views[n]) for key, (n, tie) in owners.items()}
        if lost := [names[key] for key, view in new.items() if view is None]:
            raise ValueError(f"optim: {lost[0]!r} is a view of a parameter that is not in C order. Make that one so.")
        self._owners = [owners[id(array)] for array in arrays]
        self._leaves = [new[id(array)] for array in arrays]
        self.tree = self._structure.unflatten(self._leaves)
        self._homes = {site.name: site.value for site in sites(self.tree) if site.trains and self._shows(site.value)}

    def _shows(self, thing: Any) -> bool:
        return isinstance(thing, ut.Array) and thing.base is self.buffers.get(thing.dtype, thing)

    def _is_intact(self) -> bool:
        leaves, structure = optree.tree_flatten(self.tree, namespace=NAMESPACE)
        return structure == self._structure and all(map(operator.is_, leaves, self._leaves))

    def take_in_replacements(self) -> None:
        """Move each array that has been put in a parameter's place into the buffers, and put the view back."""
        if self._is_intact():
            return
        found = {site.name: site for site in sites(self.tree)}
        values = {}
        for name, view in self._homes.items():
            if name not in found:
                raise ValueError(f"optim: the parameter {name!r} has been removed from `params`. Make a new optimiser.")
            if (value := found[name].value) is not view:
                values[name] = ut.asarray(_as_parameter(name, value), view.dtype).copy()
                if values[name].shape != view.shape:
                    raise ValueError(
                        f"optim: the parameter {name!r} has been replaced by one of shape {values[name].shape} instead "
                        f"of {view.shape}. Make a new optimiser."
                    )
        before = {dtype: buffer.copy() for dtype, buffer in self.buffers.items()}
        for name, value in values.items():
            if self._homes[name].flags.writeable:
                self._homes[name][...] = value
        has_ties = len(self._homes) > len(self.views)
        for name, value in values.items() if has_ties else ():
            if not np.array_equal(self._homes[name], value, equal_nan=True):
                for dtype, buffer in self.buffers.items():
                    buffer[...] = before[dtype]
                raise ValueError(
                    f"optim: {name!r} and a parameter that is tied to it have been given different values."
                )
        for name in values:
            found[name].put(self._homes[name])
        if not self._is_intact():
            new = [name for name, site in found.items() if site.is_parameter and name not in self._homes]
            raise ValueError(
                f"optim: `params` has changed its structure{f', and {new[0]!r} is new' if new else ''}. Make a new "
                "optimiser to train that, or keep it in an nn.Buffer."
            )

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
        for position, (leaf, (owner, tie), parameter) in enumerate(zip(leaves, self._owners, self._leaves)):
            given = () if isinstance(leaf, int | float) else getattr(leaf, "shape", type(leaf).__name__)
            if given != parameter.shape:
                name = dotted(self._structure.paths()[position])
                raise ValueError(f"optim: expected a gradient of shape {parameter.shape} for {name!r}, got {given}.")
            part = leaf if tie is None else ut.vjp(tie.of, self.views[owner])[1](leaf)[0]
            totals[owner] = part if totals[owner] is None else totals[owner] + part
        return totals
