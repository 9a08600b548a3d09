"""A stretch of a tape that is walked on its own, and the solution of an equation that was taped in one.

The tape knows each value by its origin. So what a stretch depends on can be read off its entries, whether that came
from an argument, a closure or an attribute.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

from undertow import settings
from undertow.primitives.elementwise import add, negative, subtract
from undertow.recording import levels, segments, tape
from undertow.recording.batches import Pullback
from undertow.recording.levels import Level
from undertow.recording.recorder import NEVER, THREAD, live_levels, record1, record2
from undertow.recording.tape import Origin, origin
from undertow.runtime.values import Value, concrete

T = TypeVar("T")


def _runs(entries: Iterable[Any]) -> Iterator[tuple[int, Sequence[Origin | None]]]:
    for entry in entries:
        if type(entry) is segments.Segment:
            yield from _runs(entry.items)
        else:
            run = entry.entry if type(entry) is segments.Repeatable else entry
            yield run.token, run.origins


class Excerpt:
    """What one level has taped during a call. See `taken`."""

    def __init__(self, level: Level, entries: list[Any]) -> None:
        self.level, self.entries = level, entries

    def sources(self, result: Value) -> list[Origin]:
        """The origins outside the excerpt that it reads, among which are all that `result` depends on."""
        if not self.level.tracks(result):
            return []
        runs = dict(_runs(self.entries))
        every = dict.fromkeys([origin(result), *(where for origins in runs.values() for where in origins)])
        return [where for where in every if where is not None and where[0] not in runs]

    def pull_back(self, result: Value, cotangent: Value, sources: Iterable[Origin]) -> list[Value | None]:
        return tape.pull_back(self.level.ready(reversed(self.entries)), [tape.seed(result, cotangent)], sources)

    def extended(self) -> Excerpt:
        """With all that the level has taped before it, or since its checkpoint began, if that can be walked.

        It leaves out MPI's messages, which no rank can walk alone, so what they have brought is among the sources.
        """
        ledger = self.level.ledger
        whole = segments.Segment(ledger.without_messages(self.level.tape) if ledger else self.level.tape[:], {})
        tokens = {run.entry.token for run in whole.runs()}
        if any(type(x) is tuple and x[0] not in tokens for run in whole.runs() for x in run.inputs):
            return self  # only an enclosing checkpoint could make its inputs again
        return Excerpt(self.level, [whole] if segments.Repeatable in map(type, whole.items) else whole.items)

    def discard(self) -> None:
        """Take the entries off the tape, whose end they still are. No gradient may come for their results."""
        THREAD.recorder.close()
        del self.level.tape[len(self.level.tape) - len(self.entries) :]

    def transposed(self, result: Value, sources: Sequence[Origin]) -> Callable[[Sequence[Value | None]], Value | None]:
        """What gives the tangent of `result` from those of the sources."""
        level, like = Level(), result.signature

        def backward() -> tuple[Value, list[Value | None]]:
            (seed,) = level.track([concrete(np.zeros(like.shape, like.dtype), 0, like.device)])
            return seed, self.pull_back(result, seed, sources)

        seed, totals = level.run(backward)
        ends = [origin(total) if total and level.tracks(total) else None for total in totals]

        def push_forward(tangents: Sequence[Value | None]) -> Value | None:
            seeds = [(end, tangent) for end, tangent in zip(ends, tangents) if end and tangent]
            return tape.pull_back(level.entries(), seeds, [origin(seed)])[0]

        return push_forward


def taken(function: Callable[[], T]) -> tuple[T, list[Excerpt]]:
    """Call a function. Each active level's excerpt is also the end of its tape."""
    recorder, active = THREAD.recorder, levels.active()
    recorder.close()
    before = [(level, len(level.tape), level.repeatable) for level in active]
    try:
        for level in active:
            level.repeatable = None  # a checkpoint could repeat these runs only with those before them
        result = function()
        recorder.close()
    finally:
        for level, _, repeatable in before:
            level.repeatable = repeatable
    return result, [Excerpt(level, level.tape[start:]) for level, start, _ in before]


@contextmanager
def suspended(idle: Sequence[Level]) -> Iterator[None]:
    """A context in which nothing depends on some of the active levels. Their bits stay taken."""
    recorder = THREAD.recorder
    recorder.close()
    outer, starts = recorder.levels, [level.start for level in idle]
    try:
        recorder.set_levels(tuple([level for level in outer if level not in idle]))
        for level in idle:
            level.start = NEVER
        yield
    finally:
        try:
            recorder.close()
        finally:
            for level, start in zip(idle, starts):
                level.start = start
            recorder.set_levels(outer)


def source(data: np.ndarray, tracking: Iterable[Level], pullback: Pullback | None = None) -> Value:
    """A new value that some levels track, though it depends on nothing. A cotangent for it goes to `pullback`."""
    tracking = list(tracking)
    value = concrete(data, sum(level.bit for level in tracking), settings.current.device)
    for level in tracking if pullback else ():
        THREAD.recorder.close()
        level.tape.append(tape.Opaque(pullback, 1, value.run, ()))
    return value


def solution(
    point: np.ndarray, residual: Callable[[Value], Value], solve_transposed: Callable[[Value], Value]
) -> list[Level]:
    """Call `residual` once, on a value that holds `point` and has the derivatives of the root that lies there.

    That value comes before the call on each tape, although it depends on what the call reads. So when the walk back
    reaches it, its cotangent `g` is whole, even if the call has kept something. By the implicit function theorem, the
    sources then get what a second walk through the call gives for `-w`, where `w J = g`.

    Args:
        solve_transposed: Gives `w` from `g`, for the Jacobian `J` at the point as a constant.

    Returns:
        The levels on which the root depends.
    """
    unknown = source(point, levels.active())
    result, excerpts = taken(partial(residual, unknown))
    own, found = origin(unknown), []

    def pullback(excerpt: Excerpt, sources: list[Origin], cotangents: list[Any]) -> list[Value | None]:
        (g,) = cotangents
        w = solve_transposed(record1(negative, g))
        # To outer levels `J` is no constant. Each step of refinement is 0, and makes one more order of `w` exact.
        for _ in range(live_levels(unknown).bit_count()):
            (image,) = excerpt.pull_back(result, w, [own])
            w = record2(subtract, w, solve_transposed(record2(add, g, image))) if image else w
        return excerpt.pull_back(result, w, sources)

    for excerpt in excerpts:
        if sources := [where for where in excerpt.sources(result) if where != own]:
            level, rule = excerpt.level, tape.Opaque(partial(pullback, excerpt, sources), 1, unknown.run, sources)
            level.tape.insert(len(level.tape) - len(excerpt.entries), rule)
            found.append(level)
    return found
