"""Indexing an array in a region. Every index is checked, so no cell outside the array is ever reached."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from undertow.frontend.loops import arrays, scalars
from undertow.frontend.loops.arrays import Indices
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.values import NONE, Items, Known, NotTaken, Scalar, Shape, Span, Tensor, Value
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, INT, Slot, constant_in

WHOLE = Span(NONE, NONE, NONE)


def is_none(value: Value) -> bool:
    return isinstance(value, Known) and value.thing is None


def position_in(t: Context, index: Var, length: Var) -> Var:
    build = t.build
    position = build.apply(e.where, build.apply(e.less, index, 0), build.apply(e.add, index, length), index)
    is_inside = build.apply(
        e.bitwise_and, build.apply(e.greater_equal, position, 0), build.apply(e.less, position, length)
    )
    build.check(is_inside, "an index is out of range")
    return position


def count_of(t: Context, start: Var, stop: Var, step: Var) -> Var:
    """`len(range(start, stop, step))`."""
    build = t.build
    distance, known = build.apply(e.subtract, stop, start), constant_in(step)
    if known == -1:
        distance = build.apply(e.negative, distance)
    elif known != 1:
        build.check(build.apply(e.not_equal, step, 0), "a step is 0")
        distance = build.apply(e.negative, build.apply(e.floor_divide, build.apply(e.negative, distance), step))
    return build.apply(e.maximum, distance, 0)


def window(t: Context, span: Span, length: Var) -> tuple[Var, Var, Var]:
    """The start, the count and the step of a slice."""
    build = t.build
    step = build.constant(1) if is_none(span.step) else scalars.bounded(t, scalars.index_in(t, span.step), 20).var
    is_backwards = build.apply(e.less, step, 0)
    low = build.apply(e.where, is_backwards, -1, build.constant(0))
    high = build.apply(e.add, length, low)

    def bound(given: Value, forwards: Var, backwards: Var) -> Var:
        if is_none(given):
            return build.apply(e.where, is_backwards, backwards, forwards)
        x = scalars.index_in(t, given).var
        from_end = build.apply(e.maximum, build.apply(e.add, x, length), low)
        return build.apply(e.where, build.apply(e.less, x, 0), from_end, build.apply(e.minimum, x, high))

    start, stop = bound(span.start, low, high), bound(span.stop, high, low)
    is_whole = is_none(span.start) and is_none(span.stop) and constant_in(step) in (1, -1)
    return start, length if is_whole else count_of(t, start, stop, step), step


def nonzero(t: Context, mask: Any) -> list[Tensor]:
    build, count = t.build, Slot(INT)
    mask = arrays.stored(t, mask)
    length = arrays.summed(t, mask.shape, INT, lambda at: build.cast(arrays.element(t, mask, at), BOOL))
    found = [arrays.allocate(t, (length,), INT) for _ in mask.shape]
    build.put(count, 0)

    def note(indices: Indices) -> None:
        with build.when(build.cast(arrays.element(t, mask, indices), BOOL)):
            for positions, index in zip(found, indices):
                arrays.put(t, positions, [build.get(count)], index)
            build.put(count, build.apply(e.add, build.get(count), 1))

    arrays.for_each(t, mask.shape, note)
    return found


def _is_mask(item: Any) -> bool:
    return arrays.is_array(item) and item.dtype == BOOL


def _expanded(t: Context, index: Value, shape: Shape) -> list[Value]:
    """An item for each axis, with arrays of positions in place of masks."""
    items: list[Any] = list(index.items) if isinstance(index, Items) and issubclass(index.kind, tuple) else [index]
    dots = [n for n, item in enumerate(items) if isinstance(item, Known) and item.thing is ...]
    missing = len(shape) - sum(len(x.shape) if _is_mask(x) else not is_none(x) for x in items) + len(dots)
    if missing < 0 or len(dots) > 1:
        raise NotTaken("too many indices")
    place, lengths, found = dots[0] if dots else len(items), iter(shape), list[Value]()
    items[place : place + 1] = [WHOLE] * missing
    for item in items:
        for own in item.shape if _is_mask(item) else [] if is_none(item) else [None]:
            length = next(lengths)
            arrays.same_length(t, length if own is None else own, length)
        found += nonzero(t, item) if _is_mask(item) else [item]
    return found


def _is_advanced(item: Value) -> bool:
    return not isinstance(item, Scalar | Span | Known)


def _view(t: Context, tensor: Tensor, items: list[Value]) -> Tensor:
    build, axes = t.build, iter(zip(tensor.shape, tensor.strides))
    starts, shape, strides = [], [], []
    for item in items:
        if is_none(item):
            shape.append(build.constant(1))
            strides.append(build.constant(0))
            continue
        length, stride = next(axes)
        if isinstance(item, Span):
            start, count, step = window(t, item, length)
            shape.append(count)
            strides.append(build.apply(e.multiply, stride, step))
        else:
            start = position_in(t, scalars.index_in(t, item).var, length)
        starts.append(start)
    offset = arrays.address(t, tensor, starts)
    return replace(tensor, offset=offset, shape=tuple(shape), strides=tuple(strides))


def _selection(
    t: Context, tensor: Tensor, items: list[Value]
) -> tuple[Tensor, Shape, Callable[[Indices], Indices], list[Any]]:
    """For adjacent arrays of indices: a view, the shape of the selection, its way into the view, and the arrays."""
    places = [n for n, item in enumerate(items) if _is_advanced(item) or isinstance(item, Scalar)]
    chosen = [arrays.stored(t, arrays.operand(t, items[n])) for n in places]
    if places[-1] - places[0] >= len(places) or any(x.dtype != INT for x in chosen):
        raise NotTaken("arrays of indices that are not integers, or not side by side")
    view = _view(t, tensor, [WHOLE if n in places else item for n, item in enumerate(items)])
    first, common = places[0], arrays.broadcast(t, list(map(arrays.shape_of, chosen)))

    def into_view(indices: Indices) -> Indices:
        own = indices[first : first + len(common)]
        found = [position_in(t, arrays.at(t, x, own), length) for x, length in zip(chosen, view.shape[first:])]
        return [*indices[:first], *found, *indices[first + len(common) :]]

    for x in chosen:  # NumPy checks them all, even if it selects nothing or the result is not used
        length = view.shape[first + chosen.index(x)]
        arrays.for_each(t, arrays.shape_of(x), lambda at, x=x, n=length: position_in(t, arrays.at(t, x, at), n))  # type: ignore[misc,arg-type]
    return view, (*view.shape[:first], *common, *view.shape[first + len(places) :]), into_view, chosen


def row(t: Context, tensor: Tensor, position: Var) -> Value:
    """For a position that is known to be in range."""
    view = replace(
        tensor, offset=arrays.address(t, tensor, [position]), shape=tensor.shape[1:], strides=tensor.strides[1:]
    )
    return view if view.shape else t.element(arrays.element(t, view, ()), tensor.listed is not False)


def item(t: Context, array: Any, index: Value) -> Value:
    tensor = arrays.stored(t, array)
    items = _expanded(t, index, tensor.shape)
    if any(map(_is_advanced, items)):
        if tensor.listed is not None:
            raise NotTaken("an array of indices into a list")
        view, shape, into_view, chosen = _selection(t, tensor, items)
        picked = arrays.formula(
            t, view.dtype, shape, lambda at: arrays.element(t, view, into_view(at)), [view, *chosen]
        )
        return replace(
            picked, is_in_c_order=picked.is_in_c_order and (len(shape) < 2 or not isinstance(items[0], Span))
        )
    view = _view(t, tensor, items)
    if view.shape:
        return view
    if len(items) != (len(index.items) if isinstance(index, Items) else 1):
        raise NotTaken("an array without axes")
    return t.element(arrays.element(t, view, ()), tensor.listed is not False)


def store(t: Context, tensor: Any, index: Value, given: Value) -> None:
    arrays.check_writable(tensor)
    if _is_mask(index) and len(index.shape) == len(tensor.shape) and isinstance(given, Scalar):  # type: ignore[union-attr]
        return _store_where(t, tensor, index, given)
    items = _expanded(t, index, tensor.shape)
    if any(map(_is_advanced, items)):
        return _scatter(t, tensor, items, given)
    view = _view(t, tensor, items)
    if not view.shape and not isinstance(given, Scalar):
        raise NotTaken("a store of an array into one element")
    return arrays.assign(t, view, given)


def _store_where(t: Context, tensor: Tensor, mask: Any, number: Scalar) -> None:
    for own, length in zip(mask.shape, tensor.shape):
        arrays.same_length(t, own, length)
    mask, new = arrays.copied(t, mask), scalars.as_dtype(t, number, tensor.dtype)

    def store_one(indices: Indices) -> None:
        with t.build.when(arrays.element(t, mask, indices)):
            t.build.store(tensor.memory, arrays.address(t, tensor, indices), new)

    arrays.for_each(t, tensor.shape, store_one)
    t.mutate(tensor.memory)


def _scatter(t: Context, tensor: Tensor, items: list[Value], given: Value) -> None:
    view, shape, into_view, chosen = _selection(t, tensor, items)
    if any(isinstance(x, Tensor) and x.memory.root is tensor.memory.root for x in chosen):
        raise NotTaken("a store into its own array of indices")
    value = arrays.operand(t, given)
    value = value if isinstance(value, Scalar) else arrays.copied(t, value)
    arrays.fitted(t, value, shape)

    def store_one(indices: Indices) -> None:
        var = arrays.storable(t, value, indices, view.dtype)
        t.build.store(view.memory, arrays.address(t, view, into_view(indices)), var)

    arrays.for_each(t, shape, store_one)
    t.mutate(view.memory)
