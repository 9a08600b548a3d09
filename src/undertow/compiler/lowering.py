"""From a graph to steps.

Each variable becomes a `Virtual`, so chains of elementwise operations and views fuse by construction. A value is
stored only when something needs it in memory or when computing it at each use would cost more. A write goes into its
operand's buffer once nothing else has to read that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from undertow.compiler.complexes import as_complex, as_reals, packed_type
from undertow.compiler.loops import (
    Access,
    Buffer,
    Expr,
    HostCall,
    Nest,
    Origin,
    Output,
    Product,
    Schedule,
    Step,
    Store,
    dense_strides,
    load,
    restrider,
    scalar_name,
)
from undertow.compiler.virtual import Virtual, combined, is_constant, windowed
from undertow.ir import Dim, DType, Graph, Kind, Node, Primitive, Shape, Type, Var
from undertow.ir.sizes import estimate, product, symbol
from undertow.primitives import sources, views
from undertow.primitives.elementwise import add, convert

# Costs are in the units of `Primitive.cost`.
_BROADCAST_COST = 1  # an expression this cheap is computed again for each element that it is broadcast to
_REPEATABLE = 4  # one this cheap is computed at every use, if it reads at most one array as large as itself
_REPEATABLE_IF_EXPANDING = 8  # and one this cheap, if it is much larger than all that it reads
_MAX_WEIGHT = 400
_MIN_REPEATS = 8
_FEW_PIECES, _MAX_PIECES = 32, 400
_LARGE_PIECE = 16_384  # elements. There may be more than a few pieces if they are this large on average.
_MIN_PIECED_ELEMENTS = 2048  # below this, a copy costs less than the code for the pieces

_SCALAR_DTYPES = {"f": np.dtype(np.float64), "c": np.dtype(np.complex128)}


def lower(graph: Graph, is_native: Callable[[Node], bool], interpreted: Collection[str]) -> Schedule:
    """The steps for `graph`. The nodes that are not native, or are named as `interpreted`, become host calls."""
    return _Lowering(graph, is_native, interpreted).schedule()


def _buffer_for(type: Type) -> Buffer:
    shape, dtype = packed_type(type)
    return Buffer(dtype, product(shape))


def _filling(buffer: Buffer, var: Var) -> Virtual:
    return Virtual.of_buffer(buffer, packed_type(var.type).shape)


def _is_empty(var: Var) -> bool:
    return 0 in var.shape


def _elements(shape: Shape) -> int:
    return estimate(product(shape))


def _applied(primitive: Primitive, dtype: DType, *arguments: Expr) -> Expr:
    return Expr(primitive, dtype, arguments)


def _added(total: Expr, part: Expr) -> Expr:
    is_zero = isinstance(total.what, np.generic) and total.what == 0
    return part if is_zero else Expr(add, total.dtype, (total, part))


class _Lowering:
    def __init__(self, graph: Graph, is_native: Callable[[Node], bool], interpreted: Collection[str]) -> None:
        self.graph = graph
        self.interpreted = interpreted
        self.is_native: Callable[[Node], bool] = lambda node: node.primitive.name not in interpreted and is_native(node)
        self.users = graph.users()
        self.results = set(graph.outputs)
        self.uses_left = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.operands)])
        self.steps: list[Step] = []
        self.inputs = [_buffer_for(var.type) for var in graph.inputs]
        self.scalars = [
            _buffer_for(Type((), _SCALAR_DTYPES.get(var.dtype.kind, sources.INDEX))) for var in graph.scalars
        ]
        self.updated: set[Buffer] = set()
        self.live: dict[Var, Virtual] = {}
        for var, buffer in zip(graph.inputs + graph.scalars, self.inputs + self.scalars):
            value, dtype = _filling(buffer, var), packed_type(var.type).dtype
            self.live[var] = (
                value if dtype == buffer.dtype else Virtual.whole(value.shape, Expr(convert, dtype, (value.expr,)))
            )
        # Matrix products whose one use is a sum. They wait for it, in case they can accumulate.
        self.deferred: set[Node] = set()

    def schedule(self) -> Schedule:
        for node in self.graph.nodes:
            if self.can_accumulate(node):
                self.deferred.add(node)
            else:
                self.lower(node)
        return Schedule(self.inputs, self.scalars, self.outputs(), self.steps)

    def lower(self, node: Node) -> None:
        if all(map(_is_empty, node.results)) and not node.primitive.effect:
            made = [_filling(_buffer_for(var.type), var) for var in node.results]
        elif node.primitive in (as_reals, as_complex):
            made = [self.live[node.operands[0]]]
        elif not self.is_native(node) or (any(map(_is_empty, node.operands)) and node.primitive.kind is not Kind.JOIN):
            made = self.host_call(node)
        else:
            made = [_BY_KIND[node.primitive.kind](self, node)]
        self.release(node)
        for var, value in zip(node.results, made):
            self.live[var] = value
            if self.is_worth_storing(var, value):
                self.buffer(var)

    def release(self, node: Node) -> None:
        for operand in node.operands:
            self.uses_left[operand] -= 1
            if not self.uses_left[operand]:
                self.live.pop(operand, None)

    # Storing

    def is_worth_storing(self, var: Var, value: Virtual) -> bool:
        users, elements = set(self.users[var]), _elements(var.shape)
        affordable_pieces = min(max(_FEW_PIECES, elements // _LARGE_PIECE), _MAX_PIECES)
        if var in self.results or value.weight > _MAX_WEIGHT or len(value.pieces) > affordable_pieces:
            return True
        reads = sum(_elements(user.result.shape) if user.primitive is views.slice else elements for user in users)
        if reads <= elements * 1.25:
            return False
        if not value.cost:
            return value.weight > _REPEATABLE_IF_EXPANDING
        sizes = [
            estimate(access.buffer.size) for access in set(value.accesses()) if access.buffer and any(access.strides)
        ]
        large = sum(size * 4 > elements for size in sizes)
        return value.cost > (_REPEATABLE_IF_EXPANDING if not large else _REPEATABLE if large == 1 else 0)

    def emit(self, shape: Shape, store: Store) -> None:
        nest = Nest(shape, [store]).reshaped(tuple(dim for dim in shape if dim != 1))
        assert nest is not None
        self.steps.append(nest)

    def write(self, target: Access, value: Virtual, **how: Any) -> None:
        for start, shape, expr in value.pieces:
            if 0 not in shape:
                self.emit(shape, Store(load(windowed(target, start, shape)), expr, **how))

    def copy(self, value: Virtual) -> Buffer:
        buffer = Buffer(value.pieces[0].expr.dtype, product(value.shape))
        self.write(Access(buffer, 0, dense_strides(value.shape)), value, first=True)
        return buffer

    def buffer(self, var: Var) -> Buffer:
        """The buffer that holds `var` in row-major order, filled now if there is none."""
        buffer = self.live[var].as_buffer() or self.copy(self.live[var])
        self.live[var] = _filling(buffer, var)
        return buffer

    def stored(self, var: Var) -> Virtual:
        self.buffer(var)
        return self.live[var]

    def access(self, var: Var) -> Access:
        return self.live[var].as_access() or Access(self.buffer(var), 0, dense_strides(var.shape))

    def in_one_piece(self, var: Var) -> Virtual:
        return self.live[var] if len(self.live[var].pieces) == 1 else self.stored(var)

    def broadcast(self, var: Var, shape: Shape) -> Virtual:
        """`var` over `shape`. What is read many times over is first computed, and laid out in the order of reading."""
        value = self.live[var]
        if product(shape) != product(var.shape):
            is_repeated = _elements(shape) >= _MIN_REPEATS * _elements(var.shape)
            is_strided = var.ndim and any(abs(estimate(access.strides[-1])) > 1 for access in value.accesses())
            if value.cost > _BROADCAST_COST or len(value.pieces) > 1 or (is_repeated and is_strided):
                value = self.stored(var)
        return value.broadcast(shape)

    def writable(self, var: Var, node: Node, harmless: Var | None = None) -> Buffer:
        """A buffer with the contents of `var` that `node` may change: its own, if what else reads that is small.

        `harmless` is an operand that reads each element only where the node writes it.
        """
        buffer = self.live[var].as_buffer()
        if buffer is None or buffer in self.scalars or self.uses_left[var] > node.operands.count(var):
            return self.copy(self.live[var])
        readers = [x for x, value in self.live.items() if x is not var and _reads(value, buffer)]
        later = [x for x in readers if self.uses_left[x] > node.operands.count(x)]
        if node.operands.count(var) > 1 or sum(_elements(x.shape) for x in later) >= _elements(var.shape):
            return self.copy(self.live[var])
        for reader in (x for x in readers if x is not harmless or x in later):
            self.live[reader] = _filling(self.copy(self.live[reader]), reader)
        self.updated.add(buffer)
        return buffer

    # One method for each kind

    def source(self, node: Node) -> Virtual:
        shape, dtype = node.result.type
        if node.primitive is sources.constant:
            return Virtual.whole((), Expr(node.params["value"], dtype))
        offset = product(node.params["shape"]) if node.primitive is sources.size else 0
        return Virtual.whole(shape, Expr(Access(None, offset, dense_strides(shape)), dtype))

    def elementwise(self, node: Node) -> Virtual:
        shape, dtype = node.result.type
        for total, term in (node.operands, node.operands[::-1]) if node.primitive is add else ():
            if term.node in self.deferred:
                return self.accumulate(total, term.node, node)
        return combined([self.broadcast(x, shape) for x in node.operands], partial(_applied, node.primitive, dtype))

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
            return self.broadcast(x, shape)
        if node.primitive is views.transpose:
            # A product reads any strides, so its operand is computed in the order of its own operands' memory.
            for_product = any(user.primitive.kind is Kind.CONTRACTION for user in self.users[node.result])
            if for_product and self.live[x].as_access() is None:
                self.buffer(x)
            return self.live[x].rearranged(shape, node.params["axes"])
        if node.primitive is views.reshape:
            return self.live[x].reshaped(shape) or Virtual.of_buffer(self.buffer(x), shape)
        start, steps = self.window(node, node.operands[1:])
        part = self.live[x].sliced(start, shape, steps) or self.stored(x).sliced(start, shape, steps)
        assert part is not None
        return part

    def join(self, node: Node) -> Virtual:
        shape, axis = node.result.shape, node.params["axis"]
        start: list[Any] = [0] * len(shape)
        pieces = []
        for part in node.operands:
            if not _is_empty(part):
                pieces += [piece.moved(start) for piece in self.live[part].pieces]
            start[axis] += part.shape[axis]
        value = Virtual(shape, pieces)
        if is_constant([*shape, *start]) and _elements(shape) >= _MIN_PIECED_ELEMENTS:
            return value
        return Virtual.of_buffer(self.copy(value), shape)

    def reduction(self, node: Node) -> Virtual:
        (x,), (shape, dtype) = node.operands, node.result.type
        if x.shape == shape:
            return self.live[x]
        result = Virtual.of_buffer(Buffer(dtype, product(shape)), shape)
        terms = self.in_one_piece(x)
        # The loops follow the memory of the largest operand, as those of its other readers will.
        largest = max(terms.accesses(), key=lambda a: estimate(a.buffer.size) if a.buffer else 0, default=None)
        order = list(range(x.ndim))
        if largest and all(stride != 0 or dim == 1 for stride, dim in zip(largest.strides, x.shape)):
            order.sort(key=lambda axis: -abs(estimate(largest.strides[axis])))
        looped = tuple(x.shape[axis] for axis in order)
        target, value = (each.rearranged(looped, order).expr for each in (result, terms))
        self.emit(looped, Store(target, value, node.primitive.combine, first=True))
        return result

    def can_accumulate(self, node: Node) -> bool:
        if node.primitive.kind is not Kind.CONTRACTION or self.uses_left[node.result] != 1:
            return False
        user = next(iter(self.users[node.result]), None)
        if user is None or user.primitive is not add or any(x.node in self.deferred for x in user.operands):
            return False
        fits = all(x.shape == user.result.shape for x in user.operands) and not any(map(_is_empty, node.operands))
        return fits and self.is_native(node) and self.is_native(user)

    def accumulate(self, total: Var, product_node: Node, node: Node) -> Virtual:
        if self.live[total].as_buffer() and self.uses_left[total] == 1:
            value = self.contraction(product_node, onto=self.writable(total, node))
        else:
            value = combined([self.live[total], self.contraction(product_node)], _added_exactly)
        self.release(product_node)
        return value

    def contraction(self, node: Node, onto: Buffer | None = None) -> Virtual:
        (left, right), (shape, dtype) = node.operands, node.result.type
        buffer = onto or Buffer(dtype, product(shape))
        a, b, c = self.access(left), self.access(right), Access(buffer, 0, dense_strides(shape))

        def over_all_axes(access: Access, rows: Dim, columns: Dim, inner: Dim) -> Access:
            padding = (0,) * (len(shape) - len(access.strides))
            return access._replace(strides=(*padding, *access.strides[:-2], rows, columns, inner))

        a = over_all_axes(a, a.strides[-2], 0, a.strides[-1])
        b = over_all_axes(b, 0, b.strides[-1], b.strides[-2])
        c = over_all_axes(c, c.strides[-2], c.strides[-1], 0)
        step = Product((*shape, left.shape[-1]), a, b, c, onto is not None)
        # A batch against one matrix is a single tall product.
        for simpler in (product(shape[:-1]),), (*(dim for dim in shape[:-2] if dim != 1), shape[-2]):
            restride = restrider(step.shape, simpler + step.shape[-2:], (a, b, c))
            if restride and (len(simpler) > 1 or not any(b.strides[:-2])):
                step = step.remapped(simpler + step.shape[-2:], restride)
                break
        self.steps.append(step)
        return Virtual.of_buffer(buffer, shape)

    def indexed(self, whole: Access, x: Var, indices: Sequence[Var], shape: Shape) -> Expr:
        """The element of `x` that `indices` select, over the selection's `shape`."""
        count = len(indices)
        leading = len(shape) - (x.ndim - count)
        axes = [*range(leading), *[None] * (x.ndim - count)]
        arguments = [self.in_one_piece(i).broadcast(shape[:leading]).rearranged(shape, axes).expr for i in indices]
        strides = (0,) * leading + whole.strides[count:]
        return load(
            Access(whole.buffer, whole.offset, strides, tuple(zip(x.shape, whole.strides[:count]))), (*arguments,)
        )

    def gather(self, node: Node) -> Virtual:
        x, *indices = node.operands
        return Virtual.whole(node.result.shape, self.indexed(self.access(x), x, indices, node.result.shape))

    def scatter(self, node: Node) -> Virtual:
        x, part, *where = node.operands
        fold = node.primitive.combine
        if "steps" not in node.params:
            buffer = self.writable(x, node)
            target = self.indexed(Access(buffer, 0, dense_strides(x.shape)), x, where, part.shape)
            self.emit(part.shape, Store(target, self.in_one_piece(part).expr, fold, onto=fold is not None))
            return Virtual.of_buffer(buffer, x.shape)

        start, steps = self.window(node, where)
        base = self.live[x]
        is_fixed = is_constant([*start, *x.shape, *part.shape]) and set(steps) == {1}
        is_large = _elements(x.shape) >= _MIN_PIECED_ELEMENTS
        if is_fixed and is_large and (base.as_buffer() is None or 2 * _elements(part.shape) >= _elements(x.shape)):
            old = base.sliced(start, part.shape, steps)
            assert old is not None
            return base.overwritten(start, combined([old, self.live[part]], _added) if fold else self.live[part])

        window = windowed(Access(base.as_buffer(), 0, dense_strides(x.shape)), start, part.shape, steps)
        is_pointwise = all(a == window for a in self.live[part].accesses() if a.buffer is window.buffer)
        buffer = self.writable(x, node, part if is_pointwise and len(self.live[part].pieces) == 1 else None)
        window = window._replace(buffer=buffer)
        new = self.live[part]
        self.write(window, combined([Virtual.whole(part.shape, load(window)), new], _added) if fold else new)
        return Virtual.of_buffer(buffer, x.shape)

    def host_call(self, node: Node) -> list[Virtual]:
        operands = [self.buffer(x) for x in node.operands]
        results = [_buffer_for(var.type) for var in node.results]
        reads, writes = ([Access(buffer, 0, ()) for buffer in buffers] for buffers in (operands, results))
        self.steps.append(HostCall(node, reads, writes, node.primitive.name not in self.interpreted))
        return list(map(_filling, results, node.results))

    def outputs(self) -> list[Output]:
        outputs: list[Output] = []
        claimed: dict[Buffer, int] = {}
        given = {buffer: position for position, buffer in enumerate(self.inputs)}
        for var in self.graph.outputs:
            buffer, origin, source = self.buffer(var), Origin.NEW, 0
            if buffer in claimed:
                origin, source = Origin.REPEATED, claimed[buffer]
                usable = outputs[source].type == var.type
            elif buffer in given:
                origin, source = Origin.UPDATED if buffer in self.updated else Origin.PASSED, given[buffer]
                usable = self.graph.inputs[source].type == var.type
            else:
                usable = buffer not in self.scalars
            if not usable:
                buffer, origin, source = self.copy(self.live[var]), Origin.NEW, 0
            claimed.setdefault(buffer, len(outputs))
            outputs.append(Output(buffer, var.type, origin, source))
        for buffer, position in given.items():
            if buffer in self.updated and buffer not in claimed:
                outputs.append(Output(buffer, self.graph.inputs[position].type, Origin.UPDATED, position))
        return outputs


def _added_exactly(x: Expr, y: Expr) -> Expr:
    return Expr(add, x.dtype, (x, y))


def _reads(value: Virtual, buffer: Buffer) -> bool:
    return any(access.buffer is buffer for access in value.accesses())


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
