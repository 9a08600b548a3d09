"""Conversions between arrays and numbers. All keep the gradient."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from enum import Enum
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array, cell, given_way, holds_array, put_together, unboxed
from undertow.arrays.numbers import Number, as_number, is_followed
from undertow.frontend import contents, numerical, operators, shortcuts, staleness
from undertow.frontend.calls import callee, replaces, replaces_method
from undertow.frontend.classes import python_method
from undertow.frontend.kinds import PLAIN
from undertow.frontend.methods import ndarray_method
from undertow.frontend.operands import exposed, operand_for_numpy, real_ndarray
from undertow.frontend.protocols import consumed
from undertow.recording import loans, refusals


def _scalar(kind: type, thing: Any) -> Any:
    """`thing`, or the number that it converts itself to, as an `Array` if it has a gradient."""
    if not isinstance(thing, Array):
        method = python_method(type(thing), f"__{kind.__name__}__") or python_method(type(thing), "__float__")
        thing = callee(method)(thing) if method else contents.bare(thing)
    if not isinstance(thing, Array):
        return thing
    if not is_followed(thing._value):
        return contents.plain(thing)
    if thing.ndim or (thing.dtype.kind == "c" and kind is float):
        stand_in = contents.in_numpy(thing, np.zeros(thing.shape, thing.dtype))
        kind(stand_in)  # raises or warns, as the installed NumPy does
    return thing


@replaces(float)
@shortcuts.as_float
def as_float(*arguments: Any, **keywords: Any) -> Any:
    if len(arguments) != 1 or keywords or type(arguments[0]) in PLAIN:
        return float(*arguments, **keywords)
    x: Any = _scalar(float, arguments[0])
    if not isinstance(x, Array):
        return float(x)
    return as_number(x if x.dtype.kind == "f" else as_array(x).real.astype(float))


@replaces(complex)
@partial(shortcuts.plainly, complex)
def as_complex(*arguments: Any, **keywords: Any) -> Any:
    given, named = [_scalar(complex, x) for x in arguments], {k: _scalar(complex, x) for k, x in keywords.items()}
    if not holds_array([*given, *named.values()]):
        return complex(*given, **named)
    return _from_parts(*given, **named)


def _from_parts(real: Any = 0.0, imag: Any = 0.0) -> Any:
    real, imag = as_array(real), as_array(imag)
    result: Any = np.zeros_like(real, complex, shape=())
    result.real = real.real - imag.imag if imag.dtype.kind == "c" else real.real
    result.imag = imag.real + real.imag if real.dtype.kind == "c" else imag.real
    return as_number(result)


def _on_bare(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*map(contents.bare, arguments), **keywords)


replaces(int)(shortcuts.discrete(int, partial(_on_bare, int)))
replaces(hash)(shortcuts.plainly(hash, partial(_on_bare, hash)))
replaces(bool)(shortcuts.plainly(bool, lambda *arguments: bool(*map(operators.tested, arguments))))


@replaces(round)
@partial(shortcuts.discrete, round)
def rounded(*arguments: Any, **keywords: Any) -> Any:
    if arguments and not isinstance(arguments[0], Array) and (method := python_method(type(arguments[0]), "__round__")):
        return callee(method)(*arguments, *keywords.values())
    return round(*arguments, **keywords)


replaces(abs)(operators.QUICK[operator.abs])
replaces(divmod)(lambda x, y, /: operators.binary(divmod, x, y))


@replaces(pow)
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    return operators.binary(operator.pow, base, exp) if mod is None else pow(base, exp, mod)


def _numpy_scalar(kind: Any) -> None:
    @replaces(kind)
    def convert(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) == 1 and type(arguments[0]) not in PLAIN:
            thing = operand_for_numpy(arguments[0])
            if contents.is_traced(thing):
                return unboxed(as_array(thing).astype(kind))
            arguments = (contents.plain(thing),)
        return kind(*arguments, **keywords)


for _kind in {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]}:
    _numpy_scalar(_kind)


def _of_objects(nest: Any) -> np.ndarray:
    """An ndarray whose elements are the scalars of `nest`, as objects."""
    hidden = np.array(contents.mapped(_hide, nest), object)
    for place in np.ndindex(hidden.shape):
        hidden[place] = contents.mapped(lambda x: x.array if type(x) is _Hidden else x, hidden[place])
    return hidden


class _Hidden:
    """An element that NumPy must not try to convert."""

    def __init__(self, array: Array) -> None:
        self.array = array


def _hide(leaf: Any) -> Any:
    if not isinstance(leaf, Array):
        return leaf
    return list(map(_hide, leaf)) if leaf.ndim else _Hidden(leaf)


def _array_maker(function: Any) -> None:
    usual = numerical.calling(function)

    @replaces(function)
    @partial(shortcuts.array, function)
    def make(*arguments: Any, **keywords: Any) -> Any:
        if not arguments:
            return usual(**keywords)
        if len(arguments) == 1 and not keywords and (whole := put_together(arguments[0])) is not None:
            return cell(whole)
        thing, dtype = arguments[0], arguments[1] if len(arguments) > 1 else keywords.get("dtype")
        is_of_objects = type(thing) is np.ndarray and thing.dtype == object
        if is_of_objects and (dtype is None or np.dtype(dtype) == object):
            return function(*arguments, **keywords)
        if is_of_objects or isinstance(thing, list | tuple | deque):
            thing = contents.mapped(exposed, thing)
        if isinstance(keywords.get("copy"), Enum):  # NumPy's own spelling of True, False and None
            keywords["copy"] = {"ALWAYS": True, "NEVER": False}.get(keywords["copy"].name)
        if holds_array(thing):
            if dtype is not None and np.dtype(dtype) == object:
                return _of_objects(thing)
            # What has no gradient is NumPy's own.
            if not contents.is_traced(thing):
                is_shared = function is not np.array and isinstance(thing, Array)
                thing = real_ndarray(thing) if is_shared else contents.plain(thing)
        return usual(thing, *arguments[1:], **keywords)


for _maker in np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray:
    _array_maker(_maker)


@replaces(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, **keywords: Any) -> Any:
    items = contents.resolved(list(islice(consumed(iter), None if count < 0 else count)))
    return numerical.carefully(np.fromiter, (items, dtype, count), keywords)


@replaces_method((Array, np.ndarray), "__array__")
def own_array(method: Any, *arguments: Any, **keywords: Any) -> Any:
    owner = method.__self__
    if isinstance(contents.bare(owner), Array):
        return callee(np.asarray)(owner, *arguments, **keywords)
    return method(*arguments, **keywords)


@replaces_method(getattr(np._core._multiarray_umath, "_array_converter", ()), "wrap")  # type: ignore[attr-defined]
@replaces_method(np.ndarray, "__array_wrap__")
def wrapped(method: Any, array: Any, /, *others: Any, **keywords: Any) -> Any:
    """Giving a result the class of an argument."""
    result = method(real_ndarray(array), *others, **keywords)
    return result if isinstance(result, np.ndarray) or not contents.has_arrays(array) else contents.bare(array)[()]


@replaces_method(np.ndarray, "astype")
def astype(method: Any, *arguments: Any, **keywords: Any) -> Any:
    owner = method.__self__
    if owner.dtype == object and holds_array(nest := owner.tolist()):
        owner = as_array(nest)
    return ndarray_method("astype", owner, *arguments, **keywords)


@replaces_method(np.ndarray, "__array_ufunc__")
def plain_ufunc(method: Any, ufunc: np.ufunc, way: str, /, *inputs: Any, **keywords: Any) -> Any:
    """What a subclass's own `__array_ufunc__` hands on to."""
    operands = (*inputs, *keywords.get("out", ()))
    if any(python_method(type(x), "__array_ufunc__") and not isinstance(x, Array) for x in operands):
        return NotImplemented
    return callee(ufunc if way == "__call__" else getattr(ufunc, way))(*inputs, **keywords)


@replaces_method(np.ndarray, "__array_function__")
def plain_function(method: Any, function: Any, kinds: Any, arguments: Any, keywords: Any, /) -> Any:
    if not all(issubclass(kind, np.ndarray) for kind in kinds):
        return NotImplemented
    return numerical.carefully(function, tuple(arguments), dict(keywords), may_defer=False)


@replaces_method(np.ndarray, "__array_finalize__", "__len__", "__sizeof__", "__init__")
def without_elements(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return method(*arguments, **keywords)


def _on_real_memory(function: Any) -> None:
    """These make views of what they are given, and a view of a real ndarray stands for the shadow's."""

    @replaces(function)
    def viewing(*arguments: Any, **keywords: Any) -> Any:
        given = contents.mapped(real_ndarray, (arguments, keywords))
        if function is np.nditer and contents.has_arrays(given) and "buffered" in str(given[0][1:]) + str(keywords):
            raise refusals.no_rule("nditer with a buffer")
        for leaf in contents.leaves(given):
            if isinstance(leaf, np.ndarray):
                loans.recall(leaf)
        return function(*given[0], **given[1])


_on_real_memory(np.nditer)
_on_real_memory(np.lib.stride_tricks.as_strided)


@replaces_method(type, "__new__")
def new(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if method.__self__ is np.ndarray and "buffer" in keywords:
        keywords["buffer"] = real_ndarray(keywords["buffer"])
    return method(*(map(contents.current, arguments) if method.__self__ is tuple else arguments), **keywords)


def _weakly(function: Any, first: int) -> None:
    """From some argument on, a Python number takes the precision of the arrays beside it."""
    usual = numerical.calling(function)

    @replaces(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if Number in map(type, arguments):
            typed = [np.empty(0, x) if isinstance(x, type | np.dtype) else x for x in arguments[first:]]
            arguments = (*arguments[:first], *given_way(typed))
        return usual(*arguments, **keywords)


_weakly(np.where, 1)
_weakly(np.clip, 0)
_weakly(np.result_type, 0)


def _equality(function: Any) -> None:
    usual = numerical.calling(function)

    @replaces(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > 1:
            staleness.check_equality(*map(contents.current, arguments[:2]))
        return usual(*arguments, **keywords)


_function: Any
for _function in np.array_equal, np.array_equiv, np.allclose:
    _equality(_function)


@replaces_method(Array, "setflags")
def setflags(method: Any, *arguments: Any, **keywords: Any) -> None:
    """An `Array` has no flags to set. A program that makes one read-only does not go on to write to it."""


replaces_method((Array, np.ndarray), "__float__")(lambda method: as_float(contents.bare(method.__self__)))
replaces_method((Array, np.ndarray), "__complex__")(lambda method: as_complex(contents.bare(method.__self__)))
