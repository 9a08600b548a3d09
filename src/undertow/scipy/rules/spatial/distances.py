"""Distances between all pairs of points.

They are computed from the differences of coordinates. The expansion into inner products would be quicker, but it loses
the digits of close points, and would not put a point at exactly 0 from itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import scipy.spatial
from scipy.spatial import distance
from scipy.special import rel_entr

from undertow.arrays import shadows
from undertow.arrays.array import apply, as_array, in_order, value_of
from undertow.arrays.dispatch import TABLE, implements
from undertow.numpy import outputs
from undertow.numpy.fallback import anywhere
from undertow.numpy.linalg.operands import is_differentiated
from undertow.primitives import elementwise as e
from undertow.recording.transcripts import fails
from undertow.runtime import orders

# A function of one coordinate of each of two points.
Term: TypeAlias = Callable[[Any, Any], Any]

_MAX_TERMS = 1 << 20  # in a temporary, unless the result is larger


class Pairs:
    """All pairs of a row of `a` and a row of `b`. Without `b`, those of two rows of `a`, in the order of `pdist`."""

    def __init__(self, a: Any, b: Any = None) -> None:
        self.a, self.b = a, b

    def points(self) -> Any:
        return self.a if self.b is None else np.concatenate([self.a, self.b])

    def mapped(self, function: Callable[[Any], Any]) -> Pairs:
        return Pairs(function(self.a), None if self.b is None else function(self.b))

    def folded(self, term: Term, weights: Any = None, fold: np.ufunc = np.add) -> Any:
        """The sum of a term over the coordinates, a few at a time."""
        a, b = self.a.T, (self.a if self.b is None else self.b).T
        step = max(1, _MAX_TERMS // max(1, a.shape[1] * b.shape[1]))

        def part(start: int) -> Any:
            taken = slice(start, start + step)
            terms = term(a[taken, :, None], b[taken, None, :])
            return fold.reduce(terms if weights is None else terms * weights[taken, None, None], 0)

        total = in_order(reduce(fold, map(part, range(0, max(1, len(a)), step))), orders.C)
        return total if self.b is not None else _above_diagonal(total)


def _above_diagonal(matrix: Any) -> Any:
    return matrix.ravel()[np.flatnonzero(~np.tri(len(matrix), dtype=bool))]


def _sqeuclidean(pairs: Pairs, w: Any = None) -> Any:
    return pairs.folded(lambda x, y: np.square(x - y), w)


def _chebyshev(pairs: Pairs, w: Any = None) -> Any:
    return pairs.folded(lambda x, y: abs(x - y), None if w is None else w > 0, np.maximum)


def _minkowski(pairs: Pairs, p: Any = 2.0, w: Any = None) -> Any:
    if not is_differentiated(p) and p in (1, 2, math.inf):
        return _METRICS[{1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}[p]](pairs, w)

    def power(x: Any, exponent: Any) -> Any:
        return np.where(x == 0, 0, x**exponent)  # an infinite slope must not meet a difference that stays 0

    return power(pairs.folded(lambda x, y: power(abs(x - y), p), w), 1 / p)


def _seuclidean(pairs: Pairs, V: Any = None) -> Any:
    return np.sqrt(_sqeuclidean(pairs, 1 / (pairs.points().var(0, ddof=1) if V is None else V)))


def _mahalanobis(pairs: Pairs, VI: Any = None) -> Any:
    points = pairs.points()
    precision = np.linalg.inv(np.atleast_2d(np.cov(points.T))) if VI is None else VI
    # A point and its image travel as one complex coordinate. Far from the origin, the images would lose digits.
    centre = apply(e.stop_gradient, np.nan_to_num(points[:1], posinf=0, neginf=0))
    both = pairs.mapped(lambda x: apply(e.make_complex, x, (x - centre) @ precision))
    return np.sqrt(np.maximum(both.folded(lambda x, y: (x.real - y.real) * (x.imag - y.imag)), 0))


def _cosine(pairs: Pairs, w: Any = None) -> Any:
    def unit(x: Any) -> Any:
        return x / np.sqrt((x * x if w is None else x * x * w).sum(1, keepdims=True))

    return _sqeuclidean(pairs.mapped(unit), w) / 2


def _correlation(pairs: Pairs, w: Any = None) -> Any:
    return _cosine(pairs.mapped(lambda x: x - (x.mean(1) if w is None else x @ w / w.sum())[:, None]), w)


def _canberra(x: Any, y: Any) -> Any:
    size = abs(x) + abs(y)
    return abs(x - y) / np.where(size == 0, 1, size)


def _jensenshannon(pairs: Pairs) -> Any:
    def term(p: Any, q: Any) -> Any:
        return np.where((p == 0) & (q == 0), 0, rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2))

    return np.sqrt(pairs.mapped(lambda x: x / x.sum(1, keepdims=True)).folded(term) / 2)


_METRICS: dict[str, Callable[..., Any]] = {
    "sqeuclidean": _sqeuclidean,
    "euclidean": lambda pairs, w=None: np.sqrt(_sqeuclidean(pairs, w)),
    "cityblock": lambda pairs, w=None: pairs.folded(lambda x, y: abs(x - y), w),
    "chebyshev": _chebyshev,
    "minkowski": _minkowski,
    "seuclidean": _seuclidean,
    "mahalanobis": _mahalanobis,
    "cosine": _cosine,
    "correlation": _correlation,
    "canberra": lambda pairs, w=None: pairs.folded(_canberra, w),
    "braycurtis": lambda pairs, w=None: _METRICS["cityblock"](pairs, w) / pairs.folded(lambda x, y: abs(x + y), w),
    "jensenshannon": _jensenshannon,
}


def _check(original: Any, points: list[Any], metric: str, options: dict[str, Any]) -> None:
    """Let SciPy refuse the shapes and the options, given a few rows."""
    count = 2 + (points[0].shape[-1] if points[0].ndim and metric == "mahalanobis" and "VI" not in options else 0)
    samples = [np.eye(min(count, len(x)), x.shape[1]) if x.ndim == 2 else np.zeros((1,) * x.ndim) for x in points]
    with np.errstate(all="ignore"):
        original(*samples, metric, **{name: np.ones(np.shape(x))[()] for name, x in options.items()})
    if "w" in options and anywhere(options["w"] < 0):
        raise ValueError(f"{original.__name__}: expected weights that are all non-negative, got a negative one.")
    if "p" in options and anywhere(as_array(options["p"]) <= 0):
        raise ValueError(f"{original.__name__}: expected p to be greater than 0, got {options['p']}.")


def _distances(original: Any, things: list[Any], metric: Any, out: Any, options: dict[str, Any]) -> Any:
    if not isinstance(metric, str):
        return NotImplemented
    name, points = (
        getattr(distance._METRIC_ALIAS.get(metric.lower()), "canonical_name", ""),
        list(map(as_array, things)),
    )
    if name not in _METRICS or options.keys() - {"w", "p", "V", "VI"} or any(x.dtype.kind == "c" for x in points):
        return TABLE.without_rule(original, (*points, metric), options | {"out": out})
    options = {key: x if key == "p" else as_array(x).astype(float) for key, x in options.items() if x is not None}
    _check(original, points, name, options)
    result = _METRICS[name](Pairs(*(x.astype(float, copy=False) for x in points)), **options)
    if type(out) is np.ndarray and out.dtype == float and is_differentiated(result):
        shadows.of(out)
    return outputs.deliver(original.__name__, result, out, "no")


@implements(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    return _distances(distance.cdist, [XA, XB], metric, out, options)


@implements(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    return _distances(distance.pdist, [X], metric, out, options)


def distance_matrix(x: Any, y: Any, p: Any = 2.0, threshold: int = 1000000) -> Any:
    result = cdist(x, y, "minkowski", p=p)
    if result.size * as_array(x).shape[1] > threshold:
        return result
    # SciPy then broadcasts, so the memory order follows the points'.
    first, second = (value_of(each).signature.miniature() for each in (x, y))
    strides = (first[:, None, :] - second[None, :, :]).sum(-1).strides
    return in_order(result, orders.from_strides(result.shape, strides))


if hasattr(scipy.spatial, "distance_matrix"):  # SciPy 1.18 announces its removal
    implements(scipy.spatial.distance_matrix)(distance_matrix)


def _is_invalid(stack: np.ndarray) -> bool:
    return bool((stack != stack.mT).any() or stack.diagonal(0, -2, -1).any())


@implements(distance.squareform)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    x = np.atleast_1d(as_array(X))
    # SciPy checks the shape, and rearranges the positions, counted from 1, with 0 on the diagonal.
    positions = distance.squareform(np.arange(1, x.size + 1).reshape(x.shape), force, checks=False)
    if x.ndim == 1:
        return np.pad(x, (1, 0))[positions]
    if checks and fails(value_of(x), _is_invalid):
        raise ValueError(
            "squareform: expected a symmetric distance matrix with zeros on its diagonal. Pass checks=False to take "
            "the upper triangle of another."
        )
    return _above_diagonal(x)
