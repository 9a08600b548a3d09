"""`lsqr` and `lsmr`. The derivative comes from the normal equations."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.sparse.linalg as original

from undertow.frontend import contents
from undertow.frontend.operands import operand_for_numpy
from undertow.frontend.solvers.callbacks import Callbacks, plain
from undertow.frontend.solvers.sparse.iterative import converged
from undertow.frontend.solvers.sparse.linear import Function, Map, change, order_of, probe, refuser, refusing, solution
from undertow.frontend.solvers.sparse.operators import as_operator, operator_of, replaces_if_followed
from undertow.frontend.sparse import matrices, operations
from undertow.recording import callsites

# The values of `istop` for a matrix that is too ill-conditioned, and for too many iterations.
_FAILURES = (3, 6, 7)
# The normal equations square the condition number, so they are solved closely whatever the call's own tolerance.
_TOLERANCE = 1e-12


def _inverse(name: str, normal: Function, like: np.ndarray) -> Function:
    solve = partial(converged, name, original.cg, as_operator(Map.hermitian(normal), like), _TOLERANCE)
    # Without full rank the solution moves along the null space too. A random right side then has no solution.
    check_rank = cache(lambda: solve(probe(like)))

    def inverse(rhs: np.ndarray) -> np.ndarray:
        check_rank()
        return solve(rhs)

    return inverse


def _differentiated(name: str, x: np.ndarray, matrix: Any, b: Any, damp: Any, x0: Any) -> Any:
    frozen, weight = matrix.frozen(x), plain(damp) ** 2

    def adjoint(y: np.ndarray) -> Any:
        return np.conj(frozen.backward(np.conj(y)))

    if weight or len(b) >= len(x):
        inverse = _inverse(name, lambda z: adjoint(frozen.forward(z)) + weight * z, x)
        rhs = matrix.adjoint_product(b) + damp**2 * x0
        return solution(
            x, lambda z: matrix.adjoint_product(matrix.product(z)) + damp**2 * z, rhs, Map.hermitian(inverse)
        )
    # Of all the exact solutions it is the one nearest to `x0`, which differs from that by a combination of rows.
    rhs = b - matrix.product(x0)
    like = np.asarray(plain(rhs), x.dtype)
    inverse = _inverse(name, lambda y: frozen.forward(adjoint(y)), like)
    weights = solution(
        inverse(like) if like.any() else like,
        lambda y: matrix.product(matrix.adjoint_product(y)) + damp**2 * y,
        rhs,
        Map.hermitian(inverse),
    )
    return x + change(x0 + matrix.adjoint_product(weights))


def _solve(solver: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    name = f"{solver.__name__}, {callsites.described()}"
    options, callbacks = inspect.signature(solver).bind(*arguments, **keywords).arguments, Callbacks()
    matrix, b = operator_of(options["A"], callbacks), operations.dense(operand_for_numpy(options["b"]))
    settings = contents.plain(options | {"b": matrices.numbers(b)}) | {"A": matrix.plain}
    x, istop, count, *estimates = callbacks.solve(lambda: solver(**settings))
    damp, b = options.get("damp", 0.0), b.reshape(-1)
    x0 = np.zeros_like(x) if options.get("x0") is None else operations.dense(operand_for_numpy(options["x0"]))
    sources = [b, damp, x0, matrix.product(x)]
    if not any(map(order_of, sources)):
        return x, istop, count, *estimates
    refuse = refuser(f"{name}: only the solution has a gradient. Compute the norms from that.")
    estimates = [refusing(each, sources, refuse) for each in estimates]
    if istop in _FAILURES:
        refuse = refuser(f"{name}: expected convergence, got istop={istop}, so the result has no derivative.")
        return refusing(x, sources, refuse), istop, count, *estimates
    return _differentiated(name, x, matrix, b, damp, x0), istop, count, *estimates


for _solver in original.lsqr, original.lsmr:
    replaces_if_followed(_solver)(partial(_solve, _solver))
