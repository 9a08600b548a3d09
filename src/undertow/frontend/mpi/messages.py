"""The three ways in which a differentiated value crosses between ranks, each with its adjoint.

| Kind | How the receiver learns which levels track it |
|---|---|
| A packet | It says so itself. |
| A bare buffer, which is exactly the program's own message | It assumes that all do, until the meeting. |
| A sum over all ranks | From a poll |

An adjoint is a packet or a sum in turn, so outer levels differentiate the backward pass. Ranks name a set of levels by
its *depths*: a bit for each place among the active levels.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from mpi4py import MPI

from undertow.aborting import abort_on_uncaught_exception
from undertow.backends.memory import HOST
from undertow.frontend.mpi import ledgers
from undertow.frontend.mpi.channels import SERIALS, Channel
from undertow.frontend.mpi.ledgers import Received, Sent
from undertow.primitives.elementwise import add
from undertow.primitives.traits import LOGARITHMIC, POLE, STEEP, STEEPER
from undertow.recording import levels, refusals
from undertow.recording.levels import Level
from undertow.recording.recorder import THREAD, moved, read, record2
from undertow.runtime.orders import Order
from undertow.runtime.values import Signature, Value, concrete, next_token, signature_of

Cotangents = list[Value | None]


def depths_of(values: Iterable[Value | None]) -> int:
    present = list(filter(None, values))
    return sum(1 << depth for depth, level in enumerate(levels.active()) if any(map(level.tracks, present)))


def _levels_at(depths: int) -> list[Level]:
    return [level for depth, level in enumerate(levels.active()) if depths >> depth & 1]


def _new_value(data: np.ndarray, tracking: Sequence[Level], token: int, slot: int = 0, order: Order = ()) -> Value:
    bits = sum(level.bit for level in tracking)
    # The sender's slopes may be infinite. Forward mode meets them first, and has to be told. See also `_soft`.
    traits = STEEP | STEEPER | POLE | LOGARITHMIC if any(level.transposed for level in tracking) else 0
    signature = signature_of(data.shape, data.dtype, bits, HOST, order, traits)
    return Value(signature, token, slot, np.array(data, order="C"))


def _new_token() -> int:
    THREAD.recorder.close()
    return next_token()


def _soft(cotangent: np.ndarray) -> np.ndarray:
    """The receiver does not know where the sender's slopes are infinite, so none of its zeros may pass for hard.

    See `autodiff.zeros`. Adding 0 turns -0 into +0.
    """
    return np.asarray(cotangent + np.zeros((), cotangent.dtype))


# Packets


@dataclass(slots=True)
class Packet:
    """
    Attributes:
        nesting: How many levels the sender had.
        body: The pickle of an object that holds the arrays, if there is one.
    """

    source: int
    serial: int
    nesting: int
    depths: int
    arrays: list[np.ndarray | None]
    orders: list[Order]
    body: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self.source, self.serial, self.nesting, self.depths, self.arrays, self.orders, self.body)


def _arrived(*fields: Any) -> Packet:
    packet, nesting = Packet(*fields), len(levels.active())
    if packet.nesting != nesting:
        abort_on_uncaught_exception()
        raise refusals.noted(
            f"A message on a communicator that carries gradients was sent under {packet.nesting} transforms and "
            f"received under {nesting}. Call the same transforms on every rank, or send ut.stop_gradient(x)."
        )
    return packet


def packed(channel: Channel, values: Sequence[Value | None], body: bytes = b"") -> Packet:
    arrays = [None if value is None else read(value) for value in values]
    orders = [value.signature.order if value else () for value in values]
    return Packet(channel.rank, next(SERIALS), len(levels.active()), depths_of(values), arrays, orders, body)


def note_packet(channel: Channel, packet: Packet, values: Sequence[Value | None], destinations: Sequence[int]) -> None:
    """Tape the sending of a packet."""
    for level in _levels_at(packet.depths):
        ledgers.of(level).packets_sent += [(channel.members[rank], packet.serial) for rank in destinations]
        _tape_send(level, channel, packet.serial, list(filter(None, values)), destinations)


def unpacked(channel: Channel, packet: Packet) -> Cotangents:
    """Tape the arrival of a packet. Returns its values."""
    tracking, token = _levels_at(packet.depths), _new_token()
    present = [(data, order) for data, order in zip(packet.arrays, packet.orders) if data is not None]
    values = (_new_value(data, tracking, token, slot, order) for slot, (data, order) in enumerate(present))
    for level in tracking:
        ledger = ledgers.of(level)
        ledger.packets_received.append((channel.members[packet.source], packet.serial))
        ledger.tape(level, channel, (), token, len(present), partial(_reply, channel, packet.source, packet.serial))
    return [None if data is None else next(values) for data in packet.arrays]


def _reply(channel: Channel, destination: int, serial: int, cotangents: Cotangents) -> Cotangents:
    packet = packed(channel, cotangents)
    packet.arrays = [None if data is None else _soft(data) for data in packet.arrays]
    channel.reply(destination, serial, packet)
    note_packet(channel, packet, cotangents, [destination])
    return []


def _tape_send(level: Level, channel: Channel, serial: int, values: list[Value], destinations: Sequence[int]) -> None:
    devices = [value.signature.device for value in values]

    def pullback(_: Cotangents) -> Cotangents:
        totals: Cotangents = [None] * len(devices)
        for rank in destinations:
            parts = unpacked(channel, channel.reply_from(rank, serial))
            totals = [
                record2(add, total, part) if total and part else total or part for total, part in zip(totals, parts)
            ]
        return [total and moved(total, device) for total, device in zip(totals, devices)]

    ledger = ledgers.of(level)
    ledger.is_coupled = True
    ledger.moves_arrays |= any(value.signature.shape for value in values)
    ledger.tape(level, channel, values, _new_token(), 0, pullback)


# Bare buffers


def _checksum(data: np.ndarray) -> int:
    return zlib.crc32(data.view(np.uint8).data, data.dtype.num)


def note_buffer(channel: Channel, value: Value | None, data: np.ndarray, destination: int, tag: int) -> None:
    """Tape the sending of a vector, whose `value` is None if it is plain."""
    serial, checksum = next(SERIALS), _checksum(data)
    for level in levels.active():
        is_tracked = value is not None and level.tracks(value)
        ledgers.of(level).sent.append(Sent(channel, destination, tag, checksum, serial if is_tracked else None))
        if value is not None and is_tracked:
            _tape_send(level, channel, serial, [value], [destination])


def arrived_buffer(channel: Channel, data: np.ndarray, source: int, tag: int, posted: int) -> Value:
    """Tape the arrival of a vector."""
    tracking, token, checksum = levels.active(), _new_token(), _checksum(data)
    for level in tracking:
        ledger, received = ledgers.of(level), Received(channel, source, tag, checksum, posted)
        ledger.received.append(received)
        ledger.tape(level, channel, (), token, 1, partial(_reply_if_awaited, received))
    return _new_value(data, tracking, token)


def _reply_if_awaited(received: Received, cotangents: Cotangents) -> Cotangents:
    return [] if received.serial is None else _reply(received.channel, received.source, received.serial, cotangents)


# Sums


def summed(channel: Channel, value: Value, depths: int | None = None) -> Value:
    """The sum over the ranks, which is its own adjoint. `depths` is that of all ranks' terms, if it is known."""
    if depths is None:
        depths = channel.agree("a sum of gradients", "", depths_of([value])).depths if levels.active() else 0
    like = value.signature
    total = np.array(read(value), np.result_type(like.dtype, np.float32))  # MPI has no float16
    channel.comm.Allreduce(MPI.IN_PLACE, total)
    tracking, token = _levels_at(depths), _new_token()
    for level in tracking:
        ledger = ledgers.of(level)
        ledger.is_coupled = True
        ledger.tape(level, channel, [value], token, 1, partial(_summed_back, channel, like))
    return moved(_new_value(total.astype(like.dtype, copy=False), tracking, token), like.device)


def zeros(like: Signature) -> Value:
    return concrete(np.zeros(like.shape, like.dtype), 0, like.device)


def _summed_back(channel: Channel, like: Signature, cotangents: Cotangents) -> Cotangents:
    total = summed(channel, cotangents[0] or zeros(like))
    return [record2(add, total, zeros(like))]  # as `_soft`, for a value
