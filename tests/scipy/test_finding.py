"""`TABLE.find`, given the very objects that a program calls, and the modules that mirror NumPy and SciPy through it."""

import dataclasses
import importlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, linalg, signal, special, stats

import undertow as ut
import undertow.scipy.stats
from differences import numeric_gradient
from undertow.arrays.dispatch import TABLE

X = np.array([0.5, 1.5, 0.25])
COV = np.array([[2.0, 0.3, 0.1], [0.3, 1.0, 0.2], [0.1, 0.2, 1.5]])
SINGULAR = np.diag([1.0, 2.0, 0.0])
NAMES = dict(
    np=np, fft=fft, linalg=linalg, signal=signal, special=special, stats=stats, X=X, COV=COV, SINGULAR=SINGULAR
)


def itself(function):
    return function


def assert_as_plain(program):
    """`program(use, x)` calls `use(f)` where it would call `f`."""
    assert_allclose(np.asarray(program(TABLE.find, ut.asarray(X))), program(itself, X), rtol=1e-12, strict=True)
    expected = numeric_gradient(lambda x: np.sum(np.sin(program(itself, x))), X)
    assert_allclose(ut.grad(lambda x: np.sum(np.sin(program(TABLE.find, x))))(X), expected, atol=1e-7)


PROGRAMS = [
    "use(linalg.cholesky)(COV + np.diag(x))",
    "use(special.logsumexp)(list(x))",
    "use(special.expit)(list(x))",
    "use(fft.dct)(x)",
    "use(signal.convolve)(x, x)",
    "use(stats.norm.logpdf)(X, x[0], scale=x[1])",
    "use(stats.gamma(2.0).dist.cdf)(x, 2.0)",
    "use(stats.gamma(2.0, scale=3.0).logsf)(x)",
    "use(stats.poisson(1.0).dist.logpmf)(2, x)",
    "use(stats.multivariate_normal.logpdf)(X, x, COV)",
    "use(stats.multivariate_normal.entropy)(x, SINGULAR * x[0])",
    "use(stats.multivariate_normal(X, COV).pdf)(x * x)",
    "use(stats.multivariate_normal(None, SINGULAR, True).logpdf)(x * [1, 1, 0])",
    "use(stats.multivariate_normal.__call__)(x, COV * x[0], False, 1).logpdf(x=X)",
    "use(stats.multivariate_normal.__call__)(cov=COV * x[0], maxpts=10).entropy()",
    "use(stats.multivariate_normal.__call__)(x, SINGULAR * x[0], allow_singular=True).entropy()",
    "use(stats.multivariate_normal.__call__)(x, x).cov",
    "use(stats.multivariate_normal.__call__)(list(x)).mean",
    "use(stats.dirichlet.__call__)(x, 1).logpdf([0.2, 0.3])",
    "use(stats.dirichlet(X).pdf)(x / x.sum())",
    "use(np.sin)(x)",
    "use(np.hypot)(list(x), (1, x[0], 2))",
    "use(np.add.reduce)(list(x))",
    "use(np.multiply.outer)([1, 2], list(x))",
    "(y := x * 2, use(np.add.at)(y, [0, 0], [x[1], x[2]]))[0]",
    "use(np.r_.__getitem__)((x, 1, slice(x[0], x[1], 3j)))",
    "use(np.c_.__getitem__)((x, X))",
    "use(np.mgrid.__getitem__)((slice(x[0], x[1], 3j), slice(2)))",
    "use(np.ogrid.__getitem__)((slice(x[0], x[1], 3j), slice(2)))[0]",
    "sum(i * p for (i,), p in use(np.ndenumerate)(list(x)))",
    "x * use(np.isscalar)(x[0]) + x * x * use(np.isscalar)(x)",
    "x * use(np.iterable)(x[0]) + x * x * use(np.iterable)(x)",
    "use(np.asarray_chkfinite)(list(x))",
    "use(np.from_dlpack)(x)",
    "use(np.fft.fftfreq)(4, x[0])",
    "use(np.vectorize(lambda p, q: p * q if p > 0.4 else q).__call__)(x[:, None], q=X)",
    "use(np.vectorize(lambda p, s: p ** len(s)).__call__)(x, ['a', 'bb', 'ccc'])",
    "use(np.vectorize(lambda p: (p * p, 'a'), cache=True).__call__)(x)[0]",
    "use(np.vectorize(lambda p: 0 if p < 1 else p, otypes=[float]).__call__)(x)",
    "use(np.vectorize(np.polyval, excluded=[0]).__call__)(x, X)",
    "use(np.vectorize(np.sin, excluded=[0]).__call__)(x)",
    "use(np.vectorize(np.sin, otypes='d').__call__)(x[:0]) + x[:0]",
    "use(np.vectorize(np.convolve, signature='(n),(m)->(k)').__call__)(COV, x)",
    "use(np.vectorize(lambda v, s: (v @ v * s, v), signature='(n), () -> (), (n)').__call__)(COV * x, x)[0]",
]


@pytest.mark.parametrize("source", PROGRAMS)
def test_the_rule_gives_what_the_function_does(source):
    assert_as_plain(lambda use, x: eval(source, {**NAMES, "use": use, "x": x}))


def test_vectorize_calls_its_function_as_numpy_does_and_through_the_table(monkeypatch):
    def calls(use, x):
        seen = []
        use(np.vectorize(lambda p, n: seen.append((int(n), type(n))) or p).__call__)(x, np.arange(3))
        return seen

    assert calls(TABLE.find, ut.asarray(X)) == calls(itself, X)
    monkeypatch.setattr(TABLE, "callee", {np.sin: np.cos}.get)
    assert_allclose(TABLE.find(np.vectorize(np.sin).__call__)(ut.asarray(X)), np.cos(X))


@pytest.mark.parametrize("signature", ["(n),(n)->()", "(n),(m)->(n)", "(n),(m)->(),()", "(n,k),(m)->()"])
def test_vectorize_refuses_what_does_not_fit_its_signature(signature):
    call = np.vectorize(lambda a, b: b, signature=signature).__call__
    for function, x in (call, X), (TABLE.find(call), ut.asarray(X)):
        with pytest.raises(ValueError):
            function(x, X[:2])


def test_any_callable_can_be_looked_up_and_none_of_its_code_runs():
    @dataclasses.dataclass
    class Unhashable:
        def __call__(self): ...

    class Touchy(Unhashable):
        def __hash__(self):
            raise AssertionError

    for function in Unhashable(), Touchy(), Touchy().__call__, Touchy, [].append, itself, linalg.hadamard:
        assert TABLE.find(function) is None


def test_another_distribution_than_scipys_own_keeps_its_formulas_and_its_support():
    class Mine(type(stats.norm)):
        def _logpdf(self, x):
            return -(x**4)

    assert ut.grad(Mine().logpdf)(2.0) == ut.grad(Mine()().logpdf)(2.0) == -32
    assert_allclose(ut.jacobian(type(stats.norm)(a=0).logpdf)(np.array([-1.0, 2.0])), np.diag([0, -2]))
    assert TABLE.find(stats.norm.mean) is None


def test_a_family_is_loaded_only_when_it_is_asked_for():
    script = """if True:
        import sys, undertow
        from undertow.arrays.dispatch import TABLE
        assert "scipy" not in sys.modules
        import scipy.special
        assert TABLE.find(scipy.special.softmax) and "scipy.stats" not in sys.modules
        import scipy.stats
        assert TABLE.find(scipy.stats.t.cdf)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("package", ["undertow", "undertow.autograd"])
@pytest.mark.parametrize(
    "path",
    ["numpy.sum", "numpy.sin", "numpy.isscalar", "numpy.fft.fftfreq", "scipy.special.expit", "scipy.linalg.expm"],
)
def test_a_mirrored_function_wraps_the_original_and_can_be_pickled(package, path):
    module, _, name = path.rpartition(".")
    ours = getattr(importlib.import_module(f"{package}.{module}"), name)
    assert ours.__wrapped__ is getattr(importlib.import_module(module), name)
    assert pickle.loads(pickle.dumps(ours)) is ours


def test_a_mirrored_distribution_frozen_with_plain_parameters_takes_a_differentiated_point():
    frozen = pickle.loads(pickle.dumps(undertow.scipy.stats.multivariate_normal(np.zeros(3), COV, False, 1)))
    assert_allclose(ut.grad(frozen.logpdf)(X), -np.linalg.solve(COV, X))
    assert_array_equal(frozen.rvs(), stats.multivariate_normal(np.zeros(3), COV, False, 1).rvs())


@pytest.mark.parametrize(
    "source",
    [
        "use(stats.multivariate_normal.__call__)(x, -COV)",
        "use(stats.multivariate_normal.__call__)(x, SINGULAR)",
        "use(stats.multivariate_normal.logpdf)(x, X, np.diag([1, 1, 1e-14]))",
        "use(stats.multivariate_normal.logpdf)(x, X, COV * np.nan)",
        "use(stats.multivariate_normal.entropy)(x, -COV)",
        "use(stats.dirichlet.__call__)(-x)",
        "use(stats.dirichlet.logpdf)(x, X)",
        "use(stats.dirichlet.logpdf)([0, 0.5, 0.5], x)",
        "use(stats.dirichlet.logpdf)([1.0], x)",
    ],
)
def test_a_distribution_refuses_what_scipy_does(source):
    with pytest.raises(ValueError) as theirs:
        eval(source, {**NAMES, "use": itself, "x": X})
    with pytest.raises(ValueError) as ours:
        eval(source, {**NAMES, "use": TABLE.find, "x": ut.asarray(X)})
    assert ours.type is theirs.type
