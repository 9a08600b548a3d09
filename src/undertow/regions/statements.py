"""What a region is made of.

Arithmetic is the graph's own `Node`s on scalars, so primitives and their gradient rules are declared once. A variable
is assigned once, and is visible to the end of its block. Whatever leaves a block goes through a `Slot` or the heap.

The heap is an array of cells, each a float64 or an int64; a complex number takes two. It has several *planes* if the
region carries tangents.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from undertow.ir import DType, Node, Source, Var

BOOL, INT, FLOAT, COMPLEX = map(np.dtype, (bool, np.int64, np.float64, np.complex128))

# The first cells of the heap: its length, where its inputs end, whether a value at a kink is to fail the run, how many
# turns the outermost loop may make, and which one it has begun.
LENGTH, USED, IS_STRICT, LIMIT, TURN, FIRST_CELL = range(6)
ENDLESS = 1 << 62


def width_of(dtype: DType) -> int:
    """In cells."""
    return 2 if dtype.kind == "c" else 1


class NotTaken(Exception):
    """The loop has something that cannot be translated. `what` names it, as in "a call of print"."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.source: Source | None = None
        self.statements: list[object] = []  # those that it is in


class Reason(NamedTuple):
    """Why a run has failed."""

    text: str
    source: Source | None = None


class Failure(Exception):
    def __init__(self, reason: Reason, turns: int = 0) -> None:
        """So many `turns` of the outermost loop had gone well."""
        self.reason, self.turns = reason, turns


HEAP_IS_FULL, STACK_IS_FULL = (
    Reason(f"its {x} fill their share of UNDERTOW_MEMORY") for x in ("arrays", "saved values")
)


@dataclass(eq=False, slots=True)
class Memory:
    """Some cells of the heap, which no other `Memory` has at the same time. Only a root counts; see `merge`.

    Attributes:
        is_source: It may begin with values that have a gradient.
        is_result: It is read after the run.
        is_allocated: The region hands out its cells, and may use them again for another such memory.
        is_mutated: The program stores into it, as opposed to filling a new array.
        is_gathered: It may be a copy of several of the program's arrays, so no view of it can be given back.
        is_adjoint: It lies in the heap of cotangents.
        displacement: A cell that says how many bytes further on it really lies, for an array apart from the heap.
    """

    is_source: bool = False
    is_result: bool = False
    is_allocated: bool = False
    is_mutated: bool = False
    is_gathered: bool = False
    is_adjoint: bool = False
    plane: int = 0
    displacement: int | None = None
    _parent: Memory | None = None

    @property
    def root(self) -> Memory:
        return self if self._parent is None else self._parent.root

    def merge(self, other: Memory) -> bool:
        """Make the two one, since a variable may refer to either. Returns whether they were not yet."""
        kept, joining = self.root, other.root
        if kept is not joining:
            for name in "is_source", "is_result", "is_allocated", "is_mutated", "is_gathered":
                setattr(kept, name, getattr(kept, name) or getattr(joining, name))
            joining._parent = kept
        return kept is not joining


@dataclass(eq=False, slots=True)
class Slot:
    """A register that can be assigned. It begins as 0. If it `is_sum`, its terms may be added in any order."""

    dtype: DType
    is_sum: bool = False
    parts: tuple[Slot, ...] = ()

    def __post_init__(self) -> None:
        if self.dtype == COMPLEX:
            self.parts = Slot(FLOAT, self.is_sum), Slot(FLOAT, self.is_sum)


@dataclass(eq=False, slots=True)
class Get:
    result: Var
    slot: Slot


@dataclass(eq=False, slots=True)
class Put:
    slot: Slot
    value: Var


@dataclass(eq=False, slots=True)
class Load:
    result: Var
    memory: Memory
    index: Var


@dataclass(eq=False, slots=True)
class Store:
    memory: Memory
    index: Var
    value: Var


@dataclass(eq=False, slots=True)
class Draw:
    """A call of one of NumPy's samplers. The first operand is its address, and the second that of a bit generator."""

    result: Var
    operands: tuple[Var, ...]


@dataclass(eq=False, slots=True)
class Check:
    """Fail the run unless the condition holds. With a `subject`, that matters only if a gradient goes through it."""

    condition: Var
    reason: Reason
    subject: Var | None = None


@dataclass(eq=False, slots=True)
class If:
    condition: Var
    then: Block
    otherwise: Block


@dataclass(eq=False, slots=True)
class Loop:
    """The body for each `counter` below `count`, until a turn ends with `stop`. Afterwards `turns` says how many ran.

    A loop over the elements of an array is short, and so it is not `polled` for Ctrl-C.
    """

    counter: Var
    count: Var
    body: Block
    stop: Var | None = None
    turns: Var | None = None
    is_polled: bool = True


@dataclass(eq=False, slots=True)
class Push:
    """Save values on the stack, for a `Pop` of the backward region."""

    values: list[Var] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Pop:
    results: list[Var] = field(default_factory=list)


Statement: TypeAlias = Node | Get | Put | Load | Store | Draw | Check | If | Loop | Push | Pop
Block: TypeAlias = list[Statement]


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Loop) else ()


def walk(block: Block) -> Block:
    """Its statements at any depth, in order."""
    found: Block = []
    for statement in block:
        found.append(statement)
        if type(statement) is If:
            found += walk(statement.then) + walk(statement.otherwise)
        elif type(statement) is Loop:
            found += walk(statement.body)
    return found


def constant_in(var: Var) -> np.generic | None:
    """Constants belong to no block."""
    return var.node.params["value"] if var.node is not None and not var.node.operands else None
