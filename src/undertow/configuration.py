"""`config`: the settings, changed for a while."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from undertow import settings
from undertow.arrays import devices
from undertow.holding import Held
from undertow.primitives.names import primitive_named
from undertow.recording import borrowing, recorder, trie
from undertow.runtime import launches, queue


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        try:
            primitive_named(name)
        except ValueError as error:
            warnings.warn(f"interpret (UNDERTOW_INTERPRET): {error}", stacklevel=4)


_check_names(settings.current.interpret)


def _switch_to(new: settings.Settings) -> None:
    # What was recorded under the old settings runs under them.
    with Held(queue.LOCK):
        try:
            recorder.flush()
        finally:
            if new.interpret != settings.current.interpret:
                trie.forget()  # with the backward programs that hang from it
            settings.current = new
            launches.forget()
            borrowing.forget()


@contextmanager
def config(
    *,
    compile: str | None = None,
    interpret: str | Iterable[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    device: str | None = None,
    loops: str | None = None,
    memory: str | float | None = None,
) -> Iterator[None]:
    """Change settings, for the whole process, until the `with` block ends. Each has an environment variable too.

    Args:
        compile: "background", "now" or "off" (`UNDERTOW_COMPILE`).
        interpret: The names of primitives to run through NumPy, with their rules (`UNDERTOW_INTERPRET`).
        cache_dir: Where machine code is kept (`UNDERTOW_CACHE_DIR`).
        threads: How many threads kernels may use (`UNDERTOW_THREADS`).
        device: Where new arrays are made, "cpu" or "cuda" (`UNDERTOW_DEVICE`).
        loops: "on", or "off" to record every loop (`UNDERTOW_LOOPS`).
        memory: What the saved values of a gradient may take, such as "500MB" (`UNDERTOW_MEMORY`).
    """
    before = settings.current
    changes = {"compile": compile, "interpret": interpret, "cache_dir": cache_dir, "threads": threads, "device": device}
    after = settings.changed(before, changes | {"loops": loops, "memory": memory})
    devices.check_device(device)
    _check_names(after.interpret - before.interpret)
    try:
        _switch_to(after)
        yield
    finally:
        try:
            _switch_to(before)
        finally:
            if settings.current is not before:  # it was interrupted on its way to the lock
                _switch_to(before)
