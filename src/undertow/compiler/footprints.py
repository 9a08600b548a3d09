"""The memory that steps touch, which tells whether they may change places."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Self, TypeAlias

from undertow.compiler.loops import Access, Buffer, Nest, Step
from undertow.compiler.virtual import is_constant


def buffers_of(accesses: Iterable[Access]) -> set[Buffer | None]:
    return {access.buffer for access in accesses}


Span: TypeAlias = tuple[float, float]
_EVERYWHERE: Span = (-math.inf, math.inf)


def _span(access: Access, step: Step) -> Span:
    """The first and the last element that an access can touch."""
    if not isinstance(step, Nest) or access.indirect or not is_constant([access.offset, *access.strides, *step.shape]):
        return _EVERYWHERE
    reaches: list[Any] = [stride * (length - 1) for stride, length in zip(access.strides, step.shape)]
    return access.offset + sum(min(reach, 0) for reach in reaches), access.offset + sum(
        max(reach, 0) for reach in reaches
    )  # type: ignore[return-value]


class _Spans(dict[Buffer | None, Span]):
    """For each buffer, a range that holds all the elements touched."""

    def cover(self, spans: Iterable[tuple[Buffer | None, Span]]) -> Self:
        for buffer, (low, high) in spans:
            known = self.get(buffer, (low, high))
            self[buffer] = min(low, known[0]), max(high, known[1])
        return self

    def meets(self, other: _Spans) -> bool:
        for buffer in self.keys() & other.keys():
            if self[buffer][0] <= other[buffer][1] and other[buffer][0] <= self[buffer][1]:
                return True
        return False


class Footprint:
    """The memory that one or more steps touch."""

    def __init__(self, step: Step) -> None:
        self.read = _Spans().cover((access.buffer, _span(access, step)) for access in step.reads)
        self.written = _Spans().cover((access.buffer, _span(access, step)) for access in step.writes)
        is_first = isinstance(step, Nest) and all(store.first for store in step.stores)
        self.rewritten = _Spans(() if is_first else self.written)

    def add(self, other: Footprint) -> None:
        self.read.cover(other.read.items())
        self.written.cover(other.written.items())
        self.rewritten.cover(other.rewritten.items())

    def conflicts(self, other: Footprint) -> bool:
        """Whether the order of the two matters."""
        return (
            self.written.meets(other.read)
            or self.read.meets(other.written)
            or self.rewritten.meets(other.written)
            or self.written.meets(other.rewritten)
        )
