"""Elliptic integrals, in Carlson's forms and in Legendre's, and Jacobi's elliptic functions.

Every derivative of every such integral is a multiple of `carlson`: the integral over `t > 0` of the product of
`(t + z) ** (-half / 2)`, with one `half` for each operand `z`. Unlike the closed forms, it has no trouble where
operands coincide, as they do at a parameter `m` of 0.
"""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.ir import Primitive, Var
from undertow.primitives import elementwise as e
from undertow.primitives.special import declare, from_slopes, jointly
from undertow.primitives.taylor import raised

# By their halves in rising order, the integrals that SciPy has, each with its factor.
_KNOWN = {
    (1, 2): (2, sp.elliprc),
    (1, 1, 1): (2, sp.elliprf),
    (1, 1, 3): (2 / 3, sp.elliprd),
    (1, 1, 1, 2): (2 / 3, sp.elliprj),
}
_STEP, _MARGIN, _TAIL = 0.25, 2, 4.5
_POINTS_AT_ONCE = 1024


def _quadrature(z: Any, powers: Any) -> Any:
    """The trapezoidal rule in `log(t)`, with steps that grow exponentially beyond the operands, one in each row."""
    low, high = np.log(np.where(z > 0, z, np.inf).min(0)) - _MARGIN, np.log(z.max(0)) + _MARGIN
    span = high - low + 2 * _TAIL
    count = math.ceil(np.max(span, initial=1, where=np.isfinite(span)) / _STEP)
    u = low - _TAIL + span / count * np.arange(count + 1)[:, None]
    above, below = np.exp(u - high), np.exp(low - u)
    log_t = u + above - below
    t = np.exp(log_t)
    terms = np.exp(log_t - sum(power * np.log(t + operand) for power, operand in zip(powers, z)))
    return np.where(powers @ (z == 0) >= 1, np.inf, (terms * (1 + above + below)).sum(0) * span / count)


def _carlson(*operands: Any, halves: tuple[int, ...]) -> Any:
    if known := _KNOWN.get(tuple(sorted(halves))):
        return known[0] * known[1](*(operands[position] for position in np.argsort(halves)))
    stack = np.array(np.broadcast_arrays(*operands), float)
    z = np.where(stack >= 0, stack, np.nan).reshape(len(operands), -1)
    parts = np.array_split(z, z.shape[1] // _POINTS_AT_ONCE + 1, axis=1)
    return np.concatenate([_quadrature(part, np.array(halves) / 2) for part in parts]).reshape(stack.shape[1:])


def _slope(position: int, halves: tuple[int, ...], factor: float, _: Var, *operands: Var) -> Var:
    return carlson(*operands, halves=raised(halves, position, 2)) * (factor * halves[position] / -2)


def _carlson_rule(position: int, g: Var, *values: Any, halves: tuple[int, ...]) -> Var:
    return e.scale(g, _slope(position, halves, 1, *values))


carlson: Primitive = declare("carlson", _carlson, *(partial(_carlson_rule, position) for position in range(4)))
for _halves, (_factor, _ufunc) in _KNOWN.items():
    from_slopes(_ufunc, *(partial(_slope, position, _halves, 1 / _factor) for position in range(_ufunc.nin)))


def _elliprg_slope(position: int, _: Var, *operands: Var) -> Var:
    own = operands[position]
    return (carlson(*operands, halves=(1, 1, 1)) - own * carlson(*operands, halves=raised((1, 1, 1), position, 2))) / 8


from_slopes(sp.elliprg, *(partial(_elliprg_slope, position) for position in range(3)))


def _legendre(phi: Any, m: Any, sines: int, half: int) -> Any:
    halves, periods = (1, half, sines + 2 - half), np.rint(phi / math.pi)
    sin, squared_cos = np.sin(phi) * (-1) ** periods, np.cos(phi) ** 2
    part = sin ** (sines + 1) / 2 * _carlson(squared_cos, squared_cos + (1 - m) * sin**2, 1.0, halves=halves)
    return part + np.where(periods, periods * _carlson(0.0, 1 - m, 1.0, halves=halves), 0) if periods.any() else part


def _integrand(phi: Var, m: Var, sines: int, half: int) -> Var:
    sin = e.sin(phi)
    return math.prod([sin] * sines, start=e.power(e.square(e.cos(phi)) + (1 - m) * e.square(sin), half / -2))


def _by_parameter(phi: Var, m: Var, sines: int, half: int) -> Var:
    return legendre(phi, m, sines=sines + 2, half=half + 2) * (half / 2)


# The integral from 0 to `phi` of `sin ** sines * (1 - m * sin ** 2) ** (-half / 2)`, for an even number of sines.
legendre: Primitive = declare(
    "legendre_integral",
    _legendre,
    lambda g, _, phi, m, **powers: e.scale(g, _integrand(phi, m, **powers)),
    lambda g, _, phi, m, **powers: e.scale(g, _by_parameter(phi, m, **powers)),
)


def _incomplete(ufunc: np.ufunc, half: int) -> None:
    from_slopes(ufunc, lambda _, phi, m: _integrand(phi, m, 0, half), lambda _, phi, m: _by_parameter(phi, m, 0, half))


_incomplete(sp.ellipkinc, 1)
_incomplete(sp.ellipeinc, -1)


def _complete(p: Any, halves: tuple[int, ...]) -> Any:
    """Away from m = 0, the closed forms are accurate, and ten times as fast."""
    m, k, second = 1 - p, sp.ellipkm1(p), sp.ellipe(1 - p)
    found = np.array(2 * (second / p - k if halves[1] == 3 else k - second) / m)
    is_unsafe = (abs(m) < 0.1) | ~np.isfinite(found)
    found[is_unsafe] = _carlson(0.0, np.asarray(p)[is_unsafe], 1.0, halves=halves)
    return found


# `carlson(0, p, 1)`, for the two sets of halves that give the slopes of the complete integrals.
complete = declare(
    "complete_integral", _complete, lambda g, out, p, halves: _carlson_rule(1, g, out, 0, p, 1, halves=halves)
)
from_slopes(sp.ellipk, lambda _, m: complete(1 - m, halves=(1, 3, 1)) * 0.25)
from_slopes(sp.ellipkm1, lambda _, p: complete(p, halves=(1, 3, 1)) * -0.25)
from_slopes(sp.ellipe, lambda _, m: complete(1 - m, halves=(1, 1, 3)) * -0.25)


def _jacobi_slopes(position: int, results: tuple[Var, ...], u: Var, m: Var) -> list[Var]:
    sn, cn, dn, amplitude = results
    by_u = [cn * dn, -(sn * dn), -(m * sn * cn), dn]
    if position == 0:
        return by_u
    # u is the incomplete integral of the amplitude. Where dn is tiny, the amplitude has too few digits to give it.
    shift = -_by_parameter(amplitude, m, 0, 1) * e.where(dn < 1e-9, dn * math.nan, 1)
    slopes = [slope * shift for slope in by_u]
    slopes[2] = slopes[2] - e.square(sn) / (dn * 2)
    return slopes


jointly(sp.ellipj, _jacobi_slopes)
