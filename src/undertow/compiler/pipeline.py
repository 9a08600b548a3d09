"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Collection

from undertow.compiler.complexes import in_reals
from undertow.compiler.fusion import bundle, fuse
from undertow.compiler.loops import Schedule
from undertow.compiler.lowering import lower
from undertow.compiler.memory import plan_memory
from undertow.compiler.ordering import readers_first
from undertow.compiler.simplify import simplify
from undertow.compiler.tiling import tile
from undertow.ir import Graph, Node


def schedule_of(
    graph: Graph, is_native: Callable[[Node], bool], interpreted: Collection[str], threads: int
) -> Schedule:
    """
    Args:
        is_native: Whether the back end has code for a node.
        interpreted: The names of primitives that are to run through NumPy all the same.
    """
    graph = readers_first(simplify(in_reals(graph, interpreted), interpreted))
    schedule = lower(graph, is_native, interpreted)
    return plan_memory(bundle(tile(fuse(schedule), threads)))
