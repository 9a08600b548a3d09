"""Primitives that lay elements out anew, and the writes that undo a slice."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.ir import Dim, DType, Kind, Primitive, Shape, Type, Var
from undertow.primitives.elementwise import add
from undertow.primitives.rules import Sparse, broadcast_shapes, each
from undertow.primitives.sources import length, literal


def _reshape_type(x: Type, shape: Shape) -> Type:
    old, new = ([dim for dim in dims if dim != 1] for dims in (x.shape, shape))
    # Comparing tells `generalise` which lengths are carried over: those that match from either end.
    for end in (0, -1):
        while old and new and old[end] == new[end]:
            del old[end], new[end]
    return Type(shape, x.dtype)


def _broadcast_type(x: Type, shape: Shape) -> Type:
    if broadcast_shapes("broadcast_to", x.shape, shape) != shape:
        raise ValueError(f"could not broadcast input array from shape {x.shape} into shape {shape}; reshape it to fit.")
    return Type(shape, x.dtype)


reshape: Primitive = Primitive(
    "reshape",
    Kind.VIEW,
    lambda x, shape: x.reshape(shape),
    _reshape_type,
    each(lambda g, _, x, shape: reshape(g, shape=x.shape)),
    cost=0,
)
transpose: Primitive = Primitive(
    "transpose",
    Kind.VIEW,
    lambda x, axes: x.transpose(axes),
    lambda x, axes: Type(tuple(x.shape[axis] for axis in axes), x.dtype),
    each(lambda g, _, x, axes: transpose(g, axes=inverse_permutation(axes))),
    cost=0,
)
# The expander sums every cotangent down to its operand's shape, so this rule has nothing left to do.
broadcast = Primitive("broadcast", Kind.VIEW, np.broadcast_to, _broadcast_type, each(lambda g, _, x, shape: g), cost=0)


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def reshaped(x: Var, shape: Sequence[Dim]) -> Var:
    return x if x.shape == tuple(shape) else reshape(x, shape=tuple(shape))


def transposed(x: Var, axes: Sequence[int]) -> Var:
    return x if list(axes) == list(range(x.ndim)) else transpose(x, axes=tuple(axes))


def broadcasted(x: Var, shape: Sequence[Dim]) -> Var:
    return x if x.shape == tuple(shape) else broadcast(x, shape=tuple(shape))


def full(shape: Sequence[Dim], number: Any, dtype: DType) -> Var:
    return broadcasted(literal(number, dtype), shape)


# A window is `shape` elements. Along each of `axes` it begins at a start, which is an operand, and moves by a step;
# along the other axes it is whole. Whoever records a start has checked that the window lies inside the array.
# Starts are scalar inputs or `size` nodes, so that the compiler can fold them into addresses.


def _window(starts: Sequence[Any], shape: Sequence[int], axes: Sequence[int], steps: Sequence[int]) -> tuple[Any, ...]:
    index = [builtins.slice(None)] * len(shape)
    for start, axis, step in zip(starts, axes, steps):
        stop = start + shape[axis] * step
        index[axis] = builtins.slice(start, stop if stop >= 0 else None, step) if shape[axis] else builtins.slice(0)
    return (*index, ...)


def _check_window(whole: Shape, part: Shape, axes: Sequence[int]) -> None:
    if len(whole) != len(part) or any(a != b for axis, (a, b) in enumerate(zip(whole, part)) if axis not in axes):
        raise ValueError(f"A window of shape {part} along axes {axes} does not fit an array of shape {whole}.")


def _slice_type(x: Type, *starts: Type, shape: Shape, axes: tuple[int, ...], steps: tuple[int, ...]) -> Type:
    _check_window(x.shape, shape, axes)
    return Type(shape, x.dtype)


def _update_type(x: Type, part: Type, *starts: Type, axes: tuple[int, ...], steps: tuple[int, ...]) -> Type:
    _check_window(x.shape, part.shape, axes)
    return x


def _update(x: Any, part: Any, *starts: Any, axes: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    x[_window(starts, part.shape, axes, steps)] = part
    return x


def _update_add(x: Any, part: Any, *starts: Any, axes: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    x[_window(starts, part.shape, axes, steps)] += part
    return x


def _slice_rule(g: Var, _: Var, x: Var, *starts: Var, shape: Shape, **window: Any) -> Sparse:
    return Sparse(lambda total: update_add(total, g, *starts, **window))


def _part_rule(g: Var, _: Var, x: Var, part: Var, *starts: Var, **window: Any) -> Var:
    return slice(g, *starts, shape=part.shape, **window)


def _overwritten_rule(g: Var, _: Var, x: Var, part: Var, *starts: Var, **window: Any) -> Var:
    return update(g, full(part.shape, 0, g.dtype), *starts, **window)


slice = Primitive(
    "slice",
    Kind.VIEW,
    lambda x, *starts, shape, axes, steps: x[_window(starts, shape, axes, steps)],
    _slice_type,
    each(_slice_rule),
    cost=0,
)
update = Primitive("update", Kind.SCATTER, _update, _update_type, each(_overwritten_rule, _part_rule))
update_add = Primitive(
    "update_add", Kind.SCATTER, _update_add, _update_type, each(lambda g, *_, **window: g, _part_rule), combine=add
)


def narrowed(x: Var, axis: int, start: Dim, count: Dim, step: int = 1) -> Var:
    """`count` elements of `x` along one axis."""
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return slice(x, length(start), shape=shape, axes=(axis,), steps=(step,))


def _concatenate_type(*parts: Type, axis: int, shape: Shape) -> Type:
    for part in parts:
        _check_window(shape, part.shape, (axis,))
    return Type(shape, parts[0].dtype)


def _concatenate_rule(position: int, g: Var, _: Var, *parts: Var, axis: int, shape: Shape) -> Var:
    start: Dim = 0
    for part in parts[:position]:
        start = start + part.shape[axis]
    return narrowed(g, axis, start, parts[position].shape[axis])


concatenate = Primitive(
    "concatenate",
    Kind.JOIN,
    lambda *parts, axis, shape: np.concatenate(parts, axis),
    _concatenate_type,
    _concatenate_rule,
)


def joined(parts: Sequence[Var], axis: int) -> Var:
    total: Dim = 0
    for part in parts:
        total = total + part.shape[axis]
    return concatenate(*parts, axis=axis, shape=(*parts[0].shape[:axis], total, *parts[0].shape[axis + 1 :]))
