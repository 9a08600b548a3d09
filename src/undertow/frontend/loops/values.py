"""What an expression is during translation."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from undertow.ir import DType, Var
from undertow.regions.statements import Memory
from undertow.regions.statements import NotTaken as NotTaken

Shape: TypeAlias = tuple[Var, ...]
# A loop, or an expression with a comprehension whose first source has become `SOURCE`.
Hot: TypeAlias = ast.For | ast.While | ast.expr


# How a block is being left.
ONWARD, CONTINUE, BREAK, RETURN, FINISHED = range(5)
# Keys of the state that no variable has. New arrays take the heap from `TOP` upwards.
EXIT, RESULT, TOP = "<exit>", "<result>", "<top>"
# Given beside the variables of a `for` loop's function: what it goes through, and how far it has come.
SOURCE, POSITION = "<source>", "<position>"


class Again(Exception):
    """Something has been learnt of a list that makes the translation so far wrong."""


@dataclass(eq=False)
class Contents:
    """What has been learnt of all the lists that one variable may refer to. Only a root counts.

    Attributes:
        is_changed: They have to be `Roster`s.
        is_rewritten: The change is more than appending.
        form: One that fits all their items.
        depth: How many of their last items are read.
    """

    is_changed: bool = False
    is_rewritten: bool = False
    form: Any = None
    depth: float = 0
    memory: Memory = field(default_factory=lambda: Memory(is_allocated=True))
    parent: Contents | None = None

    @property
    def root(self) -> Contents:
        return self if self.parent is None else self.parent.root


@dataclass(frozen=True, eq=False)
class Known:
    """A constant that is no number: None, a string, a dtype, one of NumPy's functions."""

    thing: Any


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number. A variable may be an `int` in one turn and an `np.float64` in the next, so its type is two booleans.

    Attributes:
        is_float: False for a float64 `var` that stands for an integer, and a complex one for a real number.
        bits: For an integer, a bound on the bits of its magnitude.
        pin: For an input, what makes its present value a condition of the region, and returns that.
    """

    var: Var
    is_numpy: Var
    is_float: Var
    bits: int = 63
    pin: Callable[[], Any] | None = None

    @property
    def dtype(self) -> DType:
        return self.var.dtype


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array in the heap. Strides count elements, and the others cells.

    Attributes:
        origin, extent: The cells of the whole array that it is a view of.
        is_in_c_order: NumPy would have its elements in row-major order too, if not densely.
        listed: For a list of numbers, whether they are NumPy's.
    """

    memory: Memory
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Var
    origin: Var
    extent: Var
    is_in_c_order: bool = True
    is_writable: bool = True
    listed: bool | None = None


@dataclass(frozen=True, eq=False)
class Formula:
    """An array whose elements are computed where they are used, so that a statement needs no temporaries.

    Attributes:
        reads: Each tensor that it reads, and whether only at the element's own index.
        stores: How many stores the program had made when it was evaluated. Another may make it out of date.
    """

    dtype: DType
    shape: Shape
    at: Callable[[Sequence[Var]], Var]
    reads: tuple[tuple[Tensor, bool], ...]
    stores: int
    is_in_c_order: bool = True


@dataclass(frozen=True, eq=False)
class Items:
    """A tuple, named or not, or a list that is never changed.

    Attributes:
        identity: For a list, a number that no other has. That of an outside one is minus its place.
    """

    items: tuple[Value, ...]
    kind: type = tuple
    identity: Var | None = None
    contents: Contents | None = None


@dataclass(frozen=True, eq=False)
class Fields:
    """A dict or an instance that is never changed. See `Items`."""

    items: tuple[Value, ...]
    kind: type
    identity: Var
    names: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class Unfinished:
    """An instance whose `__init__` is under way. The state has its attributes, each under a `Field`."""

    kind: type
    point: Any


@dataclass(frozen=True)
class Field:
    point: Any
    name: str


@dataclass(frozen=True, eq=False)
class Roster:
    """A list that is changed. It lies in the heap; see `lists`."""

    contents: Contents
    header: Var


@dataclass(frozen=True, eq=False)
class Record:
    """One of a column of like objects, which is a list among the inputs. See `columns`."""

    column: int
    position: Var


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that the loop defines, with the frame whose variables it sees."""

    definition: Any
    code: Any
    frame: Any
    defaults: dict[str, Value]


@dataclass(frozen=True, eq=False)
class Span:
    start: Value
    stop: Value
    step: Value


@dataclass(frozen=True, eq=False)
class Series:
    """What a loop can go through. If it `is_unrolled`, `at` takes only constants.

    Attributes:
        checks: Each turn ends with these, which see that the lists still have their lengths.
    """

    count: Var
    at: Callable[[Var], Value]
    is_unrolled: bool = False
    is_reusable: bool = False
    checks: tuple[Callable[[], None], ...] = ()


@dataclass(frozen=True, eq=False)
class Outside:
    """An object of the program's, at a place among the inputs: a module, function, instance, list, tuple or dict."""

    place: int


@dataclass(frozen=True, eq=False)
class Method:
    """`function` is a name if the owner is an array, a number or a list."""

    owner: Value
    function: Value | str


@dataclass(frozen=True, eq=False)
class Maybe:
    """A variable that is assigned on some paths only, or with `or_none`, a value that is None on the others."""

    value: Value
    is_bound: Var
    or_none: bool = False


@dataclass(frozen=True, eq=False)
class Unusable:
    what: str


UNBOUND = Unusable("a variable that has no value")
NONE = Known(None)

Arrayed: TypeAlias = Tensor | Formula
Value: TypeAlias = (
    Known
    | Scalar
    | Tensor
    | Formula
    | Items
    | Span
    | Series
    | Outside
    | Method
    | Maybe
    | Unusable
    | Fields
    | Unfinished
    | Roster
    | Record
    | Closure
)


def described(value: Value) -> str:
    if isinstance(value, Known):
        return repr(getattr(value.thing, "__name__", value.thing))
    if isinstance(value, Items | Fields):
        return f"a {value.kind.__name__}"
    if isinstance(value, Roster) or (isinstance(value, Tensor) and value.listed is not None):
        return "a list"
    return {Scalar: "a number", Tensor: "an array", Formula: "an array", Series: "an iterator"}.get(
        type(value), "an object"
    )
