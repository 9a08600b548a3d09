"""Densities that hold powers of something that may be 0.

There the logarithm is -inf, and its exponential has slope 0 whatever the density's own is: `p` at `p = 0` has slope 1.
So the powers are kept apart until it is known which of the two is wanted.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.special as sp


class LogOfPowers:
    """`rest` plus, for each `(exponent, x, is_complement)`, the exponent times the logarithm of `x` or of `1 - x`."""

    __array_ufunc__ = None

    def __init__(self, powers: list[tuple[Any, Any, bool]], rest: Any = 0.0) -> None:
        self.powers, self.rest = powers, rest

    def __add__(self, other: Any) -> LogOfPowers:
        if isinstance(other, LogOfPowers):
            return LogOfPowers(self.powers + other.powers, self.rest + other.rest)
        return LogOfPowers(self.powers, self.rest + other)

    def __sub__(self, other: Any) -> LogOfPowers:
        return LogOfPowers(self.powers, self.rest - other)


def log_power(x: Any, exponent: Any) -> LogOfPowers:
    return LogOfPowers([(exponent, x, False)])


def log_power_of_complement(x: Any, exponent: Any) -> LogOfPowers:
    return LogOfPowers([(exponent, x, True)])


def _term(exponent: Any, x: Any, is_complement: bool) -> Any:
    return sp.xlog1py(exponent, -x) if is_complement else sp.xlogy(exponent, x)


def logarithm(formula: Any) -> Any:
    """The value of a log density, which is an array or a `LogOfPowers`."""
    return sum((_term(*power) for power in formula.powers), formula.rest) if type(formula) is LogOfPowers else formula


def exponential(formula: Any) -> Any:
    """The density itself."""
    if type(formula) is not LogOfPowers:
        return np.exp(formula)
    total = formula.rest
    factor: Any = 1.0
    for exponent, x, is_complement in formula.powers:
        base = 1 - x if is_complement else x
        total = total + np.where(base == 0, 0, _term(exponent, x, is_complement))
        factor = factor * np.where(base == 0, np.power(base, exponent), 1)
    return np.exp(total) * factor
