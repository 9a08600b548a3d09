"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from undertow.arrays import lenses
from undertow.arrays.array import Array, apply, as_array, viewed
from undertow.arrays.dispatch import implements
from undertow.ir import Var
from undertow.numpy.outputs import deliver
from undertow.numpy.shapes import at_least
from undertow.primitives.elementwise import where
from undertow.primitives.indexing import scatter
from undertow.primitives.sources import iota, length
from undertow.primitives.views import full
from undertow.recording.order_rules import order_rule
from undertow.runtime.values import Signature


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    x: Any = at_least("diagonal", a, 2)
    if (axis1, axis2) != (0, 1):
        x = np.moveaxis(x, (axis1, axis2), (0, 1))
    return viewed(x, lenses.diagonal, operator.index(offset))


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return deliver("trace", diagonal(a, offset, axis1, axis2).sum(-1, dtype), out)


def _on_diagonal(offset: int, v: Var) -> Var:
    side, steps = v.shape[0] + abs(offset), iota(shape=v.shape)
    moved = steps + length(abs(offset)) if offset else steps
    return scatter(full((side, side), 0, v.dtype), v, *((steps, moved) if offset > 0 else (moved, steps)))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Array:
    x = as_array(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: expected one or two axes, got shape {x.shape}. Use np.diagonal or np.diagflat.")
    return diagonal(x, k) if x.ndim == 2 else diagflat(x, k)


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Array:
    x = as_array(v)
    return apply((_on_diagonal, operator.index(k)), x if x.ndim == 1 else x.reshape(-1))


def triangle_strides(shape: tuple[int, ...], *arguments: Any) -> tuple[int, ...]:
    """The order rule of `tril` and `triu`."""
    x = next(x for x in arguments if isinstance(x, Signature))
    return np.tril(x.miniature()).strides


@order_rule(triangle_strides)
def _triangle(lower: bool, x: Var, offset: Var) -> Var:
    if not x.ndim:
        raise TypeError("tril and triu expect an array with at least one axis, got a scalar.")
    rows, columns = iota(shape=(x.shape[-2:][0], 1)) + offset, iota(shape=x.shape[-1:])
    return where(columns <= rows if lower else columns >= rows, x, 0)


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Array:
    return apply((_triangle, True), m, np.int64(k))


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Array:
    return apply((_triangle, False), m, np.int64(k))
