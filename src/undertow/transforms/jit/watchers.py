"""Watching what a call reads and stores. A method that takes a hook is an event of `frontend.watched_rewriting`.

All that watched code gets hold of passes through `seen`. So an object from outside is guarded before it is used, and an
ndarray from outside can be replaced. `callees` adds the event for calls.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from types import EllipsisType, FunctionType, GeneratorType, ModuleType
from typing import Any
from weakref import WeakSet

import numpy as np

from undertow.arrays.array import Array
from undertow.arrays.methods import Flat
from undertow.frontend import protocols
from undertow.frontend.classes import member, package_of, python_method
from undertow.frontend.kinds import ARRAY_TYPES
from undertow.ir import Source
from undertow.recording.callsites import user_frame
from undertow.recording.transcripts import Refusal
from undertow.transforms.jit import border, purity, reads
from undertow.transforms.jit.exposure import Exposure, Reader, is_watched, unguarded
from undertow.transforms.jit.guards import Read
from undertow.transforms.jit.purity import Role
from undertow.transforms.jit.reads import PLAIN, Reads

Hook = Callable[..., Any]
# Where a guard starts: the arguments by position and by name, the function, and then any interceptors.
Given = tuple[Any, ...]

_NUMERICAL = (Array, np.ndarray, np.generic, Flat)
_OF_MEMORY = frozenset({"base", "ctypes", "data", "resize", "setflags", "__array_interface__", "__array_struct__"})
_OF_ELEMENTS = ("real", "imag", "flat")
_DELETES = "deletes an attribute. Assign None to it, or do that outside"
_MEMORY = "uses the memory or the layout of an ndarray from outside. Do that outside"


class Watcher:
    """On its own it only notes what is read. Its subclasses give a meaning to the methods that come first.

    Attributes:
        arguments: How many steps it takes to find the arguments, with all that their containers hold.
        is_over: The call has been refused, so only its stores still matter.
    """

    skips_unguarded = True

    def __init__(self, add_array: Callable[[Array, int], None]) -> None:
        self.reads = Reads(add_array, self.refuse)
        self.expose = Exposure(self.reads, self.fix, self.refuse)
        self._made: WeakSet[FunctionType] = WeakSet()
        self._exposed: set[int] = set()
        self._variables: set[tuple[int, str]] = set()
        self.ignores: set[Any] = {*PLAIN, *ARRAY_TYPES, slice, EllipsisType}
        self.arguments, self.is_over = 0, False

    def refuse(self, reason: str, source: Source | None = None) -> None:
        """The call does something that no guard can cover."""

    def intrude(self, reason: str, source: Source) -> None:
        """Code of the program's begins to run without hooks."""

    def fix(self, array: np.ndarray) -> None:
        """Code that is not watched gets an ndarray from outside."""

    def substitute(self, array: Any) -> Any:
        """What watched code gets for an ndarray or an `Array`."""
        return array

    def note_writes(self, things: Any) -> None:
        """Any of these may just have been written to."""

    def is_stand_in(self, thing: Any) -> bool:
        """Whether it is what `substitute` has given for an ndarray, or a view of that."""
        return False

    def _noting(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The program must not see a refusal. The call goes on."""
        try:
            return function(*arguments)
        except Refusal as refusal:
            self.refuse(refusal.reason)
        except RecursionError:
            self.refuse("reads containers that are nested too deeply to follow")
        return None

    def begin(self, given: Given) -> None:
        noted = self.reads
        noted.given(given)
        for position in 0, 1:
            self._noting(noted.expand, noted.read(Read.INDEX, given, position))
        self.arguments = len(noted.steps)
        self._noting(noted.expand, given)

    # Functions

    def follows(self, function: Any) -> bool:
        return is_watched(function)

    def enter(self, function: FunctionType, outer_names: tuple[str, ...]) -> None:
        self._noting(self._enter, function, outer_names)

    def _enter(self, function: FunctionType, outer_names: tuple[str, ...]) -> None:
        noted = self.reads
        if noted.knows(function) or not (function in self._made or id(function.__code__) in self.expose.codes):
            noted.constant(function)
            for part in reads.CODE, reads.GLOBALS, *reads.DEFAULTS:
                found = noted.read(Read.APPLIED, function, part)
                if part is not reads.GLOBALS and issubclass(type(found), purity.CONTAINERS):
                    noted.expand(found)
            noted.cells(function)
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        noted.assigned_cells += [cell for name, cell in cells if name in outer_names and noted.knows(cell)]
        noted.constant(function.__globals__)
        for name in set(outer_names).difference(function.__code__.co_freevars):
            noted.read(Read.ENTRY, function.__globals__, name)

    def made(self, _: Hook, function: FunctionType) -> FunctionType:
        self._made.add(function)
        return function

    # Reads

    def seen(self, _: Hook | None, thing: Any) -> Any:
        kind = type(thing)
        if kind in PLAIN:
            return thing
        if kind is np.ndarray or issubclass(kind, Array):
            return self.substitute(thing)
        if id(thing) in self.reads.positions and id(thing) not in self._exposed:
            self._exposed.add(id(thing))
            self._noting(self._meet, thing)
        return thing

    def _meet(self, thing: Any) -> None:
        """Read what an object's own unwatched code may, when an operator, a loop or a test of truth calls that."""
        kind = type(thing)
        if id(thing) in self.reads.opaque:
            if purity.role_of(kind.__module__) is not Role.SPEAKING and not is_logger(kind):
                raise Refusal(purity.objection_to_instance(thing))
        elif reads.is_constant(thing):
            if isinstance(thing, Enum):
                self.expose([self.reads.read(*self.reads.attribute_place(thing, "_value_"))], Reader.LIBRARY)  # type: ignore[misc]
        elif purity.library_bases(kind):
            self.expose([thing], Reader.LIBRARY)
        elif issubclass(kind, purity.CONTAINERS):
            self.reads.expand(thing)
            self.expose([getattr(thing, "default_factory", None) if purity.is_compiled(kind) else None], Reader.ENGINE)

    def each_seen(self, _: Hook, things: Any) -> Any:
        return things if type(things) is GeneratorType else map(partial(self.seen, None), things)

    def variable(self, _: Hook, thing: Any, namespace: dict[str, Any], name: str) -> Any:
        if (id(namespace), name) not in self._variables:
            self._variables.add((id(namespace), name))
            self._noting(self.reads.read, Read.ENTRY, namespace, name)
        return self.seen(None, thing)

    def imported(self, _: Hook, namespace: dict[str, Any], module: str, *names: str) -> None:
        module = importlib.util.resolve_name(module, namespace.get("__package__"))
        if purity.role_of(module) is Role.PROGRAM or names:
            self._noting(self.reads.constant, sys.modules)
            found = self._noting(self.reads.read, Read.ENTRY, sys.modules, module)
            for name in names:
                self._noting(self._read_attribute, found, name)

    def _read_attribute(self, owner: Any, name: str) -> None:
        kind, noted = type(owner), self.reads
        if kind in PLAIN or issubclass(kind, _NUMERICAL):
            if name in _OF_MEMORY and self.is_stand_in(owner):
                raise Refusal(_MEMORY)
        elif kind is super:
            noted.class_attribute(owner.__self_class__ or object, name)
        elif issubclass(kind, ModuleType) and purity.is_library(owner.__name__):
            pass
        elif is_logger(kind):
            if type(member(kind, name)) is not FunctionType:
                raise Refusal(purity.UNKNOWN.format(f"{kind.__name__}.{name}"))
        elif name not in self._unguarded(kind):
            if issubclass(kind, ModuleType):
                noted.constant(owner)
            if place := noted.attribute_place(owner, name):
                found = noted.read(*place)
                if name == "__dict__" and issubclass(kind, type):
                    self.expose([owner], Reader.LIBRARY)
                elif name == "__dict__":
                    self._exposed.add(id(found))
                    noted.containers.pop(id(found), None)
                    noted.expand(found, self._unguarded(kind))

    def _unguarded(self, kind: type) -> tuple[str, ...]:
        names = unguarded(kind) if self.skips_unguarded else ()
        return names if names and package_of(user_frame().f_globals.get("__name__")) == "undertow" else ()

    def attribute(self, hook: Hook, owner: Any, name: str) -> Any:
        if type(owner) not in self.ignores or name in _OF_MEMORY:
            self._noting(self._read_attribute, owner, name)
            owner = self._current(owner)
        found = hook(owner, name)
        return found if type(found) in self.ignores else self.seen(None, found)

    def _current(self, thing: Any) -> Any:
        """A refusal may have ended the stand-ins since the thing was seen."""
        return self.substitute(thing) if issubclass(type(thing), Array) else thing

    def item(self, hook: Hook, owner: Any, index: Any) -> Any:
        return self.seen(None, hook(owner, self._index(owner, index)))

    def _index(self, owner: Any, index: Any) -> Any:
        return index if is_watched(member(type(owner), "__getitem__")) else self._operand(index)

    def _operand(self, thing: Any, copies: Any = None, reader: Reader = Reader.LIBRARY) -> Any:
        """A thing for code that is not watched, with stand-ins in its containers."""
        if type(thing) in self.ignores or (type(thing) is tuple and self.ignores.issuperset(map(type, thing))):
            return thing
        new = self._noting(border.mapped, self._substituted, thing, [] if copies is None else copies)
        self.expose([thing if new is None else new], reader)
        return thing if new is None else new

    def _substituted(self, thing: Any) -> Any:
        return self.substitute(thing) if type(thing) is np.ndarray or issubclass(type(thing), Array) else thing

    def operated(self, hook: Hook, *operands: Any) -> Any:
        if any(issubclass(type(x), (*_NUMERICAL, str, bytes)) or purity.library_bases(type(x)) for x in operands):
            operands = tuple(x if _has_operators(type(x)) else self._operand(x) for x in operands)
        result = hook(*operands)
        self.note_writes(operands[:1])
        return result

    def inspected(self, hook: Hook, *operands: Any) -> Any:
        return hook(*[x if _has_operators(type(x)) else self._operand(x) for x in operands])

    def is_in(self, hook: Hook, thing: Any, container: Any) -> Any:
        is_by_key = isinstance(container, dict | set | frozenset) or python_method(type(container), "__contains__")
        return hook(thing, container) if is_by_key else self.inspected(hook, thing, container)

    def matched(self, _: Hook, subject: Any) -> Any:
        self.expose([subject], Reader.LIBRARY)
        return subject

    def taken_apart(self, _: Hook | None, thing: Any, nesting: tuple[Any, ...]) -> Any:
        thing = protocols.unpacked(self.seen(None, thing))
        if not nesting:
            return thing
        parts = list(thing)
        for position, inner in nesting:
            if -len(parts) <= position < len(parts):
                parts[position] = self.taken_apart(None, parts[position], inner)
        return parts

    def each_taken_apart(self, _: Hook, things: Any, nesting: tuple[Any, ...]) -> Iterator[Any]:
        return map(partial(self.taken_apart, None, nesting=nesting), things)

    def unseen(self, _: Hook, what: str) -> None:
        self.refuse(f"{what}, where it cannot be watched. Unpack it in a statement of its own")

    # Stores

    def store(self, hook: Hook, value: Any, owner: Any, index: Any) -> None:
        if issubclass(type(owner), _NUMERICAL) or purity.library_bases(type(owner)):
            value = self._operand(value)
        hook(value, owner, self._index(owner, index))
        self.note_writes([owner])

    def _overwrite_attribute(self, owner: Any, name: str) -> None:
        kind = type(owner)
        if issubclass(kind, _NUMERICAL):
            if name not in _OF_ELEMENTS and self.is_stand_in(owner):
                raise Refusal(_MEMORY)
            return
        if issubclass(kind, type | ModuleType):
            self.reads.constant(owner)
        place = self.reads.attribute_place(owner, name)
        if self.reads.knows(owner) and name in ("__class__", "__dict__"):
            raise Refusal(purity.UNKNOWN.format(name))
        # A method or a descriptor of the program's says for itself where it stores.
        if place and (place.read is Read.APPLIED or not hasattr(type(member(kind, name)), "__set__")):
            self.reads.overwrite(*place)

    def store_attribute(self, hook: Hook, value: Any, owner: Any, name: str) -> None:
        if not is_watched(member(type(owner), "__setattr__")):
            self._noting(self._overwrite_attribute, owner, name)
        hook(value, self._current(owner), name)
        self.note_writes([owner])

    def deleted_from(self, _: Hook, owner: Any, name: str) -> Any:
        if self.reads.knows(owner):
            self.refuse(_DELETES)
        return owner


def _has_operators(kind: type) -> bool:
    """Whether an operand is the program's own, and no container. Its methods are then watched."""
    return bool(purity.own_bases(kind)) and not issubclass(kind, purity.CONTAINERS) and not purity.library_bases(kind)


def is_logger(kind: type) -> bool:
    return any(base.__module__ == "logging" and base.__name__ in ("Logger", "LoggerAdapter") for base in kind.__mro__)
