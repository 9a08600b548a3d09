"""NumPy's reductions and products."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from undertow.frontend.loops import arrays, indexing
from undertow.frontend.loops.arrays import Indices
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.functions import array, operand, translates
from undertow.frontend.loops.inputs import dense_strides
from undertow.frontend.loops.making import axes_in
from undertow.frontend.loops.values import (
    NONE,
    NotTaken,
    Scalar,
    Shape,
    Value,
)
from undertow.ir import DType, Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, COMPLEX, FLOAT, INT, Slot


def _reduction(fold: Callable[..., Var], t: Context, a: Value, axis: Value = NONE, *, keepdims: Value = NONE) -> Value:
    """`fold` takes the context, the shape to go through, the dtype and what gives an element."""
    given = operand(t, a)
    if isinstance(given, Scalar):
        given = arrays.formula(t, arrays.common_dtype(t, [given]), (t.build.constant(1),), lambda _, x=given: x.var, [])  # type: ignore[misc]
        axis = keepdims = NONE
    rank, is_kept = len(given.shape), t.known(keepdims, "keepdims")
    axes = list(range(rank)) if indexing.is_none(axis) else sorted(axes_in(t, axis, rank))
    others = [n for n in range(rank) if n not in axes]

    def folded(outer: Indices) -> Var:
        def term(inner: Indices) -> Var:
            indices = dict(zip([*others, *axes], [*([outer[n] for n in others] if is_kept else outer), *inner]))
            return arrays.element(t, given, [indices[n] for n in range(rank)])

        return fold(t, tuple(given.shape[n] for n in axes), given.dtype, term)

    shape = tuple(t.build.constant(1) if n in axes else given.shape[n] for n in (range(rank) if is_kept else others))
    if not shape:
        return t.element(folded(()))
    with t.build.block():
        dtype = folded([t.build.constant(0)] * len(shape)).dtype
    return arrays.made(t, shape, dtype, folded, given.is_in_c_order or len(others) < 2)


Term = Callable[[Indices], Var]


def _sum(t: Context, shape: Shape, dtype: DType, term: Term) -> Var:
    return arrays.summed(t, shape, INT if dtype == BOOL else dtype, term)


def _count(t: Context, shape: Shape) -> Var:
    t.build.check(t.build.apply(e.greater, count := arrays.size_of(t, shape), 0), "an array is empty")
    return count


def _mean(t: Context, shape: Shape, dtype: DType, term: Term) -> Var:
    wide = COMPLEX if dtype == COMPLEX else FLOAT
    mean = t.build.apply(e.divide, arrays.summed(t, shape, wide, term), t.build.cast(_count(t, shape), wide))
    return t.build.cast(mean, dtype if dtype.kind == "f" else wide)


def _by(primitive: Any, start: int, target: DType | None, t: Context, shape: Shape, dtype: DType, term: Term) -> Var:
    own = target or (INT if dtype == BOOL else dtype)
    return arrays.folded(
        t, shape, t.build.constant(start, own), lambda x, at: t.build.apply(primitive, x, t.build.cast(term(at), own))
    )


def _best(beats: Any, gives_place: bool, t: Context, shape: Shape, dtype: DType, term: Term) -> Var:
    """A NaN is left to the recorder, and so is a tie among which it would share a gradient."""
    build, best, place, is_tied = t.build, Slot(dtype), Slot(INT), Slot(BOOL)
    _count(t, shape)
    build.put(best, term([build.constant(0)] * len(shape)))
    build.put(place, 0)
    build.put(is_tied, False)

    def step(at: Indices) -> None:
        x, old = term(at), build.get(best)
        position = reduce(
            partial(build.apply, e.add), map(partial(build.apply, e.multiply), at, dense_strides(build, shape))
        )
        build.check(build.apply(e.equal, x, x), "an array has a NaN")
        with build.when(build.apply(e.bitwise_and, build.apply(e.equal, x, old), build.apply(e.greater, position, 0))):
            build.put(is_tied, True)
        with build.when(build.apply(beats, x, old)):
            build.put(best, x)
            build.put(place, position)
            build.put(is_tied, False)

    arrays.for_each(t, shape, step)
    result = build.get(place if gives_place else best)
    build.check(build.apply(e.invert, build.get(is_tied)), "several elements share an extreme", subject=result)
    return result


for _functions, _fold in (
    ((np.sum,), _sum),
    ((np.mean,), _mean),
    ((np.prod,), partial(_by, e.multiply, 1, None)),
    ((np.any,), partial(_by, e.bitwise_or, 0, BOOL)),
    ((np.all,), partial(_by, e.bitwise_and, 1, BOOL)),
    ((np.max, np.amax), partial(_best, e.greater, False)),
    ((np.min, np.amin), partial(_best, e.less, False)),
    ((np.argmax,), partial(_best, e.greater, True)),
    ((np.argmin,), partial(_best, e.less, True)),
):
    translates(*_functions)(partial(_reduction, _fold))


@translates(np.dot)
def dot(t: Context, a: Value, b: Value) -> Value:
    first, second = operand(t, a), operand(t, b)
    if isinstance(first, Scalar) or isinstance(second, Scalar):
        return arrays.by_ufunc(
            t, np.multiply, [replace(x, is_numpy=t.flag(True)) if isinstance(x, Scalar) else x for x in (first, second)]
        )
    return arrays.product(t, first, second)


@translates(np.einsum)
def einsum(t: Context, subscripts: Value, *given: Value) -> Value:
    text, factors = t.known(subscripts, "the subscripts of einsum"), [arrays.stored(t, array(t, x)) for x in given]
    if type(text) is not str or not re.fullmatch(r"[a-zA-Z,]+(->[a-zA-Z]*)?", text := text.replace(" ", "")):
        raise NotTaken("this form of einsum")
    inputs, arrow, kept = text.partition("->")
    terms, lengths = inputs.split(","), dict[str, Var]()
    kept = kept if arrow else "".join(sorted(x for x in inputs if x != "," and inputs.count(x) == 1))
    dtype, others = np.result_type(*(x.dtype for x in factors)), sorted({*inputs} - {*kept, ","})
    is_view = len(factors) == 1 and not others
    if (
        list(map(len, terms)) != [len(x.shape) for x in factors]
        or len({*kept} & {*inputs}) != len(kept)
        or is_view
        or dtype == BOOL
    ):
        raise NotTaken("this form of einsum")
    for term, factor in zip(terms, factors):
        for letter, length in zip(term, factor.shape):
            lengths[letter] = arrays.same_length(t, lengths.get(letter, length), length)

    def entry(outer: Indices) -> Var:
        def product(inner: Indices) -> Var:
            at = dict(zip([*kept, *others], [*outer, *inner]))
            elements = [arrays.element(t, x, [at[letter] for letter in term]) for term, x in zip(terms, factors)]
            return reduce(partial(t.build.apply, e.multiply), [t.build.cast(x, dtype) for x in elements])

        return arrays.summed(t, tuple(lengths[x] for x in others), dtype, product)

    return arrays.scalar_or_array(t, tuple(lengths[x] for x in kept), dtype, entry, is_in_c_order=False)
