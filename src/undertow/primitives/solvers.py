"""Linear systems, inverses and determinants of stacks of matrices. Operands have one of LAPACK's four dtypes."""

import itertools
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from undertow.ir import Primitive, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.contraction import swapped
from undertow.primitives.library import (
    adjoint,
    batch_of,
    finite_svd,
    matrix_call,
    offsets,
    same_length,
    square_type,
    with_adjoints,
)
from undertow.primitives.rules import each
from undertow.primitives.stacks import columnwise
from undertow.primitives.views import reshaped


def _directly(gufunc: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's function without its checks, which take most of its time on a small matrix. The gufunc fails to NaN."""
    return lambda *operands: (gufunc if operands[0].dtype.char in "dD" else function)(*operands)


def _solution_type(a: Type, b: Type, **params: Any) -> Type:
    same_length("solve", *a.shape[-2:], b.shape[-2])
    return Type(batch_of("solve", a, b) + b.shape[-2:], b.dtype)


def _solve_rule(position: int, g: Var, x: Var, a: Var, b: Var) -> Var:
    pulled = solve(swapped(a), g)
    return pulled if position else -(pulled @ swapped(x))


solve: Primitive = columnwise(
    matrix_call("solve", _directly(lapack.solve, np.linalg.solve), _solution_type, _solve_rule)
)
inverse = matrix_call(
    "inverse", _directly(lapack.inv, np.linalg.inv), square_type, each(lambda g, y, a: -(swapped(y) @ g @ swapped(y)))
)


def _substitute(a: Any, b: Any, lower: bool) -> Any:
    from scipy.linalg import get_blas_funcs

    batch, n = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-1]
    x = np.array(np.broadcast_to(b, batch + b.shape[-2:]), order="C")
    if math.prod(batch) > n:  # many small systems: one step for each row, not one call for each system
        for i in range(n) if lower else reversed(range(n)):
            known = slice(i) if lower else slice(i + 1, n)
            x[..., i, :] -= (a[..., i : i + 1, known] @ x[..., known, :])[..., 0, :]
            x[..., i, :] /= a[..., i, i, None]
    elif x.size:
        trsm, a = get_blas_funcs("trsm", (x,)), np.broadcast_to(a, (*batch, n, n))
        for index in np.ndindex(batch):
            # BLAS is column-major, so the transposed system needs no copy.
            x[index] = trsm(1, a[index].T, x[index].T, side=1, lower=not lower, overwrite_b=True).T
    return x


def _substitution_rule(position: int, g: Var, x: Var, a: Var, b: Var, lower: bool) -> Var:
    pulled = solve_triangular(swapped(a), g, lower=not lower)
    return pulled if position else e.where(offsets(a) <= 0 if lower else offsets(a) >= 0, -(pulled @ swapped(x)), 0)


# Reads one triangle. A zero on the diagonal gives infinities or NaNs.
solve_triangular: Primitive = columnwise(
    matrix_call("solve_triangular", _substitute, _solution_type, _substitution_rule)
)


def _products_without(s: Any, count: int) -> Any:
    """For each choice of `count` positions on the last axis, the product of the rest; 0 if a position repeats."""
    n = s.shape[-1]
    positions = np.indices((n,) * count, sparse=True)
    products = np.ones(s.shape[:-1] + (n,) * count, s.dtype)
    for first, second in itertools.combinations(positions, 2):
        products *= first != second
    for m in range(n):
        chosen = reduce(np.logical_or, (position == m for position in positions))
        products *= np.where(chosen, 1, s[(..., m) + (None,) * count])
    return products


def _cofactors_by_svd(a: Any, *directions: Any) -> Any:
    # In the singular bases the matrix is diagonal, and a derivative of Leibniz's formula is a sum over the
    # permutations of those rows that it replaces. Nothing is divided, so the rank does not matter.
    u, s, vh = finite_svd(a)
    turned = [u.conj().mT @ direction @ vh.conj().mT for direction in directions]
    rows = range(len(directions) + 1)
    weights, total = _products_without(s, len(rows)), 0
    for columns in itertools.permutations(rows):
        sign = (-1) ** sum(first > second for first, second in itertools.combinations(columns, 2))
        factors = [item for row in rows[1:] for item in (turned[row - 1], [..., row, columns[row]])]
        arguments: list[Any] = [weights, [..., *rows], *factors, [..., 0, columns[0]] if columns[0] else [..., 0]]
        term = np.einsum(*arguments)
        total = total + sign * (term if columns[0] else term[..., None] * np.eye(s.shape[-1], dtype=s.dtype))
    return (np.linalg.det(u) * np.linalg.det(vh))[..., None, None] * (u.conj() @ total @ vh.conj())


def _cofactors(a: Any, *directions: Any) -> Any:
    if not directions:
        # Both factors come from one LU decomposition, so a tiny pivot cancels and the product stays accurate.
        determinant = np.linalg.det(a)
        if np.all(abs(determinant) >= np.finfo(a.dtype).tiny):
            result = determinant[..., None, None] * np.linalg.inv(a).mT
            if np.isfinite(result).all():
                return result
    return _cofactors_by_svd(a, *directions)


def _cofactors_rule(position: int, g: Var, _: Var, a: Var, *directions: Var) -> Var:
    return cofactors(a, g, *(direction for index, direction in enumerate(directions, 1) if index != position))


# The gradient of the determinant, differentiated along each further operand. It exists for singular matrices too.
cofactors: Primitive = matrix_call("cofactors", _cofactors, square_type, _cofactors_rule)


def _per_matrix(x: Var) -> Var:
    return reshaped(x, (*x.shape, 1, 1))


def _determinant_type(a: Type) -> Type:
    return Type(square_type(a).shape[:-2], a.dtype)


def _slogdet_rule(g: tuple[Var | None, Var | None], results: tuple[Var, Var], a: Var) -> Var | None:
    weight = None if g[1] is None else e.cast(g[1], a.dtype)
    if g[0] is not None and a.dtype.kind == "c":
        turn = e.cast(e.imag(g[0] * results[0]), a.dtype) * 1j
        weight = turn if weight is None else weight + turn
    return None if weight is None else e.scale(_per_matrix(weight), swapped(inverse(a)))


det = matrix_call("det", np.linalg.det, _determinant_type, each(lambda g, _, a: e.scale(_per_matrix(g), cofactors(a))))
slogdet = matrix_call(
    "slogdet",
    _directly(lapack.slogdet, np.linalg.slogdet),
    lambda a: [_determinant_type(a), Type(a.shape[:-2], e.real_dtype(a.dtype))],
    each(_slogdet_rule),
)


def _pseudo_inverse_type(a: Type, x: Type) -> Type:
    shape = same_length("pinv", a.shape[-1], x.shape[-2]), same_length("pinv", a.shape[-2], x.shape[-1])
    return Type(batch_of("pinv", a, x) + shape, x.dtype)


def _pseudo_inverse_rule(g: Var, x: Var, a: Var, _: Var) -> Var:
    # Golub and Pereyra's derivative at constant rank, grouped so that a tall matrix needs no square of its height.
    left, right = adjoint(g) @ (x @ adjoint(x)), adjoint(x) @ (x @ adjoint(g))
    return left - a @ (x @ left) + right - right @ (x @ a) - adjoint(x) @ (g @ adjoint(x))


# The second operand, which is the pseudo-inverse of the first, as a function of the first. Differentiating the
# decomposition that it came from would fail at repeated singular values.
pseudo_inverse = matrix_call(
    "pseudo_inverse",
    lambda a, x: np.broadcast_to(x, np.broadcast_shapes(a.mT.shape, x.shape)).copy(),
    _pseudo_inverse_type,
    each(with_adjoints(_pseudo_inverse_rule)),
)


def _least_squares_type(a: Type, b: Type, inverse: Type) -> Type:
    same_length("lstsq", a.shape[-2], b.shape[-2], inverse.shape[-1])
    rows = same_length("lstsq", a.shape[-1], inverse.shape[-2])
    return Type((*batch_of("lstsq", b, inverse), rows, b.shape[-1]), b.dtype)


def _least_squares_side_rule(g: Var, _: Var, a: Var, b: Var, inverse: Var) -> Var:
    return least_squares(adjoint(a), g, adjoint(inverse))


def _least_squares_matrix_rule(g: Var, x: Var, a: Var, b: Var, inverse: Var) -> Var:
    # The derivative of the pseudo-inverse, applied to `b` first: each term is an outer product of thin matrices.
    pulled = _least_squares_side_rule(g, x, a, b, inverse)
    of_residual = (b - a @ x) @ adjoint(least_squares(a, pulled, inverse))
    of_null_space = _least_squares_side_rule(x, x, a, b, inverse) @ adjoint(g - adjoint(a) @ pulled)
    return of_residual + of_null_space - pulled @ adjoint(x)


# `inverse @ b`, as a function of `a` and `b`. `inverse` is the pseudo-inverse of `a`, and gets no gradient.
least_squares: Primitive = columnwise(
    matrix_call(
        "least_squares",
        lambda a, b, inverse: inverse @ b,
        _least_squares_type,
        each(with_adjoints(_least_squares_matrix_rule), with_adjoints(_least_squares_side_rule)),
    )
)
