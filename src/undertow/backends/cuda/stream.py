"""The order in which the GPU works, and CUDA graphs.

Chains of kernels collect in a *batch*. Submitting it writes their frames, end to end, to one fixed place in the GPU's
memory, and launches them. So a CUDA graph of the same chains serves for any buffers and scalars: only the frames
change. A batch that recurs is one graph. In one that does not, such as a tree's, each longer chain that recurs is.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from undertow.backends import cuda
from undertow.backends.cuda.driver import Driver, Memory
from undertow.backends.cuda.plans import Chain
from undertow.backends.cuda.threads import THREADS
from undertow.bounded import remember
from undertow.holding import Held

FRAME_BYTES = 1 << 20  # more than any one frame
_MAX_HELD_BYTES = 64 << 20
_MAX_GRAPHS = 1024
_RECURRING = 3  # times that chains are launched before they are worth a graph
_SHORT = 2  # so many kernels are launched in as few calls as a frame and a graph are

# Frames travel as the argument of a kernel, which is copied at the launch. Nothing on the host has to outlive the call.
_WORDS = np.dtype([("words", np.int64, THREADS)])
BINDER = f"""
struct Words {{ long long at[{THREADS}]; }};
extern "C" __global__ void bind(long long* frames, Words words) {{ frames[threadIdx.x] = words.at[threadIdx.x]; }}
"""


class Link(NamedTuple):
    """A chain with its code. Its frames are all `frame_bytes` long."""

    chain: Chain
    kernels: Mapping[str, Any]
    frame_bytes: int


@dataclass
class _Recurrence:
    links: Sequence[Link]  # which keep the graph's code loaded
    times: int = 0
    graph: Callable[[], None] | None = None


class Batch:
    """
    Attributes:
        held: The memory that the chains use. The pool must not hand it out before they are launched.
        is_launched: If a batch is neither this nor the open one, an error of the GPU's has cut it short.
    """

    def __init__(self) -> None:
        self.links: list[Link] = []
        self.frames: list[bytes] = []
        self.held: list[Sequence[Memory]] = []
        self.frame_bytes = self.held_bytes = 0
        self.is_launched = False


class Stream:
    """All its methods are for use inside `with stream.open()`."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.batch = Batch()
        self.binder: Any = None
        self._lock = threading.RLock()
        self._graphs: dict[tuple[Chain, ...], _Recurrence] = {}
        self._arena: tuple[Memory, int] | None = None
        self._bound = b""
        with driver.current():
            self._frames = driver.allocate(FRAME_BYTES + _WORDS.itemsize)

    @contextmanager
    def open(self) -> Iterator[Stream]:
        with Held(self._lock), self.driver.current():
            try:
                yield self
            finally:
                self._arena = None
                self.submit()

    def arena(self, nbytes: int) -> Memory:
        """Runs take turns, so they can all have the same."""
        if self._arena is None or self._arena[1] < nbytes:
            self._arena = None
            self._arena = self.allocate(nbytes), nbytes
        return self._arena[0]

    def allocate(self, nbytes: int) -> Memory:
        if self.batch.held_bytes + nbytes > _MAX_HELD_BYTES:
            self.submit()
        self.batch.held_bytes += nbytes
        return self.driver.allocate(nbytes)

    def enqueue(self, link: Link, frame: bytes, memory: Sequence[Memory]) -> None:
        if self.batch.frame_bytes + len(frame) > FRAME_BYTES:
            self.submit()
        batch = self.batch
        batch.held.append(memory)
        batch.frame_bytes += len(frame)
        batch.frames.append(frame)
        batch.links.append(link)

    def submit(self) -> None:
        batch, self.batch = self.batch, Batch()
        links, frames, held = batch.links, batch.frames, batch.held
        batch.links, batch.frames, batch.held = [], [], []  # arrays keep their batch
        if links:
            self._launch(links, frames[: len(links)])
        batch.is_launched = True
        del held

    def _launch(self, links: Sequence[Link], frames: Sequence[bytes]) -> None:
        if graph := self._graph(links):
            self._bind(frames)
            graph()
            return
        # A graph of one chain expects its frame to come first. Between such graphs, frames are sent together.
        start = 0
        for position, link in enumerate(links if len(links) > 1 else ()):
            if len(link.chain.calls) > _SHORT and (graph := self._graph([link])):
                self._bind(frames[start:position])
                self._launch_each(links[start:position])
                self._bind([frames[position]])
                graph()
                start = position + 1
        self._bind(frames[start:])
        self._launch_each(links[start:])

    def _graph(self, links: Sequence[Link]) -> Callable[[], None] | None:
        key = tuple([link.chain for link in links])
        known = self._graphs.get(key) or remember(self._graphs, key, _Recurrence(links), _MAX_GRAPHS)
        known.times += 1
        if known.graph is None and known.times >= _RECURRING and (len(key) > 1 or len(key[0].calls) > 1):
            with suppress(MemoryError):  # the kernels can be launched one by one
                known.graph = self.driver.captured(partial(self._launch_each, links))
        return known.graph

    def _bind(self, each: Sequence[bytes]) -> None:
        frames = b"".join(each)
        if frames and frames != self._bound:
            self._bound = b""
            size = _WORDS.itemsize
            for start in range(0, len(frames), size):
                words = np.frombuffer(frames[start : start + size].ljust(size, b"\0"), _WORDS)
                self.driver.launch(self.binder, 1, THREADS, 0, np.uint64(self._frames.ptr + start), words)
            self._bound = frames

    def _launch_each(self, links: Sequence[Link]) -> None:
        address = self._frames.ptr
        for chain, kernels, frame_bytes in links:
            for call in chain.calls:
                self.driver.launch(kernels[call.kernel], call.blocks, THREADS, call.shared_bytes, np.uint64(address))
            address += frame_bytes


_streams: dict[None, Stream] = {}


def the_stream() -> Stream:
    """Raises `DeviceError` if there is no GPU."""
    return _streams.get(None) or _streams.setdefault(None, Stream(Driver(cuda.preferred_gpu)))
