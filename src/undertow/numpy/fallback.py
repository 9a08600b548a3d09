"""Functions that have no rule. NumPy runs them at once, and a gradient that reaches one raises."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from undertow import observing
from undertow.arrays.array import Array, cell, value_of, wrap
from undertow.arrays.dispatch import TABLE
from undertow.dtypes import is_number
from undertow.recording import borrowing, levels, refusals
from undertow.recording.batches import for_each_example, is_batched
from undertow.recording.callsites import described
from undertow.recording.recorder import live_levels, read
from undertow.recording.transcripts import fails, happens
from undertow.runtime import orders
from undertow.runtime.values import Value

# What a function may return beside `Array`s without taking a differentiable number out of sight.
_DISCRETE = (int, str, np.dtype, type, slice)


def map_leaves(function: Callable[[Any], Any], thing: Any) -> Any:
    if isinstance(thing, dict):
        return {key: map_leaves(function, item) for key, item in thing.items()}
    if not isinstance(thing, (list, tuple)):
        return function(thing)
    items = [map_leaves(function, item) for item in thing]
    return type(thing)(*items) if hasattr(thing, "_fields") else type(thing)(items)


def is_numeric(thing: Any) -> bool:
    return (type(thing) is np.ndarray and is_number(thing.dtype)) or isinstance(thing, (np.number, np.bool))


def _leaves(wanted: Callable[[Any], bool], thing: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, thing)
    return list(filter(wanted, found))


def _is_array(thing: Any) -> bool:
    return isinstance(thing, Array)


def values_in(thing: Any) -> list[Value]:
    return [array._value for array in _leaves(_is_array, thing)]


def _replaced(wanted: Callable[[Any], bool], thing: Any, make: Callable[[Any, Any], Any], new: Any) -> Any:
    remaining = iter(new)
    return map_leaves(lambda leaf: make(leaf, next(remaining)) if wanted(leaf) else leaf, thing)


def _snapshot(array: Array, data: np.ndarray) -> Any:
    order = array._value.signature.order
    view = orders.arranged(data, order) if order else data.view()
    view.flags.writeable = False
    return view[()] if array._is_scalar else view


def eagerly(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, list[Value]]:
    """Call a NumPy function on read-only snapshots. Returns its result in `Array`s, and its operands' values."""
    operands = values_in((arguments, keywords))
    # An `Array` in a container of another kind would be dispatched on again, without end.
    function = getattr(function, "_implementation", function)
    result = None

    def numeric_results(*arrays: np.ndarray) -> list[Any]:
        nonlocal result
        positional, named = _replaced(_is_array, (arguments, keywords), _snapshot, arrays)
        with np.errstate(all="ignore"):
            result = function(*positional, **named)
        return _leaves(is_numeric, result)

    with observing.calling(function, operands):
        if any(map(is_batched, operands)):
            values = for_each_example(numeric_results, operands)
            if not values:
                read(next(filter(is_batched, operands)))  # raises: the answer differs between examples
        else:
            values = [borrowing.copied(np.asarray(part)) for part in numeric_results(*map(read, operands))]
    return _replaced(is_numeric, result, _as_array, values), operands


def values_of(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """What a function returns or raises, with no gradient, for a rule that supplies one."""
    return eagerly(function, arguments, keywords)[0]


def _as_array(original: Any, value: Value) -> Array:
    return cell(value) if isinstance(original, np.ndarray) else wrap(value)


def anywhere(condition: Any) -> bool:
    """Whether a condition holds for any element, of any example. For checks that raise."""
    return fails(value_of(condition), np.any)


def ever(condition: Any) -> bool:
    """As `anywhere`, for a choice between two ways to the same result."""
    return happens(value_of(condition), np.any)


def name_of(function: Any) -> str:
    return str(getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__))


def refuser(function: Any) -> Callable[..., NoReturn]:
    """The pullback of the call that is under way, of a function that has no rule."""
    name, place = name_of(function), described()

    def refuse(cotangents: Any = None) -> NoReturn:
        raise refusals.no_rule(name, place)

    return refuse


def without_rule(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    result, operands = eagerly(function, arguments, keywords)
    if not any(map(live_levels, operands)):
        return result
    refuse = refuser(function)

    def guarded(thing: Any) -> Any:
        # What comes back in any other form, or is written elsewhere, would carry the values off unwatched.
        if not isinstance(thing, (Array, *_DISCRETE)):
            refuse()
        if isinstance(thing, Array) and thing._value.signature.inexact:
            thing._value = levels.attach(operands, [thing._value], refuse)[0]
        return thing

    if keywords.get("out") is not None:
        refuse()
    return map_leaves(guarded, result)


TABLE.without_rule = without_rule
