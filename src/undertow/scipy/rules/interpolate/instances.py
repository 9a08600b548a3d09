"""SciPy's interpolators as operands and results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array, boxed, holds_array
from undertow.arrays.dispatch import TABLE
from undertow.numpy.fallback import anywhere, map_leaves, values_of
from undertow.recording.buffers import SHADOWS, shadowed
from undertow.recording.recorder import read


def _current(thing: Any) -> Any:
    return shadowed(thing) if type(thing) is np.ndarray else thing


def _place(instance: Any, name: str) -> tuple[Any, str]:
    """Where an attribute is stored. Newer versions have a property, which would make an ndarray of an `Array`."""
    holder = getattr(instance, "_delegate_to", None) or instance
    return holder, f"_{name}" if type(getattr(type(holder), name, None)) is property else name


def fields(instance: Any, *names: str) -> list[Any]:
    found = [getattr(*_place(instance, name)) for name in names]
    return map_leaves(_current, found) if SHADOWS else found


def assign(instance: Any, **values: Any) -> None:
    """Set attributes as the program would, so that they become NumPy's when the transform ends."""
    for name, value in values.items():
        TABLE.callee(setattr)(*_place(instance, name), value)


def as_it_is(method: Any, instance: Any, *arguments: Any, **keywords: Any) -> Any:
    """Call a method that meets no `Array`. With a class of the user's, it may meet code that has to be rewritten."""
    is_scipys = type(instance).__module__.startswith("scipy.")
    return method(instance, *arguments, **keywords) if is_scipys else NotImplemented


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
