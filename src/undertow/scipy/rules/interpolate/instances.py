"""SciPy's interpolators as operands and results.

A rule is not rewritten, but the properties and constructors that it uses have to be, since they may meet `Array`s.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.numpy.fallback import anywhere, map_leaves, values_of
from undertow.tracing.array import Array, as_array, boxed, holds_array
from undertow.tracing.buffers import shadowed
from undertow.tracing.dispatch import TABLE
from undertow.tracing.recorder import read


def _current(thing: Any) -> Any:
    return shadowed(thing) if type(thing) is np.ndarray else thing


def fields(instance: Any, *names: str) -> list[Any]:
    get = TABLE.callee(getattr)
    return [map_leaves(_current, get(instance, name)) for name in names]


def assign(instance: Any, **values: Any) -> None:
    for name, value in values.items():
        TABLE.callee(setattr)(instance, name, value)


def numbers(thing: Any, dtype: Any = None) -> Any:
    """An `Array` if there is one in `thing`, and otherwise an ndarray: what is not differentiated stays NumPy's."""
    array = as_array(thing) if holds_array(thing) else _current(np.asarray(thing))
    return array if dtype is None or array.dtype == dtype else array.astype(dtype)


def doubles(thing: Any) -> Any:
    array = numbers(thing)
    return numbers(array, complex if array.dtype.kind == "c" else float)


def plain(x: Any) -> np.ndarray:
    """What an array holds, for a choice that has no gradient."""
    return read(x._value).copy() if isinstance(x, Array) else x


def holds_anywhere(condition: Any) -> bool:
    return anywhere(condition) if isinstance(condition, Array) else bool(np.any(condition))


def check_with(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
    """Call one of SciPy's constructors on plain numbers, for its errors, warnings and effects."""

    def writable(leaf: Any) -> Any:
        return leaf.copy() if type(leaf) is np.ndarray else leaf

    def on_numbers(*given: Any) -> Any:
        positional, named = map_leaves(writable, given)
        function(*positional, **named)
        return np.True_  # under `vmap`, a call has to give something for each example

    values_of(on_numbers, arguments, keywords)


def points_at(axis: int, result: Any, rank: int) -> Any:
    """A result whose first `rank` axes are the points', with those where the data had the interpolated axis."""
    if not (axis and rank):
        return boxed(result)
    return np.moveaxis(result, range(rank), range(axis, axis + rank))
