"""From a graph to steps.

Each variable becomes a `Virtual`, so chains of elementwise operations and views fuse by construction. `storing`
decides which of them reach memory.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from undertow.compiler.complexes import as_complex, as_reals
from undertow.compiler.loops import (
    Access,
    Buffer,
    Expr,
    HostCall,
    Product,
    Schedule,
    Store,
    dense_strides,
    load,
    restrider,
    scalar_name,
)
from undertow.compiler.storing import Values, buffer_for, elements_in, filling
from undertow.compiler.virtual import Virtual, combined, is_constant, windowed
from undertow.ir import Dim, Graph, Kind, Node, Shape, Var
from undertow.ir.sizes import estimate, product, symbol
from undertow.primitives import sources, views
from undertow.primitives.contraction import sparing_matmul
from undertow.primitives.elementwise import add

_MIN_PIECED_ELEMENTS = 2048  # below this, a copy costs less than the code for the pieces


def lower(graph: Graph, is_native: Callable[[Node], bool], interpreted: Collection[str]) -> Schedule:
    """The steps for `graph`. The nodes that are not native, or are named as `interpreted`, become host calls."""
    return _Lowering(graph, is_native, interpreted).schedule()


def _is_empty(var: Var) -> bool:
    return 0 in var.shape


def _applied(node: Node, *arguments: Expr) -> Expr:
    return Expr(node.primitive, node.result.dtype, arguments, node.source)


def _added(total: Expr, part: Expr) -> Expr:
    is_zero = isinstance(total.what, np.generic) and total.what == 0
    return part if is_zero else Expr(add, total.dtype, (total, part))


class _Lowering:
    def __init__(self, graph: Graph, is_native: Callable[[Node], bool], interpreted: Collection[str]) -> None:
        self.graph = graph
        self.interpreted = interpreted
        self.is_native: Callable[[Node], bool] = lambda node: node.primitive.name not in interpreted and is_native(node)
        self.values = Values(graph)
        # Matrix products whose one use is a sum. They wait for it, in case they can accumulate.
        self.deferred: set[Node] = set()

    def schedule(self) -> Schedule:
        for node in self.graph.nodes:
            if self.can_accumulate(node):
                self.deferred.add(node)
            else:
                self.lower(node)
        return Schedule(self.values.inputs, self.values.scalars, self.values.outputs(), self.values.steps)

    def lower(self, node: Node) -> None:
        self.values.source = node.source
        if all(map(_is_empty, node.results)):
            made = [filling(buffer_for(var.type), var) for var in node.results]
        elif node.primitive in (as_reals, as_complex):
            made = [self.values.live[node.operands[0]]]
        elif not self.is_native(node) or (any(map(_is_empty, node.operands)) and node.primitive.kind is not Kind.JOIN):
            made = self.host_call(node)
        else:
            made = [_BY_KIND[node.primitive.kind](self, node)]
        self.values.define(node, made)

    # One method for each kind

    def source(self, node: Node) -> Virtual:
        shape, dtype = node.result.type
        if node.primitive is sources.constant:
            return Virtual.whole((), Expr(node.params["value"], dtype))
        offset = product(node.params["shape"]) if node.primitive is sources.size else 0
        return Virtual.whole(shape, Expr(Access(None, offset, dense_strides(shape)), dtype))

    def elementwise(self, node: Node) -> Virtual:
        shape = node.result.shape
        for total, term in (node.operands, node.operands[::-1]) if node.primitive is add else ():
            if term.node in self.deferred:
                return self.accumulate(total, term.node, node)
        return combined([self.values.broadcast(x, shape) for x in node.operands], partial(_applied, node))

    def window(self, node: Node, starts: Sequence[Var]) -> tuple[list[Any], list[int]]:
        """The start and step along every axis."""
        start: list[Dim] = [0] * node.result.ndim
        steps = [1] * node.result.ndim
        for var, axis, steps[axis] in zip(starts, node.params["axes"], node.params["steps"]):
            size = var.made_by(sources.size)
            start[axis] = product(size.params["shape"]) if size else symbol(scalar_name(self.graph.scalars.index(var)))
        return start, steps

    def view(self, node: Node) -> Virtual:
        x, shape = node.operands[0], node.result.shape
        if node.primitive is views.broadcast:
            return self.values.broadcast(x, shape)
        if node.primitive is views.transpose:
            # A product reads any strides, so its operand is computed in the order of its own operands' memory.
            for_product = any(user.primitive.kind is Kind.CONTRACTION for user in self.values.users[node.result])
            if for_product and self.values.live[x].as_access() is None:
                self.values.buffer(x)
            return self.values.live[x].rearranged(shape, node.params["axes"])
        if node.primitive is views.reshape:
            return self.values.live[x].reshaped(shape) or Virtual.of_buffer(self.values.buffer(x), shape)
        start, steps = self.window(node, node.operands[1:])
        part = self.values.live[x].sliced(start, shape, steps) or self.values.stored(x).sliced(start, shape, steps)
        assert part is not None
        return part

    def join(self, node: Node) -> Virtual:
        shape, axis = node.result.shape, node.params["axis"]
        start: list[Any] = [0] * len(shape)
        pieces = []
        for part in node.operands:
            if not _is_empty(part):
                pieces += [piece.moved(start) for piece in self.values.live[part].pieces]
            start[axis] += part.shape[axis]
        value = Virtual(shape, pieces)
        if is_constant([*shape, *start]) and elements_in(shape) >= _MIN_PIECED_ELEMENTS:
            return value
        return Virtual.of_buffer(self.values.copy(value), shape)

    def reduction(self, node: Node) -> Virtual:
        (x,), (shape, dtype) = node.operands, node.result.type
        if x.shape == shape:
            return self.values.live[x]
        result = Virtual.of_buffer(Buffer(dtype, product(shape)), shape)
        terms = self.values.in_one_piece(x)
        # The loops follow the memory of the largest operand, as those of its other readers will.
        largest = max(terms.accesses(), key=lambda a: estimate(a.buffer.size) if a.buffer else 0, default=None)
        order = list(range(x.ndim))
        if largest and all(stride != 0 or dim == 1 for stride, dim in zip(largest.strides, x.shape)):
            order.sort(key=lambda axis: -abs(estimate(largest.strides[axis])))
        looped = tuple(x.shape[axis] for axis in order)
        target, value = (each.rearranged(looped, order).expr for each in (result, terms))
        self.values.emit(looped, Store(target, value, node.primitive.combine, first=True))
        return result

    def can_accumulate(self, node: Node) -> bool:
        if node.primitive.kind is not Kind.CONTRACTION or self.values.uses_left[node.result] != 1:
            return False
        user = next(iter(self.values.users[node.result]), None)
        if user is None or user.primitive is not add or any(x.node in self.deferred for x in user.operands):
            return False
        fits = all(x.shape == user.result.shape for x in user.operands) and not any(map(_is_empty, node.operands))
        return fits and self.is_native(node) and self.is_native(user)

    def accumulate(self, total: Var, product_node: Node, node: Node) -> Virtual:
        if self.values.live[total].as_buffer() and self.values.uses_left[total] == 1:
            value = self.contraction(product_node, onto=self.values.writable(total, node))
        else:
            value = combined([self.values.live[total], self.contraction(product_node)], partial(_applied, node))
        self.values.release(product_node)
        return value

    def contraction(self, node: Node, onto: Buffer | None = None) -> Virtual:
        (left, right), (shape, dtype) = node.operands, node.result.type
        buffer = onto or Buffer(dtype, product(shape))
        a, b, c = self.values.access(left), self.values.access(right), Access(buffer, 0, dense_strides(shape))

        def over_all_axes(access: Access, rows: Dim, columns: Dim, inner: Dim) -> Access:
            padding = (0,) * (len(shape) - len(access.strides))
            return access._replace(strides=(*padding, *access.strides[:-2], rows, columns, inner))

        a = over_all_axes(a, a.strides[-2], 0, a.strides[-1])
        b = over_all_axes(b, 0, b.strides[-1], b.strides[-2])
        c = over_all_axes(c, c.strides[-2], c.strides[-1], 0)
        step = Product(
            (*shape, left.shape[-1]), a, b, c, onto is not None, node.primitive is sparing_matmul, node.source
        )
        # A batch against one matrix is a single tall product.
        for simpler in (product(shape[:-1]),), (*(dim for dim in shape[:-2] if dim != 1), shape[-2]):
            restride = restrider(step.shape, simpler + step.shape[-2:], (a, b, c))
            if restride and (len(simpler) > 1 or not any(b.strides[:-2])):
                step = step.remapped(simpler + step.shape[-2:], restride)
                break
        self.values.steps.append(step)
        return Virtual.of_buffer(buffer, shape)

    def indexed(self, whole: Access, x: Var, indices: Sequence[Var], shape: Shape) -> Expr:
        """The element of `x` that `indices` select, over the selection's `shape`."""
        count = len(indices)
        leading = len(shape) - (x.ndim - count)
        axes = [*range(leading), *[None] * (x.ndim - count)]
        arguments = [
            self.values.in_one_piece(i).broadcast(shape[:leading]).rearranged(shape, axes).expr for i in indices
        ]
        strides = (0,) * leading + whole.strides[count:]
        return load(
            Access(whole.buffer, whole.offset, strides, tuple(zip(x.shape, whole.strides[:count]))), (*arguments,)
        )

    def gather(self, node: Node) -> Virtual:
        x, *indices = node.operands
        return Virtual.whole(node.result.shape, self.indexed(self.values.access(x), x, indices, node.result.shape))

    def scatter(self, node: Node) -> Virtual:
        x, part, *where = node.operands
        fold = node.primitive.combine
        if "steps" not in node.params:
            buffer = self.values.writable(x, node)
            target = self.indexed(Access(buffer, 0, dense_strides(x.shape)), x, where, part.shape)
            self.values.emit(
                part.shape, Store(target, self.values.in_one_piece(part).expr, fold, onto=fold is not None)
            )
            return Virtual.of_buffer(buffer, x.shape)

        start, steps = self.window(node, where)
        base = self.values.live[x]
        is_fixed = is_constant([*start, *x.shape, *part.shape]) and set(steps) == {1}
        is_large = elements_in(x.shape) >= _MIN_PIECED_ELEMENTS
        if is_fixed and is_large and (base.as_buffer() is None or 2 * elements_in(part.shape) >= elements_in(x.shape)):
            old = base.sliced(start, part.shape, steps)
            assert old is not None
            return base.overwritten(
                start, combined([old, self.values.live[part]], _added) if fold else self.values.live[part]
            )

        window = windowed(Access(base.as_buffer(), 0, dense_strides(x.shape)), start, part.shape, steps)
        is_pointwise = all(a == window for a in self.values.live[part].accesses() if a.buffer is window.buffer)
        buffer = self.values.writable(
            x, node, part if is_pointwise and len(self.values.live[part].pieces) == 1 else None
        )
        window = window._replace(buffer=buffer)
        new = self.values.live[part]
        self.values.write(window, combined([Virtual.whole(part.shape, load(window)), new], _added) if fold else new)
        return Virtual.of_buffer(buffer, x.shape)

    def host_call(self, node: Node) -> list[Virtual]:
        operands = [self.values.buffer(x) for x in node.operands]
        results = [buffer_for(var.type) for var in node.results]
        reads, writes = ([Access(buffer, 0, ()) for buffer in buffers] for buffers in (operands, results))
        self.values.steps.append(HostCall(node, reads, writes, node.primitive.name not in self.interpreted))
        return list(map(filling, results, node.results))


_BY_KIND: dict[Kind, Callable[[_Lowering, Node], Virtual]] = {
    Kind.SOURCE: _Lowering.source,
    Kind.ELEMENTWISE: _Lowering.elementwise,
    Kind.VIEW: _Lowering.view,
    Kind.JOIN: _Lowering.join,
    Kind.REDUCTION: _Lowering.reduction,
    Kind.CONTRACTION: _Lowering.contraction,
    Kind.GATHER: _Lowering.gather,
    Kind.SCATTER: _Lowering.scatter,
}
