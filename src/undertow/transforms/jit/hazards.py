"""What a function may use that no key can cover. A function that does so runs normally."""

from __future__ import annotations

import pickle
import random
from collections.abc import Iterator, Mapping

import numpy as np

from undertow.ir import Source
from undertow.tracing.transcripts import Refusal
from undertow.transforms.jit.mentions import Mentions

_DRAWING = "draws random numbers or reads the clock. Pass the result in, or use nn.Generator or ut.afresh"
_DELEGATING = "may hand work to another thread or process. Put jit around the function that runs there"
_LOCATING = "asks where an object lies in memory. Tell objects apart with `is`, or by a name"
_EVALUATING = "looks a name up by its text. Name the variable, or pass it in"

_SEEDERS = ("default_rng", "RandomState", "SeedSequence", "PCG64", "PCG64DXSM", "Philox", "SFC64", "MT19937", "urandom")
_BY_NAME = {
    **dict.fromkeys(_SEEDERS, _DRAWING),
    **dict.fromkeys(("shares_memory", "may_share_memory"), _LOCATING),
    "Thread": _DELEGATING,
}
_BY_BUILTIN = {"id": _LOCATING, **dict.fromkeys(("globals", "eval", "exec", "__import__"), _EVALUATING)}
_BY_MODULE = {
    **dict.fromkeys(("random", "_random", "numpy.random", "secrets", "time", "uuid"), _DRAWING),
    **dict.fromkeys(("concurrent", "multiprocessing", "joblib", "queue", "_queue"), _DELEGATING),
}


def of_code(mentions: Mentions) -> Refusal | None:
    for name, line in mentions.lines.items():
        if reason := _BY_NAME.get(name) or (name in mentions.globals and _BY_BUILTIN.get(name)):
            return Refusal(reason, line)
    return None


def of_library(module: str | None, attributes: Mapping[str, Source | None]) -> Refusal | None:
    for prefix, reason in _BY_MODULE.items():
        if f"{module}.".startswith(f"{prefix}."):
            return Refusal(reason)
    for name in ("now", "today", "utcnow") if module == "datetime" else ():
        if name in attributes:
            return Refusal(_DRAWING, attributes[name])
    return None


def of_instances(kind: type, has_own_code: bool, can_be_compared: bool) -> Refusal | None:
    if issubclass(kind, Iterator):
        return Refusal(f"captures an iterator, a {kind.__name__}. Take the next item outside, and pass it in")
    if issubclass(kind, np.ndarray) or (not has_own_code and hasattr(kind, "__array__")):
        return Refusal(
            f"captures a {kind.__module__.partition('.')[0]}.{kind.__name__}. Make it an Array with ut.asarray, or "
            "pass it as an argument, alone or in a list, tuple or dict"
        )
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
