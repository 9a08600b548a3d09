from typing import Any

from undertow.runtime.values import Value

def epoch() -> int: ...
def forget_launches() -> None: ...

class Launchable: ...

class BaseLaunch:
    plan: Any

class Run:
    sizes: tuple[int, ...] | None
    inputs: list[Value]
    scalars: list[Any]
    results: list[Value]
    launch: Any
    progress: Any
    block: Any
    def __init__(
        self,
        block: Launchable,
        inputs: list[Value],
        scalars: list[Any],
        results: list[Value],
        launch: Any = ...,
        progress: Any = ...,
    ) -> None: ...
