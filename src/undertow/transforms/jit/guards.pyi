from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from undertow.runtime.values import Signature

class Read(IntEnum):
    GIVEN = 0
    CONSTANT = 1
    ENTRY = 2
    INDEX = 3
    CLASS_ENTRY = 4
    APPLIED = 5

class Test(IntEnum):
    IS = 0
    EQUALS = 1
    WAS_FOUND = 2
    IS_NEW = 3

MISSING: Any

class Step:
    def __init__(
        self,
        read: Read,
        owner: int,
        key: Any,
        test: Test,
        kind: type | None,
        describe: Callable[[Any], Any] | None,
        expected: Any,
    ) -> None: ...

class Contents:
    def __init__(self, array: np.ndarray) -> None: ...
    def __call__(self, array: np.ndarray) -> bool: ...

def fetched(read: Read, owner: Any, key: Any) -> Any: ...
def followed(steps: list[Step], given: Any, earlier: Sequence[Any] = ...) -> list[Any] | None: ...
def attributes(owner: Any) -> dict[str, Any]: ...
def items(container: Any) -> tuple[Any, ...]: ...
def values(mapping: Any) -> tuple[Any, ...]: ...
def size(kind: type) -> int: ...
def text(container: Any) -> bytes | None: ...
def bits(number: Any) -> Any: ...
def array_type(array: Any) -> Signature: ...
def view_type(view: Any) -> list[Any]: ...
def ndarray_type(array: np.ndarray) -> tuple[Any, ...]: ...
