"""Checking derivatives against central differences, along directions drawn from NumPy's global generator."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from undertow.autograd.core import make_jvp, make_vjp
from undertow.autograd.spaces import vspace
from undertow.autograd.wrap_util import get_name, unary_to_nary

__all__ = ["check_equivalent", "check_grads", "check_jvp", "check_vjp", "combo_check", "scalar_close"]

_TOLERANCE = 1e-6
_STEP = 5e-7


def scalar_close(a: Any, b: Any) -> bool:
    return bool(abs(a - b) < _TOLERANCE * max(1, abs(a + b)))


def _difference(f: Callable[[Any], Any], x: Any, direction: Any) -> Any:
    inputs = vspace(x)
    above, below = (f(inputs.add(x, inputs.scalar_mul(direction, step))) for step in (_STEP, -_STEP))
    outputs = vspace(above)
    return outputs.scalar_mul(outputs.add(above, outputs.scalar_mul(below, -1.0)), 0.5 / _STEP)


def _require(holds: bool, failure: Callable[[], str]) -> None:
    if not holds:
        raise AssertionError(failure())


def check_equivalent(x: Any, y: Any) -> None:
    """Raise AssertionError unless two nests have one structure, shapes and dtypes, and nearly the same values."""
    space = vspace(x)
    _require(space == vspace(y), lambda: f"Expected values of one space, got {space} and {vspace(y)}.")
    weights = space.randn()
    close = scalar_close(space.inner_prod(x, weights), space.inner_prod(y, weights))
    _require(close, lambda: f"Expected nearly equal values, got {x} and {y}.")


def check_vjp(f: Callable[[Any], Any], x: Any) -> None:
    pullback, y = make_vjp(f, x)
    inputs, outputs = vspace(x), vspace(y)
    direction, weights = inputs.randn(), outputs.randn()
    gradient = inputs.covector(pullback(outputs.covector(weights)))
    _require(vspace(gradient) == inputs, lambda: f"Expected a gradient in {inputs}, got one in {vspace(gradient)}.")
    found, expected = inputs.inner_prod(direction, gradient), outputs.inner_prod(weights, _difference(f, x, direction))
    _require(
        scalar_close(found, expected),
        lambda: f"The VJP of {get_name(f)} at {x} gives {found}, but central differences give {expected}.",
    )


def check_jvp(f: Callable[[Any], Any], x: Any) -> None:
    direction = vspace(x).randn()
    check_equivalent(make_jvp(f, x)(direction)[1], _difference(f, x, direction))


@unary_to_nary
def check_grads(f: Callable[[Any], Any], x: Any, modes: Sequence[str] | None = None, order: int = 2) -> None:
    """Raise AssertionError unless all derivatives up to `order`, in every mix of `modes` ("fwd", "rev"), are right."""
    modes = ("fwd", "rev") if modes is None else modes
    if not set(modes) <= {"fwd", "rev"}:
        raise ValueError(f"check_grads: expected modes among 'fwd' and 'rev', got {modes}.")

    def jvp(x: Any, tangent: Any) -> Any:
        return make_jvp(f, x)(tangent)[1]

    def vjp(x: Any, cotangent: Any) -> Any:
        return make_vjp(f, x)[0](cotangent)

    for mode, check, derivative in ("fwd", check_jvp, jvp), ("rev", check_vjp, vjp):
        if mode in modes:
            check(f, x)
            if order > 1:
                derivative.__name__ += f"_{get_name(f)}"
                check_grads(derivative, (0, 1), modes, order - 1)(x, vspace(x if mode == "fwd" else f(x)).randn())


def combo_check(fun: Callable[..., Any], *options: Any, **named_options: Any) -> Callable[..., None]:
    """As `check_grads`, but each argument is given as a list of choices, and every combination is checked."""
    check = check_grads(fun, *options, **named_options)

    def check_all(*arguments: Any, **keywords: Any) -> None:
        for chosen in itertools.product(*arguments, *keywords.values()):
            check(*chosen[: len(arguments)], **dict(zip(keywords, chosen[len(arguments) :])))

    return check_all
