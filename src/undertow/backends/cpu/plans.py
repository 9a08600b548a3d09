"""Bind a block's machine code to sizes: the plan that `runner` reads, and the function that serves host calls."""

from __future__ import annotations

import contextvars
import ctypes
import math
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from undertow import observing
from undertow.backends.cpu.runner import Entry, Header
from undertow.compiler.loops import HostCall, Origin, Schedule, Step
from undertow.ir import Graph, Kind, Var
from undertow.ir.generalise import named_sizes
from undertow.ir.sizes import evaluate, evaluate_shape

_MAX_BYTES = _MAX_WORK = 1 << 62
# Work, as the compiler counts it.
_UNSTOPPABLE_WORK = 1 << 30  # a few tenths of a second at most
_WORK_A_FRESH_BYTE = 16  # beside so much work, the cost of fresh memory is slight
_WORK_A_HOST_BYTE = 4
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


class Plan(NamedTuple):
    """`words` holds the addresses of the other two, so they go together."""

    words: bytes
    host: Callable[[bytes], None]
    kernel: Kernel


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


def plan_for(kernel: Kernel, sizes: Sequence[int], slots: Sequence[int]) -> Plan:
    """The plan for a run at `sizes` whose outputs go to these `slots` of its results."""
    graph, schedule = kernel.graph, kernel.schedule
    known = schedule.with_tiles(named_sizes(sizes))
    takeovers = _takeovers(kernel, known)

    letters = [ord("i" if var.dtype.kind == "u" else var.dtype.kind) for var in graph.scalars]
    shapes_at = len(Header) + len(sizes) + len(letters) + len(Entry) * len(schedule.outputs)
    entries: list[int] = []
    shapes: list[int] = []
    for position, (_, (shape, dtype), origin, source) in enumerate(schedule.outputs):
        lengths = evaluate_shape(shape, known)
        if origin is Origin.REUSED:
            given = graph.inputs[source]
            if given.dtype != dtype or evaluate_shape(given.shape, known) != lengths:
                origin = Origin.NEW
        slot = slots[position] if position < len(slots) else -1
        nbytes = min(math.prod(lengths) * dtype.itemsize, _MAX_BYTES)
        entries += [origin, source, position in takeovers, slot]
        entries += [id(dtype), len(lengths), shapes_at + len(shapes), nbytes]
        shapes += lengths

    host = partial(_serve, [_prepared(call, known) for call in kernel.host_calls])
    operations = graph.operations()
    on_host = min(len(kernel.host_calls), operations)
    header = [
        kernel.address,
        min(sum(_work(step, known) for step in schedule.steps), _MAX_WORK),
        min(takeovers.values(), default=len(schedule.steps)),
        min(evaluate(schedule.arena_bytes, known), _MAX_BYTES),
        id(host),
        operations - on_host,
        on_host,
        len(sizes),
        len(letters),
        len(schedule.outputs),
    ]
    words = [*header, *sizes, *letters, *entries, *shapes]
    return Plan(struct.pack(f"{len(words)}q", *words), host, kernel)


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
