"""What a call returned or stored, without its arrays: how to make the same of another call's.

It is a pickle in which each array, and each object that the guard finds, is a number.
"""

from __future__ import annotations

import io
import pickle
from abc import ABC
from collections.abc import Sequence
from types import FunctionType, MethodWrapperType, ModuleType
from typing import Any, Generic

import numpy as np

from undertow.arrays.array import Array
from undertow.recording.transcripts import Refusal
from undertow.transforms.jit import purity
from undertow.transforms.jit.border import Border, overlaps, places_in
from undertow.transforms.jit.exposure import AFRESH
from undertow.transforms.jit.guards import MISSING, Read
from undertow.transforms.jit.reads import Reads

_FOUND, _MADE, _FIXED = range(3)

Members = list[tuple[str, Any]]


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reads: Reads, border: Border) -> None:
        super().__init__(file, protocol=4)
        self._reads, self._border = reads, border
        self.made: dict[int, tuple[int, Array]] = {}
        self.fixed: list[Any] = []

    def persistent_id(self, thing: Any) -> tuple[int, int] | None:
        if (position := self._reads.positions.get(id(self._border.originals.get(id(thing), thing)))) is not None:
            return _FOUND, position
        if isinstance(thing, np.ndarray) and overlaps(thing, [x for x in self._reads.found if type(x) is np.ndarray]):
            raise pickle.PicklingError("a view of an ndarray that a library's object holds")
        if isinstance(thing, Array):
            return _MADE, self.made.setdefault(id(thing), (len(self.made), thing))[0]
        if isinstance(thing, FunctionType) and _is_closure(vars(thing).get(AFRESH, thing)):
            raise pickle.PicklingError(f"{thing.__qualname__} is a closure")
        if isinstance(thing, type | FunctionType | ModuleType) or type(thing) is object or _is_getter(thing):
            self.fixed.append(thing)
            return _FIXED, len(self.fixed) - 1
        return None

    def reducer_override(self, thing: Any) -> Any:
        """An object that is attributes alone is made again as it is. Its class's hooks are meant for files."""
        kind = type(thing)
        own = purity.own_bases(kind)
        if not own or not all(base in (*own, object, ABC, Generic) for base in kind.__mro__):
            return NotImplemented
        members = [(x.key if x.read is Read.ENTRY else x.key.__self__.__name__, x.get()) for x in places_in(thing)]
        return _blank, (kind,), [pair for pair in members if pair[1] is not MISSING], None, None, _fill


def _is_closure(function: Any) -> bool:
    return type(function) is not FunctionType or bool(function.__closure__)


def _is_getter(thing: Any) -> bool:
    """Whether it is the key of a `Place` that is a slot or a cell."""
    return type(thing) is MethodWrapperType and thing.__name__ == "__get__"


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _fill(thing: Any, members: Members) -> None:
    for name, member in members:
        object.__setattr__(thing, name, member)


class _Reader(pickle.Unpickler):
    groups: tuple[Sequence[Any], ...]

    def persistent_load(self, key: tuple[int, int]) -> Any:
        return self.groups[key[0]][key[1]]


class Template:
    def __init__(self, content: bytes, fixed: list[Any]) -> None:
        self.content = content
        self._fixed = fixed

    def filled(self, found: Sequence[Any], made: Sequence[Array] = ()) -> Any:
        reader = _Reader(io.BytesIO(self.content))
        reader.groups = found, made, self._fixed
        return reader.load()


def template_of(thing: Any, reads: Reads, border: Border) -> tuple[Template, list[Array]]:
    """The template, and the arrays in `thing` that the call has made."""
    file = io.BytesIO()
    writer = _Writer(file, reads, border)
    try:
        writer.dump(thing)
        template, made = Template(file.getvalue(), writer.fixed), [array for _, array in writer.made.values()]
        template.filled(reads.found, made)
    except Exception as error:  # a class's own hooks may raise anything
        raise Refusal(
            f"hands on what cannot be made again ({error!r}). Return arrays, numbers and containers"
        ) from None
    return template, made
