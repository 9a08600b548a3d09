"""Factorisations of stacks of matrices. Operands have one of LAPACK's four dtypes.

The rules are written for conjugated cotangents, in which they take their usual form with adjoints.
"""

from typing import Any, TypeAlias

import numpy as np

from undertow.ir import Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.library import (
    adjoint,
    as_row,
    batch_of,
    column_sums,
    conj,
    finite_svd,
    matrix_call,
    mirrored,
    offsets,
    same_length,
    square_type,
    with_adjoints,
)
from undertow.primitives.markers import valued
from undertow.primitives.reductions import reduce_max, reduce_sum
from undertow.primitives.rules import each
from undertow.primitives.solvers import solve, solve_triangular
from undertow.primitives.sources import iota, length
from undertow.primitives.ties import (
    Spectrum,
    epsilon,
    irregular,
    is_defective,
    largest,
    nan_where,
    reach,
    repeats,
    tagged,
)
from undertow.primitives.views import full, narrowed

Cotangents: TypeAlias = tuple[Var | None, ...]

_BLOCK = 96
_IS_LOWER = np.tri(_BLOCK, dtype=bool)


def _or_zeros(g: Var | None, like: Var) -> Var:
    return full(like.shape, 0, like.dtype) if g is None else g


def _diagonal_matrix(values: Var, like: Var) -> Var:
    return e.where(e.equal(offsets(like), 0), as_row(e.cast(values, like.dtype)), 0)


def _skew(x: Var) -> Var:
    return (x - adjoint(x)) * 0.5


def _pulled_in_blocks(given: Any, factor: Any) -> Any:
    """The blocked factorisation run backwards (Murray, 2016), which takes a sixth of the formula's arithmetic."""
    n = given.shape[-1]
    total = np.where(np.tri(n, dtype=bool), given, 0) + np.zeros((*factor.shape[:-2], 1, 1), factor.dtype)
    for start in reversed(range(0, n, _BLOCK)):
        own, left, below = slice(start, start + _BLOCK), slice(start), slice(start + _BLOCK, n)
        pivot, corner, size = factor[..., own, own], total[..., own, own], min(_BLOCK, n - start)
        is_lower, identity = _IS_LOWER[:size, :size], np.eye(size, dtype=factor.dtype)
        inverse = np.linalg.inv(pivot)  # SciPy's routine would wake a second pool of threads
        if start + _BLOCK < n:
            panel = total[..., below, own] = total[..., below, own] @ inverse
            total[..., below, left] -= panel @ factor[..., own, left]
            total[..., own, left] -= panel.mT @ factor[..., below, left]
            corner -= np.where(is_lower, panel.mT @ factor[..., below, own], 0)
        product = pivot.mT @ corner
        both = inverse.mT @ np.where(is_lower, product, product.mT) @ inverse
        if start:
            total[..., own, left] -= both @ factor[..., own, left]
        corner[...] = np.where(is_lower, both / (1 + identity), 0)
    return total


cholesky_pullback = matrix_call("cholesky_pullback", _pulled_in_blocks, square_type, None)


def _cholesky_rule(g: Var, factor: Var, a: Var) -> Var:
    upper = adjoint(factor)
    half = solve_triangular(upper, mirrored(True, upper @ g), lower=False)
    both, offset = solve_triangular(upper, adjoint(half), lower=False), offsets(a)
    formula = e.where(offset < 0, both, e.where(offset > 0, 0, both * 0.5))
    return formula if a.dtype.kind == "c" else valued(cholesky_pullback(g, factor), formula)


# Reads the lower triangle, so an element below the diagonal stands for its mirror image too.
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


def _with_phase_fixed(g: Var, vectors: Var, anchors: Var) -> Var:
    """The cotangent of vectors that never turn in phase, from that of LAPACK's, which are real at `anchors`."""
    turn = e.imag(column_sums(conj(vectors) * g))
    usable = anchors & (e.absolute(vectors) > epsilon(vectors) ** 0.5)
    return g - e.cast(e.where(usable, turn / e.real(vectors), 0), g.dtype) * 1j


def _eigh_rule(g: Cotangents, results: tuple[Var, Var], a: Var, lower: bool) -> Var | None:
    (gw, gv), (w, v) = g, results
    if a.shape[-1] == 0:
        return None
    if gv is None:
        gw = _or_zeros(gw, w)
        return tagged((v * as_row(e.cast(gw, v.dtype))) @ adjoint(v), gw, repeats(w))
    spectrum = Spectrum(w, gw, [v], [gv])
    if v.dtype.kind == "c":
        n = v.shape[-1]
        gv = _with_phase_fixed(gv, v, e.equal(iota(shape=(n, 1)), 0 if lower else length(n) - 1))
    inner = spectrum.over_gaps(_skew(adjoint(v) @ gv))
    return v @ (inner if gw is None else inner + _diagonal_matrix(gw, inner)) @ adjoint(v)


# The operand is Hermitian. `lower` chooses LAPACK's route, and with it the signs of the vectors.
eigh = matrix_call(
    "eigh",
    lambda a, lower: np.linalg.eigh(a, "L" if lower else "U"),
    lambda a, lower: [Type(square_type(a).shape[:-1], e.real_dtype(a.dtype)), square_type(a)],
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
        spectrum = Spectrum(conj(w), gw, [v], [gv])
        # The anchor is the largest real element, the last of them if there are several.
        heights, rows = e.where(e.equal(e.imag(v), 0), e.absolute(v), 0), iota(shape=(v.shape[-1], 1))
        candidates = e.where(e.equal(heights, reduce_max(heights, axes=(v.ndim - 2,))), rows, -1)
        gv = _with_phase_fixed(gv, v, e.equal(rows, reduce_max(candidates, axes=(v.ndim - 2,))))
        gv = gv - v * e.cast(e.real(column_sums(conj(v) * gv)), v.dtype)  # the vectors keep unit length
        inner = inner + spectrum.over_gaps(adjoint(v) @ gv)
    gradient = solve(adjoint(v), inner @ adjoint(v))
    gradient = gradient + nan_where(is_defective(w, v, _or_zeros(g[0], w), _or_zeros(g[1], v), gradient), gradient)
    return tagged(gradient, gw, repeats(w)) if gv is None and gw is not None else gradient


# The results are always complex.
eig = matrix_call("eig", _eig, _eig_type, each(with_adjoints(_eig_rule)))


def _svd_type(a: Type, form: str) -> list[Type]:
    *batch, m, n = a.shape
    k = same_length("svd", m, n) if form == "square" else n if form == "tall" else m
    return [Type((*batch, m, k), a.dtype), Type((*batch, k), e.real_dtype(a.dtype)), Type((*batch, k, n), a.dtype)]


def _svd_rule(g: Cotangents, results: tuple[Var, Var, Var], a: Var, form: str) -> Var | None:
    u, s, vh = results
    if s.shape[-1] == 0:
        return None
    if g[0] is None and g[2] is None:
        pulls, is_null = _or_zeros(g[1], s), as_row(s) <= largest(as_row(s)) * reach(s)
        # The vectors of a value of 0 are as free as those of a repeated one, unless the matrix is real and square.
        awkward = repeats(s) if form == "square" and a.dtype.kind != "c" else repeats(s) | is_null
        return tagged((u * as_row(e.cast(pulls, u.dtype))) @ vh, pulls, awkward)
    gu, gs, gv, v = _or_zeros(g[0], u), g[1], adjoint(_or_zeros(g[2], vh)), adjoint(vh)
    on_u, on_v, spectrum = adjoint(u) @ gu, vh @ gv, Spectrum(s, gs, [u, v], [gu, gv])
    skew_u, skew_v = _skew(on_u), _skew(on_v)
    # Turning both bases together is resisted by the differences of the values, turning them apart by their sums, and
    # turning the longer vectors out of their span by the values themselves.
    inner = spectrum.over_gaps(skew_u + skew_v) + spectrum.over_gaps(skew_u - skew_v, -1)
    inner = inner if gs is None else inner + _diagonal_matrix(gs, inner)
    if form == "wide":
        return u @ (inner @ vh + adjoint(Spectrum(s, gs, [v], [gv]).over_gaps(gv - v @ on_v, 0)))
    return (u @ inner + Spectrum(s, gs, [u], [gu]).over_gaps(gu - u @ on_u, 0) if form == "tall" else u @ inner) @ vh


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
    probe = irregular((m, 1), g)
    twist = adjoint(basis) @ (g_added @ probe) - adjoint(g_added) @ (basis @ probe)
    size = reduce_sum(e.absolute(g), axes=(g.ndim - 2, g.ndim - 1))
    poison = nan_where(largest(twist) > size * epsilon(g) ** 0.5, g)
    return narrowed(g, g.ndim - 1, 0, k) - basis @ (adjoint(g_added) @ thin) + poison


# The orthonormal columns of the first operand, then those that NumPy's full decomposition of the second adds to them.
# `source` is "qr", or "columns" or "rows" for the two sides of the SVD.
completed = matrix_call("completed", _completed, _completed_type, each(with_adjoints(_completed_rule)))
