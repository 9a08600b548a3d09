"""Copying graphs: the one traversal that every graph-to-graph pass shares."""

from collections.abc import Callable, Mapping, Sequence

from undertow.ir.graph import Graph, Node, Type, Var
from undertow.ir.sizes import Dim, substitute

Resize = Callable[[Dim], Dim]


def resized(type: Type, resize: Resize) -> Type:
    return Type(tuple(map(resize, type.shape)), type.dtype)


def copy_node(node: Node, operands: Sequence[Var], resize: Resize | None = None) -> Node:
    params, types = node.params, [var.type for var in node.results]
    if resize is not None:
        types = [resized(type, resize) for type in types]
        if "shape" in params:
            params = {**params, "shape": tuple(map(resize, params["shape"]))}
    return Node(node.primitive, tuple(operands), params, types, node.source)


def inline(graph: Graph, arguments: Sequence[Var], replace: Callable[[Node, list[Var]], Sequence[Var]]) -> list[Var]:
    """The outputs of `graph`, rebuilt on `arguments` (inputs, then scalars) with `replace(node, operands)`."""
    new = dict(zip(graph.inputs + graph.scalars, arguments, strict=True))
    for node in graph.nodes:
        for old, var in zip(node.results, replace(node, [new[x] for x in node.operands]), strict=True):
            new.setdefault(old, var)
    return [new[var] for var in graph.outputs]


def rewrite(graph: Graph, replace: Callable[[Node, list[Var]], Sequence[Var]], resize: Resize | None = None) -> Graph:
    """A graph with fresh inputs and each node replaced. Nodes that end up unused are left out."""
    fresh = [Var(resized(var.type, resize) if resize else var.type) for var in graph.inputs + graph.scalars]
    outputs = inline(graph, fresh, replace)
    return Graph.of(fresh[: len(graph.inputs)], fresh[len(graph.inputs) :], outputs)


def clone(graph: Graph, resize: Resize | None = None) -> Graph:
    return rewrite(graph, lambda node, operands: copy_node(node, operands, resize).results, resize)


def resizer(known: Mapping[str, Dim]) -> Resize:
    """A function that substitutes `known` into a length."""
    done: dict[Dim, Dim] = {}

    def resize(dim: Dim) -> Dim:
        if dim not in done:
            done[dim] = substitute(dim, known)
        return done[dim]

    return resize
