"""The algebraic Riccati equations of `scipy.linalg`."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from undertow.arrays.array import apply, as_array, in_order
from undertow.arrays.dispatch import TABLE
from undertow.numpy.fallback import values_of
from undertow.numpy.linalg.operands import call, hermitian_transpose
from undertow.primitives import structured
from undertow.primitives.elementwise import stop_gradient
from undertow.runtime import orders


def _riccati(solver: Any, a: Any, b: Any, q: Any, r: Any, e: Any = None, s: Any = None, balanced: bool = True) -> Any:
    x = values_of(solver, a, b, q, r, e, s, balanced)

    def matrix(thing: Any) -> Any:
        return np.atleast_2d(as_array(thing)).astype(x.dtype, copy=False)

    a, b, q, r = map(matrix, (a, b, q, r))
    weights = *((m + hermitian_transpose(m)) / 2 for m in (q, r)), np.zeros_like(b) if s is None else matrix(s)
    discrete = solver is scipy.linalg.solve_discrete_are
    if e is None:
        return in_order(call(structured.riccati, a, b, *weights, x, discrete=discrete)[0], orders.C)
    # eᴴ x e solves the equation of the system that is divided by e.
    e = matrix(e)
    inverse = np.linalg.inv(e)
    (y,) = call(
        structured.riccati, inverse @ a, inverse @ b, *weights, hermitian_transpose(e) @ x @ e, discrete=discrete
    )
    rounded = hermitian_transpose(inverse) @ y @ inverse
    return in_order(x + (rounded - apply(stop_gradient, rounded)), orders.C)


for _solver in scipy.linalg.solve_continuous_are, scipy.linalg.solve_discrete_are:
    TABLE.functions[_solver] = partial(_riccati, _solver)
