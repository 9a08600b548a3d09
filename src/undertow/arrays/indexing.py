"""NumPy's index expressions, taken apart and checked. Every index is known to be in range before it is recorded."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays import lenses
from undertow.arrays.basic import basic, ellipsis_length, out_of_bounds
from undertow.arrays.lenses import Lens
from undertow.arrays.ops import astype, fitted
from undertow.ir import DType, Primitive, Var
from undertow.primitives import indexing as primitives
from undertow.primitives.elementwise import equal, where
from undertow.primitives.ordering import scatter_max
from undertow.primitives.sources import INDEX, iota
from undertow.primitives.views import full, reshaped, transposed
from undertow.recording.batches import every_example
from undertow.recording.borrowing import adopt
from undertow.recording.order_rules import order_rule
from undertow.recording.recorder import record
from undertow.recording.transcripts import fails, is_unknown
from undertow.runtime import orders
from undertow.runtime.values import Signature, Value

_MAX_REMEMBERED = 1024  # elements of an index
_FEW = 64  # below this many, a set finds a repeated index sooner than NumPy does


class _Unknown:
    """An int64 index with no one ndarray: it differs between the examples of a `vmap`, or the replays of a `jit`."""

    dtype = INDEX

    def __init__(self, value: Value) -> None:
        self.value = value if value.signature.dtype == INDEX else record((astype, INDEX), value)
        self.shape = value.signature.shape

    def extremes(self, length: int) -> tuple[int, ...]:
        """The least and the greatest element, if either is out of range."""
        return _extremes(every_example(self.value)) if fails(self.value, partial(_is_outside, length)) else ()


_ARRAYS = (np.ndarray, _Unknown)


class Selection(NamedTuple):
    """An index with arrays in it.

    Attributes:
        lenses: They apply the slices and bring the indexed axes to the front.
        indices: One int64 array for each of those axes, owned by the selection.
        position: Where the axes of the broadcast indices go in the result.
    """

    lenses: tuple[Lens, ...]
    indices: list[Any]
    position: int


def _as_index(item: Any) -> Any:
    if item is None or item is ... or type(item) is slice or (type(item) is np.ndarray and item.dtype.kind in "biu"):
        return item
    if hasattr(item, "_lenses") and item.dtype.kind in "iu" and is_unknown(item._value):
        return _Unknown(item._value)
    if hasattr(type(item), "__index__") and not hasattr(item, "dtype") and not isinstance(item, bool):
        item = operator.index(item)
    array = np.asarray(item)
    if hasattr(item, "_lenses") and item._value.signature.order:
        array = orders.arranged(array, item._value.signature.order)
    if array.size == 0 and not hasattr(item, "dtype"):
        return array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), None and integer or boolean arrays are valid indices, "
            f"got {array.dtype}. Convert it with int() or .astype(int)."
        )
    return array


def picks(items: tuple[Any, ...], shape: tuple[int, ...]) -> list[Lens] | None:
    """The lenses for an index that is basic but for integers that are not known. None if it holds anything else."""
    unknown = [
        getattr(item, "_is_scalar", False) and item.dtype.kind in "iu" and is_unknown(item._value) for item in items
    ]
    whole = tuple([slice(None) if flag else item for item, flag in zip(items, unknown)])
    if True not in unknown or (first := basic(whole, shape)) is None:
        return None
    skipped = ellipsis_length(items, shape, sum(item is not None and item is not ... for item in items))
    chain, axis, shown = [first], 0, 0
    for item, flag in zip(items, unknown):
        if flag:
            (index,) = _checked([(_Unknown(item._value), axis, shape[axis])])
            chain.append(((lenses.pick, shown), [index.value]))
        axis += skipped if item is ... else item is not None
        shown += skipped if item is ... else item is None or type(item) is slice
    return chain


def _axes_used(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype == bool:
        return item.ndim
    return 0 if item is None or item is ... else 1


def select(index: tuple[Any, ...], shape: tuple[int, ...]) -> Selection:
    items = list(map(_as_index, index))
    return _of_whole_axes(items, shape) or _general(items, shape)


def _of_whole_axes(items: list[Any], shape: tuple[int, ...]) -> Selection | None:
    """The commonest selection, with nothing but integer arrays and `:`."""
    if len(items) > len(shape):
        return None
    chosen, axes = [], []
    for axis, item in enumerate(items):
        if type(item) is np.ndarray and item.dtype.kind != "b":
            chosen.append((item, axis, shape[axis]))
            axes.append(axis)
        elif type(item) is not slice or not (item.start is item.stop is item.step is None):
            return None
    chain, position = _arrangement(tuple(axes), len(shape))
    return Selection(chain, _checked(chosen), position)


def _general(items: list[Any], shape: tuple[int, ...]) -> Selection:
    skipped = ellipsis_length(items, shape, sum(map(_axes_used, items)))
    plain: list[Any] = []  # the basic index that goes first, with one item for each axis of its result
    chosen: dict[int, tuple[Any, int, int]] = {}  # by axis of that result: index, axis of the array, length
    axis = 0
    for item in items:
        if item is ...:
            plain += [slice(None)] * skipped
            axis += skipped
        elif not isinstance(item, _ARRAYS):
            plain.append(item)
        elif isinstance(item, _Unknown) or item.dtype != bool:
            chosen[len(plain)] = item, axis, shape[axis]
            plain.append(slice(None))
        elif item.ndim == 0:
            chosen[len(plain)] = np.zeros(int(item), np.int64), axis, 1
            plain.append(None)
        else:
            if any(given not in (0, length) for given, length in zip(item.shape, shape[axis:])):
                raise IndexError(
                    f"boolean index did not match indexed array: expected a mask of shape "
                    f"{shape[axis : axis + item.ndim]}, got {item.shape}."
                )
            for offset, positions in enumerate(item.nonzero()):
                chosen[len(plain)] = positions, axis + offset, shape[axis + offset]
                plain.append(slice(None))
        axis += _axes_used(item)

    indices = _checked(chosen.values())
    rank = len(plain) + len(shape) - axis
    order = (*chosen, *(other for other in range(rank) if other not in chosen))
    chain: list[Any] = [basic(tuple(plain), shape)] if any(item != slice(None) for item in plain) else []
    if order != tuple(range(rank)):
        chain.append(((lenses.transpose, order), ()))
    places = [place for place, item in enumerate(items) if isinstance(item, _ARRAYS)]
    adjacent = places[-1] - places[0] == len(places) - 1
    return Selection(tuple(chain), indices, order[0] if adjacent else 0)


@lru_cache(maxsize=256)
def _arrangement(indexed: tuple[int, ...], rank: int) -> tuple[tuple[Lens, ...], int]:
    """The lenses and position of a selection whose other axes are whole."""
    order = (*indexed, *(axis for axis in range(rank) if axis not in indexed))
    chain = (((lenses.transpose, order), ()),) if order != tuple(range(rank)) else ()
    return chain, indexed[0] if indexed[-1] - indexed[0] == len(indexed) - 1 else 0


def _extremes(index: np.ndarray) -> tuple[int, ...]:
    return (index.item(index.argmin()), index.item(index.argmax())) if index.size else ()


def _is_outside(length: int, index: np.ndarray) -> bool:
    return not all(-length <= extreme < length for extreme in _extremes(index))


@lru_cache(maxsize=64)
def _examined(content: bytes, shape: tuple[int, ...], dtype: DType) -> tuple[np.ndarray, tuple[int, ...]]:
    index = np.ndarray(shape, dtype, content)
    return index.astype(INDEX, copy=False), _extremes(index)


def _owned(index: Any) -> tuple[Any, tuple[int, ...]]:
    """An int64 index that nothing can change afterwards, and its extremes. Loops use the same ones again and again."""
    if index.size <= _MAX_REMEMBERED and (index.ndim < 2 or not orders.of_array(index)):
        return _examined(index.tobytes(), index.shape, index.dtype)
    copy = np.array(index, order="K")  # the memory order of an index shows in the result
    return copy.astype(INDEX, copy=False), _extremes(copy)


def _checked(chosen: Iterable[tuple[Any, int, int]]) -> list[Any]:
    indices, error = [], None
    for given, axis, length in chosen:
        index, extremes = (given, given.extremes(length)) if type(given) is _Unknown else _owned(given)
        indices.append(index)
        if extremes and not -length <= extremes[0] <= extremes[1] < length:
            error = error or out_of_bounds(extremes[extremes[0] >= -length], axis, length)
            if not index.shape:
                raise error
    try:
        shape = _common_shape(*[index.shape for index in indices])
    except ValueError:
        shapes = " ".join(str(index.shape) for index in indices)
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {shapes}"
        ) from None
    if error and math.prod(shape):  # NumPy does not look at an array of indices that selects nothing
        raise error
    return indices


_common_shape = lru_cache(maxsize=256)(np.broadcast_shapes)


def _values(indices: list[Any]) -> list[Value]:
    return [index.value if type(index) is _Unknown else adopt(index) for index in indices]


def _placement(position: int, index_axes: int, rank: int) -> list[int]:
    """The transposition that moves the leading `index_axes` axes to `position`."""
    rest = list(range(index_axes, rank))
    return [*rest[:position], *range(index_axes), *rest[position:]]


def _gathered_strides(shape: tuple[int, ...], position: int, x: Signature, *indices: Signature) -> tuple[int, ...]:
    picked = x.miniature()[tuple(index.miniature() for index in indices)]
    return picked.transpose(_placement(position, len(shape) - len(x.shape) + len(indices), len(shape))).strides


@order_rule(_gathered_strides)
def gather_at(position: int, x: Var, *indices: Var) -> Var:
    picked = primitives.gather(x, *indices)
    return transposed(picked, _placement(position, picked.ndim - (x.ndim - len(indices)), picked.ndim))


def _aligned(position: int, shape: tuple[int, ...], rest: tuple[int, ...], dtype: Any, new: Var) -> Var:
    """`new` broadcast to the selection, with the axes of the indices in front."""
    order = _placement(position, len(shape), len(shape) + len(rest))
    seen = tuple((shape + rest)[axis] for axis in order)
    return transposed(fitted(seen, dtype, new), np.argsort(order).tolist())


def _scatter_rows(x: Var, part: Var, kept: Var, *indices: Var) -> Var:
    rest = x.shape[len(indices) :]
    rows = reshaped(part, (math.prod(part.shape[: part.ndim - len(rest)]), *rest))
    return primitives.scatter(x, primitives.gather(rows, kept), *indices)


def _scatter_last(x: Var, part: Var, *indices: Var) -> Var:
    """A scatter whose indices are not known yet. Each write learns by a scatter of its own whether it is the last."""
    order = iota(shape=part.shape[: part.ndim - x.ndim + len(indices)])
    latest = scatter_max(full(x.shape[: len(indices)], 0, INDEX), order, *indices)
    stays = reshaped(equal(primitives.gather(latest, *indices), order), order.shape + (1,) * (part.ndim - order.ndim))
    cleared = primitives.scatter(x, full(part.shape, 0, x.dtype), *indices)
    return primitives.scatter_add(cleared, where(stays, part, 0), *indices)


def gathered(x: Value, selection: Selection) -> Value:
    """The selected elements. `x` has been through the selection's lenses."""
    return record((gather_at, selection.position), x, *_values(selection.indices))


def scattered(x: Value, selection: Selection, new: Any, scatter: Primitive = primitives.scatter) -> Value:
    """`x` with `new` scattered to the selected elements. Of several plain writes to one element, the last stays."""
    indices, (whole, dtype) = selection.indices, (x.signature.shape, x.signature.dtype)
    shape = _common_shape(*[index.shape for index in indices])
    part = record((_aligned, selection.position, shape, whole[len(indices) :], dtype), new)
    if scatter.combine is None and math.prod(shape) > 1:
        if _Unknown in map(type, indices):
            return record(_scatter_last, x, part, *_values(indices))
        flat = np.ravel_multi_index(indices, whole[: len(indices)], mode="wrap").ravel()
        if len(set(flat.tolist())) < len(flat) if len(flat) < _FEW else not (flat[1:] > flat[:-1]).all():
            targets, from_end = np.unique(flat[::-1], return_index=True)
            if len(targets) < len(flat):
                unique = map(np.array, np.unravel_index(targets, whole[: len(indices)]))
                return record(_scatter_rows, x, part, adopt(len(flat) - 1 - from_end), *map(adopt, unique))
    return record(scatter, x, part, *_values(indices))
