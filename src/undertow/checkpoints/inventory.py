"""Everything in a tree that a checkpoint holds, by name, with how to get it and how to put it back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np
import optree

import undertow as ut
from undertow import nn
from undertow.checkpoints.generators import is_generator
from undertow.models import settings, ties
from undertow.models.members import NAMESPACE, Model
from undertow.models.sites import Site, sites
from undertow.optim import Optimiser
from undertow.optim.flat import Place, dotted


@dataclass(eq=False)
class Tensor:
    """An array under all of its names. With a `place`, it is that part of the flat buffer `array`.

    Attributes:
        since: The first version of the format that holds it.
        is_weight: Published weights must have it too.
        view: The array as the tree has it. None for an optimiser's state.
    """

    array: Any
    place: Place | None = None
    names: list[str] = field(default_factory=list)
    since: int = 2
    is_weight: bool = False
    view: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.place.shape if self.place else self.array.shape

    def snapshot(self) -> np.ndarray:
        whole = np.asarray(self.array, copy=False if isinstance(self.array, ut.Array) else None)
        return self.place.within(whole) if self.place else whole


@dataclass(eq=False)
class Stream:
    """A generator under all of its names. The other attributes are as for a `Tensor`."""

    generator: Any
    names: list[str] = field(default_factory=list)
    since: int = 2
    is_weight: bool = False


def _is_whole(thing: Any) -> bool:
    return isinstance(thing, nn.Module)


def _members(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    paths, leaves, _ = optree.tree_flatten_with_path(tree, _is_whole, namespace=NAMESPACE)
    return (((*path, *further), leaf) for further, leaf in zip(paths, leaves))


class Inventory:
    """
    Attributes:
        optimisers: By the name of its learning rate, each with the tensor of its count of steps.
        sites: By name, all that the modules hold.
        settings: Those of the sites that are plain data.
    """

    def __init__(self, tree: Any, prefix: str = "") -> None:
        self.optimisers: dict[str, tuple[Optimiser, Tensor]] = {}
        self.sites: dict[str, Site] = {}
        self.settings: dict[str, Site] = {}
        self._tensors: dict[Any, Tensor] = {}
        self._streams: dict[int, Stream] = {}
        self._names: set[str] = set()
        self._due: list[tuple[Optimiser, tuple[Any, ...], int]] = []
        self._add(tree, (prefix,) if prefix else (), 1)
        # Optimisers come last, so that a parameter is stored under the model's name for it.
        for optimiser, path, since in self._due:
            self._add_optimiser(optimiser, path, since)
        self.tensors = list(self._tensors.values())
        self.streams = list(self._streams.values())

    def _add(self, tree: Any, path: tuple[Any, ...], since: int) -> None:
        for at, member in _members(tree, path):
            if isinstance(member, Optimiser):
                member._flat.take_in_replacements()
                self._due.append((member, at, since))
            elif isinstance(member, nn.Module):
                for site in sites(member, dotted(at)):
                    self._add_site(site, since)
            elif is_generator(member):
                self._add_stream(member, at, since, True)
            elif is_dataclass(member) and not isinstance(member, type):
                self._add({each.name: getattr(member, each.name) for each in fields(member)}, at, since)
            else:
                self._add_array(member, at, since, True)

    def _add_site(self, site: Site, since: int) -> None:
        thing, path, since = site.value, (site.name,), since if site.is_direct else 2
        self.sites[site.name] = site
        if isinstance(thing, nn.Buffer):
            self._add_array(thing.value, path, since, True)
        elif site.is_parameter:
            if thing is not None:
                self._add_array(thing, path, since, True)
        elif is_generator(thing):
            self._add_stream(thing, path, since if isinstance(thing, nn.Generator) else 2, False)
        elif isinstance(thing, Optimiser):
            if not any(thing is other for other, _, _ in self._due):  # it may be the optimiser of this very module
                thing._flat.take_in_replacements()
                self._due.append((thing, path, 2))
        elif site.is_setting and not (site.key == "training" and isinstance(site.parent and site.parent.value, Model)):
            self.settings[site.name] = site
            for name, array in settings.tensors_in(site).items():
                self._add_array(array, (name,), 2, False)

    def _name(self, path: tuple[Any, ...]) -> str:
        name = dotted(path)
        if name in self._names:
            raise ValueError(f"checkpoints: two things in the tree have the name '{name}'. Rename one.")
        self._names.add(name)
        return name

    def _add_array(self, array: Any, path: tuple[Any, ...], since: int, is_weight: bool) -> Tensor:
        if not settings.is_tensor(array):
            came = f"an array of {array.dtype}" if isinstance(array, ut.Array | np.ndarray) else type(array).__name__
            raise TypeError(
                f"checkpoints: expected arrays, modules, optimisers and generators, but '{dotted(path)}' is {came}. "
                "Pass plain values in `info`, and arrays as booleans, integers, floats of up to 64 bits or complex64."
            )
        tensor = self._tensors.setdefault(id(array), Tensor(array, view=array))
        self._enter(tensor, path, since, is_weight)
        return tensor

    def _add_stream(self, generator: Any, path: tuple[Any, ...], since: int, is_weight: bool) -> None:
        self._enter(self._streams.setdefault(id(generator), Stream(generator)), path, since, is_weight)

    def _enter(self, entry: Tensor | Stream, path: tuple[Any, ...], since: int, is_weight: bool) -> None:
        entry.names.append(self._name(path))
        entry.since, entry.is_weight = min(entry.since, since), entry.is_weight or is_weight

    def _add_optimiser(self, optimiser: Optimiser, path: tuple[Any, ...], since: int) -> None:
        flat = optimiser._flat
        self._add(optimiser.params, (*path, "params"), since)
        for place, view in zip(flat.places, flat.views):
            parameter = self._tensors[id(view)]
            parameter.array, parameter.place = flat.buffers[place.dtype], place
            for kind, buffers in optimiser._state.items():
                tensor = self._tensors.setdefault((id(view), kind), Tensor(buffers[place.dtype], place))
                name = (*path, kind, place.name) if place.name else (*path, kind)
                self._enter(tensor, name, max(since, parameter.since), True)
        steps = self._add_array(np.array(optimiser.steps, np.int64), (*path, "steps"), since, True)
        self.optimisers[dotted((*path, "lr"))] = optimiser, steps

    def views(self) -> dict[Tensor, tuple[Tensor, ties.Tie]]:
        """Each tensor that is a view of another, with that one."""
        tensors = self.tensors
        found = ties.among([tensor.view for tensor in tensors])
        return {tensors[n]: (tensors[tie.source], tie) for n, tie in found.items() if tensors[n].place is None}

    def assign(self, values: dict[Tensor, np.ndarray]) -> None:
        """Write these values, which are used up. A flat buffer is written in one go."""
        buffers: dict[int, tuple[ut.Array, np.ndarray]] = {}
        partly = {id(tensor.array) for tensor in self.tensors if tensor not in values}
        for tensor in list(values):
            if tensor.place is None:
                value = values.pop(tensor)
                if tensor.array.flags.writeable:  # if not, it has this value already
                    tensor.array[...] = value
                continue
            if (key := id(tensor.array)) not in buffers:
                whole = np.array(tensor.array) if key in partly else np.empty(tensor.array.shape, tensor.array.dtype)
                buffers[key] = tensor.array, whole
            tensor.place.within(buffers[key][1])[...] = values.pop(tensor)
        while buffers:
            buffer, new = buffers.popitem()[1]
            buffer[...] = new
        for optimiser, steps in self.optimisers.values():
            optimiser.steps, optimiser._accumulated = int(steps.array), None
