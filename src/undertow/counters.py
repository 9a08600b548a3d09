"""Counters for the process."""

from dataclasses import dataclass, replace


@dataclass(slots=True)
class Stats:
    """What Undertow has done since it was imported.

    Attributes:
        compiles: Programs compiled to machine code.
        disk_hits: Programs whose machine code came from the disk cache instead.
        native_ops: Operations that ran as machine code.
        interpreted_ops: Operations that ran through NumPy.
    """

    compiles: int = 0
    disk_hits: int = 0
    native_ops: int = 0
    interpreted_ops: int = 0


COUNTERS = Stats()


def stats() -> Stats:
    """Return a snapshot of the counters. Operations are counted when they run, not when they are recorded."""
    return replace(COUNTERS)
