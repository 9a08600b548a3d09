"""Where an array can be kept."""

from abc import ABC, abstractmethod

import numpy as np

HOST = "cpu"


class Resident(ABC):
    """What a value has for data when its array is in a device's memory."""

    @abstractmethod
    def downloaded(self) -> np.ndarray:
        """The contents on the host, C-contiguous and aligned. The caller must not write to them."""
