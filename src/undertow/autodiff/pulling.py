"""The walk back through a graph, which applies each node's gradient rule."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any

from undertow.autodiff.cotangents import Channel, Cotangents
from undertow.autodiff.inheriting import Traits, declared, inherited, only_moves, squares_a_root
from undertow.autodiff.kinks import Kinks
from undertow.autodiff.zeros import Zeros, is_signed_as_it_moves
from undertow.dtypes import is_inexact
from undertow.ir import Graph, Kind, Node, Var, located
from undertow.primitives import elementwise as e
from undertow.primitives.markers import averaged
from undertow.primitives.rules import Sparse
from undertow.primitives.sources import literal
from undertow.primitives.traits import ROOT


def dependents(nodes: Iterable[Node], sources: Iterable[Var]) -> set[Var]:
    """`sources` and every result that a gradient could flow back to them from."""
    found = set(sources)
    for node in nodes:
        if node.primitive.gradient is not None and not found.isdisjoint(node.operands):
            found.update(var for var in node.results if is_inexact(var.dtype))
    return found


def _rule_of_square(node: Node, position: int, g: Var) -> Var:
    """The rule of the square of a root's result."""
    x = node.operands[position]
    if node.primitive is e.sqrt:
        return e.scale(g, e.where(e.isnan(node.result), node.result, 1))
    return e.scale(e.cast(g, x.dtype), (e.conjugate(x) if x.dtype.kind == "c" else x) * 2)


def _slope(rule: Callable[[Var], Any], g: Var, part: Var) -> Var:
    """The factor by which an elementwise rule has made `part` of `g`."""
    product = part.made_by(e.scale) or part.made_by(e.fade)
    if product and product.operands[0] is g:
        return product.operands[1]
    slope = rule(literal(1, g.dtype))
    # A rule that is only real-linear may ignore one part of a complex cotangent, and not the other.
    return e.where(e.equal(slope, 0), rule(literal(1j, g.dtype)), slope) if g.dtype.kind == "c" else slope


class Walk:
    """
    Attributes:
        interpreted: The nodes that the rules of interpreted primitives have made.
    """

    def __init__(self, graph: Graph, tracked: Iterable[Var], given: Traits, interpreted: Collection[str] = ()) -> None:
        self._graph, self._names = graph, interpreted
        self._active = dependents(graph.nodes, tracked)
        self.traits = inherited(graph.nodes, given)
        self._zeros, self.kinks = Zeros(self.traits), Kinks(graph.nodes, self.traits)
        self.cotangents = Cotangents(self._zeros)
        self.interpreted: set[Node] = set()

    def pull_back(self, seeds: Iterable[tuple[Var, Channel, Var]]) -> None:
        for var, channel, seed in seeds:
            if var in self._active:
                with located(var.node.source if var.node else None):
                    self.cotangents.add(var, channel, seed)
        for node in reversed(self._graph.nodes):
            if node.primitive.gradient is not None and not self.cotangents.reached.isdisjoint(node.results):
                with located(node.source):
                    self._through(node)

    def _positions(self, node: Node) -> list[int]:
        # Last operand first: a write's rule reads the part before it clears it, which lets it clear in place.
        return [position for position in reversed(range(len(node.operands))) if node.operands[position] in self._active]

    def _rule(self, node: Node, position: int, g: Any) -> Any:
        assert node.primitive.gradient is not None
        is_single = len(node.results) == 1
        part = node.primitive.gradient(
            position, g, node.result if is_single else node.results, *node.operands, **node.params
        )
        if isinstance(part, Var) and node.primitive.name in self._names:
            self.interpreted.update(Graph.of([*self._graph.variables(), *([g] if is_single else g)], (), [part]).nodes)
        return part

    def _through(self, node: Node) -> None:
        total = self.cotangents.total
        if (squared := total(node.result, Channel.SQUARED)) is not None:
            self._pull_square(node, squared)
        gs, odd = [total(var, Channel.PLAIN) for var in node.results], total(node.result, Channel.ODD)
        if squares_a_root(node, self.traits) and gs[0] is not None:
            g = gs[0] if self._zeros.is_rough(node.result) else self._zeros.hardened(gs[0], node.operands[0])
            self.cotangents.add(node.operands[0], Channel.SQUARED, g)
            return
        for position in self._positions(node):
            if node.primitive.kind is Kind.ELEMENTWISE:
                self._pull_elementwise(node, position, gs[0], odd)
            elif is_signed_as_it_moves(node):
                self._pull_moved(node, position, Channel.PLAIN, gs[0])
                self._pull_moved(node, position, Channel.ODD, odd)
            elif any(g is not None for g in gs):
                values = tuple(None if g is None else self._zeros.unsigned(g) for g in gs)
                part = self._rule(node, position, values if len(values) > 1 else values[0])
                part = self._zeros.mixed(node, position, gs, part) if isinstance(part, Var) else part
                self._add(node, position, Channel.PLAIN, part)

    def _add(self, node: Node, position: int, channel: Channel, part: Var | Sparse | None) -> None:
        if part is not None:
            self.cotangents.add(node.operands[position], channel, part)

    def _pull_moved(self, node: Node, position: int, channel: Channel, g: Var | None) -> None:
        part = None if g is None else self._rule(node, position, g)
        self._add(node, position, channel, self._zeros.moved(node, position, part) if isinstance(part, Var) else part)

    def _pull_square(self, node: Node, g: Var) -> None:
        if only_moves(node):
            self._pull_moved(node, 0, Channel.SQUARED, g)
            return
        for position in self._positions(node):
            assert declared(node, position, self.traits) & ROOT
            part = _rule_of_square(node, position, self._zeros.unsigned(g))
            self._add(node, position, Channel.PLAIN, self._zeros.past_root(node, position, g, part))

    def _pull_elementwise(self, node: Node, position: int, g: Var | None, odd: Var | None) -> None:
        x, kinks, rule = node.operands[position], self.kinks, partial(self._rule, node, position)
        passed = None if odd is None else rule(odd)
        half = literal(1, x.dtype) if node.primitive is averaged and position else kinks.half(node, position)
        if odd is not None and half is not None:
            self._add(node, position, Channel.PLAIN, self._zeros.hardened(e.scale(odd, half), x))
        if g is not None:
            value = kinks.stopped_at_bound(node, position, self._zeros.unsigned(g))
            part = bare = rule(value)
            passed = kinks.odd_part(node, position, value, part, passed)
            if part is not None:
                # An odd part that goes no further averages to 0 here, but not in the next derivative.
                ended = [] if half is None else [e.scale(value, half)]
                ended += [] if passed is None or kinks.is_kinked(x) else [passed]
                for each in ended:
                    part = averaged(part, each)
                slope = partial(_slope, rule, value, bare)
                self._add(node, position, Channel.PLAIN, self._zeros.scaled(node, position, g, part, slope))
        if kinks.is_kinked(x):
            self._add(node, position, Channel.ODD, passed)
