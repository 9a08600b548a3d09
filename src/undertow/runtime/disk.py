"""Object code on disk. Whatever goes wrong here costs a compile and nothing else.

A file is named by a hash of all that decided its contents, and begins with a hash of that name and the code. Code is
loaded only from a folder that no other user can write to.
"""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 256 << 20
_TRIM_ONE_IN = 32
_DIGEST_BYTES = 32


def key_of(*ingredients: str) -> str:
    return hashlib.sha256("\0".join(ingredients).encode()).hexdigest()


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _kernels(folder: Path) -> Path:
    """The user may name any folder, so the files, which are ours to delete, go in one below it."""
    return folder / "kernels"


def load(folder: Path, key: str) -> bytes | None:
    path = _kernels(folder) / key
    try:
        with path.open("rb") as file:
            if not (_is_private(os.fstat(file.fileno())) and _is_private(path.parent.stat())):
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
        kernels.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(kernels.stat()):
            return
        descriptor, temporary = tempfile.mkstemp(dir=kernels)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(temporary, kernels / key)
        finally:
            Path(temporary).unlink(missing_ok=True)
        # Listing a full folder takes a while. The keys are random, so this spreads that over all processes.
        if int(key, 16) % _TRIM_ONE_IN == 0:
            trim(folder, MAX_BYTES)


def trim(folder: Path, limit: int) -> None:
    """Delete the entries that were used longest ago, until the rest take at most `limit` bytes."""
    entries = [(entry.stat(), entry.path) for entry in os.scandir(_kernels(folder))]
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime, reverse=True):
        limit -= status.st_size
        if limit < 0:
            Path(path).unlink(missing_ok=True)
