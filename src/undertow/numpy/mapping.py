"""Functions that call the user's own function on pieces of an array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow.tracing.array import Array, as_array, asarray, holds_array
from undertow.tracing.dispatch import implements


def _assembled(results: list[Any], shape: tuple[int, ...], dtype: Any = None) -> Any:
    """Results side by side, in the dtype of the first unless one is given."""
    stacked = asarray(results, as_array(results[0]).dtype if dtype is None else dtype)
    return stacked.reshape(shape + stacked.shape[1:])


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    x: Any = as_array(arr)
    axis = normalize_axis_index(axis, x.ndim)
    lanes = np.moveaxis(x, axis, -1)
    results = [func1d(lanes[(*lane, ...)], *args, **kwargs) for lane in np.ndindex(lanes.shape[:-1])]
    if not results:
        raise ValueError(f"apply_along_axis: shape {x.shape} has no lanes along axis {axis} to apply the function to.")
    result = _assembled(results, lanes.shape[:-1])
    new = range(x.ndim - 1, result.ndim)
    return np.moveaxis(result, new, range(axis, axis + len(new)))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Any:
    x: Any = as_array(a)
    for axis in np.ravel(axes).tolist():
        result = as_array(func(x, axis))
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(f"apply_over_axes: from shape {x.shape} the function made {result.shape}.")
        x = result if result.ndim == x.ndim else np.expand_dims(result, axis)
    return x


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = as_array(x)
    conditions = asarray(condlist, bool)
    if not conditions.ndim or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~conditions.any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: expected {len(masks)} or {len(masks) + 1} functions, got {len(funclist)}.")
    result = np.zeros_like(x)
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kw)
    return result


def ndenumerate(arr: Any) -> Iterator[tuple[Any, Any]]:
    """As `numpy.ndenumerate`."""
    return zip(np.ndindex(arr.shape), arr.flat) if isinstance(arr, Array) else np.ndenumerate(arr)


class vectorize(np.vectorize):
    """As `numpy.vectorize`. Given `Array`s, it calls the function on each element as an `Array`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        mapped = [key for key in given if key not in self.excluded]
        if self.signature is not None or not holds_array(list(given.values())):
            return super().__call__(*args, **kwargs)
        arrays = np.broadcast_arrays(*(as_array(given[key]) for key in mapped))
        results = []
        for place in np.ndindex(arrays[0].shape):
            given.update((key, array[place]) for key, array in zip(mapped, arrays))
            results.append(self.pyfunc(*map(given.get, range(len(args))), **{key: given[key] for key in kwargs}))
        if not results:
            return super().__call__(*args, **kwargs)
        several = isinstance(results[0], tuple)
        columns = list(zip(*results)) if several else [results]
        dtypes = self.otypes or [None] * len(columns)
        outputs = tuple(_assembled(list(column), arrays[0].shape, dtype) for column, dtype in zip(columns, dtypes))
        return outputs if several else outputs[0]
