"""What a function does to the copy of an argument that a transform has given it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from undertow.arrays import lenses
from undertow.arrays.array import Array
from undertow.models.members import (
    ARRAYS,
    OWNING,
    Kind,
    Members,
    Model,
    are_same,
    is_parameter,
    kind_of,
    opened,
    state_attributes,
)
from undertow.recording.tape import Origin, origin


class _Pair(NamedTuple):
    """An object and its copy, with what each held at first."""

    original: Any
    copy: Any
    kind: Kind
    held: Members
    copied: Members


class Changes:
    """Make it before the call, from two trees of one structure."""

    def __init__(self, original: Any, copy: Any) -> None:
        self._pairs: list[_Pair] = []
        self._arrays: list[tuple[Any, Array, Origin]] = []
        self._originals: dict[int, Any] = {}
        self._copies: list[Any] = []  # which keeps their ids their own
        self._match(original, copy)

    def _match(self, original: Any, copy: Any) -> None:
        if original is copy or id(copy) in self._originals:
            return
        self._originals[id(copy)] = original
        self._copies.append(copy)
        if isinstance(copy, Array):
            # A write to a tied view shows in its source.
            if isinstance(original, ARRAYS) and all(read is lenses.spaced for (read, _), _ in copy._lenses):
                self._arrays.append((original, copy, origin(copy._base._value)))
        elif kind := kind_of(copy):
            held, copied = kind.members(original), kind.members(copy)
            if kind.assign is not None:
                self._pairs.append(_Pair(original, copy, kind, held, copied))
            for key, member in copied.items():
                if member is not held[key]:
                    self._match(held[key], member)

    def models(self) -> list[Any]:
        """The copies of the models."""
        return [pair.copy for pair in self._pairs if isinstance(pair.copy, Model)]

    def lend(self, model: Model, name: str, copy: Any) -> None:
        """Before the call, give one of `models` a copy of an attribute that it would share."""
        pair = next(pair for pair in self._pairs if pair.copy is model)
        vars(model)[name] = pair.copied[name] = copy
        self._match(pair.held[name], copy)

    def written(self) -> list[tuple[Any, Array]]:
        """Each array whose copy has been written to, with that copy."""
        return [(original, copy) for original, copy, first in self._arrays if origin(copy._base._value) != first]

    def _changed(self) -> Iterator[tuple[_Pair, Members]]:
        for pair in self._pairs:
            if not are_same(pair.copied, now := pair.kind.members(pair.copy)):
                yield pair, now

    def replaces_array(self) -> bool:
        """Whether the place of a parameter holds something else now."""
        copies = {id(copy) for _, copy, _ in self._arrays}
        return any(
            id(old) in copies and now.get(key) is not old and key not in getattr(pair.copy, "_state_attributes", ())
            for pair, now in self._changed()
            for key, old in pair.copied.items()
        )

    def rebind(self, note: Callable[[Any, Any, Any], None], adapt: Callable[[Any], Any] | None = None) -> None:
        """Give the originals the attributes, items and variables that their copies have been given.

        Args:
            note: It is told the owner, the key and the value of each store.
            adapt: What to store in place of each new array or other leaf.
        """
        memo = dict(self._originals)
        for (original, _, kind, _, copied), now in list(self._changed()):
            new = {
                key: _substituted(x, memo, adapt) for key, x in now.items() if key not in copied or copied[key] is not x
            }
            if isinstance(original, Model):  # a cached value holds for the copy's parameters alone
                new = {key: x for key, x in new.items() if not _is_cached(original, key)}
            kept = {key: x for key, x in kind.members(original).items() if key in now or key not in copied}
            assert kind.assign is not None
            kind.assign(original, kept | new)
            for key, member in new.items():
                note(original, key, member)
        for pair in self._pairs:
            if isinstance(pair.original, Model):
                _mark_state(pair)


def _mark_state(pair: _Pair) -> None:
    """An array that a model keeps from a call, such as a hidden state, must not pass for a new parameter."""
    model = pair.original
    state = state_attributes(model)
    trained = {place.partition(".")[0] for place in pair.copy._places}
    trained.update(name for name, member in pair.copied.items() if member is not pair.held[name])
    state |= {
        name: False for name, x in vars(model).items() if name not in trained and name not in state and _has_floats(x)
    }


def _is_cached(model: Model, name: str) -> bool:
    return isinstance(getattr(type(model), name, None), cached_property)


def _has_floats(thing: Any) -> bool:
    pair = opened(thing)
    return any(map(_has_floats, pair[1].values())) if pair and pair[0].role in OWNING else is_parameter(thing)


def _substituted(thing: Any, memo: dict[int, Any], adapt: Callable[[Any], Any] | None) -> Any:
    """`thing`, referring to originals where it refers to copies. What can be is changed in place."""
    if id(thing) in memo:
        return memo[id(thing)]
    pair = opened(thing, keeps_plain=adapt is not None)
    if pair is None:
        return thing if adapt is None else adapt(thing)
    kind, members = pair
    if kind.assign is not None:
        memo[id(thing)] = thing
    # An object or a function may be older than the call, and its numbers are then none of the call's work.
    inner = adapt if kind.role in OWNING else None
    new = {key: _substituted(member, memo, inner) for key, member in members.items()}
    if are_same(members, new):
        return thing
    if kind.assign is None:
        return kind.maker(thing)(new)
    kind.assign(thing, new)
    return thing
