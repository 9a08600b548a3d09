"""Differences, integrals and interpolation of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from undertow.arrays.array import apply, as_array, unboxed
from undertow.arrays.dispatch import implements
from undertow.numpy.layouts import by_rule, like
from undertow.numpy.shapes import along, at_least
from undertow.numpy.sorting import picked
from undertow.primitives.elementwise import scale

_LATER, _EARLIER = slice(1, None), slice(None, -1)


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a
    if n < 0:
        raise ValueError(f"diff: expected an order of at least 0, got {n}.")
    x: Any = at_least("diff", a, 1)
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not None or append is not None:
        parts = [as_array(part) for part in (prepend, x, append) if part is not None]
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = x[along(axis, _LATER)], x[along(axis, _EARLIER)]
        x = later != earlier if x.dtype == bool else later - earlier
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    x = as_array(ary).ravel()
    parts = [part for part in (to_begin, x[1:] - x[:-1], to_end) if part is not None]
    return np.concatenate(parts, None, dtype=x.dtype)


def _parabola_slope(at: Any, before: Any, after: Any, left: Any, right: Any) -> Any:
    """The slope at offset `at` from the middle of three samples, given the slopes and widths of the two intervals."""
    return (before * right + after * left + 2 * at * (after - before)) / (left + right)


def _derivative(y: Any, spacing: Any, edge_order: int) -> Any:
    """Along the first axis."""
    if len(y) <= edge_order:
        raise ValueError(f"gradient: expected at least {edge_order + 1} elements along each axis, got {len(y)}.")
    if np.ndim(spacing) == 0:
        first_widths = last_widths = spacing, spacing
        inner = (y[2:] - y[:-2]) / (2.0 * spacing)
        first, last = (y[1:3] - y[:-1][:2]) / spacing, (y[1:][-2:] - y[-3:-1]) / spacing
    else:
        if np.shape(spacing) != y.shape[:1]:
            raise ValueError(f"gradient: expected one spacing or {len(y)} coordinates, got shape {np.shape(spacing)}.")
        widths = diff(_floating(as_array(spacing))).reshape(-1, *[1] * (y.ndim - 1))
        first_widths, last_widths = widths[:2], widths[-2:]
        slopes = (y[1:] - y[:-1]) / widths
        inner = _parabola_slope(0, slopes[:-1], slopes[1:], widths[:-1], widths[1:])
        first, last = slopes[:2], slopes[-2:]
    if edge_order == 1:
        start, end = first[:1], last[-1:]
    else:
        start = _parabola_slope(-first_widths[0], first[:1], first[1:], *first_widths)
        end = _parabola_slope(last_widths[1], last[:1], last[1:], *last_widths)
    return np.concatenate([start, inner, end], dtype=y.dtype, casting="unsafe")


def _floating(x: Any) -> Any:
    return x.astype(np.float64) if x.dtype.kind in "iu" else x


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    y = _floating(as_array(f))
    axes = range(y.ndim) if axis is None else normalize_axis_tuple(axis, y.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: expected one spacing, or one for each of {len(axes)} axes, got {len(spacings)}.")
    if edge_order > 2:
        raise ValueError(f"gradient: expected an edge_order of 1 or 2, got {edge_order}.")
    results = [like(y, _derivative(y.swapaxes(0, a), h, edge_order).swapaxes(0, a)) for a, h in zip(axes, spacings)]
    return results[0] if len(results) == 1 else tuple(results)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_array(y)
    ordinal = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = as_array(x)
        dx = diff(x).reshape(-1, *[1] * (y.ndim - 1 - ordinal)) if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (y[along(ordinal, _LATER)] + y[along(ordinal, _EARLIER)]) / 2.0).sum(axis)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp = (as_array(array).astype(np.float64, casting="safe", copy=False) for array in (x, xp))
    fp = as_array(fp)
    fp = fp.astype(np.complex128 if fp.dtype.kind == "c" else np.float64, copy=False)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp: expected xp and fp to be non-empty and 1-D alike, got {xp.shape} and {fp.shape}.")
    if period is not None:
        if period == 0:
            raise ValueError("interp: the period cannot be 0.")
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp, fp = x % period, picked(xp % period, order, 0), picked(fp, order, 0)
        xp, fp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])
    slopes = np.concatenate([diff(fp) / diff(xp), np.zeros(1)])
    interval = np.maximum(np.searchsorted(xp, x, "right") - 1, 0)
    offset = (x - picked(xp, interval, 0)).astype(fp.dtype, copy=False)
    # At a knot, an infinite slope beside it does not count.
    result = apply(scale, offset, picked(slopes, interval, 0)) + picked(fp, interval, 0)
    result = np.where(x < xp[0], fp[0] if left is None else left, np.where(np.isnan(x), x, result))
    return unboxed(result if right is None else np.where(x > xp[-1], right, result))


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    x = as_array(p)
    steps = diff(x, axis=axis)
    dtype = np.result_type(steps, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    unwrapped = (x + np.cumulative_sum(jumps, axis=axis, include_initial=True) if x.size else x).astype(dtype)
    return by_rule(lambda _, given: np.unwrap(given.miniature(), axis=axis).strides, unwrapped, x)
