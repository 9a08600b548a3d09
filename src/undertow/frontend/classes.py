"""Finding the methods that Python would call by itself."""

from __future__ import annotations

from types import FunctionType
from typing import Any

MISSING: Any = object()


def member(kind: type, name: str, after: type | None = None) -> Any:
    """What a class has under a name, as it is stored. With `after`, the search is that of `super`."""
    order = kind.__mro__
    for base in order if after is None else order[order.index(after) + 1 :]:
        found = base.__dict__.get(name, MISSING)
        if found is not MISSING:
            return found
    return MISSING


def python_method(kind: type, name: str) -> Any:
    """A method, if it is written in Python, and otherwise None."""
    found = member(kind, name)
    return found if type(found) is FunctionType else None


def bound(found: Any, instance: Any) -> Any:
    get = getattr(type(found), "__get__", None)
    return found if get is None else get(found, instance, type(instance))


def package_of(module: Any) -> str:
    return module.partition(".")[0] if type(module) is str else ""
