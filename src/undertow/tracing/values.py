"""Immutable values, which may not have been computed yet."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from undertow.backends.holder import HOST, Holder
from undertow.bounded import remember
from undertow.dtypes import is_inexact
from undertow.ir import DType
from undertow.tracing.orders import C, Order, miniature

MAX_SIGNATURES = 1 << 16

# Tokens name runs. They only grow, so they also tell whether a value was made before a level began.
next_token = itertools.count().__next__


class Signature:
    """All that recording needs to know of a value. It is interned, so that a key hashes it by identity.

    Attributes:
        levels: A bit for each transform that the value depended on differentiably when it was made.
        device: Where the value belongs. One made from an ndarray moves there when it is first used.
        order: How NumPy would have laid it out. See `orders`.
        traits: See `primitives.traits`. Only a value with levels has any.
    """

    __slots__ = ("device", "dtype", "inexact", "levels", "order", "shape", "traits")

    def __init__(
        self, shape: tuple[int, ...], dtype: DType, levels: int, device: str, order: Order, traits: int
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.levels = levels
        self.device = device
        self.order = order
        self.traits = traits
        self.inexact = is_inexact(dtype)

    def with_levels(self, levels: int) -> Signature:
        return signature_of(self.shape, self.dtype, levels, self.device, self.order, self.traits if levels else 0)

    def miniature(self) -> np.ndarray:
        return miniature(self.shape, self.order)


_signatures: dict[tuple[Any, ...], Signature] = {}


def signature_of(
    shape: Any, dtype: DType, levels: int = 0, device: str = HOST, order: Order = C, traits: int = 0
) -> Signature:
    key = shape, dtype, levels, device, order, traits
    return _signatures.get(key) or remember(_signatures, key, Signature(*key), MAX_SIGNATURES)


class Value(Holder):
    """Result number `slot` of the run whose token is `run`. It keeps neither that run nor any other value alive.

    There is no `__init__`: the recorder sets the four attributes itself, which saves a call for each operation.
    """

    __slots__ = ("run", "signature", "slot")
    run: int
    slot: int
    signature: Signature


def concrete(data: Any, levels: int = 0, device: str = HOST, order: Order = C) -> Value:
    """A value for an array that is laid out as `Holder` asks and that nothing will write to."""
    value = Value()
    value.data = data
    value.run = next_token()
    value.slot = 0
    value.signature = signature_of(data.shape, data.dtype, levels, device, order)
    return value
