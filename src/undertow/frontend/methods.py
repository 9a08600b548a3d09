"""Calling a method of an ndarray or of an `Array`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array
from undertow.dtypes import is_number
from undertow.frontend import contents, numerical, operands
from undertow.frontend.kinds import ARGUMENTS, RULED
from undertow.recording import loans
from undertow.recording.buffers import WRITING

_WRITERS = ("fill", "put", "sort", "partition")


def _viewed_for_real(array: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The view of a real ndarray stands for the shadow's, and only a real one can have another class."""
    is_wanted = any(isinstance(x, type) and np.ndarray in x.__mro__[1:] for x in (*arguments, *keywords.values()))
    if is_wanted or not isinstance(array, Array):
        return np.ndarray.view(operands.real_ndarray(array), *arguments, **keywords)
    return None


def ndarray_method(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a method of an ndarray or of an `Array`, which is the first argument."""
    if (name == "setflags" and not isinstance(arguments[0], Array)) or operands.holds_objects(arguments[0]):
        return getattr(np.ndarray, name)(*arguments, **keywords)
    if name == "view" and (result := _viewed_for_real(*arguments, **keywords)) is not None:
        return result
    kinds = {*map(type, arguments), *map(type, keywords.values())}
    if kinds <= RULED or (kinds <= ARGUMENTS and not WRITING.causes):
        return getattr(arguments[0], name)(*arguments[1:], **keywords)

    def rule(array: Any, *others: Any, **named: Any) -> Any:
        # A target that needs a shadow has been given one, so an ndarray that is written to stays plain.
        if type(array) is np.ndarray and (name in _WRITERS or not is_number(array.dtype)):
            loans.recall(array)
            return getattr(array, name)(*contents.plain(others), **contents.plain(named))
        return getattr(as_array(array), name)(*others, **named)

    def original(array: Any, *others: Any, **named: Any) -> Any:
        return getattr(array, name)(*others, **named)

    descriptor = getattr(np.ndarray, name, None)
    is_array = isinstance(arguments[0], np.ndarray) or not arguments[0]._is_scalar
    return numerical.carefully(descriptor if is_array and descriptor else original, arguments, keywords, rule)


@cache
def quick_method(name: str) -> Callable[..., Any] | None:
    """As `ndarray_method` for one name, with a shortcut. None if it always needs care."""
    descriptor = getattr(np.ndarray, name, None)
    if name in ("setflags", "view") or not callable(descriptor):
        return None

    def rule(array: Any, /, *others: Any, **named: Any) -> Any:
        return getattr(array if isinstance(array, Array) else as_array(array), name)(*others, **named)

    return numerical.quickly(descriptor, descriptor, rule, partial(ndarray_method, name))
