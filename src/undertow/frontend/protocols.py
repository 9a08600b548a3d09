"""The hooks for loops, unpacking, `with` and `match`."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import combinations, count, product
from types import GeneratorType
from typing import Any

import numpy as np

from undertow.frontend import adapters, contents, hooks, items, unhooked
from undertow.frontend.building import HOOKS, hook, is_rewritten, quick_hook
from undertow.frontend.calls import callee
from undertow.frontend.classes import MISSING, bound, member, package_of, python_method
from undertow.frontend.kinds import ARRAY_TYPES
from undertow.frontend.loops.turns import Combined
from undertow.recording.buffers import SHADOWS, WRITING, shadowed

_VIEWS = [type(getattr(kind(), name)()) for kind in (dict, OrderedDict) for name in ("keys", "values", "items")]
_COMPILED: frozenset[Any] = frozenset({range, list, tuple, dict, set, str, zip, enumerate, map, *_VIEWS, *ARRAY_TYPES})
_OF_TUPLES = frozenset({zip, enumerate, type({}.items())})
_APPARENT = (float, complex, np.ndarray, *(np.dtype(code).type for code in "?bhilBHILefdFD"))


def _flat_elements(iterator: Any) -> Iterator[Any]:
    flat = iterator if type(iterator) is np.flatiter else iterator.iter
    for position, element in zip(count(flat.index), iterator):
        if SHADOWS and (array := shadowed(flat.base)) is not flat.base:
            element = array.flat[position] if flat is iterator else (element[0], array[element[0]])
        yield element


def resumed(method: Any, /, *arguments: Any) -> Any:
    """Resume a generator. One that was made outside the transform has no hooks."""
    generator = method.__self__
    if WRITING.causes and (frame := generator.gi_frame) is not None and not is_rewritten(frame.f_code):
        is_ours = package_of(frame.f_globals.get("__name__")) == "undertow"  # an adapter's takes its own precautions
        if not is_ours:
            unhooked.protect(generator.__qualname__, frame.f_locals.values(), frame.f_code, frame.f_globals)
    return method(*arguments)


def _by_position(get: Callable[[int], Any]) -> Iterator[Any]:
    for position in count():
        try:
            element = get(position)
        except (IndexError, StopIteration):
            return
        yield element


class _Stepping:
    """An iterator with another function in place of its `__next__`."""

    def __init__(self, iterator: Any, step: Callable[[], Any]) -> None:
        self._iterator, self._step = iterator, step

    def __iter__(self) -> _Stepping:
        return self

    def __next__(self) -> Any:
        return self._step()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_iterator"), name)  # `yield from` uses `send` and `throw`


@quick_hook(partial(hooks.unless_among, _COMPILED))
def iterated(thing: Any) -> Any:
    """What to loop over in place of `thing`."""
    kind = type(thing)
    if kind is GeneratorType:
        return thing if is_rewritten(thing.gi_code) else _Stepping(thing, partial(resumed, thing.__next__))
    if kind is np.flatiter or kind is np.ndenumerate:
        return _flat_elements(thing)
    if kind is np.ndarray:  # rows are views, which stand for the shadow's
        return hooks.Elements(thing) if thing.ndim == 1 and thing.dtype.kind in "fc" else thing
    if adapter := adapters.of_type(kind):
        return adapter.call(iter, (thing,), {}) if hasattr(kind, "__iter__") else thing
    if method := python_method(kind, "__iter__"):
        iterator = callee(method)(thing)
        return _Stepping(iterator, callee(iterator.__next__)) if python_method(type(iterator), "__next__") else iterator
    if contents.is_subclass_instance(thing) and thing.ndim and contents.bare(thing) is not thing:
        return map(partial(items.item, thing), range(len(thing)))
    if member(kind, "__iter__") is MISSING and python_method(kind, "__getitem__"):
        return _by_position(callee(thing.__getitem__))
    return contents.current(thing)


def consumed(thing: Any) -> Any:
    """As `iterated`, where no code of the user's runs between one element and the next."""
    return contents.current(thing) if type(thing) is np.ndarray else iterated(thing)


@quick_hook(hooks.unpacked)
def unpacked(thing: Any) -> Any:
    """The targets may be nested, and then Python takes the elements apart too."""
    if type(thing) is tuple or type(thing) is list:
        return tuple(map(contents.resolved, thing))
    return consumed(thing)


@hook
def iterated_and_unpacked(thing: Any) -> Any:
    return iterated(thing) if type(thing) in _OF_TUPLES else iterated_and_nested(thing)


@hook
def iterated_and_nested(thing: Any) -> Any:
    return map(unpacked, iterated(thing))


@hook
def combined(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """A call at the head of a `for` loop, which is put off if a compiled loop can go through its result."""
    if function is enumerate or function is zip or function is reversed or function is np.ndenumerate:
        return Combined(function, arguments, keywords)
    if function is product and type(keywords.get("repeat", 1)) is int:
        pools = tuple(map(_pool, arguments))
        return Combined(function, pools, keywords, math.prod(map(len, pools)) ** max(keywords.get("repeat", 1), 0))
    if function is combinations and len(arguments) == 2 and type(arguments[1]) is int and arguments[1] >= 0:
        pool = _pool(arguments[0])
        return Combined(function, (pool, arguments[1]), keywords, math.comb(len(pool), arguments[1]))
    if function is np.ndindex:
        shape = arguments[0] if len(arguments) == 1 and type(arguments[0]) is tuple else arguments
        if all(type(length) is int for length in shape):
            return Combined(function, shape, keywords, math.prod(shape))
    return _made(Combined(function, arguments, keywords))


def _pool(source: Any) -> Any:
    """`itertools` copies what it is given, so a later store into that does not change the loop's items."""
    return source if type(source) is range else tuple(consumed(_made(source)))


def _made(source: Any) -> Any:
    if type(source) is not Combined:
        return source
    return callee(source.function)(*map(_made, source.arguments), **source.keywords)


def _through(iteration: Callable[[Any], Any], source: Any) -> Any:
    return iteration(_made(source))


for _iteration in iterated, iterated_and_unpacked, iterated_and_nested:
    HOOKS[_iteration.__name__, "combined"] = hooks.unless_among(frozenset({range}), partial(_through, _iteration))


class _Managed:
    def __init__(self, manager: Any) -> None:
        self._enter, self._exit = (callee(bound(member(type(manager), x), manager)) for x in ("__enter__", "__exit__"))

    def __enter__(self) -> Any:
        return self._enter()

    def __exit__(self, *details: Any) -> Any:
        return self._exit(*details)


@hook
def managed(manager: Any) -> Any:
    kind = type(manager)
    return _Managed(manager) if python_method(kind, "__enter__") and hasattr(kind, "__exit__") else manager


class _Apparent(type):
    original: type

    def __instancecheck__(cls, thing: Any) -> bool:
        return issubclass(contents.apparent_type(thing), cls.original) or isinstance(thing, cls.original)


@lru_cache(maxsize=64)
def _stand_in(kind: type) -> type:
    # As a subclass it inherits the way in which `case float(x)` binds the subject.
    return _Apparent(kind.__name__, (kind,) if kind in (float, complex) else (), {"original": kind})


@hook
def pattern_class(kind: Any) -> Any:
    """What to match against in place of a class, so that an `Array` matches as what it stands for."""
    is_concerned = isinstance(kind, type) and any(issubclass(each, kind) for each in _APPARENT)
    return _stand_in(kind) if is_concerned and kind is not object else kind
