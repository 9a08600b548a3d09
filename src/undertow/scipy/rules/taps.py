"""What every interpolation comes to: a weighted sum of the entries of a table that lie around each point.

These functions build graphs. They go inside one op, so a call costs the recorder one step and is fused as a whole.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from undertow.ir import Dim, Operand, Var
from undertow.primitives import elementwise as e
from undertow.primitives.indexing import gather
from undertow.primitives.ordering import searchsorted
from undertow.primitives.reductions import reduce_sum
from undertow.primitives.sources import iota, length
from undertow.primitives.views import broadcasted, joined, reshaped

DOUBLE = np.dtype(np.float64)


class Taps(NamedTuple):
    """Places along one axis of a table, and their weights. Each has an axis of taps, and then the points' axes."""

    places: Var
    weights: Var


def consecutive(first: Var, weights: Sequence[Var]) -> Taps:
    rows = [reshaped(broadcasted(weight, first.shape), (1, *first.shape)) for weight in weights]
    return Taps(first + iota(shape=(len(rows), *[1] * first.ndim)), joined(rows, 0))


def with_rank(x: Var, rank: int) -> Var:
    """`x` with trailing axes of length 1, to meet the axes of a table that are not interpolated."""
    return reshaped(x, (*x.shape, *[1] * (rank - x.ndim)))


def weighted_sum(table: Var, axes: Sequence[Taps]) -> Var:
    """Interpolate the leading axes of a table. The result has the points' axes, and then the table's other ones."""

    def on_axis(x: Var, axis: int) -> Var:
        return reshaped(x, (*[1] * axis, x.shape[0], *[1] * (len(axes) - 1 - axis), *x.shape[1:]))

    total = gather(table, *(on_axis(taps.places, axis) for axis, taps in enumerate(axes)))
    total = e.cast(total, np.promote_types(table.dtype, DOUBLE))
    for taps in axes:
        weights = reshaped(taps.weights, (taps.weights.shape[0], *[1] * (len(axes) - 1), *taps.weights.shape[1:]))
        total = reduce_sum(total * with_rank(e.cast(weights, total.dtype), total.ndim), axes=(0,))
        total, axes = reshaped(total, total.shape[1:]), axes[1:]
    return total


def clamped(x: Var, low: Operand, high: Operand) -> Var:
    """`x` within bounds. On a bound it is `x` that has the gradient."""
    return e.where(x < low, low, e.where(x > high, high, x))


def piece_of(edges: Var, x: Var, first: Dim, last: Dim, side: str = "right") -> Var:
    """The position of the edge below `x`, or the nearest from `first` to `last`."""
    found = searchsorted(edges, x, side=side) - 1
    return e.minimum(e.maximum(found, length(first)), length(last))


def any_of(conditions: Iterable[Var]) -> Var:
    return reduce(operator.or_, conditions)


def filled(is_outside: Var, fill: Operand, values: Var) -> Var:
    """`values`, with `fill` at the points that are outside."""
    fill = e.cast(fill, values.dtype) if isinstance(fill, Var) else fill
    return e.where(with_rank(is_outside, values.ndim), fill, values)
