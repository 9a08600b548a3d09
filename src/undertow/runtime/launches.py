"""How a block runs, given which of its results are wanted: interpreted at first, then as machine code.

A `Launch` is a variant at one block's sizes, and is what a run is given.
"""

from __future__ import annotations

import os
import time
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

from undertow import observing, settings
from undertow.backends.interpreter import Interpreter, Journal
from undertow.bounded import remember
from undertow.compiler.widening import long_sums
from undertow.counters import COUNTERS
from undertow.errors import CompileWarning
from undertow.ir import Node
from undertow.ir.generalise import named_sizes
from undertow.runtime import background, runner, runs
from undertow.runtime.programs import Block, Load, load_of
from undertow.runtime.runs import BaseLaunch, Run
from undertow.runtime.variants import Variant, variant_for

if TYPE_CHECKING:
    from undertow.compiler.loops import Schedule
    from undertow.runtime.compilation import Compilation

MAX_LAUNCHES = 4096
_MAX_NODES = 2500  # only joining thousands of arrays makes more, and code would be no faster at that


class Launch(BaseLaunch):
    is_on_device = False

    def __init__(self, block: Block, variant: Variant) -> None:
        self.block = block
        self.variant = variant
        self.slots = variant.slots
        self._may_compile = settings.current.compile != "off" and len(variant.graph.nodes) <= _MAX_NODES
        self._compilation: Compilation | None = None

    def is_native(self) -> bool:
        """Whether there is machine code by now. Asking may begin to compile it."""
        if self.plan is not None or not self._may_compile:
            return self.plan is not None
        compilation = self._compilation = self._compilation or self._find_compilation()
        if compilation is None:
            return False
        is_general = self.block.is_general
        if compilation.error is not None:
            self._may_compile = False
            _warn_once(compilation, self.variant)
        elif compilation.is_pointless or (is_general and compilation.kernel and compilation.kernel.host_calls):
            self._may_compile = False
        elif compilation.kernel is not None:
            # Should there be no plan, as for an array too large to address, the interpreter fails this one run.
            try:
                self.plan = runner.Plan(compilation.plan(None if is_general else self.block.sizes, self.slots))
            except (OverflowError, MemoryError):
                self._may_compile = False
                return False
            vars(self).pop("_interpreter", None)
        return self.plan is not None

    def _find_compilation(self) -> Compilation | None:
        variant, earlier, start = self.variant, len(self.variant.compilations), time.perf_counter()
        sizes = (None,) * len(self.block.sizes) if self.block.is_general else self.block.sizes
        compilation = variant.compilation_for(sizes, *self._survey)
        if observing.current is not None and len(variant.compilations) > earlier:
            observing.current.compiled(self, variant.why_compiled(), time.perf_counter() - start)
        return compilation

    @property
    def schedule(self) -> Schedule | None:
        """What its machine code does, once there is some."""
        return None if self.plan is None else self.plan.description.kernel.schedule

    @property
    def error(self) -> Exception | None:
        return self._compilation.error if self._compilation else None

    def why_interpreted(self) -> str:
        if self.error:
            return f"compiling failed with {self.error!r}"
        if self._compilation is None:
            if self._may_compile:
                return "it was not yet worth compiling"
            return "compiling is off" if settings.current.compile == "off" else f"it has over {_MAX_NODES} nodes"
        if self._compilation.is_pointless:
            return "most of its operations have no machine code"
        return "its code was not ready" if self._may_compile else "its arrays are too large for machine code"

    @cached_property
    def _survey(self) -> tuple[frozenset[Node], Load]:
        """The sums to widen at these sizes, and the load of a run."""
        sizes = named_sizes(self.block.sizes)
        return long_sums(self.variant.graph, sizes), load_of(self.variant.graph, sizes)

    @cached_property
    def _interpreter(self) -> Interpreter:
        graph = self.variant.graph
        return Interpreter(graph if self.block.is_general else self.block.concrete(graph))

    def interpret(self, run: Run) -> None:
        variant, interpreter, start = self.variant, self._interpreter, time.perf_counter()
        run.progress = journal = Journal(run.inputs)
        outputs = interpreter([value.data for value in run.inputs], run.scalars, journal, run.sizes or ())
        for slot, output in zip(self.slots, outputs):
            if run.results[slot].data is None:  # a number that was computed when it was recorded stays as it was seen
                run.results[slot].data = output
        seconds = time.perf_counter() - start
        variant.seconds += seconds
        Variant.all_seconds += seconds
        COUNTERS.interpreted_ops += variant.operations
        background.give_way()


def _warn_once(compilation: Compilation, variant: Variant) -> None:
    if not compilation.is_reported:
        compilation.is_reported = True
        source = next((node.source for node in variant.graph.nodes if node.source), "an unknown line")
        warnings.warn(
            f"The block that begins at {source} could not be compiled ({compilation.error!r}). It is interpreted "
            "instead, with the same results; UNDERTOW_COMPILE=off silences this.",
            CompileWarning,
            stacklevel=1,
        )


def _new_launch(block: Block, variant: Variant) -> Any:
    if block.devices is None:
        return Launch(block, variant)
    from undertow.runtime.devices import DeviceLaunch  # it imports CuPy

    return DeviceLaunch(block, variant)


# By the block, and the variant or its slots.
LAUNCHES: dict[tuple[Any, ...], Any] = {}


def exactly(block: Block, wanted: set[int]) -> Any:
    """A launch that computes these results and no others."""
    slots = tuple(sorted(wanted))
    key = block, slots
    return LAUNCHES.get(key) or remember(LAUNCHES, key, _new_launch(block, Variant(block.program, slots)), MAX_LAUNCHES)


def choose(block: Block, wanted: set[int]) -> Any:
    """A launch that computes at least these results. The block remembers it."""
    key = block, variant_for(block, wanted)
    return LAUNCHES.get(key) or remember(LAUNCHES, key, _new_launch(*key), MAX_LAUNCHES)


def forget() -> None:
    LAUNCHES.clear()
    runs.forget_launches()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)  # the child has lost the workers, and making a plan starts its own
