"""A schedule in the user's terms: which operations, of which lines, each of its steps does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from undertow.backends.cpu.routines import has_routine
from undertow.compiler.loops import Buffer, HostCall, Nest, Parallel, Product, Schedule
from undertow.inspect.names import public_name
from undertow.ir import Primitive, Source
from undertow.ir.sizes import evaluate_shape


class Kernel(NamedTuple):
    """One step of a compiled block.

    Attributes:
        kind: "loop", "product", "routine" (generated code for a library call) or "NumPy".
        shape: What it ranges over. Within a tiled group, that is one tile.
        operations: How often it does each, for one element. A view is not an operation: it only changes strides.
        in_place: It writes over memory that held an operand.
        group: The kernels with the same number run together, a tile of rows at a time, on all threads.
    """

    kind: str
    shape: tuple[int, ...]
    operations: dict[str, int]
    sources: list[Source]
    in_place: bool
    group: int | None

    def work(self) -> str:
        return ", ".join(name if count == 1 else f"{count} {name}" for name, count in self.operations.items())


def leaves(schedule: Schedule) -> Iterator[tuple[int, Nest | Product | HostCall]]:
    """Each step that does something itself, with the position in the schedule of the step that holds it."""
    for position, step in enumerate(schedule.steps):
        yield from ((position, leaf) for leaf in (step.body if isinstance(step, Parallel) else [step]))


def writers(step: Nest | Product | HostCall) -> list[tuple[Buffer | None, Source | None]]:
    if isinstance(step, Nest):
        return [(store.access.buffer, store.source) for store in step.stores]
    return [(access.buffer, step.source if isinstance(step, Product) else step.node.source) for access in step.writes]


def _operations(nest: Nest) -> Counter[str]:
    names = [expr.what.name if type(expr.what) is Primitive else "gather" for expr in nest.exprs if expr.arguments]
    for store in nest.stores:
        if store.target.arguments:
            names.append("scatter")
        elif store.fold:
            names.append(f"reduce by {store.fold.name}")
    return Counter(names or ["copy" if nest.reads else "fill"])


def kernels_of(schedule: Schedule, sizes: Mapping[str, int]) -> list[Kernel]:
    known, found = schedule.with_tiles(sizes), []
    for position, step in leaves(schedule):
        outer = schedule.steps[position]
        group = position if isinstance(outer, Parallel) else None
        known["rows"] = known[outer.room] if isinstance(outer, Parallel) else 0
        sources = [source for _, source in writers(step)]
        if isinstance(step, Nest):
            kind, shape, operations = "loop", step.shape, _operations(step)
            sources += [expr.source for expr in step.exprs]
        elif isinstance(step, Product):
            kind, shape, operations = "product", step.shape, Counter(["matmul", "add"] if step.onto else ["matmul"])
        else:
            kind = "routine" if step.may_be_native and has_routine(step.node) else "NumPy"
            shape, operations = step.node.result.shape, Counter([public_name(step.node)])
        written = [access.buffer for access in step.writes if access.buffer]
        in_place = any(buffer.shares or buffer in schedule.inputs for buffer in written)
        lines = sorted(set(filter(None, sources)))
        found.append(Kernel(kind, evaluate_shape(shape, known), dict(operations), lines, in_place, group))
    return found
