"""Special functions that SciPy evaluates. Importing this module imports SciPy.

This file has what all the families share, and the error and gamma functions. All operands of a function have one dtype,
its order included. Where an operand has no rule, whoever records the function has checked that it is a constant.

A slope is written in a form that holds wherever the function is smooth. The textbook's often divides 0 by 0 at 0 or 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special as sp

from undertow.ir import Operand, Primitive, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.library import broadcasting
from undertow.primitives.rules import broadcast_shapes


class Special(NamedTuple):
    """
    Attributes:
        build: The function on graph variables. It gives a tuple if the ufunc does.
        constants: The positions of the operands that have no rule.
        holomorphic: The rule of the last operand holds in a complex call too.
        widened: It is computed in double precision whatever its operands, since the terms of its rules may cancel.
    """

    build: Callable[..., Any]
    constants: tuple[int, ...] = ()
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


def from_slopes(ufunc: Any, *derivatives: Callable[..., Operand], holomorphic: bool = False) -> Primitive:
    """Declare a ufunc from the partial derivatives `(result, *operands)` in its last operands."""
    count = ufunc.nin - len(derivatives) if derivatives else 0
    function = with_real_parameters(ufunc) if holomorphic else ufunc
    primitive = declare(ufunc.__name__, function, *[None] * count, *map(e.slope, derivatives))
    SPECIAL[ufunc] = Special(primitive, tuple(range(count)), holomorphic, widened=ufunc not in _NATIVE)
    return primitive


def with_real_parameters(function: Callable[..., Any]) -> Callable[..., Any]:
    """In a complex call, SciPy takes only the last operand as complex."""
    return lambda *operands: function(*(x.real for x in operands[:-1]), operands[-1])


def jointly(ufunc: Any, slopes: Callable[..., Sequence[Operand]], holomorphic: bool = False) -> Primitive:
    """Declare a ufunc with several results, which SciPy computes together.

    Args:
        slopes: `(position, results, *operands)` to the partial derivative of each result in one operand.
    """

    def infer(*types: Type) -> list[Type]:
        return [Type(broadcast_shapes(ufunc.__name__, *(t.shape for t in types)), types[-1].dtype)] * ufunc.nout

    def rule(position: int, cotangents: Sequence[Var | None], *values: Any) -> Var:
        terms = [e.scale(g, slope) for g, slope in zip(cotangents, slopes(position, *values)) if g is not None]
        return sum(terms[1:], terms[0])

    primitive = broadcasting(ufunc.__name__, lambda *xs: tuple(map(np.asarray, ufunc(*xs))), infer, rule)
    SPECIAL[ufunc] = Special(primitive.apply, holomorphic=holomorphic, widened=True)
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


def normal_density(x: Var, log_divisor: Operand = 0) -> Var:
    return e.exp(e.square(x) * -0.5 - log_divisor) * (1 / (_ROOT_2 * _ROOT_PI))


def _log_ndtr_slope(out: Var, x: Var) -> Var:
    return e.where(x < 0, (_ROOT_2 / _ROOT_PI) / erfcx(x * (-1 / _ROOT_2)), normal_density(x, out))


def _erfcx_slope(out: Var, x: Var) -> Var:
    return e.where(x > _far(x), _excess(x) * out * -2, x * out * 2 - 2 / _ROOT_PI)


def _dawsn_slope(out: Var, x: Var) -> Var:
    return e.where(e.real(e.square(x)) > _far(x) ** 2, _excess(x, -1) * out * -2, 1 - x * out * 2)


def _wofz_slope(out: Var, z: Var) -> Var:
    is_far = e.where(e.imag(z) >= 0, e.square(e.absolute(z)), e.real(e.square(z))) > _far(z) ** 2
    return e.where(is_far, _excess(z, -1) * out * -2, 2j / _ROOT_PI - z * out * 2)


erf = from_slopes(sp.erf, lambda _, x: e.exp(-e.square(x)) * (2 / _ROOT_PI), holomorphic=True)
erfc = from_slopes(sp.erfc, lambda _, x: e.exp(-e.square(x)) * (-2 / _ROOT_PI), holomorphic=True)
erfi = from_slopes(sp.erfi, lambda _, x: e.exp(e.square(x)) * (2 / _ROOT_PI), holomorphic=True)
erfcx: Primitive = from_slopes(sp.erfcx, _erfcx_slope)
erfinv = from_slopes(sp.erfinv, lambda out, _: e.exp(e.square(out)) * (_ROOT_PI / 2))
erfcinv = from_slopes(sp.erfcinv, lambda out, _: e.exp(e.square(out)) * (-_ROOT_PI / 2))
dawsn = from_slopes(sp.dawsn, _dawsn_slope, holomorphic=True)
wofz = from_slopes(sp.wofz, _wofz_slope, holomorphic=True)
ndtr = from_slopes(sp.ndtr, lambda _, x: normal_density(x), holomorphic=True)
log_ndtr = from_slopes(sp.log_ndtr, _log_ndtr_slope)
ndtri = from_slopes(sp.ndtri, lambda out, _: 1 / normal_density(out))
ndtri_exp = from_slopes(sp.ndtri_exp, lambda out, y: 1 / _log_ndtr_slope(y, out))
exp1 = from_slopes(sp.exp1, lambda _, x: -e.exp(-x) / x, holomorphic=True)
expi = from_slopes(sp.expi, lambda _, x: e.exp(x) / x, holomorphic=True)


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
psi: Primitive = from_slopes(sp.psi, lambda _, x: polygamma(1, x))
gamma: Primitive = from_slopes(sp.gamma, lambda out, x: out * psi(x))
gammaln: Primitive = from_slopes(sp.gammaln, lambda _, x: psi(x))
loggamma = from_slopes(sp.loggamma, lambda _, x: psi(x))
rgamma = from_slopes(sp.rgamma, _rgamma_slope)
gammasgn: Primitive = from_slopes(sp.gammasgn)
betaln = from_slopes(sp.betaln, lambda _, a, b: -polygamma_rise(0, a, b), lambda _, a, b: -polygamma_rise(0, b, a))
beta = from_slopes(sp.beta, _beta_slope, lambda out, a, b: _beta_slope(out, b, a))


def _poch_slope(out: Var, a: Var, n: Var) -> Var:
    # The function is 0 at the poles of gamma(a), unless a + n is one too. Then its factors are reversed and negated.
    top = a + n
    over_pole = gamma(top) * _rgamma_slope(rgamma(a), a) + out * psi(top)
    is_reversed = (top <= 0) & (a < 0.5) & e.equal(n, e.rint(n))
    plain = e.where(is_reversed, -polygamma_rise(0, 1 - top, n), polygamma_rise(0, a, n)) * out
    return e.where((a < 0.5) & (top > 0) & (top < 170), over_pole, plain)


def _binom_slope(out: Var, n: Var, k: Var) -> Var:
    low = n - k + 1
    return e.where(low < 0.5, _poch_slope(poch(low, k), low, k) * rgamma(k + 1), out * polygamma_rise(0, low, k))


def _binom_slope_in_k(out: Var, n: Var, k: Var) -> Var:
    low, high = n - k + 1, k + 1
    first, second = rgamma(low), rgamma(high)
    over_poles = gamma(n + 1) * (first * _rgamma_slope(second, high) - second * _rgamma_slope(first, low))
    return e.where((low < 0.5) | (high < 0.5), over_poles, out * (psi(low) - psi(high)))


poch = from_slopes(sp.poch, _poch_slope, lambda out, a, n: out * psi(a + n))
binom = from_slopes(sp.binom, _binom_slope, _binom_slope_in_k)
cosm1 = from_slopes(sp.cosm1, lambda _, x: -e.sin(x))
_sindg: Primitive = from_slopes(sp.sindg, lambda _, x: _cosdg(x) * (math.pi / 180))
_cosdg: Primitive = from_slopes(sp.cosdg, lambda _, x: _sindg(x) * (-math.pi / 180))
powm1 = from_slopes(
    sp.powm1,
    lambda _, x, y: e.where(e.equal(y, 0), y / e.where(e.equal(x, 0), 1, x), y * e.power(x, y - 1)),
    lambda _, x, y: e.power(x, y) * e.log(e.where(e.equal(x, 0), 1, x)),
)
expn: Primitive = from_slopes(sp.expn, lambda _, n, x: -e.where(n < 1, e.exp(-x) * (x + 1) / (x * x), expn(n - 1, x)))
owens_t = from_slopes(
    sp.owens_t,
    lambda _, h, a: normal_density(h) * erf(a * h / _ROOT_2) * -0.5,
    lambda _, h, a: e.exp(e.square(h) * (e.square(a) + 1) * -0.5) / (e.square(a) + 1) / (2 * math.pi),
)
fresnel = jointly(sp.fresnel, lambda _, __, x: [f(e.square(x) * (math.pi / 2)) for f in (e.sin, e.cos)], True)


def _wrightomega_slope(out: Var, _: Var) -> Var:
    # For a large result, the derivative of the plain quotient is a difference of nearly equal terms.
    return e.where(e.absolute(out) > 1, 1 / (1 + 1 / out), out / (1 + out))


wrightomega = from_slopes(sp.wrightomega, _wrightomega_slope, holomorphic=True)
# The operands are the branch, the tolerance and the point. Unlike out / (z * (1 + out)), this slope holds at 0.
lambertw = declare(
    "lambertw",
    lambda k, tol, z: sp.lambertw(z, k.real, tol.real),
    None,
    None,
    e.slope(lambda out, *_: e.exp(-out) / (1 + out)),
)
