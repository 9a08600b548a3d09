"""The formulas of `scipy.stats` whose derivative is not that of the function that they compute.

SciPy often takes another formula where a parameter is exactly 0, as it is when a fit begins, and that one does not
mention the parameter. Beside such a point, the terms of the general formula's derivative cancel. Each such method
gets a smooth formula here, or refuses near that point.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.special as sp
from scipy import stats
from scipy.stats import _morestats

from undertow.arrays.array import apply, as_array, boxed
from undertow.arrays.dispatch import TABLE, implements
from undertow.numpy.fallback import anywhere, ever
from undertow.numpy.linalg.operands import is_differentiated
from undertow.numpy.mapping import called
from undertow.recording import refusals
from undertow.scipy.rules import ufuncs
from undertow.scipy.rules.stats import continuous, discrete

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
_NEAR = 0.01


def _own_methods(distribution: Any, names: Any) -> dict[str, Any]:
    """Of these methods, those that this version of SciPy defines for the distribution itself."""
    return {name: method for name in names if (method := vars(type(distribution)).get(f"_{name}"))}


def _operands(method: Any, *arguments: Any, **keywords: Any) -> list[Any]:
    """The point or the order, and then the shapes. `make_distribution` passes those by name."""
    return list(inspect.signature(method).bind(*arguments, **keywords).args[1:] if keywords else arguments[1:])


def _replace(distribution: Any, **formulas: Callable[..., Any]) -> None:
    def rule(method: Any, formula: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        return formula(*(as_array(x).astype(float, copy=False) for x in _operands(method, *arguments, **keywords)))

    for name, method in _own_methods(distribution, formulas).items():
        TABLE.functions[method] = partial(rule, method, formulas[name])


def _refuse(distribution: Any, names: str, position: int, is_near: Callable[..., Any], where: str) -> None:
    """Refuse a gradient in the operand at `position`, if `is_near` holds for the operands."""

    def rule(name: str, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
        operands = _operands(method, *arguments, **keywords)
        if is_differentiated(operands[position]) and anywhere(is_near(*operands)):
            raise refusals.no_rule(f"{distribution.name}._{name}, where {where}")
        return NotImplemented

    for name, method in _own_methods(distribution, names.split()).items():
        TABLE.functions[method] = partial(rule, name, method)


def _log1p_over(rate: Any, x: Any) -> Any:
    return apply(ufuncs.log1p_over, rate, x)


def _times(factor: Any, logarithm: Any) -> Any:
    """The logarithm of a power, which is 0 for an exponent of 0 even at the end of the support."""
    return np.where((factor == 0) & np.isinf(logarithm), 0, factor * logarithm)


def _extreme_logpdf(x: Any, c: Any) -> Any:
    log_hazard = _log1p_over(c, -x)
    is_vanishing = np.isinf(log_hazard) & ((c != 1) | (x != 1))
    return np.where(is_vanishing, -math.inf, _times(1 - c, log_hazard) - np.exp(log_hazard))


_replace(
    stats.genextreme,
    logpdf=_extreme_logpdf,
    logcdf=lambda x, c: -sp.inv_boxcox(-x, c),
    ppf=lambda q, c: -sp.boxcox(-np.log(q), c),
    isf=lambda q, c: -sp.boxcox(-np.log1p(-q), c),
)
_refuse(stats.genextreme, "stats munp", -1, lambda *xs: abs(xs[-1]) < _NEAR, f"c is within {_NEAR} of 0")
_replace(stats.genpareto, logpdf=lambda x, c: -_times(1 + c, _log1p_over(c, x)), logsf=lambda x, c: -_log1p_over(c, x))
_refuse(stats.genpareto, "munp", 1, lambda _, c: abs(c) < _NEAR, f"c is within {_NEAR} of 0")


def _kappa_logcdf(x: Any, h: Any, k: Any) -> Any:
    return _log1p_over(h, -sp.inv_boxcox(-x, k))


_replace(
    stats.kappa4,
    logpdf=lambda x, h, k: _times(1 - k, _log1p_over(k, -x)) + _times(1 - h, _kappa_logcdf(x, h, k)),
    logcdf=_kappa_logcdf,
    ppf=lambda q, h, k: -sp.boxcox(-sp.boxcox(q, h), k),
    get_support=lambda h, k: (
        np.where(h > 0, -sp.boxcox(1 / h, k), np.where(k < 0, 1 / k, -math.inf)),
        np.where(k > 0, 1 / k, math.inf),
    ),
)


def _skew_logpdf(x: Any, a: Any) -> Any:
    return np.where(np.isinf(x), -math.inf, math.log(2) - _LOG_ROOT_2PI - x**2 / 2 + sp.log_ndtr(a * x))


def _pearson_logpdf(x: Any, skew: Any) -> Any:
    """The gamma density, with the terms that grow with its shape cancelled by Stirling's series."""
    u, s = skew * x / 2, skew**2 / 4
    series = s * (1 / 12 - s**2 * (1 / 360 - s**2 * (1 / 1260 - s**2 / 1680)))
    remainder = np.where(s < 0.02, series, sp.gammaln(1 / s) + (1 / s - 0.5) * np.log(s) + 1 / s - _LOG_ROOT_2PI)
    is_near = u * u < 0.01
    near = np.where(is_near, u, 0)
    central = -(x**2) / 2 * sp.hyp2f1(1, 2, 3, -near) - np.log1p(near)
    power = np.where(is_near, central, sp.xlog1py(1 / s - 1, u) - u / s)
    return np.where((u < -1) | np.isinf(x), -math.inf, power - remainder - _LOG_ROOT_2PI)


_replace(stats.skewnorm, logpdf=_skew_logpdf, pdf=lambda x, a: np.exp(_skew_logpdf(x, a)))
_replace(stats.pearson3, logpdf=_pearson_logpdf)
_refuse(stats.pearson3, "cdf sf ppf", 1, lambda _, skew: abs(skew) < _NEAR, f"skew is within {_NEAR} of 0")


def _generalised_normal_cdf(x: Any, beta: Any) -> Any:
    tail = sp.gammaincc(1 / beta, np.where(x == 0, 1, abs(x)) ** beta) / 2
    return np.where(x == 0, 0.5 + x / (2 * sp.gamma(1 + 1 / beta)), np.where(x > 0, 1 - tail, tail))


def _generalised_normal_ppf(q: Any, beta: Any) -> Any:
    size = sp.gammainccinv(1 / beta, np.where(q == 0.5, 0.5, 2 * np.minimum(q, 1 - q))) ** (1 / beta)
    return np.where(q == 0.5, (2 * q - 1) * sp.gamma(1 + 1 / beta), np.where(q > 0.5, size, -size))


_replace(stats.gennorm, cdf=_generalised_normal_cdf, ppf=_generalised_normal_ppf)


# These parameters are special at the end of their range, where a bounded fit may come to rest.


def _scaled_i0(x: Any) -> Any:
    """`i0e`, with the slope of the right side at 0."""
    near = np.where(x < 1, x, 0)
    return np.where(x < 1, sp.i0(near) * np.exp(-near), sp.i0e(x))


def _von_mises_logpdf(x: Any, kappa: Any) -> Any:
    return -2 * kappa * np.sin(x / 2) ** 2 - np.log(2 * math.pi * _scaled_i0(kappa))


def _noncentral_logpdf(x: Any, df: Any, nc: Any) -> Any:
    is_small, order = nc * x < 4, df / 2 - 1
    series = sp.hyp0f1(df / 2, np.where(is_small, nc * x / 4, 0))
    near = sp.xlogy(order, x / 2) - sp.gammaln(df / 2) - (x + nc) / 2 + np.log(series)
    far = order / 2 * np.log(x / nc) - (np.sqrt(x) - np.sqrt(nc)) ** 2 / 2 + np.log(sp.ive(order, np.sqrt(nc * x)))
    return np.where(np.isinf(x), -math.inf, np.where(is_small, near, far) - math.log(2))


_replace(stats.vonmises, logpdf=_von_mises_logpdf, pdf=lambda x, kappa: np.exp(_von_mises_logpdf(x, kappa)))
_refuse(stats.vonmises, "entropy", 0, lambda kappa: kappa == 0, "kappa is 0")
_replace(stats.rice, pdf=lambda x, b: x * np.exp(-((x - b) ** 2) / 2) * _scaled_i0(x * b))
_replace(stats.ncx2, logpdf=_noncentral_logpdf, pdf=lambda x, df, nc: np.exp(_noncentral_logpdf(x, df, nc)))
_refuse(stats.ncx2, "cdf sf ppf isf", 2, lambda _, df, nc: nc == 0, "nc is 0")
_replace(
    stats.triang,
    pdf=lambda x, c: np.where((x < c) | (c == 1), 2 * x / c, 2 * (1 - x) / (1 - c)),
    cdf=lambda x, c: np.where((x < c) | (c == 1), x * x / c, (x * (2 - x) - c) / (1 - c)),
)
_refuse(stats.trapezoid, "munp", 2, lambda _, c, d: (d == 0) | (d > 1 - 1e-4), "d is 0 or near 1")
_refuse(stats.truncpareto, "munp", 1, lambda n, b, _: abs(n - b) < 1e-4, "b is near the order of the moment")


# These are compiled. Subclasses inherit them, and SciPy's sums for moments and entropies call them.
_replace(stats.beta, pdf=continuous.METHODS["beta"]["pdf"])
for _name in "binom", "nbinom":
    _replace(getattr(stats, _name), **{method: discrete.METHODS[_name][method] for method in ("pmf", "cdf", "sf")})


@implements(stats.rv_continuous.moment)
def moment(self: Any, order: Any, *arguments: Any, **keywords: Any) -> Any:
    """SciPy's leaves out a `loc` of 0, and divides by any other."""
    shapes, loc, scale = called(self._parse_args, *arguments, **keywords)
    if not is_differentiated(loc) or order != int(order) or order < 1:
        return NotImplemented
    named = {"scale": scale} if isinstance(self, stats.rv_continuous) else {}
    total: Any = 1.0
    for k in range(1, int(order) + 1):
        total = total * loc + math.comb(int(order), k) * called(self.moment, k, *shapes, **named)
    return total


@implements(_morestats._yeojohnson_transform)
def _yeojohnson(x: Any, lmbda: Any, xp: Any = None) -> Any:
    return boxed(np.where(x >= 0, sp.boxcox1p(x, lmbda), -sp.boxcox1p(-x, 2 - lmbda)))


def _power_likelihood(transform: Any, log_size: Any, lmb: Any, data: Any, **options: Any) -> Any:
    """The log likelihood of a power transform, near the powers at which that turns into a logarithm."""
    if not is_differentiated(lmb) or not ever(abs(abs(lmb - 1) - 1) < _NEAR):
        return NotImplemented
    if options.pop("nan_policy", "propagate") != "propagate":
        raise refusals.no_rule(f"A power transform's likelihood with a nan_policy, within {_NEAR} of a power of 0 or 2")
    data, options = as_array(data), {"axis": 0} | options
    variance = transform(data, lmb).var(**options)
    return (lmb - 1) * log_size(data).sum(**options) - np.size(data, options["axis"]) / 2 * np.log(variance)


TABLE.functions[stats.boxcox_llf] = partial(_power_likelihood, sp.boxcox, np.log)
TABLE.functions[stats.yeojohnson_llf] = partial(_power_likelihood, _yeojohnson, partial(_yeojohnson, lmbda=0.0))
