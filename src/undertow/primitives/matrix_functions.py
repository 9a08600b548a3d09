"""The factorisations, equations and functions of matrices that SciPy has and NumPy lacks. This imports SciPy."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg as sl
from numpy.linalg import LinAlgError

from undertow.ir import Kind, Primitive, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.contraction import swapped
from undertow.primitives.indexing import gather
from undertow.primitives.library import batch_of, broadcasting, matrix_by_matrix, offsets, same_length, square_type
from undertow.primitives.reductions import reduce_max, reduce_sum
from undertow.primitives.rules import each
from undertow.primitives.solvers import solve_triangular
from undertow.primitives.sources import iota, length
from undertow.primitives.stacks import columnwise
from undertow.primitives.views import broadcasted, full, joined, narrowed, reshaped


def _declare(name: str, function: Callable[..., Any], infer: Callable[..., Any], gradient: Any) -> Primitive:
    """The result is NaN for operands that are not finite, and for real ones whose result is not real."""

    def single(*operands: Any) -> Any:
        if not all(np.isfinite(x).all() for x in operands):
            raise LinAlgError(f"{name}: an operand is not finite.")
        with warnings.catch_warnings(action="ignore"):
            result = function(*map(np.array, operands))  # older SciPy needs them writable
        if isinstance(result, np.ndarray) and result.dtype.kind == "c" and operands[0].dtype.kind != "c":
            raise LinAlgError(f"{name}: the result is complex.")
        return result

    return broadcasting(name, matrix_by_matrix(single, infer), infer, gradient)


def _sylvester_type(a: Type, b: Type, q: Type) -> Type:
    m, n = same_length("sylvester", *a.shape[-2:], q.shape[-2]), same_length("sylvester", *b.shape[-2:], q.shape[-1])
    return Type((*batch_of("sylvester", a, b, q), m, n), q.dtype)


def _sylvester_rule(position: int, g: Var, x: Var, a: Var, b: Var, q: Var) -> Var:
    pulled = sylvester(swapped(a), swapped(b), g)
    return pulled if position == 2 else -(swapped(x) @ pulled if position else pulled @ swapped(x))


def _frechet(function: Primitive, a: Var, direction: Var) -> Var | None:
    """The derivative of a function of matrices: a corner of its value on a block triangle."""
    n, rows, columns = a.shape[-1], direction.ndim - 2, direction.ndim - 1
    if n == 0:
        return None
    # A long direction would cost accuracy, and the derivative is linear in it.
    size = e.stop_gradient(reduce_max(e.absolute(direction), axes=(rows, columns)))
    size, a = e.cast(e.where(size > 0, size, 1), a.dtype), broadcasted(a, direction.shape)
    top, bottom = joined([a, direction / size], columns), joined([full(a.shape, 0, a.dtype), a], columns)
    return narrowed(narrowed(function(joined([top, bottom], rows)), rows, 0, n), columns, n, n) * size


# Solves a @ x + x @ b = q.
sylvester: Primitive = _declare("sylvester", sl.solve_sylvester, _sylvester_type, _sylvester_rule)
sqrtm = _declare("sqrtm", sl.sqrtm, square_type, each(lambda g, x, _: sylvester(swapped(x), swapped(x), g)))
expm: Primitive = _declare("expm", sl.expm, square_type, each(lambda g, _, a: _frechet(expm, swapped(a), g)))
logm: Primitive = _declare("logm", sl.logm, square_type, each(lambda g, _, a: _frechet(logm, swapped(a), g)))


def _lu(a: Any) -> tuple[Any, ...]:
    packed, pivots = sl.lu_factor(a)
    return packed, pivots, np.eye(len(a))[:, row_order(pivots)]


def row_order(pivots: Any) -> Any:
    """The rows of a matrix in the order that LAPACK's exchanges leave them in."""
    order = list(range(len(pivots)))
    for row, other in enumerate(pivots.tolist()):
        order[row], order[other] = order[other], order[row]
    return np.array(order, int)


def _lu_type(a: Type) -> list[Type]:
    return [square_type(a), Type(a.shape[:-1], np.dtype(np.int32)), square_type(a)]


def _lu_rule(g: tuple[Var | None, ...], results: tuple[Var, ...], a: Var) -> Var | None:
    if g[0] is None:
        return None
    (packed, _, permutation), below = results, offsets(a) < 0
    lower = e.where(below, packed, e.cast(e.equal(offsets(a), 0), a.dtype))
    on_lower = swapped(lower) @ e.where(below, g[0], 0)
    on_upper = e.where(below, 0, g[0]) @ swapped(e.where(below, 0, packed))
    half = solve_triangular(swapped(lower), e.where(below, on_lower, on_upper), lower=False)
    return permutation @ swapped(solve_triangular(packed, swapped(half), lower=False))


# Of a square matrix: both triangles in one matrix, LAPACK's pivots, and the permutation matrix that they stand for.
lu = _declare("lu", _lu, _lu_type, each(_lu_rule))


def _solve_banded(bands: Any, b: Any, above: int, transposed: bool) -> Any:
    below = len(bands) - 1 - above
    if transposed:
        bands = np.stack([np.roll(band, row - above) for row, band in enumerate(bands)][::-1])
        below, above = above, below
    try:
        return np.asarray(sl.solve_banded((below, above), bands, b, check_finite=False), b.dtype)
    except LinAlgError:
        return np.full_like(b, np.nan)


def _banded_type(bands: Type, b: Type, **params: Any) -> Type:
    same_length("solve_banded", bands.shape[1], b.shape[0])
    return b


def _banded_rule(position: int, g: Var, x: Var, bands: Var, b: Var, above: int, transposed: bool) -> Var:
    pulled = solve_banded(bands, g, above=above, transposed=not transposed)
    if position:
        return pulled
    by_row, by_column = (x, pulled) if transposed else (pulled, x)
    count, n = bands.shape
    rows = iota(shape=(count, 1)) + iota(shape=(1, n)) - above
    inside = (rows >= 0) & (rows < length(n))
    products = reduce_sum(gather(by_row, e.where(inside, rows, 0)) * by_column, axes=(2,))
    return e.where(inside, -reshaped(products, bands.shape), 0)


# One system in SciPy's layout, with `above` diagonals over the main one. NaN if it is singular.
solve_banded: Primitive = columnwise(
    Primitive("solve_banded", Kind.LIBRARY, _solve_banded, _banded_type, _banded_rule, 4 * e.SLOW)
)
