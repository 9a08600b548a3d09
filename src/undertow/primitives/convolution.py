"""Convolution along trailing axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from undertow.ir import Primitive, Shape, Type, Var
from undertow.primitives.library import broadcasting
from undertow.primitives.rules import broadcast_shapes
from undertow.primitives.views import narrowed

# Past this many multiplications, a call of NumPy's or SciPy's for each signal beats one `einsum` for all of them.
_MANY_TERMS = 1 << 14


def _by_fourier(a: Any, b: Any, count: int, mode: str, method: str) -> Any:
    import scipy.signal

    a, b = (x[(None,) * (max(a.ndim, b.ndim) - x.ndim)] for x in (a, b))
    function = scipy.signal.oaconvolve if method == "overlap-add" else scipy.signal.fftconvolve
    return function(a, b, mode, axes=range(-count, 0))


def _of_one_pair(a: Any, b: Any, mode: Any) -> Any:
    if a.ndim == 1:
        return np.convolve(a, b, mode)
    import scipy.signal

    return scipy.signal.convolve2d(a, b, mode)


def _by_windows(a: Any, b: Any, count: int, mode: str) -> Any:
    axes = tuple(range(-count, 0))
    if mode == "full":
        a, b = sorted((a, b), key=lambda x: -np.prod(x.shape[-count:]))
        a = np.pad(a, [(0, 0)] * (a.ndim - count) + [(n - 1, n - 1) for n in b.shape[-count:]])
    places, taps = range(count), range(count, 2 * count)
    windows = sliding_window_view(a, b.shape[-count:], axes)
    return np.einsum(windows, [..., *places, *taps], np.flip(b, axes), [..., *taps], [..., *places])


def _convolve(a: Any, b: Any, shape: tuple[int, ...], mode: str, method: str) -> Any:
    count = len(shape)
    if a.ndim == b.ndim == count == 1 and method == "direct":
        return _of_one_pair(a, b, mode)
    batch = np.broadcast_shapes(a.shape[:-count], b.shape[:-count])
    if a.dtype.char not in "fdFD" or 0 in batch:
        return _by_windows(a, b, count, mode)
    if method != "direct":
        return _by_fourier(a, b, count, mode, method)
    if count > 2 or math.prod(shape) * min(math.prod(x.shape[-count:]) for x in (a, b)) < _MANY_TERMS:
        return _by_windows(a, b, count, mode)
    a, b = (np.broadcast_to(x, batch + x.shape[-count:]) for x in (a, b))
    return np.reshape([_of_one_pair(a[index], b[index], mode) for index in np.ndindex(batch)], batch + shape)


def _convolution_type(a: Type, b: Type, shape: Shape, mode: str, method: str) -> Type:
    return Type(broadcast_shapes("convolve", a.shape[: -len(shape)], b.shape[: -len(shape)]) + shape, a.dtype)


def _reversed(x: Var, count: int) -> Var:
    for axis in range(x.ndim - count, x.ndim):
        x = narrowed(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def _convolution_rule(position: int, g: Var, _: Var, *operands: Var, shape: Shape, mode: str, method: str) -> Var:
    wanted, other = operands[position].shape[-len(shape) :], _reversed(operands[1 - position], len(shape))
    if mode == "full":
        return convolve(g, other, shape=wanted, mode="valid", method=method)
    if position:
        return convolve(other, g, shape=wanted, mode="valid", method=method)
    return convolve(g, other, shape=wanted, mode="full", method=method)


# `shape` has the result's lengths along the convolved axes, none of which is empty. `mode` is "full" or "valid", and
# for "valid" the first operand is nowhere the shorter. `method` is "direct", "fft" or "overlap-add". It is that of the
# function that the user called, since a transform's rounding error swamps the small elements of a result.
convolve: Primitive = broadcasting("convolve", _convolve, _convolution_type, _convolution_rule)
