"""Making arrays. In `undertow.numpy` these always give an `Array`; plain NumPy reaches them through `like=`."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir import DType, Var
from undertow.numpy.shapes import as_shape
from undertow.primitives import views
from undertow.tracing import array as arrays
from undertow.tracing.array import Array, as_array, cell, holds_array, operand
from undertow.tracing.borrowing import check_dtype
from undertow.tracing.dispatch import implements
from undertow.tracing.ops import fitted
from undertow.tracing.recorder import record


def _checked(shape: tuple[int, ...], dtype: DType) -> None:
    check_dtype(dtype)
    np.broadcast_to(np.empty((), dtype), shape)  # NumPy refuses negative lengths and impossible sizes


def _constant(shape: tuple[int, ...], dtype: DType, number: int) -> Var:
    _checked(shape, dtype)
    return views.full(shape, number, dtype)


def _filled(shape: tuple[int, ...], dtype: DType | None, fill: Var) -> Var:
    dtype = fill.dtype if dtype is None else dtype
    _checked(shape, dtype)
    return fitted(shape, dtype, fill)


@implements(np.zeros, np.empty)
def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None) -> Array:
    return cell(record((_constant, as_shape(shape), np.dtype(dtype), 0)))


@implements(np.ones)
def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None) -> Array:
    return cell(record((_constant, as_shape(shape), np.dtype(dtype), 1)))


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
) -> Array:
    fill = operand(fill_value if holds_array(fill_value) else np.asarray(fill_value, dtype))
    return cell(record((_filled, as_shape(shape), None if dtype is None else np.dtype(dtype)), fill))


def _like(prototype: Any, shape: Any, dtype: Any) -> tuple[Any, Any]:
    x = as_array(prototype) if holds_array(prototype) else np.asarray(prototype)
    return x.shape if shape is None else shape, x.dtype if dtype is None else dtype


@implements(np.zeros_like, np.empty_like)
def zeros_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    return zeros(*_like(a, shape, dtype))


@implements(np.ones_like)
def ones_like(
    a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
) -> Array:
    return ones(*_like(a, shape, dtype))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    shape, dtype = _like(a, shape, dtype)
    return full(shape, fill_value, dtype)


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None, like: Any = None
) -> Array:
    result = arrays.asarray(a, dtype)
    if copy is False and result is not a:
        raise ValueError("asarray: unable to avoid a copy. Only an Array of the right dtype can be used as it is.")
    return cell(result._value) if copy and result is a else result


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
) -> Array:
    result = asarray(object, dtype, copy=copy)
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape) if ndmin > result.ndim else result


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Array:
    return array(a)


# What `undertow.numpy` offers even when no argument is an `Array`.
CREATORS = {np.zeros, np.empty, np.ones, np.full, np.zeros_like, np.empty_like, np.ones_like, np.full_like}
CREATORS |= {np.asarray, np.asanyarray, np.array, np.copy}
