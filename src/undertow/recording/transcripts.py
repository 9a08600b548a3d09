"""All that one thread queues during one call, written down so that `jit` can queue it again.

A transcript only listens: the call runs as it always would. So nothing is lost when the call turns out to be one that
cannot be replayed. It holds no value but the constants, and numbers the others as `runtime.scripts` does.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from undertow.ir import Source
from undertow.recording import borrowing
from undertow.recording.batches import every_example, is_batched, note_failure, outermost_twin
from undertow.recording.callsites import user_line
from undertow.recording.recorder import THREAD, peek
from undertow.recording.tape import Origin, origin
from undertow.runtime.programs import Block
from undertow.runtime.scripts import Line
from undertow.runtime.values import Value, next_token

T = TypeVar("T")

MAX_BYTES = 64 << 20
_LINE_BYTES = 1 << 10


class Refusal(Exception):
    """Why a call cannot be replayed, in words that follow "it"."""

    def __init__(self, reason: str, source: Source | None = None) -> None:
        self.reason = reason
        self.source = source


class Check(NamedTuple):
    """A test of a value, such as the range of an index, that the call passed. A replay has to pass it too."""

    register: int
    is_bad: Callable[[np.ndarray], Any]


class Transcript:
    """
    Attributes:
        given: The values from outside: the constants, and None for each input.
        has_stranger: The call used a value that is neither an input nor its own work.
        weight: Roughly the bytes that it holds.
        keeps_branches: A read does not end it, since each replay tests that it would read the same.
    """

    keeps_branches = False

    def __init__(self, inputs: Sequence[Value]) -> None:
        self.lines: list[Line] = []
        self.checks: list[Check] = []
        self.given: list[Value | None] = []
        self.refusal: Refusal | None = None
        self.has_stranger = False
        self.weight = 0
        self._start = next_token()
        self._results = 0
        self._first_results: dict[int, int] = {}
        self._outside: dict[Origin, int] = {}
        self._varying: set[int] = set()
        self._lines_followed = 0
        self.add_inputs(inputs)

    def listen(self, function: Callable[..., T], *arguments: Any) -> T:
        recorder = THREAD.recorder
        recorder.close()
        borrowing.forget()  # an older copy of an ndarray would pass for a captured value
        try:
            recorder.transcript = self
            result = function(*arguments)
            recorder.close()
            return result
        finally:
            recorder.transcript = None

    def refuse(self, reason: str, source: Source | None = None) -> None:
        """Stop listening. The call goes on."""
        self.refusal = self.refusal or Refusal(reason, source or user_line())
        if THREAD.recorder.transcript is self:  # another may be listening meanwhile, as for an ODE
            THREAD.recorder.transcript = None

    def add_inputs(self, values: Sequence[Value]) -> None:
        for value in values:
            self._outside[origin(value)] = register = ~len(self.given)
            self._varying.add(register)
            self.given.append(None)

    def has_met(self, value: Value) -> bool:
        return origin(value) in self._outside

    def has_computed(self, value: Value) -> bool:
        return value.run in self._first_results or value.run == THREAD.recorder.token

    def inputs_behind(self, value: Value, visited: set[int]) -> list[int]:
        """The registers of the inputs that a value was computed from, but for those behind what has been `visited`."""
        waiting, found = [self.register(value)], []
        while waiting:
            if (register := waiting.pop()) in visited or register not in self._varying:
                continue
            visited.add(register)
            if register < 0:
                found.append(register)
                continue
            block, inputs, _, results = self.lines[bisect(self.lines, register, key=lambda x: x.results.start) - 1]
            graph = block.program.graph
            needed = {graph.outputs[register - results.start]}
            for node in reversed(graph.nodes):
                if not needed.isdisjoint(node.results):
                    needed.update(node.operands)
            waiting += [register for var, register in zip(graph.inputs, inputs) if var in needed]
        return found

    def add_alias(self, new: Value, old: Value) -> None:
        self._outside[origin(new)] = self.register(old)

    def add_run(self, block: Block, inputs: Sequence[Value], scalars: list[Any], results: Sequence[Value]) -> None:
        if results:
            first, self._results = self._results, self._results + len(results)
            self.lines.append(Line(block, tuple(map(self.register, inputs)), scalars, range(first, self._results)))
            self._first_results[results[0].run] = first
            self._weigh(_LINE_BYTES)

    def register(self, value: Value) -> int:
        """The number of a value that is not in the open block."""
        first = self._first_results.get(value.run)
        if first is not None:
            return first + value.slot
        if origin(value) not in self._outside:
            if value.run < self._start or value.data is None:
                self.has_stranger = True
                self.refuse("uses an Array that was not found among its arguments and variables. Pass that in")
            self._outside[origin(value)] = ~len(self.given)
            self.given.append(value)
            self._weigh(getattr(value.data, "nbytes", 0))
        return self._outside[origin(value)]

    def _weigh(self, nbytes: int) -> None:
        self.weight += nbytes
        if self.weight > MAX_BYTES:
            self.refuse(
                f"makes a recording of over {MAX_BYTES >> 20} MB. Pass large arrays in, and jit the body of a long loop"
            )

    def varies(self, value: Value) -> bool:
        """Whether a value could be another in a replay."""
        if value.run == THREAD.recorder.token:
            THREAD.recorder.close("read")
        for block, inputs, _, results in self.lines[self._lines_followed :]:
            graph = block.program.graph
            found = {var for var, register in zip(graph.inputs, inputs) if register in self._varying}
            for node in graph.nodes:
                if not found.isdisjoint(node.operands):
                    found.update(node.results)
            self._varying.update(register for var, register in zip(graph.outputs, results) if var in found)
        self._lines_followed = len(self.lines)
        return self.register(value) in self._varying

    def note_read(self, value: Value) -> None:
        if self.varies(value):
            self.refuse(
                "reads a value (by if, .item(), print, a mask or a function with no rule). Choose with "
                "np.where, or return the value and read it outside"
            )


def is_unknown(value: Value) -> bool:
    """Whether what `value` holds now says nothing of the other examples of a `vmap`, or of the replays of a `jit`."""
    transcript = THREAD.recorder.transcript
    return is_batched(value) or (transcript is not None and transcript.varies(value))


def can_branch_on(value: Value) -> bool:
    """Whether `value` can be read, at no cost to a `vmap` or a replay."""
    transcript = THREAD.recorder.transcript
    return not (is_batched(value) if transcript is not None and transcript.keeps_branches else is_unknown(value))


def fails(value: Value, is_bad: Callable[[np.ndarray], Any]) -> bool:
    """As `happens`, for a caller that then raises. `vmap` lets no `except` turn that into a branch for all examples."""
    if found := happens(value, is_bad):
        note_failure([value], ValueError("A check of the values has failed."))
    return found


def happens(value: Value, is_bad: Callable[[np.ndarray], Any]) -> bool:
    """Test a value, with the data of all its examples, for what seldom happens. `jit` repeats a test that passes."""
    transcript, twin = THREAD.recorder.transcript, outermost_twin(value)
    if transcript is None:
        return bool(is_bad(peek(twin)))
    if not transcript.varies(twin) or is_bad(peek(twin)):
        return bool(is_bad(every_example(value)))
    transcript.checks.append(Check(transcript.register(twin), is_bad))
    return False
