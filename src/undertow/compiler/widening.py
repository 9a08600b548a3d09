"""Add up in double precision where very many terms may be scattered onto one element, as the reference does.

Widening costs a copy of the whole array, so it goes by a run's real sizes, and each outcome has code of its own.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from undertow.ir import Graph, Node, Var
from undertow.ir.rewrite import copy_node, resized, resizer, rewrite
from undertow.primitives.elementwise import cast
from undertow.primitives.indexing import accumulator_dtype, scatter_add


def long_sums(graph: Graph, sizes: Mapping[str, int]) -> frozenset[Node]:
    def is_long(node: Node) -> bool:
        whole, part = (resized(x.type, resizer(sizes)) for x in node.operands[:2])
        return accumulator_dtype(whole, part, len(node.operands) - 2) != whole.dtype

    return frozenset(node for node in graph.nodes if node.primitive is scatter_add and is_long(node))


def widened(graph: Graph, chosen: Collection[Node]) -> Graph:
    def replace(node: Node, operands: list[Var]) -> Sequence[Var]:
        if node not in chosen:
            return copy_node(node, operands).results
        total = scatter_add(*(cast(x, np.promote_types(x.dtype, np.float64)) for x in operands[:2]), *operands[2:])
        return (cast(total, node.result.dtype),)

    return rewrite(graph, replace) if chosen else graph
