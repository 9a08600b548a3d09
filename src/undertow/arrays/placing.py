"""Between the views of an ndarray and the views of an `Array` with the same elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from undertow.arrays import lenses, strides
from undertow.arrays.array import Array
from undertow.arrays.lenses import Lens


def in_ndarray(base: np.ndarray, chain: Sequence[Lens]) -> np.ndarray | None:
    """NumPy's view through some lenses. None if a position is not a plain number, or a reshape would copy."""
    for (kind, parameter), numbers in chain:
        if kind is lenses.index:
            base = base[strides.numpy_index(parameter, numbers)]
        elif kind is strides.strided and base.flags.c_contiguous:
            base = lenses.KINDS[kind].mimic(base.reshape(-1)[numbers[0] :], parameter)
        elif numbers:
            return None
        else:
            try:
                base = lenses.KINDS[kind].mimic(base, parameter)
            except ValueError:
                return None
    return base


def in_array(base: Array, dense: np.ndarray, view: np.ndarray) -> Any:
    """What `view` shows of the C-ordered `dense`, as a view of `base`, which stands for `dense`."""
    whole: Any = base
    if view.dtype != dense.dtype:
        whole, dense = whole.view(view.dtype), dense.view(view.dtype)
    if not view.size:
        return whole.reshape(-1)[:0].reshape(view.shape)
    distances = [
        view.ctypes.data - dense.ctypes.data,
        *(stride * (n > 1) for n, stride in zip(view.shape, view.strides)),
    ]
    if any(distance % view.itemsize for distance in distances):
        raise ValueError("its elements straddle those of its base")
    offset, *steps = (distance // view.itemsize for distance in distances)
    moving = [(count, step) for count, step in zip(view.shape, steps) if step]
    for shape in _shapes(dense, moving):
        if found := _slices(shape, offset, moving):
            index, order = found
            part = (whole if shape == whole.shape else whole.reshape(shape))[(*index, ...)]
            part = part if order == sorted(order) else part.transpose(np.argsort(np.argsort(order)).tolist())
            part = part if all(steps) else part[(*(slice(None) if step else None for step in steps), ...)]
            return part if part.shape == view.shape else np.broadcast_to(part, view.shape)
    lens = (strides.strided, tuple(zip(view.shape, steps))), [offset]
    return whole._view(lens, lenses.look(whole._value, lens))


def _shapes(dense: np.ndarray, moving: list[tuple[int, int]]) -> Iterator[tuple[int, ...]]:
    """Shapes in which to see the base: its own, and one that has an axis for each stride of the view."""
    yield dense.shape
    ladder = sorted({1, dense.size, *(abs(step) for _, step in moving)}, reverse=True)
    if all(upper % lower == 0 for upper, lower in pairwise(ladder)):
        yield tuple(upper // lower for upper, lower in pairwise(ladder))
    yield (dense.size,)


def _slices(shape: tuple[int, ...], offset: int, moving: list[tuple[int, int]]) -> tuple[list[Any], list[int]] | None:
    """A basic index that reaches the view's elements, and the axis that each moving axis of the view runs along."""
    starts = list(map(int, np.unravel_index(offset, shape)))
    units = np.cumprod((1, *shape[:0:-1]))[::-1].tolist()
    index: list[Any] = starts[:]
    order: list[int] = []
    for count, stride in moving:
        for axis, (start, unit, length) in enumerate(zip(starts, units, shape)):
            step = stride // unit
            if axis not in order and not stride % unit and 0 <= start + (count - 1) * step < length:
                stop = start + (count - 1) * step + (1 if step > 0 else -1)
                index[axis] = slice(start, stop if stop >= 0 else None, step)
                order.append(axis)
                break
        else:
            return None
    return index, order
