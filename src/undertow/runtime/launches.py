"""How a block runs, given which of its results are wanted: interpreted at first, then as machine code.

A `Variant` is a program with a choice of outputs, and is what gets compiled. A `Launch` is a variant at one block's
sizes, and is what a run is given.
"""

from __future__ import annotations

import math
import sys
import time
import warnings
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING, Any

from undertow import observing, settings
from undertow.backends.holder import Holder
from undertow.backends.interpreter import Interpreter, Journal
from undertow.bounded import remember
from undertow.compiler.widening import long_sums, widened
from undertow.counters import COUNTERS
from undertow.errors import CompileWarning
from undertow.ir import Node
from undertow.ir.generalise import named_sizes
from undertow.ir.rewrite import clone, resizer
from undertow.primitives.markers import unmarked
from undertow.runtime.programs import LONG_WORK, Block, Load, Program, bytes_of, load_of

if TYPE_CHECKING:
    from undertow.compiler.loops import Schedule
    from undertow.runtime.compilation import Compilation

MAX_LAUNCHES = 4096
UNWANTED = next(map(sys.getrefcount, [object()]))

_SPARE_BYTES = 16 << 10  # storing an unwanted result up to this size is cheaper than compiling a variant without it
# What compiling takes from the caller's thread. A variant is compiled once interpreting it has taken as long.
_COMPILE_SECONDS, _COMPILE_SECONDS_A_NODE = 3e-3, 2.5e-4
_START_SECONDS = 0.15  # what loading LLVM takes. Nothing is compiled until the process has interpreted for as long.
_HUGE_BYTES, _HUGE_BYTES_A_NODE = 192 << 20, 1 << 20  # of all the values that a run makes
_HUGE_WORK = 1 << 31  # about a second of a matrix product, which NumPy would not stop for Ctrl-C
_MAX_SPECIALISATIONS = 8
_MAX_VARIANTS = 16
_MAX_NODES = 2500  # only joining thousands of arrays makes more, and code would be no faster at that

Sizes = tuple[int | None, ...]


class Variant:
    """
    Attributes:
        compilations: By the sizes that each takes as constants; None stands for a size that is an argument. Also by
            the sums that it widens, and by whether Ctrl-C can stop it.
        seconds: How long it has been interpreted since the last compilation began.
    """

    all_seconds = 0.0

    def __init__(self, program: Program, slots: tuple[int, ...]) -> None:
        self.program = program
        self.slots = slots
        self.graph = unmarked(program.graph.with_outputs(program.graph.outputs[slot] for slot in slots))
        self.operations = self.graph.operations()
        self.compilations: dict[tuple[Sizes, frozenset[Node], bool], Compilation] = {}
        self.seconds = 0.0

    def compilation_for(self, sizes: tuple[int, ...], wide: frozenset[Node], load: Load) -> Compilation | None:
        """One that serves these sizes, begun now if it is due."""
        is_long = load.work >= LONG_WORK
        for (constants, its_wide, is_stoppable), compilation in self.compilations.items():
            fits = all(constant in (None, size) for constant, size in zip(constants, sizes))
            if fits and wide == its_wide and (is_stoppable or not is_long):
                return compilation
        cost = _COMPILE_SECONDS + _COMPILE_SECONDS_A_NODE * len(self.graph.nodes)
        is_urgent = self._is_huge(load) or settings.current.compile == "now"
        if not is_urgent and (self.seconds < cost or Variant.all_seconds < _START_SECONDS):
            return None
        from undertow.runtime.compilation import Compilation

        assert self.program.steady_sizes is not None
        constants = self.program.steady_sizes
        if len(self.compilations) >= _MAX_SPECIALISATIONS:
            constants = (None,) * len(sizes)
        self.seconds = 0.0
        graph = clone(widened(self.graph, wide), resizer(named_sizes(constants)))
        self.compilations[constants, wide, is_long] = Compilation(graph, is_urgent, is_long)
        return self.compilations[constants, wide, is_long]

    def make_due(self) -> None:
        """Have it compiled when it is next asked for, though it has not been interpreted."""
        self.seconds = math.inf

    def why_compiled(self) -> str:
        """What made the latest compilation necessary. Nothing, if it is the program's first."""
        *earlier, (sizes, _, is_stoppable) = self.compilations
        if not earlier:
            others = self.program.derived[Variant, settings.current.interpret, settings.current.threads]
            is_first = not any(other.compilations for other in others if other is not self)
            return "" if is_first else "other results of it were wanted"
        freed = sorted({old for old, new in zip(earlier[-1][0], sizes) if old is not None and old != new})
        if freed:
            return f"a length that had always been {' or '.join(map(str, freed))} changed, and became an argument"
        if is_stoppable and not earlier[-1][2]:
            return "its runs grew long enough to need code that Ctrl-C can stop"
        return "a float32 sum changed length, and with it the precision that it needs"

    def _is_huge(self, load: Load) -> bool:
        """Whether one interpreted run would take longer than compiling does, and far more memory than compiled code."""
        return load.nbytes > _HUGE_BYTES + _HUGE_BYTES_A_NODE * len(self.graph.nodes) or load.work > _HUGE_WORK


class Launch(Holder):
    """`data` is the plan that the native runner follows, or None while there is no machine code."""

    def __init__(self, block: Block, variant: Variant) -> None:
        self.data = None
        self.block = block
        self.variant = variant
        self.slots = variant.slots
        self._may_compile = settings.current.compile != "off" and len(variant.graph.nodes) <= _MAX_NODES
        self._compilation: Compilation | None = None

    def is_native(self) -> bool:
        """Whether there is machine code by now. Asking may begin to compile it."""
        if self.data is not None or not self._may_compile:
            return self.data is not None
        compilation = self._compilation = self._compilation or self._find_compilation()
        if compilation is None:
            return False
        if compilation.error is not None:
            self._may_compile = False
            _warn_once(compilation, self.variant)
        elif compilation.is_pointless:
            self._may_compile = False
        elif compilation.kernel is not None:
            # Should there be no plan, as for an array too large to address, the interpreter fails this one run.
            try:
                self._plan = compilation.plan(self.block.sizes, self.slots)
            except (OverflowError, MemoryError):
                self._may_compile = False
                return False
            self.run_queue = compilation.run_queue
            self.data = self._plan.words
            vars(self).pop("_interpreter", None)
        return self.data is not None

    def _find_compilation(self) -> Compilation | None:
        variant, earlier, start = self.variant, len(self.variant.compilations), time.perf_counter()
        compilation = variant.compilation_for(self.block.sizes, *self._survey)
        if observing.current is not None and len(variant.compilations) > earlier:
            observing.current.compiled(self, variant.why_compiled(), time.perf_counter() - start)
        return compilation

    @property
    def schedule(self) -> Schedule | None:
        """What its machine code does, once there is some."""
        return None if self.data is None else self._plan.kernel.schedule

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
        return Interpreter(self.block.concrete(self.variant.graph))

    def interpret(self, run: list[Any]) -> None:
        _, inputs, scalars, results, _ = run
        variant, interpreter, start = self.variant, self._interpreter, time.perf_counter()
        run.append(journal := Journal(inputs))
        outputs = interpreter([holder.data for holder in inputs], scalars, journal)
        for slot, output in zip(self.slots, outputs):
            results[slot].data = output
        seconds = time.perf_counter() - start
        variant.seconds += seconds
        Variant.all_seconds += seconds
        COUNTERS.interpreted_ops += variant.operations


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


def _variant_for(block: Block, wanted: set[int]) -> Variant:
    """A variant that stores what is wanted. One that stores a few small results more will do."""
    current, graph, sizes = settings.current, block.program.graph, named_sizes(block.sizes)
    known: list[Variant] = block.program.derived.setdefault((Variant, current.interpret, current.threads), [])

    def is_small(slot: int) -> bool:
        return bytes_of(graph.outputs[slot].type, sizes) <= _SPARE_BYTES

    near = [variant for variant in known if all(map(is_small, set(variant.slots) - wanted))]
    near += known[_MAX_VARIANTS - 1 :][
        -1:
    ]  # from here on each takes in the last, whatever that costs, so there is an end
    for variant in near:
        if wanted.issubset(variant.slots):
            return variant
    # Taking in the last one's results too makes a block with many patterns of use settle on one variant.
    known.append(Variant(block.program, tuple(sorted(wanted.union(near[-1].slots if near else ())))))
    return known[-1]


def _new_launch(block: Block, variant: Variant) -> Any:
    if block.devices is None:
        return Launch(block, variant)
    return import_module("undertow.runtime.devices").DeviceLaunch(block, variant)


NOTHING = object()
# By the block and the reference count of each of its results. Changing a setting empties this.
LAUNCHES: dict[tuple[Any, ...], Any] = {}


def exactly(block: Block, wanted: set[int]) -> Any:
    """A launch that computes these results and no others."""
    slots = tuple(sorted(wanted))
    key = block, slots
    return LAUNCHES.get(key) or remember(LAUNCHES, key, _new_launch(block, Variant(block.program, slots)), MAX_LAUNCHES)


def choose(key: tuple[Any, ...]) -> Any:
    """The launch for a key that `LAUNCHES` lacks, or `NOTHING` if no result is wanted."""
    block, *counts = key
    wanted = {slot for slot, count in enumerate(counts) if count > UNWANTED}
    if not wanted:
        return remember(LAUNCHES, key, NOTHING, MAX_LAUNCHES)
    shared = block, _variant_for(block, wanted)
    launch = LAUNCHES.get(shared) or remember(LAUNCHES, shared, _new_launch(*shared), MAX_LAUNCHES)
    return remember(LAUNCHES, key, launch, MAX_LAUNCHES)
