"""Changes of shape, which give views where NumPy's do."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from undertow.arrays import lenses
from undertow.arrays.array import Array, as_array, boxed, cell, unboxed, viewed
from undertow.arrays.dispatch import implements
from undertow.dtypes import is_floating
from undertow.ir import Primitive, Var
from undertow.primitives.views import inverse_permutation, transposed
from undertow.recording.operations import ordered
from undertow.recording.recorder import record1
from undertow.runtime import orders
from undertow.runtime.values import Signature


def as_shape(shape: Any) -> tuple[int, ...]:
    if type(shape) is int:
        return (shape,)
    return tuple(map(operator.index, shape)) if type(shape) is tuple or np.iterable(shape) else (operator.index(shape),)


def at_least(name: str, a: Any, axes: int) -> Array:
    x = as_array(a)
    if x.ndim < axes:
        raise ValueError(f"{name}: expected an array with at least {axes} axes, got shape {x.shape}.")
    return x


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """An index for one axis, which is not negative."""
    return (*[slice(None)] * axis, index)


def on_last_axis(primitive: Primitive, axis: int, x: Var, **params: Any) -> Var:
    """Apply along `axis` a primitive that works along the last."""
    axis = normalize_axis_index(axis, x.ndim)
    order = (*range(axis), *range(axis + 1, x.ndim), axis)
    return transposed(primitive(transposed(x, order), **params), inverse_permutation(order))


def lanes_of(a: Any, axis: Any) -> tuple[Array, int]:
    """An array and an axis of it, for a function that works on all the elements in a row if `axis` is None."""
    x = as_array(a)
    return (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


@lru_cache(maxsize=4096)
def _reshaping(base: Signature, ops: tuple[Any, ...], new: tuple[int, ...]) -> tuple[tuple[int, ...], bool]:
    """The new shape with -1 filled in, and whether NumPy would give a view."""
    skeleton = lenses.skeleton(base.shape, base.dtype, ops, base.order)
    new = lenses.skeleton(skeleton.shape, np.dtype(bool), ()).reshape(new).shape
    try:
        skeleton.reshape(new, copy=False)
    except ValueError:
        return new, False
    return new, True


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    x = as_array(a)
    if order != "C" and (order := orders.letter(order, "C")) == "K":
        raise ValueError(f"reshape: expected the order 'C', 'F' or 'A', got {order!r}.")
    if order == "F" or (order == "A" and x._skeleton().flags.fnc):
        return transpose(reshape(transpose(x), as_shape(shape)[::-1], copy=copy))
    new, aliases = _reshaping(x._base._value.signature, tuple([op for op, _ in x._lenses]), as_shape(shape))
    if not new and x._is_scalar:
        return x
    if aliases and not copy:
        return viewed(x, lenses.reshape, new)
    if copy is False:
        raise ValueError(f"reshape: unable to avoid a copy from shape {x.shape} to {new}. Leave copy=False out.")
    return cell(record1((ordered, orders.C, (lenses.reshape, new)), x._value))


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Array:
    x = as_array(a)
    if orders.letter(order, "C") == "K":
        # The elements come as a ufunc would visit them.
        visited = orders.iterated(orders.miniature(x.shape, orders.of_array(x._skeleton())))
        x, order = transpose(x, orders.axes(x.shape, orders.of_array(visited))), "C"
    flat = reshape(x, -1, order)
    return flat if flat._skeleton().flags.c_contiguous else flat.copy()


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Array:
    x = as_array(a)
    axes = tuple(range(x.ndim - 1, -1, -1)) if axes is None else normalize_axis_tuple(as_shape(axes), x.ndim)
    if len(axes) != x.ndim:
        raise ValueError(f"transpose: axes don't match array: expected {x.ndim} of them, got {axes}.")
    return viewed(x, lenses.transpose, axes) if axes or not x._is_scalar else x


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Array:
    x = as_array(a)
    axes = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes[first], axes[second] = second, first
    return viewed(x, lenses.transpose, tuple(axes))


@implements(np.matrix_transpose)
def matrix_transpose(x: Any) -> Array:
    x = at_least("matrix_transpose", x, 2)
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    x = as_array(a)
    return transpose(x, np.moveaxis(_axis_names(x), source, destination).shape)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Array:
    x = as_array(a)
    return transpose(x, np.rollaxis(_axis_names(x), axis, start).shape)


def _axis_names(x: Array) -> np.ndarray:
    """An empty array whose lengths name the axes of `x`, to see where NumPy moves them."""
    return np.empty(range(x.ndim))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    x = as_array(a)
    return viewed(x, lenses.reshape, np.expand_dims(x._skeleton(), axis).shape)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Array:
    x = as_array(a)
    shape = np.squeeze(x._skeleton(), axis).shape
    return x if x._is_scalar else viewed(x, lenses.reshape, shape)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Array:
    x = as_array(array)
    return viewed(x, lenses.broadcast, np.broadcast_to(x._skeleton(), as_shape(shape)).shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [boxed(as_array(x)) for x in args]
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else broadcast_to(x, shape) for x in arrays)


def _raising(function: Any) -> Callable[..., Any]:
    def raised(a: Any) -> Array:
        x = as_array(a)
        shape = function(x._skeleton()).shape
        return x if shape == x.shape else viewed(x, lenses.reshape, shape)

    return implements(function)(lambda *arys: raised(*arys) if len(arys) == 1 else tuple(map(raised, arys)))


atleast_1d, atleast_2d, atleast_3d = map(_raising, (np.atleast_1d, np.atleast_2d, np.atleast_3d))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Array:
    x = as_array(m)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


@implements(np.flipud)
def flipud(m: Any) -> Array:
    return at_least("flipud", m, 1)[::-1]


@implements(np.fliplr)
def fliplr(m: Any) -> Array:
    return at_least("fliplr", m, 2)[:, ::-1]


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Array:
    x = as_array(m)
    first, second = normalize_axis_tuple(axes, x.ndim)
    turned = flip(x, ((), second, (first, second), first)[k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


@implements(sliding_window_view)
def windows(x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False) -> Array:
    if writeable:
        raise TypeError("sliding_window_view: writeable=True is not supported. Assign to slices of the array itself.")
    x = as_array(x)
    sliding_window_view(x._skeleton(), window_shape, axis)  # NumPy checks the arguments
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for window in zip(as_shape(window_shape), axes):
        x = viewed(x, lenses.windows, window)
    return x


@implements(np.ndarray.view)
def view(a: Array, dtype: Any = None, type: Any = None) -> Array:
    is_class = inspect.isclass(dtype) and issubclass(dtype, np.ndarray)
    if dtype is None or is_class or np.dtype(dtype) == a.dtype:
        return a if a._is_scalar else a[...]
    old, new = a.dtype, a._skeleton().view(dtype).dtype
    if {old.kind, new.kind} == {"f", "c"} and np.finfo(old).dtype == np.finfo(new).dtype:
        return viewed(a, lenses.paired, new)
    if (
        old.itemsize == new.itemsize
        and (new.kind in "biu" or is_floating(new))
        and not {old.kind, new.kind}.isdisjoint("biu")
    ):
        bits = viewed(a, lenses.bits, new)
        return unboxed(bits) if a._is_scalar else bits
    raise TypeError(
        f"view: an Array of {old} cannot be seen as {new}. Only complex numbers as pairs of reals, and integers of "
        "the same size, can. Use np.asarray(x).view(dtype)."
    )
