"""What is cached of a block. None of it holds a tensor.

A `Program` is a graph with symbolic sizes, shared by every block of that structure. A `Block` adds the sizes. A run
binds a block to values; see `runs`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from undertow.backends.memory import HOST
from undertow.bounded import remember
from undertow.ir import Graph, Kind, Type
from undertow.ir.generalise import generalise, named_sizes
from undertow.ir.rewrite import clone, resizer
from undertow.ir.sizes import evaluate_shape
from undertow.runtime.runs import Launchable
from undertow.runtime.values import Signature, signature_of

MAX_PROGRAMS, MAX_NODES = 2048, 100_000
LONG_WORK = 1 << 27  # a run with less is over before anyone could miss Ctrl-C
_PRODUCTS_AN_INSTRUCTION = 8
_LARGE_BYTES = 128 << 10  # of one value; with less, all is in the cache anyway


class Program:
    """A graph whose outputs are all the results that a run could be asked for.

    Attributes:
        steady_sizes: For each symbol, the one value that it has had so far, or None once it has had two.
        derived: What others have worked out from the graph (saved sets, backward programs, machine code).
    """

    __slots__ = ("derived", "graph", "steady_sizes")

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.steady_sizes: tuple[int | None, ...] | None = None
        self.derived: dict[Hashable, Any] = {}


class Devices(NamedTuple):
    """Where each input and each output of a block belongs."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def devices_of(inputs: Iterable[str], outputs: Iterable[str]) -> Devices | None:
    """None if all are on the host."""
    devices = Devices(tuple(inputs), tuple(outputs))
    return None if {HOST}.issuperset(devices.inputs + devices.outputs) else devices


class Load(NamedTuple):
    """
    Attributes:
        nbytes: Of all the values that a run makes, whether or not they are ever stored.
        work: Rough instructions.
    """

    nbytes: int
    work: int


@lru_cache(maxsize=64)
def _costs(graph: Graph) -> list[tuple[tuple[Any, ...], int]]:
    """What the load of each node depends on, with the number of nodes that are alike in that."""
    costs: Counter[tuple[Any, ...]] = Counter()
    for node in graph.nodes:
        kind, made = node.primitive.kind, node.results[0]
        read = node.operands if kind in (Kind.REDUCTION, Kind.LIBRARY, Kind.CONTRACTION, Kind.SCATTER) else ()
        costs[kind, node.primitive.cost, made.type, tuple(x.shape for x in read)] += bool(node.primitive.cost)
    return list((+costs).items())


def load_of(graph: Graph, sizes: Mapping[str, int]) -> Load:
    nbytes = work = 0
    for (kind, cost, (shape, dtype), read), count in _costs(graph):
        made, shapes = math.prod(evaluate_shape(shape, sizes)), [evaluate_shape(x, sizes) for x in read]
        nbytes += count * made * dtype.itemsize
        if kind is Kind.CONTRACTION:
            work += count * made * (shapes[0][-1] // _PRODUCTS_AN_INSTRUCTION + 1)
        else:
            work += count * (
                math.prod(shapes[1]) if kind is Kind.SCATTER else cost * max([made, *map(math.prod, shapes)])
            )
    return Load(nbytes, work)


class Block(Launchable):
    """A program with a value for each of its symbols, and with `devices` unless it is wholly on the host.

    If it `is_general`, the sizes are only an example, and each run brings small ones of its own.
    """

    def __init__(
        self, program: Program, sizes: tuple[int, ...], devices: Devices | None = None, is_general: bool = False
    ) -> None:
        self.devices = devices
        self.program = program
        self.sizes = sizes
        self.is_general = is_general
        seen = sizes if program.steady_sizes is None else program.steady_sizes
        pairs = zip(seen, sizes, strict=True)
        program.steady_sizes = tuple(old if old == new and not is_general else None for old, new in pairs)

    def at(self, sizes: tuple[int, ...]) -> Block:
        return Block(self.program, sizes)

    def weight(self) -> tuple[int, int, bool]:
        """The load of a run, and whether a seam beside it costs much. On a device, every seam is a launch."""
        if self.is_general:
            return 0, 0, False
        sizes, types = named_sizes(self.sizes), {var.type for var in self.program.graph.variables()}
        is_large = self.devices is not None or any(bytes_of(type, sizes) >= _LARGE_BYTES for type in types)
        return self.load.nbytes, self.load.work, is_large

    @cached_property
    def load(self) -> Load:
        return load_of(self.program.graph, named_sizes(self.sizes))

    def output_devices(self) -> tuple[str, ...]:
        return self.devices.outputs if self.devices else (HOST,) * len(self.program.graph.outputs)

    def signatures(self) -> tuple[Signature, ...]:
        """Those of the results, were no transform following them."""
        sizes, results = named_sizes(self.sizes), zip(self.program.graph.outputs, self.output_devices())
        return tuple(signature_of(evaluate_shape(var.shape, sizes), var.dtype, 0, device) for var, device in results)

    def concrete(self, graph: Graph | None = None) -> Graph:
        """The program's graph, or another in the same symbols, at this block's sizes."""
        return clone(graph or self.program.graph, resizer(named_sizes(self.sizes)))


def bytes_of(type: Type, sizes: Mapping[str, int]) -> int:
    return math.prod(evaluate_shape(type.shape, sizes)) * type.dtype.itemsize


_programs: dict[Hashable, Program] = {}
_nodes = 0  # at least as many as they have


def _make_room(added: int) -> None:
    """Counting every program's nodes is slow, so an eighth of the limit is freed at once."""
    global _nodes
    if _nodes > MAX_NODES:
        _nodes = sum(len(known.graph.nodes) for known in _programs.values())
        while _nodes > MAX_NODES * 7 // 8:
            _nodes -= len(_programs.pop(next(iter(_programs))).graph.nodes)
    _nodes += added


def program_of(graph: Graph, symbols: int) -> Program:
    """The one program for the structure and source lines of `graph`, whose runs give values to `symbols` symbols.

    The lines are in the key so that reports name the right ones. Machine code is shared whatever they are.
    """
    key = symbols, graph.key(), tuple([node.source for node in graph.nodes])
    program = _programs.get(key)
    if program is None:
        _make_room(len(graph.nodes))
        program = remember(_programs, key, Program(graph), MAX_PROGRAMS)
    return program


def block_of(concrete: Graph, devices: Devices | None = None) -> Block:
    graph, sizes = generalise(concrete)
    return Block(program_of(graph, len(sizes)), sizes, devices)
