"""Ops: what the recorder records, and what it knows of their results.

An *op* is a function from graph variables to one or several, or a tuple `(function, *parameters)` whose parameters go
first in the call. Parameters are compared with `==`, so they hold structure (axes, shapes, dtypes) and never data. The
function runs only on a miss, and may check shapes and raise. Only its results can be saved for a backward run; what it
makes on the way is computed again.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from undertow import settings
from undertow.autodiff.inheriting import inherited
from undertow.backends.memory import HOST
from undertow.dtypes import is_inexact
from undertow.ir import Graph, Kind, Node, Type, Var
from undertow.ir.generalise import named_sizes
from undertow.ir.rewrite import copy_node, inline, resizer
from undertow.primitives.elementwise import identity
from undertow.primitives.traits import KINKED, ROOT, STEEP
from undertow.recording import order_rules
from undertow.recording.immediates import Immediate, immediate
from undertow.runtime.orders import Order
from undertow.runtime.programs import Block, Program
from undertow.runtime.values import Signature, signature_of

Op: TypeAlias = Hashable
Typed: TypeAlias = tuple[Var, Signature]
Operand: TypeAlias = tuple[Var, Signature | None]  # None for a Python number

MAX_AXES, MAX_BYTES = 64, (1 << 63) - 1  # as in NumPy


class Weak(Var):
    """A Python `int`, `float` or `complex`, which gives way to an array's dtype in NumPy's promotion."""

    __slots__ = ()


def with_levels(added: int, removed: int, *operands: Var) -> tuple[Var, ...]:
    """The op that starts or ends a dependence: its inexact results have their operands' levels, with these changes."""
    return tuple(map(identity, operands))


def placed(devices: tuple[str, ...], op: Op, *operands: Var) -> Any:
    """The op that is another op, with a device for each result. Otherwise results follow any operand off the host."""
    return build(op, operands)


@order_rules.order_rule(lambda shape, order, *_: order)
def ordered(order: Order, op: Op, *operands: Var) -> Any:
    """The op that is another op, with a memory order for its result. It goes inside `placed`."""
    return build(op, operands)


def whole_graph(graph: Graph, *arguments: Var) -> tuple[Var, ...]:
    """The op that applies a graph with concrete sizes to its inputs and then its scalars."""
    return tuple(inline(graph, arguments, lambda node, operands: copy_node(node, operands).results))


def _whole_program(program: Program, sizes: tuple[int, ...], *arguments: Var) -> tuple[Var, ...]:
    resize = resizer(named_sizes(sizes))
    return tuple(inline(program.graph, arguments, lambda node, operands: copy_node(node, operands, resize).results))


def op_of(block: Block, sizes: tuple[int, ...] | None = None) -> Op:
    """An op that does what a block does, at its own sizes or at others."""
    return placed, block.output_devices(), (_whole_program, block.program, block.sizes if sizes is None else sizes)


def parts_of(op: Op) -> tuple[Any, ...]:
    return op if isinstance(op, tuple) else (op,)


def build(op: Op, operands: Sequence[Var]) -> Any:
    function, *parameters = parts_of(op)
    return function(*parameters, *operands)


def scalar_var(kind: type) -> Var:
    return (Weak if kind in (int, float, complex) else Var)(Type((), np.dtype(kind)))


def results_of(built: Any) -> list[Var]:
    """What an op has built, as the results of a block."""
    return [identity(var) if isinstance(var, Weak) else var for var in ([built] if isinstance(built, Var) else built)]


def bytes_of(var: Var) -> int:
    lengths: Any = var.shape
    return math.prod(lengths) * var.dtype.itemsize


class Application(NamedTuple):
    """An op, applied to variables with concrete shapes."""

    results: list[Typed]
    gives_tuple: bool
    immediate: Immediate | None
    elements: int


def apply(op: Op, operands: list[Operand]) -> Application:
    variables = [var for var, _ in operands]
    built = build(op, variables)
    results = results_of(built)
    for var in results:
        _check_size(var)
    function, *parameters = parts_of(op)
    nodes = Graph.of(variables, (), results).nodes
    levels, traits = _dependence(operands, nodes)
    added, removed = parameters if function is with_levels else (0, 0)
    typed = []
    for var, device, order in zip(results, _devices(function, parameters, operands), _orders(op, operands, built)):
        belongs = levels.get(var, 0) & ~removed | added if is_inexact(var.dtype) else 0
        own = traits.get(var, 0) if belongs else 0
        if function is with_levels:  # what a transform starts or ends with has one cotangent
            own = own & ~(ROOT | KINKED) | (STEEP if own & ROOT else 0)
        typed.append((var, signature_of(var.shape, var.dtype, belongs, device, order, own)))
    elements = min(max(map(_elements, nodes), default=1), 1 << 40)
    if not isinstance(built, Var):
        return Application(typed, True, None, elements)
    signatures = [signature for _, signature in operands]
    return Application(typed, False, immediate(variables, signatures, nodes, results[0], typed[0][1].device), elements)


def _elements(node: Node) -> int:
    """Roughly how many a node goes through. A view goes through none."""
    kind = node.primitive.kind
    var = (
        node.operands[kind is Kind.SCATTER] if kind in (Kind.SCATTER, Kind.REDUCTION, Kind.LIBRARY) else node.results[0]
    )
    lengths: Any = (*var.shape, *node.operands[0].shape[-1:]) if kind is Kind.CONTRACTION else var.shape
    return 0 if kind is Kind.VIEW else math.prod(lengths)


def _check_size(var: Var) -> None:
    lengths: Any = var.shape
    if var.ndim > MAX_AXES:
        raise ValueError(f"An array has at most {MAX_AXES} axes, and this result would have {var.ndim}. Merge some.")
    if math.prod(filter(None, lengths)) * var.dtype.itemsize > MAX_BYTES:
        raise ValueError(f"array is too big: {var.type} would take more than 2**63 bytes. Check the operands' shapes.")


def _devices(function: Any, parameters: list[Any], operands: list[Operand]) -> Iterable[str]:
    """The device of each result."""
    if function is placed:
        return parameters[0]
    given = [signature.device for _, signature in operands if signature] or [settings.current.device]
    return given if function is with_levels else repeat(next((device for device in given if device != HOST), HOST))


def _orders(op: Op, operands: list[Operand], built: Any) -> list[Order]:
    """The memory order of each result."""
    function, *parameters = parts_of(op)
    if function is placed:
        return _orders(parameters[1], operands, built)
    typed = [(var, signature or signature_of((), var.dtype)) for var, signature in operands]
    if function is with_levels:
        return [signature.order for _, signature in typed]
    return order_rules.of_results(function, parameters, typed, built)


def _dependence(operands: list[Operand], nodes: Sequence[Node]) -> tuple[dict[Var, int], dict[Var, int]]:
    """The levels and the traits of the variables that an op has made."""
    levels = {var: signature.levels for var, signature in operands if signature}
    if not any(levels.values()):
        return levels, {}
    for node in nodes:
        belongs = 0
        for operand in node.operands if node.primitive.gradient else ():
            belongs |= levels.get(operand, 0)
        levels.update((var, belongs) for var in node.results if is_inexact(var.dtype))
    return levels, inherited(nodes, {var: own.traits for var, own in operands if own and own.levels})
