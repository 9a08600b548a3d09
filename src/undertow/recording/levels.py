"""Levels: one for each transform that is under way. A value's signature has a bit for each that it depends on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from undertow import observing
from undertow.backends.memory import HOST
from undertow.holding import Held
from undertow.primitives.elementwise import identity, stop_gradient
from undertow.recording import budget, loans, segments, tape
from undertow.recording.batches import Batching, Pullback
from undertow.recording.entries import Entry, Taping, newly_kept
from undertow.recording.operations import op_of, with_levels
from undertow.recording.recorder import ACTIVE_LEVELS, THREAD, computed, live_levels, record, record1
from undertow.recording.steps import Ending
from undertow.recording.thrift import UNWATCHED_SHARE, Thrift
from undertow.runtime.queue import LOCK
from undertow.runtime.values import Value, concrete, next_token, signature_of

T = TypeVar("T")


class Level(Taping):
    """A transform under which operations on the values given to `track` are taped.

    Attributes:
        bit: No other active level, in any thread, has the same.
        start: Every value that depends on this level has a later token.
        transposed: The tape is for a `jvp`, so only the transpose of each pullback counts.
        opaque: The tape has a Python pullback.
        follows_autograd: While this level is the innermost, autograd's conventions hold: `x += y` means `x = x + y`,
            `clip` has slope 0 at a bound, and both triangles of a symmetric matrix share its gradient.
        has_branched: While this level was the innermost, the program tested a value.
        repeatable: Inside a checkpoint, the tokens of the runs that it can repeat.
        allowance: How many more bytes its tape may save before it needs a `thrift`.
        sources: The origins of its transform's arguments.
        ledger: Its MPI messages, if it has had any. See `frontend/mpi`.
        per_rank: The origins of the values that are known to be this rank's own, and not copies of another's.
    """

    opaque = _has_segments = False
    sources: Sequence[tape.Origin] = ()
    ledger: Any = None
    thrift: Thrift | None = None
    per_rank: frozenset[tape.Origin] = frozenset()

    def __init__(self, transposed: bool = False) -> None:
        self.bit = 0
        self.start = self._last_source = 0
        self.transposed = transposed
        self.tape = []
        self.allowance = budget.limit() * UNWATCHED_SHARE

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function with this level active."""
        try:
            with Held(LOCK):
                taken = sum(ACTIVE_LEVELS)
                self.bit, self.start = ~taken & (taken + 1), next_token()
                ACTIVE_LEVELS[self.bit] = self
            return THREAD.recorder.within(self, function, *arguments)
        finally:
            # Python takes an interrupt only at a call or a loop, and there is neither here.
            if self.bit in ACTIVE_LEVELS and ACTIVE_LEVELS[self.bit] is self:
                del ACTIVE_LEVELS[self.bit]

    def track(self, values: Sequence[Value]) -> Sequence[Value]:
        """Copies of `values`, which are inexact, that depend on this level as well as on their own."""
        if values and (THREAD.recorder.batching or any(map(live_levels, values))):
            tracked = _marked(values, self.bit)
        else:
            tracked = [_renamed(value, self.bit) for value in values]
        self._last_source = tracked[-1].run if tracked else self._last_source
        return tracked

    def is_source(self, value: Value) -> bool:
        """Whether `value` is one that `track` gave."""
        return self.tracks(value) and value.run <= self._last_source

    def untrack(self, values: Sequence[Value]) -> Sequence[Value]:
        """Copies of `values` that depend on their other levels alone."""
        if any(live_levels(value) & ~self.bit for value in values):
            return _marked(values, 0, self.bit)
        return [record1(stop_gradient, value) for value in values]

    def tracks(self, value: Value) -> bool:
        """Whether `value`, which was made before this level ended, depends on it."""
        return bool(value.signature.levels & self.bit) and value.run >= self.start

    def add(self, entry: Entry, ending: Ending, inputs: list[Value]) -> None:
        """Tape a block that has just closed. The recorder does so itself unless something special is under way."""
        if self.repeatable is not None:
            held = [tape.origin(value) if value.run in self.repeatable else value for value in inputs]
            self.tape.append(segments.Repeatable(op_of(ending.block), held, entry.saving(None)))
            self.repeatable.add(entry.token)
            self.keep([x for x in held if type(x) is Value])
            return
        saved = entry.saved
        if (thrift := self.thrifty()) is None:
            self.allowance -= newly_kept(saved, self.bit)
        else:
            op = ending.derived.get(op_of) or ending.derived.setdefault(op_of, op_of(ending.block))
            thrift.add(segments.Repeatable(op, [*inputs], entry), saved, ending.block)
        self.tape.append(entry)
        if observing.current is not None:
            observing.current.taped(entry.token, saved)

    def thrifty(self) -> Thrift | None:
        """None while the tape is small."""
        if self.allowance < 0 and self.thrift is None:
            self.thrift = Thrift(self.bit, budget.limit() * UNWATCHED_SHARE - self.allowance)
        return self.thrift

    def keep(self, values: Sequence[Value], nbytes: float = 0) -> None:
        """Count what the tape keeps and cannot make again: some values, and so many bytes besides."""
        nbytes += newly_kept(values, self.bit)
        if self.thrift is None:
            self.allowance -= nbytes
        else:
            self.thrift.pinned += nbytes

    def ready(self, entries: Iterable[Any]) -> Iterable[Entry | tape.Opaque]:
        """Some of the tape's entries, last first, each with its saved values when its turn comes."""
        entries = segments.unfolded(entries) if self._has_segments else entries
        return entries if self.thrift is None else self.thrift.restoring(entries)

    def entries(self, last_use: bool = False) -> Iterable[Entry | tape.Opaque]:
        """The tape, last entry first. On its `last_use` it frees saved values as it goes."""
        if last_use and self.thrift is not None and not self.thrift.has_dropped:
            self.thrift = None
        entries = self.ready(tape.used_up(self.tape) if last_use else reversed(self.tape))
        self.thrift = None if last_use else self.thrift
        return entries

    @contextmanager
    def segment(self) -> Iterator[None]:
        """A context whose runs save nothing, and are repeated on the way back."""
        recorder = THREAD.recorder
        recorder.close()
        whole, outer = self.tape, self.repeatable
        self.tape, self.repeatable, self._has_segments = [], set() if outer is None else outer, True
        whole.append(segments.Segment(self.tape, {}))
        try:
            yield
        finally:
            try:
                recorder.close()
            finally:
                self.tape, self.repeatable = whole, outer

    def attach(
        self, operands: Sequence[Value], results: Sequence[Value], pullback: Pullback, used: Sequence[Value]
    ) -> Sequence[Value]:
        """As the function `attach`, for this level alone. The results keep every dependence that they have already.

        `used` has the other values that `pullback` reads.
        """
        if not any(map(self.tracks, results)):
            return _opaque([self], operands, results, pullback, used)
        return _opaque([self], [*operands, *results], results, lambda seeds: [*pullback(seeds), *seeds], used)


def active() -> list[Level]:
    """This thread's levels of differentiation, outermost first."""
    return [level for level in THREAD.recorder.levels if level.bit]


def follows_autograd() -> bool:
    levels = THREAD.recorder.levels
    return bool(levels) and levels[-1].follows_autograd


def innermost(values: Iterable[Value]) -> Level | None:
    """The innermost level that any of `values` depends on."""
    bits = 0
    for value in values:
        bits |= live_levels(value)
    for level in reversed(THREAD.recorder.levels):
        if level.bit & bits:
            return level
    return None


def _renamed(value: Value, levels: int) -> Value:
    """A new value with the data of `value`, that depends on these levels and on nothing before."""
    renamed = loans.share(value, concrete(computed(value), levels, value.signature.device, value.signature.order))
    if (transcript := THREAD.recorder.transcript) is not None:
        transcript.add_alias(renamed, value)
    return renamed


def _marked(values: Sequence[Value], added: int, removed: int = 0) -> Sequence[Value]:
    """`values` as the only results of one run, with their levels changed."""
    recorder = THREAD.recorder
    recorder.close()
    marked: Sequence[Value] = record((with_levels, added, removed), *values)
    recorder.close()
    for level in recorder.levels:
        # A repeat of the run would not change the levels.
        if level.bit and level.repeatable:
            level.repeatable.discard(marked[0].run)
        if level.bit and level.thrift:
            level.thrift.unrepeatable.add(marked[0].run)
    return marked


def attach(
    operands: Sequence[Value], results: Sequence[Value], pullback: Pullback, is_linear: bool = False
) -> Sequence[Value]:
    """Copies of `results` that depend on `operands` through a Python function, and on nothing else.

    `pullback` takes a cotangent or None for each result, and gives one or None for each operand, with that operand's
    shape and dtype. It may record. `is_linear` vouches that it is linear, so that forward mode can transpose it.
    """
    results = [record1(stop_gradient, value) if live_levels(value) else value for value in results]
    levels = [level for level in active() if any(map(level.tracks, operands))]
    return _opaque(levels, operands, results, pullback, (), is_linear) if levels else results


def attach_computed(
    operands: Sequence[Value], arrays: Sequence[np.ndarray], pullback: Pullback, traits: int
) -> Sequence[Value]:
    """As `attach` outside a `vmap`, for new ndarrays and a linear pullback none of whose zeros is known to be hard."""
    THREAD.recorder.close()
    bits, token = sum(level.bit for level in active() if any(map(level.tracks, operands))), next_token()
    results = [
        Value(signature_of(array.shape, array.dtype, bits, HOST, (), traits if bits else 0), token, slot, array)
        for slot, array in enumerate(arrays)
    ]
    tape_linear(operands, results, pullback)
    return results


def tape_linear(operands: Sequence[Value], results: Sequence[Value], pullback: Pullback) -> None:
    """Tape a run that has been made outside the recorder, whose results have their levels already."""
    if results and (levels := [level for level in active() if level.bit & results[0].signature.levels]):
        _tape_rule(levels, (), operands, results, pullback, True)


def _opaque(
    levels: Sequence[Level],
    operands: Sequence[Value],
    results: Sequence[Value],
    pullback: Pullback,
    used: Sequence[Value],
    is_linear: bool = False,
) -> Sequence[Value]:
    if not results:
        return results
    recorder = THREAD.recorder
    recorder.close()
    crossed = recorder.levels[recorder.levels.index(levels[0]) :]
    # The rule needs each example's own cotangent, even for a result that is the same for all.
    batching = [level for level in crossed if not level.bit and any(map(level.maps, (*operands, *results, *used)))]
    for level in batching:
        results = list(map(level.tied, results))
    bits = sum(level.bit for level in levels)
    if len(results) == 1 and type(results[0].data) is np.ndarray and not live_levels(results[0]):
        results = [_renamed(results[0], bits)]
    else:
        results = _marked(results, bits)
    signatures = [value.signature for value in operands]

    def from_outside(cotangents: list[Value | None]) -> list[Value | None]:
        return [part and tape.from_outside(part, of) for part, of in zip(pullback(cotangents), signatures)]

    _tape_rule(levels, batching, operands, results, from_outside, is_linear)
    return results


def _tape_rule(
    levels: Sequence[Level],
    batching: Sequence[Batching],
    operands: Sequence[Value],
    results: Sequence[Value],
    pullback: Pullback,
    is_linear: bool,
) -> None:
    for level in reversed(THREAD.recorder.levels):
        if level in batching:
            pullback = level.lifted(pullback, operands)
        elif level in levels:
            # This follows any entry of the results' own run, so it is the one that takes the cotangents.
            origins = tuple(tape.origin(value) if level.tracks(value) else None for value in operands)
            level.tape.append(tape.Opaque(pullback, len(results), results[0].run, origins))
            level.opaque |= not is_linear


def tapped(value: Value, pullback: Pullback) -> Value:
    """A copy of a differentiated value, whose cotangent passes through a Python function and is otherwise unchanged."""
    recorder = THREAD.recorder
    recorder.close()
    copy = record1(identity, value)
    recorder.close()
    batching = [level for level in recorder.levels if not level.bit and level.maps(copy)]
    _tape_rule([level for level in active() if level.tracks(copy)], batching, [copy], [copy], pullback, False)
    return copy
