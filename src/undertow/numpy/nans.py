"""The reductions that pass over NaN. A NaN element gets a zero gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.arrays.array import as_array, unboxed
from undertow.arrays.dispatch import implements
from undertow.dtypes import is_inexact
from undertow.numpy.fallback import anywhere
from undertow.numpy.outputs import deliver
from undertow.numpy.reductions import as_mask, masked, with_initial


def _filled(a: Any, fill: float) -> Any:
    x = as_array(a)
    return np.where(np.isnan(x), fill, x) if is_inexact(x.dtype) else x


def _filling(function: Any, ordinary: Any, fill: float) -> None:
    implements(function)(lambda a, *arguments, **keywords: ordinary(_filled(a, fill), *arguments, **keywords))


def _extremum(function: Any, ordinary: Any, combine: np.ufunc, fill: float) -> None:
    @implements(function)
    def extremum(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        x = as_array(a)
        if not is_inexact(x.dtype) or not x.size or (initial is None and where is not True):
            return ordinary(x, axis, out, keepdims, initial, where)
        x = masked(x, where, np.nan)
        result = ordinary(_filled(x, fill), axis, keepdims=keepdims)
        result = unboxed(np.where(np.isnan(x).all(axis, keepdims=keepdims), np.nan, result))
        return deliver(function.__name__, with_initial(combine, result, initial), out)


def _position(function: Any, ordinary: Callable[..., Any], fill: float) -> None:
    @implements(function)
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        x = as_array(a)
        if is_inexact(x.dtype) and x.size and anywhere(np.isnan(x).all(axis)):
            raise ValueError(f"{function.__name__}: All-NaN slice encountered. Check with np.isnan first.")
        return ordinary(_filled(x, fill), axis, out, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(a: Any, *arguments: Any, where: Any = True, **keywords: Any) -> Any:
    x = as_array(a)
    if is_inexact(x.dtype):
        where = ~np.isnan(x) if where is True else ~np.isnan(x) & as_mask(where, x.shape)
    return np.mean(x, *arguments, where=where, **keywords)


@implements(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    **options: Any,
) -> Any:
    x = as_array(a)
    if not is_inexact(x.dtype):
        return np.var(x, axis, dtype, out, ddof, keepdims, where=where, **options)
    where = ~np.isnan(x) & as_mask(where, x.shape)
    result = np.var(x, axis, dtype, None, ddof, keepdims, where=where, **options)
    is_defined = np.count_nonzero(where, axis, keepdims=keepdims) > options.get("correction", ddof)
    return deliver("nanvar", unboxed(np.where(is_defined, result, np.nan)), out)


@implements(np.nanstd)
def nanstd(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *arguments: Any, **keywords: Any) -> Any:
    return deliver("nanstd", np.sqrt(nanvar(a, axis, dtype, None, *arguments, **keywords)), out)


_filling(np.nansum, np.sum, 0)
_filling(np.nanprod, np.prod, 1)
_filling(np.nancumsum, np.cumsum, 0)
_filling(np.nancumprod, np.cumprod, 1)
_extremum(np.nanmax, np.max, np.fmax, -np.inf)
_extremum(np.nanmin, np.min, np.fmin, np.inf)
_position(np.nanargmax, np.argmax, -np.inf)
_position(np.nanargmin, np.argmin, np.inf)
