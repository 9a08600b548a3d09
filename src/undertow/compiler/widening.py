"""Add up in float64 where many float32 terms are scattered onto few elements, as the reference does.

Widening costs a copy of the whole array, so it goes by a run's real sizes, and each outcome has code of its own.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from undertow.ir import Graph, Node, Var
from undertow.ir.rewrite import copy_node, rewrite
from undertow.ir.sizes import evaluate
from undertow.primitives.elementwise import cast
from undertow.primitives.indexing import LONG_SUM, scatter_add


def long_sums(graph: Graph, sizes: Mapping[str, int]) -> frozenset[Node]:
    def elements(x: Var) -> int:
        return math.prod(evaluate(dim, sizes) for dim in x.shape)

    sums = (node for node in graph.nodes if node.primitive is scatter_add and node.result.dtype == np.float32)
    return frozenset(node for node in sums if elements(node.operands[1]) > LONG_SUM * elements(node.result))


def widened(graph: Graph, chosen: Collection[Node]) -> Graph:
    def replace(node: Node, operands: list[Var]) -> Sequence[Var]:
        if node not in chosen:
            return copy_node(node, operands).results
        total = scatter_add(*(cast(x, np.dtype(np.float64)) for x in operands[:2]), *operands[2:])
        return (cast(total, node.result.dtype),)

    return rewrite(graph, replace) if chosen else graph
