"""Enters SciPy's ufuncs in the dispatch table. Those that lose no accuracy by it are composed, so that they compile."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.arrays.array import operand, wrap
from undertow.arrays.dispatch import TABLE
from undertow.ir import DType, Var
from undertow.primitives import bessel, cumulative, elliptic, hypergeometric, incomplete, orthogonal  # noqa: F401
from undertow.primitives import elementwise as e
from undertow.primitives.special import SPECIAL, Special, wofz
from undertow.primitives.views import full
from undertow.recording.order_rules import as_ufunc, order_rule
from undertow.recording.recorder import live_levels, record
from undertow.runtime.values import Value

_SERIES_TERMS = 18  # of exprel, below 1/2
_ODD_TERMS = 8  # of arctanh, below 1/15


def _composed(ufunc: np.ufunc) -> Callable[[Callable[..., Var]], Callable[..., Var]]:
    return lambda build: SPECIAL.setdefault(ufunc, Special(build)).build


def _decay(x: Var) -> Var:
    """`exp(-abs(x))`, with the slope of the right side at 0."""
    return e.exp(e.where(x < 0, x, -x))


@_composed(sp.expit)
def _expit(x: Var) -> Var:
    decay = _decay(x)
    return e.where(x < 0, decay, 1) / (decay + 1)


@_composed(sp.log_expit)
def _log_expit(x: Var) -> Var:
    return e.where(x < 0, x, -0.0) - e.log1p(_decay(x))


@_composed(sp.logit)
def _logit(p: Var) -> Var:
    return e.where((p > 0.3) & (p < 0.7), e.arctanh(p * 2 - 1) * 2, e.log(p) - e.log1p(-p))


def _nan_with(x: Var, y: Var, result: Var) -> Var:
    """`result`, but NaN where an operand is, which a product with 0 would have hidden."""
    return e.where(e.isnan(x) | e.isnan(y), x * y, result)


@_composed(sp.xlogy)
def _xlogy(x: Var, y: Var) -> Var:
    return _nan_with(x, y, e.scale(x, e.log(y)))


@_composed(sp.xlog1py)
def _xlog1py(x: Var, y: Var) -> Var:
    return _nan_with(x, y, e.scale(x, e.log1p(y)))


@_composed(sp.entr)
def _entr(x: Var) -> Var:
    return e.where(x < 0, -math.inf, -_xlogy(x, x))


@_composed(sp.rel_entr)
def _rel_entr(x: Var, y: Var) -> Var:
    close = (x > y * 0.5) & (x < y * 2)
    value = e.scale(x, e.where(close, e.log1p((x - y) / y), e.log(x) - e.log(y)))
    return _nan_with(x, y, e.where((x < 0) | (y < 0), math.inf, value))


@_composed(sp.kl_div)
def _kl_div(x: Var, y: Var) -> Var:
    return _rel_entr(x, y) + (y - x)


def _expm1_over(rate: Var, time: Var) -> Var:
    """`expm1(rate * time) / rate`, which is smooth through a rate of 0."""
    x = e.scale(rate, time)
    series = x / _SERIES_TERMS + 1
    for k in range(_SERIES_TERMS - 1, 1, -1):
        series = series * x / k + 1
    return _nan_with(rate, time, e.where(e.absolute(x) < 0.5, series * time, e.expm1(x) / rate))


def log1p_over(rate: Var, x: Var) -> Var:
    """`log1p(rate * x) / rate`, the inverse of `_expm1_over`."""
    u = e.scale(rate, x)
    # log1p(u) is 2 * arctanh(u / (2 + u)), whose series is the shorter.
    squared = e.square(u / (u + 2))
    series = squared / (2 * _ODD_TERMS - 1)
    for k in range(_ODD_TERMS - 2, 0, -1):
        series = (series + 1 / (2 * k + 1)) * squared
    return _nan_with(rate, x, e.where(e.absolute(u) < 0.125, (series + 1) * x / (u * 0.5 + 1), e.log1p(u) / rate))


@_composed(sp.exprel)
def _exprel(x: Var) -> Var:
    large = e.exp(x - 16) / x * math.exp(16)  # exp(x) overflows before the quotient does
    return e.where(x > 80, e.where(e.isinf(x), x, large), _expm1_over(x, full((), 1, x.dtype)))


@_composed(sp.huber)
def _huber(delta: Var, r: Var) -> Var:
    value = e.where(e.absolute(r) <= delta, e.square(r) * 0.5, delta * (e.absolute(r) - delta * 0.5))
    return e.where(delta < 0, math.inf, value)


@_composed(sp.pseudo_huber)
def _pseudo_huber(delta: Var, r: Var) -> Var:
    value = delta * r * (r / (e.hypot(delta, r) + delta))
    return e.where(delta < 0, math.inf, e.where(e.equal(delta, 0), delta * e.absolute(r), value))


def _voigt(x: Var, sigma: Var, gamma: Var) -> Var:
    width, squared = sigma * math.sqrt(2), e.square(x) + e.square(gamma)
    profile = e.real(wofz(e.make_complex(x / width, gamma / width))) / (width * math.sqrt(math.pi))
    # As the Gaussian narrows, the terms of the slope in its width cancel. Then it only blurs the Lorentzian a little.
    blur = e.square(sigma) / squared
    narrow = gamma / (squared * math.pi) * (blur * (e.square(x) * 4 / squared - 1) + 1)
    return e.where(e.equal(sigma, 0) & e.equal(squared, 0), math.inf, e.where(blur < 1e-8, narrow, profile))


SPECIAL[sp.voigt_profile] = Special(_voigt, widened=True)
SPECIAL[sp.inv_boxcox] = Special(lambda y, power: e.exp(log1p_over(power, y)))
SPECIAL[sp.inv_boxcox1p] = Special(lambda y, power: e.expm1(log1p_over(power, y)))
SPECIAL[sp.cbrt] = Special(e.cbrt)
SPECIAL[sp.exp2] = Special(e.exp2)
SPECIAL[sp.boxcox] = Special(lambda x, power: _expm1_over(power, e.log(x)))
SPECIAL[sp.boxcox1p] = Special(lambda x, power: _expm1_over(power, e.log1p(x)))
SPECIAL[sp.log1p] = Special(e.log1p)
SPECIAL[sp.expm1] = Special(e.expm1)


@cache
def _result_dtype(ufunc: np.ufunc, *kinds: Any) -> DType:
    """Asks the ufunc itself, given the dtypes of arrays and the classes of numbers."""
    result = ufunc(*(np.empty(0, kind) if isinstance(kind, np.dtype) else kind(1) for kind in kinds))
    return (result[0] if ufunc.nout > 1 else result).dtype


@order_rule(as_ufunc)
def _special(special: Special, dtype: DType, *operands: Var) -> Any:
    working = np.promote_types(dtype, float) if special.widened else dtype
    result = special.build(*(e.cast(e.cast(x, dtype), working) for x in operands))
    return e.cast(result, dtype) if isinstance(result, Var) else tuple(e.cast(part, dtype) for part in result)


def call_special(ufunc: Any, *inputs: Any, **keywords: Any) -> Any:
    operands, special = list(map(operand, inputs)), SPECIAL[ufunc]
    kinds: list[Any] = [x.signature.dtype if type(x) is Value else type(x) for x in operands]
    dtype = _result_dtype(ufunc, *kinds)
    constants = range(ufunc.nin - 1) if dtype.kind == "c" else special.constants
    lacks_rule = any(type(operands[position]) is Value and live_levels(operands[position]) for position in constants)
    if keywords or lacks_rule or (dtype.kind == "c" and not special.holomorphic):
        return TABLE.without_rule(ufunc, inputs, keywords)
    result = record((_special, special, dtype), *operands)
    return wrap(result) if ufunc.nout == 1 else tuple(map(wrap, result))


TABLE.functions.update({ufunc: partial(call_special, ufunc) for ufunc in SPECIAL})
