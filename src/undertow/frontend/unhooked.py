"""Precautions before Python code runs without hooks: a function with no source, an older generator, another thread, or
a special method that compiled code calls.

Such code would read the mark in a buffer that has a shadow, and its writes to an array on loan would go unseen.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

import numpy as np

from undertow.arrays import shadows
from undertow.frontend import contents, reach
from undertow.frontend.kinds import ARRAY_TYPES
from undertow.recording import loans, refusals
from undertow.recording.buffers import SHADOWS, WRITING

_WITHOUT_PYTHON = ARRAY_TYPES | {np.ndarray}


def protect(name: str, things: Iterable[Any], code: CodeType | None = None, namespace: Any = None) -> None:
    """End the loans that some code can reach from `things`, and refuse if it can reach a shadow."""
    if not WRITING.causes:
        return
    found = reach.of_unread(things, code, {} if namespace is None else namespace)
    if found is None:
        loans.recall_all()
    for array in found or ():
        loans.recall(array)
        if contents.bare(array) is not array:
            raise refusals.would_lose(f"Letting {name} see an ndarray that holds differentiated values")


def call(explanation: str, function: Callable[[], Any]) -> Any:
    """Call code that has no hooks. Nothing is put on loan meanwhile, and its refusals end with the explanation."""
    state = refusals.THREAD
    outer = state.unread
    try:
        state.unread = explanation
        return function()
    finally:
        state.unread = outer


def discretely(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Make a call that only compares, counts or prints, during which every buffer shows its values."""
    if not SHADOWS or all(type(x) in _WITHOUT_PYTHON and contents.current(x) is x for x in contents.leaves(arguments)):
        return function(*arguments, **keywords)
    with shadows.showing():
        return function(*arguments, **keywords)
