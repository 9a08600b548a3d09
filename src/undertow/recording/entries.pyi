from collections.abc import Sequence
from typing import Any

from undertow.runtime.programs import Block
from undertow.runtime.values import Signature, Value

class BaseRule:
    def __init__(
        self,
        tracked: Sequence[int],
        offsets: Sequence[int],
        saved: Sequence[int],
        seedable: Sequence[int],
        max_plans: int,
    ) -> None: ...

class BasePlan:
    block: Block
    def __init__(
        self, block: Block, picks: Sequence[int], reaches: Sequence[int], signatures: tuple[Signature, ...]
    ) -> None: ...

class Entry:
    rule: BaseRule
    token: int
    saved: Any
    sizes: tuple[int, ...] | None
    scalars: list[Any]
    origins: list[tuple[int, int]]
    def saving(self, values: list[Value] | None) -> Entry: ...

class Taping:
    bit: int
    repeatable: set[int] | None
    start: int
    tape: list[Any]
    has_branched: bool
    follows_autograd: bool
    allowance: float

def newly_kept(values: Sequence[Value], bit: int) -> float: ...
