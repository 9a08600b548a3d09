"""What is the same for every run of a launch, worked out once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from undertow.inspect import memory
from undertow.inspect.causes import of_host_call
from undertow.ir import Kind, Node, Source, Var
from undertow.ir.generalise import named_sizes
from undertow.ir.sizes import evaluate_shape
from undertow.primitives.elementwise import identity, stop_gradient

# What an operation costs however small it is, in the units of `Primitive.cost`.
_OVERHEAD, _INTERPRETER_OVERHEAD = 8, 2000
_PRODUCTS_FOR_ONE = 8


class Result(NamedTuple):
    """
    Attributes:
        is_passed: It has the contents of an input.
        updates: It is an input with some of its elements written.
    """

    slot: int
    source: Source | None
    is_passed: bool
    updates: bool


class Profile(NamedTuple):
    """
    Attributes:
        instructions: For each line, as `Primitive.cost` counts them.
        work: The same with each operation's overhead, and without those that are left to NumPy, which are timed.
    """

    instructions: Counter[Source | None]
    work: Counter[Source | None]
    temporaries: memory.Bytes
    results: list[Result]


def _instructions(node: Node, sizes: Mapping[str, int]) -> int:
    def elements(var: Var) -> int:
        return math.prod(evaluate_shape(var.shape, sizes))

    kind = node.primitive.kind
    if kind in (Kind.SOURCE, Kind.VIEW):
        return 0
    if kind is Kind.CONTRACTION:
        return elements(node.result) * evaluate_shape(node.operands[0].shape, sizes)[-1] // _PRODUCTS_FOR_ONE
    extent = {Kind.SCATTER: node.operands[1:], Kind.GATHER: node.results}.get(kind, node.operands + node.results)
    return max(map(elements, extent)) * max(node.primitive.cost, 1)


def _result(slot: int, output: Var) -> Result:
    var, writer = output, None
    while var.node is not None:
        if var.node.primitive.kind is Kind.SCATTER:
            writer = writer or var.node
        elif var.node.primitive not in (identity, stop_gradient):
            return Result(slot, (writer or var.node).source, var.node.primitive.kind is Kind.VIEW, False)
        var = var.node.operands[0]
    maker = writer or output.node
    return Result(slot, maker.source if maker else None, writer is None, writer is not None)


def is_interpreted(launch: Any) -> bool:
    return launch.plan is None and not launch.block.devices


def profile_of(launch: Any) -> Profile:
    graph, sizes = launch.variant.graph, named_sizes(launch.block.sizes)
    work: Counter[Source | None] = Counter()
    instructions: Counter[Source | None] = Counter()
    for node in graph.nodes:
        own = _instructions(node, sizes)
        instructions[node.source] += own
        if not of_host_call(node):
            work[node.source] += own + (_INTERPRETER_OVERHEAD if is_interpreted(launch) else _OVERHEAD)
    if is_interpreted(launch):
        temporaries = memory.interpreter_temporaries(graph, sizes)
    else:
        temporaries = Counter() if launch.block.devices else memory.arena(launch.schedule, sizes)
    return Profile(instructions, work, temporaries, list(map(_result, launch.slots, graph.outputs)))
