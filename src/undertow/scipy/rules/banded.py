"""The functions of `scipy.linalg` for Hermitian banded matrices and Toeplitz matrices. None makes its matrix dense.

Inside, bands are in SciPy's lower form: `bands[k, j]` is the element in row `j + k` and column `j`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from undertow.arrays.array import as_array, in_order, value_of
from undertow.arrays.dispatch import implements
from undertow.numpy.creation import asarray_chkfinite
from undertow.numpy.fallback import values_of
from undertow.numpy.linalg.operands import call, checked, floating, hermitian_transpose
from undertow.primitives import matrix_functions, structured
from undertow.recording.transcripts import fails
from undertow.runtime import orders

_MIN_WINDOW = 48  # columns that one step of a Cholesky factorisation finishes


def _operands(name: str, check_finite: bool, *things: Any) -> list[Any]:
    return floating(name, *map(asarray_chkfinite if check_finite else as_array, things))


def _by_columns(x: Any) -> Any:
    """In the memory order that LAPACK leaves."""
    return in_order(x, orders.from_axes(x.shape, (1, 0))) if x.ndim == 2 else x


def _shifted(bands: Any, direction: int) -> Any:
    """Band `k` moved `k` places, to the right or to the left, with zeros where nothing arrives."""
    count, n = bands.shape
    columns = np.arange(n) - direction * np.arange(count)[:, None]
    return np.where((columns >= 0) & (columns < n), bands[np.arange(count)[:, None], columns % n], 0)


def _lower_of(upper: Any) -> Any:
    """The lower form of the conjugate transpose of a matrix in upper form."""
    return _shifted(upper[::-1], -1).conj()


def _upper_of(lower: Any) -> Any:
    return _shifted(lower, 1)[::-1].conj()


def _hermitian(ab: Any, lower: bool) -> Any:
    """All the bands, in the layout of `solve_banded`."""
    bands = np.where(_is_used(ab.shape, True), ab, 0) if lower else _lower_of(ab)
    return np.concatenate([_upper_of(bands)[:-1], bands[:1].real, bands[1:]])


def _is_used(shape: tuple[int, int], lower: bool) -> np.ndarray:
    """Where the bands hold elements of the matrix. LAPACK neither reads nor writes the remaining corner."""
    is_inside = np.add.outer(*map(np.arange, shape)) < shape[1]
    return is_inside if lower else is_inside[::-1, ::-1]


def _solved(bands: Any, b: Any, above: int, transposed: bool = False) -> Any:
    columns = b[:, None] if b.ndim == 1 else b
    (x,) = call(matrix_functions.solve_banded, bands, columns, above=above, transposed=transposed)
    return x[:, 0] if b.ndim == 1 else x


def _check_system(name: str, ab: Any, b: Any) -> None:
    if ab.ndim != 2 or not b.ndim or ab.shape[1] != len(b):
        raise ValueError(f"{name}: expected bands as long as the first axis of b, got shapes {ab.shape} and {b.shape}.")


def _check_definite(name: str, ab: Any, lower: bool) -> None:
    shape = ab.shape

    def is_indefinite(stack: np.ndarray) -> bool:
        factorise = scipy.linalg.get_lapack_funcs("pbtrf", (stack,))
        return any(factorise(one, lower=lower)[1] for one in stack.reshape(-1, *shape))

    if fails(value_of(ab), is_indefinite):
        raise np.linalg.LinAlgError(f"{name}: the matrix is not positive definite.")


@implements(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    ab, b = _operands("solveh_banded", check_finite, ab, b)
    if ab.ndim > 2 or b.ndim > 2 or not b.size:
        return NotImplemented
    _check_system("solveh_banded", ab, b)
    _check_definite("solveh_banded", ab, lower)
    return _by_columns(_solved(_hermitian(ab, lower), b, len(ab) - 1))


@implements(scipy.linalg.cho_solve_banded)
def cho_solve_banded(cb_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, b = _operands("cho_solve_banded", check_finite, cb_and_lower[0], b)
    if factor.ndim > 2 or b.ndim > 2 or not b.size:
        return NotImplemented
    _check_system("cho_solve_banded", factor, b)
    upper = _upper_of(factor) if cb_and_lower[1] else np.where(_is_used(factor.shape, False), factor, 0)
    above = len(upper) - 1
    return _by_columns(_solved(upper, _solved(upper.conj(), b, above, transposed=True), above))


def _factor(bands: Any) -> Any:
    """The lower Cholesky factor, from those of dense windows that slide down the diagonal.

    Each window overlaps the last by the bandwidth, and takes over there what the last has left uneliminated.
    """
    width, n = len(bands) - 1, bands.shape[1]
    step = min(n, max(width, _MIN_WINDOW))
    starts, places = np.arange(0, n, step), np.arange(step + width)
    # An identity matrix fills the last window, and a band of zeros stands for all that lie further out.
    padded = np.pad(bands, [(0, 1), (0, starts[-1] + len(places) - n)])
    padded[0] = np.where(np.arange(padded.shape[1]) < n, padded[0].real, 1)
    offsets, columns = places[:, None] - places, np.minimum.outer(places, places)
    windows = padded[np.minimum(abs(offsets), width + 1), starts[:, None, None] + columns]
    windows = np.where(offsets < 0, windows.conj(), windows) if bands.dtype.kind == "c" else windows
    factors: list[Any] = []
    for window in windows:
        if factors and width:
            window, rest = window.copy(), factors[-1][step:, step:]
            window[:width, :width] = rest @ hermitian_transpose(rest)
        factors.append(np.linalg.cholesky(window))
    finished = np.stack(factors)[:, places[: width + 1, None] + places[:step], places[:step]]
    return finished.transpose(1, 0, 2).reshape(width + 1, -1)[:, :n]


@implements(scipy.linalg.cholesky_banded)
def cholesky_banded(ab: Any, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True) -> Any:
    (ab,) = _operands("cholesky_banded", check_finite, ab)
    if ab.ndim != 2 or not ab.size:
        return NotImplemented
    _check_definite("cholesky_banded", ab, lower)
    is_used = _is_used(ab.shape, lower)
    factor = _factor(np.where(is_used, ab, 0)) if lower else _upper_of(_factor(_lower_of(ab)))
    return _by_columns(np.where(is_used, factor, ab))


def _eigenpairs(bands: Any, w: Any, v: Any, eigvals_only: bool) -> Any:
    w, v = call(structured.banded_eigenpairs, bands.astype(w.dtype, copy=False), w, v, above=len(bands) // 2)
    return w if eigvals_only else (w, _by_columns(v))


@implements(scipy.linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any,
    e: Any,
    eigvals_only: bool = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    d, e = as_array(d), as_array(e)
    if d.ndim > 1 or e.ndim > 1:
        return NotImplemented
    # The gradient of the values needs the vectors, which this driver cannot give.
    driver = "stev" if eigvals_only and lapack_driver == "sterf" else lapack_driver
    w, v = values_of(scipy.linalg.eigh_tridiagonal, d, e, False, select, select_range, check_finite, tol, driver)
    return _eigenpairs(np.stack([np.pad(e, (1, 0)), d, np.pad(e, (0, 1))]), w, v, eigvals_only)


@implements(scipy.linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(
    d: Any,
    e: Any,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
    tol: float = 0.0,
    lapack_driver: str = "auto",
) -> Any:
    return eigh_tridiagonal(d, e, True, select, select_range, check_finite, tol, lapack_driver)


@implements(scipy.linalg.eig_banded)
def eig_banded(
    a_band: Any,
    lower: bool = False,
    eigvals_only: bool = False,
    overwrite_a_band: bool = False,
    select: Any = "a",
    select_range: Any = None,
    max_ev: int = 0,
    check_finite: bool = True,
) -> Any:
    ab = as_array(a_band)
    if ab.ndim != 2 or not ab.size or ab.dtype.kind == "c":
        return NotImplemented
    w, v = values_of(scipy.linalg.eig_banded, ab, lower, False, False, select, select_range, max_ev, check_finite)
    return _eigenpairs(_hermitian(ab, lower), w, v, eigvals_only)


@implements(scipy.linalg.eigvals_banded)
def eigvals_banded(
    a_band: Any,
    lower: bool = False,
    overwrite_a_band: bool = False,
    select: Any = "a",
    select_range: Any = None,
    check_finite: bool = True,
) -> Any:
    return eig_banded(a_band, lower, True, False, select, select_range, 0, check_finite)


@implements(scipy.linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    pair = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, as_array(c_or_cr).conj())
    operands = _operands("solve_toeplitz", check_finite, *pair, b)
    c, r, b = (x.astype(np.promote_types(x.dtype, float), copy=False) for x in operands)
    if c.ndim != 1 or r.ndim != 1 or b.ndim not in (1, 2) or not b.size:
        return NotImplemented
    if not len(c) == len(r) == len(b):
        raise ValueError(f"solve_toeplitz: expected c, r and b of one length, got {len(c)}, {len(r)} and {len(b)}.")
    diagonals, n = as_array(np.concatenate([r[:0:-1], c])), len(c)

    def recur(stack: np.ndarray) -> None:
        for one in stack.reshape(-1, 2 * n - 1):
            scipy.linalg.solve_toeplitz((one[n - 1 :], one[n - 1 :: -1]), np.zeros(n), check_finite=False)

    (x,) = call(structured.solve_toeplitz, diagonals, b[:, None] if b.ndim == 1 else b)
    return checked(x[:, 0] if b.ndim == 1 else in_order(x, orders.C), recur, diagonals)
