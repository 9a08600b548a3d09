"""The `out=` argument, and other writes into an array that the caller gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.errors import GradientError
from undertow.numpy.fallback import map_leaves, values_in
from undertow.recording import loans, refusals
from undertow.recording.buffers import shadowed
from undertow.recording.recorder import live_levels, read


def _refusal(name: str) -> GradientError:
    """The front end gives a target a shadow first, so only code that was not rewritten gets here."""
    return refusals.would_lose(f"Storing the result of {name} in a plain ndarray")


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
    target = out if isinstance(out, Array) else shadowed(out)
    if isinstance(target, Array):
        target._store(name, result.astype(out.dtype, copy=False)._value)
    elif live_levels(result._value):
        raise _refusal(name)
    else:
        data = read(result._value)
        loans.recall(target)
        np.copyto(target, data, "unsafe")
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
    loans.recall(arguments[0])
    function(*map_leaves(lambda x: np.asarray(x) if isinstance(x, Array) else x, arguments))
