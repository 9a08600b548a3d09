"""What a region takes from the program. Each input is at a *place*: a variable, or a step from another place."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from types import BuiltinFunctionType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.frontend import contents
from undertow.frontend.classes import MISSING, package_of
from undertow.frontend.loops.guards import (
    ABSENT,
    IN_REGIONS,
    NARROW,
    AddressInput,
    ArrayInput,
    ColumnInput,
    EqualInput,
    FunctionInput,
    GeneratorInput,
    Guards,
    Input,
    NumberInput,
    ObjectInput,
    Placed,
    SameInput,
    is_in_c_order,
    is_live,
    listed_numbers,
    names_of,
    number_in,
    placed,
)
from undertow.frontend.loops.values import UNBOUND, Known, NotTaken, Outside, Scalar, Tensor, Unusable, Value
from undertow.ir import DType, Var
from undertow.primitives import elementwise as e
from undertow.regions import generators
from undertow.regions.building import Builder
from undertow.regions.statements import BOOL, FLOAT, INT, Memory, width_of

VARIABLES, GLOBALS = 0, 1  # the first two places
_TINY = 4  # a length up to this is taken as fixed, at first, so that such arrays become registers
_CONSTANTS = (NoneType, str, EllipsisType, type, np.dtype, np.ufunc, type(np.sum))


class Inputs:
    """The inputs that translation has asked for so far, with the things that are there now.

    Attributes:
        prologue: It loads the numbers, so that every block sees them.
        narrow: Those of the dtypes in `NARROW` that they have.
    """

    def __init__(
        self, variables: dict[str, Any], namespace: dict[str, Any], build: Builder, fixes_lengths: bool
    ) -> None:
        self.guards = Guards()
        self.things: list[Any] = [variables, namespace]
        self.prologue: list[Any] = []
        self.narrow: set[DType] = set()
        self.is_general = not fixes_lengths
        self._build, self._fixed = build, _TINY if fixes_lengths else 1
        self._values: dict[tuple[int, Hashable], Value] = {}
        self._memories: dict[int, Memory] = {}
        self._objects: list[int] = []
        self._places: dict[int, int] = {}
        self._kept: list[Any] = []

    def cells(self, count: int) -> int:
        self.guards.cells += count
        return self.guards.cells - count

    def load(self, cell: int, dtype: DType, memory: Memory | None = None) -> Var:
        with self._build.block(self.prologue):
            return self._build.load(memory or Memory(), self._build.constant(cell), dtype)

    def at(self, parent: int, key: Hashable, fetch: Callable[[Any], Any], varies: bool = False) -> Value:
        """What `fetch` gives for the thing at a place. It `varies` if the loop assigns it."""
        if (parent, key) not in self._values:
            try:
                thing = fetch(self.things[parent])
            except ABSENT:
                thing = MISSING
            self._add(parent, key, fetch, thing, *self._of(thing, varies))
        return self._values[parent, key]

    def _add(self, parent: int, key: Hashable, fetch: Any, thing: Any, expected: Input, value: Value) -> None:
        self.guards.steps.append((parent, fetch, expected))
        self.things.append(thing)
        self._values[parent, key] = value

    def _of(self, thing: Any, varies: bool) -> tuple[Input, Value]:
        kind, here = type(thing), Outside(len(self.things))
        if thing is MISSING:
            return SameInput(thing), UNBOUND
        if (number := number_in(thing)) is not None:
            return self._number(thing, number, varies)
        if (found := placed(thing)) is not None:
            return self._array(found)
        if isinstance(thing, Array | np.ndarray | np.generic | complex | int | float):
            own: Any = thing
            what = f"an array of {own.dtype} with {own.ndim} axes" if hasattr(own, "ndim") else f"a {kind.__name__}"
            return ObjectInput(kind), self._object(thing, Unusable(what if kind is not int else "a very large integer"))
        if isinstance(thing, _CONSTANTS) or (
            kind is BuiltinFunctionType and type(thing.__self__) in (ModuleType, NoneType)
        ):
            return SameInput(thing), Known(thing)
        if kind is FunctionType:
            is_library = package_of(thing.__globals__.get("__name__")) in ("numpy", "scipy", "undertow")
            return (SameInput(thing), Known(thing)) if is_library else (FunctionInput(thing.__code__), here)
        return (SameInput(thing), here) if kind is ModuleType else (ObjectInput(kind), self._object(thing, here))

    def _object(self, thing: Any, value: Value) -> Value:
        if type(thing) is not tuple:
            self._objects.append(id(thing))
            self._places.setdefault(id(thing), len(self.things))
            self.guards.aliases.append(self._objects.index(id(thing)))
        return value

    def _number(self, thing: Any, kind: tuple[DType, bool], varies: bool) -> tuple[Input, Value]:
        dtype, is_numpy = kind
        varies = varies and dtype == FLOAT
        expected = NumberInput(
            kind, cell := self.cells(3 if varies else width_of(dtype)), Memory(is_source=is_live(thing)), varies
        )
        self.narrow |= {dtype} & {*NARROW}

        def pin() -> Any:
            expected.pinned = contents.plain(thing)
            return expected.pinned

        var, constant = self.load(cell, IN_REGIONS[dtype], expected.memory), self._build.constant
        if varies:
            return expected, Scalar(var, self.load(cell + 1, BOOL), self.load(cell + 2, BOOL))
        flags = constant(is_numpy, BOOL), constant(dtype.kind in "fc", BOOL)
        return expected, Scalar(var, *flags, 63 if is_numpy else 53, None if is_live(thing) else pin)

    def _array(self, found: Placed, listed: bool | None = None) -> tuple[Input, Value]:
        build, array = self._build, found.array
        self._kept.append(found)  # so that no other gets its key
        memory = self._memories.setdefault(found.key, Memory())
        memory.root.is_source |= is_live(array if found.whole is None else found.whole)
        lengths = tuple(length if 0 < length <= self._fixed else None for length in array.shape)
        cell, is_ordered = self.cells(3 + 2 * array.ndim), is_in_c_order(array)
        self.narrow |= {array.dtype} & {*NARROW}
        offset, origin, extent = (self.load(cell + n, INT) for n in range(3))
        shape = tuple(self.load(cell + 3 + n, INT) if x is None else build.constant(x) for n, x in enumerate(lengths))
        with build.block(self.prologue):
            strides = dense_strides(build, shape)
        if not found.is_whole:
            strides = tuple(self.load(cell + 3 + array.ndim + n, INT) for n in range(array.ndim))
        tensor = Tensor(
            memory, IN_REGIONS[array.dtype], shape, strides, offset, origin, extent, is_ordered, listed is None, listed
        )
        return ArrayInput(array.dtype, lengths, found.is_whole, is_ordered, cell, memory, listed), tensor

    def numbers(self, sequence: Outside) -> Tensor | None:
        """A list or tuple as an array, if it holds like numbers."""
        key = sequence.place, listed_numbers
        if key not in self._values:
            array, listed = listed_numbers(thing := self.things[sequence.place])
            if array is None or (found := placed(array)) is None:
                return None
            self._add(*key, _itself, thing, *self._array(found, listed))
        return self._values[key]  # type: ignore[return-value]

    def fact(self, parent: int, fetch: Callable[[Any], Any], key: Hashable = None) -> Any:
        """What `fetch` says of the thing at a place, which becomes a condition of the region."""
        if (parent, key := (EqualInput, key or fetch)) not in self._values:
            found = fetch(self.things[parent])
            self._add(parent, key, fetch, found, EqualInput(found), Known(found))
        return self._values[parent, key].thing  # type: ignore[union-attr]

    def has_stored(self, owner: Outside, name: str) -> bool:
        """Whether an instance has an attribute of its own by this name, which becomes a condition of the region."""
        return self.fact(owner.place, lambda thing: name in getattr(thing, "__dict__", ()), (Inputs.has_stored, name))

    def names(self, owner: Outside) -> tuple[Any, ...] | None:
        return self.fact(owner.place, names_of)

    def column(self, parent: int, key: Hashable, getter: Callable[[Any], Any]) -> int:
        """The place of a list of what `getter` gives for each item of the sequence at another."""
        if (parent, key := (ColumnInput, key)) not in self._values:

            def fetch(items: Any) -> list[Any]:
                return list(map(getter, items))

            try:
                found = fetch(self.things[parent])
            except ABSENT:
                raise NotTaken("a long list whose items differ") from None
            self._add(parent, key, fetch, found, ColumnInput(), Outside(len(self.things)))
        return self._values[parent, key].place  # type: ignore[union-attr]

    def bit_generator(self, generator: Outside) -> Var:
        """The address of that of a `Generator` or a `RandomState`."""
        place = self.identity(generator)
        if not generators.is_numpys(generators.source_of(self.things[place])):
            raise NotTaken("a bit generator that is not NumPy's own")
        return self._address(place, "bit_generator", generators.source_of, GeneratorInput)

    def sampler(self, name: str) -> Var:
        if generators.sampler(name) is None:
            raise NotTaken("a draw that this build of NumPy has no C function for")
        return self._address(VARIABLES, (AddressInput, name), lambda _: generators.sampler(name), AddressInput)

    def _address(self, parent: int, key: Hashable, fetch: Callable[[Any], Any], kind: Callable[[int], Input]) -> Var:
        if (parent, key) not in self._values:
            cell, no = self.cells(1), self._build.constant(False, BOOL)
            self._add(parent, key, fetch, fetch(self.things[parent]), kind(cell), Scalar(self.load(cell, INT), no, no))
        return self._values[parent, key].var  # type: ignore[union-attr]

    def length(self, sequence: Outside) -> int:
        """Make the present length of a list or tuple a condition of the region."""
        expected = self.guards.steps[sequence.place - 2][2]
        if not isinstance(expected, ObjectInput):
            raise NotTaken("the length of such an object")
        expected.length = len(self.things[sequence.place])
        return expected.length

    def memories(self) -> list[Memory]:
        return [memory.root for memory in self._memories.values()]

    def is_same(self, first: Outside, second: Outside) -> bool:
        """Whether they are one object in every run."""
        is_guarded = type(self.things[first.place]) not in (tuple, FunctionType)
        return first.place == second.place or (is_guarded and self.things[first.place] is self.things[second.place])

    def identity(self, owner: Outside) -> int:
        """The first place that has the same object."""
        return self._places.get(id(self.things[owner.place]), owner.place)


def _itself(thing: Any) -> Any:
    return thing


def dense_strides(build: Builder, shape: tuple[Var, ...]) -> tuple[Var, ...]:
    strides = [build.constant(1)]
    for length in shape[:0:-1]:
        strides.append(build.apply(e.multiply, strides[-1], length))
    return tuple(strides[::-1][: len(shape)])


@lru_cache(256)
def c_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
