"""Making arrays. In `undertow.numpy` these always give an `Array`; plain NumPy reaches them through `like=`.

What an `Array` cannot hold, such as strings, dates and objects, is left to NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from undertow.arrays import array as arrays
from undertow.arrays.array import Array, as_array, cell, holds_array, operand
from undertow.arrays.devices import DLPACK_CUDA, DLPACK_MANAGED, check_device, imported, settled
from undertow.arrays.dispatch import implements
from undertow.arrays.ops import fitted
from undertow.dtypes import is_inexact, is_number
from undertow.ir import DType, Var
from undertow.numpy.fallback import anywhere
from undertow.numpy.shapes import as_shape
from undertow.primitives import views
from undertow.recording.borrowing import copied
from undertow.recording.operations import ordered, placed
from undertow.recording.order_rules import of_like
from undertow.recording.recorder import record
from undertow.runtime import orders
from undertow.runtime.orders import Order


def _checked(shape: tuple[int, ...], dtype: DType) -> None:
    np.broadcast_to(np.empty((), dtype), shape)  # NumPy refuses negative lengths and impossible sizes


def _constant(shape: tuple[int, ...], dtype: DType, number: int) -> Var:
    _checked(shape, dtype)
    return views.full(shape, number, dtype)


def _filled(shape: tuple[int, ...], dtype: DType, fill: Var) -> Var:
    _checked(shape, dtype)
    return fitted(shape, dtype, fill)


def _made(op: Any, shape: tuple[int, ...], dtype: Any, order: Order, device: Any, *fill: Any) -> Any:
    op = ordered, order, (op[0], shape, dtype, *op[1:])
    if device is not None:
        check_device(device)
        op = placed, (device,), op
    return cell(record(op, *fill))


def _named_order(shape: tuple[int, ...], order: Any) -> Order:
    if order != "C" and (order := orders.letter(order, "C")) not in "CF":
        raise ValueError(f"only 'C' or 'F' order is permitted for a new array, got {order!r}.")
    return orders.fortran(shape) if order == "F" else orders.C


def _is_numeric(dtype: DType) -> bool:
    return is_number(dtype) and dtype.isnative


def _uniform(function: Any, number: int) -> Callable[..., Any]:
    @implements(function)
    def uniform(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None) -> Any:
        dtype = np.dtype(dtype)
        if not _is_numeric(dtype):
            return function(shape, dtype, order)
        shape = as_shape(shape)
        return _made((_constant, number), shape, dtype, _named_order(shape, order), device)

    return uniform


zeros, ones, empty = _uniform(np.zeros, 0), _uniform(np.ones, 1), _uniform(np.empty, 0)


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
) -> Any:
    fill = as_array(fill_value) if holds_array(fill_value) else np.asarray(fill_value, dtype)
    dtype = fill.dtype if dtype is None else np.dtype(dtype)
    if not _is_numeric(dtype):
        return np.full(shape, np.asarray(fill), dtype, order)
    shape = as_shape(shape)
    return _made((_filled,), shape, dtype, _named_order(shape, order), device, operand(fill))


def _like(prototype: Any, shape: Any, dtype: Any, order: Any, device: Any) -> tuple[Any, DType, Order, Any]:
    x = as_array(prototype) if holds_array(prototype) else np.asarray(prototype)
    device = x.device if device is None and isinstance(x, Array) else device
    shape, order = x.shape if shape is None else as_shape(shape), orders.letter(order, "K")
    if order == "K":
        layout = of_like(x.shape, x._value.signature.order if isinstance(x, Array) else orders.of_array(x), shape)
    else:
        layout = orders.fortran(shape) if order == "F" or (order == "A" and x.flags.fnc) else orders.C
    return shape, x.dtype if dtype is None else np.dtype(dtype), layout, device


def _plain_like(shape: tuple[int, ...], order: Order) -> np.ndarray:
    """A prototype for NumPy, which makes the arrays that an `Array` cannot stand for."""
    return orders.hollow(shape, np.dtype(bool), order)


def _uniform_like(function: Any, number: int) -> None:
    @implements(function)
    def uniform_like(
        a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None, *, device: Any = None
    ) -> Any:
        shape, dtype, order, device = _like(a, shape, dtype, order, device)
        if not _is_numeric(dtype):
            return function(_plain_like(shape, order), dtype)
        return _made((_constant, number), shape, dtype, order, device)


_uniform_like(np.zeros_like, 0)
_uniform_like(np.ones_like, 1)
_uniform_like(np.empty_like, 0)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    shape, dtype, order, device = _like(a, shape, dtype, order, device)
    fill = as_array(fill_value) if holds_array(fill_value) else np.asarray(fill_value, dtype)
    if not _is_numeric(dtype):
        return np.full_like(_plain_like(shape, order), np.asarray(fill), dtype)
    return _made((_filled,), shape, dtype, order, device, operand(fill))


@implements(np.asarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None, like: Any = None
) -> Any:
    check_device(device)
    if type(a) is np.ndarray and a.dtype == object and dtype is not None and a.size:
        a = a.tolist()
    if holds_array(a):
        result = arrays.asarray(a, dtype, device=device)
    else:
        plain = np.asarray(a, dtype)
        if not is_number(plain.dtype):
            return np.asarray(a, dtype, order, copy=copy)
        result = cell(settled(copied(plain, orders.dense(plain.shape, orders.of_array(plain))), device))
    if not isinstance(result, Array):
        return result
    order = orders.letter(order, "K")
    if (copy and result is a) or (order in "CF" and not result.flags[order]):
        result = result.copy(order)
    if copy is False and result is not a:
        raise ValueError("asarray: unable to avoid a copy. Only an Array of the right dtype can be used as it is.")
    return cell(result._value) if result._is_scalar else result


@implements(np.asanyarray)
def asanyarray(a: Any, dtype: Any = None, order: Any = None, **keywords: Any) -> Any:
    is_subclass = isinstance(a, np.ndarray) and type(a) is not np.ndarray
    return (np.asanyarray if is_subclass else asarray)(a, dtype, order, **keywords)


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Any = None,
) -> Any:
    if ndmax and not holds_array(object):
        object = np.array(object, dtype, copy=None, subok=subok, ndmax=ndmax)
    result = (asanyarray if subok else asarray)(object, dtype, order, copy=copy)
    if 0 < ndmax < result.ndim:
        raise ValueError(f"array: got {result.ndim} axes with ndmax={ndmax}. Keep a ragged nest of Arrays in a list.")
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape) if ndmin > result.ndim else result


@implements(np.copy)
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return array(a, order=order, subok=subok)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.require)
def require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Any:
    wanted = {requirement[0].upper() for requirement in requirements or ()} - {"E"}
    x = asarray(a, dtype, "F" if "F" in wanted else "C" if "C" in wanted else None)
    return x if all(x.flags[flag] for flag in wanted) else x.copy("F" if "F" in wanted else "C")


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return as_array(x).to_device(device).astype(dtype, copy=copy)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    items = list(iter if count < 0 else islice(iter, count))
    return asarray(items if holds_array(items) and len(items) >= count else np.fromiter(items, dtype, count), dtype)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """An `Array` with the contents of any array that speaks DLPack. Only another `Array` is not copied."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    # NumPy would read managed memory without waiting for the GPU.
    if isinstance(x, np.ndarray) or x.__dlpack_device__()[0] not in (DLPACK_CUDA, DLPACK_MANAGED):
        return asarray(np.from_dlpack(x), device=device or "cpu", copy=copy)
    if copy is False:
        raise ValueError("from_dlpack: unable to avoid a copy, since the other library may write to its array.")
    return cell(imported(x)).to_device(device)


def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    """As `numpy.asarray_chkfinite`."""
    x = asarray(a, dtype, order)
    if is_inexact(x.dtype) and anywhere(~np.isfinite(x)):
        raise ValueError("array must not contain infs or NaNs")
    return x


# What `undertow.numpy` offers even when no argument is an `Array`.
CREATORS = {np.zeros, np.empty, np.ones, np.full, np.zeros_like, np.empty_like, np.ones_like, np.full_like}
CREATORS |= {np.asarray, np.asanyarray, np.array, np.copy, np.ascontiguousarray, np.asfortranarray, np.fromiter}
