"""Calls inside a loop. Python functions are inlined, and the others are looked up in tables."""

from __future__ import annotations

import ast
import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from undertow.bounded import remember
from undertow.frontend.classes import package_of, python_method
from undertow.frontend.loops import (
    arrays,
    draws,
    formulas,
    functions,
    interpolators,
    lists,
    methods,
    objects,
    scalars,
    scipy_formulas,
    sequences,
    tables,
)
from undertow.frontend.loops.context import Context, Frame
from undertow.frontend.loops.liveness import liveness_of
from undertow.frontend.loops.values import (
    NONE,
    ONWARD,
    RESULT,
    UNBOUND,
    Closure,
    Fields,
    Items,
    Known,
    Method,
    NotTaken,
    Outside,
    Roster,
    Scalar,
    Value,
    described,
)
from undertow.frontend.sources import source_of
from undertow.regions.statements import COMPLEX, FLOAT, INT

Keywords = dict[str, Value]

_MAX_CALLS = 12  # inside one another
_NOT_INLINED = frozenset({"numpy", "scipy", "pandas", "undertow", *sys.stdlib_module_names})
_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SOURCES: dict[tuple[CodeType, str], Any] = {}

_signature_of = lru_cache(maxsize=256)(inspect.signature)


def _source_of(function: Any) -> Any:
    code = function.__code__
    key = code, code.co_filename
    return _SOURCES.get(key) or remember(_SOURCES, key, source_of(code, function.__globals__), 256)


def _default(name: str, function: Any) -> Any:
    code = function.__code__
    position = code.co_varnames.index(name) - code.co_argcount
    return function.__defaults__[position] if position < 0 else function.__kwdefaults__[name]


def _fitted(translation: Callable[..., Value], name: str, arguments: list[Any], keywords: Keywords) -> Value:
    try:
        _signature_of(translation).bind(*arguments, **keywords)
    except TypeError:
        raise NotTaken(f"a call of {name} with these arguments") from None
    return translation(*arguments, **keywords)


def _is_lower(factored: Any) -> bool:
    _, lower = factored
    return bool(lower)


def _factor_and_flag(t: Context, factored: Any) -> Items:
    """From SciPy 1.18 on, the flag that `cho_factor` gives is an array without axes, which a region cannot take."""
    flag = t.bound(t.inputs.at(factored.place, _is_lower, _is_lower))
    return Items((sequences.item(t, factored, t.integer(0)), flag))


class Caller:
    def __init__(self, t: Context, body: Callable[[Any], None]) -> None:
        """`body` translates that of a definition, in the present frame."""
        self.t, self._body = t, body

    def at(self, node: ast.AST, function: Value, arguments: list[Value], keywords: Keywords) -> Value:
        with self.t.on_path(node):
            return self.call(function, arguments, keywords)

    def call(self, function: Value, arguments: list[Value], keywords: Keywords) -> Value:
        t, kind = self.t, objects.class_of(self.t, function)
        if isinstance(function, Method):
            return self._method(function, arguments, keywords)
        if isinstance(function, Known):
            return self._known(function.thing, arguments, keywords)
        if isinstance(function, Closure):
            return self._inline(function, function.definition, function.code, arguments, keywords)
        is_plain_call = len(arguments) == 1 and not keywords
        if isinstance(function, Outside) and is_plain_call and interpolators.is_interpolator(kind):
            formula, *table = interpolators.formula_of(t, function)
            return self._known(formulas.at_each, [formula, functions.operand(t, arguments[0]), *table], {})
        if kind is not None and python_method(kind, "__call__"):
            return self.call(objects.of_class(t, kind, "__call__"), [function, *arguments], keywords)
        if not isinstance(function, Outside):
            raise NotTaken(f"a call of {described(function)}")
        thing = t.inputs.things[function.place]

        def part(name: str) -> Value:
            return t.bound(t.inputs.at(function.place, name, attrgetter(name)))

        if type(getattr(thing, "__self__", None)) is np.random.RandomState:  # as `np.random.normal` is a method of one
            return self._method(Method(part("__self__"), t.known(part("__name__"), "a name")), arguments, keywords)
        if kind is MethodType:
            return self.call(part("__func__"), [part("__self__"), *arguments], keywords)
        if kind is partial:
            given = self.keywords_in(part("keywords")) | keywords
            return self.call(part("func"), [*functions.as_tuple(t, part("args")).items, *arguments], given)
        if kind is not FunctionType or package_of(thing.__globals__.get("__name__")) in _NOT_INLINED:
            raise NotTaken(f"a call of {getattr(thing, '__name__', type(thing).__name__)}")
        return self._function(function, thing, arguments, keywords)

    def keywords_in(self, given: Value) -> Keywords:
        if not sequences.is_dict(self.t, given):
            raise NotTaken(f"** of {described(given)}")
        return {name: sequences.item(self.t, given, Known(name)) for name in sequences.keys(self.t, given)}

    def _method(self, method: Method, arguments: list[Value], keywords: Keywords) -> Value:
        t, owner, name = self.t, method.owner, method.function
        if not isinstance(name, str):
            return self.call(name, [owner, *arguments], keywords)
        if isinstance(owner, Known) and name == "at":
            return self._known(formulas.at, [*arguments, owner], keywords)
        if isinstance(owner, Scalar) or arrays.is_array(owner):
            table = methods.METHODS
        elif sequences.is_list(t, owner) or sequences.is_dict(t, owner):
            table = _OF_LISTS if sequences.is_list(t, owner) else _OF_DICTS
        elif tables.is_series(t, owner):
            table = {"to_numpy": tables.numbers}
        else:
            table = {"outer": _outer} if isinstance(owner, Known) else draws.METHODS.get(t.type_of(owner), {})
        if (found := table.get(name)) is None:
            raise NotTaken(f"a call of the method {name}")
        if package_of(found.__module__) == "numpy":
            return self._known(found, [owner, *arguments], keywords)
        return _fitted(found, name, [t, owner, *arguments], keywords)

    def _known(self, function: Any, arguments: list[Value], keywords: Keywords) -> Value:
        t, name = self.t, getattr(function, "__name__", repr(function))
        if type(function) is FunctionType and function.__module__.startswith(("undertow.numpy", "undertow.scipy")):
            function = getattr(function, "__wrapped__", function)  # a mirror stands for its original
        of_doubles = scipy_formulas.of_arrays(function, name) or formulas.OF_DOUBLES.get(function)
        if formula := of_doubles or formulas.OF_ARRAYS.get(function):
            given = [x if isinstance(x, Known) else functions.operand(t, x) for x in arguments]
            if of_doubles and any(getattr(x, "dtype", FLOAT) not in (FLOAT, INT, COMPLEX) for x in given):
                raise NotTaken(f"{name} of what is not in double precision")
            return self._function(Known(formula), formula, given, keywords)
        if function is math.log and len(arguments) == 2:
            function = formulas.logarithm
        function = scipy_formulas.of_matrices(function, name) or formulas.OF_ANYTHING.get(function, function)
        if function is scipy_formulas.cho_solve and arguments and t.type_of(arguments[0]) is tuple:
            arguments = [_factor_and_flag(t, arguments[0]), *arguments[1:]]
        if type(function) is FunctionType and function.__module__ in (formulas.__name__, scipy_formulas.__name__):
            return self._function(Known(function), function, arguments, keywords)
        if function is map and len(arguments) > 1 and not keywords:
            each = sequences.zipped(t, *arguments[1:])
            return replace(each, at=lambda n: self.call(arguments[0], list(each.at(n).items), {}))  # type: ignore[union-attr]
        if isinstance(function, type) and package_of(function.__module__) not in _NOT_INLINED:
            return objects.constructed(t, function, arguments, keywords, self.call)
        is_ufunc = isinstance(function, np.ufunc)
        if (
            found := partial(functions.call_ufunc, function) if is_ufunc else functions.FUNCTIONS.get(function)
        ) is None:
            raise NotTaken(f"a call of {name}")
        return _fitted(found, name, [t, *arguments], keywords)

    def _function(self, function: Outside | Known, thing: Any, arguments: list[Value], keywords: Keywords) -> Value:
        if isinstance(source := _source_of(thing), str):
            raise NotTaken(f"a call of {thing.__name__}, which has no source")
        return self._inline(function, source.definition, thing.__code__, arguments, keywords)

    def _inline(
        self, function: Any, definition: Any, code: CodeType, arguments: list[Value], keywords: Keywords
    ) -> Value:
        t, outer = self.t, self.t.frame
        if code.co_flags & _SUSPENDING:
            raise NotTaken(f"a call of {code.co_name}, which is a generator")
        if sum(isinstance(step, ast.AST) for step in t.path) > _MAX_CALLS:
            raise NotTaken(f"a call of {code.co_name} that recurses")
        variables = self._parameters(function, code, [arrays.stored(t, x) for x in arguments], keywords)
        # The frame is part of the keys of what its loops carry, so it has to be the same each time.
        frame = Frame(code, liveness_of(definition, code), function, getattr(function, "frame", None))
        t.frame = frame = t.frames.setdefault(
            (t.path, definition, getattr(function, "place", None), frame.outer), frame
        )
        try:
            t.state |= {(frame, name): arrays.stored(t, value) for name, value in variables.items()}
            t.exit = ONWARD
            self._body(definition)
            result = t.state.get((frame, RESULT), NONE)
            for key in [key for key in t.state if type(key) is tuple and key[0] is frame]:
                del t.state[key]
        finally:
            t.frame = outer
        return result

    def _default(self, function: Outside | Known | Closure, name: str) -> Value:
        if isinstance(function, Outside):
            return self.t.inputs.at(function.place, ("default", name), partial(_default, name))
        if isinstance(function, Closure):
            return function.defaults.get(name, UNBOUND)
        default = _signature_of(function.thing).parameters[name].default
        return UNBOUND if default is inspect.Parameter.empty else scalars.constant(self.t, default)

    def _parameters(self, function: Any, code: CodeType, arguments: list[Value], given: Keywords) -> Keywords:
        keywords, count, end = dict(given), code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        variables = dict(zip(code.co_varnames[:count], arguments))
        for position, name in enumerate(code.co_varnames[:end]):
            if name not in variables:
                is_given = name in keywords and position >= code.co_posonlyargcount
                variables[name] = keywords.pop(name) if is_given else self._default(function, name)
        is_wrong, extras = any(x is UNBOUND for x in variables.values()), list(code.co_varnames[end:])
        if code.co_flags & inspect.CO_VARARGS:
            variables[extras.pop(0)], arguments = Items(tuple(arguments[count:])), []
        if code.co_flags & inspect.CO_VARKEYWORDS and variables.keys().isdisjoint(keywords):
            variables[extras.pop(0)], keywords = _new_dict(self.t, **keywords), {}
        if is_wrong or keywords or len(arguments) > count:
            raise NotTaken(f"a call of {code.co_name} with these arguments")
        return variables


@functions.translates(dict)
def _new_dict(t: Context, /, **given: Value) -> Fields:
    return Fields(tuple(arrays.stored(t, x) for x in given.values()), dict, t.new_identity(), tuple(given))


@functions.translates(list)
def _new_list(t: Context, *given: Value) -> Items | Roster:
    if len(given) > 1:
        raise NotTaken("a call of list with these arguments")
    return sequences.listed(t, list, *given)


def _append(t: Context, owner: Value, item: Value, /) -> Value:
    lists.append(t, lists.changed(t, owner), item)
    return NONE


def _extend(t: Context, owner: Value, items: Value, /) -> Value:
    lists.extend(t, lists.changed(t, owner), sequences.series(t, items))
    return NONE


def _view(entry: Callable[[Value, Value], Value], t: Context, owner: Value) -> Value:
    keys = sequences.series(t, owner)
    return replace(keys, at=lambda n: entry(keys.at(n), sequences.item(t, owner, keys.at(n))))


def _get(t: Context, owner: Value, key: Value, default: Value = NONE, /) -> Value:
    return sequences.item(t, owner, key) if t.known(key, "a key") in sequences.keys(t, owner) else default


def _outer(t: Context, ufunc: Known, first: Value, second: Value, /) -> Value:
    spread = Items((Known(...), *[NONE] * len((second := functions.array(t, second)).shape)))
    return functions.call_ufunc(ufunc.thing, t, sequences.item(t, functions.array(t, first), spread), second)


_OF_LISTS: dict[str, Any] = {
    "append": _append,
    "extend": _extend,
    "pop": lambda t, owner, index=None, /: lists.pop(t, lists.changed(t, owner), index),
    "copy": _new_list,
}
_OF_DICTS: dict[str, Any] = {
    "keys": lambda t, owner: sequences.series(t, owner),
    "values": lambda t, owner: _view(lambda _, value: value, t, owner),
    "items": lambda t, owner: _view(lambda *pair: Items(pair), t, owner),
    "get": _get,
}
