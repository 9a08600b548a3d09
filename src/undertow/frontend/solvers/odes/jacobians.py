"""The Jacobian of a large right-hand side at the nodes: as sparse matrices, or else as products alone."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from undertow.frontend.solvers.odes.collocation import STAGES
from undertow.frontend.solvers.odes.failures import NoDerivative
from undertow.frontend.solvers.odes.fields import Field, Points
from undertow.frontend.solvers.odes.pieces import Tangents

# Storing the matrices takes a product for each colour, and solving without them takes some dozens.
_MAX_COLOURS = 48
_COLUMNS_AT_ONCE = 64
# Up to this order, the overhead of a sparse matrix outweighs its savings.
_MAX_DENSE = 80


class StepJacobians(NamedTuple):
    """Those at the nodes of one step. The products take and give arrays with the axes: column, node, state."""

    times: Callable[[np.ndarray], np.ndarray]
    transposed_times: Callable[[np.ndarray], np.ndarray]
    matrix: Callable[[int], Any]


def along(field: Field, points: Points, directions: np.ndarray) -> np.ndarray:
    """The products with some vectors, which are the same at all points: by vector, then by point."""
    state = np.broadcast_to(directions[:, None], (len(directions), *points.y.shape))
    return finite(field.derivative(points, Tangents(len(directions), state=state)))


def finite(derivatives: np.ndarray) -> np.ndarray:
    if not np.isfinite(derivatives).all():
        raise NoDerivative(
            "the derivative of its right-hand side is not finite along the solution, as that of a square root is not "
            "at 0. Keep the state off such points, by adding a small number for instance."
        )
    return derivatives


def _matrix(field: Field, point: Points) -> Any:
    size = field.width
    blocks = (np.eye(_COLUMNS_AT_ONCE, size, start) for start in range(0, size, _COLUMNS_AT_ONCE))
    return sparse.vstack([sparse.csr_array(along(field, point, block)[:, 0]) for block in blocks])[:size].T.tocsr()


def _colours(pattern: Any, limit: float) -> np.ndarray | None:
    """A number for each column, such that no two with the same share a row. None if that takes too many."""
    if np.diff(pattern.indptr).max() > limit:
        return None
    shared = (pattern.T @ pattern).tocsr()
    neighbours, colours = shared.indices.tolist(), [-1] * pattern.shape[1]
    for column, (start, stop) in enumerate(itertools.pairwise(shared.indptr.tolist())):
        taken = {colours[other] for other in neighbours[start:stop]}
        colours[column] = next(colour for colour in itertools.count() if colour not in taken)
    return np.array(colours) if max(colours) < limit else None


class Jacobians:
    """It learns which entries can be nonzero, and keeps that for the next mesh."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._pattern = sparse.eye_array(field.width, format="csr")
        self._colours: np.ndarray | None = np.zeros(field.width, int)

    def by_step(self, points: Points) -> Callable[[int], StepJacobians]:
        while self._colours is not None:
            if (entries := self._entries(points, self._colours)) is not None:
                return (self._dense if self._field.width <= _MAX_DENSE else self._sparse)(entries)
        return lambda k: self._unstored(points.at(slice(k * STAGES, (k + 1) * STAGES)))

    def _entries(self, points: Points, colours: np.ndarray) -> np.ndarray | None:
        """Those of the pattern, at each point. None if the pattern has proved too small, and has been enlarged."""
        pattern = self._pattern
        probe = np.random.default_rng(0).uniform(1, 2, len(colours))
        products = along(self._field, points, np.vstack([colours == np.arange(colours.max() + 1)[:, None], probe]))
        rows = np.repeat(np.arange(len(colours)), np.diff(pattern.indptr))
        entries = products[colours[pattern.indices], :, rows].T
        terms = entries * probe[pattern.indices]
        expected, size = (np.add.reduceat(x, pattern.indptr[:-1], 1) for x in (terms, np.abs(terms)))
        missed = (np.abs(products[-1] - expected) > 1e-11 * size).sum(1)
        if not missed.any():
            return entries
        larger = (pattern + abs(_matrix(self._field, points.at([np.argmax(missed)])))).sign()
        if larger.nnz == pattern.nnz:  # the difference was rounding
            return entries
        larger.sort_indices()
        self._pattern, self._colours = larger, _colours(larger, np.inf if self._field.is_local else _MAX_COLOURS)
        return None

    def _dense(self, entries: np.ndarray) -> Callable[[int], StepJacobians]:
        size, (rows, columns) = self._field.width, self._pattern.nonzero()

        def of_step(k: int) -> StepJacobians:
            matrices = np.zeros((STAGES, size, size))
            matrices[:, rows, columns] = entries[k * STAGES : (k + 1) * STAGES]
            return StepJacobians(
                lambda z: (z.swapaxes(0, 1) @ matrices.mT).swapaxes(0, 1),
                lambda g: (g.swapaxes(0, 1) @ matrices).swapaxes(0, 1),
                matrices.__getitem__,
            )

        return of_step

    def _sparse(self, entries: np.ndarray) -> Callable[[int], StepJacobians]:
        pattern = self._pattern
        layout = sparse.block_diag([pattern] * STAGES, "csr")

        def of_step(k: int) -> StepJacobians:
            own = entries[k * STAGES : (k + 1) * STAGES]
            blocks = sparse.csr_array((own.ravel(), layout.indices, layout.indptr), layout.shape)
            turned = blocks.T
            return StepJacobians(
                lambda z: (blocks @ z.reshape(len(z), -1).T).T.reshape(z.shape),
                lambda g: (turned @ g.reshape(len(g), -1).T).T.reshape(g.shape),
                lambda node: sparse.csr_array((own[node].copy(), pattern.indices, pattern.indptr), pattern.shape),
            )

        return of_step

    def _unstored(self, nodes: Points) -> StepJacobians:
        field = self._field
        return StepJacobians(
            lambda z: field.derivative(nodes, Tangents(len(z), state=z)),
            lambda g: field.pulled(nodes, g),
            lambda node: _matrix(field, nodes.at([node])),
        )
