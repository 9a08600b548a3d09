"""What all distributions share: the handling of arguments."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from undertow.arrays.array import as_array, holds_array, unboxed

Methods: TypeAlias = dict[str, Callable[..., Any]]


def real(thing: Any) -> Any:
    """An argument in float64, as SciPy computes. A constant stays with NumPy."""
    if not holds_array(thing):
        return np.asarray(thing, float)[()]
    return as_array(thing).astype(float, casting="same_kind", copy=False)


def nan_unless(conditions: Iterable[Any], result: Any) -> Any:
    """`result`, except that it and its gradient are NaN where a parameter is out of range."""
    for condition in conditions:
        if holds_array(condition) or not condition.all():
            result = result * np.where(condition, 1.0, math.nan)
    return result


def method(function: Callable[..., Any], required: Iterable[str], **defaults: float) -> Callable[..., Any]:
    """`function` of the point, as an `Array`, and then of each parameter, however the caller names or omits them."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    optional = [inspect.Parameter(name, kind, default=default) for name, default in defaults.items()]
    signature = inspect.Signature([*(inspect.Parameter(name, kind) for name in required), *optional])

    def bound(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords)
        given.apply_defaults()
        point, *parameters = map(real, given.args)
        with np.errstate(all="ignore"):
            result = function(as_array(point), *parameters)
        # A parameter that the formula does not read still takes part in broadcasting.
        shape = np.broadcast_shapes(*(x.shape for x in (point, *parameters)))
        return unboxed(result) if result.shape == shape else np.broadcast_to(result, shape).copy()

    return bound
