"""Special functions that SciPy evaluates. Importing this module imports SciPy.

All operands of a function have one dtype, its order included. An order has no rule, and whoever records a function has
checked that its order is a constant.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special as sp

from undertow.ir import Operand, Primitive, Var
from undertow.primitives import elementwise as e


class Special(NamedTuple):
    """
    Attributes:
        build: The function on graph variables.
        orders: How many leading operands must be constants.
        holomorphic: The rules hold for complex operands too.
    """

    build: Callable[..., Var]
    orders: int = 0
    holomorphic: bool = False


# By SciPy's ufunc.
SPECIAL: dict[np.ufunc, Special] = {}

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
# From here on, this many terms of the continued fraction for the normal tail are exact in float64.
_FAR, _TERMS = 20, 8


def declare(name: str, function: Callable[..., Any], *rules: Any) -> Primitive:
    def reference(*operands: Any, **params: Any) -> Any:
        return np.asarray(function(*operands, **params), operands[-1].dtype)

    return e.elementwise(name, reference, lambda *dtypes, **_: dtypes[-1], *rules, cost=4 * e.SLOW)


def _function(ufunc: Any, *derivatives: Callable[..., Operand], holomorphic: bool = False) -> Primitive:
    """Declare a ufunc from the partial derivatives `(result, *operands)` in its last operands."""
    orders = ufunc.nin - len(derivatives) if derivatives else 0
    function = (lambda order, x: ufunc(order.real, x)) if orders else ufunc
    primitive = declare(ufunc.__name__, function, *[None] * orders, *map(e.slope, derivatives))
    SPECIAL[ufunc] = Special(primitive, orders, holomorphic)
    return primitive


def _hazard_excess(t: Var) -> Var:
    """The standard normal's density over its tail beyond `t`, less `t`, for `t` of at least `_FAR`."""
    excess = _TERMS / t
    for k in range(_TERMS - 1, 0, -1):
        excess = k / (t + excess)
    return excess


def _normal_density(x: Var, log_divisor: Operand = 0) -> Var:
    return e.exp(e.square(x) * -0.5 - log_divisor) * (1 / (_ROOT_2 * _ROOT_PI))


def _log_ndtr_slope(out: Var, x: Var) -> Var:
    return e.where(x < -_FAR, _hazard_excess(-x) - x, _normal_density(x, out))


def _erfcx_slope(out: Var, x: Var) -> Var:
    t = x * _ROOT_2
    return e.where(t > _FAR, _hazard_excess(t) * out * -_ROOT_2, x * out * 2 - 2 / _ROOT_PI)


erf = _function(sp.erf, lambda _, x: e.exp(-e.square(x)) * (2 / _ROOT_PI), holomorphic=True)
erfc = _function(sp.erfc, lambda _, x: e.exp(-e.square(x)) * (-2 / _ROOT_PI), holomorphic=True)
erfi = _function(sp.erfi, lambda _, x: e.exp(e.square(x)) * (2 / _ROOT_PI), holomorphic=True)
erfcx = _function(sp.erfcx, _erfcx_slope)
erfinv = _function(sp.erfinv, lambda out, _: e.exp(e.square(out)) * (_ROOT_PI / 2))
erfcinv = _function(sp.erfcinv, lambda out, _: e.exp(e.square(out)) * (-_ROOT_PI / 2))
dawsn = _function(sp.dawsn, lambda out, x: 1 - x * out * 2, holomorphic=True)
wofz = _function(sp.wofz, lambda out, z: 2j / _ROOT_PI - z * out * 2, holomorphic=True)
ndtr = _function(sp.ndtr, lambda _, x: _normal_density(x), holomorphic=True)
log_ndtr = _function(sp.log_ndtr, _log_ndtr_slope)
ndtri = _function(sp.ndtri, lambda out, _: 1 / _normal_density(out))
ndtri_exp = _function(sp.ndtri_exp, lambda out, y: 1 / _log_ndtr_slope(y, out))
exp1 = _function(sp.exp1, lambda _, x: -e.exp(-x) / x, holomorphic=True)
expi = _function(sp.expi, lambda _, x: e.exp(x) / x, holomorphic=True)


def _rgamma_slope(out: Var, x: Var) -> Var:
    # The reflection formula has no poles to cancel at the zeros of the function.
    angle = x * math.pi
    reflected = gamma(1 - x) * (e.cos(angle) - e.sin(angle) * psi(1 - x) / math.pi)
    return e.where(x < 0.5, reflected, -(out * psi(x)))


def _polygamma(n: Any, x: Any) -> Any:
    return sp.polygamma(n, x) if np.any(n == 0) else (-1.0) ** (n + 1) * sp.gamma(n + 1.0) * sp.zeta(n + 1, x)


polygamma: Primitive = declare("polygamma", _polygamma, None, e.slope(lambda _, n, x: polygamma(n + 1, x)))
hurwitz_zeta: Primitive = declare("hurwitz_zeta", sp.zeta, None, e.slope(lambda _, s, q: -s * hurwitz_zeta(s + 1, q)))
psi: Primitive = _function(sp.psi, lambda _, x: polygamma(1, x))
gamma: Primitive = _function(sp.gamma, lambda out, x: out * psi(x))
gammaln = _function(sp.gammaln, lambda _, x: psi(x))
loggamma = _function(sp.loggamma, lambda _, x: psi(x))
rgamma = _function(sp.rgamma, _rgamma_slope)
gammasgn = _function(sp.gammasgn)
betaln = _function(sp.betaln, lambda _, a, b: psi(a) - psi(a + b), lambda _, a, b: psi(b) - psi(a + b))
beta = _function(sp.beta, lambda out, a, b: out * (psi(a) - psi(a + b)), lambda out, a, b: out * (psi(b) - psi(a + b)))

jv: Primitive = _function(sp.jv, lambda _, v, x: (jv(v - 1, x) - jv(v + 1, x)) * 0.5, holomorphic=True)
yv: Primitive = _function(sp.yv, lambda _, v, x: (yv(v - 1, x) - yv(v + 1, x)) * 0.5, holomorphic=True)
iv: Primitive = _function(sp.iv, lambda _, v, x: (iv(v - 1, x) + iv(v + 1, x)) * 0.5, holomorphic=True)
kv: Primitive = _function(sp.kv, lambda _, v, x: (kv(v - 1, x) + kv(v + 1, x)) * -0.5, holomorphic=True)
ive: Primitive = _function(sp.ive, lambda out, v, x: (ive(v - 1, x) + ive(v + 1, x)) * 0.5 - e.sign(x) * out)
kve: Primitive = _function(sp.kve, lambda out, v, x: out - (kve(v - 1, x) + kve(v + 1, x)) * 0.5)
j1 = _function(sp.j1, lambda _, x: (j0(x) - jv(2, x)) * 0.5)
y1 = _function(sp.y1, lambda _, x: (y0(x) - yv(2, x)) * 0.5)
i1 = _function(sp.i1, lambda _, x: (i0(x) + iv(2, x)) * 0.5)
k1 = _function(sp.k1, lambda out, x: -k0(x) - out / x)
i1e = _function(sp.i1e, lambda out, x: (i0e(x) + ive(2, x)) * 0.5 - e.sign(x) * out)
k1e = _function(sp.k1e, lambda out, x: out - k0e(x) - out / x)
j0: Primitive = _function(sp.j0, lambda _, x: -j1(x))
y0: Primitive = _function(sp.y0, lambda _, x: -y1(x))
i0: Primitive = _function(sp.i0, lambda _, x: i1(x))
k0: Primitive = _function(sp.k0, lambda _, x: -k1(x))
i0e: Primitive = _function(sp.i0e, lambda out, x: i1e(x) - e.sign(x) * out)
k0e: Primitive = _function(sp.k0e, lambda out, x: out - k1e(x))
SPECIAL[sp.yn] = Special(lambda n, x: yv(e.trunc(n), x), orders=1)
SPECIAL[sp.kn] = Special(lambda n, x: kv(e.trunc(n), x), orders=1)
