"""`expm`, `expm_multiply` and `norm`, whose own Python would miss the derivative of what is 0."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg as original

from undertow.arrays.array import as_array
from undertow.frontend import contents, numerical
from undertow.frontend.calls import inside, replaces
from undertow.frontend.operands import operand_for_numpy
from undertow.frontend.solvers.callbacks import Callbacks, plain
from undertow.frontend.solvers.sparse.linear import Function, change, order_of
from undertow.frontend.solvers.sparse.operators import (
    Matrix,
    is_followed,
    matrix_parts,
    operator_of,
    replaces_if_followed,
)
from undertow.frontend.sparse import matrices, operations

# The largest norm of the exponent in one step. Its series loses fewer than two digits to cancellation.
_MAX_STEP = 4.0


def _exponential(product: Function, shift: Any, size: float, time: Any, x: Any) -> Any:
    """`exp(time * A) @ x`, where `size` is the norm of `A - shift`.

    SciPy ends its series when the terms are small, as they are at once for a steady state. Their derivatives are not,
    so here the norm alone decides.
    """
    extent = size * abs(plain(time))
    steps = max(math.ceil(extent / _MAX_STEP), 1)
    degree, bound = 0, 1.0
    while bound > np.finfo(float).eps:
        degree += 1
        bound *= extent / steps / degree
    step = time / steps
    for _ in range(steps):
        term = x
        # Each derivative takes one power of the matrix out of a term.
        for power in range(1, degree + 1 + order_of(product(x) * step)):
            term = (product(term) - shift * term) * (step / power)
            x = x + term
        x = x * np.exp(shift * step)
    return x


@replaces_if_followed(original.expm_multiply)
def expm_multiply(
    A: Any, B: Any, start: Any = None, stop: Any = None, num: Any = None, endpoint: Any = None, traceA: Any = None
) -> Any:
    others = start, stop, num, endpoint, traceA
    callbacks, is_sparse = Callbacks(), scipy.sparse.issparse(B)
    matrix = operator_of(A, callbacks)
    x = matrices.contents_of(B).entries.dense() if is_sparse else operations.dense(operand_for_numpy(B))
    given = matrices.stopped(B) if is_sparse else matrices.numbers(x)
    result = callbacks.solve(lambda: original.expm_multiply(matrix.plain, given, *contents.plain(others)))
    if not any(map(order_of, [matrix.product(x), start, stop])):
        return result
    if isinstance(matrix, Matrix):
        square = scipy.sparse.csr_array(matrix.plain)
        shift = square.trace() / square.shape[0]
        size = abs(square - shift * scipy.sparse.eye_array(square.shape[0])).sum(axis=0).max()
    else:
        shift, size = 0, callbacks.solve(lambda: original.onenormest(matrix.plain))
    is_series = any(each is not None for each in others[:4])
    times = np.linspace(start, stop, len(result), endpoint is None or endpoint) if is_series else [1.0]
    states = []
    for earlier, time in zip([0.0, *times], times):
        states.append(x := _exponential(matrix.product, shift, size, time - earlier, x))
    found = as_array(states if is_series else x)
    if scipy.sparse.issparse(result):
        return matrices.made(result, operations.entries_of(found.astype(result.dtype)))
    return result + change(found).astype(result.dtype)


@replaces(original.expm)
def expm(A: Any) -> Any:
    """SciPy has shortcuts for a matrix whose values are triangular. The derivative is that of the dense function."""
    if not is_followed(A):
        return numerical.carefully(original.expm, (A,), {})
    values, entries = matrix_parts(A)
    result = original.expm(values)
    found = change(inside(scipy.linalg.expm)(entries.dense())).astype(result.dtype)
    if scipy.sparse.issparse(result):
        return matrices.made(result, operations.entries_of(result.toarray() + found))
    return result + found


@replaces(original.norm)
def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    if scipy.sparse.issparse(x) and matrices.is_followed(x) and axis is None and ord in (None, "fro", "f"):
        return np.linalg.norm(matrices.contents_of(x).entries.summed().values)
    return numerical.carefully(original.norm, (x, ord, axis), {})
