"""Copies with the elements repeated, moved, added or left out.

Where the rules are intricate, NumPy applies them to the positions of the elements, and a gather follows those.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from undertow.arrays.array import Array, apply, as_array, asarray, boxed
from undertow.arrays.dispatch import implements
from undertow.ir import Var
from undertow.numpy.layouts import like_fortran
from undertow.numpy.shapes import along, as_shape, lanes_of
from undertow.primitives.elementwise import identity
from undertow.primitives.views import broadcasted, joined, narrowed, reshaped
from undertow.recording.order_rules import as_copy, order_rule


def _untraced(index: Any) -> Any:
    return np.asarray(index) if isinstance(index, Array) else index


@order_rule(as_copy)
def _roll(shift: int, axis: int, x: Var) -> Var:
    length: Any = x.shape[axis]
    cut = -shift % (length or 1)
    return joined([narrowed(x, axis, cut, length - cut), narrowed(x, axis, 0, cut)], axis) if cut else identity(x)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x: Any = as_array(a)
    if axis is None:
        return roll(x, shift, 0) if x.ndim == 1 else roll(x.reshape(-1), shift, 0).reshape(x.shape).copy()
    if type(shift) is int is type(axis):
        return apply((_roll, shift, normalize_axis_index(axis, x.ndim)), x)
    shifts: Any = np.broadcast(_untraced(shift), normalize_axis_tuple(axis, x.ndim, allow_duplicate=True))
    if shifts.ndim > 1:
        raise ValueError(f"roll: expected shift and axis to be scalars or 1-D, got shape {shifts.shape}.")
    for offset, axis in shifts:
        x = roll(x, int(offset), int(axis))
    return x.copy("K")


def _tile(repeats: tuple[int, ...], x: Var) -> Var:
    if min(repeats, default=0) < 0:
        raise ValueError(f"tile: negative dimensions are not allowed, got {repeats}.")
    rank = max(x.ndim, len(repeats))
    pairs = list(zip((1,) * (rank - len(repeats)) + repeats, (1,) * (rank - x.ndim) + x.shape))
    spaced = reshaped(x, [dim for _, length in pairs for dim in (1, length)])
    return identity(reshaped(broadcasted(spaced, [dim for pair in pairs for dim in pair]), [a * b for a, b in pairs]))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Array:
    repeats = as_shape(reps)
    if all(count == 1 for count in repeats):
        x = boxed(as_array(A)).copy("K")
        return x.reshape((1,) * (len(repeats) - x.ndim) + x.shape) if len(repeats) > x.ndim else x
    return boxed(apply((_tile, repeats), A))


def _repeat(count: int, axis: int, x: Var) -> Var:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = broadcasted(reshaped(x, (*before, length, 1, *after)), (*before, length, count, *after))
    return reshaped(spread, (*before, length * count, *after))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    x, axis = lanes_of(np.atleast_1d(as_array(a)), axis)
    if isinstance(repeats, (int, np.integer)) and repeats >= 0:
        return apply((_repeat, int(repeats), axis), x)
    counts = _untraced(repeats)
    # NumPy refuses unsigned 64-bit counts, which the Array API allows.
    counts = counts.astype(np.int64) if getattr(counts, "dtype", None) == np.uint64 else counts
    return x[along(axis, np.repeat(np.arange(x.shape[axis]), counts))].copy()


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    x, axis = lanes_of(arr, axis)
    removed = _untraced(obj)
    kept = x[along(axis, np.delete(np.arange(x.shape[axis]), removed))]
    # NumPy makes a new array to leave out a slice or one position, and otherwise indexes as above.
    is_single = np.size(removed) == 1 and np.asarray(removed).dtype != bool
    return like_fortran(x, kept) if is_single else kept


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x = as_array(arr)
    new = asarray(values, x.dtype)
    sources = np.arange(x.size).reshape(x.shape), _untraced(obj), x.size + np.arange(new.size).reshape(new.shape)
    return like_fortran(x, np.concatenate((x, new), None)[np.insert(*sources, axis)])


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    x, shape = as_array(a).reshape(-1), as_shape(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"resize: lengths cannot be negative, got {shape}.")
    size = math.prod(shape)
    return tile(x, -(-size // x.size))[:size].reshape(shape).copy() if x.size else np.zeros_like(x, shape=shape)


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    x, trim = as_array(filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: expected 'f', 'b' or 'fb', got {trim!r}.")
    places = np.argwhere(np.asarray(x != 0))
    index = [slice(None)] * x.ndim
    for trimmed in range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim):
        start, stop = (places[:, trimmed].min(), places[:, trimmed].max() + 1) if len(places) else (0, 0)
        index[trimmed] = slice(start if "f" in trim else None, stop if "b" in trim or not len(places) else None)
    return x[tuple(index)]
