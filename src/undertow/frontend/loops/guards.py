"""The conditions under which a region applies, and the inputs that checking them gathers for a run.

Types, ranks, aliasing and the identity of functions are guarded. Numbers, lengths and contents go into the heap.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays import lenses, placing
from undertow.arrays.array import Array, View, as_array
from undertow.arrays.numbers import Number
from undertow.backends.memory import HOST
from undertow.frontend import contents
from undertow.frontend.classes import MISSING, python_method
from undertow.ir import DType
from undertow.recording.buffers import owner_of, shadowed
from undertow.recording.recorder import live_levels, read
from undertow.regions import generators
from undertow.regions.statements import BOOL, COMPLEX, FIRST_CELL, FLOAT, INT, Memory

SINGLE = np.dtype(np.float32)
# These promote as int64 does beside any other dtype, so a region holds them as that, and checks that none wraps round.
NARROW = np.dtype(np.int32), np.dtype(np.uint32)
IN_REGIONS = {BOOL: BOOL, INT: INT, FLOAT: FLOAT, COMPLEX: COMPLEX, SINGLE: SINGLE} | dict.fromkeys(NARROW, INT)

_ELEMENTS_AN_ITEM = 30  # going through one item of a list takes as long as copying these
_PYTHON_NUMBERS = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX}
_NUMPY_NUMBERS = {dtype.type: dtype for dtype in IN_REGIONS}
_OF_SEQUENCES, _OF_PROXIES = ("__getitem__", "__iter__", "__len__"), ("__getattr__", "__getattribute__")
_IS_HEAP_TYPE = 1 << 9
ABSENT = (LookupError, AttributeError, ValueError, TypeError)


def number_in(thing: Any) -> tuple[DType, bool] | None:
    """The dtype of a number and whether it is NumPy's. None for anything else."""
    kind = type(thing)
    if kind is Array or kind is Number:
        is_usable = not thing.ndim and thing.dtype in IN_REGIONS and thing.device == HOST
        return (thing.dtype, kind is Array) if is_usable else None
    if kind in _PYTHON_NUMBERS:
        return (_PYTHON_NUMBERS[kind], False) if kind is not int or abs(thing) < 1 << 53 else None
    return (_NUMPY_NUMBERS[kind], True) if kind in _NUMPY_NUMBERS else None


def is_sequence(kind: Any) -> bool:
    """Whether it is `list`, `tuple` or a named tuple that indexes as they do."""
    is_named = kind is not None and issubclass(kind, tuple) and hasattr(kind, "_fields")
    return kind in (list, tuple) or (is_named and not any(python_method(kind, x) for x in _OF_SEQUENCES))


def names_of(thing: Any) -> tuple[Any, ...] | None:
    """The keys of a dict, if they are constants, or the attributes that an instance has stored."""
    if type(thing) is dict:
        return tuple(thing) if {*map(type, thing)} <= {str, int} else None
    if not type(thing).__flags__ & _IS_HEAP_TYPE or any(python_method(type(thing), x) for x in _OF_PROXIES):
        return None
    slots = [x for base in type(thing).__mro__ for x, y in vars(base).items() if type(y) is MemberDescriptorType]
    return *getattr(thing, "__dict__", ()), *slots


class Placed(NamedTuple):
    """An array of the program's, and the whole that it is a view of.

    Attributes:
        thing: As the program has it.
        array: The same, or the `Array` that it stands for.
        whole: An `Array`, or an ndarray in C order. None if a store could not be passed on.
        key: The same for all that may share memory.
    """

    thing: Any
    array: Any
    whole: Any
    key: int

    @property
    def is_whole(self) -> bool:
        return self.array is self.whole

    def geometry(self) -> tuple[int, tuple[int, ...]] | None:
        """Its offset and its strides in the whole's elements, if it can be written to through those."""
        view, whole = self.array, self.whole
        if whole is None or view.dtype != whole.dtype:
            return None
        if isinstance(view, Array):
            whole = np.empty(whole.shape, bool)
            view = placing.in_ndarray(whole, view._lenses) if lenses.is_writable(view._lenses) else None
            if view is None or not (view.base is whole or view is whole):
                return None
        distances = view.ctypes.data - whole.ctypes.data, *view.strides
        if any(distance % view.itemsize for distance in distances):
            return None
        offset, *strides = (distance // view.itemsize for distance in distances)
        return offset, tuple(strides)


def placed(thing: Any) -> Placed | None:
    """None unless it is an array with axes that a region can hold."""
    array = shadowed(thing) if type(thing) is np.ndarray else thing
    kind = type(array)
    if (kind is not np.ndarray and kind is not Array and kind is not View) or not array.ndim:
        return None
    if array.dtype not in IN_REGIONS:
        return None
    if kind is not np.ndarray:
        base = array._base
        return Placed(thing, array, base, id(base)) if type(base) is Array and array.device == HOST else None
    owner = array if array.base is None else owner_of(array)
    if type(owner) is not np.ndarray or not owner.flags.forc or not owner.ndim:
        return Placed(thing, array, None, id(owner))
    return Placed(thing, array, owner if owner.flags.c_contiguous else owner.T, id(owner))


def is_live(thing: Any) -> bool:
    return isinstance(thing, Array) and bool(live_levels(thing._value))


class Binding:
    """The inputs of one run.

    Attributes:
        integers, floats: The same cells, at the start of the heap.
        numbers: The cell and the `Array` of each number that has a gradient.
        gathered: The ids of what has been copied out of long lists, item by item.
        generators: Each bit generator, and the cell that is to point at a copy of it.
    """

    def __init__(self, cells: int) -> None:
        self.integers = np.zeros(cells, np.int64)
        self.floats = self.integers.view(np.float64)
        self.things: list[Any] = []
        self.numbers: list[tuple[int, Array]] = []
        self.arrays: list[tuple[ArrayInput, Placed]] = []
        self.objects: list[int] = []
        self.gathered: list[int] = []
        self.items = 0
        self.generators: list[tuple[int, generators.Source]] = []

    def elements(self) -> float:
        """What a run's arrays cost, in elements copied."""
        return _ELEMENTS_AN_ITEM * self.items + sum(_elements_copied(own, x) for own, x in self.arrays)


def _elements_copied(expected: ArrayInput, found: Placed) -> float:
    if expected.is_stored_into:
        return (found.array if found.whole is None else found.whole).size
    # One that is only read at most gets a cotangent, unless both have to be converted to the heap's dtype.
    return found.array.size * (2 if expected.dtype == SINGLE else 1 / 4)


class Input:
    def takes(self, thing: Any, binding: Binding) -> bool:
        raise NotImplementedError


@dataclass
class SameInput(Input):
    thing: Any

    def takes(self, thing: Any, binding: Binding) -> bool:
        return thing is self.thing or (type(thing) is str and thing == self.thing)


@dataclass
class EqualInput(Input):
    thing: Any

    def takes(self, thing: Any, binding: Binding) -> bool:
        return type(thing) is type(self.thing) and thing == self.thing


class ColumnInput(Input):
    """A list that has been made from the items of a long one."""

    def takes(self, thing: Any, binding: Binding) -> bool:
        if thing is MISSING:
            return False
        binding.items += len(thing)
        if thing and number_in(thing[0]) is None and type(thing[0]) is not tuple:
            binding.gathered += [id(x) if (found := placed(x)) is None else found.key for x in thing]
        return True


@dataclass
class FunctionInput(Input):
    code: Any

    def takes(self, thing: Any, binding: Binding) -> bool:
        return type(thing) is FunctionType and thing.__code__ is self.code


@dataclass
class ObjectInput(Input):
    kind: Any
    length: int | None = None

    def takes(self, thing: Any, binding: Binding) -> bool:
        if self.kind is not tuple:
            binding.objects.append(id(thing))
        return type(thing) is self.kind and (self.length is None or len(thing) == self.length)


@dataclass
class GeneratorInput(Input):
    cell: int

    def takes(self, thing: Any, binding: Binding) -> bool:
        is_new = all(generators.bits_of(thing) is not generators.bits_of(other) for _, other in binding.generators)
        binding.generators.append((self.cell, thing))
        return is_new and generators.is_numpys(thing)


@dataclass
class AddressInput(Input):
    """It is an input, and no constant, so that the same code serves the next process."""

    cell: int

    def takes(self, thing: Any, binding: Binding) -> bool:
        binding.integers[self.cell] = thing
        return True


@dataclass
class NumberInput(Input):
    """If it `varies`, the two cells after its own say what kind of number it is."""

    kind: tuple[DType, bool]
    cell: int
    memory: Memory
    varies: bool
    pinned: Any = None

    def takes(self, thing: Any, binding: Binding) -> bool:
        kind = number_in(thing)
        if kind is None or (kind != self.kind and not (self.varies and kind[0] in (INT, FLOAT))):
            return False
        if self.varies:
            binding.integers[self.cell + 1 : self.cell + 3] = kind[1], kind[0] == FLOAT
        if is_live(thing):
            binding.numbers.append((self.cell, thing))
            return self.memory.is_source and self.pinned is None
        number = read(thing._value)[()] if isinstance(thing, Array) else thing
        if self.kind[0] == COMPLEX:
            binding.floats[self.cell : self.cell + 2] = number.real, number.imag
        else:
            (binding.floats if self.kind[0].kind == "f" else binding.integers)[self.cell] = number
        return self.pinned is None or number == self.pinned


@dataclass
class ArrayInput(Input):
    """Its cells have its offset, origin and extent, then its lengths, and then its strides.

    Attributes:
        lengths: Those that the region takes as constants, and None for the others.
        is_whole: The region takes it for all of a dense array.
    """

    dtype: DType
    lengths: tuple[int | None, ...]
    is_whole: bool
    is_in_c_order: bool
    cell: int
    memory: Memory
    listed: bool | None = None

    @property
    def is_stored_into(self) -> bool:
        return self.memory.root.is_mutated and self.listed is None

    def takes(self, thing: Any, binding: Binding) -> bool:
        if self.listed is not None:
            binding.items += len(thing)
            thing, listed = listed_numbers(thing)
            if listed is not self.listed:
                return False
        found = placed(thing)
        if found is None or found.array.dtype != self.dtype:
            return False
        if self.is_whole and not found.is_whole and self.is_stored_into:  # otherwise the run has a dense copy
            return False
        shape = found.array.shape
        if len(shape) != len(self.lengths) or any(
            length == 1 if fixed is None else length != fixed for fixed, length in zip(self.lengths, shape)
        ):
            return False
        binding.arrays.append((self, found))
        is_ordered = len(shape) == 1 or not self.is_in_c_order or is_in_c_order(found.array)
        return is_ordered and (self.memory.root.is_source or not is_live(found.array))


def is_in_c_order(array: Any) -> bool:
    if type(array) is Array:
        return not array._value.signature.order
    strides = [abs(stride) for stride, length in zip(array.strides, array.shape) if length > 1]
    return strides == sorted(strides, reverse=True)


def listed_numbers(items: Any) -> tuple[Any, bool | None]:
    """A list or tuple of like numbers as an array, and whether they are NumPy's."""
    types = set(map(type, items))
    kinds = set(map(number_in, items if types & {Array, Number} else {type(x): x for x in items}.values()))
    if len(kinds) != 1 or (kind := kinds.pop()) is None:
        return None, None
    return as_array(items) if contents.is_traced(items) else np.array(contents.plain(items)), kind[1]


@dataclass
class Guards:
    """All that is kept of the inputs after translation.

    Attributes:
        steps: For each place after the first two: the place that it is reached from, how, and what is to be there.
        aliases: For each object, the first among them that is the same one.
        changed: The places of the objects that the region changes.
    """

    steps: list[tuple[int, Callable[[Any], Any], Input]] = field(default_factory=list)
    cells: int = FIRST_CELL
    aliases: list[int] = field(default_factory=list)
    changed: set[int] = field(default_factory=set)

    def bind(self, variables: dict[str, Any], namespace: dict[str, Any]) -> Binding | None:
        binding = Binding(self.cells)
        things = binding.things = [variables, namespace]
        for parent, fetch, expected in self.steps:
            try:
                thing = fetch(things[parent])
            except ABSENT:
                thing = MISSING
            if not expected.takes(thing, binding):
                return None
            things.append(thing)
        if list(map(binding.objects.index, binding.objects)) != self.aliases:
            return None
        memories: dict[int, Memory] = {}
        for expected, found in binding.arrays:
            own, other = expected.memory.root, memories.setdefault(found.key, expected.memory.root)
            if own is not other and (own.is_mutated or other.is_mutated):
                return None
        if binding.gathered:
            changed = {id(things[x]) for x in self.changed} | {x for x, own in memories.items() if own.is_mutated}
            return binding if changed.isdisjoint(binding.gathered) else None
        return binding
