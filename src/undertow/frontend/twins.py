"""The twin of a Python function: its rewritten code, with its globals, defaults and cells."""

from __future__ import annotations

import ast
import dis
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from undertow.arrays.dispatch import TABLE
from undertow.bounded import remember
from undertow.frontend import contents, escapes, rewriting, shortcuts, unhooked, watched_rewriting, watching
from undertow.frontend.classes import python_method
from undertow.frontend.sources import source_of
from undertow.recording.buffers import WRITING

MAX_CODES = 8192
# Such methods of a dataclass have no source, and give text or a truth value.
_DISCRETE = ("__repr__", "__eq__", "__lt__", "__le__", "__gt__", "__ge__")
_IDENTITY = ("__builtins__", "__name__", "__file__", "__spec__", "__package__")


class Rewritten(NamedTuple):
    """
    Attributes:
        original: It is kept so that its id stays its own.
        code: The rewritten code, or why there is none.
        outer_names: The variables that it declares `global` or `nonlocal`.
    """

    original: CodeType
    code: CodeType | str
    outer_names: tuple[str, ...] = ()


_CODES: dict[int, Rewritten] = {}
_WATCHED_CODES: dict[int, Rewritten] = {}


def _rewrite(code: CodeType, namespace: dict[str, Any], rewritten: Callable[..., CodeType]) -> Rewritten:
    source = source_of(code, namespace)
    if isinstance(source, str):
        return Rewritten(code, source)
    try:
        new = rewritten(source, namespace)
    except (RecursionError, SyntaxError):
        return Rewritten(code, "it is nested too deeply")
    declarations = (node for node in ast.walk(source.definition) if isinstance(node, ast.Global | ast.Nonlocal))
    return Rewritten(code, new, tuple(name for node in declarations for name in node.names))


def twin(function: Any) -> Callable[..., Any]:
    original, namespace = function.__code__, function.__globals__
    watcher = watching.THREAD.watcher if watching.follows(function) else None
    codes, rewritten = (_WATCHED_CODES, watched_rewriting.rewritten) if watcher else (_CODES, rewriting.rewritten)
    _, code, outer_names = codes.get(id(original)) or remember(
        codes, id(original), _rewrite(original, namespace, rewritten), MAX_CODES
    )
    if isinstance(code, str):
        return _unread(function, code)
    if watcher:
        watcher.enter(function, outer_names)
    for name in outer_names:
        if name in code.co_freevars:
            escapes.note_place(function.__closure__[code.co_freevars.index(name)], "cell_contents")
        else:
            escapes.note_place(namespace, name)
    return shortcuts.copy(function, code, namespace)


def is_simple(function: Any) -> bool:
    """Whether the twin that a function has just been given is no more than a copy with other code."""
    known = _CODES.get(id(function.__code__))
    return known is not None and not isinstance(known.code, str) and not known.outer_names


class _HookedGlobals(dict[str, Any]):
    """A module's variables, with twins in place of its Python functions."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__({name: namespace[name] for name in _IDENTITY if name in namespace})
        self._namespace = namespace

    def __missing__(self, name: str) -> Any:
        found = self._namespace[name]
        is_object = not isinstance(found, type) and python_method(type(found), "__call__")
        return TABLE.callee(found) if type(found) is FunctionType or is_object else found


def _with_hooked_globals(function: FunctionType) -> FunctionType:
    return shortcuts.copy(function, function.__code__, _HookedGlobals(function.__globals__))


@lru_cache(maxsize=MAX_CODES)
def _only_forwards(code: CodeType, is_wrapper: bool) -> bool:
    """Whether a function is of the kind that decorators generate from text, to keep a signature.

    Such a function takes no branch on what it gets back, so the one that it calls may make shadows.
    """
    opcodes = {step.opcode for step in dis.get_instructions(code)}
    is_straight = is_wrapper or opcodes.isdisjoint([*dis.hasjrel, *dis.hasjabs])
    # It runs with a stand-in for its globals, which a store or an inner function would keep.
    keeps_globals = not opcodes.isdisjoint(dis.opmap[name] for name in ("STORE_GLOBAL", "MAKE_FUNCTION"))
    reads_globals = not opcodes.isdisjoint(dis.opmap[name] for name in ("LOAD_GLOBAL", "LOAD_NAME"))
    return is_straight and reads_globals and not keeps_globals and "globals" not in code.co_names


def _unread(function: FunctionType, reason: str) -> Callable[..., Any]:
    """A function that runs as it was written, and so reaches Undertow by NumPy's dispatch alone."""
    explanation = f"Undertow could not read {function.__qualname__}, because {reason}. Define it in a file or a cell."

    is_forwarding = _only_forwards(function.__code__, "__wrapped__" in vars(function))
    runnable = _with_hooked_globals(function) if is_forwarding else function

    def run(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if WRITING.causes:
            arguments, keywords = contents.resolved((arguments, keywords))
            if function.__name__ in _DISCRETE:
                return unhooked.discretely(function, *arguments, **keywords)
            unhooked.protect(function.__qualname__, [function, *arguments, *keywords.values()])
        return runnable(*arguments, **keywords)

    return lambda *arguments, **keywords: unhooked.call(explanation, partial(run, arguments, keywords))
