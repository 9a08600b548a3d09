"""Looking through the arguments of a call, and through the lists, tuples and dicts among them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from undertow.arrays import shadows
from undertow.arrays.array import Array
from undertow.arrays.methods import Flat
from undertow.arrays.numbers import Number
from undertow.frontend.kinds import SCALARS
from undertow.frontend.nests import leaves as leaves
from undertow.frontend.nests import mapped as mapped
from undertow.recording import refusals
from undertow.recording.buffers import SHADOWS, owner_of, shadowed
from undertow.recording.recorder import live_levels, read
from undertow.recording.transcripts import is_unknown


def arrays_in(thing: Any) -> Iterator[Array]:
    for leaf in leaves(thing):
        if isinstance(leaf, Array | Flat):
            yield leaf if isinstance(leaf, Array) else leaf.base


def current(thing: Any) -> Any:
    """`thing`, or the `Array` that it stands for if it shows a buffer that has a shadow."""
    if SHADOWS:
        kind = type(thing)
        if kind is np.ndarray:
            return shadowed(thing)
        if kind is np.flatiter and (base := shadowed(thing.base)) is not thing.base:
            return base.flat
        if kind is memoryview and id(owner_of(thing)) in SHADOWS:
            raise refusals.would_lose("Using a memoryview of differentiated values")
    return thing


def is_subclass_instance(thing: Any) -> bool:
    return type(thing) is not np.ndarray and issubclass(type(thing), np.ndarray)


def bare(thing: Any) -> Any:
    """As `current`, for a use that takes an instance of a subclass of ndarray for a plain one."""
    if SHADOWS and is_subclass_instance(thing):
        return shadowed(np.ndarray.view(thing, np.ndarray)) if id(owner_of(thing)) in SHADOWS else thing
    return current(thing)


def resolved(thing: Any) -> Any:
    """`current`, at any depth."""
    return mapped(current, thing) if SHADOWS else thing


def has_arrays(thing: Any) -> bool:
    """Whether `thing` holds an `Array`, or anything that stands for one."""
    return any(isinstance(bare(leaf), Array | Flat) for leaf in leaves(thing))


def is_traced(thing: Any) -> bool:
    """Whether plain numbers cannot stand for `thing`, because a transform is following some part of it."""
    if isinstance(thing, Array):
        value = thing._value
        return bool(live_levels(value)) or is_unknown(value)
    return type(thing) not in SCALARS and any(map(is_traced, arrays_in(thing)))


def in_numpy(array: Array, data: np.ndarray) -> Any:
    """What the program would hold in place of `array`, which has this data, outside a transform."""
    if array._is_scalar:
        return data.item() if type(array) is Number else data[()]
    copy = np.empty_like(array._skeleton())
    copy[...] = data
    return copy


def _plain_leaf(leaf: Any) -> Any:
    if is_subclass_instance(leaf) and bare(leaf) is not leaf:
        with shadows.showing([leaf]):
            return leaf.copy()
    leaf = current(leaf)
    if type(leaf) is Flat:
        return _plain_leaf(leaf.base).flat
    return in_numpy(leaf, read(leaf._value)) if isinstance(leaf, Array) else leaf


def plain(thing: Any) -> Any:
    """`thing` with NumPy's and Python's own values, for a use that has no gradient."""
    return mapped(_plain_leaf, thing)


def apparent_type(thing: Any) -> type:
    """The type that `thing` would have outside a transform."""
    kind = type(thing)
    if not issubclass(kind, Array):
        return np.flatiter if kind is Flat else kind
    if kind is Number:
        return complex if thing.dtype.kind == "c" else float
    return thing.dtype.type if thing._is_scalar else np.ndarray
