from collections.abc import Callable
from typing import Any

class BaseSite:
    operations: int
    elements: int
    due: int
    least: int
    is_refused: bool
    may_leave: bool
    def operations_a_turn(self) -> float: ...
    def begin_again(self) -> None: ...

class Combined:
    function: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    length: int
    def __init__(
        self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], length: int = -1
    ) -> None: ...

class Turns:
    source: Any
    position: int
    limit: int
    misses: int
    def expected_operations(self) -> float: ...
    def patience(self) -> int: ...
    def put_off(self) -> None: ...
    def give_up(self) -> None: ...
    def finish(
        self, results: dict[str, Any], count: int, is_paused: bool, has_broken: bool, has_returned: bool, returned: Any
    ) -> None: ...

def begin(
    site: BaseSite, iterated: Callable[[Any], Any] | None = ..., source: Any = ..., is_comprehension: bool = ...
) -> Turns: ...
