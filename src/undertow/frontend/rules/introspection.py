"""Questions about types, attributes and frames. Each gets the answer that it would get without a transform."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.arrays.methods import Flat
from undertow.frontend import attributes, calls, checking, contents, kinds, shortcuts
from undertow.frontend.calls import replaces, replaces_method
from undertow.recording import refusals

_FRONT_END = os.path.dirname(kinds.__file__) + os.sep

# These look at their caller's frame, or at nothing that a hook could matter to.
for _function in (
    *(super, locals, globals, vars, dir, compile, breakpoint, __import__),
    *(range, slice, id, callable, issubclass, object, dict, partial, property, staticmethod, classmethod),
):
    replaces(_function)(_function)


@replaces(isinstance)
@partial(shortcuts.unless_first_is, (Array,), 2, isinstance)
def is_instance(thing: Any, kinds: Any, /) -> bool:
    if not isinstance(thing, Array):
        return isinstance(thing, kinds)
    # An `Array` has the methods of a container even when it is a scalar, so only its own classes are asked about it.
    if type(kinds) is tuple or hasattr(kinds, "__args__"):
        return any(is_instance(thing, kind) for kind in (kinds if type(kinds) is tuple else kinds.__args__))
    if kinds in type(thing).__mro__:
        return True
    try:
        return issubclass(contents.apparent_type(thing), kinds)
    except TypeError:  # a protocol with data members, or no class at all
        return isinstance(contents.in_numpy(thing, np.zeros((), thing.dtype)), kinds)


@replaces(type)
@partial(shortcuts.unless_first_is, (Array, Flat), 1, type)
def type_of(*arguments: Any, **keywords: Any) -> Any:
    if len(arguments) == 1 and not keywords:
        return contents.apparent_type(arguments[0])
    if len(arguments) == 3 and type(arguments[2]) is dict:
        arguments = (*arguments[:2], {"__module__": caller(0).f_globals.get("__name__"), **arguments[2]})
    return type(*arguments, **keywords)


@replaces(getattr)
def get_attribute(owner: Any, name: Any, /, *default: Any) -> Any:
    if type(name) is not str or len(default) > 1:
        return getattr(owner, name, *default)
    if default and isinstance(owner, Array) and not has_attribute(owner, name):
        return default[0]
    try:
        return attributes.attribute(owner, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


@replaces(hasattr)
def has_attribute(owner: Any, name: Any, /) -> bool:
    if isinstance(owner, Array):
        return hasattr(contents.apparent_type(owner), name)
    absent = object()
    return get_attribute(owner, name, absent) is not absent


@replaces(setattr)
def set_attribute(owner: Any, name: Any, value: Any, /) -> None:
    if type(name) is str:
        attributes.store_attribute(value, owner, name)
    else:
        setattr(owner, name, value)


@replaces_method(object, "__setattr__")
def set_directly(method: Any, name: str, value: Any, /) -> None:
    attributes.assign(value, method.__self__, name, lambda _, *rest: method(*rest))


@replaces_method(object, "__getattribute__")
def get_directly(method: Any, name: str, /) -> Any:
    return attributes.looked_up(method.__self__, name, lambda _, key: method(key))


@replaces_method(type, "__call__")
def call_class(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    kind = method.__self__
    return method(*arguments, **keywords) if kind is type else calls.constructed(kind, *arguments, **keywords)


def _depth(wanted: int) -> int:
    """How far above this function's caller lies the frame that is `wanted` above the program's own."""
    frame: FrameType | None = sys._getframe(1)
    depth = 0
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_FRONT_END):
            if wanted <= 0:
                break
            wanted -= 1
        frame, depth = frame.f_back, depth + 1
    return depth + wanted


@replaces(sys._getframe)
def caller(depth: int = 0, /) -> FrameType:
    return sys._getframe(_depth(depth))


@replaces(warnings.warn)
def warn(message: Any, category: Any = None, stacklevel: int = 1, *others: Any, **keywords: Any) -> None:
    if prefixes := keywords.get("skip_file_prefixes"):
        keywords["skip_file_prefixes"] = (*prefixes, _FRONT_END)
    level = max(stacklevel, 2) if prefixes else 1 + _depth(stacklevel - 1)
    warnings.warn(message, category, level, *others, **keywords)


def _then_refresh(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    result = function(*arguments, **keywords)
    if refusals.THREAD.refusals is not None:
        checking.refresh()
    return result


_setter: Any
for _setter in (
    *(np.seterr, warnings.simplefilter, warnings.filterwarnings, warnings.resetwarnings),
    *(getattr(kind, name) for kind in (np.errstate, warnings.catch_warnings) for name in ("__enter__", "__exit__")),
):
    replaces(_setter)(partial(_then_refresh, _setter))
replaces_method(ContextVar, "set", "reset")(_then_refresh)  # `np.errstate` as a decorator
