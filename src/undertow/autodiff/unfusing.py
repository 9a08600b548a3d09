"""The gradient rules of the primitives that are to be interpreted: their nodes become calls of NumPy, one each."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from undertow.ir import Graph, Kind, Node, Primitive, Var
from undertow.ir.rewrite import copy_node, rewrite

_ARITHMETIC = (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.CONTRACTION)


@cache
def _in_numpy(primitive: Primitive) -> Primitive:
    return replace(primitive, name=f"{primitive.name}_in_numpy", kind=Kind.LIBRARY, combine=None)


def unfused(graph: Graph, nodes: Collection[Node]) -> Graph:
    """A copy of `graph` in which no pass or back end recognises the arithmetic among `nodes`."""

    def copy(node: Node, operands: list[Var]) -> Sequence[Var]:
        if node not in nodes or node.primitive.kind not in _ARITHMETIC:
            return copy_node(node, operands).results
        types = [var.type for var in node.results]
        return Node(_in_numpy(node.primitive), tuple(operands), node.params, types, node.source).results

    return rewrite(graph, copy)
