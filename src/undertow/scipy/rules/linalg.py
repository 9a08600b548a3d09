"""`scipy.linalg`. Options that only tune speed (`overwrite_a`, `check_finite`, drivers) are ignored."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy
import scipy.linalg

from undertow.ir import Primitive
from undertow.numpy.linalg import decompositions, norms, systems
from undertow.numpy.linalg.operands import call, checked, floating, hermitian_transpose, known, matrices
from undertow.primitives import matrix_functions, solvers
from undertow.primitives.library import mirrored
from undertow.tracing.array import apply, as_array, value_of, wrap
from undertow.tracing.batches import for_each_example
from undertow.tracing.dispatch import implements
from undertow.tracing.transcripts import fails

_TRANSPOSES = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


def _square(name: str, a: Any, *others: Any) -> list[Any]:
    arrays = floating(name, a, *others)
    if arrays[0].ndim < 2 or arrays[0].shape[-1] != arrays[0].shape[-2]:
        raise ValueError(f"{name}: expected a square matrix on the last two axes, got shape {arrays[0].shape}.")
    return arrays


def _with_unit_diagonal(a: Any) -> Any:
    return np.where(np.eye(a.shape[-1], dtype=bool), 1, a)


def _substituted(a: Any, b: Any, lower: bool) -> Any:
    (x,) = call(solvers.solve_triangular, a, systems.as_columns("solve_triangular", a, b), lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x


def _refuse_singular(a: np.ndarray) -> None:
    if not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("solve_triangular: singular matrix, with a zero on its diagonal.")


def _transposed(name: str, a: Any, trans: Any) -> Any:
    if trans not in _TRANSPOSES:
        raise ValueError(f"{name}: trans must be one of {list(_TRANSPOSES)}, got {trans!r}.")
    return a if _TRANSPOSES[trans] == "N" else a.mT if _TRANSPOSES[trans] == "T" else hermitian_transpose(a)


@implements(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, *hints: Any, **more: Any
) -> Any:
    a, b = _square("solve_triangular", a, b)
    a = _transposed("solve_triangular", _with_unit_diagonal(a) if unit_diagonal else a, trans)
    return checked(_substituted(a, b, bool(lower) == (_TRANSPOSES[trans] == "N")), _refuse_singular, a)


@implements(scipy.linalg.cholesky)
def cholesky(a: Any, lower: bool = False, *hints: Any, **more: Any) -> Any:
    return decompositions.cholesky(*_square("cholesky", a), upper=not lower)


@implements(scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: bool = False, *hints: Any, **more: Any) -> Any:
    return cholesky(as_array(a), lower), lower


@implements(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, *hints: Any, **more: Any) -> Any:
    factor, b = _square("cho_solve", c_and_lower[0], b)
    factor = factor if c_and_lower[1] else hermitian_transpose(factor)
    half = _substituted(factor, systems.as_columns("cho_solve", factor, b), True)
    x = _substituted(hermitian_transpose(factor), half, False)
    return x[..., 0] if b.ndim == 1 else x


@implements(scipy.linalg.lu_factor)
def lu_factor(a: Any, *hints: Any, **more: Any) -> Any:
    (a,) = floating("lu_factor", a)
    return tuple(call(matrix_functions.lu, a)[:2]) if a.ndim > 1 and a.shape[-1] == a.shape[-2] else NotImplemented


@implements(scipy.linalg.lu)
def lu(
    a: Any, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> Any:
    (a,) = floating("lu", a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        return NotImplemented
    packed, _, permutation = call(matrix_functions.lu, a)
    lower, upper = _with_unit_diagonal(np.tril(packed)), np.triu(packed)
    if permute_l:
        return permutation @ lower, upper
    return permutation.real.argmax(-1).astype(np.int32) if p_indices else permutation.real, lower, upper


@implements(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, *hints: Any, **more: Any) -> Any:
    packed, b = _square("lu_solve", lu_and_piv[0], b)
    if packed.ndim > 2 or b.ndim > 2:
        return NotImplemented
    systems.as_columns("lu_solve", packed, b)
    (rows,) = for_each_example(lambda pivots: [matrix_functions.row_order(pivots)], [value_of(lu_and_piv[1])])
    order: Any = wrap(rows)
    lower, upper = (_transposed("lu_solve", x, trans) for x in (_with_unit_diagonal(packed), packed))
    if _TRANSPOSES[trans] == "N":
        return _substituted(upper, _substituted(lower, b[order], True), False)
    return _substituted(lower, _substituted(upper, b, True), False)[np.argsort(order)]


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
    a, b = _square("solve", a, b)
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a.conj() if transposed else a, lower), b)
    if assume_a in ("lower triangular", "upper triangular"):
        return solve_triangular(a, b, int(transposed), assume_a.startswith("lower"))
    if assume_a in ("her", "hermitian"):
        a = apply((mirrored, bool(lower)), a)
    elif assume_a in ("sym", "symmetric"):
        a = np.where(np.tri(a.shape[-1], dtype=bool) == bool(lower), a, a.mT)
    elif assume_a not in (None, "gen", "general"):
        return NotImplemented
    return systems.solve(a.mT if transposed else a, b)


@implements(scipy.linalg.solve_banded)
def solve_banded(l_and_u: Any, ab: Any, b: Any, *hints: Any, **more: Any) -> Any:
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

    return checked(x[:, 0] if b.ndim == 1 else x, factorise, bands)


@implements(scipy.linalg.solve_sylvester)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    return call(matrix_functions.sylvester, *_square("solve_sylvester", a, *_square("solve_sylvester", b, q)))[0]


@implements(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = _square("solve_continuous_lyapunov", a, q)
    return solve_sylvester(a, hermitian_transpose(a), q)


@implements(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    a, q = _square("solve_discrete_lyapunov", a, q)
    # The Cayley transform turns it into a continuous equation.
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    inverse = systems.inv(a + identity)
    return solve_continuous_lyapunov(inverse @ (a - identity), -2 * inverse @ q @ hermitian_transpose(inverse))


def _real_if_possible(primitive: Primitive, a: Any) -> Any:
    (a,) = _square(primitive.name, a)
    (result,) = call(primitive, a)
    if a.dtype.kind != "c" and fails(result._value, lambda data: np.isnan(data).any()):
        (result,) = call(primitive, a + 0j)
    return result


@implements(scipy.linalg.expm)
def expm(A: Any) -> Any:
    return call(matrix_functions.expm, *_square("expm", A))[0]


@implements(scipy.linalg.sqrtm)
def sqrtm(A: Any, disp: bool = True, blocksize: Any = None) -> Any:
    return _real_if_possible(matrix_functions.sqrtm, A) if disp else NotImplemented


@implements(scipy.linalg.logm)
def logm(A: Any, disp: bool = True) -> Any:
    return _real_if_possible(matrix_functions.logm, A) if disp else NotImplemented


@implements(scipy.linalg.inv)
def inv(a: Any, overwrite_a: bool = False, check_finite: bool = True, **structure: Any) -> Any:
    return NotImplemented if structure else systems.inv(*_square("inv", a))


@implements(scipy.linalg.det)
def det(a: Any, *hints: Any, **more: Any) -> Any:
    (a,) = _square("det", a)
    return systems.det(a.astype(np.promote_types(a.dtype, float), copy=False))


@implements(scipy.linalg.pinv)
def pinv(a: Any, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    (a,) = matrices("pinv", a)
    rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    truncation = systems.Truncation(a, rtol, atol or 0.0)
    return (truncation.inverse(), truncation.kept.sum(-1)) if return_rank else truncation.inverse()


@implements(scipy.linalg.lstsq)
def lstsq(a: Any, b: Any, cond: Any = None, *hints: Any, **more: Any) -> Any:
    a, b = floating("lstsq", a, b)
    x, residuals, rank, s = systems.lstsq(a, b, np.finfo(a.dtype).eps if cond is None else cond)
    # From version 1.18 on, a tall matrix of low rank has NaN residuals and not none, and a single one is a 0-d array.
    is_recent = np.lib.NumpyVersion(scipy.__version__) >= "1.18.0"
    if is_recent and len(a) > a.shape[1]:
        found = residuals if residuals.size else np.zeros_like(s, shape=math.prod(b.shape[1:]))
        residuals = np.where(rank < a.shape[1], np.nan, found)
    if b.ndim == 1 and residuals.size:
        residuals = residuals[0, ...] if is_recent else residuals[0]
    return x, residuals, rank if known(rank) is None else int(rank), s


@implements(scipy.linalg.norm)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    return norms.norm(a, ord, axis, keepdims)


@implements(scipy.linalg.qr)
def qr(
    a: Any, overwrite_a: bool = False, lwork: Any = None, mode: str = "full", pivoting: bool = False, **_: Any
) -> Any:
    if pivoting or mode not in ("full", "economic", "r"):
        return NotImplemented
    q, r = decompositions.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@implements(scipy.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, *hints: Any, **more: Any) -> Any:
    return decompositions.svd(a, full_matrices, compute_uv)


@implements(scipy.linalg.svdvals)
def svdvals(a: Any, *hints: Any, **more: Any) -> Any:
    return decompositions.svdvals(a)


@implements(scipy.linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    **hints: Any,
) -> Any:
    if type != 1 or subset_by_value is not None:
        return NotImplemented
    if b is None:
        w, v = decompositions.eigh(_square("eigh", a)[0], "L" if lower else "U")
    else:
        a, b = (apply((mirrored, bool(lower)), x) for x in _square("eigh", a, *_square("eigh", b)))
        factor = decompositions.cholesky(b)
        w, v = decompositions.eigh(_substituted(factor, hermitian_transpose(_substituted(factor, a, True)), True))
        v = _substituted(hermitian_transpose(factor), v, False)
    if subset_by_index is not None:
        first, last = subset_by_index
        if not 0 <= first <= last < w.shape[-1]:
            raise ValueError(f"eigh: subset_by_index must be in order and below {w.shape[-1]}, got {subset_by_index}.")
        w, v = w[..., first : last + 1], v[..., first : last + 1]
    return w if eigvals_only else (w, v)


@implements(scipy.linalg.eigvalsh)
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(as_array(a), b, eigvals_only=True, **options)


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: Any) -> Any:
    blocks: list[Any] = [np.atleast_2d(as_array(x)) for x in arrs]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    shape = (*batch, sum(x.shape[-2] for x in blocks), sum(x.shape[-1] for x in blocks))
    result = np.zeros_like(blocks[0], np.result_type(*(x.dtype for x in blocks)), shape=shape)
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
