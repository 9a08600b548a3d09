"""What NumPy is to be given in place of an object, and the other way round."""

from __future__ import annotations

import gc
from collections import UserList, deque
from typing import Any

import numpy as np

from undertow.arrays import pinning, shadows
from undertow.arrays.array import Array, boxed
from undertow.arrays.dispatch import TABLE
from undertow.arrays.numbers import Number
from undertow.frontend import adapters, contents
from undertow.frontend.classes import python_method
from undertow.frontend.kinds import ARRAY_TYPES, SCALARS
from undertow.recording.buffers import SHADOWS, shadowed

ORDINARY = ARRAY_TYPES | {np.ndarray}
_SEQUENCES = (list, tuple, deque, UserList)


def holds_objects(leaf: Any) -> bool:
    return type(leaf) is np.ndarray and leaf.dtype == object


def exposed(thing: Any) -> Any:
    """The `Array` that an object gives NumPy through `__array__`, or the object itself if it gives none."""
    kind = type(thing)
    if kind is Array or kind is Number or kind in SCALARS:
        return thing
    method = None if kind in ORDINARY else python_method(kind, "__array__")
    if method is None or issubclass(kind, Array):
        is_nest = isinstance(thing, _SEQUENCES) or (kind is np.ndarray and thing.dtype == object)
        if is_nest and contents.has_arrays(nest := thing.tolist() if kind is np.ndarray else list(thing)):
            return contents.mapped(exposed, nest)
        return contents.bare(thing)
    if adapter := adapters.of_type(kind):
        return adapter.array(thing)
    if not SHADOWS and not contents.has_arrays(gc.get_referents(thing)):
        return thing
    found = contents.bare(TABLE.callee(method)(thing))
    return found if isinstance(found, Array) else thing


def operand_for_numpy(thing: Any) -> Any:
    """`thing`, with an `Array` for each part that stands for one."""
    kind = type(thing)
    if kind is np.ndarray:
        return shadowed(thing)
    return thing if kind in SCALARS or kind in ARRAY_TYPES else contents.mapped(exposed, thing)


def real_ndarray(array: Any) -> Any:
    """An ndarray that stands for an `Array`, for NumPy to build another on."""
    if not isinstance(array, Array):
        return array
    if not contents.is_traced(array):
        return pinning.ndarray_for(array)
    return shadows.ndarray_for(boxed(array)) if array.dtype.kind in "fc" else np.asarray(contents.plain(array))
