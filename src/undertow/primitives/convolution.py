"""Convolution along trailing axes."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from undertow.ir import Primitive, Shape, Type, Var
from undertow.primitives.library import broadcasting
from undertow.primitives.rules import broadcast_shapes
from undertow.primitives.views import narrowed


def _convolve(a: Any, b: Any, shape: tuple[int, ...], mode: Any) -> Any:
    count = len(shape)
    if a.ndim == b.ndim == count == 1:
        return np.convolve(a, b, mode)
    if a.ndim == b.ndim == count and a.dtype.char in "fdFD":
        import scipy.signal

        # The transforms that SciPy may choose would spread one NaN over the whole result.
        method = "auto" if np.isfinite(a).all() and np.isfinite(b).all() else "direct"
        return scipy.signal.convolve(a, b, mode, method)
    axes = tuple(range(-count, 0))
    if mode == "full":
        a, b = sorted((a, b), key=lambda x: -np.prod(x.shape[-count:]))
        a = np.pad(a, [(0, 0)] * (a.ndim - count) + [(n - 1, n - 1) for n in b.shape[-count:]])
    places, taps = range(count), range(count, 2 * count)
    windows = sliding_window_view(a, b.shape[-count:], axes)
    return np.einsum(windows, [..., *places, *taps], np.flip(b, axes), [..., *taps], [..., *places])


def _convolution_type(a: Type, b: Type, shape: Shape, mode: str) -> Type:
    return Type(broadcast_shapes("convolve", a.shape[: -len(shape)], b.shape[: -len(shape)]) + shape, a.dtype)


def _reversed(x: Var, count: int) -> Var:
    for axis in range(x.ndim - count, x.ndim):
        x = narrowed(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def _convolution_rule(position: int, g: Var, _: Var, *operands: Var, shape: Shape, mode: str) -> Var:
    wanted, other = operands[position].shape[-len(shape) :], _reversed(operands[1 - position], len(shape))
    if mode == "full":
        return convolve(g, other, shape=wanted, mode="valid")
    return convolve(other, g, shape=wanted, mode="valid") if position else convolve(g, other, shape=wanted, mode="full")


# `shape` has the result's lengths along the convolved axes, none of which is empty. `mode` is "full" or "valid", and
# for "valid" the first operand is nowhere the shorter.
convolve: Primitive = broadcasting("convolve", _convolve, _convolution_type, _convolution_rule)
