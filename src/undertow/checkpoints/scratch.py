"""The folder in which a save writes. Its process holds a lock there, so a later save can tell whether that has died."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

CONTENTS, TEMPLATE, _LOCK = "contents", "permissions", "lock"

_FOLDER = re.compile(r"\..+\.[a-z0-9_]{8}\.partial", re.DOTALL)
# Safetensors has a temporary file of its own.
_MEMBER = re.compile(rf"{CONTENTS}|{TEMPLATE}|{_LOCK}|\.tmp\w+")


def _remove_if_abandoned(folder: Path) -> None:
    """It raises `OSError` if a save is under way there, or if that cannot be known."""
    if folder.is_symlink() or not all(map(_MEMBER.fullmatch, os.listdir(folder))):
        return
    if sys.platform == "win32":
        (folder / _LOCK).unlink(missing_ok=True)  # which fails while the file is open
        shutil.rmtree(folder)
    else:
        with (folder / _LOCK).open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)


def _claimed(folder: Path) -> BinaryIO | None:
    """The open lock of a new folder. None if another save has removed the folder first."""
    try:
        lock = (folder / _LOCK).open("ab")
    except FileNotFoundError:
        return None
    if sys.platform != "win32":
        with suppress(OSError):  # where there are no locks, no other save can take one either
            fcntl.flock(lock, fcntl.LOCK_EX)
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(lock.fileno()), (folder / _LOCK).stat()):
            return lock
    lock.close()
    return None


@contextmanager
def beside(path: Path) -> Iterator[Path]:
    """A new folder next to `path`. Those that killed saves have left there go first, whichever file they were for."""
    for folder in path.parent.glob(".*.partial"):
        if _FOLDER.fullmatch(folder.name):
            with suppress(OSError):
                _remove_if_abandoned(folder)
    while True:
        with tempfile.TemporaryDirectory(".partial", f".{path.name}.", path.parent, ignore_cleanup_errors=True) as name:
            if lock := _claimed(Path(name)):
                with lock:
                    yield Path(name)
                return
