"""The drop-in against the autograd package: each program is written once and run on both."""

import importlib
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import optree
import pytest

import undertow as ut
from undertow.arrays import bases
from undertow.autograd import extend, grad, jacobian, make_jvp, test_util, tracer
from undertow.autograd import numpy as anp

X = np.array([0.5, -1.0, 2.0])
V = np.array([1.0, 2.0, -0.5])
MATRIX = np.array([[0.2, -0.5, 0.1], [0.4, 0.3, -0.2]])
PROGRAMS = []


@pytest.fixture(autouse=True)
def interpreted_and_batched(monkeypatch):
    monkeypatch.setattr(bases, "_MIN_BATCH", 2)
    with ut.config(compile="off"):
        yield


def program(function):
    """`function(ag, load)` is given the package, and a function that imports one of its modules."""
    PROGRAMS.append(function)
    return function


@program
def operators(ag, load):
    def vector(x, k):
        return ag.numpy.tanh(MATRIX @ x) * k

    def scalar(x, k=2.0):
        return ag.numpy.sum(vector(x, k) ** 3)

    return [
        ag.grad(scalar, [1, 0])(X, 2.0),
        ag.grad_named(scalar, "k")(X, 2.0),
        ag.value_and_grad(lambda x: scalar(x)[None])(X),
        ag.grad_and_aux(lambda x: (scalar(x), x * 2))(X),
        ag.elementwise_grad(vector)(X, k=3.0),
        ag.deriv(vector, 1)(X, 2.0),
        ag.holomorphic_grad(ag.numpy.sin)(1 + 2j),
        ag.grad(lambda z: ag.numpy.abs(z) ** 2)(1 + 2j),
        ag.jacobian(vector)(X, 2.0),
        ag.hessian(scalar)(X),
        ag.hessian_vector_product(scalar)(X, V),
        ag.vector_jacobian_product(vector)(X, 2.0, V[:2]),
        ag.make_hvp(scalar)(X)[0](V),
        ag.make_vjp(vector, (0, 1))(X, 2.0)[0](V[:2]),
        ag.make_jvp(vector)(X, 2.0)(V),
        ag.make_ggnvp(vector)(X, 2.0)(V),
        load("differential_operators").make_jvp_reversemode(vector)(X, 2.0)(V),
        ag.grad(ag.checkpoint(scalar))(X),
    ]


@program
def in_place_operators_rebind(ag, load):
    def function(x):
        alias = y = x * 1.0
        y *= x
        y += np.ones((2, 3))
        return ag.numpy.sum(y * alias)

    return ag.value_and_grad(function)(X), ag.hessian(function)(X)


@program
def constants_are_written_in_place(ag, load):
    def function(x):
        weights = ag.numpy.ones_like(x)
        tail = weights[1:]
        tail += 1
        return ag.numpy.sum(weights * x)

    return ag.grad(function)(X)


@program
def lists_of_traced_values(ag, load):
    def function(x):
        np_ = ag.numpy
        parts = [np_.sum([x[0], x[1] ** 2]), np_.array([0, x[2]]), np_.stack(v * v for v in x), np_.r_[x, 1.0]]
        return np_.sum(np_.hstack(parts) ** 2) + np_.sum(np_.make_diagonal(x, axis1=-1, axis2=-2) @ V)

    return ag.value_and_grad(function)(X)


@program
def a_rule_that_is_not_the_derivative(ag, load):
    define = load("extend")
    capped = define.primitive(lambda x: np.exp(np.minimum(x, 1.0)))
    define.defvjp(capped, lambda ans, x: lambda g: g * ans)

    def likelihood(k):
        return ag.numpy.sum(ag.numpy.log(ag.elementwise_grad(lambda t: capped(k * t) * t)(np.abs(X))))

    return ag.grad(likelihood)(np.abs(V)), ag.hessian(likelihood)(np.abs(V))


@program
def rules_that_need_ndarrays(ag, load):
    define = load("extend")

    @define.primitive
    def shifted(nest, k, offset=0):
        assert type(nest["x"]) is np.ndarray
        return np.roll(nest["x"], offset) * k

    def of_nest(ans, nest, k, offset):
        def pullback(g):
            total = np.empty(3)
            total[:] = np.roll(g, -offset) * k
            return {"x": total}

        return pullback

    of_k = load("numpy.numpy_vjps").unbroadcast_f
    define.defvjp(shifted, of_nest, lambda ans, nest, k, offset: of_k(k, lambda g: g * ans / k))
    return ag.jacobian(lambda x: shifted(ag.dict(x=x), x[0], offset=1))(X)


@program
def forward_rules(ag, load):
    define = load("extend")
    product = define.primitive(lambda x, y, z: x * np.sin(y))
    define.defjvp(product, "same", lambda g, ans, x, y, z: 2 * g * x * ag.numpy.cos(y), None)
    summed = define.primitive(np.cumsum)
    define.def_linear(summed)

    def tangent(x):
        return ag.make_jvp(lambda x: summed(product(x, x * x, x)))(x)(V)[1]

    return tangent(X), ag.make_jvp(tangent)(X)(V)


@program
def flattening_and_optimisers(ag, load):
    flatten, optimizers = load("misc").flatten, load("misc.optimizers")
    start = {"w": MATRIX, "b": (1.0, [X])}
    vector, unflatten = flatten(start)
    gradient = ag.grad(lambda nest, i: ag.numpy.sum(flatten(nest)[0] ** 4) * (i + 1))
    seen = []
    fits = [
        method(gradient, start, lambda *state: seen.append(state), num_iters=3)
        for method in (optimizers.sgd, optimizers.rmsprop, optimizers.adam)
    ]
    return vector, ag.grad(lambda v: unflatten(v)["w"][1, 0] * unflatten(v)["b"][0])(vector), fits, seen


@program
def fixed_points(ag, load):
    def root(a):
        solve = load("misc.fixed_points").fixed_point
        return solve(lambda a: lambda x: (x + a / x) / 2, a, 1.0, lambda x, y: abs(x - y), 1e-12)

    return ag.value_and_grad(root)(2.0), ag.grad(ag.grad(root))(2.0)


@program
def convolutions(ag, load):
    convolve, random = load("scipy.signal").convolve, np.random.default_rng(0)
    a, b = random.normal(size=(2, 5, 3, 4)), random.normal(size=(3, 2, 4, 2))
    found = []
    for mode in "full", "valid", "same":
        for order in 1, -1:

            def function(pair, mode=mode, order=order):
                result = convolve(*pair[::order], ([1, 3], [3, 1])[::order], ([2], [0])[::order], mode)
                return ag.numpy.sum(ag.numpy.sin(result)), result

            found.append(ag.grad_and_aux(function)((a, b)))
    return found


@program
def differential_equations(ag, load):
    def function(start, times, k):
        def slope(y, t, k):
            return ag.numpy.array([y[1], -k * ag.numpy.sin(y[0]) + t])

        path = load("scipy.integrate").odeint(slope, start, times, ag.tuple((k,)), rtol=1e-11, atol=1e-11)
        return ag.numpy.sum(path**2)

    return ag.value_and_grad(function, (0, 1, 2))(X[:2], np.array([0.1, 0.3, 0.4]), 2.0)


@program
def distributions(ag, load):
    norm, special = load("scipy.stats.norm"), load("scipy.special")
    return ag.hessian(lambda x: norm.logsf(x[0]) * special.gammaln(x[2]) + norm.logpdf(*x))(X)


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_a_program_gives_what_it_does_on_autograd(function):
    def run(package):
        return function(importlib.import_module(package), lambda name: importlib.import_module(f"{package}.{name}"))

    with warnings.catch_warnings(action="ignore"):
        expected, structure = optree.tree_flatten(run("autograd"))
    for found, right in zip(structure.flatten_up_to(run("undertow.autograd")), expected):
        assert isinstance(found, np.ndarray | np.generic | int)
        np.testing.assert_allclose(found, right, rtol=1e-8, atol=1e-12, strict=True)


def test_plain_operands_are_left_to_numpy():
    class Tagged(np.ndarray):
        pass

    assert type(anp.zeros(2)) is type(anp.array([1, 2])) is type(anp.r_[1, 2]) is np.ndarray
    assert type(anp.log(X[:1].view(Tagged))) is type(anp.ones_like(X.view(Tagged))) is Tagged
    assert anp.ndarray is np.ndarray and anp.float64 is np.float64 and anp.random.randn == np.random.randn


def test_seeing_through_traced_values():
    from undertow.autograd import builtins

    def function(x):
        assert tracer.isbox(x) and builtins.isinstance(x, np.ndarray) and builtins.isinstance(x[0], float)
        assert builtins.type(x[0]) is np.float64 and type(tracer.getval({"x": x})["x"]) is np.ndarray
        return x[0] * tracer.getval(x)[0] * tracer.notrace_primitive(float)(x[2])

    assert grad(function)(X).tolist() == [1.0, 0.0, 0.0]


def test_a_gradient_for_each_named_argument():
    from undertow.autograd import multigrad_dict

    found = multigrad_dict(lambda a, *rest, k=2.0, **named: a * rest[0] * k + named["z"])(3.0, 5.0, z=1.0)
    assert found == {"a": 10.0, "rest": (6.0,), "k": 15.0, "named": {"z": 1.0}}


def test_a_missing_rule_raises():
    double = extend.primitive(np.add)
    for derivative in lambda: grad(double)(1.0, 2.0), lambda: make_jvp(double)(1.0, 2.0)(1.0):
        with pytest.raises(NotImplementedError, match="add has no rule"):
            derivative()
    extend.defvjp(double, lambda *_: lambda g: g)
    with pytest.raises(NotImplementedError, match="argument 1"):
        grad(double, 1)(1.0, 2.0)


def test_a_failing_rule_keeps_its_own_error_in_a_jacobian():
    broken = extend.primitive(np.sin)
    extend.defvjp(broken, lambda *_: lambda g: {}["missing"])
    with pytest.raises(KeyError):
        jacobian(broken)(X)


def test_a_primitive_keeps_the_gradient_of_what_it_closes_over():
    def function(x):
        scaled = extend.primitive(lambda y, k: y * x[1] * k)
        extend.defvjp(scaled, lambda ans, y, k: lambda g: g * 7)
        return scaled(x[0], k=x[2])

    assert grad(function)(X).tolist() == [7.0, 1.0, -0.5]


@pytest.mark.parametrize("result", [X, 1j, True])
def test_grad_needs_one_real_number(result):
    with pytest.raises(TypeError, match="one real number"):
        grad(lambda x: result)(1.0)


@pytest.mark.parametrize(("mode", "order"), [("rev", 1), ("rev", 2), ("fwd", 1), ("fwd", 2)])
def test_the_checker_can_fail(mode, order):
    def sine(error):
        slope = extend.primitive(np.cos)
        extend.defvjp(slope, lambda ans, x: lambda g: -g * anp.sin(x) * (1 + error))
        function = extend.primitive(np.sin)
        extend.defvjp(function, lambda ans, x: lambda g: g * slope(x) * (1 + error * (order == 1)))
        return function

    np.random.seed(0)
    test_util.combo_check(sine(0), modes=[mode], order=order)([X, 0.3])
    with pytest.raises(AssertionError):
        test_util.check_grads(sine(1e-3), modes=[mode], order=order)(X)


def python(source):
    return subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True)


def test_install():
    done = python("""
        import undertow.autograd
        undertow.autograd.install()
        undertow.autograd.install()
        import autograd.scipy.stats.norm as norm
        from autograd.numpy import *
        from autograd.numpy.numpy_boxes import ArrayBox
        from autograd.misc import flatten
        import autograd, importlib.util
        assert autograd is undertow.autograd and autograd.numpy.__spec__.name == "undertow.autograd.numpy"
        assert ArrayBox is undertow.Array and callable(flatten)
        print(autograd.grad(lambda x: norm.logpdf(x) + square(x))(3.0))
        import autograd.missing
    """)
    assert done.stdout == "3.0\n"
    assert "ModuleNotFoundError" in done.stderr


def test_install_comes_first():
    assert "imported already" in python("import autograd, undertow.autograd; undertow.autograd.install()").stderr
