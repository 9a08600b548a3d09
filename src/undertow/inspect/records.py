"""What `explain` gathers. None of it refers to an array."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from undertow.compiler.loops import Schedule
from undertow.inspect import printing
from undertow.inspect.kernels import Kernel, kernels_of
from undertow.ir import Graph, Source
from undertow.ir.generalise import named_sizes
from undertow.ir.printer import show
from undertow.runtime import programs

UNKNOWN = Source("<unknown>", 0)

# A value was read; NumPy ran an operation; a block was new; an array was copied for a write; or it changed device.
Kind: TypeAlias = Literal["read", "numpy", "change", "copy", "transfer"]
Role: TypeAlias = Literal["forward", "backward", "merged", "earlier"]


@dataclass
class Event:
    """Something that happens at a line and may be worth avoiding.

    Attributes:
        cause: Which of its kind it is. `findings` has the words for each.
        detail: A name or an example.
        latest: For a change, how many operations its line had recorded when it last happened.
    """

    kind: Kind
    cause: str
    detail: str
    count: int = 0
    seconds: float = 0.0
    compilations: int = 0
    latest: int = 0

    def add(self, seconds: float) -> None:
        self.count += 1
        self.seconds += seconds


@dataclass
class Line:
    """A block's time is measured, and shared among its lines by their operations and sizes.

    Attributes:
        operations: Those that were recorded.
        instructions: A rough count of what ran, forward and backward, as is `run_seconds`.
        saved_bytes: The most of its values that one call of a transform kept for the backward run.
        peak_bytes: What its values took when all arrays together took most.
        in_place: How many of its results took over the memory of an operand.
    """

    source: Source
    operations: int = 0
    instructions: int = 0
    record_seconds: float = 0.0
    run_seconds: float = 0.0
    saved_bytes: int = 0
    peak_bytes: int = 0
    in_place: int = 0
    events: dict[tuple[str, ...], Event] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return self.record_seconds + self.run_seconds

    @property
    def ran_in_numpy(self) -> bool:
        return any(event.kind == "numpy" for event in self.events.values())

    def event(self, kind: Kind, cause: str, detail: str = "") -> Event:
        key = (kind, cause) if kind == "change" else (kind, cause, detail)
        return self.events.setdefault(key, Event(kind, cause, detail))


@dataclass(eq=False)
class Block:
    """The runs of one graph, at whatever sizes.

    Attributes:
        role: A "merged" block runs in place of several others. An "earlier" one is replayed by `jit`, which
            recorded it before the report began.
        parts: The numbers of the blocks that it is the backward block of, or was merged from.
        endings: Why recording stopped, and at which line.
        interpreted: Why runs were not machine code.
        compilations: For each, what made it necessary.
        saved: The positions, among the graph's inputs and then its outputs, of what its last taped run saved.
    """

    number: int
    role: Role
    latest: programs.Block = field(repr=False)
    parts: tuple[int, ...] = ()
    runs: int = 0
    native_runs: int = 0
    merged_runs: int = 0
    run_seconds: float = 0.0
    compile_seconds: float = 0.0
    endings: Counter[tuple[str, Source]] = field(default_factory=Counter)
    interpreted: Counter[str] = field(default_factory=Counter)
    compilations: Counter[str] = field(default_factory=Counter)
    saved: tuple[int, ...] = ()
    saved_bytes: int = 0
    gpu_kernels: int = 0
    compiled: tuple[Schedule, tuple[int, ...]] | None = field(default=None, repr=False)
    wanted: Graph | None = field(default=None, repr=False)
    novelty: Event | None = field(default=None, repr=False)

    @property
    def seconds(self) -> float:
        return self.run_seconds + self.compile_seconds

    @property
    def operations(self) -> int:
        return self.latest.program.graph.operations()

    @property
    def sources(self) -> list[Source]:
        return sorted({node.source for node in self.latest.program.graph.nodes if node.source})

    def kernels(self) -> list[Kernel]:
        """What was fused: the steps of the machine code that last ran. None did if this is empty."""
        return kernels_of(self.compiled[0], named_sizes(self.compiled[1])) if self.compiled else []

    def graph(self) -> str:
        """The graph as it was recorded, at its latest sizes."""
        return show(self.latest.concrete(), sources=True)

    def passes(self) -> dict[str, str]:
        """The graph, and later its loops, after each of the compiler's passes, for the results that were wanted."""
        return printing.after_each_pass(self.latest.concrete(self.wanted))

    def assembly(self) -> str:
        """The code for this processor, at the block's latest sizes. The block need not have been compiled."""
        return printing.assembly(self.latest.concrete(self.wanted))


@dataclass
class Loop:
    """A hot loop.

    Attributes:
        runs, seconds: Those of its machine code, going forward, and of compiling it.
        obstacles: How often each thing left it to the recorder, with the line where that was.
    """

    source: Source
    runs: int = 0
    seconds: float = 0.0
    obstacles: Counter[tuple[str, Source | None]] = field(default_factory=Counter)


class Finding(NamedTuple):
    """Something worth changing. It costs `seconds`, or if its `kind` is "memory", `nbytes`."""

    kind: str
    source: Source
    problem: str
    remedy: str
    seconds: float = 0.0
    nbytes: int = 0
