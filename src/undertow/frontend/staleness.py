"""Noticing a cache of the last point, as in `if not np.array_equal(x, self.x): recompute()`.

A hit reuses numbers from before the transform, which have no gradient. The program's branch has to be taken all the
same, and no transform can tell such a test from an honest one, so all that can be done is to say so.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from undertow.errors import GradientWarning
from undertow.tracing.array import Array
from undertow.tracing.callsites import user_line
from undertow.tracing.recorder import live_levels, read
from undertow.tracing.transcripts import is_unknown

_MESSAGE = (
    "A differentiated value was compared with a plain one that is exactly equal to it. If this is a cache of the last "
    "point, what it holds has no gradient, and the derivative lacks that part. Clear it when the function begins."
)


def check_equality(left: Any, right: Any) -> None:
    array, other = (left, right) if isinstance(left, Array) else (right, left)
    if not isinstance(array, Array) or not isinstance(other, float | np.floating | np.ndarray):
        return
    if np.shape(other) != array.shape or np.result_type(other).kind != "f":
        return
    with np.errstate(all="ignore"):  # whole numbers, halves and infinities are what honest tests compare with
        if np.all(other == np.round(other * 4) / 4):
            return
    value = array._value
    if live_levels(value) and not is_unknown(value) and np.array_equal(read(value), other):
        warnings.warn_explicit(_MESSAGE, GradientWarning, *user_line())
