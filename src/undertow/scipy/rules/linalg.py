"""`scipy.linalg`. Options such as `overwrite_a` only give SciPy leave to spoil an operand, so they are ignored."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy
import scipy.linalg
from numpy.linalg import LinAlgError

from undertow.arrays.array import apply, as_array, holds_array, in_order, value_of, wrap
from undertow.arrays.dispatch import implements
from undertow.ir import Primitive
from undertow.numpy.linalg import decompositions, norms, systems
from undertow.numpy.linalg.operands import call, checked, floating, hermitian_transpose, known
from undertow.primitives import matrix_functions, orientation, solvers
from undertow.primitives.library import mirrored
from undertow.recording.batches import for_each_example
from undertow.recording.transcripts import fails, happens
from undertow.runtime import orders
from undertow.scipy.rules import banded, riccati  # noqa: F401

# Whether cho_factor leaves the matrix's own elements in the triangle that it does not use.
LEAVES_OTHER_TRIANGLE = bool(scipy.linalg.cho_factor(np.array([[2.0, 1.0], [1.0, 2.0]]))[0][1, 0])
_STRUCTURES = {None, "gen", "general", "pos", "positive definite", "her", "hermitian", "sym", "symmetric"}
_STRUCTURES |= {"lower triangular", "upper triangular"}
_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _results_by_columns() -> frozenset[str]:
    """The matrices that SciPy leaves in Fortran order, as LAPACK wrote them. Each release copies more to C order."""
    a, linalg = np.array([[2.0, 1.0], [1.0, 3.0]]), scipy.linalg
    results = {
        "solve_triangular": linalg.solve_triangular(a, a),
        "cholesky": linalg.cholesky(a),
        "cho_factor": linalg.cho_factor(a)[0],
        "cho_solve": linalg.cho_solve((a, True), a),
        "lu_factor": linalg.lu_factor(a)[0],
        "lu_solve": linalg.lu_solve(linalg.lu_factor(a), a),
        "solve": linalg.solve(a, a, assume_a="gen"),
        "solve_banded": linalg.solve_banded((0, 1), a, a),
        "inv": linalg.inv(a),
        "pinv": linalg.pinv(a),
        "lstsq": linalg.lstsq(a, a)[0],
        "qr": linalg.qr(a)[0],
        "svd": linalg.svd(a)[0],
        "eigh": linalg.eigh(a)[1],
    }
    return frozenset(name for name, result in results.items() if result.flags.fnc)


_BY_COLUMNS = _results_by_columns()


def _by_rows(x: Any) -> Any:
    """A result in C order. SciPy's results do not follow the order of the operands, as those of NumPy's stacks do."""
    return in_order(x, orders.C) if x.ndim > 1 else x


def _laid_out(name: str, x: Any, is_matrix: bool = True) -> Any:
    """A result in the memory order that SciPy's function gives it. The matrices of a stack lie one after another."""
    if not is_matrix or name not in _BY_COLUMNS:
        return _by_rows(x)
    return in_order(x, orders.from_axes(x.shape, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)))


def _is_not_finite(data: Any) -> bool:
    return not np.isfinite(data).all()


def _check_finite(name: str, is_wanted: bool, *operands: Any) -> None:
    for x in operands if is_wanted else ():
        if x is not None and (fails(value_of(x), _is_not_finite) if holds_array(x) else _is_not_finite(x)):
            raise ValueError(f"{name}: array must not contain infs or NaNs.")


def _matrix(a: Any) -> Any:
    """For the functions that take a scalar, or a vector of one element, for a matrix."""
    return np.atleast_2d(as_array(a))


def _square(name: str, a: Any, *others: Any, error: type[ValueError] = ValueError) -> list[Any]:
    arrays = floating(name, a, *others)
    if arrays[0].ndim < 2 or arrays[0].shape[-1] != arrays[0].shape[-2]:
        raise error(f"{name}: expected a square matrix on the last two axes, got shape {arrays[0].shape}.")
    return arrays


def _with_unit_diagonal(a: Any) -> Any:
    return np.where(np.eye(a.shape[-1], dtype=bool), 1, a)


def _substituted(a: Any, b: Any, lower: bool) -> Any:
    (x,) = call(solvers.solve_triangular, a, systems.as_columns("solve_triangular", a, b), lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x


def _refuse_singular(a: np.ndarray) -> None:
    if not a.diagonal(0, -2, -1).all():
        raise LinAlgError("solve_triangular: singular matrix, with a zero on its diagonal.")


def _transposed(name: str, a: Any, trans: Any) -> Any:
    if trans not in _TRANSPOSES:
        raise ValueError(f"{name}: trans must be one of {list(_TRANSPOSES)}, got {trans!r}.")
    return a if _TRANSPOSES[trans] == "N" else a.mT if _TRANSPOSES[trans] == "T" else hermitian_transpose(a)


@implements(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    _check_finite("solve_triangular", check_finite, a, b)
    a, b = _square("solve_triangular", a, b)
    a = _transposed("solve_triangular", _with_unit_diagonal(a) if unit_diagonal else a, trans)
    x = _substituted(a, b, bool(lower) == (_TRANSPOSES[trans] == "N"))
    return checked(_laid_out("solve_triangular", x, b.ndim > 1), _refuse_singular, a)


@implements(scipy.linalg.cholesky)
def cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    _check_finite("cholesky", check_finite, a)
    return _laid_out("cholesky", decompositions.cholesky(*_square("cholesky", _matrix(a)), upper=not lower))


@implements(scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factor = cholesky(a, lower, check_finite=check_finite)
    if LEAVES_OTHER_TRIANGLE:
        triangle = np.tri(factor.shape[-1], dtype=bool)
        factor = np.where(triangle if lower else triangle.T, factor, as_array(a).astype(factor.dtype, copy=False))
    if factor.ndim > 2:  # the form of the flag for a stack depends on the release
        lower = scipy.linalg.cho_factor(np.ones((*factor.shape[:-2], 1, 1)), lower)[1]
    return _laid_out("cho_factor", factor), lower


@implements(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    _check_finite("cho_solve", check_finite, c_and_lower[0], b)
    factor, b = _square("cho_solve", c_and_lower[0], b)
    factor = factor if np.all(c_and_lower[1]) else hermitian_transpose(factor)
    half = _substituted(factor, systems.as_columns("cho_solve", factor, b), True)
    x = _substituted(hermitian_transpose(factor), half, False)
    return _by_rows(x[..., 0]) if b.ndim == 1 else _laid_out("cho_solve", x)


@implements(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    _check_finite("lu_factor", check_finite, a)
    (a,) = floating("lu_factor", a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        return NotImplemented
    packed, pivots, _ = call(matrix_functions.lu, a)
    return _laid_out("lu_factor", packed), _by_rows(pivots)


@implements(scipy.linalg.lu)
def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> Any:
    _check_finite("lu", check_finite, a)
    (a,) = floating("lu", a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        return NotImplemented
    packed, _, permutation = call(matrix_functions.lu, a)
    lower, upper = _by_rows(_with_unit_diagonal(np.tril(packed))), _by_rows(np.triu(packed))
    if permute_l:
        return _by_rows(permutation @ lower), upper
    return _by_rows(permutation.real.argmax(-1).astype(np.int32) if p_indices else permutation.real), lower, upper


@implements(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    _check_finite("lu_solve", check_finite, b)
    packed, b = _square("lu_solve", lu_and_piv[0], b)
    if packed.ndim > 2 or b.ndim > 2:
        return NotImplemented
    systems.as_columns("lu_solve", packed, b)
    (rows,) = for_each_example(lambda pivots: [matrix_functions.row_order(pivots)], [value_of(lu_and_piv[1])])
    order: Any = wrap(rows)
    lower, upper = (_transposed("lu_solve", x, trans) for x in (_with_unit_diagonal(packed), packed))
    if _TRANSPOSES[trans] == "N":
        x = _substituted(upper, _substituted(lower, b[order], True), False)
    else:
        x = _substituted(lower, _substituted(upper, b, True), False)[np.argsort(order)]
    return _laid_out("lu_solve", x, b.ndim > 1)


@implements(scipy.linalg.solve)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    _check_finite("solve", check_finite, a, b)
    a, b = _square("solve", _matrix(a), np.atleast_1d(as_array(b)))
    if assume_a not in _STRUCTURES or (transposed and a.dtype.kind == "c"):
        return NotImplemented
    return _laid_out("solve", _solution(a, b, lower, assume_a, transposed), b.ndim > 1 and a.size > 1)


def _solution(a: Any, b: Any, lower: bool, assume_a: str | None, transposed: bool) -> Any:
    if a.size == 1:  # a number divides a right-hand side of any length, whatever the structure
        quotient = b / (a[..., 0] if b.ndim == 1 else a)
        return checked(quotient, np.linalg.inv, a)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((cholesky(a, lower, check_finite=False), lower), b, check_finite=False)
    if assume_a in ("lower triangular", "upper triangular"):
        return solve_triangular(a, b, int(transposed), assume_a.startswith("lower"), check_finite=False)
    if assume_a in ("her", "hermitian"):
        a = apply((mirrored, bool(lower)), a)
    elif assume_a in ("sym", "symmetric"):
        a = np.where(np.tri(a.shape[-1], dtype=bool) == bool(lower), a, a.mT)
    return systems.solve(a.mT if transposed else a, b)


@implements(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    _check_finite("solve_banded", check_finite, ab, b)
    (below, above), (bands, b) = map(int, l_and_u), floating("solve_banded", ab, b)
    if bands.ndim > 2 or b.ndim > 2:
        return NotImplemented
    if not b.ndim or bands.shape != (below + above + 1, len(b)):
        raise ValueError(
            f"solve_banded: expected {below + above + 1} bands as long as the first axis of b, got shapes "
            f"{bands.shape} and {b.shape}."
        )
    (x,) = call(matrix_functions.solve_banded, bands, b[:, None] if b.ndim == 1 else b, above=above, transposed=False)

    def factorise(stack: np.ndarray) -> None:
        for one in stack.reshape(-1, *bands.shape):
            scipy.linalg.solve_banded((below, above), one, np.zeros(len(b)), check_finite=False)

    return checked(x[:, 0] if b.ndim == 1 else _laid_out("solve_banded", x), factorise, bands)


@implements(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    _check_finite("solve_sylvester", True, a, b)
    (x,) = call(matrix_functions.sylvester, *_square("solve_sylvester", a, *_square("solve_sylvester", b, q)))
    return _by_rows(x)


@implements(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    _check_finite("solve_continuous_lyapunov", True, q)
    a, q = _square("solve_continuous_lyapunov", _matrix(a), _matrix(q))
    return solve_sylvester(a, hermitian_transpose(a), q)


@implements(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    if method is not None and method.lower() not in ("direct", "bilinear"):
        return NotImplemented
    if min(as_array(a).ndim, as_array(q).ndim) < 2:
        return NotImplemented
    _check_finite("solve_discrete_lyapunov", True, a, q)
    a, q = _square("solve_discrete_lyapunov", a, q)
    # The Cayley transform turns it into a continuous equation.
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    inverse = systems.inv(a + identity)
    return solve_continuous_lyapunov(inverse @ (a - identity), -2 * inverse @ q @ hermitian_transpose(inverse))


def _real_if_possible(primitive: Primitive, a: Any, error: type[ValueError]) -> Any:
    (a,) = _square(primitive.name, a, error=error)
    (result,) = call(primitive, a)
    if a.dtype.kind != "c" and happens(result._value, lambda data: np.isnan(data).any()):
        (result,) = call(primitive, a + 0j)
    return _by_rows(result)


@implements(scipy.linalg.expm)
def expm(A: Any) -> Any:
    return _by_rows(call(matrix_functions.expm, *_square("expm", _matrix(A), error=LinAlgError))[0])


@implements(scipy.linalg.sqrtm)
def sqrtm(A: Any, disp: bool = True, blocksize: Any = None) -> Any:
    # SciPy's releases disagree about a scalar.
    return (
        _real_if_possible(matrix_functions.sqrtm, A, LinAlgError) if disp and as_array(A).ndim > 1 else NotImplemented
    )


@implements(scipy.linalg.logm)
def logm(A: Any, disp: bool = True) -> Any:
    return _real_if_possible(matrix_functions.logm, A, ValueError) if disp else NotImplemented


@implements(scipy.linalg.inv)
def inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Any:
    _check_finite("inv", check_finite, a)
    (a,) = _square("inv", a)
    if assume_a in (None, "gen", "general"):
        return _laid_out("inv", systems.inv(a))
    return solve(a, np.eye(a.shape[-1], dtype=a.dtype), lower, check_finite=False, assume_a=assume_a)


@implements(scipy.linalg.det)
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    _check_finite("det", check_finite, a)
    (a,) = _square("det", a)
    return _by_rows(systems.det(a.astype(np.promote_types(a.dtype, float), copy=False)))


@implements(scipy.linalg.pinv)
def pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    _check_finite("pinv", check_finite, a)
    if any(x is not None and x < 0 for x in (atol, rtol)):
        raise ValueError(f"pinv: atol and rtol cannot be negative, got {atol} and {rtol}.")
    (a,) = floating("pinv", a)
    if a.ndim < 2:
        return NotImplemented
    rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    truncation = systems.Truncation(a, rtol, atol or 0.0)
    inverse = _laid_out("pinv", truncation.inverse())
    return (inverse, _by_rows(truncation.kept.sum(-1))) if return_rank else inverse


@implements(scipy.linalg.lstsq)
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    _check_finite("lstsq", check_finite, a, b)
    a, b = floating("lstsq", a, b)
    if a.ndim != 2 or b.ndim > 2 or lapack_driver not in (None, "gelsd", "gelss"):
        return NotImplemented
    x, residuals, rank, s = systems.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    # From version 1.18 on, a tall matrix of low rank has NaN residuals and not none, and a single one is a 0-d array.
    is_recent = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"
    if is_recent and len(a) > a.shape[1]:
        found = residuals if residuals.size else np.zeros_like(s, shape=math.prod(b.shape[1:]))
        residuals = np.where(rank < a.shape[1], np.nan, found)
    if b.ndim == 1 and residuals.size:
        residuals = residuals[0, ...] if is_recent else residuals[0]
    return _laid_out("lstsq", x, b.ndim > 1), residuals, rank if known(rank) is None else int(rank), s


@implements(scipy.linalg.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    _check_finite("norm", check_finite, a)
    return norms.norm(a, ord, axis, keepdims)


@implements(scipy.linalg.qr)
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    _check_finite("qr", check_finite, a)
    if pivoting or mode not in ("full", "economic", "r") or as_array(a).ndim < 2:
        return NotImplemented
    q, r = decompositions.qr(a, "reduced" if mode == "economic" else "complete")
    return (_by_rows(r),) if mode == "r" else (_laid_out("qr", q), _by_rows(r))


@implements(scipy.linalg.svd)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    _check_finite("svd", check_finite, a)
    (a,) = floating("svd", a)
    if a.ndim < 2 or lapack_driver not in ("gesdd", "gesvd"):
        return NotImplemented
    if not compute_uv:
        return _by_rows(decompositions.svdvals(a))
    if lapack_driver == "gesdd":  # which is NumPy's too
        u, s, vh = decompositions.svd(a, full_matrices)
    elif full_matrices and a.shape[-1] != a.shape[-2]:  # the extra vectors may differ by more than their signs
        return NotImplemented
    else:
        u, s, vh = decompositions.svd(a, False)
        (signs,) = call(orientation.left_vector_signs, u, a, lapack_driver=lapack_driver)
        u, vh = u * signs, vh * signs.mT
    return _laid_out("svd", u), _by_rows(s), _laid_out("svd", vh)


@implements(scipy.linalg.svdvals)
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return svd(a, compute_uv=False, check_finite=check_finite)


def _drivers(is_generalised: bool, is_subset: bool) -> tuple[str | None, ...]:
    """Those that `eigh` accepts for a kind of problem."""
    if is_generalised:
        return (None, "gvx") if is_subset else (None, "gv", "gvd", "gvx")
    return (None, "evr", "evx") if is_subset else (None, "ev", "evd", "evr", "evx")


@implements(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    _check_finite("eigh", check_finite, a, b)
    if type != 1 or subset_by_value is not None or driver not in _drivers(b is not None, subset_by_index is not None):
        return NotImplemented
    triangle = "L" if lower else "U"
    if b is None:
        pencil = _square("eigh", a)
        w, v = decompositions.eigh(pencil[0], triangle)
    else:
        pencil = _square("eigh", a, *_square("eigh", b))
        a, b = (apply((mirrored, bool(lower)), x) for x in pencil)
        factor = decompositions.cholesky(b)
        reduced = _substituted(factor, hermitian_transpose(_substituted(factor, a, True)), True)
        w, v = decompositions.eigh(reduced, triangle)
        v = _substituted(hermitian_transpose(factor), v, False)
    if subset_by_index is not None:
        first, last = subset_by_index = tuple(map(int, subset_by_index))
        if not 0 <= first <= last < w.shape[-1]:
            raise ValueError(f"eigh: subset_by_index must be in order and below {w.shape[-1]}, got {subset_by_index}.")
        w, v = w[..., first : last + 1], v[..., first : last + 1]
    if eigvals_only:
        return _by_rows(w)
    if driver != "evd":  # which is NumPy's too
        options = {"lower": bool(lower), "subset_by_index": subset_by_index, "driver": driver}
        v = v * call(orientation.eigenvector_signs, v, *pencil, **options)[0]
    return _by_rows(w), _laid_out("eigh", v)


@implements(scipy.linalg.eigvalsh)
def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    subsets = {"subset_by_index": subset_by_index, "subset_by_value": subset_by_value}
    return eigh(a, b, lower=lower, eigvals_only=True, type=type, check_finite=check_finite, driver=driver, **subsets)


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks: list[Any] = [np.atleast_2d(as_array(x)) for x in arrs]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    shape = (*batch, sum(x.shape[-2] for x in blocks), sum(x.shape[-1] for x in blocks))
    result = np.zeros_like(blocks[0], np.result_type(*(x.dtype for x in blocks)), "C", shape=shape)
    row = column = 0
    for x in blocks:
        result[..., row : row + x.shape[-2], column : column + x.shape[-1]] = x
        row, column = row + x.shape[-2], column + x.shape[-1]
    return result


@implements(scipy.linalg.toeplitz)
def toeplitz(c: Any, r: Any = None) -> Any:
    c = as_array(c)
    r = as_array(r) if r is not None else c.conj() if c.dtype.kind == "c" else c
    if c.ndim != 1 or r.ndim != 1 or not math.prod(c.shape + r.shape):
        return NotImplemented
    return np.concatenate([c, r[:0:-1]])[np.arange(len(c))[:, None] - np.arange(len(r))]


@implements(scipy.linalg.circulant)
def circulant(c: Any) -> Any:
    c = as_array(c)
    return c[..., np.arange(c.shape[-1])[:, None] - np.arange(c.shape[-1])] if c.ndim else c[None, None]
