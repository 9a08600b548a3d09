"""Whether a file fits a tree. Every fault is found before anything is written."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from undertow.checkpoints.generators import restore
from undertow.checkpoints.inventory import Inventory, Stream, Tensor
from undertow.dtypes import is_floating

_FAMILIES = {"b": "b", "i": "i", "u": "i", "c": "c"}


def _family(dtype: np.dtype[Any]) -> str | None:
    return "f" if is_floating(dtype) else _FAMILIES.get(dtype.kind)


def _tensor_faults(tensor: Tensor, given: dict[str, np.ndarray], is_view: bool) -> Iterator[str]:
    names = [name for name in tensor.names if name in given]
    is_fixed = not (is_view or tensor.array.flags.writeable)
    if names and is_fixed and not np.array_equal(tensor.array, given[names[0]]):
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


def _stream_faults(stream: Stream, states: dict[str, Any]) -> Iterator[str]:
    for name in filter(states.__contains__, stream.names):
        try:
            restore(copy.deepcopy(stream.generator), states[name])
        except (KeyError, IndexError, OverflowError, TypeError, ValueError) as error:
            yield f"the random state '{name}' does not fit ({error})"


class Match:
    """
    Attributes:
        values: What to write into each tensor. A view of another follows that.
        left_out: The names of what the tree has, and a file of this earlier version could not.
    """

    def __init__(
        self, inventory: Inventory, given: dict[str, np.ndarray], states: dict[str, Any], version: int
    ) -> None:
        self.faults: list[str] = []
        self.left_out: list[str] = []
        self._version = version
        views = inventory.views()
        self.values = {
            tensor: given[name] for tensor in inventory.tensors for name in reversed(tensor.names) if name in given
        }
        for tensor in inventory.tensors:
            self.faults += _tensor_faults(tensor, given, tensor in views)
            if tensor not in self.values and tensor not in views:
                self._note_absent(tensor, f"'{tensor.names[0]}'")
        for view, (source, tie) in views.items():
            value = self.values.pop(view, None) if source in self.values else None
            if value is not None and not self.faults and not tie.holds(self.values[source], value):
                self.faults.append(
                    f"'{view.names[0]}' differs from '{source.names[0]}', of which it is a view and not a .copy()"
                )
        known = {name for tensor in inventory.tensors for name in tensor.names}
        self.faults += [f"'{name}' is unexpected" for name in given if name not in known]
        for stream in inventory.streams:
            self.faults += _stream_faults(stream, states)
            if states.keys().isdisjoint(stream.names):
                self._note_absent(stream, f"the random state '{stream.names[0]}'")
        known = {name for stream in inventory.streams for name in stream.names}
        self.faults += [f"the random state '{name}' is unexpected" for name in states if name not in known]

    def _note_absent(self, entry: Tensor | Stream, label: str) -> None:
        if entry.since <= self._version if self._version else entry.is_weight:
            self.faults.append(f"{label} is missing")
        elif self._version:
            self.left_out.append(label)
