"""Real memory for an `Array` that has no gradient, such as `np.zeros_like(x)` or an argument of a custom rule.

`np.asarray` of one gives a true ndarray, which compiled code may keep a pointer to. Until the transform ends the
`Array` is pinned to that ndarray: it keeps its elements there, so a write to either shows in both.
"""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays import placing, shadows
from undertow.arrays.array import Array, wrap
from undertow.arrays.cells import Cell
from undertow.arrays.numbers import is_followed
from undertow.recording import borrowing, loans
from undertow.recording.buffers import shadowed
from undertow.recording.recorder import moved, read
from undertow.runtime.values import Value

_SLOT = vars(Cell)["_value"]


class _Pin(NamedTuple):
    array: Array
    kind: type
    memory: np.ndarray
    thread: int


_PINS: dict[int, _Pin] = {}


class Pinned(Array):
    __slots__ = ()

    @property
    def _value(self) -> Value:
        pin, before = _PINS.get(id(self)), _SLOT.__get__(self)
        return before if pin is None else moved(borrowing.borrow(pin.memory), before.signature.device)

    @_value.setter
    def _value(self, new: Value) -> None:
        memory = _PINS[id(self)].memory
        if is_followed(new) or shadowed(memory) is not memory:
            shadows.of(memory)[...] = wrap(new)
        else:
            data = read(new)
            loans.recall(memory)
            memory[...] = data


def _copy_of(array: Any) -> np.ndarray:
    memory = np.empty_like(array._skeleton())
    memory[...] = read(array._value)
    return memory


def pin(array: Array, memory: np.ndarray) -> None:
    """Keep the elements of an `Array` in an ndarray that has the same ones now."""
    _PINS[id(array)] = _Pin(array, type(array), memory, threading.get_ident())
    array.__class__ = Pinned


def ndarray_for(array: Array) -> np.ndarray:
    """An ndarray that shares the elements of a constant. Where it cannot, it is a read-only copy."""
    base = array._base
    if (memory := shadows.memory_of(base)) is not None and (
        view := placing.in_ndarray(memory, array._lenses)
    ) is not None:
        return view
    if id(base) not in _PINS and not base._is_scalar and not is_followed(base._value):
        pin(base, _copy_of(base))
    view = placing.in_ndarray(_PINS[id(base)].memory, array._lenses) if id(base) in _PINS else None
    if view is None:
        view = _copy_of(array)
        view.flags.writeable = array._is_scalar
    return view


def release() -> None:
    """End this thread's pins, once the shadows have been written back."""
    for key, (array, kind, memory, thread) in list(_PINS.items()):
        if thread == threading.get_ident():
            if memory.tobytes() != read(_SLOT.__get__(array)).tobytes():
                _SLOT.__set__(array, moved(borrowing.copied(memory), _SLOT.__get__(array).signature.device))
            array.__class__ = kind
            del _PINS[key]
