"""Distinct elements. Each takes its gradient from the place where it first occurs."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import as_array
from undertow.arrays.dispatch import implements
from undertow.numpy.fallback import eagerly
from undertow.numpy.numbers import weak_or_array

_UniqueAll, _UniqueCounts, _UniqueInverse = (type(f([0])) for f in (np.unique_all, np.unique_counts, np.unique_inverse))


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    x: Any = as_array(ar)
    (_, first, *others), _ = eagerly(
        np.unique, (x, True, return_inverse, return_counts, axis), {"equal_nan": equal_nan}
    )
    distinct = np.take(x, first) if axis is None else np.moveaxis(np.take(np.moveaxis(x, axis, 0), first, 0), 0, axis)
    results = distinct, *[first] * bool(return_index), *others
    return results if len(results) > 1 else results[0]


@implements(np.unique_all)
def unique_all(x: Any) -> Any:
    return _UniqueAll(*unique(x, True, True, True, equal_nan=False))


@implements(np.unique_counts)
def unique_counts(x: Any) -> Any:
    return _UniqueCounts(*unique(x, return_counts=True, equal_nan=False))


@implements(np.unique_inverse)
def unique_inverse(x: Any) -> Any:
    return _UniqueInverse(*unique(x, return_inverse=True, equal_nan=False))


@implements(np.unique_values)
def unique_values(x: Any) -> Any:
    return unique(x, equal_nan=False)


def _distinct(ar: Any, assume_unique: bool) -> Any:
    return as_array(ar).ravel() if assume_unique else unique(ar)


@implements(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((weak_or_array(ar1), weak_or_array(ar2)), None))


@implements(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (found, first, second), _ = eagerly(np.intersect1d, (ar1, ar2, assume_unique, True), {})
    common = np.take(as_array(ar1), first).astype(found.dtype)
    return (common, first, second) if return_indices else common


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    x = _distinct(ar1, assume_unique)
    return x[np.isin(x, ar2, invert=True)]


@implements(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return np.sort(np.concatenate((setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique))))
