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
        widened: It is computed in double precision whatever its operands, since the terms of its rules may cancel.
    """

    build: Callable[..., Var]
    orders: int = 0
    holomorphic: bool = False
    widened: bool = False


# By SciPy's ufunc.
SPECIAL: dict[np.ufunc, Special] = {}

# Those that back ends have code for.
_NATIVE = sp.erf, sp.erfc, sp.erfcx, sp.ndtr, sp.log_ndtr, sp.gammaln, sp.psi

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)
_GAUSS = np.polynomial.legendre.leggauss(3)
_TERMS = 8  # of a continued fraction


def declare(name: str, function: Callable[..., Any], *rules: Any) -> Primitive:
    def reference(*operands: Any, **params: Any) -> Any:
        return np.asarray(function(*operands, **params), operands[-1].dtype)

    return e.elementwise(name, reference, lambda *dtypes, **_: dtypes[-1], *rules, cost=4 * e.SLOW)


def _function(ufunc: Any, *derivatives: Callable[..., Operand], holomorphic: bool = False) -> Primitive:
    """Declare a ufunc from the partial derivatives `(result, *operands)` in its last operands."""
    orders = ufunc.nin - len(derivatives) if derivatives else 0
    function = (lambda order, x: ufunc(order.real, x)) if orders else ufunc
    primitive = declare(ufunc.__name__, function, *[None] * orders, *map(e.slope, derivatives))
    SPECIAL[ufunc] = Special(primitive, orders, holomorphic, widened=ufunc not in _NATIVE)
    return primitive


def _far(x: Var) -> int:
    """From here on, `_excess` is exact to rounding."""
    return 4 if x.dtype == np.float32 else 14


def _excess(x: Var, sign: int = 1) -> Var:
    """`1 / (sqrt(pi) * erfcx(x)) - x`, by its continued fraction. With a sign of -1, the same for `wofz` and `dawsn`.

    Far out, the differential equations of these functions give their slopes as differences of nearly equal terms.
    """
    excess = (_TERMS / 2) / x
    for k in range(_TERMS - 1, 0, -1):
        excess = (k / 2) / (x + excess if sign > 0 else x - excess)
    return excess


def _normal_density(x: Var, log_divisor: Operand = 0) -> Var:
    return e.exp(e.square(x) * -0.5 - log_divisor) * (1 / (_ROOT_2 * _ROOT_PI))


def _log_ndtr_slope(out: Var, x: Var) -> Var:
    return e.where(x < 0, (_ROOT_2 / _ROOT_PI) / erfcx(x * (-1 / _ROOT_2)), _normal_density(x, out))


def _erfcx_slope(out: Var, x: Var) -> Var:
    return e.where(x > _far(x), _excess(x) * out * -2, x * out * 2 - 2 / _ROOT_PI)


def _dawsn_slope(out: Var, x: Var) -> Var:
    return e.where(e.real(e.square(x)) > _far(x) ** 2, _excess(x, -1) * out * -2, 1 - x * out * 2)


def _wofz_slope(out: Var, z: Var) -> Var:
    is_far = e.where(e.imag(z) >= 0, e.square(e.absolute(z)), e.real(e.square(z))) > _far(z) ** 2
    return e.where(is_far, _excess(z, -1) * out * -2, 2j / _ROOT_PI - z * out * 2)


erf = _function(sp.erf, lambda _, x: e.exp(-e.square(x)) * (2 / _ROOT_PI), holomorphic=True)
erfc = _function(sp.erfc, lambda _, x: e.exp(-e.square(x)) * (-2 / _ROOT_PI), holomorphic=True)
erfi = _function(sp.erfi, lambda _, x: e.exp(e.square(x)) * (2 / _ROOT_PI), holomorphic=True)
erfcx: Primitive = _function(sp.erfcx, _erfcx_slope)
erfinv = _function(sp.erfinv, lambda out, _: e.exp(e.square(out)) * (_ROOT_PI / 2))
erfcinv = _function(sp.erfcinv, lambda out, _: e.exp(e.square(out)) * (-_ROOT_PI / 2))
dawsn = _function(sp.dawsn, _dawsn_slope, holomorphic=True)
wofz = _function(sp.wofz, _wofz_slope, holomorphic=True)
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
    if np.all(n == 0):
        return sp.psi(x + n)
    return sp.polygamma(n, x) if np.any(n == 0) else (-1.0) ** (n + 1) * sp.gamma(n + 1.0) * sp.zeta(n + 1, x)


def _polygamma_rise(n: Any, x: Any, step: Any) -> Any:
    n, x, step = np.broadcast_arrays(n, x, step)
    to_pole = np.where(x > 0, x, abs(x - np.rint(x)))
    rise, is_short = np.array(_polygamma(n, x + step) - _polygamma(n, x)), abs(step) < to_pole / 128
    n, x, step = n[is_short], x[is_short], step[is_short]
    points, weights = _GAUSS
    rise[is_short] = step * (weights @ _polygamma(n + 1, x + step * (points[:, None] + 1) / 2)) / 2
    return rise


def _beta_slope(out: Var, a: Var, b: Var) -> Var:
    # Where a + b is a pole of gamma the function is 0. The reflection formula has no pole to cancel there.
    total = a + b
    whole = e.rint(total)
    angle, sign = (total - whole) * math.pi, gammasgn(a) * gammasgn(b) * e.cos(whole * math.pi)
    size = e.exp(gammaln(a) + gammaln(b) + gammaln(1 - total))
    reflected = sign * size * (e.cos(angle) + e.sin(angle) * (psi(a) - psi(1 - total)) / math.pi)
    is_near_pole = (whole <= 0) & ((a < 0) | (b < 0)) & (e.absolute(angle) < e.minimum(e.absolute(b), 0.5))
    return e.where(is_near_pole, reflected, -(out * polygamma_rise(0, a, b)))


polygamma: Primitive = declare("polygamma", _polygamma, None, e.slope(lambda _, n, x: polygamma(n + 1, x)))
# polygamma(n, x + step) - polygamma(n, x). Over a short step the two would cancel, so the slope is integrated.
polygamma_rise: Primitive = declare(
    "polygamma_rise",
    _polygamma_rise,
    None,
    e.slope(lambda _, n, x, step: polygamma_rise(n + 1, x, step)),
    e.slope(lambda _, n, x, step: polygamma(n + 1, x + step)),
)
hurwitz_zeta: Primitive = declare("hurwitz_zeta", sp.zeta, None, e.slope(lambda _, s, q: -s * hurwitz_zeta(s + 1, q)))
psi: Primitive = _function(sp.psi, lambda _, x: polygamma(1, x))
gamma: Primitive = _function(sp.gamma, lambda out, x: out * psi(x))
gammaln: Primitive = _function(sp.gammaln, lambda _, x: psi(x))
loggamma = _function(sp.loggamma, lambda _, x: psi(x))
rgamma = _function(sp.rgamma, _rgamma_slope)
gammasgn: Primitive = _function(sp.gammasgn)
betaln = _function(sp.betaln, lambda _, a, b: -polygamma_rise(0, a, b), lambda _, a, b: -polygamma_rise(0, b, a))
beta = _function(sp.beta, _beta_slope, lambda out, a, b: _beta_slope(out, b, a))


def _wrightomega_slope(out: Var, _: Var) -> Var:
    # For a large result, the derivative of the plain quotient is a difference of nearly equal terms.
    return e.where(e.absolute(out) > 1, 1 / (1 + 1 / out), out / (1 + out))


wrightomega = _function(sp.wrightomega, _wrightomega_slope, holomorphic=True)
# The operands are the branch, the tolerance and the point. Unlike out / (z * (1 + out)), this slope holds at 0.
lambertw = declare(
    "lambertw",
    lambda k, tol, z: sp.lambertw(z, k.real, tol.real),
    None,
    None,
    e.slope(lambda out, *_: e.exp(-out) / (1 + out)),
)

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


_sindg: Primitive = _function(sp.sindg, lambda _, x: _cosdg(x) * (math.pi / 180))
_cosdg: Primitive = _function(sp.cosdg, lambda _, x: _sindg(x) * (-math.pi / 180))
