"""Arguments that are ndarrays. A recording sees them as `Array`s, and what the call does to those is done to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow import frontend
from undertow.arrays import lenses, placing
from undertow.arrays.array import View, cell
from undertow.dtypes import is_number
from undertow.recording import borrowing
from undertow.recording.recorder import read
from undertow.runtime.values import Value
from undertow.transforms import trees
from undertow.transforms.jit import changes
from undertow.transforms.jit.surveys import Survey

_CONTAINERS = (list, tuple, dict)


def _mapped(function: Callable[[Any], Any], container: Any) -> Any:
    """A container with `function` of each item, or the same one if that changes none."""
    items = list(container.values() if type(container) is dict else container)
    new = list(map(function, items))
    if all(map(lambda x, y: x is y, items, new)):
        return container
    if type(container) is dict:
        return dict(zip(container, new))
    return container._make(new) if hasattr(container, "_make") else type(container)(new)


def _is_container(thing: Any) -> bool:
    return type(thing) in _CONTAINERS or (isinstance(thing, tuple) and hasattr(thing, "_make"))


def _contents(stand_in: Any) -> list[Any]:
    return [*stand_in, *stand_in.values()] if type(stand_in) is dict else list(stand_in)


def contained(thing: Any) -> list[Any]:
    """What a thing holds that is no list, tuple or dict."""
    return [leaf for item in _contents(thing) for leaf in contained(item)] if _is_container(thing) else [thing]


def _with_number(lens: lenses.Lens) -> lenses.Lens:
    (kind, axis), numbers = lens
    if kind is not lenses.pick:
        return lens
    return (lenses.index, (*[lenses.WHOLE] * axis, lenses.PICK)), [int(read(numbers[0]))]


class Border:
    """
    Attributes:
        arguments: What was given, with stand-ins for the ndarrays and for the containers that hold them.
    """

    def __init__(self, arguments: Any) -> None:
        self._stand_ins: dict[int, Any] = {}
        self._originals: dict[int, Any] = {}
        self._cells: list[tuple[np.ndarray, Any, Value]] = []
        self._containers: list[tuple[Any, Any, list[Any]]] = []
        self.arguments = self._entered(arguments)

    def _entered(self, thing: Any) -> Any:
        if id(thing) in self._stand_ins:
            return self._stand_ins[id(thing)]
        if type(thing) is np.ndarray and is_number(thing.dtype):
            stand_in: Any = cell(borrowing.borrow(thing))
            self._cells.append((thing, stand_in, stand_in._value))
        elif not _is_container(thing) or (stand_in := _mapped(self._entered, thing)) is thing:
            return thing
        elif not isinstance(thing, tuple):
            self._containers.append((thing, stand_in, _contents(stand_in)))
        self._stand_ins[id(thing)], self._originals[id(stand_in)] = stand_in, thing
        return stand_in

    def _is_view(self, thing: Any) -> bool:
        return type(thing) is View and id(thing._base) in self._originals

    def _left(self, thing: Any) -> Any:
        if id(thing) in self._originals:
            return self._originals[id(thing)]
        if self._is_view(thing):  # NumPy's view of an ndarray on loan would stay read-only
            return thing
        return _mapped(self._left, thing) if _is_container(thing) else trees.exported([thing], True)[0]

    def restored(self, thing: Any) -> Any:
        """A thing with the caller's ndarrays and views of them for the stand-ins. Call this after `write_back`."""
        if id(thing) in self._originals:
            return self._originals[id(thing)]
        if self._is_view(thing):
            view = placing.in_ndarray(self._originals[id(thing._base)], list(map(_with_number, thing._lenses)))
            return thing if view is None else view
        return _mapped(self.restored, thing) if _is_container(thing) else thing

    def restore_kept(self, survey: Survey) -> bool:
        """Put the caller's ndarrays wherever the call has stored their stand-ins. Returns whether it had."""
        kept = {
            place: restored
            for place, member in changes.snapshot(survey).items()
            if id(survey.objects[place.position]) not in self._originals
            # A list or dict is changed where it is, through its own places.
            and (type(member) not in (list, dict) or id(member) in self._originals)
            and (restored := self.restored(member)) is not member
        }
        for place, member in kept.items():
            place.set(survey, member)
        return bool(kept)

    def let_go(self) -> None:
        """Keep only what the call has changed. A loan that is still referred to when it ends has to be copied."""
        self._written = [(array, stand_in) for array, stand_in, old in self._cells if stand_in._value is not old]
        self._changed = [
            (container, _mapped(self._left, stand_in))
            for container, stand_in, old in self._containers
            if list(map(id, old)) != list(map(id, _contents(stand_in)))
        ]
        self._arrays = [array for array, _, _ in self._cells]
        del self.arguments, self._stand_ins, self._cells, self._containers

    def write_back(self) -> None:
        """Call this once the ndarrays are no longer on loan."""
        for array, _ in self._written:
            if any(other is not array and np.shares_memory(array, other) for other in self._arrays):
                raise ValueError(
                    "jit: the function writes to an ndarray that overlaps another argument, which did not see the "
                    "write. Neither has been changed. Pass views of one Array, or pass a copy."
                )
        for array, stand_in in self._written:
            frontend.store(stand_in, array, ...)
        for container, changed in self._changed:
            container.clear()
            (container.update if type(container) is dict else container.extend)(self.restored(changed))
