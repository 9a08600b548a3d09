"""When `total += x`, for a plain ndarray, may leave an `Array` under that name."""

from __future__ import annotations

import dis
import sys
from typing import Any

import numpy as np

from undertow.tracing.batches import is_batched
from undertow.tracing.recorder import live_levels
from undertow.tracing.values import Value

_BINARY_OP = dis.opmap["BINARY_OP"]
_IN_PLACE_OPERATORS = {
    instruction.arg
    for symbol in ("+", "-", "*", "/", "//", "%", "**", "@")
    for instruction in dis.Bytecode(f"x {symbol}= y")
    if instruction.opcode == _BINARY_OP
}


def needs_array(value: Value) -> bool:
    """Whether an ndarray cannot hold `value`, because a transform is following it."""
    return bool(live_levels(value)) or is_batched(value)


def _references(outs: tuple[Any, ...]) -> int:
    return sys.getrefcount(outs[0])


class _Probe:
    """Measures how many references an ndarray has in `total += x` when only the name `total` can see it."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> int:
        return _references(keywords["out"])

    def measure(self) -> Any:
        total: Any = np.zeros(1)
        total += self
        return total


_ONE_NAME = _Probe().measure()


def can_rebind(outs: tuple[Any, ...]) -> bool:
    """Whether the caller is an in-place operator on an ndarray that nothing else can see.

    The operator then rebinds its target to whatever is returned, and no one can tell that the ndarray was not written.
    Call this straight from the ufunc protocol, with no other reference to the ndarray in a local variable.
    """
    if type(outs[0]) is not np.ndarray or _references(outs) > _ONE_NAME:
        return False
    frame = sys._getframe(3)  # above this, `ufunc_call` and `Array.__array_ufunc__`
    flags = outs[0].flags
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return opcode == _BINARY_OP and argument in _IN_PLACE_OPERATORS and flags.owndata and flags.writeable
