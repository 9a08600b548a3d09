"""Which ndarrays some code could get at, when it is about to run without hooks."""

from __future__ import annotations

import gc
import weakref
from collections import deque
from collections.abc import Iterable
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.bounded import remember
from undertow.frontend import adapters
from undertow.frontend.classes import package_of
from undertow.frontend.kinds import DESCRIPTORS, SCALARS
from undertow.recording.buffers import SHADOWS, WRITING, owner_of

LIBRARIES = ("numpy", "scipy")

_MAX_OBJECTS = 4096
_ATOMS = SCALARS | DESCRIPTORS | {np.ufunc, ModuleType, type(np.sum)}
_CONTAINERS = (list, tuple, set, frozenset, dict)


# By id, what was found in an object that took long to look through, such as a distribution.
_LARGE: dict[int, tuple[weakref.ref[Any], list[weakref.ref[np.ndarray]], int]] = {}
_MANY, _MAX_LARGE = 16, 256
_transforms = 0


def forget() -> None:
    """An object may have been given an `Array`."""
    _LARGE.clear()


def age() -> None:
    """A transform has ended. Before the next, the program may give an object other ndarrays."""
    global _transforms
    _transforms += 1


def of_library(things: Iterable[Any]) -> list[np.ndarray] | None:
    """The ndarrays that NumPy's or SciPy's code can reach from some arguments.

    None if it could meet a differentiated value or the user's code. Those libraries keep neither anywhere else.
    """
    found: list[Any] = []
    for thing in things:
        if type(thing) in _ATOMS:
            continue
        known = _LARGE.get(id(thing))
        if known is not None and known[0]() is thing and (known[2] == _transforms or not WRITING.causes):
            arrays, count = _search([reference() for reference in known[1]])[0], 0
        else:
            arrays, count = _search([thing])
        if arrays is None:
            return None
        if count > _MANY and type(thing).__weakrefoffset__:
            entry = weakref.ref(thing), list(map(weakref.ref, arrays)), _transforms
            remember(_LARGE, id(thing), entry, _MAX_LARGE)
        found += arrays
    return found


def _search(waiting: list[Any]) -> tuple[list[np.ndarray] | None, int]:
    """What `of_library` gives, and how many objects were seen."""
    seen, found = set(), []
    while waiting:
        thing = waiting.pop()
        kind = type(thing)
        if kind in _ATOMS or id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, np.ndarray):
            if id(owner_of(thing)) in SHADOWS or thing.dtype.hasobject or package_of(kind.__module__) not in LIBRARIES:
                return None, 0
            found.append(thing)
        elif kind in _CONTAINERS:
            parts = thing.values() if kind is dict else thing
            if not SCALARS.issuperset(map(type, parts)):
                waiting += parts
        elif kind is MethodType:
            waiting += thing.__self__, thing.__func__
        elif kind is BuiltinFunctionType or kind is np.flatiter:
            waiting.append(thing.base if kind is np.flatiter else thing.__self__)
        elif kind is FunctionType:
            # SciPy generates some functions from text.
            if package_of(thing.__globals__.get("__name__", "scipy")) not in LIBRARIES:
                return None, 0
            waiting += gc.get_referents(*thing.__closure__ or ())
        elif package_of((thing if isinstance(thing, type) else kind).__module__) not in LIBRARIES:
            return None, 0
        elif not isinstance(thing, type) and not kind.__module__.startswith("numpy.random"):
            waiting += [part for part in gc.get_referents(thing) if part is not kind]
        if len(seen) > _MAX_OBJECTS:
            return None, 0
    return found, len(seen)


@lru_cache(maxsize=_MAX_OBJECTS)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that some code mentions, with the functions inside it."""
    return frozenset(code.co_names).union(*(names_in(x) for x in code.co_consts if isinstance(x, CodeType)))


def of_everything(things: Iterable[Any]) -> list[np.ndarray]:
    """The ndarrays that some objects hold, at any depth, as `pickle` would find them."""
    waiting, seen, found = list(things), set(), []
    while waiting:
        thing = waiting.pop()
        if type(thing) in _ATOMS or isinstance(thing, type | FunctionType | Array) or id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, np.ndarray):
            found.append(thing)
        waiting += thing.flat if isinstance(thing, np.ndarray) and thing.dtype == object else gc.get_referents(thing)
    return found


def of_unread(things: Iterable[Any], code: CodeType | None, namespace: dict[str, Any]) -> list[np.ndarray] | None:
    """The ndarrays that code can reach from some things by the names in it. None if there is too much to look through.

    The functions among the things count as code too.
    """
    names = set(names_in(code) if code else ())
    found: list[np.ndarray] = []
    owners: dict[int, Any] = {}  # the namespaces of the objects and classes so far, each by its owner's id
    waiting: list[Any] = [*things, *map(namespace.get, names)]
    seen = set()
    while waiting:
        thing = waiting.pop()
        kind = type(thing)
        if kind in SCALARS or id(thing) in seen or isinstance(thing, Array):
            continue
        seen.add(id(thing))
        if len(seen) > _MAX_OBJECTS:
            return None
        if isinstance(thing, np.ndarray):
            found.append(thing)
        elif adapter := adapters.of_type(kind):
            found += adapter.buffers(thing)
        elif isinstance(thing, (*_CONTAINERS, deque, partial, MethodType, BuiltinFunctionType)):
            waiting += gc.get_referents(thing)
        elif kind is FunctionType:
            if package_of(thing.__globals__.get("__name__")) not in (*LIBRARIES, *adapters.PACKAGES, "undertow"):
                own = names_in(thing.__code__)
                waiting += [space[name] for space in owners.values() for name in own - names if name in space]
                names |= own
                waiting += [thing.__globals__.get(name) for name in own]
                waiting += [*gc.get_referents(*thing.__closure__ or ()), thing.__defaults__]
        elif kind is not ModuleType or package_of(thing.__name__) not in (*LIBRARIES, "undertow"):
            for owner in thing, *(thing if isinstance(thing, type) else kind).__mro__[:-1]:
                if id(owner) not in owners:
                    space = owners[id(owner)] = getattr(owner, "__dict__", {})
                    waiting += [space[name] for name in names.intersection(space)]
    return found
