"""Products with a constant SciPy sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as _original

from undertow.ir import Var
from undertow.numpy.mirroring import mirror
from undertow.primitives.indexing import gather, scatter_add
from undertow.primitives.views import full, reshaped
from undertow.tracing import orders
from undertow.tracing.array import apply, as_array, holds_array, in_order
from undertow.tracing.ops import promoted

__all__ = ["matmul"]
__getattr__ = mirror(globals(), _original)

# Older releases multiply a matrix in COO format by one column after another.
_COO_BY_COLUMNS = np.isfortran(_original.coo_array(np.eye(2)) @ np.eye(2))


def _product(height: int, entries: Var, rows: Var, columns: Var, x: Var) -> Var:
    entries, x = promoted(entries, x)
    terms = reshaped(entries, entries.shape + (1,) * (x.ndim - 1)) * gather(x, columns)
    return scatter_add(full((height, *x.shape[1:]), 0, x.dtype), terms, rows)


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`, where one operand is a two-dimensional SciPy sparse matrix or array, and the other is dense.

    >>> from scipy.sparse import eye_array
    >>> ut.grad(lambda x: np.sum(matmul(eye_array(3, k=1), x)))(np.ones(3))
    array([0., 1., 1.])
    """
    on_left = _original.issparse(a)
    if not holds_array([a, b]) or not (on_left or _original.issparse(b)):
        return a @ b
    matrix, x = (a, as_array(b)) if on_left else (b, as_array(a))
    axis = -2 if on_left and x.ndim > 1 else -1
    if matrix.ndim != 2 or not x.ndim or x.shape[axis] != matrix.shape[on_left]:
        shapes = (matrix.shape, x.shape) if on_left else (x.shape, matrix.shape)
        raise ValueError(f"matmul: shapes {shapes[0]} and {shapes[1]} do not fit. Transpose or reshape an operand.")
    stored = matrix.tocoo()
    # The constructor checks the range of the indices, which compiled code relies on.
    stored = _original.coo_array((stored.data, stored.coords), shape=stored.shape)
    rows, columns = (index.astype(np.int64) for index in stored.coords[:: 1 if on_left else -1])
    result = apply((_product, int(stored.shape[not on_left])), stored.data, rows, columns, x.swapaxes(0, axis))
    if _COO_BY_COLUMNS and matrix.format == "coo" and result.ndim == 2:
        result = in_order(result, orders.fortran(result.shape))
    return result.swapaxes(0, axis)
