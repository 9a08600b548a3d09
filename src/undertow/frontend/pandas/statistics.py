"""Reductions and scans along the last axis, by pandas' rules: NaN is missing, and `ddof` is 1.

Nothing here reads a value, so all of it works under `vmap` and `jit`. A missing element is replaced before any
arithmetic sees it, so its gradient is 0 and not NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array


def _count(x: Any, present: Any) -> Any:
    return present.sum(-1).astype(x.real.dtype)


def _sum(x: Any, present: Any) -> Any:
    return np.where(present, x, 0).sum(-1)


def _mean(x: Any, present: Any) -> Any:
    return _sum(x, present) / np.maximum(_count(x, present), 1)


def deviations(x: Any, present: Any) -> Any:
    return np.where(present, x - _mean(x, present)[..., None], 0)


def _var(x: Any, present: Any, ddof: int = 1) -> Any:
    centred, freedom = deviations(x, present), _count(x, present) - ddof
    squares = centred**2 if x.dtype.kind == "f" else centred.real**2 + centred.imag**2
    return np.where(freedom > 0, squares.sum(-1) / np.maximum(freedom, 1), np.nan)


def _std(x: Any, present: Any, ddof: int = 1) -> Any:
    return np.sqrt(_var(x, present, ddof))


def _sem(x: Any, present: Any, ddof: int = 1) -> Any:
    return np.sqrt(_var(x, present, ddof) / np.maximum(_count(x, present), 1))


def _moment_ratio(x: Any, present: Any, order: int) -> tuple[Any, Any, Any]:
    """The count, whether the values differ at all, and their standardised moment."""
    centred, n = deviations(x, present), np.maximum(_count(x, present), order)
    spread = (centred**2).sum(-1) / n
    return n, spread > 0, (centred**order).sum(-1) / n / np.where(spread > 0, spread, 1) ** (order / 2)


def _skew(x: Any, present: Any) -> Any:
    n, varies, ratio = _moment_ratio(x, present, 3)
    return np.where(varies, ratio * np.sqrt(n * (n - 1)) / (n - 2), 0)


def _kurt(x: Any, present: Any) -> Any:
    n, varies, ratio = _moment_ratio(x, present, 4)
    return np.where(varies, (n - 1) * ((n + 1) * ratio - 3 * (n - 1)) / ((n - 2) * (n - 3)), 0)


def _at(x: Any, positions: Any) -> Any:
    return np.take_along_axis(x, as_array(positions).astype(np.intp)[..., None], -1)[..., 0]


def _quantile(x: Any, present: Any, q: float = 0.5, interpolation: str = "linear") -> Any:
    ordered = np.sort(np.where(present, x, np.inf), -1)
    place = np.maximum(present.sum(-1) - 1, 0) * float(q)
    if rounding := {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}.get(interpolation):
        return _at(ordered, rounding(place))
    low, high = _at(ordered, np.floor(place)), _at(ordered, np.ceil(place))
    share = 0.5 if interpolation == "midpoint" else (place - np.floor(place)).astype(x.dtype)
    return low * (1 - share) + np.where(share > 0, high, 0) * share


# By name, the fewest elements that give a number, and the function of the values and of which are present.
REDUCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "sum": (0, _sum),
    "prod": (0, lambda x, present: np.where(present, x, 1).prod(-1)),
    "mean": (1, _mean),
    "min": (1, lambda x, present: np.where(present, x, np.inf).min(-1)),
    "max": (1, lambda x, present: np.where(present, x, -np.inf).max(-1)),
    "var": (1, _var),
    "std": (1, _std),
    "sem": (1, _sem),
    "skew": (3, _skew),
    "kurt": (4, _kurt),
    "median": (1, _quantile),
    "quantile": (1, _quantile),
    "first": (1, lambda x, present: _at(x, present.argmax(-1))),
    "last": (1, lambda x, present: _at(x[..., ::-1], present[..., ::-1].argmax(-1))),
}
# By name, what stands for a missing element, and the ufunc.
SCANS = {
    "cumsum": (0.0, np.add),
    "cumprod": (1.0, np.multiply),
    "cummin": (np.inf, np.minimum),
    "cummax": (-np.inf, np.maximum),
}


def reduced(name: str, x: Any, real: Any = True, *, skipna: bool = True, min_count: int = 0, **options: Any) -> Any:
    """`real` is False where an element is only padding."""
    fewest, function = REDUCTIONS[name]
    if not x.shape[-1]:
        x, real = as_array(np.zeros((*x.shape[:-1], 1), x.dtype)), False
    missing = np.isnan(x)
    if not skipna and name in ("first", "last"):
        missing = np.zeros_like(missing)
    present = ~missing & real
    result = function(x, present, **options)
    if fewest := max(fewest, min_count):
        result = np.where(present.sum(-1) >= fewest, result, np.nan)
    return result if skipna else np.where((missing & real).any(-1), np.nan, result)


def scanned(name: str, x: Any, skipna: bool = True) -> Any:
    neutral, ufunc = SCANS[name]
    missing = np.isnan(x)
    result = ufunc.accumulate(np.where(missing, neutral, x), -1)
    return np.where(missing if skipna else missing.cumsum(-1) > 0, np.nan, result)


def _rectangles(starts: np.ndarray, lengths: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Segments as the rows of matrices: which segments, the positions in each, and which of those are not padding.

    The segments of one matrix differ in length by less than a factor of 2, which bounds the padding.
    """
    classes = np.frexp(lengths)[1]
    for each in np.unique(classes):
        chosen = np.flatnonzero(classes == each)
        offsets = np.arange(lengths[chosen].max())
        real = offsets < lengths[chosen, None]
        yield chosen, np.where(real, starts[chosen, None] + offsets, 0), real


def of_segments(name: str, x: Any, starts: np.ndarray, lengths: np.ndarray, **options: Any) -> Array:
    """A reduction of each `x[start : start + length]`."""
    result = as_array(np.zeros(len(starts), x.dtype))
    for chosen, positions, real in _rectangles(starts, lengths):
        result[chosen] = reduced(name, x[positions], real, **options)
    return result


def of_groups(name: str, x: Any, groups: np.ndarray, count: int, **options: Any) -> Array:
    """A reduction or a scan within each of `count` groups. An element of group -1 belongs to none."""
    order = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    lengths = np.bincount(groups[order], minlength=count)
    starts = np.cumsum(lengths) - lengths
    if name in REDUCTIONS:
        return of_segments(name, x[order], starts, lengths, **options)
    result = as_array(np.full(len(x), np.nan, x.dtype))
    for _, positions, real in _rectangles(starts[lengths > 0], lengths[lengths > 0]):
        sources = order[positions]
        rows = scanned(name, np.where(real, x[sources], np.nan), **options)
        result[sources[real]] = rows.reshape(-1)[np.flatnonzero(real)]
    return result
