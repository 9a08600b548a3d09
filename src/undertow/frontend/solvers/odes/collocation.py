"""The linear equation `z' = J(t) z + b(t)` by collocation at Radau's nodes, which is stable however stiff it is.

In each step `z` is a polynomial, held as its values at the start and at the `STAGES` nodes, the last of which is the
end. With `h` for the length of the step, those values solve

    z[0] = (the end of the step before, after any jump) + r[0]
    z[i] = z[0] + h * sum(INTEGRATION[i, j] * J[j] @ z[j] for each node j) + r[i]

where `r` holds what `b` contributes. Arrays such as `r` and `z` have the axes: column, step, place in the step, state.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from undertow.frontend.solvers.odes.trajectories import Tolerance

STAGES = 7
# Up to this many states, the equations of a step are solved as one dense system.
MAX_SMALL = 20

_roots = np.sort(legendre.legroots([0] * (STAGES - 1) + [-1, 1]).real)
PLACES = np.concatenate([[0], (_roots[:-1] + 1) / 2, [1]])
# From the values at the places to the coefficients of Legendre's polynomials, and to the slopes at both ends.
_SERIES = np.linalg.inv(legendre.legvander(2 * PLACES - 1, STAGES))
_SLOPES = 2 * legendre.legvander(2 * PLACES - 1, STAGES - 1) @ legendre.legder(_SERIES)
INTEGRATION = np.linalg.inv(_SLOPES[1:, 1:])

_MAX_ELEMENTS = 1 << 20
_ROUNDING = 1e-13


def weights_at(fractions: np.ndarray) -> np.ndarray:
    """For each fraction of a step, what the values at the places contribute to that there."""
    apart = fractions[:, None, None] - PLACES
    others = ~np.eye(STAGES + 1, dtype=bool)
    return np.where(others, apart / np.where(others, PLACES[:, None] - PLACES, 1), 1).prod(2)


def slack(states: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    """For each step, by how much the estimate of the error may exceed the tolerance.

    The estimate is far too high for a smooth deviation, but not for one that the nodes fail to resolve, which a loose
    tolerance could let pass. Nor can a deviation be smoother than SciPy's solution, which is given at the places.
    """
    allowed = tolerance.of(np.abs(states).max(1)) + np.finfo(float).tiny
    roughness = np.sqrt(np.mean((_SERIES[-1] @ states / allowed) ** 2, 1))
    return np.clip(5 * roughness, min(3, 1e-4 / tolerance.relative.max()), 20)


def errors(
    z: np.ndarray, lengths: np.ndarray, follows_gap: np.ndarray, tolerance: Tolerance, noise: float
) -> np.ndarray:
    """An estimate of the error of each step's polynomial, in units of the tolerance.

    Its highest coefficient tells what happens between the nodes, and the kink at its start what happens before them.
    """
    error = np.abs(_SERIES[-1] @ z)
    ratios = (lengths[1:] / lengths[:-1])[:, None]
    kinks = _SLOPES[0] @ z[:, 1:] - ratios * (_SLOPES[-1] @ z[:, :-1])
    # Rounding in a much shorter step before would pass for a kink.
    weights = np.where(follows_gap[1:, None], 0, PLACES[1] / 4 / np.maximum(1, ratios / 100))
    error[:, 1:] = np.maximum(error[:, 1:], weights * np.abs(kinks))
    size = np.abs(z).max(2)
    allowed = tolerance.of(size) + max(noise, _ROUNDING) * size.max(2, keepdims=True) + np.finfo(float).tiny
    return np.sqrt(np.mean(np.minimum(error / allowed, 1e100) ** 2, 2)).max(0)


class Saltation(NamedTuple):
    """At a switch, `z` grows by `change * (delay @ z)`."""

    change: np.ndarray
    delay: np.ndarray

    def forward(self, z: np.ndarray) -> np.ndarray:
        return z + np.outer(z @ self.delay, self.change)

    def backward(self, g: np.ndarray) -> np.ndarray:
        return g + np.outer(g @ self.change, self.delay)


class SmallSystem:
    """All steps are solved at once for any start, and then joined.

    Args:
        jacobians: `J` by step and node.
        saltations: By the step that each comes before.

    Attributes:
        noise: The relative error that solving leaves, beyond rounding.
    """

    noise = 0.0

    def __init__(self, lengths: np.ndarray, jacobians: np.ndarray, saltations: dict[int, Saltation]) -> None:
        self._scaled, self._saltations = -lengths[:, None, None, None] * jacobians, saltations

    def _solve(self, sides: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Each step's equations for its nodes. The axes are: step, node and state, column."""
        order = sides.shape[1]
        count, diagonal = max(1, _MAX_ELEMENTS // order**2), np.arange(order)
        for start in range(0, len(sides), count):
            part = slice(start, start + count)
            blocks = INTEGRATION[:, None, :, None] * self._scaled[part].transpose(0, 2, 1, 3)[:, None]
            matrices = blocks.reshape(-1, order, order)
            matrices[:, diagonal, diagonal] += 1
            sides[part] = np.linalg.solve(matrices.mT if transposed else matrices, sides[part])
        return sides

    def forward(self, r: np.ndarray) -> np.ndarray:
        columns, steps, _, size = r.shape
        sides = np.empty((steps, STAGES * size, size + columns))
        sides[..., :size] = np.tile(np.eye(size), (STAGES, 1))
        sides[..., size:] = r[:, :, 1:].reshape(columns, steps, -1).transpose(1, 2, 0)
        solved = self._solve(sides).mT
        self._from_start, forced = solved[:, :size], solved[:, size:]
        starts = r[:, :, 0].swapaxes(0, 1).copy()
        for k, (across, added) in enumerate(zip(self._from_start[:-1, :, -size:], forced[:-1, :, -size:]), 1):
            end = starts[k - 1] @ across + added
            starts[k] += self._saltations[k].forward(end) if k in self._saltations else end
        nodes = starts @ self._from_start + forced
        return np.concatenate([starts, nodes], 2).swapaxes(0, 1).reshape(r.shape)

    def backward(self, g: np.ndarray) -> np.ndarray:
        """The cotangent of `r`, from that of `z`: the adjoint. `forward` has been called before."""
        columns, steps, _, size = g.shape
        nodes = g[:, :, 1:].reshape(columns, steps, -1).swapaxes(0, 1).copy()
        starts = g[:, :, 0].swapaxes(0, 1) + nodes @ self._from_start.mT
        for k in range(steps - 1, 0, -1):
            end = self._saltations[k].backward(starts[k]) if k in self._saltations else starts[k]
            nodes[k - 1, :, -size:] += end
            starts[k - 1] += end @ self._from_start[k - 1, :, -size:].T
        return np.concatenate([starts, self._solve(nodes.mT, transposed=True).mT], 2).swapaxes(0, 1).reshape(g.shape)
