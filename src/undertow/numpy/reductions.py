"""Sums, extremes and moments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from undertow.ir import DType, Primitive, Var
from undertow.numpy.outputs import deliver
from undertow.primitives import elementwise as e
from undertow.primitives.reductions import count, reduce_max, reduce_min, reduce_prod, reduce_sum
from undertow.primitives.views import reshaped
from undertow.tracing.array import Array, as_array, value_of, wrap
from undertow.tracing.dispatch import implements
from undertow.tracing.recorder import record1

_BOOL = np.dtype(bool)


def _over(fold: Callable[..., Var], axis: Any, keepdims: bool, dtype: DType | None, x: Var) -> Var:
    if not x.ndim and axis in (0, -1):
        axis = None
    axes = tuple(range(x.ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, x.ndim)))
    result = fold(x, axes, dtype)
    return result if keepdims else reshaped(result, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


def _reduce(fold: Callable[..., Var], a: Any, axis: Any, keepdims: Any, dtype: Any = None) -> Array:
    if axis is not None and type(axis) is not int:
        axis = tuple(map(int, axis)) if isinstance(axis, tuple) else axis.__index__()
    op = _over, fold, axis, bool(keepdims), None if dtype is None else np.dtype(dtype)
    return wrap(record1(op, a._value if isinstance(a, Array) else value_of(a)))


def _folded(primitive: Primitive, x: Var, axes: tuple[int, ...]) -> Var:
    return primitive(x, axes=axes) if axes else x


def _accumulated(x: Var, dtype: DType | None) -> Var:
    return e.cast(x, np.add.resolve_dtypes((None, x.dtype, None), reduction=True)[0] if dtype is None else dtype)


def _sum(x: Var, axes: tuple[int, ...], dtype: DType | None) -> Var:
    return _folded(reduce_sum, _accumulated(x, dtype), axes)


def _prod(x: Var, axes: tuple[int, ...], dtype: DType | None) -> Var:
    return _folded(reduce_prod, _accumulated(x, dtype), axes)


def _mean(x: Var, axes: tuple[int, ...], dtype: DType | None) -> Var:
    result = (x.dtype if x.dtype.kind in "fc" else np.dtype(np.float64)) if dtype is None else dtype
    x = e.cast(x, np.promote_types(result, np.float32))
    return e.cast(_folded(reduce_sum, x, axes) / count(x, axes), result)


def _extreme(primitive: Primitive) -> Callable[..., Var]:
    def fold(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
        if any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(
                f"{primitive.name}: zero-size array to a reduction with no identity, got shape {x.shape} and axes "
                f"{axes}. Check for an empty array first."
            )
        return _folded(primitive, x, axes)

    return fold


_max, _min = _extreme(reduce_max), _extreme(reduce_min)


def _any(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
    return _folded(reduce_sum, e.cast(x, _BOOL), axes)


def _all(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
    return _folded(reduce_prod, e.cast(x, _BOOL), axes)


@implements(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver("sum", _reduce(_sum, a, axis, keepdims, dtype), out)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver("prod", _reduce(_prod, a, axis, keepdims, dtype), out)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver("mean", _reduce(_mean, a, axis, keepdims, dtype), out)


@implements(np.max, np.amax)
def max(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver("max", _reduce(_max, a, axis, keepdims), out)


@implements(np.min, np.amin)
def min(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver("min", _reduce(_min, a, axis, keepdims), out)


@implements(np.any)
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver("any", _reduce(_any, a, axis, keepdims), out)


@implements(np.all)
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver("all", _reduce(_all, a, axis, keepdims), out)


@implements(np.var)
def var(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False) -> Any:
    x = as_array(a)
    centre = mean(x, axis, dtype, keepdims=True)
    deviation = x - centre
    squares = deviation.real**2 + deviation.imag**2 if x.dtype.kind == "c" else deviation**2
    freedom = (x.size // centre.size if centre.size else 1) - ddof
    return deliver("var", sum(squares, axis, keepdims=keepdims) / float(freedom if freedom > 0 else 0), out)


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: float = 0, keepdims: bool = False) -> Any:
    return deliver("std", np.sqrt(var(a, axis, dtype, None, ddof, keepdims)), out)
