"""What differs between the examples of the `vmap`s under way: which values, and the draws of which generators.

In a loop, a generator from outside gives each turn new numbers, and one that the body seeds gives each the same.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from undertow.arrays.array import Array, wrap
from undertow.recording.batches import Batching, is_batched
from undertow.recording.borrowing import adopt
from undertow.recording.recorder import THREAD


def _maps() -> list[tuple[Batching, dict[int, Any]]]:
    levels = THREAD.recorder.levels if THREAD.recorder.batching else ()
    return [(level, level.seeded) for level in levels if type(level) is Batching and level.seeded is not None]


def differ_in(array: Array) -> bool:
    return is_batched(array._value)


def note_seeded(generator: Any, source: Any = None) -> None:
    """A generator has been seeded: by a number, or from the generator `source`."""
    for _, seeded in _maps():
        if source is None or id(source) in seeded:
            seeded[id(generator)] = generator
        else:
            seeded.pop(id(generator), None)


def number(generator: Any) -> Array | None:
    """The example's number among those that get different draws. None if all get the same."""
    levels = [level for level, seeded in _maps() if id(generator) not in seeded]
    if not levels:
        return None
    counts = [level.count for level in levels]
    value = adopt(np.arange(math.prod(counts), dtype=np.uint32).reshape(counts))
    for level in levels:
        value = level.split(value)
    return wrap(value)
