"""The order in which the GPU works, and CUDA graphs.

Chains of kernels collect in a *batch*. Submitting it writes their frames, end to end, to one fixed place in the GPU's
memory, and launches them. So a CUDA graph of the same chains serves for any buffers and scalars: only the frames
change. A batch that recurs is one graph. In one that does not, such as a tree's, each chain that recurs is.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from undertow.backends import cuda
from undertow.backends.cuda.driver import Driver, Memory
from undertow.backends.cuda.plans import Chain
from undertow.backends.cuda.threads import THREADS
from undertow.bounded import remember

FRAME_BYTES = 1 << 20  # more than any one frame
_MAX_HELD_BYTES = 64 << 20
_MAX_GRAPHS = 1024
_RECURRING = 3  # times that chains are launched before they are worth a graph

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


class Batch:
    """
    Attributes:
        held: The memory that the chains use. The pool must not hand it out before they are launched.
        is_launched: If a batch is neither this nor the open one, an error or an interrupt has cut it short.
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
        self._graphs: dict[tuple[Chain, ...], int | tuple[Callable[[], None], Sequence[Link]]] = {}
        self._arena: tuple[Memory, int] | None = None
        self._bound = b""
        with driver.current():
            self._frames = driver.allocate(FRAME_BYTES + _WORDS.itemsize)

    @contextmanager
    def open(self) -> Iterator[Stream]:
        with self._lock, self.driver.current():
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
        graph = self._graph(links)
        if graph is None and len(links) > 1:
            for link, frame in zip(links, frames):
                self._launch([link], [frame])
        else:
            self._bind(b"".join(frames))
            (graph or partial(self._launch_each, links))()

    def _graph(self, links: Sequence[Link]) -> Callable[[], None] | None:
        key = tuple([link.chain for link in links])
        known = self._graphs.get(key, 0)
        if isinstance(known, int):
            if known + 1 < _RECURRING or sum(len(chain.calls) for chain in key) == 1:
                remember(self._graphs, key, known + 1, _MAX_GRAPHS)
                return None
            # The links keep the code loaded.
            known = self._graphs[key] = self.driver.captured(partial(self._launch_each, links)), links
        return known[0]

    def _bind(self, frames: bytes) -> None:
        if frames != self._bound:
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
