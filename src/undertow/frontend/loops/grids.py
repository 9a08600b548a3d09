"""Loops over all pairs or all indices, which `itertools` and NumPy give as one iterator. A turn's items follow from its
position alone, so such a loop can switch over or pause at any turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from undertow.frontend.loops import arrays, functions, making, sequences
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.values import Items, NotTaken, Series, Value
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.statements import FLOAT, INT

_MAX_TURNS = 2.0**46  # so that eight times as many are exact as a float
_MAX_AXES = 8


def _pool(t: Context, place: int, given: Value) -> Value:
    """What a call goes through, as a sequence that later stores do not change. The rows of an array stay views."""
    if arrays.is_array(given):
        array = arrays.stored(t, functions.array(t, given))
        return arrays.copied(t, array) if len(array.shape) == 1 else array
    if sequences.is_list(t, given):
        return sequences.listed(t, (itertools, place), given)
    if t.type_of(given) is tuple or isinstance(given, Items):
        return given
    if not (each := sequences.series(t, given)).is_reusable or each.is_unrolled:
        raise NotTaken("itertools of an iterator or a dict")
    return each


def _count(t: Context, lengths: Sequence[Var]) -> Var:
    build = t.build
    rough = reduce(partial(build.apply, e.multiply), [build.cast(x, FLOAT) for x in lengths])
    build.check(build.apply(e.less, rough, _MAX_TURNS), "a loop has too many turns")
    return reduce(partial(build.apply, e.multiply), lengths)


def _indices(t: Context, lengths: Sequence[Var]) -> Series:
    """Every tuple of indices below these, the last changing fastest."""
    if not 0 < len(lengths) <= _MAX_AXES:
        raise NotTaken(f"a loop over {len(lengths)} axes at once")

    def at(position: Var) -> Value:
        found = []
        for length in lengths[:0:-1]:
            rest = t.build.apply(e.floor_divide, position, length)
            found.append(t.build.apply(e.subtract, position, t.build.apply(e.multiply, rest, length)))
            position = rest
        return Items(tuple(t.integer(x) for x in [position, *found[::-1]]))

    return Series(_count(t, lengths), at)


def _picked(t: Context, pools: Sequence[Value], indices: Value) -> Items:
    assert isinstance(indices, Items)
    found = []
    for place, (pool, index) in enumerate(zip(pools, indices.items)):
        with t.on_path((itertools, place)):
            found.append(sequences.item(t, pool, index))
    return Items(tuple(found))


def product(t: Context, *given: Value, repeat: Value | None = None) -> Series:
    times = 1 if repeat is None else min(t.known(repeat, "a count of repeats"), _MAX_AXES + 1)
    pools = [_pool(t, place, x) for place, x in enumerate(given)] * times
    each = _indices(t, [sequences.length(t, x).var for x in pools])
    return Series(each.count, lambda position: _picked(t, pools, each.at(position)))


def combinations(t: Context, iterable: Value, r: Value) -> Series:
    if t.known(r, "the length of combinations") != 2:
        raise NotTaken("combinations of other than two")
    pool, apply = _pool(t, 0, iterable), t.build.apply
    length = sequences.length(t, pool).var
    last = apply(e.subtract, length, 1)
    count = apply(e.floor_divide, _count(t, [length, last]), 2)

    def at(position: Var) -> Value:
        # Counted from the end, the pairs fill rows of 1, 2, 3, ... and row m begins at m (m + 1) / 2.
        left = apply(e.subtract, apply(e.subtract, count, position), 1)
        root = t.build.cast(apply(e.sqrt, t.build.cast(apply(e.add, apply(e.multiply, left, 8), 1), FLOAT)), INT)
        row = apply(e.floor_divide, apply(e.subtract, root, 1), 2)
        column = apply(e.subtract, left, apply(e.floor_divide, apply(e.multiply, row, apply(e.add, row, 1)), 2))
        pair = apply(e.subtract, last, apply(e.add, row, 1)), apply(e.subtract, last, column)
        return _picked(t, [pool, pool], Items(tuple(map(t.integer, pair))))

    return Series(count, at)


def ndindex(t: Context, *shape: Value) -> Series:
    is_whole = len(shape) == 1 and not sequences.is_list(t, shape[0])
    return _indices(t, making.shape_in(t, shape[0] if is_whole else Items(shape)))


def ndenumerate(t: Context, arr: Value) -> Series:
    if not arrays.is_array(arr):
        raise NotTaken("ndenumerate of what is not an array")
    array = arrays.stored(t, functions.array(t, arr))
    each = _indices(t, array.shape)
    return Series(each.count, lambda position: Items((index := each.at(position), sequences.item(t, array, index))))


for _function, _translation in (
    (itertools.product, product),
    (itertools.combinations, combinations),
    (np.ndindex, ndindex),
    (np.ndenumerate, ndenumerate),
):
    sequences.COMBINERS[_function] = functions.FUNCTIONS[_function] = _translation
