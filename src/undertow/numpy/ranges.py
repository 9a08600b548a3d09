"""Evenly spaced values and grids. They are differentiable in their ends and steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import as_array, asarray, holds_array
from undertow.arrays.dispatch import implements
from undertow.dtypes import is_inexact
from undertow.numpy.fallback import anywhere, eagerly
from undertow.numpy.numbers import weak_or_array


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, **keywords: Any) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    values, _ = eagerly(np.arange, (start, stop, step, dtype), {})
    values = values.to_device(keywords["device"]) if "device" in keywords else values
    if not is_inexact(values.dtype) or not holds_array([start, step]):
        return values
    return (start + np.arange(len(values)) * step).astype(values.dtype)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if num < 0:
        raise ValueError(f"linspace: the number of samples cannot be negative, got {num}.")
    start, stop = weak_or_array(start), weak_or_array(stop)
    exact = np.result_type(start, stop, 1.0)
    start, stop = asarray(start, exact, device=device), asarray(stop, exact, device=device)
    span, intervals = stop - start, int(num) - bool(endpoint)
    step = span / intervals if intervals > 0 else np.nan
    counts = np.arange(int(num), dtype=exact).reshape(-1, *[1] * span.ndim)
    values = counts * (step if intervals > 0 else span) + start
    if endpoint and num > 1:
        values[-1] = stop
    values = np.moveaxis(values, 0, axis) if axis else values
    if dtype is not None:
        values = (np.floor(values) if np.dtype(dtype).kind in "iu" else values).astype(dtype)
    return (values, step) if retstep else values


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    if np.ndim(base):
        start, stop, base = np.broadcast_arrays(as_array(start), stop, base)
        base = np.expand_dims(base, axis)
    values = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return values if dtype is None else values.astype(dtype)


@implements(np.geomspace)
def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    start, stop = as_array(start), as_array(stop)
    if anywhere((start == 0) | (stop == 0)):
        raise ValueError("geomspace: a geometric sequence cannot include zero.")
    exact = np.result_type(start, stop, 1.0, np.zeros((), dtype))
    start, stop = start.astype(exact), stop.astype(exact)
    values = start * np.exp(linspace(0, np.log(stop / start), num, endpoint))
    if endpoint and num > 1:
        values[-1] = stop
    return np.moveaxis(values, 0, axis).astype(exact if dtype is None else dtype)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: expected the indexing 'xy' or 'ij', got {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids: Any = [
        as_array(x).reshape([-1 if other == axis else 1 for other in range(len(xi))]) for x, axis in zip(xi, axes)
    ]
    return tuple(grid.copy() if copy else grid for grid in (grids if sparse else np.broadcast_arrays(*grids)))


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any) -> Any:
    return function(*map(asarray, np.indices(shape, dtype)), **kwargs)
