"""A fixed point, differentiated by the implicit function theorem instead of through its iterations."""

from __future__ import annotations

from typing import Any

from undertow.autograd.core import make_vjp
from undertow.autograd.extend import defvjp, primitive, vspace

__all__ = ["fixed_point"]


@primitive
def fixed_point(f: Any, a: Any, x0: Any, distance: Any, tol: float) -> Any:
    """Apply `f(a)`, starting from `x0`, until one step moves a `distance` of at most `tol`."""
    step, old = f(a), x0
    while distance(new := step(old), old) > tol:
        old = new
    return new


def _pullback(solution: Any, f: Any, a: Any, x0: Any, distance: Any, tol: float) -> Any:
    # With J the Jacobian of a step at the solution, the cotangent g counts as the w for which w = g + w J.
    space = vspace(solution)

    def adjoint_step(given: Any) -> Any:
        parameters, point, g = given
        through_step = make_vjp(f(parameters), point)[0]
        return lambda w: space.add(g, through_step(w))

    to_parameters = make_vjp(lambda parameters: f(parameters)(solution), a)[0]
    return lambda g: to_parameters(fixed_point(adjoint_step, (a, solution, g), space.zeros(), distance, tol))


defvjp(fixed_point, _pullback, None, argnums=(1, 2))
