"""The state of each kind of random generator, as JSON can hold it."""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from undertow import nn

_KINDS = {
    nn.Generator: "undertow",
    np.random.Generator: "numpy",
    np.random.BitGenerator: "numpy",
    np.random.SeedSequence: "numpy.SeedSequence",
    np.random.RandomState: "numpy.RandomState",
    random.Random: "python",
}


def is_generator(thing: Any) -> bool:
    return isinstance(thing, tuple(_KINDS)) and not isinstance(thing, random.SystemRandom)


def _kind(generator: Any) -> str:
    return next(name for kind, name in _KINDS.items() if isinstance(generator, kind))


def state_of(generator: Any) -> dict[str, Any]:
    match kind := _kind(generator):
        case "undertow":
            return {"kind": kind, "state": generator.state_dict()}
        case "numpy":
            bits = getattr(generator, "bit_generator", generator)
            seeds = bits.seed_seq.state if isinstance(bits.seed_seq, np.random.SeedSequence) else None
            return {"kind": kind, "state": bits.state, "seeds": seeds}
        case "numpy.SeedSequence":
            return {"kind": kind, "state": generator.state}
        case "numpy.RandomState":
            return {"kind": kind, "state": generator.get_state(legacy=False)}
    return {"kind": kind, "state": generator.getstate()}


def restore(generator: Any, saved: dict[str, Any]) -> None:
    if saved["kind"] != (kind := _kind(generator)):
        raise ValueError(f"its kind is '{saved['kind']}' instead of '{kind}'")
    state = saved["state"]
    match kind:
        case "undertow":
            generator.load_state_dict(state)
        case "numpy":
            bits = getattr(generator, "bit_generator", generator)
            # What `spawn` draws on can be set only as a pickle does it.
            bits.__setstate__(
                (state, np.random.SeedSequence(**saved["seeds"]) if saved.get("seeds") else bits.seed_seq)
            )
        case "numpy.SeedSequence":
            generator.__init__(**state)
        case "numpy.RandomState":
            generator.set_state(state)
        case "python":
            version, words, spare = state
            generator.setstate((version, tuple(words), spare))
