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
from undertow.recording.loans import lending
from undertow.recording.operations import op_of
from undertow.recording.recorder import THREAD, peek, record
from undertow.runtime import queue
from undertow.runtime.scripts import Script
from undertow.runtime.values import Signature, Value, next_token
from undertow.transforms import trees
from undertow.transforms.jit.border import Border, Restorer, overlaps
from undertow.transforms.jit.fresh_calls import UNDOING, Results
from undertow.transforms.jit.guards import followed
from undertow.transforms.jit.reads import Place
from undertow.transforms.jit.recordings import Call, NewCell, NewView, Recording


class Abandoned(Exception):
    """A replay cannot go on, so the Python has to run: to raise at the right line, or go another way.

    Nothing has been written.

    Attributes:
        is_outdated: An `afresh` function has changed its types or what the call reads, so it is worth recording again.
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
        written = {number for number, _ in recording.writes}
        shown = written | {new.base for new in recording.made if type(new) is NewView}
        used = {*recording.passed, *(x.register for x in recording.checks), *(n for x in lines for n in x.inputs)}
        # An ndarray needs a stand-in only if it is written to or shown, and no value if just its shape was used.
        self._ndarrays = [
            (number, position, slot, number in shown)
            for number, (position, slot, is_ndarray) in enumerate(recording.inputs)
            if is_ndarray and (number in shown or ~slot in used)
        ]
        self._arrays = [(position, slot) for position, slot, is_ndarray in recording.inputs if not is_ndarray]
        targets = [recording.inputs[number] for number in written]
        self._written_ndarrays = [each.position for each in targets if each.is_ndarray]
        self._written_arrays = [each.position for each in targets if not each.is_ndarray]

    def fits(self, found: list[Any]) -> bool:
        """What a guard leaves out: where the views start that matter, and that no write shows in another ndarray."""
        recording = self.recording
        if recording.pins and any(found[position]._lenses != x for position, x in recording.pins.items()):
            return False
        others = [found[position] for position in recording.ndarrays] if self._written_ndarrays else ()
        return not (others and any(overlaps(found[position], others) for position in self._written_ndarrays))

    def __call__(self, found: list[Any]) -> Any:
        border = Border()
        if not self._ndarrays:
            result, places = self._undoably(found, border)
        else:
            # No Python of the user's runs in a replay, so that may use large arrays where they lie.
            result, places = lending(partial(self._undoably, found, border))
            border.write_back()
        if (as_numpy := self.recording.as_numpy) is None:
            return result
        restorer = Restorer(border, set(map(id, found)))
        for place, is_numpy in zip(places, as_numpy[1:]):
            restorer.restore(place, is_numpy)
        return restorer.restored(result, as_numpy[0])

    def _undoably(self, found: list[Any], border: Border) -> tuple[Any, list[Place]]:
        if not self.recording.calls:
            return self._replay(found, border, [], [])
        results: Results = []
        undos: list[Callable[[], None]] = []
        written = [found[position] for position in self._written_arrays]
        before = [tape.origin(array._value) for array in written]
        try:
            return self._replay(found, border, results, undos)
        except Abandoned as abandoned:
            abandoned.results = results
            raise
        except BaseException:
            if before == [tape.origin(array._value) for array in written]:
                for undo in reversed(undos):
                    undo()
            raise

    def _call_again(self, calls: list[Call], found: list[Any], given: list[Any], *made: Any) -> None:
        """Call `afresh` functions. They may change what the call went on to read, so those steps are followed again."""
        for call in calls:
            _call_again(call, found, given, *made)
        start = min(call.steps for call in calls)
        if (again := followed(self.recording.steps[start:], found[0], found[:start])) is None or not self.fits(again):
            raise Abandoned(is_outdated=True)
        found[:] = again

    def _bind(self, found: list[Any], given: list[Any], start: int = 0) -> None:
        """Take the values of the ndarrays, and of the `Array`s that the steps from `start` on find."""
        for position, slot in self._arrays:
            if position >= start:
                array = found[position]
                given[slot] = shared_value(array) if type(array) is View else array._value
        for _, position, slot, _ in self._ndarrays:
            given[slot] = borrowing.borrow(found[position])

    def _replay(self, found: list[Any], border: Border, results: Results, undos: list[Any]) -> tuple[Any, list[Place]]:
        recording = self.recording
        given: list[Any] = recording.given.copy()
        is_checked_first = recording.checks and (recording.is_tracked or not self._is_checked_after)
        # What follows the last check is not done at all if a check fails.
        later = [call for call in recording.calls if is_checked_first and call.checks == len(recording.checks)]
        if earlier := recording.calls[: len(recording.calls) - len(later)]:
            self._call_again(earlier, found, given, results, undos)
        self._bind(found, given)
        if is_checked_first:
            self._checked(self._checks, given)
        if later:
            self._call_again(later, found, given, results, undos)
            self._bind(found, given, min(call.steps for call in later))

        arrays = [found[each.position] for each in recording.inputs]
        for number, position, slot, needs_stand_in in self._ndarrays:
            if needs_stand_in:
                arrays[number] = border.add(found[position], given[slot])
        if recording.is_tracked:
            values = self._recorded_again(given)
            self._write(arrays, values)
        elif self._is_checked_after:
            values = self._checked(self._whole, given)
        else:
            values = self._run(arrays, given)
        border.let_go()

        result, *rebound = recording.template.filled(found, self._made(arrays, values))
        for place, member in rebound:
            place.set(member)
        return result, [place for place, _ in rebound]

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
        for number, register in self.recording.writes:
            arrays[number]._value = values[register]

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


def _call_again(call: Call, found: list[Any], given: list[Any], results: Results, undos: list[Any]) -> None:
    function, arguments, keywords = call.template.filled(found)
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
