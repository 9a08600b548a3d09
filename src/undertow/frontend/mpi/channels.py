"""A private copy of each of the program's communicators, where no `ANY_TAG` of the program's can take a message."""

from __future__ import annotations

import itertools
import os
import time
import warnings
import zlib
from collections import deque
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from undertow.aborting import abort

# Numbers for this rank's messages and channels.
SERIALS = itertools.count()

_SECONDS_TO_WARN = 30
_MAX_UNCHECKED_SENDS = 64
_EVERY_RANK = "Every rank of a communicator must call the same transform, and use that communicator in it"


class Missing(Exception):
    """Other ranks have not come in time. The message follows "rank 3"."""


def wait(requests: list[MPI.Request], place: str, seconds: float = np.inf) -> None:
    """Wait for operations that only ranks inside a transform make, and so perhaps for ever."""
    start, has_warned = time.monotonic(), False
    seconds = min(seconds, float(os.environ.get("UNDERTOW_MPI_TIMEOUT") or 600))
    while not MPI.Request.Testall(requests):
        waited = time.monotonic() - start
        if waited > seconds:
            raise Missing(
                f"has waited {seconds:g} s for other ranks at {place}. {_EVERY_RANK}. If they are only slow, raise "
                "UNDERTOW_MPI_TIMEOUT"
            )
        if waited > _SECONDS_TO_WARN and not has_warned:
            has_warned = True
            message = f"Rank {MPI.COMM_WORLD.rank} is still waiting for other ranks at {place}. {_EVERY_RANK}."
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        time.sleep(0)


class Poll(NamedTuple):
    """What the ranks of a channel are about to do. It has one size for all calls, so any two can be compared.

    Each code is sent with its complement. After a bitwise or, the two share a bit only if the ranks' codes differ.
    """

    words: np.ndarray
    request: MPI.Request

    @property
    def is_same_call(self) -> bool:
        return not self.words[0] & self.words[1]

    @property
    def is_same_detail(self) -> bool:
        return not self.words[2] & self.words[3]

    @property
    def depths(self) -> int:
        return int(self.words[4])

    @property
    def will_meet(self) -> bool:
        return bool(self.words[5])


class Channel:
    """
    Attributes:
        members: The rank in `COMM_WORLD` of each of its own.
        comm: The copy. Making it is a collective call, so that waits until all ranks are known to be at one place.
        name: The same on all its ranks, and no other channel's. It comes with the copy.
    """

    def __init__(self, original: MPI.Intracomm, members: list[int], is_private: bool = False) -> None:
        self.rank, self.size, self.members = original.rank, original.size, members
        self.comm: Any = original if is_private else None
        self._original, self._name = original, np.array([members[0], next(SERIALS)])
        self._sending: list[MPI.Request] = []
        self._early: dict[tuple[int, int], deque[Any]] = {}

    def __del__(self) -> None:
        if self.comm is not None:
            self.comm.free()

    @property
    def name(self) -> bytes:
        return self._name.tobytes()

    def start_opening(self) -> list[MPI.Request]:
        if self.comm is not None:
            return []
        self.comm, copying = self._original.Idup()
        return [copying, self._original.Ibcast(self._name)]

    def open(self, place: str) -> None:
        self._wait(self.start_opening(), place)

    def start_poll(self, call: str, detail: str = "", depths: int = 0, will_meet: bool = False) -> Poll:
        first, second = zlib.crc32(call.encode()), zlib.crc32(detail.encode())
        words = np.array([first, ~first, second, ~second, depths, will_meet], np.int64)
        return Poll(words, self.comm.Iallreduce(MPI.IN_PLACE, words, MPI.BOR))

    def agree(self, call: str, detail: str = "", depths: int = 0, will_meet: bool = False) -> Poll:
        """Wait until all ranks have come to the same call."""
        self.open(call)
        poll = self.start_poll(call, detail, depths, will_meet)
        self._wait([poll.request], call)
        if not poll.is_same_call:
            raise RuntimeError(
                f"Rank {self.members[self.rank]} expected all ranks at {call}, but another has failed, returned or "
                "made a different call. Make the same collective calls on every rank, in the same order."
            )
        return poll

    @staticmethod
    def _wait(requests: list[MPI.Request], place: str) -> None:
        try:
            wait(requests, place)
        except Missing as missing:
            abort(str(missing))  # a collective call cannot be taken back

    def reply(self, destination: int, serial: int, thing: Any) -> None:
        """Answer one of another rank's messages, without blocking."""
        self._sending.append(self.comm.isend((serial, thing), destination))
        if len(self._sending) % _MAX_UNCHECKED_SENDS == 0:
            self._sending = [request for request in self._sending if not request.Test()]

    def reply_from(self, source: int, serial: int) -> Any:
        """Replies come in the order of the other rank's tape, and not of this one's."""
        while (source, serial) not in self._early:
            its_serial, thing = self.comm.recv(source=source)
            self._early.setdefault((source, its_serial), deque()).append(thing)
        thing = self._early[source, serial].popleft()
        if not self._early[source, serial]:
            del self._early[source, serial]
        return thing

    def finish_replies(self) -> None:
        MPI.Request.Waitall(self._sending)
        self._sending = []


@cache
def _key() -> int:
    """An attribute is not copied with its communicator, and goes when that is freed."""
    return MPI.Comm.Create_keyval()


def existing(comm: MPI.Comm) -> Channel | None:
    found: Any = comm.Get_attr(_key())
    return found


def of(comm: Any) -> Channel | None:
    """None for a communicator between two groups, or with ranks of another job."""
    if (channel := existing(comm)) is None and not comm.Is_inter():
        own, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
        members = own.Translate_ranks(None, world)
        own.Free()
        world.Free()
        if MPI.UNDEFINED not in members:
            comm.Set_attr(_key(), channel := Channel(MPI.Intracomm(comm), members))
    return channel


def among(members: Iterable[int]) -> Channel:
    """The channel of some ranks of `COMM_WORLD`, all of which must call this."""
    return _among(tuple(members))


@cache
def _among(members: tuple[int, ...]) -> Channel:
    world = MPI.COMM_WORLD.Get_group()
    group = world.Incl(members)
    comm = MPI.COMM_WORLD.Create_group(group)
    group.Free()
    world.Free()
    return Channel(comm, list(members), is_private=True)
