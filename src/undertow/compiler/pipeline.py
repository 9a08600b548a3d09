"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from undertow.compiler.complexes import in_reals
from undertow.compiler.fusion import bundle, fuse
from undertow.compiler.loops import Schedule
from undertow.compiler.lowering import lower
from undertow.compiler.memory import plan_memory
from undertow.compiler.ordering import readers_first
from undertow.compiler.simplify import simplify
from undertow.compiler.tiling import tile
from undertow.ir import Graph, Node


def passes(
    is_native: Callable[[Node], bool], interpreted: Collection[str], threads: int
) -> dict[str, Callable[[Any], Any]]:
    """Each pass by name. Those before "lowering" take and give a graph, and those after it a schedule.

    Args:
        is_native: Whether the back end has code for a node.
        interpreted: The names of primitives that are to run through NumPy all the same.
    """
    return {
        "complexes": lambda graph: in_reals(graph, interpreted),
        "simplify": lambda graph: simplify(graph, interpreted),
        "ordering": readers_first,
        "lowering": lambda graph: lower(graph, is_native, interpreted),
        "fusion": fuse,
        "tiling": lambda schedule: tile(schedule, threads),
        "bundling": bundle,
        "memory": plan_memory,
    }


def schedule_of(
    graph: Graph, is_native: Callable[[Node], bool], interpreted: Collection[str], threads: int
) -> Schedule:
    form: Any = graph
    for apply in passes(is_native, interpreted, threads).values():
        form = apply(form)
    return form
