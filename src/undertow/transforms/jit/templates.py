"""What a call returned or stored, without its arrays: how to make the same of another call's.

It is a pickle in which each array, and each object that the survey found, is a number.
"""

from __future__ import annotations

import io
import pickle
from abc import ABC
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any, Generic

from undertow.arrays.array import Array
from undertow.recording.transcripts import Refusal
from undertow.transforms.jit.scopes import AFRESH
from undertow.transforms.jit.surveys import UNSET, Members, Survey, attribute_of

_OBJECT, _ARRAY, _MADE, _FIXED = range(4)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, survey: Survey) -> None:
        super().__init__(file, protocol=4)
        self.positions, self.scope = survey.positions, survey.scope
        self.made: dict[int, tuple[int, Array]] = {}
        self.fixed: list[Any] = []

    def persistent_id(self, thing: Any) -> tuple[int, int] | None:
        if (position := self.positions.get(id(thing))) is not None:
            return (_OBJECT, position) if position >= 0 else (_ARRAY, ~position)
        if isinstance(thing, Array):
            return _MADE, self.made.setdefault(id(thing), (len(self.made), thing))[0]
        if isinstance(thing, FunctionType) and vars(thing).get(AFRESH, thing.__code__).co_freevars:
            raise pickle.PicklingError(f"{thing.__qualname__} is a closure")
        if isinstance(thing, type | FunctionType | ModuleType) or type(thing) is object:
            self.fixed.append(thing)
            return _FIXED, len(self.fixed) - 1
        return None

    def reducer_override(self, thing: Any) -> Any:
        """An object that is attributes alone is made again as it is. Its class's hooks are meant for files."""
        kind = type(thing)
        if not self.is_plain(kind):
            return NotImplemented
        names = [*getattr(thing, "__dict__", ()), *self.scope.treatment(kind).slots]
        members = [(name, attribute_of(thing, name)) for name in names]
        return _blank, (kind,), [pair for pair in members if pair[1] is not UNSET], None, None, _fill

    def is_plain(self, kind: type) -> bool:
        own = self.scope.bases(kind)[0]
        return bool(own) and all(base in (*own, object, ABC, Generic) for base in kind.__mro__)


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

    def filled(self, survey: Survey, made: Sequence[Array] = ()) -> Any:
        reader = _Reader(io.BytesIO(self.content))
        reader.groups = survey.objects, survey.arrays, made, self._fixed
        return reader.load()


def template_of(thing: Any, survey: Survey) -> tuple[Template, list[Array]]:
    """The template, and the arrays in `thing` that are new since the survey."""
    file = io.BytesIO()
    writer = _Writer(file, survey)
    try:
        writer.dump(thing)
        template, made = Template(file.getvalue(), writer.fixed), [array for _, array in writer.made.values()]
        template.filled(survey, made)
    except Exception as error:  # a class's own hooks may raise anything
        raise Refusal(
            f"hands on what cannot be made again ({error!r}). Return arrays, numbers and containers"
        ) from None
    return template, made
