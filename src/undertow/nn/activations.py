"""Activation functions."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from undertow import Array, asarray
from undertow.scipy import special


def either(condition: Any, x: Any, y: Any) -> Any:
    """`np.where`, but a scalar for scalars, like every other elementwise function."""
    result = np.where(condition, x, y)
    return result if result.ndim else result[()]


def relu(x: Any) -> Array:
    """`max(x, 0)`, with the slope 0 at 0, where `np.maximum` has 1/2."""
    return asarray(either(x <= 0, 0, x))


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Array:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return either(x > 0, x, x * float(negative_slope))


def elu(x: Any, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return either(x > 0, x, float(alpha) * np.expm1(np.minimum(x, 1)))


def sigmoid(x: Any) -> Array:
    """`1 / (1 + exp(-x))`, which does not overflow."""
    return special.expit(x)


def silu(x: Any) -> Array:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


def softplus(x: Any) -> Array:
    """`log(1 + exp(x))`, which does not overflow."""
    return np.logaddexp(x, 0)


def gelu(x: Any, approximate: Literal["none", "tanh"] = "none") -> Array:
    """`x` times the normal distribution function of `x`. GPT-2 uses the approximation by tanh."""
    if approximate == "tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u)
        return x * sigmoid(x * (math.sqrt(8 / math.pi) * (1 + 0.044715 * (x * x))))
    if approximate != "none":
        raise ValueError(f"gelu: expected approximate='none' or 'tanh', got {approximate!r}.")
    return x * special.ndtr(x)


def softmax(x: Any, axis: int = -1) -> Array:
    """`exp(x)`, scaled to add up to 1 along `axis`."""
    return special.softmax(x, axis)


def log_softmax(x: Any, axis: int = -1) -> Array:
    """The log of `softmax`, which stays finite where that underflows."""
    return special.log_softmax(x, axis)
