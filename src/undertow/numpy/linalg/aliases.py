"""The Array API's stricter forms of functions that NumPy also has at its top level."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import as_array
from undertow.arrays.dispatch import implements


@implements(np.linalg.matmul)
def matmul(x1: Any, x2: Any) -> Any:
    return as_array(x1) @ as_array(x2)


@implements(np.linalg.matrix_transpose)
def matrix_transpose(x: Any) -> Any:
    return as_array(x).mT


@implements(np.linalg.diagonal)
def diagonal(x: Any, *, offset: int = 0) -> Any:
    return as_array(x).diagonal(offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    return as_array(x).trace(offset, -2, -1, dtype)


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any) -> Any:
    a, b = as_array(x1), as_array(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"linalg.outer: expected two vectors, got shapes {a.shape} and {b.shape}. np.outer flattens.")
    return a[:, None] * b


@implements(np.linalg.cross)
def cross(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    a, b = as_array(x1), as_array(x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(f"linalg.cross: expected length 3 along axis {axis}, got shapes {a.shape} and {b.shape}.")
    return np.cross(a, b, axis=axis)
