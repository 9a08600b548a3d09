"""What one level has sent and received, and its entries on the tape."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from undertow.aborting import abort
from undertow.errors import BatchingError
from undertow.frontend.mpi.channels import Channel
from undertow.recording import levels, refusals, tape
from undertow.recording.batches import Pullback
from undertow.recording.levels import Level
from undertow.recording.recorder import THREAD
from undertow.recording.segments import Segment
from undertow.runtime.values import Value, concrete

Seeds = Sequence[tuple[tape.Origin, Value]]
Walk = Callable[[Seeds], list[Value | None]]


class Sent(NamedTuple):
    """A buffer. `serial` is None if the level does not track it."""

    channel: Channel
    destination: int
    tag: int
    checksum: int
    serial: int | None


@dataclass(slots=True)
class Received:
    """A buffer. `posted` orders the calls that began the receives, and the meeting fills in the sender's `serial`."""

    channel: Channel
    source: int
    tag: int
    checksum: int
    posted: int
    serial: int | None = None


class Ledger:
    """A walk skips an entry that gets no cotangent, but another rank waits for each of these.

    So each has one more result, a link, on which the next depends. The walk starts with a cotangent for the last link.

    Attributes:
        channels: Those whose ranks must all come to this level's meeting.
        packets_sent, packets_received: The other rank, in `COMM_WORLD`, and the serial of each packet.
        unfinished: The `posted` of each receive that has begun and not completed.
        is_coupled: This rank has given others a value that the level tracks.
        moves_arrays: Such a value had several elements, and was not a term of a sum.
        last_calls: The names of the last two calls by which a gradient may cross.
    """

    def __init__(self) -> None:
        self.channels: list[Channel] = []
        self.sent: list[Sent] = []
        self.received: list[Received] = []
        self.packets_sent: list[tuple[int, int]] = []
        self.packets_received: list[tuple[int, int]] = []
        self.unfinished: set[int] = set()
        self.is_coupled = self.moves_arrays = False
        self.last_calls = "", ""
        self._replying: set[Channel] = set()
        self._link: tape.Origin | None = None
        self._tokens: set[int] = set()
        # How many entries the walk under way has yet to pass.
        self._remaining: list[int] = []

    def tape(
        self, level: Level, channel: Channel, operands: Sequence[Value], token: int, count: int, pullback: Pullback
    ) -> None:
        """Add the entry of a run with `count` results."""
        remaining, awaited = self._remaining, self._replying

        def linked(cotangents: list[Value | None]) -> list[Value | None]:
            *own, link = cotangents
            if not awaited:
                return []
            if link is None:
                raise refusals.noted(
                    "A gradient has reached an MPI message inside a solver, whose derivative is worked out on one "
                    "rank alone. Write the iteration out, or give the solve a rule with ut.custom_vjp."
                )
            remaining[-1] -= 1
            return [*pullback(own), link]

        origins = [tape.origin(value) if level.tracks(value) else None for value in operands]
        level.tape.append(tape.Opaque(linked, count + 1, token, (*origins, self._link)))
        self._link = token, count
        self._tokens.add(token)
        self._replying.add(channel)

    def without_messages(self, entries: list[Any]) -> list[Any]:
        """A copy of a tape, without this ledger's entries."""
        kept = [entry for entry in entries if type(entry) is not tape.Opaque or entry.token not in self._tokens]
        return [x._replace(items=self.without_messages(x.items)) if type(x) is Segment else x for x in kept]

    @property
    def ends_in_agreement(self) -> bool:
        """Whether the last calls have given all ranks the same values."""
        before, last = (name.lower().removeprefix("i").removesuffix("v") for name in self.last_calls)
        return last in ("allreduce", "allgather") or (last == "bcast" and before in ("reduce", "gather"))

    def dismiss(self) -> None:
        """No rank has sent a value that the level tracks, so the tape can be walked like any other."""
        self._link = None
        self._replying.clear()

    def walk(self, pull_back: Walk, seeds: Seeds) -> list[Value | None]:
        """Walk the tape back, through every message."""
        if self._link is None:
            return pull_back(seeds)
        self._remaining.append(len(self._tokens))
        try:
            totals = pull_back([*seeds, (self._link, concrete(np.zeros(())))])
            if self._remaining[-1]:
                raise refusals.noted("An MPI message has left the tape, and another rank waits for its gradient.")
            for channel in self._replying:
                channel.finish_replies()
            return totals
        except BaseException:
            if any(channel.size > 1 for channel in self._replying) and MPI.COMM_WORLD.size > 1:
                traceback.print_exc()
                abort("failed in the backward pass, where other ranks wait for it")
            raise
        finally:
            self._remaining.pop()


def of(level: Level) -> Ledger:
    if level.ledger is None:
        level.ledger = Ledger()
    found: Any = level.ledger
    return found


def enrol(channel: Channel, call: str = "") -> None:
    """Have the ranks of a channel meet at the end of every transform that is under way.

    `call` names the one by which a gradient may cross. Without it, this rank has only heard that others will meet.
    """
    for ledger in map(of, levels.active()):
        if channel not in ledger.channels:
            ledger.channels.append(channel)
        if call:
            ledger.last_calls = ledger.last_calls[1], call


def is_enrolled(channel: Channel) -> bool:
    """Whether it is so for the innermost transform."""
    ledger = levels.active()[-1].ledger
    return ledger is not None and channel in ledger.channels


def check_unbatched(name: str) -> None:
    if THREAD.recorder.batching:
        raise BatchingError(
            f"vmap: {name} would need a message for each example. Call the function in a Python loop instead."
        )
