"""From nests to as few kernels as their dependencies allow.

A kernel is a set of independent *tasks*, each with blocks of its own. A task is one nest spread over its blocks, or
several nests fused by rows: where row i of each depends on row i of the others alone, a block takes a tile of rows
through all of them, with barriers in between, and what passes between them stays in shared memory. Small nests fuse
whatever they depend on, as a single row in a single block.

Rows are the first axis. As in `compiler.tiling`, an access is *row-local* when that axis walks through its whole buffer
in equal strides, so that the same share of any two such axes covers the same part of the buffer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from undertow.backends.cuda.splitting import split
from undertow.backends.cuda.threads import BUSY_BLOCKS, THREADS, WARP, Bound, Sharing, ceiling, sharing_of
from undertow.compiler.footprints import Footprint, buffers_of
from undertow.compiler.loops import FIRST, ROWS, Access, Buffer, Nest, Product, Schedule
from undertow.ir import Dim
from undertow.ir.sizes import common_factor, product, quotient

EXCHANGE_BYTES = 8 * THREADS  # the start of shared memory, where the warps of a block combine their folds

_SHARED_BYTES = 24 << 10  # half of what a launch may ask for, so that several blocks fit on a multiprocessor
_MAX_BLOCKS = 8192  # of a spread nest. With more points, each thread takes several.
# Points that one block may have to itself: of one nest and of a whole task, and of one nest if the GPU is busy anyway.
_NEST_POINTS, _TASK_POINTS, _BUSY_POINTS = 8192, 32_768, 1 << 17
_TILE_POINTS = 2048
_MAX_ATOMICS = 256  # for each tile


class Loop(NamedTuple):
    """A nest as its task runs it.

    Attributes:
        is_atomic: Other blocks fold onto the same results.
        waits: It needs a barrier before it.
    """

    nest: Nest
    sharing: Sharing
    is_atomic: bool
    waits: bool = False


class Task(NamedTuple):
    """Work for `min(ceiling(length / each), limit) * splits` blocks.

    Attributes:
        is_tiled: A block has `ROWS` of the `length` rows, from `FIRST` on. Otherwise the blocks share one loop.
        shared: Where each buffer that holds one tile lies in shared memory, in bytes.
    """

    loops: list[Loop]
    length: Dim
    each: int
    limit: int
    splits: int
    is_tiled: bool
    shared: dict[Buffer, int]
    shared_bytes: int


class Kernel(NamedTuple):
    tasks: list[Task]


class _Member:
    def __init__(self, nest: Nest, is_atomic: bool, bound: Bound) -> None:
        self.nest = nest
        self.is_atomic = is_atomic
        self.footprint = Footprint(nest)
        self.touched = buffers_of(nest.reads + nest.writes)
        reduced = nest.reduced_axes()
        results = bound(product(dim for axis, dim in enumerate(nest.shape) if axis not in reduced))
        has_rows = nest.shape and (0 not in reduced or (is_atomic and results <= _MAX_ATOMICS))
        self.rows = nest.shape[0] if has_rows else 1
        self.scattered = buffers_of(a for a in nest.reads + nest.writes if not self._is_row_local(a))

    def _is_row_local(self, access: Access) -> bool:
        assert access.buffer is not None
        return self.rows != 1 and not access.indirect and access.strides[0] * self.rows == access.buffer.size

    def points(self, rows: Dim) -> Dim:
        """In one of `rows` rows."""
        shape = self.nest.shape
        return product(shape) if rows == 1 else quotient(shape[0], rows) * product(shape[1:])


class _Group:
    """The makings of a task."""

    def __init__(self, members: list[_Member], rows: Dim) -> None:
        self.members = members
        self.rows = rows
        self.footprint = Footprint(members[0].nest)
        for member in members[1:]:
            self.footprint.add(member.footprint)

    def scattered(self) -> set[Buffer | None]:
        return set() if self.rows == 1 else set().union(*(member.scattered for member in self.members))

    def is_sound(self) -> bool:
        """Whether no block would need what another writes."""
        users = Counter(buffer for member in self.members for buffer in member.touched)
        return all(users[buffer] == 1 for buffer in self.footprint.written.keys() & self.scattered())

    def is_parallel_enough(self, bound: Bound) -> bool:
        points = [max(bound(member.points(self.rows)), THREADS) for member in self.members]
        if bound(self.rows) >= BUSY_BLOCKS:
            return max(points) <= _BUSY_POINTS
        return max(points) <= _NEST_POINTS and sum(points) <= _TASK_POINTS


def _fused(members: list[_Member], bound: Bound) -> _Group | None:
    choices = (_Group(members, rows) for rows in (reduce(common_factor, (member.rows for member in members)), 1))
    return next((group for group in choices if group.is_sound() and group.is_parallel_enough(bound)), None)


class _Level:
    """What can run at once: one kernel, and calls to cuBLAS."""

    def __init__(self) -> None:
        self.groups: list[_Group] = []
        self.products: list[tuple[Product, Footprint]] = []

    def has_product_before(self, footprint: Footprint) -> bool:
        return any(footprint.conflicts(other) for _, other in self.products)

    def groups_before(self, footprint: Footprint) -> list[_Group]:
        return [group for group in self.groups if footprint.conflicts(group.footprint)]

    def admit(self, member: _Member, bound: Bound) -> bool:
        """Fuse `member` with all that it waits for here, if that is possible."""
        before = self.groups_before(member.footprint)
        if self.has_product_before(member.footprint):
            return False
        fused = _fused([*(other for group in before for other in group.members), member], bound)
        if fused is not None:
            self.groups = [*(group for group in self.groups if group not in before), fused]
        return fused is not None


def _levels(steps: Sequence[_Member | Product], bound: Bound) -> list[_Level]:
    """Each step goes as early as it can."""
    levels: list[_Level] = []
    for step in steps:
        footprint = step.footprint if isinstance(step, _Member) else Footprint(step)
        free = len(levels)
        while free and not (
            levels[free - 1].groups_before(footprint) or levels[free - 1].has_product_before(footprint)
        ):
            free -= 1
        if isinstance(step, _Member) and free and levels[free - 1].admit(step, bound):
            continue
        if free == len(levels):
            levels.append(_Level())
        if isinstance(step, _Member):
            levels[free].groups.append(_Group([step], step.rows))
        else:
            levels[free].products.append((step, footprint))
    return levels


def _exchange_bytes(loops: Sequence[Loop]) -> int:
    sharings = [loop.sharing for loop in loops]
    return EXCHANGE_BYTES * any(sharing.lanes > (WARP if sharing.lanes_adjacent else 1) for sharing in sharings)


def _spread(member: _Member, bound: Bound) -> Task:
    sharing = sharing_of(member.nest, bound, may_split=member.is_atomic)
    loops = [Loop(member.nest, sharing, member.is_atomic)]
    points = product(member.nest.shape[axis] for axis in sharing.kept)
    return Task(loops, points, sharing.slots, _MAX_BLOCKS, sharing.splits, False, {}, _exchange_bytes(loops))


def _tile_rows(group: _Group, bound: Bound) -> int:
    """Enough to keep a block's threads busy, and more once there are blocks enough."""
    rows, points = bound(group.rows), max(bound(member.points(group.rows)) for member in group.members)
    return max(1, min(_TILE_POINTS // points, max(THREADS // points, rows // (2 * BUSY_BLOCKS)), rows))


def _tiled(group: _Group, private: Collection[Buffer | None], bound: Bound) -> Task:
    """Nothing outside the group touches the `private` buffers."""
    tile, scattered = _tile_rows(group, bound), group.scattered()
    shared: dict[Buffer, int] = {}
    end = EXCHANGE_BYTES
    for buffer in group.footprint.written:
        if buffer is not None and buffer in private and buffer not in scattered:
            nbytes = ceiling(bound(quotient(buffer.size, group.rows)) * tile * buffer.dtype.itemsize, 8) * 8
            if end + nbytes <= _SHARED_BYTES:
                shared[buffer], end = end, end + nbytes

    def within_tile(nest: Nest, rows: Dim) -> Nest:
        if group.rows == 1:
            return nest
        each = quotient(nest.shape[0], group.rows)
        return nest.remapped(
            (rows * each, *nest.shape[1:]),
            lambda a: a if a.buffer in shared else a._replace(offset=a.offset + FIRST * each * a.strides[0]),
        )

    loops, unawaited = [], list[Footprint]()
    for member in group.members:
        waits = any(member.footprint.conflicts(other) for other in unawaited)
        unawaited = [member.footprint] if waits else [*unawaited, member.footprint]
        sharing = sharing_of(within_tile(member.nest, tile), bound, in_one_block=True)
        loops.append(Loop(within_tile(member.nest, ROWS), sharing, member.is_atomic, waits))
    blocks = ceiling(bound(group.rows), tile)
    return Task(loops, group.rows, tile, blocks, 1, True, shared, end if shared else _exchange_bytes(loops))


def kernels_of(schedule: Schedule, bound: Bound) -> list[Kernel | Product]:
    steps: list[_Member | Product] = []
    for step in schedule.steps:
        assert isinstance(step, Nest | Product)
        if isinstance(step, Product):
            steps.append(step)
        elif sharing_of(step, bound).splits == 1:
            steps.append(_Member(step, False, bound))
        else:
            before, atomic, after = split(step)
            steps += [_Member(nest, nest is atomic, bound) for nest in (*before, atomic, *after)]

    levels = _levels(steps, bound)
    footprints = [group.footprint for level in levels for group in level.groups]
    footprints += [footprint for level in levels for _, footprint in level.products]
    users = Counter(buffer for footprint in footprints for buffer in {*footprint.read, *footprint.written})
    users.update([*schedule.inputs, *(output.buffer for output in schedule.outputs)])
    private = {buffer for buffer, count in users.items() if count == 1}

    def task(group: _Group) -> Task:
        return _spread(group.members[0], bound) if len(group.members) == 1 else _tiled(group, private, bound)

    ordered: list[Kernel | Product] = []
    for level in levels:
        ordered += [Kernel(list(map(task, level.groups)))] if level.groups else []
        ordered += [step for step, _ in level.products]
    return ordered
