"""The watcher of a recording. Each array from outside becomes an input when the call first meets it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays.array import Array, View
from undertow.dtypes import is_number
from undertow.frontend import contents
from undertow.frontend.kinds import ARRAY_TYPES
from undertow.ir import Source
from undertow.primitives.elementwise import identity
from undertow.recording import borrowing
from undertow.recording.buffers import shadowed
from undertow.recording.recorder import THREAD, live_levels, peek, record1
from undertow.recording.transcripts import Transcript
from undertow.runtime.values import Value
from undertow.transforms.jit import guards
from undertow.transforms.jit.border import Border, overlaps
from undertow.transforms.jit.callees import CallWatcher

MAX_FIXED_BYTES = 1 << 20

_TOO_MUCH_FIXED = (
    f"depends on over {MAX_FIXED_BYTES >> 20} MB of captured data in a way that cannot be recorded: by an if, a mask, "
    "a function with no rule, or inside an object of a library's. Do that part outside"
)
WRITES_SHARED = "writes to an ndarray that overlaps another, or that a library's object or a model holds. Use a copy"
_SHARED_AFRESH = "uses an ndarray before a function marked with afresh that uses it too. Call that function first"


class Input(NamedTuple):
    """The step of the guard that finds an `Array` or an ndarray, and the place of its value among the given ones."""

    position: int
    slot: int
    is_ndarray: bool


class Inputs(CallWatcher):
    """
    Attributes:
        arrays: For each of `inputs`, the `Array` or the stand-in.
        values: The value of each, as the call found it.
        is_tracked: A transform outside is differentiating one of the inputs.
    """

    def __init__(self, transcript: Transcript) -> None:
        super().__init__(self._add_array)
        self.inputs: list[Input] = []
        self.arrays: list[Array] = []
        self.values: list[Value] = []
        self.border = Border()
        self.is_tracked = False
        self._transcript = transcript
        self._firsts: dict[int, Value] = {}
        self._captured: dict[int, np.ndarray] = {}  # by register
        self._fixed: dict[int, tuple[np.ndarray, guards.Contents]] = {}
        self._handed_over: dict[int, np.ndarray] = {}
        self._written: dict[int, np.ndarray] = {}
        self._operands: set[int] = set()  # the ids of the ndarrays whose stand-ins may have been copied
        self._fixed_bytes = 0
        self._visited: set[int] = set()

    def refuse(self, reason: str, source: Source | None = None) -> None:
        self._transcript.refuse(reason, source)
        self._dissolve_if_refused()

    def intrude(self, reason: str, source: Source) -> None:
        """This may come in the middle of an operation on a stand-in, so those end only at the next event."""
        self._transcript.refuse(reason, source)
        self.ignores -= ARRAY_TYPES
        with suppress(RuntimeError):  # only a finaliser or a signal handler finds the recorder busy
            self.border.show()

    def _dissolve_if_refused(self) -> bool:
        """The transcript may refuse in the middle of an operation, where the stand-ins have to be left as they are."""
        if self._transcript.refusal is not None and not self.is_over:
            self.is_over = True
            self.ignores -= ARRAY_TYPES
            self.border.dissolve()
        return self.is_over

    def _unheard(self, function: Callable[[], Value]) -> Value:
        """Compute a value outside the transcript, to which it is then an input."""
        recorder = THREAD.recorder
        recorder.close()
        listening, recorder.transcript = recorder.transcript, None
        try:
            value = function()
            recorder.close()
            return value
        finally:
            recorder.transcript = listening

    def _add(self, array: Array, value: Value, position: int, is_ndarray: bool) -> None:
        self.inputs.append(Input(position, len(self._transcript.given), is_ndarray))
        self.arrays.append(array)
        self.values.append(value)
        self._firsts[id(array)] = value
        self.is_tracked |= bool(value.signature.levels and live_levels(value))

    def _add_array(self, array: Array, position: int) -> None:
        transcript = self._transcript
        if transcript.refusal is not None:
            self._add(array, array._base._value, position, False)
            return
        if type(array) is View:
            if array._base._value is not self._firsts.get(id(array._base)):
                # The call has written to the base, and will derive the view from what it wrote.
                self._add(array, array._base._value, position, False)
                transcript.given.append(None)
                return
            value = self._unheard(lambda: array._value)
            if transcript.has_met(value):
                value = array._derived = self._unheard(lambda: record1(identity, value))
        elif transcript.has_computed(value := array._value):
            transcript.refuse("keeps an Array where it cannot be watched. Store it in a variable, item or attribute")
        elif transcript.has_met(value):  # copies share a value until one is written to, but in another call may differ
            value = array._value = self._unheard(lambda: record1(identity, value))
        self._add(array, value, position, False)
        transcript.add_inputs([value])

    # ndarrays

    def is_stand_in(self, thing: Any) -> bool:
        return issubclass(type(thing), Array) and id(thing._base) in self.border.originals

    def substitute(self, array: Any) -> Any:
        if self._dissolve_if_refused():
            return array if type(array) is np.ndarray else self.border.original(array)
        if type(array) is not np.ndarray or not self.reads.knows(array):
            return array
        if (stand_in := self.border.stand_ins.get(id(array))) is not None:
            return stand_in
        handed_over = self._handed_over
        if not is_number(array.dtype) or id(array) in handed_over or overlaps(array, handed_over.values()):
            self.fix(array)
        elif overlaps(array, self._written.values()):
            self.refuse(WRITES_SHARED)
        else:
            return self._stand_in_for(array)
        return array

    def _stand_in_for(self, array: np.ndarray) -> Array:
        transcript, position = self._transcript, self.reads.positions[id(array)]
        if (shadow := shadowed(array)) is array:
            value = borrowing.copied(array)
        else:
            value = self._unheard(lambda: record1(identity, shadow._value))
        stand_in = self.border.add(array, value)
        if position >= self.arguments and shadow is array:
            self._captured[~len(transcript.given)] = array
        self._add(stand_in, value, position, True)
        transcript.add_inputs([value])
        return stand_in

    def fix(self, array: np.ndarray) -> None:
        if self._dissolve_if_refused() or id(array) in self._handed_over:
            return
        self._handed_over[id(array)] = array
        if id(array) in self._written or overlaps(array, self._written.values()) or shadowed(array) is not array:
            self.refuse(WRITES_SHARED)
        elif not self._compare_contents(array):
            self.refuse(_TOO_MUCH_FIXED)

    def _compare_contents(self, array: np.ndarray) -> bool:
        if id(array) not in self._fixed:
            self._fixed_bytes += array.nbytes
            if self._fixed_bytes > MAX_FIXED_BYTES:
                return False
            self._fixed[id(array)] = array, guards.Contents(array)
            self.reads.require(*self._fixed[id(array)])
            self._transcript.weight += array.nbytes
        return True

    def fixes(self, value: Value) -> bool:
        """Whether a value that is being read comes from captured ndarrays alone. Their contents are then guarded."""
        registers = self._transcript.inputs_behind(value, self._visited)
        if not all(register in self._captured for register in registers):
            return False
        if not all(self._compare_contents(self._captured[register]) for register in registers):
            self._transcript.refuse(_TOO_MUCH_FIXED)
        return True

    def note_writes(self, things: Any) -> None:
        if not self.border.originals:
            return
        for array in contents.arrays_in(things):
            original = self.border.originals.get(id(array._base))
            self._operands.add(id(original))
            if original is not None and id(original) not in self._written and self.border.is_written(array._base):
                self._written[id(original)] = original
                others = [*self.border.originals.values(), *self._handed_over.values()]
                if id(original) in self._handed_over or overlaps(original, others) or not original.flags.writeable:
                    self.refuse(WRITES_SHARED)

    def conclude(self) -> None:
        """Call this before the transform's shadows end."""
        self.note_writes(list(self.border.stand_ins.values()))
        if not all(is_same(array) for array, is_same in self._fixed.values()):
            self.refuse(WRITES_SHARED)

    def stand_ins_over(self, array: np.ndarray) -> list[int]:
        """The numbers of the inputs that share memory with an ndarray."""
        originals = [self.border.originals.get(id(each)) for each in self.arrays]
        return [n for n, x in enumerate(originals) if x is not None and np.shares_memory(x, array)]

    def check_unused(self, array: np.ndarray) -> None:
        """An `afresh` function is about to use an ndarray. A replay calls that first, and reads the ndarray after."""
        for number in self.stand_ins_over(array):
            register = ~self.inputs[number].slot
            is_used = any(register in line.inputs for line in self._transcript.lines)
            is_used |= id(self.border.originals[id(self.arrays[number])]) in self._operands
            if is_used or self.border.is_written(self.arrays[number]):
                self.refuse(_SHARED_AFRESH)

    def check_unchanged(self, array: np.ndarray) -> None:
        for number in self.stand_ins_over(array):
            if peek(self.values[number]).tobytes() != self.border.originals[id(self.arrays[number])].tobytes():
                self.refuse(_SHARED_AFRESH)
