"""Ending an MPI job.

Mpiexec does so when a rank is killed, but not when one raises: that rank waits in MPI_Finalize, while the others wait
for its messages.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

# Mpiexec drops the output that it has not forwarded by the time of an abort.
_SECONDS_TO_FORWARD = 0.2


def abort(reason: str) -> NoReturn:
    """`reason` follows "rank 3"."""
    from mpi4py.MPI import COMM_WORLD

    with suppress(OSError, ValueError):
        print(f"undertow: rank {COMM_WORLD.rank} {reason}. Ending the job.", file=sys.stderr, flush=True)
        sys.stdout.flush()
    time.sleep(_SECONDS_TO_FORWARD)
    try:
        COMM_WORLD.Abort(1)
    finally:
        os._exit(1)  # MPICH's call may return before the launcher has killed this process


@cache
def abort_on_uncaught_exception() -> None:
    from mpi4py import MPI

    report, process = sys.excepthook, os.getpid()

    def report_and_abort(*exception: Any) -> None:
        try:
            report(*exception)
        finally:
            is_rank = os.getpid() == process  # as a forked child is not
            if is_rank and MPI.Is_initialized() and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
                abort("raised an exception")

    sys.excepthook = report_and_abort
