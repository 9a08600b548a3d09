"""`pad`, in all its modes. Axes are padded one after another, so that corners come from the edges."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import as_array, boxed, holds_array
from undertow.arrays.dispatch import implements
from undertow.numpy.layouts import like_fortran
from undertow.numpy.shapes import along

_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("empty", "edge", "wrap")),
}


def _pairs(given: Any, rank: int) -> Any:
    """One value for before and one for after each axis."""
    if type(given) is int or given is None:
        return [(given, given)] * rank
    array = as_array(given) if holds_array(given) else np.asarray(given)
    return np.broadcast_to(array.reshape(-1) if array.size == 1 else array, (rank, 2))


def _widths(pad_width: Any, rank: int) -> list[Any]:
    if isinstance(pad_width, dict):
        widths: list[Any] = [(0, 0)] * rank
        for axis, width in pad_width.items():
            widths[axis] = np.broadcast_to(width, 2)
        pad_width = widths
    array = np.asarray(pad_width)
    if array.dtype.kind != "i":
        raise TypeError(f"pad: expected integers as pad_width, got {array.dtype}.")
    if array.size and array.min() < 0:
        raise ValueError(f"pad: widths cannot be negative, got {pad_width}. Slice to crop.")
    return np.broadcast_to(array, (rank, 2)).tolist()


def _stored(values: Any, dtype: Any) -> Any:
    return (np.rint(values) if dtype.kind in "iu" else values).astype(dtype)


def _odd_reflection(x: Any, width: int, skipped: int) -> Any:
    extended, period = x, len(x) - skipped
    while len(extended) < len(x) + width:
        mirrored = extended[skipped : skipped + period][::-1] if period else extended[:1]
        extended = np.concatenate([(2 * extended[:1] - mirrored).astype(x.dtype), extended])
    return extended[: -len(x)][-width:]


def _margin(x: Any, width: int, mode: str, option: Any) -> Any:
    """What goes before `x` along its first axis."""
    if mode == "linear_ramp":
        return np.linspace(option, x[0], width, endpoint=False, dtype=x.dtype)
    if mode in _STATISTICS:
        statistic = _STATISTICS[mode](x[:option], 0, keepdims=True)
        return np.broadcast_to(_stored(statistic, x.dtype), (width, *x.shape[1:]))
    return _odd_reflection(x, width, skipped=int(mode == "reflect"))


def _with_constants(x: Any, widths: list[Any], constants: Any) -> Any:
    shape = [before + length + after for length, (before, after) in zip(x.shape, widths)]
    if np.ndim(constants) == 0:
        padded = np.full_like(x, constants, order="A", shape=shape)
    else:
        padded = np.zeros_like(x, order="A", shape=shape)
        for axis, ((before, after), (first, last)) in enumerate(zip(widths, _pairs(constants, x.ndim))):
            padded[along(axis, slice(before))] = first
            padded[along(axis, slice(shape[axis] - after, None))] = last
    padded[tuple(slice(before, before + length) for length, (before, _) in zip(x.shape, widths))] = x
    return padded


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    given = boxed(as_array(array))
    x: Any = given
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        padded = _with_constants(x, widths, 0)
        for axis, width in enumerate(widths):
            lanes = np.moveaxis(padded, axis, -1)
            for lane in np.ndindex(lanes.shape[:-1]):
                mode(lanes[(*lane, ...)], tuple(width), axis, kwargs)
        return padded
    if mode not in _OPTIONS or kwargs.keys() - {_OPTIONS[mode]}:
        raise ValueError(f"pad: expected one of these modes and its keyword: {_OPTIONS}; got {mode!r}, {list(kwargs)}.")
    option = kwargs.get(_OPTIONS[mode], 0 if mode in ("constant", "empty", "linear_ramp") else None)  # type: ignore[arg-type]
    if mode in ("constant", "empty"):
        return _with_constants(x, widths, option)
    is_copy = mode not in _STATISTICS and mode != "linear_ramp" and option != "odd"
    for axis, (width, options) in enumerate(zip(widths, _pairs(None if isinstance(option, str) else option, x.ndim))):
        if not any(width):
            continue
        if not x.shape[axis]:
            raise ValueError(f"pad: axis {axis} is empty, so only the mode 'constant' can extend it.")
        if is_copy:
            x = x[along(axis, np.pad(np.arange(x.shape[axis]), width, mode))]
            continue
        x = x.swapaxes(0, axis)
        before = [_margin(x, width[0], mode, options[0])] if width[0] else []
        after = [_margin(x[::-1], width[1], mode, options[1])[::-1]] if width[1] else []
        x = np.concatenate([*before, x, *after]).swapaxes(0, axis)
    return like_fortran(given, x)
