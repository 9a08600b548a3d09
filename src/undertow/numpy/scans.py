"""Running sums and products."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow.arrays.array import apply, as_array
from undertow.arrays.dispatch import implements
from undertow.ir import DType, Primitive, Var
from undertow.numpy.outputs import deliver
from undertow.numpy.reductions import accumulated
from undertow.numpy.shapes import on_last_axis
from undertow.primitives import scans
from undertow.primitives.elementwise import identity
from undertow.primitives.views import full, joined
from undertow.recording.order_rules import as_ufunc, of_like, order_rule
from undertow.runtime import orders


def _scanned_strides(shape: Any, primitive: Any, axis: int, dtype: Any, include_initial: bool, x: Any) -> Any:
    return of_like(x.shape, orders.from_strides(x.shape, as_ufunc(shape, x)), shape)


@order_rule(_scanned_strides)
def _scan(primitive: Primitive, axis: int, dtype: DType | None, include_initial: bool, x: Var) -> Var:
    axis, is_sum = normalize_axis_index(axis, x.ndim), primitive is scans.cumsum
    x = accumulated(x, dtype)
    params = {"reverse": False} if is_sum else {}
    result = identity(x) if x.shape[axis] in (0, 1) else on_last_axis(primitive, axis, x, **params)
    if not include_initial:
        return result
    return joined([full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), not is_sum, x.dtype), result], axis)


def _running(primitive: Primitive, classic: Any, standard: Any) -> None:
    def scanned(x: Any, axis: Any, dtype: Any, include_initial: bool) -> Any:
        x = as_array(x)
        if axis is None or not x.ndim:
            x, axis = x.reshape(-1), axis or 0
        dtype = None if dtype is None else np.dtype(dtype)
        return apply((_scan, primitive, operator.index(axis), dtype, bool(include_initial)), x)

    @implements(classic)
    def flattening(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return deliver(classic.__name__, scanned(a, axis, dtype, False), out)

    @implements(standard)
    def strict(
        x: Any, /, *, axis: Any = None, dtype: Any = None, out: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and np.ndim(x) > 1:
            raise ValueError(f"{standard.__name__}: an array of shape {np.shape(x)} needs axis=.")
        return deliver(standard.__name__, scanned(x, axis, dtype, include_initial), out)


_running(scans.cumsum, np.cumsum, np.cumulative_sum)
_running(scans.cumprod, np.cumprod, np.cumulative_prod)
