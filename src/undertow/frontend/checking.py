"""Floating-point errors that the program has asked to hear of, by `np.errstate` or by a filter for warnings.

Kernels raise none. So while a thread has asked, NumPy also makes each of its operations on the plain values, which
raises or warns just as it would without a transform.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.arrays.numbers import is_not_finite
from undertow.frontend import contents
from undertow.frontend.kinds import CHECKING
from undertow.recording.batches import for_each_example
from undertow.recording.transcripts import happens, is_unknown

_QUIET_MODES = frozenset({"ignore", "warn"})


def is_asked_for() -> bool:
    modes = set(np.geterr().values())
    if not modes <= _QUIET_MODES:
        return True
    for action, message, category, module, line in warnings.filters if "warn" in modes else ():
        if issubclass(RuntimeWarning, category):
            if action in ("error", "always", "all"):
                return True
            if not (message or module or line):
                break
    return False


def is_on() -> bool:
    return threading.get_ident() in CHECKING.causes


def refresh() -> None:
    if is_asked_for():
        CHECKING.begin(threading.get_ident())
    else:
        stop()


def stop() -> None:
    if CHECKING.causes:
        CHECKING.end(threading.get_ident())


def _copied(leaf: Any) -> Any:
    return leaf.copy("K") if isinstance(leaf, Array | np.ndarray) else leaf


def checked(
    original: Callable[..., Any], rule: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """The rule's result, unless `original` raises on the plain values."""
    given = arguments, keywords
    if not is_on() or any(callable(x) and not isinstance(x, type) for x in contents.leaves(given)):
        return rule(*arguments, **keywords)
    before = contents.mapped(_copied, given)  # either call may write to an argument
    values = [leaf._value for leaf in contents.leaves(before) if isinstance(leaf, Array)]

    def rehearse(*data: np.ndarray) -> list[Any]:
        parts = iter(data)
        positional, named = contents.mapped(
            lambda leaf: contents.in_numpy(leaf, next(parts)) if isinstance(leaf, Array) else leaf, before
        )
        original(*positional, **named)
        return []

    is_known = not any(map(is_unknown, values))
    if is_known:
        for_each_example(rehearse, values)
    with np.errstate(all="ignore"):
        result = rule(*arguments, **keywords)
    # Reading would stop `jit` from replaying, and is slow under `vmap`, so there only a sign of trouble is followed up.
    if not is_known and any(happens(x._value, is_not_finite) for x in contents.arrays_in(result)):
        for_each_example(rehearse, values)
    return result
