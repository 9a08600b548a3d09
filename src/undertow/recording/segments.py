"""The stretch of a tape that `checkpoint` covers. It keeps how to repeat its runs instead of what they save.

Runs are repeated from their graphs, never by calling the user's function again. So a closure, a random draw or a
refilled buffer is in the backward run what it was in the forward run.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from undertow.recording import tape
from undertow.recording.entries import Entry
from undertow.recording.operations import Op
from undertow.recording.recorder import THREAD, record
from undertow.recording.tape import Origin
from undertow.runtime.values import Value


class Repeatable(NamedTuple):
    """A taped run. An input that an earlier such run made is held by its origin alone."""

    op: Op
    inputs: list[Value | Origin]
    entry: Entry

    @property
    def token(self) -> int:
        return self.entry.token

    def again(self, inputs: list[Value], saves: bool = False) -> Sequence[Value]:
        """Record the run again. If it `saves`, its entry gets back what was dropped."""
        results: Sequence[Value] = record(self.op, *inputs, *self.entry.scalars)
        THREAD.recorder.close()
        if saves:
            self.entry.saved = self.entry.saving([*inputs, *results]).saved
        return results

    def drop(self) -> None:
        self.entry.saved = None

    def repeat(self, known: dict[Origin, Value]) -> list[Value]:
        """Enter its results in `known`. Returns its inputs and results."""
        inputs = [source if isinstance(source, Value) else known[source] for source in self.inputs]
        results = self.again(inputs)
        known.update(((self.token, slot), value) for slot, value in enumerate(results))
        return [*inputs, *results]


class Segment(NamedTuple):
    """
    Attributes:
        items: Repeatable runs, ordinary entries and inner segments, in order.
        outside: What an enclosing segment has made for this one.
    """

    items: list[Any]
    outside: dict[Origin, Value]

    def runs(self) -> Iterator[Repeatable]:
        for item in self.items:
            if type(item) is Segment:
                yield from item.runs()
            elif type(item) is Repeatable:
                yield item

    def repeated(self) -> list[Any]:
        """The tape that this segment stands for. An inner segment stays one, and gets only its inputs."""
        known = dict(self.outside)
        entries = []
        for item in self.items:
            if type(item) is Repeatable:
                item = item.entry.saving(item.repeat(known))
            elif type(item) is Segment:
                runs = list(item.runs())
                item = Segment(item.items, {x: known[x] for run in runs for x in run.inputs if x in known})
                for run in runs:
                    run.repeat(known)
            entries.append(item)
        return entries


def unfolded(entries: Iterable[Any]) -> Iterator[Entry | tape.Opaque]:
    """`entries`, which come last first, with each segment repeated when its turn comes."""
    for entry in entries:
        if type(entry) is Segment:
            yield from unfolded(tape.used_up(entry.repeated()))
        else:
            yield entry
