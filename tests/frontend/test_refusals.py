"""What the front end cannot follow is refused, loudly. What the program asked NumPy to raise is raised."""

import ctypes
import fractions
import math
import pickle
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import undertow as ut
from frontend.comparing import X, check, unreadable

REFUSED = {
    "ddot": lambda x: scipy.linalg.blas.ddot(x, x),
    "it2struve0": lambda x: scipy.special.it2struve0(x[0]),
    "maximum_filter1d": lambda x: scipy.ndimage.maximum_filter1d(x, 2)[0],
    "gamma": lambda x: np.random.default_rng(0).gamma(x[0]),
    "Pickling": lambda x: pickle.loads(pickle.dumps(x))[0],
    "tobytes": lambda x: np.frombuffer(x.tobytes())[0],
    "hash": lambda x: next(iter({x[0]: 1})),
    "ctypes": lambda x: x.ctypes.data,
    "memoryview": lambda x: memoryview(x)[0],
    "ndarray": lambda x: np.ndarray(4, buffer=x)[0],
}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("is_caught", [False, True])
def test_a_refusal_names_the_function_the_line_and_the_remedy(name, is_caught):
    def loss(x):
        try:
            return REFUSED[name](x)
        except Exception:
            if is_caught:
                return 1e10
            raise

    line = REFUSED[name].__code__.co_firstlineno
    with pytest.raises(ut.GradientError, match=rf"{name}.*test_refusals\.py:{line}\b.*ut\.custom_vjp"):
        ut.grad(loss)(X)
    assert_array_equal(ut.grad(lambda x: x @ x)(X), 2 * X)


@pytest.mark.parametrize("name", REFUSED)
def test_the_same_calls_are_allowed_on_a_constant(name):
    assert_array_equal(ut.grad(lambda x: (REFUSED[name](ut.stop_gradient(x)), x.sum())[1])(X), 1)


def test_a_refusal_is_not_buried_under_another_error():
    def loss(x):
        try:
            pickle.dumps(x)
        except TypeError as error:
            raise RuntimeError("bad input") from error

    with pytest.raises(ut.GradientError, match="Pickling"):
        ut.grad(loss)(X)


def test_an_exact_fraction_is_refused_or_constant():
    assert_array_equal(ut.grad(lambda x: x[0] * float(fractions.Fraction(ut.stop_gradient(x[1]))))(X), [X[1], 0, 0, 0])
    with pytest.raises(ut.GradientError, match="as_integer_ratio"):
        ut.grad(lambda x: float(fractions.Fraction(x[0])))(X)


def test_compiled_code_that_only_inspects_gets_the_values():
    def loss(x):
        matrix = np.outer(x, x)
        labels, count = scipy.ndimage.label(x > 0.5)
        is_special = scipy.linalg.issymmetric(matrix) and scipy.linalg.bandwidth(np.triu(matrix)) == (0, 3)
        return x[scipy.linalg.blas.idamax(x)] ** 2 * (count + labels[1]) if is_special else 0.0

    check(loss)


def test_a_custom_rule_may_hand_pointers_to_a_library():
    def copied(x):
        source, target = np.ascontiguousarray(x), np.empty_like(x)
        ctypes.memmove(target.ctypes.data, source.ctypes.data, source.nbytes)
        return target

    function = ut.custom_vjp(copied)
    function.defvjp(lambda x: (copied(x * x), x), lambda x, g: (2 * copied(x) * copied(g),))
    value, gradient = ut.value_and_grad(lambda x: np.sum(function(x)))(X)
    assert_allclose([value, *gradient], [X @ X, *(2 * X)])


def test_a_result_with_no_rule_may_steer_the_program():
    check(lambda x: x[0] ** 2 if scipy.linalg.blas.ddot(x, x) > 1 else x[0])


def test_a_result_that_depends_only_on_comparisons_warns():
    def bisection(x):
        low, high = 0.0, 2.0
        for _ in range(30):
            middle = (low + high) / 2
            low, high = (middle, high) if middle**2 < x else (low, middle)
        return low

    with pytest.warns(ut.GradientWarning, match="only through comparisons"):
        assert ut.grad(bisection)(2.0) == 0
    with warnings.catch_warnings(action="error"):
        assert ut.grad(lambda x: 1.0)(2.0) == 0
        assert ut.hessian(lambda x: x if x > 0 else -x)(2.0) == 0
        assert_allclose(ut.grad(lambda x: (r := bisection(x)) - (r * r - x) / (2 * r))(2.0), 0.5 / math.sqrt(2))


def test_a_function_with_no_source_runs_by_dispatch_and_its_refusals_say_why():
    assert_array_equal(ut.grad(unreadable("def f(x): return np.sum(x * x)"))(X), 2 * X)
    with pytest.raises(ut.GradientError, match="could not read f, because Python keeps no source"):
        ut.grad(unreadable("def f(x): return np.sum(np.array([x[0], x[1]]))"))(X)


def test_a_function_with_no_source_keeps_its_own_globals():
    function = unreadable("def f(x):\n def count():\n  global calls; calls += 1\n count(); return x @ x", calls=0)
    ut.grad(function)(X)
    assert function.__globals__["calls"] == 1


def test_with_no_source_an_ndarray_with_one_name_may_be_accumulated_into():
    text = "def f(x):\n total = np.ones(4)\n for _ in range(2): total += x\n return total @ total"
    check(unreadable(text))


@pytest.mark.parametrize(
    "body",
    [
        "alias = total = np.zeros(4); total += x; return np.sum(alias)",
        "total = np.zeros(4); view = total[:2]; total += x; return np.sum(view) + np.sum(total)",
        "totals = [np.zeros(4)] * 2; totals[0] += x; return np.sum(totals[1])",
        "out = np.zeros(4); np.add(out, x, out=out); return np.sum(out)",
        "out = np.zeros(6); out[:4] += x; return np.sum(out)",
        "out = np.zeros(4); out[0] = x[0]; return np.sum(out)",
    ],
)
def test_with_no_source_other_stores_are_refused(body):
    with pytest.raises(ut.GradientError, match="could not read f"):
        ut.grad(unreadable(f"def f(x): {body}"))(X)


def test_a_function_with_no_source_is_given_the_shadow_or_refused():
    def loss(x, read):
        buffer[:] = x
        return read(buffer) * x[0]

    buffer = np.zeros(4)
    check(lambda x: loss(x, unreadable("def f(u): return u @ u")))
    with pytest.raises(ut.GradientError, match="see an ndarray"):
        ut.grad(loss)(X, unreadable("def f(_): return 1.0 if buffer[0] > 0 else 2.0", buffer=buffer))
    assert_array_equal(buffer, X)


def test_a_read_or_a_write_through_a_pointer_is_noticed():
    def loss(x, is_writing):
        buffer[:] = x
        if is_writing:
            ctypes.memset(address, 0, 8)
            return buffer[0]
        return x[0] * ctypes.c_double.from_address(address).value

    buffer = np.zeros(4)
    address = buffer.ctypes.data
    for is_writing in False, True:
        with pytest.raises(ut.GradientError, match="wrote to" if is_writing else "read an ndarray"):
            ut.grad(loss)(X, is_writing)


RISKY = {
    "overflow": lambda x: np.exp(1000 * x),
    "division": lambda x: 1 / (x - x[0]),
    "invalid": lambda x: np.sqrt(x - 1),
    "hidden overflow": lambda x: 1 / (1 + np.exp(1000 * x)),
    "method": lambda x: (1e200 * x).prod(),
    "in place": lambda x: x.copy().__itruediv__(0),
    "scalar": lambda x: (x[0] - x[0]) / (x[0] - x[0]),
    "nothing": lambda x: np.sinc(x - x[0]) + np.logaddexp(1000 * x, 1000 * x) + np.log(x),
}


def _guarded(risky, manager, error):
    def loss(x):
        try:
            with manager():
                return np.sum(risky(x))
        except error:
            return x @ x

    return loss


@pytest.mark.parametrize("name", RISKY)
def test_floating_point_errors_are_raised_when_the_program_asks(name, mode):
    check(_guarded(RISKY[name], lambda: np.errstate(all="raise"), FloatingPointError))
    check(_guarded(RISKY[name], lambda: warnings.catch_warnings(action="error"), RuntimeWarning))


def test_the_request_may_come_from_outside_or_from_a_decorator():
    with np.errstate(over="raise"):
        for transform in ut.grad, ut.vmap, ut.jit:
            with pytest.raises(FloatingPointError, match="overflow"):
                transform(lambda x: np.sum(np.exp(1000 * x)))(X)
    with pytest.raises(FloatingPointError, match="overflow"):
        ut.vjp(np.errstate(over="raise")(lambda x: np.exp(1000 * x)), X)
    assert ut.vjp(lambda x: np.exp(1000 * x), X)[0][-1] == np.inf


def test_a_replay_raises_too():
    step = ut.jit(lambda x: np.exp(x))
    step(X), step(X)
    with np.errstate(over="raise"):
        step(X), step(X)
        with pytest.raises(FloatingPointError):
            step(1000 * X)
