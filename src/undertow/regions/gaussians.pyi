from typing import Any

import numpy as np

PAIRED_NORMAL: int

class PairedBits:
    address: int
    state: Any
    def __init__(self, bits: np.random.BitGenerator) -> None: ...
