"""Functions that have no rule. NumPy runs them at once, and a gradient that reaches one raises."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from undertow.errors import GradientError
from undertow.tracing import borrowing, levels
from undertow.tracing.array import Array, cell, wrap
from undertow.tracing.callsites import user_line
from undertow.tracing.dispatch import TABLE
from undertow.tracing.recorder import live_levels, read
from undertow.tracing.values import Value


def _map_leaves(function: Any, thing: Any) -> Any:
    if isinstance(thing, dict):
        return {key: _map_leaves(function, item) for key, item in thing.items()}
    if not isinstance(thing, list | tuple):
        return function(thing)
    items = [_map_leaves(function, item) for item in thing]
    return type(thing)(*items) if hasattr(thing, "_fields") else type(thing)(items)


def eagerly(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, list[Value]]:
    """Call a NumPy function on read-only snapshots. Returns its result in `Array`s, and its operands' values."""
    operands: list[Value] = []

    def snapshot(thing: Any) -> Any:
        if not isinstance(thing, Array):
            return thing
        operands.append(thing._value)
        data = read(operands[-1]).view()
        data.flags.writeable = False
        return data

    def recorded(thing: Any) -> Any:
        if not isinstance(thing, np.ndarray | np.generic) or thing.dtype.kind not in "biufc":
            return thing
        return (cell if isinstance(thing, np.ndarray) else wrap)(borrowing.copied(np.asarray(thing)))

    arguments, keywords = _map_leaves(snapshot, (arguments, keywords))
    with np.errstate(all="ignore"):
        return _map_leaves(recorded, function(*arguments, **keywords)), operands


def without_rule(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    result, operands = eagerly(function, arguments, keywords)
    if not any(map(live_levels, operands)):
        return result
    name, line = getattr(function, "__name__", function), user_line()

    def refuse(cotangents: Any = None) -> NoReturn:
        raise GradientError(
            f"{name}, called at {line}, has no gradient rule. Write it with functions that have one, or pass it "
            "ut.stop_gradient(x) if its result is meant to be a constant."
        )

    def guarded(thing: Any) -> Any:
        # What comes back in any other form, or is written into an ndarray, would carry the values off unwatched.
        if isinstance(thing, Array):
            thing._value = levels.attach(operands, [thing._value], refuse)[0]
        elif isinstance(thing, float | complex | np.ndarray):
            refuse()
        return thing

    if result is None or keywords.get("out") is not None:
        refuse()
    return _map_leaves(guarded, result)


TABLE.without_rule = without_rule
