"""Products of vectors and matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.numpy.outputs import deliver
from undertow.tracing.array import as_array
from undertow.tracing.dispatch import implements


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return deliver("dot", a * b, out)
    if b.ndim <= 2:
        return deliver("dot", a @ b, out)
    columns = np.moveaxis(b, -2, 0)
    product = a @ columns.reshape(len(columns), int(np.prod(columns.shape[1:])))
    return deliver("dot", product.reshape(a.shape[:-1] + columns.shape[1:]), out)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return deliver("outer", as_array(a).reshape(-1, 1) * as_array(b).reshape(-1), out)
