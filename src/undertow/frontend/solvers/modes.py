"""Where a graph is not smooth.

Each operation with a jump or a kink has a *mode*, a whole number that tells which of its smooth parts applies, and a
*surface*, a smooth number that passes through 0 when the mode changes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from undertow.ir import Node, Primitive, Var
from undertow.primitives import elementwise as e
from undertow.primitives import ordering, reductions
from undertow.primitives.indexing import gather
from undertow.primitives.sources import INDEX, literal
from undertow.primitives.views import broadcasted, full, joined, narrowed, reshaped


class Break(NamedTuple):
    mode: Var
    surface: Var


def _of_sign(x: Var) -> Break:
    return Break(x > 0, x)


def _of_rounding(rounded: Var, x: Var) -> Break:
    return Break(rounded, x - e.rint(x * 2) * 0.5)


def _of_search(node: Node, knots: Var, x: Var) -> Break | None:
    if knots.ndim != 1 or not knots.shape[0]:
        return None
    last = literal(knots.shape[0] - 1, INDEX)
    after, before = (x - gather(knots, e.maximum(e.minimum(node.result - back, last), 0)) for back in (0, 1))
    return Break(node.result, e.where(e.absolute(after) < e.absolute(before), after, before))


def _of_order(node: Node, x: Var) -> Break | None:
    axis, length = x.ndim - 1, x.shape[-1]
    if length in (0, 1):
        return None
    ordered = ordering.sort(x)
    gaps = narrowed(ordered, axis, 1, length - 1) - narrowed(ordered, axis, 0, length - 1)
    return Break(narrowed(ordering.argsort(x, kind="stable"), axis, 0, length - 1), gaps)


Rule = Callable[..., Break | None]

# These make no jump, so a first derivative passes them unharmed.
KINKS: dict[Primitive, Rule] = {
    **dict.fromkeys((e.absolute, e.fabs), lambda _, x: _of_sign(x)),
    **dict.fromkeys((e.maximum, e.minimum, e.fmax, e.fmin), lambda _, x, y: _of_sign(x - y)),
}
_JUMPS: dict[Primitive, Rule] = {
    **dict.fromkeys((e.less, e.less_equal, e.greater, e.greater_equal), lambda node, x, y: Break(node.result, x - y)),
    **dict.fromkeys((e.sign, e.signbit), lambda node, x: Break(node.result, x)),
    **dict.fromkeys((e.floor, e.ceil, e.trunc, e.rint), lambda node, x: _of_rounding(node.result, x)),
    **dict.fromkeys((e.floor_divide, e.remainder), lambda _, x, y: _of_rounding(e.floor_divide(x, y), x / y)),
    e.fmod: lambda _, x, y: _of_rounding(e.trunc(x / y), x / y),
    e.convert: lambda node, x: _of_rounding(node.result, x) if node.result.dtype.kind in "iu" else None,
    e.copysign: lambda _, x, y: Break(e.signbit(y), y),
    e.arctan2: lambda _, y, x: Break(e.signbit(y), y),
    ordering.searchsorted: _of_search,
    # An extreme has only a kink, but `argmax` is made from it.
    **dict.fromkeys((ordering.sort, ordering.argsort), _of_order),
    **dict.fromkeys(
        (reductions.reduce_max, reductions.reduce_min),
        lambda node, x: Break(e.equal(x, node.result), x - node.result),
    ),
}


def may_break(node: Node) -> bool:
    """Whether `break_of` could find anything. This builds no nodes."""
    is_smooth = node.primitive is e.convert and node.result.dtype.kind not in "iu"
    is_listed = node.primitive in KINKS or node.primitive in _JUMPS
    return is_listed and not is_smooth and all(x.dtype.kind == "f" for x in node.operands)


def break_of(node: Node) -> Break | None:
    """The node's modes as integers and its surfaces in double precision, each in a vector."""
    rule = KINKS.get(node.primitive) or _JUMPS.get(node.primitive)
    found = rule(node, *node.operands) if rule and may_break(node) else None
    return found and _flat(found)


def plateau_of(node: Node) -> Break | None:
    """As `break_of`, for a test of one special value, which a function may keep for a while. It is never crossed."""
    is_test = node.primitive in (e.equal, e.not_equal, e.isnan, e.isinf, e.isfinite, e.convert)
    if not is_test or node.result.dtype.kind != "b" or node.operands[0].dtype.kind != "f":
        return None
    return _flat(Break(node.result, full(node.result.shape, 1, np.dtype(float))))


def _flat(found: Break) -> Break:
    shape = found.surface.shape
    mode, surface = e.cast(broadcasted(found.mode, shape), INDEX), e.cast(found.surface, np.dtype(float))
    return Break(*(reshaped(x, (math.prod(shape),)) for x in (mode, surface)))


def together(breaks: list[Break]) -> Break:
    """There is always a last mode, which never changes, so that no vector is empty."""
    modes, surfaces = zip(*breaks, Break(full((1,), 0, INDEX), full((1,), 1, np.dtype(float))))
    return Break(joined(modes, 0), joined(surfaces, 0))
