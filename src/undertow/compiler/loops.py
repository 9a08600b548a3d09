"""The loop representation: what the compiler makes of a graph, and what a back end turns into code.

A `Schedule` is a list of steps that read and write flat buffers. Each step ranges over a `shape`, and addresses a
buffer through an `Access`: an offset, and a stride for each axis of that shape. Views exist only as strides.

Offsets, strides and lengths are polynomials in the graph's sizes, in the integer scalars that start slices, and,
inside a `Parallel`, in `PART`, `FIRST` and `ROWS`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from undertow.ir import Dim, DType, Node, Primitive, Shape, Source, Type
from undertow.ir.sizes import estimate, evaluate, product, symbol
from undertow.primitives.elementwise import add, minimum, multiply

PART, FIRST, ROWS = symbol("part"), symbol("first"), symbol("rows")


def scalar_name(position: int) -> str:
    return f"n{position}"


@dataclass(eq=False)
class Buffer:
    """`size` elements. `shares` is dead by the time each element is written, and may lend its memory."""

    dtype: DType
    size: Dim
    shares: Buffer | None = None

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    """Element `offset + sum(index * stride)` of a buffer, or with no buffer that number itself.

    An axis of length 1 has stride 0.

    Attributes:
        indirect: The length and stride of each further axis, whose index is an argument of the expression.
    """

    buffer: Buffer | None
    offset: Dim
    strides: Shape
    indirect: tuple[tuple[Dim, Dim], ...] = ()


def dense_strides(shape: Shape) -> Shape:
    return tuple(0 if dim == 1 else product(shape[axis + 1 :]) for axis, dim in enumerate(shape))


class Expr:
    """One element's worth of computing. `what` is an `Access`, a `Primitive` or a NumPy scalar.

    Attributes:
        weight: Rough machine instructions, with shared parts counted each time and loads not at all.
        cost: The same without what is equal for all elements, and so is computed outside the loops.
        source: The user's line. Here, in a `Store` and in a `Product`, it serves reports and decides nothing.
    """

    __slots__ = ("arguments", "cost", "dtype", "source", "varies", "weight", "what")

    def __init__(self, what: Any, dtype: DType, arguments: tuple[Expr, ...] = (), source: Source | None = None) -> None:
        self.source = source
        self.what = what
        self.dtype = dtype
        self.arguments = arguments
        self.varies: bool = type(what) is Access and any(what.strides)
        self.weight = self.cost = own_cost(self)
        for argument in arguments:
            self.varies |= argument.varies
            self.weight += argument.weight
            self.cost += argument.cost
        self.cost *= self.varies


def own_cost(expr: Expr) -> int:
    return expr.what.cost if type(expr.what) is Primitive else len(expr.arguments)


def load(access: Access, indices: tuple[Expr, ...] = ()) -> Expr:
    assert access.buffer is not None
    return Expr(access, access.buffer.dtype, indices)


def postorder(roots: Iterable[Expr]) -> list[Expr]:
    """Every expression under `roots`, once and after its arguments."""
    found: dict[Expr, None] = {}
    for root in roots:
        stack = [root]
        while stack:
            missing = [argument for argument in stack[-1].arguments if argument not in found]
            if missing:
                stack += missing[::-1]
            else:
                found[stack.pop()] = None
    return list(found)


def accesses_in(roots: Iterable[Expr]) -> list[Access]:
    return [expr.what for expr in postorder(roots) if type(expr.what) is Access]


def rebuilt(roots: Sequence[Expr], change: Callable[[Access], Access | Expr]) -> list[Expr]:
    """`roots` with each access changed, or replaced by an expression. Equal parts become one object."""
    new: dict[Expr, Expr] = {}
    unique: dict[tuple[Any, ...], Expr] = {}
    for expr in postorder(roots):
        what: Any = change(expr.what) if type(expr.what) is Access else expr.what
        if type(what) is Expr:
            new[expr] = what
            continue
        arguments = tuple([new[argument] for argument in expr.arguments])
        key = what if isinstance(what, Access | Primitive) else what.tobytes(), expr.dtype, arguments
        new[expr] = unique.get(key) or unique.setdefault(key, Expr(what, expr.dtype, arguments, expr.source))
    return [new[root] for root in roots]


def restrider(old: Shape, new: Shape, accesses: Iterable[Access]) -> Callable[[Access], Access] | None:
    """What turns an access over `old` into the same walk over `new`. None if some of `accesses` have no such form."""
    runs = _matching_runs(old, new)
    joins = [pair for merged, _ in runs for pair in pairwise(merged)]
    if joins and any(a.strides[outer] != a.strides[inner] * old[inner] for a in accesses for outer, inner in joins):
        return None

    def restride(access: Access) -> Access:
        strides: list[Dim] = [0] * len(new)
        for merged, split in runs:
            stride = access.strides[merged[-1]] if merged else 0
            for axis in reversed(split):
                strides[axis], stride = stride, stride * new[axis]
        return access._replace(strides=tuple(strides))

    return restride


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold equally many elements in both shapes, without the axes of length 1."""
    left, right = ([axis for axis, dim in enumerate(shape) if dim != 1] for shape in (old, new))
    runs = []
    while left or right:
        merged: list[int] = []
        split: list[int] = []
        have: Dim = 1
        want: Dim = 1
        while (left or right) and (not merged or have != want):
            if left and (not right or estimate(have) <= estimate(want)):
                merged.append(left.pop(0))
                have = have * old[merged[-1]]
            else:
                split.append(right.pop(0))
                want = want * new[split[-1]]
        runs.append((merged, split))
    return runs


class Store(NamedTuple):
    """Write `value` to the element that `target` would load.

    Attributes:
        fold: Combines the values that go to one element. The axes along which a direct target stays put are reduced.
        onto: The fold starts from what the element holds.
        first: No other store to this buffer that is also `first` touches the same elements.
    """

    target: Expr
    value: Expr
    fold: Primitive | None = None
    onto: bool = False
    first: bool = False
    source: Source | None = None

    @property
    def access(self) -> Access:
        return self.target.what

    @property
    def is_plain(self) -> bool:
        return self.fold is None and not self.target.arguments


def identity_of(fold: Primitive, dtype: DType) -> np.generic:
    """The value from which a fold starts."""
    if fold in (add, multiply):
        return dtype.type(fold is multiply)
    limits = {"f": (-np.inf, np.inf), "b": (False, True)}.get(dtype.kind) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(limits[fold is minimum])


class Nest:
    """A loop nest. At each point every load happens before any store."""

    def __init__(self, shape: Shape, stores: Sequence[Store]) -> None:
        self.shape = shape
        self.stores = stores
        self.exprs = postorder(x for store in stores for x in (store.value, *store.target.arguments))
        self.writes = [store.access for store in stores]
        self.loads = [expr.what for expr in self.exprs if type(expr.what) is Access]
        self.reads = [a for a in self.loads if a.buffer] + [store.access for store in stores if store.onto]

    def remapped(self, shape: Shape, change: Callable[[Access], Access]) -> Nest:
        exprs = rebuilt([x for store in self.stores for x in (store.target, store.value)], change)
        return Nest(shape, [s._replace(target=t, value=v) for s, t, v in zip(self.stores, exprs[::2], exprs[1::2])])

    def reshaped(self, shape: Shape) -> Nest | None:
        if shape == self.shape:
            return self
        restride = restrider(self.shape, shape, self.loads + self.writes)
        return self.remapped(shape, restride) if restride else None

    def reduced_axes(self) -> tuple[int, ...]:
        """The same for every store that folds."""
        folded = next((s.access for s in self.stores if s.fold and not s.access.indirect), None)
        return tuple(axis for axis, stride in enumerate(folded.strides) if stride == 0) if folded else ()

    def point_work(self) -> int:
        return sum(own_cost(expr) for expr in self.exprs if expr.varies) + len(self.reads) + len(self.writes)

    def work(self) -> Dim:
        """Rough instructions, were none of them vectors."""
        return product(self.shape) * self.point_work()


@dataclass(eq=False)
class Product:
    """`c = a @ b`, or `c += a @ b` if `onto`, over `(*batch, rows, columns, inner)`. Rows of `c` are dense.

    If it is `sparing`, a term with a factor of 0 is left out, whatever its other factor.
    """

    shape: Shape
    a: Access
    b: Access
    c: Access
    onto: bool
    sparing: bool = False
    source: Source | None = None

    @property
    def reads(self) -> list[Access]:
        return [self.a, self.b, self.c] if self.onto else [self.a, self.b]

    @property
    def writes(self) -> list[Access]:
        return [self.c]

    def remapped(self, shape: Shape, change: Callable[[Access], Access]) -> Product:
        return replace(self, shape=shape, a=change(self.a), b=change(self.b), c=change(self.c))

    def work(self) -> Dim:
        return product(self.shape)


@dataclass(eq=False)
class HostCall:
    """A node that runs on whole buffers: through its NumPy reference, unless it `may_be_native` and can."""

    node: Node
    reads: list[Access]
    writes: list[Access]
    may_be_native: bool

    def work(self) -> Dim:
        return 0


@dataclass(eq=False)
class Parallel:
    """`rows` rows, split into `parts` for the threads and then into tiles.

    Part `PART` runs `prologue`, then `body` for each tile: `ROWS` rows, at most `tile`, from row `FIRST` on.

    Attributes:
        scratch: The buffers that hold one tile. Each part has its own.
        room: The symbol in their sizes for the rows of the longest tile, which is `tile` unless there are fewer.
    """

    rows: Dim
    tile: int
    parts: int
    prologue: list[Nest]
    body: list[Nest | Product]
    scratch: list[Buffer]
    room: str
    total_work: Dim

    @property
    def reads(self) -> list[Access]:
        return [access for step in self.body for access in step.reads if access.buffer not in self.scratch]

    @property
    def writes(self) -> list[Access]:
        return [access for step in self.body for access in step.writes if access.buffer not in self.scratch]

    def work(self) -> Dim:
        return self.total_work


Step: TypeAlias = Nest | Product | HostCall | Parallel


class Origin(enum.IntEnum):
    """Where an output's array comes from. An input is *spare* if the run holds the only reference to it."""

    NEW = 0
    REUSED = 1  # the input's, if that is spare; otherwise new
    UPDATED = 2  # the input's, if that is spare; otherwise a copy of it. The steps know the two as one buffer.
    PASSED = 3  # the input's, unchanged, if that owns its memory; otherwise a copy
    REPEATED = 4  # an earlier output's


class Output(NamedTuple):
    """
    Attributes:
        source: The position of the input or earlier output that `origin` speaks of.
    """

    buffer: Buffer
    type: Type
    origin: Origin = Origin.NEW
    source: int = 0


@dataclass(frozen=True)
class Schedule:
    """
    Attributes:
        scalars: One element each, as float64, int64 or complex128.
        outputs: Those of the graph, then any input that is updated and not returned.
        offsets: Where each temporary lies in the arena, in bytes.
    """

    inputs: list[Buffer]
    scalars: list[Buffer]
    outputs: list[Output]
    steps: list[Step]
    offsets: dict[Buffer, Dim] = field(default_factory=dict)
    arena_bytes: Dim = 0

    def with_tiles(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """`sizes`, and the `room` of each `Parallel` at those sizes."""
        groups = (step for step in self.steps if isinstance(step, Parallel))
        return {**sizes, **{step.room: min(-(-evaluate(step.rows, sizes) // step.parts), step.tile) for step in groups}}
