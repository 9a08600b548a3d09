"""k-d trees. SciPy finds the neighbours on plain numbers, and the distances to those are then computed again."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial import KDTree, cKDTree

from undertow.arrays.array import Array, as_array, holds_array, unboxed
from undertow.arrays.dispatch import TABLE, implements, implements_method
from undertow.arrays.numbers import number
from undertow.numpy.fallback import map_leaves, values_of
from undertow.numpy.linalg.operands import is_differentiated
from undertow.numpy.mapping import called
from undertow.recording import refusals
from undertow.recording.recorder import read


def _plain(thing: Any) -> Any:
    return map_leaves(lambda leaf: read(leaf._value).copy()[()] if isinstance(leaf, Array) else leaf, thing)


def _lengths(differences: Any, boxsize: Any, p: Any) -> Any:
    if boxsize is not None:  # a size of 0 leaves its axis open
        differences = differences - boxsize * np.rint(differences / np.where(boxsize > 0, boxsize, math.inf))
    return np.linalg.norm(differences, p, axis=-1)


@implements(cKDTree.query)
def query(
    self: Any,
    x: Any,
    k: Any = 1,
    eps: Any = 0.0,
    p: Any = 2.0,
    distance_upper_bound: Any = math.inf,
    workers: int = 1,
) -> tuple[Any, Any]:
    def neighbours(*arguments: Any) -> np.ndarray:
        return np.asarray(cKDTree.query(self, *arguments)[1])

    if not holds_array([x, self.data, self.boxsize, p, eps, distance_upper_bound]):
        return cKDTree.query(self, x, k, eps, p, distance_upper_bound, workers)
    x = as_array(x).astype(float, copy=False)
    found = values_of(neighbours, x, k, eps, p, distance_upper_bound, workers)
    is_missing = found == self.n
    points = as_array(self.data if self.n else np.zeros((1, self.m)))[np.where(is_missing, 0, found)]
    lengths = _lengths((x[..., None, :] if found.ndim == x.ndim else x) - points, self.boxsize, p)
    distances = unboxed(np.where(is_missing, math.inf, lengths))
    return (distances, found) if found.ndim else (number(distances._value), found[()])


def _selection(method: Any, *arguments: Any, **keywords: Any) -> Any:
    """A query that gives indices or counts, which have no gradient."""
    return method(*_plain(arguments), **_plain(keywords))


_SELECTIONS = cKDTree.query_ball_point, cKDTree.query_ball_tree, cKDTree.query_pairs
TABLE.functions.update({method: partial(_selection, method) for method in _SELECTIONS})


@implements(cKDTree.count_neighbors)
def count_neighbors(self: Any, other: Any, r: Any, p: Any = 2.0, weights: Any = None, cumulative: bool = True) -> Any:
    if holds_array(weights):
        return NotImplemented
    return _selection(cKDTree.count_neighbors, self, other, r, p, weights, cumulative)


@implements_method(cKDTree.sparse_distance_matrix)
def sparse_distance_matrix(self: Any, other: Any, max_distance: Any, p: Any = 2.0, *options: Any, **named: Any) -> Any:
    found = _selection(cKDTree.sparse_distance_matrix, self, other, max_distance, p, *options, **named)
    if not holds_array([self.data, other.data, self.boxsize, p]):
        return found
    if not scipy.sparse.issparse(found):
        raise refusals.no_rule("sparse_distance_matrix with an output_type that is not sparse")
    pairs = found.tocoo()
    lengths = _lengths(as_array(self.data)[pairs.row] - as_array(other.data)[pairs.col], self.boxsize, p)
    return called(called(type(pairs), (lengths, (pairs.row, pairs.col)), found.shape).asformat, found.format)


class _OfArrays(cKDTree):  # type: ignore[misc]
    """A tree that keeps the `Array`s that it was built from, for as long as they are differentiated."""

    def __init__(self, data: Any, *options: Any, **named: Any) -> None:
        super().__init__(_plain(data), *_plain(options), **_plain(named))
        boxsize = options[4] if len(options) > 4 else named.get("boxsize")
        self._data = as_array(data).astype(float)
        self._boxsize = np.broadcast_to(as_array(boxsize).astype(float), self.m) if holds_array(boxsize) else None

    @property
    def is_differentiated(self) -> bool:
        return is_differentiated(self._data) or is_differentiated(self._boxsize)

    @property
    def data(self) -> Any:
        return self._data if is_differentiated(self._data) else super().data

    @property
    def boxsize(self) -> Any:
        return self._boxsize if is_differentiated(self._boxsize) else super().boxsize

    @property
    def mins(self) -> Any:
        return self.data.min(0) if self.n else super().mins

    @property
    def maxes(self) -> Any:
        return self.data.max(0) if self.n else super().maxes

    @property
    def tree(self) -> Any:
        if self.is_differentiated:
            raise refusals.no_rule("The nodes of a k-d tree")
        return super().tree

    # Compiled methods would see only the plain copy, also where the caller has no source.
    query, sparse_distance_matrix = query, sparse_distance_matrix

    def __reduce__(self) -> tuple[Any, ...]:
        kind = KDTree if isinstance(self, KDTree) else cKDTree
        return partial(type(self) if self.is_differentiated else kind, boxsize=self.boxsize), (self.data, self.leafsize)


class _PublicOfArrays(_OfArrays, KDTree):  # type: ignore[misc]
    pass


@implements(KDTree)
def _build(*arguments: Any, **keywords: Any) -> Any:
    # The table is asked about a class written in Python whenever an argument is more than an ndarray, such as a table.
    return (_PublicOfArrays if holds_array([*arguments, *keywords.values()]) else KDTree)(*arguments, **keywords)


TABLE.functions[cKDTree] = _OfArrays
