"""All that a tree of models and containers holds, by dotted name."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from undertow.models.layouts import Survey
from undertow.models.members import ARRAYS, ATOMS, OWNING, Model, Role, is_parameter, joined, kind_of, opened

DICTS = (dict, OrderedDict, defaultdict, Counter)


@dataclass(eq=False)
class Site:
    """A member, and the way to it.

    Attributes:
        model, place: The innermost model that holds it, and its name in that.
        trains: A floating array here is a parameter.
        is_direct: Only models and containers lie on the way.
        is_captured: A function lies on the way from the model.
    """

    name: str
    value: Any
    parent: Site | None = None
    key: Any = None
    model: Model | None = None
    place: str = ""
    trains: bool = True
    is_direct: bool = True
    is_captured: bool = False

    @property
    def is_parameter(self) -> bool:
        return self.place in getattr(self.model, "_places", ()) or (self.trains and is_parameter(self.value))

    @property
    def is_setting(self) -> bool:
        """Whether it is a model's plain data: numbers, text and arrays that are not trained, alone or in containers."""
        if self.model is None or (self.is_captured and not isinstance(self.value, (*ARRAYS, *ATOMS, np.generic))):
            return False
        places = getattr(self.model, "_places", ())
        return _is_data(self.value, self.trains) and not any(f"{x}.".startswith(f"{self.place}.") for x in places)

    def put(self, value: Any) -> None:
        """Store something else here. A tuple on the way is replaced."""
        assert self.parent is not None
        holder = self.parent.value
        kind = kind_of(holder)
        assert kind is not None
        members = kind.members(holder) | {self.key: value}
        if kind.assign is None:
            self.parent.put(kind.maker(holder)(members))
        else:
            kind.assign(holder, members)
        self.value = value

    def child(self, key: Any, value: Any) -> Site:
        kind = kind_of(self.value)
        role = kind and kind.role
        child = replace(self, name=joined(self.name, key), value=value, parent=self, key=key)
        if role is Role.MODEL:
            child.model, child.place, child.is_captured = self.value, key, False
            child.trains = key not in getattr(self.value, "_state_attributes", ())
        else:
            child.place = joined(self.place, key)
            child.trains &= role in OWNING
            child.is_direct &= role is Role.CONTAINER
            child.is_captured |= role is Role.CODE
        return child


def _is_data(thing: Any, trains: bool) -> bool:
    if isinstance(thing, (*ARRAYS, np.generic)):
        is_number_or_text = thing.dtype.kind in "biufcU" or thing.dtype.name == "bfloat16"
        return is_number_or_text and not (trains and is_parameter(thing))
    if type(thing) in (list, tuple, set, frozenset, deque, *DICTS):
        items = [*thing, *thing.values()] if type(thing) in DICTS else thing
        return ATOMS.issuperset(map(type, items)) or all(_is_data(item, trains) for item in items)
    return type(thing) in ATOMS


def below(site: Site, enters_models: bool = True, path: frozenset[int] = frozenset()) -> Iterator[Site]:
    """A site and all below it, down to parameters and settings. What is tied comes under each of its names."""
    thing = site.value
    if id(thing) in path or (isinstance(thing, Model) and not (site.trains and enters_models)):
        return
    yield site
    pair = None if site.is_parameter or site.is_setting else opened(thing, keeps_plain=not site.is_captured)
    if pair is None:
        return
    kind, members = pair
    if "__wrapped__" in members and not isinstance(thing, partial):  # the rest is the wrapper's own business
        members = {"__wrapped__": members["__wrapped__"]}
    for key, member in members.items() if kind.role is not Role.SEALED else ():
        if key not in ("__dict__", "__func__"):
            yield from below(site.child(key, member), enters_models, path | {id(thing)})


def sites(tree: Any, name: str = "") -> Iterator[Site]:
    """Every site of a tree."""
    for site in below(Site(name, tree)):
        yield site
        if isinstance(site.value, Model) and site.model is None:
            for further, top in Survey(site.value).tops.items():
                if top is not site.value:
                    yield from below(Site(joined(site.name, further), top, is_direct=False))
