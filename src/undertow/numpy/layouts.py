"""NumPy's memory order for the result of a function that is composed from others, whose steps may give another."""

from __future__ import annotations

from typing import Any

from undertow.arrays.array import Array, in_order
from undertow.recording import order_rules
from undertow.recording.order_rules import Rule, as_copy
from undertow.runtime import orders


def by_rule(rule: Rule, result: Any, *arguments: Any) -> Any:
    """`result` in the order that a rule of `order_rules` gives it, for these parameters and operands."""
    if result.ndim < 2:
        return result
    given = [x._value.signature if isinstance(x, Array) else x for x in arguments]
    return in_order(result, order_rules.by_rule(rule, result.shape, *given))


def like(x: Array, result: Array) -> Any:
    """`result` as if it had been written into `np.empty_like(x, shape=result.shape)`."""
    return by_rule(as_copy, result, x)


def like_fortran(x: Array, result: Any) -> Any:
    """`result` in Fortran order if `x` is, and otherwise in C order."""
    is_fortran = x._value.signature.order and x.flags.fnc
    return in_order(result, orders.fortran(result.shape) if is_fortran else orders.C)
