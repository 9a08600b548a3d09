"""`odeint`. It has no dense output, so it is run again with times that fill each of its steps."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import integrate

from undertow.arrays.array import Array
from undertow.arrays.numbers import number
from undertow.frontend.calls import replaces
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.captures import Captures
from undertow.frontend.solvers.odes.calls import Calls, followed
from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.problems import Method, Problem, Sampled, plain_options
from undertow.frontend.solvers.odes.trajectories import Trajectory, fractions, within_steps

_SIGNATURE = inspect.signature(integrate.odeint)
_DEFAULT_TOLERANCE = 1.49012e-8
_DEGREE = 5
_LSODA = Method(_DEGREE, 8, is_multistep=True)
_SUCCESSES = "Integration successful.", "Nothing was done; the integration time was 0."


@replaces(integrate.odeint)
def odeint(*arguments: Any, **keywords: Any) -> Any:
    options = dict(_SIGNATURE.bind(*arguments, **keywords).arguments)
    func, y0, t = map(options.pop, ("func", "y0", "t"))
    extra, is_full, tfirst = options.pop("args", ()), options.pop("full_output", False), options.pop("tfirst", False)
    options, first, times = plain_options(options), plain(y0), plain(t)
    if not (isinstance(extra, tuple) and callable(func)):  # SciPy says what is wrong
        return integrate.odeint(func, first, times, plain(extra))
    calls = Calls("odeint", y0, t)
    slope = calls.add(func, extra)
    if callable(options.get("Dfun")):
        jacobian = calls.add(options["Dfun"], extra).plain
        options["Dfun"] = jacobian if tfirst else lambda t, y: jacobian(y, t)
    quick, called = calls.quickly(slope), []

    def noting(t: float, y: np.ndarray) -> Any:
        called.append(t)
        return quick(t, y) if tfirst else quick(y, t)

    def solve(function: Any, times: Any, **changes: Any) -> Any:
        return integrate.odeint(function, first, times, full_output=True, tfirst=True, **options | changes)

    def run() -> tuple[Any, Any, _Steps | None]:
        states, report = solve(sampled, times)
        if report["message"] not in _SUCCESSES or not calls.is_differentiated():
            return states, report, None
        captures = Captures([slope.parts])
        try:
            return states, report, _Steps(called[:], times, partial(solve, noting))
        finally:
            captures.undo()

    def in_order(t: Any, y: Array) -> Any:
        t = number(t._value) if isinstance(t, Array) else t  # it is a Python float
        return slope(t, y) if tfirst else slope(y, t)

    sampled = Sampled(noting)
    with calls:
        states, report, steps = calls.solve(run)
        if states.size and calls.is_differentiated():
            times = np.array(times, float, ndmin=1)
            rtol, atol = (_DEFAULT_TOLERANCE if options.get(x) is None else options[x] for x in ("rtol", "atol"))
            problem = Problem("odeint", _LSODA, states[0], -1.0 if times[-1] < times[0] else 1.0, rtol, atol)
            if steps is None:
                problem.fail(f"it failed ({report['message']}) Raise mxstep, or try other parameters.")
            else:
                moving: Any = followed(t)
                t0 = None if moving is None else moving.reshape(-1)[0]
                problem.linearise(in_order, slope, sampled, partial(steps.trajectory, states[0]), y0, t0)
            states = states + problem.deviations(times, problem.delay(t))
    return (states, report) if is_full else states


class _Steps:
    """The steps of a solve, from the times at which it called the function, and the states within them."""

    def __init__(self, called: list[float], times: Any, solve: Callable[..., Any]) -> None:
        start, end = np.ravel(times)[[0, -1]].astype(float)
        sign = np.sign(end - start)
        self._knots, self._states = np.array([(sign or 1) * start]), None
        if not sign:
            return
        tried = sign * np.array(called)
        # A step has been accepted if no later call went back before its end.
        accepted = np.unique(np.minimum.accumulate(tried[::-1]))
        self._knots = np.concatenate(
            [self._knots, accepted[(sign * start < accepted) & (accepted < sign * end)], [sign * end]]
        )
        grid = np.append(self._knots[0], within_steps(self._knots[:-1], self._knots[1:], fractions(_DEGREE))[:, 1:])
        # The steps depend on the times asked for only through the first, so with that given they are the same again.
        first_step = next((t - start for t in called if t != start), 0.0)
        with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
            states, report = solve(sign * grid, h0=first_step)
        self._states = states if report["message"] in _SUCCESSES else None

    def trajectory(self, first: np.ndarray) -> Trajectory:
        if len(self._knots) == 1:
            return Trajectory.at_rest(self._knots[0], first)
        if self._states is None:
            raise NoDerivative("it failed when it was run again for the states between its times. Try solve_ivp.")
        rows = _DEGREE * np.arange(len(self._knots) - 1)[:, None] + np.arange(_DEGREE + 1)
        return Trajectory(self._knots, self._states[rows])
