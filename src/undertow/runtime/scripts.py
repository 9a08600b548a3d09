"""A queue that is prepared once and run again and again, on new inputs.

A *register* names a value: `~n` is the nth of those given from outside, and the results of the lines are numbered from
0 on. Merging, what to store and which launch to use are all settled in advance, so a replay only makes the runs.

At first the blocks stay as they were recorded, and their machine code is there already. Once the seams between them
have cost as much as compiling would, they are joined into one graph, or into a few if they are very many.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

from undertow import settings
from undertow.holding import Held
from undertow.runtime import merging, queue
from undertow.runtime.programs import Block
from undertow.runtime.runs import Run, epoch
from undertow.runtime.values import Value

_MAX_JOINED_NODES = 2000
_SEAMS_A_NODE = 100  # compiling a node takes about as long as this many runs lose at their seams


class Line(NamedTuple):
    """A run without its values."""

    block: Block
    inputs: tuple[int, ...]
    scalars: list[Any]
    results: range


def _prepared(lines: Sequence[Line], given: int, wanted: Sequence[int], joining: bool) -> list[Run]:
    """The queue that a flush would make of `lines`, were just the `wanted` results held outside it.

    The slot of each of its values is a register.
    """
    registers = [Value(slot=n) for n in chain(range(lines[-1].results.stop if lines else 0), range(-given, 0))]
    runs: list[Any] = [
        Run(block, [registers[n] for n in inputs], scalars, registers[results.start : results.stop])
        for block, inputs, scalars, results in lines
    ]
    registers = [registers[number] for number in wanted]
    for part in _parts(lines)[::-1] if joining else ():
        runs[part] = merging.merged(runs[part]) or runs[part]
    queue.prepare(runs)
    return list(filter(None, runs))


def _parts(lines: Sequence[Line]) -> list[slice]:
    """Stretches that each make a graph of a size that compiles well, on one device. In a loop they recur."""
    starts, nodes = [0], 0
    for position, line in enumerate(lines):
        nodes += _nodes(line)
        is_elsewhere = (line.block.devices is None) != (lines[starts[-1]].block.devices is None)
        if position and (nodes > _MAX_JOINED_NODES or is_elsewhere):
            starts.append(position)
            nodes = _nodes(line)
    return [slice(start, stop) for start, stop in pairwise([*starts, len(lines)]) if stop - start > 1]


def _nodes(line: Line) -> int:
    return len(line.block.program.graph.nodes)


class _Layout:
    """
    Attributes:
        picks: The inputs and results of every run, end to end, as positions in: the given values, the wanted ones, a
            dummy for each result that nothing reads, and the temporaries.
    """

    def __init__(self, runs: list[Run], given: int, wanted: Sequence[int]) -> None:
        positions = {number: position for position, number in enumerate([*range(-1, ~given, -1), *wanted, None])}
        dummy = positions[None]
        for register in chain.from_iterable(run.inputs for run in runs):
            positions.setdefault(register.slot, len(positions))
        made = {x.slot: own for run in runs for x, own in zip(run.results, run.block.signatures())}
        self.temporaries = [made.get(number) for number in list(positions)[dummy:]]  # type: ignore[arg-type]
        self.picks = [positions.get(register.slot, dummy) for run in runs for register in run.inputs + run.results]
        ends = list(accumulate((len(side) for run in runs for side in (run.inputs, run.results)), initial=0))
        self.runs = [
            (run.block, slice(*ends[2 * n : 2 * n + 2]), run.scalars, slice(*ends[2 * n + 1 : 2 * n + 3]), run.launch)
            for n, run in enumerate(runs)
        ]


class Script:
    """What it takes of `lines` to compute the `wanted` results, which are all different, from `given` values."""

    def __init__(self, lines: Sequence[Line], given: int, wanted: Sequence[int]) -> None:
        self.wanted = wanted
        self._lines = lines
        self._given = given
        self._epoch = 0
        self._replays_until_joined = _SEAMS_A_NODE * sum(map(_nodes, lines)) // max(len(lines), 1)

    def _layout_of(self, joining: bool) -> _Layout:
        return _Layout(_prepared(self._lines, self._given, self.wanted, joining), self._given, self.wanted)

    def _current_layout(self) -> _Layout:
        with Held(queue.LOCK):
            if self._epoch != epoch():
                self._layout = self._layout_of(joining=False)
                is_final = len(self._layout.runs) < 2 or settings.current.compile == "off"
                self._joined = self._layout if is_final else None
                self._epoch = epoch()
            self._replays_until_joined -= 1
            if self._replays_until_joined < 0 and self._joined is not self._layout:
                self._join()
            return self._layout

    def _join(self) -> None:
        """Compile the joined graphs, one in each replay, and change over when all are ready."""
        self._joined = self._joined or self._layout_of(joining=True)
        for *_, launch in self._joined.runs:
            launch.variant.make_due()
            if not launch.is_native():
                return
        self._layout = self._joined

    def bound(self, given: Sequence[Value], wanted: Sequence[Value]) -> list[Run]:
        """The runs for `queue.run`. Only they refer to the temporaries, which are freed and reused as in any queue."""
        layout = self._current_layout()
        values = [*given, *wanted, *map(Value, layout.temporaries)]
        values = [values[position] for position in layout.picks]
        return [
            Run(block, values[inputs], scalars, values[results], launch)
            for block, inputs, scalars, results, launch in layout.runs
        ]
