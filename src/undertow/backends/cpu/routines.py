"""Machine code for the library calls that turn up inside loops, where calling NumPy costs more than the work.

Large matrices, and matrices whose order changes, stay with LAPACK. As the references do, these routines work in
float64, and give NaN for a matrix that is singular or not positive definite.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from undertow.backends.cpu import transcendental
from undertow.backends.cpu.assembler import FLOATS, Function, Operand, Val, Variable, kind_of
from undertow.ir import Dim, Node, Var
from undertow.ir.sizes import product

_MAX_ORDER = 16
_MAX_ELEMENTS = 1024  # of one right-hand side


@dataclass(frozen=True)
class _Matrix:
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

    def fill(self, element: Callable[[Val, Val], Operand]) -> _Matrix:
        f = self.address.function
        with f.loop(0, self.rows, nonempty=True) as i, f.loop(0, self.columns, nonempty=True) as j:
            self[i, j] = element(i, j)
        return self

    def like(self, element: Callable[[Val, Val], Operand]) -> _Matrix:
        """A matrix of this shape on the stack."""
        address = self.address.function.stack(f"[{self.rows * self.columns} x double]")
        return _Matrix(address, "double", self.rows, self.columns).fill(element)

    def copy(self) -> _Matrix:
        return self.like(lambda i, j: self[i, j])


def _eliminate(a: _Matrix, b: _Matrix | None = None) -> Val:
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


def _substitute(a: _Matrix, b: _Matrix, lower: bool) -> None:
    """Solve a triangular system in place of `b`."""
    f, n = a.address.function, a.rows
    with f.loop(0, n) as step, f.loop(0, b.columns) as j:
        i = step if lower else n - 1 - step
        rest = Variable(b[i, j])
        with f.loop(*((0, i) if lower else (i + 1, n))) as k:
            rest.set(rest.get() - a[i, k] * b[k, j])
        b[i, j] = rest.get() / a[i, i]


def _diagonal_fold(a: _Matrix, start: Val, fold: Callable[[Val, Val], Val]) -> Val:
    total = Variable(start)
    with a.address.function.loop(0, a.rows) as k:
        total.set(fold(total.get(), a[k, k]))
    return total.get()


def _is_singular(triangle: _Matrix) -> Val:
    never = triangle.address.function.constant("i1", False)
    return _diagonal_fold(triangle, never, lambda found, pivot: found | pivot.eq(0))


def _solve_into(x: _Matrix, a: _Matrix, b: _Matrix) -> None:
    _eliminate(a, b)
    _substitute(a, b, lower=False)
    is_singular = _is_singular(a)
    x.fill(lambda i, j: is_singular.function.select(is_singular, math.nan, b[i, j]))


def _solve(a: _Matrix, b: _Matrix, x: _Matrix) -> None:
    _solve_into(x, a.copy(), b.copy())


def _inverse(a: _Matrix, x: _Matrix) -> None:
    _solve_into(x, a.copy(), a.like(lambda i, j: i.eq(j).cast("uitofp", "double")))


def _solve_triangular(a: _Matrix, b: _Matrix, x: _Matrix, lower: bool) -> None:
    b = b.copy()
    _substitute(a, b, lower)
    x.fill(lambda i, j: b[i, j])


def _signed_logarithm(a: _Matrix) -> tuple[Val, Val]:
    f, a = a.address.function, a.copy()
    sign = _diagonal_fold(a, _eliminate(a), lambda sign, pivot: f.select(pivot < 0, -sign, sign))
    zero = f.constant("double", 0)
    logarithm = _diagonal_fold(a, zero, lambda total, pivot: total + transcendental.log(f.intrinsic("fabs", pivot)))
    is_singular = _is_singular(a)
    return f.select(is_singular, 0, sign), f.select(is_singular, -math.inf, logarithm)


def _slogdet(a: _Matrix, sign: _Matrix, logarithm: _Matrix) -> None:
    sign[0, 0], logarithm[0, 0] = _signed_logarithm(a)


def _det(a: _Matrix, determinant: _Matrix) -> None:
    # As NumPy does it: a running product could overflow on its way to a result that does not.
    sign, logarithm = _signed_logarithm(a)
    determinant[0, 0] = sign * transcendental.exp(logarithm)


def _cholesky(a: _Matrix, result: _Matrix) -> None:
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
_ON_MATRICES: dict[str, Callable[..., None]] = {
    "solve": _solve,
    "inverse": _inverse,
    "solve_triangular": _solve_triangular,
    "slogdet": _slogdet,
    "det": _det,
    "cholesky": _cholesky,
}


def _cumsum(length: Val, x: Val, out: Val, kind: str, reverse: bool) -> None:
    f = length.function
    total = Variable(f.constant(kind, -0.0))
    with f.loop(0, length) as step:
        position = length - 1 - step if reverse else step
        total.set(total.get() + x.at(position, kind).load(kind))
        out.at(position, kind).store(total.get())


def _bisected(length: Val, ordered: Val, keys: list[Val], is_before: Callable[[Val, Val], Val]) -> list[Val]:
    """How many elements lie before each key. The searches go in step, with no branch, so that their loads overlap."""
    f = length.function
    lows, span = [Variable(f.constant("i64", 0)) for _ in keys], Variable(length + 1)
    with f.forever() as leave_if:
        half = span.get() >> 1
        leave_if(half.eq(0))
        probes = ordered.at(half - 1, keys[0].kind)
        for low, key in zip(lows, keys):
            element = probes.at(low.get(), key.kind).load(key.kind)
            low.set(low.get() + half * is_before(element, key).cast("zext", "i64"))
        span.set(span.get() - half)
    return [low.get() for low in lows]


def _searchsorted(length: Val, count: Val, ordered: Val, keys: Val, out: Val, kind: str, side: str) -> None:
    f, together = length.function, 4
    # NaN sorts last: after all numbers from the left, and after everything from the right.
    for_nan = length
    if kind in FLOATS and side == "left":
        (for_nan,) = _bisected(length, ordered, [f.constant(kind, math.inf)], operator.le)
    with f.loop(0, count, together) as first:
        positions = [f.intrinsic("smin", first + offset, count - 1) for offset in range(together)]
        wanted = [keys.at(position, kind).load(kind) for position in positions]
        found = _bisected(length, ordered, wanted, operator.lt if side == "left" else operator.le)
        for position, key, place in zip(positions, wanted, found):
            out.at(position).store(f.select(key.ne(key), for_nan, place))


def _core_and_batch(node: Node) -> tuple[list[tuple[Any, ...]], list[Dim]]:
    """The shape of one matrix of each operand and result, and how many each has."""
    batch_axes = max(x.ndim for x in node.operands) - 2
    cores = [x.shape[-2:] for x in node.operands] + [x.shape[batch_axes:] or (1, 1) for x in node.results]
    return cores, [product(x.shape[:-2]) for x in node.operands] + [product(x.shape[:batch_axes]) for x in node.results]


def has_routine(node: Node) -> bool:
    name, variables = node.primitive.name, node.operands + node.results
    if any(0 in var.shape for var in variables) or len({x.dtype for x in node.operands}) != 1:
        return False
    if name in ("cumsum", "searchsorted"):
        return node.operands[0].dtype.char in "fdlq"
    if name not in _ON_MATRICES or node.operands[0].dtype.char not in "fd":
        return False
    cores, counts = _core_and_batch(node)
    if not all(isinstance(dim, int) for core in cores for dim in core) or not set(counts) <= {1, counts[-1]}:
        return False
    return cores[0][0] <= _MAX_ORDER and max(map(math.prod, cores)) <= _MAX_ELEMENTS


@contextmanager
def _subroutine(caller: Function, *arguments: Val) -> Iterator[list[Val]]:
    f = Function(caller.module, "void", [x.kind for x in arguments])
    yield f.parameters
    caller.call(caller.module.internal(f), "void", *arguments)


def call_routine(f: Function, node: Node, addresses: Sequence[Val], dim: Callable[[Dim], Operand]) -> None:
    """Emit a node for which `has_routine` holds. `addresses` are those of its operands and results."""
    name, first = node.primitive.name, node.operands[0]
    kind = kind_of(first.dtype)

    def elements(x: Var) -> Val:
        return f.matched(dim(product(x.shape)))[0]

    if name == "searchsorted":
        with _subroutine(f, *map(elements, node.operands), *addresses) as (length, count, ordered, keys, out):
            _searchsorted(length, count, ordered, keys, out, kind, **node.params)
    elif name == "cumsum":
        (row,) = f.matched(dim(first.shape[-1]))
        with (
            f.loop(0, elements(first), row) as start,
            _subroutine(f, row, *(x.at(start, kind) for x in addresses)) as given,
        ):
            _cumsum(given[0], given[1], given[2], kind, **node.params)
    else:
        cores, counts = _core_and_batch(node)
        with f.loop(0, dim(counts[-1])) as index:
            strides = [math.prod(core) * (count != 1) for core, count in zip(cores, counts)]
            with _subroutine(f, *(at.at(index * stride, kind) for at, stride in zip(addresses, strides))) as places:
                _ON_MATRICES[name](*(_Matrix(at, kind, *core) for at, core in zip(places, cores)), **node.params)
