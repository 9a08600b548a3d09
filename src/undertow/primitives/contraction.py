"""The matrix product."""

import numpy as np

from undertow.ir import Kind, Primitive, Type, Var
from undertow.ir.sizes import product
from undertow.primitives.rules import broadcast_shapes, each
from undertow.primitives.views import reshaped, transposed


def _matmul_type(a: Type, b: Type) -> Type:
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"matmul: the inner lengths of {a.shape} and {b.shape} differ.")
    return Type((*broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim > 2 and b.ndim == 2 and a.size:
        return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[-1])
    return a @ b


def swapped(x: Var) -> Var:
    """`x` with its last two axes exchanged."""
    return transposed(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _right_rule(g: Var, _: Var, a: Var, b: Var) -> Var:
    if b.ndim == 2:
        # One tall product does the sum over the batch too.
        a, g = (reshaped(x, (product(x.shape[:-1]), x.shape[-1])) for x in (a, g))
    return swapped(a) @ g


# Both operands have one dtype and at least two axes; the leading axes broadcast.
matmul = Primitive(
    "matmul", Kind.CONTRACTION, _matmul, _matmul_type, each(lambda g, _, a, b: g @ swapped(b), _right_rule)
)
