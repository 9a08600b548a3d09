"""Sorting and searching. Among equal elements, the gradient follows a stable sort."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import Array, apply, as_array
from undertow.arrays.dispatch import implements
from undertow.ir import Var
from undertow.numpy.layouts import like
from undertow.numpy.shapes import lanes_of, on_last_axis
from undertow.primitives import ordering
from undertow.primitives.elementwise import cast
from undertow.primitives.indexing import gather
from undertow.recording.order_rules import as_copy, order_rule


def _picked(axis: int, x: Var, index: Var) -> Var:
    return gather(x, *(index if other == axis else ordering.positions(x, other) for other in range(x.ndim)))


def picked(x: Any, index: Any, axis: int) -> Any:
    """`take_along_axis` for int64 indices that are in range by construction, so that they need not be read."""
    return apply((_picked, axis), x, index)


@order_rule(as_copy)
def _sort(axis: int, x: Var) -> Var:
    return on_last_axis(ordering.sort, axis, x)


def _argsort(axis: int, kind: Any, x: Var) -> Var:
    return on_last_axis(ordering.argsort, axis, x, kind=kind)


def _kind(kind: Any, order: Any, stable: Any) -> Any:
    if kind is not None or order is not None:
        np.sort([0], kind=kind, order=order, stable=stable)  # NumPy checks the arguments
    return "stable" if stable else kind


def _reversed(x: Any) -> Any:
    """Numbers in the opposite order, in which NaN is still last. Doing this twice changes nothing."""
    return ~x if x.dtype.kind in "biu" else -x


@implements(np.sort)
def sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: bool = False
) -> Any:
    _kind(kind, order, stable)
    x, axis = lanes_of(a, axis)
    return like(x, _reversed(apply((_sort, axis), _reversed(x)))) if descending else apply((_sort, axis), x)


@implements(np.argsort)
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None, descending: bool = False
) -> Any:
    x, axis = lanes_of(np.atleast_1d(as_array(a)), axis)
    if descending:
        return argsort(_reversed(x), axis, stable=True)
    return apply((_argsort, axis, _kind(kind, order, stable)), x)


@implements(np.sort_complex)
def sort_complex(a: Any) -> Any:
    x = as_array(a)
    return sort(x).astype(np.sort_complex(np.zeros(1, x.dtype)).dtype)


@implements(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None, descending: Any = None
) -> Any:
    x, axis = lanes_of(a, axis)
    return like(x, picked(x, np.argpartition(_reversed(x) if descending else x, kth, axis, kind, order), axis))


def _searchsorted(side: str, ordered: Var, x: Var) -> Var:
    if ordered.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"searchsorted: expected one axis and 'left' or 'right', got {ordered.shape} and {side!r}.")
    dtype = np.result_type(ordered.dtype, x.dtype)
    return ordering.searchsorted(cast(ordered, dtype), cast(x, dtype), side=side)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Array:
    return apply((_searchsorted, side), a if sorter is None else as_array(a)[sorter], v)
