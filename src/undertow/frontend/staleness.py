"""Refusing a cache of the last point, as in `if not np.array_equal(x, self.x): recompute()`.

A hit reuses numbers from before the transform, which have no gradient. A shortcut for one special value loses the slope
in the same way. Neither can be told from a harmless test, but those compare with round numbers, or are not exact hits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.recording import levels, refusals
from undertow.recording.callsites import user_line
from undertow.recording.recorder import live_levels, read
from undertow.recording.transcripts import is_unknown


def _is_round(numbers: Any) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.all(numbers == np.round(numbers * 4) / 4))


def check_equality(left: Any, right: Any) -> None:
    array, other = (left, right) if isinstance(left, Array) else (right, left)
    if not isinstance(array, Array) or not isinstance(other, float | np.floating | np.ndarray):
        return
    if np.shape(other) != array.shape or np.result_type(other).kind != "f" or not array.size:
        return
    value = array._value
    # A fit often starts from ones or zeros, so the whole of a transform's argument is suspect whatever it holds.
    if _is_round(other) and not (array.ndim and any(level.is_source(value) for level in levels.active())):
        return
    if live_levels(value) and not is_unknown(value) and np.array_equal(read(value), other):
        raise refusals.noted(
            f"A differentiated value, at {user_line()}, is compared with a plain one that equals it exactly. A cache "
            "of the last point would now give results that have no gradient: clear it when the function begins. If "
            "the test is harmless, compare ut.stop_gradient(x)."
        )
