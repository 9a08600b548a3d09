"""The incomplete gamma and beta functions, Student's distribution function, and their inverses.

Each is the integral of a density, with the upper limit as its last operand. One primitive stands for the function and
for all its derivatives in the other operands, whose orders are the parameter `orders`.
"""

import itertools
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.ir import Primitive, Var
from undertow.primitives import elementwise as e
from undertow.primitives import incomplete_series as series
from undertow.primitives.special import SPECIAL, Special, betaln, declare, gammaln, ndtr, ndtri, polygamma, psi
from undertow.primitives.taylor import Orders, raised


def _log_gamma(order: int, a: Var) -> Var:
    """A derivative of `gammaln`."""
    return psi(a) if order == 1 else polygamma(order - 1, a)


# The next three give the logarithm of a density, or a derivative of that in the parameters.


def _gamma_density(orders: Orders, a: Var, x: Var) -> Var:
    if orders == (0,):
        return e.where(e.isinf(x), -math.inf, e.scale(a - 1, e.log(x)) - x - gammaln(a))
    return e.log(x) - psi(a) if orders == (1,) else -_log_gamma(orders[0], a)


def _beta_density(orders: Orders, a: Var, b: Var, x: Var) -> Var:
    if orders == (0, 0):
        return e.scale(a - 1, e.log(x)) + e.scale(b - 1, e.log1p(-x)) - betaln(a, b)
    i, j = orders
    total = _log_gamma(i + j, a + b)
    if not (i and j):
        total = total - _log_gamma(i + j, a if i else b)
    return total + (e.log(x) if i else e.log1p(-x)) if i + j == 1 else total


def _student_density(orders: Orders, a: Var, u: Var) -> Var:
    if orders == (0,):
        return -(a + 0.5) * e.log1p(e.square(u)) - betaln(a, 0.5)
    total = _log_gamma(orders[0], a + 0.5) - _log_gamma(orders[0], a)
    return total - e.log1p(e.square(u)) if orders == (1,) else total


def _density(log_density: Callable[..., Var], orders: Orders, operands: tuple[Var, ...]) -> Var:
    """A derivative of the density, by Leibniz's rule on f' = f (log f)'."""

    @cache
    def derivative(orders: Orders) -> Var:
        if not any(orders):
            return e.exp(log_density(orders, *operands))
        axis = orders.index(max(orders))
        rest = raised(orders, axis, -1)
        terms = [
            e.scale(derivative(tuple(n - k for n, k in zip(rest, taken))), log_density(raised(taken, axis), *operands))
            * math.prod(map(math.comb, rest, taken))
            for taken in itertools.product(*(range(n + 1) for n in rest))
        ]
        return sum(terms[1:], terms[0])

    return derivative(orders)


def _declare(name: str, function: Callable[..., Any], rule: Callable[..., Var]) -> Primitive:
    return declare(name, function, *(partial(rule, position) for position in range(3)))


class Integral:
    """The primitives of one family. `tails` and `inverses` are functions for the lower tail and for the upper."""

    def __init__(self, name: str, tails: Any, inverses: Any, derivative: Any, log_density: Callable[..., Var]) -> None:
        def evaluate(*operands: Any, orders: Orders, upper: bool) -> Any:
            return derivative(*operands, orders) if any(orders) else tails[upper](*operands)

        self._log_density = log_density
        self._integral = _declare(name, evaluate, self._integral_rule)
        self._inverse = _declare(f"{name}_inverse", lambda *xs, upper: inverses[upper](*xs), self._inverse_rule)

    def tail(self, upper: bool) -> Callable[..., Var]:
        return lambda *operands: self._integral(*operands, orders=(0,) * (len(operands) - 1), upper=upper)

    def inverse(self, upper: bool) -> Callable[..., Var]:
        return lambda *operands: self._inverse(*operands, upper=upper)

    def _slope(self, position: int, operands: tuple[Var, ...], orders: Orders) -> Var:
        if position == len(orders):
            return _density(self._log_density, orders, operands)
        return self._integral(*operands, orders=raised(orders, position), upper=False)

    def _integral_rule(self, position: int, g: Var, _: Var, *operands: Var, orders: Orders, upper: bool) -> Var:
        return e.scale(-g if upper else g, self._slope(position, operands, orders))

    def _inverse_rule(self, position: int, g: Var, x: Var, *operands: Var, upper: bool) -> Var:
        point, orders = (*operands[:-1], x), (0,) * (len(operands) - 1)
        pulled = e.scale(g, 1 / self._slope(len(orders), point, orders))
        if position == len(orders):
            return -pulled if upper else pulled
        return -e.scale(pulled, self._slope(position, point, orders))


def _offer(ufunc: np.ufunc, build: Callable[..., Var]) -> None:
    SPECIAL[ufunc] = Special(build, widened=True)


def _family(name: str, tails: Any, inverses: Any, derivative: Any, log_density: Callable[..., Var]) -> Integral:
    family = Integral(name, tails, inverses, derivative, log_density)
    for upper in False, True:
        _offer(tails[upper], family.tail(upper))
        _offer(inverses[upper], family.inverse(upper))
    return family


gamma = _family(
    "gammainc", (sp.gammainc, sp.gammaincc), (sp.gammaincinv, sp.gammainccinv), series.gamma_derivative, _gamma_density
)
beta = _family(
    "betainc", (sp.betainc, sp.betaincc), (sp.betaincinv, sp.betainccinv), series.beta_derivative, _beta_density
)
# In terms of half the degrees of freedom and t / sqrt(df). Through `betainc` it would have no slope at t = 0.
student = Integral(
    "stdtr",
    [lambda a, u: sp.stdtr(2 * a, u * np.sqrt(2 * a))],
    [lambda a, p: sp.stdtrit(2 * a, p) / np.sqrt(2 * a)],
    series.student_derivative,
    _student_density,
)


def _stdtr(df: Var, t: Var) -> Var:
    return e.where(e.equal(df, math.inf), ndtr(t), student.tail(False)(df * 0.5, t / e.sqrt(df)))


def _stdtrit(df: Var, p: Var) -> Var:
    return e.where(e.equal(df, math.inf), ndtri(p), student.inverse(False)(df * 0.5, p) * e.sqrt(df))


_offer(sp.stdtr, _stdtr)
_offer(sp.stdtrit, _stdtrit)
_offer(sp.chdtr, lambda df, x: gamma.tail(False)(df * 0.5, x * 0.5))
_offer(sp.chdtrc, lambda df, x: gamma.tail(True)(df * 0.5, x * 0.5))
_offer(sp.chdtri, lambda df, p: gamma.inverse(True)(df * 0.5, p) * 2)
_offer(sp.gdtr, lambda rate, a, x: gamma.tail(False)(a, rate * x))
_offer(sp.gdtrc, lambda rate, a, x: gamma.tail(True)(a, rate * x))
_offer(sp.pdtr, lambda k, mean: gamma.tail(True)(e.where(k < 0, math.nan, e.floor(k) + 1), mean))
_offer(sp.pdtrc, lambda k, mean: gamma.tail(False)(e.where(k < 0, math.nan, e.floor(k) + 1), mean))


def _fisher_tail(upper: bool, above: Var, below: Var, x: Var) -> Var:
    # Of a share and its complement, the smaller has the more digits.
    total, a, b = above * x + below, above * 0.5, below * 0.5
    return e.where(
        above * x < below, beta.tail(upper)(a, b, above * x / total), beta.tail(not upper)(b, a, below / total)
    )


def _fdtri(above: Var, below: Var, p: Var) -> Var:
    a, b = above * 0.5, below * 0.5
    return b * beta.inverse(False)(a, b, p) / (a * beta.inverse(True)(b, a, p))


_offer(sp.fdtr, partial(_fisher_tail, False))
_offer(sp.fdtrc, partial(_fisher_tail, True))
_offer(sp.fdtri, _fdtri)
