"""Layer norm and batch norm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from undertow import Array, asarray, stop_gradient
from undertow.nn.basic import check_features
from undertow.nn.module import Buffer, Module


class LayerNorm(Module):
    """Bring the trailing axes to mean 0 and variance 1, then scale and shift each element."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.normalized_shape = tuple(map(int, np.atleast_1d(normalized_shape)))
        self.eps = float(eps)
        self.weight = asarray(np.ones(normalized_shape, dtype)) if elementwise_affine else None
        self.bias = asarray(np.zeros(normalized_shape, dtype)) if elementwise_affine and bias else None

    def __call__(self, x: Any) -> Array:
        check_features("LayerNorm", x, self.normalized_shape)
        axes = tuple(range(-len(self.normalized_shape), 0))
        centred = x - x.mean(axes, keepdims=True)
        y = centred * (1 / np.sqrt(np.square(centred).mean(axes, keepdims=True) + self.eps))
        y = y if self.weight is None else y * self.weight
        return y if self.bias is None else y + self.bias


class BatchNorm(Module):
    """Normalise each channel of `(batch, channels, ...)`, then scale and shift it.

    In training it uses the statistics of the batch, and moves the running ones towards them by `momentum`. Otherwise
    it uses the running ones.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.eps, self.momentum = float(eps), float(momentum)
        self.weight = asarray(np.ones(num_features, dtype)) if affine else None
        self.bias = asarray(np.zeros(num_features, dtype)) if affine else None
        self.running_mean = Buffer(np.zeros(num_features, dtype))
        self.running_var = Buffer(np.ones(num_features, dtype))
        self.num_batches_tracked = Buffer(np.zeros((), np.int64))

    def __call__(self, x: Any) -> Array:
        mean, variance = self.running_mean.value, self.running_var.value
        if x.shape[1:2] != mean.shape:
            raise ValueError(f"BatchNorm: expected an input of shape (batch, {len(mean)}, ...), got {x.shape}.")
        axes, column = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2))
        if self.training and x.size <= len(mean):
            raise ValueError(
                f"BatchNorm: training needs more than one value for each channel, got the shape {x.shape}. "
                "Use a larger batch, or call eval()."
            )
        mean = x.mean(axes) if self.training else mean
        centred = x - mean.reshape(column)
        if self.training:
            variance = np.square(centred).mean(axes)
            self._track(stop_gradient(mean), stop_gradient(variance), x.size // len(mean))
        scale = (1 if self.weight is None else self.weight) / np.sqrt(variance + self.eps)
        y = centred * scale.reshape(column)
        return y if self.bias is None else y + self.bias.reshape(column)

    def _track(self, mean: Any, variance: Any, count: int) -> None:
        for running, seen in (self.running_mean, mean), (self.running_var, variance * (count / (count - 1))):
            running.value = (1 - self.momentum) * running.value + self.momentum * seen.astype(running.value.dtype)
        self.num_batches_tracked.value = self.num_batches_tracked.value + 1
