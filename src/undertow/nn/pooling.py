"""Pooling. For a mean over a whole image, use `x.mean((-2, -1))`."""

from __future__ import annotations

import math
import operator
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np

from undertow import Array, asarray, custom_vjp
from undertow.dtypes import is_floating
from undertow.nn.module import Module
from undertow.nn.windows import Lengths, Window, for_each_axis


@partial(custom_vjp, nondiff_argnums=(1,))
def _largest(x: Any, window: Window) -> Any:
    return reduce(np.maximum, window.taps(x, -math.inf))


def _largest_forward(x: Any, window: Window) -> tuple[Any, Any]:
    largest, taps = _largest(x, window), window.taps(x, -math.inf)
    winner: Any = np.min_scalar_type(len(taps)).type(0)
    for position in reversed(range(len(taps))):
        winner = np.where((taps[position] == largest) | np.isnan(taps[position]), winner.dtype.type(position), winner)
    return largest, (winner, x.shape)


def _largest_backward(window: Window, residuals: tuple[Any, Any], cotangent: Any) -> tuple[Any]:
    winner, shape = residuals
    return (window.overlaid([np.where(winner == tap, cotangent, 0) for tap in range(math.prod(window.size))], shape),)


_largest.defvjp(_largest_forward, _largest_backward)


class _Pool(Module):
    _AXES: ClassVar[int]

    def __init__(self, kernel_size: Lengths, stride: Lengths | None = None, padding: Lengths = 0) -> None:
        name, axes = type(self).__name__, self._AXES
        size = for_each_axis(name, "kernel_size", kernel_size, axes)
        stride = size if stride is None else for_each_axis(name, "stride", stride, axes)
        margins = for_each_axis(name, "padding", padding, axes, least=0)
        if any(2 * margin > length for margin, length in zip(margins, size)):
            raise ValueError(f"{name}: expected padding of at most half the kernel {size}, got {padding}.")
        self._window = Window(size, stride, (1,) * axes, tuple(zip(margins, margins)))

    def _checked(self, x: Any) -> Array:
        self._window.check(type(self).__name__, x.shape)
        if not is_floating(x.dtype):
            raise TypeError(f"{type(self).__name__}: expected floats, got {x.dtype}. Use .astype(np.float32).")
        return asarray(x)


class _MaxPool(_Pool):
    def __call__(self, x: Any) -> Array:
        return _largest(self._checked(x), self._window)


class _AvgPool(_Pool):
    def __call__(self, x: Any) -> Array:
        return reduce(operator.add, self._window.taps(self._checked(x))) / math.prod(self._window.size)


class MaxPool1d(_MaxPool):
    """The largest of each window along the last axis. Of equals, the first gets the gradient."""

    _AXES = 1


class MaxPool2d(_MaxPool):
    """The largest of each window over the last two axes. Of equals, the first gets the gradient."""

    _AXES = 2


class AvgPool1d(_AvgPool):
    """The mean of each window along the last axis. Padding counts as zeros."""

    _AXES = 1


class AvgPool2d(_AvgPool):
    """The mean of each window over the last two axes. Padding counts as zeros."""

    _AXES = 2
