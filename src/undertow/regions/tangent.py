"""Forward mode: a region that carries a tangent beside each value. It serves `jvp` and all higher derivatives.

The tangents of the heap lie in as many planes again. The gradient rule of a real scalar function multiplies by its
slope, so it is its own transpose and serves here too.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from undertow.ir import Node, Var
from undertow.primitives import elementwise as e
from undertow.regions.analysis import active_in, memories_of, pruned
from undertow.regions.building import Builder
from undertow.regions.statements import Block, Get, If, Load, Loop, Put, Slot, Statement, Store


def with_tangents(block: Block, planes: int) -> Block:
    active, build = active_in(block), Builder()
    tangents: dict[Any, Any] = {x: replace(x, plane=x.plane + planes) for x in memories_of(block) if x in active}
    tangents |= {x: Slot(x.dtype, x.is_sum) for x in active if isinstance(x, Slot)}

    def tangent_of(var: Var) -> Var:
        return tangents[var] if var in tangents else build.constant(0, var.dtype)

    def through(node: Node) -> None:
        assert node.primitive.gradient is not None
        for position, operand in enumerate(node.operands):
            if operand not in tangents:
                continue
            given = build.cast(tangents[operand], node.result.dtype)
            part = node.primitive.gradient(position, given, node.result, *node.operands, **node.params)
            if part is not None:
                known = {given, node.result, *node.operands}
                part = build.absorb(part, lambda var, known=known: var if var in known else None)  # type: ignore[misc]
                tangents[node.result] = (
                    build.apply(e.add, tangents[node.result], part) if node.result in tangents else part
                )

    def copied(statements: Block) -> Block:
        with build.block() as new:
            for statement in statements:
                add(statement)
        return new

    def add(statement: Statement) -> None:
        if isinstance(statement, If):
            statement = If(statement.condition, copied(statement.then), copied(statement.otherwise))
        elif isinstance(statement, Loop):
            statement = replace(statement, body=copied(statement.body))
        build.add(statement)
        if isinstance(statement, Node) and statement.result in active:
            through(statement)
        elif isinstance(statement, Get) and statement.result in active:
            tangents[statement.result] = build.get(tangents[statement.slot])
        elif isinstance(statement, Put) and statement.slot in active:
            build.put(tangents[statement.slot], tangent_of(statement.value))
        elif isinstance(statement, Load) and statement.result in active:
            tangents[statement.result] = build.load(tangents[statement.memory], statement.index, statement.result.dtype)
        elif isinstance(statement, Store) and statement.memory in active:
            build.store(tangents[statement.memory], statement.index, tangent_of(statement.value))

    return pruned(copied(block))
