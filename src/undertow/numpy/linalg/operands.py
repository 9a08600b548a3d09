"""Matrices on their way to LAPACK, and its failures on their way back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from undertow.arrays.array import Array, apply, as_array, operand, wrap
from undertow.ir import Primitive, Var
from undertow.primitives.library import adjoint
from undertow.primitives.markers import valued
from undertow.recording.batches import every_example, failing_for, is_batched
from undertow.recording.levels import follows_autograd
from undertow.recording.order_rules import as_stack, order_rule
from undertow.recording.recorder import live_levels, read, record
from undertow.recording.transcripts import happens


@order_rule(as_stack)
def _node(primitive: Primitive, params: tuple[tuple[str, Any], ...], *operands: Var) -> tuple[Var, ...]:
    return primitive.apply(*operands, **dict(params))


def call(primitive: Primitive, *operands: Any, **params: Any) -> list[Any]:
    """The results of a primitive. It is an op of its own, so that they are saved for the backward run."""
    return list(map(wrap, record((_node, primitive, tuple(params.items())), *map(operand, operands))))


def floating(name: str, *things: Any) -> list[Any]:
    """The operands in the one of LAPACK's dtypes that NumPy would choose."""
    arrays = list(map(as_array, things))
    dtypes = {x.dtype if x.dtype.kind in "fc" else np.dtype(float) for x in arrays}
    for dtype in dtypes:
        if dtype.char not in "fdFD":
            raise TypeError(f"{name}: array type {dtype} is unsupported in linalg. Convert it with astype.")
    dtype = np.result_type(*dtypes)
    return [x if x.dtype == dtype else x.astype(dtype) for x in arrays]


def matrices(name: str, a: Any, *others: Any, square: bool = False) -> list[Any]:
    """As `floating`, where the first operand must be a matrix or a stack of them."""
    arrays = floating(name, a, *others)
    shape = arrays[0].shape
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        expected = "a square matrix" if square else "a matrix"
        raise LinAlgError(f"{name}: expected {expected} on the last two axes, got shape {shape}. Reshape it.")
    return arrays


def is_differentiated(x: Any) -> bool:
    return isinstance(x, Array) and bool(live_levels(x._value))


def known(x: Array) -> np.ndarray | None:
    """What `x` holds, or None if that differs between the examples of a `vmap`."""
    return None if is_batched(x._value) else read(x._value)


def checked(result: Any, original: Callable[..., Any], a: Array) -> Any:
    """`result`, computed now. If it is not finite, `original` runs on the stack `a`, to raise what it would have."""
    if happens(result._value, lambda data: not np.isfinite(data).all()):
        with np.errstate(all="ignore"), failing_for([a._value]):
            original(every_example(a._value))
    return result


def hermitian_transpose(x: Any) -> Any:
    return x.conj().mT if x.dtype.kind == "c" else x.mT


def _shared(matrix: Var) -> Var:
    return valued(matrix, (matrix + adjoint(matrix)) * 0.5)


def symmetric(a: Any) -> Any:
    """A matrix of which one triangle is about to be read. Only in autograd does the other share the gradient."""
    return apply(_shared, a) if follows_autograd() else a
