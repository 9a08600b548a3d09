from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from undertow.runtime.values import Signature, Value

Origin: TypeAlias = tuple[int, int]

class Opaque:
    pullback: Any
    origins: Sequence[Origin | None]
    results: int
    token: int
    def __init__(self, pullback: Any, results: int, token: int, origins: Sequence[Origin | None]) -> None: ...

def origin(value: Value) -> Origin: ...
def from_outside(cotangent: Value, of: Signature) -> Value: ...
def seed(result: Value, cotangent: Value) -> tuple[Origin, Value]: ...
def used_up(tape: list[Any]) -> Iterator[Any]: ...
def pull_back(
    entries: Iterable[Any], seeds: Iterable[tuple[Origin, Value]], sources: Iterable[Origin]
) -> list[Value | None]: ...
