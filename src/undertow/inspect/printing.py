"""What the compiler makes of a graph, as text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from undertow import settings
from undertow.backends.cpu import blocks, linker, target
from undertow.backends.cpu.arithmetic import is_native
from undertow.compiler import pipeline
from undertow.compiler.loops import Access, Buffer, Expr, HostCall, Nest, Parallel, Product, Schedule, Step
from undertow.ir import Graph, Primitive, Source
from undertow.ir.printer import show


class _SchedulePrinter:
    """A buffer is flat, so an element is `name[offset + stride*index + ...]`, with the indices i0, i1, ..."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.names: dict[Buffer, str] = {}
        outputs = [output.buffer for output in schedule.outputs]
        for prefix, buffers in ("in", schedule.inputs), ("scalar", schedule.scalars), ("out", outputs):
            for position, buffer in enumerate(buffers):
                self.names.setdefault(buffer, f"{prefix}{position}")
        self.given = len(self.names)

    def text(self) -> str:
        steps = [line for step in self.schedule.steps for line in self.step(step)]
        returned = ", ".join(self.name(output.buffer) for output in self.schedule.outputs)
        buffers = list(map(self.declaration, list(self.names)))
        return "\n  ".join(["schedule:", *buffers, *steps, f"return {returned}"])

    def name(self, buffer: Buffer) -> str:
        return self.names.setdefault(buffer, f"temp{len(self.names) - self.given}")

    def declaration(self, buffer: Buffer) -> str:
        where = f" at arena+{self.schedule.offsets[buffer]}" if buffer in self.schedule.offsets else ""
        over = f", over {self.name(buffer.shares)}" if buffer.shares else ""
        return f"{self.name(buffer)}: {buffer.dtype}[{buffer.size}]{where}{over}"

    def element(self, access: Access, indices: Iterable[str] = ()) -> str:
        walked = [(stride, f"i{axis}") for axis, stride in enumerate(access.strides)]
        walked += [(stride, index) for (_, stride), index in zip(access.indirect, indices)]
        terms = [str(access.offset)] if access.offset != 0 else []
        for stride, index in walked:
            if stride != 0:
                terms.append(index if stride == 1 else f"{f'({stride})' if '+' in str(stride) else stride}*{index}")
        position = " + ".join(terms) or "0"
        return f"{self.name(access.buffer)}[{position}]" if access.buffer else f"({position})"

    def step(self, step: Step) -> list[str]:
        if isinstance(step, Parallel):
            inner = [line for member in (*step.prologue, *step.body) for line in self.step(member)]
            return [f"in {step.parts} parts, by tiles of {step.tile} of {step.rows} rows:", *_indented(inner)]
        if isinstance(step, HostCall):
            results, operands = (
                ", ".join(self.name(a.buffer) for a in accesses if a.buffer) for accesses in (step.writes, step.reads)
            )
            return [f"{results} = call {step.node.primitive.name}({operands}){_comment(step.node.source)}"]
        if isinstance(step, Product):
            c, a, b = map(self.element, (step.c, step.a, step.b))
            head = f"product over {list(step.shape)}{', onto its result' * step.onto}:"
            return [head, f"  {c} += {a} * {b}{_comment(step.source)}"]
        return [f"loop over {list(step.shape)}:", *_indented(self.body(step))]

    def body(self, nest: Nest) -> list[str]:
        names: dict[Expr, str] = {}
        lines: list[str] = []
        for expr in nest.exprs:
            arguments = [names[argument] for argument in expr.arguments]
            if isinstance(expr.what, Primitive):
                names[expr] = f"v{len(lines)}"
                lines.append(f"{names[expr]} = {expr.what.name}({', '.join(arguments)}){_comment(expr.source)}")
            else:
                names[expr] = self.element(expr.what, arguments) if isinstance(expr.what, Access) else str(expr.what)
        for store in nest.stores:
            place = self.element(store.access, [names[index] for index in store.target.arguments])
            value = names[store.value]
            if store.fold:
                value = f"reduce {store.fold.name}({value}{f', onto {place}' * store.onto})"
            lines.append(f"{place} = {value}{_comment(store.source if store.fold else None)}")
        return lines


def _indented(lines: list[str]) -> list[str]:
    return ["  " + line for line in lines]


def _comment(source: Source | None) -> str:
    return f"  # {source}" if source else ""


def after_each_pass(graph: Graph) -> dict[str, str]:
    form: Any = graph
    texts = {"recorded": show(graph, sources=True)}
    for name, apply in pipeline.passes(is_native, settings.current.interpret, settings.current.threads).items():
        form = apply(form)
        texts[name] = show(form, sources=True) if isinstance(form, Graph) else _SchedulePrinter(form).text()
    return texts


def assembly(graph: Graph) -> str:
    schedule = pipeline.schedule_of(graph, is_native, settings.current.interpret, settings.current.threads)
    return linker.assembly(blocks.emit(schedule, target.host()).text, target.host())
