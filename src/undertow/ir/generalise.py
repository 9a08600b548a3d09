"""From a graph with concrete sizes to one with symbols.

Every length above 1 starts as an unknown of its own. Running the type rules over the unknowns joins those that a
rule compares and finds equal, so lengths that are equal by accident stay apart. Lengths 0 and 1 change what an
operation means (they broadcast), so they stay as they are.

Equality is the only relation kept. The length of a concatenation is a symbol of its own, and the recorder, which has
checked the concrete shapes, vouches for each set of values that the symbols are given.
"""

from __future__ import annotations

from collections.abc import Sequence

from undertow.ir.graph import Graph, Node, Var
from undertow.ir.rewrite import clone, resized, rewrite
from undertow.ir.sizes import Dim, Size, symbol


class Unknown(int):
    """A length that remembers which others it was found equal to."""

    joined: Unknown | None = None

    def root(self) -> Unknown:
        unknown = self
        while unknown.joined is not None:
            unknown = unknown.joined
        return unknown

    def __eq__(self, other: object) -> bool:
        equal = int.__eq__(self, other) is True
        if equal and isinstance(other, Unknown) and self.root() is not other.root():
            other.root().joined = self.root()
        return equal

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


def _unknown(dim: Dim) -> Dim:
    return Unknown(dim) if type(dim) is int and dim > 1 else dim


def _probe(node: Node, operands: list[Var]) -> Sequence[Var]:
    params = node.params
    if "shape" in params:
        params = {**params, "shape": tuple(map(_unknown, params["shape"]))}
    types = node.primitive.result_types([x.type for x in operands], params)
    return Node(node.primitive, tuple(operands), params, [resized(t, _unknown) for t in types], node.source).results


def size_name(index: int) -> str:
    return f"s{index}"


def named_sizes(sizes: Sequence[int | None]) -> dict[str, int]:
    """The values of a generalised graph's symbols by name, without those that are None."""
    return {size_name(index): size for index, size in enumerate(sizes) if size is not None}


def generalise(graph: Graph) -> tuple[Graph, tuple[int, ...]]:
    """The graph with the symbols s0, s1, ... for its lengths, and their values in the graph given."""
    symbols: dict[int, Size] = {}
    sizes: list[int] = []

    def name(dim: Dim) -> Dim:
        if not isinstance(dim, Unknown):
            return dim
        root = id(dim.root())
        if root not in symbols:
            symbols[root] = symbol(size_name(len(sizes)))
            sizes.append(int(dim))
        return symbols[root]

    probed = rewrite(graph, _probe, _unknown)
    return clone(probed, name), tuple(sizes)
