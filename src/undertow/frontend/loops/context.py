"""The state of one translation."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter, itemgetter
from types import CodeType
from typing import Any

from undertow.frontend.loops.inputs import GLOBALS, VARIABLES, Inputs
from undertow.frontend.loops.liveness import Liveness, Names
from undertow.frontend.loops.values import (
    EXIT,
    POSITION,
    SOURCE,
    UNBOUND,
    Known,
    Maybe,
    NotTaken,
    Outside,
    Scalar,
    Unusable,
    Value,
)
from undertow.ir import Var
from undertow.regions.building import Builder
from undertow.regions.statements import BOOL, INT, Memory, Slot, constant_in


@dataclass(eq=False)
class Frame:
    """A function whose source is being translated: the loop's own, or one that is inlined.

    Attributes:
        function: None for the loop's own. A `Known` one is Undertow's, and needs no guards.
        on_exit: The variables that matter once the innermost loop's turn has been left.
        comprehended: The variables of the comprehensions that are open.
    """

    code: CodeType
    liveness: Liveness
    function: Outside | Known | None
    on_exit: Names = frozenset()
    comprehended: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Member:
    """The key of an attribute or an item of an outside object. A list has two: its `len`, and its item -1."""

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
        peak: The highest that `TOP` has been.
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
        self.changes = self.appended_arrays = 0
        self.carried: dict[Hashable, Any] = {}
        self.peak = Slot(INT)
        self.frames: dict[Hashable, Frame] = {}
        self.lasting: set[Hashable] = set()
        self.appends: dict[Hashable, Any] = {}
        self.read_lists: set[int] = set()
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
        if key in self.state:
            return self.state[key]
        if isinstance(key, Member):
            fetch = attrgetter(key.name) if key.is_attribute else len if key.name is len else itemgetter(key.name)
            return self.inputs.at(key.place, key, fetch)
        frame, name = key if type(key) is tuple else (None, key)
        if frame is not self.root or (name[0] == "<" and name not in (SOURCE, POSITION)):
            return UNBOUND
        if name[0] == "<" or name in (*frame.code.co_varnames, *frame.code.co_cellvars, *frame.code.co_freevars):
            return self.inputs.at(VARIABLES, name, itemgetter(name), name in self._assigned)
        return self.inputs.at(GLOBALS, name, partial(_global, name), name in self._assigned)

    def variable(self, name: str) -> Value:
        frame, code = self.frame, self.frame.code
        if name in frame.comprehended:
            return frame.comprehended[name]
        if frame.function is None or name in code.co_varnames or name in code.co_cellvars:
            return self.bound(self.lookup((frame, name)))
        if isinstance(frame.function, Known):
            thing = _global_of(name, frame.function.thing)
            return Known(thing)
        self.shared.add(name)
        fetch = (
            partial(_captured, code.co_freevars.index(name)) if name in code.co_freevars else partial(_global_of, name)
        )
        return self.bound(self.inputs.at(frame.function.place, ("variable", name), fetch))

    def member(self, key: Member) -> Value:
        self.changes += key not in self.lasting and any(x.place == key.place for x in self.appends.values())
        self.lasting.add(key)
        return self.bound(self.lookup(key))

    def is_live(self, names: Names, key: Any) -> bool:
        """Whether a key may be read again, given the variables of the present function that may."""
        if isinstance(key, Member):
            return key in self.lasting
        return type(key) is not tuple or key[0] is not self.frame or key[1][0] == "<" or key[1] in names

    def bound(self, value: Value) -> Value:
        if isinstance(value, Maybe):
            self.build.check(value.is_bound, "a variable has no value")
            value = value.value
        if isinstance(value, Unusable):
            raise NotTaken(value.what)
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

    # Memory

    def begin(self, statement: ast.AST) -> None:
        self._statement, self._allocations = statement, 0

    def new_memory(self) -> Memory:
        """That of an array which is being made. It is the same each time that this point is translated."""
        self._allocations += 1
        point = self.path, self._statement, self._allocations
        return self._memories.setdefault(point, Memory(is_allocated=True))

    def mutate(self, memory: Memory) -> None:
        self.changes += not memory.root.is_mutated
        memory.root.is_mutated = True
        self.stores.append(memory)
