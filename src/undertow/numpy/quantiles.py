"""Medians, quantiles and percentiles, with and without NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from undertow.arrays.array import as_array, holds_array
from undertow.arrays.dispatch import implements
from undertow.dtypes import is_floating, is_inexact
from undertow.numpy.fallback import eagerly, without_rule
from undertow.numpy.layouts import by_rule
from undertow.numpy.outputs import deliver
from undertow.numpy.reductions import axes_of
from undertow.numpy.sorting import picked
from undertow.recording.order_rules import as_reduction


def _sorted_lanes(a: Any, axis: Any, keepdims: bool) -> tuple[Any, tuple[int, ...]]:
    """One sorted row for each result, and the shape of those results."""
    x = as_array(a)
    axes = axes_of(axis, x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    lengths = (math.prod(x.shape[axis] for axis in group) for group in (kept, axes))
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape) if keepdims or axis not in axes)
    return np.sort(x.transpose((*kept, *axes)).reshape(*lengths)), shape


def _with_nan(result: Any, lanes: Any, skips_nan: bool) -> Any:
    """NaN sorts last, so a lane has one if its last is, and has nothing else if its first is."""
    return np.where(np.isnan(lanes[:, 0 if skips_nan else -1]), np.nan, result) if is_inexact(lanes.dtype) else result


def _median(function: Any, skips_nan: bool) -> None:
    @implements(function)
    def median(a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False) -> Any:
        x = as_array(a)
        lanes, shape = _sorted_lanes(x, axis, keepdims)
        count = lanes.shape[1]
        if skips_nan and count:
            counts = np.maximum(np.count_nonzero(~np.isnan(lanes), 1, keepdims=True), 1)
            result = picked(lanes, (counts - np.arange(2)) // 2, 1).mean(1)
        else:
            result = lanes[:, max(count - 1, 0) // 2 : count // 2 + 1].mean(1)
        result = _with_nan(result, lanes, skips_nan) if count else result
        result = by_rule(as_reduction, result.reshape(shape)[()], axes_of(axis, x.ndim), keepdims, x)
        return deliver(function.__name__, result, out)


def _places(ordinary: Any, whole: float, counts: Any, q: Any, method: str) -> Any:
    """Where each quantile lies in each sorted lane, as a fractional index. The lanes are along the first axis."""
    if method == "linear":
        return (counts[:, None] - 1) * np.ravel(as_array(q).astype(float) / whole)
    # The quantiles of 0, 1, 2, ... are those indices, whatever the method.
    distinct, inverse = np.unique(np.asarray(counts), return_inverse=True)
    found = [ordinary(np.arange(float(count)), np.ravel(np.asarray(q)), method=method) for count in distinct]
    return as_array(np.reshape(found, (len(distinct), np.size(q)))[inverse])


def _quantile(function: Any, ordinary: Any, whole: float) -> None:
    skips_nan = function is not ordinary

    @implements(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Any:
        x = as_array(a)
        if weights is not None or not x.size:
            options = {"method": method, "keepdims": keepdims, "weights": weights}
            result = (
                without_rule(function, (x, q, axis), options) if x.size else eagerly(function, (x, q, axis), options)[0]
            )
            return deliver(function.__name__, result, out)
        q = as_array(q) if holds_array(q) else q
        # NumPy checks the arguments and chooses the dtype.
        dtype = eagerly(ordinary, (np.ones(2, x.dtype), q), {"method": method})[0].dtype
        lanes, shape = _sorted_lanes(x, axis, keepdims)
        counts = np.count_nonzero(~np.isnan(lanes), 1) if skips_nan else np.array(lanes.shape[1:])
        counts = np.maximum(counts, 1)
        places = _places(ordinary, whole, counts, q, method)
        below = places.astype(np.int64)
        low, high = (picked(lanes, index, 1).astype(dtype) for index in (below, np.ceil(places).astype(np.int64)))
        if is_floating(dtype):
            fraction = (places - below).astype(dtype)
            low = np.where(fraction < 0.5, low + (high - low) * fraction, high - (high - low) * (1 - fraction))
        result = _with_nan(low.T, lanes, skips_nan).reshape(np.shape(q) + shape)[()]
        return deliver(function.__name__, result if skips_nan else result.copy(), out)


_median(np.median, skips_nan=False)
_median(np.nanmedian, skips_nan=True)
_quantile(np.quantile, np.quantile, 1)
_quantile(np.nanquantile, np.quantile, 1)
_quantile(np.percentile, np.percentile, 100)
_quantile(np.nanpercentile, np.percentile, 100)
