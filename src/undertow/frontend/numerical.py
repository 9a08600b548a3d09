"""Calling a function of NumPy's or SciPy's.

Given plain values it runs as it is. Given an `Array` it is replaced by its rule in the table. If it has none, or if it
could meet an `Array` on its way, its own Python is rewritten like the user's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from undertow.frontend import adapters, checking, compiled, contents, effects, reach
from undertow.frontend.classes import python_method
from undertow.frontend.kinds import ARGUMENTS, CHECKING, INERT, RULED
from undertow.frontend.twins import twin
from undertow.tracing import loans, shadows
from undertow.tracing.array import Array, as_array, holds_array
from undertow.tracing.buffers import SHADOWS, WRITING
from undertow.tracing.dispatch import TABLE

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_ORDINARY = (Array, np.ndarray, np.generic, dict)
_METHOD = type(np.ndarray.sum)


def calling(function: Any) -> Callable[..., Any]:
    """What rewritten code calls in place of `function`."""
    rule = TABLE.find(function)

    def call(*arguments: Any, **keywords: Any) -> Any:
        kinds = {*map(type, arguments), *map(type, keywords.values())} if keywords else set(map(type, arguments))
        if kinds <= ARGUMENTS:
            if WRITING.causes:
                recall(function, arguments, keywords)
            return function(*arguments, **keywords)
        if rule is not None and kinds <= RULED and (result := rule(*arguments, **keywords)) is not NotImplemented:
            return result
        return carefully(function, arguments, keywords)

    if type(function) is not np.ufunc or rule is None:
        return call
    count = function.nin

    def call_ufunc(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == count and not keywords:
            for argument in arguments:
                if type(argument) not in INERT:
                    break
            else:
                return rule(*arguments)
        return call(*arguments, **keywords)

    return call_ufunc


def _declares_writes(function: Any) -> bool:
    """Whether `effects` can tell what a function writes to."""
    if type(function) in (np.ufunc, effects.DISPATCHER, _METHOD) or type(getattr(function, "__self__", 0)) is np.ufunc:
        return True
    return getattr(function, "__module__", None) == "numpy"


def _targets(function: Any, arguments: Arguments, keywords: Keywords) -> list[np.ndarray]:
    places = effects.written(function, len(arguments), keywords) if _declares_writes(function) else ()
    given = [keywords[place] if type(place) is str else arguments[int(place)] for place in places]
    return [leaf for leaf in contents.leaves(given) if isinstance(leaf, np.ndarray)] if given else []


def recall(function: Any, arguments: Arguments, keywords: Keywords, reached: Any = None) -> None:
    if _declares_writes(function):
        reached = _targets(function, arguments, keywords)
    for thing in (*arguments, *keywords.values()) if reached is None else reached:
        if isinstance(thing, np.ndarray):
            loans.recall(thing)


def exposed(thing: Any) -> Any:
    """The `Array` that an object gives NumPy through `__array__`, or the object itself if it gives none."""
    kind = type(thing)
    method = None if isinstance(thing, _ORDINARY) else python_method(kind, "__array__")
    if method is None:
        return thing
    if adapter := adapters.of_type(kind):
        return adapter.array(thing)
    held = contents.resolved(getattr(thing, "__dict__", None))
    if hasattr(kind, "__array_ufunc__") or hasattr(kind, "__array_function__") or not any(_arrays(held)):
        return thing
    found = contents.current(TABLE.callee(method)(thing))
    return found if isinstance(found, Array) else thing


def _arrays(thing: Any) -> Any:
    return (True for _ in contents.arrays_in(thing))


def _from_objects(thing: Any) -> Any:
    """An ndarray of objects that holds `Array`s is a nest of lists, as far as arithmetic goes."""
    if type(thing) is np.ndarray and thing.dtype == object and holds_array(nest := thing.tolist()):
        return as_array(nest)
    return thing


def _override(function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    """Do NumPy's dispatch to a class that is written in Python, such as a quantity with units."""
    is_ufunc = type(function) is np.ufunc
    if (not is_ufunc and type(function) is not effects.DISPATCHER) or "out" in keywords or "like" in keywords:
        return NotImplemented
    candidates = arguments if is_ufunc else contents.leaves(arguments[:1])
    name = "__array_ufunc__" if is_ufunc else "__array_function__"
    owners = {type(x): x for x in reversed(candidates) if not isinstance(x, Array) and python_method(type(x), name)}
    if len(owners) != 1 or (is_ufunc and len(arguments) != function.nin):
        return NotImplemented
    ((kind, owner),) = owners.items()
    method = TABLE.callee(python_method(kind, name))
    if is_ufunc:
        return method(owner, function, "__call__", *arguments, **keywords)
    return method(owner, function, (kind,), arguments, keywords)


def carefully(function: Any, arguments: Arguments, keywords: Keywords, rule: Any = None) -> Any:
    """Make a call that has anything but plain values among its arguments. `rule` overrides the table's."""
    originals = (*arguments, *keywords.values())
    given = arguments, keywords
    if SHADOWS:
        given = contents.resolved(given)
    found = contents.leaves(given)
    if others := [leaf for leaf in found if type(leaf) not in ARGUMENTS and not isinstance(leaf, _ORDINARY)]:
        adapter = next(filter(None, (adapters.of_type(type(leaf)) for leaf in others)), None)
        if adapter is not None and _declares_writes(function):
            return adapter.call(function, *given)
        if (result := _override(function, *given)) is not NotImplemented:
            return result
        given = contents.mapped(exposed, given)
        found = contents.leaves(given)
    if holds_array(found):
        result = _with_arrays(function, *given, rule)
        if result is not NotImplemented:
            return _as_given(result, originals)
    elif (reached := reach.of_library(found)) is not None:
        if WRITING.causes:
            recall(function, *given, reached)
        return function(*given[0], **given[1])
    return _without_rule(function, *given)


def _as_given(result: Any, originals: Arguments) -> Any:
    """An ndarray that comes back, as `out` does, is the caller's own object and not its shadow."""
    if SHADOWS:
        for original in originals:
            if type(original) is np.ndarray and contents.current(original) is result:
                return original
    return result


def _with_arrays(function: Any, arguments: Arguments, keywords: Keywords, rule: Any) -> Any:
    targets = [x for x in _targets(function, arguments, keywords) if type(x) is np.ndarray]
    if targets and contents.is_traced((arguments, keywords)):
        for target in targets:
            if target.dtype.kind in "fc" and target.flags.writeable:
                shadows.of(target)
        arguments, keywords = contents.resolved((arguments, keywords))
    rule = rule or TABLE.find(function)
    if rule is None and type(function) is FunctionType and arguments:
        method = TABLE.find(MethodType(function, arguments[0])) if arguments[0] is not None else None
        rule = method and (lambda _, *others, **named: method(*others, **named))
    if rule is None and type(function) is effects.DISPATCHER:
        rule = partial(_at_once, function)
    if rule is None:
        return NotImplemented
    arguments = tuple(map(_from_objects, arguments))
    return checking.checked(function, rule, arguments, keywords) if CHECKING.causes else rule(*arguments, **keywords)


def _at_once(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return TABLE.without_rule(function, arguments, keywords)


def _without_rule(function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    python = getattr(function, "_implementation", None) if type(function) is effects.DISPATCHER else function
    overridden = python is not function and any(
        python_method(type(leaf), "__array_function__") for leaf in contents.leaves((arguments, keywords))
    )
    if type(python) is FunctionType and not overridden:
        return twin(python)(*arguments, **keywords)
    if _declares_writes(function) and not holds_array([*arguments, *keywords.values()]):
        recall(function, arguments, keywords)
        return function(*arguments, **keywords)
    return compiled.call(function, arguments, keywords)


def ndarray_method(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a method of an ndarray or of an `Array`, which is the first argument."""
    kinds = {*map(type, arguments), *map(type, keywords.values())}
    if kinds <= RULED or (kinds <= ARGUMENTS and not WRITING.causes):
        return getattr(arguments[0], name)(*arguments[1:], **keywords)

    def rule(array: Any, *others: Any, **named: Any) -> Any:
        if type(array) is np.ndarray and not contents.is_traced((others, named)):
            loans.recall(array)
            return getattr(array, name)(*contents.plain(others), **contents.plain(named))
        return getattr(as_array(array), name)(*others, **named)

    def original(array: Any, *others: Any, **named: Any) -> Any:
        return getattr(array, name)(*others, **named)

    descriptor = getattr(np.ndarray, name, None)
    is_array = isinstance(arguments[0], np.ndarray) or not arguments[0]._is_scalar
    return carefully(descriptor if is_array and descriptor else original, arguments, keywords, rule)
