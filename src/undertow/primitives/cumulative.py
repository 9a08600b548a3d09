"""The densities, distribution functions and quantiles that `scipy.stats` takes from compiled code.

Most are ufuncs that are private to SciPy. Each is entered only if this version of SciPy has it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from scipy.special import _ufuncs

from undertow.ir import Primitive, Var
from undertow.primitives import elementwise as e
from undertow.primitives.hypergeometric import hyp0f1_growth, hyp1f1, hyperu
from undertow.primitives.incomplete import beta
from undertow.primitives.special import SPECIAL, Special, declare, log_ndtr, ndtr, normal_density, psi

# A partial derivative, as a function of the operands. None for an operand that has no rule.
Slope: TypeAlias = Callable[..., Var] | None


def _offer(name: str, build: Callable[..., Var], constants: tuple[int, ...] = ()) -> None:
    if hasattr(_ufuncs, name):
        SPECIAL[getattr(_ufuncs, name)] = Special(build, constants, widened=True)


def _function(name: str, *slopes: Slope) -> Primitive:
    """Declare a ufunc from its partial derivatives `(result, *operands)`."""
    rules = (slope and e.slope(slope) for slope in slopes)
    primitive = declare(name.lstrip("_"), lambda *operands: getattr(_ufuncs, name)(*operands), *rules)
    _offer(name, primitive, tuple(position for position, slope in enumerate(slopes) if slope is None))
    return primitive


def _distribution(density: Callable[..., Var], *slopes: Slope, **names: str) -> None:
    """Declare some of `cdf`, `sf`, `ppf` and `isf` from the density, and the slopes of `cdf` in the parameters."""

    def of_tail(slope: Callable[..., Var], sign: int, _: Var, *operands: Var) -> Var:
        return slope(*operands) * sign

    def by_probability(sign: int, x: Var, _: Var, *parameters: Var) -> Var:
        return sign / density(x, *parameters)

    def of_quantile(slope: Callable[..., Var], x: Var, _: Var, *parameters: Var) -> Var:
        return -slope(x, *parameters) / density(x, *parameters)

    for kind, name in names.items():
        sign = 1 if kind in ("cdf", "ppf") else -1
        if kind in ("cdf", "sf"):
            _function(name, *(slope and partial(of_tail, slope, sign) for slope in (density, *slopes)))
        else:
            _function(name, partial(by_probability, sign), *(slope and partial(of_quantile, slope) for slope in slopes))


def _ncx2_by_point(out: Var, x: Var, df: Var, nc: Var) -> Var:
    return (out * ((df - 2) / x - 1) + nc / x * ncx2_density(x, df + 2, nc)) * 0.5


ncx2_density: Primitive = _function(
    "_ncx2_pdf",
    _ncx2_by_point,
    lambda out, x, df, nc: out * (e.log(x * 0.5) - psi(df * 0.5) + hyp0f1_growth(df * 0.5, nc * x * 0.25)) * 0.5,
    lambda out, x, df, nc: (ncx2_density(x, df + 2, nc) - out) * 0.5,
)
_distribution(
    ncx2_density,
    None,
    lambda x, df, nc: -ncx2_density(x, df + 2, nc),
    cdf="chndtr",
    sf="_ncx2_sf",
    ppf="chndtrix",
    isf="_ncx2_isf",
)


def _skew_density(x: Var, loc: Var, scale: Var, a: Var) -> Var:
    z = (x - loc) / scale
    return normal_density(z) * ndtr(a * z) * 2 / scale


def _skew_by_shape(x: Var, loc: Var, scale: Var, a: Var) -> Var:
    spread = e.square(a) + 1
    return e.exp(e.square((x - loc) / scale) * spread * -0.5) / (spread * -math.pi)


def _inverse_gaussian_density(x: Var, mean: Var, scale: Var) -> Var:
    root = e.sqrt(scale / x)
    return normal_density(root * (x / mean - 1)) * root / x


def _inverse_gaussian_by_mean(x: Var, mean: Var, scale: Var) -> Var:
    return e.exp(scale * 2 / mean + log_ndtr(-e.sqrt(scale / x) * (x / mean + 1))) * scale * -2 / e.square(mean)


_distribution(_skew_density, None, None, _skew_by_shape, cdf="_skewnorm_cdf", ppf="_skewnorm_ppf", isf="_skewnorm_isf")
_distribution(_inverse_gaussian_density, _inverse_gaussian_by_mean, None, ppf="_invgauss_ppf", isf="_invgauss_isf")
_distribution(lambda x: e.square(e.cos(x * 0.5)) / math.pi, cdf="_cosine_cdf", ppf="_cosine_invcdf")


def _tukey_by_point(p: Var, _: Any, shape: Var) -> Var:
    return e.where((p > 0) & (p < 1), 1 / (e.power(p, shape - 1) + e.power(1 - p, shape - 1)), 0)


def _tukey_by_shape(p: Var, x: Var, shape: Var) -> Var:
    def of_boxcox(log: Var) -> Var:
        return e.square(log) * hyp1f1(2, 3, shape * log, orders=(0, 0, 0)) * 0.5

    return e.where((p > 0) & (p < 1), (of_boxcox(e.log1p(-p)) - of_boxcox(e.log(p))) * _tukey_by_point(p, x, shape), 0)


_function("tklmbda", _tukey_by_point, _tukey_by_shape)
_function("_log1mexp", lambda _, x: -1 / e.expm1(-x))
_function("_scaled_exp1", lambda _, x: hyperu(2, 1, x))
_offer("_beta_ppf", lambda q, a, b: beta.inverse(False)(a, b, q))
_offer("_nbinom_mean", lambda n, p: n * (1 - p) / p)
_offer("_nbinom_variance", lambda n, p: n * (1 - p) / e.square(p))
_offer("_nbinom_skewness", lambda n, p: (2 - p) / e.sqrt(n * (1 - p)))
_offer("_nbinom_kurtosis_excess", lambda n, p: (e.square(p) / (1 - p) + 6) / n)
