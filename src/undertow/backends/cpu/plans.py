"""Bind a block's machine code to sizes: the plan that `runtime.runner` follows, and what serves host calls."""

from __future__ import annotations

import contextvars
import ctypes
import math
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from undertow import observing
from undertow.compiler.loops import HostCall, Origin, Parallel, Schedule, Step
from undertow.ir import Dim, DType, Graph, Kind, Var
from undertow.ir.generalise import named_sizes
from undertow.ir.sizes import Shape, evaluate, evaluate_shape, product, substitute

_MAX_BYTES = _MAX_WORK = 1 << 62
# Work, as the compiler counts it.
_UNSTOPPABLE_WORK = 1 << 30  # a few tenths of a second at most
_WORK_A_FRESH_BYTE = 16  # beside so much work, the cost of fresh memory is slight
_WORK_A_HOST_BYTE = 4
_SMALL_WORK = 20_000
_SMALL_BYTES = 16 << 10  # so much is copied in the time that any host call takes
_TAKING = Origin.REUSED, Origin.UPDATED


class Kernel(NamedTuple):
    """A block's machine code, with what is needed to call it.

    Attributes:
        graph: What was compiled: sizes that were expected to stay are constants in it.
        library: Keeps the code loaded.
    """

    graph: Graph
    schedule: Schedule
    host_calls: list[HostCall]
    is_stoppable: bool
    address: int
    library: Any


class Output(NamedTuple):
    """
    Attributes:
        may_take: It may take over the memory of input number `source`.
        slot: Which of the run's results it is. -1 for none.
    """

    origin: Origin
    may_take: bool
    source: int
    slot: int
    shape: Shape
    dtype: DType
    nbytes: Dim


class Plan(NamedTuple):
    """
    Attributes:
        sizes: None for a plan that serves any small sizes. Its lengths and bytes are then polynomials in them.
        no_return: The first step that overwrites an input.
        host: What serves the host calls.
    """

    kernel: Kernel
    sizes: Sequence[int] | None
    outputs: list[Output]
    arena_bytes: Dim
    work: int
    no_return: int
    host: Callable[[bytes], None] | None

    @property
    def letters(self) -> bytes:
        """The kind of each scalar."""
        return "".join(var.dtype.kind for var in self.kernel.graph.scalars).replace("u", "i").encode()

    @property
    def host_ops(self) -> int:
        return min(len(self.kernel.host_calls), self.kernel.graph.operations())

    @property
    def native_ops(self) -> int:
        return self.kernel.graph.operations() - self.host_ops


def _host_bytes(step: HostCall, known: Mapping[str, int]) -> int:
    return sum(evaluate(access.buffer.nbytes, known) for access in step.reads + step.writes if access.buffer)


def _work(step: Step, known: Mapping[str, int]) -> int:
    return _WORK_A_HOST_BYTE * _host_bytes(step, known) if isinstance(step, HostCall) else evaluate(step.work(), known)


def _takeovers(kernel: Kernel, known: Mapping[str, int]) -> dict[int, int]:
    """The positions of the outputs that may take over an input's memory, each with the first step that writes to it.

    From that step on, the run can neither be stopped nor begin again. So an output has memory of its own if that is
    cheap beside the work that follows, or beside the host calls, which may fail.
    """
    schedule, on_host = kernel.schedule, set(kernel.host_calls)
    first_writes: dict[Any, tuple[int, int, int]] = {}
    work = host_bytes = 0
    for position, step in reversed(list(enumerate(schedule.steps))):
        work += _work(step, known)
        if step in on_host:
            host_bytes += _host_bytes(step, known) + _SMALL_BYTES
        first_writes.update((access.buffer, (position, work, host_bytes)) for access in step.writes)

    takers = {n: output.buffer for n, output in enumerate(schedule.outputs) if output.origin in _TAKING}
    taken_by_step: Counter[int] = Counter()
    for buffer in takers.values():
        position, _, _ = first_writes.setdefault(buffer, (len(schedule.steps), 0, 0))
        taken_by_step[position] += evaluate(buffer.nbytes, known)
    takeovers = {}
    for number, buffer in takers.items():
        position, work, host_bytes = first_writes[buffer]
        is_long = kernel.is_stoppable and work >= max(_UNSTOPPABLE_WORK, _WORK_A_FRESH_BYTE * taken_by_step[position])
        if not is_long and host_bytes < evaluate(buffer.nbytes, known):
            takeovers[number] = position
    return takeovers


def _outputs(kernel: Kernel, known: Mapping[str, int], slots: Sequence[int], takers: Container[int]) -> list[Output]:
    def bounded(dim: Dim) -> Dim:
        return min(dim, _MAX_BYTES) if isinstance(dim, int) else dim

    outputs = []
    for position, (_, (shape, dtype), origin, source) in enumerate(kernel.schedule.outputs):
        lengths, slot = tuple(substitute(dim, known) for dim in shape), slots[position] if position < len(slots) else -1
        nbytes = bounded(product(lengths) * dtype.itemsize)
        outputs.append(Output(origin, position in takers, source, slot, lengths, dtype, nbytes))
    return outputs


def plan_for(kernel: Kernel, sizes: Sequence[int], slots: Sequence[int]) -> Plan:
    """The plan for a run at `sizes` whose outputs go to these `slots` of its results."""
    schedule = kernel.schedule
    known = schedule.with_tiles(named_sizes(sizes))
    takeovers = _takeovers(kernel, known)
    return Plan(
        kernel,
        sizes,
        _outputs(kernel, known, slots, takeovers),
        arena_bytes=min(evaluate(schedule.arena_bytes, known), _MAX_BYTES),
        work=min(sum(_work(step, known) for step in schedule.steps), _MAX_WORK),
        no_return=min(takeovers.values(), default=len(schedule.steps)),
        host=partial(_serve, [_prepared(call, known) for call in kernel.host_calls]),
    )


def general_plan_for(kernel: Kernel, slots: Sequence[int]) -> Plan:
    """The plan for runs of any small sizes, of code that has no host call and so cannot fail."""
    schedule = kernel.schedule
    rooms = {step.room: step.tile for step in schedule.steps if isinstance(step, Parallel)}
    takers = [position for position, output in enumerate(schedule.outputs) if output.origin in _TAKING]
    outputs = _outputs(kernel, rooms, slots, takers)
    return Plan(kernel, None, outputs, substitute(schedule.arena_bytes, rooms), _SMALL_WORK, no_return=0, host=None)


def _quiet_context() -> contextvars.Context:
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    return context


# NumPy keeps its settings in context variables. In this context it does not warn and has its own allocator back.
_quiet = _quiet_context()


class _Prepared(NamedTuple):
    function: Callable[..., Any]
    layouts: list[tuple[tuple[int, ...], Any, Any]]
    operands: int
    overwrites: bool


def _prepared(call: HostCall, known: Mapping[str, int]) -> _Prepared:
    def layout(var: Var) -> tuple[tuple[int, ...], Any, Any]:
        shape = evaluate_shape(var.shape, known)
        return shape, var.dtype, (ctypes.c_char * (math.prod(shape) * var.dtype.itemsize)).from_address

    node, params = call.node, dict(call.node.params)
    if "shape" in params:
        params["shape"] = evaluate_shape(params["shape"], known)
    layouts = [layout(var) for var in node.operands + node.results]
    function = observing.watched(node, partial(node.primitive.reference, **params))
    return _Prepared(function, layouts, len(node.operands), node.primitive.kind is Kind.SCATTER)


def _serve(calls: Sequence[_Prepared], words: bytes) -> None:
    number, *addresses = memoryview(words).cast("q")
    function, layouts, count, overwrites = calls[number]
    arrays = [np.ndarray(shape, dtype, memory(address)) for (shape, dtype, memory), address in zip(layouts, addresses)]
    operands, results = arrays[:count], arrays[count:]
    if overwrites:
        results[0][...] = operands[0]
        operands[0] = results[0]
    try:
        computed = _quiet.copy().run(function, *operands)
    except BaseException as error:
        # The frames of the traceback hold arrays whose memory is about to be freed.
        raise error.with_traceback(None) from None
    finally:
        del arrays, operands
    for result, value in zip(results, computed if len(results) > 1 else [computed]):
        result[...] = value
