"""Convolution, as the product of the weights with a matrix that has a column for each window.

That matrix is many times the size of the input. So it is made for one *chunk* of the batch at a time, which the
compiler keeps in the cache, and the gradient makes it again instead of saving it.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike

from undertow import Array, asarray, custom_vjp, vjp
from undertow.nn.basic import initial
from undertow.nn.generator import Generator
from undertow.nn.module import Module
from undertow.nn.windows import Lengths, Window, for_each_axis

_WIDE = 256  # an example with fewer windows than this makes too narrow a product, so the whole batch is one chunk


def _chunked(x: Any, groups: int, windows: int) -> Any:
    """`(batch, channels, ...)` as `(chunks, groups, channels of a group, examples of a chunk, ...)`."""
    chunks = (len(x), 1) if windows >= _WIDE else (1, len(x))
    return np.moveaxis(x.reshape(*chunks, groups, x.shape[1] // groups, *x.shape[2:]), 1, 3)


def _unchunked(x: Any) -> Any:
    chunks, groups, channels, examples, *lengths = x.shape
    return np.moveaxis(x, 3, 1).reshape(chunks * examples, groups * channels, *lengths)


def _matrices(x: Any, row_axes: int) -> Any:
    """One matrix for each chunk and group."""
    return x.reshape(*x.shape[:2], math.prod(x.shape[2 : 2 + row_axes]), math.prod(x.shape[2 + row_axes :]))


def _columns(chunks: Any, window: Window) -> Any:
    return _matrices(np.stack(window.taps(chunks), 3), 2)


def _product(x: Any, weight: Any, window: Window, groups: int) -> Any:
    counts = window.counts(x.shape)
    chunks = _chunked(x, groups, math.prod(counts))
    y = weight.reshape(groups, len(weight) // groups, -1) @ _columns(chunks, window)
    return _unchunked(y.reshape(*y.shape[:3], chunks.shape[3], *counts))


def _gradients(window: Window, groups: int, operands: tuple[Any, Any], cotangent: Any) -> tuple[Any, Any]:
    x, weight = operands
    windows = math.prod(cotangent.shape[2:])
    rows, columns = _matrices(_chunked(cotangent, groups, windows), 1), _columns(_chunked(x, groups, windows), window)
    of_weight = (rows @ columns.swapaxes(-1, -2)).sum(0).reshape(weight.shape)
    # This gradient needs the weight alone, so the product that it is taken of is never computed.
    (of_input,) = vjp(lambda x: _product(x, weight, window, groups), x)[1](cotangent)
    return of_input, of_weight


_convolve = custom_vjp(_product, nondiff_argnums=(2, 3))
_convolve.defvjp(lambda x, weight, *settings: (_convolve(x, weight, *settings), (x, weight)), _gradients)


class _Conv(Module):
    _AXES: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        stride: Lengths = 1,
        padding: Lengths | Literal["same", "valid"] = 0,
        dilation: Lengths = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        rng: Generator,
        dtype: DTypeLike = np.float32,
    ) -> None:
        name, axes = type(self).__name__, self._AXES
        size = for_each_axis(name, "kernel_size", kernel_size, axes)
        stride, dilation = for_each_axis(name, "stride", stride, axes), for_each_axis(name, "dilation", dilation, axes)
        if not isinstance(padding, str):
            margins = [2 * margin for margin in for_each_axis(name, "padding", padding, axes, least=0)]
        elif padding == "valid" or (padding == "same" and set(stride) == {1}):
            margins = [(length - 1) * gap if padding == "same" else 0 for length, gap in zip(size, dilation)]
        else:
            raise ValueError(f"{name}: expected padding as integers, 'valid', or 'same' at stride 1, got {padding!r}.")
        if min(groups, in_channels, out_channels) < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: groups={groups} must divide the channels, {in_channels} and {out_channels}.")
        self._window = Window(size, stride, dilation, tuple((both // 2, both - both // 2) for both in margins))
        self.groups = groups
        fan_in = in_channels // groups * math.prod(size)
        self.weight = initial(rng, (out_channels, in_channels // groups, *size), fan_in, dtype)
        self.bias = initial(rng, (out_channels,), fan_in, dtype) if bias else None

    def __call__(self, x: Any) -> Array:
        name, channels = type(self).__name__, self.weight.shape[1] * self.groups
        self._window.check(name, x.shape)
        if x.shape[-self._AXES - 1] != channels:
            raise ValueError(f"{name}: expected {channels} channels before the last {self._AXES} axes, got {x.shape}.")
        if x.ndim == self._AXES + 1:
            return self(x[None])[0]
        y = _convolve(asarray(x), asarray(self.weight), self._window, self.groups)
        return y if self.bias is None else y + self.bias.reshape(-1, *[1] * self._AXES)


class Conv1d(_Conv):
    """Cross-correlation over `(batch, channels, length)`. The batch axis may be left out."""

    _AXES = 1


class Conv2d(_Conv):
    """Cross-correlation over `(batch, channels, height, width)`. The batch axis may be left out."""

    _AXES = 2


class Conv3d(_Conv):
    """Cross-correlation over `(batch, channels, depth, height, width)`. The batch axis may be left out."""

    _AXES = 3
