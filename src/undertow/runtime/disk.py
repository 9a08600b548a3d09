"""Object code on disk. Whatever goes wrong in loading or storing costs a compile and nothing else.

A file is named by a hash of all that decided its contents, and begins with a hash of that name and the code. The cache
is used only if no other user can write to it.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 256 << 20
_TRIM_ONE_IN = 32
_DIGEST_BYTES = 32
# An entry, or one that is being written, or was when its process died. No other file is ever deleted.
_OUR_NAME = re.compile(r"[0-9a-f]{64}(\.\w+\.part)?")


def key_of(*ingredients: str) -> str:
    return hashlib.sha256("\0".join(ingredients).encode()).hexdigest()


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _kernels(folder: Path) -> Path:
    return folder / "kernels"


def load(folder: Path, key: str) -> bytes | None:
    path = _kernels(folder) / key
    try:
        # Opening comes last: it would wait for ever on a named pipe.
        if not (_is_private(folder.stat()) and _is_private(path.parent.stat()) and path.is_file()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            digest, code = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return code if digest == _digest(key, code) else None


def store(folder: Path, key: str, code: bytes) -> None:
    kernels = _kernels(folder)
    with suppress(OSError):
        for path in folder, kernels:
            path.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_private(path.stat()):
                return
        # Listing a full folder takes a while. The keys are random, so this spreads that over all processes.
        if int(key, 16) % _TRIM_ONE_IN == 0:
            trim(folder, MAX_BYTES - _DIGEST_BYTES - len(code))
        descriptor, temporary = tempfile.mkstemp(".part", f"{key}.", kernels)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(temporary, kernels / key)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _entries(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Our files. Another process may be deleting them."""
    for path in _kernels(folder).glob("*"):
        with suppress(FileNotFoundError):
            if _OUR_NAME.fullmatch(path.name) and stat.S_ISREG((status := path.lstat()).st_mode):
                yield path, status


def usage(folder: Path) -> tuple[int, int]:
    """How many files the cache has, and their bytes."""
    sizes = [status.st_size for _, status in _entries(folder)]
    return len(sizes), sum(sizes)


def trim(folder: Path, limit: int) -> None:
    """Delete the entries that were used longest ago, until the rest take at most `limit` bytes."""
    for path, status in sorted(_entries(folder), key=lambda entry: entry[1].st_mtime, reverse=True):
        limit -= status.st_size
        if limit < 0:
            path.unlink(missing_ok=True)


def clear(folder: Path) -> None:
    trim(folder, -1)
