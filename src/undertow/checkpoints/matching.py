"""Whether a file fits a tree. Every fault is found before anything is written."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from undertow.checkpoints.inventory import Stream, Tensor, restore
from undertow.dtypes import is_floating

_FAMILIES = {"b": "b", "i": "i", "u": "i", "c": "c"}


def _family(dtype: np.dtype[Any]) -> str | None:
    return "f" if is_floating(dtype) else _FAMILIES.get(dtype.kind)


def _tensor_faults(tensor: Tensor, given: dict[str, np.ndarray]) -> Iterator[str]:
    names = [name for name in tensor.names if name in given]
    if not names:
        yield f"'{tensor.names[0]}' is missing"
    if not tensor.array.flags.writeable:
        yield f"'{tensor.names[0]}' is read-only in the tree"
    dtype = tensor.array.dtype
    for name in names:
        value, first = given[name], given[names[0]]
        if value.shape != tensor.shape:
            yield f"'{name}' has the shape {value.shape} instead of {tensor.shape}"
        elif _family(value.dtype) != _family(dtype):
            yield f"'{name}' has the dtype {value.dtype} instead of {dtype}"
        elif not _fits(value, dtype):
            yield f"'{name}' has values that are too large for {dtype}"
        elif value is not first and not np.array_equal(value, first, equal_nan=True):
            yield f"'{name}' differs from '{names[0]}', to which it is tied"


def _fits(value: np.ndarray, dtype: np.dtype[Any]) -> bool:
    if np.can_cast(value.dtype, dtype):
        return True
    with np.errstate(over="ignore"):
        cast = value.astype(dtype)
    return np.array_equal(cast, value) if dtype.kind in "iu" else np.array_equal(np.isinf(cast), np.isinf(value))


def _stream_faults(stream: Stream, states: dict[str, Any], is_foreign: bool) -> Iterator[str]:
    names = [name for name in stream.names if name in states]
    if not names and not (is_foreign and stream.is_optional):
        yield f"the random state '{stream.names[0]}' is missing"
    for name in names:
        try:
            restore(copy.deepcopy(stream.generator), states[name])
        except (KeyError, IndexError, OverflowError, TypeError, ValueError) as error:
            yield f"the random state '{name}' does not fit ({error})"


def faults(
    tensors: list[Tensor], streams: list[Stream], given: dict[str, np.ndarray], states: dict[str, Any], is_foreign: bool
) -> list[str]:
    found = [fault for tensor in tensors for fault in _tensor_faults(tensor, given)]
    known = {name for tensor in tensors for name in tensor.names}
    found += [f"'{name}' is unexpected" for name in given if name not in known]
    found += [fault for stream in streams for fault in _stream_faults(stream, states, is_foreign)]
    known = {name for stream in streams for name in stream.names}
    return found + [f"the random state '{name}' is unexpected" for name in states if name not in known]
