"""Continuous distributions of one variable, each given in its standard form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.special as sp

from undertow.scipy.rules.stats.densities import exponential, log_power, log_power_of_complement, logarithm
from undertow.scipy.rules.stats.distributions import Methods, method, nan_unless

# A function of the standardised point, or of a probability, and then of the shape parameters.
Formula: TypeAlias = Callable[..., Any]

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_POSITIVE, _UNIT = (0.0, math.inf), (0.0, 1.0)


def log_of_tail(tail: Any, other: Any) -> Any:
    """The logarithm of one tail, taken from the other where that is the smaller."""
    return np.where(tail < 0.5, np.log(tail), np.log1p(-other))


def _family(
    shapes: str, logpdf: Formula, support: tuple[Any, Any] = (-math.inf, math.inf), **given: Formula
) -> Methods:
    """The methods of a distribution whose shape parameters are positive.

    Args:
        given: `cdf` and `ppf`; `sf` and `isf` unless it is symmetric; `logcdf` and `logsf` if there are better ones.
    """
    low, high = support
    cdf, ppf = given["cdf"], given["ppf"]
    sf: Formula = given.get("sf", lambda z, *p: cdf(-z, *p))
    isf: Formula = given.get("isf", lambda q, *p: -ppf(q, *p))
    logcdf = given.get("logcdf", lambda z, *p: log_of_tail(cdf(z, *p), sf(z, *p)))
    logsf = given.get("logsf", lambda z, *p: log_of_tail(sf(z, *p), cdf(z, *p)))

    def declared(function: Formula, point: str = "x") -> Formula:
        def valid(x: Any, *parameters: Any) -> Any:
            *p, loc, scale = parameters
            return nan_unless((value > 0 for value in (*p, scale)), function(x, loc, scale, p))

        return method(valid, (point, *shapes.split()), loc=0.0, scale=1.0)

    def density(finish: Formula, outside: float) -> Formula:
        def clamped(x: Any, loc: Any, scale: Any, p: list[Any]) -> Any:
            z = (x - loc) / scale
            return np.where((z < low) | (z > high) | np.isinf(z), outside, finish(logpdf(z, *p) - np.log(scale)))

        return declared(clamped)

    def tail(formula: Formula, below: float, above: float) -> Formula:
        def clamped(x: Any, loc: Any, scale: Any, p: list[Any]) -> Any:
            z = (x - loc) / scale
            return np.where(z <= low, below, np.where(z >= high, above, formula(z, *p)))

        return declared(clamped)

    def quantile(formula: Formula, at_0: float, at_1: float) -> Formula:
        def clamped(q: Any, loc: Any, scale: Any, p: list[Any]) -> Any:
            z = np.where(q == 0, at_0, np.where(q == 1, at_1, formula(q, *p)))
            return nan_unless([(q >= 0) & (q <= 1)], z) * scale + loc

        return declared(clamped, "q")

    return {
        "logpdf": density(logarithm, -math.inf),
        "pdf": density(exponential, 0.0),
        "cdf": tail(cdf, 0.0, 1.0),
        "sf": tail(sf, 1.0, 0.0),
        "logcdf": tail(logcdf, -math.inf, 0.0),
        "logsf": tail(logsf, 0.0, -math.inf),
        "ppf": quantile(ppf, low, high),
        "isf": quantile(isf, high, low),
    }


def _from_hazard(shapes: str, logpdf: Formula, support: Any, hazard: Formula, inverse: Formula) -> Methods:
    """A distribution from its cumulative hazard, `-logsf`, and the inverse of that."""
    return _family(
        shapes,
        logpdf,
        support,
        cdf=lambda z, *p: -np.expm1(-hazard(z, *p)),
        sf=lambda z, *p: np.exp(-hazard(z, *p)),
        logsf=lambda z, *p: -hazard(z, *p),
        ppf=lambda q, *p: inverse(-np.log1p(-q), *p),
        isf=lambda q, *p: inverse(-np.log(q), *p),
    )


def _gamma_logpdf(z: Any, a: Any) -> Any:
    return log_power(z, a - 1) - z - sp.gammaln(a)


def _lognorm_logpdf(z: Any, s: Any) -> Any:
    return np.where(z == 0, -math.inf, -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - _LOG_ROOT_2PI)


def _student_logpdf(z: Any, df: Any) -> Any:
    finite = -0.5 * ((df + 1) * np.log1p(z**2 / df) + np.log(df)) - sp.betaln(df / 2, 0.5)
    return np.where(df == math.inf, -0.5 * z**2 - _LOG_ROOT_2PI, finite)


def _laplace_logcdf(z: Any) -> Any:
    return np.where(z < 0, z - math.log(2), np.log1p(-0.5 * np.exp(-z)))


METHODS: dict[str, Methods] = {
    "norm": _family(
        "",
        lambda z: -0.5 * z**2 - _LOG_ROOT_2PI,
        cdf=sp.ndtr,
        logcdf=sp.log_ndtr,
        logsf=lambda z: sp.log_ndtr(-z),
        ppf=sp.ndtri,
    ),
    "lognorm": _family(
        "s",
        _lognorm_logpdf,
        _POSITIVE,
        cdf=lambda z, s: sp.ndtr(np.log(z) / s),
        sf=lambda z, s: sp.ndtr(-np.log(z) / s),
        logcdf=lambda z, s: sp.log_ndtr(np.log(z) / s),
        logsf=lambda z, s: sp.log_ndtr(-np.log(z) / s),
        ppf=lambda q, s: np.exp(s * sp.ndtri(q)),
        isf=lambda q, s: np.exp(-s * sp.ndtri(q)),
    ),
    "halfnorm": _family(
        "",
        lambda z: math.log(2) - 0.5 * z**2 - _LOG_ROOT_2PI,
        _POSITIVE,
        cdf=lambda z: sp.erf(z / math.sqrt(2)),
        sf=lambda z: 2 * sp.ndtr(-z),
        ppf=lambda q: math.sqrt(2) * sp.erfinv(q),
        isf=lambda q: -sp.ndtri(q / 2),
    ),
    "t": _family(
        "df",
        _student_logpdf,
        cdf=lambda z, df: sp.stdtr(df, z),
        ppf=lambda q, df: sp.stdtrit(df, q),
    ),
    "cauchy": _family(
        "",
        lambda z: -np.log1p(z**2) - math.log(math.pi),
        cdf=lambda z: np.arctan2(1, -z) / math.pi,
        ppf=lambda q: np.where(q < 0.5, -1 / np.tan(math.pi * q), 1 / np.tan(math.pi * (1 - q))),
    ),
    "laplace": _family(
        "",
        lambda z: -abs(z) - math.log(2),
        cdf=lambda z: np.exp(_laplace_logcdf(z)),
        logcdf=_laplace_logcdf,
        logsf=lambda z: _laplace_logcdf(-z),
        ppf=lambda q: np.where(q < 0.5, np.log(2 * q), -np.log(2 * (1 - q))),
    ),
    "logistic": _family(
        "",
        lambda z: sp.log_expit(z) + sp.log_expit(-z),
        cdf=sp.expit,
        logcdf=sp.log_expit,
        logsf=lambda z: sp.log_expit(-z),
        ppf=sp.logit,
    ),
    "gumbel_r": _family(
        "",
        lambda z: -z - np.exp(-z),
        cdf=lambda z: np.exp(-np.exp(-z)),
        sf=lambda z: -np.expm1(-np.exp(-z)),
        logcdf=lambda z: -np.exp(-z),
        ppf=lambda q: -np.log(-np.log(q)),
        isf=lambda q: -np.log(-np.log1p(-q)),
    ),
    "gumbel_l": _from_hazard("", lambda z: z - np.exp(z), (-math.inf, math.inf), np.exp, np.log),
    "expon": _from_hazard("", np.negative, _POSITIVE, np.positive, np.positive),
    "weibull_min": _from_hazard(
        "c", lambda z, c: log_power(z, c - 1) + np.log(c) - z**c, _POSITIVE, np.power, lambda h, c: h ** (1 / c)
    ),
    "pareto": _from_hazard(
        "b",
        lambda z, b: np.log(b) - (b + 1) * np.log(z),
        (1.0, math.inf),
        lambda z, b: b * np.log(z),
        lambda h, b: np.exp(h / b),
    ),
    "gamma": _family(
        "a",
        _gamma_logpdf,
        _POSITIVE,
        cdf=lambda z, a: sp.gammainc(a, z),
        sf=lambda z, a: sp.gammaincc(a, z),
        ppf=lambda q, a: sp.gammaincinv(a, q),
        isf=lambda q, a: sp.gammainccinv(a, q),
    ),
    "invgamma": _family(
        "a",
        lambda z, a: np.where(z == 0, -math.inf, -(a + 1) * np.log(z) - 1 / z - sp.gammaln(a)),
        _POSITIVE,
        cdf=lambda z, a: sp.gammaincc(a, 1 / z),
        sf=lambda z, a: sp.gammainc(a, 1 / z),
        ppf=lambda q, a: 1 / sp.gammainccinv(a, q),
        isf=lambda q, a: 1 / sp.gammaincinv(a, q),
    ),
    "chi2": _family(
        "df",
        lambda z, df: _gamma_logpdf(z / 2, df / 2) - math.log(2),
        _POSITIVE,
        cdf=lambda z, df: sp.chdtr(df, z),
        sf=lambda z, df: sp.chdtrc(df, z),
        ppf=lambda q, df: 2 * sp.gammaincinv(df / 2, q),
        isf=lambda q, df: 2 * sp.gammainccinv(df / 2, q),
    ),
    "beta": _family(
        "a b",
        lambda z, a, b: log_power(z, a - 1) + log_power_of_complement(z, b - 1) - sp.betaln(a, b),
        _UNIT,
        cdf=lambda z, a, b: sp.betainc(a, b, z),
        sf=lambda z, a, b: sp.betaincc(a, b, z),
        ppf=lambda q, a, b: sp.betaincinv(a, b, q),
        isf=lambda q, a, b: sp.betainccinv(a, b, q),
    ),
    "uniform": _family(
        "", lambda z: z * 0, _UNIT, cdf=np.positive, sf=lambda z: 1 - z, ppf=np.positive, isf=lambda q: 1 - q
    ),
}
