"""What a function with a rule of its own writes into its arguments.

The rule covers the result alone. So an argument that is also returned gets the rule's gradient, and any other that is
written to gets the new value, with a gradient that is refused if it is ever needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from undertow import frontend
from undertow.arrays.array import Array
from undertow.frontend import escapes
from undertow.models.changes import Changes
from undertow.models.members import is_parameter
from undertow.recording import borrowing, refusals, tape
from undertow.recording.buffers import shadowed
from undertow.recording.levels import Level
from undertow.recording.recorder import live_levels, peek
from undertow.recording.transcripts import fails
from undertow.runtime.values import Value
from undertow.transforms import trees


def _by_rows(array: np.ndarray) -> np.ndarray:
    return array.T if array.flags.f_contiguous else array


def _state(array: Any) -> Any:
    """What tells later whether an array has been written to. A large ndarray is on loan, and is copied only then."""
    array = array if isinstance(array, Array) else shadowed(array)
    return tape.origin(array._base._value) if isinstance(array, Array) else borrowing.borrow(_by_rows(array))


def _is_written(array: Any, state: Any) -> bool:
    if isinstance(array, Array) or shadowed(array) is not array:
        return _state(array) != state
    before = peek(state)
    return not np.may_share_memory(before, array) and before.tobytes() != _by_rows(array).tobytes()


class Writes:
    """Make it before `forward` runs on `given`, which has copies of the `Array`s that the rule concerns."""

    def __init__(self, name: str, arguments: Any, given: Any, level: Level, operands: Sequence[Value]) -> None:
        self._name, self._level, self._operands = name, level, operands
        self._changes = Changes(arguments, given)
        self._arguments = trees.flatten(arguments)[0]
        shared = [x for x, copy in zip(self._arguments, trees.flatten(given)[0]) if x is copy and is_parameter(x)]
        self._watched = [(x, _state(x)) for x in shared if x.flags.writeable and x.dtype.isnative]

    def pass_on(self, returned: Any, attached: Any) -> Any:
        """Make the writes to the caller's objects. `attached` is what `forward` has returned, with the rule."""
        written = self._changes.written() + [(x, x) for x, state in self._watched if _is_written(x, state)]
        self._watched.clear()
        leaves, (results, structure) = trees.flatten(returned)[0], trees.flatten(attached)
        ruled = {id(leaf): result for leaf, result in zip(leaves, results) if not isinstance(leaf, int | float)}

        def adapted(thing: Any) -> Any:
            if id(thing) in ruled:
                return ruled[id(thing)]
            return self._guarded(thing) if is_parameter(thing) or isinstance(thing, float | np.inexact) else thing

        for original, copy in written:
            self._check_apart(original, copy)
            frontend.store(adapted(copy), original, ...)
        self._changes.rebind(escapes.note, adapted)
        if not written:
            return attached
        originals = {id(copy): original for original, copy in written}
        return structure.unflatten([originals.get(id(leaf), result) for leaf, result in zip(leaves, results)])

    def _check_apart(self, original: Any, copy: Any) -> None:
        arrays = [x for x in self._arguments if isinstance(x, Array)] if original is not copy else []
        if sum(x._base is original._base and np.shares_memory(x, original) for x in arrays) > 1:
            raise refusals.noted(
                f"{self._name} writes to an argument that overlaps another, which has not seen the write. Pass a copy."
            )

    def _guarded(self, thing: Any) -> Array:
        name, count = self._name, len(self._operands)

        def refuse(cotangents: list[Value | None]) -> list[None]:
            # The cotangent of a work array that was overwritten later is zeros.
            if any(g and (live_levels(g) or fails(g, np.any)) for g in cotangents):
                raise refusals.noted(
                    f"{name} has written to an argument, and its rule gives no gradient for that. Have it return the "
                    "array too."
                )
            return [None] * count

        value = trees.numeric_value(name, thing)
        return trees.argument_maker(thing)(self._level.attach(self._operands, [value], refuse, ())[0])
