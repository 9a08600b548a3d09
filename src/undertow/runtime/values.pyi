from typing import Any

import numpy as np

from undertow.ir import DType

MAX_SIGNATURES: int

class Signature:
    nbytes: float
    shape: tuple[int, ...]
    order: tuple[int, ...]
    dtype: DType
    levels: int
    device: str
    traits: int
    inexact: bool
    kind: Signature
    def with_levels(self, levels: int) -> Signature: ...
    def miniature(self) -> np.ndarray: ...

class Value:
    signature: Signature
    run: int
    slot: int
    mirror: Any
    data: Any
    marker: Any
    def __init__(self, signature: Signature | None = ..., run: int = ..., slot: int = ..., data: Any = ...) -> None: ...

def next_token() -> int: ...
def signature_of(
    shape: tuple[Any, ...],
    dtype: DType,
    levels: int = ...,
    device: str = ...,
    order: tuple[int, ...] = ...,
    traits: int = ...,
) -> Signature: ...
def concrete(data: Any, levels: int = ..., device: str = ..., order: tuple[int, ...] = ...) -> Value: ...
def references(things: list[Any]) -> list[int]: ...
