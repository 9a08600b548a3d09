"""Python code of the program's that begins to run without hooks, while a call is recorded.

A function with no source does, and a special method that compiled code calls. What such code reads goes unseen.
"""

from __future__ import annotations

import gc
import random
import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import FrameType, FunctionType
from typing import Any, TypeVar

from undertow.bounded import remember
from undertow.frontend import watching
from undertow.frontend.classes import package_of
from undertow.frontend.watched_rewriting import is_watched
from undertow.ir import Source
from undertow.transforms.jit import frames, purity
from undertow.transforms.jit.exposure import Reader
from undertow.transforms.jit.purity import Role
from undertow.transforms.jit.watchers import Watcher

T = TypeVar("T")

_MAX_HARMLESS = 1 << 15
# What these call is no part of the program's computation.
_ASIDE = frozenset({"importlib", "_frozen_importlib", "linecache", "warnings", "_py_warnings"})
# A generator that a library makes with no seed gets one from here.
_ENTROPY = random.SystemRandom.getrandbits.__code__
_UNWATCHED = (
    "runs `{}` where it cannot be watched: that has no source, or compiled code calls it. Define it in a file or a "
    "cell, and call it by name"
)

_harmless: dict[int, Any] = {}


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Those up to the innermost watched one, or to the recording."""
    while frame is not None and not is_watched(frame.f_code) and frame.f_code is not watched.__code__:
        yield frame
        frame = frame.f_back


class _Sentry:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._thread, self._is_collecting = watcher, threading.get_ident(), False

    def note_collection(self, awaited: str, phase: str, _: Any) -> None:
        """The finalisers and callbacks that a collection runs belong to no call."""
        if phase == awaited and threading.get_ident() == self._thread:
            self._is_collecting = phase == "start"

    def report(self, frame: FrameType) -> None:
        code, module, watcher = frame.f_code, frame.f_globals.get("__name__"), self._watcher
        is_ours = purity.role_of(module) is not Role.PROGRAM or package_of(module) == "undertow"
        is_generated = purity.is_generated(code, frame.f_globals)
        only_stores = is_generated and code.co_name in ("__init__", "<lambda>")
        if is_watched(code) or only_stores or (is_ours and code is not _ENTROPY):
            remember(_harmless, id(code), code, _MAX_HARMLESS)
            return
        if self._is_collecting or watching.THREAD.watcher is not watcher:
            return
        if any(package_of(each.f_globals.get("__name__")) in _ASIDE for each in _callers(frame)):
            return
        if code is _ENTROPY:
            watcher.refuse(purity.DRAWING)
        elif is_generated:
            watcher.expose(frame.f_locals.values(), Reader.LIBRARY)
        elif module is not None or any(type(x) is FunctionType and x.__code__ is code for x in watcher.reads.found):
            # SciPy makes some functions from text, in no module. One of the program's would have been read.
            watcher.intrude(_UNWATCHED.format(code.co_qualname), _line(frame))


def _line(frame: FrameType) -> Source:
    """That of the call, or of the function if nothing of the program's has called it."""
    callers = list(_callers(frame))
    caller = callers[-1].f_back
    if caller is None or not is_watched(caller.f_code):
        return Source(frame.f_code.co_filename, frame.f_code.co_firstlineno)
    return Source(caller.f_code.co_filename, caller.f_lineno)


def watched(watcher: Watcher, function: Callable[[], T]) -> T:
    """Call a function of the engine's, which reaches the program through `frontend.inside`, under a watcher."""
    sentry = _Sentry(watcher)
    first, last = (partial(sentry.note_collection, phase) for phase in ("start", "stop"))
    try:
        gc.callbacks.insert(0, first)
        gc.callbacks.append(last)
        with watching.watched_by(watcher):
            return frames.reporting(function, _harmless, sentry.report)
    finally:
        for callback in filter(gc.callbacks.__contains__, (first, last)):
            gc.callbacks.remove(callback)
