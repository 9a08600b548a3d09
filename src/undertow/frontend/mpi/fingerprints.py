"""Telling whether ranks hold the same array, from a few numbers. Rounding may differ, as each compiles by itself."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from undertow.recording.recorder import read
from undertow.runtime.values import Value

_PROJECTIONS = 3


class Fingerprint(NamedTuple):
    """
    Attributes:
        projections: On fixed random vectors, so that those of two arrays differ by about the norm of their difference.
        is_uniform: All its elements are equal.
    """

    shape: tuple[int, ...]
    dtype: str
    projections: np.ndarray
    norm: float
    epsilon: float
    is_uniform: bool

    def is_same(self, other: Fingerprint) -> bool:
        return self._is_within(other, 64 * self.epsilon)

    def is_near(self, other: Fingerprint) -> bool:
        return self._is_within(other, self.epsilon**0.5)

    def _is_within(self, other: Fingerprint, tolerance: float) -> bool:
        if (self.shape, self.dtype) != (other.shape, other.dtype):
            return False
        return bool(np.abs(self.projections - other.projections).max() <= tolerance * max(self.norm, other.norm))


def of(value: Value) -> Fingerprint:
    data = read(value)
    numbers = np.nan_to_num(data.ravel().astype(complex if data.dtype.kind == "c" else float), posinf=1, neginf=-1)
    is_uniform, numbers = bool((numbers == numbers[:1]).all()), numbers.view(float)
    scale, random = np.abs(numbers).max(initial=0) or 1.0, np.random.default_rng(0)
    with np.errstate(all="ignore"):
        numbers /= scale  # the squares must not overflow
        projections = np.array([random.uniform(-1, 1, numbers.size) @ numbers for _ in range(_PROJECTIONS)]) * scale
        norm = float(np.linalg.norm(numbers) * scale)
    epsilon = np.finfo(np.float64 if data.real.itemsize >= 8 else np.float32).eps
    return Fingerprint(data.shape, str(data.dtype), projections, norm, float(epsilon), is_uniform)
