"""From the graph for one example to the graph for many: one rule for each kind of primitive.

A batched variable has one more axis than the example's, in front. A rule takes the node, its new operands, which of
them are batched (at least one is) and the number of examples, and gives results that are all batched. Rules also run
with symbolic lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from undertow.ir import Dim, Graph, Kind, Node, Primitive, Type, Var, located
from undertow.ir.rewrite import copy_node, inline
from undertow.primitives import reductions, views
from undertow.primitives.contraction import swapped
from undertow.primitives.library import BROADCASTING
from undertow.primitives.ordering import searchsorted
from undertow.primitives.rules import Sparse
from undertow.primitives.sources import iota
from undertow.primitives.stacks import COLUMNWISE, STACKING
from undertow.primitives.views import broadcasted, full, reshaped, transposed

Flags = Sequence[bool]


def batch(graph: Graph, batched: Flags, count: Dim) -> tuple[Graph, list[bool]]:
    """`graph` for `count` examples of the inputs that are `batched`, and which of its outputs are then batched."""
    inputs = [Var(Type((count, *x.shape), x.dtype) if flag else x.type) for x, flag in zip(graph.inputs, batched)]
    scalars = [Var(x.type) for x in graph.scalars]
    outputs = _applied(graph, inputs + scalars, count)
    return Graph.of(inputs, scalars, outputs), _flags(graph.outputs, outputs)


def _flags(examples: Sequence[Var], variables: Sequence[Var]) -> list[bool]:
    return [var.ndim > example.ndim for example, var in zip(examples, variables)]


def _applied(graph: Graph, arguments: Sequence[Var], count: Dim) -> list[Var]:
    def replace(node: Node, operands: list[Var]) -> Sequence[Var]:
        batched = _flags(node.operands, operands)
        if not any(batched):
            return copy_node(node, operands).results
        with located(node.source):
            return _RULES[node.primitive.kind](node, operands, batched, count)

    return inline(graph, arguments, replace)


def _padded(operands: Sequence[Var], batched: Flags, rank: int) -> list[Var]:
    """The operands, ready to broadcast: the examples of the batched ones have `rank` axes."""
    return [
        reshaped(x, (x.shape[0], *[1] * (rank + 1 - x.ndim), *x.shape[1:])) if flag else x
        for x, flag in zip(operands, batched)
    ]


def _spread(operands: Sequence[Var], batched: Flags, count: Dim) -> list[Var]:
    """The operands, all batched."""
    return [x if flag else broadcasted(x, (count, *x.shape)) for x, flag in zip(operands, batched)]


def _shifted(params: Mapping[str, Any], count: Dim) -> dict[str, Any]:
    shifted = dict(params)
    if "shape" in params:
        shifted["shape"] = (count, *params["shape"])
    if "axis" in params:
        shifted["axis"] = params["axis"] + (params["axis"] >= 0)
    if "axes" in params:
        shifted["axes"] = tuple(axis + (axis >= 0) for axis in params["axes"])
    return shifted


def _elementwise(node: Node, operands: list[Var], batched: Flags, count: Dim) -> Sequence[Var]:
    return node.primitive.apply(*_padded(operands, batched, node.result.ndim), **node.params)


def _stacked(node: Node, operands: list[Var], batched: Flags, count: Dim) -> Sequence[Var]:
    return node.primitive.apply(*_spread(operands, batched, count), **_shifted(node.params, count))


def _view(node: Node, operands: list[Var], batched: Flags, count: Dim) -> Sequence[Var]:
    # The starts of a window are scalar inputs or lengths, so they are never batched.
    params = _shifted(node.params, count)
    if node.primitive is views.transpose:
        params["axes"] = (0, *params["axes"])
    if node.primitive is views.broadcast:
        operands = _padded(operands, batched, node.result.ndim)
    return node.primitive.apply(*operands, **params)


def _contraction(node: Node, operands: list[Var], batched: Flags, count: Dim) -> Sequence[Var]:
    a, b = operands
    if node.result.ndim == 2:
        # A shared matrix makes one large product of many small ones.
        rows, columns = node.result.shape
        if not batched[1]:
            return [reshaped(node.primitive(reshaped(a, (count * rows, a.shape[2])), b), (count, rows, columns))]
        if not batched[0] and columns == 1:
            return [reshaped(node.primitive(reshaped(b, b.shape[:2]), swapped(a)), (count, rows, 1))]
    return node.primitive.apply(*_padded(operands, batched, node.result.ndim))


def _with_example(indices: Sequence[Var], batched: Flags, count: Dim) -> list[Var]:
    """The indices, after one more that names each example's own part of a batched array."""
    rank = max(index.ndim - flag for index, flag in zip(indices, batched))
    return [iota(shape=(count, *[1] * rank)), *_padded(indices, batched, rank)]


def _gather(node: Node, operands: list[Var], batched: Flags, count: Dim) -> Sequence[Var]:
    indices = _with_example(operands[1:], batched[1:], count)
    return node.primitive.apply(operands[0], *indices[0 if batched[0] else 1 :], **node.params)


def _scatter(node: Node, operands: list[Var], batched: Flags, count: Dim) -> Sequence[Var]:
    is_window = "axes" in node.params
    places = operands[2:] if is_window else _with_example(operands[2:], batched[2:], count)
    return node.primitive.apply(*_spread(operands[:2], batched, count), *places, **_shifted(node.params, count))


def _as_more_columns(node: Node, operands: list[Var], count: Dim) -> Sequence[Var]:
    matrix, b, *others = operands
    side_by_side = transposed(b, (*range(1, b.ndim), 0))
    x = node.primitive(matrix, reshaped(side_by_side, (*b.shape[1:-1], b.shape[-1] * count)), *others, **node.params)
    return [transposed(reshaped(x, (*node.result.shape, count)), (x.ndim, *range(x.ndim)))]


def _library(node: Node, operands: list[Var], batched: Flags, count: Dim) -> Sequence[Var]:
    primitive = node.primitive
    if primitive in COLUMNWISE and batched[1] and sum(batched) == 1:
        return _as_more_columns(node, operands, count)
    if primitive is searchsorted and not batched[0]:
        return primitive.apply(*operands, **node.params)
    if primitive in BROADCASTING:
        return primitive.apply(*_padded(operands, batched, max(x.ndim for x in node.operands)), **node.params)
    stacks = primitive in STACKING or primitive is reductions.product_of_others
    if stacks and len({x.ndim for x in node.operands}) == 1:
        return _stacked(node, operands, batched, count)
    # Lengths may only travel in the parameter named `shape`.
    lengths = {"shape": node.params["shape"]} if "shape" in node.params else {}
    others = tuple(item for item in node.params.items() if item[0] != "shape")
    loop = _looped if primitive.gradient else _looped_constant
    return loop.apply(*operands, inner=primitive, batched=tuple(batched), params=others, **lengths)


_RULES: dict[Kind, Callable[[Node, list[Var], Flags, Dim], Sequence[Var]]] = {
    Kind.ELEMENTWISE: _elementwise,
    Kind.VIEW: _view,
    Kind.JOIN: _stacked,
    Kind.REDUCTION: _stacked,
    Kind.CONTRACTION: _contraction,
    Kind.GATHER: _gather,
    Kind.SCATTER: _scatter,
    Kind.LIBRARY: _library,
}


# A loop over the examples is one node, so that the graph does not grow with their number.


def _example_type(x: Type, batched: bool = True) -> Type:
    return Type(x.shape[1:], x.dtype) if batched else x


def _looped_types(*types: Type, inner: Primitive, batched: Flags, params: Any, **lengths: Any) -> list[Type]:
    count, *others = (x.shape[0] for x, flag in zip(types, batched) if flag)
    if not all(other == count for other in others):
        raise ValueError(f"{inner.name}: the operands have different numbers of examples, {[count, *others]}.")
    results = inner.result_types(map(_example_type, types, batched), dict(params, **lengths))
    return [Type((count, *x.shape), x.dtype) for x in results]


def _loop(*arrays: Any, inner: Primitive, batched: Flags, params: Any, **lengths: Any) -> Any:
    given = (Type(x.shape, x.dtype) for x in arrays)
    types: Any = _looped_types(*given, inner=inner, batched=batched, params=params, **lengths)
    results = [np.empty(*x) for x in types]
    for example in range(len(results[0])):
        operands = (x[example] if flag else x for x, flag in zip(arrays, batched))
        found = inner.reference(*operands, **dict(params), **lengths)
        for result, part in zip(results, found if len(results) > 1 else [found]):
            result[example] = part
    return tuple(results) if len(results) > 1 else results[0]


def _looped_rule(
    position: int, g: Any, out: Any, *operands: Var, inner: Primitive, batched: Flags, params: Any, **lengths: Any
) -> Var | None:
    """The inner primitive's rule, built for one example and then batched."""
    examples: dict[Var, Var] = {}

    def example(x: Any, flag: bool = True) -> Any:
        if isinstance(x, tuple):
            return tuple(map(example, x))
        if x is None:
            return None
        examples[var := Var(_example_type(x.type, flag))] = x
        return var

    if inner.gradient is None:
        return None
    given = list(map(example, operands, batched))
    part = inner.gradient(position, example(g), example(out), *given, **dict(params), **lengths)
    if part is None:
        return None
    target = given[position]
    part = part.add_to(full(target.shape, 0, target.dtype)) if isinstance(part, Sparse) else part
    part = reductions.summed_to(part, target.shape)
    count = operands[batched.index(True)].shape[0]
    parts = _applied(Graph.of(examples, (), [part]), list(examples.values()), count)
    return _spread(parts, _flags([part], parts), count)[0]


_looped = Primitive("looped", Kind.LIBRARY, _loop, _looped_types, _looped_rule)
_looped_constant = Primitive("looped_constant", Kind.LIBRARY, _loop, _looped_types)
