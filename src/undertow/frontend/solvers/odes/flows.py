"""Moving along the solution by a time whose value is 0, and whose derivatives are not.

A deviation of None is exactly 0. Each function is right in its derivatives up to the order that it is given.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from undertow.arrays.array import apply
from undertow.frontend.solvers.odes.fields import Field, Points
from undertow.primitives.elementwise import stop_gradient


def variation(x: Any) -> Any:
    """0, with the derivatives of `x`."""
    return x - apply(stop_gradient, x)


def plus(x: Any, y: Any) -> Any:
    return y if x is None else x if y is None else x + y


@cache
def _gauss(count: int) -> list[tuple[float, float]]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return list(zip(((nodes + 1) / 2).tolist(), (weights / 2).tolist()))


def drifted(field: Field, points: Points, deviation: Any, since: Any, delay: Any, order: int) -> Any:
    """The deviation at a time `delay` after that at which it is given, which is `since` after the points."""
    if not order or delay is None:
        return deviation
    if order == 1:
        return plus(deviation, delay[:, None] * field.values(points))
    slope = None
    for node, weight in _gauss((order + 1) // 2):
        midway = drifted(field, points, deviation, since, node * delay, order - 1)
        slope = plus(slope, weight * field.recorded(points, plus(since, node * delay), midway))
    return plus(deviation, delay[:, None] * slope)


def delay_until(surface: Callable[[Any, int], Any], rates: np.ndarray, order: int) -> Any:
    """How much later the solution meets a surface, which it crosses at these rates.

    `surface` takes a delay and an order. Each of Newton's steps with a fixed slope makes one more derivative right.
    """
    delay = None
    for done in range(order):
        delay = plus(delay, variation(surface(delay, done + 1)) / -rates)
    return delay
