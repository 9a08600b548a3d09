"""The windows that convolution and pooling slide over the trailing axes of an array.

A *tap* is one position within the window. All that it meets, over all the windows, is one strided slice.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

import undertow.numpy as unp

Lengths: TypeAlias = int | Sequence[int]


def for_each_axis(name: str, what: str, given: Lengths, count: int, least: int = 1) -> tuple[int, ...]:
    lengths = tuple(given) if isinstance(given, Sequence) else (given,) * count
    if len(lengths) != count or not all(isinstance(n, int | np.integer) and n >= least for n in lengths):
        raise ValueError(f"{name}: expected {what} as 1 or {count} integers of at least {least}, got {given!r}.")
    return tuple(map(operator.index, lengths))


@dataclass(frozen=True)
class Window:
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    def _padded_lengths(self, shape: tuple[int, ...]) -> list[int]:
        return [length + sum(margins) for length, margins in zip(shape[-len(self.size) :], self.padding)]

    def counts(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many windows fit along each axis."""
        axes = zip(self._padded_lengths(shape), self.size, self.stride, self.dilation)
        return tuple((length - (size - 1) * dilation - 1) // stride + 1 for length, size, stride, dilation in axes)

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        if len(shape) - len(self.size) not in (1, 2):
            raise ValueError(
                f"{name}: expected (batch, channels) or (channels,), and then {len(self.size)} more axes, got {shape}."
            )
        if min(self.counts(shape)) < 1:
            raise ValueError(f"{name}: a window of {self.size} does not fit in an input of shape {shape}. Pad it.")

    def _slices(self, shape: tuple[int, ...]) -> Iterable[tuple[Any, ...]]:
        along = [
            [slice(tap * dilation, tap * dilation + (count - 1) * stride + 1, stride) for tap in range(size)]
            for count, size, stride, dilation in zip(self.counts(shape), self.size, self.stride, self.dilation)
        ]
        return itertools.product([...], *along)

    def _inside(self, shape: tuple[int, ...]) -> tuple[Any, ...]:
        return ..., *(slice(low, low + length) for length, (low, _) in zip(shape[-len(self.size) :], self.padding))

    def taps(self, x: Any, fill: float = 0.0) -> list[Any]:
        """For each tap, in row-major order, its element of every window."""
        padded = x
        if any(map(any, self.padding)):
            padded = np.pad(x, [(0, 0)] * (x.ndim - len(self.size)) + list(self.padding), constant_values=fill)
        return [padded[where] for where in self._slices(x.shape)]

    def overlaid(self, taps: Sequence[Any], shape: tuple[int, ...]) -> Any:
        """The transpose of `taps`: an array of `shape` with each element added where it would have been read."""
        total = unp.zeros((*shape[: -len(self.size)], *self._padded_lengths(shape)), taps[0].dtype)
        for where, tap in zip(self._slices(shape), taps):
            total[where] += tap
        return total[self._inside(shape)]
