"""Linear maps, embeddings, dropout, and layers in a row."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from undertow import Array, asarray
from undertow.nn.activations import either
from undertow.nn.generator import Generator
from undertow.nn.module import Module


def initial(rng: Generator, shape: tuple[int, ...], fan_in: float, dtype: DTypeLike) -> Array:
    """PyTorch's default for weights and biases: uniform within 1 / sqrt(fan_in) of zero."""
    values = rng.numpy().random(shape, np.float32)
    values -= 0.5
    values *= 2 / math.sqrt(fan_in or 1)
    return asarray(values.astype(dtype, copy=False))


def check_features(name: str, x: Any, shape: tuple[int, ...]) -> None:
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: expected an input whose shape ends in {shape}, got {x.shape}.")


def checked_indices(name: str, what: str, indices: Any, count: int) -> Any:
    """`indices`, which must lie in `range(count)`. Indexing alone would let a negative one wrap around."""
    indices = indices if isinstance(indices, Array) else np.asarray(indices)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{name}: expected {what} of an integer dtype, got {indices.dtype}.")
    if isinstance(indices, Array):  # which may not be readable, under vmap; the indexing then checks the range
        return np.where(indices < 0, count, indices.astype(np.int64))
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise IndexError(f"{name}: expected {what} from 0 to {count - 1}, got {indices.min()} to {indices.max()}.")
    return indices


class Linear(Module):
    """`x @ weight.T + bias`, over the last axis."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, rng: Generator, dtype: DTypeLike = np.float32
    ) -> None:
        self.weight = initial(rng, (out_features, in_features), in_features, dtype)
        self.bias = initial(rng, (out_features,), in_features, dtype) if bias else None

    def __call__(self, x: Any) -> Array:
        check_features("Linear", x, self.weight.shape[1:])
        return linear(x, self.weight, self.bias)


def linear(x: Any, weight: Any, bias: Any) -> Array:
    if x.ndim > 2:  # as one product, the gradient of the weight needs no sum over a stack of them
        return linear(x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), weight, bias).reshape(*x.shape[:-1], len(weight))
    y = weight @ x if x.ndim == 1 else x @ weight.T
    return y if bias is None else y + bias


class Embedding(Module):
    """A table with a row for each index."""

    def __init__(
        self, num_embeddings: int, embedding_dim: int, *, rng: Generator, dtype: DTypeLike = np.float32
    ) -> None:
        values = rng.numpy().standard_normal((num_embeddings, embedding_dim), np.float32)
        self.weight = asarray(values.astype(dtype, copy=False))

    def __call__(self, indices: Any) -> Array:
        if type(indices) is not int or indices < 0:
            indices = checked_indices("Embedding", "indices", indices, len(self.weight))
        return self.weight[indices].copy()


def dropout(x: Any, p: float, rng: Generator) -> Any:
    return either(rng.bernoulli(1 - p, x.shape), asarray(x) * (1 / (1 - p) if p < 1 else 0.0), 0)


def checked_rate(name: str, p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: expected a dropout probability from 0 to 1, got {p}.")
    return float(p)


class Dropout(Module):
    """In training, set each element to zero with probability `p`, and scale the others to keep the mean."""

    def __init__(self, p: float = 0.5, *, rng: Generator) -> None:
        self.p = checked_rate("Dropout", p)
        self.rng = rng

    def __call__(self, x: Any) -> Array:
        return dropout(x, self.p, self.rng) if self.training and self.p else x


class Sequential(Module):
    """Layers or plain functions, applied in turn. Their names are their positions."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for position, layer in enumerate(layers):
            if not callable(layer):
                raise TypeError(f"Sequential: expected layers or functions, got {type(layer).__name__}. Unpack it: *x.")
            setattr(self, str(position), layer)

    def __iter__(self) -> Iterator[Any]:
        return (layer for name, layer in vars(self).items() if name.isdigit())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, position: int) -> Any:
        return list(self)[position]

    def __call__(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x
