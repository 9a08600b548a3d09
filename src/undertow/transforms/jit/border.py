"""The ndarrays from outside, arguments and captured ones alike.

Watched code gets an `Array`, a *stand-in*, in place of each. So all that it does with one is recorded, the ndarray is
an input of the replay, and what is written to the stand-in is written back. An ndarray that other code gets to see, or
whose values the call reads, is *fixed* instead: the guard compares its contents.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container, Iterable
from types import FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from undertow import frontend
from undertow.arrays import lenses, pinning, placing
from undertow.arrays.array import Array, View, cell
from undertow.recording.recorder import read
from undertow.runtime.values import Value
from undertow.transforms import trees
from undertow.transforms.jit import guards, purity, reads
from undertow.transforms.jit.guards import Read
from undertow.transforms.jit.reads import Place


def _with_number(lens: lenses.Lens) -> lenses.Lens:
    (kind, axis), numbers = lens
    if kind is not lenses.pick:
        return lens
    return (lenses.index, (*[lenses.WHOLE] * axis, lenses.PICK)), [int(read(numbers[0]))]


def overlaps(array: np.ndarray, others: Iterable[np.ndarray]) -> bool:
    return any(other is not array and np.shares_memory(array, other) for other in others)


class Border:
    """
    Attributes:
        stand_ins: By the id of the ndarray.
        originals: By the id of the stand-in.
    """

    def __init__(self) -> None:
        self.stand_ins: dict[int, Array] = {}
        self.originals: dict[int, np.ndarray] = {}
        self._unwritten: dict[int, Value] = {}
        self._written: list[Array] = []

    def add(self, array: np.ndarray, value: Value) -> Array:
        stand_in = self.stand_ins[id(array)] = cell(value)
        self.originals[id(stand_in)], self._unwritten[id(stand_in)] = array, value
        return stand_in

    def is_written(self, stand_in: Array) -> bool:
        return id(stand_in) in self._unwritten and stand_in._value is not self._unwritten[id(stand_in)]

    def let_go(self) -> None:
        """Forget the first values. A loan that is still referred to when it ends has to be copied."""
        self._written += filter(self.is_written, self.stand_ins.values())
        self._unwritten = {}

    def write_back(self) -> None:
        """Call this once the ndarrays are no longer on loan."""
        self.let_go()
        while self._written:
            stand_in = self._written.pop(0)
            frontend.store(stand_in, self.originals[id(stand_in)], ...)

    def show(self) -> None:
        """Give the ndarrays what has been written so far, and leave the stand-ins as they are."""
        for stand_in in filter(self.is_written, self.stand_ins.values()):
            frontend.store(stand_in, self.originals[id(stand_in)], ...)
            self._unwritten[id(stand_in)] = stand_in._value

    def dissolve(self) -> None:
        """From now on each stand-in keeps its elements in its ndarray, for a call that goes on with both."""
        self.write_back()
        for stand_in in self.stand_ins.values():
            pinning.pin(stand_in, self.originals[id(stand_in)])

    def original(self, array: Array) -> Any:
        """The ndarray for a stand-in or a view of one. Any other `Array` is left as it is."""
        whole = self.originals.get(id(array._base))
        if whole is None or type(array) is not View:
            return array if whole is None else whole
        view = placing.in_ndarray(whole, list(map(_with_number, array._lenses)))
        return array if view is None else view


class Restorer:
    """Takes the stand-ins out of what a call has returned or stored. Use it after `write_back`.

    Attributes:
        has_changed: It has found anything to do.
    """

    def __init__(self, border: Border, known: Container[int]) -> None:
        self._border, self._known = border, known
        self._done: dict[int, tuple[Any, Any]] = {}
        self.has_changed = False

    def restored(self, thing: Any, as_numpy: bool) -> Any:
        """`thing`, changed in place if it can be. With `as_numpy`, its other new `Array`s become NumPy's too."""
        if type(thing) in reads.PLAIN or id(thing) in self._known:
            return thing
        if id(thing) not in self._done:
            self._done[id(thing)] = thing, thing
            if (new := self._replacement(thing, as_numpy)) is not thing:
                self._done[id(thing)], self.has_changed = (thing, new), True
        return self._done[id(thing)][1]

    def restore(self, place: Place, as_numpy: bool) -> None:
        if (new := self.restored(old := place.get(), as_numpy)) is not old:
            place.set(new)

    def _replacement(self, thing: Any, as_numpy: bool) -> Any:
        if issubclass(type(thing), Array):
            return self._of_array(thing, as_numpy)
        if issubclass(type(thing), tuple):
            new = [self.restored(item, as_numpy) for item in tuple.__iter__(thing)]
            is_same = all(x is y for x, y in zip(new, tuple.__iter__(thing)))
            return thing if is_same else tuple.__new__(type(thing), new)
        for place in places_in(thing):
            self.restore(place, as_numpy)
        return thing

    def _of_array(self, array: Array, as_numpy: bool) -> Any:
        original = self._border.original(array)
        if original is not array or not as_numpy:
            return original
        base = self.restored(array._base, True) if type(array) is View else None
        view = placing.in_ndarray(base, list(map(_with_number, array._lenses))) if type(base) is np.ndarray else None
        return trees.exported([array], True)[0] if view is None else view


def places_in(thing: Any) -> list[Place]:
    """Those of a container, a closure, or an object of the program's."""
    kind, places = type(thing), []
    if issubclass(kind, dict):
        places += [Place(Read.ENTRY, thing, key) for key in dict.keys(thing)]
    elif kind is list or kind is deque:
        places += [Place(Read.INDEX, thing, position) for position in range(len(thing))]
    elif kind is FunctionType and purity.role_of_function(thing) is purity.Role.PROGRAM:
        places += [Place(Read.APPLIED, each, reads.CONTENTS) for each in thing.__closure__ or ()]
    if kind is SimpleNamespace or (not isinstance(thing, type) and purity.own_bases(kind)):
        members = [x for base in purity.own_bases(kind) for x in vars(base).values()]
        places += [Place(Read.APPLIED, thing, x.__get__) for x in members if type(x) is MemberDescriptorType]
        places += places_in(guards.attributes(thing)) if kind.__dictoffset__ else []
    return places


def mapped(function: Callable[[Any], Any], thing: Any, copies: list[tuple[Any, Any]]) -> Any:
    """`function` of what lists, tuples and dicts hold. Each list or dict that has to be copied joins `copies`."""
    kind = type(thing)
    if kind not in (list, tuple, dict) and not (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return function(thing)
    items = list(thing.values() if kind is dict else thing)
    if reads.PLAIN.issuperset(map(type, items)):
        return thing
    new = [mapped(function, item, copies) for item in items]
    if all(x is y for x, y in zip(items, new)):
        return thing
    if issubclass(kind, tuple):
        return tuple.__new__(kind, new)
    copies.append((thing, dict(zip(thing, new)) if kind is dict else new))
    return copies[-1][1]
