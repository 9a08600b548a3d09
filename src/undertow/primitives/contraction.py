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


def _sparing_matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product = _matmul(a, b)
    if not np.isnan(product).any():
        return product
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    # Elements that meet a non-finite factor and no zero keep what they have, which is not finite either.
    is_spoilt = _matmul(~finite_a * 1.0, (b != 0) * 1.0) + _matmul((a != 0) * 1.0, ~finite_b * 1.0) > 0
    return np.where(is_spoilt, product, _matmul(np.where(finite_a, a, 0), np.where(finite_b, b, 0)))


def swapped(x: Var) -> Var:
    """`x` with its last two axes exchanged."""
    return transposed(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _right_rule(g: Var, _: Var, a: Var, b: Var) -> Var:
    if b.ndim == 2:
        # One tall product does the sum over the batch too.
        a, g = (reshaped(x, (product(x.shape[:-1]), x.shape[-1])) for x in (a, g))
    return sparing_matmul(swapped(a), g)


_RULES = each(lambda g, _, a, b: sparing_matmul(g, swapped(b)), _right_rule)

# Both operands have one dtype and at least two axes; the leading axes broadcast.
matmul = Primitive("matmul", Kind.CONTRACTION, _matmul, _matmul_type, _RULES)
# A term with a factor of 0 is left out, as in `scale`. So a row of NaN that does not count spoils no gradient.
sparing_matmul: Primitive = Primitive("sparing_matmul", Kind.CONTRACTION, _sparing_matmul, _matmul_type, _RULES)
