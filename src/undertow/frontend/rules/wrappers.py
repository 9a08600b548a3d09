"""Callables that hide a Python function behind compiled or generated code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np
from numpy._core import fromnumeric

from undertow.arrays.array import Array
from undertow.arrays.dispatch import TABLE
from undertow.frontend import attributes, compiled, contents, reach
from undertow.frontend.calls import RECOGNISERS, callee, remembered, replaces
from undertow.frontend.classes import member
from undertow.frontend.operands import exposed
from undertow.frontend.twins import twin
from undertow.recording import tape

Rule = Callable[..., Any]

_CACHED = type(functools.cache(len))


def _through_method(thing: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """How `np.cumsum` and its kin treat a table or a subclass: by its own method, if that takes the arguments."""
    if hasattr(thing, name):
        with suppress(TypeError):
            return getattr(thing, name)(*arguments, **keywords)
    return getattr(np.asarray(thing), name)(*arguments, **keywords)


# From NumPy 2.6 on, the function that does this is compiled, and so has no twin of its own.
if type(_DELEGATE := vars(fromnumeric)["_wrapfunc"]) is not FunctionType:
    replaces(_DELEGATE)(lambda *arguments, **keywords: twin(_through_method)(*arguments, **keywords))


def _of_partial(wrapper: Any) -> Rule | None:
    if isinstance(wrapper, partial) and type(wrapper).__call__ is partial.__call__:
        return partial(callee(wrapper.func), *wrapper.args, **wrapper.keywords)
    return callee(wrapper.__func__) if type(wrapper) is staticmethod else None


def _of_cache(wrapper: Any) -> Rule | None:
    """What may depend on a differentiated value is cached for one transform only, since its gradient ends with that."""
    if type(wrapper) is not _CACHED:
        return None
    function, results = wrapper.__wrapped__, {}
    # A closure or a method can see such values without being given any. If it has run already, its cache answers.
    sees_more = getattr(function, "__closure__", None) or "." in getattr(function, "__qualname__", "")
    is_new = bool(sees_more) and not wrapper.cache_info().currsize

    def cached(*arguments: Any, **keywords: Any) -> Any:
        if not is_new and not contents.has_arrays((arguments, keywords)):
            return wrapper(*arguments, **keywords)
        given = (arguments, tuple(keywords.items()))
        key = contents.mapped(lambda x: (Array, *tape.origin(x._value)) if isinstance(x, Array) else x, given)
        if key not in results:
            results[key] = callee(function)(*arguments, **keywords)
        return results[key]

    return remembered(wrapper, cached)


def _of_accelerated(wrapper: Any) -> Rule | None:
    """A function that Numba or the like has compiled. It keeps the original as `py_func`."""
    if type(wrapper) is MethodType or isinstance(wrapper, type):
        return None
    is_ufunc = type(member(type(wrapper), "_dispatcher")) is MemberDescriptorType
    elementwise = getattr(getattr(wrapper, "_dispatcher", None), "py_func", None) if is_ufunc else None
    function = elementwise or (type(wrapper).__dictoffset__ and vars(wrapper).get("py_func"))
    if type(function) is not FunctionType:
        return None

    def call(*arguments: Any, **keywords: Any) -> Any:
        if not contents.has_arrays((arguments, keywords)):
            return compiled.call(wrapper, arguments, keywords, has_callbacks=False)
        return callee(np.vectorize(function) if elementwise else function)(*arguments, **keywords)

    return call


def _of_vectorized(wrapper: Any) -> Rule | None:
    """The function may close over differentiated values, and give them for plain arguments."""
    if not isinstance(wrapper, np.vectorize) or reach.of_library([wrapper.pyfunc]) is not None:
        return None
    rule = TABLE.find(MethodType(np.vectorize.__call__, wrapper))
    if rule is None or not callable(wrapper.pyfunc) or member(type(wrapper), "__call__") is not np.vectorize.__call__:
        return None

    def call(*arguments: Any, **keywords: Any) -> Any:
        arguments, keywords = contents.mapped(exposed, contents.resolved((arguments, keywords)))
        result = rule(*arguments, **keywords)
        return result if contents.is_traced(result) else contents.plain(result)

    return call


def _of_generated_constructor(method: Any) -> Rule | None:
    """The `__init__` of a dataclass has no source. It runs on a blank object, and its steps are then repeated."""
    if type(method) is not MethodType or getattr(method.__func__, "__name__", None) != "__init__":
        return None
    instance, function = method.__self__, method.__func__
    settings = getattr(type(instance), "__dataclass_params__", None)
    if settings is None or getattr(getattr(function, "__code__", None), "co_filename", None) != "<string>":
        return None

    def initialise(*arguments: Any, **keywords: Any) -> None:
        calls: list[tuple[Any, ...]] = []
        blank = _Blank()
        vars(blank)["__post_init__"] = lambda *given: calls.append(given)
        function(blank, *arguments, **keywords)
        del vars(blank)["__post_init__"]
        for name, value in vars(blank).items():
            if settings.frozen:
                attributes.assign(value, instance, name, object.__setattr__)
            else:
                attributes.store_attribute(value, instance, name)
        for given in calls:
            callee(attributes.attribute(instance, "__post_init__"))(*given)

    return initialise


class _Blank:
    pass


RECOGNISERS.extend([_of_partial, _of_cache, _of_accelerated, _of_vectorized, _of_generated_constructor])
