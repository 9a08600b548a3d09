"""A schedule as one LLVM module. Its entry takes a frame (see `frames`) and returns false if Python has raised."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from undertow.backends.cpu import frames, routines, stopping
from undertow.backends.cpu.assembler import Function, Module, Operand, Val
from undertow.backends.cpu.nests import call_nest, evaluated, memory_kind
from undertow.backends.cpu.products import call_product
from undertow.backends.cpu.stopping import Meter
from undertow.backends.cpu.target import Target
from undertow.backends.cpu.workers import PARALLEL
from undertow.compiler.loops import Buffer, HostCall, Nest, Origin, Parallel, Product, Schedule, Step
from undertow.compiler.tiling import PARALLEL_WORK
from undertow.ir import Dim
from undertow.ir.sizes import estimate, substitute

ENTRY = "block"


class Emitted(NamedTuple):
    """
    Attributes:
        needs: The matrix products that the code calls, by symbol.
        host_calls: In the order of the numbers that the code passes to the host function.
    """

    text: str
    needs: frozenset[str]
    host_calls: list[HostCall]


def emit(schedule: Schedule, target: Target, is_stoppable: bool = False) -> Emitted:
    module = Module()
    needs: set[str] = set()
    with module.function(ENTRY, "i1", "ptr") as f:
        emitter = _StepEmitter(f, schedule, target, needs, is_stoppable)
        emitter.all_steps()
        f.ret(True)
    return Emitted(module.text(), frozenset(needs), emitter.host_calls)


def _is_routine(step: HostCall) -> bool:
    return step.may_be_native and routines.has_routine(step.node)


class _StepEmitter:
    """Emits steps into a function whose first parameter is the frame."""

    def __init__(self, f: Function, schedule: Schedule, target: Target, needs: set[str], is_stoppable: bool) -> None:
        self.f = f
        self.frame = f.parameters[0]
        self.meter = Meter(self.frame) if is_stoppable else None
        self.schedule = schedule
        self.target = target
        self.needs = needs
        self.host_calls: list[HostCall] = []
        self.tile_symbols: dict[str, Val] = {}
        self.typical: dict[str, int] = {}
        self.words = {buffer: word for word, buffer in enumerate(schedule.inputs, frames.FIRST_INPUT)}
        first_output = frames.FIRST_INPUT + len(schedule.inputs)
        for word, output in enumerate(schedule.outputs, first_output):
            if output.origin not in (Origin.PASSED, Origin.REPEATED):
                self.words[output.buffer] = word
        self.first_scalar = first_output + len(schedule.outputs)

    def scalar(self, position: int) -> Val:
        return self.frame.at(self.first_scalar + frames.SCALAR_WORDS * position)

    def symbol(self, name: str) -> Val:
        if name in self.tile_symbols:
            return self.tile_symbols[name]
        letter, number = name[0], int(name[1:])
        return (self.frame.at(frames.SIZES).load("ptr").at(number) if letter == "s" else self.scalar(number)).load()

    def dim(self, dim: Dim) -> Operand:
        return evaluated(dim, self.symbol)

    def estimate(self, dim: Dim) -> int:
        return estimate(substitute(dim, self.typical))

    def may_reach(self, dim: Dim, bound: int) -> bool:
        largest = substitute(dim, self.typical)
        return not isinstance(largest, int) or largest >= bound

    def address(self, buffer: Buffer | None, offset: Dim) -> Val:
        assert buffer is not None
        if buffer in self.words:
            base = self.frame.at(self.words[buffer]).load("ptr")
        elif buffer in self.schedule.offsets:
            base = self.frame.at(frames.ARENA).load("ptr").at(self.dim(self.schedule.offsets[buffer]), "i8")
        else:
            base = self.scalar(self.schedule.scalars.index(buffer))
        return base.at(self.dim(offset), memory_kind(buffer.dtype)) if offset != 0 else base

    def all_steps(self) -> None:
        """Every step from the frame's `STEP` on, which is the first or else a host call."""
        f, steps, under_way = self.f, self.schedule.steps, self.frame.at(frames.STEP)
        host_calls = [n for n, step in enumerate(steps) if isinstance(step, HostCall) and not _is_routine(step)]
        first = under_way.load()
        if self.meter:
            stopping.begin_watch(self.frame)
        for start, stop in pairwise([0, *host_calls, len(steps)]):
            with f.when(first <= start):
                for position in range(start, stop):
                    if self.meter or position == start:
                        under_way.store(position)
                    self.step(steps[position])
                    if self.meter:
                        self.meter.poll()

    def step(self, step: Step) -> None:
        if isinstance(step, Nest):
            call_nest(self.f, step, self.address, self.symbol, self.target, self.estimate, self.meter)
        elif isinstance(step, Product):
            matrices = [self.address(access.buffer, access.offset) for access in (step.a, step.b, step.c)]
            self.needs |= call_product(
                self.f, step, matrices, self.dim, self.may_reach, self.tile_symbols.get("part"), self.meter
            )
        elif isinstance(step, HostCall) and _is_routine(step):
            addresses = [self.address(access.buffer, 0) for access in step.reads + step.writes]
            routines.call_routine(self.f, step.node, addresses, self.dim, self.meter)
        elif isinstance(step, HostCall):
            self.host_call(step)
        else:
            self.parallel(step)

    def host_call(self, step: HostCall) -> None:
        f, accesses = self.f, step.reads + step.writes
        words = f.stack(f"[{len(accesses) + 1} x i64]")
        words.store(len(self.host_calls))
        self.host_calls.append(step)
        for word, access in enumerate(accesses, 1):
            words.at(word).store(self.address(access.buffer, 0))
        with f.when(~f.call(frames.CALL_HOST, "i1", self.frame.at(frames.HOST).load("ptr"), words, len(accesses) + 1)):
            f.ret(False)

    def parallel(self, step: Parallel) -> None:
        f = Function(self.f.module, "void", ("ptr", "i64"))
        inner = _StepEmitter(f, self.schedule, self.target, self.needs, self.meter is not None)
        part = inner.tile_symbols["part"] = f.parameters[1]
        inner.typical["rows"] = step.tile
        for nest in step.prologue:
            inner.step(nest)
        # Parts begin at whole tiles where the tiles are all full, and otherwise are as equal as can be.
        (rows,) = f.matched(inner.dim(step.rows))
        inner.tile_symbols[step.room] = f.intrinsic("smin", (rows - 1) // step.parts + 1, step.tile)
        unit = step.tile if isinstance(step.rows, int) and step.rows % step.tile == 0 else 1
        start, stop = ((rows // unit) * index // step.parts * unit for index in (part, part + 1))
        with f.loop(start, stop, step.tile) as first:
            inner.tile_symbols.update(first=first, rows=f.intrinsic("smin", stop - first, step.tile))
            for member in step.body:
                inner.step(member)
                if inner.meter:
                    inner.meter.spend(f.intrinsic("umin", inner.dim(member.work()), stopping.WORK_BETWEEN_POLLS))

        f, name = self.f, self.f.module.internal(f)
        is_worth_threads = f.compare("sge", self.dim(step.total_work), PARALLEL_WORK)
        with f.when(is_worth_threads) as otherwise:
            f.call(PARALLEL, "void", f.symbol(name), self.frame, step.parts)
            otherwise()
            with f.loop(0, step.parts) as index:
                f.call(name, "void", self.frame, index)
