"""Changes of shape, which give views where NumPy's do, and joining."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from undertow.ir import Var
from undertow.numpy.outputs import deliver
from undertow.primitives.elementwise import cast
from undertow.primitives.views import joined, reshaped
from undertow.tracing import lenses
from undertow.tracing.array import Array, apply, as_array, cell, viewed
from undertow.tracing.dispatch import implements
from undertow.tracing.recorder import record1


def as_shape(shape: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)


@implements(np.shape)
def shape(a: Any) -> tuple[int, ...]:
    return as_array(a).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return as_array(a).ndim


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    return np.size(as_array(a)._skeleton(), axis)


@lru_cache(maxsize=4096)
def _reshaping(base: tuple[int, ...], ops: tuple[Any, ...], new: tuple[int, ...]) -> tuple[tuple[int, ...], bool]:
    """The new shape with -1 filled in, and whether NumPy would give a view."""
    skeleton = lenses.skeleton(base, 1, ops)
    new = lenses.skeleton(skeleton.shape, 1, ()).reshape(new).shape
    try:
        skeleton.reshape(new, copy=False)
    except ValueError:
        return new, False
    return new, True


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    x = as_array(a)
    if order == "F" or (order == "A" and np.isfortran(x._skeleton())):
        return transpose(reshape(transpose(x), as_shape(shape)[::-1], copy=copy))
    new, aliases = _reshaping(x._base.shape, tuple(op for op, _ in x._lenses), as_shape(shape))
    if aliases and not copy:
        return viewed(x, lenses.reshape, new)
    if copy is False:
        raise ValueError(f"reshape: unable to avoid a copy from shape {x.shape} to {new}. Leave copy=False out.")
    return cell(record1((lenses.reshape, new), x._value))


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Array:
    x = as_array(a)
    if order == "K":
        x, order = transpose(x, np.argsort([-abs(stride) for stride in x.strides], kind="stable")), "C"
    flat = reshape(x, -1, order)
    return flat if flat._skeleton().flags.c_contiguous else flat.copy()


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Array:
    x = as_array(a)
    axes = tuple(reversed(range(x.ndim))) if axes is None else normalize_axis_tuple(axes, x.ndim)
    if len(axes) != x.ndim:
        raise ValueError(f"transpose: axes don't match array: expected {x.ndim} of them, got {axes}.")
    return viewed(x, lenses.transpose, axes)


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    x = as_array(a)
    axes = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes[first], axes[second] = second, first
    return viewed(x, lenses.transpose, tuple(axes))


@implements(np.matrix_transpose)
def matrix_transpose(x: Any) -> Array:
    if ndim(x) < 2:
        raise ValueError(f"matrix_transpose: expected at least two axes, got shape {shape(x)}.")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    x = as_array(a)
    # NumPy moves the axes of an empty array whose lengths name them.
    return transpose(x, np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    x = as_array(a)
    return viewed(x, lenses.reshape, np.expand_dims(x._skeleton(), axis).shape)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Array:
    x = as_array(a)
    return viewed(x, lenses.reshape, np.squeeze(x._skeleton(), axis).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    x = as_array(array)
    return viewed(x, lenses.broadcast, np.broadcast_to(x._skeleton(), as_shape(shape)).shape)


def _concatenate(axis: int, dtype: Any, casting: Any, *parts: Var) -> Var:
    first = parts[0]
    if not first.ndim:
        raise ValueError("concatenate: zero-dimensional arrays cannot be concatenated. Use np.stack.")
    axis = normalize_axis_index(axis, first.ndim)
    dtype = np.result_type(*{part.dtype for part in parts}) if dtype is None else dtype
    for part in parts:
        if part.ndim != first.ndim or any(a != b for i, (a, b) in enumerate(zip(part.shape, first.shape)) if i != axis):
            raise ValueError(
                f"concatenate: shapes must match except along axis {axis}, got {first.shape} and {part.shape}. "
                "Reshape the parts, or choose another axis."
            )
        if not np.can_cast(part.dtype, dtype, casting):
            raise TypeError(f"concatenate: cannot cast from {part.dtype} to {dtype} according to the rule {casting!r}.")
    return joined([cast(part, dtype) for part in parts], axis)


def _stack(axis: int, dtype: Any, casting: Any, *parts: Var) -> Var:
    first = parts[0].shape
    if any(part.shape != first for part in parts):
        shapes = ", ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise ValueError(f"stack: all input arrays must have the same shape, got {shapes}. Pad or concatenate them.")
    axis = normalize_axis_index(axis, len(first) + 1)
    return _concatenate(axis, dtype, casting, *(reshaped(x, (*first[:axis], 1, *first[axis:])) for x in parts))


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    if axis is None:
        arrays, axis = map(ravel, arrays), 0
    op = _concatenate, axis, None if dtype is None else np.dtype(dtype), casting
    return deliver("concatenate", apply(op, *arrays), out)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    return deliver("stack", apply((_stack, axis, None if dtype is None else np.dtype(dtype), casting), *arrays), out)
