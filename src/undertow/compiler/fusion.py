"""Merge nests that range over the same shape, so that a value passes between them in a register."""

from __future__ import annotations

from dataclasses import replace

from undertow.compiler.footprints import Footprint, buffers_of
from undertow.compiler.loops import Buffer, Nest, Schedule, Step, rebuilt
from undertow.ir import Dim
from undertow.ir.sizes import estimate, product

_MAX_STREAMS = 20  # more arrays than this in one loop run out of registers and of prefetchers
_MAX_SCALAR_STORES = 64
_SMALL = 256  # elements
_NEAR, _FAR = 24, 400  # how many steps a small nest, and a large one, may move
_MAX_ATTEMPTS = 12


def _merged(first: Step, second: Step, strangers: bool) -> Nest | None:
    """One nest that does the work of `first` and then `second`, if there is one and it is better."""
    if not (isinstance(first, Nest) and isinstance(second, Nest)) or product(first.shape) != product(second.shape):
        return None
    shape = max(first.shape, second.shape, key=len)
    early, late = first.reshaped(shape), second.reshaped(shape)
    if early is None or late is None or any(access.indirect for access in early.writes + late.writes):
        return None
    if len({early.reduced_axes(), late.reduced_axes()} - {()}) > 1:
        return None
    early_streams, late_streams = {*early.reads, *early.writes}, {*late.reads, *late.writes}
    if not shape:
        if len(early.stores) + len(late.stores) > _MAX_SCALAR_STORES:
            return None
    elif sum(any(access.strides) for access in early_streams | late_streams) > _MAX_STREAMS:
        return None
    shares_data = any(any(access.strides) or access in early.writes for access in early_streams & late_streams)
    if not shares_data and not (strangers and estimate(product(shape)) <= _SMALL):
        return None

    # Whatever the two have in common, each point may depend on the same point alone.
    forwarded = {store.access: store.value for store in early.stores if store.is_plain}
    written = buffers_of(early.writes)
    if any(access.buffer in written and access not in forwarded for access in late.reads):
        return None
    for store in late.stores:
        buffer = store.access.buffer
        met = [access for access in early.reads if access.buffer is buffer]
        met += [s.access for s in early.stores if s.access.buffer is buffer and not (s.first and store.first)]
        if met and not (store.is_plain and set(met) == {store.access}):
            return None

    values = rebuilt([store.value for store in late.stores], lambda access: forwarded.get(access, access))
    stores = {store.access: store for store in early.stores}
    stores.update((store.access, store._replace(value=value)) for store, value in zip(late.stores, values))
    return Nest(shape, list(stores.values()))


def _swept(steps: list[Step], backwards: bool, strangers: bool = False) -> list[Step]:
    """Move each step towards the start, or towards the end, into the nearest nest that will have it."""
    placed: list[tuple[Step, Footprint]] = []
    for step in reversed(steps) if backwards else steps:
        footprint = Footprint(step)
        merged, attempts = None, 0
        reach = 0 if not isinstance(step, Nest) else _NEAR if estimate(product(step.shape)) <= _SMALL else _FAR
        for position in reversed(range(max(len(placed) - reach, 0), len(placed))):
            other, other_footprint = placed[position]
            conflicts = footprint.conflicts(other_footprint)
            if strangers or conflicts or footprint.read.meets(other_footprint.read):
                attempts += 1
                merged = _merged(step, other, strangers) if backwards else _merged(other, step, strangers)
            if merged is not None:
                placed[position] = merged, Footprint(merged)
            if merged is not None or conflicts or attempts == _MAX_ATTEMPTS:
                break
        if merged is None:
            placed.append((step, footprint))
    return [step for step, _ in (reversed(placed) if backwards else placed)]


def _without_dead_stores(steps: list[Step], results: set[Buffer | None]) -> list[Step]:
    needed, kept = set(results), []
    for step in reversed(steps):
        if isinstance(step, Nest):
            stores = [store for store in step.stores if store.access.buffer in needed]
            if not stores:
                continue
            step = step if len(stores) == len(step.stores) else Nest(step.shape, stores)
        needed |= buffers_of(step.reads)
        kept.append(step)
    return kept[::-1]


def _collapsed(nest: Nest) -> Nest:
    """`nest` with neighbouring axes made one wherever all its accesses allow."""
    accesses = nest.loads + nest.writes
    shape: list[Dim] = []
    for axis, dim in enumerate(nest.shape):
        if axis and all(access.strides[axis - 1] == access.strides[axis] * dim for access in accesses):
            shape[-1] = shape[-1] * dim
        else:
            shape.append(dim)
    collapsed = nest.reshaped(tuple(shape)) or nest
    return collapsed.remapped(collapsed.shape, lambda access: access)


def fuse(schedule: Schedule) -> Schedule:
    results: set[Buffer | None] = {output.buffer for output in schedule.outputs}
    steps = schedule.steps
    for backwards in False, True:
        steps = _without_dead_stores(_swept(steps, backwards), results)
    return replace(schedule, steps=[_collapsed(step) if isinstance(step, Nest) else step for step in steps])


def bundle(schedule: Schedule) -> Schedule:
    """Merge small nests that share nothing, to save code and calls. Any earlier, this would hinder tiling."""
    results: set[Buffer | None] = {output.buffer for output in schedule.outputs}
    return replace(schedule, steps=_without_dead_stores(_swept(schedule.steps, False, strangers=True), results))
