"""What all distributions share: standing in for SciPy's, freezing, and the handling of arguments."""

from __future__ import annotations

import inspect
import math
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import scipy.stats

from undertow.scipy import special  # noqa: F401
from undertow.scipy.mirroring import either
from undertow.tracing.array import as_array, holds_array, unboxed

Methods: TypeAlias = dict[str, Callable[..., Any]]


class Distribution:
    """One of SciPy's distributions, with some methods that take `Array`s too. Calling it fixes its parameters."""

    def __init__(self, name: str, methods: Methods) -> None:
        self._name, self._original = name, getattr(scipy.stats, name)
        for key, method in methods.items():
            setattr(self, key, either(getattr(self._original, key), method, "undertow.scipy.stats", f"{name}.{key}"))

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"undertow.scipy.stats:{self._name}",)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._original, name)

    def __call__(self, *parameters: Any, **keywords: Any) -> Frozen:
        return Frozen(self, parameters, keywords)

    freeze = __call__


class Frozen:
    """A distribution with its parameters."""

    def __init__(self, distribution: Distribution, parameters: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._distribution, self._parameters, self._keywords = distribution, parameters, keywords

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = vars(self._distribution).get(name)
        if method is None:
            return getattr(self._distribution._original(*self._parameters, **self._keywords), name)
        keywords = {key: value for key, value in self._keywords.items() if key != "seed"}  # only `rvs` has a use for it
        return lambda *point, **named: method(*point, *named.values(), *self._parameters, **keywords)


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
