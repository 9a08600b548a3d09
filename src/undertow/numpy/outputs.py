"""The `out=` argument, and the in-place operators of a plain ndarray."""

from __future__ import annotations

import dis
import sys
from typing import Any

import numpy as np

from undertow.errors import GradientError
from undertow.numpy.fallback import map_leaves, values_in
from undertow.tracing.array import Array
from undertow.tracing.batches import is_batched
from undertow.tracing.recorder import live_levels, read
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


def _refusal(name: str) -> GradientError:
    return GradientError(
        f"{name}: storing the result in a plain ndarray would lose its gradient. Write `y = y + x` for `y += x`, "
        "or make the target with np.zeros_like(x), like=x or `import undertow.numpy as np`."
    )


def deliver(name: str, result: Any, out: Any, casting: Any = "unsafe") -> Any:
    """`result`, or `out` with `result` stored in it."""
    if out is None:
        return result
    if type(out) is tuple:
        (out,) = out
    if not isinstance(out, (Array, np.ndarray)):
        raise TypeError(f"{name}: expected an array as out=, got {type(out).__name__}.")
    if result.shape != out.shape:
        raise ValueError(f"{name}: expected out= to have the result's shape {result.shape}, got {out.shape}.")
    check_cast(name, result.dtype, out.dtype, casting)
    if isinstance(out, Array):
        out._store(name, result.astype(out.dtype, copy=False)._value)
    elif live_levels(result._value):
        raise _refusal(name)
    else:
        np.copyto(out, read(result._value), "unsafe")
    return out


def check_cast(name: str, source: Any, target: Any, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(
            f"{name}: cannot cast from {source} to {target} with casting rule {casting!r}. "
            "Assign the result to a name instead, or convert the target with astype."
        )


def write_plainly(name: str, function: Any, *arguments: Any) -> None:
    """Call a NumPy function that writes into its first argument, which is a plain ndarray."""
    if any(map(live_levels, values_in(arguments))):
        raise _refusal(name)
    function(*map_leaves(lambda x: np.asarray(x) if isinstance(x, Array) else x, arguments))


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
    frame = sys._getframe(3)  # above this, `ufunc_call` and `Array.__array_ufunc__`
    flags = outs[0].flags
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return opcode == _BINARY_OP and argument in _IN_PLACE_OPERATORS and flags.owndata and flags.writeable
