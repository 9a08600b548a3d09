"""Running sums and products along the last axis, which has at least two elements."""

from typing import Any

import numpy as np

from undertow.ir import Kind, Primitive, Type, Var
from undertow.primitives.elementwise import scale
from undertow.primitives.rules import each
from undertow.primitives.stacks import stacking
from undertow.primitives.views import full, joined, narrowed


def _same_type(first: Type, *others: Type, **params: Any) -> Type:
    if any(other != first for other in others):
        raise ValueError(f"Expected operands of one type, got {[first, *others]}.")
    return first


def _previous(x: Var, first: int) -> Var:
    """`x` moved one place along, with `first` in the place that opens."""
    axis = x.ndim - 1
    return joined([full((*x.shape[:-1], 1), first, x.dtype), narrowed(x, axis, 0, x.shape[-1] - 1)], axis)


def _cumsum(x: Any, reverse: bool) -> Any:
    order = slice(None, None, -1 if reverse else 1)
    return np.cumsum(x[..., order], -1, x.dtype)[..., order]


cumsum: Primitive = stacking(
    Primitive(
        "cumsum", Kind.LIBRARY, _cumsum, _same_type, each(lambda g, _, x, reverse: cumsum(g, reverse=not reverse))
    )
)


def _recurrence(links: Any, terms: Any, reverse: bool) -> Any:
    # Each round doubles the distance over which terms have been carried.
    links, totals = (links[..., :0:-1], terms[..., ::-1].copy()) if reverse else (links[..., 1:], terms.copy())
    reach = 1
    while reach < totals.shape[-1]:
        totals[..., reach:] += scale.reference(links, totals[..., :-reach])
        links = scale.reference(links[..., reach:], links[..., :-reach])
        reach *= 2
    return totals[..., ::-1] if reverse else totals


def _links_rule(g: Var, out: Var, links: Var, terms: Var, reverse: bool) -> Var:
    carried = recurrence(links, g, reverse=not reverse)
    return scale(_previous(carried, 0), out) if reverse else scale(carried, _previous(out, 0))


# out[i] = terms[i] + links[i] * out[i - 1], or in reverse, out[i - 1] = terms[i - 1] + links[i] * out[i].
recurrence: Primitive = stacking(
    Primitive(
        "recurrence",
        Kind.LIBRARY,
        _recurrence,
        _same_type,
        each(_links_rule, lambda g, _, links, terms, reverse: recurrence(links, g, reverse=not reverse)),
    )
)

# The rule divides by nothing, so it is exact at zeros, to any order.
cumprod = stacking(
    Primitive(
        "cumprod",
        Kind.LIBRARY,
        lambda x: np.cumprod(x, -1, x.dtype),
        _same_type,
        each(lambda g, out, x: scale(recurrence(x, g, reverse=True), _previous(out, 1))),
    )
)
