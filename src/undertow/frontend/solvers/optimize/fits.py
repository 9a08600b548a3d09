"""The least-squares problems of `scipy.optimize`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.linalg
from scipy import optimize

from undertow.arrays.array import Array
from undertow.frontend.calls import inside
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import Call, numeric, solves
from undertow.frontend.solvers.optimize.equations import CONVERGED, Root, slack_of, solved
from undertow.frontend.solvers.optimize.minima import UNBOUNDED, Minimum, Point

# Of the squared residuals. Huber's takes no root where it is not used, since that of 0 has no slope.
_LOSSES: dict[str, Callable[[Any], Any]] = {
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1.0)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


class Fit:
    def __init__(self, point: Point) -> None:
        self.point, self.x, self.cost, self.residuals = point, point.x, point.value, point.linearised.results[2]

    @cached_property
    def jacobian(self) -> Array:
        return self.point.linearised.jacobian(2)

    @property
    def covariance(self) -> Any:
        """For residuals of variance 1."""
        return np.linalg.inv(self.jacobian.T @ self.jacobian)


def _cost(loss: Any, margin: Any, residuals: Any) -> Any:
    if loss == "linear":
        return 0.5 * np.sum(residuals * residuals)
    squares = (residuals / margin) ** 2
    return 0.5 * margin**2 * np.sum(numeric(inside(loss)(squares))[0] if callable(loss) else _LOSSES[loss](squares))


def _bounds(call: Call) -> Sequence[Any]:
    bounds = call["bounds"]
    if isinstance(bounds, optimize.Bounds):
        bounds = bounds.lb, bounds.ub
        call.change(bounds=plain(bounds))
    return UNBOUNDED if bounds is None else bounds


def least_squares(
    call: Call,
    function: Callable[[Any], Any],
    found: Any,
    start: Any,
    slack: float,
    fields: Callable[[Fit], Any],
    bounds: Sequence[Any] | None = None,
) -> Root:
    """The minimum that SciPy has found, with the call's loss, and its bounds unless others are given."""
    loss, margin = call["loss"] or "linear", 1.0 if call["f_scale"] is None else call["f_scale"]

    def objective(x: Any) -> tuple[Any, Any]:
        residuals = np.ravel(numeric(function(x)))
        return _cost(loss, margin, residuals), residuals

    return Minimum(objective, found, start, _bounds(call) if bounds is None else bounds).root(
        call, slack, lambda point: fields(Fit(point))
    )


def _is_linear(call: Call) -> bool:
    """With a robust loss, SciPy reports a Jacobian that is reweighted for its own steps."""
    return call["loss"] in (None, "linear")


@solves(optimize.least_squares)
def _least_squares(call: Call) -> Any:
    f = call.bind_with_args("jac", wraps_one=False)

    def find(result: Any) -> Root:
        def fields(fit: Fit) -> Any:
            jacobian = {"jac": fit.jacobian} if _is_linear(call) and type(result.jac) is np.ndarray else {}
            return {"x": fit.x, "cost": fit.cost, "fun": fit.residuals, "grad": fit.point.gradient} | jacobian

        return least_squares(call, f, result.x, call["x0"], slack_of(result.success), fields)

    return solved(call, find, lambda result: f(result.x), call["x0"], _bounds(call), call["f_scale"])


@solves(optimize.leastsq)
def _leastsq(call: Call) -> Any:
    f, is_full = call.bind_with_args("Dfun"), call["full_output"]

    def find(result: Any) -> Root:
        def fields(fit: Fit) -> Any:
            covariance = {1: fit.covariance} if is_full and result[1] is not None else {}
            return {0: fit.x, 2: {"fvec": fit.residuals}} | covariance

        return least_squares(call, f, result[0], call["x0"], slack_of(1 <= result[-1] <= 4), fields)

    return solved(call, find, lambda result: f(result[0]), call["x0"])


def _whitened(sigma: Any, residuals: Any) -> Any:
    if sigma is None:
        return residuals
    if sigma.size == 1 or sigma.ndim == 1:
        return residuals / np.ravel(sigma)
    return inside(scipy.linalg.solve_triangular)(np.linalg.cholesky(sigma), residuals, lower=True)


def _observations(call: Call) -> tuple[Any, Any, Any]:
    """`xdata`, `ydata` and `sigma` as `curve_fit` uses them."""
    x, y, sigma = call["xdata"], numeric(call["ydata"]), None if call["sigma"] is None else numeric(call["sigma"])
    if isinstance(x, list | tuple | np.ndarray | Array):
        x = numeric(x)
    if call["nan_policy"] == "omit":
        kept = np.flatnonzero(~(np.isnan(plain(x)).reshape(-1, y.size).any(axis=0) | np.isnan(plain(y))))
        x, y = x[..., kept], y[kept]
        if sigma is not None and sigma.size > 1:
            sigma = sigma[np.ix_(*[kept] * sigma.ndim)]
    return x, y, sigma


@solves(optimize.curve_fit)
def _curve_fit(call: Call) -> Any:
    model = call.bind_as_it_is("f")

    def residuals(observed: tuple[Any, Any, Any], parameters: Any) -> Any:
        x, y, sigma = observed
        return _whitened(sigma, np.ravel(numeric(model(x, *parameters)) - y))

    def find(result: Any) -> Root:
        def fields(fit: Fit) -> Any:
            found = {0: fit.x, 2: {"fvec": fit.residuals}}
            if _is_linear(call) and np.isfinite(result[1]).all():
                freedom = fit.residuals.size - fit.x.size
                found[1] = fit.covariance * (1 if call["absolute_sigma"] else 2 * fit.cost / freedom)
            return found

        start = 1.0 if call["p0"] is None else call["p0"]
        return least_squares(call, partial(residuals, _observations(call)), result[0], start, CONVERGED, fields)

    arguments = [call[name] for name in ("xdata", "ydata", "sigma", "p0", "f_scale")]
    return solved(call, find, lambda result: residuals(_observations(call), result[0]), arguments, _bounds(call))


def _misfit(matrix: Any, target: Any, x: Any) -> Any:
    return inside(operator.matmul)(matrix if hasattr(matrix, "shape") else numeric(matrix), x) - np.ravel(
        numeric(target)
    )


def _linear_fit(
    call: Call, found: np.ndarray, slack: float, fields: Callable[[Fit], Any], bounds: Sequence[Any]
) -> Root:
    scale = np.abs(found).max(initial=0)
    return least_squares(call, partial(_misfit, call["A"], call["b"]), found, scale, slack, fields, bounds)


@solves(optimize.nnls)
def _nnls(call: Call) -> Any:
    def fields(fit: Fit) -> Any:
        return {0: fit.x, 1: np.linalg.norm(fit.residuals)}

    def find(result: Any) -> Root:
        return _linear_fit(call, result[0], CONVERGED, fields, (0.0, np.inf))

    return solved(call, find, None, call["A"], call["b"])


@solves(optimize.lsq_linear)
def _lsq_linear(call: Call) -> Any:
    def fields(fit: Fit) -> Any:
        return {"x": fit.x, "cost": fit.cost, "fun": fit.residuals}

    def find(result: Any) -> Root:
        return _linear_fit(call, result.x, slack_of(result.success), fields, _bounds(call))

    return solved(call, find, None, call["A"], call["b"], _bounds(call))
