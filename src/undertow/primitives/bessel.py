"""Bessel functions, cylindrical and spherical, and their kin: Airy's functions and the sine integrals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.ir import Primitive, Var
from undertow.primitives import elementwise as e
from undertow.primitives.hypergeometric import hyp0f1_growth
from undertow.primitives.special import SPECIAL, Special, declare, from_slopes, jointly, psi


def _i_by_order(out: Var, v: Var, x: Var) -> Var:
    growth = e.log(x * 0.5) - psi(v + 1) + hyp0f1_growth(v + 1, e.square(x) * 0.25)
    return e.where(e.equal(x, 0) & (v > 0), 0, out * growth)


def _kve_by_order(v: Any, x: Any, times: int) -> Any:
    """A derivative of `kve` in its order, by the trapezoidal rule on `cosh(v t) exp(x (1 - cosh t))`."""
    shape = np.broadcast_shapes(np.shape(v), np.shape(x))
    v, x = (np.broadcast_to(operand, shape).ravel() for operand in (v, x))
    is_valid = (x > 0) & np.isfinite(v + x)
    total, open_points = np.where(is_valid, 0.0, np.nan), np.flatnonzero(is_valid)
    step, count = np.minimum(0.2, 0.5 / np.sqrt(np.hypot(v, x))), 0  # half the width of the peak
    while len(open_points):
        count += 1
        t, order, at = count * step[open_points], abs(v[open_points]), x[open_points]
        waves = -np.expm1(-2 * order * t) if times % 2 else 1 + np.exp(-2 * order * t)
        term = t**times * waves * np.exp(order * t - 2 * at * np.sinh(t / 2) ** 2)
        total[open_points] += term
        is_rising = at * np.sinh(t) < order
        open_points = open_points[(is_rising | (term > 1e-17 * total[open_points])) & np.isfinite(term)]
    return (total * step / 2 * np.sign(v) ** (times % 2)).reshape(shape)


def _k_rule(g: Var, out: Var, v: Var, x: Var, times: int) -> Var:
    return e.scale(g, out - (kve_by_order(v - 1, x, times=times) + kve_by_order(v + 1, x, times=times)) * 0.5)


kve_by_order: Primitive = declare(
    "kve_by_order", _kve_by_order, lambda g, _, v, x, times: e.scale(g, kve_by_order(v, x, times=times + 1)), _k_rule
)

iv: Primitive = from_slopes(sp.iv, _i_by_order, lambda _, v, x: (iv(v - 1, x) + iv(v + 1, x)) * 0.5, holomorphic=True)
ive: Primitive = from_slopes(
    sp.ive, _i_by_order, lambda out, v, x: (ive(v - 1, x) + ive(v + 1, x)) * 0.5 - e.sign(x) * out
)
kv: Primitive = from_slopes(
    sp.kv,
    lambda _, v, x: kve_by_order(v, x, times=1) * e.exp(-x),
    lambda _, v, x: (kv(v - 1, x) + kv(v + 1, x)) * -0.5,
    holomorphic=True,
)
kve: Primitive = from_slopes(
    sp.kve,
    lambda _, v, x: kve_by_order(v, x, times=1),
    lambda out, v, x: out - (kve(v - 1, x) + kve(v + 1, x)) * 0.5,
)


def _cylindrical(ufunc: np.ufunc) -> Primitive:
    declared: Primitive = from_slopes(
        ufunc, lambda _, v, x: (declared(v - 1, x) - declared(v + 1, x)) * 0.5, holomorphic=True
    )
    return declared


jv, yv, hankel1, hankel2 = map(_cylindrical, (sp.jv, sp.yv, sp.hankel1, sp.hankel2))
j1 = from_slopes(sp.j1, lambda _, x: (j0(x) - jv(2, x)) * 0.5)
y1 = from_slopes(sp.y1, lambda _, x: (y0(x) - yv(2, x)) * 0.5)
i1 = from_slopes(sp.i1, lambda _, x: (i0(x) + iv(2, x)) * 0.5)
k1 = from_slopes(sp.k1, lambda out, x: -k0(x) - out / x)
i1e = from_slopes(sp.i1e, lambda out, x: (i0e(x) + ive(2, x)) * 0.5 - e.sign(x) * out)
k1e = from_slopes(sp.k1e, lambda out, x: out - k0e(x) - out / x)
j0: Primitive = from_slopes(sp.j0, lambda _, x: -j1(x))
y0: Primitive = from_slopes(sp.y0, lambda _, x: -y1(x))
i0: Primitive = from_slopes(sp.i0, lambda _, x: i1(x))
k0: Primitive = from_slopes(sp.k0, lambda _, x: -k1(x))
i0e: Primitive = from_slopes(sp.i0e, lambda out, x: i1e(x) - e.sign(x) * out)
k0e: Primitive = from_slopes(sp.k0e, lambda out, x: out - k1e(x))
SPECIAL[sp.yn] = Special(lambda n, x: yv(e.trunc(n), x), constants=(0,))
SPECIAL[sp.kn] = Special(lambda n, x: kv(e.trunc(n), x), constants=(0,))


def _spherical(function: Callable[..., Any], lower_sign: int, upper_sign: int) -> Primitive:
    """The slope is a mean of the neighbouring orders, with these signs. So is that of SciPy's own `derivative`."""

    def rule(g: Var, _: Var, n: Var, z: Var, derivative: bool) -> Var:
        lower = declared(e.where(e.equal(n, 0), n, n - 1), z, derivative=derivative) * n * lower_sign
        upper = declared(n + 1, z, derivative=derivative) * (n + 1) * upper_sign
        return e.scale(g, (lower + upper) / (n * 2 + 1))

    def reference(n: Any, z: Any, derivative: bool) -> Any:
        return function(n.real.astype(np.long), z, derivative)

    declared = declare(function.__name__, reference, None, rule)
    return declared


SPHERICAL = {
    function: _spherical(function, *signs)
    for function, *signs in (
        (sp.spherical_jn, 1, -1),
        (sp.spherical_yn, 1, -1),
        (sp.spherical_in, 1, 1),
        (sp.spherical_kn, -1, -1),
    )
}


def _airye_slopes(_: int, results: tuple[Var, ...], x: Var) -> list[Var]:
    (a, a_slope, b, b_slope), root = results, e.where(x > 0, e.sqrt(x), 0)
    return [a_slope + root * a, x * a + root * a_slope, b_slope - root * b, x * b - root * b_slope]


airy = jointly(sp.airy, lambda _, results, x: [results[1], x * results[0], results[3], x * results[2]], True)
airye = jointly(sp.airye, _airye_slopes)


def _over_x(function: Callable[..., Any], x: Var) -> Var:
    """`sin(x) / x` or `sinh(x) / x`, with all its derivatives at 0. Older versions of SciPy take no negative point."""
    return SPHERICAL[function](0, e.where(e.real(x) < 0, -x, x), derivative=False)


sici = jointly(sp.sici, lambda _, __, x: [_over_x(sp.spherical_jn, x), e.cos(x) / x], holomorphic=True)
shichi = jointly(sp.shichi, lambda _, __, x: [_over_x(sp.spherical_in, x), e.cosh(x) / x], holomorphic=True)
