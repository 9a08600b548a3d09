"""The variables, items and attributes that a call rebinds, as in `self.state = new`. A replay rebinds them too."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from undertow.transforms.jit.surveys import UNSET, Survey, attribute_of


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
    return {place: member for place, member in now.items() if member is not before[place] and member is not UNSET}
