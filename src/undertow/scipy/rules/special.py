"""The functions of `scipy.special` that are not ufuncs."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from undertow.arrays.array import apply, as_array, boxed, holds_array, unboxed
from undertow.arrays.dispatch import TABLE, implements
from undertow.arrays.ops import promoted
from undertow.ir import DType, Primitive, Var
from undertow.numpy.fallback import anywhere
from undertow.numpy.linalg.operands import is_differentiated
from undertow.primitives import bessel, hypergeometric
from undertow.primitives import elementwise as e
from undertow.primitives import special as primitives
from undertow.scipy.rules import orthogonal  # noqa: F401


def _inexact(thing: Any) -> Any:
    x = as_array(thing)
    return x if x.dtype.kind in "fc" else x.astype(float)


def _in_float64(primitive: Primitive, *operands: Var) -> Var:
    return primitive(*(e.cast(x, np.dtype(float)) for x in operands))


@implements(scipy.special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    if is_differentiated(n) or as_array(x).dtype.kind == "c":
        return NotImplemented
    return boxed(apply((_in_float64, primitives.polygamma), n, x))


def _result_dtype(function: Any, *things: Any) -> DType:
    return function(*(np.empty(0, as_array(x).dtype) if holds_array(x) or np.ndim(x) else x for x in things)).dtype


def _zeta(dtype: DType, *operands: Var) -> Var:
    s, *q = (e.cast(x, np.dtype(float)) for x in operands)
    return e.cast(hypergeometric.hurwitz_zeta(s, *q, times=0) if q else hypergeometric.riemann_zeta(s), dtype)


@implements(scipy.special.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    operands = [x] if q is None else [x, q]
    if out is not None or any(as_array(each).dtype.kind == "c" for each in operands):
        return NotImplemented
    return apply((_zeta, _result_dtype(scipy.special.zeta, *operands)), *operands)


def _spherical(primitive: Primitive, dtype: DType, derivative: bool, n: Var, z: Var) -> Var:
    working = np.promote_types(dtype, float)
    return e.cast(primitive(e.cast(n, working), e.cast(z, working), derivative=derivative), dtype)


def _spherical_bessel(function: Any, n: Any, z: Any, derivative: bool = False) -> Any:
    if is_differentiated(n):
        return NotImplemented
    return apply((_spherical, bessel.SPHERICAL[function], _result_dtype(function, n, z), bool(derivative)), n, z)


TABLE.functions.update({function: partial(_spherical_bessel, function) for function in bessel.SPHERICAL})


@implements(scipy.special.multigammaln)
def multigammaln(a: Any, d: int) -> Any:
    if np.ndim(d) or np.floor(d) != d:
        raise ValueError(f"multigammaln: expected a whole number for the dimension, got {d!r}.")
    d, a = int(d), _inexact(a)
    if anywhere(a <= (d - 1) / 2):
        raise ValueError(f"multigammaln: in {d} dimensions, expected every element to be above {(d - 1) / 2}.")
    terms = scipy.special.gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return terms.sum(-1).copy() + d * (d - 1) / 4 * math.log(math.pi)


def _lambertw(dtype: DType, k: Var, tol: Var, z: Var) -> Var:
    return e.cast(primitives.lambertw(*(e.cast(x, np.dtype(complex)) for x in (k, tol, z))), dtype)


@implements(scipy.special.lambertw)
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    if is_differentiated(k) or is_differentiated(tol):
        return NotImplemented
    return apply((_lambertw, _result_dtype(scipy.special.lambertw, z, k, tol)), k, tol, z)


def _shift(x: Var) -> Var:
    return e.stop_gradient(e.where(e.isfinite(x), x, 0))


def _peak(x: Any, axis: Any) -> Any:
    """What to subtract so that exponentials stay in range. It cancels, so it is a constant."""
    return apply(_shift, x.real.max(axis, keepdims=True) if x.size else x.real.sum(axis, keepdims=True))


def _log_total(shifted: Any, axis: Any) -> Any:
    # The 1 of the largest term stays out of the sum, where it would swamp terms below the rounding unit.
    tops = (shifted == 0).astype(shifted.dtype)
    excess = (np.exp(shifted) - tops).sum(axis, keepdims=True) + (tops.sum(axis, keepdims=True) - 1)
    return np.where(excess == -1, excess - math.inf, np.log1p(excess))  # a sum of nothing has no infinite slope


def _weighted(b: Var, x: Var) -> Var:
    return e.scale(*promoted(b, e.exp(x)))


@implements(scipy.special.logsumexp)
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    a = _inexact(a)
    a = a if a.ndim else a[None]
    if b is None and not return_sign and a.dtype.kind != "c":
        peak = _peak(a, axis)
        results = [_log_total(a - peak, axis) + peak]
    else:
        peak = _peak(a if b is None else np.where(as_array(b) != 0, a, -math.inf), axis)
        total = apply(_weighted, 1 if b is None else b, a - peak).sum(axis, keepdims=True)
        results = [np.log(abs(total)) + peak, np.sign(total)] if return_sign else [np.log(total) + peak]
    results = [x if keepdims else unboxed(x.squeeze(axis)) for x in results]
    return tuple(results) if return_sign else results[0]


@implements(scipy.special.softmax)
def softmax(x: Any, axis: Any = None) -> Any:
    x = _inexact(x)
    weights = np.exp(x - _peak(x, axis))
    return weights / weights.sum(axis, keepdims=True)


@implements(scipy.special.log_softmax)
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _inexact(x)
    shifted = x - _peak(x, axis)
    return shifted - _log_total(shifted, axis)


if hasattr(scipy.special, "softplus"):  # since SciPy 1.15

    @implements(scipy.special.softplus)
    def softplus(x: Any, **kwargs: Any) -> Any:
        return np.logaddexp(0, as_array(x), **kwargs)
