"""How a name of `undertow.numpy` is made from NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from undertow.numpy.creation import CREATORS
from undertow.tracing.array import Array, as_array, holds_array
from undertow.tracing.dispatch import TABLE
from undertow.tracing.ops import UFUNC_OPS
from undertow.tracing.recorder import record1

_UFUNC_ATTRIBUTES = ("reduce", "accumulate", "reduceat", "outer", "at", "nin", "nout", "nargs", "identity", "types")


def _function(original: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's function, except that it also finds the `Array`s inside lists."""
    implementation = TABLE.functions[original]

    @wraps(original)
    def function(*arguments: Any, **keywords: Any) -> Any:
        if (arguments and isinstance(arguments[0], Array)) or holds_array([*arguments, *keywords.values()]):
            return implementation(*arguments, **keywords)
        return original(*arguments, **keywords)

    return function


def _ufunc(original: np.ufunc) -> Callable[..., Any]:
    op = UFUNC_OPS[original] if original.nin == 1 else None

    def ufunc(x: Any, *others: Any, **keywords: Any) -> Any:
        if op is not None and isinstance(x, Array) and not others and not keywords:
            result = Array()
            result._value = record1(op, x._value)
            return result
        return original(*(as_array(item) if holds_array(item) else item for item in (x, *others)), **keywords)

    ufunc.__name__ = ufunc.__qualname__ = original.__name__
    ufunc.__doc__ = original.__doc__
    vars(ufunc).update({name: getattr(original, name) for name in _UFUNC_ATTRIBUTES})
    return ufunc


def counterpart(original: Any) -> Any:
    """What `undertow.numpy` offers in place of one of NumPy's public objects."""
    if isinstance(original, np.ufunc):
        return _ufunc(original)
    if not callable(original) or original not in TABLE.functions:
        return original
    return TABLE.functions[original] if original in CREATORS else _function(original)
