"""One lens in place of a long chain of them.

A loop such as `u = u.reshape(n, n).T[1:]` adds lenses on every turn, and each write goes through them all. Together
they are no more than a shape, strides and an offset into the base.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from undertow.arrays import lenses
from undertow.arrays.lenses import Lens
from undertow.ir import DType, Var
from undertow.ir.sizes import product
from undertow.primitives.indexing import gather, scatter
from undertow.primitives.sources import iota, length
from undertow.primitives.views import reshaped
from undertow.runtime import orders
from undertow.runtime.orders import C, Order

MAX_LENSES = 16

# The length of each axis and its stride in elements. The offset is an operand.
Axes: TypeAlias = tuple[tuple[int, int], ...]


def _positions(axes: Axes, offset: Var) -> Var:
    for later, (count, stride) in enumerate(reversed(axes)):
        steps = iota(shape=(count, *[1] * later)) * length(abs(stride))
        offset = offset - steps if stride < 0 else offset + steps
    return offset


def _flat(x: Var) -> Var:
    return reshaped(x, (product(x.shape),))


def strided(axes: Axes, x: Var, offset: Var) -> Var:
    return gather(_flat(x), _positions(axes, offset))


def _write_strided(axes: Axes, x: Var, new: Var, offset: Var) -> Var:
    return reshaped(scatter(_flat(x), new, _positions(axes, offset)), x.shape)


def _mimic_strided(x: np.ndarray, axes: Axes) -> np.ndarray:
    return as_strided(x, [count for count, _ in axes], [stride * x.itemsize for _, stride in axes])


lenses.declare(strided, _write_strided, _mimic_strided)


def numpy_index(layout: lenses.Layout, numbers: Sequence[int]) -> tuple[Any, ...]:
    given = iter(numbers)

    def item(kind: Any) -> Any:
        if kind in (lenses.NEW, lenses.WHOLE, lenses.PICK):
            return None if kind == lenses.NEW else slice(None) if kind == lenses.WHOLE else next(given)
        count, step, start = kind
        start = next(given) if start is None else start
        return slice(start, start + count * step if start + count * step >= 0 else None, step)

    return (*map(item, layout), ...)


def shortened(chain: tuple[Lens, ...], shape: tuple[int, ...], dtype: DType, order: Order = C) -> tuple[Lens, ...]:
    """Lenses that show the same of a base. A chain that is read-only or changes the dtype is left as it is."""
    base = view = lenses.skeleton(shape, dtype, (), order)
    offset = 0
    for (read, parameter), numbers in chain:
        if read not in (lenses.index, lenses.transpose, lenses.reshape, lenses.spaced, strided):
            return chain
        mimic = lenses.KINDS[read].mimic
        try:
            view = view[numpy_index(parameter, numbers)] if read is lenses.index else mimic(view, parameter)
        except ValueError:  # a reshape that is a view only thanks to the gaps of `spaced`
            return chain
        offset += numbers[0] if read is strided else 0
    axes = tuple(zip(view.shape, [stride // dtype.itemsize for stride in view.strides]))
    lens = (strided, axes), [offset + (view.ctypes.data - base.ctypes.data) // dtype.itemsize]
    # `strided` counts elements in C order, so it is shown the base's axes as they lie in memory.
    short: tuple[Lens, ...] = (((lenses.transpose, orders.axes(shape, order)), ()), lens) if order else (lens,)
    ops = tuple(op for op, _ in chain)
    if any(read is lenses.spaced for read, _ in ops):
        return (*short, ((lenses.spaced, lenses.skeleton(shape, dtype, ops, order).strides), ()))
    return short
