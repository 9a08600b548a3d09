"""`override_gradient`: another rule for a primitive, within a scope.

The rule is never expanded into a graph, so there is nothing to go stale. Each use of the primitive becomes a call of
a `custom_vjp`, and the operations around it are recorded, cached and fused as ever.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from undertow import frontend
from undertow.arrays.array import apply, wrap
from undertow.ir import PRIMITIVES, Graph, Kind, Node, Primitive, Var
from undertow.primitives.elementwise import UFUNC_PRIMITIVES
from undertow.primitives.names import primitive_named
from undertow.primitives.reductions import summed_to
from undertow.primitives.views import broadcasted
from undertow.recording.intercepting import Interceptor, Operation, intercepting
from undertow.recording.operations import whole_graph
from undertow.recording.recorder import live_levels, record
from undertow.runtime.values import Value
from undertow.transforms.custom import custom_vjp
from undertow.transforms.reverse import check_function

_COMPUTING = (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.CONTRACTION, Kind.LIBRARY)


@lru_cache(maxsize=256)
def _pieces(graph: Graph, primitive: Primitive) -> tuple[list[tuple[Graph, Node]], Graph]:
    """Each node of the primitive with the graph of its operands, and the graph of the outputs.

    Each of these graphs takes the inputs, then the results of the earlier nodes.
    """
    known, pieces = list(graph.inputs), []
    for node in graph.nodes:
        if node.primitive is primitive:
            pieces.append((Graph.of(known, graph.scalars, node.operands), node))
            known += node.results
    return pieces, Graph.of(known, graph.scalars, graph.outputs)


def _again(node: Node, *operands: Var) -> tuple[Var, ...]:
    return node.primitive.apply(*operands, **node.params)


def _fitted(shape: tuple[int, ...], cotangent: Var) -> Var:
    return summed_to(broadcasted(cotangent, np.broadcast_shapes(shape, cotangent.shape)), shape)  # type: ignore[arg-type]


class _Override(Interceptor):
    def __init__(self, primitive: Primitive, rule: Callable[..., Any]) -> None:
        self.key = primitive.name
        self._rule = rule

    def wants(self, operation: Operation) -> bool:
        has_node = any(node.primitive.name == self.key for node in operation.graph.nodes)
        return has_node and any(live_levels(x) for x in operation.operands if type(x) is Value)

    def record(self, operation: Operation) -> Sequence[Value]:
        values = [x for x in operation.operands if type(x) is Value]
        numbers = [x for x in operation.operands if type(x) is not Value]
        pieces, last = _pieces(operation.graph, PRIMITIVES[str(self.key)])
        for before, node in pieces:
            results = self._ruled(node)(*map(wrap, record((whole_graph, before), *values, *numbers)))
            values += [result._value for result in results]
        return record((whole_graph, last), *values, *numbers)

    def _ruled(self, node: Node) -> custom_vjp:
        def forward(*operands: Any) -> tuple[Any, Any]:
            results = ruled(*operands)  # so that an outer transform uses the rule too
            return results, (results, operands)

        def backward(residuals: Any, cotangents: Any) -> tuple[Any, ...]:
            results, operands = residuals
            given = (cotangents, results) if len(results) > 1 else (cotangents[0], results[0])
            parts = frontend.inside(self._rule)(*given, *operands, **node.params)
            parts = parts if isinstance(parts, tuple) else (parts,)
            if len(parts) != len(operands):
                raise TypeError(
                    f"override_gradient: expected the rule of {self.key} to return a tuple of {len(operands)} "
                    f"cotangents, one or None for each operand, got {len(parts)}."
                )
            return tuple(None if g is None else apply((_fitted, x.shape), g) for g, x in zip(parts, operands))

        ruled = custom_vjp(lambda *operands: tuple(map(wrap, record((_again, node), *(x._value for x in operands)))))
        ruled.defvjp(forward, backward)
        return ruled


def _primitive(given: Any) -> Primitive:
    if isinstance(given, np.ufunc) and given in UFUNC_PRIMITIVES:
        return UFUNC_PRIMITIVES[given]
    if not isinstance(given, str | np.ufunc):
        raise TypeError(
            f"override_gradient: expected a ufunc, such as np.tanh, or a primitive's name, got {given!r}. To give a "
            "whole function another rule, use ut.custom_vjp."
        )
    primitive = primitive_named(given if isinstance(given, str) else given.__name__)
    if primitive.kind not in _COMPUTING:
        raise ValueError(
            f"override_gradient: {primitive.name} only moves elements, so its rule is fixed. Use ut.custom_vjp."
        )
    return primitive


@contextmanager
def override_gradient(primitive: np.ufunc | str, rule: Callable[..., Any]) -> Iterator[None]:
    """Differentiate a primitive by `rule` wherever this thread applies it inside the `with` block.

    Args:
        primitive: A ufunc, or a name as `undertow.inspect.gradient_rule` prints it.
        rule: Takes the result's cotangent, the result, the operands and the primitive's parameters as keywords.
            Returns the operand's cotangent, or a tuple with one or None for each. Broadcasting is undone for it.

    >>> with override_gradient(np.floor, lambda g, y, x: g):
    ...     ut.grad(lambda x: 3 * np.floor(x))(1.5)
    np.float64(3.0)
    """
    check_function("override_gradient", rule)
    with intercepting(_Override(_primitive(primitive), rule)):
        yield
