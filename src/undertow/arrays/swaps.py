"""Shuffling the rows of an `Array`.

NumPy's generators shuffle anything but an ndarray by `x[i], x[j] = x[j], x[i]`. The right side is views, so the first
store would spoil the second, and one row would be lost. The same line in Python does lose a row of an ndarray, and so
must of an `Array`. What tells the two apart is that a generator makes both stores during one call by the program.
"""

from __future__ import annotations

import threading
from typing import Any

from undertow.recording.callsites import user_frame


class _PerThread(threading.local):
    awaited: tuple[Any, ...] | None = None


_THREAD = _PerThread()


def is_second_half(array: Any, position: int, row: Any) -> bool:
    """Whether `array[position] = row` ends a swap, so that `row` has to be stored as it was when it was taken."""
    (_, numbers), frame = row._lenses[-1], user_frame()
    if row._lenses[:-1] != array._lenses or len(numbers) != 1 or type(numbers[0]) is not int:
        return False
    circumstances = id(array), id(frame), frame.f_lasti, row._base_run, row._base_slot
    if _THREAD.awaited == (circumstances, position, numbers[0]):
        _THREAD.awaited = None
        return True
    _THREAD.awaited = circumstances, numbers[0], position
    return False
