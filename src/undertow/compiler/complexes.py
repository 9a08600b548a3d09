"""Complex arithmetic in terms of real, so that it fuses and a back end needs to know nothing of it.

A complex array has two real forms. *Packed* is its own memory, with a last axis of two; whatever only moves elements
works on that. *Split* is a real part and an imaginary part, for arithmetic. A node with neither form stays complex.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from undertow.ir import Graph, Kind, Node, Primitive, Type, Var, located
from undertow.ir.rewrite import copy_node, rewrite
from undertow.primitives import elementwise as e
from undertow.primitives import views
from undertow.primitives.contraction import matmul, sparing_matmul
from undertow.primitives.sources import constant

Split: TypeAlias = tuple[Var, Var]


def packed_type(type: Type) -> Type:
    """How a value lies in memory."""
    return Type((*type.shape, 2), np.finfo(type.dtype).dtype) if type.dtype.char in "FD" else type


# These two change the type and not the memory.
as_reals = Primitive("as_reals", Kind.VIEW, lambda z: np.stack([z.real, z.imag], -1), packed_type, cost=0)
as_complex = Primitive(
    "as_complex",
    Kind.VIEW,
    lambda x: np.ascontiguousarray(x).view(np.result_type(x.dtype, 1j))[..., 0],
    lambda x: Type(x.shape[:-1], np.result_type(x.dtype, 1j)),
    cost=0,
)


def _product(x: Split, y: Split, times: Callable[[Var, Var], Var] = operator.mul) -> Split:
    return times(x[0], y[0]) - times(x[1], y[1]), times(x[0], y[1]) + times(x[1], y[0])


def _is_nonzero(x: Split) -> Var:
    return e.not_equal(x[0], 0) | e.not_equal(x[1], 0)


def _is_infinite(x: Split) -> Var:
    return e.isinf(x[0]) | e.isinf(x[1])


def _product_where(counts: Var, x: Split, y: Split) -> Split:
    real, imaginary = _product(x, y)
    return e.where(counts, real, 0), e.where(counts, imaginary, 0)


def _with_zero(x: Var) -> Split:
    return x, views.full(x.shape, 0, x.dtype)


def _convert(x: Any, dtype: Any) -> Any:
    if dtype.kind == "b":
        return _is_nonzero(x)
    real = np.finfo(dtype).dtype
    return _with_zero(e.cast(x, real)) if isinstance(x, Var) else (e.cast(x[0], real), e.cast(x[1], real))


# Each takes the complex operands split, and gives a split or a real result.
ON_SPLIT: dict[Primitive, Callable[..., Any]] = {
    constant: lambda value: (constant(value=value.real), constant(value=value.imag)),
    e.convert: _convert,
    e.make_complex: lambda real, imaginary: (real, imaginary),
    e.real: lambda x: x[0],
    e.imag: lambda x: x[1],
    e.conjugate: lambda x: (x[0], -x[1]),
    e.positive: lambda x: x,
    e.negative: lambda x: (-x[0], -x[1]),
    e.add: lambda x, y: (x[0] + y[0], x[1] + y[1]),
    e.subtract: lambda x, y: (x[0] - y[0], x[1] - y[1]),
    e.multiply: _product,
    e.square: lambda x: _product(x, x),
    e.scale: lambda x, y: _product_where(_is_nonzero(x) & _is_nonzero(y), x, y),
    e.fade: lambda x, y: _product_where(_is_nonzero(x) & (_is_nonzero(y) | _is_infinite(x)), x, y),
    e.where: lambda chosen, x, y: (e.where(chosen, x[0], y[0]), e.where(chosen, x[1], y[1])),
    e.equal: lambda x, y: e.equal(x[0], y[0]) & e.equal(x[1], y[1]),
    e.not_equal: lambda x, y: e.not_equal(x[0], y[0]) | e.not_equal(x[1], y[1]),
    e.isnan: lambda x: e.isnan(x[0]) | e.isnan(x[1]),
    e.isinf: _is_infinite,
    e.isfinite: lambda x: e.isfinite(x[0]) & e.isfinite(x[1]),
    matmul: lambda x, y: _product(x, y, matmul),
    sparing_matmul: lambda x, y: _product(x, y, sparing_matmul),
}


def _is_complex(var: Var) -> bool:
    return var.dtype.char in "FD"


def _only_moves_or_adds(node: Node) -> bool:
    kinds = Kind.VIEW, Kind.JOIN, Kind.GATHER, Kind.SCATTER, Kind.REDUCTION
    return node.primitive.kind in kinds and node.primitive.combine in (None, e.add) and _is_complex(node.result)


class _Forms:
    """The real forms of the new graph's complex variables. Those that nothing reads drop out of the graph."""

    def __init__(self, untouched: Collection[str]) -> None:
        self.untouched = untouched
        self.splits: dict[Var, Split] = {}

    def packed(self, z: Var) -> Var:
        made = z.made_by(as_complex)
        return made.operands[0] if made else as_reals(z)

    def split(self, z: Var) -> Split:
        if z in self.splits:
            return self.splits[z]
        real, imaginary = (views.reshaped(views.narrowed(self.packed(z), z.ndim, at, 1), z.shape) for at in (0, 1))
        return real, imaginary

    def joined(self, parts: Sequence[Var], like: Var) -> Var:
        real, imaginary = (views.broadcasted(part, like.shape) for part in parts)
        z = as_complex(views.joined([views.reshaped(part, (*like.shape, 1)) for part in (real, imaginary)], like.ndim))
        self.splits[z] = real, imaginary
        return z

    def replace(self, node: Node, operands: list[Var]) -> Sequence[Var]:
        variables, primitive = node.operands + node.results, node.primitive
        is_plain = all(var.dtype.char not in "egG" for var in variables) and primitive.name not in self.untouched
        if not (is_plain and any(map(_is_complex, variables))):
            return copy_node(node, operands).results
        with located(node.source):
            if primitive in (e.identity, e.stop_gradient):
                return operands
            if primitive in ON_SPLIT:
                made = ON_SPLIT[primitive](*(self.split(x) if _is_complex(x) else x for x in operands), **node.params)
                return (made if isinstance(made, Var) else self.joined(made, node.result),)
            if not _only_moves_or_adds(node):
                return copy_node(node, operands).results
            if primitive.kind in (Kind.VIEW, Kind.REDUCTION) and operands[0] in self.splits:
                parts = [primitive(part, *operands[1:], **node.params) for part in self.splits[operands[0]]]
                return (self.joined(parts, node.result),)
            return (as_complex(self.on_packed(node, operands)),)

    def on_packed(self, node: Node, operands: list[Var]) -> Var:
        params = dict(node.params)
        if "shape" in params:
            params["shape"] = (*params["shape"], 2)
        if node.primitive is views.transpose:
            params["axes"] = (*params["axes"], node.result.ndim)
        operands = [self.packed(x) if _is_complex(x) else x for x in operands]
        return Node(node.primitive, tuple(operands), params, [packed_type(node.result.type)], node.source).result


def in_reals(graph: Graph, untouched: Collection[str] = ()) -> Graph:
    return rewrite(graph, _Forms(untouched).replace) if any(map(_is_complex, graph.variables())) else graph
