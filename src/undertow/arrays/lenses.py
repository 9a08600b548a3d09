"""How a view is derived from its base, and how a write to the view gets back there."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from undertow.arrays.ops import fitted, in_order
from undertow.ir import DType, Var
from undertow.primitives import elementwise as e
from undertow.primitives import views
from undertow.primitives.indexing import gather, scatter
from undertow.primitives.sources import INDEX, iota, length
from undertow.recording.lengths import Length
from undertow.recording.order_rules import BY_LENGTHS, RULES, as_first
from undertow.recording.recorder import record
from undertow.runtime import orders
from undertow.runtime.orders import C, Order
from undertow.runtime.values import Signature, Value

# A lens is `(op, numbers)`. The op is `(read, parameter)`, and `KINDS[read]` has the rest.
Lens: TypeAlias = tuple[tuple[Any, Any], Sequence[Any]]

# A basic index has one item for each axis of the base and each new axis. An item is one of these, or a window
# `(count, step, start)`. The start of a window may be None; it is then an operand, as the position for PICK always is.
NEW, WHOLE, PICK = "new", "whole", "pick"
Layout: TypeAlias = tuple[Any, ...]


def _window(layout: Layout, x: Var, numbers: Sequence[Var]) -> tuple[list[Var], dict[str, Any], list[Any], list[Any]]:
    """The starts and parameters of a `slice`, its shape, and the shape that the user sees."""
    starts, axes, steps = [], [], []
    seen: list[Any] = []
    shape, given = list(x.shape), iter(numbers)
    axis = 0
    for item in layout:
        if item == NEW:
            seen.append(1)
            continue
        if item != WHOLE:
            shape[axis], step, start = (1, 1, None) if item == PICK else item
            starts.append(next(given) if start is None else length(start))
            axes.append(axis)
            steps.append(step)
        if item != PICK:
            seen.append(shape[axis])
        axis += 1
    return starts, {"axes": tuple(axes), "steps": tuple(steps)}, shape, seen + shape[axis:]


def _at_any_steps(x: Var, starts: Sequence[Var], shape: Sequence[Any], axes: Any, steps: Any) -> Var:
    """A slice has its steps built in. With this form, one recipe serves all that are above 1."""
    for start, axis, step in zip(starts, axes, steps):
        if isinstance(step, Length):
            order, positions = _in_front(axis, x), iota(shape=(shape[axis],)) * length(step) + e.cast(start, INDEX)  # type: ignore[arg-type]
            x = views.transposed(gather(views.transposed(x, order), positions), views.inverse_permutation(order))
        else:
            narrow = (*x.shape[:axis], shape[axis], *x.shape[axis + 1 :])
            x = views.slice(x, start, shape=narrow, axes=(axis,), steps=(step,))
    return x


def index(layout: Layout, x: Var, *numbers: Var) -> Var:
    starts, window, shape, seen = _window(layout, x, numbers)
    if Length in map(type, window["steps"]):
        return views.reshaped(_at_any_steps(x, starts, shape, **window), seen)
    return views.reshaped(views.slice(x, *starts, shape=tuple(shape), **window) if starts else x, seen)


def _write_index(layout: Layout, x: Var, new: Var, *numbers: Var) -> Var:
    starts, window, shape, seen = _window(layout, x, numbers)
    part = views.reshaped(fitted(tuple(seen), x.dtype, new), shape)
    return views.update(x, part, *starts, **window) if starts else part


def _mimic_index(x: np.ndarray, layout: Layout) -> Any:
    simple = {NEW: None, WHOLE: slice(None), PICK: 0}
    strided: Any = x[(*(simple[item] if item in simple else slice(None, None, item[1]) for item in layout), ...)]
    counts = (slice(None) if item in simple else slice(item[0]) for item in layout if item != PICK)
    return strided[(*counts, ...)]


def _in_front(axis: int, x: Var) -> tuple[int, ...]:
    return (axis, *range(axis), *range(axis + 1, x.ndim))


def pick(axis: int, x: Var, position: Var) -> Var:
    """As `index` with one PICK, where the position is an int64 value and not a number."""
    return gather(views.transposed(x, _in_front(axis, x)), position)


def _write_pick(axis: int, x: Var, new: Var, position: Var) -> Var:
    order = _in_front(axis, x)
    moved = views.transposed(x, order)
    written = scatter(moved, fitted(moved.shape[1:], x.dtype, new), position)  # type: ignore[arg-type]
    return views.transposed(written, views.inverse_permutation(order))


def transpose(axes: tuple[int, ...], x: Var) -> Var:
    return views.transposed(x, axes)


def _write_transpose(axes: tuple[int, ...], x: Var, new: Var) -> Var:
    return views.transposed(new, views.inverse_permutation(axes))


def reshape(shape: tuple[int, ...], x: Var) -> Var:
    return views.reshaped(x, shape)


def _write_reshape(shape: tuple[int, ...], x: Var, new: Var) -> Var:
    return views.reshaped(new, x.shape)


def broadcast(shape: tuple[int, ...], x: Var) -> Var:
    return views.broadcasted(x, shape)


def _diagonal_indices(offset: int, x: Var) -> tuple[Var, Var]:
    row, column = max(-offset, 0), max(offset, 0)
    steps = iota(shape=(max(min(x.shape[0] - row, x.shape[1] - column), 0),))  # type: ignore[type-var]
    return steps + length(row) if row else steps, steps + length(column) if column else steps


def diagonal(offset: int, x: Var) -> Var:
    """A diagonal of the first two axes, as the last axis."""
    picked = gather(x, *_diagonal_indices(offset, x))
    return views.transposed(picked, (*range(1, picked.ndim), 0))


def writable_diagonal(offset: int, x: Var) -> Var:
    return diagonal(offset, x)


def _write_diagonal(offset: int, x: Var, new: Var) -> Var:
    return scatter(x, views.transposed(new, (new.ndim - 1, *range(new.ndim - 1))), *_diagonal_indices(offset, x))


def windows(window: tuple[int, int], x: Var) -> Var:
    """All runs of some length along one axis. The elements of a run lie along a new last axis."""
    count, axis = window
    moved = views.transposed(x, _in_front(axis, x))
    runs = gather(moved, iota(shape=(x.shape[axis] - count + 1, 1)) + iota(shape=(count,)))
    return views.transposed(runs, (*range(2, axis + 2), 0, *range(axis + 2, runs.ndim), 1))


def part(name: str, z: Var) -> Var:
    return e.real(z) if name == "real" else e.imag(z)


def _write_part(name: str, z: Var, new: Var) -> Var:
    return e.make_complex(new, e.imag(z)) if name == "real" else e.make_complex(e.real(z), new)


def paired(dtype: DType, x: Var) -> Var:
    """Complex numbers as pairs of reals along the last axis, or the other way round."""
    *leading, count = x.shape
    if dtype.kind == "c":
        halves = (views.narrowed(x, x.ndim - 1, start, count // 2, 2) for start in (0, 1))  # type: ignore[operator]
        return e.make_complex(*halves)
    column = views.reshaped(x, (*x.shape, 1))
    return views.reshaped(views.joined([e.real(column), e.imag(column)], x.ndim), (*leading, count * 2))


def bits(dtype: DType, x: Var) -> Var:
    return e.bitcast(x, dtype=dtype)


def spaced(strides: tuple[int, ...], x: Var) -> Var:
    """All of `x`, said to have strides that no dense array has: with gaps, reversed or broadcast."""
    return x


class LensKind(NamedTuple):
    """
    Attributes:
        write: `(parameter, base, new, *numbers)` to the base with `new` in the view's place; None if read-only.
        mimic: `(ndarray, parameter)` to NumPy's own view. It must not touch the elements.
        outline: As `mimic`, for an ndarray of which only the shape and strides count. It may reach beyond the memory.
    """

    write: Any
    mimic: Any
    outline: Any


KINDS: dict[Any, LensKind] = {}


def declare(read: Any, write: Any, mimic: Any, outline: Any = None) -> None:
    """Add a kind of lens. What it shows has the memory order of NumPy's view, and a write keeps that of the base."""
    KINDS[read] = LensKind(write, mimic, outline or mimic)
    RULES[read] = partial(_strides_seen, outline or mimic)
    if write is not None:
        RULES[write] = as_first


def _strides_seen(mimic: Any, shape: tuple[int, ...], parameter: Any, x: Signature, *numbers: Any) -> tuple[int, ...]:
    try:
        return mimic(orders.hollow(x.shape, x.dtype, x.order), parameter).strides
    except ValueError:  # NumPy has no such view, so this is a copy
        return C


declare(index, _write_index, _mimic_index)
declare(pick, _write_pick, lambda x, axis: x[(*[slice(None)] * axis, 0, ...)])
declare(transpose, _write_transpose, np.transpose)
declare(reshape, _write_reshape, lambda x, shape: x.reshape(shape, copy=False))
declare(broadcast, None, np.broadcast_to)
declare(diagonal, None, np.diagonal)
declare(writable_diagonal, _write_diagonal, np.diagonal)
declare(windows, None, lambda x, window: sliding_window_view(x, *window))
declare(part, _write_part, getattr)
declare(paired, lambda dtype, x, new: paired(x.dtype, new), np.ndarray.view)
declare(spaced, lambda strides, x, new: new, lambda x, strides: x, lambda x, strides: as_strided(x, x.shape, strides))
# A write would take a gradient into integers.
declare(bits, None, np.ndarray.view)
BY_LENGTHS.update([reshape, windows, paired, spaced, bits])


def look(value: Value, lens: Lens) -> Value:
    op, numbers = lens
    return record(op, value, *numbers)


def is_writable(lenses: Sequence[Lens]) -> bool:
    return all(KINDS[read].write is not None for (read, _), _ in lenses)


def write(base: Value, lenses: Sequence[Lens], new: Any) -> Value:
    """`base` with `new` in place of what `lenses` show of it. The memory order stays."""
    if not lenses:
        return in_order(new, base.signature.order)
    if len(lenses) == 1:
        (read, parameter), numbers = lenses[0]
        return record((KINDS[read].write, parameter), base, new, *numbers)
    seen = [base]
    for lens in lenses[:-1]:
        seen.append(look(seen[-1], lens))
    for ((read, parameter), numbers), value in zip(reversed(lenses), reversed(seen)):
        new = record((KINDS[read].write, parameter), value, new, *numbers)
    return new


@lru_cache(maxsize=4096)
def skeleton(shape: tuple[int, ...], dtype: DType, ops: tuple[tuple[Any, Any], ...], order: Order = C) -> np.ndarray:
    """An ndarray with the shape, dtype and strides of NumPy's view of a dense base. It has no memory: never read it."""
    array = orders.hollow(shape, dtype, orders.dense(shape, order))
    for read, parameter in ops:
        array = KINDS[read].outline(array, parameter)
    return array
