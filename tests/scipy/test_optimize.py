"""Roots, minima and fits. Each problem has a solution in closed form, whose differences are the expected values."""

import math
import warnings

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize as so
from scipy import sparse

import undertow as ut
from solving import P, check, differences
from undertow.frontend.solvers.optimize import inverses

T = np.linspace(0.0, 2.0, 9)
NOISE = 0.05 * np.sin(7 * np.arange(9))
INF = np.inf


pytestmark = pytest.mark.usefixtures("interpreted")


def cubic(x, a, b):
    return a * x**3 - math.exp(b)


def cube_root(p):
    return np.cbrt(np.exp(p[1]) / p[0])


SCALAR_ROOTS = {
    **{
        solver.__name__: lambda p, solver=solver: solver(cubic, 0, 3, args=(p[0], p[1]))
        for solver in (so.brentq, so.brenth, so.bisect, so.ridder, so.toms748)
    },
    "loose": lambda p: so.bisect(lambda x: cubic(x, *p), 0, 3, xtol=1e-3),
    "moving bracket": lambda p: so.brentq(lambda x: cubic(x, *p), -p[1], 3 * p[0], disp=False),
    "summary": lambda p: so.brentq(f=lambda x: cubic(x, *p), a=0, b=3, full_output=True)[1].root,
    "secant": lambda p: so.newton(cubic, p[0], args=(p[0], p[1])),
    "newton": lambda p: so.newton(cubic, 1.0, lambda x, a, b: 3 * a * x**2, tuple(p)),
    "complex": lambda p: 2 * so.newton(lambda z: p[0] * z**3 + np.exp(p[1]), 0.5 + 1j).real,
    "root_scalar": lambda p: so.root_scalar(cubic, tuple(p), bracket=[0, 3]).root,
    "with slope": lambda p: so.root_scalar(lambda x: (cubic(x, *p), 3 * p[0] * x**2), x0=1, fprime=True).root,
    "fsolve": lambda p: so.fsolve(lambda x: p[0] * x**3 - np.exp(p[1]), 1.0)[0],
    "fixed_point": lambda p: so.fixed_point(lambda x: np.sqrt(np.exp(p[1]) / p[0] / x), 1.0),
    "minimize_scalar": lambda p: so.minimize_scalar(lambda x: p[0] * x**4 / 4 - np.exp(p[1]) * x).x,
    "golden": lambda p: so.golden(lambda x: p[0] * x**4 / 4 - np.exp(p[1]) * x),
    "brent": lambda p: so.brent(lambda x, a: a * x**4 / 4 - np.exp(p[1]) * x, (p[0],), (0, 1)),
    "fminbound": lambda p: so.fminbound(lambda x: p[0] * x**4 / 4 - np.exp(p[1]) * x, 0, 3 * p[0]),
}


@pytest.mark.parametrize("name", SCALAR_ROOTS)
def test_one_unknown(name):
    check(SCALAR_ROOTS[name], cube_root, order=2 if name in ("brentq", "complex", "golden") else 1)


def test_every_transform():
    root, direction = SCALAR_ROOTS["brentq"], np.array([0.4, -1.0])
    slope = differences(cube_root, P)
    assert_allclose(ut.jvp(root, (P,), (direction,))[1], slope @ direction)
    assert_allclose(ut.grad(ut.checkpoint(lambda p: root(np.exp(np.log(p))) ** 2))(P), 2 * cube_root(P) * slope)
    assert_allclose(ut.vmap(ut.grad(lambda w: w * root(P)))(np.ones(2)), cube_root(P))
    third = ut.grad(ut.grad(ut.grad(lambda a: so.brentq(lambda x: x**3 - a, 0, 3))))
    assert_allclose(third(2.0), 10 / 27 * 2 ** (-8 / 3))
    compiled = ut.jit(ut.grad(root))
    with pytest.warns(ut.JitWarning):
        for x in P, 1.1 * P, 1.2 * P:
            assert_allclose(compiled(x), differences(cube_root, x))
    with pytest.raises(ut.BatchingError, match="brentq solves one problem at a time"):
        ut.vmap(root)(np.stack([P, P]))


def test_arrays_of_roots():
    scales = np.linspace(1, 2, 12).reshape(3, 4)

    def program(p):
        return so.newton(lambda x: p[0] * x**3 - np.exp(p[1]) * scales, np.ones((3, 4)))

    check(program, lambda p: cube_root(p) * np.cbrt(scales), order=2)


def test_a_jacobian_that_is_diagonal_only_at_the_point():
    def matrix(p):
        return np.eye(8) + (p[0] - P[0]) * np.eye(8, k=1)

    def program(p):
        return so.fsolve(lambda x: matrix(p) @ x - p[1], np.ones(8))

    check(program, lambda p: np.linalg.solve(matrix(p), np.full(8, p[1])), order=2)


def test_a_system_that_is_solved_by_iteration(monkeypatch):
    monkeypatch.setattr(inverses, "_MAX_DENSE", 2)

    def matrix(p):
        return 3 * np.eye(3) + p[0] * np.eye(3, k=1)

    def program(p):
        return so.newton_krylov(lambda x: matrix(p) @ x**3 - p[1], np.full(3, 0.5))

    check(program, lambda p: np.cbrt(np.linalg.solve(matrix(p), np.full(3, p[1]))), order=2)


def test_a_differentiated_sparse_matrix():
    def program(p):
        return so.lsq_linear(sparse.diags_array([p, [1.0]], offsets=[0, 1], shape=(2, 2)), [1, 1]).x

    check(program, lambda p: np.array([(1 - 1 / p[1]) / p[0], 1 / p[1]]))


def test_elementwise():
    elementwise = pytest.importorskip("scipy.optimize.elementwise")

    def exact(p):
        return cube_root(p) * np.cbrt(1 + T)

    def root(p):
        f, args = (lambda x, c: p[0] * x**3 - c), (np.exp(p[1]) * (1 + T),)
        return elementwise.find_root(f, elementwise.bracket_root(f, 0.0, args=args).bracket, args=args).x

    check(root, exact)

    def f(x, a, c):
        return a * x**4 / 4 - c * x

    check(lambda p: elementwise.find_minimum(f, (0, 1, 4), args=(p[0], np.exp(p[1]) * (1 + T))).x, exact)


def system(x, p):
    return [x[0] * x[1] - p[0], x[0] - np.exp(p[1]) * x[1]]


SYSTEMS = {
    "fsolve": lambda p: so.fsolve(system, [1, 1], p),
    "full": lambda p: (lambda x, info, *_: x + info["fvec"])(*so.fsolve(system, p, p, full_output=True)),
    "root": lambda p: (lambda r: r.x + r.fun)(so.root(system, [1, 1], (p,))),
    "lm": lambda p: so.root(lambda x: [*system(x, p), 2 * system(x, p)[0]], [1, 1], method="lm").x,
    "krylov": lambda p: so.root(lambda x: np.array(system(x, p))[::-1], [1.5, 0.8], method="krylov").x,
    "broyden1": lambda p: so.broyden1(lambda x: system(x, p), [1.5, 0.8]),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_systems(name):
    check(SYSTEMS[name], lambda p: np.sqrt(p[0] * np.exp([p[1], -p[1]])), order=2 if name == "root" else 1)


def bowl(x, p):
    return np.exp(x[0]) - p[0] * x[0] + (x[1] - p[1] * x[0]) ** 2 + p[1] ** 2


def bowl_gradient(x, p):
    return np.array([np.exp(x[0]) - p[0] - 2 * p[1] * (x[1] - p[1] * x[0]), 2 * (x[1] - p[1] * x[0])])


def at(x, p):
    return np.array([*x, bowl(x, p)])


def of_result(result):
    return np.append(result.x, result.fun)


def of_pair(result):
    return np.append(result[0], result[1])


BOX, START = [(-1, 1), (-1, 1)], [0.5, 0.5]
MINIMA = {
    **{
        method: lambda p, method=method: of_result(so.minimize(bowl, START, p, method))
        for method in ("BFGS", "Nelder-Mead", "Powell", "CG", "L-BFGS-B", "TNC", "SLSQP")
    },
    "jac": lambda p: of_result(so.minimize(bowl, p, (p,), "Newton-CG", bowl_gradient, callback=lambda xk: None)),
    "both": lambda p: of_result(so.minimize(ut.value_and_grad(bowl), START, p, jac=True, bounds=BOX)),
    "fmin": lambda p: of_pair(so.fmin(bowl, START, (p,), disp=0, full_output=True)),
    "fmin_powell": lambda p: at(so.fmin_powell(bowl, START, (p,), disp=0, retall=True)[0], p),
    "fmin_cg": lambda p: at(so.fmin_cg(bowl, START, bowl_gradient, (p,), disp=0), p),
    "fmin_bfgs": lambda p: of_pair(so.fmin_bfgs(bowl, START, args=(p,), disp=0, full_output=True)),
    "fmin_ncg": lambda p: at(so.fmin_ncg(bowl, START, bowl_gradient, args=(p,), disp=0), p),
    "fmin_l_bfgs_b": lambda p: of_pair(so.fmin_l_bfgs_b(bowl, START, args=(p,), approx_grad=True)),
    "fmin_tnc": lambda p: at(so.fmin_tnc(bowl, START, bowl_gradient, (p,), disp=0)[0], p),
    "brute": lambda p: at(so.brute(bowl, BOX, (p,), 3), p),
    "shgo": lambda p: of_result(so.shgo(bowl, BOX, (p,))),
    "direct": lambda p: of_result(so.direct(bowl, BOX, args=(p,), len_tol=1e-3)),
    "evolution": lambda p: of_result(so.differential_evolution(bowl, BOX, (p,), popsize=3, tol=0.1, seed=0)),
    "annealing": lambda p: of_result(so.dual_annealing(bowl, BOX, (p,), 3, seed=0)),
    "basinhopping": lambda p: of_result(so.basinhopping(bowl, START, 1, minimizer_kwargs={"args": (p,)}, seed=0)),
}


@pytest.mark.parametrize("name", MINIMA)
def test_minima(name):
    check(MINIMA[name], lambda p: at(np.log(p[0]) * np.array([1, p[1]]), p), order=2 if name == "BFGS" else 1)


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "Nelder-Mead", "trust-constr"])
def test_an_active_bound_that_moves(method):
    def program(p):
        lower = [p[1] ** 2, -INF]
        bounds = so.Bounds(lower, INF) if method == "SLSQP" else [(lower[0], None), (None, 5 * p[0])]
        return of_result(so.minimize(bowl, START, p, method, bounds=bounds))

    check(program, lambda p: at([p[1] ** 2, p[1] ** 3], p), order=2 if method == "L-BFGS-B" else 1)


def test_bounds_of_a_scalar():
    check(
        lambda p: of_result(so.minimize_scalar(lambda x: -x, bounds=(0, p[0] ** 2))),
        lambda p: p[0] ** 2 * np.array([1, -1]),
    )
    # This minimum is near a bound, at which the function is infinite.
    check(lambda p: so.fminbound(lambda x: x - 1e-3 * p[0] * np.log(x), 0, 1, xtol=1e-7), lambda p: 1e-3 * p[0])


def test_the_gradient_at_a_bound():
    def program(p):
        return so.minimize(bowl, START, p, bounds=[(0.5, 1), (-1, 1)]).jac

    check(program, lambda p: bowl_gradient([0.5, 0.5 * p[1]], p))


def _distance(x, p):
    return (x[0] - 2 * p[0]) ** 2 + (x[1] - 1) ** 2


def _inside(x, p):
    return p[1] ** 2 - np.dot(x, x)


CONSTRAINED = {
    "inequality": lambda p: (
        so.minimize(
            _distance,
            START,
            p,
            constraints=[{"type": "ineq", "fun": _inside, "args": (p,)}, {"type": "ineq", "fun": lambda x: x + p[0]}],
        ).x
    ),
    "equality": lambda p: (
        so.minimize(_distance, START, p, constraints={"type": "eq", "fun": lambda x: _inside(x, p)}).x
    ),
    "nonlinear": lambda p: (
        so.minimize(
            _distance, START, p, "trust-constr", constraints=so.NonlinearConstraint(lambda x: x @ x, -INF, p[1] ** 2)
        ).x
    ),
    "fmin_slsqp": lambda p: so.fmin_slsqp(_distance, START, ieqcons=[_inside], args=(p,), iprint=0),
    "fmin_cobyla": lambda p: so.fmin_cobyla(_distance, START, _inside, (p,), rhoend=1e-3),
}


@pytest.mark.parametrize("name", CONSTRAINED)
def test_active_constraints(name):
    def exact(p):
        return p[1] * np.array([2 * p[0], 1]) / np.hypot(2 * p[0], 1)

    check(CONSTRAINED[name], exact, order=2 if name == "inequality" else 1)


@pytest.mark.parametrize("lead", [0.1, 3.0])
def test_weights_on_a_simplex(lead):
    """With the greater lead, more limits are active than there are unknowns."""

    def program(p):
        aim, total = np.array([p[0] + lead, p[0] * p[0] - 0.3, -p[1]]), so.LinearConstraint(np.ones(3), 1, 1)
        return so.minimize(lambda w: np.sum((w - aim) ** 2), np.ones(3) / 3, bounds=[(0, 1)] * 3, constraints=total).x

    def first(p):
        return min((1 + p[0] + lead - p[0] * p[0] + 0.3) / 2, 1)

    check(program, lambda p: np.array([first(p), 1 - first(p), 0]))


def data(p):
    return p[0] * np.cos(p[1] * T) + NOISE


def line(t, slope, logarithm):
    return slope * t + np.exp(logarithm)


def regression(p, weights=1.0, is_absolute=False):
    """The fit of `line` to `data`: parameters, residuals, Jacobian and covariance."""
    basis, y = np.stack([T, T**0], 1) * np.reshape(weights, (-1, 1)), data(p) * weights
    slope, level = np.linalg.lstsq(basis, y)[0]
    residuals, jacobian = basis @ [slope, level] - y, basis * [1, level]
    variance = 1 if is_absolute else residuals @ residuals / 7
    return np.array([slope, np.log(level)]), residuals, jacobian, np.linalg.inv(jacobian.T @ jacobian) * variance


def joined(*parts):
    return np.concatenate([np.ravel(part) for part in parts])


def test_least_squares():
    def program(p):
        r = so.least_squares(lambda x, y: line(T, *x) - y, [0, 0], kwargs={"y": data(p)})
        return joined(r.x, r.fun, r.jac, r.cost, r.grad)

    def exact(p):
        x, residuals, jacobian, _ = regression(p)
        return joined(x, residuals, jacobian, residuals @ residuals / 2, [0, 0])

    check(program, exact, order=2)


def test_leastsq():
    def program(p):
        return joined(*so.leastsq(lambda x, y: line(T, *x) - y, [0, 0], data(p), full_output=True)[:2])

    check(program, lambda p: joined(*regression(p, is_absolute=True)[::3]))


@pytest.mark.parametrize("method", ["lm", "trf"])
@pytest.mark.parametrize("is_matrix", [False, True])
def test_curve_fit(method, is_matrix):
    def program(p):
        sigma = np.diag((p[0] + T) ** 2) if is_matrix else p[0] + T
        return joined(*so.curve_fit(line, T, data(p), sigma=sigma, absolute_sigma=is_matrix, method=method))

    check(program, lambda p: joined(*regression(p, 1 / (p[0] + T), is_matrix)[::3]), order=1 if is_matrix else 2)


def test_curve_fit_omits_nan():
    def program(p):
        return joined(*so.curve_fit(line, [*T, 3.0], [*data(p), np.nan], nan_policy="omit"))

    check(program, lambda p: joined(*regression(p)[::3]))


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_robust_losses(loss):
    influence = {"soft_l1": lambda z: (1 + z) ** -0.5, "huber": lambda z: np.maximum(z, 1) ** -0.5}
    influence |= {"cauchy": lambda z: 1 / (1 + z), "arctan": lambda z: 1 / (1 + z * z)}

    def exact(p):
        def weighted(x):
            return np.sum((x - data(p)) * influence[loss](((x - data(p)) / (p[1] / 2)) ** 2))

        return [so.brentq(weighted, 0.7, 1.4, xtol=1e-15)]

    check(lambda p: so.least_squares(lambda x: x - data(p), 1.0, loss=loss, f_scale=p[1] / 2).x, exact)


def test_linear_fits_with_active_bounds():
    def matrix(p):
        return np.stack([T, T**0 + p[1] * T * T / 9], 1)

    def exact(p, slope):
        a, b = matrix(p).T
        level = b @ (data(p) - slope * a) / (b @ b)
        return np.array([slope, level, np.linalg.norm(slope * a + level * b - data(p))])

    def bounded(p):
        result = so.lsq_linear(matrix(p), data(p), ([-p[1] / 9, -INF], INF))
        return np.append(result.x, np.sqrt(2 * result.cost))

    check(lambda p: of_pair(so.nnls(matrix(p), data(p))), lambda p: exact(p, 0.0), order=2)
    check(bounded, lambda p: exact(p, -p[1] / 9))

    def program(p):
        return so.least_squares(lambda x: matrix(p) @ x - data(p), [1, 1], bounds=(p[1] / 9, 9)).x

    check(program, lambda p: exact(p, p[1] / 9)[:2])


def test_what_the_function_keeps_moves_with_the_root():
    class Reactor:
        def balance(self, x):
            self.heat = self.p[1] * x**2
            return cubic(x, *self.p)

    def program(p):
        reactor = Reactor()
        reactor.p = p
        so.brentq(reactor.balance, 0, 3, xtol=1e-15)
        return reactor.heat

    expected = differences(lambda p: p[1] * cube_root(p) ** 2, P)
    assert_allclose(ut.grad(program)(P), expected)
    assert_allclose(ut.hessian(program)(P), differences(ut.grad(program), P))


def test_a_cache_of_the_last_point():
    def program(p):
        last = {"x": None}

        def residual(x):
            if last["x"] is None or not np.array_equal(x, last["x"]):
                last.update(x=x.copy(), cube=p[0] * x**3)
            return last["cube"] + x - x[0] - np.exp(p[1])

        return so.fsolve(residual, 1.0)[0]

    check(program, cube_root)


def test_bounds_in_a_list_that_the_function_captures():
    def program(p):
        lower = [p[0]]
        return so.least_squares(lambda x: x * p[1] * len(lower), 2.0, bounds=(lower, 9)).x

    check(program, lambda p: p[:1])


def test_solvers_nest():
    def program(p):
        def inverse(y):
            return so.brentq(lambda x: p[0] * x**3 - y, -5, 5)

        return so.minimize_scalar(lambda y: (inverse(y) - p[1]) ** 2, (0.1, 0.5)).x

    check(program, lambda p: p[0] * p[1] ** 3, order=2)


WITHOUT_DERIVATIVE = {
    "cut short": (lambda p: so.brentq(lambda x: cubic(x, *p), 0, 9, maxiter=4, disp=False), "did not converge"),
    "one step": (lambda p: so.newton(lambda x: x * x - 2, p[0], maxiter=1, disp=False), "did not converge"),
    "no root": (lambda p: so.fsolve(lambda x: x * x + p[0], 1.0)[0], "did not converge|singular"),
    "few steps": (lambda p: so.minimize(bowl, [3, 3], p, options={"maxiter": 2}).fun, "did not converge"),
    "double root": (lambda p: so.fsolve(lambda x: x * x - 2 * x + 1 - (p[0] - P[0]), 2.0)[0], "singular"),
    "triple root": (lambda p: so.brentq(lambda x: x**3 - (p[0] - P[0]), -1, 2, maxiter=500), "singular"),
    "redundant": (lambda p: so.fsolve(lambda x: (x[0] + x[1] - p[0]) * np.array([1, 3]), [0, 0])[0], "singular"),
    "jump": (lambda p: so.brentq(lambda x: np.sign(x - p[0]) + x / 9, 0, 3), "jump"),
    "comparison": (lambda p: so.bisect(lambda x: 1.0 if x > p[0] else -1.0, 0, 3), "jump"),
    "pole": (lambda p: so.brentq(lambda x: np.tan(x * p[0]), 1, 2), "singular"),
    "kink": (lambda p: so.minimize_scalar(lambda x: 9 * abs(x - p[0]) + x * x).x, "kink"),
    "flat": (lambda p: so.minimize(lambda x: (x[0] + x[1] - p[0]) ** 2, START).x[0], "singular"),
    "hess_inv": (lambda p: so.minimize(bowl, START, p).hess_inv[0, 0], "'hess_inv'"),
    "operator": (lambda p: so.minimize(bowl, START, p, "L-BFGS-B").hess_inv.todense()[0, 0], "'hess_inv'"),
    "bracket": (lambda p: so.bracket(lambda x: (x - p[0]) ** 2)[1], "comparing"),
    "grid": (lambda p: so.brute(bowl, BOX, (p,), 3, finish=None)[0], "finish=None"),
    "no rule": (lambda p: so.brentq(lambda x: scipy.special.it2struve0(x) - p[1], 0.1, 3), "it2struve0"),
}


@pytest.mark.parametrize("name", WITHOUT_DERIVATIVE)
def test_a_gradient_is_refused_only_if_it_reaches_the_result(name):
    program, reason = WITHOUT_DERIVATIVE[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        with pytest.raises(ut.GradientError, match=rf"test_optimize\.py:\d+.*({reason})"):
            ut.grad(program)(P)
        for stopped in (lambda p: ut.stop_gradient(program(p))), (lambda p: program(ut.stop_gradient(p))):
            assert_array_equal(ut.grad(lambda p: p[0] * stopped(p))(P), [program(P), 0])  # noqa: B023


def test_failures_and_results_are_scipys():
    with pytest.raises(ValueError, match="different signs"):
        ut.grad(lambda p: so.brentq(lambda x: x + p[0], 0, 1))(P)
    with pytest.raises(TypeError, match="missing"):
        ut.grad(lambda p: so.brentq(lambda x: x + p[0], 0))(P)
    kept, calls = [], []

    def program(p):
        kept.append(so.minimize(bowl, START, p))
        so.brentq(lambda x: calls.append(x) or x - 1, 0, 3)
        return kept[-1].fun

    ut.grad(program)(P)
    count = len(calls)
    program(P)
    assert calls[:count] == calls[count:]
    assert {key: type(x) for key, x in kept[0].items()} == {key: type(x) for key, x in kept[1].items()}
    assert repr(kept[0]) == repr(kept[1])
