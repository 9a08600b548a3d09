"""Primitives whose value is their first operand's. They matter only to a further derivative, and go before a run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.ir import Graph, Node, Primitive, Var
from undertow.ir.rewrite import copy_node, rewrite
from undertow.primitives import elementwise as e
from undertow.primitives.sources import literal
from undertow.primitives.views import broadcasted


def _marker(name: str, *rules: Any) -> Primitive:
    def reference(*operands: Any, **params: Any) -> Any:
        return np.broadcast_arrays(*operands)[0]

    return e.elementwise(name, reference, lambda first, *_, **params: first, *rules, cost=0, as_stored=True)


_ALARMS: dict[str, Callable[[Var], Var]] = {
    "nan": e.isnan,
    "nonfinite": lambda x: ~e.isfinite(x),
    "nonzero": lambda x: e.not_equal(x, 0),
}


def _alarm_rule(tangent: Var, _: Var, part: Var, g: Var, mask: Var, on: str) -> Var:
    return e.where(mask & _ALARMS[on](tangent), literal(np.nan, tangent.dtype), 0)


# The value of the first operand, with the derivative of the second.
valued = _marker("valued", None, lambda g, *_: g)

# `(part, g, mask)`, where `part` is linear in the cotangent `g`. Forward mode sends a tangent from `part` to `g`. Under
# the mask, a tangent that is what `on` names arrives as NaN.
alarmed = _marker("alarmed", lambda g, *_, on: g, _alarm_rule)

# `even + side * odd`, averaged over the two sides of a kink. The second operand's rule is in `autodiff.kinks`.
averaged = _marker("averaged", lambda g, *_: g)

_MARKERS = valued, alarmed, averaged


def unmarked(graph: Graph) -> Graph:
    """`graph` without its markers, and without what only they read."""

    def replace(node: Node, operands: list[Var]) -> Sequence[Var]:
        if node.primitive in _MARKERS:
            return (broadcasted(operands[0], node.result.shape),)
        return copy_node(node, operands).results

    return rewrite(graph, replace) if any(node.primitive in _MARKERS for node in graph.nodes) else graph
