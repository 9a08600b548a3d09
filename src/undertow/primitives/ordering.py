"""Sorting along the last axis, searching, and scatters that keep an extreme."""

from typing import Any

import numpy as np

from undertow.ir import Kind, Primitive, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.indexing import gather, scatter, scatter_add
from undertow.primitives.rules import each
from undertow.primitives.sources import INDEX, iota
from undertow.primitives.stacks import stacking
from undertow.primitives.views import full


def positions(x: Var, axis: int) -> Var:
    """0, 1, 2, ... along one axis of `x`, and length 1 along the others."""
    return iota(shape=tuple(dim if other == axis else 1 for other, dim in enumerate(x.shape)))


def _sort_rule(g: Var, _: Var, x: Var) -> Var:
    lanes = [positions(x, axis) for axis in range(x.ndim - 1)]
    return scatter(full(x.shape, 0, g.dtype), g, *lanes, argsort(x, kind="stable"))


argsort = stacking(
    Primitive(
        "argsort",
        Kind.LIBRARY,
        lambda x, kind: np.argsort(x, kind=kind).astype(INDEX, copy=False),
        lambda x, kind: Type(x.shape, INDEX),
    )
)
sort = stacking(Primitive("sort", Kind.LIBRARY, np.sort, lambda x: x, each(_sort_rule)))
searchsorted = Primitive(
    "searchsorted",
    Kind.LIBRARY,
    lambda ordered, x, side: np.asarray(np.searchsorted(ordered, x, side), INDEX),
    lambda ordered, x, side: Type(x.shape, INDEX),
)


def _scatter_extreme(name: str, combine: Primitive) -> Primitive:
    def reference(x: Any, part: Any, *indices: Any) -> Any:
        combine.reference.at(x, indices, part)  # type: ignore[attr-defined]
        return x

    def gradient(position: int, g: Var, out: Var, x: Var, part: Var, *indices: Var) -> Var:
        # All that attain an extreme share its cotangent equally.
        old, new = e.equal(x, out) | e.isnan(x), e.equal(part, gather(out, *indices)) | e.isnan(part)
        share = g / scatter_add(e.cast(old, g.dtype), e.cast(new, g.dtype), *indices)
        return e.where(new, gather(share, *indices), 0) if position else e.where(old, share, 0)

    return Primitive(name, Kind.SCATTER, reference, scatter.infer, gradient, combine=combine)


scatter_max = _scatter_extreme("scatter_max", e.maximum)
scatter_min = _scatter_extreme("scatter_min", e.minimum)
