"""The observer behind `explain`.

It keeps no run, value or array beyond the call that shows it one, since reference counts decide what is computed and
what may be overwritten. Whatever it times, its own work included, is taken off one clock. What is left on that clock
between two events is the Python of the program, and of recording.

What is done only once belongs to no line, and counts as starting up: a stretch in which a module was imported, and the
first recording of a block.
"""

from __future__ import annotations

import math
import sys
import threading
import weakref
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from undertow.backends.memory import HOST, Resident
from undertow.bounded import remember
from undertow.counters import stats
from undertow.holding import Held
from undertow.inspect import causes
from undertow.inspect.catalogue import Catalogue, Entry
from undertow.inspect.findings import findings_in
from undertow.inspect.memory import Ledger
from undertow.inspect.profiles import Profile, is_interpreted, profile_of
from undertow.inspect.records import Block, Event, Line, Loop, Role
from undertow.inspect.report import Report
from undertow.ir import Node, Source
from undertow.observing import Observer, Reason
from undertow.recording import levels
from undertow.runtime.launches import Launch
from undertow.runtime.queue import LOCK
from undertow.runtime.runs import Run
from undertow.runtime.values import Value

_MAX_TOKENS = 1 << 14
_MAX_PROFILES = 512
_MAX_ENDINGS = 16
_MIN_COPY_BYTES = 32 << 10
# The most that recording a node takes, when it has been recorded before and when not. More is the program's own Python.
_KNOWN_SECONDS, _NEW_SECONDS = 20e-6, 500e-6
_BLOCK_AS_NODES = 4

_ACTIVITIES = ("machine code", "GPU launches", "NumPy", "recording", "compiling", "starting up")


@dataclass(slots=True)
class _Made:
    """A recent forward run: the number of its block, and a bit for each of its results that is on a tape."""

    number: int
    saved: int = 0


class _Running(NamedTuple):
    launch: Any
    inputs: list[weakref.ref[Any]]
    results: list[Any]
    numpy_seconds: float
    start: float


class _Thread(threading.local):
    is_calling = False


def _untimed(method: Callable[..., Any]) -> Any:
    """The method takes the engine's lock, and its time does not count."""

    @wraps(method)
    def untimed(self: Collector, *arguments: Any) -> Any:
        with Held(LOCK):
            self._tick()
            try:
                return method(self, *arguments)
            finally:
                self._off_clock += perf_counter() - self._now

    return untimed


def _nbytes(value: Value) -> int:
    return math.prod(value.signature.shape) * value.signature.dtype.itemsize


class Collector(Observer):
    def __init__(self) -> None:
        self.report = Report()
        self._catalogue = Catalogue(self.report)
        self._ledger = Ledger()
        self._made: OrderedDict[int, _Made] = OrderedDict()
        self._saving: set[tuple[int, int]] = set()
        self._tapes: weakref.WeakKeyDictionary[Any, Counter[Any]] = weakref.WeakKeyDictionary()
        self._profiles: dict[tuple[Any, bool], Profile] = {}
        self._running: list[_Running] = []
        self._thread = _Thread()
        self._spent = dict.fromkeys(_ACTIVITIES, 0.0)
        self.begin()

    def begin(self) -> None:
        self._counters = stats()
        self._off_clock = 0.0
        self._start = self._mark = self._now = self._last_tick = perf_counter()
        self._modules = len(sys.modules)

    def end(self) -> None:
        report, counters = self.report, stats()
        other = perf_counter() - self._start - self._off_clock - self._spent["recording"]
        report.seconds = {**self._spent, "other Python": max(other, 0.0)}
        report.operations["native"] = counters.native_ops - self._counters.native_ops
        report.operations["interpreted"] = counters.interpreted_ops - self._counters.interpreted_ops
        peak, report.timeline, report.warm_up_bytes = self._ledger.summary()
        for source, nbytes in peak.by_line.items():
            self._catalogue.line(source).peak_bytes += nbytes
        recurring = sum(report.seconds.values()) - self._spent["compiling"] - self._spent["starting up"]
        report.findings = findings_in(report.lines.values(), report.loops.values(), recurring)

    def _spend(self, activity: str, seconds: float) -> None:
        self._spent[activity] += seconds
        self._off_clock += seconds
        self._last_tick = min(self._last_tick, perf_counter() - self._off_clock)

    def _has_imported(self) -> bool:
        """Whether a module was imported since this was last asked."""
        before, self._modules = self._modules, len(sys.modules)
        return before != self._modules

    def _tick(self) -> float:
        """Read the clock. It is put back to the last reading if a module was imported since."""
        self._now = perf_counter()
        if self._has_imported():
            self._spend("starting up", max(self._now - self._off_clock - self._last_tick, 0.0))
        self._last_tick = self._now - self._off_clock
        return self._last_tick

    def _lap(self) -> float:
        """The time on the clock since the last lap."""
        before, self._mark = self._mark, self._now - self._off_clock
        return max(self._mark - before, 0.0)

    # Recording

    def _recorded(self, entry: Entry, is_new: bool) -> None:
        nodes = sum(count for _, count in entry.operations)
        seconds = min(self._lap(), (nodes + _BLOCK_AS_NODES) * (_NEW_SECONDS if is_new else _KNOWN_SECONDS))
        if is_new and not entry.record.novelty:
            self._spend("starting up", seconds)
            self._mark -= seconds
            return
        self._spent["recording"] += seconds
        for line, count in entry.operations:
            line.record_seconds += seconds * count / (nodes or 1)
        if is_new and entry.record.novelty:
            entry.record.novelty.seconds += seconds

    @_untimed
    def taped(self, token: int, saved: Sequence[Value]) -> None:
        self._saving.update((value.run, value.slot) for value in saved)

    @_untimed
    def closed(self, run: Run, reason: Reason) -> None:
        block, inputs, results = run.block, run.inputs, run.results
        catalogue = self._catalogue
        is_new = catalogue.is_new(block)
        change = catalogue.change(block) if is_new else None
        entry = catalogue.entry(block, "forward")
        record = entry.record
        record.latest = block
        if change:
            line = catalogue.line(change.source)
            event = record.novelty = line.event("change", change.what)
            event.detail, event.latest = change.example, line.operations
            event.count += 1
        self._recorded(entry, is_new)
        for line, count in entry.operations:
            line.operations += count

        if reason == "read" and not causes.of_read():
            reason = "transform"
        ending = reason, catalogue.line(causes.user_line()).source
        if ending in record.endings or len(record.endings) < _MAX_ENDINGS:
            record.endings[ending] += 1
        self._made[results[0].run] = _Made(record.number)
        if len(self._made) > _MAX_TOKENS:
            self._made.popitem(last=False)
        if self._saving:
            self._note_saved(record, inputs + results)

    def _note_saved(self, record: Block, values: list[Value]) -> None:
        """A value counts once, for the line that made it. One that no run made was there anyway."""
        saving, self._saving = self._saving, set()
        record.saved = tuple(i for i, value in enumerate(values) if (value.run, value.slot) in saving)
        record.saved_bytes = 0
        tape = self._tapes.setdefault(levels.active()[0], Counter())
        for value in map(values.__getitem__, record.saved):
            nbytes, made = _nbytes(value), self._made.get(value.run)
            record.saved_bytes += nbytes
            maker = made and self.report.blocks.get(made.number)
            if made and maker and not made.saved >> value.slot & 1:
                made.saved |= 1 << value.slot
                node = maker.latest.program.graph.outputs[value.slot].node
                line = self._catalogue.line(node.source if node else None)
                tape[line.source] += nbytes
                line.saved_bytes = max(line.saved_bytes, tape[line.source])

    def _derived(self, run: Run, role: Role, parts: list[Block]) -> tuple[Entry, bool]:
        """A block that is made from others is new for their reason."""
        entry = self._catalogue.entry(run.block, role, tuple(part.number for part in parts))
        entry.record.latest = run.block
        is_new = self._catalogue.is_new(run.block)
        if is_new:
            entry.record.novelty = next((part.novelty for part in parts if part.novelty), None)
        return entry, is_new

    @_untimed
    def pulled(self, run: Run, token: int) -> None:
        forward = self.report.blocks.get(self._made[token].number) if token in self._made else None
        self._recorded(*self._derived(run, "backward", [forward] if forward else []))

    @_untimed
    def merged(self, runs: Sequence[Run], run: Run) -> None:
        parts = [self._catalogue.entry(part.block).record for part in runs]
        for part in parts:
            part.merged_runs += 1
        self._derived(run, "merged", parts)

    @_untimed
    def looped(self, source: Source, obstacle: Any, compiling: float, running: float) -> None:
        loop = self.report.loops.setdefault(source, Loop(source))
        line = self._catalogue.line(source)
        if obstacle is None:
            loop.runs += 1
        else:
            loop.obstacles[obstacle.text, obstacle.source and self._catalogue.line(obstacle.source).source] += 1
        loop.seconds += compiling + running
        line.run_seconds += running
        # An import, such as LLVM's, has put the clock back already.
        left = max(self._now - self._off_clock - self._mark, 0.0)
        self._spend("machine code", min(running, left))
        self._spend("compiling", min(compiling, left - min(running, left)))

    @_untimed
    def recomputed(self, runs: Any, budget: float) -> None:
        self.report.budget = budget
        for kind, count in runs.items():
            sources = {kind} if isinstance(kind, Source) else {node.source for node in kind.program.graph.nodes}
            self.report.recomputed.update({self._catalogue.line(source).source: count for source in sources if source})

    # Waiting

    @_untimed
    def _clock(self) -> float:
        return self._now - self._off_clock

    def _since(self, start: float) -> float:
        """Without the time up to the end of a block, which has been counted as recording."""
        return max(self._clock() - max(start, self._mark), 0.0)

    @_untimed
    def _event(self, kind: Any, cause: Callable[[], tuple[str, str] | None]) -> Event | None:
        found = cause()
        return found and self._catalogue.line(causes.user_line()).event(kind, *found)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """The cost of a read is that of stopping. The runs that it waits for would have run anyway."""
        event = None if self._thread.is_calling else self._event("read", causes.of_read)
        start = self._clock()
        yield
        if event:
            event.add(self._since(start))

    @contextmanager
    def calling(self, function: Any) -> Iterator[None]:
        event = self._event("numpy", lambda: ("eager", causes.name_of(function)))
        outer, self._thread.is_calling = self._thread.is_calling, True
        start = self._clock()
        try:
            yield
        finally:
            self._thread.is_calling = outer
        seconds = self._since(start)
        event.add(seconds)
        self._catalogue.line(causes.user_line()).run_seconds += seconds
        self._spend("NumPy", seconds)

    # Running

    def compiled(self, launch: Any, reason: str, seconds: float) -> None:
        is_loading = self._has_imported()  # the first compilation loads the compiler
        self._spend("starting up" if is_loading else "compiling", seconds)
        seconds *= not is_loading
        record = self._catalogue.entry(launch.block).record
        record.compilations[reason] += 1
        record.compile_seconds += seconds
        if record.novelty:
            record.novelty.compilations += 1
            record.novelty.seconds += seconds

    def watch(self, node: Node, function: Callable[..., Any]) -> Callable[..., Any]:
        cause = self._host_cause(node)
        if cause is None:
            return function
        line = self._catalogue.line(node.source)

        def timed(*operands: Any) -> Any:
            start = self._tick()
            result = function(*operands)
            seconds = max(self._tick() - start, 0.0)
            line.event("numpy", *cause).add(seconds)
            line.run_seconds += seconds
            self._spend("NumPy", seconds)
            return result

        return timed

    @_untimed
    def _host_cause(self, node: Node) -> tuple[str, str] | None:
        return causes.of_host_call(node)

    def starting(self, run: Run, is_native: bool) -> None:
        if run.block.devices:
            # A block for the GPU is compiled when first asked about, which would otherwise be during its run.
            before, start, _ = stats(), perf_counter(), run.launch.kernels
            if stats() != before:
                self.compiled(run.launch, "", perf_counter() - start)
        self._start_run(run)

    @_untimed
    def _start_run(self, run: Run) -> None:
        self._ledger.settle()
        inputs = [weakref.ref(value.data) for value in run.inputs if type(value.data) is np.ndarray]
        self._running.append(
            _Running(run.launch, inputs, run.results, self._spent["NumPy"], self._now - self._off_clock)
        )

    @_untimed
    def finished(self) -> None:
        launch, inputs, results, numpy_before, start = self._running.pop()
        seconds, in_numpy = max(self._now - self._off_clock - start, 0.0), self._spent["NumPy"] - numpy_before
        record = self._catalogue.entry(launch.block).record
        record.runs += 1
        record.run_seconds += seconds + in_numpy
        record.wanted = launch.variant.graph
        (self._ran_on_device if launch.block.devices else self._ran_on_host)(launch, record, seconds)

        key = launch, launch.plan is None
        profile = self._profiles.get(key) or remember(self._profiles, key, profile_of(launch), _MAX_PROFILES)
        copies = self._follow(profile, inputs, results)
        self._ledger.end_run(record.number, profile.temporaries, is_interpreted(launch))
        rate = seconds / (profile.work.total() + sum(elements for _, elements in copies) or 1)
        for source, work in profile.work.items():
            line = self._catalogue.line(source)
            line.run_seconds += work * rate
            line.instructions += profile.instructions[source]
        for line, elements in copies:
            line.run_seconds += elements * rate
            line.event("copy", "write").add(elements * rate)

    def _ran_on_host(self, launch: Launch, record: Block, seconds: float) -> None:
        self._spend("machine code" if launch.schedule else "NumPy", seconds)
        if launch.schedule:
            record.native_runs += 1
            record.compiled = launch.schedule, launch.block.sizes
            return
        record.interpreted[launch.why_interpreted()] += 1
        if launch.error and record.sources:
            self._catalogue.line(record.sources[0]).event("numpy", "failure", repr(launch.error)).add(seconds)

    def _ran_on_device(self, launch: Any, record: Block, seconds: float) -> None:
        """The GPU works while the program goes on, so a run takes long only if it waits for something to come back."""
        self._spend("GPU launches", seconds)
        record.gpu_kernels = launch.kernels
        record.native_runs += bool(launch.kernels)
        transfers = launch.transfers
        downloads = sum(transfer.to == HOST for transfer in transfers)
        for to, kind, cause, source in transfers:
            event = self._catalogue.line(source).event("transfer", to, cause)
            event.detail = f"{kind} goes to the {'host' if to == HOST else 'GPU'}: {cause}"
            event.add(seconds / downloads if to == HOST else 0.0)

    def _follow(self, profile: Profile, inputs: list[weakref.ref[Any]], results: list[Any]) -> list[tuple[Line, int]]:
        """Enter a run's results in the ledger. Returns the writes that had to copy, each with its elements."""
        given = {id(reference()) for reference in inputs}
        copies = []
        for slot, source, is_passed, updates in profile.results:
            array: Any = results[slot].data
            if not isinstance(array, np.ndarray | Resident):
                continue
            line, is_given = self._catalogue.line(source), id(array) in given
            if not (is_given and is_passed):
                self._ledger.follow(array, line.source)
                line.in_place += is_given
            if updates and not is_given and type(array) is np.ndarray and array.nbytes >= _MIN_COPY_BYTES:
                copies.append((line, array.size))
        return copies
