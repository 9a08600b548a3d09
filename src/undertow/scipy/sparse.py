"""`scipy.sparse`, and a product that takes an `Array` where there are no hooks. The rules are in `frontend/sparse`."""

from __future__ import annotations

import operator
from typing import Any

import scipy.sparse as _original

from undertow.arrays.array import as_array, holds_array
from undertow.arrays.dispatch import TABLE
from undertow.numpy.mirroring import mirror

__all__ = ["matmul"]
__getattr__ = mirror(globals(), _original)


def matmul(a: Any, b: Any) -> Any:
    """`a @ b`, where one operand is a two-dimensional SciPy sparse matrix or array, and the other is dense.

    >>> from scipy.sparse import eye_array
    >>> ut.grad(lambda x: np.sum(matmul(eye_array(3, k=1), x)))(np.ones(3))
    array([0., 1., 1.])
    """
    if not (_original.issparse(a) or _original.issparse(b)):
        return a @ b
    return TABLE.with_labels(operator.matmul, tuple(as_array(x) if holds_array(x) else x for x in (a, b)))
