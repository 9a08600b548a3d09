"""The border of a transform: nested containers of arrays and numbers, on their way in and out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import optree

from undertow.arrays import lenses, ops
from undertow.arrays.array import Array, View, cell, operand, viewed, wrap
from undertow.arrays.bases import gradient_dtype
from undertow.arrays.numbers import is_number_or_stand_in, number
from undertow.arrays.sharing import shared_value
from undertow.backends.interpreter import is_unshared
from undertow.dtypes import is_number
from undertow.models.members import NAMESPACE as NAMESPACE
from undertow.recording import borrowing
from undertow.recording.recorder import THREAD, Batch, live_levels, moved, read, record1
from undertow.recording.transcripts import is_unknown
from undertow.runtime import orders
from undertow.runtime.values import Signature, Value

_ALWAYS_NUMERIC = (Array, int, float, complex)
_NUMPY = (np.ndarray, np.generic)
_FLOAT64 = np.dtype(np.float64)


def flatten(tree: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    return optree.tree_flatten(tree, namespace=NAMESPACE)


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, _ALWAYS_NUMERIC) or (isinstance(leaf, _NUMPY) and is_number(leaf.dtype))


def numeric_value(name: str, leaf: Any) -> Value:
    if isinstance(leaf, Array):
        value = leaf._value
        if type(marker := value.marker) is Batch and marker.level not in THREAD.recorder.levels:
            raise marker.refusal()
        return value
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
    value = shared_value(leaf) if type(leaf) is View else numeric_value(name, leaf)
    return value if value.signature.inexact else record1((ops.astype, _FLOAT64), value)


def is_scalar(leaf: Any) -> bool:
    """Whether a leaf is a number, as opposed to an array that may happen to have no axes."""
    return leaf._is_scalar if isinstance(leaf, Array) else not isinstance(leaf, np.ndarray)


def maker(leaf: Any) -> Callable[[Value], Array]:
    """What makes an `Array` that is a scalar exactly if `leaf` is."""
    return wrap if is_scalar(leaf) else cell


def argument_maker(leaf: Any) -> Callable[[Value], Array]:
    """As `maker`, for the user's function, to which a Python number is not a NumPy scalar."""
    return number if is_number_or_stand_in(leaf) else maker(leaf)


def primal_maker(leaf: Any) -> Callable[[Value], Array]:
    """As `argument_maker`, with the strides of a leaf that is not dense. They decide whether `reshape` gives a view."""
    layout = leaf._skeleton() if type(leaf) is View else leaf
    if not isinstance(layout, np.ndarray):
        return argument_maker(leaf)
    return cell if orders.is_dense(layout) else partial(_spaced, layout.strides, layout.itemsize)


def _spaced(strides: tuple[int, ...], itemsize: int, value: Value) -> Array:
    widening = value.signature.dtype.itemsize // itemsize  # integers have become float64
    return viewed(cell(value), lenses.spaced, tuple(stride * widening for stride in strides))


def array_like(leaf: Any, value: Value) -> Array:
    return wrap(value) if is_scalar(leaf) else cell(value)


def is_traced(leaf: Any) -> bool:
    """Whether a leaf depends on a transform that is under way."""
    return isinstance(leaf, Array) and bool(live_levels(leaf._value) or is_unknown(leaf._value))


def conformed(name: str, what: str, leaf: Any, signature: Signature) -> Value:
    """A tangent or cotangent from the user, checked against and cast to the value that it goes with."""
    value = numeric_value(f"{name}, in the {what}", leaf)
    if value.signature.shape != signature.shape:
        raise ValueError(
            f"{name}: expected a {what} of shape {signature.shape}, like the value that it goes with, "
            f"got {value.signature.shape}."
        )
    dtype = gradient_dtype(signature)
    return moved(value if value.signature.dtype == dtype else record1((ops.astype, dtype), value), signature.device)


def direction(name: str, what: str, leaf: Any, signature: Signature) -> Value:
    """As `conformed`, where an imaginary part would be dropped by mistake."""
    value = conformed(name, what, leaf, signature)
    if signature.dtype.kind != "c" and np.iscomplexobj(leaf):
        raise TypeError(f"{name}: got a complex {what} for a value of {signature.dtype}. Take np.real of it.")
    return value


def matched(name: str, what: str, structure: optree.PyTreeSpec, tree: Any) -> list[Any]:
    """What `tree` has in the place of each leaf of `structure`."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(f"{name}: {what}. {error}") from None


def exported(leaves: list[Any], as_numpy: bool) -> list[Any]:
    """`leaves` for the caller of a transform. With `as_numpy`, `Array`s become NumPy values that share nothing.

    They stay `Array`s while an outer transform depends on any of them. `leaves` is used up, so that an array which
    nothing else can see need not be copied.
    """
    if not as_numpy or ((THREAD.recorder.levels or THREAD.recorder.transcript) and any(map(is_traced, leaves))):
        return leaves
    positions = [position for position, leaf in enumerate(leaves) if isinstance(leaf, Array)]
    scalars = {position for position in positions if is_scalar(leaves[position])}
    for position in positions:
        leaves[position] = leaves[position]._value
    order = {position: leaves[position].signature.order for position in positions}
    for position in positions:
        leaves[position] = read(leaves[position])
    for position in positions:
        if position in scalars:
            leaves[position] = leaves[position][()]
        elif order[position]:
            leaves[position] = orders.arranged(leaves[position], order[position])
        elif not is_unshared(leaves, position):
            leaves[position] = leaves[position].copy()
    return leaves


def has_array(leaves: Sequence[Any]) -> bool:
    return any(isinstance(leaf, Array) for leaf in leaves)
