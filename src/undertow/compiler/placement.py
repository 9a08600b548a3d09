"""Divide a graph between the host and the GPU.

What has no kernel runs on the host. The rest runs on the GPU, unless its operands are on the host and it would gain
nothing there. The outcome is stages that alternate between the two, and the transfers that they need.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from undertow.ir import Graph, Kind, Node, Source, Type, Var
from undertow.ir.rewrite import clone
from undertow.primitives import views
from undertow.primitives.elementwise import identity

HOST, GPU = DEVICES = "cpu", "cuda"


class Transfer(NamedTuple):
    to: str
    type: Type
    cause: str
    source: Source | None

    def __str__(self) -> str:
        return f"{self.type} to {self.to}: {self.cause}" + (f" ({self.source})" if self.source else "")


class Move(NamedTuple):
    transfer: Transfer
    operands: tuple[int]
    results: tuple[int]


class Stage(NamedTuple):
    """A graph that runs on one device. It takes all the scalars of the whole."""

    device: str
    graph: Graph
    operands: tuple[int, ...]
    results: tuple[int, ...]


class Placement(NamedTuple):
    """Steps that read and write numbered registers, of which the first hold the inputs.

    Attributes:
        constants: The moves of inputs to the GPU, which come before the steps.
    """

    constants: list[Move]
    steps: list[Move | Stage]
    outputs: tuple[int, ...]
    registers: int


def _sides(graph: Graph, inputs: Sequence[str], outputs: Sequence[str], has_kernel: set[Node]) -> dict[Node, str]:
    """Where each node runs. Those that depend on no array are left out: each stage computes them for itself."""
    sides: dict[Node, str] = {}
    where = dict(zip(graph.inputs, inputs))
    downstream: set[Node | None] = set()  # of a node with no kernel, with nothing on the GPU in between
    for node in graph.nodes:
        given = {where[x] for x in node.operands if x in where}
        if given or node not in has_kernel:
            # `to_device` records an identity.
            sides[node] = GPU if node in has_kernel and (GPU in given or node.primitive is identity) else HOST
            where.update((var, sides[node]) for var in node.results)
            if node not in has_kernel or any(x.node in downstream for x in node.operands):
                downstream.add(node)

    # Of what has only host operands, whatever the GPU is waiting for goes there too.
    wanted = {var for var, device in zip(graph.outputs, outputs) if device == GPU}
    needed_by_host = {var for var, device in zip(graph.outputs, outputs) if device == HOST}
    for node in reversed(sides):
        is_wanted = not wanted.isdisjoint(node.results)
        if sides[node] == HOST and node in has_kernel and is_wanted and node.result not in needed_by_host:
            # Selecting first moves a batch instead of the data set.
            selects = node.primitive is views.slice or node.primitive.kind is Kind.GATHER
            sides[node] = HOST if selects and _is_laid_out_input(node.operands[0]) else GPU
        if sides[node] == GPU or (is_wanted and node not in has_kernel):
            wanted.update(node.operands)
        if sides[node] == HOST:
            needed_by_host.update(x for x in node.operands if node in has_kernel or x.node in downstream)
    return sides


def _is_laid_out_input(var: Var) -> bool:
    while var.node is not None and var.node.primitive.kind is Kind.VIEW:
        var = var.node.operands[0]
    return var.node is None


def _stages(sides: dict[Node, str]) -> dict[Node, int]:
    """The earliest stage for each node. The host has the even ones."""
    stages: dict[Node, int] = {}
    for node, side in sides.items():
        after = max((stages[x.node] for x in node.operands if x.node in stages), default=0)
        stages[node] = after + (DEVICES[after % 2] != side)
    return stages


def place(
    graph: Graph, inputs: Sequence[str], outputs: Sequence[str], obstacle: Callable[[Node], str | None]
) -> Placement:
    """
    Args:
        inputs, outputs: The device of each.
        obstacle: Why a node cannot run on the GPU, or None if it can.
    """
    obstacles = {node: obstacle(node) for node in graph.nodes}
    sides = _sides(graph, inputs, outputs, {node for node in graph.nodes if obstacles[node] is None})
    stages = _stages(sides)
    homes = dict(zip(graph.inputs, inputs)) | {var: side for node, side in sides.items() for var in node.results}
    registers = {pair: number for number, pair in enumerate(zip(graph.inputs, inputs))}
    placement = Placement([], [], (), 0)

    def register(var: Var, device: str, user: Node | None = None) -> int:
        if (var, device) not in registers:
            registers[var, device] = len(registers)
            if homes.get(var, device) != device:
                transfer = Transfer(device, var.type, *cause(var, device, user))
                move = Move(transfer, (registers[var, homes[var]],), (registers[var, device],))
                (placement.constants if var.node is None and device == GPU else placement.steps).append(move)
        return registers[var, device]

    def cause(var: Var, device: str, user: Node | None) -> tuple[str, Source | None]:
        source = next((node.source for node in (user, var.node) if node), None)
        if device == HOST:
            return (user and obstacles[user]) or "a result that belongs on the host", source
        if var.node is None:
            return "an operand that is on the host", source
        return f"the result of {var.node.primitive.name}, which ran on the host", var.node.source

    users, returned = graph.users(), list(zip(graph.outputs, outputs))
    for number in range(max(stages.values(), default=0) + 2):
        device = DEVICES[number % 2]
        nodes = [node for node, stage in stages.items() if stage == number]
        readers = {x: node for node in reversed(nodes) for x in node.operands if x in homes}
        given = [x for x in readers if stages.get(x.node) != number]  # type: ignore[arg-type]
        made = [
            var
            for node in nodes
            for var in node.results
            if var in graph.outputs or any(stages[user] != number for user in users[var])
        ]
        if number < 2:
            made += dict.fromkeys(var for var, side in returned if var not in homes and side == device)
        if nodes or made:
            operands = tuple(register(x, device, readers[x]) for x in given)
            part = clone(Graph.of(given, graph.scalars, made))
            placement.steps.append(Stage(device, part, operands, tuple(register(var, device) for var in made)))
    results = tuple(register(var, device) for var, device in returned)
    return placement._replace(outputs=results, registers=len(registers))
