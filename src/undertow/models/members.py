"""What each kind of object holds, how to change that, and how to make another like it."""

from __future__ import annotations

import copy
import dataclasses
import sys
import weakref
from collections import deque
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import optree

from undertow.arrays.array import Array
from undertow.dtypes import is_inexact
from undertow.recording.callsites import installed_folders

NAMESPACE = "undertow"
ARRAYS = (Array, np.ndarray)
ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})

Members: TypeAlias = dict[Any, Any]

# A wrapper adds nothing to a name, so a layer's parameters keep theirs inside `ut.checkpoint`.
_UNNAMED = frozenset({"__wrapped__", "__self__", "cell_contents"})
_FUNCTION_PARTS = ("__defaults__", "__kwdefaults__", "__dict__")
# The objects of other installed packages are not looked into: a logger or a figure can reach the whole process.
_PACKAGES_WITH_MODELS: set[str] = set()


class Model:
    """The base of `nn.Module`. Each of these slots may be unset.

    Attributes:
        _places: For a model made from leaves, the leaf's number for each place that got one. Those places stay
            parameters whatever a `tree_map` put there.
        _state_attributes: Those that got their arrays under a transform, and so hold no parameters. For each, whether
            it was computed from the parameters. A model shares this with its copies, as it does the lists so named.
        _enclosing_models: For a copy of a part, the larger models that its functions refer to.
        _first_settings: Each place that holds plain values, with a digest of the first that it was given.
    """

    __slots__ = ("__dict__", "__weakref__", "_enclosing_models", "_first_settings", "_places", "_state_attributes")
    _places: dict[str, int]
    _state_attributes: dict[str, bool]
    _enclosing_models: tuple[Model, ...]
    _first_settings: frozenset[tuple[str, str]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if (package := cls.__module__.partition(".")[0]) not in ("undertow", *_PACKAGES_WITH_MODELS):
            _PACKAGES_WITH_MODELS.add(package)
            _of_class.cache_clear()


def state_attributes(model: Model) -> dict[str, bool]:
    if not hasattr(model, "_state_attributes"):
        object.__setattr__(model, "_state_attributes", {})
    return model._state_attributes


class Role(Enum):
    MODEL = auto()
    CONTAINER = auto()  # a list, tuple, dict or other node of a tree
    RECORD = auto()  # a dataclass or a namespace
    OBJECT = auto()
    CODE = auto()  # a function, or a part of one
    SEALED = auto()  # it cannot be made again


OWNING = (Role.CONTAINER, Role.RECORD)


class Kind(NamedTuple):
    """
    Attributes:
        maker: Gives a function that makes another such object, and keeps none of the members alive. With `assign` it
            takes nothing and makes an empty one. Otherwise it takes the members.
        assign: Replaces all the members. None if they are fixed.
    """

    role: Role
    members: Callable[[Any], Members]
    maker: Callable[[Any], Callable[..., Any]]
    assign: Callable[[Any, Members], None] | None = None


def is_parameter(thing: Any) -> bool:
    """An ndarray of bfloat16 is frozen data, as in published weights that are widened on use."""
    if isinstance(thing, Array):
        return is_inexact(thing.dtype)
    return isinstance(thing, np.ndarray) and thing.dtype.kind in "fc"


def joined(name: str, key: Any) -> str:
    return name if key in _UNNAMED else f"{name}.{key}" if name else str(key)


def are_same(old: Members, new: Members) -> bool:
    return old.keys() == new.keys() and all(member is new[key] for key, member in old.items())


# Containers


def _items(sequence: Any) -> Members:
    return dict(enumerate(sequence))


def _entries(mapping: Any) -> Members:
    return dict(mapping.items())


def _assign_items(sequence: Any, members: Members) -> None:
    sequence.clear()
    sequence.extend(members.values())


def _assign_entries(mapping: Any, members: Members) -> None:
    for key in mapping.keys() - members.keys():
        del mapping[key]
    for key, member in members.items():  # a Counter's `update` would add
        mapping[key] = member


def _empty_maker(container: Any) -> Callable[[], Any]:
    kind = type(container)
    if kind is list or kind is dict:
        return kind
    template = copy.copy(container)
    template.clear()
    shows_attributes = getattr(container, "__dict__", None) is container

    def make() -> Any:
        empty = copy.copy(template)
        if shows_attributes:
            empty.__dict__ = empty
        return empty

    return make


def _children(node: Any) -> Members:
    children, _, entries, _ = optree.tree_flatten_one_level(node, namespace=NAMESPACE)
    return dict(zip(getattr(node, "_fields", entries), children))


def _node_maker(node: Any) -> Callable[[Members], Any]:
    _, metadata, _, unflatten = optree.tree_flatten_one_level(node, namespace=NAMESPACE)
    return lambda members: unflatten(metadata, list(members.values()))


# Objects


@lru_cache(maxsize=1024)
def _slots(kind: type) -> dict[str, Any]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base) and base is not Model]
    return {name: x for base in bases for name, x in vars(base).items() if type(x) is MemberDescriptorType}


def _attributes(thing: Any) -> Members:
    members = dict(getattr(thing, "__dict__", ()))
    for name in _slots(thing.__class__):
        if hasattr(thing, name):
            members[name] = getattr(thing, name)
    return members


def _assign_attributes(thing: Any, members: Members) -> None:
    slots = _slots(thing.__class__)
    for name, slot in slots.items():
        if name in members:
            slot.__set__(thing, members[name])
        elif hasattr(thing, name):
            slot.__delete__(thing)
    if hasattr(thing, "__dict__"):
        _assign_entries(
            vars(thing), {name: x for name, x in members.items() if name not in slots} if slots else members
        )


def _object_maker(thing: Any) -> Callable[[], Any]:
    return partial((SimpleNamespace if isinstance(thing, SimpleNamespace) else object).__new__, type(thing))


def _shallow_members(thing: Any) -> Members:
    """What shows, without looking further, that another package's object computes with a model."""
    found = {name: x for name, x in getattr(thing, "__dict__", {}).items() if _is_of_model(x)}
    return found | {"__wrapped__": thing.__wrapped__} if "__wrapped__" in getattr(thing, "__dict__", ()) else found


def _is_of_model(thing: Any) -> bool:
    return any(map(_is_of_model, thing)) if type(thing) is tuple else isinstance(thing, Model | Array)


def _refuse_copy(thing: Any) -> Any:
    raise TypeError(f"A {type(thing).__name__} that holds a part of a module cannot be copied. Make it in the call.")


# Code


def _contents(cell: CellType) -> Members:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:  # its variable has no value yet
        return {}


def _assign_contents(cell: CellType, members: Members) -> None:
    if members:
        cell.cell_contents = members["cell_contents"]


def _function_members(function: Any) -> Members:
    members = {"__wrapped__": function.__wrapped__} if hasattr(function, "__wrapped__") else {}
    members.update(zip(function.__code__.co_freevars, function.__closure__ or ()))
    return members | {name: part for name in _FUNCTION_PARTS if (part := getattr(function, name))}


def _function_maker(function: Any) -> Callable[[Members], Any]:
    code, namespace = function.__code__, function.__globals__
    labels = {name: getattr(function, name) for name in ("__name__", "__qualname__", "__module__", "__doc__")}

    def make(members: Members) -> Any:
        new = FunctionType(code, namespace, None, None, tuple(members[name] for name in code.co_freevars))
        for name, part in (labels | {name: members[name] for name in _FUNCTION_PARTS if name in members}).items():
            setattr(new, name, part)
        return new

    return make


def _partial_members(thing: Any) -> Members:
    return {"__wrapped__": thing.func, "args": thing.args, "keywords": thing.keywords, "__dict__": vars(thing)}


def _partial(kind: Any, members: Members) -> Any:
    new = partial.__new__(kind, members["__wrapped__"], *members["args"], **members["keywords"])
    vars(new).update(members["__dict__"])
    return new


def _builtin_maker(method: Any) -> Callable[[Members], Any]:
    name = method.__name__
    return lambda members: getattr(members["__self__"], name)


_TUPLE = Kind(Role.CONTAINER, _items, lambda _: lambda members: tuple(members.values()))
_LIST = Kind(Role.CONTAINER, _items, _empty_maker, _assign_items)
_DICT = Kind(Role.CONTAINER, _entries, _empty_maker, _assign_entries)
_OBJECT = Kind(Role.OBJECT, _attributes, _object_maker, _assign_attributes)
_EXACT: dict[type, Kind] = {
    tuple: _TUPLE,
    **dict.fromkeys((set, frozenset), Kind(Role.SEALED, _items, _refuse_copy)),
    CellType: Kind(Role.CODE, _contents, lambda _: CellType, _assign_contents),
    FunctionType: Kind(Role.CODE, _function_members, _function_maker),
    BuiltinFunctionType: Kind(Role.CODE, lambda method: {"__self__": method.__self__}, _builtin_maker),
    MethodType: Kind(
        Role.CODE,
        lambda method: {"__self__": method.__self__, "__func__": method.__func__},
        lambda _: lambda members: MethodType(members["__func__"], members["__self__"]),
    ),
    weakref.ref: Kind(
        Role.CODE,
        lambda reference: {"__self__": reference()},
        lambda _: lambda members: weakref.ref(members["__self__"]),
    ),
}


def _is_foreign(kind: Any) -> bool:
    package = kind.__module__.partition(".")[0]
    if package == "undertow":  # whose wrappers, such as `custom_vjp`, hold the user's functions
        return not kind.__module__.startswith("undertow.transforms")
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_installed = file.startswith(installed_folders()) if file else package in sys.stdlib_module_names
    return is_installed and package not in _PACKAGES_WITH_MODELS


def kind_of(thing: Any) -> Kind | None:
    """None for what holds nothing of interest."""
    kind: Any = type(thing)
    return _of_class(kind)


@lru_cache(maxsize=1024)
def _of_class(kind: Any) -> Kind | None:
    if kind in ATOMS or issubclass(kind, (*ARRAYS, np.generic, type, ModuleType, Enum)):
        return None
    if kind in _EXACT:
        return _EXACT[kind]
    if issubclass(kind, Model):
        return _OBJECT._replace(role=Role.MODEL)
    if issubclass(kind, partial):
        return Kind(Role.CODE, _partial_members, lambda _: partial(_partial, kind))
    is_node = optree.register_pytree_node.get(kind, namespace=NAMESPACE) is not None
    if issubclass(kind, list | deque | dict) and not (is_node and not _is_foreign(kind)):
        return (_DICT if issubclass(kind, dict) else _LIST)._replace(role=Role.CONTAINER if is_node else Role.OBJECT)
    if is_node:
        return Kind(Role.CONTAINER, _children, _node_maker)
    if issubclass(kind, SimpleNamespace) or (dataclasses.is_dataclass(kind) and not _is_foreign(kind)):
        return _OBJECT._replace(role=Role.RECORD)
    is_pure_python = not any(map(_is_compiled, kind.__mro__[:-1]))
    return _OBJECT if is_pure_python and not _is_foreign(kind) else Kind(Role.SEALED, _shallow_members, _refuse_copy)


def _is_compiled(base: type) -> bool:
    return type(vars(base).get("__new__")) is BuiltinFunctionType


def opened(thing: Any, keeps_plain: bool = False) -> tuple[Kind, Members] | None:
    """None if `thing` has no members. Without `keeps_plain`, also for a list of numbers or words, however long."""
    kind = kind_of(thing)
    if kind is None:
        return None
    is_builtin = type(thing) in (tuple, list, dict)
    if is_builtin and not keeps_plain and ATOMS.issuperset(map(type, thing.values() if type(thing) is dict else thing)):
        return None
    return kind, kind.members(thing)
