"""Distributions of counts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.scipy.rules.stats.continuous import Formula, log_of_tail
from undertow.scipy.rules.stats.densities import exponential, log_power, log_power_of_complement, logarithm
from undertow.scipy.rules.stats.distributions import Methods, method, nan_unless


def _family(shapes: str, valid: Formula, support: Formula, logpmf: Formula, cdf: Formula, sf: Formula) -> Methods:
    """`valid` and `support` are functions of the shape parameters, and the others of a whole count before those."""

    def declared(function: Formula) -> Formula:
        def shifted(k: Any, *parameters: Any) -> Any:
            *p, loc = parameters
            return nan_unless([valid(*p), ~np.isnan(k)], function(k - loc, *p))

        return method(shifted, ("k", *shapes.split()), loc=0.0)

    def mass(finish: Formula, outside: float) -> Formula:
        def clamped(k: Any, *p: Any) -> Any:
            (low, high), whole = support(*p), np.floor(k)
            inside = (k == whole) & (k >= low) & (k <= high) & np.isfinite(k)
            return np.where(inside, finish(logpmf(whole, *p)), outside)

        return declared(clamped)

    def tail(formula: Formula, below: float) -> Formula:
        def clamped(k: Any, *p: Any) -> Any:
            low, high = support(*p)
            return np.where(k < low, below, np.where(k >= high, 1 - below, formula(np.floor(k), *p)))

        return clamped

    lower, upper = tail(cdf, 0.0), tail(sf, 1.0)
    return {
        "logpmf": mass(logarithm, -math.inf),
        "pmf": mass(exponential, 0.0),
        "cdf": declared(lower),
        "sf": declared(upper),
        "logcdf": declared(lambda *arguments: log_of_tail(lower(*arguments), upper(*arguments))),
        "logsf": declared(lambda *arguments: log_of_tail(upper(*arguments), lower(*arguments))),
    }


def _trials(successes: Any, failures: Any, p: Any) -> Any:
    return log_power(p, successes) + log_power_of_complement(p, failures)


METHODS: dict[str, Methods] = {
    "poisson": _family(
        "mu",
        lambda mu: mu >= 0,
        lambda mu: (0, math.inf),
        lambda k, mu: log_power(mu, k) - mu - sp.gammaln(k + 1),
        lambda k, mu: sp.gammaincc(k + 1, mu),
        lambda k, mu: sp.gammainc(k + 1, mu),
    ),
    "bernoulli": _family(
        "p",
        lambda p: (p >= 0) & (p <= 1),
        lambda p: (0, 1),
        lambda k, p: _trials(k, 1 - k, p),
        lambda k, p: 1 - p,
        lambda k, p: p,
    ),
    "binom": _family(
        "n p",
        lambda n, p: (n >= 0) & (n == np.floor(n)) & (p >= 0) & (p <= 1),
        lambda n, p: (0, n),
        lambda k, n, p: _trials(k, n - k, p) - np.log1p(n) - sp.betaln(n - k + 1, k + 1),
        lambda k, n, p: sp.betaincc(k + 1, n - k, p),
        lambda k, n, p: sp.betainc(k + 1, n - k, p),
    ),
    "nbinom": _family(
        "n p",
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        lambda n, p: (0, math.inf),
        lambda k, n, p: _trials(n, k, p) - np.log(n + k) - sp.betaln(n, k + 1),
        lambda k, n, p: sp.betainc(n, k + 1, p),
        lambda k, n, p: sp.betaincc(n, k + 1, p),
    ),
    "geom": _family(
        "p",
        lambda p: (p > 0) & (p <= 1),
        lambda p: (1, math.inf),
        lambda k, p: _trials(1, k - 1, p),
        lambda k, p: sp.betainc(1, k, p),
        lambda k, p: exponential(log_power_of_complement(p, k)),
    ),
}
