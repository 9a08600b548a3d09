"""How a block is taped, and its backward blocks. This file is what happens when one is first asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from undertow import settings
from undertow.autodiff.cotangents import Channel, channels
from undertow.autodiff.expand import Backward, Port, Tracking, expand
from undertow.autodiff.inheriting import inherited
from undertow.autodiff.pulling import dependents
from undertow.autodiff.saving import choose_saved
from undertow.bounded import remember
from undertow.counters import COUNTERS
from undertow.holding import Held
from undertow.ir import Kind
from undertow.ir.generalise import named_sizes
from undertow.primitives import views
from undertow.recording import operations, trie
from undertow.recording.entries import BasePlan, BaseRule
from undertow.recording.steps import Ending
from undertow.runtime.programs import Block, Devices, Program, bytes_of, devices_of, program_of
from undertow.runtime.queue import LOCK

MAX_PLANS = 256  # patterns of cotangents, for one rule
_SLOTS_A_CHANNEL = 1 << 24
WINDOW_BYTES = 32 << 10  # a slice of a constant that is this large is not worth a copy


def _slot(port: Port) -> int:
    return port.position + port.channel * _SLOTS_A_CHANNEL


def _port(slot: int) -> Port:
    return Port(slot % _SLOTS_A_CHANNEL, Channel(slot // _SLOTS_A_CHANNEL))


class _Differentiated:
    """A program, for one set of tracked inputs: what it saves, and its backward programs."""

    def __init__(self, program: Program, tracking: Tracking, lasting: Sequence[int]) -> None:
        graph = self.graph = program.graph
        self.tracking, self.ports = tracking, tracking.ports()
        self.saved = choose_saved(graph, tracking, {graph.inputs[position] for position in lasting})
        positions = {var: position for position, var in reversed(list(enumerate(graph.inputs + graph.outputs)))}
        self.saved_positions = [positions[var] for var in self.saved]
        active = dependents(graph.nodes, (graph.inputs[position] for position in tracking.positions))
        traits = inherited(graph.nodes, {graph.inputs[position]: own for position, own in tracking.traits.items()})
        # A result's signature comes from the graph of one example, and this one may be a `vmap`'s, so any trait counts.
        every = sorted({channel for own in traits.values() for channel in channels(own)})
        reached = [position for position, var in enumerate(graph.outputs) if var in active]
        self.seedable = [_slot(Port(position, channel)) for channel in every for position in reached]
        self._expansions: dict[Any, Backward] = {}

    def backward(self, seeded: tuple[int, ...], carrying: tuple[int, ...]) -> Backward:
        key = seeded, carrying, settings.current.interpret
        if key in self._expansions:
            return self._expansions[key]
        backward = expand(self.graph, self.tracking, self.saved, [*map(_port, seeded)], *key[1:])
        return remember(self._expansions, key, backward, MAX_PLANS)


class Rule(BaseRule):
    __slots__ = ("_differentiated", "_forward")

    def __init__(self, differentiated: _Differentiated, forward: Block) -> None:
        ports = differentiated.ports
        tracked, offsets = [port.position for port in ports], [_slot(port) - port.position for port in ports]
        super().__init__(tracked, offsets, differentiated.saved_positions, differentiated.seedable, MAX_PLANS)
        self._differentiated, self._forward = differentiated, forward

    def plan(self, seeded: tuple[int, ...], carrying: tuple[int, ...]) -> _Plan:
        """The backward block for cotangents at these slots, and for totals so far of these tracked inputs."""
        COUNTERS.misses += 1
        forward = self._forward
        with Held(LOCK):
            backward = self._differentiated.backward(seeded, carrying)
            program, devices = program_of(backward.graph, len(forward.sizes)), self._devices(seeded, backward)
            trie.weigh(1 + len(backward.graph.nodes))
        return _Plan(Block(program, forward.sizes, devices, forward.is_general), backward.picks, backward.reaches)

    def _devices(self, seeded: tuple[int, ...], backward: Backward) -> Devices | None:
        """A cotangent belongs where its value does."""
        if self._forward.devices is None:
            return None
        inputs, outputs = self._forward.devices
        tracked = [inputs[port.position] for port in self._differentiated.ports]
        saved = [(inputs + outputs)[position] for position in self._differentiated.saved_positions]
        offered = [*saved, *(outputs[_port(slot).position] for slot in seeded), *tracked]
        return devices_of((offered[pick] for pick in backward.picks), (tracked[i] for i in backward.reaches))


class _Plan(BasePlan):
    __slots__ = ()

    def __init__(self, block: Block, picks: Sequence[int], reaches: Sequence[int]) -> None:
        super().__init__(block, picks, reaches, block.signatures())

    def op(self, sizes: tuple[int, ...] | None) -> operations.Op:
        return operations.op_of(self.block, sizes)


def _windowed_constants(ending: Ending) -> tuple[int, ...]:
    """The inputs that have no gradient, of which the block reads large slices and changes nothing."""
    block = ending.block
    graph, sizes = block.program.graph, named_sizes(block.sizes)
    slices = [node for node in graph.nodes if node.primitive is views.slice and not block.is_general]
    read = {node.operands[0] for node in slices if bytes_of(node.result.type, sizes) >= WINDOW_BYTES}
    read -= {node.operands[0] for node in graph.nodes if node.primitive.kind is Kind.SCATTER}
    return tuple(n for n, (var, its) in enumerate(zip(graph.inputs, ending.inputs)) if var in read and not its.levels)


def rule_for(ending: Ending, bit: int) -> Rule | None:
    """None if no gradient can pass through the block."""
    tracked = tuple(position for position, signature in enumerate(ending.inputs) if signature.levels & bit)
    if not tracked:
        return None
    traits = {position: signature.traits for position, signature in enumerate(ending.inputs) if signature.levels}
    lasting = _windowed_constants(ending)
    program, key = ending.block.program, (_Differentiated, tracked, lasting, *traits.items())
    with Held(LOCK):
        if key not in program.derived:
            program.derived[key] = _Differentiated(program, Tracking(tracked, traits), lasting)
    differentiated = program.derived[key]
    return Rule(differentiated, ending.block) if differentiated.seedable else None
