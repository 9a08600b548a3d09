"""What `explain` has found, apart from the ways of showing it."""

from __future__ import annotations

from collections import Counter

from undertow.inspect.memory import Moment
from undertow.inspect.records import Block, Finding, Line, Loop
from undertow.ir import Source


class Results:
    """
    Attributes:
        findings: The few things worth changing.
        loops: The hot ones, by their first lines.
        recomputed: For each line, how many of its runs were made again to keep within the `budget` of memory.
        blocks: By number. Of very many, the costliest are kept; `forgotten` counts the rest.
        seconds: By activity, without what watching took.
        timeline: The memory of arrays, run by run. A block that was compiled later counts as if it had been already.
        warm_up_bytes: The most that they took in fact, which is more if the interpreter needed it.
        files: The lines of each, as they were when it was first met. It may be edited during a long run.
    """

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.lines: dict[Source, Line] = {}
        self.loops: dict[Source, Loop] = {}
        self.recomputed: Counter[Source] = Counter()
        self.budget = 0.0
        self.blocks: dict[int, Block] = {}
        self.forgotten = 0
        self.seconds: dict[str, float] = {}
        self.operations: Counter[str] = Counter()
        self.timeline: list[Moment] = []
        self.warm_up_bytes = 0
        self.files: dict[str, list[str]] = {}

    @property
    def peak_bytes(self) -> int:
        """The most that the arrays which Undertow computed took at once, without warming up."""
        return max((moment.nbytes for moment in self.timeline), default=0)
