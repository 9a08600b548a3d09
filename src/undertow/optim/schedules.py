"""Learning rates as functions of the number of steps taken. They hold no state, so a resumed run needs none."""

from __future__ import annotations

import math
from collections.abc import Callable


def _schedule(
    name: str, fall: Callable[[float], float], peak: float, steps: int, warmup: int, final: float
) -> Callable[[int], float]:
    if not 0 <= warmup <= steps:
        raise ValueError(f"{name}: expected 0 <= warmup <= steps, got warmup={warmup} and steps={steps}.")

    def lr(step: int) -> float:
        if step < warmup:
            return peak * (step + 1) / warmup
        return final if step >= steps else final + (peak - final) * fall((step - warmup) / (steps - warmup))

    return lr


def linear(peak: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Callable[[int], float]:
    """Rise to `peak` during the first `warmup` steps, fall in a line to `final` after `steps` in all, and stay there.

    >>> list(map(linear(1.0, 6, warmup=2), range(8)))
    [0.5, 1.0, 1.0, 0.75, 0.5, 0.25, 0.0, 0.0]
    """
    return _schedule("linear", lambda done: 1 - done, peak, steps, warmup, final)


def cosine(peak: float, steps: int, *, warmup: int = 0, final: float = 0.0) -> Callable[[int], float]:
    """As `linear`, but the fall is half a period of a cosine."""
    return _schedule("cosine", lambda done: (1 + math.cos(math.pi * done)) / 2, peak, steps, warmup, final)
