"""Attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from undertow import Array, asarray, stop_gradient
from undertow.dtypes import is_floating
from undertow.nn.basic import Linear, check_features, checked_rate, dropout, initial, linear
from undertow.nn.generator import Generator
from undertow.nn.module import Module


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    rng: Generator | None = None,
) -> Array:
    """`softmax(query @ key.mT * scale) @ value`, for arrays of `(..., length, features)`.

    Args:
        mask: Broadcast to `(..., queries, keys)`. Booleans are true where a query may see a key; floats are added to
            the scores. A query that sees no key gives zeros.
        is_causal: Query i sees no key after key i.
        scale: By default 1 / sqrt(features).
        rng: Needed for dropout.
    """
    name = "scaled_dot_product_attention"
    if min(query.ndim, key.ndim, value.ndim) < 2 or (query.shape[-1], value.shape[-2]) != key.shape[:-3:-1]:
        raise ValueError(
            f"{name}: expected the shapes (..., queries, features), (..., keys, features) and (..., keys, outputs), "
            f"got {query.shape}, {key.shape} and {value.shape}."
        )
    if checked_rate(name, dropout_p) and rng is None:
        raise TypeError(f"{name}: dropout needs a generator. Pass rng=nn.Generator(seed).")
    scores = query @ key.swapaxes(-1, -2) * (1 / math.sqrt(query.shape[-1]) if scale is None else float(scale))
    if mask is not None:
        if mask.dtype != bool and not is_floating(mask.dtype):
            raise TypeError(f"{name}: expected a mask of booleans or floats, got {mask.dtype}. Use .astype(bool).")
        scores = np.where(mask, scores, -math.inf) if mask.dtype == bool else scores + mask.astype(scores.dtype)
    if is_causal:
        queries, keys = (asarray(np.arange(length, dtype=np.int32)) for length in scores.shape[-2:])
        scores = np.where(keys <= queries[:, None], scores, -math.inf)
    peak = stop_gradient(scores).max(-1, keepdims=True)
    is_blind = peak == -math.inf
    weights = np.exp(scores - np.where(is_blind, 0, peak))
    total = np.where(is_blind, 1, weights.sum(-1, keepdims=True))
    if rng is not None and dropout_p:
        weights = dropout(weights, dropout_p, rng)
    # Dividing last leaves one array of queries by keys for the backward run, instead of two.
    return weights @ value * (1 / total)


class MultiheadAttention(Module):
    """Attention between projections of `(length, batch, embed_dim)`, or of `(length, embed_dim)`.

    With `batch_first` the batch comes before the length.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        rng: Generator,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: num_heads={num_heads} must divide embed_dim={embed_dim}.")
        self.num_heads, self.batch_first = num_heads, batch_first
        self.dropout, self.rng = checked_rate("MultiheadAttention", dropout), rng
        self.in_proj_weight = initial(rng, (3 * embed_dim, embed_dim), 2 * embed_dim / 3, dtype)  # Glorot's bound
        self.in_proj_bias = asarray(np.zeros(3 * embed_dim, dtype)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, rng=rng, dtype=dtype)
        if self.out_proj.bias is not None:
            self.out_proj.bias[...] = 0

    def __call__(
        self, query: Any, key: Any = None, value: Any = None, *, mask: Any = None, is_causal: bool = False
    ) -> Array:
        """The output alone, shaped like `query`. `key` defaults to `query`, and `value` to `key`.

        `mask` is as in `scaled_dot_product_attention`, and is broadcast to `(batch, heads, queries, keys)`.
        """
        key = query if key is None else key
        value = key if value is None else value
        width = self.in_proj_weight.shape[1]
        along = -2 if self.batch_first else 0
        heads: list[Any] = []
        x: Any
        for position, x in enumerate([query, key, value]):
            check_features("MultiheadAttention", x, (width,))
            rows = slice(position * width, (position + 1) * width)
            x = linear(x, self.in_proj_weight[rows], None if self.in_proj_bias is None else self.in_proj_bias[rows])
            x = np.moveaxis(x, along, -2)
            heads.append(x.reshape(*x.shape[:-1], self.num_heads, width // self.num_heads).swapaxes(-2, -3))
        rate = self.dropout if self.training else 0.0
        query, key, value = heads
        y: Any = scaled_dot_product_attention(
            query, key, value, mask, dropout_p=rate, is_causal=is_causal, rng=self.rng
        )
        y = y.swapaxes(-2, -3)
        return self.out_proj(np.moveaxis(y.reshape(*y.shape[:-2], width), -2, along))
