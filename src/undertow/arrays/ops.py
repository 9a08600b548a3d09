"""The ops behind an `Array`'s operators: NumPy's promotion and broadcasting, in terms of primitives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from undertow.dtypes import is_inexact
from undertow.ir import DType, Var
from undertow.primitives import elementwise as e
from undertow.primitives.views import broadcasted, full, joined, reshaped
from undertow.recording.borrowing import adopt
from undertow.recording.operations import Weak, ordered
from undertow.recording.order_rules import as_stack, order_rule
from undertow.recording.recorder import record1
from undertow.runtime.orders import Order
from undertow.runtime.values import Value

_PYTHON_TYPES = {"i": int, "f": float, "c": complex}


def _promotable(x: Var) -> Any:
    return _PYTHON_TYPES[x.dtype.kind] if isinstance(x, Weak) else x.dtype


def promoted(*operands: Var) -> list[Var]:
    """The operands in their common dtype."""
    dtype = np.result_type(*(_promotable(x)() if isinstance(x, Weak) else x.dtype for x in operands))
    return [e.cast(x, dtype) for x in operands]


def _resolved(ufunc: np.ufunc, operands: tuple[Var, ...]) -> list[Var]:
    return list(map(e.cast, operands, ufunc.resolve_dtypes((*map(_promotable, operands), None))))


def _elementwise(ufunc: np.ufunc, *operands: Var) -> Var:
    return e.UFUNC_PRIMITIVES[ufunc](*_resolved(ufunc, operands))


@order_rule(as_stack)
def matmul(a: Var, b: Var) -> Var:
    if not a.ndim or not b.ndim:
        raise ValueError(
            f"matmul: operands need at least one axis, got shapes {a.shape} and {b.shape}. Use * to scale."
        )
    if a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(
            f"matmul: shapes {a.shape} and {b.shape} do not fit: the first's last length, {a.shape[-1]}, must equal "
            f"the second's {'only' if b.ndim == 1 else 'second to last'} length. Transpose or reshape an operand."
        )
    a, b = _resolved(np.matmul, (a, b))
    product = (a if a.ndim > 1 else reshaped(a, (1, *a.shape))) @ (b if b.ndim > 1 else reshaped(b, (*b.shape, 1)))
    return reshaped(product, product.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))


class _UfuncOps(dict[np.ufunc, Callable[..., Var]]):
    """One op for each ufunc that is a primitive. Families of primitives may be imported at any time."""

    def __missing__(self, ufunc: np.ufunc) -> Callable[..., Var] | None:
        return self.setdefault(ufunc, partial(_elementwise, ufunc)) if ufunc in e.UFUNC_PRIMITIVES else None


def _heaviside(x: Var, at_zero: Var) -> Var:
    return e.where(e.equal(x, 0), at_zero, e.maximum(e.sign(x), 0))


# The ufuncs that need no primitive of their own. Each is given operands of the dtypes of one of its loops.
_COMPOSED: dict[np.ufunc, Callable[..., Var]] = {
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
    np.float_power: e.power,
    np.heaviside: _heaviside,
}


def _composed(ufunc: np.ufunc, *operands: Var) -> Var:
    return _COMPOSED[ufunc](*_resolved(ufunc, operands))


UFUNC_OPS: Any = _UfuncOps({np.matmul: matmul, **{ufunc: partial(_composed, ufunc) for ufunc in _COMPOSED}})


def settled(ufunc: np.ufunc, operands: list[Any]) -> list[Any] | None:
    """The operands with each Python `int` in the type that it would be given.

    None if the outcome depends on values, so that NumPy has to run the call at once: an integer that does not fit
    its partner's dtype, or an integer power that may be negative.
    """
    others = [x.signature.dtype if type(x) is Value else x for x in operands if type(x) is not int]
    if len(others) == len(operands) and ufunc is not np.power:
        return operands
    if ufunc is np.ldexp:  # its exponent stays an integer
        return operands
    dtype = np.result_type(*others, 0)
    if is_inexact(dtype):
        return [float(x) if type(x) is int else x for x in operands]
    if ufunc is np.power and (type(operands[1]) is Value or operands[1] < 0):
        return None
    limits = np.iinfo(dtype)
    if any(type(x) is int and not limits.min <= x <= limits.max for x in operands):
        return None
    # An unsigned 64-bit integer has no place among the scalar inputs.
    as_operand = (lambda x: adopt(np.array(x, dtype))) if dtype == np.uint64 else dtype.type
    return [as_operand(x) if type(x) is int else x for x in operands]


# Powers that are cheaper, and no less accurate, without `pow`. The exponent is then part of the key.
CONSTANT_POWERS: dict[float, Callable[[Var], Var]] = {
    1: e.positive,
    2: e.square,
    3: lambda x: e.square(x) * x,
    4: lambda x: e.square(e.square(x)),
    0.5: e.sqrt,
    -1: e.reciprocal,
}


def astype(dtype: DType, x: Var) -> Var:
    return e.cast(x, dtype)


def in_order(value: Value, order: Order) -> Value:
    """`value` with this memory order. No element moves."""
    return value if value.signature.order == order else record1((ordered, order, e.identity), value)


def fitted(shape: tuple[int, ...], dtype: DType, x: Var) -> Var:
    """`x` as it would be stored in an array of this shape and dtype."""
    extra = x.ndim - len(shape)
    if extra > 0 and all(dim == 1 for dim in x.shape[:extra]):
        x = reshaped(x, x.shape[extra:])
    return broadcasted(e.cast(x, dtype), shape)


def zeros(shape: tuple[int, ...], dtype: DType) -> Var:
    return full(shape, 0, dtype)


MANY_PARTS = 64


def joined_in_groups(parts: list[Var], axis: int) -> Var:
    """The gradient of one join takes time that is quadratic in its parts, so a long one is made of short ones."""
    while len(parts) > MANY_PARTS:
        parts = [joined(parts[start : start + MANY_PARTS], axis) for start in range(0, len(parts), MANY_PARTS)]
    return joined(parts, axis)


def stacked(*parts: Var) -> Var:
    """What `np.array` makes of a list: parts of one shape along a new first axis."""
    if any(part.shape != parts[0].shape for part in parts):
        shapes = ", ".join(map(str, dict.fromkeys(part.shape for part in parts)))
        raise ValueError(f"array: the items of a sequence must all have one shape, got {shapes}. Pad or concatenate.")
    dtype = np.result_type(*{part.dtype for part in parts})
    return joined_in_groups([reshaped(e.cast(part, dtype), (1, *part.shape)) for part in parts], 0)
