"""Conversions keep the gradient, and a differentiated value passes for what it stands for."""

import cmath
import copy
import json
import logging
import math
import numbers
import statistics
from collections import deque
from collections.abc import Iterable, Sized

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal
import scipy.special
import scipy.stats
from numpy import asarray as renamed
from numpy.testing import assert_allclose

import undertow as ut
from frontend.comparing import X, check, check_other_transforms

DATA = np.arange(12.0).reshape(3, 4) / 7
POLYNOMIAL = np.polynomial

STRAIGHT = {
    "array of a list": lambda x: np.sum(np.array([x[0], 2, x[1] * x[2]]) ** 2),
    "array of nested lists": lambda x: np.linalg.det(np.array([[x[0], 1], (x[1], x[2])], dtype=float)),
    "array of arrays": lambda x: np.sum(np.array([x, DATA[0], x * x]) ** 2),
    "array with ndmin": lambda x: np.sum(np.array(x, ndmin=2, copy=None) @ DATA.T),
    "array of a deque": lambda x: np.prod(np.array(deque(x))),
    "array of objects": lambda x: np.sum(np.array([x[0], x[1]], dtype=object).astype(float) ** 3),
    "asarray, renamed": lambda x: np.sum(renamed(x, dtype=np.float64) ** 2),
    "asarray, mapped": lambda x: np.vdot(*map(np.asarray, (x, [1, x[0], 2, 3]))),
    "kin of asarray": lambda x: np.ascontiguousarray(x) @ np.asanyarray(x) + np.asarray_chkfinite([x[0]])[0],
    "atleast_1d": lambda x: np.atleast_1d(float(x[0]))[0] * np.atleast_2d([x[1]])[0, 0],
    "full": lambda x: np.full(3, x[0]) @ np.full_like(DATA[0, :3], x[1]),
    "fromiter": lambda x: np.sum(np.fromiter((v * v for v in x), float)),
    "fromfunction": lambda x: np.sum(np.fromfunction(lambda i, j: np.sin(i * x[0] + j * x[1]), (2, 3))),
    "float64": lambda x: np.float64(x[0]) * np.float64([x[1], x[2]]).sum() + np.complex128(x[3]).real,
    "float": lambda x: float(x[0]) ** 2 / float(x[1]) - 2 ** float(x[2]) + -float(x[3]) % 0.7,
    "complex": lambda x: abs(complex(x[0], x[1]) ** 2 + complex(x[2])) + complex(imag=x[3]).conjugate().imag,
    "item": lambda x: x.item(1) * (x @ x).item() * x[2:3].item(),
    "tolist": lambda x: sum(a * b for a, b in x.reshape(2, 2).tolist()),
    "r_ and c_": lambda x: np.sum(np.r_[0, x, x[0]] ** 2) + np.sum(np.c_[x, DATA[1]] ** 3),
    "lists": lambda x: np.mean([x[0], x[1] ** 2]) + np.sum(np.exp([x[2], 1.0])) + np.dot([x[0], 1], [2, x[3]]),
    "list beside an ndarray": lambda x: np.sum(DATA[:, :2] @ [x[0], x[1] ** 2] + DATA[0, :3] * [x[2], 1, 2]),
    "lists for linalg": lambda x: np.sum(np.linalg.solve([[2, x[0]], [x[1], 3]], [x[2], 1])),
    "ufunc method": lambda x: np.add.reduce([x[0] ** 2, x[1]]) + np.multiply.outer([x[2]], DATA).sum(),
    "argument that is not dispatched": lambda x: np.sum(np.pad(DATA, 1, constant_values=x[0]) ** 2),
    "vectorize": lambda x: np.sum(np.vectorize(lambda v, w: math.sin(v) * w)(x, DATA)),
    "vectorize over a closure": lambda x: np.sum(np.vectorize(lambda v: math.exp(v * x[0]))(DATA)),
    "apply_along_axis over a closure": lambda x: np.apply_along_axis(lambda row: row @ x, 1, DATA).prod(),
    "polyval": lambda x: np.sum(POLYNOMIAL.polynomial.polyval(DATA, x)),
    "chebval": lambda x: np.sum(POLYNOMIAL.chebyshev.chebval(x * 0.3, [x[0], 2.0, x[1]])),
    "ndarray.dot": lambda x: np.sum(DATA.dot(x) ** 2),
    "ndarray.clip": lambda x: np.sum(DATA.clip(x[0], x[2])),
    "unbound method": lambda x: np.ndarray.sum(x * x),
    "copies": lambda x: np.sum(copy.deepcopy({"x": x})["x"] * copy.copy(x)) * copy.deepcopy(float(x[0])),
    "math.fsum": lambda x: math.fsum(v * v for v in x) + math.prod(x),
    "math.dist": lambda x: math.dist(x[:2], (1, x[3])) + math.hypot(*x),
    "math.log with a base": lambda x: math.log(x[0], 3) + math.log(5, x[3]) + math.ldexp(x[1], 3),
    "cmath.rect": lambda x: cmath.phase(cmath.rect(x[0], x[1]) + 1) + cmath.polar(x[2] + 1j)[0],
    "scipy.linalg": lambda x: scipy.linalg.expm(np.array([[x[0], x[1]], [x[2], 0]])).sum(),
    "scipy.special": lambda x: scipy.special.logsumexp([x[0], x[1]]) + scipy.special.softmax(x)[0],
    "scipy.stats": lambda x: scipy.stats.gamma.logpdf(DATA + 1, x[0], scale=x[1]).sum(),
    "scipy.stats, frozen": lambda x: scipy.stats.norm(x[0], x[1]).logpdf(DATA).sum(),
    "scipy.fft": lambda x: np.sum(scipy.fft.dct(x) ** 3),
    "scipy.signal": lambda x: np.sum(scipy.signal.convolve(x, DATA[1], "same") ** 2),
}
BRANCHING = {
    "Polynomial": lambda x: np.sum((POLYNOMIAL.Polynomial(x) * POLYNOMIAL.Polynomial([1, x[0]])).deriv()(DATA)),
    "Legendre": lambda x: np.sum(POLYNOMIAL.Legendre(x).integ()(DATA / 2)),
    "min and max": lambda x: min(x) * max(x[0], 0.1, x[1]) + sorted(x, key=lambda v: -math.sin(v))[0],
    "statistics": lambda x: statistics.fmean(x * x) + statistics.median(x),
    "math.modf": lambda x: math.modf(x[3])[0] * math.frexp(x[2])[0] + math.floor(x[3]) * x[0],
    "negative base": lambda x: ((-float(x[0])) ** float(x[1])).imag,
    "a distribution with no rule": lambda x: scipy.stats.rayleigh.logpdf(DATA + 1, x[0], x[1]).sum(),
    "draws": lambda x: (
        np.sum(np.random.default_rng(0).normal(x[0], x[1], 5) ** 2) + np.random.RandomState(0).uniform(x[2], x[3])
    ),
    "choice": lambda x: np.random.default_rng(0).choice(x * x, 3) @ np.random.default_rng(1).permutation(x)[:3],
}


@pytest.mark.parametrize("name", STRAIGHT | BRANCHING)
def test_a_conversion_keeps_the_gradient(name, mode):
    check((STRAIGHT | BRANCHING)[name])


@pytest.mark.parametrize("name", STRAIGHT | BRANCHING)
def test_under_every_transform(name):
    check_other_transforms((STRAIGHT | BRANCHING)[name], is_straight=name in STRAIGHT)


def _functions(module):
    return [f for name, f in vars(module).items() if callable(f) and not name.startswith("_")]


@pytest.mark.parametrize("function", _functions(math) + _functions(cmath), ids=repr)
def test_all_of_math_and_cmath(function):
    """Each is tried with the first arguments that it takes."""
    lift = (lambda v: v * (1 + 0.4j)) if function.__module__ == "cmath" else (lambda v: v)
    forms = [
        lambda x: (lift(x[0]),),
        lambda x: (x[3],),
        lambda x: (x[3], x[1]),
        lambda x: (x[0], x[1], x[2]),
        lambda x: (x[0], 2),
        lambda x: (list(x),),
        lambda x: (list(x), list(x * x)),
        lambda x: (int(x[3] * 3),),
        lambda x: (int(x[3] * 3), 2),
    ]

    def loss(x):
        result = function(*form(x))
        return x[0] + sum(part.real + 2 * part.imag for part in (result if type(result) is tuple else [result]))

    for form in forms:
        try:
            expected = function(*form(X))
        except (TypeError, ValueError):
            continue
        kinds = []
        ut.grad(lambda x, form=form, kinds=kinds: (kinds.append(type(function(*form(x)))), x[0])[1])(X)
        assert kinds == [type(expected)]
        return check(loss)
    pytest.fail("No form of arguments suits it.")


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: math.log(-x[0]), ValueError),
        (lambda x: math.sqrt(-x[0]), ValueError),
        (lambda x: math.acos(x[3]), ValueError),
        (lambda x: math.exp(1000 * x[3]), OverflowError),
        (lambda x: cmath.log(x[0] - x[0]), ValueError),
        (lambda x: 1 / float(x[0] - x[0]), ZeroDivisionError),
        (lambda x: float(x[0]) % 0, ZeroDivisionError),
        (lambda x: float(x[0] - x[0]) ** -1.5, ZeroDivisionError),
        (lambda x: float(x), TypeError),
        (lambda x: math.sin(x), TypeError),
        (lambda x: float(x[0])[0], TypeError),
        (lambda x: x.item(), ValueError),
    ],
)
def test_pythons_errors_are_raised_and_can_be_caught(function, error):
    def loss(x):
        try:
            function(x)
        except error:
            return 5 * x[0]
        return x[0]

    assert loss(X) == 5 * X[0]
    check(loss)


def _classify(value):
    match value:
        case float(number):
            return "float", number > 0
        case np.ndarray(ndim=1):
            return "vector"
        case complex() | np.integer():
            return "other"


def _answers(value):
    classes = [float, int, complex, np.ndarray, np.floating, np.generic, np.float64, list, Iterable, Sized]
    classes += [numbers.Real, numbers.Number, numbers.Integral, (int, float), np.ndarray | list]
    names = ["__len__", "__iter__", "shape", "dtype", "real", "sum", "_value"]
    return [
        type(value),
        value.__class__,
        [isinstance(value, kind) for kind in classes],
        [hasattr(value, name) for name in names],
        (np.isscalar(value), np.iterable(value), np.ndim(value), getattr(value, "shape", None)),
        (repr(value), str(value), f"{value}", f"{[value]!r}", "%s" % (value,)),  # noqa: UP031
        _classify(value),
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x,
        lambda x: x[0],
        lambda x: x[0, ...],
        lambda x: x[::2],
        lambda x: x > 1,
        lambda x: x.argmax(),
        lambda x: x[0].astype(np.float32),
        lambda x: float(x[0]),
        lambda x: 2 * float(x[0]) - 1,
        lambda x: float(x[0]) * x[1],
        lambda x: float(x[0]) * np.ones(2, np.float32),
        lambda x: np.ones(2, np.float32) * float(x[0]),
        lambda x: float(x[0]) > 0,
        lambda x: complex(x[0], 1),
        lambda x: np.abs(float(x[0])),
    ],
)
def test_a_value_passes_for_what_it_stands_for(make):
    found = []
    ut.grad(lambda x: (found.append(_answers(make(x))), x[0])[1])(X)
    assert found == [_answers(make(X))]


def test_a_python_number_as_the_argument_is_one_inside():
    found = []
    assert ut.grad(lambda x: (found.append(_answers(x)), x * x)[1])(1.5) == 3
    assert found == [_answers(1.5)]


def test_text_has_no_gradient(caplog):
    def loss(x):
        value = x @ x
        logging.getLogger("model").warning("%.3f", value)
        texts.append(["%.2f %e" % (value, x[0]), "{:.1f}".format(value), json.dumps([float(value), x.tolist()])])  # noqa: UP031, UP032
        return value

    texts = []
    loss(X)
    assert_allclose(ut.grad(loss)(X), 2 * X)
    assert texts[0] == texts[1]
    assert caplog.messages == [f"{X @ X:.3f}"] * 2
