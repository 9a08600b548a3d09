"""The graph: typed variables, applications of primitives, and an ordered list of those.

Calling a `Primitive` on `Var`s makes a `Node` and returns its result, so gradient rules and NumPy functions are
written as ordinary expressions. `Graph.of` then collects the nodes behind some outputs, in the order they were made.

One convention lets sizes be symbols: a node's only parameter that may hold lengths is the one named `shape`.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from undertow.dtypes import is_bfloat16
from undertow.ir.sizes import Shape

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Var | complex"


class Type(NamedTuple):
    shape: Shape
    dtype: DType

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Source(NamedTuple):
    """The user's line at which a node was first recorded."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Kind(enum.Enum):
    """How a primitive touches memory. Passes and back ends go by this."""

    SOURCE = enum.auto()  # no operands
    ELEMENTWISE = enum.auto()  # operands broadcast
    VIEW = enum.auto()  # the first operand's elements, laid out anew
    JOIN = enum.auto()  # the operands side by side
    REDUCTION = enum.auto()
    CONTRACTION = enum.auto()
    GATHER = enum.auto()
    SCATTER = enum.auto()  # the first operand with some elements changed; the reference may overwrite that operand
    LIBRARY = enum.auto()  # known only through its reference


PRIMITIVES: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """One operation, declared once.

    Attributes:
        reference: `(*ndarrays, **params)` to the result, or to a tuple of results.
        infer: `(*types, **params)` to the result's `Type`, or to a list of them. It compares with `==` every pair
            of lengths that must be equal: that is how `generalise` learns that they are one symbol.
        gradient: `(position, cotangent, result, *operands, **params)` to the cotangent of one operand, or None for
            zero. With several results, `cotangent` and `result` are tuples. Without a rule the result is a constant.
        cost: Rough machine instructions an element; decides between recomputing and storing.
        combine: For a reduction, the elementwise primitive that it folds with. For a scatter, the one that joins the
            old element with the new, if any.
        as_stored: It copies its operands or goes by their bits, so bfloat16 is not widened for it.
        traits: For each leading operand, the awkward points that it brings the result. See `primitives.traits`.
    """

    name: str
    kind: Kind
    reference: Callable[..., Any]
    infer: Callable[..., Type | list[Type]]
    gradient: Callable[..., Any] | None = None
    cost: int = 1
    combine: Primitive | None = None
    as_stored: bool = False
    traits: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if PRIMITIVES.setdefault(self.name, self) is not self:
            raise ValueError(f"A primitive named {self.name!r} is declared already.")

    def __call__(self, *operands: Operand, **params: Any) -> Var:
        return self.apply(*operands, **params)[0]

    def apply(self, *operands: Operand, **params: Any) -> tuple[Var, ...]:
        """Make a node and return all its results. A number takes the dtype of the last operand that is a `Var`."""
        if any(isinstance(x, Var) and is_bfloat16(x.dtype) for x in operands) and self._is_arithmetic():
            return self._apply_widened(operands, params)
        variables = tuple(x if isinstance(x, Var) else _literal(x, operands) for x in operands)
        return Node(self, variables, params, self.result_types([x.type for x in variables], params)).results

    def _is_arithmetic(self) -> bool:
        only_moves = self.kind in (Kind.VIEW, Kind.JOIN, Kind.GATHER, Kind.SCATTER) and self.combine is None
        return not (only_moves or self.as_stored)

    def _apply_widened(self, operands: tuple[Operand, ...], params: Mapping[str, Any]) -> tuple[Var, ...]:
        """bfloat16 is computed in float32 and then rounded, so a pass or a back end need only move and convert it."""
        convert, single = PRIMITIVES["convert"], np.dtype(np.float32)
        narrow = [x for x in operands if isinstance(x, Var) and is_bfloat16(x.dtype)]
        wide = {x: convert(x, dtype=single) for x in narrow}
        results = self.apply(*(wide.get(x, x) if isinstance(x, Var) else x for x in operands), **params)
        return tuple(convert(y, dtype=narrow[0].dtype) if y.dtype == single else y for y in results)

    def result_types(self, operands: Iterable[Type], params: Mapping[str, Any]) -> list[Type]:
        types = self.infer(*operands, **params)
        return [types] if isinstance(types, Type) else types

    def __repr__(self) -> str:
        return self.name


def _literal(number: complex, beside: tuple[Operand, ...]) -> Var:
    dtype = next(x.dtype for x in reversed(beside) if isinstance(x, Var))
    return PRIMITIVES["constant"](value=dtype.type(number))


def _operator(name: str, reflected: bool = False) -> Callable[[Var, Operand], Var]:
    return (lambda x, y: PRIMITIVES[name](y, x)) if reflected else (lambda x, y: PRIMITIVES[name](x, y))


class Var:
    """A value in a graph: a result of `node`, or an input. Its operators neither promote dtypes nor include `==`."""

    __slots__ = ("dtype", "node", "shape", "type")
    __array_ufunc__ = None

    def __init__(self, type: Type, node: Node | None = None) -> None:
        self.type = type
        self.shape, self.dtype = type
        self.node = node

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def made_by(self, primitive: Primitive) -> Node | None:
        return self.node if self.node is not None and self.node.primitive is primitive else None

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __matmul__ = _operator("matmul")

    def __neg__(self) -> Var:
        return PRIMITIVES["negative"](self)

    def __invert__(self) -> Var:
        return PRIMITIVES["invert"](self)

    def __bool__(self) -> bool:
        raise TypeError("A graph variable has no value to branch on; use `where`.")

    def __repr__(self) -> str:
        return f"Var({self.type})"


_serials = itertools.count()
_source: ContextVar[Source | None] = ContextVar("source", default=None)


@contextmanager
def located(source: Source | None) -> Iterator[None]:
    """Attribute the nodes made inside to `source`."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


class Node:
    """One application of a primitive. It is never changed once made."""

    __slots__ = ("operands", "params", "primitive", "results", "serial", "source")

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Var, ...],
        params: Mapping[str, Any],
        types: Iterable[Type],
        source: Source | None = None,
    ) -> None:
        self.primitive = primitive
        self.operands = operands
        self.params = params
        self.results = tuple([Var(type, self) for type in types])
        self.source = source or _source.get()
        self.serial = next(_serials)

    @property
    def result(self) -> Var:
        return self.results[0]


@dataclass(frozen=True, eq=False)
class Graph:
    """A program in A-normal form. `inputs` arrive as arrays and `scalars` as Python numbers."""

    inputs: tuple[Var, ...]
    scalars: tuple[Var, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Var, ...]

    @staticmethod
    def of(inputs: Iterable[Var], scalars: Iterable[Var], outputs: Iterable[Var]) -> Graph:
        """The graph of just those nodes that `outputs` need."""
        inputs, outputs = tuple(inputs), tuple(outputs)
        given = set(inputs)
        found: set[Node] = set()
        pending = list(outputs)
        while pending:
            var = pending.pop()
            if var.node is not None and var.node not in found and var not in given:
                found.add(var.node)
                pending += var.node.operands
        return Graph(inputs, tuple(scalars), tuple(sorted(found, key=lambda node: node.serial)), outputs)

    def operations(self) -> int:
        """How many nodes compute something, as the counters count them."""
        return sum(node.primitive.kind is not Kind.SOURCE for node in self.nodes)

    def with_outputs(self, outputs: Iterable[Var]) -> Graph:
        return Graph.of(self.inputs, self.scalars, outputs)

    def users(self) -> dict[Var, list[Node]]:
        """For each variable, the nodes that read it, in order and once for each use."""
        users: dict[Var, list[Node]] = {var: [] for var in self.variables()}
        for node in self.nodes:
            for operand in node.operands:
                users[operand].append(node)
        return users

    def variables(self) -> list[Var]:
        return [*self.inputs, *self.scalars, *(var for node in self.nodes for var in node.results)]

    def key(self) -> tuple[Any, ...]:
        """Equal for two graphs exactly when they differ in nothing but identity and source lines."""
        variables = self.variables()
        number = {var: index for index, var in enumerate(variables)}.__getitem__
        nodes = tuple((n.primitive, *map(number, n.operands), params_key(n.params)) for n in self.nodes)
        return len(self.inputs), tuple(var.type for var in variables), nodes, tuple(map(number, self.outputs))


def params_key(params: Mapping[str, Any]) -> tuple[Any, ...]:
    # Equality would confuse 0.0 with -0.0 and float32(1) with int64(1), and would tell a NaN from itself.
    return tuple((name, (p.dtype, p.tobytes()) if isinstance(p, np.generic) else p) for name, p in params.items())
