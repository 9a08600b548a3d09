"""Toeplitz systems, eigenpairs of banded matrices, and Riccati equations. Importing this module imports SciPy.

The last two are given SciPy's solution as an operand and return it, as a function of the equation that it solves.
"""

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg as sl

from undertow.ir import Kind, Primitive, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.contraction import swapped
from undertow.primitives.convolution import convolve
from undertow.primitives.indexing import gather
from undertow.primitives.library import adjoint, broadcasting, column_sums, offsets, same_length, with_adjoints
from undertow.primitives.matrix_functions import solve_banded, sylvester
from undertow.primitives.ordering import argsort
from undertow.primitives.reductions import reduce_sum
from undertow.primitives.rules import broadcast_shapes, each
from undertow.primitives.solvers import inverse, solve
from undertow.primitives.sources import iota, length
from undertow.primitives.ties import reach
from undertow.primitives.views import narrowed, reshaped


def _reversed(x: Var) -> Var:
    return narrowed(x, x.ndim - 1, x.shape[-1] - 1, x.shape[-1], -1)


def _levinson(diagonals: Any, b: Any) -> Any:
    try:
        return sl.solve_toeplitz((diagonals[len(b) - 1 :], diagonals[len(b) - 1 :: -1]), b.copy(), check_finite=False)
    except np.linalg.LinAlgError:
        return np.full_like(b, np.nan)


def _toeplitz_rule(position: int, g: Var, x: Var, diagonals: Var, b: Var) -> Var:
    pulled = solve_toeplitz(_reversed(diagonals), g)
    if position:
        return pulled
    correlations = convolve(swapped(pulled), _reversed(swapped(x)), shape=diagonals.shape, mode="full", method="direct")
    return -reshaped(column_sums(correlations), diagonals.shape)


# The diagonals run from the top right corner to the bottom left. NaN if a leading minor is singular.
solve_toeplitz: Primitive = Primitive(
    "solve_toeplitz", Kind.LIBRARY, _levinson, lambda _, b: b, _toeplitz_rule, 4 * e.SLOW
)


def _rows_of(bands: Var) -> tuple[Var, Var]:
    """The row of each element of a matrix with as many bands above as below, and whether there is such a row."""
    count, n = bands.shape
    rows = iota(shape=(count, 1)) + iota(shape=(1, n)) - e.floor_divide(length(count), 2)
    inside = (rows >= 0) & (rows < length(n))
    return e.where(inside, rows, 0), inside


def _ties(bands: Any, w: Any) -> Any:
    if not w.size or not np.isfinite(w).all():
        return np.zeros(w.shape, bool)
    lower, gap = bands[len(bands) // 2 :], reach(w) * abs(bands).sum(0).max() + np.finfo(w.dtype).tiny

    def has_neighbour(value: float) -> bool:
        near = {"select": "v", "select_range": (value - gap, value + gap)}
        if len(lower) == 2:
            return len(sl.eigvalsh_tridiagonal(lower[0], lower[1, :-1], tol=gap, **near)) > 1
        return len(sl.eigvals_banded(lower, lower=True, **near)) > 1

    close = np.diff(w) < gap
    return np.r_[has_neighbour(w[0]), close] | np.r_[close, has_neighbour(w[-1])]


# Whether each of some consecutive eigenvalues is too near another for its vector to have a derivative.
_banded_ties = Primitive("banded_ties", Kind.LIBRARY, _ties, lambda _, w: Type(w.shape, np.dtype(bool)))


def _without_vectors(x: Var, v: Var) -> Var:
    return x - v * column_sums(v * x)


def _reduced_solution(bands: Var, w: Var, v: Var, g: Var, above: int) -> Var:
    """For each eigenpair, the solution of `(a - w) y = g` in the space that is orthogonal to the vector.

    Fixing the unknown at the vector's largest element makes the system regular and keeps it banded (Nelson's method).
    The systems lie along the diagonal of one long one.
    """
    (count, n), k = bands.shape, v.shape[1]
    rows, inside = _rows_of(bands)
    largest = narrowed(argsort(swapped(-e.absolute(v)), kind="stable"), 1, 0, 1)
    is_tied = reshaped(_banded_ties(bands, w), (k, 1))
    is_fixed = e.equal(iota(shape=(1, n)), largest)
    is_diagonal = e.equal(iota(shape=(count, 1, 1)), above)
    shifted = reshaped(e.where(inside, bands, 0), (count, 1, n)) - e.where(is_diagonal, reshaped(w, (k, 1)), 0)
    is_replaced = is_fixed | e.equal(reshaped(rows, (count, 1, n)), largest) | is_tied
    regular = e.where(is_replaced, e.cast(is_diagonal, w.dtype), shifted)
    # At a tie, only a vector that the function does not see is free of NaN.
    right = e.scale(swapped(_without_vectors(g, v)), e.where(is_tied, np.nan, e.cast(~is_fixed, w.dtype)))
    y = solve_banded(reshaped(regular, (count, k * n)), reshaped(right, (k * n, 1)), above=above, transposed=False)
    return _without_vectors(swapped(reshaped(y, (k, n))), v)


def _eigenpairs_rule(g: tuple[Var | None, ...], results: tuple[Var, Var], bands: Var, *_: Var, above: int) -> Var:
    (w, v), (rows, inside) = results, _rows_of(bands)
    terms = [] if g[0] is None else [v * g[0]]
    terms += [] if g[1] is None else [-_reduced_solution(bands, w, v, g[1], above)]
    products = reduce_sum(gather(sum(terms[1:], terms[0]), rows) * v, axes=(2,))
    return e.where(inside, reshaped(products, bands.shape), 0)


def _eigenpairs_type(bands: Type, w: Type, v: Type, above: int) -> list[Type]:
    same_length("eigenpairs", bands.shape[1], v.shape[0])
    same_length("eigenpairs", w.shape[0], v.shape[1])
    return [w, v]


# Some consecutive eigenvalues and their vectors, of a real symmetric matrix in the layout of `solve_banded`.
banded_eigenpairs = Primitive(
    "banded_eigenpairs",
    Kind.LIBRARY,
    lambda _, w, v, above: (w.copy(), v.copy()),
    _eigenpairs_type,
    each(_eigenpairs_rule),
    4 * e.SLOW,
)


def _riccati_rule(
    position: int, g: Var, x: Var, a: Var, b: Var, _: Var, r: Var, s: Var, __: Var, discrete: bool
) -> Var:
    # The equation is stationary in the gain, so its linearisation is a Lyapunov equation of the closed loop.
    left = adjoint(b) @ x
    gain = solve(r + left @ b, left @ a + adjoint(s)) if discrete else solve(r, left + adjoint(s))
    loop, weight = a - b @ gain, (g + adjoint(g)) * 0.5
    stable = loop
    if discrete:  # the Cayley transform makes the equation a continuous one
        identity = e.cast(e.equal(offsets(loop), 0), loop.dtype)
        cayley = inverse(loop + identity)
        stable, weight = cayley @ (loop - identity), cayley @ weight @ adjoint(cayley) * 2
    on_q = sylvester(stable, adjoint(stable), -weight)
    on_a = (x @ loop if discrete else x) @ on_q * 2
    return [on_a, -(on_a @ adjoint(gain)), on_q, gain @ on_q @ adjoint(gain), on_q @ adjoint(gain) * -2][position]


def _riccati_type(a: Type, b: Type, q: Type, r: Type, s: Type, x: Type, discrete: bool) -> Type:
    same_length("riccati", *a.shape[-2:], b.shape[-2], *q.shape[-2:], s.shape[-2], *x.shape[-2:])
    same_length("riccati", b.shape[-1], *r.shape[-2:], s.shape[-1])
    return Type(broadcast_shapes("riccati", *(t.shape[:-2] for t in (a, b, q, r, s, x))) + x.shape[-2:], x.dtype)


def _given_solution(*operands: Any, discrete: bool) -> Any:
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    return np.broadcast_to(operands[-1], batch + operands[-1].shape[-2:]).copy()


def _riccati_operand(position: int) -> Any:
    return with_adjoints(partial(_riccati_rule, position))


# The operands are a, b, q, r, s and the stabilising solution. q and r are Hermitian.
riccati = broadcasting("riccati", _given_solution, _riccati_type, each(*map(_riccati_operand, range(5))))
