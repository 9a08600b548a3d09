"""An adaptive Gauss rule over some pieces, each of which is the image of `0 < t < 1`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from undertow.arrays.array import Array
from undertow.frontend.solvers.callbacks import plain
from undertow.frontend.solvers.calling import NoDerivative
from undertow.frontend.solvers.integrals import tails
from undertow.frontend.solvers.integrals.breaks import Watch
from undertow.frontend.solvers.integrals.samples import Channels, Integrand
from undertow.recording import excerpts, levels
from undertow.recording.intercepting import intercepting

ORDER = 20
_ROOTS, _WEIGHTS = legendre.leggauss(ORDER)
_NODES, _WEIGHTS = (_ROOTS + 1) / 2, _WEIGHTS / 2
_TO_SERIES = np.linalg.inv(legendre.legvander(_ROOTS, ORDER - 1))
# From the values at the nodes: the mean, the interpolant at both ends, and its last three coefficients.
_MEASURES = np.vstack([_WEIGHTS, legendre.legvander([-1, 1], ORDER - 1) @ _TO_SERIES, _TO_SERIES[-3:]])

_CROWDED = 44  # more of SciPy's points than this in a panel mean that SciPy has split it
_NARROW = 1e-9  # a panel that still fails at this width holds a jump or a singularity
_DEEP, _DEEPER, _DEEPEST = 3, 22, 960  # halvings towards an end
_ACCEPTABLE = 1e-6  # for when the tolerance cannot be had
_NEGLIGIBLE, _VOID = 1e-12, 1e-60
_MAX_ROUNDS = 64
_MAX_NODES, _MAX_CALLS = 1 << 20, 1 << 16
_NOT_MET = "the integral of the integrand's derivative does not converge. Give any singular points in points"


class Piece(NamedTuple):
    """
    Attributes:
        half_cycle: For an infinite piece of a Fourier integral, the length that each shell of `tails` is to have.
    """

    lower: Any
    upper: Any
    half_cycle: Any = None

    def _is_infinite(self) -> tuple[bool, bool]:
        return math.isinf(plain(self.lower)), math.isinf(plain(self.upper))

    def at(self, t: np.ndarray) -> tuple[Any, Any]:
        """The points, and the rate at which they move apart. A single infinite end is at `t = 0`."""
        below, above = self._is_infinite()
        if below and above:
            return (t - 0.5) / (t * (1 - t)), (t * t - t + 0.5) / (t * (1 - t)) ** 2
        if not (below or above):
            return self.lower + (self.upper - self.lower) * t, (self.upper - self.lower) * np.ones_like(t)
        if self.half_cycle is None:
            distance, rate = (1 - t) / t, 1 / (t * t)
        else:
            distance, rate = -self.half_cycle * np.log2(t), self.half_cycle / (t * math.log(2))
        return self.upper - distance if below else self.lower + distance, rate

    def places(self, x: np.ndarray) -> np.ndarray:
        """The `t` of those points that are in the piece, in order."""
        (below, above), (lower, upper, half_cycle) = self._is_infinite(), plain(tuple(self))
        x = x[(lower < x) & (x < upper)]
        if below and above:
            return np.sort(0.5 + x / (2 + 2 * np.hypot(1, x)))
        if not (below or above):
            return np.sort((x - lower) / (upper - lower))
        distance = upper - x if below else x - lower
        return np.sort(1 / (1 + distance) if half_cycle is None else np.exp2(-distance / half_cycle))


def _first_panels(places: np.ndarray, lower: float = 0.0, upper: float = 1.0) -> list[tuple[float, float]]:
    """As fine as SciPy's own, so that whatever SciPy has found in the integrand is seen."""
    middle = (lower + upper) / 2
    if len(places) <= _CROWDED or upper - lower <= 1e3 * _NARROW * upper or upper < 2.0 ** -(_DEEPEST // 2):
        return [(lower, upper)]
    split = np.searchsorted(places, middle)
    return _first_panels(places[:split], lower, middle) + _first_panels(places[split:], middle, upper)


class Round(NamedTuple):
    """
    Attributes:
        values: The integrand times the rate of `Piece.at`, at each node.
        kept: Whether a node counts.
        numbers: Those of its panels.
    """

    values: Array
    kept: np.ndarray
    numbers: np.ndarray


class Panels:
    """The arrays have a row for each panel there has ever been. `_live` lists the present ones, in order.

    Attributes:
        suspects: The intervals of `x` that hold something which splitting does not resolve.
        singular_ends: Those that were extrapolated, each as a piece's number and 0 or 1 for `t`.
    """

    def __init__(
        self, integrand: Integrand, pieces: Sequence[Piece], seen: np.ndarray, tolerance: float, are_moving: bool
    ) -> None:
        self._integrand, self._pieces, self._tolerance = integrand, pieces, tolerance
        self._channels, self.watch = Channels(are_moving), Watch()
        self._rounds: list[Round] = []
        self._tables: list[np.ndarray] = []
        self._live, self._largest = np.zeros(0, int), 0.0
        self._is_noise = np.zeros(len(self._channels.orders), bool)
        self._tails: dict[tuple[int, int], tuple[int, np.ndarray]] = {}
        self.suspects: list[tuple[float, float]] = []
        self._add([(n, *panel) for n, piece in enumerate(pieces) for panel in _first_panels(piece.places(seen))])

    @property
    def singular_ends(self) -> list[tuple[int, int]]:
        return list(self._tails)

    def _values(self, owners: np.ndarray, t: np.ndarray) -> Array:
        parts = [self._pieces[n].at(t[owners == n]) for n in np.unique(owners)]
        points, rates = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts))
        with intercepting(self.watch):
            values = self._integrand.at(points)
        return values * rates[:, None]

    def _sampled(self, owners: np.ndarray, t: np.ndarray, weights: np.ndarray) -> tuple[Array, np.ndarray, np.ndarray]:
        """The values, which of them count, and the channels."""
        values, channels = self._channels.of(lambda: self._values(owners, t), weights)
        if not np.isfinite(channels[:, 0]).all() and self._integrand.is_batched:
            self._integrand.is_batched = False  # Python's own arithmetic may do otherwise
            return self._sampled(owners, t, weights)
        # Far out, a term may overflow and leave a value of about 0 with a derivative that is not a number.
        sizes = np.abs(channels).max(axis=2)
        self._largest = max(self._largest, sizes[:, 0].max())
        is_void = (sizes[:, 0] <= _VOID * self._largest) & ~(np.nan_to_num(sizes[:, 1:], posinf=0) > _VOID).any(axis=1)
        is_void &= (sizes[:, 0] > 0) | ~np.isinf(sizes).any(axis=1)  # the root of 0 has a slope that is truly infinite
        is_explained = self._largest > 0 and np.isfinite(self._largest)
        if not np.isfinite(sizes[~is_void] if is_explained else sizes).all():
            raise NoDerivative("the integrand or its derivative is not finite. Give any singular points in points")
        channels[is_void] = 0
        return values, ~is_void, channels

    def _add(self, panels: list[tuple[int, float, float]]) -> None:
        owners, lower, upper = map(np.array, zip(*sorted(panels)))
        count, widths = sum(len(each.numbers) for each in self._rounds), (upper - lower)[:, None]
        is_costly = (count + len(panels)) * ORDER > (_MAX_NODES if self._integrand.is_batched else _MAX_CALLS)
        if is_costly or len(self._rounds) > _MAX_ROUNDS:
            raise NoDerivative(_NOT_MET)
        t, weights = lower[:, None] + widths * _NODES, widths * _WEIGHTS
        values, kept, channels = self._sampled(np.repeat(owners, ORDER), t.ravel(), weights.ravel())
        self._rounds.append(Round(values, kept, count + np.arange(len(panels))))
        channels = channels.reshape(len(panels), ORDER, *channels.shape[1:])
        measures = np.einsum("mn,pnck->pmck", _MEASURES, channels)
        roughness = np.abs(measures[:, 3:]).sum(axis=1).max(axis=-1)
        spread = np.abs(channels - measures[:, :1]).max(axis=(1, 3))
        sizes = np.einsum("n,pnck->pck", _WEIGHTS, np.abs(channels)).max(axis=-1)
        tables = [owners, lower, upper, measures[:, 0], measures[:, 1:3], roughness, spread, sizes]
        self._tables = list(map(np.concatenate, zip(self._tables, tables))) if self._tables else tables
        live = np.concatenate([self._live, self._rounds[-1].numbers])
        self._live = live[np.lexsort((self._tables[1][live], self._tables[0][live]))]

    def _judged(self) -> tuple[np.ndarray, np.ndarray]:
        """For each present panel, its error as a share of what is allowed in all, and whether it may hide a jump."""
        owners, lower, upper, means, ends, roughness, spread, sizes = (table[self._live] for table in self._tables)
        widths, orders = (upper - lower)[:, None], self._channels.orders
        norms = (sizes * widths).sum(axis=0)
        # A channel that is rough all over, and too small to matter, is the rounding error of a difference.
        if len(widths) >= 8:
            is_white = np.median(roughness - 1e-2 * sizes, axis=0) > 0
            self._is_noise |= is_white & (norms * self._channels.units <= _NEGLIGIBLE)
        norms = np.where(self._is_noise, np.inf, np.maximum(norms, np.where(orders > 0, 1, 1e-290)))

        # A jump may lie in the gap between the outer nodes of two panels.
        steps = np.abs(ends[:-1, 1] - ends[1:, 0]).max(axis=-1) * (owners[:-1] == owners[1:])[:, None]
        is_outer = (lower == 0) | (upper == 1)
        # The interpolant of a panel that is rough says little of its ends.
        steps = np.maximum(steps - 30 * np.maximum(roughness[:-1], roughness[1:]), 0)
        nothing = np.zeros((1, len(orders)))
        steps = np.maximum(np.concatenate([steps, nothing]), np.concatenate([nothing, steps]))
        # Gauss's rule gains twice the digits of the interpolant, if the integrand is smooth.
        gain = np.minimum(1, np.sqrt(200 * roughness / np.maximum(spread, 1e-300)))
        errors = (widths * (roughness * gain + steps * _NODES[0]) / (self._tolerance * norms)).max(axis=1)

        # The derivative of a jump that moves is all in one point, which no node sees.
        least = self._tolerance / 10 if self.watch.has_switched else 1e-4
        least = max(least, 100 * self._tolerance) if self.watch.has_read else least
        is_rough = np.maximum(roughness, steps) > max(least, 1e-11) * np.maximum(sizes, norms)
        may_jump = is_rough[:, orders < orders.max()].any(axis=1)

        self._tails = {}
        for position in np.flatnonzero(is_outer & (widths[:, 0] <= 2.0 ** -(tails.SHELLS + 1))).tolist():
            end, piece = int(upper[position] == 1), self._pieces[owners[position]]
            is_cyclic = piece.half_cycle is not None and not end
            if errors[position] > 0.1 or may_jump[position] or is_cyclic:
                integrals = (means * widths[:, :, None] / (self._tolerance * norms[:, None])).reshape(len(widths), -1)
                distances = np.where(owners == owners[position], 1 - upper if end else lower, 0)
                error, factors = _tail(integrals, distances / widths[position], position, is_cyclic)
                if error < errors[position] or is_cyclic or error <= 0.1:
                    errors[position], may_jump[position] = error, False
                    self._tails[owners[position], end] = position, factors
        return errors, may_jump

    def _parts(self, number: int) -> list[tuple[int, float, float]]:
        owner, lower, upper = (table[number].item() for table in self._tables[:3])
        width = upper - lower
        if (lower == 0 or upper == 1) and width <= 2.0**-_DEEP:
            halvings = max(4, tails.SHELLS + 1 + round(math.log2(width)))
            distances = np.array([0, *(width * 2.0 ** np.arange(-halvings, 1))])
            edges = distances if lower == 0 else 1 - distances[::-1]
        else:
            edges = np.linspace(lower, upper, 5 if self._integrand.is_batched else 3)
        return [(owner, *pair) for pair in zip(edges[:-1].tolist(), edges[1:].tolist())]

    def refine(self) -> None:
        """Split panels until the tolerance is met, but for the `suspects`."""
        while True:
            errors, may_jump = self._judged()
            owners, lower, upper = (table[self._live] for table in self._tables[:3])
            widths, is_outer = upper - lower, (lower == 0) | (upper == 1)
            is_narrow = (widths <= _NARROW * upper) & ~is_outer
            # Nearer to an end, rounding spoils what the next shells would add.
            is_spent = is_outer & (widths <= 2.0**-_DEEPER) & (errors * self._tolerance <= _ACCEPTABLE) & ~may_jump
            counted = np.where(is_narrow | is_spent, 0, errors)
            is_due = may_jump & ~is_narrow
            if not counted.sum() <= 1:
                is_due |= ~(counted <= max(0.5 / len(errors), counted.max() / 100))
            if not is_due.any():
                break
            if (is_due & is_outer & (widths < np.where(lower == 0, 2.0**-_DEEPEST, 1e-12))).any():
                raise NoDerivative(_NOT_MET)
            parts = [part for number in self._live[is_due] for part in self._parts(number)]
            self._live = self._live[~is_due]
            self._add(parts)
        for position in np.flatnonzero(is_narrow & (may_jump | (errors > 1))):
            t = np.array([lower[position], upper[position]]) + 2 * _NARROW * upper[position] * np.array([-1, 1])
            with excerpts.suspended(levels.active()):
                self.suspects.append(tuple(sorted(plain(self._pieces[owners[position]].at(t)[0]))))

    def _factors(self) -> np.ndarray:
        """What each panel's mean counts for."""
        factors = np.ones(len(self._live))
        for position, added in self._tails.values():
            factors += added
            factors[position] = 0
        every = np.zeros(len(self._tables[0]))
        every[self._live] = factors
        return every * (self._tables[2] - self._tables[1])

    def estimate(self) -> tuple[np.ndarray, float]:
        """The integral in plain numbers, and about that of the integrand's magnitude."""
        factors = self._factors()
        return factors @ self._tables[3][:, 0], float(np.abs(factors) @ self._tables[-1][:, 0])

    def integral(self) -> Any:
        factors = self._factors()
        weights = [np.outer(factors[each.numbers], _WEIGHTS).ravel() * each.kept for each in self._rounds]
        # What is left out by an index has no effect on the gradient, where a weight of 0 may give NaN.
        terms = [(row, each.values, np.flatnonzero(row)) for row, each in zip(weights, self._rounds)]
        return sum(row @ values if row.all() else row[used] @ values[used] for row, values, used in terms if used.size)


def _tail(integrals: np.ndarray, distances: np.ndarray, outer: int, is_cyclic: bool) -> tuple[float, np.ndarray]:
    """The error of the extrapolation that replaces an outer panel, and what it adds to the factor of each panel.

    Args:
        distances: From the end to each panel, in widths of the outer one. 0 for those of other pieces.
    """
    membership = np.floor(np.log2(distances)) == np.arange(tails.SHELLS)[::-1, None]
    shells = membership @ integrals
    weights, errors = tails.extrapolated(shells)
    # The recurrence would also give a value to a divergent integral, and would overlook a peak in the outer panel.
    tail = weights @ shells
    is_sound = is_cyclic or (np.abs(tail - integrals[outer]) <= 0.98 * np.abs(tail) + 1 + 10 * errors).all()
    return errors.max() if is_sound else np.inf, weights @ membership
