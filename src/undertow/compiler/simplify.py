"""Local algebra, and common subexpressions. No rewrite changes a value, except by reordering a sum."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from undertow.ir import Graph, Node, Primitive, Var, located
from undertow.ir.graph import params_key
from undertow.ir.rewrite import copy_node, rewrite
from undertow.ir.sizes import estimate
from undertow.primitives import elementwise as e
from undertow.primitives import views
from undertow.primitives.contraction import matmul, sparing_matmul, swapped
from undertow.primitives.reductions import reduce_sum
from undertow.primitives.sources import constant

_TINY_PRODUCT = 256  # multiplications


def _constant_in(x: Var) -> Any:
    """The one number that fills `x`, or None."""
    while x.node is not None and x.node.primitive in (views.broadcast, views.reshape):
        x = x.node.operands[0]
    node = x.made_by(constant)
    return node and node.params["value"]


def _unchanged(node: Node, x: Var) -> Var:
    return x


def _unguarded_scale(node: Node, x: Var, y: Var) -> Var | None:
    for factor, other in (_constant_in(x), y), (_constant_in(y), x):
        if factor == 1:
            return views.broadcasted(other, node.result.shape)
        if factor is not None and factor != 0 and np.isfinite(factor):
            return x * y
    return None


def _one_reshape(node: Node, x: Var) -> Var | None:
    inner = x.made_by(views.reshape)
    return views.reshaped(inner.operands[0], node.result.shape) if inner else None


def _product_as_sum(node: Node, a: Var, b: Var) -> Var | None:
    """A skinny or tiny product is bound by memory or by overhead, so it is better off in a nest, where it fuses."""
    lengths = a.shape[-2], a.shape[-1], b.shape[-1]
    multiplications = estimate(lengths[0] * lengths[1] * lengths[2])
    if a.dtype.char not in "fd" or (1 not in lengths and multiplications > _TINY_PRODUCT):
        return None
    times = e.multiply if node.primitive is matmul else e.scale
    terms = times(views.reshaped(a, (*a.shape, 1)), views.reshaped(b, (*b.shape[:-2], 1, *b.shape[-2:])))
    total = terms if lengths[1] == 1 else reduce_sum(terms, axes=(terms.ndim - 2,))
    return views.reshaped(total, node.result.shape)


def _turned_product(node: Node, x: Var) -> Var | None:
    """`(a @ b).T` as `b.T @ a.T`, which writes the gradient of the `w` in `x @ w.T` where it belongs."""
    made = x.made_by(matmul) or x.made_by(sparing_matmul)
    if made is None or x.ndim != 2 or tuple(node.params["axes"]) != (1, 0):
        return None
    a, b = made.operands
    return made.primitive(swapped(b), swapped(a))


# A rule takes a node and its new operands, and gives the replacement or None.
_RULES: dict[Primitive, Callable[..., Var | None]] = {
    e.identity: _unchanged,
    e.stop_gradient: _unchanged,
    e.scale: _unguarded_scale,
    e.fade: _unguarded_scale,
    views.reshape: _one_reshape,
    matmul: _product_as_sum,
    sparing_matmul: _product_as_sum,
}
# These redo the work of the node behind their operand, so they pay only if nothing else needs that operand.
_RULES_FOR_SOLE_READERS = _RULES | {views.transpose: _turned_product}


def _by_rules(graph: Graph, untouched: Collection[str]) -> Graph:
    uses = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.operands)])

    def replace(node: Node, operands: list[Var]) -> Sequence[Var]:
        rules = _RULES_FOR_SOLE_READERS if all(uses[x] == 1 for x in node.operands) else _RULES
        rule = None if node.primitive.name in untouched else rules.get(node.primitive)
        if rule is not None:
            with located(node.source):
                simpler = rule(node, *operands)
            if simpler is not None:
                return (simpler,)
        return copy_node(node, operands).results

    return rewrite(graph, replace)


def _without_repeats(graph: Graph) -> Graph:
    seen: dict[tuple[Any, ...], Sequence[Var]] = {}

    def replace(node: Node, operands: list[Var]) -> Sequence[Var]:
        key = node.primitive, params_key(node.params), *operands
        if key not in seen:
            seen[key] = copy_node(node, operands).results
        return seen[key]

    return rewrite(graph, replace)


def simplify(graph: Graph, untouched: Collection[str] = ()) -> Graph:
    """An equivalent graph. The primitives named in `untouched` are left as they are."""
    return _without_repeats(_by_rules(graph, untouched))
