"""Decide which forward values are saved for the backward run, and which are computed again."""

from collections.abc import Collection

from undertow.autodiff.expand import Tracking, forward_reads
from undertow.ir import Graph, Kind, Node, Var
from undertow.primitives import views

_CHEAP = 2  # the highest cost of a primitive that is worth repeating


def _is_cheap(node: Node) -> bool:
    return node.primitive.kind in (Kind.SOURCE, Kind.VIEW, Kind.ELEMENTWISE) and node.primitive.cost <= _CHEAP


def _axes(var: Var) -> int:
    return sum(dim != 1 for dim in var.shape)


def _is_better_saved_as_operands(node: Node, savable: Collection[Var], lasting: Collection[Var]) -> bool:
    """Whether the operands take no more memory than the result.

    A slice would pin its whole base, which each later write would then have to copy. So would `x[i]`, a reshaped slice.
    """
    if node.primitive.kind is not Kind.VIEW:
        return all(_axes(operand) < _axes(node.result) for operand in node.operands)
    if node.primitive is views.slice:
        return node.operands[0] in lasting
    earlier = None if node.operands[0] in savable else node.operands[0].node
    if earlier is None or earlier.primitive.kind is not Kind.VIEW:
        return True
    return _is_better_saved_as_operands(earlier, savable, lasting)


def choose_saved(graph: Graph, tracking: Tracking, lasting: Collection[Var] = ()) -> list[Var]:
    """The inputs and outputs to save, so that any backward graph for the tracked inputs can be run.

    Args:
        lasting: Inputs that are saved in place of their slices, since they are likely to stay as they are.
    """
    savable = {*graph.inputs, *graph.outputs}
    obtainable = {*savable, *graph.scalars}  # without repeating anything costly
    for node in graph.nodes:
        if _is_cheap(node) and obtainable.issuperset(node.operands):
            obtainable.update(node.results)

    needed = forward_reads(graph, tracking)
    for node in reversed(graph.nodes):
        for var in needed.intersection(node.results):
            is_derivable = _is_cheap(node) and obtainable.issuperset(node.operands)
            if var not in savable or (is_derivable and _is_better_saved_as_operands(node, savable, lasting)):
                needed.update(node.operands)

    saved = [var for var in graph.inputs if var in needed]
    at_hand = {*saved, *graph.scalars}
    for node in graph.nodes:
        derivable = _is_cheap(node) and at_hand.issuperset(node.operands)
        for var in node.results:
            if not derivable and var in needed and var in savable:
                saved.append(var)
            if derivable or var in needed:
                at_hand.add(var)
    return saved
