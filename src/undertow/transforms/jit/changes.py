"""The variables, items and attributes that a call rebinds, as in `self.state = new`. A replay rebinds them too."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from undertow.recording.transcripts import Refusal
from undertow.transforms.jit.scopes import Scope
from undertow.transforms.jit.surveys import UNSET, Survey, attribute_of

PLAIN = (int, float, complex, str, type(None), np.generic)


class Place(NamedTuple):
    """A member of the object at a position of a survey."""

    position: int
    key: Any
    is_item: bool

    def get(self, survey: Survey) -> Any:
        owner = survey.objects[self.position]
        if not self.is_item:
            return attribute_of(owner, self.key)
        return owner[self.key] if self.key in (owner if isinstance(owner, dict) else range(len(owner))) else UNSET

    def set(self, survey: Survey, member: Any) -> None:
        owner = survey.objects[self.position]
        # What the class's own `__setattr__` did is among the changes already.
        store: Callable[..., None] = setattr if isinstance(owner, type) else object.__setattr__
        (operator.setitem if self.is_item else store)(owner, self.key, member)


def snapshot(survey: Survey) -> dict[Place, Any]:
    members = {}
    for owner, named in survey.owners:
        members.update({Place(survey.positions[id(owner)], name, type(owner) is dict): x for name, x in named})
    for container in survey.containers:
        if isinstance(container, list | deque | dict):
            items = container.items() if isinstance(container, dict) else enumerate(container)
            members.update({Place(survey.positions[id(container)], key, True): item for key, item in items})
    return members


def rebound(survey: Survey, before: dict[Place, Any]) -> dict[Place, Any]:
    """The places that hold something else than they did in the snapshot."""
    now = {place: place.get(survey) for place in before}
    return {place: x for place, x in now.items() if x is not UNSET and not _is_same(x, before[place])}


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and repr(a) == repr(b))


def are_seen(survey: Survey, before: dict[Place, Any], function: Callable[..., Any], arguments: Sequence[Any]) -> bool:
    """Whether a function marked with `afresh` can read what the call has rebound so far."""
    changed = [(id(survey.objects[place.position]), place.key) for place in rebound(survey, before)]
    if not changed:
        return False
    try:
        reach = Survey(Scope(is_afresh=True, refuses=False), (function, *arguments))
    except (Refusal, RecursionError):
        return True
    members = {(id(owner), name) for owner, named in reach.owners for name, _ in named}
    containers = set(map(id, reach.containers))
    return any((owner, key) in members or owner in containers for owner, key in changed)
