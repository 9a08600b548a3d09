"""Derivatives of functions of one argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import undertow as ut
from undertow import frontend
from undertow.autograd.extend import defjvp, defvjp
from undertow.autograd.spaces import VSpace, vspace
from undertow.autograd.tracer import primitive, primitive_jvps, primitive_vjps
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
