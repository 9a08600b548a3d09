"""Going through ranges, arrays, tuples, lists and dicts, and getting and setting their items."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import attrgetter, itemgetter
from typing import Any

from undertow.frontend.loops import arrays, columns, control, indexing, lists, scalars, tables
from undertow.frontend.loops.context import MAX_UNROLLED, Context, Member
from undertow.frontend.loops.guards import is_sequence, names_of
from undertow.frontend.loops.turns import Combined
from undertow.frontend.loops.values import (
    NONE,
    Fields,
    Formula,
    Items,
    NotTaken,
    Outside,
    Record,
    Roster,
    Scalar,
    Series,
    Span,
    Tensor,
    Value,
    described,
)
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, INT, Slot, constant_in

_RANGE_BITS = 48


def is_list(t: Context, value: Value) -> bool:
    return isinstance(value, Roster) or list in (t.type_of(value), getattr(value, "kind", None))


def as_items(t: Context, value: Value) -> Items | None:
    """A short tuple or list, item by item."""
    found = t.taken_apart(value) if isinstance(value, Outside) and is_sequence(t.type_of(value)) else value
    return found if isinstance(found, Items) else None


def as_array(t: Context, each: Series) -> Tensor:
    """What `np.array` makes of a list of any length."""
    build = t.build
    build.check(build.apply(e.greater, each.count, 0), "an array is made of an empty list")
    first = arrays.operand(t, opened(t, each.at(build.constant(0))))
    tensor = arrays.allocate(t, (each.count, *arrays.shape_of(first)), first.dtype)
    is_wide = Slot(BOOL)
    build.put(is_wide, False)

    def turn(position: Var) -> None:
        entry = arrays.operand(t, opened(t, each.at(position)))
        for own, length in zip(arrays.shape_of(entry), tensor.shape[1:]):
            arrays.same_length(t, own, length)
        arrays.for_each(
            t, tensor.shape[1:], lambda at: arrays.put(t, tensor, at, arrays.at(t, entry, at[1:])), [position]
        )
        build.put(is_wide, build.apply(e.bitwise_or, build.get(is_wide), getattr(entry, "is_float", t.flag(True))))

    control.each_turn(t, tensor.memory, each, turn)
    if isinstance(first, Scalar) and scalars.is_doubtful(first):
        build.check(build.get(is_wide), "all the numbers of a list are integers")
    return tensor


def opened(t: Context, value: Value) -> Value:
    """A list or tuple as one of numbers, as an array or as items, at any depth. Anything else stays as it is."""
    if isinstance(value, Outside) and is_sequence(kind := t.type_of(value)):
        is_short = kind is not list and len(t.inputs.things[value.place]) <= MAX_UNROLLED
        value = (None if is_short else t.inputs.numbers(value)) or as_items(t, value) or value
    if isinstance(value, Roster) or is_sequence(t.type_of(value)):
        return as_array(t, series(t, value))
    return replace(value, items=tuple(opened(t, x) for x in value.items)) if isinstance(value, Items) else value


def of_range(t: Context, *given: Value) -> Series:
    bounds = [scalars.bounded(t, scalars.index_in(t, x, "a bound of range"), _RANGE_BITS).var for x in given]
    start, stop, step = (t.build.constant(0), *bounds, t.build.constant(1))[len(given) > 1 :][:3]

    def at(position: Var) -> Value:
        return t.integer(t.build.apply(e.add, start, t.build.apply(e.multiply, position, step)), _RANGE_BITS)

    return Series(indexing.count_of(t, start, stop, step), at, is_reusable=True)


def enumerated(t: Context, iterable: Value, start: Value | None = None) -> Series:
    inner = series(t, iterable)
    first = t.build.constant(0) if start is None else scalars.bounded(t, scalars.index_in(t, start), _RANGE_BITS).var

    def at(position: Var) -> Value:
        return Items((t.integer(t.build.apply(e.add, first, position), _RANGE_BITS + 1), inner.at(position)))

    return replace(inner, at=at, is_reusable=False)


def zipped(t: Context, *iterables: Value, strict: Value = NONE) -> Series:
    inner = [series(t, x) for x in iterables]
    counts = [x.count for x in inner if x.is_unrolled] or [x.count for x in inner]
    count = reduce(partial(t.build.apply, e.minimum), counts)
    for each in inner:
        relation = e.equal if t.known(strict, "strict") else e.greater_equal
        if relation is e.equal or any(x.is_unrolled for x in inner):
            t.build.check(t.build.apply(relation, each.count, count), "the sequences of a zip differ in length")
    is_unrolled, checks = any(x.is_unrolled for x in inner), tuple(check for x in inner for check in x.checks)
    return Series(count, lambda n: Items(tuple(x.at(n) for x in inner)), is_unrolled, checks=checks)


def backwards(t: Context, sequence: Value) -> Series:
    inner = series(t, sequence)
    if not inner.is_reusable:
        raise NotTaken("reversed of an iterator")
    last = t.build.apply(e.subtract, inner.count, 1)
    return replace(inner, at=lambda n: inner.at(t.build.apply(e.subtract, last, n)), is_reusable=False)


COMBINERS: dict[Any, Callable[..., Series]] = {enumerate: enumerated, zip: zipped, reversed: backwards}


def _attribute(t: Context, owner: Outside, name: str) -> Value:
    return t.inputs.at(owner.place, name, attrgetter(name))


def series(t: Context, value: Value) -> Series:
    if isinstance(value, Outside) and t.type_of(value) is range:
        start, stop, step = (_attribute(t, value, name) for name in ("start", "stop", "step"))
        is_usual = abs(t.inputs.things[value.place].step) == 1
        return of_range(t, start, stop, t.integer(t.known(step, "a step")) if is_usual else step)
    if isinstance(value, Outside) and t.type_of(value) is Combined:
        arguments: Any = as_items(t, _attribute(t, value, "arguments"))
        given = _attribute(t, value, "keywords")
        keywords = {name: _of_dict(t, given, name) for name in keys(t, given)}
        return COMBINERS[t.known(_attribute(t, value, "function"), "a function")](t, *arguments.items, **keywords)
    if isinstance(value, Outside) and is_sequence(kind := t.type_of(value)):
        is_short = kind is not list and len(t.inputs.things[value.place]) <= MAX_UNROLLED
        found = (None if is_short else t.inputs.numbers(value)) or as_items(t, value)
        return _long(t, value) if found is None else series(t, found)
    if isinstance(value, Roster):
        return lists.series(t, value)
    if tables.is_series(t, value):
        return tables.series(t, value)
    if is_dict(t, value):
        return control.unrolled(t, [scalars.constant(t, name) for name in keys(t, value)])
    if isinstance(value := arrays.stored(t, value), Tensor):
        return Series(value.shape[0], partial(indexing.row, t, value), is_reusable=True)
    if isinstance(value, Items):
        return control.unrolled(t, value.items)
    if not isinstance(value, Series):
        kind = t.type_of(value)
        raise NotTaken(f"a loop over {described(value) if kind is None else f'a {kind.__name__}'}")
    return value


def _long(t: Context, sequence: Outside) -> Series:
    return lists.mixed_numbers(t, sequence.place) or columns.series(t, sequence)


def is_dict(t: Context, value: Value) -> bool:
    kind = columns.kind_of(t, value) if isinstance(value, Record) else t.type_of(value)
    return dict in (kind, getattr(value, "kind", None))


def keys(t: Context, owner: Value) -> tuple[Any, ...]:
    """Those of a short dict."""
    names = owner.names if isinstance(owner, Fields) else t.inputs.names(owner) if isinstance(owner, Outside) else None
    if names is None or len(names) > MAX_UNROLLED:
        raise NotTaken("a loop over a long dict, or one whose keys are not constants")
    if isinstance(owner, Outside):
        t.keyed[t.inputs.identity(owner)] = names
    return names


def unpacked(t: Context, value: Value, count: int) -> Sequence[Value]:
    each = series(t, as_items(t, value) or value)
    if each.is_unrolled and constant_in(each.count) != count:
        raise NotTaken("unpacking into the wrong number of variables")
    t.build.check(t.build.apply(e.equal, each.count, count), "there is a wrong number of values to unpack")
    return [each.at(t.build.constant(position)) for position in range(count)]


def length(t: Context, value: Value) -> Scalar:
    if isinstance(value, Formula):
        return t.integer(value.shape[0])
    if isinstance(value, Roster):
        return t.integer(lists.length(t, value))
    if isinstance(value, Outside) and (t.type_of(value) is list or tables.is_table(t, value)):
        return t.inputs.at(value.place, len, len)  # type: ignore[return-value]
    each = series(t, value)
    if not each.is_reusable:
        raise NotTaken("len of an iterator")
    return t.integer(each.count)


def _key(t: Context, index: Value) -> Any:
    if isinstance(index, Items) and index.kind is tuple:
        return tuple(t.known(x, "a key") for x in index.items)
    return t.known(index, "a key of a dict")


def _of_items(t: Context, sequence: Items, index: Value) -> Value:
    items = sequence.items
    if isinstance(index, Span):
        part = items[slice(*(t.known(x, "a bound of a tuple's slice") for x in vars(index).values()))]
        return Items(part, list, t.new_identity()) if sequence.kind is list else Items(part)
    position = indexing.position_in(t, scalars.index_in(t, index).var, t.build.constant(len(items)))
    if not items or ((known := constant_in(position)) is not None and not 0 <= int(known) < len(items)):
        raise NotTaken("an index that is out of range")

    def from_on(first: int) -> Value:
        if first == len(items) - 1:
            return items[first]
        is_here = t.build.apply(e.equal, position, first)
        return control.chosen(t, is_here, lambda: items[first], lambda: from_on(first + 1))

    return from_on(0)


def _of_series(t: Context, each: Series, index: Value) -> Value:
    if not isinstance(index, Span):
        return each.at(indexing.position_in(t, scalars.index_in(t, index).var, each.count))
    start, count, step = indexing.window(t, index, each.count)
    return replace(
        each, count=count, at=lambda n: each.at(t.build.apply(e.add, start, t.build.apply(e.multiply, n, step)))
    )


def _of_dict(t: Context, owner: Value, key: Any) -> Value:
    if isinstance(owner, Outside):
        return t.member(Member(t.inputs.identity(owner), key, False))
    if isinstance(owner, Record):
        return columns.field(t, owner, key, False)
    if not isinstance(owner, Fields) or key not in owner.names:
        raise NotTaken("a key that a dict does not have")
    return owner.items[owner.names.index(key)]


def _of_outside(t: Context, owner: Outside, index: Value) -> Value:
    known = constant_in(index.var) if isinstance(index, Scalar) and index.dtype == INT else None
    if known is not None:
        return t.bound(t.inputs.at(owner.place, int(known), itemgetter(int(known))))
    things = t.inputs.things[owner.place]
    is_short = len(things) <= MAX_UNROLLED and (isinstance(index, Span) or not all(map(names_of, things)))
    found = (None if is_short and type(things) is not list else t.inputs.numbers(owner)) or (
        is_short and as_items(t, owner)
    )
    return item(t, found, index) if found else _of_series(t, _long(t, owner), index)


def item(t: Context, owner: Value, index: Value, point: Any = None) -> Value:
    """`point` is the syntax that it stands for."""
    if is_dict(t, owner):
        return _of_dict(t, owner, _key(t, index))
    if tables.is_table(t, owner):
        return tables.item(t, owner, index)
    if isinstance(owner, Outside) and is_sequence(t.type_of(owner)):
        return _of_outside(t, owner, index)
    if isinstance(owner, Roster) and isinstance(index, Span):
        return listed(t, point, _of_series(t, lists.series(t, owner), index))
    if isinstance(owner, Roster):
        return lists.item(t, owner, index)
    if isinstance(owner, Tensor | Formula):
        return indexing.item(t, owner, opened(t, index))
    if isinstance(owner, Items):
        return _of_items(t, owner, index)
    if isinstance(owner, Series) and owner.is_reusable:
        return _of_series(t, owner, index)
    raise NotTaken(f"an item of {described(owner)}")


def store(t: Context, owner: Value, index: Value, value: Value) -> None:
    if isinstance(owner, Outside) and t.type_of(owner) is dict:
        t.assign(Member(t.inputs.identity(owner), _key(t, index), False), arrays.stored(t, value))
    elif is_list(t, owner) and not isinstance(index, Span):
        lists.store(t, lists.changed(t, owner), index, value)
    elif isinstance(owner, Outside):
        raise NotTaken(f"a store into a {type(t.inputs.things[owner.place]).__name__}")
    else:
        indexing.store(t, owner, opened(t, index), opened(t, value))


def listed(t: Context, point: Any, *parts: Value, times: Var | None = None) -> Items | Roster:
    """A new list of the items of some sequences, so many times over."""
    contents, all_series = t.new_contents(point), [series(t, x) for x in parts]
    times = t.build.constant(1) if times is None else t.build.apply(e.maximum, times, 0)
    room = t.build.apply(
        e.multiply, reduce(partial(t.build.apply, e.add), [x.count for x in all_series], t.build.constant(0)), times
    )
    if (known := constant_in(room)) is not None and int(known) <= MAX_UNROLLED:
        counts = [int(constant_in(x.count) or 0) if known else 0 for x in all_series]
        items: list[Value] = []
        for part, each in enumerate(all_series):
            for position in range(counts[part]):
                with t.on_path((point, part, position)):
                    items.append(arrays.stored(t, each.at(t.build.constant(position))))
        return lists.new(t, contents, items * int(constant_in(times) or 0))
    contents.is_changed = True
    roster = lists.empty(t, contents, room)

    def turn(_: Var) -> None:
        for position, each in enumerate(all_series):
            with t.on_path((point, position)):
                lists.extend(t, roster, each, has_room=True)

    control.each_turn(t, point, Series(times, t.integer, constant_in(times) == 1), turn)
    return roster
