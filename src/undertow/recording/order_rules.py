"""The memory order of an op's results. It is worked out on a miss in the trie, so recording pays nothing for it.

An op may have a rule. Without one, an op that is elementwise throughout follows its operands as a ufunc does, and any
other gives C order. Most rules let NumPy decide, by doing the same to miniatures of the operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, TypeAlias, TypeVar

import numpy as np

from undertow.ir import Graph, Kind, Var
from undertow.primitives.elementwise import identity, stop_gradient
from undertow.runtime import orders
from undertow.runtime.orders import C, Order, Shape
from undertow.runtime.values import Signature

F = TypeVar("F")

# `(shape of a result, *parameters, *signatures of the operands)` to strides, or ranks, for that result.
Rule: TypeAlias = Callable[..., tuple[int, ...]]

RULES: dict[Any, Rule] = {}
# The functions of the ops whose rule goes by the lengths too, and not only by which of them are above 1.
BY_LENGTHS: set[Any] = set()


def order_rule(rule: Rule) -> Callable[[F], F]:
    """Decorates the function of an op."""

    def enter(function: F) -> F:
        RULES[function] = rule
        return function

    return enter


def as_first(shape: Shape, *arguments: Any) -> Order:
    """The rule of an op that gives its first operand again, perhaps with other elements."""
    return next(x.order for x in arguments if isinstance(x, Signature))


def as_copy(shape: Shape, *arguments: Any) -> Order:
    """The rule of an op whose result NumPy makes with `empty_like` of the first operand."""
    x = next(x for x in arguments if isinstance(x, Signature))
    return of_like(x.shape, x.order, shape)


def of_like(shape: Shape, order: Order, new: Shape) -> Order:
    """The order of `empty_like(x, shape=new)`, where `x` has this shape and order."""
    if not order or len(new) != len(shape):
        return C
    if order == orders.fortran(shape):
        return orders.fortran(new)
    return orders.from_axes(new, orders.axes(shape, order))


def as_ufunc(shape: Shape, *arguments: Any) -> tuple[int, ...]:
    """The rule of an op that NumPy runs over all its operands at once."""
    # Many operands have few signatures, and NumPy iterates over at most 64.
    operands = {x for x in arguments if isinstance(x, Signature)}
    return orders.iterated(*(x.miniature() for x in operands)).strides if any(x.order for x in operands) else C


def as_reduction(shape: Shape, axis: Any, keepdims: bool, x: Signature) -> tuple[int, ...]:
    return x.miniature().sum(axis, keepdims=keepdims).strides if x.order else C


def as_stack(shape: Shape, *arguments: Any, cores: Sequence[int] = ()) -> tuple[int, ...]:
    """The rule of an op on stacks of matrices. The stack follows the operands, and each result in it is in C order.

    `cores` says how many axes each operand has apart from the stack, unless all have two.
    """
    operands = [x for x in arguments if isinstance(x, Signature)]
    stacks = [(x, core) for x, core in zip(operands, cores or repeat(2)) if len(x.shape) > core]
    if not any(x.order for x, _ in stacks):
        return C
    outer = orders.iterated(*(_stack_of(x, core) for x, core in stacks)).strides
    inner = len(shape) - len(outer)
    return (*(stride + inner for stride in outer), *range(inner, 0, -1))


def _stack_of(x: Signature, core: int) -> np.ndarray:
    return orders.miniature(x.shape[:-core], orders.from_strides(x.shape[:-core], x.order))


RULES[identity] = RULES[stop_gradient] = as_first


def by_rule(rule: Rule, shape: Shape, *arguments: Any) -> Order:
    """A rule is asked only about a result of several elements."""
    return orders.from_strides(shape, rule(shape, *arguments)) if math.prod(shape) > 1 else C


def of_results(
    function: Any, parameters: Sequence[Any], operands: Sequence[tuple[Var, Signature]], built: Var | Sequence[Var]
) -> list[Order]:
    """The order of each result that an op has built."""
    shapes: list[Any] = [var.shape for var in ([built] if isinstance(built, Var) else built)]
    signatures = [signature for _, signature in operands]
    rule = RULES.get(function)
    if rule is None:
        follows = any(x.order for x in signatures) and _is_elementwise([var for var, _ in operands], built)
        if not follows:
            return [C] * len(shapes)
        rule = as_ufunc
    return [by_rule(rule, shape, *parameters, *signatures) for shape in shapes]


def _is_elementwise(operands: list[Var], built: Var | Sequence[Var]) -> bool:
    return isinstance(built, Var) and all(
        node.primitive.kind is Kind.ELEMENTWISE or (node.primitive.kind is Kind.SOURCE and not node.result.shape)
        for node in Graph.of(operands, (), [built]).nodes
    )
