"""Models as trees whose leaves are their parameters.

The outermost module flattens everything below it in one go. That is how it sees that one array lies in two places, and
makes it a single leaf. All that is not a parameter rides along by reference, so the copy of a model that a transform
makes shares its buffers and generators with the original.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import optree

from undertow import Array, asarray, stop_gradient
from undertow.dtypes import is_inexact
from undertow.nn.generator import Generator

_NAMESPACE = "undertow"
_ARRAYS = (Array, np.ndarray)


class Buffer:
    """An array of a module that is saved but not trained, such as a running mean.

    Assign to `value` to change it. That works inside `grad` too, and no gradient passes through.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def value(self) -> Array:
        """The array. Assigning stores a copy that has no gradient."""
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        new, old = asarray(stop_gradient(value)), getattr(self, "_value", None)
        if old is not None and (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device):
            # A write, unlike a new array, is undone if the gradient that makes it runs out of memory.
            copy = old.copy()
            copy[...] = new
        else:
            copy = new.copy()
        self._value: Array = copy

    def __repr__(self) -> str:
        return f"Buffer({self._value!r})"


class Module:
    """The base of models and layers: set attributes in `__init__`, and compute in `__call__`.

    | An attribute, alone or in lists, tuples and dicts | Is                                               |
    |---------------------------------------------------|--------------------------------------------------|
    | A floating-point or complex array                 | A parameter: a leaf, which transforms see        |
    | A `Module`                                        | A part, whose names follow its own and a dot     |
    | A `Buffer`                                        | Saved, not trained                               |
    | Anything else                                     | A setting, neither saved nor trained             |

    An array or a part that lies in several places is tied: it is one leaf, and its gradient is the sum over its uses.

    >>> class Line(Module):
    ...     def __init__(self):
    ...         self.slope = ut.asarray([2.0])
    ...     def __call__(self, x):
    ...         return self.slope * x
    >>> print(ut.grad(lambda line: np.sum(line(3.0)))(Line()).slope)
    [3.]
    """

    # `_places` holds, for a module made from leaves, the leaf's number for each place that got one. Those places stay
    # parameters whatever a `tree_map` put there.
    __slots__ = ("__dict__", "__weakref__", "_places")
    _places: dict[str, int]
    training: bool = True

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        _register(cls)

    def __repr__(self) -> str:
        count = sum(np.size(parameter) for parameter in self.named_parameters().values())
        return f"<{type(self).__name__} of {count:,} parameters>"

    def named_parameters(self) -> dict[str, Any]:
        """The leaves, in order, by dotted name. A tied parameter has the first of its names."""
        layout = _Layout(self)
        return {name: leaf for name, leaf in zip(layout.names, layout.take_leaves()) if leaf is not None}

    def named_generators(self) -> dict[str, Generator]:
        """The generators that the model draws from, each under the first of its names."""
        firsts = {id(member): (name, member) for name, member in reversed(list(_walk(self)))}
        return {name: member for name, member in reversed(firsts.values()) if isinstance(member, Generator)}

    def state_dict(self) -> dict[str, Any]:
        """The parameters and the values of the buffers, not copied. What is tied comes under each of its names."""
        return {name: held.value if isinstance(held, Buffer) else held for name, held in _saved(self).items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Write `state` into the parameters and buffers, in their own dtypes. One name is enough for what is tied.

        An error names every entry that is missing, unexpected or misshapen, and leaves the model as it was.
        """
        saved, current = _saved(self), self.state_dict()
        faults = [f"'{name}' is unexpected" for name in state if name not in saved]
        sources: dict[int, str] = {}
        for name in filter(saved.__contains__, state):
            given, first = _as_array(state[name]), sources.setdefault(id(saved[name]), name)
            if given.shape != current[name].shape:
                faults.append(f"'{name}' has the shape {given.shape} instead of {current[name].shape}")
            elif not np.can_cast(given.dtype, current[name].dtype, "same_kind"):
                faults.append(f"'{name}' has the dtype {given.dtype}, which does not fit in {current[name].dtype}")
            elif state[first] is not state[name] and not np.array_equal(state[first], given, equal_nan=True):
                faults.append(f"'{name}' differs from '{first}', to which it is tied")
        faults += [f"'{name}' is missing" for name, held in saved.items() if id(held) not in sources]
        if faults:
            raise ValueError(f"{type(self).__name__}.load_state_dict: {'; '.join(faults)}. Nothing was loaded.")
        # Entries may be this model's own arrays under other names, so all are read before any is written.
        own = set(map(id, current.values()))
        values = {name: state[name].copy() if id(state[name]) in own else state[name] for name in sources.values()}
        for name, value in values.items():
            current[name][...] = value

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every part. Dropout and batch norm follow it."""
        self.training = mode
        for module in [member for _, member in _walk(self) if isinstance(member, Module)]:
            module.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)


def _as_array(value: Any) -> Any:
    return value if isinstance(value, _ARRAYS) else np.asarray(value)


def _is_parameter(value: Any) -> bool:
    """An ndarray of bfloat16 is frozen data, as in published weights that are widened on use."""
    return isinstance(value, _ARRAYS) and (
        is_inexact(value.dtype) if isinstance(value, Array) else value.dtype.kind in "fc"
    )


def _opened(value: Any) -> tuple[Sequence[Any], Sequence[Any], Callable[[list[Any]], Any]] | None:
    """The keys and items of a container, and what makes another like it. None for anything else."""
    kind = type(value)
    if kind is list or kind is tuple:
        return range(len(value)), value, kind
    if kind is dict:
        keys = list(value)
        return keys, list(value.values()), lambda items: dict(zip(keys, items))
    if optree.tree_is_leaf(value, none_is_leaf=True, namespace=_NAMESPACE):
        return None
    items, metadata, entries, unflatten = optree.tree_flatten_one_level(value, namespace=_NAMESPACE)
    return getattr(value, "_fields", entries), items, lambda items: unflatten(metadata, items)


def _walk(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """All that lies below `value`, by dotted name."""
    opened = (vars(value), vars(value).values()) if isinstance(value, Module) else _opened(value)
    for key, member in zip(opened[0], opened[1]) if opened else ():
        yield f"{prefix}{key}", member
        yield from _walk(member, f"{prefix}{key}.")


def _saved(module: Module) -> dict[str, Any]:
    layout = _Layout(module)
    leaves = set(map(id, layout.take_leaves())) - {id(None)}
    return {name: member for name, member in _walk(module) if id(member) in leaves or isinstance(member, Buffer)}


class _Leaf(NamedTuple):
    number: int


class _Container(NamedTuple):
    make: Callable[[list[Any]], Any]
    items: list[Any]


class _Part(NamedTuple):
    kind: type[Module]
    attributes: dict[str, Any]
    places: dict[str, int]


_PLANS = (_Leaf, _Container, _Part)


class _Layout:
    """How to make a module again from leaves. Two are equal if they put the same leaves under the same names."""

    def __init__(self, module: Module) -> None:
        self.names: list[str] = []
        self._leaves: list[Any] = []
        self._numbers: dict[tuple[int, int | None], int] = {}
        self._parts: dict[int, _Part | None] = {}
        self._plan = self._part(module, "")
        self._key = tuple(self.names), tuple(tuple(part.places.items()) for part in self._parts.values() if part)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Layout) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return ", ".join(self.names)

    def take_leaves(self) -> list[Any]:
        """The leaves, which the layout must not keep alive."""
        leaves, self._leaves = self._leaves, []
        return leaves

    def _part(self, module: Module, prefix: str) -> _Part:
        if id(module) in self._parts:
            if (seen := self._parts[id(module)]) is None:
                raise ValueError(f"Module: '{prefix[:-1]}' refers to a module that contains it. Pass that in the call.")
            return seen
        self._parts[id(module)] = None
        part, known = _Part(type(module), {}, {}), getattr(module, "_places", {})
        for name, value in vars(module).items():
            part.attributes[name] = self._planned(value, prefix, name, known, part.places)
        self._parts[id(module)] = part
        return part

    def _planned(self, value: Any, prefix: str, place: str, known: dict[str, int], places: dict[str, int]) -> Any:
        if place in known or _is_parameter(value):
            # Equal numbers are often one object by chance, so they are tied only if they came from one leaf.
            identity = id(value), None if isinstance(value, _ARRAYS) else known[place]
            number = places[place] = self._numbers.setdefault(identity, len(self._leaves))
            if number == len(self._leaves):
                self._leaves.append(value)
                self.names.append(prefix + place)
            return _Leaf(number)
        if isinstance(value, Module):
            return self._part(value, f"{prefix}{place}.")
        if (opened := _opened(value)) is None:
            return value
        items = [self._planned(item, prefix, f"{place}.{key}", known, places) for key, item in zip(*opened[:2])]
        return _Container(opened[2], items) if any(type(item) in _PLANS for item in items) else value

    def rebuilt(self, leaves: Any) -> Any:
        return _built(self._plan, list(leaves), {})


def _built(plan: Any, leaves: list[Any], made: dict[int, Module]) -> Any:
    kind = type(plan)
    if kind is _Leaf:
        return leaves[plan.number]
    if kind is _Container:
        return plan.make([_built(item, leaves, made) for item in plan.items])
    if kind is not _Part:
        return plan
    if id(plan) not in made:
        module = made[id(plan)] = object.__new__(plan.kind)
        vars(module).update({name: _built(value, leaves, made) for name, value in plan.attributes.items()})
        object.__setattr__(module, "_places", plan.places)
    return made[id(plan)]


def _flatten(module: Any) -> tuple[list[Any], _Layout, list[str]]:
    layout = _Layout(module)
    return layout.take_leaves(), layout, layout.names


def _register(kind: type[Any]) -> None:
    optree.register_pytree_node(kind, _flatten, _Layout.rebuilt, namespace=_NAMESPACE)  # type: ignore[arg-type]


_register(Module)
