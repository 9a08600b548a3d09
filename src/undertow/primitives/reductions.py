"""Reductions. `axes` is sorted and those axes stay, with length 1. The result has the operand's dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.ir import Kind, Primitive, Shape, Type, Var
from undertow.ir.sizes import product
from undertow.primitives import elementwise as e
from undertow.primitives.rules import each
from undertow.primitives.sources import iota, size
from undertow.primitives.stacks import stacking
from undertow.primitives.traits import FLAT
from undertow.primitives.views import broadcasted, inverse_permutation, reshaped, transposed


def _reduced_type(x: Type, axes: tuple[int, ...]) -> Type:
    return Type(tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape)), x.dtype)


def _reduction(
    name: str, combine: Primitive, rule: Callable[..., Var], reference: Any = None, **fields: Any
) -> Primitive:
    def fold(x: Any, axes: tuple[int, ...]) -> Any:
        return combine.reference.reduce(x, axes, x.dtype, keepdims=True)  # type: ignore[attr-defined]

    return Primitive(name, Kind.REDUCTION, reference or fold, _reduced_type, each(rule), combine=combine, **fields)


_WIDER = {"e": np.float64, "f": np.float64, "F": np.complex128}
_SHORT_SUM = 16


def _sum(x: Any, axes: tuple[int, ...]) -> Any:
    # NumPy sums pairwise only along a contiguous axis. A wider accumulator is accurate along any.
    wider = _WIDER.get(x.dtype.char)
    if wider is None or product(x.shape[axis] for axis in axes) <= _SHORT_SUM:  # type: ignore[operator]
        return np.add.reduce(x, axes, x.dtype, keepdims=True)
    return np.add.reduce(x, axes, wider, keepdims=True).astype(x.dtype)


def _extremum_rule(g: Var, out: Var, x: Var, axes: tuple[int, ...]) -> Var:
    # The extreme is found again. Were `x` computed again by another back end, it might equal the saved one nowhere.
    assert out.node is not None
    attains = e.equal(x, out.node.primitive(x, axes=axes)) | e.isnan(x)
    return e.where(attains, g / reduce_sum(e.cast(attains, g.dtype), axes=axes), 0)


def _product_rule(g: Var, _: Var, x: Var, axes: tuple[int, ...]) -> Var:
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    moved = transposed(x, order)
    rows = reshaped(moved, (*moved.shape[: x.ndim - len(axes)], product(x.shape[axis] for axis in axes)))
    others = transposed(reshaped(product_of_others(rows), moved.shape), inverse_permutation(order))
    return e.fade(g, others)


reduce_sum = _reduction("sum", e.add, lambda g, _, x, axes: broadcasted(g, x.shape), _sum)
reduce_max = _reduction("max", e.maximum, _extremum_rule)
reduce_min = _reduction("min", e.minimum, _extremum_rule)
reduce_prod = _reduction("prod", e.multiply, _product_rule, traits=(FLAT,))


def _product_of_others(x: Any) -> Any:
    others = np.ones_like(x)
    others[..., 1:] = np.cumprod(x[..., :-1], axis=-1)
    others[..., :-1] *= np.cumprod(x[..., :0:-1], axis=-1)[..., ::-1]
    return others


def _others_rule(g: Var, _: Var, x: Var) -> Var:
    # Row i of the square is x with element i set to 1. This is exact at zeros, to any order, and quadratic in size.
    *batch, n = x.shape
    diagonal = e.equal(iota(shape=(n, 1)), iota(shape=(1, n)))
    pairs = product_of_others(e.where(diagonal, 1, reshaped(x, (*batch, 1, n))))
    terms = e.where(diagonal, 0, e.scale(reshaped(g, (*batch, n, 1)), pairs))
    return reshaped(reduce_sum(terms, axes=(len(batch),)), x.shape)


# For each element, the product of the others along the last axis. Dividing the whole product would fail at zeros.
product_of_others = stacking(
    Primitive("product_of_others", Kind.LIBRARY, _product_of_others, lambda x: x, each(_others_rule))
)


def summed_to(x: Var, shape: Shape) -> Var:
    """Undo a broadcast from `shape`."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, dim in enumerate(padded) if dim == 1 and x.shape[axis] != 1)
    return reshaped(reduce_sum(x, axes=axes) if axes else x, shape)


def count(x: Var, axes: tuple[int, ...]) -> Var:
    """How many elements of `x` each result of a reduction takes in, in the dtype of `x`."""
    return e.cast(size(shape=tuple(x.shape[axis] for axis in axes)), x.dtype)
