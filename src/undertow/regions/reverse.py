"""Reverse mode: a region's backward region, and the region itself with the pushes that this needs.

The backward region runs the same blocks in the opposite order. It never reads a cell that the forward run stores into.
Each forward value that a rule, an index or a branch needs is computed again if that is cheap. If not, it is pushed at
the end of its block and popped at the start of that block's reverse.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from undertow.ir import Node, Var
from undertow.primitives import elementwise as e
from undertow.regions.analysis import active_in, memories_of
from undertow.regions.building import Builder, variable
from undertow.regions.statements import (
    FLOAT,
    INT,
    Block,
    Get,
    If,
    Load,
    Loop,
    Pop,
    Push,
    Put,
    Slot,
    Statement,
    Store,
    constant_in,
    walk,
)

_CHEAP = 2  # the highest cost of a primitive that is worth repeating


@dataclass(eq=False)
class _Scope:
    """One block, while it is being reversed.

    Attributes:
        prelude: What makes the block's forward values again. It comes after the pop, and before all else.
        cotangents: Those of the block's variables, as far as the block itself has added to them.
        sums: The same, from the blocks inside it.
    """

    push: Push = field(default_factory=Push)
    pop: Pop = field(default_factory=Pop)
    prelude: Block = field(default_factory=list)
    cotangents: dict[Var, Var] = field(default_factory=dict)
    sums: dict[Var, Slot] = field(default_factory=dict)


class _Reverser:
    def __init__(self, block: Block) -> None:
        self._active, self._build = active_in(block), Builder()
        self._stored = {each.memory for each in walk(block) if isinstance(each, Store)}
        self._memories = {x: replace(x, is_adjoint=True) for x in memories_of(block) if x in self._active}
        self._slots = {x: Slot(x.dtype) for x in self._active if isinstance(x, Slot)}
        self._homes: dict[Var, _Scope] = {}
        self._makers: dict[Var, Statement] = {}
        self._again: dict[Var, Var] = {}
        self._repeatable: dict[Var, bool] = {}
        self._scope = _Scope()

    # Forward values

    def _is_repeatable(self, var: Var) -> bool:
        """Whether computing it again takes no push of a float in its own block."""
        if not self._repeatable.get(var):
            maker, home = self._makers.get(var), self._homes[var]
            if isinstance(maker, Load) and maker.memory not in self._stored:
                operands: tuple[Var, ...] = (maker.index,)
            elif isinstance(maker, Node) and maker.primitive.cost <= _CHEAP:
                operands = maker.operands
            else:
                return False
            if var in self._repeatable:  # only what has been saved since can have changed the answer
                return all(self._homes.get(x) is not home or x in self._again for x in operands)
            self._repeatable[var] = all(
                self._homes.get(x) is not home or x in self._again or x.dtype == INT or self._is_repeatable(x)
                for x in operands
            )
        return self._repeatable[var]

    def _value(self, var: Var) -> Var:
        """What the backward region has for a forward variable."""
        if constant_in(var) is not None:
            return var
        if var not in self._again:
            home, maker = self._homes[var], self._makers.get(var)
            if not self._is_repeatable(var):
                home.push.values.append(var)
                home.pop.results.append(again := variable(var.dtype))
            elif isinstance(maker, Load):
                home.prelude.append(Load(again := variable(var.dtype), maker.memory, self._value(maker.index)))
            else:
                assert isinstance(maker, Node)
                node = Node(maker.primitive, tuple(map(self._value, maker.operands)), maker.params, [var.type])
                home.prelude.append(node)
                again = node.result
            self._again[var] = again
        return self._again[var]

    # Cotangents

    def _accumulate(self, slot: Slot, part: Var) -> None:
        self._build.put(slot, self._build.apply(e.add, self._build.get(slot), part))

    def _add(self, var: Var, part: Var) -> None:
        if var not in self._active:
            return
        home, part = self._homes[var], self._build.cast(part, var.dtype)
        if home is not self._scope:
            if var not in home.sums:
                home.sums[var] = Slot(var.dtype, is_sum=True)
                home.prelude.append(Put(home.sums[var], self._build.constant(-0.0, var.dtype)))
            self._accumulate(home.sums[var], part)
        else:
            earlier = home.cotangents.get(var)
            home.cotangents[var] = part if earlier is None else self._build.apply(e.add, earlier, part)

    def _total(self, var: Var) -> Var | None:
        if var in self._scope.sums:
            self._add(var, self._build.get(self._scope.sums[var]))
        return self._scope.cotangents.get(var)

    # Statements

    def reversed(self, block: Block, loop: tuple[Var, Var, Var] | None = None) -> tuple[Block, Block]:
        """The forward block with its pushes, and the backward block.

        Args:
            loop: For a loop's body: its counter, the number of its turns, and the counter of the backward loop.
        """
        outer, scope = self._scope, _Scope()
        self._scope = scope
        for statement in block:
            result = statement.turns if isinstance(statement, Loop) else getattr(statement, "result", None)
            if result is not None:
                self._homes[result], self._makers[result] = scope, statement
        if loop is not None:
            counter, turns, backward_counter = loop
            self._homes[counter] = scope
            with self._build.block(scope.prelude):
                last = self._build.apply(e.subtract, turns, 1)
                self._again[counter] = self._build.apply(e.subtract, last, backward_counter)
        with self._build.block() as backward:
            forward = [self._through(statement) for statement in reversed(block)][::-1]
        self._scope = outer
        if not backward:
            return block, []
        if scope.push.values:
            return [*forward, scope.push], [scope.pop, *scope.prelude, *backward]
        return forward, [*scope.prelude, *backward]

    def _through(self, statement: Statement) -> Statement:
        """Write the reverse of a statement. Returns what takes its place in the forward region."""
        build = self._build
        if isinstance(statement, If):
            (then, back), (otherwise, other_back) = map(self.reversed, (statement.then, statement.otherwise))
            if back or other_back:
                build.add(If(self._value(statement.condition), back, other_back))
            return If(statement.condition, then, otherwise)
        if isinstance(statement, Loop):
            return self._through_loop(statement)
        if isinstance(statement, Put) and statement.slot in self._active:
            self._add(statement.value, build.get(self._slots[statement.slot]))
            build.put(self._slots[statement.slot], -0.0)  # which LLVM knows to add nothing
        elif isinstance(statement, Store) and statement.memory in self._active:
            memory, index = self._memories[statement.memory], self._value(statement.index)
            self._add(statement.value, build.load(memory, index, FLOAT))
            build.store(memory, index, build.constant(0, FLOAT))
        elif isinstance(statement, Node | Get | Load) and (g := self._total(statement.result)) is not None:
            if isinstance(statement, Node):
                self._through_node(statement, g)
            elif isinstance(statement, Get):
                self._accumulate(self._slots[statement.slot], g)
            else:
                memory, index = self._memories[statement.memory], self._value(statement.index)
                build.store(memory, index, build.apply(e.add, build.load(memory, index, FLOAT), g))
        return statement

    def _through_loop(self, loop: Loop) -> Loop:
        if not any(map(self._is_active, walk(loop.body))):
            return loop
        turns, counter = self._value(loop.count if loop.turns is None else loop.turns), variable(INT)
        body, backward = self.reversed(loop.body, (loop.counter, turns, counter))
        self._build.add(Loop(counter, turns, backward, is_polled=loop.is_polled))
        return replace(loop, body=body)

    def _is_active(self, statement: Statement) -> bool:
        held = statement.slot if isinstance(statement, Put) else getattr(statement, "memory", None)
        return held in self._active

    def _through_node(self, node: Node, g: Var) -> None:
        assert node.primitive.gradient is not None

        def leaf(var: Var) -> Var | None:
            return g if var is g else self._value(var) if var in self._homes else None

        for position, operand in enumerate(node.operands):
            if operand in self._active:
                part = node.primitive.gradient(position, g, node.result, *node.operands, **node.params)
                if part is not None:
                    self._add(operand, self._build.absorb(part, leaf))


def forward_and_backward(block: Block) -> tuple[Block, Block]:
    return _Reverser(block).reversed(block)
