"""Questions about shapes, dtypes and memory. Only those about memory compute anything."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays import lenses
from undertow.arrays.array import Array, as_array, holds_array, value_of
from undertow.arrays.dispatch import implements
from undertow.numpy.fallback import map_leaves
from undertow.recording.recorder import read


def _skeleton(thing: Any) -> Any:
    return as_array(thing)._skeleton() if holds_array(thing) else thing


def _of_skeletons(function: Any) -> None:
    @implements(function)
    def answer(*arguments: Any, **keywords: Any) -> Any:
        return function(*map(_skeleton, arguments), **map_leaves(_skeleton, keywords))


_function: Any
for _function in (np.size, np.result_type, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj):
    _of_skeletons(_function)
for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _of_skeletons(_function)


@implements(np.shape)
def shape(a: Any) -> tuple[int, ...]:
    return as_array(a).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return as_array(a).ndim


def _places(x: Array) -> np.ndarray:
    """Numbers for the real and imaginary parts that `x` shows of its base. None is 0."""
    base = x._base
    numbers = np.arange(1.0, 2 * base.size + 1).view(complex).reshape(base.shape)
    value = value_of(numbers if base.dtype.kind == "c" else numbers.real.copy())
    for lens in x._lenses:
        (kind, parameter), _ = lens
        if kind is lenses.paired:
            lens = (kind, np.promote_types(parameter, np.float64)), ()
        if kind is not lenses.bits:
            value = lenses.look(value, lens)
    return read(value).ravel().view(np.float64)


@implements(np.shares_memory)
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if isinstance(a, Array) and isinstance(b, Array):
        return a._base is b._base and bool(np.isin(_places(a), _places(b)).any())
    memories = [x._value.data if isinstance(x, Array) else x for x in (a, b)]
    return all(isinstance(x, np.ndarray) for x in memories) and np.may_share_memory(*memories)


@implements(np.may_share_memory)
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    """A read-only snapshot counts too. NumPy asks this to learn whether it may shuffle one in place."""
    is_snapshot = type(a) is np.ndarray and not a.flags.writeable and a.shape == np.shape(b)
    return is_snapshot or shares_memory(a, b)
