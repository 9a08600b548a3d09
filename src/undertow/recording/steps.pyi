from collections.abc import Sequence
from typing import Any

from undertow.recording.immediates import Immediate
from undertow.runtime.programs import Block
from undertow.runtime.values import Signature

MAX_FORMULAS: int

class Ending:
    block: Block
    inputs: list[Signature]
    rules: dict[int, Any]
    derived: dict[Any, Any]
    runs: int
    def __init__(self, block: Block, inputs: list[Signature]) -> None: ...

class Step:
    parent: Any
    edges: dict[Any, Any]
    cuts: dict[Any, Any]
    ending: Ending | None
    signatures: tuple[Signature, ...]
    gives_tuple: bool
    is_last: bool
    is_single: bool
    is_forgotten: bool
    immediate: Immediate | None
    largest: int
    elements: int
    entries: int
    single_until: int
    def __init__(self, parent: Step | None = ...) -> None: ...
    def keep(self, edges: dict[Any, Any], cuts: dict[Any, Any]) -> None: ...

class Recipe:
    elements: int
    ending: Ending | None
    def __init__(
        self,
        ending: Ending | None,
        tests: Sequence[Any],
        results: Sequence[Any],
        sizes: Sequence[Any],
        gives_tuple: bool,
        immediate: Immediate | None,
    ) -> None: ...
