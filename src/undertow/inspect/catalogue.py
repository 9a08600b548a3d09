"""The lines and blocks of a report, kept within bounds however long the program runs."""

from __future__ import annotations

import linecache
from collections import Counter, deque
from typing import NamedTuple

from undertow.bounded import remember
from undertow.inspect import changes
from undertow.inspect.records import UNKNOWN, Block, Line, Role
from undertow.inspect.report import Report
from undertow.ir import Kind, Source
from undertow.runtime import programs

MAX_LINES = 20_000
MAX_BLOCKS = 1000
MAX_NODES = 100_000
_MAX_SEEN = 4096
_RELATIVES = 8  # how many earlier blocks a new one is compared with


class Entry(NamedTuple):
    """A program's record, and how many operations each line has in it."""

    record: Block
    operations: list[tuple[Line, int]]


class Catalogue:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._entries: dict[programs.Program, Entry] = {}
        self._nodes = 0
        self._seen: dict[programs.Block, None] = {}
        self._relatives: dict[Source | None, deque[programs.Block]] = {}

    def line(self, source: Source | None) -> Line:
        lines = self._report.lines
        if source is None or (source not in lines and len(lines) >= MAX_LINES):
            source = UNKNOWN
        if source not in lines:
            lines[source] = Line(source)
            if source.file not in self._report.files:
                linecache.checkcache(source.file)
                self._report.files[source.file] = linecache.getlines(source.file)
        return lines[source]

    def entry(self, block: programs.Block, role: Role = "earlier", parts: tuple[int, ...] = ()) -> Entry:
        """A program keeps the first role that it is known to have, and those parts."""
        entry = self._entries.get(block.program)
        if entry is None:
            if len(self._entries) >= MAX_BLOCKS or self._nodes > MAX_NODES:
                self._forget_cheapest()
            nodes, report = block.program.graph.nodes, self._report
            record = Block(len(report.blocks) + report.forgotten, role, block, parts)
            counts = Counter(node.source for node in nodes if node.primitive.kind is not Kind.SOURCE)
            lines = [(self.line(source), counts[source]) for source in dict.fromkeys(node.source for node in nodes)]
            entry = self._entries[block.program] = Entry(record, lines)
            report.blocks[record.number] = record
            self._nodes += len(nodes)
        elif entry.record.role == "earlier":
            entry.record.role, entry.record.parts = role, parts
        return entry

    def is_new(self, block: programs.Block) -> bool:
        """True once for each block, which is when the engine has had to build it."""
        if block in self._seen:
            return False
        remember(self._seen, block, None, _MAX_SEEN)
        return True

    def change(self, block: programs.Block) -> changes.Change | None:
        """What sets a new forward block apart from those before it. It is to be asked before `entry`."""
        nodes = block.program.graph.nodes
        if block.program in self._entries:
            return changes.resized(self._entries[block.program].record.latest, block)
        if not nodes:
            return None
        first = nodes[0].source
        relatives = self._relatives.get(first) or remember(self._relatives, first, deque(maxlen=_RELATIVES), MAX_BLOCKS)
        change = changes.restructured([other for other in relatives if other.program is not block.program], block)
        relatives.append(block)
        return change

    def _forget_cheapest(self) -> None:
        """Their figures stay with their lines."""
        ranked = sorted(self._entries.items(), key=lambda item: item[1].record.seconds)
        for program, (record, _) in ranked[: len(ranked) // 2 + 1]:
            del self._entries[program], self._report.blocks[record.number]
            self._report.forgotten += 1
            self._nodes -= len(program.graph.nodes)
        self._seen = {block: None for block in self._seen if block.program in self._entries}
        for relatives in self._relatives.values():
            for block in [block for block in relatives if block.program not in self._entries]:
                relatives.remove(block)
