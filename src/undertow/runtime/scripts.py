"""A queue that is prepared once and run again and again, on new inputs.

A *register* names a value: `~n` is the nth of those given from outside, and the results of the lines are numbered from
0 on. Merging, what to store and which launch to use are all settled in advance, so a replay only makes the lists that
the runner reads. The blocks stay as they were recorded: a loop is still one kernel, whatever its length.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

from undertow.backends.holder import Holder
from undertow.runtime import queue
from undertow.runtime.launches import LAUNCHES
from undertow.runtime.programs import Block

_EPOCH = ("epoch",)


class Line(NamedTuple):
    """A run without its values."""

    block: Block
    inputs: tuple[int, ...]
    scalars: list[Any]
    results: range


class _Register(Holder):
    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


def _prepared(lines: Sequence[Line], given: int, wanted: Sequence[int]) -> list[queue.Run]:
    """The queue that a flush would make of `lines`, were just the `wanted` results held outside it."""
    registers = list(map(_Register, chain(range(lines[-1].results.stop if lines else 0), range(-given, 0))))
    runs: list[Any] = [
        [block, [registers[n] for n in inputs], scalars, registers[results.start : results.stop], None]
        for block, inputs, scalars, results in lines
    ]
    registers = [registers[number] for number in wanted]
    queue.prepare(runs)
    return list(filter(None, runs))


class _Layout:
    """
    Attributes:
        picks: The inputs and results of every run, end to end, as positions in: the given values, the wanted ones, a
            dummy for each result that nothing reads, and the temporaries.
    """

    def __init__(self, runs: list[queue.Run], given: int, wanted: Sequence[int]) -> None:
        positions = {number: position for position, number in enumerate([*range(-1, ~given, -1), *wanted, None])}
        dummy = positions[None]
        for register in chain.from_iterable(run[1] for run in runs):
            positions.setdefault(register.number, len(positions))
        self.temporaries = len(positions) - dummy
        self.picks = [positions.get(register.number, dummy) for run in runs for register in run[1] + run[3]]
        ends = list(accumulate((len(side) for run in runs for side in (run[1], run[3])), initial=0))
        self.runs = [
            (block, slice(*ends[2 * n : 2 * n + 2]), scalars, slice(*ends[2 * n + 1 : 2 * n + 3]), launch)
            for n, (block, _, scalars, _, launch) in enumerate(runs)
        ]


class Script:
    """What it takes of `lines` to compute the `wanted` results, which are all different, from `given` values."""

    def __init__(self, lines: Sequence[Line], given: int, wanted: Sequence[int]) -> None:
        self.wanted = wanted
        self._lines = lines
        self._given = given
        self._layout: tuple[object, _Layout] | None = None

    def _current_layout(self) -> _Layout:
        # The layout holds launches, so it is good only for as long as the cache that they came from.
        if self._layout is None or self._layout[0] is not LAUNCHES.get(_EPOCH):
            with queue.LOCK:
                layout = _Layout(_prepared(self._lines, self._given, self.wanted), self._given, self.wanted)
                self._layout = LAUNCHES.setdefault(_EPOCH, object()), layout
        return self._layout[1]

    def bound(self, given: Sequence[Holder], wanted: Sequence[Holder]) -> list[queue.Run]:
        """The runs for `queue.run`. Only they refer to the temporaries, which are freed and reused as in any queue."""
        layout = self._current_layout()
        holders = [*given, *wanted]
        for _ in range(layout.temporaries):
            temporary = Holder()
            temporary.data = None
            holders.append(temporary)
        holders = [holders[position] for position in layout.picks]
        return [
            [block, holders[inputs], scalars, holders[results], launch]
            for block, inputs, scalars, results, launch in layout.runs
        ]
