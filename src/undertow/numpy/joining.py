"""Joining arrays, and splitting them into views."""

from __future__ import annotations

import math
from functools import partial
from itertools import pairwise
from operator import index
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow.arrays.array import Array, apply, as_array, boxed, in_order, value_of, wrap
from undertow.arrays.dispatch import implements
from undertow.arrays.ops import MANY_PARTS, joined_in_groups, promoted, zeros
from undertow.ir import Var
from undertow.ir.sizes import product
from undertow.numpy.numbers import recordable
from undertow.numpy.outputs import deliver
from undertow.numpy.shapes import along, at_least, atleast_1d, atleast_2d, atleast_3d, moveaxis
from undertow.primitives.elementwise import cast, identity
from undertow.primitives.views import reshaped, update
from undertow.recording.operations import Weak, placed
from undertow.recording.order_rules import order_rule
from undertow.recording.recorder import record
from undertow.runtime import orders
from undertow.runtime.values import Signature

_SMALL_PART = 4096  # elements
_FEW_PARTS = 6  # as many as an op with a recipe can have


def _joined_strides(join: Any, shape: Any, axis: int | None, dtype: Any, casting: Any, *parts: Signature) -> Any:
    if axis is None or not any(part.order for part in parts):
        return orders.C
    # Parts of one signature say the same, and two of each make the joined axis longer than 1.
    return join([part.miniature() for part in set(parts)] * 2, axis).strides


@order_rule(partial(_joined_strides, np.concatenate))
def _concatenate(axis: int | None, dtype: Any, casting: Any, *parts: Var) -> Var:
    if axis is None:
        # Only here may a part be a Python number, which gives way to the others' dtype.
        settled = [common if isinstance(part, Weak) else part for part, common in zip(parts, promoted(*parts))]
        parts, axis = tuple(reshaped(part, (product(part.shape),)) for part in settled), 0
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
    return joined_in_groups([cast(part, dtype) for part in parts], axis)


@order_rule(partial(_joined_strides, np.stack))
def _stack(axis: int, dtype: Any, casting: Any, *parts: Var) -> Var:
    first = parts[0].shape
    if any(part.shape != first for part in parts):
        shapes = ", ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise ValueError(f"stack: all input arrays must have the same shape, got {shapes}. Pad or concatenate them.")
    axis = normalize_axis_index(axis, len(first) + 1)
    return _concatenate(axis, dtype, casting, *(reshaped(x, (*first[:axis], 1, *first[axis:])) for x in parts))


def _piece_by_piece(parts: Any, axis: int) -> Array | None:
    """Write many parts one after another, since one op would be a new program for each mixture of lengths.

    None if they are large or few and alike, or differ in more than their lengths along the axis.
    """
    if not all(isinstance(part, Array) or type(part) is np.ndarray for part in parts):
        return None
    shapes, dtype = {part.shape for part in parts}, parts[0].dtype
    shape = parts[0].shape
    if (len(shapes) == 1 and len(parts) <= MANY_PARTS) or not -len(shape) <= axis < len(shape):
        return None
    axis %= len(shape)
    if len({(len(each), each[:axis], each[axis + 1 :]) for each in shapes}) > 1 or any(x.dtype != dtype for x in parts):
        return None
    if len(parts) <= MANY_PARTS and max(map(math.prod, shapes)) > _SMALL_PART:  # one op can be fused with its readers
        return None
    values = list(map(value_of, parts))
    if any(value.signature.order for value in values):
        return None
    total = sum(part.shape[axis] for part in parts)
    first, start = values[0].signature, 0
    whole = record((placed, (first.device,), (zeros, (*shape[:axis], total, *shape[axis + 1 :]), first.dtype)))
    for value in values:
        whole = record((_write_piece, axis), whole, value, start)
        start += value.signature.shape[axis]
    return wrap(whole)


def _write_piece(axis: int, whole: Var, part: Var, start: Var) -> Var:
    return update(whole, part, start, axes=(axis,), steps=(1,)) if part.shape[axis] else identity(whole)


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    parts = recordable(*arrays)
    is_long = len(parts) > _FEW_PARTS and axis is not None and dtype is None
    joined = _piece_by_piece(parts, index(axis)) if is_long else None
    if joined is None:
        op = _concatenate, None if axis is None else index(axis), None if dtype is None else np.dtype(dtype), casting
        joined = apply(op, *parts)
    return deliver("concatenate", joined, out, casting)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind") -> Any:
    parts = [*arrays]
    if len(parts) > MANY_PARTS and dtype is None and all(isinstance(part, Array) for part in parts):
        first = parts[0]
        if all(part.shape == first.shape and part.dtype == first.dtype for part in parts):
            rows = moveaxis(as_array(parts), 0, normalize_axis_index(axis, first.ndim + 1))
            strides = _joined_strides(np.stack, rows.shape, axis, dtype, casting, *(x._value.signature for x in parts))
            return deliver("stack", in_order(rows, orders.from_strides(rows.shape, strides)), out, casting)
    op = _stack, index(axis), None if dtype is None else np.dtype(dtype), casting
    return deliver("stack", apply(op, *parts), out, casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    parts = list(map(atleast_1d, tup))
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Array:
    return concatenate(map(atleast_2d, tup), dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate(map(atleast_3d, tup), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in map(as_array, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Array:
    return concatenate((as_array(arr), as_array(values)), axis)


def _depth_and_rank(nest: Any) -> tuple[int, int]:
    if isinstance(nest, tuple):
        raise TypeError("block: expected lists to arrange the blocks, got a tuple. Write it as a list.")
    if not isinstance(nest, list):
        return 0, np.ndim(nest)
    if not nest:
        raise ValueError("block: a list of blocks cannot be empty.")
    depths, ranks = zip(*map(_depth_and_rank, nest))
    if len(set(depths)) > 1:
        raise ValueError(f"block: all blocks must lie equally deep in lists, got depths {depths}.")
    return depths[0] + 1, max(ranks)


@implements(np.block)
def block(arrays: Any) -> Array:
    depth, rank = _depth_and_rank(arrays)

    def assembled(nest: Any, axis: int) -> Array:
        if axis:
            return concatenate([assembled(item, axis + 1) for item in nest], axis)
        x = as_array(nest)
        return x.reshape((1,) * (max(depth, rank) - x.ndim) + x.shape)

    return boxed(assembled(arrays, -depth).copy("K" if depth else "C"))


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x = as_array(ary)
    axis = normalize_axis_index(axis, x.ndim)
    if np.ndim(indices_or_sections):
        bounds = [0, *np.asarray(indices_or_sections).tolist(), None]
    else:
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ValueError(f"array_split: expected a positive number of sections, got {sections}.")
        each, extra = divmod(x.shape[axis], sections)
        bounds = [section * each + min(section, extra) for section in range(sections + 1)]
    return [x[along(axis, slice(*pair))] for pair in pairwise(bounds)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    x = as_array(ary)
    if not np.ndim(indices_or_sections) and x.shape[axis] % indices_or_sections:
        raise ValueError(
            f"split: array split does not result in an equal division: {x.shape[axis]} elements into "
            f"{indices_or_sections} parts. Use np.array_split."
        )
    return array_split(x, indices_or_sections, axis)


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    x = at_least("hsplit", ary, 1)
    return split(x, indices_or_sections, min(x.ndim - 1, 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(at_least("vsplit", ary, 2), indices_or_sections)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return split(at_least("dsplit", ary, 3), indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(at_least("unstack", x, 1), axis, 0))
