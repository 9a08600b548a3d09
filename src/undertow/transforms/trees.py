"""The border of a transform: nested containers of arrays and numbers, on their way in and out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import optree

from undertow.backends.interpreter import is_unshared
from undertow.tracing import borrowing, ops
from undertow.tracing.array import Array, cell, operand, wrap
from undertow.tracing.recorder import live_levels, read, record1
from undertow.tracing.values import Value

NAMESPACE = "undertow"
_FLOAT64 = np.dtype(np.float64)


def flatten(tree: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    return optree.tree_flatten(tree, namespace=NAMESPACE)


def is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, Array | int | float | complex):
        return True
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"


def numeric_value(name: str, leaf: Any) -> Value:
    if not is_numeric(leaf):
        came = f"an array of {leaf.dtype}" if isinstance(leaf, np.ndarray) else type(leaf).__name__
        raise TypeError(
            f"{name}: expected arrays and numbers, alone or in lists, tuples and dicts, got {came}. Convert it with "
            "np.asarray(x, float), or pass it in an argument that is not differentiated."
        )
    value = operand(leaf)
    return value if type(value) is Value else borrowing.adopt(np.array(value))


def inexact_value(name: str, leaf: Any) -> Value:
    """The value of a leaf that is to be differentiated. Integers and booleans become float64."""
    value = numeric_value(name, leaf)
    return value if value.signature.inexact else record1((ops.astype, _FLOAT64), value)


def is_scalar(leaf: Any) -> bool:
    """Whether a leaf is a number, as opposed to an array that may happen to have no axes."""
    return not leaf.shape and type(leaf) is Array if isinstance(leaf, Array) else not isinstance(leaf, np.ndarray)


def array_like(leaf: Any, value: Value) -> Array:
    return wrap(value) if is_scalar(leaf) else cell(value)


def exported(leaves: list[Any], as_numpy: bool) -> list[Any]:
    """`leaves` for the caller of a transform. With `as_numpy`, `Array`s become NumPy values that share nothing.

    They stay `Array`s while an outer transform depends on any of them. `leaves` is used up, so that an array which
    nothing else can see need not be copied.
    """
    if not as_numpy or any(isinstance(leaf, Array) and live_levels(leaf._value) for leaf in leaves):
        return leaves
    positions = [position for position, leaf in enumerate(leaves) if isinstance(leaf, Array)]
    scalars = {position for position in positions if is_scalar(leaves[position])}
    for position in positions:
        leaves[position] = leaves[position]._value
    for position in positions:
        leaves[position] = read(leaves[position])
    for position in positions:
        if position in scalars:
            leaves[position] = leaves[position][()]
        elif not is_unshared(leaves, position):
            leaves[position] = leaves[position].copy()
    return leaves


def has_array(leaves: Sequence[Any]) -> bool:
    return any(isinstance(leaf, Array) for leaf in leaves)
