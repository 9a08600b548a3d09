"""What code can reach by name. That decides which variables and attributes a `Survey` looks at."""

from __future__ import annotations

import inspect
import os
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CodeType, FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np
import optree

from undertow.bounded import remember
from undertow.ir import Source
from undertow.tracing.transcripts import Refusal
from undertow.transforms.jit.mentions import Mentions, mentions_of
from undertow.transforms.trees import NAMESPACE

AFRESH = "_undertow_afresh"  # on a function that replays call, the code that it wraps

_MAX_CACHED = 4096
_REFLECTION = frozenset({"getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "replace"})
_CONTAINERS = (list, tuple, set, deque, dict)
_STATELESS_BASES = (object, *_CONTAINERS)
_NUMERICAL = ("numpy", "scipy", "optree", "undertow")
_UNREPEATABLE = ("random.", "_random.", "numpy.random.", "secrets.", "time.", "datetime.", "uuid.")
_DRAWS = ("random", "rvs")
_DRAWING = "draws random numbers or reads the clock. Pass the result in, or use nn.Generator or ut.afresh"


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(folder, "") for folder in folders)


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def innermost(function: Callable[..., Any]) -> Any:
    """The function that a decorator, a transform or a `partial` stands for."""
    function = inspect.unwrap(function)
    return innermost(function.func) if isinstance(function, partial) else function


class Treatment(NamedTuple):
    """How the instances of a class are surveyed.

    Attributes:
        own_bases: The classes of theirs whose code is followed.
        is_compared: They hold something besides attributes, so each is part of the key itself.
        is_open: Code that is not followed may read any attribute, so all count, but for the `hidden` ones.
        hidden: What the methods marked with `afresh` use. These count only if other code mentions them.
    """

    own_bases: list[type]
    slots: list[str]
    is_container: bool
    is_compared: bool
    is_open: bool
    hidden: frozenset[str]


class Scope:
    """The code that the calls of one function have reached so far. It only grows.

    Attributes:
        lines: For each attribute that the code mentions, a line that does.
        tallies: The attributes that all the code only counts up or appends to.
        is_reflective: The code may get at any attribute, as with `getattr`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.lines: dict[str, Source | None] = {"__wrapped__": None}
        self.tallies: set[str] = set()
        self.is_reflective = False
        self.growths = 0
        self._own_package = _package(getattr(innermost(function), "__module__", None))
        self._entered: dict[Mentions, None] = {}
        self._libraries: dict[str | None, bool] = {}
        self._treatments: dict[type, Treatment] = {}

    def enter(self, code: CodeType) -> Mentions:
        mentions = mentions_of(code)
        if mentions not in self._entered:
            new = set(mentions.attributes)
            self.tallies = (self.tallies | new.difference(self.lines)) - (new - mentions.tallies)
            self.lines = {name: mentions.lines.get(name) for name in mentions.attributes} | self.lines
            self.is_reflective |= not _REFLECTION.isdisjoint(mentions.lines)
            self.tallies = set() if self.is_reflective else self.tallies
            self._libraries, self._treatments = {}, {}
            self.growths += 1
            remember(self._entered, mentions, None, _MAX_CACHED)
        return mentions

    def is_library(self, module: str | None) -> bool:
        """Whether a module is installed code, which is not followed. The function's own package never is."""
        if module not in self._libraries:
            package, file = _package(module), getattr(sys.modules.get(module or ""), "__file__", None) or ""
            is_installed = file.startswith(_library_folders()) and package not in ("__main__", self._own_package)
            is_library = is_installed or package in (*_NUMERICAL, *sys.builtin_module_names)
            if is_library and f"{module}.".startswith(_UNREPEATABLE):
                raise Refusal(_DRAWING)
            for name in _DRAWS if module in (*_NUMERICAL, "undertow.numpy", "scipy.stats") else ():
                if name in self.lines:
                    raise Refusal(_DRAWING, self.lines[name])
            self._libraries[module] = is_library
        return self._libraries[module]

    def own_bases(self, kind: type) -> list[type]:
        return [base for base in kind.__mro__ if not self.is_library(base.__module__)]

    def treatment(self, kind: type) -> Treatment:
        return self._treatments.get(kind) or remember(self._treatments, kind, self._treatment(kind), _MAX_CACHED)

    def _treatment(self, kind: type) -> Treatment:
        own, members = self.own_bases(kind), [member for base in kind.__mro__ for member in vars(base).values()]
        if issubclass(kind, Iterator):
            raise Refusal(f"captures an iterator, a {kind.__name__}. Take the next item outside, and pass it in")
        if issubclass(kind, np.ndarray) or (not own and hasattr(kind, "__array__")):
            name = f"{_package(kind.__module__)}.{kind.__name__}"
            raise Refusal(f"captures a {name}. Pass it as an argument, or make it an Array with ut.asarray")

        foreign = {_package(base.__module__) for base in kind.__mro__ if base not in (*own, *_STATELESS_BASES)}
        foreign -= {"abc", "typing"}
        has_attributes = bool(kind.__dictoffset__) or hasattr(kind, "__slots__")
        is_container, is_hashable = issubclass(kind, _CONTAINERS), kind.__hash__ is not None
        if not (has_attributes or is_container or is_hashable):
            raise Refusal(f"captures a {kind.__name__}, whose contents cannot be followed. Use a list or an Array")
        # The standard library's are enums, paths, loggers, locks and the like, whose attributes say little.
        is_compared = (
            is_hashable and not is_container and (not has_attributes or bool(foreign & sys.stdlib_module_names))
        )
        is_tree = optree.register_pytree_node.get(kind, namespace=NAMESPACE) is not None
        marked = [vars(member).get(AFRESH) for member in members if type(member) is FunctionType]
        return Treatment(
            own,
            [
                member.__name__
                for member in members
                if type(member) is MemberDescriptorType and hasattr(kind, "__slots__")
            ],
            is_container,
            is_compared,
            is_tree or (bool(own) and self.is_reflective) or (bool(foreign) and not is_compared),
            frozenset(name for code in filter(None, marked) for name in mentions_of(code).attributes),
        )
