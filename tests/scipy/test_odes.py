"""Derivatives through `solve_ivp` and `odeint`, against solutions in closed form and against differences."""

import copy
import math
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import ODEintWarning, odeint, solve_ivp
from scipy.linalg import expm

import undertow as ut
from differences import numeric_gradient

TIGHT = {"rtol": 1e-9, "atol": 1e-11}
TIMES = np.array([0.5, 1.0, 2.0])

pytestmark = pytest.mark.usefixtures("interpreted")


def assert_as(exact, function, point, rtol=1e-6, order=2):
    """`exact` is the solution in closed form, which has no solver in it."""
    point = np.array(point, float)
    assert_allclose(function(point), exact(point), rtol=rtol, atol=rtol)
    for derivative in (ut.jacobian, ut.hessian)[:order]:
        assert_allclose(derivative(function)(point), derivative(exact)(point), rtol=rtol, atol=rtol)


def last(rhs, y0, end=2.0, **options):
    return solve_ivp(rhs, (0, end), y0, **TIGHT | options).y[:, -1]


def logistic(p, t=TIMES):
    return 1 / (1 + (1 / p[1] - 1) * np.exp(-p[0] * t))


@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"])
def test_every_method_gives_scipys_result_and_the_equations_derivative(method):
    results = []

    def solved(p):
        options = {"method": method, "t_eval": TIMES, "args": (p[0],), "rtol": 1e-6, "atol": 1e-8}
        results.append(solve_ivp(lambda t, y, rate: rate * y * (1 - y), (0, 5), p[1:], **options))
        return results[-1].y[0]

    assert_as(logistic, solved, [1.3, 0.2], rtol=3e-5, order=1)
    plain, differentiated = results
    assert type(differentiated.y) is np.ndarray
    assert plain.keys() == differentiated.keys()
    for name in plain:
        assert_array_equal(differentiated[name], plain[name])


def test_limits_and_times_move_forwards_and_backwards():
    def solved(p):
        times = p[2] + (p[3] - p[2]) * np.array([0, 0.5, 1])
        return solve_ivp(lambda t, y: -p[0] * t * y, p[2:], [p[1]], t_eval=times, **TIGHT).y[0]

    def exact(p):
        return p[1] * np.exp(-p[0] * ((p[2] + (p[3] - p[2]) * np.array([0, 0.5, 1])) ** 2 - p[2] ** 2) / 2)

    assert_as(exact, solved, [0.7, 2.0, 0.25, 1.5])
    assert_as(exact, solved, [0.7, 2.0, 1.5, 0.25], order=1)


def test_forward_mode_and_third_derivatives():
    def solved(p):
        return odeint(lambda y, t: p[0] * y * (1 - y), p[1], [0, p[2]], **TIGHT)[1, 0]

    def third(function):
        return ut.jvp(ut.hessian(function), (np.array([1.3, 0.2, 1.5]),), (np.array([1.0, -1.0, 2.0]),))[1]

    assert_allclose(third(solved), third(lambda p: logistic(p, p[2])), rtol=1e-5)


def test_an_interval_of_no_length():
    assert_allclose(ut.grad(lambda p: last(lambda t, y: -p[0] * y, [p[1]], p[2])[0])(np.array([2.0, 3, 0])), [0, 1, -6])
    assert_allclose(ut.grad(lambda y: odeint(lambda y, t: -y, y, [1.0])[0, 0])(2.0), 1)


def test_odeint_takes_its_options():
    reports = []

    def solved(p):
        options = {"Dfun": lambda t, y, k: [[k * (1 - 2 * y[0])]], "tfirst": True, "full_output": True, "tcrit": [2.0]}
        states, report = odeint(lambda t, y, k: k * y * (1 - y), p[1], [0, *TIMES], (p[0],), **options)
        reports.append(report)
        return states[1:, 0]

    assert_as(logistic, solved, [1.3, 0.2], order=1)
    assert_array_equal(reports[0]["nfe"], reports[1]["nfe"])


def test_a_complex_state_and_a_vectorized_function():
    def solved(p):
        return last(lambda t, y: np.vstack([(1j * p[0] - p[1]) * y[0, :]]), [1 + 1j * p[1]], vectorized=True).imag

    assert_as(lambda p: np.array([(1 + 1j * p[1]) * np.exp(2j * p[0] - 2 * p[1])]).imag, solved, [1.3, 0.2])


def test_the_tolerance_is_met_where_only_the_sensitivity_moves():
    def forced(p):
        return solve_ivp(lambda t, y: [p[0] * math.cos(40 * t) + p[1] * p[2] * math.cos(90 * t)], (0, 5), [0]).y[0, -1]

    assert_allclose(ut.grad(forced)(np.zeros(3)), [math.sin(200) / 40, 0, 0], rtol=1e-3)
    assert_allclose(ut.hessian(forced)(np.zeros(3))[1, 2], math.sin(450) / 90, rtol=1e-3)


def test_many_parameters_at_rest_in_a_pulse_that_scipy_steps_over():
    def filled(rates):
        return solve_ivp(lambda t, y: [rates[int(100 * t) - 300] if 3 <= t < 3.2 else 0], (0, 9), [0]).y[0, -1]

    assert_allclose(ut.grad(filled)(np.zeros(20)), 0.01, rtol=1e-6)
    assert_allclose(ut.jvp(filled, (np.zeros(20),), (np.arange(20.0),))[1], 1.9, rtol=1e-6)


@pytest.mark.parametrize(("size", "kind"), [(5, "dense"), (24, "sparse"), (24, "stiff"), (50, "dense")])
def test_linear_systems_with_many_parameters(size, kind):
    random = np.random.default_rng(0)
    coupling = random.standard_normal((size, size)) / size if kind == "dense" else np.eye(size, k=1)
    coupling = coupling - np.diag(np.logspace(0, 5 if kind == "stiff" else 0, size))
    point, weights = random.uniform(0, 1, (2, 20)), random.uniform(0, 1, size)
    spread = random.uniform(0, 1, (20, size)) / 10

    def solved(p):
        matrix = coupling - np.diag(p[0] @ spread)
        return weights @ last(lambda t, y: matrix @ y, p[1] @ spread, 1.0, method="LSODA", rtol=1e-7, atol=1e-9)

    def exact(p):
        return weights @ expm(coupling - np.diag(p[0] @ spread)) @ (p[1] @ spread)

    assert_allclose(ut.grad(solved)(point), ut.grad(exact)(point), rtol=1e-5)
    if kind == "sparse":
        assert_allclose(ut.hvp(solved, (point,), (point,)), ut.hvp(exact, (point,), (point,)), rtol=1e-5, atol=1e-7)


def test_robertsons_reactions():
    def logs(p, end=1e6):
        a, b, c = np.exp(p[:3]) * [0.04, 3e7, 1e4]

        def rates(y, t):
            return [c * y[1] * y[2] - a * y[0], a * y[0] - c * y[1] * y[2] - b * y[1] ** 2, b * y[1] ** 2]

        states = odeint(rates, [1, 0, 0], [0, 1, 1e3, end * np.exp(p[3])], rtol=1e-10, atol=1e-18, mxstep=5000)
        return np.sum(np.log(states[1:, :2]))

    assert_allclose(ut.grad(logs)(np.zeros(4)), numeric_gradient(logs, np.zeros(4), 1e-3), rtol=1e-5)


def test_a_sudden_transition_does_not_magnify_the_errors():
    def oscillator(p, rtol=1e-7):
        def slope(y, t):
            return [y[1], 500 * p[0] * (1 - y[0] ** 2) * y[1] - y[0]]

        return odeint(slope, [p[1], 0], [0, 600], rtol=rtol, atol=rtol / 100, mxstep=50_000)[1, 0]

    point = np.array([1.0, 2.0])
    assert_allclose(ut.grad(oscillator)(point), numeric_gradient(lambda p: oscillator(p, 1e-12), point, 1e-4), 2e-5)


def test_a_solution_that_strays_at_the_default_tolerance_does_not_spoil_the_derivative():
    def prey(p, **options):
        def slope(t, y):
            return [(p[0] - y[1]) * y[0], (y[0] - p[1]) * y[1]]

        return solve_ivp(slope, (0, 15), [1, 1], **options).y[0, -1]

    point = np.array([1.5, 3.0])
    assert_allclose(ut.grad(prey)(point), numeric_gradient(lambda p: prey(p, **TIGHT), point, 1e-4), rtol=5e-3)


def test_events_and_dense_output():
    def solved(p):
        def cooled(t, y):
            return y[0] - p[2]

        cooled.terminal = True
        events = [lambda t, y: t - p[0], cooled]
        result = solve_ivp(lambda t, y: -p[0] * y, (0, np.inf), [p[1]], events=events, dense_output=True, **TIGHT)
        return np.array(
            [
                result.t[-1],
                result.y[0, -1],
                result.y_events[0][0, 0],
                copy.deepcopy(result).sol(result.sol.t_max / 2)[0],
            ]
        )

    def exact(p):
        return np.array([np.log(p[1] / p[2]) / p[0], p[2], p[1] * np.exp(-(p[0] ** 2)), np.sqrt(p[1] * p[2])])

    assert_as(exact, solved, [0.7, 3.0, 0.5])


def test_dense_output_drives_a_later_solve_and_outlives_the_transform():
    kept = []

    def solved(p):
        kept.append(solve_ivp(lambda t, y: -p[0] * y, (0, 2), [1.0], dense_output=True).sol)
        return last(lambda t, y: p[1] * kept[-1](t), [0.0], rtol=1e-6)[0]

    assert_as(lambda p: p[1] * (1 - np.exp(-2 * p[0])) / p[0], solved, [0.7, 3.0], rtol=2e-3, order=1)
    assert_array_equal(pickle.loads(pickle.dumps(kept[1]))(TIMES), kept[0](TIMES))
    assert type(kept[1](TIMES)) is np.ndarray


SWITCHES = {
    "if": lambda t, p: p[1] if t < p[0] else 0,
    "where": lambda t, p: np.where(t < p[0], p[1], 0),
    "sign": lambda t, p: p[1] * (1 + np.sign(p[0] - t)) / 2,
    "plateau": lambda t, p: p[1] if np.maximum(t - p[0], 0) == 0 else 0,
    "floor": lambda t, p: [p[1], 0][math.floor(t / p[0])],
    "remainder": lambda t, p: p[1] * (1 - (t - t % p[0]) / p[0]),
    "searchsorted": lambda t, p: p[1] * (1 - np.searchsorted(p[:1], t)),
    "argmax": lambda t, p: p[1] * np.argmax(np.array([t, p[0]])),
}


@pytest.mark.parametrize("name", SWITCHES)
def test_a_parameter_moves_the_time_of_a_jump(name):
    def solved(p):
        return last(lambda t, y: SWITCHES[name](t, p) - y, [0.0])

    assert_as(lambda p: p[1:] * (np.exp(p[0] - 2) - np.exp(-2)), solved, [1.3, 0.7], order=1 + (name == "if"))


def test_the_state_crosses_a_jump_and_a_kink():
    def jumping(p):
        return last(lambda t, y: [p[0] if y[0] < p[1] else y[0]], [0.0])

    def kinked(p):
        return last(lambda t, y: np.maximum(y, p[1]) * p[0], [0.0])

    assert_as(lambda p: p[1:] * np.exp(2 - p[1] / p[0]), jumping, [1.3, 0.7])
    assert_as(lambda p: p[1:] * np.exp(2 * p[0] - 1), kinked, [1.3, 0.7])


class Model:
    def __init__(self):
        self.matrix, self.work, self.calls, self.log = np.zeros((1, 1)), np.zeros(1), 0, []

    def slope(self, t, y):
        self.calls += 1
        self.work[0] = (self.matrix @ y)[0]
        self.log.append((t, y[0]))
        return self.work.copy()

    def twice(self, rate):
        self.matrix[0, 0] = -rate
        return last(self.slope, last(self.slope, [1.0], rtol=1e-6), rtol=1e-6)[0]


def test_work_arrays_counters_and_logs_are_left_as_scipy_leaves_them():
    plain, model = Model(), Model()
    plain.twice(0.5)
    assert_allclose(ut.grad(model.twice)(0.5), -4 * math.exp(-2), rtol=1e-5)
    assert (model.calls, model.log, model.work) == (plain.calls, plain.log, plain.work)
    assert list(map(type, model.log[-1])) == list(map(type, plain.log[-1]))


def test_what_the_first_call_has_cached_keeps_its_derivative():
    def solved(rate):
        cache = {}

        def slope(t, y):
            if not cache:
                cache["rate"] = rate**2
            return -cache["rate"] * y

        return last(slope, last(slope, [1.0]))[0]

    assert_allclose(ut.grad(solved)(0.5), -4 * math.exp(-1))


def test_a_function_with_a_rule_of_its_own():
    doubled = ut.custom_vjp(lambda x: x)
    doubled.defvjp(lambda x: (x, None), lambda _, g: (2 * g,))
    slope = ut.grad(lambda k: last(lambda t, y: -doubled(k) * y, [1.0], rtol=1e-6)[0])(0.5)
    assert_allclose(slope, -4 * math.exp(-1), rtol=1e-5)


def _failed(p):
    return last(lambda t, y: p * y * y, [1.0], rtol=1e-3)[0]


def _failed_odeint(p):
    with warnings.catch_warnings(action="ignore", category=ODEintWarning):
        return odeint(lambda y, t: -p * y, 1.0, [0, 50], mxstep=3)[0, 0]


def _sliding(p):
    return last(lambda t, y: -p * np.sign(y), [1.0], 1.2, rtol=1e-2, atol=1e-3)[0]


def _random(p):
    random = np.random.default_rng(0)
    return last(lambda t, y: -p * y + random.normal(), [1.0], rtol=0.1)[0]


def _reset(p):
    def slope(t, y):
        y[y > 1.5] = 1
        return [p]

    return last(slope, [1.0], max_step=0.2)[0]


def _stored(p):
    model = Model()
    model.twice(p)
    return model.work[0]


def _extrapolated(p):
    return solve_ivp(lambda t, y: -p * y, (0, 1), [1.0], dense_output=True).sol(2.0)[0]


def _stepping_event(p):
    return solve_ivp(lambda t, y: [p], (0, 2), [0.0], events=lambda t, y: np.sign(y[0] - 1.1)).t_events[0][0]


def _hidden_switch(p):
    return last(lambda t, y: [1.0 if math.isclose(t, p, abs_tol=0.5) else 0.0] - y, [1.0], rtol=1e-3)[0]


def _hidden_bin(p):
    return last(lambda t, y: np.digitize(t, [p]) - y, [1.0], rtol=1e-3)[0]


REFUSALS = {
    _hidden_bin: "compiled code",
    _hidden_switch: "compiled code",
    _failed: "it failed",
    _failed_odeint: "it failed",
    _sliding: "slides|back and forth",
    _random: "another result",
    _reset: "writes to the solver's state",
    _stored: "has stored",
    _extrapolated: "outside the interval",
    _stepping_event: "jumps over it",
}


@pytest.mark.parametrize("function", REFUSALS)
def test_what_has_no_derivative_is_refused(function):
    with pytest.raises(ut.GradientError, match=REFUSALS[function]):
        ut.grad(function)(1.0)


def test_a_failure_is_refused_in_forward_mode_and_harmless_if_unused():
    with pytest.raises(ut.GradientError, match="it failed"):
        ut.jvp(_failed, (1.0,), (1.0,))
    assert ut.grad(lambda p: p * p if _failed(p) > 100 else p)(1.0) == 2


def test_under_the_other_transforms():
    def solved(rate):
        return last(lambda t, y: -rate * y, [1.0], rtol=1e-7)[0]

    replayed = ut.jit(ut.grad(solved))
    with warnings.catch_warnings(action="ignore"):
        for rate in 0.5, 0.6, 0.7:
            assert_allclose(replayed(rate), -2 * math.exp(-2 * rate), rtol=1e-6)
    with ut.config(compile="now"):
        assert_allclose(ut.grad(ut.checkpoint(solved))(0.5), -2 / math.e, rtol=1e-6)
    with pytest.raises(ut.BatchingError):
        ut.vmap(solved)(TIMES)
