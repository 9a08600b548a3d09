"""A solution with no derivative. The program may use its values, as it may test `sol.success`, so the error waits."""

from __future__ import annotations

import numpy as np

from undertow.arrays.array import Array, wrap
from undertow.recording import borrowing, levels, refusals
from undertow.recording.batches import every_example
from undertow.recording.callsites import described
from undertow.runtime.values import Value


class NoDerivative(Exception):
    """Why there is none, and the remedy."""


def refusing(name: str, reason: object, shape: tuple[int, ...]) -> Array:
    """Zeros that raise if any transform takes a derivative through them. To be multiplied by 0 is no harm."""
    message = f"{name}, {described()}, has no derivative: {reason}"
    # Forward mode calls a pullback on zeros, to transpose it.
    is_forward = any(level.transposed for level in levels.active())

    def refuse(cotangents: list[Value | None]) -> list[Value | None]:
        if is_forward or any(g and every_example(g).any() for g in cotangents):
            raise refusals.noted(message)
        return [None] * len(operands)

    # What the solution depends on may not all be known, so each level gets an operand.
    operands = [level.track([borrowing.adopt(np.zeros(()))])[0] for level in levels.active()]
    return wrap(levels.attach(operands, [borrowing.adopt(np.zeros(shape))], refuse)[0])
