"""The end of the forward pass, where the ranks that have exchanged messages find each other and compare ledgers."""

from __future__ import annotations

import traceback
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from undertow.aborting import abort
from undertow.frontend.mpi import channels, ledgers
from undertow.frontend.mpi.channels import Channel, Missing
from undertow.frontend.mpi.ledgers import Ledger, Received
from undertow.frontend.mpi.teams import Ends, Nest, Team, ends_of
from undertow.recording import refusals
from undertow.recording.levels import Level

# An error that all ranks raise is the program's to catch. Ranks that have not come by then are waiting for this one.
_SECONDS_AFTER_FAILURE = 5
_END = "the end of the differentiated function"
_SAME_TRANSFORM = "Send and receive it inside the same transform, with buffers of one dtype"


class _Report(NamedTuple):
    """`failure` is an exception that the rank has raised, and `problem` a reason to refuse."""

    failure: str | None
    problem: str | None
    ends: Ends | None


class _Outbox(NamedTuple):
    """What one rank has sent to another: by channel and tag the checksums and serials of buffers, and packets."""

    buffers: dict[tuple[bytes, int], list[tuple[int, int | None]]]
    packets: set[int]


def _assemble(own: list[Channel], seconds: float) -> None:
    """Wait until all ranks of all channels are here. One that is in a collective call raises, and then comes."""
    channels.wait([request for channel in own for request in channel.start_opening()], _END, seconds)
    while own:
        polls = [channel.start_poll(_END) for channel in own]
        channels.wait([poll.request for poll in polls], _END, seconds)
        own = [channel for channel, poll in zip(own, polls) if not poll.is_same_call]


def _connected(own: list[Channel], seconds: float) -> list[int]:
    """The ranks that any chain of channels leads to, as the rows and columns of a grid lead to all of it.

    A rank knows them all once it has heard from each that it knows of. A channel stays in use until all its ranks do.
    """
    known, heard, is_asking = state = np.zeros((3, MPI.COMM_WORLD.size), np.uint8)
    known[[rank for channel in own for rank in channel.members]] = heard[MPI.COMM_WORLD.rank] = 1
    while own:
        is_asking[0] = (known != heard).any()
        merged = [state.copy() for _ in own]
        requests = [channel.comm.Iallreduce(MPI.IN_PLACE, each, MPI.MAX) for channel, each in zip(own, merged)]
        channels.wait(requests, _END, seconds)
        state[:2] = np.max(merged, axis=0)[:2]
        own = [channel for channel, each in zip(own, merged) if each[2, 0]]
    return np.flatnonzero(known).tolist()


def _gathered(ledger: Ledger, seconds: float = np.inf) -> Channel:
    _assemble(ledger.channels, seconds)
    return channels.among(_connected(ledger.channels, seconds))


def _matched(ledger: Ledger, team: Channel) -> str | None:
    """Give each received buffer its sender's serial. Returns what does not match, if anything.

    MPI's messages do not overtake: those of one sender, communicator and tag go to the receives in the order in which
    these were posted. The checksums show whether a message from outside the transform has shifted that order.
    """
    outboxes = {rank: _Outbox(defaultdict(list), set()) for rank in team.members}
    for sent in ledger.sent:
        outbox = outboxes[sent.channel.members[sent.destination]]
        outbox.buffers[sent.channel.name, sent.tag].append((sent.checksum, sent.serial))
    for rank, serial in ledger.packets_sent:
        outboxes[rank].packets.add(serial)
    buffers: dict[tuple[int, bytes, int], list[Received]] = defaultdict(list)
    for each in sorted(ledger.received, key=lambda each: each.posted):
        buffers[each.channel.members[each.source], each.channel.name, each.tag].append(each)
    packets: dict[int, set[int]] = defaultdict(set)
    for rank, serial in ledger.packets_received:
        packets[rank].add(serial)

    here = team.members[team.rank]
    for rank, outbox in zip(team.members, team.comm.alltoall(list(outboxes.values()))):
        if outbox.packets != packets[rank]:
            return f"A differentiated object from rank {rank} was not received by rank {here}. {_SAME_TRANSFORM}."
        for (name, tag), listed in outbox.buffers.items():
            received = buffers[rank, name, tag]
            if [checksum for checksum, _ in listed] == [each.checksum for each in received]:
                for each, (_, its_serial) in zip(received, listed):
                    each.serial = its_serial
            elif any(its_serial is not None for _, its_serial in listed):
                return (
                    f"Rank {rank} has sent {len(listed)} buffers with tag {tag} to rank {here}, which has received "
                    f"{len(received)}, and not the same ones. {_SAME_TRANSFORM}, by Recv, Irecv or Sendrecv."
                )
    if ledger.unfinished:
        return f"An Irecv of rank {here} was not complete when the function returned. Wait for it there."
    return None


def fail(level: Level, error: BaseException) -> None:
    """The function has raised. Either all ranks get to raise, or the job ends."""
    ledger = ledgers.of(level)
    if not ledger.channels:
        return
    try:
        team = _gathered(ledger, _SECONDS_AFTER_FAILURE)
    except Missing:
        traceback.print_exception(error)
        abort("raised an exception while other ranks wait for it")
    _matched(ledger, team)
    team.comm.allgather(_Report(f"{type(error).__name__}: {error}", None, None))


def meet(level: Level, arguments: Nest, results: Nest) -> Team | None:
    """The function has returned. None if no gradient crosses between ranks after all."""
    ledger = ledgers.of(level)
    if not ledger.channels:
        return None
    try:
        ends = ends_of(level, arguments, results)
    except BaseException as error:
        fail(level, error)
        raise
    try:
        team = _gathered(ledger)
    except Missing as missing:
        abort(str(missing))
    reports: list[Any] = team.comm.allgather(_Report(None, _matched(ledger, team), ends))
    for rank, report in zip(team.members, reports):
        if report.failure:
            raise RuntimeError(f"The differentiated function has failed on rank {rank}, with {report.failure}")
    for report in reports:
        if report.problem:
            raise refusals.noted(report.problem)
    ledger.sent, ledger.received, ledger.packets_sent, ledger.packets_received = [], [], [], []
    everyones = [report.ends for report in reports]
    if any(each.is_coupled for each in everyones):
        return Team(team, everyones)
    ledger.dismiss()
    return None
