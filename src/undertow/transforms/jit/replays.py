"""A recording, done again on the arrays of another call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from undertow.arrays.array import Array, View
from undertow.arrays.ops import in_order
from undertow.arrays.sharing import shared_value, underived
from undertow.recording import borrowing, recorder, tape
from undertow.recording.operations import op_of
from undertow.recording.recorder import THREAD, peek, record
from undertow.runtime import queue
from undertow.runtime.scripts import Script
from undertow.runtime.values import Signature, Value, next_token
from undertow.transforms import trees
from undertow.transforms.jit.changes import Place
from undertow.transforms.jit.fresh_calls import UNDOING, Results
from undertow.transforms.jit.recordings import Call, NewCell, Recording
from undertow.transforms.jit.surveys import Survey


class Abandoned(Exception):
    """A replay cannot go on, so the Python has to run: to raise at the right line, or go another way.

    Nothing has been written.

    Attributes:
        is_outdated: An `afresh` function has changed its types, so the call is worth recording again.
        results: What the `afresh` functions have returned so far.
    """

    def __init__(self, is_outdated: bool = False) -> None:
        self.is_outdated = is_outdated
        self.results: Results = []


class Replay:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        lines, given = recording.lines, len(recording.given)
        checked = list(dict.fromkeys(check.register for check in recording.checks if check.register >= 0))
        self._checks = Script(lines, given, checked)
        # Without writes there is nothing to undo, so the checks can wait for the one run.
        self._is_checked_after = bool(checked) and not recording.writes
        extra = checked if self._is_checked_after else []
        self._whole = Script(lines, given, list(dict.fromkeys([*recording.signatures, *extra])))

    def fits(self, survey: Survey) -> bool:
        return all(survey.arrays[position]._lenses == lenses for position, lenses in self.recording.pins.items())

    def __call__(self, survey: Survey) -> Any:
        results: Results = []
        undos: list[Callable[[], None]] = []
        written = [survey.arrays[position] for position, _ in self.recording.writes]
        before = [tape.origin(array._value) for array in written]
        try:
            return self._replay(survey, results, undos)
        except Abandoned as abandoned:
            abandoned.results = results
            raise
        except BaseException:
            if before == [tape.origin(array._value) for array in written]:
                for undo in reversed(undos):
                    undo()
            raise

    def _replay(self, survey: Survey, results: Results, undos: list[Any]) -> Any:
        recording, arrays = self.recording, survey.arrays
        given: list[Any] = [shared_value(array) if type(array) is View else array._value for array in arrays]
        given += recording.given[len(given) :]
        is_checked_first = recording.checks and (survey.is_tracked or not self._is_checked_after)
        # What follows the last check is not done at all if a check fails.
        later = [call for call in recording.calls if is_checked_first and call.checks == len(recording.checks)]
        for call in recording.calls[: len(recording.calls) - len(later)]:
            _call_again(call, survey, given, results, undos)
        if is_checked_first:
            self._checked(self._checks, given)
        for call in later:
            _call_again(call, survey, given, results, undos)

        if survey.is_tracked:
            values = self._recorded_again(given)
            self._write(arrays, values)
        elif self._is_checked_after:
            values = self._checked(self._whole, given)
        else:
            values = self._run(arrays, given)

        made = self._made(arrays, values)
        result, *rebound = recording.template.filled(survey, made)
        for *place, member in rebound:
            Place(*place).set(survey, member)
        return result

    def _blank(self, script: Script, given: list[Value]) -> dict[int, Value]:
        """By register, a value for each result that the script is to compute, and the given ones that are outputs."""
        recording, token = self.recording, next_token()
        values = {n: Value(recording.signatures.get(n), token, slot) for slot, n in enumerate(script.wanted)}
        return values | {register: given[~register] for register in recording.passed}

    def _checked(self, script: Script, given: list[Value]) -> dict[int, Value]:
        values = self._blank(script, given)
        recorder.flush()
        try:
            queue.run(script.bound(given, [values[register] for register in script.wanted]))
        except (IndexError, ValueError) as error:  # NumPy's answer to what a check would have caught
            raise Abandoned from error
        for register, is_bad in self.recording.checks:
            if is_bad(peek(values[register] if register >= 0 else given[~register])):
                raise Abandoned
        return values

    def _run(self, arrays: Sequence[Array], given: list[Value]) -> dict[int, Value]:
        values = self._blank(self._whole, given)
        runs = self._whole.bound(given, [values[register] for register in self._whole.wanted])
        given.clear()  # so that what is written to can be overwritten in place
        THREAD.recorder.close("flush")
        queue.run(runs, partial(self._write, arrays, values))
        return values

    def _write(self, arrays: Sequence[Array], values: dict[int, Value]) -> None:
        for position, register in self.recording.writes:
            arrays[position]._value = values[register]

    def _recorded_again(self, given: list[Value]) -> dict[int, Value]:
        """Each block as one operation, for the transforms outside to tape."""
        values = {~position: value for position, value in enumerate(given)}
        for block, inputs, scalars, results in self.recording.lines:
            THREAD.recorder.close("loop")
            values.update(zip(results, record(op_of(block), *map(values.__getitem__, inputs), *scalars)))
        ordered = {register: in_order(values[register], x.order) for register, x in self.recording.signatures.items()}
        return ordered | {register: values[register] for register in self.recording.passed}

    def _made(self, arrays: Sequence[Array], values: dict[int, Value]) -> list[Array]:
        made: list[Any] = list(self.recording.made)
        for position, new in enumerate(made):
            if type(new) is NewCell:
                made[position] = new.kind()
                made[position]._value = values[new.register]
        return [x if isinstance(x, Array) else underived([*arrays, *made][x.base], x.lenses, x.signature) for x in made]


def _call_again(call: Call, survey: Survey, given: list[Any], results: Results, undos: list[Any]) -> None:
    function, arguments, keywords = call.template.filled(survey)
    if undoing := getattr(function, UNDOING):
        undos.append(undoing(*arguments, **keywords))
    results.append((function, function(*arguments, **keywords)))
    leaves, structure = trees.flatten(results[-1][1])
    values = [borrowing.copied(np.asarray(leaf)) for leaf in leaves]
    if structure != call.structure or _types([value.signature for value in values]) != _types(call.signatures):
        raise Abandoned(is_outdated=True)
    given[call.first : call.first + len(values)] = values


def _types(signatures: list[Signature]) -> list[tuple[Any, ...]]:
    return [(signature.shape, signature.dtype, signature.order) for signature in signatures]
