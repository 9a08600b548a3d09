"""Expand the gradient rules of a graph into its backward graph."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from undertow.autodiff.cotangents import Channel, channels
from undertow.autodiff.pulling import Walk
from undertow.autodiff.unfusing import unfused
from undertow.ir import Graph, Var, located


class Port(NamedTuple):
    """One cotangent of the input, or of the output, at a position."""

    position: int
    channel: Channel = Channel.PLAIN


class Tracking(NamedTuple):
    """How a graph is differentiated.

    Attributes:
        positions: Those of the inputs that need a gradient.
        traits: By position, those of the inputs that this transform or any other differentiates.
    """

    positions: Sequence[int]
    traits: Mapping[int, int]

    def ports(self) -> list[Port]:
        return [Port(position, channel) for position in self.positions for channel in channels(self.traits[position])]

    def walk(self, graph: Graph, interpreted: Collection[str] = ()) -> Walk:
        given = {graph.inputs[position]: traits for position, traits in self.traits.items()}
        return Walk(graph, [graph.inputs[position] for position in self.positions], given, interpreted)


def forward_reads(graph: Graph, tracking: Tracking) -> set[Var]:
    """The variables of `graph` that its gradient rules read, were every output to have every cotangent."""
    walk = tracking.walk(graph)
    walk.pull_back((var, each, Var(var.type)) for var in graph.outputs for each in channels(walk.traits.get(var, 0)))
    totals = [walk.cotangents.total(graph.inputs[position], channel) for position, channel in tracking.ports()]
    forward = set(graph.variables())
    backward = Graph.of(forward, (), [total for total in totals if total is not None])
    return forward.intersection(operand for node in backward.nodes for operand in node.operands)


class Backward(NamedTuple):
    """A backward graph. It takes the forward graph's scalars.

    Attributes:
        picks: Where each input is found in the list of saved values, then seeds, then carried totals.
        reaches: For each output, which of the tracking's ports it is.
    """

    graph: Graph
    picks: tuple[int, ...]
    reaches: tuple[int, ...]


def expand(
    graph: Graph,
    tracking: Tracking,
    saved: Sequence[Var],
    seeded: Sequence[Port],
    carrying: Collection[int],
    interpreted: Collection[str] = (),
) -> Backward:
    """The backward graph for one pattern of use.

    Args:
        saved: The forward values at hand. Any other that a rule reads is computed again from these.
        seeded: The cotangents that the outputs have.
        carrying: Which of the tracking's ports have a cotangent already, for the graph to add to.
        interpreted: The names of the primitives whose rules are to run through NumPy.
    """
    sources = [(graph.inputs[position], channel) for position, channel in tracking.ports()]
    seeds = [Var(graph.outputs[port.position].type) for port in seeded]
    carried = [Var(var.type) for var, _ in sources]
    walk = tracking.walk(graph, interpreted)
    walk.pull_back((graph.outputs[port.position], port.channel, seed) for port, seed in zip(seeded, seeds))
    reaches, outputs, users = [], [], graph.users()
    for index, (var, channel) in enumerate(sources):
        with located(next((node.source for node in users[var]), None)):
            total = walk.cotangents.total(var, channel, carried[index] if index in carrying else None)
        if total is not None and walk.cotangents.has(var, channel):
            reaches.append(index)
            outputs.append(total)

    offered = [*saved, *seeds, *carried]
    whole = Graph.of(offered, graph.scalars, outputs)
    used = {*outputs, *(operand for node in whole.nodes for operand in node.operands)}
    picks = tuple(index for index, var in enumerate(offered) if var in used)
    inputs = tuple(offered[index] for index in picks)
    backward = Graph(inputs, whole.scalars, whole.nodes, whole.outputs)
    if walk.interpreted:
        backward = unfused(backward, walk.interpreted)
    else:
        backward = walk.kinks.without_sides_in_rules(backward, set(graph.nodes))
    return Backward(backward, picks, tuple(reaches))
