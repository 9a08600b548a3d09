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
from undertow.recording import levels
from undertow.recording.intercepting import intercepting

_MAX_ATTEMPTS = 8
_BESIDE = 1e-9
_MANY = 100  # SciPy needs more points than this for a break
_GRID = (1 - np.cos(np.pi * (np.arange(16) + 0.5) / 16)) / 2


class Problem(NamedTuple):
    """
    Attributes:
        edges: The limits, in rising order, with the declared points between them.
        seen: Where SciPy has called the integrand.
        tolerance: A relative one.
        half_cycle: That of a Fourier integral.
        is_constant: The integrand depends on nothing that is differentiated.
        is_coupled: A parameter of the weight decides where the nodes must lie, or cancels a singularity.
        crowding: Within this share of the range around a break, SciPy's points are taken to be there for the break.
    """

    integrand: Integrand
    edges: list[Any]
    seen: np.ndarray
    tolerance: float
    half_cycle: Any = None
    is_constant: bool = False
    is_coupled: bool = False
    crowding: float = 0.1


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


def _merged(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for lower, upper in sorted(intervals):
        if merged and lower <= merged[-1][1]:
            lower, upper = merged[-1][0], max(upper, merged.pop()[1])
        merged.append((lower, upper))
    return merged


class _Search:
    """For edges between which the integrand is smooth, and for a way to follow them.

    Attributes:
        are_moving: The nodes move with the edges.
    """

    def __init__(self, problem: Problem, are_moving: bool) -> None:
        self._problem, self._integrand, self._edges, self._seen = (
            problem,
            problem.integrand,
            problem.edges,
            problem.seen,
        )
        self.are_moving = are_moving or contents.is_traced(problem.edges[1:-1])

    def _pieces(self, edges: Any) -> list[Piece]:
        cycle = self._problem.half_cycle
        return [Piece(*pair, cycle if np.isinf(plain(pair)).any() else None) for pair in itertools.pairwise(edges)]

    def _beside(self, place: float) -> tuple[float, float]:
        room = min(abs(edge - place) for edge in [*plain(self._edges), 2 * abs(place) + 1] if edge != place)
        distance = max(_BESIDE * room, 1e-13 * abs(place))
        return place - distance, place + distance

    def _insert(self, points: list[Any]) -> None:
        self._edges = sorted([*self._edges, *points], key=plain)
        self.are_moving |= contents.is_traced(points)
        # SciPy's points crowd round a break only because SciPy did not know of it.
        for place in plain(points):
            reach = self._problem.crowding * min(np.ptp(plain(self._edges)), 1 + abs(place))
            self._seen = self._seen[np.abs(self._seen - place) > reach]

    def _examine_points(self) -> None:
        """Make each declared point move as the break at it does, however the program has computed it."""
        found = [breaks.located(self._integrand, *self._beside(x), is_declared=True) for x in plain(self._edges[1:-1])]
        points = [given if point is None else point for given, point in zip(self._edges[1:-1], found)]
        self._edges = [self._edges[0], *points, self._edges[-1]]
        self.are_moving |= contents.is_traced(points)

    def _scan(self) -> None:
        """Find the plainest breaks with a few calls, which would otherwise take hundreds."""
        grids = [np.sort(plain(piece.at(_GRID)[0])).tolist() for piece in self._pieces(plain(self._edges))]
        places = [place for grid in grids for place in breaks.crossings(self._integrand, grid)]
        found = [breaks.located(self._integrand, *self._beside(place), is_declared=True) for place in places]
        self._insert([point for point in found if point is not None])

    def _look_ahead(self) -> None:
        """Call the integrand at two points, to learn whether it branches and whether a parameter has a say in that."""
        with intercepting(watch := breaks.Watch()):
            self._integrand.at(plain(self._pieces(plain(self._edges))[0].at(_GRID[[5, -5]])[0]))
        if watch.has_switched and not self._integrand.is_batched:
            self._scan()

    def panels(self) -> Panels:
        is_examined = len(self._edges) == 2
        if len(self._seen) > _MANY:
            self._look_ahead()
        for _ in range(_MAX_ATTEMPTS):
            were_moving = self.are_moving
            pieces = self._pieces(self._edges if were_moving else map(float, plain(self._edges)))
            panels = Panels(self._integrand, pieces, self._seen, self._problem.tolerance, were_moving)
            has_limits = contents.is_traced(self._edges)
            if (panels.watch.has_switched or panels.watch.has_read) and not is_examined:
                self._examine_points()
                is_examined = True
                if contents.is_traced(self._edges[1:-1]):
                    continue
            is_pointless = has_limits and not were_moving and panels.watch.has_switched
            failure = None if is_pointless else attempt(panels.refine)
            if not were_moving and (failure or (has_limits and (panels.watch.has_switched or panels.singular_ends))):
                self.are_moving = True
            elif failure:
                raise failure
            elif panels.suspects:
                self._insert([breaks.located(self._integrand, *x, is_declared=False) for x in _merged(panels.suspects)])
            else:
                return panels
        raise NoDerivative("the integrand has too many breaks. Give them in points")


def integral(problem: Problem) -> tuple[Any, Panels | None]:
    """An `Array` with the derivatives of the integral, and the panels on which they were found, if any were needed."""
    slivers = attempt(lambda: _slivers(problem))
    must_move = isinstance(slivers, NoDerivative) or problem.is_coupled
    if not must_move and (problem.is_constant or plain(problem.edges[0]) == plain(problem.edges[-1])):
        return slivers, None
    search = _Search(problem, must_move)
    panels = search.panels()
    return panels.integral() + (0.0 if search.are_moving else slivers), panels
