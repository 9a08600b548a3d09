"""What a region needs to compute, where gradients flow in it, and the checks that keep those gradients ordinary.

The recorder has conventions for awkward points, such as `sqrt` at 0 (`autodiff.zeros`, `autodiff.kinks`). A region has
none. It fails at such a point, and leaves the loop to the recorder, so a derivative does not depend on what was
compiled.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

from undertow.backends.cpu.arithmetic import is_native
from undertow.ir import DType, Graph, Kind, Node, Primitive, Var
from undertow.primitives import elementwise as e
from undertow.primitives.traits import KINKED, ROUGH
from undertow.regions.building import Builder, variable
from undertow.regions.statements import (
    BOOL,
    IS_STRICT,
    Block,
    Check,
    Draw,
    Get,
    If,
    Load,
    Loop,
    Memory,
    Put,
    Slot,
    Statement,
    Store,
    blocks_of,
    constant_in,
    walk,
)

Holder: TypeAlias = Var | Slot | Memory

_AWKWARD = "a function has no finite slope at its argument"
_AT_KINK = "a value lies on a kink, where the recorder follows both sides"
_EXACTLY_EQUAL = "a differentiated value equals a plain one exactly"
# Where the slope is infinite although the result is finite.
_STEEP_AT_ZERO = e.sqrt, e.cbrt, e.power
_STEEP_AT_ONE = e.arcsin, e.arccos, e.arccosh
_INFINITE_WITH_SLOPE = e.divide, e.reciprocal, e.log, e.log2, e.log10, e.log1p, e.arctanh
_NAMING_A_SIDE = e.where, e.sign, e.copysign
_DEEPEST = 4  # a rule that is native so many times over is taken to be so for ever


def _flows(statement: Statement) -> Sequence[tuple[Holder, Holder]]:
    """Each pair of a source and a target between which a statement passes a value."""
    if type(statement) is Node:
        return [(operand, statement.results[0]) for operand in statement.operands]
    if type(statement) is Load:
        return (statement.memory, statement.result), (statement.index, statement.result)
    if type(statement) is Store:
        return (statement.value, statement.memory), (statement.index, statement.memory)
    if type(statement) is Get:
        return ((statement.slot, statement.result),)
    return ((statement.value, statement.slot),) if type(statement) is Put else ()


def _reached(starts: Iterable[Holder], pairs: Iterable[tuple[Holder, Holder]]) -> set[Holder]:
    onward: defaultdict[Holder, list[Holder]] = defaultdict(list)
    for source, target in pairs:
        onward[source].append(target)
    found, waiting = set(), list(starts)
    while waiting:
        if (holder := waiting.pop()) not in found:
            found.add(holder)
            waiting += onward[holder]
    return found


def memories_of(block: Block) -> list[Memory]:
    return list(dict.fromkeys(each.memory for each in walk(block) if isinstance(each, Load | Store)))


def _differentiable_flows(block: Block) -> list[tuple[Holder, Holder]]:
    def is_real(holder: Holder) -> bool:
        return isinstance(holder, Memory) or holder.dtype.kind == "f"

    passing = [x for x in walk(block) if type(x) is not Node or (x.primitive.gradient and is_real(x.results[0]))]
    return [pair for statement in passing for pair in _flows(statement) if is_real(pair[0]) and is_real(pair[1])]


def _varied_and_active(block: Block) -> tuple[set[Holder], set[Holder]]:
    flows, memories = _differentiable_flows(block), memories_of(block)
    varied = _reached([x for x in memories if x.is_source], flows)
    return varied, varied & _reached([x for x in memories if x.is_result], [pair[::-1] for pair in flows])


def active_in(block: Block) -> set[Holder]:
    """All that lies on a gradient's way from a source to a result."""
    return _varied_and_active(block)[1]


def pruned(block: Block) -> Block:
    """Without what no result, check or branch needs, and with each memory's root in its place."""
    controls: list[Holder] = []
    for statement in walk(block):
        if isinstance(statement, Load | Store):
            statement.memory = statement.memory.root
        elif isinstance(statement, Draw):
            controls += statement.operands
        elif isinstance(statement, Check | If):
            controls.append(statement.condition)
        elif isinstance(statement, Loop):
            controls += [statement.count] if statement.stop is None else [statement.count, statement.stop]
    pairs = [pair[::-1] for statement in walk(block) for pair in _flows(statement)]
    needed = _reached([*controls, *(x for x in memories_of(block) if x.is_result)], pairs)

    def kept(statements: Block) -> Block:
        found = [_with_blocks(each, map(kept, blocks_of(each))) for each in statements]
        return [each for each in found if is_needed(each)]

    def is_needed(statement: Statement) -> bool:
        if isinstance(statement, If | Loop):
            return any(blocks_of(statement)) or (isinstance(statement, Loop) and statement.stop is not None)
        return isinstance(statement, Check | Draw) or any(target in needed for _, target in _flows(statement))

    return kept(block)


def _with_blocks(statement: Statement, blocks: Iterable[Block]) -> Statement:
    if isinstance(statement, If):
        return If(statement.condition, *blocks)
    return replace(statement, body=next(iter(blocks))) if isinstance(statement, Loop) else statement


def _declared(node: Node, active: set[Holder]) -> int:
    traits = 0
    for operand, own in zip(node.operands, node.primitive.traits):
        traits |= own if operand in active else 0
    return traits if node.result in active else 0


def _check_slope(build: Builder, node: Node) -> None:
    primitive, x = node.primitive, node.operands[0]
    is_ordinary = build.apply(e.isfinite, node.result)
    if primitive in _STEEP_AT_ZERO or primitive is e.hypot:
        further = build.apply(e.not_equal, node.result if primitive is e.hypot else x, 0)
    elif primitive in _STEEP_AT_ONE:
        further = build.apply(e.not_equal, build.apply(e.absolute, x), 1)
    elif primitive in _INFINITE_WITH_SLOPE:
        further = build.apply(e.isfinite, node.operands[-1])
    else:
        assert primitive.gradient is not None
        further = build.constant(True, BOOL)
        for position in range(len(primitive.traits)):
            slope = primitive.gradient(position, build.constant(1, x.dtype), node.result, *node.operands)
            if slope is not None:
                slope = build.absorb(slope, lambda var: var if var is node.result or var in node.operands else None)
                further = build.apply(e.bitwise_and, further, build.apply(e.isfinite, slope))
    build.check(build.apply(e.bitwise_and, is_ordinary, further), _AWKWARD)


def guarded(block: Block) -> Block:
    """With checks that no gradient goes through an awkward point."""
    (varied, active), build = _varied_and_active(block), Builder()
    nodes = [x for x in walk(block) if isinstance(x, Node)]
    names_sides = any(x.primitive in _NAMING_A_SIDE and not varied.isdisjoint(x.operands) for x in nodes)
    is_lenient = build.constant(False, BOOL)
    if not names_sides:  # then the mean of the two slopes is all that a first derivative needs
        is_lenient = build.apply(e.logical_not, build.load(Memory(), build.constant(IS_STRICT), BOOL))

    def check(node: Node) -> None:
        build.source, traits = node.source, _declared(node, active)
        if traits & ROUGH:
            _check_slope(build, node)
        elif traits & KINKED:
            is_apart = build.apply(e.not_equal, node.operands[0], node.operands[1] if node.operands[1:] else 0)
            build.check(build.apply(e.bitwise_or, is_apart, is_lenient), _AT_KINK)
        elif node.primitive in (e.equal, e.not_equal):
            plain = [x for x in node.operands if x not in varied]
            if len(plain) == 1 and constant_in(plain[0]) is None:  # see `frontend.staleness`
                quarters = build.apply(e.multiply, plain[0], 4)
                is_round = build.apply(e.equal, quarters, build.apply(e.rint, quarters))
                build.check(
                    build.apply(e.bitwise_or, is_round, build.apply(e.not_equal, *node.operands)), _EXACTLY_EQUAL
                )

    def copy(statements: Block) -> None:
        for statement in statements:
            if isinstance(statement, Check) and statement.subject is not None and statement.subject not in active:
                continue
            inner = []
            for each in blocks_of(statement):
                with build.block() as copied:
                    copy(each)
                inner.append(copied)
            build.add(_with_blocks(statement, inner))
            if isinstance(statement, Node):
                check(statement)

    copy(block)
    return pruned(build.statements)


@lru_cache(maxsize=512)
def _native_order(primitive: Primitive, dtypes: tuple[DType, ...], depth: int = _DEEPEST) -> float:
    if not depth or primitive.gradient is None or primitive is e.convert or dtypes[-1].kind != "f":
        return math.inf
    operands = list(map(variable, dtypes))
    result = primitive(*operands)
    g = variable(result.dtype)
    parts = [primitive.gradient(n, g, result, *operands) for n, x in enumerate(operands) if x.dtype.kind == "f"]
    nodes = [x for x in Graph.of([g, result, *operands], (), [x for x in parts if x is not None]).nodes if x.operands]
    if not all(map(is_scalar_code, nodes)):
        return 0
    return 1 + min(
        (_native_order(x.primitive, tuple(y.dtype for y in x.operands), depth - 1) for x in nodes), default=math.inf
    )


def is_scalar_code(node: Node) -> bool:
    return node.primitive.kind is Kind.ELEMENTWISE and is_native(node) and node.params.keys() <= {"dtype"}


def native_order(block: Block, active: set[Holder]) -> float:
    """How many times a region can be differentiated before a rule needs a function that has no machine code."""
    nodes = [x for x in walk(block) if isinstance(x, Node) and x.result in active]
    return min((_native_order(x.primitive, tuple(y.dtype for y in x.operands)) for x in nodes), default=math.inf)
