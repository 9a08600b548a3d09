"""Arrays in a region: views, elementwise formulas, stores and reductions, as loops over elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from undertow.frontend.loops import scalars
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.inputs import dense_strides
from undertow.frontend.loops.values import (
    TOP,
    Arrayed,
    Formula,
    Items,
    NotTaken,
    Scalar,
    Shape,
    Tensor,
    Value,
    described,
)
from undertow.ir import DType, Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, COMPLEX, FLOAT, HEAP_IS_FULL, INT, Slot, constant_in, width_of

Indices = Sequence[Var]

_UNROLLED = 4  # elements
_MAX_CELLS = 2.0**40
_MISMATCH = "the shapes of two arrays differ"


def is_array(value: Any) -> bool:
    return isinstance(value, Formula) or (isinstance(value, Tensor) and value.listed is None)


def size_of(t: Context, shape: Shape) -> Var:
    return reduce(lambda x, y: t.build.apply(e.multiply, x, y), shape, t.build.constant(1))


def same_length(t: Context, first: Var, second: Var) -> Var:
    t.build.check(t.build.apply(e.equal, first, second), _MISMATCH)
    return first if constant_in(second) is None else second


def for_each(t: Context, shape: Shape, body: Callable[[Indices], None], outer: Indices = ()) -> None:
    lengths: Any = list(map(constant_in, shape))
    if None not in lengths and math.prod(lengths) <= _UNROLLED:
        for index in itertools.product(*map(range, lengths)):
            body([*outer, *map(t.build.constant, index)])
    else:
        with t.build.loop(shape[0]) as counter:
            for_each(t, shape[1:], body, [*outer, counter])


def address(t: Context, tensor: Tensor, indices: Indices) -> Var:
    build, distance = t.build, t.build.constant(0)
    for index, stride in zip(indices, tensor.strides):
        distance = build.apply(e.add, distance, build.apply(e.multiply, index, stride))
    return build.apply(e.add, tensor.offset, build.apply(e.multiply, distance, width_of(tensor.dtype)))


def element(t: Context, array: Arrayed, indices: Indices) -> Var:
    if isinstance(array, Formula):
        if any(x.root is tensor.memory.root for x in t.stores[array.stores :] for tensor, _ in array.reads):
            raise NotTaken("a store in the middle of an expression")
        return array.at(indices)
    cell = address(t, array, indices)
    filled = None if array.memory.root.is_mutated else t.build.recall((array.memory, cell, array.dtype))
    return t.build.load(array.memory, cell, array.dtype) if filled is None else filled


def allocate(t: Context, shape: Shape, dtype: DType, is_in_c_order: bool = True) -> Tensor:
    """Every cell of it has to be filled, since a cotangent of an earlier array may lie there."""
    build, top = t.build, t.register(TOP)
    if sum(constant_in(length) is None for length in shape) > 1:
        cells = reduce(lambda x, y: build.apply(e.multiply, x, y), [build.cast(x, FLOAT) for x in shape])
        build.check(build.apply(e.less, cells, _MAX_CELLS), "an array is too large")
    size = build.apply(e.multiply, size_of(t, shape), width_of(dtype))
    end = build.apply(e.add, top, build.apply(e.maximum, size, 1))
    build.check(build.apply(e.less_equal, end, build.get(t.bottom)), HEAP_IS_FULL)
    t.state[TOP] = t.integer(end)
    build.put(t.peak, build.apply(e.maximum, build.get(t.peak), end))
    return Tensor(t.new_memory(), dtype, shape, dense_strides(build, shape), top, top, size, is_in_c_order)


def put(t: Context, tensor: Tensor, indices: Indices, var: Var) -> None:
    """Fill one cell of a new array. Where it is read at the same address, the number stays in its register."""
    t.build.store(tensor.memory, cell := address(t, tensor, indices), var)
    t.build.remember((tensor.memory, cell, tensor.dtype), var)


def made(t: Context, shape: Shape, dtype: DType, at: Callable[[Indices], Var], is_in_c_order: bool = True) -> Tensor:
    tensor = allocate(t, shape, dtype, is_in_c_order)
    for_each(t, shape, lambda indices: put(t, tensor, indices, t.build.cast(at(indices), dtype)))
    return tensor


def copied(t: Context, array: Arrayed, dtype: DType | None = None) -> Tensor:
    own = array.dtype if dtype is None else dtype

    def converted(indices: Indices) -> Var:
        return scalars.as_dtype(t, t.element(element(t, array, indices)), own)

    return made(t, array.shape, own, converted, array.is_in_c_order)


def stored(t: Context, value: Any) -> Any:
    """A value that can be kept."""
    return copied(t, value) if isinstance(value, Formula) else value


def formula(
    t: Context, dtype: DType, shape: Shape, at: Callable[[Indices], Var], of: Sequence[Any], is_aligned: bool = False
) -> Formula:
    """`of` are the values that it reads. If it `is_aligned`, it reads each at its own index."""
    reads = []
    for x in of:
        own = x.reads if isinstance(x, Formula) else [(x, True)] if isinstance(x, Tensor) else []
        reads += [(tensor, is_aligned and is_own and len(x.shape) == len(shape)) for tensor, is_own in own]
    is_in_c_order = len(shape) < 2 or all(getattr(x, "is_in_c_order", True) for x in of)
    return Formula(dtype, shape, at, tuple(reads), len(t.stores), is_in_c_order)


def operand(t: Context, value: Value) -> Any:
    """A number or an array, for one of NumPy's functions."""
    if isinstance(value, Items):
        return stacked(t, [operand(t, item) for item in value.items])
    if isinstance(value, Tensor) and value.listed is not None:
        return replace(value, listed=None, is_writable=False)
    if not isinstance(value, Scalar | Tensor | Formula):
        raise NotTaken(f"{described(value)} in place of an array")
    return value


def shape_of(value: Any) -> Shape:
    return () if isinstance(value, Scalar) else value.shape


def common_dtype(t: Context, parts: Sequence[Any]) -> DType:
    scalars.check_complex(t, parts)
    floats = [x for x in parts if x.dtype.kind in "fc"]
    if floats and all(isinstance(x, Scalar) and scalars.is_doubtful(x) for x in floats):
        t.build.check(
            reduce(partial(t.build.apply, e.bitwise_or), [x.is_float for x in floats]), "all its numbers are integers"
        )
    return np.result_type(*(x.dtype for x in parts))


def stacked(t: Context, parts: Sequence[Any]) -> Tensor:
    """What `np.array` makes of a list."""
    if not parts or len({len(shape_of(part)) for part in parts}) > 1:
        raise NotTaken("an array from an empty or ragged list")
    shape = tuple(reduce(lambda x, y: same_length(t, x, y), lengths) for lengths in zip(*map(shape_of, parts)))
    tensor = allocate(t, (t.build.constant(len(parts)), *shape), common_dtype(t, parts))
    for position, part in enumerate(parts):

        def fill(indices: Indices, part: Any = part) -> None:
            put(t, tensor, indices, t.build.cast(at(t, part, indices[1:]), tensor.dtype))

        for_each(t, shape, fill, [t.build.constant(position)])
    return tensor


def at(t: Context, value: Any, indices: Indices) -> Var:
    """An element of a number or an array that is broadcast."""
    if isinstance(value, Scalar):
        return value.var
    own = indices[len(indices) - len(value.shape) :]
    return element(t, value, [t.build.constant(0) if constant_in(n) == 1 else i for i, n in zip(own, value.shape)])


def broadcast(t: Context, shapes: Sequence[Shape]) -> Shape:
    """A length that is not a constant is taken never to be broadcast."""
    one, found = t.build.constant(1), []
    for lengths in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=one):
        found.append(reduce(lambda x, y: same_length(t, x, y), [x for x in lengths if x is not one] or [one]))
    return tuple(found[::-1])


def mapped(t: Context, dtype: DType, operands: Sequence[Any], function: Callable[[list[Var]], Var]) -> Formula:
    shape = broadcast(t, list(map(shape_of, operands)))
    # What is broadcast would otherwise be computed again and again.
    repeats = [len(shape_of(x)) < len(shape) or any(constant_in(n) == 1 for n in shape_of(x)) for x in operands]
    given = [stored(t, x) if is_repeated else x for x, is_repeated in zip(operands, repeats)]
    return formula(t, dtype, shape, lambda indices: function([at(t, x, indices) for x in given]), given, True)


def by_ufunc(t: Context, ufunc: np.ufunc, given: Sequence[Value]) -> Value:
    operands = [operand(t, x) for x in given]
    if all(isinstance(x, Scalar) for x in operands):
        return scalars.by_ufunc(t, ufunc, operands)
    op, kinds = scalars.op_of(ufunc), scalars.kinds_of(operands)
    dtype = scalars.common_dtype(kinds) if ufunc is np.power else scalars.result_dtype(op, kinds)
    if dtype.kind in "fc" and any(isinstance(x, Scalar) and scalars.is_doubtful(x) for x in operands):
        common_dtype(t, operands)
    if ufunc is np.power and dtype.kind in "fc":
        return mapped(t, dtype, operands, lambda x: scalars.float_power(t, *(t.build.cast(y, dtype) for y in x)))
    if ufunc is np.power:
        exponent = t.known(operands[1], "an exponent of integers")
        if not 0 < exponent < 64 or operands[0].dtype == BOOL:
            raise NotTaken("this power of integers")
        multiply = scalars.op_of(np.multiply), ((INT, False),) * 2
        return mapped(
            t,
            INT,
            operands,
            lambda x: scalars.product_of(t, x[0], exponent, lambda *pair: scalars.applied(t, *multiply, pair)),
        )
    return mapped(t, dtype, operands, lambda elements: scalars.applied(t, op, kinds, elements))


def _overlaps(target: Tensor, value: Any) -> bool:
    """Whether storing one element may change another that is yet to be read."""
    for tensor, is_aligned in value.reads if isinstance(value, Formula) else [(value, True)]:
        is_same = (
            is_aligned
            and tensor.dtype == target.dtype
            and (tensor.offset, tensor.strides, tensor.shape)
            == (
                target.offset,
                target.strides,
                target.shape,
            )
        )
        if tensor.memory.root is target.memory.root and not is_same:
            return True
    return False


def check_writable(target: Any) -> None:
    if not isinstance(target, Tensor) or not target.is_writable:
        raise NotTaken(f"a store into {described(target)} that is a copy, a list or read-only")


def fitted(t: Context, value: Any, shape: Shape) -> None:
    """Check that a value can be stored in an array of this shape."""
    own = shape_of(value)
    for position, length in enumerate(own[::-1]):
        if constant_in(length) != 1:
            same_length(t, length, shape[-1 - position] if position < len(shape) else t.build.constant(1))


def storable(t: Context, value: Any, indices: Indices, dtype: DType) -> Var:
    if isinstance(value, Scalar):
        return scalars.as_dtype(t, value, dtype)
    padded = [t.build.constant(0)] * (len(value.shape) - len(indices)) + list(indices)
    return scalars.as_dtype(t, t.element(at(t, value, padded)), dtype)


def assign(t: Context, target: Tensor, given: Value) -> None:
    """`target[...] = given`."""
    check_writable(target)
    value = operand(t, given)
    fitted(t, value, target.shape)
    if not isinstance(value, Scalar) and _overlaps(target, value):
        value = copied(t, value)

    def store(indices: Indices) -> None:
        var = storable(t, value, indices, target.dtype)
        t.build.store(target.memory, address(t, target, indices), var)

    for_each(t, target.shape, store)
    t.mutate(target.memory)


def folded(t: Context, shape: Shape, start: Var, step: Callable[[Var, Indices], Var], is_sum: bool = False) -> Var:
    """What `step` makes of `start`, for each index in turn."""
    slot = Slot(start.dtype, is_sum)
    t.build.put(slot, start)
    for_each(t, shape, lambda indices: t.build.put(slot, step(t.build.get(slot), indices)))
    return t.build.get(slot)


def summed(t: Context, shape: Shape, dtype: DType, term: Callable[[Indices], Var]) -> Var:
    build, wide = t.build, {"f": FLOAT, "c": COMPLEX}.get(dtype.kind, INT)
    total = folded(
        t, shape, build.constant(0, wide), lambda x, i: build.apply(e.add, x, build.cast(term(i), wide)), True
    )
    return build.cast(total, dtype)


def scalar_or_array(
    t: Context, shape: Shape, dtype: DType, at: Callable[[Indices], Var], is_in_c_order: bool = True
) -> Value:
    return made(t, shape, dtype, at, is_in_c_order or len(shape) < 2) if shape else t.element(at(()))


def product(t: Context, first: Value, second: Value) -> Value:
    """`first @ second`, for vectors and matrices."""
    a, b = operand(t, first), operand(t, second)
    if not (0 < len(shape_of(a)) < 3 and 0 < len(shape_of(b)) < 3) or BOOL in (a.dtype, b.dtype):
        raise NotTaken("a product of stacks of matrices, of numbers or of booleans")
    a, b = stored(t, a) if len(b.shape) > 1 else a, stored(t, b) if len(a.shape) > 1 else b
    inner, rows, dtype = same_length(t, a.shape[-1], b.shape[0]), len(a.shape) - 1, np.result_type(a.dtype, b.dtype)

    def entry(outer: Indices) -> Var:
        def term(k: Indices) -> Var:
            factors = element(t, a, [*outer[:rows], *k]), element(t, b, [*k, *outer[rows:]])
            return t.build.apply(e.multiply, *(t.build.cast(x, dtype) for x in factors))

        return summed(t, (inner,), dtype, term)

    return scalar_or_array(t, (*a.shape[:-1], *b.shape[1:]), dtype, entry)


def transposed(t: Context, array: Arrayed, axes: Sequence[int]) -> Tensor:
    tensor = stored(t, array)
    shape, strides = (tuple(own[axis] for axis in axes) for own in (tensor.shape, tensor.strides))
    return replace(
        tensor, shape=shape, strides=strides, is_in_c_order=tensor.is_in_c_order and list(axes) == sorted(axes)
    )


def part_of(t: Context, value: Any, position: int) -> Value:
    """The real part, at position 0, or the imaginary one."""
    build = t.build
    if value.dtype != COMPLEX:
        zero = build.constant(0, value.dtype)
        if not position:
            return value
        return (
            replace(value, var=zero, pin=None)
            if isinstance(value, Scalar)
            else mapped(t, zero.dtype, [value], lambda _: zero)
        )
    primitive = (e.real, e.imag)[position]
    if isinstance(value, Scalar):
        return Scalar(build.apply(primitive, value.var), value.is_numpy, t.flag(True))
    if isinstance(value, Formula):
        return mapped(t, FLOAT, [value], lambda x: build.apply(primitive, *x))
    strides = tuple(build.apply(e.multiply, stride, 2) for stride in value.strides)
    return replace(value, dtype=FLOAT, strides=strides, offset=build.apply(e.add, value.offset, position))
