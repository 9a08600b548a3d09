"""Values that the program keeps: in an attribute, a list, a dict or a variable that outlives the call.

When the transform ends, each gets the NumPy array or the number that the program would have stored without one. So a
fitted model works as ever afterwards, and a logged loss goes into JSON.
"""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress
from types import CellType
from typing import Any

import numpy as np

from undertow.arrays import pinning, placing, shadows
from undertow.arrays.array import Array
from undertow.arrays.numbers import Number
from undertow.frontend import contents, reach
from undertow.frontend.nests import shows_array
from undertow.recording import recorder
from undertow.recording.recorder import computed, read
from undertow.runtime.values import references

_FEW = 32
_SEQUENCES = (list, tuple, deque)


class Escapes:
    """
    Attributes:
        owners, keys: By id, each object that was given an `Array`, and the names, keys or positions concerned.
    """

    def __init__(self, numbers_only: bool) -> None:
        self.owners: dict[int, Any] = {}
        self.keys: dict[int, set[Any]] = {}
        self._numbers_only, self._start, self._limit = numbers_only, recorder.THREAD.recorder.token, _FEW
        self._settled: dict[int, tuple[Any, Any]] = {}

    def add(self, owner: Any) -> set[Any]:
        if len(self.owners) >= self._limit:
            self.sweep()
            self._limit = 2 * len(self.owners) + _FEW
        self.owners[id(owner)] = owner
        return self.keys.setdefault(id(owner), set())

    def sweep(self) -> None:
        """Let go of the owners that the program has. Lists and dicts cannot be referred to weakly."""
        while dead := [k for k, n in zip(self.owners, references(list(self.owners.values()))) if n == 1]:
            for key in dead:
                del self.keys[key], self.owners[key]

    def settle(self) -> None:
        self.sweep()
        for identity, owner in self.owners.items():
            keys = self.keys[identity]
            if isinstance(owner, list | deque):
                keys = set(range(max(min(keys), 0), len(owner)))
            for key in keys:
                # The program may have removed it since.
                with suppress(LookupError, AttributeError, ValueError):
                    self._settle_at(owner, key)

    def _settle_at(self, owner: Any, key: Any) -> None:
        if isinstance(owner, dict | list | deque):
            base: Any = next(base for base in (dict, list, deque) if isinstance(owner, base))
            get, put = base.__getitem__ if base is not dict else dict.get, base.__setitem__
        else:
            base = type if isinstance(owner, type) else CellType if type(owner) is CellType else object
            get, put = base.__getattribute__, base.__setattr__
            if key in (stored := getattr(owner, "__dict__", ())) and type(stored) is dict:
                owner, get, put = stored, dict.get, dict.__setitem__
        old = get(owner, key)
        if (new := self._of(old)) is not old:
            put(owner, key, new)

    def _of(self, thing: Any) -> Any:
        if not isinstance(thing, (Array, dict, *_SEQUENCES)):
            return thing
        if id(thing) not in self._settled:
            self._settled[id(thing)] = thing, thing
            if isinstance(thing, Array | tuple):
                new = self._of_array(thing) if isinstance(thing, Array) else self._of_tuple(thing)
                self._settled[id(thing)] = thing, new
            else:
                for key in list(thing) if isinstance(thing, dict) else range(len(thing)):
                    self._settle_at(thing, key)
        return self._settled[id(thing)][1]

    def _of_tuple(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        new = list(map(self._of, items))
        is_same = all(x is y for x, y in zip(items, new))
        return items if is_same else tuple.__new__(type(items), new)

    def _of_array(self, array: Array) -> Any:
        if type(array._base) is pinning.Pinned and not self._numbers_only:
            return pinning.ndarray_for(array)
        base = array._base
        memory = shadows.memory_of(base)
        if memory is None:
            if (self._numbers_only and type(array) is not Number) or base._value.run < self._start:
                return array
            try:
                computed(base._value)
            except (TypeError, RuntimeError):  # it is one example of a vmap, or its run failed: reading it says so
                return array
            if base is array:
                return contents.in_numpy(array, read(array._value))
            memory = self._of(base)
        view = placing.in_ndarray(memory, array._lenses) if isinstance(memory, np.ndarray) else None
        return contents.in_numpy(array, read(array._value)) if view is None else view


class _PerThread(threading.local):
    escapes: Escapes | None = None


THREAD = _PerThread()


def note(owner: Any, key: Any, value: Any) -> None:
    """`value` is being stored. For a list, `key` is the first position that changes."""
    if shows_array(value):
        reach.forget()
        note_place(owner, key)


def note_place(owner: Any, key: Any) -> None:
    escapes = THREAD.escapes
    if escapes is not None:
        keys = escapes.keys.get(id(owner))
        (escapes.add(owner) if keys is None else keys).add(key)
