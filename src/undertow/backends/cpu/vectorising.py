"""Choose the order of a nest's loops, the axis that vectors run along, and their width."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from undertow.backends.cpu.target import Target
from undertow.compiler.loops import Access, Expr, Nest, own_cost
from undertow.ir import Dim

_LIGHT_BODY, _LONG_BODY = 24, 120  # instructions
_WORK_TO_UNROLL = {2: 8_000, 4: 30_000}
_LOOP_OVERHEAD = 2
_LATENCY = 8  # instructions that could have run while one addition to an accumulator finishes


class Layout(NamedTuple):
    """
    Attributes:
        order: The axes from the outermost loop to the innermost. The reduced ones come last.
        axis: The axis that vectors run along, or None for scalar code.
        lanes: Their width. It may be several registers, which is how loops are unrolled.
    """

    order: tuple[int, ...]
    axis: int | None
    lanes: int


def varying_axes(nest: Nest) -> dict[Expr, int]:
    """For each expression, a bit for each axis along which it changes."""
    axes: dict[Expr, int] = {}
    for expr in nest.exprs:
        bits = 0
        if type(expr.what) is Access:
            bits = sum(1 << axis for axis, stride in enumerate(expr.what.strides) if stride != 0)
        for argument in expr.arguments:
            bits |= axes[argument]
        axes[expr] = bits
    return axes


def _unrolling(nest: Nest, folds: int, estimate: Callable[[Dim], int]) -> int:
    """The most registers to a vector. Independent chains hide one another's latency, and take longer to compile."""
    body = sum(own_cost(expr) or 1 for expr in nest.exprs if expr.varies)
    work = estimate(nest.work())
    if work < _WORK_TO_UNROLL[2] or body > _LONG_BODY:
        return 1
    has_chains = _LIGHT_BODY < body <= 2 * _LONG_BODY // 3 or (body <= _LIGHT_BODY and 0 < folds <= 2)
    return 4 if has_chains and work >= _WORK_TO_UNROLL[4] else 2


def choose_layout(nest: Nest, axes: dict[Expr, int], target: Target, estimate: Callable[[Dim], int]) -> Layout:
    reduced, lengths = nest.reduced_axes(), list(map(estimate, nest.shape))
    natural = sorted(range(len(lengths)), key=lambda axis: axis in reduced)
    dtypes = [expr.dtype for expr in nest.exprs if expr.varies] + [store.value.dtype for store in nest.stores]
    native = target.vector_bytes // max(dtype.itemsize for dtype in [d for d in dtypes if d.kind == "f"] or dtypes)
    folds = sum(store.fold is not None for store in nest.stores) if reduced else 0

    def access_cost(expr: Expr, axis: int | None, lanes: int) -> float:
        if axis is None or (expr.what.strides[axis] == 0 and not expr.arguments):
            return 1
        if expr.what.strides[axis] in (1, -1) and not any(axes[index] >> axis & 1 for index in expr.arguments):
            return max(lanes / native, 1)
        return 1.5 * lanes

    def cost(layout: Layout) -> float:
        order, axis, lanes = layout
        trips = [-(-lengths[a] // lanes) if a == axis else lengths[a] for a in order]
        registers = max(lanes / native, 1)

        def runs(bits: int) -> int:
            return math.prod(trips[: max((depth + 1 for depth, a in enumerate(order) if bits >> a & 1), default=0)])

        points, outer = math.prod(trips), math.prod(trips[: len(order) - len(reduced)])
        total: float = _LOOP_OVERHEAD * (points + math.prod(trips[:-1]))
        for expr in nest.exprs:
            if type(expr.what) is Access and expr.what.buffer:
                total += runs(axes[expr]) * access_cost(expr, axis, lanes)
            else:
                total += (
                    runs(axes[expr])
                    * own_cost(expr)
                    * (registers if axis is not None and axes[expr] >> axis & 1 else 1)
                )
        for store in nest.stores:
            total += (outer if store.fold and reduced else points) * access_cost(store.target, axis, lanes)
        total += folds * (
            points * registers + (outer * (2 * math.log2(min(lanes, native)) + registers) if axis in reduced else 0)
        )
        if axis is not None and (lengths[axis] % lanes or not isinstance(nest.shape[axis], int)):
            total += 2 * registers * (len(nest.reads) + 2 * len(nest.writes)) * points / trips[order.index(axis)]
        return max(total, _LATENCY * points if folds and points > 8 * outer else 0)

    # A scattered store has to keep its order along any axis on which its index changes.
    ordered = 0
    for store in nest.stores:
        for index in store.target.arguments:
            ordered |= axes[index]
        if store.target.arguments:
            ordered |= sum(1 << axis for axis, stride in enumerate(store.access.strides) if stride == 0)

    widest = native * _unrolling(nest, folds, estimate)
    layouts = [Layout(tuple(natural), None, 1)]
    for axis in reversed(range(len(lengths))):
        order = tuple(sorted(natural, key=lambda other: (other in reduced, other == axis)))
        for lanes in (2**power for power in range(1, 7)) if not ordered >> axis & 1 else ():
            if lanes <= widest and lanes < 2 * lengths[axis] and (lanes >= native or 2 * lanes > lengths[axis]):
                layouts.append(Layout(order, axis, lanes))
    return min(layouts, key=cost)
