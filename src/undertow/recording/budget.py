"""How many bytes the saved values of a gradient may take."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from undertow import settings

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_UNKNOWN = 8e9  # on a system that does not say how much memory it has


def _container_limits() -> Iterator[int]:
    """Those of this process's control group, and of each above it, in either version of the interface."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in Path(path), *Path(path).parents:
                with suppress(OSError, ValueError):  # it is not mounted here, or is "max"
                    yield int((_CGROUPS / controllers / folder.relative_to("/") / name).read_text())


@cache
def usable() -> float:
    """What the process may use."""
    if os.name != "posix":
        return _UNKNOWN
    import resource  # which Windows lacks

    addresses = resource.getrlimit(resource.RLIMIT_AS)[0]
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(machine, *_container_limits(), machine if addresses == resource.RLIM_INFINITY else addresses)


def limit() -> float:
    return settings.current.memory or usable() / 2
