"""Derivatives of functions of one argument, and the older way to give a primitive its rules."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import undertow as ut
from undertow import frontend
from undertow.autograd import tracer
from undertow.autograd.extend import defjvp, defvjp
from undertow.autograd.spaces import VSpace, vspace
from undertow.autograd.tracer import primitive_jvps, primitive_vjps
from undertow.recording.recorder import THREAD

__all__ = [
    "VSpace",
    "defjvp",
    "defvjp",
    "make_jvp",
    "make_vjp",
    "primitive",
    "primitive_jvps",
    "primitive_vjps",
    "vspace",
]


def rebinding(fun: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`fun`, to be given straight to a transform, with autograd's meaning of `x += y`."""

    def called(x: Any) -> Any:
        THREAD.recorder.levels[-1].follows_autograd = True
        return frontend.inside(fun)(x)

    return called


def make_vjp(fun: Callable[[Any], Any], x: Any) -> tuple[Callable[[Any], Any], Any]:
    """The pullback of `fun` at `x`, and the result."""
    result, pullback = ut.vjp(rebinding(fun), x)
    return lambda g: pullback(g)[0], result


def make_jvp(fun: Callable[[Any], Any], x: Any) -> Callable[[Any], Any]:
    """A function from a tangent of `x` to the result of `fun` and its tangent."""
    return lambda tangent: ut.jvp(rebinding(fun), (x,), (tangent,))


def primitive(function: Callable[..., Any]) -> Any:
    """`extend.primitive`, with the methods `defgrad`, `defvjp` and `defvjp_is_zero` that autograd has deprecated."""
    wrapped = tracer.primitive(function)
    makers: dict[int, Any] = {}

    def define(given: dict[int, Any]) -> None:
        warnings.warn("This way to give a rule is deprecated. Use autograd.extend.defvjp.", stacklevel=3)
        makers.update(given)
        defvjp(wrapped, *makers.values(), argnums=list(makers))

    def unstaged(rule: Callable[..., Any], argnum: int = 0) -> None:
        def maker(ans: Any, *args: Any, **kwargs: Any) -> Any:
            return lambda g: rule(g, ans, vspace(args[argnum]), vspace(g), *args, **kwargs)

        define({argnum: maker})

    def zero(argnums: Iterable[int] = (0,)) -> None:
        define(dict.fromkeys(argnums))

    vars(wrapped).update(defgrad=lambda maker, argnum=0: define({argnum: maker}), defvjp=unstaged, defvjp_is_zero=zero)
    return wrapped
