"""The values of a graph while it is lowered: which are expressions, which are in memory, and when that changes.

A value is stored only when something needs it in memory or when computing it at each use would cost more. A buffer
may be overwritten once nothing else has to read it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.compiler.complexes import packed_type
from undertow.compiler.loops import (
    Access,
    Buffer,
    Expr,
    Nest,
    Origin,
    Output,
    Step,
    Store,
    dense_strides,
    load,
)
from undertow.compiler.virtual import Virtual, windowed
from undertow.ir import Graph, Node, Shape, Source, Type, Var
from undertow.ir.sizes import estimate, product
from undertow.primitives import sources, views
from undertow.primitives.elementwise import convert

# Costs are in the units of `Primitive.cost`.
_BROADCAST_COST = 1  # an expression this cheap is computed again for each element that it is broadcast to
_REPEATABLE = 4  # one this cheap is computed at every use, if it reads at most one array as large as itself
_REPEATABLE_IF_EXPANDING = 8  # and one this cheap, if it is much larger than all that it reads
_MAX_WEIGHT = 400
_MIN_REPEATS = 8
_FEW_PIECES, _MAX_PIECES = 32, 400
_LARGE_PIECE = 16_384  # elements. There may be more than a few pieces if they are this large on average.

_SCALAR_DTYPES = {"f": np.dtype(np.float64), "c": np.dtype(np.complex128)}


def buffer_for(type: Type) -> Buffer:
    shape, dtype = packed_type(type)
    return Buffer(dtype, product(shape))


def filling(buffer: Buffer, var: Var) -> Virtual:
    return Virtual.of_buffer(buffer, packed_type(var.type).shape)


def elements_in(shape: Shape) -> int:
    return estimate(product(shape))


def _reads(value: Virtual, buffer: Buffer) -> bool:
    return any(access.buffer is buffer for access in value.accesses())


class Values:
    """
    Attributes:
        live: The variables that still have a use.
        steps: What has been emitted so far.
        updated: The buffers that were written in place.
        source: The line of the node that is being lowered.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.users = graph.users()
        self.results = set(graph.outputs)
        self.uses_left = Counter([*graph.outputs, *(x for node in graph.nodes for x in node.operands)])
        self.steps: list[Step] = []
        self.inputs = [buffer_for(var.type) for var in graph.inputs]
        self.scalars = [
            buffer_for(Type((), _SCALAR_DTYPES.get(var.dtype.kind, sources.INDEX))) for var in graph.scalars
        ]
        self.updated: set[Buffer] = set()
        self.source: Source | None = None
        self.live: dict[Var, Virtual] = {}
        for var, buffer in zip(graph.inputs + graph.scalars, self.inputs + self.scalars):
            value, dtype = filling(buffer, var), packed_type(var.type).dtype
            self.live[var] = (
                value if dtype == buffer.dtype else Virtual.whole(value.shape, Expr(convert, dtype, (value.expr,)))
            )

    def define(self, node: Node, made: Sequence[Virtual]) -> None:
        """Enter the results of a node that has been lowered."""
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

    def is_worth_storing(self, var: Var, value: Virtual) -> bool:
        users, elements = set(self.users[var]), elements_in(var.shape)
        affordable_pieces = min(max(_FEW_PIECES, elements // _LARGE_PIECE), _MAX_PIECES)
        if var in self.results or value.weight > _MAX_WEIGHT or len(value.pieces) > affordable_pieces:
            return True
        reads = sum(elements_in(user.result.shape) if user.primitive is views.slice else elements for user in users)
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
        store = store._replace(source=(store.is_plain and store.value.source) or self.source)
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
        self.live[var] = filling(buffer, var)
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
            is_repeated = elements_in(shape) >= _MIN_REPEATS * elements_in(var.shape)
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
        if node.operands.count(var) > 1 or sum(elements_in(x.shape) for x in later) >= elements_in(var.shape):
            return self.copy(self.live[var])
        for reader in (x for x in readers if x is not harmless or x in later):
            self.live[reader] = filling(self.copy(self.live[reader]), reader)
        self.updated.add(buffer)
        return buffer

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
