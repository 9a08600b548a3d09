"""A schedule as one LLVM module. Its entry takes a frame (see `runner`) and returns false if a host call raised."""

from __future__ import annotations

from contextlib import ExitStack
from typing import NamedTuple

from undertow.backends.cpu import routines, runner
from undertow.backends.cpu.assembler import Function, Module, Operand, Val, kind_of
from undertow.backends.cpu.gemm import gemm_name
from undertow.backends.cpu.nests import call_nest, evaluated, memory_kind
from undertow.backends.cpu.target import Target
from undertow.backends.cpu.workers import PARALLEL
from undertow.compiler.loops import Buffer, HostCall, Nest, Origin, Parallel, Product, Schedule, Step
from undertow.compiler.tiling import PARALLEL_WORK
from undertow.ir import Dim
from undertow.ir.sizes import estimate, substitute

ENTRY = "block"
BLAS_NAMES = {"float": "scipy_cblas_sgemm", "double": "scipy_cblas_dgemm"}

_MIN_BLAS_SIDE = 384  # below this on any side, what BLAS spends on packing is not paid back
_ROW_MAJOR, _AS_IS, _TRANSPOSED = 101, 111, 112  # CBLAS's constants


class Emitted(NamedTuple):
    """
    Attributes:
        needs: The matrix products that the code calls, by symbol.
        host_calls: In the order of the numbers that the code passes to the host function.
    """

    text: str
    needs: frozenset[str]
    host_calls: list[HostCall]


def emit(schedule: Schedule, target: Target) -> Emitted:
    module = Module()
    needs: set[str] = set()
    with module.function(ENTRY, "i1", "ptr") as f:
        emitter = _StepEmitter(f, schedule, target, needs)
        for step in schedule.steps:
            emitter.step(step)
        f.ret(True)
    return Emitted(module.text(), frozenset(needs), emitter.host_calls)


class _StepEmitter:
    """Emits steps into a function whose first parameter is the frame."""

    def __init__(self, f: Function, schedule: Schedule, target: Target, needs: set[str]) -> None:
        self.f = f
        self.frame = f.parameters[0]
        self.schedule = schedule
        self.target = target
        self.needs = needs
        self.host_calls: list[HostCall] = []
        self.tile_symbols: dict[str, Val] = {}
        self.typical: dict[str, int] = {}
        self.words = {buffer: word for word, buffer in enumerate(schedule.inputs, runner.FIRST_INPUT)}
        first_output = runner.FIRST_INPUT + len(schedule.inputs)
        for word, output in enumerate(schedule.outputs, first_output):
            if output.origin not in (Origin.PASSED, Origin.REPEATED):
                self.words[output.buffer] = word
        self.first_scalar = first_output + len(schedule.outputs)

    def scalar(self, position: int) -> Val:
        return self.frame.at(self.first_scalar + runner.SCALAR_WORDS * position)

    def symbol(self, name: str) -> Val:
        if name in self.tile_symbols:
            return self.tile_symbols[name]
        letter, number = name[0], int(name[1:])
        return (self.frame.at(runner.SIZES).load("ptr").at(number) if letter == "s" else self.scalar(number)).load()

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
            base = self.frame.at(runner.ARENA).load("ptr").at(self.dim(self.schedule.offsets[buffer]), "i8")
        else:
            base = self.scalar(self.schedule.scalars.index(buffer))
        return base.at(self.dim(offset), memory_kind(buffer.dtype)) if offset != 0 else base

    def step(self, step: Step) -> None:
        if isinstance(step, Nest):
            call_nest(self.f, step, self.address, self.symbol, self.target, self.estimate)
        elif isinstance(step, Product):
            self.product(step)
        elif isinstance(step, HostCall) and step.may_be_native and routines.has_routine(step.node):
            addresses = [self.address(access.buffer, 0) for access in step.reads + step.writes]
            routines.call_routine(self.f, step.node, addresses, self.dim)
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
        with f.when(~f.call(runner.CALL_HOST, "i1", self.frame.at(runner.HOST).load("ptr"), words, len(accesses) + 1)):
            f.ret(False)

    def product(self, step: Product) -> None:
        assert step.c.buffer is not None
        f, kind = self.f, kind_of(step.c.buffer.dtype)
        a, b, c = (self.address(access.buffer, access.offset) for access in (step.a, step.b, step.c))
        with ExitStack() as scopes:
            for axis, length in enumerate(step.shape[:-3]):
                index = scopes.enter_context(f.loop(0, self.dim(length), nonempty=True))
                a, b, c = (
                    address.at(index * self.dim(access.strides[axis]), kind)
                    for address, access in ((a, step.a), (b, step.b), (c, step.c))
                )
            lengths = f.matched(*map(self.dim, step.shape[-3:]))
            (a_row, _, a_inner), (_, b_column, b_inner), (c_row, _, _) = (
                x.strides[-3:] for x in (step.a, step.b, step.c)
            )
            strides = f.matched(*map(self.dim, (a_row, a_inner, b_inner, b_column, c_row)))
            may_be_large = all(self.may_reach(length, _MIN_BLAS_SIDE) for length in step.shape[-3:])
            if may_be_large and 1 in (a_row, a_inner) and 1 in (b_inner, b_column):
                self.needs.add(BLAS_NAMES[kind])
                turned = a_inner != 1, b_column != 1
                leading = strides[turned[0]], strides[2 + turned[1]], strides[4]
                otherwise = scopes.enter_context(f.when(_suits_blas(lengths, leading, turned)))
                _call_blas(kind, lengths, (a, b, c), leading, turned, step.onto)
                otherwise()
            self.needs.add(gemm_name(kind))
            f.call(gemm_name(kind), "void", *lengths, a, *strides[:2], b, *strides[2:4], c, strides[4], step.onto)

    def parallel(self, step: Parallel) -> None:
        f = Function(self.f.module, "void", ("ptr", "i64"))
        inner = _StepEmitter(f, self.schedule, self.target, self.needs)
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

        f, name = self.f, self.f.module.internal(f)
        is_worth_threads = f.compare("sge", self.dim(step.total_work), PARALLEL_WORK)
        with f.when(is_worth_threads) as otherwise:
            f.call(PARALLEL, "void", f.symbol(name), self.frame, step.parts)
            otherwise()
            with f.loop(0, step.parts) as index:
                f.call(name, "void", self.frame, index)


def _suits_blas(lengths: list[Val], leading: tuple[Val, ...], turned: tuple[bool, bool]) -> Val:
    """Whether the product is large, and BLAS can take it: 32-bit lengths, and rows that do not overlap."""
    rows, columns, inner = lengths
    suits = rows.function.constant("i1", True)
    for stride, row in zip(leading, (rows if turned[0] else inner, inner if turned[1] else columns, columns)):
        suits &= stride >= row
    for length in lengths:
        suits &= length >= _MIN_BLAS_SIDE
    for number in *lengths, *leading:
        suits &= number < 1 << 31
    return suits


def _call_blas(
    kind: str,
    lengths: list[Val],
    matrices: tuple[Val, ...],
    leading: tuple[Val, ...],
    turned: tuple[bool, bool],
    onto: bool,
) -> None:
    f = lengths[0].function
    flags = [f.constant("i32", flag) for flag in (_ROW_MAJOR, *(_TRANSPOSED if t else _AS_IS for t in turned))]
    a, b, c = ((address, stride.cast("trunc", "i32")) for address, stride in zip(matrices, leading))
    sides = [length.cast("trunc", "i32") for length in lengths]
    f.call(BLAS_NAMES[kind], "void", *flags, *sides, f.constant(kind, 1), *a, *b, f.constant(kind, onto), *c)
