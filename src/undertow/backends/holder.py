"""The one thing that back ends know of a value: where its array is kept."""

from typing import Any


class Holder:
    """Machine code reads and writes `data` at a fixed offset, so it is the only slot of this class.

    `data` is None until computed. An ndarray there is C-contiguous, aligned and in native byte order. It is written
    to only by a run that holds the last reference to both the holder and the array.
    """

    __slots__ = ("data",)
    data: Any


DATA_OFFSET = object.__basicsize__
