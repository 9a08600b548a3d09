"""From a graph to machine code: the Python passes on the caller's thread, LLVM on one of its own.

LLVM runs without the GIL, so the program goes on meanwhile. Python in the background would only take turns with it.
"""

from __future__ import annotations

import operator
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from undertow import settings
from undertow.backends.cpu import blocks, linker, target
from undertow.backends.cpu.arithmetic import is_native
from undertow.backends.cpu.plans import Kernel, Plan, general_plan_for, plan_for
from undertow.backends.cpu.support import Support
from undertow.bounded import remember
from undertow.compiler.loops import Parallel, Schedule
from undertow.compiler.pipeline import schedule_of
from undertow.counters import COUNTERS
from undertow.ir import Graph
from undertow.runtime import background, disk, runner

_MAX_LIBRARIES = 1024

_support: Support | None = None
_libraries: dict[str, linker.Library] = {}


class CompileError(RuntimeError):
    pass


class Compilation:
    """The machine code for a graph, which is there once `kernel` is set.

    It never will be once `error` is, or if it `is_pointless`: most of the graph would run through NumPy anyway, which
    the interpreter does with less ado.
    """

    def __init__(self, graph: Graph, is_urgent: bool, is_stoppable: bool) -> None:
        self._is_stoppable = is_stoppable
        self.kernel: Kernel | None = None
        self.error: Exception | None = None
        self.is_reported = self.is_pointless = False
        _load_llvm()
        self._begin(graph, settings.current, partial(background.submit, wait=is_urgent))
        if isinstance(self.error, RecursionError):
            # The caller's own recursion may have left the passes no room.
            self.error = None
            background.submit(partial(self._begin, graph, settings.current, operator.call), wait=True)

    def _begin(self, graph: Graph, current: settings.Settings, run: Callable[[Callable[[], None]], None]) -> None:
        try:
            schedule = schedule_of(graph, is_native, current.interpret, current.threads)
            emitted = blocks.emit(schedule, target.host(), self._is_stoppable)
        except Exception as error:
            self.error = _detached(error)
            return
        if 2 * len(emitted.host_calls) > graph.operations() and not current.interpret:
            self.is_pointless = True
        else:
            run(partial(self._finish, graph, schedule, emitted, current))

    def _finish(self, graph: Graph, schedule: Schedule, emitted: blocks.Emitted, current: settings.Settings) -> None:
        try:
            library = _library(emitted, current)
            self.kernel = Kernel(
                graph, schedule, emitted.host_calls, self._is_stoppable, library[blocks.ENTRY], library
            )
        except Exception as error:
            self.error = _detached(error)

    def plan(self, sizes: Sequence[int] | None, slots: Sequence[int]) -> Plan:
        """The plan at these sizes, or at any small ones."""
        assert self.kernel is not None and _support is not None
        steps = self.kernel.schedule.steps
        _support.start_workers(max((step.parts for step in steps if isinstance(step, Parallel)), default=1))
        return general_plan_for(self.kernel, slots) if sizes is None else plan_for(self.kernel, sizes, slots)


def _detached(error: Exception) -> Exception:
    """`error` with its traceback as text. The frames would keep the caller's arrays alive."""
    error.add_note("".join(traceback.format_tb(error.__traceback__)))
    error.__context__ = error.__cause__ = None
    return error.with_traceback(None)


def _key(text: str, processor: target.Target) -> str:
    return disk.key_of(text, *processor, linker.version())


def _object_code(
    text: str, processor: target.Target, current: settings.Settings, is_raw: bool = False
) -> tuple[bytes, bool]:
    """The code, and whether it came from the disk."""
    folder, key = current.cache_folder(), _key(text, processor)
    code = disk.load(folder, key)
    if code is not None:
        return code, True
    code = linker.object_code(text, processor, is_raw)
    disk.store(folder, key, code)
    return code, False


def _library(emitted: blocks.Emitted, current: settings.Settings) -> linker.Library:
    global _support
    processor = target.host()
    if _support is None:
        _support = Support(processor, lambda text: _object_code(text, processor, settings.current)[0])
        runner.use_allocator(*_support.allocator)
    return _linked(emitted.text, blocks.ENTRY, _support.symbols(emitted.needs), current, is_raw=False)


def _linked(
    text: str, entry: str, imports: Mapping[str, int], current: settings.Settings, is_raw: bool
) -> linker.Library:
    key = _key(text, processor := target.host())
    if key not in _libraries:
        code, is_from_disk = _object_code(text, processor, current, is_raw)
        remember(_libraries, key, linker.linked(code, imports, [entry]), _MAX_LIBRARIES)
        COUNTERS.disk_hits += is_from_disk
        COUNTERS.compiles += not is_from_disk
    return _libraries[key]


def whole_function(text: str, entry: str) -> linker.Library:
    """Compile scalar code with all of LLVM's passes, and wait for it."""
    current = settings.current
    outcome: list[Any] = []

    def job() -> None:
        try:
            outcome.append(_linked(text, entry, {}, current, is_raw=True))
        except Exception as error:
            outcome.append(_detached(error))

    background.submit(job, wait=True)
    if not outcome or isinstance(outcome[0], Exception):
        raise CompileError("LLVM could not compile a loop.") from next(iter(outcome), None)
    return outcome[0]


@cache
def _load_llvm() -> None:
    def load() -> None:
        with suppress(Exception):  # the caller meets it again
            target.host()

    background.submit(load, wait=True)


def _after_fork_in_child() -> None:
    if _support is not None:
        _support.forget_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
