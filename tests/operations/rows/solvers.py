"""Roots, minima and integrals. tests/scipy/test_optimize.py and test_integrate.py go through their methods and options.

A minimum is given its gradient here, since differences of SciPy's answer need that answer to rounding.
"""

import numpy as np
from scipy import integrate as si
from scipy import optimize as so

from operations.merging import merged
from operations.table import positives, row

T = np.linspace(0.0, 1.0, 5)
SAMPLE = positives(2)


def of(name, function):
    return row(lambda p: np.array(function(np.array(p))), SAMPLE, name=name, maps=False, order=1)


def bracketing(solver):
    return of(solver.__name__, lambda p: solver(lambda x: x**3 + p[0] * x - p[1], 0, 3, xtol=1e-14))


def basis(p):
    return np.stack([T ** p[0], T**0], 1)


def slopes(t, *_):
    return np.stack([t, t**0], 1)


ROWS = [
    merged(
        "roots",
        *map(bracketing, (so.brentq, so.brenth, so.bisect, so.ridder, so.toms748)),
        of("newton", lambda p: so.newton(lambda x: x**3 - p, np.ones(2), tol=1e-13)),
        of("root_scalar", lambda p: so.root_scalar(lambda x: x**3 - p[0], bracket=(0, 3), xtol=1e-14).root),
        of("fsolve", lambda p: so.fsolve(lambda x: 3 * x + np.sin(x[::-1]) - p, [1, 1], xtol=1e-13)),
        of("root", lambda p: so.root(lambda x: 3 * x + np.sin(x[::-1]) - p, [1, 1], tol=1e-13).x),
        of("fixed_point", lambda p: so.fixed_point(lambda x: np.sqrt(p + x), np.ones(2), xtol=1e-13)),
        of("minimize", lambda p: so.minimize(lambda x: (x @ x / 2 - p @ x, x - p), [0, 0], jac=True, tol=1e-13).x),
        of("minimize_scalar", lambda p: so.minimize_scalar(lambda x: np.exp(x) - p[0] * x).fun),
        of("golden", lambda p: so.golden(lambda x: np.exp(x) - p[0] * x, full_output=True)[1]),
        of("least_squares", lambda p: so.least_squares(lambda x: basis(p) @ x - T**3, [1, 1]).cost),
        of("curve_fit", lambda p: np.vstack(so.curve_fit(lambda t, a, b: a * t + b, T, np.sin(p[0] * T), jac=slopes))),
        of("nnls", lambda p: np.hstack(so.nnls(basis(p), T**3 - p[1] / 30))),
        of("lsq_linear", lambda p: so.lsq_linear(basis(p), T**3, (p[1] / 9, 9), "bvls").x),
    ),
    merged(
        "integrals",
        of("quad", lambda p: si.quad(lambda x: np.exp(p[0] * x), 0, p[1])[0]),
        of("quad_vec", lambda p: si.quad_vec(lambda x: np.exp(p * x), 0, p[1])[0]),
        of("nquad", lambda p: si.nquad(lambda x: np.exp(p[0] * x), [(0, p[1])])[0]),
        of("fixed_quad", lambda p: si.fixed_quad(lambda x: np.exp(p[0] * x), 0, p[1])[0]),
        of("simpson", lambda p: si.simpson(np.exp(p[0] * T[1:]), x=T[1:] ** p[1])),
        of("trapezoid", lambda p: si.trapezoid(np.exp(p[0] * T), T * p[1])),
        of("cumulative_trapezoid", lambda p: si.cumulative_trapezoid(np.exp(p[0] * T), T * p[1], initial=0)),
        of("cumulative_simpson", lambda p: si.cumulative_simpson(np.exp(p[0] * T), dx=p[1])),
        of("romb", lambda p: si.romb(np.exp(p[0] * T), p[1])),
    ),
]
