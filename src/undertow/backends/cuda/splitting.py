"""Let many blocks share a reduction that has few results: clear those, then fold onto them atomically."""

from __future__ import annotations

import numpy as np

from undertow.backends.cuda.arithmetic import DOUBLE, SINGLE
from undertow.compiler.loops import Access, Buffer, Expr, Nest, Store, dense_strides, identity_of, load
from undertow.ir import DType, Primitive
from undertow.ir.sizes import product
from undertow.primitives import elementwise as e


def atomic_dtype(dtype: DType) -> DType:
    """Atomics take words of 4 or 8 bytes."""
    return dtype if dtype.itemsize >= 4 else SINGLE if dtype.kind == "f" else np.dtype(np.int64)


def _total_dtype(dtype: DType, fold: Primitive) -> DType:
    # The blocks' parts are added one after another, which in float32 would be less accurate than a pairwise sum.
    return DOUBLE if dtype.kind == "f" and fold is e.add else atomic_dtype(dtype)


def _converted(expr: Expr, dtype: DType) -> Expr:
    return expr if expr.dtype == dtype else Expr(e.convert, dtype, (expr,))


def split(nest: Nest) -> tuple[list[Nest], Nest, list[Nest]]:
    """What clears the totals, the nest that folds onto them, and what rounds those that are wider than results."""
    reduced = nest.reduced_axes()
    kept = [axis for axis in range(len(nest.shape)) if axis not in reduced]
    shape = tuple(1 if axis in reduced else dim for axis, dim in enumerate(nest.shape))
    clears, stores, finishes = [], [], []

    def each_result(access: Access) -> Expr:
        return load(access._replace(strides=tuple(access.strides[axis] for axis in kept)))

    for store in nest.stores:
        if store.fold is None:
            stores.append(store)
            continue
        result, total = each_result(store.access), store.access
        dtype = _total_dtype(result.dtype, store.fold)
        if dtype != result.dtype:
            total = Access(Buffer(dtype, product(shape)), 0, dense_strides(shape))
            value = each_result(total)
            value = Expr(store.fold, dtype, (_converted(result, dtype), value)) if store.onto else value
            finishes.append(Store(result, _converted(value, result.dtype), first=store.first))
        if dtype != result.dtype or not store.onto:
            clears.append(Store(each_result(total), Expr(identity_of(store.fold, dtype), dtype)))
        stores.append(Store(load(total), store.value, store.fold, onto=True))
    before, after = ([Nest(tuple(shape[axis] for axis in kept), some)] if some else [] for some in (clears, finishes))
    return before, Nest(nest.shape, stores), after
