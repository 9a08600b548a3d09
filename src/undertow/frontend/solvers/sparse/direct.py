"""`spsolve`, `spsolve_triangular`, `splu`, `spilu` and `factorized`, and SuperLU's objects."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg as original
from scipy.sparse import issparse

from undertow.arrays.array import as_array, holds_array
from undertow.frontend import adapters, contents, numerical
from undertow.frontend.calls import inside, replaces
from undertow.frontend.operands import operand_for_numpy
from undertow.frontend.solvers.sparse.linear import Function, Map, order_of, refusing, solution
from undertow.frontend.solvers.sparse.operators import is_followed, matrix_parts
from undertow.frontend.solvers.sparse.pivots import pivots
from undertow.frontend.sparse import matrices, operations
from undertow.frontend.sparse.entries import Entries
from undertow.numpy.fallback import refuser, values_of
from undertow.recording import refusals

# What the factors that `spsolve` keeps for the backward pass may take. Older ones are then computed again.
_MAX_FACTOR_BYTES = 1 << 30
_MAX_RECENT = 4


def _inverse(solve: Callable[[Any, str], Any], trans: str) -> Map:
    forward = partial(solve, trans=trans)  # type: ignore[call-arg]
    if trans == "H":
        return Map(forward, lambda g: np.conj(solve(np.conj(g), "N")))
    return Map(forward, lambda g: solve(g, "T" if trans == "N" else "N"))


def _product(entries: Entries | None, trans: str = "N") -> Function:
    """With no entries the matrix is constant, and a product with it adds nothing to any derivative."""
    if entries is None or not order_of(entries.values):
        return lambda x: 0
    entries = entries if trans == "N" else entries.transposed()
    return (entries.with_values(entries.values.conj()) if trans == "H" else entries).times


def _parts(matrix: Any, *formats: str) -> tuple[Any, Entries]:
    """As `matrix_parts`. SciPy sorts a matrix of these formats in place, and adds up its duplicates."""
    plain, entries = matrix_parts(matrix)
    if issparse(matrix) and matrix.format in formats and not plain.has_canonical_format:
        inside(matrix.sum_duplicates)()
        plain.sum_duplicates()
    return plain, entries


def solved(lu: Any, entries: Entries | None, rhs: Any, trans: str = "N") -> Any:
    """`lu.solve`, where `lu` is SuperLU's factorisation of these entries, or of a constant."""
    rhs = operand_for_numpy(rhs)
    if not holds_array(rhs) and (entries is None or not order_of(entries.values)):
        return lu.solve(rhs, trans)
    rhs = as_array(operations.dense(rhs))
    x = values_of(lu.solve, rhs, trans)
    return solution(x, _product(entries, trans), rhs, _inverse(lu.solve, trans))


class _Factor(matrices.Contents):
    """`L` or `U`. Which of its zeros have a derivative is not known, so it has no entries, and only a diagonal."""

    def __init__(self, plain: Any, diagonal: Callable[[], Any]) -> None:
        super().__init__(plain)
        self._diagonal = diagonal

    def prepare(self) -> None:
        pass

    def first_entries(self) -> Entries:
        raise refusals.no_rule("A factor of SuperLU's, other than its diagonal()")

    def diagonal(self, offset: int) -> Any:
        return super().diagonal(offset) if offset else self._diagonal()


class Factors:
    """SuperLU's factorisation of a differentiated matrix. That of `spilu` has a derivative in `rhs` alone."""

    __class__ = property(lambda self: original.SuperLU)

    def __init__(self, lu: Any, entries: Entries, is_complete: bool) -> None:
        self._lu, self._entries, self._is_complete = lu, entries, is_complete
        self.shape, self.nnz, self.perm_r, self.perm_c = lu.shape, lu.nnz, lu.perm_r, lu.perm_c

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if self._is_complete:
            return solved(self._lu, self._entries, rhs, trans)
        x = solved(self._lu, None, rhs, trans)
        # Plain values would lose what `x` has from `rhs`, so the refusal is added to it.
        unknown = refusing(np.zeros((), x.dtype), [self._entries.values], refuser(original.spilu))
        return x + unknown

    def _factor(self, plain: Any, is_upper: bool) -> Any:
        if not order_of(self._entries.values):
            return plain
        if self._is_complete:
            diagonal = partial(pivots, self._lu, self._entries) if is_upper else plain.diagonal
        else:
            diagonal = partial(refusing, plain.diagonal(), [self._entries.values], refuser(original.spilu))
        return matrices.close(matrices.blank(plain), _Factor(plain, diagonal))

    L = property(lambda self: self._factor(self._lu.L, False))
    U = property(lambda self: self._factor(self._lu.U, True))


def _factorising(function: Any) -> Callable[..., Any]:
    @replaces(function)
    def factorise(A: Any, *arguments: Any, **keywords: Any) -> Any:
        arguments, keywords = contents.plain((arguments, keywords))
        if not is_followed(A):
            return numerical.carefully(function, (A, *arguments), keywords)
        plain, entries = _parts(A, "csc")
        return Factors(function(plain, *arguments, **keywords), entries, function is original.splu)

    return factorise


_splu = _factorising(original.splu)
_factorising(original.spilu)
# SciPy would choose UMFPACK where that is installed, whose solver gives no way to its transpose.
replaces(original.factorized)(lambda A: _splu(A).solve)


class _System:
    """A matrix that `spsolve` has been given, in CSC format, and its factors unless they have had to make room."""

    def __init__(self, matrix: Any, ordering: Any) -> None:
        self.matrix, self.ordering = matrix, ordering
        self._lu: Any = None

    def is_that_of(self, matrix: Any, ordering: Any) -> bool:
        own = self.matrix
        if (own.shape, own.dtype, self.ordering) != (matrix.shape, matrix.dtype, ordering):
            return False
        return all(np.array_equal(getattr(own, name), getattr(matrix, name)) for name in ("data", "indices", "indptr"))

    def factors(self) -> Any:
        lu = self._lu
        if lu is None:
            lu = self._lu = original.splu(self.matrix, self.ordering)
            kept = THREAD.factorised
            kept[self] = lu.nnz * (self.matrix.dtype.itemsize + 4)
            excess = sum(kept.values()) - _MAX_FACTOR_BYTES
            for oldest in list(kept)[:-1] if excess > 0 else ():
                if excess > 0:
                    oldest._lu = None
                    excess -= kept.pop(oldest)
        return lu

    def solve(self, rhs: Any, trans: str) -> Any:
        return self.factors().solve(rhs, trans)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # A loop over time steps often solves with the same few matrices again.
        self.recent: list[_System] = []
        self.factorised: weakref.WeakKeyDictionary[_System, int] = weakref.WeakKeyDictionary()


THREAD = _PerThread()


def _system(matrix: Any, ordering: Any) -> _System | None:
    """None if the matrix is singular."""
    found = next((each for each in THREAD.recent if each.is_that_of(matrix, ordering)), None)
    if found is None:
        try:
            (found := _System(matrix, ordering)).factors()
        except RuntimeError:
            return None
        if not THREAD.recent:
            adapters.THREAD.endings.append(THREAD.recent.clear)
        THREAD.recent[:] = [found, *THREAD.recent[: _MAX_RECENT - 1]]
    return found


def _right_side(b: Any) -> Any:
    return as_array(matrices.contents_of(b).entries.dense() if issparse(b) else operations.dense(operand_for_numpy(b)))


@replaces(original.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    if not (is_followed(A) or is_followed(b)):
        return numerical.carefully(original.spsolve, (A, b, permc_spec, use_umfpack), {})
    (plain, entries), rhs = _parts(A, "csc", "csr"), _right_side(b)
    if not (issparse(plain) and plain.format in ("csc", "csr")):
        plain = scipy.sparse.csc_array(plain)
        warnings.warn("spsolve requires A be CSC or CSR matrix format", scipy.sparse.SparseEfficiencyWarning, 2)
    dtype = np.result_type(plain.dtype, np.float32, rhs.dtype)
    trans = "N" if plain.format == "csc" else "T"
    is_valid = rhs.ndim in (1, 2) and plain.shape == rhs.shape[:1] * 2
    system = _system((plain if trans == "N" else plain.T).astype(dtype, copy=False), permc_spec) if is_valid else None
    rhs = rhs.astype(dtype, copy=False).reshape(-1) if rhs.shape[1:] == (1,) else rhs.astype(dtype, copy=False)
    if system is None:  # SciPy raises, or warns and gives NaN
        x = values_of(partial(original.spsolve, plain), rhs, permc_spec, use_umfpack)
        inverse = Map.hermitian(lambda g: np.full_like(g, np.nan))
    else:
        x, inverse = values_of(system.solve, rhs, trans), _inverse(system.solve, trans)
    x = solution(x, _product(entries), rhs, inverse)
    if issparse(b) and x.ndim == 2:
        return matrices.made(type(plain)(matrices.numbers(x)), Entries.of_dense(x))
    return x


@replaces(original.spsolve_triangular)
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    if not (is_followed(A) or is_followed(b)):
        return numerical.carefully(
            original.spsolve_triangular, (A, b, lower, overwrite_A, overwrite_b, unit_diagonal), {}
        )
    (plain, entries), rhs = matrix_parts(A), _right_side(b)
    solve = partial(original.spsolve_triangular, unit_diagonal=unit_diagonal)
    x = values_of(partial(solve, plain, lower=lower), rhs)
    plain = scipy.sparse.csr_array(plain)
    if (scipy.sparse.triu(plain, 1) if lower else scipy.sparse.tril(plain, -1)).count_nonzero():
        raise refusals.noted(
            f"spsolve_triangular: expected a matrix that is {'lower' if lower else 'upper'} triangular, got one with "
            "elements in the other triangle. Pass its scipy.sparse.tril or triu."
        )
    rows, columns = entries.coordinates
    entries = entries.chosen((rows - columns if lower else columns - rows) >= int(unit_diagonal))
    if unit_diagonal:
        entries = Entries.joined(entries.shape, [entries, operations.identity(entries.shape[0])])
    inverse = Map(partial(solve, plain, lower=lower), partial(solve, plain.T, lower=not lower))
    return solution(x, _product(entries), rhs, inverse)
