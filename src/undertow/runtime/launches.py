"""How a block runs, given which of its results are wanted."""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount
from typing import Any

from undertow.backends.interpreter import Interpreter
from undertow.bounded import remember
from undertow.counters import COUNTERS
from undertow.runtime.programs import Block

MAX_LAUNCHES = 8192
UNWANTED = next(map(getrefcount, [object()]))


class Launch:
    def __init__(self, block: Block, slots: tuple[int, ...]) -> None:
        self.slots = slots
        graph = block.program.graph
        graph = block.concrete(graph.with_outputs(graph.outputs[slot] for slot in slots))
        self.operations = len(graph.nodes)
        self.interpreter = Interpreter(graph)

    def interpret(self, arrays: list[Any], scalars: Sequence[Any]) -> list[Any]:
        COUNTERS.interpreted_ops += self.operations
        return self.interpreter(arrays, scalars)


NOTHING = object()
LAUNCHES: dict[tuple[Any, ...], Any] = {}


def choose(key: tuple[Any, ...]) -> Any:
    block, *counts = key
    slots = tuple(slot for slot, count in enumerate(counts) if count > UNWANTED)
    return remember(LAUNCHES, key, Launch(block, slots) if slots else NOTHING, MAX_LAUNCHES)
