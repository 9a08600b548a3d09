"""The `out=` argument, and the in-place operators of a plain ndarray."""

from __future__ import annotations

import dis
import sys
from typing import Any

import numpy as np

from undertow.errors import GradientError
from undertow.tracing.array import Array, cell, value_of
from undertow.tracing.callsites import user_frame
from undertow.tracing.recorder import live_levels, read

_BINARY_OP = dis.opmap["BINARY_OP"]
_IN_PLACE_OPERATORS = {
    instruction.arg
    for symbol in ("+", "-", "*", "/", "//", "%", "**", "@")
    for instruction in dis.Bytecode(f"x {symbol}= y")
    if instruction.opcode == _BINARY_OP
}


def deliver(name: str, result: Array, out: Any) -> Any:
    """`result`, or `out` with `result` stored in it."""
    if out is None:
        return result
    if isinstance(out, Array):
        out._store(name, value_of(result if result.shape == out.shape else np.broadcast_to(result, out.shape)))
        return out
    if live_levels(result._value):
        raise GradientError(
            f"{name}: storing the result in a plain ndarray would lose its gradient. Write `y = y + x` for `y += x`, "
            "or make the target with np.zeros_like(x), like=x or `import undertow.numpy as np`."
        )
    np.copyto(out, read(result._value))
    return out


def references(outs: tuple[Any, ...]) -> int:
    return sys.getrefcount(outs[0])


class _Probe:
    """Measures how many references an ndarray has in `total += x` when only the name `total` can see it."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> int:
        return references(keywords["out"])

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
    if type(outs[0]) is not np.ndarray or references(outs) > _ONE_NAME:
        return False
    frame = user_frame()
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return opcode == _BINARY_OP and argument in _IN_PLACE_OPERATORS and outs[0].flags.owndata


def rebound(name: str, result: Array, out: np.ndarray) -> Array:
    """What takes the place of `out`: an `Array` of its shape and dtype that holds `result`."""
    target = cell(np.zeros_like(result, out.dtype, shape=out.shape)._value)  # type: ignore[attr-defined]
    target._store(name, result._value)
    return target
