"""Sums, products, extremes and where those lie."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from undertow.arrays.array import Array, as_array, holds_array, value_of, wrap
from undertow.arrays.dispatch import implements
from undertow.dtypes import is_inexact
from undertow.ir import DType, Primitive, Var
from undertow.numpy.outputs import deliver
from undertow.primitives import elementwise as e
from undertow.primitives.ordering import positions
from undertow.primitives.reductions import count, reduce_max, reduce_min, reduce_prod, reduce_sum
from undertow.primitives.sources import INDEX, iota, size
from undertow.primitives.views import reshaped
from undertow.recording.order_rules import as_reduction, order_rule
from undertow.recording.recorder import record1
from undertow.runtime import orders
from undertow.runtime.values import Signature

_BOOL = np.dtype(bool)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """The sorted axes that an `axis` argument names."""
    return tuple(range(rank)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, rank)))


def _reduced_strides(shape: Any, fold: Any, axis: Any, keepdims: bool, dtype: Any, x: Signature) -> tuple[int, ...]:
    return orders.C if fold in (_argmax, _argmin) else as_reduction(shape, axis, keepdims, x)


@order_rule(_reduced_strides)
def _over(fold: Callable[..., Var], axis: Any, keepdims: bool, dtype: DType | None, x: Var) -> Var:
    # NumPy lets a ufunc, though not `mean`, reduce a scalar along its first or last axis.
    axes = () if not x.ndim and axis in (0, -1) and fold is not mean_fold else axes_of(axis, x.ndim)
    result = fold(x, axes, dtype)
    return result if keepdims else reshaped(result, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


def reduce(fold: Callable[..., Var], a: Any, axis: Any, keepdims: Any, dtype: Any = None) -> Array:
    """Record `fold(x, axes, dtype)`, which keeps the axes with length 1."""
    if axis is not None and type(axis) is not int:
        axis = tuple(map(operator.index, axis)) if isinstance(axis, tuple) else operator.index(axis)
    op = _over, fold, axis, bool(keepdims), None if dtype is None else np.dtype(dtype)
    return wrap(record1(op, a._value if isinstance(a, Array) else value_of(a)))


def as_mask(where: Any, shape: tuple[int, ...]) -> Any:
    """A `where=` argument, broadcast to `shape`."""
    mask = as_array(where)
    if mask.dtype != bool and hasattr(where, "dtype"):
        raise TypeError(f"Expected where= to be boolean, got {mask.dtype}. Compare it with 0.")
    return np.broadcast_to(mask.astype(bool, copy=False), shape)


def masked(a: Any, where: Any, fill: Any) -> Any:
    """`a` with `fill` in the places that `where` leaves out."""
    if where is True:
        return a
    x = as_array(a)
    return np.where(as_mask(where, x.shape), x, _in_dtype(fill, x.dtype))


def _in_dtype(number: Any, dtype: DType) -> Any:
    if holds_array(number):
        return as_array(number).astype(dtype)
    return np.array(number, dtype) if type(number) is int else np.asarray(number).astype(dtype)  # an int has to fit


def with_initial(combine: np.ufunc, result: Any, initial: Any) -> Any:
    return result if initial is None else combine(_in_dtype(initial, result.dtype), result)


def _folded(primitive: Primitive, x: Var, axes: tuple[int, ...]) -> Var:
    return primitive(x, axes=axes) if axes else x


def accumulated(x: Var, dtype: DType | None) -> Var:
    """`x` in the dtype in which NumPy sums it."""
    return e.cast(x, np.add.resolve_dtypes((None, x.dtype, None), reduction=True)[0] if dtype is None else dtype)


def _sum(x: Var, axes: tuple[int, ...], dtype: DType | None) -> Var:
    return _folded(reduce_sum, accumulated(x, dtype), axes)


def _prod(x: Var, axes: tuple[int, ...], dtype: DType | None) -> Var:
    return _folded(reduce_prod, accumulated(x, dtype), axes)


def mean_fold(x: Var, axes: tuple[int, ...], dtype: DType | None) -> Var:
    result = (x.dtype if is_inexact(x.dtype) else np.dtype(np.float64)) if dtype is None else dtype
    x = e.cast(e.cast(x, result), np.promote_types(result, np.float32))
    return e.cast(_folded(reduce_sum, x, axes) / count(x, axes), result)


def _extreme(primitive: Primitive) -> Callable[..., Var]:
    def fold(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
        if any(x.shape[axis] == 0 for axis in axes):
            raise ValueError(
                f"{primitive.name}: zero-size array to a reduction with no identity, got shape {x.shape} and axes "
                f"{axes}. Check for an empty array first, or pass initial=."
            )
        return _folded(primitive, x, axes)

    return fold


_max, _min = _extreme(reduce_max), _extreme(reduce_min)


def _first_at(extreme: Callable[..., Var]) -> Callable[..., Var]:
    def fold(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
        attains = e.equal(x, extreme(x, axes, None)) | e.isnan(x)
        places = positions(x, axes[0]) if len(axes) == 1 else iota(shape=x.shape)
        return _folded(reduce_min, e.where(attains, places, size(shape=x.shape)), axes)

    return fold


_argmax, _argmin = _first_at(_max), _first_at(_min)


def _any(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
    return _folded(reduce_sum, e.cast(x, _BOOL), axes)


def _all(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
    return _folded(reduce_prod, e.cast(x, _BOOL), axes)


def _count_nonzero(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
    return _sum(e.cast(x, _BOOL), axes, INDEX)


def _accumulation(function: Any, fold: Callable[..., Var], combine: np.ufunc) -> Callable[..., Any]:
    name = function.__name__

    @implements(function)
    def accumulation(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        if where is True and initial is None is out:
            return reduce(fold, a, axis, keepdims, dtype)
        result = reduce(fold, masked(a, where, combine.identity), axis, keepdims, dtype)
        return deliver(name, with_initial(combine, result, initial), out)

    return accumulation


sum, prod = _accumulation(np.sum, _sum, np.add), _accumulation(np.prod, _prod, np.multiply)


def _extremum(functions: tuple[Any, ...], fold: Callable[..., Var], combine: np.ufunc) -> Callable[..., Any]:
    name = functions[0].__name__

    @implements(*functions)
    def extremum(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        if initial is None:
            if where is not True:
                raise ValueError(f"{name} has no identity, so where= needs initial= too.")
            return deliver(name, reduce(fold, a, axis, keepdims), out)
        x = as_array(masked(a, where, initial))
        if not x.size:
            return deliver(name, with_initial(np.add, reduce(_sum, x, axis, keepdims, x.dtype), initial), out)
        return deliver(name, with_initial(combine, reduce(fold, x, axis, keepdims), initial), out)

    return extremum


max, min = _extremum((np.max, np.amax), _max, np.maximum), _extremum((np.min, np.amin), _min, np.minimum)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver("ptp", max(a, axis, None, keepdims) - min(a, axis, None, keepdims), out)


@implements(np.argmax)
def argmax(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return deliver("argmax", reduce(_argmax, a, axis if axis is None else operator.index(axis), keepdims), out)


@implements(np.argmin)
def argmin(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return deliver("argmin", reduce(_argmin, a, axis if axis is None else operator.index(axis), keepdims), out)


@implements(np.any)
def any_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    return deliver("any", reduce(_any, masked(a, where, 0), axis, keepdims), out)


@implements(np.all)
def all_(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True) -> Any:
    return deliver("all", reduce(_all, masked(a, where, 1), axis, keepdims), out)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return reduce(_count_nonzero, a, axis, keepdims)
