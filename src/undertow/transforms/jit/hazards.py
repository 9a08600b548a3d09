"""What a function may use that no key can cover. A function that does so runs normally."""

from __future__ import annotations

import pickle
import random
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

import numpy as np

from undertow.ir import Source
from undertow.recording.transcripts import Refusal
from undertow.transforms.jit.mentions import Mentions

_DRAWING = "draws random numbers or reads the clock. Pass the result in, or use nn.Generator or ut.afresh"
_DELEGATING = "may hand work to another thread or process. Put jit around the function that runs there"
_LOCATING = "asks where an object lies in memory. Tell objects apart with `is`, or by a name"
_EVALUATING = "looks a name up by its text. Name the variable, or pass it in"
_FILES = "may read or write a file, since it names `{}`. Do that outside, or in a function marked with ut.afresh"
_UNKNOWN = "uses `{}`, whose state cannot be followed. Do that outside, or in a function marked with ut.afresh"

NUMERICAL = frozenset({"numpy", "scipy", "ml_dtypes", "opt_einsum", "optree", "undertow"})
# The libraries whose results depend on their arguments alone, but for what the tables below name. No other is trusted.
_STATELESS = NUMERICAL | frozenset(
    {"abc", "argparse", "bisect", "builtins", "cmath", "collections", "collections_abc", "contextlib", "contextvars"}
    | {"copy", "copyreg", "dataclasses", "datetime", "enum", "fractions", "functools", "heapq", "inspect", "json"}
    | {"logging", "math", "numbers", "operator", "pathlib", "pickle", "pprint", "py_warnings", "re", "reprlib"}
    | {"itertools", "statistics", "string", "struct", "textwrap", "types", "typing", "warnings", "weakref"}
)

_SEEDERS = ("default_rng", "RandomState", "SeedSequence", "PCG64", "PCG64DXSM", "Philox", "SFC64", "MT19937", "urandom")
_BY_NAME = {
    **dict.fromkeys(_SEEDERS, _DRAWING),
    **dict.fromkeys(("shares_memory", "may_share_memory"), _LOCATING),
    "qmc": _DRAWING,
    "tofile": _FILES,
    "Thread": _DELEGATING,
}
_BY_BUILTIN = {
    "id": _LOCATING,
    **dict.fromkeys(("globals", "eval", "exec", "__import__"), _EVALUATING),
    **dict.fromkeys(("open", "input"), _FILES),
}
_BY_MODULE = {
    **dict.fromkeys(("random", "_random", "numpy.random", "secrets", "time", "uuid"), _DRAWING),
    "scipy.stats.qmc": _DRAWING,
    **dict.fromkeys(("concurrent", "multiprocessing", "joblib", "queue", "_queue"), _DELEGATING),
    **dict.fromkeys(("scipy.io", "scipy.datasets", "undertow.checkpoints"), _FILES),
}
_READERS = ("load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap", "npyio")
_NUMPY_FILES = (*_READERS, "save", "savetxt", "savez", "savez_compressed")
# By package, the members that do not depend on their arguments alone.
_BY_MEMBER = {
    "datetime": dict.fromkeys(("now", "today", "utcnow"), _DRAWING),
    "numpy": dict.fromkeys(_NUMPY_FILES, _FILES),
    "pathlib": dict.fromkeys(sorted({*dir(Path)} - {*dir(PurePath)}), _FILES),
    "scipy": dict.fromkeys(("io", "datasets", "load_npz", "save_npz"), _FILES),
    "undertow": dict.fromkeys((*_NUMPY_FILES, "checkpoints"), _FILES),
}


def of_code(mentions: Mentions) -> Refusal | None:
    for name, line in mentions.lines.items():
        if reason := _BY_NAME.get(name) or (name in mentions.globals and _BY_BUILTIN.get(name)):
            return Refusal(reason.format(name), line)
    return None


def of_library(module: str, members: Mapping[str, Source | None]) -> Refusal | None:
    """`members` are the names that the code may take from the module, or from an object of one of its classes."""
    for prefix, reason in _BY_MODULE.items():
        if f"{module}.".startswith(f"{prefix}."):
            return Refusal(reason.format(prefix))
    package = module.partition(".")[0].lstrip("_")
    if package not in _STATELESS:
        return Refusal(_UNKNOWN.format(module))
    for name, reason in _BY_MEMBER.get(package, {}).items():
        if name in members:
            return Refusal(reason.format(name), members[name])
    return None


def of_function(module: str, name: str) -> Refusal | None:
    """For a library's function or class that the code may know by another name."""
    reason = _BY_NAME.get(name) or (module == "builtins" and _BY_BUILTIN.get(name))
    return Refusal(reason.format(name)) if reason else of_library(module, {name: None})


def of_instances(kind: type, has_own_code: bool, can_be_compared: bool) -> Refusal | None:
    if issubclass(kind, Iterator):
        return Refusal(f"captures an iterator, a {kind.__name__}. Take the next item outside, and pass it in")
    if issubclass(kind, np.ndarray) or (not has_own_code and hasattr(kind, "__array__")):
        return Refusal(
            f"captures a {kind.__module__.partition('.')[0]}.{kind.__name__}. Make it an Array with ut.asarray, or "
            "pass it as an argument, alone or in a list, tuple or dict"
        )
    if hasattr(kind, "cache_clear"):
        return Refusal(_UNKNOWN.format("functools.cache"))
    if not can_be_compared:
        return Refusal(f"captures a {kind.__name__}, whose contents cannot be followed. Use a list or an Array")
    return None


def global_generators() -> bytes:
    """The state of `np.random` and `random`. Installed code draws from these under any name, so they are watched."""
    return pickle.dumps((np.random.get_state(legacy=False), random.getstate()))


def of_draws(state: bytes, attributes: Mapping[str, Source | None]) -> Refusal | None:
    if global_generators() == state:
        return None
    return Refusal(
        "draws random numbers from the state that all threads share. Pass the result in, or use nn.Generator or "
        "ut.afresh",
        attributes.get("random") or attributes.get("rvs"),
    )
