"""Kernels as CUDA C. No text of the user's goes into it: only numbers, and names that are made here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.resources import files

import numpy as np

from undertow.backends.cuda.arithmetic import (
    DOUBLE,
    HALF,
    SINGLE,
    computed,
    converted,
    literal,
    memory_type,
    register_type,
)
from undertow.backends.cuda.grouping import Kernel, Loop, Task
from undertow.backends.cuda.pipeline import ARENA, Lowered
from undertow.backends.cuda.threads import THREADS
from undertow.compiler.loops import Access, Buffer, Expr, Store, identity_of, scalar_name
from undertow.ir import Dim, DType, Primitive
from undertow.ir.sizes import product, symbol, symbols_of, terms_of
from undertow.primitives.elementwise import add
from undertow.primitives.sources import INDEX

_SHORT_SUM = 16  # terms. So many in a row are what NumPy's pairwise sum starts from.


@cache
def _prelude() -> str:
    return files(__package__).joinpath("prelude.cuh").read_text()


def kernel_name(position: int) -> str:
    """Of the kernel that is this one of the steps."""
    return f"step{position}"


def source_of(lowered: Lowered) -> str:
    writer = _Writer(lowered)
    for position, step in enumerate(lowered.steps):
        if isinstance(step, Kernel):
            writer.kernel(kernel_name(position), step)
    return "\n".join([_prelude(), *writer.lines, ""])


def _number(dim: Dim) -> str:
    terms = (" * ".join(names if names and factor == 1 else (f"{factor}ll", *names)) for names, factor in terms_of(dim))
    return f"({' + '.join(terms)})"


def _fold(store: Store, dtype: DType) -> str:
    assert store.fold is not None
    kind = register_type(dtype)
    return f"[]({kind} a, {kind} b) {{ return {computed(store.fold, 'ab', dtype, dtype)}; }}"


def _accumulator_dtype(store: Store, loop: Loop) -> DType:
    dtype = store.target.dtype
    if dtype.kind == "f" and store.fold is add and loop.sharing.terms > _SHORT_SUM:
        return DOUBLE
    return SINGLE if dtype == HALF else dtype


class _Writer:
    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        self.lines: list[str] = []
        self.depth = 0
        self.pointers: dict[Buffer, str] = {}
        self.values: dict[Expr, str] = {}

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    @contextmanager
    def scope(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def kernel(self, name: str, kernel: Kernel) -> None:
        with self.scope(f'extern "C" __global__ void __launch_bounds__({THREADS}) {name}(const i64* frame)'):
            for size in self.lowered.symbols:
                self.line(f"const i64 {size} = frame[{self.lowered.words[size]}];")
            self.line("i64 block = blockIdx.x, blocks = 0;")
            for task in kernel.tasks:
                wanted = f"{_number(task.length + (task.each - 1))} / {task.each}"
                self.line(f"block -= blocks, blocks = least({wanted}, {task.limit}) * {task.splits};")

                with self.scope("if (block < blocks)"):
                    self.task(task)
                    self.line("return;")

    def task(self, task: Task) -> None:
        schedule = self.lowered.schedule
        accesses = [access for loop in task.loops for access in loop.nest.loads + loop.nest.writes]
        used = {name for access in accesses for name in symbols_of(access.offset)}
        for position, scalar in enumerate(schedule.scalars):
            if scalar_name(position) in used:
                self.line(f"const i64 {scalar_name(position)} = frame[{self.lowered.words[scalar]}];")
        self.pointers = {}
        for buffer in dict.fromkeys(access.buffer for access in accesses if access.buffer):
            name, kind = self.pointers.setdefault(buffer, f"p{len(self.pointers)}"), memory_type(buffer.dtype)
            self.line(f"{kind}* const {name} = ({kind}*)({self.address(buffer, task)});")
        if task.is_tiled:
            self.line(
                f"const i64 first = block * {task.each}, rows = least({_number(task.length)} - first, {task.each});"
            )
        for loop in task.loops:
            if loop.waits:
                self.line("__syncthreads();")
            with self.scope():
                self.loop(loop, task)

    def address(self, buffer: Buffer, task: Task) -> str:
        schedule, words = self.lowered.schedule, self.lowered.words
        if buffer in task.shared:
            return f"(char*)shared + {task.shared[buffer]}"
        if buffer in words:
            return f"frame + {words[buffer]}" if buffer in schedule.scalars else f"frame[{words[buffer]}]"
        return f"frame[{ARENA}] + {_number(schedule.offsets[buffer])}"

    def loop(self, loop: Loop, task: Task) -> None:
        nest, sharing = loop.nest, loop.sharing
        points, terms = (_number(product(nest.shape[a] for a in axes)) for axes in (sharing.kept, sharing.reduced))
        start = "0" if task.is_tiled else f"block / {task.splits} * {sharing.slots}"
        stride = sharing.slots if task.is_tiled else f"blocks / {task.splits} * {sharing.slots}"
        # What is the same at every point is computed once. With a single point, only its thread may read it.
        invariant = [expr for expr in nest.exprs if not expr.varies] if nest.shape else []
        self.values = {}
        self.compute(invariant)
        if not sharing.reduced:
            with self.scope(f"for (i64 point = {start} + threadIdx.x; point < {points}; point += {stride})"):
                self.indices("point", sharing.kept, loop)
                self.compute(nest.exprs)
                for store in nest.stores:
                    self.store(store, self.values[store.value], store.value.dtype, bool(store.access.indirect))
            return

        low, high = (1, sharing.lanes) if sharing.lanes_adjacent else (sharing.slots, THREADS)
        slot = f"threadIdx.x / {sharing.lanes}" if sharing.lanes_adjacent else f"threadIdx.x % {sharing.slots}"
        self.line(f"const i64 slot = {slot}, lane = threadIdx.x / {low} % {sharing.lanes};")
        totals = [
            (store, f"total{n}", _accumulator_dtype(store, loop)) for n, store in enumerate(nest.stores) if store.fold
        ]
        # All the threads of a block go round together, since they meet at barriers.
        with self.scope(f"for (i64 base = {start}; base < {points}; base += {stride})"):
            self.line("const i64 point = base + slot;")
            self.indices("point", sharing.kept, loop)
            for store, total, dtype in totals:
                assert store.fold is not None
                self.line(f"{register_type(dtype)} {total} = {literal(identity_of(store.fold, dtype))};")
            first, step = f"block % {task.splits} * {sharing.lanes} + lane", task.splits * sharing.lanes
            with self.scope(f"if (point < {points}) for (i64 term = {first}; term < {terms}; term += {step})"):
                self.indices("term", sharing.reduced, loop)
                self.terms(loop, totals)
            for store, total, dtype in totals:
                self.line(f"{total} = across_threads<{low}, {high}>({total}, {_fold(store, dtype)});")
            with self.scope(f"if (point < {points} && lane == 0)"):
                for store, total, dtype in totals:
                    self.store(store, total, dtype, loop.is_atomic)

    def terms(self, loop: Loop, totals: Sequence[tuple[Store, str, DType]]) -> None:
        self.compute(loop.nest.exprs)
        for store in loop.nest.stores:
            if not store.fold:
                self.store(store, self.values[store.value], store.value.dtype, False)
        for store, total, dtype in totals:
            term = converted(self.values[store.value], store.value.dtype, dtype)
            self.line(f"{total} = {_fold(store, dtype)}({total}, {term});")

    def indices(self, flat: str, axes: Sequence[int], loop: Loop) -> None:
        shape, kind = loop.nest.shape, "(u32)" if loop.sharing.is_small else "(u64)"
        for position, axis in enumerate(axes):
            index = f"{kind}{flat} / {kind}{_number(product(shape[faster] for faster in axes[position + 1 :]))}"
            self.line(f"const i64 i{axis}_ = {index}{f' % {kind}{_number(shape[axis])}' if position else ''};")

    def compute(self, exprs: Iterable[Expr]) -> None:
        for expr in exprs:
            if expr not in self.values:
                self.line(f"const {register_type(expr.dtype)} v{len(self.values)} = {self.value(expr)};")
                self.values[expr] = f"v{len(self.values)}"

    def value(self, expr: Expr) -> str:
        if isinstance(expr.what, np.generic):
            return literal(expr.what)
        if isinstance(expr.what, Primitive):
            return computed(expr.what, [self.values[x] for x in expr.arguments], expr.arguments[-1].dtype, expr.dtype)
        if expr.what.buffer is None:
            return converted(f"({self.position(expr)})", INDEX, expr.dtype)
        return f"unpacked({self.element(expr)})" if expr.dtype == HALF else self.element(expr)

    def position(self, expr: Expr) -> str:
        access: Access = expr.what
        offset = access.offset
        for axis, stride in enumerate(access.strides):
            offset = offset + symbol(f"i{axis}_") * stride
        looked_up = (
            f"within({self.values[index]}, {_number(length)}) * {_number(stride)}"
            for index, (length, stride) in zip(expr.arguments, access.indirect)
        )
        return " + ".join([_number(offset)[1:-1], *looked_up])

    def element(self, expr: Expr) -> str:
        return f"{self.pointers[expr.what.buffer]}[{self.position(expr)}]"

    def store(self, store: Store, value: str, dtype: DType, is_atomic: bool) -> None:
        element, own = self.element(store.target), store.target.dtype
        if store.fold and is_atomic:
            arguments = f"&{element}, {converted(value, dtype, own)}"
            is_sum = store.fold is add
            self.line(
                f"add_atomically({arguments});" if is_sum else f"fold_atomically({arguments}, {_fold(store, own)});"
            )
            return
        if store.onto:
            value = f"{_fold(store, dtype)}({converted(self.value(store.target), own, dtype)}, {value})"
        self.line(f"{element} = {f'packed({value})' if own == HALF else converted(value, dtype, own)};")
