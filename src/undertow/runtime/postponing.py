"""The runs that an error or an interrupt has cut short, or kept from beginning.

They leave the queue, since one of them may be a mistake that takes hours or can never fit in memory. Each result gets
a `Postponed` for its data, and is computed when it is next used, with no more than it needs. So the parameters that a
step has updated can be read, whatever else was in their block.

References go only from results to operands. What the program lets go of is therefore freed at once.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from undertow.backends.interpreter import Journal
from undertow.backends.memory import Resident
from undertow.ir.generalise import named_sizes
from undertow.runtime import launches
from undertow.runtime.programs import bytes_of
from undertow.runtime.runs import Run
from undertow.runtime.values import Value

ARRAYS = (np.ndarray, Resident)


class Postponed:
    """Result number `slot` of a task, which computes it into `result`."""

    __slots__ = ("__weakref__", "result", "slot", "task")

    def __init__(self, task: _Task, slot: int) -> None:
        self.result = Value()
        self.task = task
        self.slot = slot

    @property
    def data(self) -> Any:
        return self.result.data


def _awaited(values: Iterable[Value]) -> list[Postponed]:
    return [value.data for value in values if type(value.data) is Postponed and value.data.data is None]


class _Task:
    """A run that refers weakly to its results. It keeps its inputs, so no later attempt can overwrite them."""

    def __init__(self, run: Run) -> None:
        self.block, self.inputs, self.scalars = run.block, run.inputs, run.scalars
        self._launch, self._progress = run.launch, run.progress
        self.results: list[weakref.ref[Postponed]] = []

    def _missing(self) -> list[Postponed]:
        return [result for reference in self.results if (result := reference()) and result.data is None]

    def launch_for(self, slots: set[int]) -> Any:
        """A launch that stores these results, and those on the way to them that are no larger."""
        if type(self._progress) is Journal:
            self._progress.undo()
            self._progress = None
        if self._progress is not None:
            return self._launch
        graph, sizes = self.block.program.graph, named_sizes(self.block.sizes)
        on_the_way = set(graph.with_outputs(graph.outputs[slot] for slot in slots).variables())
        largest = max(bytes_of(graph.outputs[slot].type, sizes) for slot in slots)
        others = {result.slot: graph.outputs[result.slot] for result in self._missing()}
        free = [slot for slot, var in others.items() if var in on_the_way and bytes_of(var.type, sizes) <= largest]
        return launches.exactly(self.block, slots.union(free))

    def inputs_read(self, launch: Any) -> list[Value]:
        graph = launch.variant.graph
        read = {*graph.outputs, *(var for node in graph.nodes for var in node.operands)}
        return [value for value, var in zip(self.inputs, graph.inputs) if var in read]

    def run(self, launch: Any) -> Run:
        read = self.inputs_read(launch)
        collect(read)
        # An input that this launch does not read may never be computed, and any array can stand in for it.
        inputs = [x if isinstance(x.data, ARRAYS) or x in read else Value(data=np.empty(0)) for x in self.inputs]
        results = [postponed.result if (postponed := reference()) else Value() for reference in self.results]
        return Run(self.block, inputs, self.scalars, results, launch, self._progress)

    def release(self) -> None:
        """Have the results that are computed let go of this task."""
        for reference in self.results:
            if (result := reference()) and result.data is not None and hasattr(result, "task"):
                del result.task


def postpone(run: Run) -> None:
    """This can be done again after an interrupt."""
    task = _Task(run)
    results = [Postponed(task, slot) for slot in range(len(run.results))]
    task.results = list(map(weakref.ref, results))
    for value, result in zip(run.results, results):
        if not isinstance(value.data, ARRAYS):
            value.data = result


def collect(values: Iterable[Value]) -> None:
    """Give the values whatever has been computed for them since they were postponed."""
    for value in values:
        if type(value.data) is Postponed and value.data.data is not None:
            value.data = value.data.data


def _makers_first(wanted: list[Postponed]) -> list[_Task]:
    found: dict[_Task, None] = {}
    stack = [result.task for result in wanted]
    while stack:
        if missing := [result.task for result in _awaited(stack[-1].inputs) if result.task not in found]:
            stack += dict.fromkeys(missing)
        else:
            found[stack.pop()] = None
    return list(found)


def _plan(wanted: list[Postponed]) -> list[tuple[_Task, Any]]:
    """The tasks that it takes, each with its launch, the last first."""
    slots: dict[_Task, set[int]] = defaultdict(set)
    for result in wanted:
        slots[result.task].add(result.slot)
    plan = []
    for task in reversed(_makers_first(wanted)):
        if task in slots:
            launch = task.launch_for(slots[task])
            plan.append((task, launch))
            for result in _awaited(task.inputs_read(launch)):
                slots[result.task].add(result.slot)
    return plan


def runs_for(values: Iterable[Value]) -> Iterator[Run]:
    """The runs, in order, that compute what is postponed of `values`. Launch each before asking for the next."""
    plan = _plan(_awaited(values))
    while plan:
        task, launch = plan.pop()
        yield task.run(launch)
        task.release()
