"""Giving a primitive its rules."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

from undertow.autograd.spaces import VSpace, vspace
from undertow.autograd.tracer import Box, notrace_primitive, primitive, primitive_jvps, primitive_vjps
from undertow.autograd.wrap_util import get_name

__all__ = [
    "Box",
    "VSpace",
    "def_linear",
    "defjvp",
    "defjvp_argnum",
    "defjvp_argnums",
    "defvjp",
    "defvjp_argnum",
    "defvjp_argnums",
    "notrace_primitive",
    "primitive",
    "vspace",
]

Rule = Callable[..., Any]


def _by_argnum(definer: str, fun: Any, rules: Iterable[Any], argnums: Iterable[int] | None) -> Callable[[int], Any]:
    table = dict(zip(itertools.count() if argnums is None else argnums, rules))
    for rule in table.values():
        if not (rule is None or callable(rule) or (definer == "defjvp" and rule == "same")):
            raise TypeError(f"{definer}: expected a function or None as a rule of {get_name(fun)}, got {rule!r}.")

    def rule_for(argnum: int) -> Any:
        if argnum not in table:
            raise NotImplementedError(
                f"The primitive {get_name(fun)} has no rule for argument {argnum}. Give it one with {definer}."
            )
        return table[argnum]

    return rule_for


def defvjp_argnums(fun: Any, maker: Rule) -> None:
    """`maker(argnums, ans, args, kwargs)` gives a function from the cotangent of `ans` to those of the arguments."""
    primitive_vjps[fun] = maker


def defvjp_argnum(fun: Any, maker: Rule) -> None:
    """`maker(argnum, ans, args, kwargs)` gives a function from the cotangent of `ans` to that of one argument."""

    def together(argnums: Iterable[int], *call: Any) -> Rule:
        pullbacks = [maker(argnum, *call) for argnum in argnums]
        return lambda g: [pullback(g) for pullback in pullbacks]

    defvjp_argnums(fun, together)


def defvjp(fun: Any, *makers: Rule | None, argnums: Iterable[int] | None = None) -> None:
    """For each argument, or each of `argnums`: `maker(ans, *args, **kwargs)` gives its pullback. None means zero."""
    rule_for = _by_argnum("defvjp", fun, makers, argnums)

    def maker(argnum: int, ans: Any, args: Any, kwargs: Any) -> Rule:
        rule = rule_for(argnum)
        return (lambda g: None) if rule is None else rule(ans, *args, **kwargs)

    defvjp_argnum(fun, maker)


def defjvp_argnums(fun: Any, rule: Rule) -> None:
    """`rule(argnums, tangents, ans, args, kwargs)` gives the tangent of `ans`."""
    primitive_jvps[fun] = rule


def defjvp_argnum(fun: Any, rule: Rule) -> None:
    """`rule(argnum, tangent, ans, args, kwargs)` gives one argument's share of the tangent of `ans`."""

    def together(argnums: Iterable[int], tangents: Any, ans: Any, *call: Any) -> Any:
        shares = [rule(argnum, tangent, ans, *call) for argnum, tangent in zip(argnums, tangents)]
        shares = [share for share in shares if share is not None]
        return reduce(vspace(ans).add, shares) if shares else None

    defjvp_argnums(fun, together)


def _substituted(fun: Any, argnum: int, tangent: Any, args: Any, kwargs: Any) -> Any:
    return fun(*args[:argnum], tangent, *args[argnum + 1 :], **kwargs)


def defjvp(fun: Any, *rules: Rule | str | None, argnums: Iterable[int] | None = None) -> None:
    """For each argument: `rule(tangent, ans, *args, **kwargs)`, None for zero, or "same" if `fun` is linear in it."""
    rule_for = _by_argnum("defjvp", fun, rules, argnums)

    def share(argnum: int, tangent: Any, ans: Any, args: Any, kwargs: Any) -> Any:
        rule = rule_for(argnum)
        if rule == "same":
            return _substituted(fun, argnum, tangent, args, kwargs)
        return None if rule is None else rule(tangent, ans, *args, **kwargs)

    defjvp_argnum(fun, share)


def def_linear(fun: Any) -> None:
    """Give the forward rule of a function that is linear in each argument."""
    defjvp_argnum(fun, lambda argnum, tangent, ans, args, kwargs: _substituted(fun, argnum, tangent, args, kwargs))
