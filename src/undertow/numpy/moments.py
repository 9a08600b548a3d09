"""Means, variances and covariances."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from undertow.arrays.array import as_array, unboxed
from undertow.arrays.dispatch import implements
from undertow.dtypes import is_inexact
from undertow.numpy.fallback import anywhere
from undertow.numpy.layouts import like
from undertow.numpy.outputs import deliver
from undertow.numpy.reductions import as_mask, axes_of, masked, mean_fold, reduce


def _inexact(dtype: Any) -> Any:
    return dtype if is_inexact(dtype) else np.dtype(np.float64)


def _counted(x: Any, where: Any, axis: Any, keepdims: bool) -> Any:
    if where is True:
        return math.prod(x.shape[axis] for axis in axes_of(axis, x.ndim))
    return np.count_nonzero(as_mask(where, x.shape), axis, keepdims=keepdims)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    if where is True:
        return deliver("mean", reduce(mean_fold, a, axis, keepdims, dtype), out)
    x = as_array(a)
    dtype = _inexact(x.dtype) if dtype is None else dtype
    total = np.sum(x, axis, np.promote_types(dtype, np.float32), keepdims=keepdims, where=where)
    quotient = total / _counted(x, where, axis, keepdims).astype(total.dtype)
    return deliver("mean", like(total, quotient.astype(dtype)), out)


_mean = mean


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("var: ddof and correction are two names for one thing. Give only one.")
    x = as_array(a)
    deviation = masked(x - (_mean(x, axis, dtype, keepdims=True, where=where) if mean is None else mean), where, 0)
    squares = deviation.real**2 + deviation.imag**2 if deviation.dtype.kind == "c" else deviation**2
    total = np.sum(squares, axis, dtype, keepdims=keepdims)
    freedom = _counted(x, where, axis, keepdims) - (ddof if correction is None else correction)
    if type(freedom) is int and total.dtype.char in "fd":
        return deliver("var", total / max(freedom, 0), out)
    freedom = np.maximum(freedom, 0)
    quotient = total / freedom.astype(np.promote_types(total.dtype, np.float32))
    return deliver("var", like(total, quotient.astype(total.dtype)), out)


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: bool = False, **options: Any
) -> Any:
    return deliver("std", np.sqrt(var(a, axis, dtype, None, ddof, keepdims, **options)), out)


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    x: Any = as_array(a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        total = result.dtype.type(_counted(x, True, axis, keepdims))
    else:
        w: Any = as_array(weights)
        if w.shape != x.shape:
            if axis is None:
                raise TypeError(f"average: with weights of shape {w.shape} for shape {x.shape}, give axis= too.")
            axes = np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
            if w.shape != tuple(x.shape[axis] for axis in axes):
                raise ValueError(f"average: weights of shape {w.shape} do not fit the axes {axes} of shape {x.shape}.")
            w = w.transpose(np.argsort(axes)).reshape([n if axis in axes else 1 for axis, n in enumerate(x.shape)])
        w = w.astype(np.result_type(_inexact(x.dtype), w.dtype))
        total = w.sum(axis, keepdims=keepdims)
        if anywhere(total == 0):
            raise ZeroDivisionError("average: weights sum to zero, so they cannot be normalised.")
        result = (x * w).sum(axis, keepdims=keepdims) / total
    return (result, unboxed(np.broadcast_to(as_array(total), result.shape).copy())) if returned else result


def _variables(m: Any, rowvar: bool, dtype: Any) -> Any:
    x = np.atleast_2d(m).astype(dtype)
    return x if rowvar or m.ndim < 2 else x.T


def _observation_weights(name: str, weights: Any, count: int) -> Any:
    w: Any = as_array(weights).astype(float)
    if name == "fweights" and anywhere(w != np.rint(w)):
        raise TypeError("cov: fweights must be integers. Use aweights for other weights.")
    if w.shape != (count,):
        raise RuntimeError(f"cov: expected {name} of shape {(count,)}, one for each observation, got {w.shape}.")
    if anywhere(w < 0):
        raise ValueError(f"cov: {name} cannot be negative.")
    return w


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [as_array(part) for part in (m, y) if part is not None]
    if any(part.ndim > 2 for part in given) or (ddof is not None and ddof != int(ddof)):
        raise ValueError(f"cov: expected at most two axes and an integer ddof, got {given[0].shape} and {ddof}.")
    dtype = np.result_type(*given, np.float64) if dtype is None else dtype
    x = np.concatenate([_variables(part, rowvar, dtype) for part in given])
    ddof, count = (not bias) if ddof is None else ddof, x.shape[1]
    if fweights is None and aweights is None:
        weighted = x = x - x.mean(1, keepdims=True)
        freedom = max(count - ddof, 0)
    else:
        frequency = 1 if fweights is None else _observation_weights("fweights", fweights, count)
        precision = 1 if aweights is None else _observation_weights("aweights", aweights, count)
        w: Any = frequency * precision
        x = x - average(x, 1, w, keepdims=True).astype(dtype)
        weighted, freedom = x * w, np.maximum(w.sum() - ddof * (w * precision).sum() / w.sum(), 0)
    return (x @ weighted.T.conj() / freedom).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(c.diagonal().real)
    c = c / spread[:, None] / spread
    c.real = np.clip(c.real, -1, 1)  # against rounding
    return c
