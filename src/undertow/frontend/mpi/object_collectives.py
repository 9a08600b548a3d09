"""The collective calls in lower case. Each rank's object is a message to the ranks that get it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from mpi4py import MPI

from undertow.arrays.array import Array, cell, value_of
from undertow.dtypes import is_inexact
from undertow.frontend import contents
from undertow.frontend.calls import callee
from undertow.frontend.mpi import messages, parcels
from undertow.frontend.mpi.calls import Call, rule
from undertow.frontend.mpi.parcels import Parcel


def _sent(call: Call, things: Sequence[Any], destinations: Sequence[Sequence[int]]) -> list[Any]:
    """What to give mpi4py for each thing."""
    packed = list(map(Parcel, things))
    call.agree(reduce(or_, (parcel.depths for parcel in packed), 0))
    return [_noted(call, *pair) for pair in zip(packed, destinations)]


def _noted(call: Call, parcel: Parcel, destinations: Sequence[int]) -> Any:
    parcel.note(call.channel, sent := parcel.for_mpi(call.channel), destinations)
    return sent


def _opened(call: Call, received: Sequence[Any]) -> list[Any]:
    return [parcels.opened(call.channel, thing) for thing in received]


def _one_each(call: Call, things: Any) -> tuple[list[Any], list[list[int]]]:
    size = call.channel.size
    things = [None] * size if things is None else list(contents.current(things))
    if len(things) != size:
        raise ValueError(f"{call.name}: expected {size} items, one for each rank, got {len(things)}.")
    return things, [[rank] for rank in range(size)]


def is_root(call: Call, root: int) -> bool:
    if not 0 <= root < call.channel.size:
        raise MPI.Exception(MPI.ERR_ROOT)
    return root == call.channel.rank


@rule("bcast")
def bcast(call: Call, obj: Any, root: int = 0) -> Any:
    (sent,) = _sent(call, [obj if is_root(call, root) else None], [range(call.channel.size)])
    return parcels.opened(call.channel, call.channel.comm.bcast(sent, root))


@rule("gather")
def gather(call: Call, sendobj: Any, root: int = 0) -> Any:
    gathers = is_root(call, root)
    (sent,) = _sent(call, [sendobj], [[int(root)]])
    received = call.channel.comm.gather(sent, root)
    return _opened(call, received) if gathers else None


@rule("scatter")
def scatter(call: Call, sendobj: Any, root: int = 0) -> Any:
    sent = _sent(call, *_one_each(call, sendobj if is_root(call, root) else None))
    return parcels.opened(call.channel, call.channel.comm.scatter(sent, root))


@rule("allgather")
def allgather(call: Call, sendobj: Any) -> list[Any]:
    (sent,) = _sent(call, [sendobj], [range(call.channel.size)])
    return _opened(call, call.channel.comm.allgather(sent))


@rule("alltoall")
def alltoall(call: Call, sendobj: Any) -> list[Any]:
    sent = _sent(call, *_one_each(call, sendobj))
    return _opened(call, call.channel.comm.alltoall(sent))


def _folded(op: Any, things: list[Any]) -> Any:
    """In pairs, as mpi4py does, so that the rounding is the same."""
    combine = op if isinstance(op, MPI.Op) else callee(op)
    while len(things) > 1:
        things = [combine(*things[i : i + 2]) if i + 1 < len(things) else things[i] for i in range(0, len(things), 2)]
    return things[0] if things else None


def _reduced(call: Call, thing: Any, op: Any, count: int, *root: int) -> Any:
    """`op` over the objects of the first `count` ranks."""
    channel, parcel, array = call.channel, Parcel(thing), contents.current(thing)
    is_array = contents.apparent_type(array) is np.ndarray and array.ndim and is_inexact(array.dtype)
    is_sum = is_array and op is MPI.SUM and call.name.endswith("reduce")
    poll = call.agree(parcel.depths, f"{array.dtype}{array.shape}" if is_sum else "")
    if not poll.depths:
        return call.original(parcel.for_mpi(channel), op, *root)
    if is_sum and poll.is_same_detail:
        total: Array = cell(messages.summed(channel, value_of(array), poll.depths))
        return total if count else None
    sent = _noted(call, parcel, root or range(channel.size))
    received = channel.comm.gather(sent, *root) if root else channel.comm.allgather(sent)
    return _folded(op, _opened(call, received or ())[:count])


@rule("reduce")
def reduce_to_root(call: Call, sendobj: Any, op: Any = MPI.SUM, root: int = 0) -> Any:
    return _reduced(call, sendobj, op, call.channel.size if is_root(call, root) else 0, int(root))


@rule("allreduce", "scan", "exscan")
def reduce_to_all(call: Call, sendobj: Any, op: Any = MPI.SUM) -> Any:
    rank, size = call.channel.rank, call.channel.size
    return _reduced(call, sendobj, op, {"allreduce": size, "scan": rank + 1, "exscan": rank}[call.name])
