"""Going through ranges, arrays, tuples and lists, and what the program's own lists and dicts allow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from undertow.frontend.loops import arrays, control, indexing, scalars
from undertow.frontend.loops.context import Context, Member
from undertow.frontend.loops.turns import Combined
from undertow.frontend.loops.values import (
    BOTTOM,
    NONE,
    TOP,
    Formula,
    Items,
    NotTaken,
    Outside,
    Scalar,
    Series,
    Span,
    Tensor,
    Unusable,
    Value,
    described,
)
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import HEAP_IS_FULL, INT, Memory, constant_in

MAX_UNROLLED = 16
_RANGE_BITS = 48
_LAST = -1


class Append(NamedTuple):
    """A call of `append`. Each time it is made it writes a record: its parts, and above them its number."""

    number: int
    place: int
    form: control.Form
    memories: list[Memory]


def type_of(t: Context, value: Value) -> type | None:
    return type(t.inputs.things[value.place]) if isinstance(value, Outside) else None


def _is_sequence(t: Context, value: Value) -> bool:
    kind = type_of(t, value)
    return kind is list or kind is tuple or (kind is not None and issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _note_read(t: Context, sequence: Outside) -> None:
    t.read_lists.add(t.inputs.identity(sequence))


def as_items(t: Context, value: Value) -> Items | None:
    """A short tuple or list, item by item."""
    if isinstance(value, Outside) and _is_sequence(t, value) and len(t.inputs.things[value.place]) <= MAX_UNROLLED:
        _note_read(t, value)
        items = (t.inputs.at(value.place, n, itemgetter(n)) for n in range(t.inputs.length(value)))
        return Items(tuple(map(t.bound, items)), list if type_of(t, value) is list else tuple)
    return value if isinstance(value, Items) else None


def opened(t: Context, value: Value) -> Value:
    """An outside list or tuple as a list of numbers or as items. Anything else stays as it is."""
    if not (isinstance(value, Outside) and _is_sequence(t, value)):
        return value
    _note_read(t, value)
    is_short = type_of(t, value) is not list and len(t.inputs.things[value.place]) <= MAX_UNROLLED
    found = (None if is_short else t.inputs.numbers(value)) or as_items(t, value)
    if found is None:
        raise NotTaken("a long list that holds more than numbers of one type")
    return replace(found, items=tuple(opened(t, x) for x in found.items)) if isinstance(found, Items) else found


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

    return Series(inner.count, at, inner.is_unrolled)


def zipped(t: Context, *iterables: Value, strict: Value = NONE) -> Series:
    inner = [series(t, x) for x in iterables]
    counts = [x.count for x in inner if x.is_unrolled] or [x.count for x in inner]
    count = reduce(partial(t.build.apply, e.minimum), counts)
    for each in inner:
        relation = e.equal if t.known(strict, "strict") else e.greater_equal
        if relation is e.equal or any(x.is_unrolled for x in inner):
            t.build.check(t.build.apply(relation, each.count, count), "the sequences of a zip differ in length")
    return Series(count, lambda n: Items(tuple(x.at(n) for x in inner)), any(x.is_unrolled for x in inner))


def backwards(t: Context, sequence: Value) -> Series:
    inner = series(t, sequence)
    if not inner.is_reusable:
        raise NotTaken("reversed of an iterator")
    last = t.build.apply(e.subtract, inner.count, 1)
    return Series(inner.count, lambda n: inner.at(t.build.apply(e.subtract, last, n)), inner.is_unrolled)


COMBINERS: dict[Any, Callable[..., Series]] = {enumerate: enumerated, zip: zipped, reversed: backwards}


def _attribute(t: Context, owner: Outside, name: str) -> Value:
    return t.inputs.at(owner.place, name, attrgetter(name))


def series(t: Context, value: Value) -> Series:
    if isinstance(value, Outside) and type_of(t, value) is range:
        start, stop, step = (_attribute(t, value, name) for name in ("start", "stop", "step"))
        is_usual = abs(t.inputs.things[value.place].step) == 1
        return of_range(t, start, stop, t.integer(t.known(step, "a step")) if is_usual else step)
    if isinstance(value, Outside) and type_of(t, value) is Combined:
        arguments: Any = as_items(t, _attribute(t, value, "arguments"))
        return COMBINERS[t.known(_attribute(t, value, "function"), "a function")](t, *arguments.items)
    value = arrays.stored(t, opened(t, value))
    if isinstance(value, Tensor):
        return Series(value.shape[0], partial(indexing.row, t, value), is_reusable=True)
    if isinstance(value, Items):
        items = value.items
        return Series(t.build.constant(len(items)), lambda n: items[int(constant_in(n))], True, True)  # type: ignore[arg-type]
    if not isinstance(value, Series):
        kind = type_of(t, value)
        raise NotTaken(f"a loop over {described(value) if kind is None else f'a {kind.__name__}'}")
    return value


def unpacked(t: Context, value: Value, count: int) -> Sequence[Value]:
    each = series(t, as_items(t, value) or value)
    if each.is_unrolled and constant_in(each.count) != count:
        raise NotTaken("unpacking into the wrong number of variables")
    t.build.check(t.build.apply(e.equal, each.count, count), "there is a wrong number of values to unpack")
    return [each.at(t.build.constant(position)) for position in range(count)]


def length(t: Context, value: Value) -> Scalar:
    if isinstance(value, Formula):
        return t.integer(value.shape[0])
    if type_of(t, value) is list:
        assert isinstance(value, Outside)
        return t.member(Member(t.inputs.identity(value), len, False))  # type: ignore[return-value]
    each = series(t, value)
    if not each.is_reusable:
        raise NotTaken("len of an iterator")
    return t.integer(each.count)


def _key(t: Context, owner: Outside, index: Value) -> Member:
    name = (
        tuple(t.known(x, "a key") for x in index.items)
        if isinstance(index, Items)
        else t.known(index, "a key of a dict")
    )
    return Member(t.inputs.identity(owner), name, False)


def _of_items(t: Context, sequence: Items, index: Value) -> Value:
    items = sequence.items
    if isinstance(index, Span):
        return replace(
            sequence, items=items[slice(*(t.known(x, "a bound of a tuple's slice") for x in vars(index).values()))]
        )
    position = indexing.position_in(t, scalars.index_in(t, index).var, t.build.constant(len(items)))
    if not items or ((known := constant_in(position)) is not None and not 0 <= int(known) < len(items)):
        raise NotTaken("an index that is out of range")

    def from_on(first: int) -> Value:
        if first == len(items) - 1:
            return items[first]
        return control.chosen(
            t, t.build.apply(e.equal, position, first), lambda: items[first], lambda: from_on(first + 1)
        )

    return from_on(0)


def item(t: Context, owner: Value, index: Value) -> Value:
    known = constant_in(index.var) if isinstance(index, Scalar) and index.dtype == INT else None
    if isinstance(owner, Outside) and type_of(t, owner) is dict:
        return t.member(_key(t, owner, index))
    if isinstance(owner, Outside) and _is_sequence(t, owner) and known is not None:
        if known == _LAST and type_of(t, owner) is list:
            return t.member(Member(t.inputs.identity(owner), _LAST, False))
        _note_read(t, owner)
        return t.bound(t.inputs.at(owner.place, int(known), itemgetter(int(known))))
    owner = opened(t, owner)
    if isinstance(owner, Tensor | Formula):
        return indexing.item(t, owner, _opened_index(t, index))
    if isinstance(owner, Items):
        return _of_items(t, owner, index)
    if isinstance(owner, Series) and owner.is_reusable:
        return owner.at(indexing.position_in(t, scalars.index_in(t, index).var, owner.count))
    raise NotTaken(f"an item of {described(owner)}")


def _opened_index(t: Context, index: Value) -> Value:
    index = opened(t, index)
    return replace(index, items=tuple(opened(t, x) for x in index.items)) if isinstance(index, Items) else index


def store(t: Context, owner: Value, index: Value, value: Value) -> None:
    if isinstance(owner, Outside) and type_of(t, owner) is dict:
        t.lasting.add(key := _key(t, owner, index))
        t.state[key] = arrays.stored(t, value)
    elif isinstance(owner, Outside):
        raise NotTaken(f"a store into a {type(t.inputs.things[owner.place]).__name__}")
    else:
        indexing.store(t, owner, _opened_index(t, index), opened(t, value))


def append(t: Context, point: Hashable, owner: Outside, given: Value) -> None:
    build, value, place = t.build, arrays.stored(t, given), t.inputs.identity(owner)
    if isinstance(form := control.form_of(value), Unusable):
        raise NotTaken(form.what)
    parts = control.parts_of(t, value, form)
    number = t.appends[point].number if point in t.appends else len(t.appends)
    each = t.appends[point] = Append(number, place, form, [Memory(is_result=True) for _ in parts])
    bottom = build.apply(e.subtract, t.register(BOTTOM), len(parts) + 1)
    build.check(build.apply(e.less_equal, t.register(TOP), bottom), HEAP_IS_FULL)
    written = zip([*each.memories, Memory(is_result=True)], [*parts, build.constant(number)])
    for position, (memory, part) in enumerate(written):
        build.store(memory, build.apply(e.add, bottom, position), part)
    t.state[BOTTOM] = t.integer(bottom)
    if (key := Member(place, len, False)) in t.lasting:
        t.state[key] = t.integer(build.apply(e.add, length(t, owner).var, 1))
    if (key := Member(place, _LAST, False)) in t.lasting:
        t.state[key] = value
    t.appended_arrays += control.holds_new_array(form)
