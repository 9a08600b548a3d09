"""Writing a region, statement by statement. Constants are folded, and nothing is computed twice in one scope."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from undertow.ir import DType, Node, Primitive, Source, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.sources import constant
from undertow.regions.complexes import FORMULAS, PLAIN, Pair
from undertow.regions.statements import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    Block,
    Check,
    Draw,
    Get,
    If,
    Load,
    Loop,
    Memory,
    NotTaken,
    Put,
    Reason,
    Slot,
    Statement,
    Store,
    constant_in,
)

Operand: TypeAlias = Var | float


def variable(dtype: DType) -> Var:
    return Var(Type((), dtype))


@lru_cache(maxsize=1024)
def _result_type(primitive: Primitive, dtypes: tuple[DType, ...], target: DType | None) -> Type:
    return primitive.result_types(
        [Type((), dtype) for dtype in dtypes], {"dtype": target} if target is not None else {}
    )[0]


class Builder:
    """
    Attributes:
        statements: The block that is being written.
        source: The user's line that new nodes and checks belong to.
    """

    def __init__(self) -> None:
        self.statements: Block = []
        self.source: Source | None = None
        self._known: dict[Any, Any] = {}
        self._constants: dict[tuple[DType, bytes], Var] = {}

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)

    @contextmanager
    def block(self, statements: Block | None = None) -> Iterator[Block]:
        """Write into another block, which sees all that the present one does."""
        outer = self.statements, self._known
        self.statements, self._known = [] if statements is None else statements, dict(self._known)
        try:
            yield self.statements
        finally:
            self.statements, self._known = outer

    def constant(self, number: Any, dtype: DType = INT) -> Var:
        value = dtype.type(number)
        if dtype == COMPLEX:
            return Pair(self.constant(value.real, FLOAT), self.constant(value.imag, FLOAT))
        key = dtype, value.tobytes()
        if key not in self._constants:
            self._constants[key] = Node(constant, (), {"value": value}, [Type((), dtype)]).result
        return self._constants[key]

    def apply(self, primitive: Primitive, *given: Operand, dtype: DType | None = None) -> Var:
        """A number takes the dtype of the last variable, unless that is a condition. `dtype` is for `convert`."""
        beside = next((x.dtype for x in given[: 0 if primitive is e.where else None : -1] if isinstance(x, Var)), INT)
        operands = tuple([x if isinstance(x, Var) else self.constant(x, beside) for x in given])
        key = primitive, operands, dtype
        if Pair in map(type, operands) or primitive is e.make_complex or (dtype is not None and dtype == COMPLEX):
            return self._on_pairs(primitive, operands, dtype)
        if key not in self._known:
            params = {} if dtype is None else {"dtype": dtype}
            result = _result_type(primitive, tuple([x.dtype for x in operands]), dtype)
            found = self._simplified(primitive, operands, params, result.dtype)
            if found is None:
                self.add(node := Node(primitive, operands, params, [result], self.source))
                found = node.result
            self._known[key] = found
        return self._known[key]

    def _on_pairs(self, primitive: Primitive, operands: tuple[Var, ...], dtype: DType | None) -> Var:
        if primitive not in FORMULAS or (dtype is not None and dtype not in (BOOL, COMPLEX)):
            raise NotTaken(f"{primitive.name} of a complex number")
        given = [x.parts if isinstance(x, Pair) else x for x in operands]
        leaves = {part: part for x in given for part in (x if isinstance(x, tuple) else [x])}
        made = FORMULAS[primitive](*given, *[dtype] * (dtype is not None))
        parts = [self.absorb(x, leaves.get) for x in ([made] if isinstance(made, Var) else made)]
        for part in parts if primitive in PLAIN else ():
            self.check(self.apply(e.isfinite, part), "a function of a complex number is not finite")
        return Pair(*parts) if len(parts) == 2 else parts[0]

    def _simplified(self, primitive: Primitive, operands: tuple[Var, ...], params: Any, dtype: DType) -> Var | None:
        known = list(map(constant_in, operands))
        if all(x is not None for x in known):
            with np.errstate(all="ignore"):
                return self.constant(primitive.reference(*known, **params), dtype)
        if primitive is e.where and (known[0] is not None or operands[1] is operands[2]):
            return operands[1 if known[0] else 2]
        if operands[-1].dtype.kind == "f" or len(operands) != 2:
            return None
        if operands[0] is operands[1] and primitive in _OF_EQUALS:
            return self.constant(_OF_EQUALS[primitive], dtype)
        neutral, absorbing = _IDENTITIES.get((primitive, dtype), (None, None))
        for position in (1,) if primitive in (e.subtract, e.floor_divide) else (0, 1):
            if known[position] is not None and known[position] in (neutral, absorbing):
                return operands[1 - position if known[position] == neutral else position]
        return None

    def remember(self, key: Any, var: Var) -> None:
        """Until the end of the present block."""
        self._known[key] = var

    def recall(self, key: Any) -> Var | None:
        return self._known.get(key)

    def cast(self, x: Var, dtype: DType) -> Var:
        return x if x.dtype == dtype else self.apply(e.convert, x, dtype=dtype)

    def absorb(self, var: Var, leaf: Callable[[Var], Var | None]) -> Var:
        """Write out an expression that was built as a graph. `leaf` gives what stands for a variable, if anything."""
        done: dict[Var, Var] = {}

        def written(x: Var) -> Var:
            if x not in done:
                if (found := leaf(x)) is None:
                    assert x.node is not None
                    if x.node.operands:
                        found = self.apply(x.node.primitive, *map(written, x.node.operands), **x.node.params)
                    else:
                        found = self.constant(x.node.params["value"], x.dtype)
                done[x] = found
            return done[x]

        return written(var)

    def get(self, slot: Slot) -> Var:
        if slot.parts:
            return Pair(*map(self.get, slot.parts))
        self.add(statement := Get(variable(slot.dtype), slot))
        return statement.result

    def put(self, slot: Slot, value: Operand) -> None:
        var = value if isinstance(value, Var) else self.constant(value, slot.dtype)
        self.statements += map(Put, slot.parts, var.parts) if isinstance(var, Pair) else [Put(slot, var)]

    def load(self, memory: Memory, index: Var, dtype: DType) -> Var:
        if dtype == COMPLEX:
            return Pair(*(self.load(memory, self.apply(e.add, index, n), FLOAT) for n in range(2)))
        self.add(statement := Load(variable(FLOAT if dtype.kind == "f" else INT), memory, index))
        return self.cast(statement.result, dtype)

    def store(self, memory: Memory, index: Var, value: Var) -> None:
        for n, part in enumerate(value.parts if isinstance(value, Pair) else [value]):
            wide = self.cast(part, FLOAT if part.dtype.kind == "f" else INT)
            self.add(Store(memory, self.apply(e.add, index, n), wide))

    def draw(self, dtype: DType, *operands: Var) -> Var:
        self.add(statement := Draw(variable(dtype), operands))
        return statement.result

    def check(self, condition: Var | bool, reason: str | Reason, subject: Var | None = None) -> None:
        condition = condition if isinstance(condition, Var) else self.constant(condition, BOOL)
        if not constant_in(condition) and (Check, condition, subject) not in self._known:
            self._known[Check, condition, subject] = None
            self.add(Check(condition, Reason(reason, self.source) if isinstance(reason, str) else reason, subject))

    @contextmanager
    def when(self, condition: Var) -> Iterator[None]:
        with self.block() as body:
            yield
        self.add(If(condition, body, []))

    @contextmanager
    def loop(self, count: Var, is_polled: bool = False) -> Iterator[Var]:
        counter = variable(INT)
        with self.block() as body:
            yield counter
        self.add(Loop(counter, count, body, is_polled=is_polled))


_OF_EQUALS = {e.equal: True, e.not_equal: False, e.less: False, e.less_equal: True, e.subtract: 0}
# For integers and booleans: the operand that changes nothing, and the one that decides the result.
_IDENTITIES = {
    (e.add, INT): (0, None),
    (e.subtract, INT): (0, None),
    (e.multiply, INT): (1, 0),
    (e.floor_divide, INT): (1, None),
    (e.bitwise_or, INT): (0, -1),
    (e.bitwise_and, INT): (-1, 0),
    (e.bitwise_or, BOOL): (False, True),
    (e.bitwise_and, BOOL): (True, False),
}
