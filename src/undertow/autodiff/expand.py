"""Expand the gradient rules of a graph into its backward graph."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from undertow.autodiff.unfusing import unfused
from undertow.dtypes import is_inexact
from undertow.ir import Graph, Node, Var, located
from undertow.primitives.elementwise import cast
from undertow.primitives.reductions import summed_to
from undertow.primitives.rules import Bypass, Sparse
from undertow.primitives.views import full


def dependents(nodes: Iterable[Node], sources: Iterable[Var]) -> set[Var]:
    """`sources` and every result that a gradient could flow back to them from."""
    found = set(sources)
    for node in nodes:
        if node.primitive.gradient is not None and not found.isdisjoint(node.operands):
            found.update(var for var in node.results if is_inexact(var.dtype))
    return found


class _Cotangents:
    """The contributions to each variable's cotangent. A variable with none has a zero that is never built.

    Attributes:
        interpreted: The nodes that the rules of interpreted primitives have made.
    """

    def __init__(self) -> None:
        self._dense: dict[Var, Var] = {}
        self._sparse: dict[Var, list[Sparse]] = {}
        self.interpreted: set[Node] = set()

    def __contains__(self, var: Var) -> bool:
        return var in self._dense or var in self._sparse

    def add(self, var: Var, part: Var | Sparse | Bypass) -> None:
        if isinstance(part, Bypass):
            for earlier, cotangent in part.cotangents:
                self.add(earlier, cotangent)
            return
        if isinstance(part, Sparse):
            self._sparse.setdefault(var, []).append(part)
            return
        if part.dtype.kind == "c" and var.dtype.kind != "c":
            part = cast(part, var.dtype)
        part = cast(summed_to(part, var.shape), var.dtype)
        self._dense[var] = self._dense[var] + part if var in self._dense else part

    def total(self, var: Var, carried: Var | None = None) -> Var:
        # Sparse parts go last, so that they are added in place to a total that exists anyway.
        total = self._dense.get(var)
        if carried is not None:
            total = carried if total is None else carried + total
        if total is None:
            total = full(var.shape, 0, var.dtype)
        for part in self._sparse.get(var, ()):
            total = part.add_to(total)
        return total


def _pull_back(
    graph: Graph, tracked: Sequence[Var], seeds: Iterable[tuple[Var, Var]], interpreted: Collection[str] = ()
) -> _Cotangents:
    active = dependents(graph.nodes, tracked)
    cotangents = _Cotangents()
    for var, seed in seeds:
        if var in active:
            with located(var.node.source if var.node else None):
                cotangents.add(var, seed)
    for node in reversed(graph.nodes):
        rule = node.primitive.gradient
        if rule is None or not any(var in cotangents for var in node.results):
            continue
        with located(node.source):
            if len(node.results) == 1:
                given: tuple[Any, Any] = cotangents.total(node.result), node.result
            else:
                given = tuple(cotangents.total(v) if v in cotangents else None for v in node.results), node.results
            # Last operand first: a write's rule reads the part before it clears it, which lets it clear in place.
            for position, operand in reversed(list(enumerate(node.operands))):
                part = rule(position, *given, *node.operands, **node.params) if operand in active else None
                if isinstance(part, Var) and node.primitive.name in interpreted:
                    seen = given[0] if isinstance(given[0], tuple) else given[:1]
                    cotangents.interpreted.update(Graph.of([*graph.variables(), *seen], (), [part]).nodes)
                if part is not None:
                    cotangents.add(operand, part)
    return cotangents


def forward_reads(graph: Graph, tracked: Sequence[int]) -> set[Var]:
    """The variables of `graph` that its gradient rules read, were every output to have a cotangent."""
    sources = [graph.inputs[position] for position in tracked]
    cotangents = _pull_back(graph, sources, [(var, Var(var.type)) for var in graph.outputs])
    forward = set(graph.variables())
    backward = Graph.of(forward, (), [cotangents.total(var) for var in sources if var in cotangents])
    return forward.intersection(operand for node in backward.nodes for operand in node.operands)


class Backward(NamedTuple):
    """A backward graph. It takes the forward graph's scalars.

    Attributes:
        picks: Where each input is found in the list of saved values, then seeds, then carried totals.
        reaches: For each output, which of the tracked inputs it is the cotangent of.
    """

    graph: Graph
    picks: tuple[int, ...]
    reaches: tuple[int, ...]


def expand(
    graph: Graph,
    tracked: Sequence[int],
    saved: Sequence[Var],
    seeded: Sequence[int],
    carrying: Collection[int],
    interpreted: Collection[str] = (),
) -> Backward:
    """The backward graph for one pattern of use.

    Args:
        tracked: The positions of the inputs that need a gradient.
        saved: The forward values at hand. Any other that a rule reads is computed again from these.
        seeded: The positions of the outputs that have a cotangent.
        carrying: Which of `tracked` have a cotangent already, for the graph to add to.
        interpreted: The names of the primitives whose rules are to run through NumPy.
    """
    sources = [graph.inputs[position] for position in tracked]
    seeds = [Var(graph.outputs[position].type) for position in seeded]
    carried = [Var(var.type) for var in sources]
    cotangents = _pull_back(graph, sources, zip((graph.outputs[position] for position in seeded), seeds), interpreted)
    reaches = tuple(index for index, var in enumerate(sources) if var in cotangents)
    outputs, users = [], graph.users()
    for index in reaches:
        with located(next((node.source for node in users[sources[index]]), None)):
            outputs.append(cotangents.total(sources[index], carried[index] if index in carrying else None))

    offered = [*saved, *seeds, *carried]
    whole = Graph.of(offered, graph.scalars, outputs)
    used = {*outputs, *(operand for node in whole.nodes for operand in node.operands)}
    picks = tuple(index for index, var in enumerate(offered) if var in used)
    inputs = tuple(offered[index] for index in picks)
    return Backward(
        unfused(Graph(inputs, whole.scalars, whole.nodes, whole.outputs), cotangents.interpreted), picks, reaches
    )
