"""One call, recorded: what it read, what it computed, what it wrote to, what it rebound and what it returned."""

from __future__ import annotations

import pickle
import random
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from undertow import frontend
from undertow.arrays.array import Array, View, ZeroDimensional, wrap
from undertow.arrays.lenses import Lens
from undertow.frontend import contents
from undertow.frontend.classes import package_of
from undertow.frontend.watched_rewriting import is_watched
from undertow.ir import Source
from undertow.recording import borrowing, levels, tape
from undertow.recording.callsites import user_frame, user_line
from undertow.recording.recorder import THREAD
from undertow.recording.segments import Segment
from undertow.recording.transcripts import Refusal, Transcript
from undertow.runtime.values import Signature, Value
from undertow.transforms import trees
from undertow.transforms.jit import intruders, purity
from undertow.transforms.jit.border import Restorer, places_in
from undertow.transforms.jit.callees import CallWatcher
from undertow.transforms.jit.exposure import Reader
from undertow.transforms.jit.guards import MISSING, Step
from undertow.transforms.jit.inputs import Input, Inputs
from undertow.transforms.jit.templates import Template, template_of
from undertow.transforms.jit.watchers import Given

_ARRAY_AFRESH = (
    "hands an Array to a function marked with afresh, such as the step of an optimiser that it has built itself. A "
    "replay calls that before it computes, so keep the Array out of it, or build the optimiser outside"
)
_STATE_AFRESH = (
    "changes state that a function marked with afresh reads, such as an optimiser's lr. A replay calls that before "
    "anything else, so make the change outside, or in that function"
)
_READ_BEFORE_AFRESH = "reads state that a function marked with afresh then changes. Call that function first"
CHANGES_STATE = (
    "changes Python state on every call, such as a step count or a list of arrays. Keep that in an array, outside the "
    "function, or in a function marked with ut.afresh"
)


class Call(NamedTuple):
    """A call that replays make too. Its results are the given values from `first` on.

    Attributes:
        checks: How many came before it.
        steps: How many steps of the guard need not be followed again after it.
    """

    template: Template
    first: int
    structure: Any
    signatures: list[Signature]
    checks: int
    steps: int


class NewCell(NamedTuple):
    kind: type[Array]
    register: int


class NewView(NamedTuple):
    """`base` counts through the inputs, then the new arrays."""

    base: int
    lenses: tuple[Lens, ...]
    signature: Signature


class _Aside(CallWatcher):
    """It sees what a function marked with `afresh` reads, and allows that function everything."""

    skips_unguarded = False

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(lambda *_: None)
        self._inputs = inputs
        self.ndarrays: dict[int, np.ndarray] = {}
        self.has_missed_reads = False

    def intrude(self, reason: str, source: Source) -> None:
        self.has_missed_reads = True

    def fix(self, array: np.ndarray) -> None:
        if id(array) not in self.ndarrays:
            self.ndarrays[id(array)] = array
            self._inputs.check_unused(array)

    def substitute(self, array: Any) -> Any:
        if self.reads.knows(array) and type(array) is np.ndarray:
            self.fix(array)
        return array


def _global_generators() -> bytes:
    """The state of `np.random` and `random`, from which a library may draw under any name."""
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


class Recording(Transcript):
    """
    Attributes:
        steps: The guard. That of a call that was refused ends where it was.
        ndarrays: The steps that find ndarrays.
        changed_at: A line to name, should the call turn out to change its state every time.
        writes: The number of each input that was written to, and the register of its new value.
        made, template: The new arrays, and in terms of them the result and each rebound place with its member.
        as_numpy: For the result and each such place, whether its new arrays become NumPy's. None if a replay has
            nothing to restore.
        signatures, passed: Of the registers that `writes` and `made` name, the results and the given ones.
        conflict: Why an `afresh` function would see something else in a replay. It may pass once the state settles.
        pins: By step, the lenses of each view whose start matters, since its base is written to or shown.
    """

    def __init__(self) -> None:
        super().__init__([])
        self._watcher = Inputs(self)
        self.steps: list[Step] = self._watcher.reads.steps
        self.inputs: list[Input] = self._watcher.inputs
        self.calls: list[Call] = []
        self.signatures: dict[int, Signature] = {}
        self.passed: list[int] = []
        self.conflict: Refusal | None = None
        self.as_numpy: list[bool] | None = None

    def refuse(self, reason: str, source: Source | None = None) -> None:
        if self.refusal is None:
            self.steps = self.steps.copy()
            source = source or _program_line()
        super().refuse(reason, source)

    def note_read(self, value: Value) -> None:
        if self.varies(value) and not self._watcher.fixes(value):
            super().note_read(value)

    def take(self, given: Given) -> Any:
        """Make the call, once. Afterwards the recording is complete and keeps nothing of it, or has a `refusal`."""
        self._generators = _global_generators()
        tapes = [(level.tape, len(level.tape)) for level in levels.active()]
        results = []

        def described() -> None:
            results.append(frontend.within(lambda: self._watched(given), frontend.Settling.NUMBERS))
            self._note_draws()
            try:
                if self.refusal is None:
                    self._describe(results[0])
            except Refusal as refusal:
                self.refusal = refusal.with_traceback(None)

        try:
            self.listen(described)
            if any(type(x) is Segment or type(x) is tape.Opaque for entries, old in tapes for x in entries[old:]):
                reason = "has a custom rule or a checkpoint for a transform outside it. Put jit around that transform"
                self.refusal = self.refusal or Refusal(reason)
        finally:
            self._watcher.border.write_back()
            result = self._restored(results.pop() if results else None)
            self.changed_at = self._watcher.reads.changed_at()
            del self._watcher, self._generators
        return result

    def _watched(self, given: Given) -> Any:
        watcher = self._watcher

        def call() -> Any:
            watcher.begin(given)
            arguments, keywords, function, *interceptors = given
            watcher.expose(interceptors, Reader.ENGINE)
            return watcher.callee(frontend.inside, watcher.seen(None, function))(*arguments, **keywords)

        result = frontend.resolved(intruders.watched(watcher, call))
        watcher.conclude()
        return result

    def _note_draws(self) -> None:
        if _global_generators() != self._generators:
            self.refusal = self.refusal or Refusal(purity.DRAWING)

    def _is_all_numpy(self) -> bool:
        """Whether the call has met no `Array` from outside, and has computed with some only because it was recorded."""
        watcher = self._watcher
        is_capturing = any(type(x) is np.ndarray for x in watcher.reads.found[watcher.arguments :])
        is_plain = all(each.is_ndarray for each in self.inputs)
        return is_plain and (is_capturing or (bool(self.inputs) and self.refusal is not None))

    def _restored(self, result: Any) -> Any:
        """Take the stand-ins out of the program's state. What held NumPy's arrays goes on doing so."""
        reads, is_all_numpy = self._watcher.reads, self._is_all_numpy()
        if not self._watcher.border.originals:
            return result
        restorer = Restorer(self._watcher.border, reads.positions)
        changes = [(place, is_all_numpy or _holds_ndarray(before)) for place, before in reads.changes()]
        try:
            for place, as_numpy in changes:
                restorer.restore(place, as_numpy)
            for container in reads.containers.values():
                places = places_in(container) if type(container) is not tuple else []
                as_numpy = is_all_numpy or any(type(place.get()) is np.ndarray for place in places)
                for place in places:
                    restorer.restore(place, as_numpy and not reads.has_read(place))
            result = restorer.restored(result, is_all_numpy)
        except RecursionError:
            self.refusal = self.refusal or Refusal("hands on containers that are nested too deeply to follow")
        if restorer.has_changed:
            self.as_numpy = [is_all_numpy, *[as_numpy for _, as_numpy in changes]]
        return result

    def _describe(self, result: Any) -> None:
        watcher = self._watcher
        reads, inputs = watcher.reads, watcher.arrays
        rebound = [(place, place.get()) for place, _ in reads.changes()]
        if reads.has_new_keys() or any(member is MISSING for _, member in rebound):
            self.conflict = Refusal(CHANGES_STATE)
            return
        self.template, made = template_of((result, *rebound), reads, watcher.border)
        self._weigh(len(self.template.content))
        self.is_tracked = watcher.is_tracked
        self.ndarrays = [n for n in reads.positions.values() if type(reads.found[n]) is np.ndarray]
        self.writes = [
            (number, self._output(array._value))
            for number, (array, old) in enumerate(zip(inputs, watcher.values))
            if type(array) is not View and array._value is not old
        ]
        # A view stays one only if something else can see its base.
        sharers = Counter(id(array._base) for array in (*inputs, *made))
        views = [array for array in made if type(array) is View and sharers[id(array._base)] > 1]
        arrays = {id(array): array for array in (*inputs, *made, *(view._base for view in views))}
        numbers = dict(zip(arrays, range(len(arrays))))
        shown = {id(view._base) for view in views}
        self.made = [
            _new_view(array, numbers[id(array._base)])
            if array._lenses and id(array._base) in shown
            else self._cell(array)
            for array in list(arrays.values())[len(inputs) :]
        ]
        shown.update(id(inputs[number]) for number, _ in self.writes)
        self.pins = {
            each.position: x._lenses for each, x in zip(self.inputs, inputs) if x._lenses and id(x._base) in shown
        }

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
        recorder, watcher = THREAD.recorder, self._watcher
        recorder.close()
        try:
            template, made = template_of((function, arguments, keywords), watcher.reads, watcher.border)
            if made or trees.has_array([*arguments, *keywords.values()]):
                raise Refusal(_ARRAY_AFRESH)
        except Refusal as refusal:
            watcher.refuse(refusal.reason)
            return function(*arguments, **keywords)
        self._note_draws()
        aside, listener, changed = _Aside(watcher), Transcript([]), watcher.reads.differences()

        def call() -> Any:
            aside.begin((arguments, keywords, function))
            return function(*arguments, **keywords)

        try:
            leaves, structure = trees.flatten(listener.listen(intruders.watched, aside, call))
        finally:
            recorder.transcript = None if self.refusal else self
        self._generators = _global_generators()
        self._check_apart(aside, changed)
        if listener.has_stranger:
            watcher.refuse(_ARRAY_AFRESH)
        values = [borrowing.copied(np.asarray(leaf)) for leaf in leaves]
        signatures = [value.signature for value in values]
        steps = 0 if aside.has_missed_reads or watcher.reads.has_read_ahead(aside.reads) else len(self.steps)
        self.calls.append(Call(template, len(self.given), structure, signatures, len(self.checks), steps))
        self.add_inputs(values)
        return structure.unflatten(map(wrap, values))

    def _check_apart(self, aside: _Aside, changed: set[Any]) -> None:
        """`changed` names the places that the call had changed when it called a function marked with `afresh`."""
        reads = self._watcher.reads
        is_seen = changed if aside.has_missed_reads else changed & aside.reads.names()
        if is_seen or reads.differences() - changed:
            self.conflict = self.conflict or Refusal(_STATE_AFRESH if is_seen else _READ_BEFORE_AFRESH, user_line())
        reads.guard_overwritten(None if aside.has_missed_reads else aside.reads.names())
        for array in aside.ndarrays.values():
            self._watcher.check_unchanged(array)


def _program_line() -> Source | None:
    """The innermost line that is watched and not a layer's. Below it may lie frames of SciPy's."""
    for frame, line in traceback.walk_stack(user_frame()):
        if is_watched(frame.f_code) and package_of(frame.f_globals.get("__name__")) != "undertow":
            return Source(frame.f_code.co_filename, line)
    return None


def _holds_ndarray(thing: Any) -> bool:
    return any(type(leaf) is np.ndarray for leaf in contents.leaves(thing))


def _new_view(view: Array, base: int) -> NewView:
    if any(type(number) is Value for _, numbers in view._lenses for number in numbers):
        raise Refusal("returns a view at a computed index. Return a .copy() of it")
    return NewView(base, view._lenses, view._value.signature)
