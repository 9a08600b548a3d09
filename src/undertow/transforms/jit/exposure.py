"""Handing things to code that is not watched. All that it could read of them then counts as read."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial
from types import FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np
import optree

from undertow.arrays.array import Array
from undertow.frontend.classes import package_of
from undertow.models.members import NAMESPACE
from undertow.recording.transcripts import Refusal
from undertow.transforms.jit import purity, reads
from undertow.transforms.jit.guards import Read
from undertow.transforms.jit.purity import Role
from undertow.transforms.jit.reads import PARTS, PLAIN, Reads

AFRESH = "_undertow_afresh"  # on a function that replays call, the function that it wraps

_GLOBAL_GENERATOR = np.random.rand.__self__  # type: ignore[attr-defined]


class Reader(Enum):
    ENGINE = auto()  # it takes trees apart, and calls functions through the front end
    MODEL = auto()  # the engine inside a tree of a registered class, where it looks at every object and uses none
    LIBRARY = auto()  # it may do anything with anything


def unguarded(kind: type) -> tuple[str, ...]:
    """The attributes that Undertow's own code reads with no bearing on a replay, as their class declares."""
    return next((vars(base)["_unguarded"] for base in kind.__mro__ if "_unguarded" in vars(base)), ())


def is_watched(function: Any) -> bool:
    return type(function) is FunctionType and purity.role_of_function(function) is Role.PROGRAM


class Exposure:
    """
    Attributes:
        codes: By id, those of the closures that the engine has seen in a model, and so may have copied.
    """

    def __init__(self, noted: Reads, fix: Callable[[np.ndarray], None], refuse: Callable[[str], None]) -> None:
        self._reads, self._fix, self._refuse = noted, fix, refuse
        self.codes: dict[int, Any] = {}

    def __call__(self, things: Iterable[Any], reader: Reader) -> None:
        waiting = [(thing, reader) for thing in things if type(thing) not in PLAIN]
        visited: dict[tuple[int, Reader], Any] = {}
        while waiting:
            thing, reader = waiting.pop()
            if (id(thing), reader) not in visited and not issubclass(type(thing), Array):
                visited[id(thing), reader] = thing
                if reader is Reader.ENGINE and _is_registered(type(thing)):
                    reader = Reader.MODEL
                elif reader is Reader.ENGINE and _wraps_library(thing):
                    reader = Reader.LIBRARY
                try:
                    waiting += [(part, reader) for part in self._parts(thing, reader) if type(part) not in PLAIN]
                except Refusal as refusal:
                    self._refuse(refusal.reason)

    def _parts(self, thing: Any, reader: Reader) -> list[Any]:
        noted, kind = self._reads, type(thing)
        if id(thing) in noted.opaque:
            # Every distribution holds the global generator, and a recording sees whether that has been drawn from.
            is_harmless = reader is Reader.MODEL or thing is _GLOBAL_GENERATOR or _speaks(kind)
            if not is_harmless and (reader is Reader.LIBRARY or hasattr(kind, "__array__") or callable(thing)):
                raise Refusal(purity.objection_to_instance(thing))
            return []
        if kind is np.ndarray:
            if noted.knows(thing):
                self._fix(thing)
            return list(thing.flat) if thing.dtype == object else []
        if kind is FunctionType:
            return self._of_function(thing, reader)
        if reads.is_constant(thing):
            return self._of_constant(thing, reader)
        if kind in PARTS:
            return self._of_wrapper(thing, reader)
        found = noted.items(thing) if issubclass(kind, purity.CONTAINERS) else []
        if purity.is_transparent(kind):
            if purity.own_bases(kind) and reader is Reader.ENGINE and not purity.library_bases(kind):
                return found
            if reader is Reader.LIBRARY:
                found += self._of_constant(kind, reader)
            return found + noted.attributes(thing, () if reader is Reader.LIBRARY else unguarded(kind))
        # An iterator or a view of Python's own, that the call has made of a container.
        is_view = package_of(kind.__module__) in ("builtins", "itertools", "_collections") and kind is not GeneratorType
        return gc.get_referents(thing) if is_view and hasattr(kind, "__iter__") else []

    def _of_constant(self, thing: Any, reader: Reader) -> list[Any]:
        noted = self._reads
        if isinstance(thing, type) and (bases := purity.own_bases(thing)):
            noted.constant(thing)
            names = [(base, name) for base in bases for name in vars(base) if name[0] != "_"]
            return [noted.read(Read.CLASS_ENTRY, *place) for place in names] if reader is Reader.LIBRARY else []
        if callable(thing) and not isinstance(thing, type | staticmethod) and reader is not Reader.MODEL:
            self._check(thing)
        return []

    def _check(self, function: Any) -> None:
        if function is not print and (objection := purity.objection_to_call(function)):
            raise Refusal(objection)

    def _of_function(self, function: FunctionType, reader: Reader) -> list[Any]:
        noted = self._reads
        if AFRESH in vars(function):
            return []
        if is_watched(function):
            if reader is not Reader.MODEL or not function.__closure__:
                return []
            self.codes[id(function.__code__)] = noted.read(Read.APPLIED, function, reads.CODE)
            return [*noted.cells(function), *[noted.read(Read.APPLIED, function, x) for x in reads.DEFAULTS]]
        if reader is not Reader.MODEL:
            self._check(function)
        if not noted.knows(function) or reads.is_constant(function):
            return []
        noted.read(Read.APPLIED, function, reads.CODE)
        return noted.cells(function)

    def _of_wrapper(self, wrapper: Any, reader: Reader) -> list[Any]:
        """The engine and the libraries call a method or a `partial` as it is, and what that wraps may be watched."""
        parts = [self._reads.read(Read.APPLIED, wrapper, part) for part in PARTS[type(wrapper)]]
        if reader is Reader.MODEL or not callable(wrapper):
            return parts
        inner = _unwrapped(wrapper)
        if is_watched(inner) or (type(inner) is FunctionType and AFRESH in vars(inner)):
            return []
        if type(wrapper) not in (MethodType, partial):
            self._check(wrapper)
        return parts


def _unwrapped(function: Any) -> Any:
    while type(function) in (MethodType, partial):
        function = function.func if type(function) is partial else function.__func__
    return function


def _wraps_library(thing: Any) -> bool:
    """Whether it is a method or a `partial` that gives what it holds to a library."""
    is_wrapper = type(thing) in PARTS and callable(thing)
    return is_wrapper and purity.role_of(purity.home_of(_unwrapped(thing))[0]) not in (Role.ENGINE, Role.PROGRAM)


def _speaks(kind: type) -> bool:
    return purity.role_of(kind.__module__) is Role.SPEAKING


def _is_registered(kind: type) -> bool:
    is_custom = not issubclass(kind, purity.CONTAINERS) or bool(purity.own_bases(kind) and not hasattr(kind, "_make"))
    return is_custom and optree.register_pytree_node.get(kind, namespace=NAMESPACE) is not None
