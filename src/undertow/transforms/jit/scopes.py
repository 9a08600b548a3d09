"""What code can reach by name. That decides which variables and attributes a `Survey` looks at."""

from __future__ import annotations

import inspect
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

import optree

from undertow.bounded import remember
from undertow.ir import Source
from undertow.recording.callsites import installed_folders
from undertow.recording.transcripts import Refusal
from undertow.transforms.jit import hazards
from undertow.transforms.jit.mentions import Mentions, mentions_of
from undertow.transforms.trees import NAMESPACE

AFRESH = "_undertow_afresh"  # on a function that replays call, the code that it wraps

_MAX_CACHED = 4096
_REFLECTION = frozenset(
    {"getattr", "hasattr", "setattr", "vars", "__dict__", "attrgetter", "methodcaller", "asdict", "astuple", "replace"}
)
_CONSTRUCTION = frozenset({"type", "__class__", "replace"})
_CONTAINERS = (list, tuple, set, deque, dict)
_STATELESS_BASES = (object, *_CONTAINERS)
# Libraries call these of any object that they are given.
_CALLED_BY_LIBRARIES = ("__wrapped__", "matvec", "rmatvec", "matmat", "rmatmat")


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_library(module: str) -> bool:
    package, file = _package(module), getattr(sys.modules.get(module), "__file__", None) or ""
    # A file of the user's may have the name of a standard module.
    is_standard = package in sys.stdlib_module_names and (not file or file.startswith(installed_folders()))
    return is_standard or package in hazards.NUMERICAL or file.endswith(tuple(EXTENSION_SUFFIXES))


def innermost(function: Callable[..., Any]) -> Any:
    """The function that a decorator, a transform or a `partial` stands for."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, partial) else function


class Treatment(NamedTuple):
    """How the instances of a class are surveyed.

    Attributes:
        own_bases, overrides: As `Scope.bases` gives them.
        is_compared: They hold something besides attributes, so each is part of the key itself.
        is_open: Code that is not followed may read any attribute, so all count, but for the `hidden` ones.
        hidden: What the methods marked with `afresh` use. These count only if other code mentions them.
    """

    own_bases: list[type]
    overrides: frozenset[str]
    slots: list[str]
    is_container: bool
    is_compared: bool
    is_open: bool
    hidden: frozenset[str]


class Scope:
    """The code that the calls of one function have reached so far. It only grows.

    Attributes:
        lines: For each attribute that the code mentions, a line that does.
        is_reflective: The code may get at any attribute, as with `getattr`.
        is_constructing: It may make an instance of a class that it does not name, as with `type(x)(y)`.
        is_afresh: The function is one that replays call. Its survey is no key, and only tells what it can read.
    """

    def __init__(self, is_afresh: bool = False, refuses: bool = True) -> None:
        self.lines: dict[str, Source | None] = dict.fromkeys(_CALLED_BY_LIBRARIES)
        self.is_reflective = self.is_constructing = self._is_copying = False
        self.is_afresh = is_afresh
        self._refuses = refuses
        self.growths = 0
        self._entered: dict[Mentions, None] = {}
        self._libraries: dict[str | None, bool] = {}
        self._treatments: dict[type, Treatment] = {}
        self._trusted: dict[tuple[str, str], None] = {}

    def enter(self, code: CodeType) -> Mentions:
        mentions = mentions_of(code)
        if mentions not in self._entered:
            self._refuse(hazards.of_code(mentions))
            self.lines = {name: mentions.lines.get(name) for name in mentions.attributes} | self.lines
            self.is_reflective |= mentions.has_patterns or not _REFLECTION.isdisjoint(mentions.lines)
            self.is_constructing |= not _CONSTRUCTION.isdisjoint([*mentions.globals, *mentions.attributes])
            self._grow()
            remember(self._entered, mentions, None, _MAX_CACHED)
        return mentions

    def widen(self, is_reflective: bool = False, is_constructing: bool = False) -> None:
        if is_reflective > self.is_reflective or is_constructing > self.is_constructing:
            self.is_reflective |= is_reflective
            self.is_constructing |= is_constructing
            self._grow()

    def _grow(self) -> None:
        self._libraries, self._treatments = {}, {}
        self.growths += 1

    def _refuse(self, refusal: Refusal | None) -> None:
        if refusal is not None and self._refuses:
            raise refusal

    def is_library(self, module: str | None) -> bool:
        """Whether a module's code is not followed: it is the standard library's, NumPy's and the like, or compiled."""
        if module not in self._libraries:
            is_library = _is_library(module or "")
            if is_library:
                self._refuse(hazards.of_library(module or "", self.lines))
            if module in ("copy", "pickle", "_pickle") and not self._is_copying:
                self._is_copying = self.is_reflective = True
                self._grow()
            self._libraries[module] = is_library
        return self._libraries[module]

    def trust(self, module: str, name: str) -> None:
        """Refuse a function or class whose code is not followed, unless it is known to keep no state."""
        if (module, name) not in self._trusted:
            self._refuse(hazards.of_function(module, name))
            remember(self._trusted, (module, name), None, _MAX_CACHED)

    def bases(self, kind: type) -> tuple[list[type], frozenset[str]]:
        """The classes whose code is followed, and the names that the installed ones define, and so may call."""
        own = [base for base in kind.__mro__ if not self.is_library(base.__module__)]
        installed = [base for base in kind.__mro__ if own and base not in (*own, object)]
        return own, frozenset(name for base in installed for name in vars(base))

    def treatment(self, kind: type) -> Treatment:
        return self._treatments.get(kind) or remember(self._treatments, kind, self._treatment(kind), _MAX_CACHED)

    def _treatment(self, kind: type) -> Treatment:
        own, overrides = self.bases(kind)
        members = [member for base in kind.__mro__ for member in vars(base).values()]
        foreign = {_package(base.__module__) for base in kind.__mro__ if base not in (*own, *_STATELESS_BASES)}
        foreign -= {"abc", "typing"}
        has_attributes = bool(kind.__dictoffset__) or hasattr(kind, "__slots__")
        is_container, is_hashable = issubclass(kind, _CONTAINERS), kind.__hash__ is not None
        self._refuse(hazards.of_instances(kind, bool(own), has_attributes or is_container or is_hashable))
        # The standard library's are enums, paths, loggers, locks and the like, whose attributes say little.
        is_compared = (
            is_hashable and not is_container and (not has_attributes or bool(foreign & sys.stdlib_module_names))
        )
        is_tree = optree.register_pytree_node.get(kind, namespace=NAMESPACE) is not None
        slots = [x.__name__ for x in members if type(x) is MemberDescriptorType and hasattr(kind, "__slots__")]
        hidden = self._hidden([member for member in members if type(member) is FunctionType])
        is_open = is_tree or (bool(own) and self.is_reflective) or (bool(foreign) and not is_compared)
        return Treatment(own, overrides, slots, is_container, is_compared, is_open and not self.is_afresh, hidden)

    def _hidden(self, methods: list[FunctionType]) -> frozenset[str]:
        marked = [vars(method)[AFRESH] for method in methods if AFRESH in vars(method)]
        if not marked or self._is_copying:
            return frozenset()
        called = [x.__code__ for x in methods if x.__name__ in self.lines and AFRESH not in vars(x)]
        return _attributes(marked) - _attributes(called)


def _attributes(codes: list[CodeType]) -> frozenset[str]:
    return frozenset(name for code in codes for name in mentions_of(code).attributes)
