"""The one thing that back ends know of a value: where its array is kept."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

HOST = "cpu"


class Holder:
    """Machine code reads and writes `data` at a fixed offset, so no slot of this class may sort before it.

    `data` is None until computed. An ndarray there is C-contiguous, aligned and in native byte order. It is written
    to only by a run that holds the last reference to both the holder and the array.

    `mirror` is unset until a device keeps its copy of an ndarray there.
    """

    __slots__ = ("data", "mirror")
    data: Any
    mirror: Any


class Resident(ABC):
    """What a holder has for data when its array is in a device's memory."""

    @abstractmethod
    def downloaded(self) -> np.ndarray:
        """The contents on the host, laid out as `Holder` asks. The caller must not write to them."""


DATA_OFFSET = object.__basicsize__
