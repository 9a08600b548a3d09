from typing import Any

MAX_FORMULAS: int

def use_allocator(handler: Any, malloc: int, free: int) -> None: ...

class Plan:
    description: Any
    def __init__(self, description: Any) -> None: ...

class Progress: ...
