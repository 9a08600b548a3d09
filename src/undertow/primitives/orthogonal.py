"""Orthogonal polynomials and Legendre's functions. A slope is a member of a family, of the next lower degree."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sp

from undertow.ir import Primitive, Var
from undertow.primitives import elementwise as e
from undertow.primitives.special import SPECIAL, Special, binom, declare, from_slopes, poch, with_real_parameters


def _polynomial(ufunc: Any, slope: Callable[..., Var]) -> Primitive:
    """Declare a ufunc from its derivative `(degree, *parameters, x)`."""

    def evaluate(n: Any, *others: Any) -> Any:
        # SciPy takes the stable recurrence only for a degree of an integer type.
        return ufunc(n.astype(np.long) if np.all(n == np.rint(n)) else n, *others)

    def rule(g: Var, _: Var, n: Var, *others: Var) -> Var:
        return e.where(e.equal(n, 0), 0, e.scale(g, slope(e.where(e.equal(n, 0), 1, n), *others)))

    primitive = declare(ufunc.__name__, with_real_parameters(evaluate), *[None] * (ufunc.nin - 1), rule)
    SPECIAL[ufunc] = Special(primitive, tuple(range(ufunc.nin - 1)), holomorphic=True, widened=True)
    return primitive


def _legendre_slope(n: Var, x: Var) -> Var:
    return _legendre_derivative(e.where(e.real(n) < -0.5, -1 - n, n), 1, x)


def _legendre_derivative(n: Var, times: Any, x: Var) -> Var:
    """The derivative of a Legendre function, but for a factor of 1 * 3 * ... * (2 * times - 1)."""
    return gegenbauer(n - times, times + 0.5, x)


def _chebyu_slope(n: Var, x: Var) -> Var:
    return e.where(e.real(n) < -1, gegenbauer(-3 - n, 2, x) * -2, gegenbauer(n - 1, 2, x) * 2)


def _jacobi_slope(n: Var, a: Var, b: Var, x: Var) -> Var:
    return (n + a + b + 1) * jacobi(n - 1, a + 1, b + 1, x) * 0.5


def _shifted_jacobi_slope(n: Var, p: Var, q: Var, x: Var) -> Var:
    divisor = e.cast(binom(e.real(n * 2 + p - 1), e.real(n)), x.dtype)
    return _jacobi_slope(n, p - q, q - 1, x * 2 - 1) * 2 / divisor


jacobi: Primitive = _polynomial(sp.eval_jacobi, _jacobi_slope)
gegenbauer: Primitive = _polynomial(sp.eval_gegenbauer, lambda n, a, x: a * gegenbauer(n - 1, a + 1, x) * 2)
laguerre: Primitive = _polynomial(sp.eval_genlaguerre, lambda n, a, x: -laguerre(n - 1, a + 1, x))
hermite: Primitive = _polynomial(sp.eval_hermite, lambda n, x: n * hermite(n - 1, x) * 2)
hermitenorm: Primitive = _polynomial(sp.eval_hermitenorm, lambda n, x: n * hermitenorm(n - 1, x))
chebyu = _polynomial(sp.eval_chebyu, _chebyu_slope)
_polynomial(sp.eval_chebyt, lambda n, x: n * chebyu(n - 1, x))
_polynomial(sp.eval_chebyc, lambda n, x: n * chebyu(n - 1, x * 0.5))
_polynomial(sp.eval_chebys, lambda n, x: _chebyu_slope(n, x * 0.5) * 0.5)
_polynomial(sp.eval_legendre, _legendre_slope)
_polynomial(sp.eval_laguerre, lambda n, x: -laguerre(n - 1, 1, x))
_polynomial(sp.eval_sh_legendre, lambda n, x: _legendre_slope(n, x * 2 - 1) * 2)
_polynomial(sp.eval_sh_chebyt, lambda n, x: n * chebyu(n - 1, x * 2 - 1) * 2)
_polynomial(sp.eval_sh_chebyu, lambda n, x: _chebyu_slope(n, x * 2 - 1) * 2)
_polynomial(sp.eval_sh_jacobi, _shifted_jacobi_slope)


def _associated_slope(_: Var, m: Var, n: Var, x: Var) -> Var:
    """The function is a multiple of `(1 - x ** 2) ** (k / 2)` times the k-th derivative of Legendre's."""
    n, k, rest = e.where(n < -0.5, -1 - n, n), e.absolute(m), (1 - x) * (1 + x)
    factor = poch(0.5, k) * e.where(m < 0, e.power(2, k) / poch(n - k + 1, k * 2), e.power(-2, k))
    inner = (k * 2 + 1) * _legendre_derivative(n, k + 1, x) * e.power(rest, k * 0.5)
    outer = k * x * _legendre_derivative(n, k, x) * e.power(rest, e.where(e.equal(k, 0), 0, k * 0.5 - 1))
    return e.where((k > n) & e.equal(n, e.rint(n)), 0, factor * (inner - outer))


from_slopes(sp.lpmv, _associated_slope)
associated_legendre = declare(
    "assoc_legendre_p",
    lambda m, n, x: sp.assoc_legendre_p(n.astype(np.long), m.astype(np.long), x)[0],
    None,
    None,
    e.slope(_associated_slope),
)


def _spherical_legendre(n: Any, m: Any, polar: Any) -> Any:
    """SciPy's function takes the absolute value of the sine. This one is smooth through the poles."""
    n, m = n.astype(np.long), m.astype(np.long)
    if hasattr(sp, "sph_legendre_p"):  # since SciPy 1.15
        values = sp.sph_legendre_p(n, m, polar)[0]
    else:
        values = np.where(abs(m) > n, 0, sp.sph_harm(m, n, 0.0, polar).real)
    return np.where((np.sin(polar) < 0) & (m % 2 == 1), -values, values)


def _ladder(_: Var, n: Var, m: Var, polar: Var) -> Var:
    def rung(step: int) -> Var:
        return e.sqrt(e.maximum((n - m * step) * (n + m * step + 1), 0)) * _smooth_harmonic(n, m + step, polar)

    return (rung(1) - rung(-1)) * 0.5


_smooth_harmonic: Primitive = declare("spherical_legendre", _spherical_legendre, None, None, e.slope(_ladder))


def spherical_legendre(n: Var, m: Var, polar: Var) -> Var:
    values = _smooth_harmonic(n, m, polar)
    return e.where((e.sin(polar) < 0) & e.equal(e.remainder(m, 2), 1), -values, values)


def spherical_harmonic(n: Var, m: Var, polar: Var, azimuth: Var) -> Var:
    size = spherical_legendre(n, m, polar)
    return e.make_complex(size * e.cos(m * azimuth), size * e.sin(m * azimuth))
