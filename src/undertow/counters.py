"""Counters for the process."""

import ctypes
from dataclasses import dataclass, fields


@dataclass(frozen=True, slots=True)
class Stats:
    """What Undertow has done since it was imported.

    Attributes:
        compiles: Blocks compiled to machine code.
        disk_hits: Blocks whose machine code came from the disk cache instead.
        native_ops: Operations that ran as machine code.
        interpreted_ops: Operations that ran through NumPy.
        misses: How often the recorder met something new, and took a fraction of a millisecond to learn it.
        compiled_loops: Loops translated to machine code. One that meets other types counts again.
        refused_loops: Hot loops that could not be, and are recorded.
        loop_runs: How often a compiled loop has run.
        repeated_runs: Runs of blocks and loops that were made again, to keep within `UNDERTOW_MEMORY`.
    """

    compiles: int
    disk_hits: int
    native_ops: int
    interpreted_ops: int
    misses: int
    compiled_loops: int
    refused_loops: int
    loop_runs: int
    repeated_runs: int


class _Counters(ctypes.Structure):
    """Native code adds to these too."""

    _fields_ = tuple((field.name, ctypes.c_int64) for field in fields(Stats))


COUNTERS = _Counters()


def stats() -> Stats:
    """Return a snapshot of the counters. Operations are counted when they run, not when they are recorded."""
    return Stats(*(getattr(COUNTERS, field.name) for field in fields(Stats)))
