"""A `Variant` is a program with a choice of outputs. It is what gets compiled, once that is due."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from undertow import settings
from undertow.compiler.widening import widened
from undertow.ir import Node
from undertow.ir.generalise import named_sizes
from undertow.ir.rewrite import clone, resizer
from undertow.primitives.markers import unmarked
from undertow.runtime.programs import LONG_WORK, Block, Load, Program, bytes_of

if TYPE_CHECKING:
    from undertow.runtime.compilation import Compilation

_SPARE_BYTES = 16 << 10  # storing an unwanted result up to this size is cheaper than compiling a variant without it
# What compiling takes from the caller's thread. A variant is compiled once interpreting it has taken as long.
_COMPILE_SECONDS, _COMPILE_SECONDS_A_NODE = 3e-3, 2.5e-4
_START_SECONDS = 0.15  # what loading LLVM takes. Nothing is compiled until the process has interpreted for as long.
_HUGE_BYTES, _HUGE_BYTES_A_NODE = 192 << 20, 1 << 20  # of all the values that a run makes
_HUGE_WORK = 1 << 31  # about a second of a matrix product, which NumPy would not stop for Ctrl-C
_MAX_SPECIALISATIONS = 8
_MAX_VARIANTS = 16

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

    def compilation_for(self, sizes: Sizes, wide: frozenset[Node], load: Load) -> Compilation | None:
        """One that serves these sizes, begun now if it is due. None stands for any size."""
        is_long = load.work >= LONG_WORK
        for (constants, its_wide, is_stoppable), compilation in self.compilations.items():
            fits = all(constant in (None, size) for constant, size in zip(constants, sizes))
            if fits and wide == its_wide and (is_stoppable or not is_long):
                return compilation
        cost = _COMPILE_SECONDS + _COMPILE_SECONDS_A_NODE * len(self.graph.nodes)
        is_urgent = self._is_huge(load) or settings.current.compile == "now"
        if not is_urgent and (self.seconds < cost or Variant.all_seconds < _START_SECONDS):
            return None
        from undertow.runtime.compilation import Compilation  # it loads the compiler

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


def variant_for(block: Block, wanted: set[int]) -> Variant:
    """A variant that stores what is wanted. One that stores a few small results more will do."""
    current, graph, sizes = settings.current, block.program.graph, named_sizes(block.sizes)
    known: list[Variant] = block.program.derived.setdefault((Variant, current.interpret, current.threads), [])

    def is_small(slot: int) -> bool:
        return bytes_of(graph.outputs[slot].type, sizes) <= _SPARE_BYTES

    near = [variant for variant in known if all(map(is_small, set(variant.slots) - wanted))]
    # Past the limit, each new variant stores all that the last one does, so that their number is bounded.
    near += known[_MAX_VARIANTS - 1 :][-1:]
    for variant in near:
        if wanted.issubset(variant.slots):
            return variant
    # Taking in the last one's results too makes a block with many patterns of use settle on one variant.
    known.append(Variant(block.program, tuple(sorted(wanted.union(near[-1].slots if near else ())))))
    return known[-1]
