"""Making an operator on functions of one argument work on any function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from undertow.transforms.reverse import check_function, chosen_arguments, is_single

__all__ = ["get_name", "unary_to_nary"]


def get_name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def unary_to_nary(operator: Callable[..., Any]) -> Callable[..., Callable[..., Any]]:
    """From `operator(f, x, ...)` to `operator(f, argnum=0, ...)(*args, **kwargs)`.

    With a list or tuple as `argnum`, `x` is the tuple of those arguments.
    """
    name = get_name(operator)

    def general(fun: Callable[..., Any], argnum: Any = 0, *options: Any, **named_options: Any) -> Callable[..., Any]:
        check_function(name, fun)

        def applied(*arguments: Any, **keywords: Any) -> Any:
            of_chosen, chosen = chosen_arguments(name, fun, argnum, arguments, keywords)
            unary, x = (of_chosen, chosen[0]) if is_single(argnum) else (lambda x: of_chosen(*x), chosen)
            unary.__name__ = get_name(fun)
            return operator(unary, x, *options, **named_options)

        applied.__name__ = f"{name}_of_{get_name(fun)}_wrt_argnum_{argnum}"
        return applied

    general.__name__ = general.__qualname__ = name
    general.__module__, general.__doc__ = operator.__module__, operator.__doc__
    return general
