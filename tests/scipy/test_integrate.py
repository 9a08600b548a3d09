"""Integrals. Each has a closed form, whose differences are the expected values."""

import ctypes
import ctypes.util
import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate as si
from scipy import optimize, special

import undertow as ut
from solving import P, check, differences

INF = np.inf
pytestmark = pytest.mark.usefixtures("interpreted")


def quad(*arguments, **keywords):
    return si.quad(*arguments, **keywords)[0]


def _period(p):
    """Of an oscillator, up to its turning point."""
    turn = optimize.brentq(lambda x: p[0] * x**4 - p[1], 0, 9)
    return quad(lambda x: 1 / np.sqrt(p[1] - p[0] * x**4), 0, turn)


def _reach(b, total):
    return quad(lambda x: 1 / np.sqrt(b - x), 0, b) - total


def _guarded_root(x, p):
    try:
        return (p[0] - P[0]) * math.sqrt(1 - x * x)
    except ValueError:
        return 0.0


# Each is a program and its closed form. Those with a star have their second derivatives checked too.
INTEGRALS = {
    "parameters and limits*": (
        lambda p: quad(lambda x, a: math.exp(a * x), p[1], p[0] ** 2, p[0]),
        lambda p: (np.exp(p[0] ** 3) - np.exp(p[0] * p[1])) / p[0],
    ),
    "limits alone*": (lambda p: quad(math.cos, p[0], p[1]), lambda p: np.sin(p[1]) - np.sin(p[0])),
    "equal limits*": (
        lambda p: quad(lambda x: p[1] * x, P[0], p[0]),
        lambda p: p[1] * (p[0] ** 2 - P[0] ** 2) / 2,
    ),
    "half line": (lambda p: quad(lambda x: np.exp(p[0] * x), -INF, p[1]), lambda p: np.exp(p[0] * p[1]) / p[0]),
    "whole line": (lambda p: quad(lambda x: 1 / (p[0] + (x - p[1]) ** 2), -INF, INF), lambda p: np.pi / p[0] ** 0.5),
    "heavy tail": (lambda p: quad(lambda x: x ** -p[0], p[1], INF), lambda p: p[1] ** (1 - p[0]) / (p[0] - 1)),
    "overflow*": (
        lambda p: quad(lambda x: x**3 / (np.exp(x / p[1]) - 1), 0, INF),
        lambda p: (np.pi * p[1]) ** 4 / 15,
    ),
    "singular ends*": (
        lambda p: quad(lambda x: x ** (p[0] - 2) * (1 - x) ** (p[1] - 1), 0, 1),
        lambda p: special.beta(p[0] - 1, p[1]),
    ),
    "turning point*": (_period, lambda p: special.beta(0.25, 0.5) / 4 * (p[0] * p[1]) ** -0.25),
    "no value at a limit": (lambda p: quad(lambda x: math.sin(x) / x, p[0] - P[0], 2), lambda p: -p[0]),
    "narrow peak": (
        lambda p: quad(lambda x: np.exp(-(((x - p[1]) / (2e-3 * p[0])) ** 2)), 0, 1, points=[0.58, 0.62]),
        lambda p: 2e-3 * p[0] * np.sqrt(np.pi),
    ),
    "only the slope": (
        lambda p: quad(lambda x: 1e6 * p[1] + (p[0] - P[0]) * np.cos(150 * x), 0, 1),
        lambda p: p[0] * np.sin(150) / 150,
    ),
    "only the curvature*": (
        lambda p: quad(lambda x: (p[0] - P[0]) ** 2 / (1e-4 + x * x), -1, 1),
        lambda p: (p[0] - P[0]) ** 2 * 200 * np.arctan(100),
    ),
    "exact fit*": (
        lambda p: quad(lambda x: (np.exp(np.log(p[0] * x)) - P[0] * x) ** 2, 1, 2),
        lambda p: (p[0] - P[0]) ** 2 * 7 / 3,
    ),
    "except": (lambda p: quad(_guarded_root, 0, 2, (p,)), lambda p: p[0] * np.pi / 4),
    "jump": (lambda p: quad(lambda x: p[0] * x if x < p[1] ** 2 else 0.0, 0, 1), lambda p: p[0] * p[1] ** 4 / 2),
    "jump alone": (lambda p: quad(lambda x: 1.0 if x < p[1] else 0.0, 0, 1.2), lambda p: p[1]),
    "small jump": (lambda p: quad(lambda x: 1e4 * np.exp(x) + np.where(x < p[1], 1, 0), 0, 1), lambda p: p[1]),
    "stairs": (lambda p: quad(lambda x: np.floor(x / p[1]), 0, 2, limit=200), lambda p: 6 - 6 * p[1]),
    "declared jump": (lambda p: quad(lambda x: x * (x < p[1]), 0, 1, points=[p[1]]), lambda p: p[1] ** 2 / 2),
    "declared as a constant": (lambda p: quad(lambda x: x * (x < p[1]), 0, 1, points=[0.6]), lambda p: p[1] ** 2 / 2),
    "fixed jumps": (lambda p: quad(lambda x: p[1] * [1, 3][int(x)], 0, p[0]), lambda p: p[1] * (3 * p[0] - 2)),
    "kink*": (lambda p: quad(lambda x: max(x - p[1], 0) * np.exp(-x), 0, INF), lambda p: np.exp(-p[1])),
    "moving singularity": (
        lambda p: quad(lambda x: np.log(abs(x - p[1])), 0, 1),
        lambda p: p[1] * np.log(p[1]) + (1 - p[1]) * np.log(1 - p[1]),
    ),
    "cos": (
        lambda p: quad(lambda x: p[1], 0, p[1], weight="cos", wvar=40 * p[0]),
        lambda p: p[1] * np.sin(40 * p[0] * p[1]) / (40 * p[0]),
    ),
    "Fourier": (
        lambda p: quad(lambda x: x / (p[1] ** 2 + x * x), 0, INF, weight="sin", wvar=p[0]),
        lambda p: np.pi / 2 * np.exp(-p[0] * p[1]),
    ),
    "alg": (
        lambda p: quad(lambda x: 1.0, 0, p[0], weight="alg", wvar=(-p[1], 0.5)),
        lambda p: p[0] ** (1.5 - p[1]) * special.beta(1 - p[1], 1.5),
    ),
    "alg-loga": (
        lambda p: quad(lambda x: p[0] * x, 0, 1, weight="alg-loga", wvar=(p[1], 0)),
        lambda p: -p[0] / (p[1] + 2) ** 2,
    ),
    "cauchy": (
        lambda p: quad(lambda x: x * x, 0, p[0], weight="cauchy", wvar=p[1]),
        lambda p: p[0] ** 2 / 2 + p[0] * p[1] + p[1] ** 2 * np.log(p[0] / p[1] - 1),
    ),
    "complex": (
        lambda p: quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True).imag,
        lambda p: (1 - np.cos(p[0] * p[1])) / p[0],
    ),
    "quad_vec": (
        lambda p: si.quad_vec(lambda x: np.exp(-np.outer(p, [1, 2]) * x), p[1], INF)[0],
        lambda p: np.exp(-np.outer(p, [1, 2]) * p[1]) / np.outer(p, [1, 2]),
    ),
    "dblquad": (
        lambda p: si.dblquad(lambda y, x, a: a * x * y, 0, p[1], 0, lambda x: p[0] * x, (p[0],))[0],
        lambda p: p[0] ** 3 * p[1] ** 4 / 8,
    ),
    "root inside": (
        lambda p: quad(lambda y: optimize.brentq(lambda x: p[0] * x**3 - y, 0, 9), 1, 2),
        lambda p: 0.75 * (2 ** (4 / 3) - 1) / np.cbrt(p[0]),
    ),
    "inside a root*": (
        lambda p: optimize.brentq(lambda b: quad(lambda x: np.exp(p[0] * x), 0, b) - p[1], 0, 3),
        lambda p: np.log1p(p[0] * p[1]) / p[0],
    ),
    "fixed_quad": (lambda p: si.fixed_quad(lambda x: p[0] * x**3, 0, p[1])[0], lambda p: p[0] * p[1] ** 4 / 4),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", INTEGRALS)
def test_integrals(name):
    program, exact = INTEGRALS[name]
    if name == "only the slope":
        assert_allclose(ut.grad(program)(P), [np.sin(150) / 150, 1e6])
    else:
        check(program, exact, order=2 if name.endswith("*") else 1)


def test_three_variables():
    def program(p):
        return si.tplquad(lambda z, y, x: p[0] * z, 0, p[1], 0, lambda x: x, 0, p[0])[0]

    check(program, lambda p: p[0] ** 3 * p[1] ** 2 / 4)


def test_every_transform():
    (program, exact), direction = INTEGRALS["parameters and limits*"], np.array([0.4, -1.0])
    assert_allclose(ut.jvp(program, (P,), (direction,))[1], differences(exact, P) @ direction)
    for program, exact in INTEGRALS["turning point*"], INTEGRALS["declared jump"]:
        assert_allclose(ut.grad(ut.checkpoint(program))(P), differences(exact, P), atol=1e-9)
    # The singular integral is within a root, after other runs of the checkpoint.
    width = ut.checkpoint(lambda p: optimize.brentq(_reach, 0.1, 9, (np.exp(p[0]),)))
    assert_allclose(ut.grad(width)(P), [np.exp(2 * P[0]) / 2, 0])
    with pytest.raises(ut.BatchingError, match="quad solves one problem at a time"):
        ut.vmap(program)(np.stack([P, P]))


def test_a_function_in_c():
    cosine = ctypes.CDLL(ctypes.util.find_library("m")).cos
    cosine.argtypes, cosine.restype = (ctypes.c_double,), ctypes.c_double
    check(lambda p: quad(cosine, 0, p[0]), lambda p: np.sin(p[0]))


WITHOUT_DERIVATIVE = {
    "unseen jump": (lambda p: quad(lambda x: int(x / p[1]), 0, 1), "not smooth near 0.6"),
    "pole": (lambda p: quad(lambda x: np.arctan(1 / (x - p[1])), 0, 1), "not smooth near 0.6"),
    "two jumps": (lambda p: quad(lambda x: 1.0 * (x < 0.6) + 2.0 * (x < p[1]), 0, 1), "two breaks"),
    "infinite slope": (lambda p: quad(lambda x: (x + (p[0] - P[0])) ** -0.5, 0, 1), "does not converge"),
    "cut short": (lambda p: quad(lambda x: np.cos(300 * p[0] * x), 0, 1, limit=2), "Raise limit"),
    "singular limit": (lambda p: quad(lambda x: 1 / math.sqrt(1 - x), 0, p[0] / P[0]), "does not converge|not finite"),
    "error estimate": (lambda p: si.quad(lambda x: p[0] * x, 0, 1)[1], "item 1"),
}


@pytest.mark.parametrize("name", WITHOUT_DERIVATIVE)
def test_refusals(name):
    program, reason = WITHOUT_DERIVATIVE[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", si.IntegrationWarning)
        with pytest.raises(ut.GradientError, match=rf"quad.*test_integrate\.py:\d+.*({reason})"):
            ut.grad(program)(P)
