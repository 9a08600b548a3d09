"""The memory behind ndarrays, and which of it is being watched."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

# By the id of a buffer's owner, what gives the `Array` for an ndarray on that buffer. See `shadows`.
SHADOWS: dict[int, Callable[[np.ndarray], Any]] = {}
# By the id of an `Array`, what passes a write on to the ndarray that it was made from. See `aliases`.
ALIASES: dict[int, Callable[..., None]] = {}

_LOCK = threading.RLock()


def owner_of(array: np.ndarray | memoryview) -> Any:
    """The object that holds the memory. It is the same for all views of that memory."""
    thing: Any = array
    while (base := thing.obj if type(thing) is memoryview else getattr(thing, "base", None)) is not None:
        if base is thing:  # as for the arrays that Cython allocates
            break
        if type(base) is np.nditer:
            base = next((x for x in base.operands if np.may_share_memory(x, thing)), base)
        thing = base
    return thing


def shadowed(array: np.ndarray) -> Any:
    """The `Array` that an ndarray stands for, or the ndarray itself if its buffer has no shadow."""
    base = array.base
    owner = array if base is None else base if type(base) is np.ndarray and base.base is None else owner_of(array)
    shadow = SHADOWS.get(id(owner))
    return array if shadow is None else shadow(array)


class Alert:
    """A state, of any thread, in which some types need more care than usual.

    Rewritten code skips its hooks for the types in certain sets. While an alert is on, its types are missing from them.
    """

    def __init__(self) -> None:
        self.causes: set[Hashable] = set()
        self._governed: list[tuple[set[type], tuple[type, ...]]] = []

    def govern(self, members: set[type], kinds: Iterable[type]) -> None:
        with _LOCK:
            self._governed.append((members, tuple(kinds)))
            self._apply()

    def begin(self, cause: Hashable) -> None:
        with _LOCK:
            self.causes.add(cause)
            if len(self.causes) == 1:
                self._apply()

    def end(self, cause: Hashable) -> None:
        with _LOCK:
            self.causes.discard(cause)
            if not self.causes:
                self._apply()

    def _apply(self) -> None:
        for members, kinds in self._governed:
            (members.difference_update if self.causes else members.update)(kinds)


# Some buffer has a shadow, so reading an ndarray needs care. Some buffer has one or is on loan, so writing does.
READING, WRITING = Alert(), Alert()
