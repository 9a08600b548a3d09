"""Levels: one for each transform that is under way. A value's signature has a bit for each that it depends on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from undertow.primitives.elementwise import stop_gradient
from undertow.runtime.queue import LOCK
from undertow.tracing import borrowing, tape
from undertow.tracing.recorder import ACTIVE_LEVELS, THREAD, live_levels, read, record, record1
from undertow.tracing.trie import Ending, with_levels
from undertow.tracing.values import Value, concrete, next_token

MAX_DEPTH = 32


class Level:
    """A context in which operations on the values given to `track` are taped.

    Attributes:
        bit: No other active level, in any thread, has the same.
        start: Every value that depends on this level has a later token.
    """

    def __init__(self) -> None:
        self.bit = 0
        self.start = 0
        self.tape: list[tape.Entry] = []

    def __enter__(self) -> Self:
        recorder = THREAD.recorder
        if len(recorder.levels) >= MAX_DEPTH:
            raise RecursionError(f"Transforms nest at most {MAX_DEPTH} deep. Check for one that calls itself.")
        recorder.close()
        with LOCK:
            taken = sum(ACTIVE_LEVELS)
            self.bit, self.start = ~taken & (taken + 1), next_token()
            recorder.token = next_token()
            ACTIVE_LEVELS[self.bit] = self
        recorder.set_levels((*recorder.levels, self))
        return self

    def __exit__(self, *error: object) -> None:
        recorder = THREAD.recorder
        try:
            recorder.close()
        finally:
            recorder.set_levels(recorder.levels[:-1])
            del ACTIVE_LEVELS[self.bit]

    def track(self, values: Sequence[Value]) -> Sequence[Value]:
        """Copies of `values`, which are inexact, that depend on this level as well as on their own."""
        if any(map(live_levels, values)):
            return _marked(values, self.bit)
        return [borrowing.share(value, concrete(read(value), self.bit)) for value in values]

    def tracks(self, value: Value) -> bool:
        """Whether `value`, which was made before this level ended, depends on it."""
        return bool(value.signature.levels & self.bit) and value.run >= self.start

    def note(self, ending: Ending, token: int, inputs: list[Value], scalars: list[Any], results: list[Value]) -> None:
        """Tape a block that has just closed."""
        try:
            rule = ending.rules[self.bit]
        except KeyError:
            rule = ending.rules[self.bit] = tape.rule_for(ending, self.bit)
        if rule is not None:
            origins = tuple(map(tape.origin, rule.pick_tracked(inputs)))
            self.tape.append((rule, token, origins, rule.pick_saved(inputs + results), scalars))


def _marked(values: Sequence[Value], levels: int) -> Sequence[Value]:
    """`values` as the only results of one run, and dependent on `levels`."""
    THREAD.recorder.close()
    marked: Sequence[Value] = record((with_levels, levels), *values)
    THREAD.recorder.close()
    return marked


def attach(
    operands: Sequence[Value],
    results: Sequence[Value],
    pullback: Callable[[list[Value | None]], Sequence[Value | None]],
) -> Sequence[Value]:
    """Copies of `results` that depend on `operands` through a Python function, and on nothing else.

    `pullback` takes a cotangent or None for each result, and gives one or None for each operand, with that operand's
    shape and dtype. It may record.
    """
    results = [record1(stop_gradient, value) if live_levels(value) else value for value in results]
    levels = [level for level in THREAD.recorder.levels if any(map(level.tracks, operands))]
    if not levels or not results:
        return results
    results = _marked(results, sum(level.bit for level in levels))
    for level in levels:
        origins = tuple(tape.origin(value) if level.tracks(value) else None for value in operands)
        level.tape.append((tape.Opaque(pullback, len(results)), results[0].run, origins, (), []))
    return results
