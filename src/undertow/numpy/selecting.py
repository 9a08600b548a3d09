"""Functions that read elements by index or by condition."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow.arrays.array import apply, as_array, boxed, holds_array
from undertow.arrays.dispatch import implements
from undertow.arrays.ops import promoted
from undertow.ir import Var
from undertow.numpy.fallback import anywhere
from undertow.numpy.numbers import recordable, weak_or_array
from undertow.numpy.outputs import deliver
from undertow.numpy.shapes import along
from undertow.primitives import elementwise as e


def _where(condition: Var, x: Var, y: Var) -> Var:
    return e.where(e.cast(condition, np.dtype(bool)), *promoted(x, y))


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(as_array(condition))
    if len(choices) != 2:
        raise ValueError("where: either both or neither of x and y should be given.")
    return boxed(apply(_where, condition, *recordable(*choices)))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select: expected one choice for each condition, got {len(choicelist)} for {len(condlist)}.")
    *choices, default = recordable(*map(weak_or_array, (*choicelist, default)))
    result = as_array(default).astype(np.result_type(*choices, default))
    for condition, choice in reversed(list(zip(map(as_array, condlist), choices))):
        if condition.dtype != bool:
            raise TypeError(f"select: expected boolean conditions, got {condition.dtype}.")
        result = where(condition, choice, result)
    return result.copy()


def in_range(name: str, indices: Any, length: int, mode: Any) -> Any:
    """Integer indices, wrapped or clipped as `mode` asks. Indexing checks the rest."""
    index = as_array(indices) if holds_array(indices) else np.asarray(indices)
    if index.dtype.kind not in "iu":
        if index.dtype != bool and hasattr(indices, "dtype"):
            raise TypeError(f"{name}: expected integer indices, got {index.dtype}. Convert them with .astype(int).")
        index = index.astype(np.int64)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}: expected the mode 'raise', 'wrap' or 'clip', got {mode!r}.")
    if mode == "raise" or not length:
        return index
    index = index.astype(np.int64)
    return index % length if mode == "wrap" else np.clip(index, 0, length - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    x = as_array(a)
    if axis is None or not x.ndim:
        x, axis = x.reshape(-1), axis or 0
    axis = normalize_axis_index(axis, x.ndim)
    return deliver("take", x[along(axis, in_range("take", indices, x.shape[axis], mode))].copy(), out)


def index_along(name: str, shape: tuple[int, ...], indices: Any, axis: int) -> tuple[Any, ...]:
    """The index that picks, from each lane along `axis`, the elements that `indices` names for that lane."""
    if np.ndim(indices) != len(shape):
        raise ValueError(f"{name}: expected indices with {len(shape)} axes, got shape {np.shape(indices)}.")
    indices = as_array(indices) if holds_array(indices) else np.asarray(indices)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"{name}: expected integer indices, got {indices.dtype}.")
    axis = normalize_axis_index(axis, len(shape))
    lanes = np.indices([1 if other == axis else length for other, length in enumerate(shape)], sparse=True)
    return (*lanes[:axis], indices, *lanes[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x = as_array(arr).reshape(-1) if axis is None else as_array(arr)
    return x[index_along("take_along_axis", x.shape, indices, axis or 0)]


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    if any(np.ndim(x) != 1 for x in args):
        raise ValueError(f"ix_: expected 1-D indices, got shapes {list(map(np.shape, args))}.")
    indices = [as_array(x) if len(x) else as_array(x).astype(np.int64) for x in args]
    indices = [np.flatnonzero(x) if x.dtype == bool else x for x in indices]
    return np.meshgrid(*indices, copy=False, sparse=True, indexing="ij")


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    given = recordable(*map(weak_or_array, choices))
    index: Any = as_array(in_range("choose", a, len(given), mode))
    if mode == "raise" and anywhere((index < 0) | (index >= len(given))):
        raise ValueError(f"choose: invalid entry in choice array; expected indices from 0 to {len(given) - 1}.")
    index, *arrays = np.broadcast_arrays(index, *given)
    stacked = np.stack(arrays, dtype=np.result_type(*given), casting="unsafe")
    return deliver("choose", take_along_axis(stacked, index[None], 0)[0].copy(), out)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError(f"compress: expected a 1-D condition, got shape {np.shape(condition)}.")
    return take(a, np.flatnonzero(as_array(condition)), axis, out)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, np.flatnonzero(as_array(condition)))
