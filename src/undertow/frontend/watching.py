"""Watching a call: while a thread has a watcher, its twins also tell that of all that they read, store and call.

Such twins are made by `watched_rewriting`, and are never cached where an ordinary call would find them.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from undertow.frontend import shortcuts


class Watcher(Protocol):
    """Besides these, it has a method for each event in `watched_rewriting`.

    Attributes:
        ignores: The types of the values that it need not see, where they are only read.
    """

    ignores: set[type]

    def follows(self, function: Any) -> bool:
        """Whether a Python function is to be watched. Any other is treated as it would be with no watcher."""

    def enter(self, function: Any, outer_names: tuple[str, ...]) -> None:
        """A watched function is about to run. It declares these names `global` or `nonlocal`."""


class _PerThread(threading.local):
    watcher: Watcher | None = None


THREAD = _PerThread()


def _install(watcher: Watcher | None) -> None:
    THREAD.watcher = watcher
    (shortcuts.WATCHED_THREADS.discard if watcher is None else shortcuts.WATCHED_THREADS.add)(threading.get_ident())


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    before = THREAD.watcher
    try:
        _install(watcher)
        yield
    finally:
        _install(before)


def unwatched(make: Callable[[], Callable[..., Any]], /, *arguments: Any, **keywords: Any) -> Any:
    """Call what `make` gives, with no watcher. The program cannot see the frames of the front end, such as this one."""
    with watched_by(None):
        return make()(*arguments, **keywords)


def follows(function: Any) -> bool:
    return THREAD.watcher is not None and THREAD.watcher.follows(function)
