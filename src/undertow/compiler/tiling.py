"""Fuse by rows, and share the rows among threads.

Steps form a group when row i of each depends on row i of the others alone. The group runs a tile of rows at a time,
so what passes between its steps stays in the cache, and needs memory for one tile only. That is how softmax, layer
norm, or a likelihood with its gradient, come to pass over their data once.

An access is *row-local* along an axis when that axis walks through its whole buffer in equal strides. The first tenth
of any two such axes then covers the same tenth of the buffer, whatever their lengths. A sum over the rows goes into one
partial result for each part, and those are combined afterwards, in order.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from undertow.compiler.footprints import Footprint, buffers_of
from undertow.compiler.loops import (
    FIRST,
    PART,
    ROWS,
    Access,
    Buffer,
    Expr,
    Nest,
    Parallel,
    Product,
    Schedule,
    Step,
    Store,
    identity_of,
    load,
)
from undertow.ir import Dim, DType, Primitive
from undertow.ir.sizes import common_factor, estimate, product, quotient, symbol
from undertow.primitives import elementwise as e

# Work, as `Nest.work` counts it, below which waking a thread costs more than it saves.
PARALLEL_WORK = 300_000
_MIN_ROWS = 8
_TILE_BYTES = 96 << 10
_PRODUCT_ROWS = 96  # a product packs its right operand for each tile, which takes this many rows to pay for
_LARGE_OPERAND = 1 << 17  # elements


class _Member(NamedTuple):
    """A step, and the axis of it that is tiled."""

    step: Nest | Product
    axis: int

    @property
    def length(self) -> Dim:
        return self.step.shape[self.axis]

    def is_row_local(self, access: Access) -> bool:
        assert access.buffer is not None
        return not access.indirect and access.strides[self.axis] * self.length == access.buffer.size

    def sums_over_rows(self) -> list[Access]:
        return [access for access in self.step.writes if access.strides[self.axis] == 0]


def _choices(step: Step) -> list[_Member]:
    """The ways to tile a step. The first is for a step on its own."""
    if isinstance(step, Nest) and not any(access.indirect for access in step.writes):
        axes = [axis for axis, dim in enumerate(step.shape) if estimate(dim) >= _MIN_ROWS]
        # Partial results as large as the data would cost more than they save.
        reduced = step.reduced_axes()
        kept = estimate(product(dim for axis, dim in enumerate(step.shape) if axis not in reduced))
        return [_Member(step, axis) for axis in axes if axis not in reduced or kept <= _LARGE_OPERAND // 8][:1]
    if not isinstance(step, Product):
        return []
    rows, columns, inner = map(estimate, step.shape[-3:])
    last = len(step.shape) - 1
    if last > 2:
        axes = [next((axis for axis in range(last - 2) if estimate(step.shape[axis]) > 1), last - 2)]
    elif columns * inner >= _LARGE_OPERAND and columns > rows:
        axes = [1]
    else:
        axes = [0]
    if last == 2 and 4 * rows * columns <= inner * (rows + columns):
        axes.insert(0 if inner > 16 * max(rows, columns) else 1, last)
    return [_Member(step, axis) for axis in axes]


class _Group:
    """Steps that run together. One that cannot be tiled is a group with no members."""

    def __init__(self, step: Step, member: _Member | None) -> None:
        self.steps = [step]
        self.members = [member] if member else []
        self.rows = member.length if member else 0
        self.footprint = Footprint(step)
        self.scattered = self._not_row_local(member) if member else set()

    @staticmethod
    def _not_row_local(member: _Member) -> set[Buffer | None]:
        return buffers_of(a for a in member.step.reads + member.step.writes if not member.is_row_local(a))

    def admit(self, member: _Member, footprint: Footprint, threads: int) -> bool:
        if not self.members:
            return False
        mine, scattered = self.footprint, self._not_row_local(member)
        passed = (
            mine.written.keys() & {*footprint.read, *footprint.written} | mine.read.keys() & footprint.written.keys()
        )
        if not passed.isdisjoint(self.scattered | scattered):
            return False
        rows = common_factor(self.rows, member.length)
        shares_rows = not (mine.read.keys() & footprint.read.keys()) <= (self.scattered | scattered)
        # With no rows in common, only a nest of just the same length is likely to meet the others later.
        is_alike = member.length == self.rows and isinstance(member.step, Nest)
        keeps_enough_rows = rows == self.rows or estimate(rows) >= max(_MIN_ROWS, threads)
        if not (keeps_enough_rows if passed else is_alike or (shares_rows and rows == self.rows)):
            return False
        self.rows = rows
        self.steps.append(member.step)
        self.members.append(member)
        self.scattered |= scattered
        mine.add(footprint)
        return True

    def work(self) -> Dim:
        total: Dim = 0
        for step in self.steps:
            total = total + step.work()
        return total


def _grouped(steps: list[Step], threads: int) -> list[_Group]:
    groups: list[_Group] = []
    for step in steps:
        footprint, choices = Footprint(step), _choices(step)
        latest = next((i for i in reversed(range(len(groups))) if footprint.conflicts(groups[i].footprint)), -1)
        candidates = groups[max(latest, 0) :]
        if not any(group.admit(member, footprint, threads) for group in candidates for member in choices):
            # As early as it can go, so that it does not stand between a group and the steps that could join it.
            groups.insert(latest + 1, _Group(step, choices[0] if choices else None))
    return groups


def _tile_rows(group: _Group, parts: int) -> int:
    rows = estimate(group.rows)
    share = -(-rows // parts) if isinstance(group.rows, int) else 1 << 20
    tile, least = share, 1
    for member in group.members:
        step, each = member.step, estimate(quotient(member.length, group.rows))
        if isinstance(step, Product) and member.axis >= len(step.shape) - 3:
            others = estimate(product(step.shape)) // estimate(member.length)
            least = max(least, share if others >= _LARGE_OPERAND else -(-_PRODUCT_ROWS // each))
        if len(group.members) > 1 or (isinstance(step, Nest) and member.sums_over_rows()):
            streams = {a.buffer for a in step.reads + step.writes if a.buffer and member.is_row_local(a)}
            row_bytes = sum(estimate(buffer.nbytes) for buffer in streams) // rows
            tile = min(tile, _TILE_BYTES // max(row_bytes, 1), 512)
    if not isinstance(group.rows, int):
        least = min(least, 1024)
    tile = max(tile // 16 * 16 or tile, least, 1)
    return min(tile, share)


def _converted(expr: Expr, dtype: DType) -> Expr:
    return expr if expr.dtype == dtype else Expr(e.convert, dtype, (expr,))


class _Partial(NamedTuple):
    """One result for each part, in place of a result that all rows add to."""

    buffer: Buffer
    stride: Dim
    clear: Nest
    combine: Nest

    @staticmethod
    def of(result: Buffer, fold: Primitive, onto: bool, dtype: DType, parts: int) -> _Partial:
        size = result.size
        stride = size + 128 // dtype.itemsize  # no two parts write to one cache line
        buffer = Buffer(dtype, stride * parts)
        shape, unit = ((), ()) if size == 1 else ((size,), (1,))
        clear = Store(load(Access(buffer, PART * stride, unit)), Expr(identity_of(fold, dtype), dtype))
        target = load(Access(result, 0, unit))
        total = load(Access(buffer, 0, unit))
        for part in range(1, parts):
            total = Expr(fold, dtype, (total, load(Access(buffer, stride * part, unit))))
        total = Expr(fold, dtype, (_converted(target, dtype), total)) if onto else total
        combine = Nest(shape, [Store(target, _converted(total, result.dtype), first=not onto)])
        return _Partial(buffer, stride, Nest(shape, [clear]), combine)


def _partials(member: _Member, parts: int) -> dict[Buffer | None, _Partial]:
    step = member.step
    found: dict[Buffer | None, _Partial] = {}
    for access in member.sums_over_rows():
        assert access.buffer is not None
        dtype = access.buffer.dtype
        if isinstance(step, Product):
            found[access.buffer] = _Partial.of(access.buffer, e.add, step.onto, dtype, parts)
        else:
            fold = next(store.fold for store in step.stores if store.access is access and store.fold)
            wide = np.dtype(np.float64) if dtype == np.float32 and fold is e.add else dtype
            found[access.buffer] = _Partial.of(access.buffer, fold, False, wide, parts)
    return found


def _in_tiles(group: _Group, private: set[Buffer | None], parts: int, room: str) -> list[Step]:
    """The `Parallel` for a group, and what follows it. Nothing outside the group touches `private` buffers."""
    tile = _tile_rows(group, parts)
    rows: Dim = tile if isinstance(group.rows, int) and group.rows % tile == 0 else ROWS
    longest = tile if isinstance(group.rows, int) else symbol(room)
    scratch: dict[Buffer | None, Buffer] = {}
    body, partials = [], {}
    for member in group.members:
        own = _partials(member, parts)
        partials.update(own)
        body.append(_tiled(member, quotient(member.length, group.rows), rows, longest, own, private, scratch))
    prologue = [partial.clear for partial in partials.values()]
    parallel = Parallel(group.rows, tile, parts, prologue, body, list(scratch.values()), room, group.work())
    return [parallel, *(partial.combine for partial in partials.values())]


def _tiled(
    member: _Member,
    each: Dim,
    rows: Dim,
    longest: Dim,
    partials: dict[Buffer | None, _Partial],
    private: set[Buffer | None],
    scratch: dict[Buffer | None, Buffer],
) -> Nest | Product:
    """A member's step for one tile. `each` of its own rows make one of the group's."""
    step, axis = member

    def within_tile(access: Access) -> Access:
        buffer, row = access.buffer, access.strides[axis] * each
        if buffer in partials:
            return access._replace(buffer=partials[buffer].buffer, offset=PART * partials[buffer].stride)
        if buffer is not None and buffer in private:
            return access._replace(buffer=scratch.setdefault(buffer, Buffer(buffer.dtype, row * longest)))
        return access._replace(offset=access.offset + FIRST * row)

    tiled = step.remapped((*step.shape[:axis], rows * each, *step.shape[axis + 1 :]), within_tile)
    if not partials:
        return tiled
    if isinstance(tiled, Product):
        return replace(tiled, onto=True)
    stores = [s._replace(target=load(s.access), onto=True, first=False) if s.fold else s for s in tiled.stores]
    return Nest(tiled.shape, stores)


def tile(schedule: Schedule, threads: int) -> Schedule:
    if sum(estimate(step.work()) for step in schedule.steps) < PARALLEL_WORK:
        return schedule
    groups = _grouped(schedule.steps, threads)
    touching = Counter(buffer for group in groups for buffer in {*group.footprint.read, *group.footprint.written})
    touching.update([*schedule.inputs, *(output.buffer for output in schedule.outputs)])
    steps: list[Step] = []
    for group in groups:
        if not group.members or estimate(group.work()) < PARALLEL_WORK:
            steps += group.steps
        else:
            private = {buffer for buffer in group.footprint.written.keys() - group.scattered if touching[buffer] == 1}
            steps += _in_tiles(group, private, min(threads, estimate(group.rows)), f"room{len(steps)}")
    return replace(schedule, steps=steps)
