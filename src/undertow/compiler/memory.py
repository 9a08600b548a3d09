"""Give every temporary a place in one arena, and let a result take the place of an operand that dies making it."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from undertow.compiler.loops import PART, Access, Buffer, Nest, Origin, Output, Parallel, Schedule, Step
from undertow.ir import Dim
from undertow.ir.sizes import estimate, product, symbol, terms_of

_CACHE_LINE = 64
_WORD = 16  # the widest element


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and the last step that touches each buffer."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for position, step in enumerate(steps):
        for access in step.reads + step.writes:
            assert access.buffer is not None
            spans[access.buffer] = spans.get(access.buffer, (position,))[0], position
    return spans


def _overwrite_dead_operands(steps: Sequence[Step], may_share: Callable[[Buffer, Buffer], bool]) -> None:
    """Set `shares` where a nest fills a buffer while it reads a like one, point for point, for the last time."""
    spans = _lifetimes(steps)
    for position, step in enumerate(steps):
        nest = step.body[0] if isinstance(step, Parallel) and len(step.body) == 1 else step
        if not isinstance(nest, Nest):
            continue
        reads: dict[Buffer | None, set[Access]] = {}
        for access in nest.reads + nest.writes:
            reads.setdefault(access.buffer, set()).add(access)
        for store in nest.stores:
            new = store.access.buffer
            if new not in spans or spans[new][0] != position or not (store.is_plain and store.first):
                continue
            for old, accesses in reads.items():
                if old is None or old is new or old not in spans or spans[old][1] != position:
                    continue
                same_walk = accesses == {store.access._replace(buffer=old)} and len(reads[new]) == 1
                is_read_only = all(access.buffer is not old for access in nest.writes)
                if (
                    same_walk
                    and is_read_only
                    and (old.dtype, old.size) == (new.dtype, new.size)
                    and may_share(new, old)
                ):
                    new.shares = old
                    del reads[old]
                    break


def _padded(nbytes: Dim) -> Dim:
    """A size after which any element is aligned, and a cache line too if it costs little."""
    total: Dim = 0
    for names, coefficient in terms_of(nbytes):
        unit = _WORD // 2 if names else _CACHE_LINE
        total = total + product(map(symbol, names)) * (-(-coefficient // unit) * unit)
    return total


def _holds(room: Dim, need: Dim) -> bool:
    return all(coefficient >= 0 for _, coefficient in terms_of(room - need))


def _laid_out(spans: dict[Buffer, tuple[int, int]], wanted: Container[Buffer]) -> tuple[dict[Buffer, Dim], Dim]:
    """The offset of each wanted buffer, and the bytes for all. Buffers that are never live together share a slot."""
    sizes: list[Dim] = []
    busy_until: list[int] = []
    slots: dict[Buffer, int] = {}
    for buffer, (first, last) in spans.items():
        if buffer not in wanted:
            continue
        need = _padded(buffer.nbytes)
        free = [slot for slot, until in enumerate(busy_until) if until < first]
        fitting = [slot for slot in free if _holds(sizes[slot], need)]
        smaller = [slot for slot in free if _holds(need, sizes[slot])]
        if buffer.shares in slots:
            slot = slots[buffer.shares]
        elif fitting:
            slot = min(fitting, key=lambda slot: (estimate(sizes[slot]), -busy_until[slot]))
        elif smaller:
            slot = max(smaller, key=lambda slot: estimate(sizes[slot]))
            sizes[slot] = need
        else:
            slot = len(sizes)
            sizes.append(need)
            busy_until.append(last)
        slots[buffer], busy_until[slot] = slot, last

    def alignment(slot: int) -> int:
        return math.gcd(_CACHE_LINE, *(coefficient for _, coefficient in terms_of(sizes[slot])))

    starts: dict[int, Dim] = {}
    total: Dim = 0
    for slot in sorted(range(len(sizes)), key=alignment, reverse=True):
        starts[slot], total = total, total + sizes[slot]
    return {buffer: starts[slot] for buffer, slot in slots.items()}, total


def plan_memory(schedule: Schedule) -> Schedule:
    given = {buffer: position for position, buffer in enumerate(schedule.inputs)}
    returned = {output.buffer: output.shape for output in schedule.outputs}
    spans = _lifetimes(schedule.steps)
    temporaries = spans.keys() - given.keys() - returned.keys() - set(schedule.scalars)

    def may_share(new: Buffer, old: Buffer) -> bool:
        if new in temporaries:
            return old in temporaries
        return old in given and old not in returned and new not in given

    _overwrite_dead_operands(schedule.steps, may_share)
    offsets, arena_bytes = _laid_out(spans, temporaries)

    # The tiles of one `Parallel` after another use the same memory, at the end of the arena.
    tile_bytes: Dim = 0
    for step in schedule.steps:
        if isinstance(step, Parallel):
            scratch = set(step.scratch)
            _overwrite_dead_operands(step.body, lambda new, old, scratch=scratch: {new, old} <= scratch)  # type: ignore[misc]
            within, each = _laid_out(_lifetimes(step.body), scratch)
            offsets.update((buffer, arena_bytes + PART * each + offset) for buffer, offset in within.items())
            tile_bytes = _upper_bound(tile_bytes, each * step.parts)

    def reusing(output: Output) -> Output:
        old = output.buffer.shares
        return (
            output._replace(origin=Origin.REUSED, source=given[old]) if old and output.origin is Origin.NEW else output
        )

    outputs = list(map(reusing, schedule.outputs))
    return replace(schedule, outputs=outputs, offsets=offsets, arena_bytes=arena_bytes + tile_bytes)


def _upper_bound(a: Dim, b: Dim) -> Dim:
    for names, excess in terms_of(b - a):
        a = a + product(map(symbol, names)) * max(excess, 0)
    return a
