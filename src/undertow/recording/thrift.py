"""Keeping a tape's saved values within the budget, by dropping some and making them again from a few states.

Once a tape has grown, its runs are noted in *stretches*, each of which saves a fixed share of the budget. A run holds
an input that an earlier one made by its origin alone. A *state* has the values that some stretches take from earlier
ones. Nothing is dropped until the budget is reached, and then the oldest stretch goes first. When the states take too
much, the one whose neighbours are closest is let go, so the length of the tape need not be known.

On the way back each stretch is repeated from the nearest state. The states that have been passed make room for new
ones, which are placed by the binomial rule of Griewank and Walther's Revolve.
"""

from __future__ import annotations

import math
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol

from undertow import observing, settings
from undertow.counters import COUNTERS
from undertow.recording import budget, recorder
from undertow.recording.entries import newly_kept
from undertow.recording.tape import Origin, origin
from undertow.runtime.values import Value

# Shares of the budget: what is saved before any run is noted, which costs time, and what one stretch saves.
UNWATCHED_SHARE, STRETCH_SHARE = 1 / 8, 1 / 4
# Once so many budgets have been dropped, little is gained by saving the newest stretches only to drop them too.
_HOPELESS = 2

State = dict[Origin, Value]


class Run(Protocol):
    """A taped block, or a run of a compiled loop."""

    @property
    def token(self) -> int: ...
    @property
    def inputs(self) -> list[Any]: ...
    def again(self, inputs: list[Value], saves: bool) -> Sequence[Value]: ...
    def drop(self) -> None: ...


@dataclass(eq=False)
class _Stretch:
    """
    Attributes:
        needs: What they take from earlier stretches.
        saved: The bytes that its runs save, and that repeating them gives back.
        constants: The bytes that only repeating them needs.
        is_settled: It needs more to be repeated than it saves, so it stays as it is.
    """

    runs: list[Run] = field(default_factory=list)
    needs: set[Origin] = field(default_factory=set)
    kinds: Counter[Any] = field(default_factory=Counter)
    saved: float = 0
    constants: float = 0
    is_dropped: bool = False
    is_settled: bool = False


def first_advance(stretches: int, states: int) -> int:
    """How many stretches to go through before keeping a state, so that none is repeated more often than it must be.

    `states` counts the one that they begin with. With s states and r repeats, C(s + r, s) stretches can be reversed.
    """
    repeats = 1
    while math.comb(states + repeats, states) < stretches:
        repeats += 1
    return min(max(stretches - math.comb(states - 1 + repeats, repeats), 1), stretches - 1)


def _bytes_of(values: Iterable[Value]) -> float:
    return sum(value.signature.nbytes for value in {id(x): x for x in values}.values())


class Thrift:
    """
    Attributes:
        pinned: The bytes that the tape keeps whatever happens.
        unrepeatable: The tokens of the runs whose results would come out with other levels.
    """

    def __init__(self, bit: int, pinned: float) -> None:
        self._bit = bit
        self.pinned, self.has_dropped = pinned, False
        self.unrepeatable: set[int] = set()
        self._limit, self._is_demanded = budget.limit(), settings.current.memory is not None
        self._stretches = [_Stretch()]
        self._numbers: dict[int, int] = {}  # of the stretch of each token
        self._states: dict[int, State] = {0: {}}  # by the number of the first stretch that each is for
        self._last_start = 0
        self._dropped = self._largest_state = 0.0
        self._is_restoring = False

    # On the way out

    def add(self, run: Run, saved: Sequence[Value], kind: Any, own_bytes: float = 0) -> None:
        """Note a run that saves these values, and `own_bytes` besides. `kind` is its block, or the line of its loop."""
        if self._is_restoring:
            return
        if self._stretches[-1].saved + self._stretches[-1].constants >= self._share() * STRETCH_SHARE:
            self._begin_stretch()
        number, stretch, start = len(self._stretches) - 1, self._stretches[-1], self._last_start
        for position, value in enumerate(run.inputs):
            if (maker := self._numbers.get(value.run)) is None or value.run in self.unrepeatable:
                if any(x is value for x in saved):
                    self.pinned += newly_kept([value], self._bit)
                else:
                    stretch.constants += newly_kept([value], self._bit)
            else:
                run.inputs[position] = origin(value)
                if maker < number:
                    stretch.needs.add(origin(value))
                    if maker < start:
                        self._states[start][origin(value)] = value
        stretch.saved += own_bytes + newly_kept(saved, self._bit)
        stretch.runs.append(run)
        self._numbers[run.token] = number
        stretch.kinds[kind] += 1
        if stretch.is_dropped:
            run.drop()

    def _share(self) -> float:
        """Nested transforms divide the budget, and under a `vmap` a value has the size of one example."""
        levels = recorder.THREAD.recorder.levels
        examples = math.prod(level.count for level in levels if not level.bit)
        return self._limit / max(sum(bool(level.bit) for level in levels), 1) / max(examples, 1)

    def _kept(self) -> float:
        stretches = sum(x.constants + (0 if x.is_dropped else x.saved) for x in self._stretches)
        return self.pinned + stretches + _bytes_of(x for state in self._states.values() for x in state.values())

    def _begin_stretch(self) -> None:
        """Make room for it, for now and for the way back."""
        last, share = self._stretches[-1], self._share()
        self._largest_state = max(self._largest_state, _bytes_of(self._states[self._last_start].values()))
        room = max(last.saved, share * STRETCH_SHARE) + 2 * self._largest_state
        for stretch in self._stretches:
            if stretch.is_dropped or stretch.is_settled:
                continue
            if self._kept() + room > share:
                self._lighten(stretch)
        while (excess := self._kept() + room - share) > 0 and self._thin():
            pass
        if excess > 0 and self._is_demanded:
            self._is_demanded = False  # the transform has to close this block as it ends
            raise MemoryError(
                f"A gradient may keep {self._limit / 1e6:,.1f} MB (UNDERTOW_MEMORY), and this one needs at least "
                f"{(share + excess) * self._limit / share / 1e6:,.1f} MB so far: for what cannot be computed again, "
                "for two states and for one stretch of steps. Raise the setting, or differentiate a smaller problem."
            )
        self._stretches.append(_Stretch(is_dropped=self._dropped > _HOPELESS * share and last.constants < last.saved))
        self._last_start = len(self._stretches) - 1
        self._states[self._last_start] = {}

    def _lighten(self, stretch: _Stretch) -> None:
        number = self._stretches.index(stretch)
        is_alone = number in self._states and (number + 1 in self._states or stretch is self._stretches[-1])
        if stretch.constants < stretch.saved or not is_alone:
            self._drop(stretch)
            self._dropped += stretch.saved
        else:
            stretch.runs, stretch.constants, stretch.is_settled = [], 0, True
            self._states[number].clear()

    def _drop(self, stretch: _Stretch) -> None:
        stretch.is_dropped = self.has_dropped = True
        for run in stretch.runs:
            run.drop()

    def _thin(self) -> bool:
        """Let go of one state. False if none can be made again."""
        starts = [*sorted(self._states), len(self._stretches)]
        choices = [
            (after - before, start, before)
            for before, start, after in zip(starts, starts[1:], starts[2:])
            if self._stretches[before].is_dropped and self._stretches[start].is_dropped
        ]
        if choices:
            self._release(*min(choices)[1:])
        return bool(choices)

    def _release(self, start: int, before: int) -> None:
        earlier = {key: x for key, x in self._states.pop(start).items() if self._numbers[key[0]] < before}
        self._states[before] |= earlier
        self._last_start = max(self._states)

    # On the way back

    def restoring(self, entries: Iterable[Any]) -> Iterator[Any]:
        for entry in entries:
            if (number := self._numbers.get(entry.token)) is not None and self._stretches[number].is_dropped:
                self._restore(number)
            yield entry

    def _restore(self, number: int) -> None:
        recorder.flush()  # the backward runs that are waiting hold what they read
        self._is_restoring = True
        try:
            self._forget_after(number)
            while (start := max(x for x in self._states if x <= number)) < number:
                free = (self._limit - self._kept() - self._stretches[number].saved) / max(self._largest_state, 1)
                stop = start + first_advance(number + 1 - start, min(max(int(free), 1), number + 1))
                self._states[stop] = self._repeat(start, stop, saves=False)
                self._last_start = max(self._last_start, stop)
            self._repeat(number, number + 1, saves=True)
            self._stretches[number].is_dropped = False
        finally:
            self._is_restoring = False

    def _forget_after(self, number: int) -> None:
        """The walk has passed these. Should another come, it can make them again."""
        for stretch in self._stretches[number + 1 :]:
            if not (stretch.is_dropped or stretch.is_settled):
                self._drop(stretch)
        starts = sorted(self._states)
        for before, start in reversed(list(pairwise(starts))):
            if start > number and self._stretches[before].is_dropped and self._stretches[start].is_dropped:
                self._release(start, before)

    def _repeat(self, start: int, stop: int, saves: bool) -> State:
        """Go through some stretches from their state. Unless it `saves`, returns the state of those that follow."""
        runs = [run for stretch in self._stretches[start:stop] for run in stretch.runs]
        uses = Counter(x for run in runs for x in run.inputs if type(x) is tuple)
        starts = [*sorted(self._states), len(self._stretches)]
        later = [] if saves else self._stretches[stop : starts[bisect(starts, start)]]
        uses.update({x for stretch in later for x in stretch.needs})
        known = {key: value for key, value in self._states[start].items() if key in uses}
        for run in runs:
            inputs = [known[x] if type(x) is tuple else x for x in run.inputs]
            for key in run.inputs:
                if type(key) is tuple:
                    uses[key] -= 1
                    if not uses[key]:
                        del known[key]
            results = run.again(inputs, saves)
            known.update((key, x) for slot, x in enumerate(results) if (key := (run.token, slot)) in uses)
            del inputs, results  # so that the next run may overwrite them
        COUNTERS.repeated_runs += len(runs)
        if observing.current is not None:
            observing.current.recomputed(sum((x.kinds for x in self._stretches[start:stop]), Counter()), self._limit)
        return known
