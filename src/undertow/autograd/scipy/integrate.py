"""`odeint`, differentiated by solving the adjoint equation backwards in time."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.integrate

from undertow.autograd.core import make_vjp
from undertow.autograd.extend import defvjp_argnums, primitive
from undertow.autograd.misc import flatten
from undertow.autograd.numpy import array

__all__ = ["odeint"]

# The options that speak of the solver's accuracy and effort, and so suit the adjoint equation too.
_SHARED_OPTIONS = ("rtol", "atol", "hmax", "hmin", "mxstep", "mxordn", "mxords")

_solve = primitive(scipy.integrate.odeint)


def odeint(func: Any, y0: Any, t: Any, args: Any = (), tfirst: bool = False, **options: Any) -> Any:
    """As `scipy.integrate.odeint`, and differentiable in `y0`, `t` and `args`."""
    return _solve(func, array(y0, ndmin=1), array(t), tuple(args), tfirst=tfirst, **options)


def _pullback(argnums: Any, path: Any, call: Any, options: dict[str, Any]) -> Any:
    if options.get("full_output"):
        raise NotImplementedError("odeint: full_output has no gradient. Leave it out while differentiating.")
    func, _, times, args = call
    parameters, unflatten = flatten(args) if 3 in argnums else (np.zeros(0), lambda _: args)
    size = path.shape[1]
    shared = {name: options[name] for name in _SHARED_OPTIONS if name in options and not np.ndim(options[name])}

    def slope(y: Any, time: Any, parameters: Any) -> Any:
        return array(func(*((time, y) if options["tfirst"] else (y, time)), *unflatten(parameters)), ndmin=1)

    def backwards(state: Any, time: Any, parameters: Any) -> Any:
        """The state is the solution, its cotangent and that of the parameters."""
        pullback, change = make_vjp(lambda given: slope(given[0], time, given[1]), (state[:size], parameters))
        return np.concatenate([change, *pullback(-state[size : 2 * size])])

    def pullback(g: Any) -> list[Any]:
        adjoint = np.zeros(size + len(parameters))
        for step in range(len(path) - 1, 0, -1):
            state = np.concatenate([path[step], adjoint[:size] + g[step], adjoint[size:]])
            adjoint = odeint(backwards, state, [times[step], times[step - 1]], (parameters,), **shared)[1, size:]
        found = {1: adjoint[:size] + g[0], 3: unflatten(adjoint[size:])}
        if 2 in argnums:
            # Observing later moves along the solution. Starting later holds the solution back.
            rates = [-adjoint[:size], *g[1:]]
            found[2] = np.stack([np.dot(rate, slope(y, time, parameters)) for rate, y, time in zip(rates, path, times)])
        return [found[argnum] for argnum in argnums]

    return pullback


defvjp_argnums(_solve, _pullback)
