"""Elimination and factorisation of one small matrix, as plain loops.

As the references do, these work in float64, and give NaN for a matrix that is singular or not positive definite.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from undertow.backends.cpu import transcendental
from undertow.backends.cpu.assembler import Operand, Val, Variable


@dataclass(frozen=True)
class Matrix:
    """A dense matrix in memory, read and written as float64."""

    address: Val
    kind: str
    rows: int
    columns: int

    def __getitem__(self, index: Any) -> Val:
        element = self._place(*index).load(self.kind)
        return element if self.kind == "double" else element.cast("fpext", "double")

    def __setitem__(self, index: Any, value: Operand) -> None:
        value = value if isinstance(value, Val) else self.address.function.constant("double", value)
        self._place(*index).store(value if self.kind == "double" else value.cast("fptrunc", self.kind))

    def _place(self, row: Operand, column: Operand) -> Val:
        return self.address.at(row * self.columns + column, self.kind)

    def fill(self, element: Callable[[Val, Val], Operand]) -> Matrix:
        f = self.address.function
        with f.loop(0, self.rows, nonempty=True) as i, f.loop(0, self.columns, nonempty=True) as j:
            self[i, j] = element(i, j)
        return self

    def like(self, element: Callable[[Val, Val], Operand]) -> Matrix:
        """A matrix of this shape on the stack."""
        address = self.address.function.stack(f"[{self.rows * self.columns} x double]")
        return Matrix(address, "double", self.rows, self.columns).fill(element)

    def copy(self) -> Matrix:
        return self.like(lambda i, j: self[i, j])


def _eliminate(a: Matrix, b: Matrix | None = None) -> Val:
    """Make `a` upper triangular, with partial pivoting, doing the same to `b`. Returns the sign of the row swaps."""
    f, n = a.address.function, a.rows
    sign = Variable(f.constant("double", 1))
    with f.loop(0, n) as k:
        best = Variable(k)
        with f.loop(k + 1, n) as i:
            best.set(f.select(f.intrinsic("fabs", a[i, k]) > f.intrinsic("fabs", a[best.get(), k]), i, best.get()))
        other = best.get()
        with f.when(other.ne(k)):
            sign.set(-sign.get())
            for matrix in (a,) if b is None else (a, b):
                with f.loop(0, matrix.columns) as j:
                    matrix[k, j], matrix[other, j] = matrix[other, j], matrix[k, j]
        with f.when(a[k, k].ne(0)), f.loop(k + 1, n) as i:
            factor = a[i, k] / a[k, k]
            for matrix, first in [(a, k + 1)] + ([] if b is None else [(b, 0)]):
                with f.loop(first, matrix.columns) as j:
                    matrix[i, j] = matrix[i, j] - factor * matrix[k, j]
    return sign.get()


def _substitute(a: Matrix, b: Matrix, lower: bool) -> None:
    """Solve a triangular system in place of `b`."""
    f, n = a.address.function, a.rows
    with f.loop(0, n) as step, f.loop(0, b.columns) as j:
        i = step if lower else n - 1 - step
        rest = Variable(b[i, j])
        with f.loop(*((0, i) if lower else (i + 1, n))) as k:
            rest.set(rest.get() - a[i, k] * b[k, j])
        b[i, j] = rest.get() / a[i, i]


def _diagonal_fold(a: Matrix, start: Val, fold: Callable[[Val, Val], Val]) -> Val:
    total = Variable(start)
    with a.address.function.loop(0, a.rows) as k:
        total.set(fold(total.get(), a[k, k]))
    return total.get()


def _is_singular(triangle: Matrix) -> Val:
    never = triangle.address.function.constant("i1", False)
    return _diagonal_fold(triangle, never, lambda found, pivot: found | pivot.eq(0))


def _solve_into(x: Matrix, a: Matrix, b: Matrix) -> None:
    _eliminate(a, b)
    _substitute(a, b, lower=False)
    is_singular = _is_singular(a)
    x.fill(lambda i, j: is_singular.function.select(is_singular, math.nan, b[i, j]))


def _solve(a: Matrix, b: Matrix, x: Matrix) -> None:
    _solve_into(x, a.copy(), b.copy())


def _inverse(a: Matrix, x: Matrix) -> None:
    _solve_into(x, a.copy(), a.like(lambda i, j: i.eq(j).cast("uitofp", "double")))


def _solve_triangular(a: Matrix, b: Matrix, x: Matrix, lower: bool) -> None:
    b = b.copy()
    _substitute(a, b, lower)
    x.fill(lambda i, j: b[i, j])


def _signed_logarithm(a: Matrix) -> tuple[Val, Val]:
    f, a = a.address.function, a.copy()
    sign = _diagonal_fold(a, _eliminate(a), lambda sign, pivot: f.select(pivot < 0, -sign, sign))
    zero = f.constant("double", 0)
    logarithm = _diagonal_fold(a, zero, lambda total, pivot: total + transcendental.log(f.intrinsic("fabs", pivot)))
    is_singular = _is_singular(a)
    return f.select(is_singular, 0, sign), f.select(is_singular, -math.inf, logarithm)


def _slogdet(a: Matrix, sign: Matrix, logarithm: Matrix) -> None:
    sign[0, 0], logarithm[0, 0] = _signed_logarithm(a)


def _det(a: Matrix, determinant: Matrix) -> None:
    # As NumPy does it: a running product could overflow on its way to a result that does not.
    sign, logarithm = _signed_logarithm(a)
    determinant[0, 0] = sign * transcendental.exp(logarithm)


def _cholesky(a: Matrix, result: Matrix) -> None:
    f = a.address.function
    factor, failed = a.like(lambda i, j: 0), Variable(f.constant("i1", False))
    with f.loop(0, a.rows) as i, f.loop(0, i + 1) as j:
        rest = Variable(a[i, j])
        with f.loop(0, j) as k:
            rest.set(rest.get() - factor[i, k] * factor[j, k])
        failed.set(failed.get() | (i.eq(j) & (rest.get() <= 0)))
        factor[i, j] = f.select(i.eq(j), f.intrinsic("sqrt", rest.get()), rest.get() / factor[j, j])
    result.fill(lambda i, j: f.select(failed.get(), math.nan, factor[i, j]))


# By the primitive's name. Each takes a matrix for each operand and result, and the parameters.
ROUTINES: dict[str, Callable[..., None]] = {
    "solve": _solve,
    "inverse": _inverse,
    "solve_triangular": _solve_triangular,
    "slogdet": _slogdet,
    "det": _det,
    "cholesky": _cholesky,
}
