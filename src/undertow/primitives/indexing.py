"""Reads and writes through arrays of indices.

The indices are int64, broadcast together and address the leading axes of the array, one axis each. Negative ones
count from the end. Whoever records them has checked their range.
"""

from typing import Any

import numpy as np

from undertow.ir import DType, Kind, Primitive, Type, Var
from undertow.ir.sizes import product
from undertow.primitives.elementwise import add
from undertow.primitives.rules import Sparse, broadcast_shapes, each
from undertow.primitives.views import full

_WIDER: dict[str, DType] = {"f": np.dtype(np.float64), "F": np.dtype(np.complex128)}


def accumulator_dtype(whole: Type, part: Type, indexed_axes: int) -> DType:
    """What a `scatter_add` with these concrete types adds up in.

    Single precision is widened if one element may get very many terms, unless the copy would dwarf the scatter itself.
    """
    if whole.dtype.char not in _WIDER:
        return whole.dtype
    places: Any = product(whole.shape[:indexed_axes])
    terms: Any = product(part.shape[: len(part.shape) - len(whole.shape) + indexed_axes])
    is_long = terms > 16 * places or (terms > 1024 and 8 * terms >= places)
    return _WIDER[whole.dtype.char] if is_long else whole.dtype


def _gather_type(x: Type, *indices: Type) -> Type:
    return Type(broadcast_shapes("index", *(index.shape for index in indices)) + x.shape[len(indices) :], x.dtype)


def _scatter_type(x: Type, part: Type, *indices: Type) -> Type:
    if part != _gather_type(x, *indices):
        raise ValueError(f"scatter: expected values of type {_gather_type(x, *indices)}, got {part}.")
    return x


def _scatter(x: Any, part: Any, *indices: Any) -> Any:
    x[indices] = part
    return x


def _scatter_add(x: Any, part: Any, *indices: Any) -> Any:
    dtype = accumulator_dtype(Type(x.shape, x.dtype), Type(part.shape, x.dtype), len(indices))
    total = x.astype(dtype, copy=False)
    np.add.at(total, indices, part.astype(dtype, copy=False))
    if total is not x:
        x[...] = total
    return x


def _part_rule(g: Var, _: Var, x: Var, part: Var, *indices: Var) -> Var:
    return gather(g, *indices)


gather = Primitive(
    "gather",
    Kind.GATHER,
    lambda x, *indices: x[indices],
    _gather_type,
    each(lambda g, _, x, *indices: Sparse(lambda total: scatter_add(total, g, *indices))),
    cost=4,
)
# The rule holds only if no element is named twice, so the recorder drops the writes that a later one would replace.
scatter: Primitive = Primitive(
    "scatter",
    Kind.SCATTER,
    _scatter,
    _scatter_type,
    each(lambda g, _, x, part, *indices: scatter(g, full(part.shape, 0, g.dtype), *indices), _part_rule),
)
scatter_add: Primitive = Primitive(
    "scatter_add", Kind.SCATTER, _scatter_add, _scatter_type, each(lambda g, *_: g, _part_rule), combine=add
)
