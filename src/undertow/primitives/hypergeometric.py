"""Hypergeometric functions and the zeta function.

A derivative in the argument is a function of the same family. One in a parameter has no closed form, and comes from
summing the function's series on truncated Taylor series. Where that does not converge, or cancels, it is NaN.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.ir import Primitive, Var
from undertow.primitives import elementwise as e
from undertow.primitives.special import SPECIAL, Special, declare, from_slopes, with_real_parameters
from undertow.primitives.taylor import Orders, Taylor, raised

_MAX_TERMS = 1 << 13
_MAX_CANCELLATION = 1e7
_DIRECT_TERMS, _CORRECTIONS = 16, 10  # of the Euler-Maclaurin formula


def _summed(factor: Taylor, uppers: Sequence[Taylor], lowers: Sequence[Taylor], z: Taylor) -> Any:
    """The highest derivative of `factor` times a hypergeometric series."""
    total = term = z * 0 + 1
    size = abs(term.terms)
    # While a parameter is negative the terms may fall and rise again.
    first_last = sum(size.shape[:-1]) + np.maximum(0, np.max([-p.value for p in (*uppers, *lowers)], 0))
    for k in range(_MAX_TERMS):
        ratio = math.prod((a + k for a in uppers), start=z * (1 / (k + 1)))
        for b in lowers:
            ratio = ratio / (b + k)
        term = term * ratio
        total, size = total + term, size + abs(term.terms)
        is_large = (abs(term.terms) > 1e-18 * size).reshape(-1, len(first_last)).any(0)
        is_open = (is_large | (abs(ratio.value) > 1) | (k < first_last)) & np.isfinite(total.value)
        if not is_open.any():
            break
    product = factor * total
    result, bound = product.highest_derivative(), (Taylor(abs(factor.terms)) * Taylor(size)).highest_derivative()
    return np.where(
        ~is_open & (bound <= _MAX_CANCELLATION * np.maximum(abs(result), abs(product.value))), result, np.nan
    )


def _chosen(condition: Any, first: Taylor, second: Taylor) -> Taylor:
    return Taylor(np.where(condition, first.terms, second.terms))


def _confluent(a: Taylor, b: Taylor, z: Taylor) -> Any:
    is_negative = z.value < 0  # Kummer's transformation stops the signs from alternating
    factor = (z * is_negative).exp()
    return _summed(factor, [_chosen(is_negative, b - a, a)], [b], _chosen(is_negative, z * -1, z))


def _gauss(a: Taylor, b: Taylor, c: Taylor, z: Taylor) -> Any:
    is_negative, rest = z.value < 0, z * -1 + 1  # Pfaff's transformation takes the negative axis into the unit disc
    logarithm = rest.change(lambda k: -math.factorial(k - 1) / (-rest.value) ** k) + np.log(rest.value)
    factor = (a * logarithm * -1 * is_negative).exp()
    inside = _chosen(is_negative, z / rest * -1, z) * np.where(z.value < 1, 1, np.nan)
    return _summed(factor, [a, _chosen(is_negative, c - b, b)], [c], inside)


def _on_series(derivative: Callable[..., Any], orders: Orders, *operands: Any) -> Any:
    """Call a function of flat Taylor series in the leading operands, and of the flat values of the rest."""
    shape = np.broadcast_shapes(*map(np.shape, operands))
    flat = [np.broadcast_to(x, shape).ravel() for x in operands]
    if not math.prod(shape):
        return np.empty(shape)
    return derivative(*Taylor.variables(orders, flat[: len(orders)]), *flat[len(orders) :]).reshape(shape)


def _family(ufunc: Any, derivative: Callable[..., Any]) -> Primitive:
    """One primitive for a function with one lower parameter, and for its derivatives of the given `orders`."""

    def reference(*operands: Any, orders: Orders) -> Any:
        return _on_series(derivative, orders, *operands) if any(orders) else with_real_parameters(ufunc)(*operands)

    def rule(position: int, g: Var, _: Var, *operands: Var, orders: Orders) -> Var:
        if any(orders) or position < ufunc.nin - 1:
            return e.scale(g, declared(*operands, orders=raised(orders, position)))
        *uppers, lower, z = operands
        shifted = declared(*(a + 1 for a in uppers), lower + 1, z, orders=orders)
        if not uppers:
            return e.scale(g, shifted / lower)
        # A polynomial's derivatives come to an end, where the next function of the family may be infinite.
        product = math.prod(uppers[1:], start=uppers[0])
        slope = product / lower * shifted
        return e.scale(g, e.where(e.equal(product, 0) & ~e.isfinite(slope), _unknown_zero(product), slope))

    declared = declare(ufunc.__name__, reference, *(partial(rule, position) for position in range(ufunc.nin)))
    SPECIAL[ufunc] = Special(partial(declared, orders=(0,) * ufunc.nin), holomorphic=True, widened=True)
    return declared


# 0, with a derivative that is not known.
_unknown_zero = declare("unknown_zero", np.zeros_like, lambda g, *_: e.scale(g, math.nan))

hyp0f1 = _family(sp.hyp0f1, lambda b, z: _summed(z * 0 + 1, [], [b], z))
hyp1f1 = _family(sp.hyp1f1, _confluent)
hyp2f1 = _family(sp.hyp2f1, _gauss)
hyperu: Primitive = from_slopes(sp.hyperu, lambda _, a, b, x: e.where(e.equal(a, 0), 0, -a * hyperu(a + 1, b + 1, x)))


def hyp0f1_growth(b: Var, z: Var) -> Var:
    """The slope of `log(hyp0f1(b, z))` in `b`."""
    return hyp0f1(b, z, orders=(1, 0)) / hyp0f1(b, z, orders=(0, 0))


def _zeta_derivative(s: Taylor, q: Any) -> Any:
    end = q + _DIRECT_TERMS
    tail, rising = (s * 0 + end) / (s - 1) + 0.5, s * (1 / end)
    for j, number in enumerate(sp.bernoulli(2 * _CORRECTIONS)[2::2], 1):
        tail = tail + rising * (number / math.factorial(2 * j))
        rising = rising * (s + (2 * j - 1)) * (s + 2 * j) * end**-2.0
    total = sum(((s * -np.log(q + k)).exp() for k in range(_DIRECT_TERMS)), tail * (s * -np.log(end)).exp())
    return np.where(s.value > -4, total.highest_derivative(), np.nan)  # further left, the terms cancel


def _hurwitz_zeta(s: Any, q: Any, times: int) -> Any:
    return _on_series(_zeta_derivative, (times,), s, q) if times else sp.zeta(s, q)


def _zeta_rule(g: Var, _: Var, s: Var, q: Var, times: int) -> Var:
    slope = s * hurwitz_zeta(s + 1, q, times=times)
    return e.scale(-g, slope + hurwitz_zeta(s + 1, q, times=times - 1) * times if times else slope)


# It is differentiated so many `times` in its first operand.
hurwitz_zeta: Primitive = declare(
    "hurwitz_zeta", _hurwitz_zeta, lambda g, _, s, q, times: e.scale(g, hurwitz_zeta(s, q, times=times + 1)), _zeta_rule
)
riemann_zeta = declare("riemann_zeta", sp.zeta, e.slope(lambda _, s: hurwitz_zeta(s, 1, times=1)))
