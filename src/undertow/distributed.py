"""Data parallelism over MPI: start the same script on every rank, and give each optimiser the `World`.

Mpiexec does not end the job when a rank returns: that rank waits in MPI_Finalize while the others wait for it in a
collective. So a rank that exits tells the next one, in a ring, how many collectives it took part in. Whenever some
ranks have left and others wait for them, one of those that wait follows one that has left.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import pickle
import sys
import textwrap
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, TypeVar, final

import numpy as np
import optree

import undertow as ut
from undertow.aborting import abort, abort_on_uncaught_exception
from undertow.arrays import devices
from undertow.dtypes import is_inexact, is_number

__all__ = ["World", "init"]

T = TypeVar("T")

_NAMESPACE = "undertow"
_STDERR = 2
_MAX_MESSAGE_BYTES = 1 << 30  # before MPI 4, and in Open MPI 5, a count has 32 bits


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views that each fit one collective, of an array in C order."""
    flat, count = array.reshape(-1), _MAX_MESSAGE_BYTES // array.itemsize
    return (flat[start : start + count] for start in range(0, flat.size, count))


def _described(leaf: Any) -> str:
    array = leaf if isinstance(leaf, ut.Array) else np.asarray(leaf)
    if not is_number(array.dtype):
        raise TypeError(f"mean: expected arrays and numbers, got {type(leaf).__name__} of {array.dtype}.")
    return f"{_dtype_of_mean(array.dtype)}{list(array.shape)} on {array.device}"


def _dtype_of_mean(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype.newbyteorder("=") if is_inexact(dtype) else np.dtype(np.float64)


def _share_of_cores(own: set[int], everyones: list[set[int]]) -> int:
    """Each core counts for the ranks that may use it in equal parts."""
    return max(1, int(sum(1 / sum(core in cores for cores in everyones) for core in own) + 1e-6))


def _usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@final
class World:
    """The processes of a job. Get it from `init`. Every rank must call its methods in the same order.

    Attributes:
        rank: This process's number, from 0.
        size: How many processes there are.
    """

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise ImportError("undertow.distributed needs mpi4py and an MPI: pip install 'undertow[mpi]'") from error
        self._mpi = MPI
        self._ranks = MPI.COMM_WORLD.Dup()
        self.rank: int = self._ranks.rank
        self.size: int = self._ranks.size
        self._collectives = 0
        self._settings = ExitStack()
        self._gpus: devices.Ranks | None = None
        if self.size > 1:
            self._share_machine()
            self._watch_for_exits()

    def mean(self, tree: Any) -> Any:
        """The mean over the ranks of each array or number in `tree`, which must have the same shapes on all.

        An `Array` gives an `Array` on its device, and anything else a NumPy value. Integers and booleans give float64.
        """
        paths, leaves, _ = optree.tree_flatten_with_path(tree, namespace=_NAMESPACE)
        self._agree("mean of " + ", ".join(f"{_described(leaf)} at {list(path)}" for path, leaf in zip(paths, leaves)))
        return optree.tree_map(self._mean, tree, namespace=_NAMESPACE)

    def broadcast(self, thing: T) -> T:
        """Rank 0's `thing`, on every rank. It travels as a pickle."""
        message = np.frombuffer(pickle.dumps(thing) if self.rank == 0 else b"", np.uint8)
        length = np.array(message.size)
        self._agree("broadcast")
        self._wait(self._ranks.Ibcast(length))
        if self.rank != 0:
            message = np.empty(length, np.uint8)
        for piece in _pieces(message):
            self._wait(self._ranks.Ibcast(piece))
        return thing if self.rank == 0 else pickle.loads(message.data)

    def barrier(self) -> None:
        """Wait until every rank has got here."""
        self._agree("barrier")

    def _agree(self, call: str) -> None:
        """Wait for every rank, and check that all make the same call. MPI would mix whatever bytes they send."""
        code = zlib.crc32(call.encode())
        extremes = np.array([code, -code])
        self._wait(self._ranks.Iallreduce(self._mpi.IN_PLACE, extremes, self._mpi.MAX))
        if extremes[0] != -extremes[1]:
            raise ValueError(
                f"distributed: rank {self.rank} has called {textwrap.shorten(call, 400)}, and another rank something "
                "else. Make the same calls on every rank, in the same order, with the same shapes and dtypes."
            )

    def _mean_on_gpus(self, leaf: ut.Array) -> ut.Array:
        leaf._without_gradient("Averaging over ranks")
        dtype = _dtype_of_mean(leaf.dtype)
        total = leaf.astype(np.result_type(dtype, np.float32)) / self.size
        if self.size > 1:
            self._gpus = self._gpus or devices.Ranks(self.size, self.rank, self.broadcast)
            # NCCL would wait for ever for a rank that has exited, which the barrier notices.
            total._value = self._gpus.summed(total._value, self.barrier)
        return total.astype(dtype, copy=False)

    def _mean(self, leaf: Any) -> Any:
        if isinstance(leaf, ut.Array) and leaf.device == devices.GPU:
            return self._mean_on_gpus(leaf)
        given = np.asarray(leaf)
        dtype = _dtype_of_mean(given.dtype)
        wide = np.result_type(dtype, np.float32)  # MPI has no float16
        total = np.divide(given, self.size, dtype=wide, out=np.empty(given.shape, wide))
        for piece in _pieces(total):
            self._wait(self._ranks.Iallreduce(self._mpi.IN_PLACE, piece))
        total = total.astype(dtype, copy=False)
        if isinstance(leaf, ut.Array):
            return ut.asarray(total, device=leaf.device)
        return total if isinstance(leaf, np.ndarray) else total[()]

    def _share_machine(self) -> None:
        from threadpoolctl import threadpool_limits

        machine = self._ranks.Split_type(self._mpi.COMM_TYPE_SHARED)
        own = _usable_cores()
        threads = _share_of_cores(own, machine.allgather(own))
        devices.prefer_gpu(machine.rank)
        machine.Free()
        if threads < len(own) and not os.environ.get("UNDERTOW_THREADS"):
            self._settings.enter_context(ut.config(threads=threads))
            threadpool_limits(threads)  # NumPy's BLAS, which the interpreter calls
            atexit.register(self._settings.close)

    def _watch_for_exits(self) -> None:
        self._previous = (self.rank - 1) % self.size
        self._previous_count = np.array(sys.maxsize)
        self._farewell = self._ranks.Irecv(self._previous_count, self._previous)
        self._process = os.getpid()
        abort_on_uncaught_exception()
        atexit.register(self._leave)

    def _wait(self, collective: Any) -> None:
        self._collectives += 1
        if self.size > 1 and self._farewell and self._mpi.Request.Waitany([collective, self._farewell]) == 0:
            return
        if self.size > 1 and self._previous_count < self._collectives:
            abort(f"waits for rank {self._previous}, which has exited")
        collective.Wait()

    def _leave(self) -> None:
        if os.getpid() == self._process and not self._mpi.Is_finalized():
            count = np.array(self._collectives)
            self._mpi.Request.Waitall([self._ranks.Isend(count, (self.rank + 1) % self.size), self._farewell])


_world: World | None = None


def init(*, timeout: float = 600.0) -> World:
    """Join the job that `mpiexec` started. Without `mpiexec`, the world is this process alone.

    From then on, ranks on one machine take a GPU each and divide the cores, unless `UNDERTOW_THREADS` is set. A rank
    that raises or exits while others need it ends the job with an error. Later calls return the same `World`.

    Args:
        timeout: How many seconds to wait for the other ranks to get here, before ending the job.
    """
    global _world
    if _world is None:
        # MPI_Init waits for ever for a rank that has exited before it. This watchdog needs no GIL.
        faulthandler.dump_traceback_later(timeout, exit=True, file=_STDERR)
        try:
            _world = World()
        finally:
            faulthandler.cancel_dump_traceback_later()
    return _world
