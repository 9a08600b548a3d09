"""The methods and attributes of arrays and numbers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from undertow.frontend.loops import (
    arrays,
    grids,  # noqa: F401
    reductions,  # noqa: F401
    scalars,
)
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.functions import FUNCTIONS, conjugate, number, operand
from undertow.frontend.loops.making import new_array, own_dtype, reshape, transpose
from undertow.frontend.loops.values import (
    NONE,
    Formula,
    Items,
    Known,
    Scalar,
    Tensor,
    Value,
)
from undertow.regions.statements import FLOAT


def _fill(t: Context, a: Value, value: Value) -> Value:
    arrays.assign(t, a, number(value))  # type: ignore[arg-type]
    return NONE


def _copy(t: Context, a: Value) -> Value:
    return a if isinstance(a, Scalar) else replace(new_array(t, a), is_in_c_order=True)


def _item(t: Context, a: Value) -> Value:
    x = number(a)
    return replace(
        x, var=t.build.cast(x.var, FLOAT) if x.dtype.kind == "f" else x.var, is_numpy=t.flag(False), pin=None
    )


_BY_FUNCTION = "sum mean prod any all max min argmax argmin dot transpose reshape ravel clip trace cumsum cumprod"
_BY_FUNCTION += " var std nonzero swapaxes repeat"
METHODS: dict[str, Any] = {name: getattr(np, name) for name in _BY_FUNCTION.split()}
METHODS |= {"astype": np.array, "fill": _fill, "copy": _copy, "item": _item, "conj": conjugate}
METHODS["conjugate"] = conjugate
METHODS["flatten"] = lambda t, a: reshape(t, _copy(t, a), t.integer(-1))


def attribute(t: Context, owner: Scalar | Tensor | Formula, name: str) -> Value | None:
    shape = arrays.shape_of(owner)
    if name == "shape":
        return Items(tuple(map(t.integer, shape)))
    if name in ("ndim", "size"):
        return t.integer(len(shape) if name == "ndim" else arrays.size_of(t, shape))
    if name == "dtype" and not (isinstance(owner, Scalar) and scalars.is_doubtful(owner)):
        return Known(own_dtype(t, owner))
    if name == "T" and shape:
        return transpose(t, owner)
    if name in ("real", "imag"):
        return arrays.part_of(t, owner, name == "imag")
    return owner if name == "T" else None


for _name in "ndim", "shape", "size":
    FUNCTIONS[getattr(np, _name)] = partial(lambda name, t, a: attribute(t, operand(t, a), name) or NONE, _name)
