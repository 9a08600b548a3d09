"""Python's numbers, which are weak: in NumPy's promotion they give way to the dtype of an array beside them."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import as_array

_INT64 = range(-(1 << 63), 1 << 63)


def is_weak(thing: Any) -> bool:
    return type(thing) in (int, float, complex)


def weak_or_array(thing: Any) -> Any:
    return thing if is_weak(thing) else as_array(thing)


def _is_long(thing: Any) -> bool:
    return type(thing) is int and thing not in _INT64


def recordable(*things: Any) -> tuple[Any, ...]:
    """Operands that are promoted together. An `int` that no scalar input can hold is given their dtype here."""
    if not any(map(_is_long, things)):
        return things
    operands = list(map(weak_or_array, things))
    dtype = np.result_type(*(0 if _is_long(x) else x for x in operands))
    return tuple(np.array(x, dtype) if _is_long(x) else x for x in operands)
