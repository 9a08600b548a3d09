"""How traits pass from operands to results. They depend on nothing but the operations, wherever blocks are cut."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from undertow.dtypes import is_inexact
from undertow.ir import Kind, Node, Var
from undertow.primitives import elementwise as e
from undertow.primitives.reductions import reduce_sum
from undertow.primitives.traits import FLAT, KINKED, LOGARITHMIC, POLE, POSITIVE, ROOT, ROUGH, SQUARE, STEEP, STEEPER

# Only the variables that some transform differentiates are keys.
Traits: TypeAlias = Mapping[Var, int]

# These flatten a pole out completely, and turn a logarithm into a power.
EXPONENTIALS = e.exp, e.exp2, e.expm1, e.tanh


def declared(node: Node, position: int, known: Traits) -> int:
    """The traits that one operand gives the result, besides its own."""
    primitive = node.primitive
    traits = primitive.traits[position] if position < len(primitive.traits) else 0
    if known.get(node.operands[position], 0) & POSITIVE and primitive is not e.arctanh:
        traits &= ~(POLE | LOGARITHMIC)
    if node.operands[position].dtype.kind == "c" and traits & KINKED:
        return ROOT if primitive is e.absolute else 0
    return traits | FLAT if primitive.kind is Kind.ELEMENTWISE and primitive.cost >= e.SLOW else traits


def only_moves(node: Node) -> bool:
    """Whether each element of the result is an element of the first operand."""
    return node.primitive.kind in (Kind.VIEW, Kind.GATHER) or node.primitive in (e.identity, e.positive)


def _is_square(node: Node) -> bool:
    return node.primitive is e.square or (node.primitive is e.multiply and node.operands[0] is node.operands[1])


def squares_a_root(node: Node, traits: Traits) -> bool:
    return _is_square(node) and bool(traits.get(node.operands[0], 0) & ROOT)


def _is_positive(node: Node, known: Traits) -> bool:
    if node.primitive in (e.add, reduce_sum):
        return all(known[x] & POSITIVE for x in node.operands if x in known)
    return node.primitive is e.exp and node.result.dtype.kind != "c"


def _of_result(node: Node, known: Traits) -> int:
    if only_moves(node):
        return known.get(node.operands[0], 0)
    if squares_a_root(node, known):
        return known[node.operands[0]] & ~(ROOT | KINKED)
    traits = 0
    for position, operand in enumerate(node.operands):
        if operand in known:
            own, added = known[operand], declared(node, position, known)
            # A root is steep only at 0, where dividing by it gives a pole instead.
            traits |= added | own & ~(ROOT | SQUARE | POSITIVE) | (STEEP if own & ROOT and added != POLE else 0)
            traits |= STEEPER if own & (ROOT | STEEP) and added & (ROOT | STEEP) else 0
    if not traits & ROUGH and _is_positive(node, known):
        traits |= POSITIVE
    if _is_square(node) and traits & (STEEP | STEEPER) == STEEP:
        return traits | SQUARE
    if node.primitive in EXPONENTIALS:
        return traits & ~(POLE | LOGARITHMIC) | (STEEP | STEEPER | POLE if traits & LOGARITHMIC else 0)
    if node.primitive.kind is Kind.CONTRACTION and 1 not in node.result.shape[-2:]:
        traits &= ~POLE  # a matrix with an infinite row does not come back from it, and every network has a division
    return traits if node.primitive.kind is Kind.ELEMENTWISE else traits & ~KINKED


def inherited(nodes: Iterable[Node], given: Traits) -> dict[Var, int]:
    """`given`, and the traits of every result that depends on one of its variables differentiably."""
    known = dict(given)
    for node in nodes:
        if node.primitive.gradient is not None and any(operand in known for operand in node.operands):
            traits = _of_result(node, known)
            known.update((var, traits) for var in node.results if is_inexact(var.dtype))
    return known
