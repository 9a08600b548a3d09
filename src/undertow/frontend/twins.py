"""The twin of a Python function: its rewritten code, with its globals, defaults and cells."""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from undertow.bounded import remember
from undertow.frontend import contents, escapes, reach
from undertow.frontend.rewriting import rewritten
from undertow.frontend.sources import source_of
from undertow.tracing import loans, refusals
from undertow.tracing.buffers import WRITING, shadowed

MAX_CODES = 8192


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


def _rewrite(code: CodeType, namespace: dict[str, Any]) -> Rewritten:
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
    _, code, outer_names = _CODES.get(id(original)) or remember(
        _CODES, id(original), _rewrite(original, namespace), MAX_CODES
    )
    if isinstance(code, str):
        return _unread(function, code)
    for name in outer_names:
        if name in code.co_freevars:
            escapes.note_place(function.__closure__[code.co_freevars.index(name)], "cell_contents")
        else:
            escapes.note_place(namespace, name)
    new = FunctionType(code, namespace, function.__name__, function.__defaults__, function.__closure__)
    new.__kwdefaults__, new.__qualname__ = function.__kwdefaults__, function.__qualname__
    return new


def _unread(function: FunctionType, reason: str) -> Callable[..., Any]:
    """A function that runs as it was written, and so reaches Undertow by NumPy's dispatch alone."""
    explanation = f"Undertow could not read {function.__qualname__}, because {reason}. Define it in a file or a cell."

    def unread(*arguments: Any, **keywords: Any) -> Any:
        state = refusals.THREAD
        outer = state.unread
        try:
            state.unread = explanation
            if WRITING.causes:
                arguments, keywords = contents.resolved((arguments, keywords))
                _protect(function, [*arguments, *keywords.values()])
            return function(*arguments, **keywords)
        finally:
            state.unread = outer

    return unread


def _protect(function: FunctionType, arguments: list[Any]) -> None:
    found = reach.of_unread(function, arguments)
    if found is None:
        loans.recall_all()
    for array in found or ():
        loans.recall(array)
        if shadowed(array) is not array:
            raise refusals.would_lose(
                f"Letting {function.__qualname__} see an ndarray that holds differentiated values"
            )
