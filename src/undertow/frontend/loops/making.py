"""NumPy's functions that make arrays, or give them other shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from undertow.frontend.loops import arrays, indexing, scalars, sequences
from undertow.frontend.loops.arrays import Indices
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.functions import FUNCTIONS, array, as_tuple, number, operand, translates
from undertow.frontend.loops.guards import IN_REGIONS
from undertow.frontend.loops.inputs import dense_strides
from undertow.frontend.loops.values import (
    NONE,
    Formula,
    Items,
    Known,
    NotTaken,
    Scalar,
    Shape,
    Tensor,
    Value,
)
from undertow.ir import DType, Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, FLOAT, INT, constant_in


def _dtype(t: Context, given: Value, default: DType) -> DType:
    dtype = default if indexing.is_none(given) else np.dtype(t.known(given, "a dtype"))
    if IN_REGIONS.get(dtype) != dtype:
        raise NotTaken(f"an array of {dtype}")
    return dtype


def own_dtype(t: Context, value: Any) -> DType:
    if t.inputs.narrow and value.dtype == INT:
        raise NotTaken("a new array of integers that may have 32 bits")
    return value.dtype


def shape_in(t: Context, given: Value) -> Shape:
    found = sequences.as_items(t, given)
    lengths = [
        scalars.bounded(t, scalars.index_in(t, x, "a length"), 40).var for x in (found.items if found else [given])
    ]
    for length in lengths:
        t.build.check(t.build.apply(e.greater_equal, length, 0), "a length is negative")
    if not lengths:
        raise NotTaken("an array without axes")
    return tuple(lengths)


def _filled(t: Context, shape: Shape, dtype: DType, fill: Scalar, is_in_c_order: bool = True) -> Tensor:
    var = scalars.as_dtype(t, fill, dtype)
    return arrays.made(t, shape, dtype, lambda _: var, is_in_c_order)


@translates(np.result_type)
def result_type(t: Context, *given: Value) -> Known:
    operands = [operand(t, x) for x in given]
    arrays.common_dtype(t, operands)
    if (dtype := scalars.common_dtype(scalars.kinds_of(operands))) == INT and t.inputs.narrow:
        raise NotTaken("the dtype of integers that may have 32 bits")
    return Known(dtype)


@translates(np.full)
def full(t: Context, shape: Value, fill_value: Value, dtype: Value = NONE) -> Tensor:
    own = arrays.common_dtype(t, [number(fill_value)]) if indexing.is_none(dtype) else FLOAT
    return _filled(t, shape_in(t, shape), _dtype(t, dtype, own), number(fill_value))


@translates(np.full_like)
def full_like(t: Context, a: Value, fill_value: Value, dtype: Value = NONE) -> Tensor:
    like = array(t, a)
    return _filled(t, like.shape, _dtype(t, dtype, like.dtype), number(fill_value), like.is_in_c_order)


def _uniform(fill: float, t: Context, shape: Value, dtype: Value = NONE) -> Tensor:
    return full(t, shape, scalars.literal(t, fill), dtype)


def _uniform_like(fill: float, t: Context, a: Value, dtype: Value = NONE) -> Tensor:
    return full_like(t, a, scalars.literal(t, fill), dtype)


for _name, _number in ("zeros", 0.0), ("empty", 0.0), ("ones", 1.0):
    FUNCTIONS[getattr(np, _name)] = partial(_uniform, _number)
    FUNCTIONS[getattr(np, f"{_name}_like")] = partial(_uniform_like, _number)


@translates(np.eye, np.identity)
def eye(t: Context, n: Value, *, dtype: Value = NONE) -> Tensor:
    return arrays.made(t, shape_in(t, n) * 2, _dtype(t, dtype, FLOAT), lambda at: t.build.apply(e.equal, *at))


@translates(np.arange)
def arange(t: Context, *bounds: Value) -> Formula:
    each = sequences.of_range(t, *bounds)
    return arrays.formula(t, INT, (each.count,), lambda at: number(each.at(at[0])).var, [])


@translates(np.array, np.copy)
def new_array(t: Context, object: Value, dtype: Value = NONE) -> Tensor:
    given = array(t, object)
    wanted = _dtype(t, dtype, given.dtype)
    is_new = isinstance(object, Items) and isinstance(given, Tensor) and wanted == given.dtype
    return given if is_new else arrays.copied(t, given, wanted)  # type: ignore[return-value]


@translates(np.asarray, np.asanyarray)
def as_array(t: Context, a: Value, dtype: Value = NONE) -> Value:
    if isinstance(a, Scalar):  # which is an array without axes, and behaves as this does until it is written to
        return t.element(scalars.as_dtype(t, a, _dtype(t, dtype, arrays.common_dtype(t, [a]))))
    return a if arrays.is_array(a) and _dtype(t, dtype, a.dtype) == a.dtype else new_array(t, a, dtype)  # type: ignore[union-attr]


@translates(np.stack)
def stack(t: Context, given: Value, axis: Value | None = None) -> Tensor:
    whole = new_array(t, given)
    (along,) = axes_in(t, t.integer(0) if axis is None else axis, rank := len(whole.shape))
    order = [*range(1, along + 1), 0, *range(along + 1, rank)]
    return replace(arrays.copied(t, arrays.transposed(t, whole, order)), is_in_c_order=rank < 3) if along else whole


@translates(np.concatenate)
def concatenate(t: Context, given: Value, axis: Value | None = None) -> Tensor:
    parts = [array(t, x) for x in as_tuple(t, given).items]
    if len({len(x.shape) for x in parts}) != 1:
        raise NotTaken("joining arrays of different ranks")
    (along,) = axes_in(t, t.integer(0) if axis is None else axis, len(parts[0].shape))
    lengths = [list(each) for each in zip(*(x.shape for x in parts))]
    join = [
        partial(t.build.apply, e.add) if n == along else partial(arrays.same_length, t) for n in range(len(lengths))
    ]
    whole = arrays.allocate(
        t, tuple(map(reduce, join, lengths)), arrays.common_dtype(t, parts), all(x.is_in_c_order for x in parts)
    )
    start = t.build.constant(0)
    for part in parts:

        def fill(at: Indices, part: Any = part, start: Var = start) -> None:
            moved = [t.build.apply(e.add, i, start) if n == along else i for n, i in enumerate(at)]
            arrays.put(t, whole, moved, t.build.cast(arrays.element(t, part, at), whole.dtype))

        arrays.for_each(t, part.shape, fill)
        start = t.build.apply(e.add, start, part.shape[along])
    return whole


@translates(np.diag)
def diag(t: Context, v: Value) -> Tensor:
    given, build = arrays.stored(t, array(t, v)), t.build
    if len(given.shape) == 2:
        length, stride = build.apply(e.minimum, *given.shape), build.apply(e.add, *given.strides)
        return replace(given, shape=(length,), strides=(stride,), is_writable=False)
    if len(given.shape) != 1:
        raise NotTaken("diag of more than two axes")
    square = _filled(t, given.shape * 2, given.dtype, t.integer(0))
    arrays.assign(t, replace(diag(t, square), is_writable=True), given)
    return square


@translates(np.nonzero)
def nonzero(t: Context, a: Value) -> Value:
    return Items(tuple(indexing.nonzero(t, array(t, a))))


@translates(np.where)
def where(t: Context, condition: Value, x: Value | None = None, y: Value | None = None) -> Value:
    if x is None or y is None:
        return nonzero(t, condition) if x is y else number(NONE)
    test, *choices = (operand(t, each) for each in (condition, x, y))
    dtype = scalars.common_dtype(scalars.kinds_of(choices))
    arrays.common_dtype(t, choices)

    def choose(elements: Sequence[Var]) -> Var:
        return t.build.apply(e.where, *map(t.build.cast, elements, (BOOL, dtype, dtype)))

    if all(isinstance(each, Scalar) for each in (test, *choices)):
        return t.element(choose([each.var for each in (test, *choices)]))
    return arrays.mapped(t, dtype, [test, *choices], choose)


# Shapes


def axes_in(t: Context, given: Value, rank: int) -> list[int]:
    found = sequences.as_items(t, given)
    axes = [t.known(x, "an axis") for x in (found.items if found else [given])]
    if not all(type(x) is int and -rank <= x < rank for x in axes) or len({x % rank for x in axes}) < len(axes):
        raise NotTaken("an axis that the array does not have")
    return [x % rank for x in axes]


@translates(np.transpose)
def transpose(t: Context, a: Value, *axes: Value) -> Tensor:
    rank = len((given := array(t, a)).shape)
    order = axes_in(t, axes[0] if len(axes) == 1 else Items(axes), rank) if axes else list(range(rank))[::-1]
    if len(order) != rank:
        raise NotTaken("a transpose of some axes")
    return arrays.transposed(t, given, order)


@translates(np.reshape)
def reshape(t: Context, a: Value, *shape: Value) -> Tensor:
    """Only where NumPy gives a view too, as it does of an array that is dense."""
    given, build = arrays.stored(t, array(t, a)), t.build
    found = sequences.as_items(t, shape[0]) if len(shape) == 1 else None
    lengths = [
        scalars.bounded(t, scalars.index_in(t, x, "a length"), 20).var for x in (found.items if found else shape)
    ]
    size, free = arrays.size_of(t, given.shape), [n for n, x in enumerate(lengths) if constant_in(x) == -1]
    if not given.is_in_c_order or not 0 < len(lengths) < 4 or len(free) > 1:
        raise NotTaken("this reshape")
    for position in free:
        others = arrays.size_of(t, (*lengths[:position], *lengths[position + 1 :]))
        build.check(build.apply(e.greater, others, 0), "a length cannot be inferred")
        lengths[position] = build.apply(e.floor_divide, size, others)
    for length in lengths:
        build.check(build.apply(e.greater_equal, length, 0), "a length is negative")
    arrays.same_length(t, size, arrays.size_of(t, tuple(lengths)))
    step = given.strides[-1] if len(given.shape) == 1 else build.constant(1)
    for length, stride, dense in zip(given.shape, given.strides, dense_strides(build, given.shape)):
        is_dense = build.apply(e.equal, stride, build.apply(e.multiply, dense, step))
        build.check(
            build.apply(e.bitwise_or, is_dense, build.apply(e.less, length, 2)), "an array with gaps is reshaped"
        )
    strides = tuple(build.apply(e.multiply, x, step) for x in dense_strides(build, tuple(lengths)))
    return replace(given, shape=tuple(lengths), strides=strides)


@translates(np.ravel)
def ravel(t: Context, a: Value) -> Tensor:
    """It is a copy in NumPy if there are gaps, so it may not be written to."""
    return replace(reshape(t, a, t.integer(-1)), is_writable=False)


@translates(np.swapaxes)
def swapaxes(t: Context, a: Value, axis1: Value, axis2: Value) -> Tensor:
    order = list(range(len((given := array(t, a)).shape)))
    (first,), (second,) = (axes_in(t, number(x), len(order)) for x in (axis1, axis2))
    order[first], order[second] = second, first
    return arrays.transposed(t, given, order)
