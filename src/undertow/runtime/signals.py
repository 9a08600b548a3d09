"""Putting off Python's signal handlers, for short work that could neither begin again nor carry on."""

from __future__ import annotations

# The `signal` module's own functions convert to and from enumerations, which takes many times as long.
import _signal  # type: ignore[import-not-found]
import threading
from collections.abc import Callable, Sized
from typing import Any, TypeVar

T = TypeVar("T")

_NUMBERS = sorted(_signal.valid_signals())


def undisturbed(function: Callable[[Sized], T]) -> T:
    """Call a function, and then the handlers of the signals that came meanwhile. It is given those, to end early."""
    caught: dict[int, Any] = {}
    if threading.current_thread() is not threading.main_thread():
        return function(caught)
    handlers = {n: handler for n, handler in zip(_NUMBERS, map(_signal.getsignal, _NUMBERS)) if callable(handler)}
    restorations = map(_signal.signal, handlers, handlers.values())
    try:
        for number in handlers:
            _signal.signal(number, caught.setdefault)
        return function(caught)
    finally:
        list(restorations)  # with no Python between them, where a handler could raise
        for number, frame in caught.items():
            handlers[number](number, frame)
