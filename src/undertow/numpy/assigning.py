"""Functions that write into their first argument."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

import numpy as np

from undertow.arrays.array import Array, as_array, asarray
from undertow.arrays.dispatch import implements
from undertow.numpy.numbers import is_weak
from undertow.numpy.outputs import check_cast, write_plainly
from undertow.numpy.reductions import as_mask
from undertow.numpy.selecting import in_range, index_along


def _writes(function: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Implement a function for a target that is an `Array`. Any other target is left to NumPy."""

    def enter(implementation: Callable[..., None]) -> Callable[..., None]:
        @implements(function)
        @wraps(implementation)
        def checked(*arguments: Any, **keywords: Any) -> None:
            if keywords:
                bound = signature(implementation).bind(*arguments, **keywords)
                bound.apply_defaults()
                arguments = bound.args
            if isinstance(arguments[0], Array):
                implementation(*arguments)
            else:
                write_plainly(function.__name__, function, *arguments)

        return checked

    return enter


def _cycled(values: Any, count: int, dtype: Any) -> Any:
    """`count` values, from the start again if they run out."""
    flat = asarray(values, dtype).reshape(-1)
    return flat if flat.size in (0, 1, count) else np.resize(flat, count)


@_writes(np.copyto)
def copyto(dst: Array, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if is_weak(src):
        number, src = src, np.empty((), dst.dtype)
        np.copyto(src, number, casting)
    source = as_array(src)
    check_cast("copyto", source.dtype, dst.dtype, casting)
    dst[...] = source if where is True else np.where(as_mask(where, dst.shape), source.astype(dst.dtype), dst)


@_writes(np.put)
def put(a: Array, ind: Any, v: Any, mode: Any = "raise") -> None:
    index = np.asarray(in_range("put", ind, a.size, mode)).astype(np.int64).ravel()
    values = _cycled(v, index.size, a.dtype)
    if not index.size or not values.size:
        return
    if not -a.size <= index.min() <= index.max() < a.size:
        raise IndexError(f"put: expected indices from {-a.size} to {a.size - 1}, got {index.min()} to {index.max()}.")
    target = np.atleast_1d(a)
    target[np.unravel_index(index % a.size, target.shape)] = values


@_writes(np.put_along_axis)
def put_along_axis(arr: Array, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        put(arr, indices, np.broadcast_to(as_array(values), np.shape(indices)))
    else:
        arr[index_along("put_along_axis", arr.shape, indices, axis)] = values


def _flat_mask(name: str, mask: Any, target: Array) -> Any:
    flat = as_array(mask).astype(bool).reshape(-1)
    if flat.size != target.size:
        raise ValueError(f"{name}: mask and data must be the same size, got {flat.size} and {target.size}.")
    return flat


@_writes(np.putmask)
def putmask(a: Array, mask: Any, values: Any) -> None:
    chosen, new = _flat_mask("putmask", mask, a), _cycled(values, a.size, a.dtype)
    if new.size:
        a[...] = np.where(chosen, new, a.reshape(-1)).reshape(a.shape)


@_writes(np.place)
def place(arr: Array, mask: Any, vals: Any) -> None:
    index = np.flatnonzero(_flat_mask("place", mask, arr))
    if index.size and not np.size(vals):
        raise ValueError("place: cannot insert from an empty array.")
    put(arr, index, vals)


@_writes(np.fill_diagonal)
def fill_diagonal(a: Array, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal: expected a matrix, or more axes of one length, got shape {a.shape}.")
    side = a.shape[-1]
    end = a.size if wrap else min(a.size, side**a.ndim)
    put(a, np.arange(0, end, sum(side**axis for axis in range(a.ndim))), val)
