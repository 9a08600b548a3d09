"""Calls that take values where no hook can follow: into text that is run, other threads and other processes."""

from __future__ import annotations

import ast
import pickle
import queue
import threading
from collections import ChainMap
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, MethodType
from typing import Any

from undertow.frontend import contents, reach, unhooked
from undertow.frontend.building import is_rewritten
from undertow.frontend.calls import RECOGNISERS, replaces, replaces_method
from undertow.frontend.classes import package_of
from undertow.frontend.rewriting import rewritten_text
from undertow.frontend.rules.introspection import caller
from undertow.recording import loans, refusals
from undertow.recording.buffers import SHADOWS

_HANDING_OVER = ("start", "submit", "map", "imap", "imap_unordered", "starmap", "apply", "apply_async", "map_async")


@lru_cache(maxsize=256)
def _compiled(text: str, mode: str) -> CodeType | None:
    try:
        return rewritten_text(ast.parse(text.lstrip(" \t") if mode == "eval" else text, "<string>", mode), mode)
    except (SyntaxError, ValueError, RecursionError):
        return None  # Python says what is wrong with it


def _running(function: Callable[..., Any]) -> None:
    @replaces(function)
    def run(source: Any, /, globals: Any = None, locals: Any = None, **keywords: Any) -> Any:
        if globals is None:
            frame = caller(0)
            globals, locals = frame.f_globals, frame.f_locals if locals is None else locals
        if type(source) is str:
            source = _compiled(source, function.__name__) or source
        if type(source) is not CodeType or is_rewritten(source):
            return function(source, globals, locals, **keywords)
        unhooked.protect(function.__name__, (), source, ChainMap(locals or {}, globals))
        explanation = f"Undertow could not read the code that {function.__name__} was given. Pass its text."
        return unhooked.call(explanation, partial(function, source, globals, locals, **keywords))


_running(eval)
_running(exec)


def _check_unshadowed(action: str, things: Any) -> None:
    if SHADOWS and any(contents.bare(array) is not array for array in reach.of_everything(things)):
        raise refusals.would_lose(action)


def _pickling(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    _check_unshadowed("Pickling", [*arguments[:1], keywords.get("obj")])
    return function(*arguments, **keywords)


for _function in pickle.dump, pickle.dumps:
    replaces(_function)(partial(_pickling, _function))
replaces_method(pickle.Pickler, "dump")(_pickling)


@replaces_method((queue.SimpleQueue, type(threading.Lock())), "put", "put_nowait", "release")
def signalling(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Another thread may have been waiting for this, to write to an array."""
    loans.recall_all()
    return method(*arguments, **keywords)


def _handing_over(method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    owner = method.__self__
    task = [getattr(owner, name, None) for name in ("_target", "_args", "_kwargs", "run")]
    loans.recall_all()
    unhooked.protect("another thread or process", [*task, *arguments, *keywords.values()])
    return method(*arguments, **keywords)


def _of_concurrency(method: Any) -> Callable[..., Any] | None:
    if type(method) is not MethodType:
        return None
    package = package_of(getattr(method.__func__, "__module__", None))
    if package in ("threading", "concurrent", "multiprocessing") and method.__name__ in _HANDING_OVER:
        return partial(_handing_over, method)
    return partial(signalling, method) if package == "threading" else None


RECOGNISERS.append(_of_concurrency)
