"""Sends and receives. MPI still carries the program's own messages, so wildcards, probes and statuses work as ever."""

from __future__ import annotations

from typing import Any

import numpy as np
from mpi4py import MPI

from undertow.arrays.array import Array, cell
from undertow.frontend import contents
from undertow.frontend.mpi import buffers, ledgers, messages, parcels, requests
from undertow.frontend.mpi.buffers import Part
from undertow.frontend.mpi.calls import Call, rule
from undertow.frontend.mpi.channels import SERIALS
from undertow.frontend.mpi.messages import Packet
from undertow.frontend.mpi.parcels import Parcel
from undertow.frontend.operands import real_ndarray
from undertow.recording import loans
from undertow.recording.recorder import read

_ANYONE, _ANY_TAG = MPI.ANY_SOURCE, MPI.ANY_TAG


def _part(call: Call, given: Any, peer: int) -> Part | None:
    buffer = None if peer == MPI.PROC_NULL else buffers.floating(given)
    if buffer is not None:
        call.enrol()
    return None if buffer is None else buffer.whole()


def _as_it_stands(given: Any, peer: int) -> Any:
    """A buffer that holds no floating numbers, in memory that MPI can use."""
    if peer == MPI.PROC_NULL:
        return None
    given = contents.mapped(real_ndarray, given)
    for leaf in contents.leaves(given):
        if isinstance(leaf, np.ndarray):
            loans.recall(leaf)
    return given


def _typed(data: np.ndarray, given: Any) -> Any:
    """A vector, in a type that matches the one that the program has named for `given`."""
    named = given[-1] if isinstance(given, list | tuple) else None
    return [data, named] if isinstance(named, MPI.Datatype) and named.is_predefined else data


class _Outgoing:
    def __init__(self, call: Call, given: Any, destination: int, tag: int) -> None:
        self._call, self._destination, self._tag = call, int(destination), int(tag)
        self._part = _part(call, given, destination)
        if self._part is None:
            self.for_mpi = _as_it_stands(given, destination)
            return
        elements = self._part.read()
        self._value = elements._value if isinstance(elements, Array) else None
        self._data = np.array(elements if self._value is None else read(self._value))
        self.for_mpi = _typed(self._data, given)

    def note(self) -> None:
        if self._part is not None:
            messages.note_buffer(self._call.channel, self._value, self._data, self._destination, self._tag)


class _Incoming:
    def __init__(self, call: Call, given: Any, source: int) -> None:
        self._call, self._posted = call, next(SERIALS)
        self.part = _part(call, given, source)
        if self.part is None:
            self.for_mpi = _as_it_stands(given, source)
        else:
            self._data = np.empty(self.part.size, self.part.vector.dtype)
            self.for_mpi = _typed(self._data, given)

    def finish(self, status: MPI.Status, result: Any = None) -> Any:
        if self.part is not None and not status.Is_cancelled():
            data = self._data[: status.Get_count(MPI.BYTE) // self._data.itemsize]
            self._call.enrol()  # other transforms may be under way by now
            value = messages.arrived_buffer(self._call.channel, data, status.source, status.tag, self._posted)
            self.part.write(cell(value))
        return result


@rule("Send", "Ssend", "Bsend", "Rsend", "Isend", "Issend", "Ibsend", "Irsend")
def send_buffer(call: Call, buf: Any, dest: int, tag: int = 0) -> Any:
    outgoing = _Outgoing(call, buf, dest, tag)
    request = call.original(outgoing.for_mpi, dest, tag)
    outgoing.note()
    return request


@rule("Recv")
def receive_buffer(call: Call, buf: Any, source: int = _ANYONE, tag: int = _ANY_TAG, status: Any = None) -> None:
    incoming, status = _Incoming(call, buf, source), status or MPI.Status()
    call.original(incoming.for_mpi, source, tag, status)
    incoming.finish(status)


@rule("Irecv")
def begin_receiving_buffer(call: Call, buf: Any, source: int = _ANYONE, tag: int = _ANY_TAG) -> Any:
    incoming = _Incoming(call, buf, source)
    request = call.original(incoming.for_mpi, source, tag)
    return request if incoming.part is None else requests.awaited(request, incoming.finish, is_buffer=True)


@rule("Sendrecv")
def swap_buffers(
    call: Call,
    sendbuf: Any,
    dest: int,
    sendtag: int = 0,
    recvbuf: Any = None,
    source: int = _ANYONE,
    recvtag: int = _ANY_TAG,
    status: Any = None,
) -> None:
    outgoing, incoming = _Outgoing(call, sendbuf, dest, sendtag), _Incoming(call, recvbuf, source)
    status = status or MPI.Status()
    MPI.Comm.Sendrecv(call.owner, outgoing.for_mpi, dest, sendtag, incoming.for_mpi, source, recvtag, status)
    outgoing.note()
    incoming.finish(status)


@rule("Sendrecv_replace")
def swap_buffer(
    call: Call,
    buf: Any,
    dest: int,
    sendtag: int = 0,
    source: int = _ANYONE,
    recvtag: int = _ANY_TAG,
    status: Any = None,
) -> None:
    if buffers.floating(buf) is None:
        return call.plainly()
    return swap_buffers(call, buf, dest, sendtag, buf, source, recvtag, status)


def _parcel(call: Call, thing: Any, destination: int) -> tuple[Parcel, Any]:
    """With what mpi4py is to send. A packet tells a rank that gets no gradient, such as an idle worker, to meet."""
    parcel = Parcel(None if destination == MPI.PROC_NULL else thing)
    if parcel.depths:
        call.enrol()
    return parcel, parcel.for_mpi(call.channel, as_packet=ledgers.is_enrolled(call.channel))


def _opened(call: Call, received: Any) -> Any:
    if type(received) is not Packet:
        return received
    if received.depths:
        call.enrol()
    else:
        ledgers.enrol(call.channel)
    return parcels.opened(call.channel, received)


@rule("send", "ssend", "bsend", "isend", "issend", "ibsend")
def send_object(call: Call, obj: Any, dest: int, tag: int = 0) -> Any:
    parcel, sent = _parcel(call, obj, dest)
    request = call.original(sent, dest, tag)
    parcel.note(call.channel, sent, [int(dest)])
    return request


@rule("recv")
def receive_object(call: Call, buf: Any = None, source: int = _ANYONE, tag: int = _ANY_TAG, status: Any = None) -> Any:
    return _opened(call, call.original(buf, source, tag, status))


@rule("irecv")
def begin_receiving_object(call: Call, buf: Any = None, source: int = _ANYONE, tag: int = _ANY_TAG) -> Any:
    request = call.original(buf, source, tag)
    return requests.awaited(request, lambda _, received: _opened(call, received), is_buffer=False)


@rule("sendrecv")
def swap_objects(
    call: Call,
    sendobj: Any,
    dest: int,
    sendtag: int = 0,
    recvbuf: Any = None,
    source: int = _ANYONE,
    recvtag: int = _ANY_TAG,
    status: Any = None,
) -> Any:
    parcel, sent = _parcel(call, sendobj, dest)
    received = call.original(sent, dest, sendtag, recvbuf, source, recvtag, status)
    parcel.note(call.channel, sent, [int(dest)])
    return _opened(call, received)
