"""Every setting: its environment variable, its default and its check."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

COMPILE_MODES = ("background", "now", "off")
DEVICES = ("cpu", "cuda")
MAX_THREADS = 256


@dataclass(frozen=True)
class Settings:
    compile: str
    interpret: frozenset[str]
    cache_dir: Path | None
    threads: int
    device: str
    loops: str = "on"
    memory: float | None = None

    def cache_folder(self) -> Path:
        if self.cache_dir:
            return self.cache_dir
        import platformdirs

        return platformdirs.user_cache_path("undertow")


def _compile_mode(given: str) -> str:
    if given not in COMPILE_MODES:
        raise ValueError(f"compile (UNDERTOW_COMPILE): expected one of {', '.join(COMPILE_MODES)}, got {given!r}.")
    return given


def _device(given: str) -> str:
    if given not in DEVICES:
        raise ValueError(f"device (UNDERTOW_DEVICE): expected one of {', '.join(DEVICES)}, got {given!r}.")
    return given


def _loops(given: str) -> str:
    if given not in ("on", "off"):
        raise ValueError(f"loops (UNDERTOW_LOOPS): expected on or off, got {given!r}.")
    return given


def _bytes(given: str | float) -> float:
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *(?:([kmgt])(i?))?b?", str(given).strip().lower())
    if not found or not float(found[1]):
        raise ValueError(f"memory (UNDERTOW_MEMORY): expected a size such as 500MB or 2GiB, got {given!r}.")
    return float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")


def _names(given: str | Iterable[str]) -> frozenset[str]:
    return frozenset(given.replace(",", " ").split() if isinstance(given, str) else given)


def _thread_count(given: str | int) -> int:
    if not str(given).isdecimal() or not 1 <= int(given) <= MAX_THREADS:
        raise ValueError(f"threads (UNDERTOW_THREADS): expected a whole number from 1 to {MAX_THREADS}, got {given!r}.")
    return int(given)


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS)


_PARSERS: dict[str, Any] = {
    "compile": _compile_mode,
    "interpret": _names,
    "cache_dir": Path,
    "threads": _thread_count,
    "device": _device,
    "loops": _loops,
    "memory": _bytes,
}


def changed(settings: Settings, changes: dict[str, Any]) -> Settings:
    """`settings` with the changes that are not None, each checked."""
    return replace(settings, **{name: _PARSERS[name](given) for name, given in changes.items() if given is not None})


current = changed(
    Settings(compile="background", interpret=frozenset(), cache_dir=None, threads=_usable_cores(), device="cpu"),
    {name: os.environ.get(f"UNDERTOW_{name.upper()}") or None for name in _PARSERS},
)
