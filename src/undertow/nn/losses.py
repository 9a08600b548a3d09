"""Losses. `reduction` is "mean", "sum", or "none" for the loss of each element."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np

from undertow import Array, stop_gradient
from undertow.nn.activations import either
from undertow.nn.basic import checked_indices

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def _reduced(name: str, losses: Any, reduction: Reduction) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{name}: expected reduction='mean', 'sum' or 'none', got {reduction!r}.")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _check_shapes(name: str, x: Any, target: Any) -> None:
    # Broadcasting (n, 1) against (n,) would give a loss that looks right and trains the wrong thing.
    if np.shape(x) != np.shape(target):
        raise ValueError(f"{name}: expected a target of shape {np.shape(x)}, like the input, got {np.shape(target)}.")


def cross_entropy(
    logits: Any, labels: Any, *, ignore_index: int = -100, label_smoothing: float = 0.0, reduction: Reduction = "mean"
) -> Array:
    """Minus the log of the softmax of `logits` at `labels`. The classes lie along the last axis.

    A label equal to `ignore_index` has no loss, and does not count in the mean.
    """
    labels = labels if isinstance(labels, Array) else np.asarray(labels)
    if not logits.ndim or labels.shape != logits.shape[:-1]:
        raise ValueError(
            f"cross_entropy: expected one label for each row of logits of shape {logits.shape}, whose last axis has "
            f"the classes, got labels of shape {labels.shape}."
        )
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"cross_entropy: expected label_smoothing from 0 to 1, got {label_smoothing}.")
    counts = labels != ignore_index
    labels = checked_indices("cross_entropy", "labels", labels * counts, logits.shape[-1])
    rows = logits.reshape(-1, logits.shape[-1])
    peak = stop_gradient(rows).max(-1)
    chosen = np.take_along_axis(rows, labels.reshape(-1, 1), -1)[:, 0]
    if label_smoothing:
        chosen = chosen + float(label_smoothing) * (rows.mean(-1) - chosen)
    losses = np.log(np.exp(rows - peak[:, None]).sum(-1)) + (peak - chosen)
    losses = np.where(counts, losses.reshape(labels.shape), 0)
    if reduction == "mean":
        return losses.sum() / counts.sum().astype(losses.dtype)
    return _reduced("cross_entropy", losses, reduction)


def binary_cross_entropy_with_logits(logits: Any, target: Any, *, reduction: Reduction = "mean") -> Array:
    """The cross entropy of `sigmoid(logits)` against the probabilities in `target`, which has the same shape."""
    _check_shapes("binary_cross_entropy_with_logits", logits, target)
    return _reduced("binary_cross_entropy_with_logits", np.logaddexp(logits, 0) - logits * target, reduction)


def mse_loss(x: Any, target: Any, *, reduction: Reduction = "mean") -> Array:
    """The squared error. As in every loss, `reduction` is "mean", "sum" or "none"."""
    _check_shapes("mse_loss", x, target)
    return _reduced("mse_loss", np.square(x - target), reduction)


def l1_loss(x: Any, target: Any, *, reduction: Reduction = "mean") -> Array:
    """The absolute error."""
    _check_shapes("l1_loss", x, target)
    return _reduced("l1_loss", np.abs(x - target), reduction)


def huber_loss(x: Any, target: Any, *, delta: float = 1.0, reduction: Reduction = "mean") -> Array:
    """Half the square of an error up to `delta`, and a straight line beyond."""
    _check_shapes("huber_loss", x, target)
    error, delta = x - target, float(delta)
    losses = either(np.abs(error) < delta, 0.5 * np.square(error), delta * (np.abs(error) - 0.5 * delta))
    return _reduced("huber_loss", losses, reduction)
