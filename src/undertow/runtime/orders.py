"""Memory order: how NumPy would have laid a value's axes out in memory.

A program can tell. The order decides whether `reshape` and `ravel` give a view, and what the orders "K" and "A" mean.
The data of a value is in C order all the same, so its order is a label in its signature that no graph ever sees.

An `Order` has a rank for each axis: 1 for the shortest stride, 2 for the next, and so on. An axis along which the
address does not change, because it is broadcast or has length 1, has rank 0. C order is the empty tuple.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from undertow.ir import DType

Order: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]

C: Order = ()


@lru_cache(maxsize=4096)
def from_strides(shape: Shape, strides: tuple[int, ...]) -> Order:
    """Only how the strides compare matters, so ranks will do for them, and an empty tuple gives C order."""
    steps = [abs(stride) for length, stride in zip(shape, strides) if length > 1]
    if 0 in shape or all(outer > inner for outer, inner in pairwise([*steps, 0])):
        return C
    ranks = sorted({0, *steps})
    return tuple(ranks.index(abs(stride)) if length > 1 else 0 for length, stride in zip(shape, strides))


def of_array(array: np.ndarray) -> Order:
    return from_strides(array.shape, array.strides)


def from_axes(shape: Shape, axes: Sequence[int]) -> Order:
    """The order of a dense array with these axes, outermost first."""
    return from_strides(shape, tuple(len(axes) - axes.index(axis) for axis in range(len(axes))))


def fortran(shape: Shape) -> Order:
    return from_axes(shape, range(len(shape))[::-1])


def ranks(shape: Shape, order: Order) -> Order:
    """`order`, with C order spelled out."""
    return order or tuple(range(len(shape), 0, -1))


def axes(shape: Shape, order: Order) -> tuple[int, ...]:
    """The axes, outermost first, of a copy in the order "K"."""
    rank = ranks(shape, order)
    return tuple(sorted(range(len(shape)), key=lambda axis: -rank[axis]))


def dense(shape: Shape, order: Order) -> Order:
    """The order of a copy in the order "K", in which no axis is broadcast and no two overlap."""
    return order and from_axes(shape, axes(shape, order))


def letter(order: Any, default: str) -> str:
    """An `order` argument, checked and in upper case."""
    if order is None:
        return default
    if not isinstance(order, str) or order.upper() not in ("C", "F", "A", "K"):
        kind = ValueError if isinstance(order, str) else TypeError
        raise kind(f"order must be one of 'C', 'F', 'A', or 'K', got {order!r}.")
    return order.upper()


def of_copy(array: np.ndarray, order: Any, default: str = "K") -> Order:
    """The order of `array.copy(order)`. The elements are not touched."""
    order = letter(order, default)
    if order == "K":
        return dense(array.shape, of_array(array))
    return fortran(array.shape) if order == "F" or (order == "A" and array.flags.f_contiguous) else C


def strides(shape: Shape, order: Order, itemsize: int) -> tuple[int, ...]:
    """The smallest strides that compare as `order` says."""
    rank = ranks(shape, order)
    by_rank = [0, itemsize]
    for inner in range(1, max(rank, default=0)):
        by_rank.append(by_rank[-1] * max(1, *(length for length, own in zip(shape, rank) if own == inner)))
    found, following = [], itemsize
    for length, own in zip(shape, rank):
        # An axis of length 1 may have any stride. This is the one that it has in Fortran order.
        found.append(by_rank[own] if own or length > 1 else following)
        following = found[-1] * length
    return tuple(found)


def is_dense(array: np.ndarray) -> bool:
    """Whether the elements fill a run of memory forwards, with the axes in any order."""
    return array.flags.forc or array.transpose(axes(array.shape, of_array(array))).flags.c_contiguous


def hollow(shape: Shape, dtype: DType, order: Order) -> np.ndarray:
    """An ndarray to take views of. It has no memory: never read it."""
    return as_strided(np.empty(1, dtype), shape, strides(shape, order, dtype.itemsize), writeable=False)


@lru_cache(maxsize=1024)
def miniature(shape: Shape, order: Order) -> np.ndarray:
    """Zeros in this order, with at most two along each axis: for seeing what order NumPy gives a result."""
    small = tuple(min(length, 2) for length in shape)
    steps = strides(small, order, 1)
    return as_strided(np.zeros(sum(steps) + 1, np.int8), small, steps, writeable=False)


def iterated(*operands: np.ndarray) -> np.ndarray:
    """An array such as a ufunc makes for its result. Where the operands disagree, C order wins."""
    flags: Any = [["readonly"]] * len(operands) + [["writeonly", "allocate"]]
    return np.nditer([*operands, None], ["zerosize_ok"], flags).operands[-1]


def arranged(data: np.ndarray, order: Order) -> np.ndarray:
    """A dense copy that does lie in this order."""
    copy = np.ndarray(data.shape, data.dtype, strides=strides(data.shape, dense(data.shape, order), data.itemsize))
    copy[...] = data
    return copy
