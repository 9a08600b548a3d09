"""The way from a method such as `logpdf` to the distribution's own `_logpdf`, when every point is inside the support.

SciPy's way picks out the valid points and places the results, and repeats each parameter for every point, so that a
normalising constant and its derivative are computed as often. It still serves any call with a point to leave out.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rv_continuous

from undertow.numpy.fallback import ever
from undertow.numpy.mapping import called
from undertow.tracing.array import Array, as_array, holds_array, unboxed
from undertow.tracing.dispatch import Rule

# Any other formulas may rely on getting parameters as long as the points.
_MODULES = ("scipy.stats._continuous_distns", "scipy.stats._discrete_distns")
_METHODS = ("pdf", "logpdf", "cdf", "sf", "logcdf", "logsf"), ("pmf", "logpmf")


def _array(thing: Any) -> Any:
    return as_array(thing) if holds_array(thing) else np.asarray(thing)


def _all(*conditions: Any) -> bool:
    return not any(ever(np.logical_not(x)) if isinstance(x, Array) else not np.all(x) for x in conditions)


def _evaluate(method: str, distribution: Any, *arguments: Any, **keywords: Any) -> Any:
    if not arguments:
        return NotImplemented
    given, loc, scale = called(distribution._parse_args, *arguments[1:], **keywords)
    point, loc, scale, *shapes = map(_array, (arguments[0], loc, scale, *given))
    shape = np.broadcast_shapes(*(x.shape for x in (point, loc, scale, *shapes)))
    if not math.prod(shape) or any(x.dtype.kind not in "fi" for x in (point, loc, scale, *shapes)):
        return NotImplemented
    is_continuous = isinstance(distribution, rv_continuous)
    x = ((point - loc) / scale).astype(float, copy=False) if is_continuous else point - loc
    low, high = called(distribution._get_support, *shapes)
    is_inside = (x > low) & (x < high) & (scale > 0) if is_continuous else (x >= low) & (x <= high) & (x % 1 == 0)
    if not _all(called(distribution._argcheck, *shapes) & is_inside):
        return NotImplemented
    flat = (each.reshape(1) if each.size == 1 else np.broadcast_to(each, shape).ravel() for each in shapes)
    found = as_array(called(getattr(distribution, f"_{method}"), np.broadcast_to(x, shape).flatten(), *flat))
    if found.size != math.prod(shape):
        return NotImplemented
    found = found.reshape(shape)
    found = found / scale if method == "pdf" else found - np.log(scale) if method == "logpdf" else found
    return unboxed(found.astype(float, "C"))


def rule(method: str, distribution: Any) -> Rule | None:
    is_covered = (
        type(distribution).__module__ in _MODULES and method in _METHODS[not isinstance(distribution, rv_continuous)]
    )
    return partial(_evaluate, method, distribution) if is_covered else None
