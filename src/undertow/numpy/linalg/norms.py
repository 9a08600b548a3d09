"""Norms, condition numbers and ranks. At 0 a norm has slope 0, as `abs` has."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from undertow.arrays.array import apply, as_array, unboxed
from undertow.arrays.dispatch import implements
from undertow.ir import Var
from undertow.numpy.linalg.decompositions import svd, svdvals
from undertow.numpy.linalg.operands import call, is_differentiated, matrices
from undertow.primitives import elementwise as e
from undertow.primitives import solvers
from undertow.primitives.markers import valued
from undertow.primitives.reductions import reduce_sum
from undertow.primitives.views import reshaped
from undertow.recording.order_rules import as_reduction, order_rule


def _square(x: Var) -> Var:
    """A square underflows long before its root does. Its slope is then 0, since the root's may be infinite."""
    square = e.square(x)
    return valued(square, e.square(e.where(e.equal(square, 0), x - e.stop_gradient(x), x)))


@order_rule(lambda shape, axes, x: as_reduction(shape, axes, False, x))
def _sum_of_squares(axes: tuple[int, ...], x: Var) -> Var:
    squares = _square(e.real(x)) + _square(e.imag(x)) if x.dtype.kind == "c" else _square(x)
    total = reduce_sum(squares, axes=tuple(sorted(axes))) if axes else squares
    return reshaped(total, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


def _largest(x: Any, axis: Any) -> Any:
    """The maximum of values that are not negative: 0 if there are none."""
    return x.max(axis) if x.size else x.sum(axis)


def _of_vectors(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"norm: invalid norm order {ord!r} for vectors. Give a number, or two axes for a matrix norm.")
    if is_differentiated(ord):
        return _of_order(x, ord, axes)
    if ord is None or ord == 2:
        return apply(e.sqrt, apply((_sum_of_squares, axes), x))
    if ord == 0:
        return (x != 0).sum(axes, dtype=np.finfo(x.dtype).dtype)
    if ord == 1:
        return abs(x).sum(axes)
    if abs(ord) == math.inf:
        return _largest(abs(x), axes) if ord > 0 else abs(x).min(axes)
    return _of_order(x, float(ord) if isinstance(ord, np.generic) else ord, axes)


def _of_order(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    return (abs(x) ** ord).sum(axes) ** (1 / ord)


def _of_matrices(x: Any, ord: Any, axes: tuple[int, ...]) -> Any:
    if ord in (None, "fro", "f"):
        return _of_vectors(x, 2, axes)
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"norm: invalid norm order {ord!r} for matrices. Give 'fro', 'nuc', ±1, ±2 or ±inf.")
    x = np.moveaxis(x, axes, (-2, -1))
    if ord == "nuc":
        return svdvals(x).sum(-1)
    sizes = svdvals(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
    return _largest(sizes, -1) if ord > 0 else sizes.min(-1)


def _norm(measure: Any, x: Any, ord: Any, axis: Any, keepdims: bool) -> Any:
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    result = measure(x if x.dtype.kind in "fc" else x.astype(float), ord, axes)
    return result.reshape([1 if axis in axes else dim for axis, dim in enumerate(x.shape)]) if keepdims else result


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_array(x)
    count = x.ndim if axis is None else len(axis) if isinstance(axis, tuple) else 1
    if count not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(f"norm: expected one axis or two, got {count}. Use vector_norm for more.")
    return _norm(_of_matrices if count == 2 else _of_vectors, x, ord, axis, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _norm(_of_vectors, as_array(x), ord, axis, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(_of_matrices, as_array(x), ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Any:
    (x,) = matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise np.linalg.LinAlgError(f"cond: not defined on empty arrays, got shape {x.shape}.")
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(call(solvers.inverse, x)[0], ord=p)
    return unboxed(np.where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), math.inf, ratio))


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: tol and rtol cannot both be set. Give one of them.")
    a = as_array(A)
    if a.ndim < 2:
        return int((a != 0).any())
    s = svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = _largest(s, -1) * (max(a.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol)
    return (s > as_array(tol)[..., None]).sum(-1)
