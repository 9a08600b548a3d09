"""Taking a model apart into its parameters, and building a copy round others.

The outermost model flattens everything below it in one go. That is how it sees that one array lies in two places, and
makes it a single leaf. Its own attributes, containers and dataclasses come first, and their floating arrays are the
parameters. Then come functions and other objects, which may lead to further models, or back to those already met.

A copy has its own of every object that leads to a model or a parameter, so a method or a lambda in it computes with the
copy's parameters. All else rides along by reference: a copy shares its buffers and generators with the original.
"""

from __future__ import annotations

import dis
import gc
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from undertow.arrays.array import Array
from undertow.models.members import (
    ARRAYS,
    ATOMS,
    OWNING,
    Kind,
    Members,
    Model,
    Role,
    is_parameter,
    joined,
    opened,
    state_attributes,
)
from undertow.models.ties import Tie, among

# A model that holds its own method is freed only by Python's collector, which counts objects and not their bytes.
_MAX_UNCOLLECTED_BYTES = 256 << 20
_uncollected_bytes = 0


class _Tied:
    """What stands in a tied view's place when a `tree_map` has given its source something of another shape."""

    def __init__(self, source: Any, number: int, tie: Tie) -> None:
        self.origin = source, number, tie

    def __repr__(self) -> str:
        return "<a view of another parameter>"


class _Leaf(NamedTuple):
    number: int
    tie: Tie | None


class _Node:
    """An object that a copy has its own of. Its members may be leaves and other nodes."""

    __slots__ = ("assign", "make", "members")
    assign: Callable[[Any, Members], None] | None
    make: Callable[..., Any]
    members: Members


class _Found(NamedTuple):
    """An object that was opened. `slots` has, by key, the candidate for each member that is a parameter."""

    thing: Any
    kind: Kind
    members: Members
    name: str
    slots: dict[Any, int]


class Survey:
    """One look through a model. Unlike a `Layout`, it keeps the model alive.

    Attributes:
        found: By id, all that was opened.
        tops: By name, the model, and those that it reaches only through functions and objects.
        candidates, names: The parameters, tied views included, each with its first name.
        places: By the id of a model, the candidate in each of its places.
        others: By id, the arrays that lie where there are no parameters.
    """

    def __init__(self, root: Model) -> None:
        self.found: dict[int, _Found] = {}
        self.tops: dict[str, Model] = {"": root}
        self.candidates: list[Any] = []
        self.names: list[str] = []
        self.numbers: dict[tuple[int, int | None], int] = {}
        self.places: dict[int, dict[str, int]] = {}
        self.preferred: set[int] = set()
        self.others: dict[int, Any] = {}
        self.enclosing: dict[int, Model] = {id(model): model for model in getattr(root, "_enclosing_models", ())}
        self.may_be_cyclic = False
        self._root = root
        self._path: set[int] = set()
        self._pending: deque[tuple[Any, str]] = deque()
        self._own_model(root, "")
        while self._pending:
            self._follow(*self._pending.popleft(), None)
        self._check_globals()

    def _own_model(self, model: Model, name: str) -> None:
        if id(model) in self._path:
            raise ValueError(f"Module: '{name}' refers to a module that contains it. Pass that in the call.")
        if id(model) not in self.places:
            self.places[id(model)] = {}
            self._own(model, name, "", model)

    def _own(self, thing: Any, name: str, place: str, model: Model) -> None:
        """Look for the parameters of `model` in `thing`, which is the model itself or a container at a place in it."""
        known = getattr(model, "_places", ())
        pair = opened(thing, keeps_plain=any(x.startswith(f"{place}.") for x in known) if place else True)
        if pair is None:
            return
        kind, members = pair
        if thing is not model and (kind.role not in OWNING or id(thing) in self._path):
            self._pending.append((thing, name))
            return
        state = () if place else getattr(model, "_state_attributes", ())
        slots = self.found.setdefault(id(thing), _Found(thing, kind, members, name, {})).slots
        self._path.add(id(thing))
        for key, member in members.items():
            if type(member) in ATOMS and not known:
                continue
            at = f"{place}.{key}" if place else str(key)
            if at in known or (key not in state and (is_parameter(member) or type(member) is _Tied)):
                slots[key] = self.places[id(model)][at] = self._candidate(member, joined(name, key), known, at)
            elif isinstance(member, Model):
                self._own_model(member, joined(name, key))
            elif key in state:
                self._pending.append((member, joined(name, key)))
            elif type(member) not in ATOMS:
                self._own(member, joined(name, key), at, model)
        self._path.remove(id(thing))

    def _candidate(self, leaf: Any, name: str, known: Any, place: str) -> int:
        # Equal numbers are often one object by chance, so they are tied only if they came from one leaf.
        identity = id(leaf), None if isinstance(leaf, (*ARRAYS, _Tied)) else known[place]
        number = self.numbers.setdefault(identity, len(self.candidates))
        if number == len(self.candidates):
            self.candidates.append(leaf)
            self.names.append(name)
        if place in known:
            self.preferred.add(number)
        return number

    def _follow(self, thing: Any, name: str, holder: Any) -> None:
        """Look for models. `holder` is the innermost object on the way, if it is neither code nor callable."""
        if isinstance(thing, Model):
            self._meet(thing, name, holder)
        elif isinstance(thing, ARRAYS):
            self.others[id(thing)] = thing
        elif id(thing) not in self.found and (pair := opened(thing)):
            kind, members = pair
            self.found[id(thing)] = _Found(thing, kind, members, name, {})
            if kind.role is not Role.CONTAINER:
                is_wrapper = callable(thing) or kind.role is Role.CODE or type(thing).__module__.startswith("undertow")
                holder = None if is_wrapper else thing
            for key, member in members.items():
                self._follow(member, joined(name, key), holder)

    def _meet(self, model: Model, name: str, holder: Any) -> None:
        if id(model) in self.places:
            self.may_be_cyclic = True
            # Such an object is more likely a trainer than a layer, and a copy of it would go stale.
            if holder is not None and f".{name}".startswith(f".{self.found[id(model)].name}.".replace("..", ".")):
                raise ValueError(
                    f"Module: '{name}', in a {type(holder).__name__}, refers to a module that contains it. Pass that "
                    "in the call."
                )
        elif id(model) in self.enclosing or _contains(model, self._root, set()):
            self.enclosing[id(model)] = model
        else:
            self.tops[name] = model
            self._own_model(model, name)

    def _check_globals(self) -> None:
        for function, _, _, name, _ in self.found.values():
            for variable in _globals_of(function.__code__) if type(function) is FunctionType else ():
                thing = function.__globals__.get(variable)
                if id(thing) in self.places or (isinstance(thing, Array) and (id(thing), None) in self.numbers):
                    raise ValueError(
                        f"Module: '{name}' reaches a part of its own model through the global variable '{variable}', "
                        "which no gradient would follow. Make it a method, or define it inside a function."
                    )


def _contains(thing: Any, part: Model, seen: set[int]) -> bool:
    if thing is part:
        return True
    pair = None if id(thing) in seen else opened(thing)
    seen.add(id(thing))
    if pair is None or pair[0].role not in (Role.MODEL, *OWNING):
        return False
    return any(_contains(member, part, seen) for member in pair[1].values())


@lru_cache(maxsize=1024)
def _globals_of(code: CodeType) -> frozenset[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return frozenset(own.union(*(_globals_of(inner) for inner in code.co_consts if type(inner) is CodeType)))


class Layout:
    """How to make a model again from leaves. Two are equal if they put the same leaves under the same names.

    Attributes:
        names: One for each leaf.
        is_plain: No parameter is a view of another, and no function or other object leads to a parameter.
    """

    def __init__(self, survey: Survey) -> None:
        count = len(survey.candidates)
        arrays = survey.candidates + [x for key, x in survey.others.items() if (key, None) not in survey.numbers]
        tied = (among(arrays, survey.names, survey.preferred) if count else {}) | dict(_remembered_ties(survey))
        own = [position for position in range(count) if position not in tied]
        numbers = dict(zip(own, range(len(own))))
        plans = {position: _Leaf(number, None) for position, number in numbers.items()}
        plans |= {position: _Leaf(numbers[tie.source], tie) for position, tie in tied.items()}
        self.names = [survey.names[position] for position in own]
        self._leaves = [arrays[position] for position in own]
        self._key = (
            tuple(self.names),
            tuple(tuple((at, plans[n].number) for at, n in places.items()) for places in survey.places.values()),
        )
        by_id = {id(arrays[position]): plan for position, plan in plans.items() if isinstance(arrays[position], ARRAYS)}
        nodes = {key: _Node() for key in _leading_to_parameters(survey, by_id)}
        for key, node in nodes.items():
            thing, kind, members, name, slots = survey.found[key]
            if kind.role is Role.SEALED:
                raise TypeError(
                    f"Module: '{name}' is a {type(thing).__name__} that holds a part of the model, and cannot be "
                    "copied. Keep layers in lists, tuples, dicts or dataclasses, and make other objects in the call."
                )
            node.assign, node.make = kind.assign, kind.maker(thing)
            if kind.role is Role.MODEL:
                places = {at: numbers[n] for at, n in survey.places[key].items() if n in numbers}
                node.make = partial(_blank_model, node.make, _notes(thing, places, survey))
            node.members = {
                key: plans[slots[key]] if key in slots else nodes.get(id(x)) or by_id.get(id(x), x)
                for key, x in members.items()
            }
        self._plan = nodes[id(survey.tops[""])]
        self._may_be_cyclic = survey.may_be_cyclic
        self.is_plain = not tied and all(survey.found[key].kind.role in (Role.MODEL, *OWNING) for key in nodes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return ", ".join(self.names)

    def take_leaves(self) -> list[Any]:
        """The leaves, which the layout must not keep alive."""
        leaves, self._leaves = self._leaves, []
        return leaves

    def rebuilt(self, leaves: Iterable[Any], other: Callable[[Any], Any] | None = None) -> Any:
        """A model with these leaves. `other` gives what it has in place of all that it would share."""
        leaves = list(leaves)
        if self._may_be_cyclic:
            _count_garbage(sum(leaf.nbytes for leaf in leaves if isinstance(leaf, ARRAYS)))
        return _built(self._plan, leaves, {}, other)


def _remembered_ties(survey: Survey) -> Iterable[tuple[int, Tie]]:
    for position, candidate in enumerate(survey.candidates):
        if type(candidate) is _Tied:
            source, number, tie = candidate.origin
            found = survey.numbers.get((id(source), None if isinstance(source, ARRAYS) else number))
            if found is not None:
                yield position, tie._replace(source=found)


def _leading_to_parameters(survey: Survey, parameters: dict[int, _Leaf]) -> set[int]:
    """The ids of the models, and of all that holds one or a parameter at any depth."""
    holders = defaultdict(list)
    due = list(survey.places)
    for key, found in survey.found.items():
        if found.slots:
            due.append(key)
        if key not in survey.places:
            for member in found.members.values():
                holders[id(member)].append(key)
    due += [key for parameter in parameters.keys() & holders.keys() for key in holders[parameter]]
    needed = set()
    while due:
        if (key := due.pop()) not in needed:
            needed.add(key)
            due += holders.get(key, ())
    return needed


def _notes(model: Model, places: dict[str, int], survey: Survey) -> dict[str, Any]:
    notes: dict[str, Any] = {"_places": places, "_state_attributes": state_attributes(model)}
    if hasattr(model, "_first_settings"):
        notes["_first_settings"] = model._first_settings
    if survey.enclosing:
        notes["_enclosing_models"] = tuple(survey.enclosing.values())
    return notes


def _blank_model(make: Callable[[], Model], notes: dict[str, Any]) -> Model:
    model = make()
    for name, note in notes.items():
        object.__setattr__(model, name, note)
    return model


def _built(plan: Any, leaves: list[Any], made: dict[Any, Any], other: Callable[[Any], Any] | None) -> Any:
    if type(plan) is _Leaf:
        leaf = leaves[plan.number]
        if plan.tie is not None and plan not in made:
            view = plan.tie.of(leaf)
            made[plan] = _Tied(leaf, plan.number, plan.tie) if view is None else view
        return leaf if plan.tie is None else made[plan]
    if type(plan) is not _Node:
        return plan if other is None or type(plan) is CellType else other(plan)
    if plan not in made:
        # Every cycle passes through an object that can be made empty and filled afterwards.
        if plan.assign is not None:
            made[plan] = plan.make()
        members = {key: _built(member, leaves, made, other) for key, member in plan.members.items()}
        if plan.assign is not None:
            plan.assign(made[plan], members)
        elif plan not in made:
            made[plan] = plan.make(members)
    return made[plan]


def _count_garbage(nbytes: int) -> None:
    global _uncollected_bytes
    _uncollected_bytes += nbytes
    if _uncollected_bytes > _MAX_UNCOLLECTED_BYTES:
        _uncollected_bytes = 0
        gc.collect()


def flatten(model: Model) -> tuple[list[Any], Layout, list[str]]:
    layout = Layout(Survey(model))
    return layout.take_leaves(), layout, layout.names
