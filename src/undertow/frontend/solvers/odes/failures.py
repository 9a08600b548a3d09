"""A solution with no derivative. The program may use its values, as it may test `sol.success`, so the error waits."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.tracing import borrowing, levels, refusals
from undertow.tracing.array import Array, wrap
from undertow.tracing.callsites import described


class NoDerivative(Exception):
    """Why there is none, and the remedy."""


def refusing(name: str, reason: object, shape: tuple[int, ...]) -> Array:
    """Zeros that raise if any transform takes a derivative through them."""
    message = f"{name}, {described()}, has no derivative: {reason}"

    def refuse(cotangents: Any) -> Any:
        raise refusals.noted(message)

    # What the solution depends on may not all be known, so each level gets an operand.
    operands = [level.track([borrowing.adopt(np.zeros(()))])[0] for level in levels.active()]
    return wrap(levels.attach(operands, [borrowing.adopt(np.zeros(shape))], refuse)[0])
