"""`solve_ivp`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate

from undertow.frontend.calls import replaces
from undertow.frontend.solvers.callbacks import Callback, plain
from undertow.frontend.solvers.odes import flows
from undertow.frontend.solvers.odes.calls import Calls
from undertow.frontend.solvers.odes.dense import DenseSolution
from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.problems import Method, Problem, Sampled, plain_options
from undertow.frontend.solvers.odes.trajectories import Trajectory, sampled_steps

_METHODS = {
    "RK23": Method(3, 16, is_explicit=True),
    "RK45": Method(4, 4, is_explicit=True),
    "DOP853": Method(7, 1, is_explicit=True),
    "Radau": Method(3, 6),
    "BDF": Method(5, 8, is_multistep=True),
    "LSODA": Method(7, 8, is_multistep=True),
}
_USERS_METHOD = Method(7, 4)
# What the dense output of one of its steps costs DOP853, in calls.
_DENSE_CALLS = 3


def _event_for_scipy(event: Any, function: Callable[[float, np.ndarray], Any]) -> Any:
    for name in "terminal", "direction":
        if hasattr(event, name):
            setattr(function, name, plain(getattr(event, name)))
    return function


@replaces(integrate.solve_ivp)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    if args is not None and not np.iterable(args):  # SciPy says what is wrong
        return integrate.solve_ivp(fun, plain(t_span), plain(y0), args=plain(args))
    (t0, tf), extra = t_span, tuple(() if args is None else args)
    events = [events] if callable(events) else events if events is None else list(events)
    calls = Calls("solve_ivp", t0, tf, y0, t_eval)
    slope, *tests = [calls.add(function, extra) for function in (fun, *(events or ()))]
    options = plain_options(options)
    if callable(options.get("jac")):
        options["jac"] = calls.add(options["jac"], extra).plain
    span, first, times, name = plain((t0, tf)), plain(y0), plain(t_eval), getattr(method, "__name__", method)

    def run(is_dense: bool) -> tuple[Any, Sampled]:
        sampled = Sampled(calls.quickly(slope))
        stops = events and list(map(_event_for_scipy, events, map(calls.quickly, tests)))
        return integrate.solve_ivp(sampled, span, first, method, times, is_dense, stops, vectorized, **options), sampled

    with calls:
        result, sampled = calls.solve(partial(run, dense_output or calls.looks_differentiated()))
        if result.sol is None and calls.is_differentiated():
            result, sampled = calls.solve(partial(run, True))
        solution = result.sol
        if solution is not None and not dense_output:
            result.sol = None
            if name == "DOP853":
                result.nfev -= _DENSE_CALLS * _unasked_steps(result, solution.ts, times is not None)
        if not np.size(first) or not calls.is_differentiated():
            return result

        sign, first = -1.0 if span[1] < span[0] else 1.0, np.asarray(first)
        tolerances = options.get("rtol", 1e-3), options.get("atol", 1e-6)
        problem = Problem("solve_ivp", _METHODS.get(name, _USERS_METHOD), first, sign, *tolerances)
        if result.success:
            function = (lambda t, y: slope(t, y[:, None])) if vectorized else slope
            problem.linearise(function, slope, sampled, partial(_trajectory, problem, solution, first), y0, t0)
        else:
            problem.fail(f"it failed ({result.message}) Check `success`, and try another method or other parameters.")
        _follow_result(result, problem, tests, solution.ts[-1], (t0, tf), t_eval)
    return result


def _unasked_steps(result: Any, knots: np.ndarray, has_times: bool) -> int:
    """How many steps would have had no dense output, had the derivative not needed it."""
    asked = np.concatenate([result.t if has_times else [], *(result.t_events or ())])
    sign = np.sign(knots[-1] - knots[0])
    steps = len(knots) - 1
    return steps - len(np.unique(np.searchsorted(sign * knots[1:-1], sign * asked))) if sign else 0


def _trajectory(problem: Problem, solution: Any, first: np.ndarray) -> Trajectory:
    knots = problem.sign * solution.ts
    if knots[0] == knots[-1]:
        return Trajectory.at_rest(knots[0], problem.real(first))
    samples = problem.real(sampled_steps(solution, problem.method.degree))
    leaps = np.abs(samples[1:, 0] - samples[:-1, -1]) - 1e-14 * np.abs(samples[:-1]).max(1)
    allowed = 10 * problem.tolerance.of(np.abs(samples).max((0, 1)))
    if not problem.method.is_multistep and (np.maximum(leaps, 0).sum(0) > allowed).any():
        raise NoDerivative(
            "one of its functions writes to the solver's state, so the solution does not follow the equation. Work on "
            "a copy of the state, and reset it after a terminal event."
        )
    samples[1:, 0] = samples[:-1, -1]  # so that a surface is never crossed by a leap
    return Trajectory(knots, samples)


def _follow_result(result: Any, problem: Problem, tests: list[Callback], end: float, t_span: Any, t_eval: Any) -> None:
    """Give each part of the result its derivatives. `end` is the time at which the solve stopped."""
    event_delay = _follow_events(result, problem, tests, end)
    ends = problem.delay(t_span[0]), event_delay if result.status == 1 else problem.delay(t_span[1])
    if (solution := result.sol) is not None:
        result.sol = DenseSolution(solution, problem, problem.delayed(solution.ts, _at_ends(len(solution.ts), *ends)))
    if count := len(result.t):
        delay = _at_ends(count, *ends) if t_eval is None else problem.delay(t_eval)
        delay = None if delay is None else delay[:count]
        result.t, result.y = problem.delayed(result.t, delay), result.y + problem.deviations(result.t, delay).T


def _follow_events(result: Any, problem: Problem, tests: list[Callback], end: float) -> Any:
    """Give the events their derivatives. Returns the delay of that at the end, if any."""
    ending = []
    for number, test in enumerate(tests):
        times, states = result.t_events[number], result.y_events[number]
        if len(times):
            delay = problem.event_delay(test, times, states)
            result.t_events[number] = problem.delayed(times, delay)
            result.y_events[number] = states + problem.deviations(times, delay)
            if times[-1] == end:
                ending.append((not getattr(test.parts[0], "terminal", False), number, delay[-1:]))
    return min(ending)[-1] if ending else None


def _at_ends(count: int, first: Any, last: Any) -> Any:
    """The delays of the solver's own times. Those between the ends are constants: any others would do as well."""
    ends = (first, 0), (last, count - 1)
    return flows.plus(*(None if delay is None else np.eye(1, count, place)[0] * delay for delay, place in ends))
