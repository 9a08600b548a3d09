"""What a model has computed from its parameters in one transform, and still holds in the next.

It is a constant there. That is right for a hidden state, which each call replaces. A cache is not replaced, and the
gradient would lack its part, so a gradient that reaches such a value is refused.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.models.changes import Changes
from undertow.models.members import is_parameter, state_attributes
from undertow.recording import levels, refusals, tape
from undertow.recording.recorder import THREAD, Batch
from undertow.runtime.values import Value
from undertow.transforms import trees


def _floats(thing: Any) -> list[Any]:
    """Those in tuples and dicts too. A list is taken for a log, which may be long."""
    if type(thing) in (tuple, dict):
        return [x for item in (thing.values() if type(thing) is dict else thing) for x in _floats(item)]
    return [thing] if is_parameter(thing) or isinstance(thing, float | np.inexact) else []


def _replaced(thing: Any, new: dict[int, Any]) -> Any:
    if type(thing) is dict:
        return {key: _replaced(item, new) for key, item in thing.items()}
    return tuple(_replaced(item, new) for item in thing) if type(thing) is tuple else new.get(id(thing), thing)


def _origins(thing: Any) -> set[tape.Origin]:
    return {tape.origin(x._value) for x in _floats(thing) if isinstance(x, Array)}


def _has_escaped(x: Any) -> bool:
    """Whether it is one example's value from a `vmap` that has ended. Any use of that raises."""
    return isinstance(x, Array) and type(x._value.data) is Batch and x._value.data.level not in THREAD.recorder.levels


class KeptResults:
    """Make it before the call, and `review` it afterwards."""

    def __init__(self, changes: Changes, leaves: Sequence[Value]) -> None:
        self._level = levels.innermost(leaves)
        self._models = changes.models() if self._level else []
        self._watched: list[tuple[Any, str, list[tape.Origin], list[bool]]] = []
        for model in self._models:
            for name in [name for name, is_computed in state_attributes(model).items() if is_computed]:
                held = vars(model).get(name)
                if floats := [x for x in _floats(held) if not _has_escaped(x)]:
                    is_stale = [False] * len(floats)
                    guarded = self._guarded(f"{type(model).__name__}.{name}", floats, leaves[0], is_stale)
                    changes.lend(model, name, _replaced(held, dict(zip(map(id, floats), guarded))))
                    self._watched.append((model, name, [tape.origin(x._value) for x in guarded], is_stale))

    def _guarded(self, name: str, floats: list[Any], leaf: Value, is_stale: list[bool]) -> list[Array]:
        def check(cotangents: list[Value | None]) -> list[None]:
            if any(g and flag for g, flag in zip(cotangents, is_stale)):
                raise refusals.noted(
                    f"{name} was computed from the parameters in an earlier transform and is used again, so its part "
                    "of the gradient would be lost. Compute it in each call, or store ut.stop_gradient of it."
                )
            return [None]

        assert self._level is not None
        values = self._level.attach([leaf], [trees.numeric_value(name, x) for x in floats], check, ())
        return [trees.argument_maker(x)(value) for x, value in zip(floats, values)]

    def review(self) -> None:
        """Note which of the values that were kept are still there, and which attributes hold results now."""
        for model, name, origins, is_stale in self._watched:
            is_stale[:] = map(_origins(vars(model).get(name)).__contains__, origins)
        for model in self._models:
            state = state_attributes(model)
            for name in state.keys() & vars(model).keys():
                arrays = [x for x in _floats(vars(model)[name]) if isinstance(x, Array)]
                state[name] = any(self._level and self._level.tracks(x._value) for x in arrays)
