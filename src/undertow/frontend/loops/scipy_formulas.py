"""SciPy's functions as a region inlines them, like the `formulas` for NumPy's. All are for double precision."""

# mypy: allow-untyped-defs, allow-untyped-calls

import math
import sys
from typing import Any

import numpy as np

from undertow.frontend.loops import formulas

# scipy.special


def _exponentials(a, axis):
    """Without overflow. The shift is a whole number, so that no gradient goes through the choice of the largest."""
    shift = np.floor(np.max(a, axis, keepdims=True))
    assert np.all(np.isfinite(shift))
    return np.exp(a - shift), shift


def logsumexp(a, axis=None, keepdims=False):
    terms, shift = _exponentials(a, axis)
    return np.log(np.sum(terms, axis, keepdims=keepdims)) + np.sum(shift, axis, keepdims=keepdims)


def softmax(x, axis=None):
    terms, _ = _exponentials(x, axis)
    return terms / np.sum(terms, axis, keepdims=True)


def log_softmax(x, axis=None):
    terms, shift = _exponentials(x, axis)
    return x - shift - np.log(np.sum(terms, axis, keepdims=True))


# scipy.stats.norm


def _standardised(x, loc, scale):
    assert np.result_type(x, loc, scale, 1.0) != np.complex128 and np.all(scale > 0)
    return np.divide(x - loc, scale)


def normal_logpdf(x, loc=0, scale=1):
    return -(_standardised(x, loc, scale) ** 2) / 2 - math.log(2 * math.pi) / 2 - np.log(scale)


def normal_pdf(x, loc=0, scale=1):
    return np.exp(-(_standardised(x, loc, scale) ** 2) / 2) / math.sqrt(2 * math.pi) / scale


# scipy.linalg. Where an assertion fails, SciPy's own rule takes the turn, and raises what SciPy would.


def _checked(a):
    given = np.asarray(a)
    assert given.dtype == np.float64 or given.dtype == np.complex128
    assert given.size > 0 and np.all(np.isfinite(given))
    return given


def _square(a):
    matrix = _checked(a)
    assert matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
    return matrix


def _substituted(a, b, lower, unit_diagonal=False):
    x, n = np.array(b, np.result_type(a, b)), len(a)
    columns = x[:, None] if x.ndim == 1 else x
    assert columns.ndim == 2 and len(x) == n
    for step in range(n):
        k = step if lower else n - 1 - step
        assert unit_diagonal or a[k, k] != 0
        for j in range(columns.shape[1]):
            rest = columns[k, j]
            for i in range(0 if lower else k + 1, k if lower else n):
                rest -= a[k, i] * columns[i, j]
            columns[k, j] = rest if unit_diagonal else rest / a[k, k]
    return x


def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=True):
    is_transposed = trans != "N" if isinstance(trans, str) else trans != 0
    matrix = _square(a)
    if not is_transposed:
        return _substituted(matrix, _checked(b), lower, unit_diagonal)
    assert trans == "T" if isinstance(trans, str) else trans == 1
    return _substituted(matrix.T, _checked(b), not lower, unit_diagonal)


def cholesky(a, lower=False, overwrite_a=False, check_finite=True):
    matrix = _square(a)
    return formulas.cholesky(matrix) if lower else formulas.cholesky(matrix.T).T.copy()


def cho_factor(a, lower=False, overwrite_a=False, check_finite=True):
    return cholesky(a, lower), lower


def _cho_factor_in_place(a, lower=False, overwrite_a=False, check_finite=True):
    """As the releases do that leave the matrix's own elements in the other triangle."""
    rows = np.arange(len(a))
    is_used = rows[:, None] >= rows if lower else rows[:, None] <= rows
    return np.where(is_used, cholesky(a, lower), _square(a)), lower


def cho_solve(c_and_lower, b, overwrite_b=False, check_finite=True):
    c, lower = c_and_lower
    factor = _square(c) if lower else _square(c).T
    assert factor.dtype == np.float64
    return _substituted(factor.T, _substituted(factor, _checked(b), True), False)


def solve(a, b, lower=False, overwrite_a=False, overwrite_b=False, check_finite=True, assume_a=None):
    if assume_a is not None and assume_a == "pos":
        return cho_solve(cho_factor(a, lower), b)
    assert assume_a is None or assume_a == "gen"
    return formulas.solve(_square(a), _checked(b))


def inv(a, overwrite_a=False, check_finite=True):
    return formulas.inv(_square(a))


def det(a, overwrite_a=False, check_finite=True):
    return formulas.det(_square(a))


def norm(a, ord=None, axis=None, keepdims=False, check_finite=True):
    return formulas.norm(_checked(a), ord, axis, keepdims)


def expm(A):
    """The [7/7] Padé approximant of A / 2**s, squared s times. Below a norm of 1/2 it and its slope are exact to
    rounding (Al-Mohy and Higham, 2009). Each squaring may double the error, so a large matrix is left to SciPy.
    """
    a = _square(A)
    squared_norm, squarings = np.sum(formulas.squared(a)), 0
    assert squared_norm < 1e6
    while squared_norm > 0.25:
        squared_norm, squarings = squared_norm / 4, squarings + 1
    first, identity = a * 0.5**squarings, np.eye(len(a))
    second = first @ first
    fourth = second @ second
    sixth = fourth @ second
    odd = first @ (sixth + 1512 * fourth + 277200 * second + 8648640 * identity)
    even = 56 * sixth + 25200 * fourth + 1995840 * second + 17297280 * identity
    result = formulas.solve(even - odd, even + odd)
    for _ in range(squarings):
        result = result @ result
    return result


# scipy.interpolate. Each takes a number, and then what `interpolators` has read from the object. On a knot each uses
# the piece that the recorder does.


def linear(x, knots, values, side):
    assert len(knots) > 1 and len(values) == len(knots) and values.dtype == np.float64 and knots.dtype != np.float32
    return formulas.on_line(x, knots, values[:, 0], min(max(formulas.place(knots, x, side) - 1, 0), len(knots) - 2))


def b_spline(x, knots, c, degree):
    """By de Boor's recurrence."""
    coefficients = c if c.ndim == 1 else c[:, 0]
    assert c.dtype == np.float64
    piece = min(max(formulas.place(knots, x, "right") - 1, degree), len(knots) - degree - 2)
    mixed = coefficients[piece - degree : piece + 1].copy()
    for level in range(1, degree + 1):
        for j in range(degree, level - 1, -1):
            start, end = knots[piece - degree + j], knots[piece + 1 + j - level]
            assert start < end
            mixed[j] = mixed[j - 1] + (x - start) / (end - start) * (mixed[j] - mixed[j - 1])
    return mixed[degree]


def polynomial(x, knots, c):
    assert c.ndim == 2 and c.dtype == np.float64 and c.shape[1] == len(knots) - 1 and knots[0] < knots[-1]
    piece = min(max(formulas.place(knots, x, "right") - 1, 0), len(knots) - 2)
    total = c[0, piece]
    for coefficient in c[1:, piece]:
        total = total * (x - knots[piece]) + coefficient
    return total


def inside(x, function, knots, margin, *table):
    """For an interpolator that raises beyond its ends, or gives NaN. It has so many knots outside each."""
    assert knots[margin] <= x <= knots[-1 - margin]
    return function(x, knots, *table)


def filled(x, function, ends, below, above, *table):
    return np.float64(below) if x < ends[0] else np.float64(above) if x > ends[-1] else function(x, *table)


OF_NORMAL = {"logpdf": normal_logpdf, "pdf": normal_pdf}
_OF_SPECIAL = {x.__name__: x for x in (logsumexp, softmax, log_softmax)}
_OF_LINALG = {x.__name__: x for x in (solve, solve_triangular, cholesky, cho_factor, cho_solve, inv, det, norm, expm)}


def is_in(module: str, thing: Any, name: str) -> bool:
    """Nothing is imported, since that is slow and a program that has the thing has done it."""
    return getattr(sys.modules.get(module), name, None) is thing


def of_arrays(function: Any, name: str) -> Any:
    """The formula, if any, for a function whose arguments are to be made arrays first."""
    if function in OF_NORMAL.values():
        return function
    return _OF_SPECIAL.get(name) if is_in("scipy.special", function, name) else None


def of_matrices(function: Any, name: str) -> Any:
    """The formula, if any, for a function that sees to its own arguments."""
    formula = _OF_LINALG.get(name) if is_in("scipy.linalg", function, name) else None
    if formula is not cho_factor:
        return formula
    from undertow.scipy.rules.linalg import LEAVES_OTHER_TRIANGLE  # it imports scipy.linalg

    return _cho_factor_in_place if LEAVES_OTHER_TRIANGLE else cho_factor
