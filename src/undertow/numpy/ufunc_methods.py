"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for any ufunc of two operands."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow.arrays.array import Array, as_array, operand, unboxed
from undertow.arrays.basic import basic
from undertow.dtypes import is_inexact
from undertow.ir import DType, Var
from undertow.numpy import reductions
from undertow.numpy.fallback import without_rule
from undertow.numpy.layouts import by_rule, like
from undertow.numpy.outputs import deliver, write_plainly
from undertow.primitives import elementwise as e
from undertow.primitives.indexing import scatter_add
from undertow.primitives.ordering import scatter_max, scatter_min
from undertow.primitives.reductions import reduce_max, reduce_sum
from undertow.recording.order_rules import as_reduction, as_ufunc

# These can be folded in any grouping, so in a logarithmic number of steps.
_ASSOCIATIVE = {np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot}
_SCATTERS = {np.add: scatter_add, np.maximum: scatter_max, np.minimum: scatter_min}


def _dtype(ufunc: np.ufunc, method: str, x: Array, dtype: Any) -> DType:
    """The dtype that the method works in. NumPy refuses a ufunc or dtype that it does not apply to."""
    return getattr(ufunc, method)(np.ones(1, x.dtype), dtype=dtype).dtype


def _log_sum_exp(x: Var, axes: tuple[int, ...], dtype: None) -> Var:
    top = e.stop_gradient(reduce_max(x, axes=axes))
    is_finite = e.isfinite(top)
    shift = e.where(is_finite, top, 0)
    total = reduce_sum(e.exp(e.where(is_finite, x - shift, -math.inf)), axes=axes)
    return e.where(is_finite, e.log(e.where(is_finite, total, 1)) + shift, top)


def _stepwise(ufunc: np.ufunc, x: Any, axes: tuple[int, ...], initial: Any, where: Any) -> Any:
    """Fold with calls of the ufunc itself. The axes are dropped."""

    def in_front(array: Any) -> Any:
        moved = np.moveaxis(array, axes, range(len(axes)))
        return moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])

    rows = in_front(x)
    if initial is not None:
        rows = np.concatenate([np.full_like(x, initial, shape=(1, *rows.shape[1:])), rows])
    if ufunc in _ASSOCIATIVE and where is True:
        while len(rows) > 1:
            half = len(rows) // 2
            rows = np.concatenate([ufunc(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    total, masks = rows[0], None if where is True else in_front(reductions.as_mask(where, x.shape))
    for step in range(1, len(rows)):
        folded = ufunc(total, rows[step])
        total = folded if masks is None else np.where(masks[step - 1], folded, total)
    return total.copy()


_FUNCTIONS: dict[np.ufunc, Any] = {np.maximum: np.max, np.minimum: np.min, np.fmax: np.nanmax, np.fmin: np.nanmin}


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = as_array(array)
    if ufunc is np.add or ufunc is np.multiply:
        return (reductions.sum if ufunc is np.add else reductions.prod)(x, axis, dtype, out, keepdims, initial, where)
    x = x.astype(_dtype(ufunc, "reduce", x, dtype), copy=False)
    axes = reductions.axes_of(axis if x.ndim else None, x.ndim)
    if ufunc in _FUNCTIONS:
        result = _FUNCTIONS[ufunc](x, axes, None, keepdims, initial, where)
    elif ufunc is np.logical_and or ufunc is np.logical_or:
        function = reductions.all_ if ufunc is np.logical_and else reductions.any_
        result = reductions.with_initial(ufunc, function(x, axes, None, keepdims, where=where), initial)
    elif ufunc is np.logaddexp and x.size and axes:
        result = reductions.reduce(_log_sum_exp, reductions.masked(x, where, -math.inf), axes, keepdims)
        result = reductions.with_initial(ufunc, result, initial)
    elif is_inexact(x.dtype) and (x.size or ufunc.identity is not None or initial is not None):
        # NumPy checks that the ufunc may take several axes and a mask.
        options: dict[str, Any] = {} if initial is None else {"initial": 1}
        ufunc.reduce(
            np.ones((1,) * x.ndim, x.dtype), axes, where=True if where is True else np.ones((), bool), **options
        )
        result = _stepwise(ufunc, x, axes, ufunc.identity if initial is None else initial, where)
        result = by_rule(as_reduction, np.expand_dims(result, axes) if keepdims else result, axes, keepdims, x)
    else:
        options = {"keepdims": keepdims, "where": where} | ({} if initial is None else {"initial": initial})
        result = by_rule(as_reduction, without_rule(ufunc.reduce, (x, axes, x.dtype), options), axes, keepdims, x)
    return deliver(f"{ufunc.__name__}.reduce", unboxed(result), out)


def accumulate(ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    x: Any = as_array(array)
    if not x.ndim:
        raise TypeError(f"{ufunc.__name__}.accumulate: cannot accumulate on a scalar.")
    x = by_rule(as_ufunc, x.astype(_dtype(ufunc, "accumulate", x, dtype)), x)
    if ufunc is np.add or ufunc is np.multiply:
        x = (np.cumsum if ufunc is np.add else np.cumprod)(x, axis, x.dtype)
    elif not is_inexact(x.dtype):
        x = like(x, without_rule(ufunc.accumulate, (x, axis, x.dtype), {}))
    elif ufunc in _ASSOCIATIVE:
        rows, reach = x.swapaxes(0, axis), 1
        while reach < len(rows):
            rows[reach:] = ufunc(rows[:-reach], rows[reach:])
            reach *= 2
    else:
        rows = x.swapaxes(0, axis)
        for step in range(1, len(rows)):
            rows[step] = ufunc(rows[step - 1], rows[step])
    return deliver(f"{ufunc.__name__}.accumulate", x, out)


def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    x: Any = as_array(array)
    axis = normalize_axis_index(axis, x.ndim)
    rows = x.astype(_dtype(ufunc, "reduce", x, dtype)).swapaxes(0, axis)
    starts = np.asarray(indices, np.int64)
    lengths = np.add.reduceat(np.ones(len(rows), np.int64), starts) - 1  # of what follows each first element
    segments = np.repeat(np.arange(len(starts)), lengths)
    others = np.arange(len(segments)) + (starts + 1 + lengths - np.cumsum(lengths))[segments]
    result = rows[starts]
    at(ufunc, result, segments, rows[others])
    return deliver(f"{ufunc.__name__}.reduceat", result.swapaxes(0, axis).copy(), out)


def outer(ufunc: np.ufunc, a: Any, b: Any, **keywords: Any) -> Any:
    x, y = as_array(a), as_array(b)
    return ufunc(x.reshape(x.shape + (1,) * y.ndim), y, **keywords)


def at(ufunc: np.ufunc, a: Any, indices: Any, *b: Any) -> None:
    if not isinstance(a, Array):
        write_plainly(f"{ufunc.__name__}.at", ufunc.at, a, indices, *b)
        return
    items = indices if type(indices) is tuple else (indices,)
    given: Any = [as_array(x) for x in b]
    if is_inexact(a.dtype) and ufunc is np.subtract:
        ufunc, given = np.add, [-(given[0] * 1.0)]
    if ufunc in _SCATTERS and np.can_cast(given[0].dtype, a.dtype, "same_kind"):
        if basic(items, a.shape) is None:
            a._scatter(items, operand(given[0]), _SCATTERS[ufunc])
        else:
            a[items] = ufunc(a[items], *given)
        return
    # In each round, every element takes the first of the updates that it has left.
    places = np.asarray(as_array(np.arange(a.size).reshape(a.shape))[items])
    given = [np.broadcast_to(x, places.shape).flatten() for x in given]
    places, target = places.ravel(), np.atleast_1d(a)
    left = np.arange(places.size)
    while left.size:
        first = np.unique(places[left], return_index=True)[1]
        index = np.unravel_index(places[left[first]], target.shape)
        target[index] = ufunc(target[index], *(x[left[first]] for x in given))
        left = np.delete(left, first)


METHODS: dict[str, Callable[..., Any]] = {f.__name__: f for f in (reduce, accumulate, reduceat, outer, at)}
