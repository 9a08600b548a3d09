"""Lists that a loop changes.

Such a `Roster` is a header in the heap, which says where its items are. Each item is the parts of one form, as in
`control`. When there is no more room they move to twice as much. Of a list of the program's, only the last items are
brought in, as many as the loop reads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from undertow.arrays.array import as_array
from undertow.frontend import contents as nests
from undertow.frontend.loops import arrays, columns, control, indexing, scalars
from undertow.frontend.loops.context import MAX_UNROLLED, Context
from undertow.frontend.loops.guards import number_in
from undertow.frontend.loops.values import (
    UNBOUND,
    Again,
    Contents,
    Items,
    NotTaken,
    Outside,
    Roster,
    Scalar,
    Series,
    Tensor,
    Unusable,
    Value,
)
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, FLOAT, HEAP_IS_FULL, INT, constant_in

# A header: the cell of the first item, the number of items, how many there is room for, and how many come before them
# that were not brought in.
START, COUNT, ROOM, HIDDEN, HEADER = range(5)
_FIRST_ROOM, _MAX_ITEMS = 8, 1 << 36


def width_of(contents: Contents) -> int:
    form = contents.root.form
    return 0 if form is None else len(control.dtypes_of(form))


def _read(t: Context, roster: Roster, cell: int) -> Var:
    return t.build.load(roster.contents.root.memory, t.build.apply(e.add, roster.header, cell), INT)


def _write(t: Context, roster: Roster, cell: int, value: Var) -> None:
    t.build.store(roster.contents.root.memory, t.build.apply(e.add, roster.header, cell), value)


def _reserved(t: Context, cells: Var) -> Var:
    build = t.build
    build.check(
        build.apply(e.less_equal, cells, build.apply(e.subtract, build.get(t.bottom), build.get(t.peak))), HEAP_IS_FULL
    )
    build.put(t.bottom, start := build.apply(e.subtract, build.get(t.bottom), cells))
    return start


def empty(t: Context, contents: Contents, room: Var, header: Var | None = None) -> Roster:
    build = t.build
    build.check(build.apply(e.less, room, _MAX_ITEMS), "a list is too long")
    roster = Roster(contents, _reserved(t, build.constant(HEADER)) if header is None else header)
    start, zero = _reserved(t, build.apply(e.multiply, room, width_of(contents))), build.constant(0)
    for cell, value in (START, start), (COUNT, zero), (ROOM, room), (HIDDEN, zero):
        _write(t, roster, cell, value)
    return roster


def new(t: Context, contents: Contents, items: Sequence[Value]) -> Items | Roster:
    if not contents.is_changed:
        return Items(tuple(items), list, t.new_identity(), contents)
    roster = empty(t, contents, t.build.constant(len(items)))
    for item in items:
        append(t, roster, item, has_room=True)
    return roster


def changed(t: Context, value: Value) -> Roster:
    """A list that is about to be changed."""
    if isinstance(value, Roster):
        return value
    contents = t.contents_of(value) if isinstance(value, Outside) else getattr(value, "contents", None)
    if contents is None or contents.root.is_changed:
        raise NotTaken("a change to a list that is a slice, or an item of a long one")
    contents.root.is_changed = True
    raise Again


def _reach(roster: Roster, depth: float) -> None:
    if depth > (root := roster.contents.root).depth:
        root.depth = depth
        raise Again


def _cell(t: Context, roster: Roster, position: Var) -> Var:
    distance = t.build.apply(e.multiply, position, width_of(roster.contents))
    return t.build.apply(e.add, _read(t, roster, START), distance)


def _parts(t: Context, roster: Roster, given: Value) -> list[Var]:
    root, value = roster.contents.root, arrays.stored(t, given)
    form = control.form_of(value) if root.form is None else control.joined(t, root.form, control.form_of(value))
    if isinstance(form, Unusable):
        raise NotTaken("a list whose items differ in type or rank")
    is_new, root.form = control.differs(form, root.form), form
    if is_new:
        raise Again
    t.kept_arrays += control.holds_new_array(form)
    return control.parts_of(t, value, form)


def _put(t: Context, roster: Roster, position: Var, parts: Sequence[Var]) -> None:
    cell = _cell(t, roster, position)
    for offset, part in enumerate(parts):
        t.build.store(roster.contents.root.memory, t.build.apply(e.add, cell, offset), part)


def _loaded(t: Context, roster: Roster, cell: Var) -> list[Var]:
    root = roster.contents.root
    if root.form is None:
        raise NotTaken("a list that is read and never has an item")
    dtypes = control.dtypes_of(root.form)
    return [t.build.load(root.memory, t.build.apply(e.add, cell, n), dtype) for n, dtype in enumerate(dtypes)]


def _get(t: Context, roster: Roster, position: Var) -> Value:
    parts = _loaded(t, roster, _cell(t, roster, position))
    return control.assembled(roster.contents.root.form, iter(parts))


def append(t: Context, roster: Roster, value: Value, has_room: bool = False) -> None:
    build, parts, count = t.build, _parts(t, roster, value), _read(t, roster, COUNT)
    if not has_room:
        with build.when(build.apply(e.equal, count, _read(t, roster, ROOM))):
            old, room = _read(t, roster, START), build.apply(e.maximum, build.apply(e.multiply, count, 2), _FIRST_ROOM)
            _write(t, roster, START, _reserved(t, build.apply(e.multiply, room, len(parts))))
            _write(t, roster, ROOM, room)
            with build.loop(count, is_polled=True) as position:
                cell = build.apply(e.add, old, build.apply(e.multiply, position, len(parts)))
                _put(t, roster, position, _loaded(t, roster, cell))
    _put(t, roster, count, parts)
    _write(t, roster, COUNT, build.apply(e.add, count, 1))


def length(t: Context, roster: Roster) -> Var:
    return t.build.apply(e.add, _read(t, roster, HIDDEN), _read(t, roster, COUNT))


def _position(t: Context, roster: Roster, index: Value) -> Var:
    var = scalars.index_in(t, index).var
    known = constant_in(var)
    _reach(roster, -int(known) if known is not None and -MAX_UNROLLED <= int(known) < 0 else math.inf)
    return indexing.position_in(t, var, _read(t, roster, COUNT))


def item(t: Context, roster: Roster, index: Value) -> Value:
    return _get(t, roster, _position(t, roster, index))


def store(t: Context, roster: Roster, index: Value, value: Value) -> None:
    roster.contents.root.is_rewritten = True
    _put(t, roster, _position(t, roster, index), _parts(t, roster, value))


def pop(t: Context, roster: Roster, index: Value | None = None) -> Value:
    build, roster.contents.root.is_rewritten = t.build, True
    _reach(roster, math.inf)
    position = _position(t, roster, t.integer(-1) if index is None else index)
    found, last = _get(t, roster, position), build.apply(e.subtract, _read(t, roster, COUNT), 1)
    with build.loop(build.apply(e.subtract, last, position), is_polled=True) as step:
        target = build.apply(e.add, position, step)
        _put(t, roster, target, _loaded(t, roster, _cell(t, roster, build.apply(e.add, target, 1))))
    _write(t, roster, COUNT, last)
    return found


def series(t: Context, roster: Roster) -> Series:
    _reach(roster, math.inf)
    count = _read(t, roster, COUNT)

    def check() -> None:
        is_same = t.build.apply(e.equal, count, _read(t, roster, COUNT))
        t.build.check(is_same, "a list changes its length while a loop goes through it")

    def at(position: Var) -> Value:
        check()
        return _get(t, roster, position)

    return Series(count, at, is_reusable=True, checks=(check,))


def extend(t: Context, roster: Roster, each: Series, has_room: bool = False) -> None:
    def turn(position: Var) -> None:
        append(t, roster, each.at(position), has_room)

    control.each_turn(t, (extend, roster.contents.root), each, turn)


# The program's own


def _values_in(items: list[Any]) -> Any:
    return (
        as_array([x * 1.0 if type(x) is int else x for x in items])
        if nests.is_traced(items)
        else np.array(nests.plain(items), float)
    )


def _kinds_in(items: list[Any]) -> np.ndarray:
    """For each number, whether it is NumPy's and whether it is a float."""
    kinds: list[Any] = list(map(number_in, items))
    if not all(kind is not None and kind[0] in (INT, FLOAT) for kind in set(kinds)):
        raise TypeError
    return np.array([2 * is_numpy + (dtype == FLOAT) for dtype, is_numpy in kinds], INT)


def mixed_numbers(t: Context, place: int) -> Series | None:
    """The items of an outside sequence, if they are integers and floats."""
    inputs, build = t.inputs, t.build
    kinds = inputs.at(inputs.column(place, None, columns.itself), _kinds_in, _kinds_in)
    if not isinstance(kinds, Tensor):
        return None
    values: Any = inputs.at(place, _values_in, _values_in)

    def at(position: Var) -> Scalar:
        kind = arrays.element(t, kinds, [position])
        is_numpy, is_float = (build.cast(build.apply(e.bitwise_and, kind, bit), BOOL) for bit in (2, 1))
        return Scalar(arrays.element(t, values, [position]), is_numpy, is_float)

    return Series(kinds.shape[0], at, is_reusable=True)


def _all_items(t: Context, place: int) -> Series:
    inputs = t.inputs
    if (numbers := mixed_numbers(t, place)) is not None:
        return numbers
    if len(inputs.things[place]) > MAX_UNROLLED or inputs.is_general:
        return columns.series(t, Outside(place))
    items = (inputs.at(place, n, itemgetter(n)) for n in range(inputs.length(Outside(place))))
    return control.unrolled(t, list(map(t.bound, items)))


def brought_in(t: Context, place: int) -> None:
    """Fill the roster of an outside list."""
    roster, build, inputs = t.rosters[place], t.build, t.inputs
    depth, whole = roster.contents.root.depth, inputs.at(place, len, len).var  # type: ignore[union-attr]
    if depth == math.inf and inputs.fact(place, bool):
        each = _all_items(t, place)
    else:
        last = [inputs.at(place, -n, itemgetter(-n)) for n in range(0 if depth == math.inf else int(depth), 0, -1)]
        each = control.unrolled(t, [t.bound(x) for x in last if x is not UNBOUND])
    empty(t, roster.contents, each.count, roster.header)
    extend(t, roster, each, has_room=True)
    _write(t, roster, HIDDEN, build.apply(e.subtract, whole, each.count))
