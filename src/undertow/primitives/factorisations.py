"""Factorisations of stacks of matrices. Operands have one of LAPACK's four dtypes.

The rules are written for conjugated cotangents, in which they take their usual form with adjoints.
"""

from typing import Any, TypeAlias

import numpy as np

from undertow.ir import Shape, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.library import (
    adjoint,
    as_column,
    as_row,
    batch_of,
    column_sums,
    conj,
    finite_svd,
    matrix_call,
    mirrored,
    offsets,
    real_dtype,
    same_length,
    square_type,
    with_adjoints,
)
from undertow.primitives.reductions import reduce_max, reduce_sum
from undertow.primitives.rules import each
from undertow.primitives.solvers import solve, solve_triangular
from undertow.primitives.sources import iota, length
from undertow.primitives.views import full, narrowed

Cotangents: TypeAlias = tuple[Var | None, ...]

# Eigenvalues that agree to this many units of rounding, relative to the largest, may be one repeated eigenvalue.
_TIE = 64


def _or_zeros(g: Var | None, like: Var) -> Var:
    return full(like.shape, 0, like.dtype) if g is None else g


def _epsilon(x: Var) -> float:
    return float(np.finfo(x.dtype).eps)


def _largest(x: Var) -> Var:
    return reduce_max(e.absolute(x), axes=(x.ndim - 2, x.ndim - 1))


def _diagonal_matrix(values: Var, like: Var) -> Var:
    return e.where(e.equal(offsets(like), 0), as_row(e.cast(values, like.dtype)), 0)


def _nan_where(condition: Var, like: Var) -> Var:
    return e.where(condition, full((), np.nan, like.dtype), 0)


def _irregular(shape: Shape, like: Var) -> Var:
    """Fixed numbers with no pattern, to probe a linear map with."""
    return e.cast(e.cos(e.square(e.cast(iota(shape=shape), np.dtype(float)))), like.dtype)


def _cholesky_rule(g: Var, factor: Var, a: Var) -> Var:
    upper = adjoint(factor)
    half = solve_triangular(upper, mirrored(True, upper @ g) * 0.5, lower=False)
    return solve_triangular(upper, adjoint(half), lower=False)


# Reads the lower triangle. As in autograd, the gradient is shared equally between an element and its mirror image.
cholesky = matrix_call("cholesky", np.linalg.cholesky, square_type, each(with_adjoints(_cholesky_rule)))


def _qr_rule(g: Cotangents, results: tuple[Var, Var], a: Var) -> Var:
    q, r = results
    gq, gr = map(_or_zeros, g, results)
    pulled = gq + q @ mirrored(False, gr @ adjoint(r) - adjoint(q) @ gq)
    return adjoint(solve_triangular(r, adjoint(pulled), lower=False))


def _qr_type(a: Type) -> list[Type]:
    return [a, Type((*a.shape[:-2], a.shape[-1], a.shape[-1]), a.dtype)]


# For matrices that are no wider than high.
qr = matrix_call("qr", np.linalg.qr, _qr_type, each(with_adjoints(_qr_rule)))


def _over_gaps(mixing: Var, values: Var, g_values: Var | None, sizes: Var) -> Var:
    """`mixing[i, j] / (values[j] - values[i])` off the diagonal and 0 on it.

    Inside a repeated value the quotient is 0 / 0. It is 0 if the function sees at most the space that those vectors
    span. If it sees their value too, it may weigh them by it; the limit then needs a derivative that no cotangent
    carries, and the result is NaN rather than wrong.

    Args:
        sizes: A row with the size of each vector's cotangent, which sets the level of rounding noise.
    """
    gaps, off_diagonal = as_row(values) - as_column(values), e.not_equal(offsets(mixing), 0)
    tied = e.absolute(gaps) <= _largest(as_row(values)) * (_TIE * _epsilon(values))
    noise = tied & (e.absolute(mixing) <= _largest(sizes) * _epsilon(values) ** 0.5)
    if g_values is not None:
        weighed = e.not_equal(as_row(g_values), 0) | e.not_equal(as_column(g_values), 0)
        noise = noise & ~weighed
        unknown = e.equal(gaps, 0) & (weighed | e.not_equal(sizes, 0))
        mixing = mixing + _nan_where(unknown, mixing)
    # Subtracting keeps the quotient linear in the cotangent, which forward mode relies on.
    mixing = mixing - e.stop_gradient(e.where(noise, mixing, 0))
    return e.scale(mixing, e.cast(e.where(off_diagonal, 1 / gaps, 0), mixing.dtype))


def _repeats(values: Var) -> Var:
    """A row that says which values have an equal."""
    pairs = e.equal(as_row(values), as_column(values))
    return column_sums(pairs & e.not_equal(offsets(pairs), 0))


def _tagged(gradient: Var, g_values: Var | None, awkward: Var) -> Var:
    """`gradient`, with a term of 0 that keeps a second derivative from being silently wrong.

    Along some directions a second pass sends these values a cotangent of exactly 0, and they would pass for values
    that the function does not see. The term's derivative, far below rounding, reaches them whenever it does.
    """
    if g_values is None:
        return gradient
    zeros = e.where(awkward, as_row(g_values - e.stop_gradient(g_values)), 0)
    zero = reduce_sum(zeros * _irregular(zeros.shape[-1:], zeros), axes=(zeros.ndim - 1,))
    size = float(np.finfo(gradient.dtype).tiny) ** 0.5
    return gradient + e.cast(zero * size, gradient.dtype) * _irregular(gradient.shape[-2:], gradient)


def _with_phase_fixed(g: Var, vectors: Var, anchors: Var) -> Var:
    """The cotangent of vectors that never turn in phase, from that of LAPACK's, which are real at `anchors`."""
    turn = e.imag(column_sums(conj(vectors) * g))
    usable = anchors & (e.absolute(vectors) > _epsilon(vectors) ** 0.5)
    return g - e.cast(e.where(usable, turn / e.real(vectors), 0), g.dtype) * 1j


def _eigh_rule(g: Cotangents, results: tuple[Var, Var], a: Var, lower: bool) -> Var | None:
    (gw, gv), (w, v) = g, results
    if a.shape[-1] == 0:
        return None
    if gv is None:
        return _tagged((v * as_row(e.cast(_or_zeros(gw, w), v.dtype))) @ adjoint(v), gw, _repeats(w))
    sizes = column_sums(e.absolute(gv))
    if v.dtype.kind == "c":
        n = v.shape[-1]
        gv = _with_phase_fixed(gv, v, e.equal(iota(shape=(n, 1)), 0 if lower else length(n) - 1))
    turned = adjoint(v) @ gv
    inner = _over_gaps((turned - adjoint(turned)) * 0.5, w, gw, sizes)
    return _tagged(v @ (inner if gw is None else inner + _diagonal_matrix(gw, inner)) @ adjoint(v), gw, _repeats(w))


# The operand is Hermitian. `lower` chooses LAPACK's route, and with it the signs of the vectors.
eigh = matrix_call(
    "eigh",
    lambda a, lower: np.linalg.eigh(a, "L" if lower else "U"),
    lambda a, lower: [Type(square_type(a).shape[:-1], real_dtype(a.dtype)), square_type(a)],
    each(with_adjoints(_eigh_rule)),
)


def _eig_type(a: Type) -> list[Type]:
    shape, dtype = square_type(a).shape, np.promote_types(a.dtype, np.complex64)
    return [Type(shape[:-1], dtype), Type(shape, dtype)]


def _eig(a: Any) -> tuple[Any, ...]:
    return tuple(part.astype(np.promote_types(a.dtype, np.complex64), copy=False) for part in np.linalg.eig(a))


def _eig_rule(g: Cotangents, results: tuple[Var, Var], a: Var) -> Var | None:
    (gw, gv), (w, v) = g, results
    if a.shape[-1] == 0:
        return None
    inner = _diagonal_matrix(_or_zeros(gw, w), v)
    if gv is not None:
        sizes = column_sums(e.absolute(gv))
        # The anchor is the largest real element, the last of them if there are several.
        heights, rows = e.where(e.equal(e.imag(v), 0), e.absolute(v), 0), iota(shape=(v.shape[-1], 1))
        candidates = e.where(e.equal(heights, reduce_max(heights, axes=(v.ndim - 2,))), rows, -1)
        gv = _with_phase_fixed(gv, v, e.equal(rows, reduce_max(candidates, axes=(v.ndim - 2,))))
        gv = gv - v * e.cast(e.real(column_sums(conj(v) * gv)), v.dtype)  # the vectors keep unit length
        inner = inner + _over_gaps(adjoint(v) @ gv, conj(w), gw, sizes)
    if gw is not None:
        # A repeated value that lacks vectors of its own has no derivative, and LAPACK gives it one vector twice.
        tied = e.absolute(as_row(w) - as_column(w)) <= _largest(as_row(w)) * (_TIE * _epsilon(w))
        parallel = (e.absolute(adjoint(v) @ v) > 1 - _TIE * _epsilon(w)) & e.not_equal(offsets(v), 0)
        inner = inner + _nan_where(tied & parallel & e.not_equal(as_row(gw), 0), inner)
    return _tagged(solve(adjoint(v), inner @ adjoint(v)), gw, _repeats(w))


# The results are always complex.
eig = matrix_call("eig", _eig, _eig_type, each(with_adjoints(_eig_rule)))


def _svd_type(a: Type, form: str) -> list[Type]:
    *batch, m, n = a.shape
    k = same_length("svd", m, n) if form == "square" else n if form == "tall" else m
    return [Type((*batch, m, k), a.dtype), Type((*batch, k), real_dtype(a.dtype)), Type((*batch, k, n), a.dtype)]


def _svd_rule(g: Cotangents, results: tuple[Var, Var, Var], a: Var, form: str) -> Var | None:
    u, s, vh = results
    if s.shape[-1] == 0:
        return None
    # The vectors of a value of 0 are as free as those of a repeated one, unless the matrix is real and square.
    awkward = _repeats(s)
    if form != "square" or a.dtype.kind == "c":
        awkward = awkward | e.equal(as_row(s), 0)
    if g[0] is None and g[2] is None:
        return _tagged((u * as_row(e.cast(_or_zeros(g[1], s), u.dtype))) @ vh, g[1], awkward)
    return _tagged(_with_singular_vectors(g, results, a, form, awkward), g[1], awkward)


def _with_singular_vectors(g: Cotangents, results: tuple[Var, Var, Var], a: Var, form: str, awkward: Var) -> Var:
    u, s, vh = results
    gu, gv, v = _or_zeros(g[0], u), adjoint(_or_zeros(g[2], vh)), adjoint(vh)
    on_u, on_v = adjoint(u) @ gu, vh @ gv
    skew_u, skew_v = (on_u - adjoint(on_u)) * 0.5, (on_v - adjoint(on_v)) * 0.5
    # Turning both bases together is resisted by the differences of the values, and turning them apart by their sums.
    inner = _over_gaps(skew_u + skew_v, s, g[1], column_sums(e.absolute(gu)) + column_sums(e.absolute(gv)))
    sums = 1 / (as_row(s) + as_column(s))
    sums = e.cast(sums, a.dtype) if a.dtype.kind == "c" else e.where(e.equal(offsets(sums), 0), 0, sums)
    inner = inner + e.scale(skew_u - skew_v, sums)
    if g[1] is not None:
        inner = inner + _diagonal_matrix(g[1], inner) + _nan_where(awkward & e.not_equal(as_row(g[1]), 0), inner)
    reciprocals = as_row(e.cast(1 / s, a.dtype))
    if form == "wide":
        return u @ (inner @ vh + adjoint(e.scale(gv - v @ on_v, reciprocals)))
    return (u @ inner + e.scale(gu - u @ on_u, reciprocals) if form == "tall" else u @ inner) @ vh


# The thin decomposition. `form` is "tall", "square" or "wide", which symbolic lengths could not tell.
svd = matrix_call("svd", lambda a, form: finite_svd(a, full_matrices=False), _svd_type, each(with_adjoints(_svd_rule)))


def _completed_type(thin: Type, a: Type, source: str) -> Type:
    m = same_length("basis", thin.shape[-2], a.shape[-1 if source == "rows" else -2])
    return Type((*batch_of("basis", thin, a), m, m), thin.dtype)


def _completed(thin: Any, a: Any, source: str) -> Any:
    if source == "qr":
        whole = np.linalg.qr(a, "complete").Q
    else:
        whole = finite_svd(a).Vh.conj().mT if source == "rows" else finite_svd(a).U
    whole = np.broadcast_to(whole, np.broadcast_shapes(thin.shape[:-2], a.shape[:-2]) + whole.shape[-2:]).copy()
    whole[..., : thin.shape[-1]] = thin
    return whole


def _completed_rule(g: Var, whole: Var, thin: Var, a: Var, source: str) -> Var:
    m, k = thin.shape[-2:]
    added = iota(shape=(1, m)) >= length(k)
    g_added, basis = e.where(added, g, 0), e.where(added, whole, 0)
    # Which basis of the complement LAPACK picks has no derivative that we know. A function that cares, as seen on one
    # irregular vector, gets NaN.
    probe = _irregular((m, 1), g)
    twist = adjoint(basis) @ (g_added @ probe) - adjoint(g_added) @ (basis @ probe)
    size = reduce_sum(e.absolute(g), axes=(g.ndim - 2, g.ndim - 1))
    poison = _nan_where(_largest(twist) > size * _epsilon(g) ** 0.5, g)
    return narrowed(g, g.ndim - 1, 0, k) - basis @ (adjoint(g_added) @ thin) + poison


# The orthonormal columns of the first operand, then those that NumPy's full decomposition of the second adds to them.
# `source` is "qr", or "columns" or "rows" for the two sides of the SVD.
completed = matrix_call("completed", _completed, _completed_type, each(with_adjoints(_completed_rule)))
