"""Give every temporary a place in one arena, and let a result take the place of an operand that dies making it."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from undertow.compiler.loops import PART, Buffer, Nest, Origin, Output, Parallel, Schedule, Step
from undertow.ir import Dim
from undertow.ir.sizes import estimate, product, symbol, terms_of

_CACHE_LINE = 64
_WORD = 8  # the widest element; a complex number is two


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and the last step that touches each buffer."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for position, step in enumerate(steps):
        for access in step.reads + step.writes:
            assert access.buffer is not None
            spans[access.buffer] = spans.get(access.buffer, (position,))[0], position
    return spans


def _overwrite_dead_operands(steps: Sequence[Step], may_share: Callable[[Buffer, Buffer], bool]) -> None:
    """Set `shares` where a buffer is filled while a like one is read, point for point, for the last time."""
    touching: dict[Buffer | None, list[tuple[int, Step]]] = {}
    for position, step in enumerate(steps):
        for inner in step.body if isinstance(step, Parallel) else [step]:
            for buffer in dict.fromkeys(access.buffer for access in inner.reads + inner.writes):
                touching.setdefault(buffer, []).append((position, inner))

    lent: set[Buffer] = set()
    for new, uses in touching.items():
        assert new is not None
        start, first = uses[0]
        for old in dict.fromkeys(access.buffer for access in first.reads):
            if old is None or old is new or old in lent or (old.dtype, old.size) != (new.dtype, new.size):
                continue
            if may_share(new, old) and all(_replaces(step, old, new) for at, step in touching[old] if at >= start):
                new.shares = old
                lent.add(old)
                break


def _replaces(step: Step, old: Buffer, new: Buffer) -> bool:
    """Whether `step` touches only those elements of `old` that it is the first to write in `new`."""
    if not isinstance(step, Nest) or any(access.buffer is old for access in step.writes):
        return False
    stores = [store for store in step.stores if store.access.buffer is new]
    if len(stores) != 1 or not (stores[0].is_plain and stores[0].first):
        return False
    return {access for access in step.reads if access.buffer is old} == {stores[0].access._replace(buffer=old)}


def _padded(nbytes: Dim) -> Dim:
    """A size after which any element is aligned, and a cache line too if it costs little."""
    total: Dim = 0
    for names, coefficient in terms_of(nbytes):
        unit = _WORD if names else _CACHE_LINE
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
        slots[buffer], busy_until[slot] = slot, max(last, busy_until[slot])

    def alignment(slot: int) -> int:
        return math.gcd(_CACHE_LINE, *(coefficient for _, coefficient in terms_of(sizes[slot])))

    starts: dict[int, Dim] = {}
    total: Dim = 0
    for slot in sorted(range(len(sizes)), key=alignment, reverse=True):
        starts[slot], total = total, total + sizes[slot]
    return {buffer: starts[slot] for buffer, slot in slots.items()}, total


def plan_memory(schedule: Schedule) -> Schedule:
    given = {buffer: position for position, buffer in enumerate(schedule.inputs)}
    returned = {output.buffer for output in schedule.outputs}
    spans = _lifetimes(schedule.steps)
    temporaries = spans.keys() - given.keys() - returned - set(schedule.scalars)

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
