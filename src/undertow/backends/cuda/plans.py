"""Bind kernels to sizes. A plan is data: what to allocate, what goes into the frame, and what to launch."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from undertow.backends.cuda.grouping import Kernel
from undertow.backends.cuda.kernels import kernel_name
from undertow.backends.cuda.pipeline import ARENA, Lowered
from undertow.backends.cuda.threads import ceiling
from undertow.compiler.loops import Access, Origin, Product, scalar_name
from undertow.ir import DType, Graph
from undertow.ir.sizes import evaluate, evaluate_shape

_SCALAR_FORMATS = {"b": "?7x", "i": "q", "u": "q", "f": "d", "c": "dd"}


class Call(NamedTuple):
    kernel: str
    blocks: int
    shared_bytes: int


@dataclass(frozen=True, eq=False)
class Chain:
    """Kernels with nothing between them, which can be one CUDA graph or a part of one."""

    calls: tuple[Call, ...]


class Matrices(NamedTuple):
    """A stack of matrices, `step` elements apart, that begins `offset` bytes after the address in a word of the frame.

    Attributes:
        starts: It begins further on by these multiples of scalars, each given by its position.
        is_turned: Columns are contiguous, and `leading` elements apart. Otherwise that holds for rows.
    """

    word: int
    offset: int
    starts: tuple[tuple[int, int], ...]
    is_turned: bool
    leading: int
    step: int

    def address(self, addresses: Sequence[int], scalars: Sequence[Any]) -> int:
        return addresses[self.word] + self.offset + sum(int(scalars[position]) * by for position, by in self.starts)


class Gemm(NamedTuple):
    """`c = a @ b`, or `c += a @ b` if `onto`, for a `batch` of matrices."""

    dtype: DType
    batch: int
    rows: int
    columns: int
    inner: int
    onto: bool
    a: Matrices
    b: Matrices
    c: Matrices


class Result(NamedTuple):
    origin: Origin
    source: int
    shape: tuple[int, ...]
    dtype: DType
    nbytes: int


class Plan(NamedTuple):
    """
    Attributes:
        frame: Packs the addresses, the scalars, with two numbers for a complex one, and `sizes`.
        complex_scalars: Positions, the last first.
    """

    steps: tuple[Chain | Gemm, ...]
    results: tuple[Result, ...]
    arena_bytes: int
    frame: struct.Struct
    complex_scalars: tuple[int, ...]
    sizes: tuple[int, ...]


def _call(position: int, kernel: Kernel, sizes: Mapping[str, int]) -> Call:
    blocks = sum(min(ceiling(evaluate(t.length, sizes), t.each), t.limit) * t.splits for t in kernel.tasks)
    return Call(kernel_name(position), blocks, max(task.shared_bytes for task in kernel.tasks))


def _gemm(step: Product, lowered: Lowered, sizes: Mapping[str, int]) -> Gemm:
    names = list(map(scalar_name, range(len(lowered.schedule.scalars))))
    zeros = {**sizes, **dict.fromkeys(names, 0)}

    def matrices(access: Access, down: int, along: int) -> Matrices:
        buffer, strides = access.buffer, evaluate_shape(access.strides, sizes)
        assert buffer is not None
        place = access.offset * buffer.dtype.itemsize + lowered.schedule.offsets.get(buffer, 0)
        offset = evaluate(place, zeros)
        moves = (evaluate(place, zeros | {name: 1}) - offset for name in names)
        starts, is_turned = tuple((position, by) for position, by in enumerate(moves) if by), strides[along] != 1
        leading = strides[along if is_turned else down]
        return Matrices(lowered.words.get(buffer, ARENA), offset, starts, is_turned, leading, strides[0])

    assert step.c.buffer is not None
    batch, rows, columns, inner = evaluate_shape(step.shape, sizes)
    a, b, c = matrices(step.a, 1, 3), matrices(step.b, 3, 2), matrices(step.c, 1, 2)
    return Gemm(step.c.buffer.dtype, batch, rows, columns, inner, step.onto, a, b, c)


def plan_for(graph: Graph, lowered: Lowered, sizes: Mapping[str, int]) -> Plan:
    schedule = lowered.schedule
    steps: list[Chain | Gemm] = []
    for position, step in enumerate(lowered.steps):
        if isinstance(step, Product):
            steps.append(_gemm(step, lowered, sizes))
        elif steps and isinstance(steps[-1], Chain):
            steps[-1] = Chain((*steps[-1].calls, _call(position, step, sizes)))
        else:
            steps.append(Chain((_call(position, step, sizes),)))
    results = []
    for _, (shape, dtype), origin, source in schedule.outputs:
        lengths = evaluate_shape(shape, sizes)
        results.append(Result(origin, source, lengths, dtype, math.prod(lengths) * dtype.itemsize))
    kinds = [var.dtype.kind for var in graph.scalars]
    scalars = "".join(_SCALAR_FORMATS[kind] for kind in kinds)
    return Plan(
        tuple(steps),
        tuple(results),
        evaluate(schedule.arena_bytes, sizes),
        struct.Struct(f"<{1 + len(schedule.inputs) + len(results)}Q{scalars}{len(lowered.symbols)}q"),
        tuple(position for position in reversed(range(len(kinds))) if kinds[position] == "c"),
        tuple(sizes[name] for name in lowered.symbols),
    )
