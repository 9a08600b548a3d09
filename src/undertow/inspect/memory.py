"""Who holds memory, and when.

The arrays that runs return are followed by weak references, so that they are counted for just as long as they live.
What a run needs only while it lasts is worked out from its graph or its schedule. The interpreter needs far more of
that than machine code does, so it stops counting for a block once that block has run as machine code.
"""

from __future__ import annotations

import weakref
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

from undertow.compiler.loops import Buffer, Schedule
from undertow.inspect.kernels import leaves, writers
from undertow.ir import Graph, Kind, Source, Var
from undertow.ir.sizes import evaluate
from undertow.runtime.programs import bytes_of

Bytes: TypeAlias = Counter[Source | None]

MAX_MOMENTS = 512
_LINES_A_MOMENT = 16
_MAX_INTERPRETED = 256


class _Life(NamedTuple):
    first: int
    last: int
    nbytes: int
    source: Source | None


def _at_fullest(lives: Iterable[_Life]) -> Bytes:
    lives = list(lives)
    steps = [0] * (max((life.last for life in lives), default=0) + 2)
    for life in lives:
        steps[life.first] += life.nbytes
        steps[life.last + 1] -= life.nbytes
    totals = list(accumulate(steps))
    fullest = totals.index(max(totals))
    held: Bytes = Counter()
    for life in lives:
        if life.first <= fullest <= life.last:
            held[life.source] += life.nbytes
    return held


def interpreter_temporaries(graph: Graph, sizes: Mapping[str, int]) -> Bytes:
    owners: dict[Var, Var] = {}
    lives: dict[Var, _Life] = {}
    for position, node in enumerate(graph.nodes):
        for owner in (owners.get(var, var) for var in node.operands):
            if owner in lives:
                lives[owner] = lives[owner]._replace(last=position)
        if node.primitive.kind in (Kind.VIEW, Kind.SCATTER):
            owners[node.result] = owners.get(node.operands[0], node.operands[0])
        else:
            lives.update((v, _Life(position, position, bytes_of(v.type, sizes), node.source)) for v in node.results)
    returned = {owners.get(var, var) for var in graph.outputs}
    return _at_fullest(life for var, life in lives.items() if var not in returned)


def arena(schedule: Schedule, sizes: Mapping[str, int]) -> Bytes:
    """A compiled run's arena, shared out as it is used when fullest."""
    known = schedule.with_tiles(sizes)
    lives: dict[Buffer | None, _Life] = {}
    for position, step in leaves(schedule):
        for buffer, source in writers(step):
            if buffer in schedule.offsets and buffer not in lives:
                lives[buffer] = _Life(position, position, evaluate(buffer.nbytes, known), source)
        for buffer in lives.keys() & {access.buffer for access in step.reads}:
            lives[buffer] = lives[buffer]._replace(last=position)
    held = _at_fullest(lives.values())
    scale = evaluate(schedule.arena_bytes, known) / (held.total() or 1)
    return Counter({source: round(nbytes * scale) for source, nbytes in held.items()})


class Moment(NamedTuple):
    """The memory in use at the end of run number `run`, which was of `block`, by the line that made it."""

    run: int
    block: int
    nbytes: int
    by_line: Bytes
    interpreter: Bytes | None = None  # the part that is the interpreter's temporaries

    def as_compiled(self) -> Moment:
        extra = self.interpreter or Counter()
        return Moment(self.run, self.block, self.nbytes - extra.total(), self.by_line - extra)


def _fullest(moments: Iterable[Moment]) -> Moment:
    return max(moments, key=lambda moment: moment.nbytes)


class _Followed(weakref.ref[Any]):
    __slots__ = ("address", "nbytes", "source")
    address: int
    nbytes: int
    source: Source | None


class Ledger:
    """
    Attributes:
        _timeline: The fullest moment of each stretch of runs. The stretches double in length when there are too many.
            These have only their largest lines.
        _peak: The fullest moment of all, with every line, and without what may yet turn out to be warming up.
        _interpreted: The fullest moment of each block that has not run as machine code since.
    """

    def __init__(self) -> None:
        self._timeline: list[Moment] = []
        self._peak = Moment(0, 0, 0, Counter())
        self._interpreted: dict[int, Moment] = {}
        self._most = 0
        self._stretch = 1
        self._runs = 0
        self._total = 0
        self._held: Bytes = Counter()
        self._followed: dict[int, _Followed] = {}
        # An array may die inside machine code, so its callback is not Python: that would swallow a Ctrl-C.
        self._dead: deque[_Followed] = deque()

    def settle(self) -> None:
        """Take off the arrays that have died."""
        while self._dead:
            self._forget(self._dead.popleft())

    def _forget(self, entry: _Followed) -> None:
        self._held[entry.source] -= entry.nbytes
        self._total -= entry.nbytes
        entry.nbytes = 0
        if self._followed.get(entry.address) is entry:
            del self._followed[entry.address]

    def follow(self, array: Any, source: Source | None) -> None:
        """Count an array for a line. One that was written over goes to its new writer."""
        known = self._followed.get(id(array))
        if known is not None and known() is array:
            self._forget(known)
        entry = self._followed[id(array)] = _Followed(array, self._dead.append)
        entry.address, entry.nbytes, entry.source = id(array), array.nbytes, source
        self._held[source] += entry.nbytes
        self._total += entry.nbytes

    def end_run(self, block: int, temporaries: Bytes, is_interpreted: bool) -> None:
        """The arrays that died during the run still count: they were there beside its results."""
        timeline, run, nbytes = self._timeline, self._runs, self._total + temporaries.total()
        self._runs += 1
        self._most = max(self._most, nbytes)
        if not is_interpreted and block in self._interpreted:
            del self._interpreted[block]
            timeline[:] = [moment.as_compiled() if moment.block == block else moment for moment in timeline]
        is_in_stretch = bool(timeline) and timeline[-1].run // self._stretch == run // self._stretch
        is_shown = not is_in_stretch or nbytes > timeline[-1].nbytes
        is_known = not is_interpreted or block in self._interpreted
        if is_known and not is_shown and nbytes <= self._peak.nbytes:
            return
        moment = Moment(run, block, nbytes, self._held + temporaries, temporaries if is_interpreted else None)
        self._note_peak(moment)
        if is_shown:
            timeline[len(timeline) - is_in_stretch :] = [_with_largest_lines(moment)]
        if len(timeline) == MAX_MOMENTS:
            self._stretch *= 2
            timeline[:] = map(_fullest, zip(timeline[::2], timeline[1::2]))

    def _note_peak(self, moment: Moment) -> None:
        if moment.interpreter is not None:
            if moment.block not in self._interpreted and len(self._interpreted) >= _MAX_INTERPRETED:
                self._peak = _fullest([self._peak, self._interpreted.pop(next(iter(self._interpreted)))])
            self._interpreted[moment.block] = _fullest([self._interpreted.get(moment.block, moment), moment])
        if moment.nbytes > self._peak.nbytes:
            self._peak = _fullest([self._peak, moment.as_compiled()])

    def summary(self) -> tuple[Moment, list[Moment], int]:
        """The peak, the timeline, and the most that was in use if warming up is counted too."""
        peak = _fullest([self._peak, *self._interpreted.values()])
        stretch = peak.run // self._stretch
        timeline = [peak if peak.nbytes and x.run // self._stretch == stretch else x for x in self._timeline]
        return peak, timeline, self._most


def _with_largest_lines(moment: Moment) -> Moment:
    if len(moment.by_line) <= _LINES_A_MOMENT:
        return moment
    return moment._replace(by_line=Counter(dict(moment.by_line.most_common(_LINES_A_MOMENT))))
