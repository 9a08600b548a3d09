"""The collective calls on buffers of floating numbers. Apart from a sum, each moves the parts as objects.

A form that does not block does all its work at once, and gives a request that is complete.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from mpi4py import MPI

from undertow.arrays.array import Array, cell, value_of
from undertow.frontend.mpi import buffers, messages
from undertow.frontend.mpi import object_collectives as objects
from undertow.frontend.mpi.buffers import Buffer, Part, is_in_place
from undertow.frontend.mpi.calls import Call, rule

_REDUCTIONS: list[tuple[MPI.Op, Any]] = [(MPI.SUM, np.sum), (MPI.PROD, np.prod), (MPI.MAX, np.max), (MPI.MIN, np.min)]


class _NoGradient(Exception):
    """The call can be made as it stands."""


def _collective(*names: str) -> Callable[[Callable[..., None]], None]:
    def enter(function: Callable[..., None]) -> None:
        @rule(*names, *(f"I{name.lower()}" for name in names))
        def run(call: Call, *arguments: Any, **keywords: Any) -> Any:
            try:
                function(call, *arguments, **keywords)
            except _NoGradient:
                return call.plainly()
            return None if call.name in names else MPI.COMM_SELF.Isend(b"", MPI.PROC_NULL)

    return enter


def _floating(given: Any, is_varying: bool = False) -> Buffer:
    if (buffer := buffers.floating(given, is_varying)) is None:
        raise _NoGradient
    return buffer


def _blocks(call: Call, given: Any, first: Buffer | None = None) -> list[Part]:
    """One part for each rank. `first` is the call's other buffer, if that has been looked at."""
    is_varying = call.name.endswith("v")
    buffer = _floating(given, is_varying) if first is None else buffers.like(first, given, is_varying)
    return (buffer.varying_blocks if is_varying else buffer.blocks)(call.channel.size)


def _write(parts: list[Part], received: list[Any]) -> None:
    for part, values in zip(parts, received):
        if values is not None:
            part.write(values)


@_collective("Bcast")
def bcast(call: Call, buf: Any, root: int = 0) -> None:
    part, is_root = _floating(buf).whole(), root == call.channel.rank
    received = objects.bcast(call, part.read() if is_root else None, root)
    if not is_root:
        part.write(received)


@_collective("Gather", "Gatherv")
def gather(call: Call, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
    is_root = root == call.channel.rank
    own = None if is_root and is_in_place(sendbuf) else _floating(sendbuf)
    parts = _blocks(call, recvbuf, own) if is_root else []
    _write(parts, objects.gather(call, None if own is None else own.whole().read(), root) or [])


@_collective("Scatter", "Scatterv")
def scatter(call: Call, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
    is_root = root == call.channel.rank
    own = None if is_root and is_in_place(recvbuf) else _floating(recvbuf)
    received = objects.scatter(call, [part.read() for part in _blocks(call, sendbuf, own)] if is_root else None, root)
    if own is not None:
        own.whole().write(received)


@_collective("Allgather", "Allgatherv")
def allgather(call: Call, sendbuf: Any, recvbuf: Any) -> None:
    own = None if is_in_place(sendbuf) else _floating(sendbuf)
    parts = _blocks(call, recvbuf, own)
    _write(parts, objects.allgather(call, (parts[call.channel.rank] if own is None else own.whole()).read()))


@_collective("Alltoall", "Alltoallv")
def alltoall(call: Call, sendbuf: Any, recvbuf: Any) -> None:
    parts = _blocks(call, recvbuf)
    own = parts if is_in_place(sendbuf) else _blocks(call, sendbuf, _floating(recvbuf, call.name.endswith("v")))
    _write(parts, objects.alltoall(call, [part.read() for part in own]))


def _reduced(call: Call, buffer: Buffer, part: Part, op: MPI.Op, count: int | None = None) -> Any:
    """`op` over the parts of the first `count` ranks, or of all."""
    own = part.read()
    poll = call.agree(messages.depths_of([own._value] if isinstance(own, Array) else []), f"{own.dtype}{own.shape}")
    reduction = next((function for known, function in _REDUCTIONS if op == known), None)
    if reduction is None or not buffer.has_own_type:
        if poll.depths:
            raise call.refusal(
                "has a gradient only for SUM, PROD, MAX and MIN, in the buffer's own datatype",
                "Gather the parts and combine them with NumPy",
            )
        raise _NoGradient
    if not poll.is_same_detail:
        raise ValueError(f"{call.name}: expected {own.size} elements of {own.dtype} from every rank, as from this one.")
    if reduction is np.sum and count is None:
        return cell(messages.summed(call.channel, value_of(own), poll.depths))
    parts = objects.allgather(call, own)[:count]
    return reduction(np.stack(parts), axis=0) if parts else None


def _operand(sendbuf: Any, recvbuf: Any) -> Buffer:
    return _floating(recvbuf if is_in_place(sendbuf) else sendbuf)


def _write_whole(call: Call, own: Buffer, recvbuf: Any, result: Any) -> None:
    part = buffers.like(own, recvbuf).whole()
    if part.size != len(result):
        raise ValueError(f"{call.name}: expected a receive buffer of {len(result)} elements, got {part.size}.")
    part.write(result)


@_collective("Reduce")
def reduce(call: Call, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0) -> None:
    own = _operand(sendbuf, recvbuf)
    result = _reduced(call, own, own.whole(), op)
    if objects.is_root(call, root):
        _write_whole(call, own, recvbuf, result)


@_collective("Allreduce", "Scan", "Exscan")
def reduce_to_all(call: Call, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
    own, name, rank = _operand(sendbuf, recvbuf), call.name.lower(), call.channel.rank
    count = rank if name.endswith("exscan") else rank + 1 if name.endswith("scan") else None
    if (result := _reduced(call, own, own.whole(), op, count)) is not None:
        _write_whole(call, own, recvbuf, result)


@_collective("Reduce_scatter_block")
def reduce_scatter_block(call: Call, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
    own, channel = _operand(sendbuf, recvbuf), call.channel
    # A count in the buffer's description is that of one block.
    whole = own if own.counts is None else own._replace(counts=own.counts * channel.size)
    result = _reduced(call, own, whole.whole(), op)
    buffers.like(own, recvbuf).whole().write(result.reshape(channel.size, -1)[channel.rank])


@_collective("Reduce_scatter")
def reduce_scatter(call: Call, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: MPI.Op = MPI.SUM) -> None:
    own, channel = _operand(sendbuf, recvbuf), call.channel
    result, part = _reduced(call, own, own.whole(), op), buffers.like(own, recvbuf).whole()
    edges = [0, *accumulate(channel.comm.allgather(part.size) if recvcounts is None else map(int, recvcounts))]
    if edges[-1] != len(result):
        raise ValueError(f"{call.name}: expected counts that add up to {len(result)}, got {edges[-1]}.")
    part.write(result[edges[channel.rank] : edges[channel.rank + 1]])
