"""The diagonal of SuperLU's `U`, from which programs take a determinant.

If the permuted matrix `L U` changes by `D`, it becomes `L (I + E) U` with `E = inv(L) D inv(U)`. So each pivot is
multiplied by that of `I + E`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import spsolve_triangular

from undertow.frontend.solvers.sparse.linear import Map, change, order_of
from undertow.frontend.sparse.entries import Entries

_MAX_ELEMENTS = 1 << 22


def _inverses(lu: Any, width: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Some rows of `inv(L)`, as columns, and the same columns of `inv(U)`, a few at a time."""
    size, lower, upper = lu.shape[0], lu.L.T, lu.U
    for start in range(0, size, width):
        part = slice(start, min(start + width, size))
        basis = np.eye(size, part.stop - start, -start, upper.dtype)
        yield part, spsolve_triangular(lower, basis, lower=False), spsolve_triangular(upper, basis, lower=False)


def _diagonal_map(lu: Any, rows: np.ndarray, columns: np.ndarray) -> Map:
    """From the entries of `D` to the diagonal of `E`, padded to their number."""
    width = max(_MAX_ELEMENTS // len(rows), 1)

    def forward(values: np.ndarray) -> np.ndarray:
        matrix, diagonal = scipy.sparse.csr_array((values, (rows, columns)), shape=lu.shape), np.zeros_like(values)
        for part, left, right in _inverses(lu, width):
            diagonal[part] = np.sum(left * (matrix @ right), axis=0)
        return diagonal

    def backward(g: np.ndarray) -> Any:
        return sum((left[rows] * right[columns]) @ g[part] for part, left, right in _inverses(lu, width))

    return Map(forward, backward)


def pivots(lu: Any, entries: Entries) -> Any:
    """Their gradient takes two triangular solves for each row. Only a higher derivative takes a dense matrix."""
    entries, size, plain = entries.summed(), lu.shape[0], lu.U.diagonal()
    rows, columns = lu.perm_r[entries.coordinates[0]], lu.perm_c[entries.coordinates[1]]
    moved = change(entries.values).astype(plain.dtype)
    if order_of(moved) == 1:
        return plain * (1 + _diagonal_map(lu, rows, columns).of_residual(moved)[:size])
    _, left, right = next(_inverses(lu, size))
    eliminated = whole = left.T @ Entries(lu.shape, (rows, columns), moved).times(right)
    for _ in range(order_of(moved) - 1):
        eliminated = whole - np.tril(eliminated, -1) @ np.triu(eliminated)
    return plain * (1 + np.diagonal(eliminated))
