"""Running a translated loop, and giving the program what it has changed.

Nothing is changed until the run has passed its checks and every result is known to be one that can be given back.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from undertow.arrays import bases, cells, placing, shadows
from undertow.arrays.array import Array, as_array, cell, wrap
from undertow.frontend import escapes
from undertow.frontend.classes import MISSING
from undertow.frontend.loops import lists
from undertow.frontend.loops.context import Member
from undertow.frontend.loops.control import ArrayForm, Form, ItemsForm, MaybeForm, NumberForm, RosterForm, dtypes_of
from undertow.frontend.loops.guards import Binding, Guards, Placed, is_live
from undertow.frontend.loops.inputs import c_strides
from undertow.frontend.loops.values import Contents, Known
from undertow.ir import DType, Source
from undertow.primitives.traits import KINKED, ROOT, ROUGH
from undertow.recording import borrowing, levels, loans
from undertow.recording.recorder import THREAD, read
from undertow.regions import generators, taping
from undertow.regions.running import Layout, Region, Run, Segment
from undertow.regions.statements import (
    COMPLEX,
    ENDLESS,
    FLOAT,
    INT,
    IS_STRICT,
    LIMIT,
    TURN,
    Failure,
    Memory,
    Reason,
    width_of,
)
from undertow.runtime.values import Value

Later = Callable[[], Any]

_FEW = 4
MIN_CELLS_APART = 1 << 15  # a smaller array is quicker to copy into the heap


class Export(NamedTuple):
    """A variable or a member that the loop assigns. Its parts are in the cells from `cell` on.

    Attributes:
        is_carried: Only a later turn would read it.
    """

    key: Any
    form: Form
    cell: int
    memories: list[Memory]
    is_carried: bool


@dataclass
class Translation:
    """
    Attributes:
        rosters: By its header, the place and the contents of each outside list that it changes.
        active: The memories that may hold values with a gradient.
        ends: The cell in which the run leaves how far its arrays reach, and the next has the same for its lists.
        order: How often it can be differentiated.
    """

    guards: Guards
    region: Region
    exports: list[Export]
    rosters: dict[int, tuple[int, Contents]]
    active: set[Any]
    ends: int
    order: float
    can_pause: bool

    def executed(self, binding: Binding, limit: int = ENDLESS) -> Execution:
        return Execution(self, binding, limit)


def _refuse(why: str) -> Failure:
    return Failure(Reason(why))


def _once(later: Later) -> Later:
    made: list[Any] = []

    def first() -> Any:
        if not made:
            made.append(later())
        return made[0]

    return first


class _Buffer:
    """An array that has cells of its own in the heap: an input, or one that the run has made.

    Attributes:
        whole: The `Array` or ndarray that has those elements, once there is one.
        members: For an input, the program's objects on it, by their offset, shape and strides.
    """

    def __init__(self, segment: Segment, memory: Memory, whole: Any = None) -> None:
        self.segment, self.memory, self.whole = segment, memory, whole
        self.members: dict[tuple[Any, ...], Any] = {}

    def view(self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        whole, offset = self.whole, (offset - self.segment.start) // width_of(self.segment.dtype)
        if (known := self.members.get((offset, shape, strides))) is not None:
            return known
        if (offset, shape, strides) == (0, whole.shape, c_strides(shape)):
            return whole
        dense = np.empty(whole.shape, whole.dtype) if isinstance(whole, Array) else whole
        flat = dense.reshape(-1)[offset if math.prod(shape) else 0 :]
        view = as_strided(flat, shape, [stride * dense.itemsize for stride in strides])
        return placing.in_array(whole, dense, view) if isinstance(whole, Array) else view


class Execution:
    """One run of a translation. Making it raises `Failure` if Python has to run the loop after all."""

    def __init__(self, translation: Translation, binding: Binding, limit: int) -> None:
        self._translation, self._binding, binding.integers[LIMIT] = translation, binding, limit
        self._used = len(binding.integers)
        self._buffers: dict[int, _Buffer] = {}
        self._lowest = 0  # the segments that lie apart have cells below the heap's, which are never reached
        self._start: list[tuple[Segment, np.ndarray | Value]] = []
        self._sources: list[tuple[Segment, Value]] = []
        self._wanted: list[Segment] = []
        self._results: Sequence[Value] = ()
        self._place_inputs()
        self._check_sources()
        active = [x.segment for x in self._buffers.values() if x.segment.apart and x.memory in translation.active]
        firsts = [(cell, generators.copied(own)) for cell, own in binding.generators]
        self._layout = Layout(self._used, active, firsts)
        self._run = Run(translation.region, [*self._start, *self._sources], self._layout)
        self._integers, self._floats = self._run.heap.integers, self._run.heap.floats
        self._top, self._bottom = self._integers[translation.ends : translation.ends + 2].tolist()
        self._made: list[tuple[_Buffer, Later]] = []
        self._stores = [(x, self._array(x.segment, x.memory)) for x in self._buffers.values() if x.memory.is_mutated]
        self.turns = self._integers.item(TURN) + 1
        self._objects: dict[int, Any] = {}
        self._new_lists: dict[int, Later] = {}
        self._assignments = [
            (x.key, self._later(x.form, iter(range(x.cell, self._used)), iter(x.memories)))
            for x in translation.exports
            if limit != ENDLESS or not x.is_carried
        ]
        self._lists = [self._changes(header, *each) for header, each in translation.rosters.items()]

    # Inputs

    def _place_inputs(self) -> None:
        binding = self._binding
        shared: dict[int, _Buffer] = {}
        self._start.append((Segment(0, binding.integers.shape, INT), binding.integers))
        self._sources += [(Segment(at, (), number.dtype), number._value) for at, number in binding.numbers]
        holders: defaultdict[Memory, set[int]] = defaultdict(set)
        for expected, found in binding.arrays:
            holders[expected.memory.root].add(found.key if expected.is_stored_into else expected.cell)
        for expected, found in binding.arrays:
            memory, shape = expected.memory.root, found.array.shape
            is_alone = len(holders[memory]) == 1
            if expected.is_stored_into:
                offset, strides = self._geometry(found)
                if (buffer := shared.get(found.key)) is None:
                    buffer = shared[found.key] = self._place(found.whole, memory, is_alone)
            else:
                offset, strides, buffer = 0, c_strides(shape), self._place(found.array, memory, is_alone)
            buffer.members[offset, shape, strides] = found.thing
            start = buffer.segment.start
            parts = start + offset * width_of(expected.dtype), start, buffer.segment.cells, *shape, *strides
            binding.integers[expected.cell : expected.cell + len(parts)] = parts

    def _geometry(self, found: Placed) -> tuple[int, tuple[int, ...]]:
        geometry = (0, c_strides(found.array.shape)) if found.is_whole else found.geometry()
        is_plain = isinstance(found.thing, np.ndarray)
        if geometry is None or (is_plain and not found.thing.flags.writeable):
            raise _refuse("it may store into an array that is read-only, or whose memory is not one block")
        return geometry

    def _place(self, array: Any, memory: Memory, is_alone: bool) -> _Buffer:
        """It `is_alone` if no other input has the same memory."""
        segment = Segment(self._used, array.shape, array.dtype)
        room = segment.cells + 1  # so that no two begin at one cell
        if is_alone and room > MIN_CELLS_APART and memory.displacement is not None:
            self._lowest -= room
            segment = segment._replace(start=self._lowest, apart=memory)
        else:
            self._used += room
        if is_live(array):
            self._sources.append((segment, array._value))
        elif isinstance(array, Array):
            self._start.append((segment, array._value))
        else:
            self._start.append((segment, borrowing.borrow(array) if segment.apart and not memory.is_mutated else array))
        self._buffers[segment.start] = buffer = _Buffer(segment, memory, array)
        return buffer

    def _check_sources(self) -> None:
        """See `regions.analysis`. A value may also have come from an awkward point."""
        depth = len(levels.active())
        self._binding.integers[IS_STRICT] = depth > 1
        if depth > self._translation.order and self._sources:
            raise _refuse("a derivative of this order has no machine code")
        for _, value in self._sources:
            traits = value.signature.traits
            if traits & ROUGH and not (np.isfinite(data := read(value)).all() and (data.all() or not traits & ROOT)):
                raise _refuse("an input has no finite slope")
            if traits & KINKED and depth > 1:
                raise _refuse("an input may lie on a kink, where the recorder follows both sides")

    # Results. Each is first made into a function, which gives it once the run has been taped.

    def _is_active(self, memory: Memory, dtype: DType) -> bool:
        return dtype.kind in "fc" and bool(self._sources) and memory.root in self._translation.active

    def _value(self, segment: Segment) -> Later:
        self._wanted.append(segment)
        position = len(self._wanted) - 1
        return lambda: self._results[position]

    def _array(self, segment: Segment, memory: Memory) -> Later:
        """It gives a `Value` if there is a gradient, and otherwise an ndarray."""
        return self._value(segment) if self._is_active(memory, segment.dtype) else partial(self._run.read, segment)

    def _later(self, form: Any, at: Iterator[int], memories: Iterator[Memory]) -> Later:
        if isinstance(form, NumberForm):
            places, own = zip(*((next(at), next(memories)) for _ in range(width_of(form.dtype) + 2)))
            is_active = any(self._is_active(memory, form.dtype) for memory in own[:-2])
            return self._number(form.dtype, places[0], is_active, *map(self._integers.item, places[-2:]))
        if isinstance(form, ArrayForm):
            parts = [self._integers.item(next(at)) for _ in zip(range(3 + 2 * form.rank), memories)]
            offset, origin, extent, *axes = parts
            return self._view(form, offset, origin, extent, tuple(axes[: form.rank]), tuple(axes[form.rank :]))
        if isinstance(form, ItemsForm):
            identity = self._integers.item(next(at)) if form.has_identity and next(memories) else 0
            if identity < 0:
                list(zip(dtypes_of(form)[1:], at, memories))
                return lambda: self._binding.things[-identity]
            items = [self._later(each, at, memories) for each in form.forms]
            return lambda: self._object(form, identity, [item() for item in items])
        if isinstance(form, RosterForm):
            next(memories)
            return self._roster(self._integers.item(next(at)), form.contents.root)
        if isinstance(form, MaybeForm):
            next(memories)
            if self._integers[next(at)]:
                return self._later(form.form, at, memories)
            list(zip(dtypes_of(form.form), at, memories))
            return lambda: None if form.or_none else MISSING
        return lambda: form.thing if isinstance(form, Known) else self._binding.things[form.place]

    def _number(self, dtype: DType, place: int, is_active: bool, is_numpy: int, is_float: int) -> Later:
        if dtype == COMPLEX and not is_float:
            raise _refuse("a variable that is complex in some turns ends as a real number")
        if is_float and is_active:
            value = self._value(Segment(place, (), dtype))
            return lambda: (wrap if is_numpy else cells.number)(value())
        number = (self._floats if dtype.kind in "fc" else self._integers).item(place)
        number = complex(number, self._floats.item(place + 1)) if dtype == COMPLEX else number
        found: Any = (INT if dtype == FLOAT and not is_float else dtype).type(number)
        return lambda: found if is_numpy else found.item()

    def _view(
        self, form: ArrayForm, offset: int, origin: int, extent: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Later:
        if (buffer := self._buffers.get(origin)) is None:
            size = extent // width_of(form.dtype)
            is_whole = (offset, size, strides) == (origin, math.prod(shape), c_strides(shape))
            segment = Segment(origin, shape if is_whole else (size,), form.dtype)
            buffer = self._buffers[origin] = _Buffer(segment, form.memory)
            self._made.append((buffer, self._array(segment, form.memory)))
        if buffer.memory.root.is_gathered and buffer.whole is not None:
            raise _refuse("it keeps an array from a long list")
        if width_of(form.dtype) != width_of(buffer.segment.dtype):
            raise _refuse("it keeps a view of one part of a complex array")
        has_gaps = isinstance(buffer.whole, np.ndarray) and not buffer.whole.flags.c_contiguous
        if has_gaps and ((offset - origin) // width_of(form.dtype), shape, strides) not in buffer.members:
            raise _refuse("it keeps a view of an array that has gaps")
        return partial(buffer.view, offset, shape, strides)

    def _roster(self, header: int, contents: Contents) -> Later:
        if header in self._translation.rosters:
            return lambda: self._binding.things[self._translation.rosters[header][0]]
        if header not in self._new_lists:
            self._new_lists[header] = _once(self._items(header, contents, 0))
        return self._new_lists[header]

    def _object(self, form: ItemsForm, identity: int, items: Sequence[Any]) -> Any:
        if identity and identity not in self._objects:
            self._objects[identity] = _assembled(form, items)
        return self._objects[identity] if identity else _assembled(form, items)

    def _changes(self, header: int, place: int, contents: Contents) -> tuple[list[Any], int, Later]:
        """An outside list, the position from which it changes, and what gives its items from there on."""
        owner, hidden = self._binding.things[place], self._integers.item(header + lists.HIDDEN)
        first = hidden if contents.is_rewritten else len(owner)
        return owner, first, self._items(header, contents, first - hidden)

    def _items(self, header: int, contents: Contents, first: int) -> Later:
        start, count = (self._integers.item(header + cell) for cell in (lists.START, lists.COUNT))
        width = lists.width_of(contents)
        if first >= count:
            return list
        return self._column(contents.form, start + width * np.arange(first, count), contents.memory)

    def _column(self, form: Form, starts: np.ndarray, memory: Memory) -> Later:
        """A list of values of one form, whose parts begin at these cells. Numbers are given back all at once."""
        if form == NumberForm(FLOAT) and len(starts) > _FEW:
            return self._numbers(starts, memory)
        if isinstance(form, ItemsForm) and form.forms and (not form.has_identity or self._integers[starts].min() > 0):
            identities = self._integers[starts].tolist() if form.has_identity else itertools.repeat(0)
            offsets = np.cumsum([form.has_identity, *(len(dtypes_of(each)) for each in form.forms)])
            columns = [self._column(each, starts + offset, memory) for each, offset in zip(form.forms, offsets)]
            return lambda: list(map(partial(self._object, form), identities, zip(*(column() for column in columns))))
        own = [self._later(form, itertools.count(start), itertools.repeat(memory)) for start in starts.tolist()]
        return lambda: [item() for item in own]

    def _numbers(self, starts: np.ndarray, memory: Memory) -> Later:
        low, kinds = starts.item(0), 2 * self._integers[starts + 1] + self._integers[starts + 2]
        is_active = self._is_active(memory, FLOAT)
        whole = self._value(Segment(low, (starts.item(-1) + 1 - low,), FLOAT)) if is_active else None

        def of_kind(kind: int, at: np.ndarray) -> list[Any]:
            is_numpy, is_float = divmod(kind, 2)
            if whole is not None and is_float:
                return _elements(cell(whole())[at - low]._value, bool(is_numpy))
            numbers = self._floats[at].astype(FLOAT if is_float else INT)
            return list(numbers) if is_numpy else numbers.tolist()

        def items() -> list[Any]:
            present = np.bincount(kinds).nonzero()[0].tolist()
            if len(present) == 1:
                return of_kind(present[0], starts)
            remaining = {kind: iter(of_kind(kind, starts[kinds == kind])) for kind in present}
            return [next(remaining[kind]) for kind in kinds.tolist()]

        return items

    def commit(self, source: Source) -> dict[Any, Any]:
        """Change the program's arrays, lists and objects. Returns the new value of each variable."""
        self._tape(source)
        for (_, own), drawn in zip(self._binding.generators, self._run.generators):
            generators.catch_up(own, drawn)
        for buffer, contents in self._made:
            buffer.whole = cell(found) if isinstance(found := contents(), Value) else found
        for buffer, contents in self._stores:
            _overwrite(buffer.whole, contents())
        for owner, first, items in self._lists:
            owner[first:] = items()
            escapes.note(owner, first, owner[first:])
        variables = {}
        for key, later in self._assignments:
            if (value := later()) is MISSING:
                continue
            if not isinstance(key, Member):
                variables[key] = value
                continue
            owner = self._binding.things[key.place]
            setattr(owner, key.name, value) if key.is_attribute else owner.update({key.name: value})
            escapes.note(owner, key.name, value)
        vars(self).clear()  # its functions refer to it, and the cycle would keep the program's objects alive
        return variables

    def _tape(self, source: Source) -> None:
        if self._sources:
            cells.note_comparison()
        if not self._wanted:
            return
        run, mutated = self._run, {0, *(x.segment.start for x, _ in self._stores)}
        # The run still has what was not stored into, and the program is free to change its own.
        start = [
            (x, run.input(x) if x.start not in mutated else data if isinstance(data, Value) else data.copy())
            for x, data in self._start
        ]
        extents = [slice(max(self._top, self._used)), slice(self._bottom, run.length)]
        segments, operands = zip(*self._sources)
        layout = self._layout._replace(length=run.length, extents=extents)
        call = taping.Call(run.region, start, segments, self._wanted, layout, run.heap)
        self._results = taping.taped(call, operands, run, source)


def _assembled(form: ItemsForm, items: Sequence[Any]) -> Any:
    if form.names is None:
        return list(items) if form.kind is list else tuple.__new__(form.kind, items)
    if form.kind is dict:
        return dict(zip(form.names, items))
    made: Any = object.__new__(form.kind)
    for name, item in zip(form.names, items):
        object.__setattr__(made, name, item)
        escapes.note(made, name, item)
    return made


def _overwrite(whole: Any, new: Any) -> None:
    if isinstance(whole, Array):
        whole._write((), new if isinstance(new, Value) else borrowing.adopt(new))
    elif isinstance(new, Value):
        shadows.of(whole)._write((), new)
    else:
        loans.recall(whole)
        whole[...] = new


def _elements(vector: Value, is_numpy: bool) -> list[Array]:
    def pullback(cotangents: list[Value | None]) -> list[Value]:
        positions = [position for position, g in enumerate(cotangents) if g is not None]
        total = cell(bases.zeros(signature))
        total[np.array(positions)] = as_array([wrap(g) for g in cotangents if g is not None])
        return [total._value]

    signature = vector.signature
    values, elements = cells.unstacked(vector, is_numpy)
    THREAD.recorder.close()
    levels.tape_linear([vector], values, pullback)
    return elements
