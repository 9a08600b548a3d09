"""The minimisers of `scipy.optimize`: what each takes and returns. `minima` has the mathematics."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from undertow.frontend.calls import inside
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import Call, NoDerivative, numeric, solves
from undertow.frontend.solvers.optimize.equations import CONVERGED, FAILED, UNTOLD, Root, slack_of, solved
from undertow.frontend.solvers.optimize.minima import UNBOUNDED, Constraint, Minimum, Point

_STUCK = ("precision loss", "abnormal", "positive directional derivative")


def _pairs(pairs: Any) -> tuple[Any, Any]:
    return tuple(
        [default if pair[side] is None else numeric(pair[side]).reshape(()) for pair in pairs]
        for side, default in enumerate(UNBOUNDED)
    )  # type: ignore[return-value]


def _made_plain(thing: Any) -> Any:
    """A copy of SciPy's `Bounds` or of one of its constraints."""
    new = copy.copy(thing)
    vars(new).update(plain(vars(thing)))
    return new


def _bounds(call: Call) -> Sequence[Any]:
    bounds = call["bounds"]
    if isinstance(bounds, optimize.Bounds):
        call.change(bounds=_made_plain(bounds))
        return bounds.lb, bounds.ub
    if bounds is not None and not hasattr(bounds, "__len__"):  # an iterator can be read once
        call.given["bounds"] = bounds = list(bounds)
    return UNBOUNDED if bounds is None or not len(bounds) else _pairs(bounds)


def _constraint(call: Call, given: Any) -> tuple[Constraint, Any]:
    """A constraint, and its form for SciPy."""
    add = call.callbacks.add
    if isinstance(given, dict) and callable(given.get("fun")):
        bound = {key: add(given[key], given.get("args", ())) for key in ("fun", "jac") if callable(given.get(key))}
        upper = 0.0 if str(given.get("type")).lower() == "eq" else np.inf
        return Constraint(bound["fun"], 0.0, upper), given | {key: f.plain for key, f in bound.items()} | {"args": ()}
    if not isinstance(given, optimize.NonlinearConstraint | optimize.LinearConstraint | optimize.Bounds):
        return Constraint(given, *UNBOUNDED), given  # SciPy says what is wrong with it
    new = _made_plain(given)
    if isinstance(given, optimize.NonlinearConstraint):
        bound = {key: add(vars(given)[key]) for key in ("fun", "jac", "hess") if callable(vars(given)[key])}
        vars(new).update({key: f.plain for key, f in bound.items()})
        return Constraint(bound["fun"], numeric(given.lb), numeric(given.ub)), new
    function = (
        partial(inside(operator.matmul), given.A) if isinstance(given, optimize.LinearConstraint) else operator.pos
    )
    return Constraint(function, given.lb, given.ub), new


def _constraints(call: Call) -> tuple[list[Constraint], list[Any]]:
    """The constraints, and the arrays in them."""
    given = call["constraints"]
    if not given:
        return [], []
    is_one = isinstance(given, dict) or not hasattr(given, "__iter__")
    given = [given] if is_one else list(given)
    pairs = [_constraint(call, each) for each in given]
    call.change(constraints=pairs[0][1] if is_one else [pair[1] for pair in pairs])
    return [pair[0] for pair in pairs], [[getattr(each, key, None) for key in ("A", "lb", "ub")] for each in given]


def _of_result(point: Point) -> Any:
    return {"x": point.x, "fun": point.value}


def _of_pair(point: Point) -> Any:
    return {0: point.x, 1: point.value}


def _value(function: Callable[[Any], Any], has_gradient: bool = False) -> Callable[[Any], Sequence[Any]]:
    """The function's own gradient guides SciPy, and is not needed for the derivative."""
    return (lambda x: [function(x)[0]]) if has_gradient else (lambda x: [function(x)])


def _slack(result: Any) -> float:
    """A line search that fails for rounding has got as near as the differences in its gradient allow."""
    is_stuck = any(words in str(result.get("message")).lower() for words in _STUCK)
    return CONVERGED if result.get("success", True) else UNTOLD if is_stuck else FAILED


@solves(optimize.minimize)
def _minimize(call: Call) -> Any:
    f = call.bind_with_args("jac", "hess", "hessp")
    bounds, (constraints, arrays) = _bounds(call), _constraints(call)
    method = call["method"].lower() if isinstance(call["method"], str) else None
    # SciPy warns, and goes on without what a method cannot handle.
    if method in ("cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov"):
        bounds, constraints = UNBOUNDED, []
    elif method in ("nelder-mead", "powell", "l-bfgs-b", "tnc"):
        constraints = []

    def fields(point: Point) -> Any:
        return _of_result(point) | {"grad" if method == "trust-constr" else "jac": point.gradient}

    def find(result: Any) -> Root:
        minimum = Minimum(_value(f, call["jac"] is True), result.x, call["x0"], bounds, constraints)
        return minimum.root(call, _slack(result), fields)

    return solved(call, find, lambda result: f(result.x), call["x0"], bounds, arrays)


def _scalar(call: Call, f: Any, x: Any, interval: Any, bounds: Any, slack: float, fields: Any) -> Root:
    start = 1.0 if interval is None else min(np.ptp(np.array(plain(list(interval)), float)), 1.0)
    return Minimum(lambda x: [f(x[0])], x, start, bounds).root(call, slack, fields)


@solves(optimize.minimize_scalar)
def _minimize_scalar(call: Call) -> Any:
    f, bounds = call.bind_with_args(), call["bounds"]
    interval = call["bracket"] if bounds is None else bounds

    def find(result: Any) -> Root:
        return _scalar(call, f, result.x, interval, UNBOUNDED if bounds is None else bounds, _slack(result), _of_result)

    return solved(call, find, lambda result: f(result.x), interval)


def _with_full_output(call: Call, f: Any, find: Callable[[Any], Root], *arguments: Any) -> Any:
    """For the older functions, which say how they fared only when asked to."""
    call.change(full_output=True)
    result = solved(call, find, lambda result: f(result[0]), *arguments)
    return result if call["full_output"] else (result[0], result[-1]) if call["retall"] else result[0]


@solves(optimize.fminbound)
def _fminbound(call: Call) -> Any:
    f, bounds = call.bind_with_args(wraps_one=False), (call["x1"], call["x2"])

    def find(result: Any) -> Root:
        return _scalar(call, f, result[0], bounds, bounds, slack_of(result[2] == 0), _of_pair)

    return _with_full_output(call, f, find, bounds)


@solves(optimize.golden, optimize.brent)
def _golden(call: Call) -> Any:
    f, slack = call.bind_with_args(wraps_one=False), max(UNTOLD, plain(call["tol"]))

    def find(result: Any) -> Root:
        return _scalar(call, f, result[0], call["brack"], UNBOUNDED, slack, _of_pair)

    return _with_full_output(call, f, find, call["brack"])


@solves(optimize.fmin, optimize.fmin_powell, optimize.fmin_cg, optimize.fmin_bfgs, optimize.fmin_ncg)
def _fmin(call: Call) -> Any:
    f = call.bind_with_args("fprime", "fhess", "fhess_p", wraps_one=False)

    def fields(point: Point) -> Any:
        return _of_pair(point) | ({2: point.gradient} if call.solver.function is optimize.fmin_bfgs else {})

    def find(result: Any) -> Root:
        warning = result[-2 if call["retall"] else -1]
        is_stuck = warning == 2 and "fprime" in call.solver.positional
        return Minimum(_value(f), result[0], call["x0"]).root(
            call, UNTOLD if is_stuck else slack_of(warning == 0), fields
        )

    return _with_full_output(call, f, find, call["x0"])


@solves(optimize.fmin_l_bfgs_b, optimize.fmin_tnc)
def _fmin_bounded(call: Call) -> Any:
    f, bounds = call.bind_with_args("fprime", wraps_one=False), _bounds(call)
    objective = _value(f, call["fprime"] is None and not call["approx_grad"])

    def find(result: Any) -> Root:
        minimum = Minimum(objective, result[0], call["x0"], bounds)
        if call.solver.function is optimize.fmin_tnc:
            return minimum.root(call, CONVERGED if 0 <= result[2] <= 2 else UNTOLD, lambda point: {0: point.x})
        slack = (CONVERGED, FAILED, UNTOLD)[result[2]["warnflag"]]
        return minimum.root(call, slack, lambda point: _of_pair(point) | {2: {"grad": point.gradient}})

    return solved(call, find, lambda result: f(result[0]), call["x0"], bounds)


def _listed(call: Call, name: str, args: Any, upper: float) -> list[Constraint]:
    """The constraints in an argument that is a function or a sequence of them."""
    given = call[name]
    if callable(given):
        return [Constraint(call.bind(name, args), 0.0, upper)]
    functions = [call.callbacks.add(function, args) for function in given or ()]
    if functions:
        call.change(**{name: [function.plain for function in functions]})
    return [Constraint(function, 0.0, upper) for function in functions]


@solves(optimize.fmin_slsqp)
def _fmin_slsqp(call: Call) -> Any:
    f, bounds = call.bind_with_args("fprime", "fprime_eqcons", "fprime_ieqcons", wraps_one=False), _bounds(call)
    kinds = {"eqcons": 0.0, "f_eqcons": 0.0, "ieqcons": np.inf, "f_ieqcons": np.inf}
    constraints = [each for name, upper in kinds.items() for each in _listed(call, name, call["args"], upper)]

    def find(result: Any) -> Root:
        minimum = Minimum(_value(f), result[0], call["x0"], bounds, constraints)
        return minimum.root(call, slack_of(result[3] == 0), _of_pair)

    return _with_full_output(call, f, find, call["x0"], bounds)


@solves(optimize.fmin_cobyla)
def _fmin_cobyla(call: Call) -> Any:
    f = call.bind_with_args(wraps_one=False)
    constraints = _listed(call, "cons", call["args"] if call["consargs"] is None else call["consargs"], np.inf)
    call.change(consargs=())

    def find(x: Any) -> Root:
        minimum = Minimum(_value(f), x, call["x0"], UNBOUNDED, constraints)
        return minimum.root(call, max(UNTOLD, 100 * plain(call["rhoend"])), lambda point: point.x)

    return solved(call, find, f, call["x0"])


def _check_options(call: Call, *names: str) -> None:
    for name in names:
        if np.any(call[name]):
            raise NoDerivative(f"it was given {name}, which Undertow does not differentiate. Leave that out")


@solves(optimize.differential_evolution, optimize.dual_annealing, optimize.shgo, optimize.direct)
def _global(call: Call) -> Any:
    """The best of the local minima stays the best nearby, so it has that minimum's derivative."""
    f, bounds, (constraints, arrays) = call.bind_with_args(wraps_one=False), _bounds(call), _constraints(call)

    def find(result: Any) -> Root:
        _check_options(call, "integrality", "vectorized")
        start = np.minimum(np.subtract(*plain(bounds[::-1])), 1.0)
        # They often use up their iterations long after they have found the minimum.
        slack = CONVERGED if result.success else UNTOLD
        return Minimum(_value(f), result.x, start, bounds, constraints).root(call, slack, _of_result)

    return solved(call, find, lambda result: f(result.x), bounds, arrays)


@solves(optimize.brute)
def _brute(call: Call) -> Any:
    f = call.bind_with_args(wraps_one=False)

    def find(result: Any) -> Root:
        if call["finish"] is None:
            raise NoDerivative("with finish=None it gives a point of its grid. Leave finish as it is")
        return Minimum(_value(f), result[0], 1.0).root(call, UNTOLD, _of_pair)

    return _with_full_output(call, f, find, call["ranges"])


@solves(optimize.basinhopping)
def _basinhopping(call: Call) -> Any:
    local = call.inner(optimize.minimize, {"fun": call["func"], **(call["minimizer_kwargs"] or {})})
    f = local.bind_with_args("jac", "hess", "hessp")
    bounds, (constraints, arrays) = _bounds(local), _constraints(local)
    settings = local.for_scipy()
    call.change(func=settings.pop("fun"), minimizer_kwargs=settings)

    def find(result: Any) -> Root:
        minimum = Minimum(_value(f, local["jac"] is True), result.x, call["x0"], bounds, constraints)
        return minimum.root(call, _slack(result.lowest_optimization_result), _of_result)

    return solved(call, find, lambda result: f(result.x), call["x0"], bounds, arrays)
