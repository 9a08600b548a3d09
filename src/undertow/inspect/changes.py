"""What tells a new block from an earlier one that began at the same line."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from undertow.ir import Graph, Kind, Node, Source, Type, Var
from undertow.ir.generalise import named_sizes
from undertow.ir.graph import params_key
from undertow.ir.sizes import evaluate_shape
from undertow.runtime.programs import Block


class Change(NamedTuple):
    """
    Attributes:
        what: "shape", "dtype", "operands", "parameter", "path" or "origin".
        example: The two sides, in words.
    """

    source: Source | None
    what: str
    example: str


def concrete(var: Var, block: Block) -> Type:
    return Type(evaluate_shape(var.shape, named_sizes(block.sizes)), var.dtype)


def _structure(var: Var) -> tuple[Any, ...]:
    """All of a type that one program's code is bound to."""
    return var.dtype, *(dim if isinstance(dim, int) else None for dim in var.shape)


def _parameters(node: Node) -> dict[str, Any]:
    return {name: value for name, value in params_key(node.params) if name != "shape"}


def _outline(node: Node) -> tuple[Any, ...]:
    return node.source, node.primitive, _parameters(node), *map(_structure, node.operands + node.results)


def _common_length(old: Block, new: Block) -> int:
    pairs = zip(old.program.graph.nodes, new.program.graph.nodes)
    return sum(1 for _ in takewhile(lambda pair: _outline(pair[0]) == _outline(pair[1]), pairs))


def _first_line(nodes: Sequence[Node]) -> dict[Node, None]:
    return dict.fromkeys(takewhile(lambda node: node.source == nodes[0].source, nodes))


def _retyped(source: Source | None, pairs: Iterable[tuple[Var, Var]], old: Block, new: Block) -> Change | None:
    for before, after in pairs:
        if _structure(before) != _structure(after):
            what = "shape" if before.dtype == after.dtype else "dtype"
            return Change(source, what, f"{concrete(before, old)}, then {concrete(after, new)}")
    return None


def _origins(graph: Graph) -> dict[Var, str]:
    origins = dict.fromkeys(graph.scalars, "a Python number")
    origins.update((var, f"input {position}") for position, var in enumerate(graph.inputs))
    origins.update((var, f"operation {position}") for position, node in enumerate(graph.nodes) for var in node.results)
    return origins


def _rewired(old: Graph, new: Graph) -> Change | None:
    """The first operand that comes from elsewhere, in two graphs of the same operations."""
    before, after = _origins(old), _origins(new)
    for a, b in zip(old.nodes, new.nodes):
        for x, y in zip(a.operands, b.operands):
            if before[x] != after[y]:
                return Change(b.source, "origin", f"{before[x]}, then {after[y]}")
    return None


def resized(old: Block, new: Block) -> Change | None:
    """The first change of a length between two blocks of one program. None if they are alike."""
    before, after = named_sizes(old.sizes), named_sizes(new.sizes)
    for node in new.program.graph.nodes if before != after else ():
        for var in node.operands + node.results:
            if evaluate_shape(var.shape, before) != evaluate_shape(var.shape, after):
                return Change(node.source, "shape", f"{concrete(var, old)}, then {concrete(var, new)}")
    return None


def restructured(earlier: Sequence[Block], new: Block) -> Change | None:
    """The difference from the likest of `earlier`. None if one only stops sooner, as the last turns of a loop do."""
    if not earlier:
        return None
    # One that ends as the new one does has the same lines to compare, after a loop of whatever length.
    last = new.program.graph.nodes[-1].source
    alike = [block for block in earlier if block.program.graph.nodes[-1].source == last] or earlier
    old = max(reversed(alike), key=lambda block: _common_length(block, new))
    common, nodes = _common_length(old, new), new.program.graph.nodes
    before, after = old.program.graph.nodes[common:], nodes[common:]
    if not before and not after:
        return _rewired(old.program.graph, new.program.graph)
    if not before or not after:
        return None

    # A list of another length shows first in the loop that fills it, but it is the join that makes each one new.
    for x, y in zip(*([node for node in rest if node.primitive.kind is Kind.JOIN] for rest in (before, after))):
        if x.source == y.source and len(x.operands) != len(y.operands):
            return Change(y.source, "operands", f"{len(x.operands)} arrays joined, then {len(y.operands)}")
    a, b = before[0], after[0]
    if a.source != b.source:
        first, second = (node.source.line if node.source else "unknown" for node in (a, b))
        return Change(nodes[max(common - 1, 0)].source, "path", f"on to line {first}, then on to line {second}")
    name = b.primitive.name
    if a.primitive is not b.primitive:
        lines = _first_line(before), _first_line(after)
        given = ([var for node in line for var in node.operands if var.node not in line] for line in lines)
        retyped = _retyped(b.source, zip(*given), old, new)
        return retyped or Change(b.source, "path", f"{a.primitive.name}, then {name}")
    parameter = next((key for key, value in _parameters(b).items() if _parameters(a).get(key) != value), None)
    retyped = _retyped(b.source, zip(a.operands + a.results, b.operands + b.results), old, new)
    if parameter is None or (retyped and retyped.what == "dtype"):
        return retyped
    example = f"{name} with {parameter}={a.params.get(parameter)}, then {b.params[parameter]}"
    return _retyped(b.source, zip(a.operands, b.operands), old, new) or Change(b.source, "parameter", example)
