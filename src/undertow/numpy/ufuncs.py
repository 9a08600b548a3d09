"""Ufuncs with keywords, their methods, and the elementwise functions that are not ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.ir import Var
from undertow.numpy import outputs
from undertow.primitives import elementwise as e
from undertow.tracing.array import Array, apply, as_array, call_ufunc
from undertow.tracing.dispatch import TABLE, implements
from undertow.tracing.ops import promoted
from undertow.tracing.recorder import live_levels


def ufunc_call(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if method != "__call__" or keywords.keys() - {"out"} or ufunc.nout != 1:
        return TABLE.without_rule(getattr(ufunc, method), inputs, keywords)
    rebindable = outputs.can_rebind(keywords["out"])
    (out,) = keywords["out"]
    result = call_ufunc(ufunc, inputs)
    if rebindable and live_levels(result._value):
        return outputs.rebound(ufunc.__name__, result, out)
    return outputs.deliver(ufunc.__name__, result, out)


TABLE.ufunc_call = ufunc_call


def _where(condition: Var, x: Var, y: Var) -> Var:
    return e.where(e.cast(condition, np.dtype(bool)), *promoted(x, y))


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(as_array(condition))
    if len(choices) != 2:
        raise ValueError("where: either both or neither of x and y should be given.")
    return apply(_where, condition, *choices)


def _clip_below(x: Var, low: Var) -> Var:
    x, low = promoted(x, low)
    return e.where((x > low) | e.isnan(x), x, low)


def _clip_above(x: Var, high: Var) -> Var:
    x, high = promoted(x, high)
    return e.where((x < high) | e.isnan(x), x, high)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = as_array(a).copy()
    for op, bound in (_clip_below, a_min if min is None else min), (_clip_above, a_max if max is None else max):
        if type(bound) is int and result.dtype.kind in "iu":
            limits = np.iinfo(result.dtype)
            bound = sorted((limits.min, bound, limits.max))[1]
        if bound is not None:
            result = apply(op, result, bound)
    return outputs.deliver("clip", result, out)


@implements(np.real)
def real(val: Any) -> Array:
    x = as_array(val)
    return apply(e.real, x) if x.dtype.kind == "c" else x


@implements(np.imag)
def imag(val: Any) -> Array:
    return apply(e.imag, val)
