"""Splines in the B-spline basis, as functions of their knots, their coefficients and the points.

A spline of degree `k` on the knots `t` has `n = len(t) - k - 1` coefficients. Its base runs from `t[k]` to `t[n]`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from undertow.arrays.array import apply
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.primitives.indexing import gather
from undertow.primitives.sources import length
from undertow.primitives.views import full
from undertow.scipy.rules.taps import DOUBLE, Taps, any_of, clamped, consecutive, filled, piece_of, weighted_sum


def basis(k: int, nu: int, t: Var, piece: Var, x: Var) -> Taps:
    """The `nu`th derivatives at `x` of the B-splines that are not zero from `t[piece]` on, by Cox and de Boor."""
    if nu > k:
        return consecutive(piece - k, [full((), 0, DOUBLE)] * (k + 1))
    knots = {offset: gather(t, piece + offset) for offset in range(1 - k, k + 1)}
    values = [full((), 1, DOUBLE)]
    for degree in range(1, k + 1):
        falling, rising = [], []
        for offset, value in enumerate(values, 1):
            start, end = knots[offset - degree], knots[offset]
            share = value / e.where(e.equal(start, end), math.inf, end - start)
            is_derivative = degree > k - nu
            falling.append(share * (-degree if is_derivative else end - x))
            rising.append(share * (degree if is_derivative else x - start))
        values = [falling[0], *(a + b for a, b in zip(falling[1:], rising)), rising[-1]]
    return consecutive(piece - k, values)


def brought_inside(beyond: str, x: Var, low: Var, high: Var) -> tuple[Var, Var]:
    """Where a function on an interval is evaluated for `x`, and whether `x` gets a constant instead.

    Args:
        beyond: What happens outside: "extrapolate", "periodic", "clamp", or a constant, "nan" or "zero".
    """
    if beyond == "periodic":
        x = low + e.remainder(x - low, high - low)
    elif beyond == "clamp":
        x = clamped(x, low, high)
    is_outside = e.isnan(x) if beyond != "zero" else (x < low) | (x > high)
    if beyond == "nan":
        is_outside = is_outside | (x < e.minimum(low, high)) | (x > e.maximum(low, high))
    # What is computed there is not used, but a NaN in it would reach the gradient of the coefficients.
    return e.where(is_outside, low, x), is_outside


def spline(degrees: tuple[int, ...], orders: tuple[int, ...], beyond: str, c: Var, *operands: Var) -> Var:
    """The operands are the knots of each axis, and then the points' coordinates."""
    axes, outside = [], []
    for k, nu, t, x in zip(degrees, orders, operands, operands[len(degrees) :]):
        t, n = e.cast(t, DOUBLE), t.shape[0] - k - 1
        x, is_outside = brought_inside(beyond, e.cast(x, DOUBLE), gather(t, length(k)), gather(t, length(n)))
        axes.append(basis(k, nu, t, piece_of(t, x, k, n - 1), x))
        outside.append(is_outside)
    return filled(any_of(outside), 0 if beyond == "zero" else math.nan, weighted_sum(c, axes))


def is_spline(knots: Any, c: Any, degrees: Any) -> bool:
    """Whether there is a coefficient for every B-spline. Without that, evaluating would read out of bounds."""
    counts = [len(t) - k - 1 if t.ndim == 1 else 0 for t, k in zip(knots, degrees)]
    return c.ndim >= len(counts) and all(0 <= k < n <= most for k, n, most in zip(degrees, counts, c.shape))


def evaluated(knots: Any, c: Any, degrees: Any, points: Any, orders: Any, beyond: str) -> Any:
    """A spline of the leading axes of `c`. All but `c` and `beyond` have an item for each. Points have one shape."""
    return apply((spline, tuple(map(int, degrees)), tuple(map(int, orders)), beyond), c, *knots, *points)


def integral(t: Any, c: Any, k: int, limits: Any, beyond: str) -> Any:
    """Along the first axis of `c`, from the first limit to the second."""
    n = len(t) - k - 1
    widths = (t[k + 1 :] - t[:n]).reshape(n, *[1] * (c.ndim - 1))
    totals = np.cumulative_sum(c[:n] * widths, axis=0, include_initial=True) / (k + 1)
    knots = np.concatenate([t[:1], t, t[-1:]])

    def between(ends: Any, outside: str) -> Any:
        values = evaluated([knots], totals, [k + 1], [ends], [0], outside)
        return values[1] - values[0]

    if beyond != "periodic":
        return between(limits, beyond)
    turns = (limits - t[k]) // (t[n] - t[k])
    return between(limits, beyond) + (turns[1] - turns[0]) * between(t[np.array([k, n])], "extrapolate")
