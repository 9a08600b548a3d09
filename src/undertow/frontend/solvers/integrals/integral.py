"""An integral between limits that may move, of an integrand whose jumps may.

There are two ways to follow a limit. Leibniz's rule leaves the nodes where they are and adds the sliver by which the
limit has moved. That is cheap, and needs no derivative of the integrand in `x`. But it needs the integrand to be smooth
at the limit. Otherwise the nodes move with the ends of their piece, which keeps a jump or a singularity out of it.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from undertow.frontend import contents
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import NoDerivative, attempt
from undertow.frontend.solvers.integrals import breaks
from undertow.frontend.solvers.integrals.panels import Panels, Piece
from undertow.frontend.solvers.integrals.samples import Integrand
from undertow.tracing import levels

_MAX_ATTEMPTS = 8
_BESIDE = 1e-9


class Problem(NamedTuple):
    """
    Attributes:
        edges: The limits, in rising order, with the declared points between them.
        seen: Where SciPy has called the integrand.
        tolerance: A relative one.
        half_cycle: That of a Fourier integral.
        is_constant: The integrand depends on nothing that is differentiated.
    """

    integrand: Integrand
    edges: list[Any]
    seen: np.ndarray
    tolerance: float
    half_cycle: Any = None
    is_constant: bool = False


def _sliver(integrand: Integrand, limit: Any) -> Any:
    """The integral from where a limit is to where it has moved. Each node makes two more derivatives right."""
    start, order = float(plain(limit)), len(levels.active())
    if not contents.is_traced(limit) or math.isinf(start):
        return 0.0
    height, move = plain(integrand(start)), limit - start
    if not np.isfinite(height).all():
        raise NoDerivative("the integrand is not finite at a limit")
    if order == 1:
        return move * height
    roots, weights = legendre.leggauss((order + 1) // 2)
    return move * sum(weight / 2 * integrand(start + move * (root + 1) / 2) for root, weight in zip(roots, weights))


def _slivers(problem: Problem) -> Any:
    return _sliver(problem.integrand, problem.edges[-1]) - _sliver(problem.integrand, problem.edges[0])


def _panels(problem: Problem, edges: list[Any], seen: np.ndarray, are_moving: bool) -> Panels:
    ends = itertools.pairwise(edges if are_moving else map(float, plain(edges)))
    pieces = [Piece(*pair, problem.half_cycle if np.isinf(plain(pair)).any() else None) for pair in ends]
    return Panels(problem.integrand, pieces, seen, problem.tolerance, are_moving)


def _merged(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for lower, upper in sorted(intervals):
        if merged and lower <= merged[-1][1]:
            lower, upper = merged[-1][0], max(upper, merged.pop()[1])
        merged.append((lower, upper))
    return merged


def _examined(integrand: Integrand, edges: list[Any]) -> list[Any]:
    """The edges, with each declared point moving as the break at it does, however it was computed."""
    places, found = plain(edges), list(edges)
    for n in range(1, len(edges) - 1):
        room = min(places[n] - places[n - 1], places[n + 1] - places[n], 1 + abs(places[n]))
        beside = max(_BESIDE * room, 1e-13 * abs(places[n]))
        point = breaks.located(integrand, places[n] - beside, places[n] + beside, is_declared=True)
        found[n] = edges[n] if point is None else point
    return found


def integral(problem: Problem) -> tuple[Any, Panels | None]:
    """An `Array` with the derivatives of the integral, and the panels on which they were found, if any were needed."""
    integrand, edges, seen = problem[:3]
    slivers = attempt(lambda: _slivers(problem))
    are_moving = isinstance(slivers, NoDerivative) or contents.is_traced(problem.half_cycle)
    if not are_moving and (problem.is_constant or plain(edges[0]) == plain(edges[-1])):
        return slivers, None
    are_moving |= contents.is_traced(edges[1:-1])
    is_examined = len(edges) == 2
    for _ in range(_MAX_ATTEMPTS):
        panels = _panels(problem, edges, seen, are_moving)
        must_move = not are_moving and contents.is_traced(edges)
        if (panels.watch.has_switched or panels.watch.has_read) and not is_examined:
            edges, is_examined = _examined(integrand, edges), True
            if contents.is_traced(edges[1:-1]):
                are_moving = True
                continue
        failure = None if must_move and panels.watch.has_switched else attempt(panels.refine)
        if must_move and (failure or panels.watch.has_switched or panels.singular_ends):
            are_moving = True
        elif failure:
            raise failure
        elif not panels.suspects:
            return panels.integral() + (0.0 if are_moving else slivers), panels
        else:
            points = [breaks.located(integrand, *interval, is_declared=False) for interval in _merged(panels.suspects)]
            edges, are_moving = sorted([*edges, *points], key=plain), are_moving or contents.is_traced(points)
            # SciPy's points crowd round a break only because SciPy did not know of it.
            for place in plain(points):
                seen = seen[np.abs(seen - place) > 1e-3 * min(np.ptp(plain(edges)), 1 + abs(place))]
    raise NoDerivative("the integrand has too many breaks. Give them in points")
