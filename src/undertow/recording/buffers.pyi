from collections.abc import Iterable
from typing import Any

import numpy as np

SHADOWS: dict[int, Any]
ALIASES: dict[int, Any]
LENT: dict[int, set[int]]

class BaseShadow:
    _views: dict[int, Any]
    _key: int

class Alert:
    causes: set[Any]
    def govern(self, members: set[type], kinds: Iterable[type]) -> None: ...
    def begin(self, cause: Any) -> None: ...
    def end(self, cause: Any) -> None: ...

READING: Alert
WRITING: Alert

def owner_of(array: Any) -> Any: ...
def lengths(array: np.ndarray) -> bytes: ...
def shadowed(array: np.ndarray) -> Any: ...
def is_lent(array: np.ndarray) -> bool: ...
