"""The rules of eigenvectors and singular vectors where values coincide, or nearly.

Those rules divide by the gaps between values. Across a tie the quotient is 0 / 0. If the function sees only the space
that the tied vectors span, it is 0. If the function weighs each vector by its value, as `(v * f(w)) @ v.T` does, the
limit is a slope of `f` that no cotangent carries, and near the tie rounding takes the quotient's digits. Whatever
cannot be right is made NaN:

- in reverse mode, by `_judge`, which estimates the error from the cotangents;
- in forward mode and in second derivatives, which have no such estimate, by terms of 0 whose derivative is NaN.

Cotangents of exactly 0 pass for those of values that the function does not see. `nudged` and `tagged` keep that from
happening by chance.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from undertow.ir import Shape, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.contraction import swapped
from undertow.primitives.library import adjoint, as_column, as_row, broadcasting, column_sums, conj, offsets
from undertow.primitives.reductions import reduce_max, reduce_sum
from undertow.primitives.rules import broadcast_shapes
from undertow.primitives.solvers import inverse
from undertow.primitives.sources import iota
from undertow.primitives.views import full

# Values that agree to this many units of rounding, relative to the largest, may be one repeated value.
TIE = 64
_NUDGE = 8  # units of rounding


def epsilon(x: Any) -> float:
    return float(np.finfo(x.dtype).eps)


def tolerance(x: Any) -> float:
    """The relative error beyond which a gradient is NaN: a third of its digits must be right."""
    return epsilon(x) ** (1 / 3)


def reach(x: Any) -> float:
    """The gap, relative to the largest value, below which dividing by it may cost more than the tolerance."""
    return epsilon(x) / tolerance(x)


def largest(x: Var) -> Var:
    return reduce_max(e.absolute(x), axes=(x.ndim - 2, x.ndim - 1))


def _heights(x: Var) -> Var:
    return reduce_max(e.absolute(x), axes=(x.ndim - 2,))


def nan_where(condition: Var, like: Var) -> Var:
    return e.where(condition, full((), np.nan, like.dtype), 0)


def irregular(shape: Shape, like: Var) -> Var:
    """Fixed numbers with no pattern, to probe a linear map with."""
    return e.cast(e.cos(e.square(e.cast(iota(shape=shape), np.dtype(float)))), like.dtype)


def _change(x: Var) -> Var:
    """0, with the derivative of `x`."""
    return x - e.stop_gradient(x)


def _judge(mixing: Any, values: Any, pulls: Any, sizes: Any, stretches: Any, side: int, mixed: bool) -> Any:
    """For each pair: whether its quotient is just 0, is close, is close for second derivatives, is unknown.

    Args:
        pulls: The cotangents of the values.
        sizes: The largest element of each vector's cotangent.
        stretches: The part of each vector's cotangent that lies along the vector.
        mixed: The function sees some values, and not just vectors.
    """

    def both(row: Any) -> Any:
        return abs(row) + abs(row).mT if side else abs(row)

    def apart(row: Any) -> Any:
        return abs(row - side * row.mT if side else row)

    def peak(x: Any) -> Any:
        return abs(x).max((-2, -1), keepdims=True)

    eps, share, top = epsilon(values), tolerance(values), peak(values)
    gaps, own, size = apart(values), both(values), both(sizes)
    counted = side == 0 or (side < 0 and mixing.dtype.kind == "c") or ~np.eye(values.shape[-1], dtype=bool)
    close, alike, used = counted & (gaps <= top * reach(values)), counted & (gaps <= own * share), size != 0
    dropped, unknown = np.logical_not(counted), np.False_

    if close.any():
        weighed = both(pulls) != 0
        noise = size * np.where(gaps <= top * (TIE * eps), eps**0.5, TIE * eps)
        dropped = dropped | (close & (~used | (~weighed & (abs(mixing) <= noise))))
        quotients = np.where(dropped, 0, abs(mixing) / gaps)
        # In a basis that is not special, the cotangents of two values differ by about as much as their quotient is.
        at_stake = quotients + apart(pulls)
        # A weight f(w) is taken to be as accurate as w. One that vanishes may be what is left of a cancellation,
        # unless it is in proportion to its value.
        linear = weighed & ~both(abs(stretches - 2 * values * pulls) > share * abs(stretches)) & (both(stretches) != 0)
        faint = ~linear & (size <= (quotients + both(pulls)) * top * reach(values))
        blur = np.where(faint, top, own) * at_stake + np.where(used & ~linear, peak(sizes), size)
        errors = np.minimum(eps * blur / gaps, at_stake + eps * size / gaps)
        unknown = (weighed | ~dropped) & (errors > share * np.maximum(peak(quotients), peak(pulls)))
        # Where f rounds to one number at both values, only the nudge tells their cotangents apart.
        unknown |= ~used & alike & (apart(pulls) > both(pulls) * np.where(gaps <= 2 * eps * own, 4 * gaps / own, 0.5))
        unknown = close & np.where(gaps == 0, mixed & (weighed | used), unknown)
    shape = np.broadcast_shapes(*(x.shape for x in (mixing, values, pulls, sizes, stretches)))
    return tuple(np.broadcast_to(x, shape).copy() for x in (dropped, close, used & (close | alike), unknown))


def _judged_types(*types: Type, **params: Any) -> list[Type]:
    return [Type(broadcast_shapes("judge_gaps", *(t.shape for t in types)), np.dtype(bool))] * 4


judge_gaps = broadcasting("judge_gaps", _judge, _judged_types, None)


class Spectrum(NamedTuple):
    """The values of a decomposition, its matrices of vectors, and their cotangents."""

    values: Var
    g_values: Var | None
    vectors: list[Var]
    g_vectors: list[Var]

    def over_gaps(self, mixing: Var, side: int = 1) -> Var:
        """`mixing[i, j] / (values[j] - side * values[i])`, but 0 where `i` and `j` name one and the same vector."""
        values = as_row(self.values)
        pulls = full(values.shape, 0, values.dtype) if self.g_values is None else as_row(self.g_values)
        sizes = reduce(e.add, map(_heights, self.g_vectors))
        stretches = reduce(e.add, (e.real(column_sums(conj(v) * g)) for v, g in zip(self.vectors, self.g_vectors)))
        stretches = stretches if side else stretches * 2  # for the singular vectors that are left out
        changes = reduce(e.add, (column_sums(_change(g)) for g in self.g_vectors), e.cast(_change(pulls), mixing.dtype))
        dropped, close, curved, unknown = judge_gaps.apply(
            mixing, values, pulls, sizes, stretches, side=side, mixed=self.g_values is not None
        )
        gaps = values - as_column(self.values) * side if side else values
        quotients = e.scale(mixing, e.cast(e.where(dropped, 0, 1 / gaps), mixing.dtype))
        doubts = e.scale(changes, nan_where(close, mixing))
        doubts = doubts + e.scale(e.cast(_change(values), mixing.dtype), nan_where(curved, mixing))
        return quotients + doubts + nan_where(unknown, mixing)


def is_defective(w: Var, v: Var, gw: Var, gv: Var, gradient: Var) -> Var:
    """Whether eigenvectors that count are so nearly dependent that `gradient` is lost in going back to their basis."""
    eps, w, gw, off_diagonal = epsilon(w), as_row(w), as_row(gw), e.not_equal(offsets(v), 0)
    gaps = e.absolute(w - swapped(w))
    # A repeated value that lacks vectors of its own has no derivative, and LAPACK gives it one vector twice.
    twice = (gaps <= largest(w) * (TIE * eps)) & (e.absolute(adjoint(v) @ v) > 1 - TIE * eps) & off_diagonal
    conditions = reduce_max(e.absolute(inverse(v)), axes=(v.ndim - 1,))
    noise = e.where(off_diagonal, e.scale(_heights(gv), 1 / gaps), e.absolute(gw)) * eps
    drowned = conditions * noise > largest(gradient) * tolerance(w)
    unresolved = off_diagonal & (swapped(_heights(gv)) > 0) & (conditions * largest(w) * reach(w) > gaps)
    lost = (conditions > reach(w) ** (-1 / 3)) & (drowned | unresolved)
    return reduce_max(lost | (twice & e.not_equal(gw, 0)), axes=(v.ndim - 2, v.ndim - 1))


def repeats(values: Var) -> Var:
    """A row that says which values have a close neighbour."""
    return column_sums(_close_pairs(values))


def _close_pairs(values: Var) -> Var:
    gaps = e.absolute(as_row(values) - as_column(values))
    return (gaps <= largest(as_row(values)) * reach(values)) & e.not_equal(offsets(gaps), 0)


def tagged(gradient: Var, g_values: Var, awkward: Var) -> Var:
    """The gradient of a function of values alone, with a term of 0 that makes a second pass see the awkward ones.

    Along some directions that pass sends them a cotangent of exactly 0. The term's derivative, far below rounding,
    reaches them whenever it does.
    """
    zeros = e.where(awkward, as_row(_change(g_values)), 0)
    zero = reduce_sum(zeros * irregular(zeros.shape[-1:], zeros), axes=(zeros.ndim - 1,))
    size = float(np.finfo(gradient.dtype).tiny) ** 0.5
    return gradient + e.cast(zero * size, gradient.dtype) * irregular(gradient.shape[-2:], gradient)


def _nudges(shape: Shape, like: Var) -> Var:
    return (irregular(shape, like) + (2 + 1j if like.dtype.kind == "c" else 2)) * (_NUDGE * epsilon(like))


def nudged(orthogonal: bool, vectors: Var, values: Var) -> Var:
    """The vectors of close values, turned into each other by a few units of rounding.

    In a basis of unit vectors, an off-diagonal element of `(v * f(w)) @ v.T` has no slope in `w`, nor in `v` where
    `f` is 0. In the turned basis it has.
    """
    turn = e.where(_close_pairs(values), _nudges((vectors.shape[-1],) * 2, vectors), 0)
    if orthogonal:
        turn = e.where(offsets(turn) > 0, turn, -adjoint(turn))
    # The product would spread the NaN tangent of a tied vector over all the others.
    return e.where(repeats(values), vectors + vectors @ turn, vectors)


def nudged_null(vectors: Var, values: Var) -> Var:
    """As `nudged`, for the singular vectors of 0, which may turn any way at all."""
    is_null = as_row(values) <= largest(as_row(values)) * (TIE * epsilon(values))
    return vectors + e.where(is_null, _nudges(vectors.shape[-2:], vectors), 0)
