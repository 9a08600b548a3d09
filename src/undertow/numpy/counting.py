"""Counts and histograms. They are differentiable in their weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import apply, as_array
from undertow.arrays.dispatch import implements
from undertow.numpy.fallback import eagerly
from undertow.primitives.elementwise import stop_gradient


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    counts, _ = eagerly(np.bincount, (x, None, minlength), {})
    if weights is None:
        return counts
    w = as_array(weights).astype(np.float64, casting="safe", copy=False)
    if w.shape != np.shape(x):
        raise ValueError(f"bincount: expected weights of shape {np.shape(x)}, one for each index, got {w.shape}.")
    totals = np.zeros_like(w, shape=counts.shape)
    np.add.at(totals, x if getattr(x, "dtype", None) != bool else x.astype(np.int64), w)  # noqa: E721
    return totals


def _totals(samples: list[Any], edges: list[Any], weights: Any, density: Any) -> Any:
    """The weight in each bin. The last bin along each axis includes its upper edge."""
    places = tuple(np.searchsorted(bounds, x, "right") - (x == bounds[-1]) for x, bounds in zip(samples, edges))
    totals = np.zeros_like(weights, shape=[len(bounds) + 1 for bounds in edges])
    np.add.at(totals, places, weights)
    totals = totals[(slice(1, -1),) * len(edges)].copy()
    if not density:
        return totals
    result = totals / totals.sum()
    for axis, bounds in enumerate(edges):
        result = result / np.diff(bounds).astype(float).reshape(-1, *[1] * (len(edges) - 1 - axis))
    return result


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x = as_array(a)
    w = np.ones_like(x, np.int64) if weights is None else as_array(weights)
    if w.shape != x.shape:
        raise ValueError(f"histogram: expected weights of shape {x.shape}, one for each sample, got {w.shape}.")
    edges = histogram_bin_edges(x, bins, range, weights)
    return _totals([x], [edges], w, density), edges


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    x = as_array(a)
    edges, _ = eagerly(np.histogram_bin_edges, (x, bins, range, weights), {})
    return as_array(bins) if np.ndim(bins) else _following(edges, x, range)


def _following(edges: Any, x: Any, range: Any) -> Any:
    """Equal bins, which move with the ends of the range, or else with the extremes of the data."""
    if not x.size and range is None:
        return edges
    low, high = map(as_array, (x.min(), x.max()) if range is None else range)
    moving = np.linspace(low, high, len(edges))
    return edges + (moving - apply(stop_gradient, moving)).astype(edges.dtype)


def _has_length(bins: Any) -> bool:
    return np.iterable(bins)


@implements(np.histogramdd)
def histogramdd(sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    points = as_array(sample) if getattr(sample, "ndim", 0) == 2 else np.atleast_2d(as_array(sample)).T
    (_, edges), _ = eagerly(np.histogramdd, (points, bins, range), {})
    samples = list(points.T)
    for axis, x in enumerate(samples):
        given = bins[axis] if _has_length(bins) else bins
        limits = None if range is None else range[axis]
        edges[axis] = as_array(given).copy() if np.ndim(given) else _following(edges[axis], x, limits)
    w = np.ones_like(samples[0], np.float64) if weights is None else as_array(weights).astype(np.float64)
    return _totals(samples, edges, w, density), edges


@implements(np.histogram2d)
def histogram2d(x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if _has_length(bins) and len(bins) > 2:
        bins = [bins, bins]
    totals, edges = histogramdd([x, y], bins, range, density, weights)
    return totals, *edges
