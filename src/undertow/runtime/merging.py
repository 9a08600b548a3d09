"""A short queue of large blocks as one block, so that fusion crosses the seam between forward and backward.

What the forward run would have saved is then an ordinary temporary, and often never reaches memory at all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from undertow.bounded import remember
from undertow.ir import Dim, Graph, Node, Size, Var
from undertow.ir.generalise import size_name
from undertow.ir.rewrite import copy_node, inline, resized, resizer
from undertow.ir.sizes import symbol, symbols_of
from undertow.runtime.programs import Block, Devices, Program, program_of
from undertow.runtime.runs import Run
from undertow.runtime.values import references

MAX_RUNS = 8
_MAX_NODES = 1000
_MAX_CACHED = 1024


class _Wiring(NamedTuple):
    """How the runs of a queue are connected.

    Attributes:
        sources: For each input of each run, its number among the outside inputs, or `~n` for result n of all the runs.
        scalars, sizes: For each run, the first run that has the very same ones, as its forward run does.
        wanted: The results that are needed outside.
    """

    sources: tuple[int, ...]
    scalars: tuple[int, ...]
    sizes: tuple[int, ...]
    wanted: tuple[int, ...]


_programs: dict[Hashable, Program] = {}
_blocks: dict[Hashable, Block] = {}


def forget() -> None:
    for cache in _programs, _blocks:
        cache.clear()


def _first_same(things: Sequence[Any]) -> tuple[int, ...]:
    identities = list(map(id, things))
    return tuple(map(identities.index, identities))


def is_worth_merging(runs: list[Run]) -> bool:
    """For a short queue, of which more than one run is large."""
    if any([run.sizes is not None for run in runs]):
        return False
    blocks = [run.block for run in runs]
    is_on_one_side = len({block.devices is None for block in blocks}) == 1
    return is_on_one_side and sum([len(block.program.graph.nodes) for block in blocks]) <= _MAX_NODES


def merged(runs: list[Run]) -> list[Run] | None:
    """A queue of one run in place of `runs`, which are all on the host or all not. None if there is no such run."""
    blocks = tuple([run.block for run in runs])
    counts = [count for run in runs for count in references(run.results)]
    results = [value for run in runs for value in run.results]
    numbers = {value: ~number for number, value in enumerate(results)}
    if len(numbers) < len(results):  # another thread's open block was queued twice
        return None
    given = [value for run in runs for value in run.inputs]
    outside = [value for value in dict.fromkeys(given) if value not in numbers]
    numbers.update(zip(outside, range(len(outside))))
    sources = tuple(map(numbers.__getitem__, given))
    inside = Counter(sources)
    wanted = tuple([number for number, count in enumerate(counts) if count > inside[~number]])
    if not wanted:
        return None

    wiring = _Wiring(
        sources, _first_same([run.scalars for run in runs]), _first_same([b.sizes for b in blocks]), wanted
    )
    block = _blocks.get((blocks, wiring)) or remember(_blocks, (blocks, wiring), _block(blocks, wiring), _MAX_CACHED)
    scalars = [number for position in dict.fromkeys(wiring.scalars) for number in runs[position].scalars]
    return [Run(block, outside, scalars, [results[number] for number in wanted])]


def _block(blocks: tuple[Block, ...], wiring: _Wiring) -> Block:
    sizes: list[int] = []
    first_symbols: list[int] = []
    for position, (block, same) in enumerate(zip(blocks, wiring.sizes)):
        first_symbols.append(len(sizes) if same == position else first_symbols[same])
        sizes += block.sizes if same == position else ()
    key = tuple(block.program for block in blocks), wiring
    if key not in _programs:
        graph = _joined(blocks, wiring, first_symbols, len(sizes))
        remember(_programs, key, program_of(graph, len(sizes)), _MAX_CACHED)
    return Block(_programs[key], tuple(sizes), _devices(blocks, wiring))


def _devices(blocks: tuple[Block, ...], wiring: _Wiring) -> Devices | None:
    each = [block.devices for block in blocks if block.devices]
    if not each:
        return None
    inputs = dict(zip(wiring.sources, (device for devices in each for device in devices.inputs)))
    results = [device for devices in each for device in devices.outputs]
    outside = tuple(device for source, device in inputs.items() if source >= 0)
    return Devices(outside, tuple(results[number] for number in wiring.wanted))


def _symbols(blocks: tuple[Block, ...], wiring: _Wiring, first_symbols: list[int], count: int) -> list[dict[str, Dim]]:
    """What each block's symbols become. The lengths on the two sides of a seam get one symbol."""
    parents = list(range(count))

    def root(number: int) -> int:
        while parents[number] != number:
            number = parents[number]
        return number

    def numbered(var: Var, first: int) -> list[int]:
        return [first + int(symbols_of(dim)[0][1:]) for dim in var.shape if isinstance(dim, Size)]

    graphs = [block.program.graph for block in blocks]
    results = (numbered(var, first) for graph, first in zip(graphs, first_symbols) for var in graph.outputs)
    known = {~number: lengths for number, lengths in enumerate(results)}
    inputs = (numbered(var, first) for graph, first in zip(graphs, first_symbols) for var in graph.inputs)
    for source, lengths in zip(wiring.sources, inputs, strict=True):
        for pair in zip(known.setdefault(source, lengths), lengths, strict=True):
            low, high = sorted(map(root, pair))
            parents[high] = low
    return [
        {size_name(own): symbol(size_name(root(first + own))) for own in range(len(block.sizes))}
        for block, first in zip(blocks, first_symbols)
    ]


def _joined(blocks: tuple[Block, ...], wiring: _Wiring, first_symbols: list[int], count: int) -> Graph:
    inputs: dict[int, Var] = {}
    scalars: dict[int, list[Var]] = {}
    results: list[Var] = []
    sources = iter(wiring.sources)
    for block, same, symbols in zip(blocks, wiring.scalars, _symbols(blocks, wiring, first_symbols, count)):
        graph, resize = block.program.graph, resizer(symbols)
        arguments = [
            results[~source] if source < 0 else inputs.setdefault(source, Var(resized(var.type, resize)))
            for var, source in zip(graph.inputs, sources)
        ]
        arguments += scalars.setdefault(same, [Var(var.type) for var in graph.scalars])

        def copy(node: Node, operands: list[Var]) -> Sequence[Var]:
            return copy_node(node, operands, resize).results  # noqa: B023

        results += inline(graph, arguments, copy)
    every_scalar = [var for group in scalars.values() for var in group]
    return Graph.of(inputs.values(), every_scalar, [results[number] for number in wiring.wanted])
