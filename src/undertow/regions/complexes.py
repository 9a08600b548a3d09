"""Complex numbers in a region. Each is a pair of reals from the start, so no later step knows of them.

The formulas are the plain ones. Where a result is not finite the run fails, and NumPy's special cases decide.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.compiler.complexes import ON_SPLIT, Split
from undertow.ir import Primitive, Type, Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import COMPLEX

_times = ON_SPLIT[e.multiply]


class Pair(Var):
    __slots__ = ("parts",)

    def __init__(self, real: Var, imaginary: Var) -> None:
        super().__init__(Type((), COMPLEX))
        self.parts = real, imaginary


def _divided(x: Split, y: Split) -> Split:
    """Dividing by the modulus twice keeps its square from overflowing."""
    modulus = e.hypot(*y)
    real, imaginary = _times(x, (y[0] / modulus, -y[1] / modulus))
    return real / modulus, imaginary / modulus


def _exp(x: Split) -> Split:
    return e.exp(x[0]) * e.cos(x[1]), e.exp(x[0]) * e.sin(x[1])


def _log(x: Split) -> Split:
    return e.log(e.hypot(*x)), e.arctan2(x[1], x[0])


def _sqrt(x: Split) -> Split:
    """The larger part comes first, so nothing cancels."""
    is_left = x[0] < 0
    larger = e.sqrt((e.hypot(*x) + e.where(is_left, -x[0], x[0])) * 0.5)
    smaller = x[1] / (larger * 2)
    is_below = e.signbit(x[1])
    return (
        e.where(is_left, e.where(is_below, -smaller, smaller), larger),
        e.where(is_left, e.where(is_below, -larger, larger), smaller),
    )


def _sin(x: Split) -> Split:
    return e.sin(x[0]) * e.cosh(x[1]), e.cos(x[0]) * e.sinh(x[1])


def _cos(x: Split) -> Split:
    return e.cos(x[0]) * e.cosh(x[1]), -(e.sin(x[0]) * e.sinh(x[1]))


def _sinh(x: Split) -> Split:
    return _sin((x[1], x[0]))[::-1]


def _cosh(x: Split) -> Split:
    return _cos((-x[1], x[0]))


# These hold only where all is finite.
PLAIN: dict[Primitive, Callable[..., Any]] = {
    e.absolute: lambda x: e.hypot(*x),
    e.divide: _divided,
    e.reciprocal: lambda x: _divided(ON_SPLIT[e.convert](x[0] * 0 + 1, np.dtype(complex)), x),
    e.power: lambda x, y: _exp(_times(y, _log(x))),
    e.exp: _exp,
    e.log: _log,
    e.sqrt: _sqrt,
    e.sin: _sin,
    e.cos: _cos,
    e.tan: lambda x: _divided(_sin(x), _cos(x)),
    e.sinh: _sinh,
    e.cosh: _cosh,
    e.tanh: lambda x: _divided(_sinh(x), _cosh(x)),
}
FORMULAS = ON_SPLIT | PLAIN
