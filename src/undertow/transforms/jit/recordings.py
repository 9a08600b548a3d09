"""One call, recorded: what it computed, what it wrote to, what it rebound and what it returned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays.array import Array, View, ZeroDimensional, wrap
from undertow.arrays.lenses import Lens
from undertow.primitives.elementwise import identity
from undertow.recording import borrowing, levels, tape
from undertow.recording.callsites import user_line
from undertow.recording.recorder import THREAD, record1
from undertow.recording.segments import Segment
from undertow.recording.transcripts import Refusal, Transcript
from undertow.runtime.values import Signature, Value
from undertow.transforms import trees
from undertow.transforms.jit import changes, hazards
from undertow.transforms.jit.surveys import Survey
from undertow.transforms.jit.templates import Template, template_of

_ARRAY_AFRESH = (
    "hands an Array to a function marked with afresh, such as the step of an optimiser that it has built itself. A "
    "replay calls that before it computes, so keep the Array out of it, or build the optimiser outside"
)
_STATE_AFRESH = (
    "changes state that a function marked with afresh reads, such as an optimiser's lr. A replay calls that before "
    "anything else, so make the change outside, or in that function"
)


class Call(NamedTuple):
    """A call that replays make too. Its results are the given values from `first` on.

    Attributes:
        checks: How many came before it.
    """

    template: Template
    first: int
    structure: Any
    signatures: list[Signature]
    checks: int


class NewCell(NamedTuple):
    kind: type[Array]
    register: int


class NewView(NamedTuple):
    """`base` counts through the survey's arrays, then the new ones."""

    base: int
    lenses: tuple[Lens, ...]
    signature: Signature


class Recording(Transcript):
    """The given values begin with those of the survey's arrays.

    Attributes:
        writes: The position of each array that was written to, and the register of its new value.
        made, template: The new arrays, and in terms of them the result and each rebound place with its member.
        signatures, passed: Of the registers that `writes` and `made` name, the results and the given ones.
        conflict: Why an `afresh` function would see something else in a replay. It may pass once the state settles.
        pins: By position, the lenses of each view whose start matters, since its base is written to or shown.
    """

    def __init__(self, survey: Survey) -> None:
        _give_each_its_own_value(survey.arrays)
        self._values = [array._value for array in survey.arrays]
        super().__init__(self._values)
        self.survey = survey
        self.calls: list[Call] = []
        self.signatures: dict[int, Signature] = {}
        self.passed: list[int] = []
        self.conflict: Refusal | None = None

    def take(self, function: Callable[[], Any]) -> Any:
        """Call the function, once. Afterwards the recording is complete and keeps nothing of it, or has a `refusal`."""
        THREAD.recorder.close()
        self._members, self._generators = changes.snapshot(self.survey), hazards.global_generators()
        tapes = [(level.tape, len(level.tape)) for level in levels.active()]

        def call() -> Any:
            result = function()
            self._note_draws()
            try:
                if self.refusal is None:
                    self._describe(result, changes.rebound(self.survey, self._members))
            except Refusal as refusal:
                self.refusal = refusal.with_traceback(None)
            return result

        result = self.listen(call)
        if any(type(x) is Segment or type(x) is tape.Opaque for entries, old in tapes for x in entries[old:]):
            reason = "has a custom rule or a checkpoint for a transform outside it. Put jit around that transform"
            self.refusal = self.refusal or Refusal(reason)
        del self.survey, self._values, self._members, self._generators
        return result

    def _note_draws(self) -> None:
        self.refusal = self.refusal or hazards.of_draws(self._generators, self.survey.scope.lines)

    def _describe(self, result: Any, rebound: dict[changes.Place, Any]) -> None:
        survey = self.survey
        # A plain value is in the key, and so will be in its place already.
        rebound = {place: member for place, member in rebound.items() if not isinstance(member, changes.PLAIN)}
        self.template, made = template_of((result, *[(*place, x) for place, x in rebound.items()]), survey)
        self._weigh(len(self.template.content))
        self.writes = [
            (position, self._output(array._value))
            for position, (array, old) in enumerate(zip(survey.arrays, self._values))
            if type(array) is not View and array._value is not old
        ]
        # A view stays one only if something else can see its base.
        sharers = Counter(id(array._base) for array in (*survey.arrays, *made))
        views = [array for array in made if type(array) is View and sharers[id(array._base)] > 1]
        arrays = {id(array): array for array in (*survey.arrays, *made, *(view._base for view in views))}
        positions = dict(zip(arrays, range(len(arrays))))
        shown = {id(view._base) for view in views}
        self.made = [
            _new_view(array, positions[id(array._base)])
            if array._lenses and id(array._base) in shown
            else self._cell(array)
            for array in list(arrays.values())[len(survey.arrays) :]
        ]
        shown.update(id(survey.arrays[position]) for position, _ in self.writes)
        self.pins = {n: x._lenses for n, x in enumerate(survey.arrays) if x._lenses and id(x._base) in shown}

    def _cell(self, array: Array) -> NewCell:
        return NewCell(Array if array.ndim or array._is_scalar else ZeroDimensional, self._output(array._value))

    def _output(self, value: Value) -> int:
        THREAD.recorder.close()
        register, signature = self.register(value), value.signature
        if register >= 0:
            self.signatures[register] = signature.with_levels(0)
        else:
            self.passed.append(register)
        return register

    def add_call(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Call a function marked with `afresh`. A replay does so before anything else, so it must not see the rest."""
        recorder = THREAD.recorder
        recorder.close()
        try:
            template, made = template_of((function, arguments, keywords), self.survey)
            if made or trees.has_array([*arguments, *keywords.values()]):
                raise Refusal(_ARRAY_AFRESH)
        except Refusal as refusal:
            self.refuse(refusal.reason)
            return function(*arguments, **keywords)
        if not self.conflict and changes.are_seen(self.survey, self._members, function, [arguments, keywords]):
            self.conflict = Refusal(_STATE_AFRESH, user_line())
        self._note_draws()
        aside = Transcript([])
        try:
            leaves, structure = trees.flatten(aside.listen(lambda: function(*arguments, **keywords)))
        finally:
            recorder.transcript = self
        self._generators = hazards.global_generators()
        values = [borrowing.copied(np.asarray(leaf)) for leaf in leaves]
        signatures = [value.signature for value in values]
        self.calls.append(Call(template, len(self.given), structure, signatures, len(self.checks)))
        self.add_inputs(values)
        if aside.has_stranger:
            self.refuse(_ARRAY_AFRESH)
        return structure.unflatten(map(wrap, values))


def _give_each_its_own_value(arrays: Sequence[Array]) -> None:
    """Copies share a value until one is written to, but in another call they may differ."""
    seen = {tape.origin(array._value) for array in arrays if type(array) is View}
    for array in arrays:
        if type(array) is not View:
            if tape.origin(array._value) in seen:
                array._value = record1(identity, array._value)
            seen.add(tape.origin(array._value))


def _new_view(view: Array, base: int) -> NewView:
    if any(type(number) is Value for _, numbers in view._lenses for number in numbers):
        raise Refusal("returns a view at a computed index. Return a .copy() of it")
    return NewView(base, view._lenses, view._value.signature)
