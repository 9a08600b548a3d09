"""The roots and fixed points of `scipy.optimize`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import Call, NoDerivative, numeric, solves
from undertow.frontend.solvers.optimize import fits
from undertow.frontend.solvers.optimize.equations import CONVERGED, UNTOLD, Root, polished, scale_of, slack_of, solved


def _only(x: Any, y: Any) -> Any:
    return x


def root_of(
    call: Call,
    function: Callable[[Any], Any],
    found: Any,
    scale: Any,
    slack: float,
    fields: Callable[[Any, Any], Any] = _only,
) -> Root:
    """The root that SciPy has found. `fields` takes it and the function's value there."""
    shape, is_complex = np.shape(found), np.iscomplexobj(found)

    def unknowns(x: Any) -> Any:
        """A real scalar or vector."""
        if is_complex:
            return np.concatenate([np.ravel(x.real), np.ravel(x.imag)])
        flat = (-1,) if shape else ()
        return x if x.ndim == len(flat) else x.reshape(flat)

    def equations(z: Any) -> tuple[Any, Any]:
        x = z[: len(z) // 2] + 1j * z[len(z) // 2 :] if is_complex else z
        x = x if x.shape == shape else x.reshape(shape)
        # The function may write to its argument.
        y = numeric(function(x.copy() if shape else x[()] if type(x) is np.ndarray else x), x.dtype)
        return unknowns(y), fields(x, y)

    start = unknowns(np.array(found, complex if is_complex else float))
    scale = np.broadcast_to(scale, shape) if shape else np.asarray(scale, float)
    scale = unknowns(scale * (1 + 1j) if is_complex else scale)
    return Root(*polished(call, lambda z: equations(z)[0], start, scale, slack), equations)


def _value_of(function: Callable[[Any], Any], x: Any) -> Any:
    """For a function that returns its derivatives too."""
    return function(x)[0]


def _bracket_scale(x: Any, xtol: Any) -> Any:
    """A bracket may be as wide as it likes, but the tolerance tells what is small."""
    return np.abs(x) + 1e6 * (plain(xtol) or 2e-12)


def _with_summary(x: Any, y: Any) -> Any:
    return {0: x, 1: {"root": x}}


@solves(optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
def _bracketed(call: Call) -> Any:
    f, is_full = call.bind_with_args(), call["full_output"]
    tells = is_full or not call["disp"]  # otherwise a failure raises
    call.change(full_output=tells)

    def find(result: Any) -> Root:
        x, slack = (result[0], slack_of(result[1].converged)) if tells else (result, CONVERGED)
        return root_of(call, f, x, _bracket_scale(x, call["xtol"]), slack, _with_summary if tells else _only)

    # A root does not depend on its bracket, but a search that was cut short does.
    ends = () if call["disp"] else (call["a"], call["b"])
    result = solved(call, find, lambda result: f(result[0] if tells else result), ends)
    return result[0] if tells and not is_full else result


@solves(optimize.newton)
def _newton(call: Call) -> Any:
    f = call.bind_with_args("fprime", "fprime2", wraps_one=False)
    call.change(full_output=True)

    def find(result: Any) -> Root:
        x, is_array = result[0], len(result) > 2
        slack = slack_of(result[1] if is_array else result[1].converged)
        return root_of(
            call, f, x, scale_of(x, plain(call["x0"])), slack, (lambda x, _: {0: x}) if is_array else _with_summary
        )

    result = solved(call, find, lambda result: f(result[0]), call["x0"], call["x1"])
    return result if call["full_output"] else result[0]


@solves(optimize.root_scalar)
def _root_scalar(call: Call) -> Any:
    f: Any = call.bind_with_args("fprime", "fprime2")
    if any(call[name] and not callable(call[name]) for name in ("fprime", "fprime2")):
        f = partial(_value_of, f)

    def find(result: Any) -> Root:
        x, is_open = result.root, result.method in ("newton", "secant", "halley")
        scale = scale_of(x, plain(call["x0"])) if is_open else _bracket_scale(x, call["xtol"])
        return root_of(call, f, x, scale, slack_of(result.converged), lambda x, _: {"root": x})

    return solved(call, find, lambda result: f(result.root), call["x0"], call["x1"], call["bracket"])


def _system(call: Call, f: Any, x: Any, start: Any, slack: float, fields: Callable[[Any, Any], Any] = _only) -> Root:
    return root_of(call, f, x, scale_of(x, np.reshape(plain(start), np.shape(x))), slack, fields)


@solves(optimize.fsolve)
def _fsolve(call: Call) -> Any:
    f, is_full = call.bind_with_args("fprime"), call["full_output"]

    # Asking for the full output would silence SciPy's warning.
    def find(result: Any) -> Root:
        if is_full:
            return _system(
                call, f, result[0], call["x0"], slack_of(result[2] == 1), lambda x, y: {0: x, 1: {"fvec": y}}
            )
        return _system(call, f, result, call["x0"], max(UNTOLD, plain(call["xtol"])))

    return solved(call, find, lambda result: f(result[0] if is_full else result), call["x0"])


@solves(optimize.root)
def _root(call: Call) -> Any:
    f: Any = call.bind_with_args("jac")
    if call["jac"] and not callable(call["jac"]) and str(call["method"]).lower() in ("hybr", "lm"):
        f = partial(_value_of, f)

    def find(result: Any) -> Root:
        x, slack = result.x, slack_of(result.success)
        if np.size(result.fun) > np.size(x):
            return fits.least_squares(call, f, x, call["x0"], slack, lambda fit: {"x": fit.x, "fun": fit.residuals})
        return _system(call, f, x, call["x0"], slack, lambda x, y: {"x": x, "fun": y})

    return solved(call, find, lambda result: f(result.x), call["x0"])


@solves(optimize.newton_krylov, optimize.anderson, optimize.broyden1, optimize.broyden2)
@solves(optimize.diagbroyden, optimize.excitingmixing, optimize.linearmixing)
def _large_system(call: Call) -> Any:
    f, slack = call.bind("F"), CONVERGED if call["iter"] is None else UNTOLD
    return solved(call, lambda x: _system(call, f, x, call["xin"], slack), f, call["xin"])


@solves(optimize.fixed_point)
def _fixed_point(call: Call) -> Any:
    f = call.bind_with_args(wraps_one=False)

    def move(x: Any) -> Any:
        before = x.copy()
        return numeric(f(x), x.dtype) - before

    return solved(call, lambda x: root_of(call, move, x, scale_of(x, plain(call["x0"])), CONVERGED), f, call["x0"])


@solves(optimize.bracket)
def _bracket(call: Call) -> Any:
    call.bind_with_args(wraps_one=False)
    return unsolved(call, call["xa"], call["xb"])


def unsolved(call: Call, *arguments: Any) -> Any:
    """For a search that gives points to start from."""
    reason = NoDerivative("it chooses its points by comparing values. Use them only to start a solver")
    return call.refused(call.solve(lambda _: None)[0], reason, arguments)
