"""What a call has read of the world outside it, noted as the steps of a guard.

An object is *known* once a step has found it. What is not known was made by the call, and needs no guard. A place is
noted before the call first changes it, so the steps describe the world as the call found it.
"""

from __future__ import annotations

import gc
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable
from contextvars import ContextVar
from functools import partial
from operator import attrgetter
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple
from weakref import ReferenceType

import numpy as np

from undertow.arrays.array import Array, View
from undertow.frontend.classes import member
from undertow.ir import Source
from undertow.recording.callsites import user_line
from undertow.transforms.jit import guards, purity
from undertow.transforms.jit.guards import MISSING, Read, Step, Test
from undertow.transforms.jit.purity import Role

MAX_STEPS = 100_000

PLAIN: frozenset[type] = frozenset({bool, int, float, complex, str, type(None)})
# What these hold is read whenever they are.
PARTS: dict[type, tuple[Callable[[Any], Any], ...]] = {
    MethodType: (attrgetter("__func__"), attrgetter("__self__")),
    BuiltinFunctionType: (attrgetter("__name__"), attrgetter("__self__")),
    MethodWrapperType: (attrgetter("__name__"), attrgetter("__self__")),
    partial: (attrgetter("func"), attrgetter("args"), attrgetter("keywords")),
    slice: (attrgetter("start"), attrgetter("stop"), attrgetter("step")),
    ReferenceType: (ReferenceType.__call__,),
    ContextVar: (ContextVar.get,),
}
READ_BY_CALLING = (ReferenceType, ContextVar)
CONTENTS: Any = vars(CellType)["cell_contents"].__get__
CODE, GLOBALS, CLOSURE = map(attrgetter, ("__code__", "__globals__", "__closure__"))
DEFAULTS = tuple(map(attrgetter, ("__defaults__", "__kwdefaults__")))
_FACTORY, _BASE = attrgetter("default_factory"), attrgetter("_base")


class Place(NamedTuple):
    """Where a step reads, and where a call may store. For `APPLIED`, the key is the `__get__` of a descriptor."""

    read: Read
    owner: Any
    key: Any

    def get(self) -> Any:
        is_gone = self.read is Read.INDEX and self.key >= len(self.owner)
        return MISSING if is_gone else guards.fetched(self.read, self.owner, self.key)

    def set(self, thing: Any) -> None:
        if self.read is Read.APPLIED:
            self.key.__self__.__set__(self.owner, thing)
        elif self.read is Read.CLASS_ENTRY:
            type.__setattr__(self.owner, self.key, thing)
        else:  # what a subclass's own `__setitem__` did is among the changes already
            next(x for x in type(self.owner).__mro__ if x in purity.BASES_THAT_STORE).__setitem__(*self[1:], thing)


def _identity(place: Place) -> Hashable:
    is_hashed = type(place.key) in PLAIN or place.read is Read.APPLIED
    return place.read, id(place.owner), place.key if is_hashed else (id(place.key),)


def _is_plain(thing: Any) -> bool:
    return type(thing) in PLAIN or (type(thing) is tuple and all(map(_is_plain, thing)))


def _is_same(a: Any, b: Any) -> bool:
    """Some steps make what they find anew: a length, a text, or a tuple of items."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(_is_same, a, b))
    return (type(a) in PLAIN or type(a) is bytes) and repr(a) == repr(b)


def is_constant(thing: Any) -> bool:
    kind = type(thing)
    if kind is BuiltinFunctionType:
        return thing.__self__ is None or type(thing.__self__) is ModuleType
    if kind is FunctionType:  # a decorator gives its wrapper the name of what it wraps, which may be the program's
        home = purity.role_of(thing.__module__) if thing.__closure__ else None
        is_ours = Role.PROGRAM in (purity.role_of_function(thing), home)
        return not is_ours and "<locals>" not in thing.__qualname__ and not _wraps_object(thing)
    is_routine = kind.__name__ in ("cython_function_or_method", "fused_cython_function", "fortran")
    return is_routine or kind is object or kind.__module__ == "typing" or issubclass(kind, purity.CONSTANTS)


def _wraps_object(function: FunctionType) -> bool:
    return "__wrapped__" in vars(function) and not is_constant(function.__wrapped__)  # type: ignore[attr-defined]


class Reads:
    """
    Attributes:
        found: What each step found.
        positions: By the id of each known object, the step that found it.
        opaque: The ids of those whose state no step can cover.
        assigned_cells: Those of the variables that a function which ran declares `nonlocal`.
        containers: By id, those whose items have been read.
    """

    def __init__(self, add_array: Callable[[Array, int], None], refuse: Callable[[str], None]) -> None:
        self.steps: list[Step] = []
        self.found: list[Any] = []
        self.positions: dict[int, int] = {}
        self.opaque: set[int] = set()
        self.assigned_cells: list[CellType] = []
        self.containers: dict[int, Any] = {}
        self._add_array, self._refuse = add_array, refuse
        self._read: dict[Hashable, tuple[Place, Any]] = {}
        self._lines: dict[Hashable, Source] = {}
        self._overwritten: dict[Hashable, tuple[Place, Any]] = {}

    def knows(self, thing: Any) -> bool:
        return id(thing) in self.positions

    def given(self, thing: tuple[Any, ...]) -> None:
        self._admit(Read.GIVEN, 0, None, thing)

    def constant(self, thing: Any) -> None:
        """Know an object that no path leads to, such as a class. The guard keeps it alive."""
        if id(thing) not in self.positions:
            self._admit(Read.CONSTANT, 0, thing, thing)

    def read(self, read: Read, owner: Any, key: Any) -> Any:
        """What is in a place. If its owner is known, it is guarded as the call found it."""
        place = Place(read, owner, key)
        thing = place.get()
        if (
            id(owner) in self.positions
            and (name := _identity(place)) not in self._read
            and name not in self._overwritten
        ):
            self._read[name], self._lines[name] = (place, thing), user_line()
            self._admit(read, self.positions[id(owner)], key, thing)
        return thing

    def overwrite(self, read: Read, owner: Any, key: Any) -> None:
        """The call is about to store in a place. What was there needs no guard unless it has been read."""
        place = Place(read, owner, key)
        if id(owner) in self.positions and (name := _identity(place)) not in self._read:
            self._overwritten.setdefault(name, (place, place.get()))

    def changes(self) -> list[tuple[Place, Any]]:
        """The places that a replay has to store in, each with what it held before the call."""
        stored = [pair for pair in self._read.values() if _is_storable(pair[0]) and pair[0].get() is not pair[1]]
        return [*stored, *self._overwritten.values()]

    def has_read(self, place: Place) -> bool:
        return _identity(place) in self._read

    def names(self) -> set[Hashable]:
        """Of the places that have been read. A place has the same name in every `Reads`."""
        return set(self._read)

    def has_read_ahead(self, other: Reads) -> bool:
        """Whether `other` may change a cell or a container noted here. Those are noted ahead of the code's reads."""
        containers = [each for each in self.containers.values() if type(each) is not tuple]
        return any(map(self.knows, other.assigned_cells)) or any(map(other.knows, containers))

    def differences(self) -> set[Hashable]:
        """The names of the places that no longer hold what the call found there."""
        return {name for name, (place, x) in (self._read | self._overwritten).items() if not _is_same(place.get(), x)}

    def changed_at(self) -> Source | None:
        """The line that first read a plain value, or the length of a container, that the call then changed."""
        changed = self.differences()
        plain = (name for name, (_, x) in self._read.items() if name in changed and type(x) in (*PLAIN, bytes))
        return self._lines.get(next(plain, None))

    def guard_overwritten(self, names: Collection[Hashable] | None) -> None:
        """Count some places, or all, as read before the call stored in them."""
        for name in [name for name in self._overwritten if names is None or name in names]:
            place, before = self._read[name] = self._overwritten.pop(name)
            self._admit(place.read, self.positions[id(place.owner)], place.key, before)

    def has_new_keys(self) -> bool:
        """Whether a set or a dict holds other objects, or the same in another order, which may still pass the guard."""
        return any(place.key is guards.items and not _is_same(place.get(), x) for place, x in self._read.values())

    def require(self, thing: Any, test: Callable[[Any], bool]) -> None:
        """Guard a known object with a test of any kind."""
        self._step(Step(Read.APPLIED, self.positions[id(thing)], test, Test.IS, None, None, True), True)

    def _step(self, step: Step, thing: Any) -> None:
        self.steps.append(step)
        self.found.append(thing)

    def _admit(self, read: Read, owner: int, key: Any, thing: Any) -> None:
        if len(self.steps) > MAX_STEPS:
            self._refuse(f"reads more than {MAX_STEPS:,} Python values. Keep data in arrays")
            return
        kind, position = type(thing), len(self.steps)
        is_known = id(thing) in self.positions

        def step(test: Test, describe: Any = None, expected: Any = None) -> None:
            self._step(Step(read, owner, key, test, kind, describe, describe(thing) if describe else expected), thing)

        if is_constant(thing):
            step(Test.IS, expected=thing)
            if not is_known and thing is not None and thing is not MISSING:
                self.positions[id(thing)] = position
                if isinstance(thing, type):
                    self._special_methods(thing)
        elif issubclass(kind, purity.NUMBERS + purity.VALUES) and not purity.own_bases(kind):
            step(Test.EQUALS, guards.bits if issubclass(kind, purity.NUMBERS) else None, thing)
        elif kind is tuple and _is_plain(thing):
            step(Test.EQUALS, guards.text)
        elif is_known:
            step(Test.WAS_FOUND, expected=self.positions[id(thing)])
        else:
            self.positions[id(thing)] = position
            self._admit_object(thing, step)

    def _admit_object(self, thing: Any, step: Callable[..., None]) -> None:
        kind = type(thing)
        if kind is View:
            step(Test.IS_NEW, guards.view_type)
            self.read(Read.APPLIED, thing, _BASE)
            self._add_array(thing, self.positions[id(thing)])
        elif issubclass(kind, Array):
            step(Test.IS_NEW, guards.array_type)
            self._add_array(thing, self.positions[id(thing)])
        elif kind is np.ndarray and not thing.dtype.hasobject:
            step(Test.IS_NEW, guards.ndarray_type)
        else:
            step(Test.IS_NEW)
            for part in PARTS.get(kind, ()):
                found = self.read(Read.APPLIED, thing, part)
                if kind is partial and type(found) in (tuple, dict):  # these reach the function with no hook
                    self.expand(found)
                elif kind is slice and type(found) is np.ndarray:
                    self._refuse("uses a slice from outside that has an ndarray for a bound. Use a number")
            if kind not in PARTS and kind not in (FunctionType, CellType) and not purity.is_transparent(kind):
                self.opaque.add(id(thing))
            elif purity.own_bases(kind):
                self.constant(kind)

    def _special_methods(self, kind: type) -> None:
        """Python calls these with no attribute in sight."""
        for base in purity.own_bases(kind):
            self.constant(base)
        if kind in purity.own_bases(kind):
            self.read(Read.APPLIED, kind, guards.size)
            for name, method in list(vars(kind).items()):
                if name[:2] == "__" and hasattr(type(method), "__get__") and type(method) is not GetSetDescriptorType:
                    self.read(Read.CLASS_ENTRY, kind, name)

    def items(self, container: Any, but: Collection[str] = ()) -> list[Any]:
        """Read all that a container holds, but for some keys."""
        is_known, items = id(container) in self.positions, guards.items(container)
        if is_known:
            self.containers[id(container)] = container
        if all(map(_is_plain, items)) and (not purity.own_bases(type(container))):
            self.read(Read.APPLIED, container, guards.text)
        elif type(container) in (list, tuple, deque):
            self.read(Read.APPLIED, container, len)
            return [self.read(Read.INDEX, container, n) for n in range(len(items))]
        elif is_known:
            self._read_copy(container)
        if not isinstance(container, dict | MappingProxyType):
            return list(items)
        values = self.read(Read.APPLIED, container, _mapping) if type(container) is MappingProxyType else container
        found = [self.read(Read.ENTRY, values, key) for key in items if type(key) in PLAIN and key not in but]
        if not PLAIN.issuperset(map(type, items)):
            found += self._read_values(values, items)
        if isinstance(container, defaultdict):
            found.append(self.read(Read.APPLIED, container, _FACTORY))
        return [*items, *found]

    def _read_copy(self, container: Any) -> None:
        if _identity(Place(Read.APPLIED, container, guards.items)) not in self._read:
            self.items(self.read(Read.APPLIED, container, guards.items))

    def _read_values(self, mapping: dict[Any, Any], keys: tuple[Any, ...]) -> list[Any]:
        """Where the keys are objects, another call has other keys. So its values are found by their order."""
        values = guards.values(mapping)
        if id(mapping) in self.positions and _identity(Place(Read.APPLIED, mapping, guards.values)) not in self._read:
            self.items(self.read(Read.APPLIED, mapping, guards.values))
            for key, value in zip(keys, values):
                place = Place(Read.ENTRY, mapping, key)
                self._read.setdefault(_identity(place), (place, value))
        return list(values)

    def expand(self, container: Any, but: Collection[str] = ()) -> None:
        """Read a known container and those inside it. Python takes them apart in many ways that have no hook."""
        if (
            id(container) in self.positions
            and id(container) not in self.containers
            and id(container) not in self.opaque
        ):
            for item in self.items(container, but):
                if issubclass(type(item), purity.CONTAINERS):
                    self.expand(item)

    def namespace(self, owner: Any) -> dict[str, Any] | None:
        """The `__dict__` of anything but a class."""
        return self.read(Read.APPLIED, owner, guards.attributes) if type(owner).__dictoffset__ else None

    def class_attribute(self, kind: type, name: str) -> None:
        for base in purity.own_bases(kind):
            self.constant(base)
            self.read(Read.CLASS_ENTRY, base, name)

    def attribute_place(self, owner: Any, name: str) -> Place | None:
        """Guard an attribute's places in the classes, and give the place that the object itself has for it."""
        kind = type(owner)
        self.class_attribute(kind, name)
        if issubclass(kind, type):
            self.class_attribute(owner, name)
            return Place(Read.CLASS_ENTRY, owner, name)
        if id(owner) not in self.positions or name == "__class__":
            return None
        if name == "__dict__":
            return Place(Read.APPLIED, owner, guards.attributes)
        descriptor = member(kind, name)
        if type(descriptor) in (MemberDescriptorType, GetSetDescriptorType):
            return Place(Read.APPLIED, owner, descriptor.__get__)
        namespace = self.namespace(owner)
        return None if namespace is None else Place(Read.ENTRY, namespace, name)

    def attributes(self, owner: Any, but: Collection[str] = ()) -> list[Any]:
        """Read all of an object's own."""
        classes = [vars(base) for base in type(owner).__mro__ if "__slots__" in vars(base)]
        slots = [x for each in classes for name, x in each.items() if type(x) is MemberDescriptorType]
        found = [self.read(Read.APPLIED, owner, x.__get__) for x in slots if x.__name__ not in but]
        namespace = self.namespace(owner)
        return found if namespace is None else found + self.items(namespace, but)

    def cells(self, function: FunctionType) -> list[Any]:
        """Read the variables of a closure."""
        closure = self.read(Read.APPLIED, function, CLOSURE) or ()
        cells = [self.read(Read.INDEX, closure, n) for n in range(len(closure))]
        return [self.read(Read.APPLIED, cell, CONTENTS) for cell in cells]


def _mapping(proxy: Any) -> dict[Any, Any]:
    (mapping,) = gc.get_referents(proxy)
    return mapping if isinstance(mapping, dict) else dict(mapping)


def _is_storable(place: Place) -> bool:
    return place.read is not Read.APPLIED or hasattr(getattr(place.key, "__self__", None), "__set__")
