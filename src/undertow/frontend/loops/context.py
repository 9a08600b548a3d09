"""The state of one translation."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter, itemgetter
from types import CodeType
from typing import Any

from undertow.frontend.loops.guards import is_sequence
from undertow.frontend.loops.inputs import GLOBALS, VARIABLES, Inputs
from undertow.frontend.loops.liveness import Liveness, Names
from undertow.frontend.loops.values import (
    EXIT,
    POSITION,
    SOURCE,
    UNBOUND,
    Closure,
    Contents,
    Fields,
    Items,
    Known,
    Maybe,
    NotTaken,
    Outside,
    Roster,
    Scalar,
    Unusable,
    Value,
)
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.regions.building import Builder
from undertow.regions.statements import BOOL, INT, Memory, Slot, constant_in

MAX_UNROLLED = 16


@dataclass(eq=False)
class Frame:
    """A function whose source is being translated: the loop's own, or one that is inlined.

    Attributes:
        function: None for the loop's own. A `Known` one is Undertow's, and needs no guards.
        on_exit: The variables that matter once the innermost loop's turn has been left.
        outer: For a `Closure`, the frame that made it.
        comprehended: The variables of the comprehensions that are open.
    """

    code: CodeType
    liveness: Liveness
    function: Outside | Known | Closure | None
    outer: Frame | None = None
    on_exit: Names = frozenset()
    comprehended: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Member:
    """The key of an attribute or an item of an outside object."""

    place: int
    name: Any
    is_attribute: bool


def _global(name: str, namespace: dict[str, Any]) -> Any:
    return namespace[name] if name in namespace else vars(builtins)[name]


def _global_of(name: str, function: Any) -> Any:
    return _global(name, function.__globals__)


def _captured(position: int, function: Any) -> Any:
    return function.__closure__[position].cell_contents


class Context:
    """
    Attributes:
        state: The value of each variable, by `(frame, name)`, and of each `Member`, that has been assigned so far.
        path: The calls and unrolled turns that lead to the present statement. With a node, it names a *point*.
        stores: The memory of each store into an array that has been translated.
        changes: How often something has been learnt of a memory, which makes earlier decisions suspect.
        carried: By point, what its loop is known to carry from turn to turn. See `control`.
        peak, bottom: The highest that `TOP` has been, and how far down from the heap's end the lists have come.
        made: How many lists, dicts and instances have been made.
        kept_arrays: How often a new array has been put in a list, so that its cells may not be used again.
        cold: By point, the branches that cannot be translated, and why.
        outside_lists, rosters: By place, what is known of each list of the program's, and what stands for it.
        keyed: By place, the keys of each dict that is gone through, and so may not get another.
        opened: The places of the dicts and instances that have been taken apart, and so may not be changed.
        lasting: The members that are read or given back, so that joins have to keep them.
        shared: The globals and captured variables that inlined functions read.
    """

    def __init__(self, frame: Frame, assigned: Names, make_inputs: Callable[[Builder], Inputs]) -> None:
        self.build = Builder()
        self.inputs = make_inputs(self.build)
        self.root = self.frame = frame
        self.state: dict[Hashable, Value] = {}
        self.path: tuple[Any, ...] = ()
        self.stores: list[Memory] = []
        self.changes = self.kept_arrays = 0
        self.carried: dict[Hashable, Any] = {}
        self.peak, self.bottom, self.made = Slot(INT), Slot(INT), Slot(INT)
        self.frames: dict[Hashable, Frame] = {}
        self.lasting: set[Hashable] = set()
        self.cold: dict[Hashable, NotTaken] = {}
        self.outside_lists: dict[int, Contents] = {}
        self.rosters: dict[int, Roster] = {}
        self.keyed: dict[int, tuple[Any, ...]] = {}
        self.opened: set[int] = set()
        self._contents: dict[Hashable, Contents] = {}
        self.shared: set[str] = set()
        self._assigned = assigned
        self._memories: dict[Hashable, Memory] = {}
        self._statement: ast.AST | None = None
        self._allocations = 0

    def flag(self, truth: bool) -> Var:
        return self.build.constant(truth, BOOL)

    def integer(self, var: Var | int, bits: int = 48) -> Scalar:
        """A Python `int`. By default it is a length or a position."""
        if isinstance(var, int):
            bits = var.bit_length()
            var = self.build.constant(var)
        return Scalar(var, self.flag(False), self.flag(False), bits)

    def element(self, var: Var, is_numpy: bool = True) -> Scalar:
        return Scalar(var, self.flag(is_numpy), self.flag(var.dtype.kind in "fc"))

    def known(self, value: Value, what: str) -> Any:
        """A value that the translation has to know."""
        if isinstance(value, Known):
            return value.thing
        if isinstance(value, Scalar) and (number := constant_in(value.var)) is not None:
            return number.item()
        if isinstance(value, Scalar) and value.pin is not None:
            return value.pin()
        raise NotTaken(f"{what} that is not a constant")

    # Variables

    def lookup(self, key: Any) -> Value:
        return self.state[key] if key in self.state else self._as_roster(self._initial(key))

    def _as_roster(self, value: Value) -> Value:
        is_list = self.rosters and self.type_of(value) is list
        return self.rosters.get(self.inputs.identity(value), value) if is_list else value  # type: ignore[arg-type]

    def type_of(self, value: Any) -> type | None:
        """That of an outside object."""
        return type(self.inputs.things[value.place]) if isinstance(value, Outside) else None

    def _initial(self, key: Any) -> Value:
        if isinstance(key, Member):
            fetch = attrgetter(key.name) if key.is_attribute else itemgetter(key.name)
            return self.inputs.at(key.place, key, fetch)
        frame, name = key if type(key) is tuple else (None, key)
        if frame is not self.root or (name[0] == "<" and name not in (SOURCE, POSITION)):
            return UNBOUND
        if name[0] == "<" or name in (*frame.code.co_varnames, *frame.code.co_cellvars, *frame.code.co_freevars):
            return self.inputs.at(VARIABLES, name, itemgetter(name), name in self._assigned)
        return self.inputs.at(GLOBALS, name, partial(_global, name), name in self._assigned)

    def variable(self, name: str) -> Value:
        frame = self.frame
        if name in frame.comprehended:
            return frame.comprehended[name]
        while frame.outer is not None and name not in (*frame.code.co_varnames, *frame.code.co_cellvars):
            frame = frame.outer
        code = frame.code
        if frame.function is None or name in code.co_varnames or name in code.co_cellvars:
            return self.bound(self.lookup((frame, name)))
        if isinstance(frame.function, Known):
            thing = _global_of(name, frame.function.thing)
            return Known(thing)
        assert isinstance(frame.function, Outside)
        self.shared.add(name)
        fetch = (
            partial(_captured, code.co_freevars.index(name)) if name in code.co_freevars else partial(_global_of, name)
        )
        return self.bound(self.inputs.at(frame.function.place, ("variable", name), fetch))

    def member(self, key: Member) -> Value:
        self.lasting.add(key)
        return self.bound(self.lookup(key))

    def assign(self, key: Member, value: Value) -> None:
        self.lasting.add(key)
        self.inputs.guards.changed.add(key.place)
        self.state[key] = value

    def is_live(self, names: Names, key: Any) -> bool:
        """Whether a key may be read again, given the variables of the present function that may."""
        if isinstance(key, Member):
            return key in self.lasting
        return type(key) is not tuple or key[0] is not self.frame or key[1][0] == "<" or key[1] in names

    def bound(self, value: Value) -> Value:
        if isinstance(value, Maybe) and not value.or_none:
            self.build.check(value.is_bound, "a variable has no value")
            value = value.value
        if isinstance(value, Unusable):
            raise NotTaken(value.what)
        return self._as_roster(value)

    def given(self, value: Value) -> Value:
        """For any use of a value but keeping it or asking whether it is None."""
        if isinstance(value := self.bound(value), Maybe):
            self.build.check(value.is_bound, "a value is None")
            return self.bound(value.value)
        return value

    def register(self, key: Hashable) -> Var:
        """One of the integers that the translation keeps for itself."""
        value = self.state[key]
        assert isinstance(value, Scalar)
        return value.var

    @property
    def exit(self) -> Var:
        return self.register((self.frame, EXIT))

    @exit.setter
    def exit(self, how: Var | int) -> None:
        self.state[self.frame, EXIT] = self.integer(how)

    @contextmanager
    def on_path(self, step: Any) -> Iterator[None]:
        outer = self.path
        self.path = (*outer, step)
        try:
            yield
        finally:
            self.path = outer

    # Memory

    def begin(self, statement: ast.AST) -> None:
        self._statement, self._allocations = statement, 0

    def new_memory(self) -> Memory:
        """That of an array which is being made. It is the same each time that this point is translated."""
        self._allocations += 1
        point = self.path, self._statement, self._allocations
        return self._memories.setdefault(point, Memory(is_allocated=True))

    def new_contents(self, node: ast.AST) -> Contents:
        return self._contents.setdefault((self.path, node), Contents()).root

    def contents_of(self, outside: Outside) -> Contents:
        return self.outside_lists.setdefault(self.inputs.identity(outside), Contents()).root

    def new_identity(self) -> Var:
        self.build.put(self.made, identity := self.build.apply(e.add, self.build.get(self.made), 1))
        return identity

    def taken_apart(self, outside: Outside) -> Items | Fields | None:
        """A short sequence item by item, or a dict or an instance by name. Its length or its names become a guard."""
        inputs, place, thing = self.inputs, outside.place, self.inputs.things[outside.place]
        kind, identity = type(thing), self.build.constant(-inputs.identity(outside))
        if is_sequence(kind):
            if len(thing) > MAX_UNROLLED:
                return None
            items = tuple(self.bound(inputs.at(place, n, itemgetter(n))) for n in range(inputs.length(outside)))
            return Items(items, list, identity, self.contents_of(outside)) if kind is list else Items(items, kind)
        names = inputs.names(outside)
        if names is None or len(names) > MAX_UNROLLED:
            return None
        self.opened.add(inputs.identity(outside))
        members = [Member(inputs.identity(outside), name, kind is not dict) for name in names]
        return Fields(tuple(self.bound(self._initial(each)) for each in members), kind, identity, names)

    def mutate(self, memory: Memory) -> None:
        self.changes += not memory.root.is_mutated
        memory.root.is_mutated = True
        self.stores.append(memory)
