"""The way from a method such as `logpdf` to the distribution's own `_logpdf`, when every point is inside the support.

SciPy's way picks out the valid points and places the results, and repeats each parameter for every point, so that a
normalising constant and its derivative are computed as often. It also reads values, so `vmap` refuses it. It still
serves any call with a point to leave out.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rv_continuous

from undertow.arrays.array import Array, as_array, holds_array, unboxed
from undertow.arrays.dispatch import Rule
from undertow.numpy.fallback import ever
from undertow.numpy.mapping import called

# Any other formulas may rely on getting parameters as long as the points.
_SCIPYS_OWN = ("scipy.stats._continuous_distns", "scipy.stats._discrete_distns")
_QUANTILES = ("ppf", "isf")


def _array(thing: Any) -> Any:
    return as_array(thing) if holds_array(thing) else np.asarray(thing)


def _always(condition: Any) -> bool:
    return not ever(np.logical_not(condition)) if isinstance(condition, Array) else bool(np.all(condition))


def _standard(method: str, distribution: Any, point: Any, loc: Any, scale: Any, shapes: list[Any]) -> tuple[Any, Any]:
    """The point as the distribution's own method takes it, and whether it is inside the support."""
    if method in _QUANTILES:
        return point, (point > 0) & (point < 1) & ~np.isnan(loc)
    low, high = called(distribution._get_support, *shapes)
    if isinstance(distribution, rv_continuous):
        x = ((point - loc) / scale).astype(float, copy=False)
        return x, (x > low) & (x < high)
    k = point - loc
    return k, (k >= low) & (k <= high) & (k % 1 == 0)


def _evaluate(method: str, distribution: Any, *arguments: Any, **keywords: Any) -> Any:
    if not arguments:
        return NotImplemented
    given, loc, scale = called(distribution._parse_args, *arguments[1:], **keywords)
    point, loc, scale, *shapes = operands = list(map(_array, (arguments[0], loc, scale, *given)))
    shape = np.broadcast_shapes(*(x.shape for x in operands))
    if not math.prod(shape) or any(x.dtype.kind not in "fi" for x in operands):
        return NotImplemented
    x, is_inside = _standard(method, distribution, point, loc, scale, shapes)
    if not _always(np.logical_and(called(distribution._argcheck, *shapes), is_inside & (scale > 0))):
        return NotImplemented
    may_share = type(distribution).__module__ in _SCIPYS_OWN
    flat = (p.reshape(1) if p.size == 1 and may_share else np.broadcast_to(p, shape).ravel() for p in shapes)
    found = as_array(called(getattr(distribution, f"_{method}"), np.broadcast_to(x, shape).flatten(), *flat))
    if found.size != math.prod(shape):
        return NotImplemented
    found = found.reshape(shape)
    if method in _QUANTILES:
        found = found * scale + loc
    elif method in ("pdf", "logpdf"):
        found = found / scale if method == "pdf" else found - np.log(scale)
    return unboxed(found.astype(float, "C"))


def rule(method: str, distribution: Any) -> Rule | None:
    is_covered = isinstance(distribution, rv_continuous) or method in ("pmf", "logpmf")
    return partial(_evaluate, method, distribution) if is_covered else None
