"""The tape of a level, and the walk back along it.

An entry is `(rule, token, origins, saved, scalars)`: a run, where its tracked inputs came from, and the values that
its backward graph reads. A value is known here by its origin, `(run, slot)`, so the tape keeps alive only what it
saves. Cotangents wait in an inbox under the same two numbers. The slot of any but the plain one is moved up by its
channel; see `autodiff.cotangents`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeAlias

from undertow import observing, settings
from undertow.autodiff.cotangents import Channel
from undertow.autodiff.expand import Backward, Port, Tracking, expand
from undertow.autodiff.pulling import dependents
from undertow.autodiff.saving import choose_saved
from undertow.autodiff.zeros import hardened
from undertow.ir import Graph, Var
from undertow.ir.generalise import named_sizes
from undertow.ir.rewrite import copy_node, inline
from undertow.ir.sizes import evaluate_shape
from undertow.primitives.elementwise import add
from undertow.primitives.traits import ROUGH
from undertow.runtime import queue
from undertow.runtime.programs import Block, Devices, Program, devices_of, program_of
from undertow.runtime.queue import LOCK, MAX_RUNS, PENDING
from undertow.tracing.recorder import THREAD, live_levels, record, record1, record2
from undertow.tracing.trie import Ending, Op, placed, weigh
from undertow.tracing.values import Signature, Value, next_token, signature_of

Origin: TypeAlias = tuple[int, int]
Entry: TypeAlias = tuple["Rule | Opaque", int, tuple[Any, ...], Sequence[Value], list[Any]]
Inbox: TypeAlias = defaultdict[int, dict[int, Value]]

_SLOTS_A_CHANNEL = 1 << 24

origin = attrgetter("run", "slot")


def _port(slot: int) -> Port:
    return Port(slot % _SLOTS_A_CHANNEL, Channel(slot // _SLOTS_A_CHANNEL))


def from_outside(cotangent: Value, of: Signature) -> Value:
    """A cotangent that no backward graph has made, ready for the walk. See `autodiff.zeros`."""
    return record1(hardened, cotangent) if of.traits & ROUGH else cotangent


def seed(result: Value, cotangent: Value) -> tuple[Origin, Value]:
    return origin(result), from_outside(cotangent, result.signature)


def _picker(positions: Sequence[int]) -> Callable[[Any], Any]:
    """A function that takes `positions` from a list, as a sequence however few they are."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Opaque(NamedTuple):
    """The rule of an entry whose gradient is a Python function."""

    pullback: Callable[[list[Value | None]], Sequence[Value | None]]
    results: int


class _Differentiated:
    """A program, for one set of tracked inputs: what it saves, and its backward programs."""

    def __init__(self, program: Program, tracking: Tracking) -> None:
        graph = self.graph = program.graph
        self.tracking, tracked = tracking, tracking.positions
        self.saved = choose_saved(graph, tracking)
        candidates = graph.inputs + graph.outputs
        self.saved_positions = [candidates.index(var) for var in self.saved]
        self.has_gradient = not dependents(graph.nodes, (graph.inputs[i] for i in tracked)).isdisjoint(graph.outputs)
        self._expansions: dict[Any, Backward] = {}

    def backward(self, seeded: tuple[int, ...], carrying: tuple[int, ...]) -> Backward:
        key = seeded, carrying, settings.current.interpret
        if key not in self._expansions:
            self._expansions[key] = expand(self.graph, self.tracking, self.saved, [*map(_port, seeded)], *key[1:])
        return self._expansions[key]


class Rule:
    """How one block is taped at one level, and its backward block for each pattern of cotangents.

    Attributes:
        pick_tracked: Takes each tracked input from a run's, once for each cotangent that it has.
        offsets: What each of those cotangents adds to the slot. None if all are plain.
    """

    __slots__ = ("_differentiated", "_forward", "offsets", "pick_saved", "pick_tracked", "plans")

    def __init__(self, differentiated: _Differentiated, forward: Block) -> None:
        self._differentiated = differentiated
        self._forward = forward
        ports = differentiated.tracking.ports()
        self.pick_tracked = _picker([port.position for port in ports])
        offsets = [port.channel * _SLOTS_A_CHANNEL for port in ports]
        self.offsets = offsets if any(offsets) else None
        self.pick_saved = _picker(differentiated.saved_positions)
        self.plans: dict[tuple[Any, ...], _Plan] = {}

    def plan(self, seeded: tuple[int, ...], carried: Sequence[Value | None]) -> _Plan:
        # Seeds arrive in any order. Sorting them lets all orders share one program.
        ordered = tuple(sorted(seeded))
        with LOCK:
            backward = self._differentiated.backward(ordered, tuple(i for i, total in enumerate(carried) if total))
            sizes = self._forward.sizes
            block = Block(program_of(backward.graph, len(sizes)), sizes, self._devices(ordered, backward))
            weigh(1 + len(backward.graph.nodes))
        first = len(self._differentiated.saved)
        moved = {first + index: first + seeded.index(slot) for index, slot in enumerate(ordered)}
        return _Plan(block, [moved.get(pick, pick) for pick in backward.picks], backward.reaches)

    def _devices(self, seeded: tuple[int, ...], backward: Backward) -> Devices | None:
        """A cotangent belongs where its value does."""
        if self._forward.devices is None:
            return None
        inputs, outputs = self._forward.devices
        tracked = self.pick_tracked(inputs)
        offered = [*self.pick_saved(inputs + outputs), *(outputs[_port(slot).position] for slot in seeded), *tracked]
        return devices_of((offered[pick] for pick in backward.picks), (tracked[i] for i in backward.reaches))


class _Plan:
    """A backward block, the choice of its inputs from saved values, seeds and totals, and where its results go."""

    __slots__ = ("_op", "block", "pick", "results")

    def __init__(self, block: Block, picks: Sequence[int], reaches: Sequence[int]) -> None:
        sizes = named_sizes(block.sizes)
        self.block = block
        self.pick = _picker(picks)
        self.results = [
            (tracked, signature_of(evaluate_shape(var.shape, sizes), var.dtype, 0, device))
            for tracked, var, device in zip(reaches, block.program.graph.outputs, block.output_devices())
        ]
        self._op: Op | None = None

    def op(self) -> Op:
        self._op = self._op or op_of(self.block)
        return self._op


def rule_for(ending: Ending, bit: int) -> Rule | None:
    """None if no gradient can pass through the block."""
    tracked = tuple(position for position, signature in enumerate(ending.inputs) if signature.levels & bit)
    if not tracked:
        return None
    traits = {position: signature.traits for position, signature in enumerate(ending.inputs) if signature.levels}
    program, key = ending.block.program, (_Differentiated, tracked, *traits.items())
    with LOCK:
        if key not in program.derived:
            program.derived[key] = _Differentiated(program, Tracking(tracked, traits))
    differentiated = program.derived[key]
    return Rule(differentiated, ending.block) if differentiated.has_gradient else None


def whole_graph(graph: Graph, *arguments: Var) -> tuple[Var, ...]:
    """The op that applies a graph with concrete sizes to its inputs and then its scalars."""
    return tuple(inline(graph, arguments, lambda node, operands: copy_node(node, operands).results))


def op_of(block: Block) -> Op:
    """An op that does what a block does. Each is a new edge of the trie, so keep it."""
    return placed, block.output_devices(), (whole_graph, block.concrete())


def used_up(tape: list[Entry]) -> Iterator[Entry]:
    """The entries, last first, each leaving the tape so that its saved values are freed after their last reader."""
    while tape:
        yield tape.pop()


def pull_back(
    entries: Iterable[Entry], seeds: Iterable[tuple[Origin, Value]], sources: Iterable[Origin]
) -> list[Value | None]:
    """Queue the backward runs of `entries`, which come last first. Returns the cotangent, if any, of each source."""
    recorder = THREAD.recorder
    inbox: Inbox = defaultdict(dict)
    for where, cotangent in seeds:
        _deliver(inbox, where, cotangent)
    recorder.close()
    for rule, token, origins, saved, scalars in entries:
        cotangents = inbox.pop(token, None)
        if not cotangents:
            continue
        if isinstance(rule, Opaque):
            plain = [cotangents.pop(slot, None) for slot in range(rule.results)]
            if cotangents:  # those of other channels wait for the entry of the run itself
                inbox[token] = cotangents
            for where, part in zip(origins, rule.pullback(plain) if any(plain) else ()):
                if where is not None and part is not None:
                    _deliver(inbox, where, part)
            recorder.close()
            continue

        # Each backward block adds to the totals so far, which lets it accumulate in place.
        carried = []
        for run, slot in origins:  # before Python 3.12, a comprehension costs a call
            carried.append(inbox[run].get(slot))
        key = (*cotangents, *map(type, carried))
        plan = rule.plans.get(key) or rule.plans.setdefault(key, rule.plan(tuple(cotangents), carried))
        inputs = list(plan.pick([*saved, *cotangents.values(), *carried]))
        if recorder.levels and (recorder.batching or any(map(live_levels, inputs))):
            # An outer level is to differentiate or batch this run, so it is recorded like any other.
            totals = record(plan.op(), *inputs, *scalars) if plan.results else ()
            recorder.close()
            for (tracked, _), total in zip(plan.results, totals):
                run, slot = origins[tracked]
                inbox[run][slot] = total
            continue

        results: list[Value] = []
        fresh = next_token()
        for tracked, signature in plan.results:
            run, slot = origins[tracked]
            total = inbox[run][slot] = Value()
            total.data = None
            total.run = fresh
            total.slot = len(results)
            total.signature = signature
            results.append(total)
        queued = [plan.block, inputs, scalars, results, None]
        if observing.current is not None:
            observing.current.pulled(queued, token)
        PENDING.append(queued)
        if recorder.transcript is not None:
            recorder.transcript.add_run(plan.block, inputs, scalars, results)
        if len(PENDING) > MAX_RUNS:
            del saved, cotangents, carried, inputs, queued
            queue.flush()
    return [inbox[run].get(slot) for run, slot in sources]


def _deliver(inbox: Inbox, where: Origin, part: Value) -> None:
    run, slot = where
    total = inbox[run].get(slot)
    inbox[run][slot] = part if total is None else record2(add, total, part)
