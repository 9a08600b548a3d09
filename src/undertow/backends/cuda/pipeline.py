"""The passes for a graph of which every node has a kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from undertow.backends.cuda.grouping import Kernel, kernels_of
from undertow.backends.cuda.products import choose_products
from undertow.backends.cuda.splitting import atomic_dtype
from undertow.backends.cuda.threads import bounded_by
from undertow.compiler.fusion import fuse
from undertow.compiler.loops import Buffer, Origin, Parallel, Product, Schedule
from undertow.compiler.lowering import lower
from undertow.compiler.memory import plan_memory
from undertow.compiler.ordering import readers_first
from undertow.compiler.simplify import simplify
from undertow.ir import Graph, Kind, Node, Var, located
from undertow.ir.rewrite import copy_node, rewrite
from undertow.primitives.contraction import sparing_matmul, swapped
from undertow.primitives.elementwise import cast, not_equal, where
from undertow.primitives.reductions import reduce_max

ARENA = 0  # the first word of a frame


class Lowered(NamedTuple):
    """A graph as kernels and calls to cuBLAS.

    A kernel's one argument is the address of a *frame* in the GPU's memory. That is what lets a CUDA graph run on other
    buffers without being changed. A frame is 64-bit words: the addresses of the arena, the inputs and the outputs, then
    the scalars, then the sizes.

    Attributes:
        schedule: For its inputs, outputs and arena.
        words: The word that has the address of an input or an output, or at which a scalar or a size lies.
    """

    schedule: Schedule
    steps: list[Kernel | Product]
    symbols: tuple[str, ...]
    words: dict[Buffer | str, int]


def _with_whole_words(graph: Graph) -> Graph:
    """Widen the scatters that would need atomics on less than a word."""

    def widen(node: Node, operands: list[Var]) -> Sequence[Var]:
        is_atomic = node.primitive.kind is Kind.SCATTER and node.primitive.combine and "steps" not in node.params
        if not is_atomic or atomic_dtype(node.result.dtype) == node.result.dtype:
            return copy_node(node, operands).results
        with located(node.source):
            wide = [cast(x, atomic_dtype(x.dtype)) for x in operands[:2]]
            return (cast(node.primitive(*wide, *operands[2:]), node.result.dtype),)

    return rewrite(graph, widen)


def _without_unread_lines(graph: Graph) -> Graph:
    """cuBLAS spares no term. So the rows and columns that meet nothing but zeros are cleared for it beforehand."""

    def is_used(x: Var, axis: int) -> Var:
        return swapped(reduce_max(not_equal(x, 0), axes=(x.ndim + axis,)))

    def clear(node: Node, operands: list[Var]) -> Sequence[Var]:
        if node.primitive is not sparing_matmul or any(0 in x.shape for x in operands):
            return copy_node(node, operands).results
        a, b = operands
        with located(node.source):
            return (sparing_matmul(where(is_used(b, -1), a, 0), where(is_used(a, -2), b, 0)),)

    return rewrite(graph, clear)


def _as_one_step(kernel: Kernel) -> Parallel:
    """A kernel as memory planning must see it: all that it touches is live for as long as it runs."""
    nests = [loop.nest for task in kernel.tasks for loop in task.loops]
    return Parallel(1, 1, 1, [], [*nests], [buffer for task in kernel.tasks for buffer in task.shared], "", 0)


def _frame(schedule: Schedule, symbols: Sequence[str]) -> dict[Buffer | str, int]:
    words: dict[Buffer | str, int] = {buffer: word for word, buffer in enumerate(schedule.inputs, ARENA + 1)}
    word = ARENA + 1 + len(schedule.inputs)
    for output in schedule.outputs:
        if output.origin not in (Origin.PASSED, Origin.REPEATED):
            words[output.buffer] = word
        word += 1
    for scalar in schedule.scalars:
        assert isinstance(scalar.size, int)
        words[scalar], word = word, word + scalar.size
    return words | {name: word + position for position, name in enumerate(symbols)}


def lowered(graph: Graph, bounds: Mapping[str, int]) -> Lowered:
    """`bounds` has the most that each symbol of `graph` may be."""
    bound = bounded_by(bounds)
    schedule = lower(readers_first(_without_unread_lines(simplify(_with_whole_words(graph)))), lambda node: True, ())
    schedule = fuse(choose_products(schedule, bound))
    steps = kernels_of(schedule, bound)
    schedule = plan_memory(replace(schedule, steps=[_as_one_step(s) if isinstance(s, Kernel) else s for s in steps]))
    return Lowered(schedule, steps, tuple(bounds), _frame(schedule, tuple(bounds)))
