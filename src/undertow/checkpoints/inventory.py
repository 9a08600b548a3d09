"""Everything in a tree that a checkpoint holds, by name, with how to get it and how to put it back."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optree

import undertow as ut
from undertow import nn
from undertow.dtypes import is_bfloat16
from undertow.optim import Optimiser
from undertow.optim.flat import NAMESPACE, Place, dotted

_GENERATORS = (nn.Generator, np.random.Generator, np.random.RandomState, random.Random)
_STORABLE = "?" + np.typecodes["AllInteger"] + "efdF"


def state_of(generator: Any) -> dict[str, Any]:
    if isinstance(generator, nn.Generator):
        return {"kind": "undertow", "state": generator.state_dict()}
    if isinstance(generator, np.random.Generator):
        return {"kind": "numpy", "state": generator.bit_generator.state}
    if isinstance(generator, np.random.RandomState):
        return {"kind": "numpy.RandomState", "state": generator.get_state(legacy=False)}
    return {"kind": "python", "state": generator.getstate()}


def restore(generator: Any, saved: dict[str, Any]) -> None:
    if saved["kind"] != (kind := state_of(generator)["kind"]):
        raise ValueError(f"its kind is '{saved['kind']}' instead of '{kind}'")
    if isinstance(generator, nn.Generator):
        generator.load_state_dict(saved["state"])
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = saved["state"]
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(saved["state"])
    else:
        version, words, spare = saved["state"]
        generator.setstate((version, tuple(words), spare))


@dataclass(eq=False)
class Tensor:
    """An array under all of its names. With a `place`, it is that part of the flat buffer `array`."""

    array: Any
    place: Place | None = None
    names: list[str] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.place.shape if self.place else self.array.shape

    def snapshot(self) -> np.ndarray:
        whole = np.asarray(self.array, copy=False if isinstance(self.array, ut.Array) else None)
        return self.place.within(whole) if self.place else whole


@dataclass(eq=False)
class Stream:
    """A generator under all of its names. A file of published weights does not have those that only modules hold."""

    generator: Any
    names: list[str] = field(default_factory=list)
    is_optional: bool = True


def _is_whole(thing: Any) -> bool:
    return isinstance(thing, nn.Module)


def _members(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    paths, leaves, _ = optree.tree_flatten_with_path(tree, _is_whole, namespace=NAMESPACE)
    return (((*path, *further), leaf) for further, leaf in zip(paths, leaves))


class Inventory:
    def __init__(self, tree: Any, prefix: str = "") -> None:
        self.optimisers: list[tuple[Optimiser, Tensor]] = []
        self._tensors: dict[Any, Tensor] = {}
        self._streams: dict[int, Stream] = {}
        self._names: set[str] = set()
        self._add(tree, (prefix,) if prefix else ())
        self.tensors = list(self._tensors.values())
        self.streams = list(self._streams.values())

    def _add(self, tree: Any, path: tuple[Any, ...]) -> None:
        # Optimisers come last, so that a parameter is stored under the model's name for it.
        for at, member in sorted(_members(tree, path), key=lambda pair: isinstance(pair[1], Optimiser)):
            if isinstance(member, Optimiser):
                self._add_optimiser(member, at)
            elif isinstance(member, nn.Module):
                for name, array in member.state_dict().items():
                    self._add_array(array, (*at, name))
                for name, generator in member.named_generators().items():
                    self._add_stream(generator, (*at, name))
            elif isinstance(member, _GENERATORS):
                self._add_stream(member, at).is_optional = False
            else:
                self._add_array(member, at)

    def _name(self, path: tuple[Any, ...]) -> str:
        name = dotted(path)
        if name in self._names:
            raise ValueError(f"checkpoints: two things in the tree have the name '{name}'. Rename one.")
        self._names.add(name)
        return name

    def _add_array(self, array: Any, path: tuple[Any, ...]) -> Tensor:
        is_array = isinstance(array, ut.Array | np.ndarray)
        if not is_array or not (array.dtype.char in _STORABLE or is_bfloat16(array.dtype)):
            raise TypeError(
                f"checkpoints: expected arrays, modules, optimisers and generators, but '{dotted(path)}' is "
                f"{f'an array of {array.dtype}' if is_array else type(array).__name__}. Pass plain values in `info`, "
                "and arrays as booleans, integers, floats of up to 64 bits or complex64."
            )
        tensor = self._tensors.setdefault(id(array), Tensor(array))
        tensor.names.append(self._name(path))
        return tensor

    def _add_stream(self, generator: Any, path: tuple[Any, ...]) -> Stream:
        stream = self._streams.setdefault(id(generator), Stream(generator))
        stream.names.append(self._name(path))
        return stream

    def _add_optimiser(self, optimiser: Optimiser, path: tuple[Any, ...]) -> None:
        flat = optimiser._flat
        self._add(optimiser.params, (*path, "params"))
        for place, view in zip(flat.places, flat.views):
            if id(view) not in self._tensors:
                raise ValueError(
                    f"checkpoints: the parameter '{place.name}' was replaced after its optimiser was made, and is no "
                    "longer trained. Change a parameter in place, with parameter[...] = value."
                )
            parameter = self._tensors[id(view)]
            parameter.array, parameter.place = flat.buffers[place.dtype], place
            for kind, buffers in optimiser._state.items():
                tensor = self._tensors.setdefault((id(view), kind), Tensor(buffers[place.dtype], place))
                tensor.names.append(self._name((*path, kind, place.name) if place.name else (*path, kind)))
        self.optimisers.append((optimiser, self._add_array(np.array(optimiser.steps, np.int64), (*path, "steps"))))

    def assign(self, values: dict[Tensor, np.ndarray]) -> None:
        """Write a value, which is used up, into every tensor. A flat buffer is written in one go."""
        buffers: dict[int, tuple[ut.Array, np.ndarray]] = {}
        for tensor in self.tensors:
            if tensor.place is None:
                tensor.array[...] = values.pop(tensor)
                continue
            if id(tensor.array) not in buffers:
                buffers[id(tensor.array)] = tensor.array, np.empty(tensor.array.shape, tensor.array.dtype)
            tensor.place.within(buffers[id(tensor.array)][1])[...] = values.pop(tensor)
        while buffers:
            buffer, new = buffers.popitem()[1]
            buffer[...] = new
        for optimiser, steps in self.optimisers:
            optimiser.steps, optimiser._accumulated = int(steps.array), None
