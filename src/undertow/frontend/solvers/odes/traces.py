"""One call of the right-hand side, turned into graphs that hold wherever it would take the same branches."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from undertow.arrays.array import Array, cell, wrap
from undertow.backends.memory import HOST
from undertow.bounded import remember
from undertow.frontend.solvers import modes
from undertow.frontend.solvers.odes.mapped import STATE, TIME, Given, Mapped
from undertow.ir import Graph, Kind, Node, Source, Type, Var
from undertow.ir.rewrite import copy_node, inline
from undertow.primitives import elementwise as e
from undertow.primitives.indexing import gather
from undertow.primitives.reductions import reduce_min
from undertow.primitives.sources import literal
from undertow.primitives.views import reshaped
from undertow.recording import borrowing, levels
from undertow.recording.levels import Level
from undertow.recording.recorder import THREAD, computed, live_levels, moved, peek
from undertow.recording.segments import Segment
from undertow.recording.tape import Opaque, origin
from undertow.recording.transcripts import Transcript
from undertow.runtime.programs import Block
from undertow.runtime.values import Value, concrete

Function: TypeAlias = Callable[[Any, Array], Array]

_MAX_FORMULAS = 64
# The kinks of a larger array are left to error control, which is cheaper than finding each.
_FEW_KINKS = 4


class _Listener(Transcript):
    """
    Attributes:
        guards: By register, what was read from it.
        moving: The registers that depend on the state or on a parameter.
        is_local: The call did what a graph cannot repeat at another point.
        has_read_moving: It has read a number that depends on the state or on a parameter.
    """

    keeps_branches = True

    def __init__(self, t: Value, y: Value, time_bit: int) -> None:
        super().__init__([t, y])
        self.guards: dict[int, Value] = {}
        self.moving: set[int] = set()
        self.is_local = self.has_read_moving = False
        self._time_bit = time_bit

    def refuse(self, reason: str, source: Source | None = None) -> None:
        """Values from outside are what a trace is there to find, and it is not kept, so its size does not matter."""

    def add_alias(self, new: Value, old: Value) -> None:
        if not live_levels(new) & ~live_levels(old):
            super().add_alias(new, old)

    def add_run(self, block: Block, inputs: Sequence[Value], scalars: list[Any], results: Sequence[Value]) -> None:
        super().add_run(block, inputs, scalars, results)
        self.moving.update(self.register(x) for x in inputs if live_levels(x) & ~self._time_bit)

    def varies(self, value: Value) -> bool:
        return not self.is_local and super().varies(value)

    def note_read(self, value: Value) -> None:
        self.has_read_moving |= bool(live_levels(value) & ~self._time_bit)
        if not super().varies(value):
            return
        data = peek(value)
        if live_levels(value) or (data.dtype.kind in "fc" and (data != np.round(data)).any()):
            self.is_local = True
        else:
            self.guards[self.register(value)] = value


def _has_python_rule(tape: list[Any]) -> bool:
    return any(_has_python_rule(x.items) if type(x) is Segment else type(x) is Opaque for x in tape)


def _in_range(node: Node, operands: list[Var]) -> Sequence[Var]:
    """A graph also runs at points that take other branches, where an index may be anything."""
    first = 1 if node.primitive is gather else 2
    if node.primitive.kind in (Kind.GATHER, Kind.SCATTER) and "axes" not in node.params:
        lengths: Any = operands[0].shape
        operands[first:] = [e.minimum(e.maximum(x, -n), n - 1) for x, n in zip(operands[first:], lengths)]
    return copy_node(node, operands).results


def _downstream(nodes: Iterable[Node], sources: Iterable[Var]) -> set[Var]:
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.operands):
            found.update(node.results)
    return found


def _all_equal(x: Var, y: Var) -> Var:
    same = e.equal(x, y)
    return reshaped(reduce_min(same, axes=tuple(range(same.ndim))), ()) if same.ndim else same


class Formula:
    """The graphs of a trace, without its numbers. Their inputs are the time, the state and what it was given.

    Attributes:
        tests: Whether the branches are the same, the modes, and each value that the call has checked. None if it is
            smooth everywhere.
        moves: For each mode, whether its surface depends on the state or on a parameter.
    """

    def __init__(self, listener: _Listener, given: list[Value], result: int, every_kink: bool) -> None:
        inputs = [Var(Type(x.signature.shape, x.signature.dtype)) for x in given]
        variables, scalars = {~position: var for position, var in enumerate(inputs)}, []
        for block, registers, _, results in listener.lines:
            graph = block.concrete()
            own = [Var(var.type) for var in graph.scalars]
            variables.update(zip(results, inline(graph, [*(variables[n] for n in registers), *own], _in_range)))
            scalars += own
        output = e.identity(variables[result])
        guarded = [variables[n] for n in listener.guards if math.prod(variables[n].shape)]
        expected = inputs[len(listener.given) :]
        holds = reduce(e.logical_and, map(_all_equal, guarded, expected), literal(True, np.dtype(bool)))

        nodes, in_result = (Graph.of(inputs, scalars, outputs).nodes for outputs in ([output, *guarded], [output]))
        moving = _downstream(nodes, (variables[n] for n in listener.moving))
        varying = _downstream(nodes, [inputs[TIME], inputs[STATE], *(moving if listener.is_local else ())])
        felt = set(in_result)

        def counts(node: Node) -> bool:
            size: Any = math.prod(node.result.shape)
            # The size of a residual, which a loop tests, has kinks wherever rounding puts them.
            is_unfelt = node.primitive in (e.absolute, e.fabs) and node not in felt
            is_minor = node.primitive in modes.KINKS and size > _FEW_KINKS and not every_kink
            return node.result in varying and not (is_unfelt or is_minor)

        breaks = {
            node: found for node in filter(counts, nodes) if (found := modes.break_of(node) or modes.plateau_of(node))
        }
        sizes: list[Any] = [found.mode.shape[0] for found in breaks.values()]
        self.moves = np.repeat([*(node.result in moving for node in breaks), False], [*sizes, 1])
        whole = modes.together(list(breaks.values()))
        checked = [variables[check.register] for check in listener.checks]
        self.result = Mapped(Graph.of(inputs, scalars, [output]))
        self.surfaces = Mapped(Graph.of(inputs, scalars, [whole.surface]))
        is_smooth = not (breaks or guarded or checked)
        self.tests = None if is_smooth else Mapped(Graph.of(inputs, scalars, [holds, whole.mode, *checked]))


_formulas: dict[Hashable, Formula] = {}


class Trace:
    """A call at one point.

    Attributes:
        is_local: The graphs have the values at this point alone, and perhaps not the derivatives: the call has read a
            number, or has used a function whose rule is written in Python.
        parameters: By the position of the input, each differentiated value that the call has used.
        choices: If it has read a number that can move, a hash of all that it may have decided by that.
    """

    def __init__(self, function: Function, t: float, y: np.ndarray, every_kink: bool, follows_time: bool) -> None:
        point = [borrowing.adopt(np.array(x)) for x in (t, y)]
        outer, recorder = levels.active(), THREAD.recorder
        marks, transcript = [len(level.tape) for level in outer], recorder.transcript
        clock, state = Level(), Level()
        state.follows_autograd = any(level.follows_autograd for level in outer[-1:])

        def call() -> tuple[_Listener, Value]:
            (time,), (start,) = clock.track(point[:1]), state.track(point[1:])
            listener = _Listener(time, start, clock.bit)
            return listener, listener.listen(lambda: function(wrap(time) if follows_time else t, cell(start))._value)

        try:
            listener, output = clock.run(state.run, call)
        finally:
            recorder.transcript = transcript
        taped = [clock.tape, state.tape, *(level.tape[mark:] for level, mark in zip(outer, marks))]
        is_opaque = not follows_time or any(map(_has_python_rule, taped))
        listener.is_local |= is_opaque

        result = listener.register(output)
        used = [moved(value, HOST) for value in listener.given[STATE + 1 :] if value is not None]
        for value in used:
            computed(value)
        expected = [concrete(data) for data in map(peek, listener.guards.values()) if data.size]
        self.is_local, self.checks, self.value = listener.is_local, listener.checks, output
        self.given = Given(used + expected, [number for line in listener.lines for number in line.scalars])
        self.parameters = {position: x for position, x in enumerate(used, STATE + 1) if live_levels(x)}
        self.choices = None
        if listener.is_local and listener.has_read_moving and not is_opaque:
            constants = [origin(x) if live_levels(x) else peek(x).tobytes() for x in used]
            self.choices = hash(
                (repr(self.given.scalars), *constants, sum(len(line.results) for line in listener.lines))
            )
        inputs = [*point, *self.given.values]
        key = (
            *((line.block.program, line.block.sizes, line.inputs) for line in listener.lines),
            tuple((x.signature.shape, x.signature.dtype) for x in inputs),
            (result, tuple(listener.guards), tuple(check.register for check in listener.checks)),
            (frozenset(listener.moving), listener.is_local, every_kink),
        )
        self.formula = _formulas.get(key) or remember(
            _formulas, key, Formula(listener, inputs, result, every_kink), _MAX_FORMULAS
        )

    def test(self, t: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At which points a call would do the same, and a row of modes for each."""
        if self.formula.tests is None:
            return np.ones(len(t), bool), np.zeros((len(t), 1), int)
        holds, found, *checked = self.formula.tests.values(self.given, t, y)
        for check, data in zip(self.checks, checked):
            if holds.any() and check.is_bad(data[holds]):
                holds[holds] = [not check.is_bad(np.asarray(row)) for row in data[holds]]
        return holds, found
