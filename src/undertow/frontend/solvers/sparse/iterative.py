"""`cg`, `gmres` and their kin. The derivative comes from solving the transposed system by the same method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse.linalg as original

from undertow.frontend import contents
from undertow.frontend.calls import inside
from undertow.frontend.operands import operand_for_numpy
from undertow.frontend.solvers.callbacks import Callbacks, plain
from undertow.frontend.solvers.sparse.linear import Map, order_of, refuser, refusing, solution
from undertow.frontend.solvers.sparse.operators import Matrix, Operator, as_operator, operator_of, replaces_if_followed
from undertow.frontend.sparse import matrices, operations
from undertow.recording import callsites, refusals

_SOLVERS = ("cg", "minres", "gmres", "lgmres", "gcrotmk", "bicg", "bicgstab", "cgs", "qmr", "tfqmr")
_HERMITIAN = (original.cg, original.minres)
# Each preconditioner, and the one whose place its transpose takes.
_PRECONDITIONERS = {"M": "M", "M1": "M2", "M2": "M1"}
# The options that shape the method, and not one particular solve.
_SETTINGS = ("restart", "inner_m", "outer_k", "m", "k", "truncate")
_LOOSEST = 1e-5  # SciPy's default
_MAX_RESTARTS = 4


def converged(name: str, solver: Callable[..., Any], operator: Any, tolerance: float, b: np.ndarray) -> np.ndarray:
    """A solution whose residual has been checked, since a solver may report success by another measure."""
    scale, eps = np.abs(b).max(), np.finfo(b.dtype).eps
    if not np.isfinite(scale):
        return np.full_like(b, np.nan)
    # The solvers' tests for a breakdown are absolute.
    wanted, tolerance = b / scale, max(tolerance, 16 * eps)
    x, residual, size = np.zeros_like(b), wanted, np.linalg.norm(wanted)
    for _ in range(_MAX_RESTARTS):
        with np.errstate(all="ignore"):
            x = x + solver(operator, residual, rtol=tolerance)[0]
        residual = wanted - operator.matvec(x)
        # Rounding keeps the residual of an ill-conditioned system from reaching a tight tolerance.
        if (error := np.linalg.norm(residual) / size) <= max(2 * tolerance, eps ** (2 / 3)) or not np.isfinite(error):
            break
    if not error <= max(2 * tolerance, eps**0.5):
        raise refusals.noted(
            f"{name}: the solve for the derivative was to reach a relative residual of {tolerance:.1e}, and reached "
            f"{error:.1e}. The matrix may be singular. Otherwise raise maxiter, or give a better preconditioner."
        )
    return x * scale


def _frozen_preconditioner(solver: Any, given: Matrix | Operator, like: np.ndarray) -> Map:
    """A preconditioner may be compiled code, so it is differentiated only if there is no other way to its transpose.

    It may change before the backward pass, which can only slow that down.
    """
    if isinstance(given, Matrix):
        return given.frozen(like)
    operator = given.given

    def forward(x: np.ndarray) -> Any:
        return plain(inside(operator.matvec)(x))

    if solver in _HERMITIAN:
        return Map.hermitian(forward)
    try:
        inside(operator.rmatvec)(like.copy())
    except NotImplementedError:
        return given.frozen(like)
    return Map(forward, lambda x: np.conj(plain(inside(operator.rmatvec)(np.conj(x)))))


def _inverse(solver: Any, name: str, matrix: Map, given: dict[str, Any], options: dict[str, Any], b: np.ndarray) -> Map:
    size = np.linalg.norm(b)
    tolerance = min(max(options.get("rtol", _LOOSEST), options.get("atol", 0) / size if size else 0), _LOOSEST)
    settings = {key: options[key] for key in _SETTINGS if key in options}
    # A low limit may count on a good first guess, which the derivative lacks.
    if (options.get("maxiter") or 0) > 10 * len(b):
        settings["maxiter"] = options["maxiter"]
    frozen = {key: _frozen_preconditioner(solver, each, b) for key, each in given.items()}
    transposed = {_PRECONDITIONERS[key]: each.transposed() for key, each in frozen.items()}

    def solving(system: Map, preconditioners: dict[str, Map]) -> Callable[[Any], Any]:
        method = partial(solver, **settings, **{key: as_operator(x, b) for key, x in preconditioners.items()})
        return partial(converged, name, method, as_operator(system, b), tolerance)

    return Map(solving(matrix, frozen), solving(matrix.transposed(), transposed))


def _shifted(matrix: Map, shift: Any) -> Map:
    return Map(lambda x: matrix.forward(x) - shift * x, lambda x: matrix.backward(x) - shift * x) if shift else matrix


def _solve(solver: Any, A: Any, b: Any, x0: Any = None, **options: Any) -> Any:
    name = f"{solver.__name__}, {callsites.described()}"
    callbacks, b, shift = Callbacks(), operations.dense(operand_for_numpy(b)), options.get("shift", 0)
    matrix = operator_of(A, callbacks)
    given = {key: operator_of(options[key], callbacks) for key in _PRECONDITIONERS if options.get(key) is not None}
    settings = contents.plain(options) | {key: each.plain for key, each in given.items()}
    values = matrices.numbers(b)

    def product(x: Any) -> Any:
        return matrix.product(x) - shift * x if "shift" in options else matrix.product(x)

    if options.get("callback") is not None:
        watcher, sources = callbacks.add(options["callback"]), [b, product(np.zeros(len(b), b.dtype))]
        refuse = refuser(f"{name}: what its callback is given has no gradient. Use the solution that it returns.")
        settings["callback"] = lambda progress: watcher.plain(refusing(np.copy(progress)[()], sources, refuse))
    x, info = callbacks.solve(lambda: solver(matrix.plain, values.copy(), plain(x0), **settings))
    b = b.reshape(-1)
    sources = [b, product(x)]
    if not any(map(order_of, sources)):
        return x, info
    if info:
        message = (
            f"{name}: expected convergence, got info={info}, so the result has no derivative. Raise maxiter or rtol."
        )
        return refusing(x, sources, refuser(message)), info
    frozen = _shifted(matrix.frozen(x), plain(shift))
    return solution(
        x, product, b, _inverse(solver, name, frozen, given, settings, values.reshape(-1).astype(x.dtype))
    ), info


for _name in _SOLVERS:
    replaces_if_followed(getattr(original, _name))(partial(_solve, getattr(original, _name)))
