"""Machine code for the library calls that turn up inside loops, where calling NumPy costs more than the work.

Large matrices, and matrices whose order changes, stay with LAPACK.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from undertow.backends.cpu import matrices
from undertow.backends.cpu.assembler import FLOATS, Function, Operand, Val, Variable, kind_of
from undertow.backends.cpu.stopping import Meter
from undertow.ir import Dim, Node, Var
from undertow.ir.sizes import product

_MAX_ORDER = 16
_MAX_ELEMENTS = 1024  # of one right-hand side
_WORK_AN_ELIMINATION = 8  # of one element by one row


def _cumsum(length: Val, x: Val, out: Val, kind: str, reverse: bool) -> None:
    f = length.function
    total = Variable(f.constant(kind, -0.0))
    with f.loop(0, length) as step:
        position = length - 1 - step if reverse else step
        total.set(total.get() + x.at(position, kind).load(kind))
        out.at(position, kind).store(total.get())


def _bisected(length: Val, ordered: Val, keys: list[Val], is_before: Callable[[Val, Val], Val]) -> list[Val]:
    """How many elements lie before each key. The searches go in step, with no branch, so that their loads overlap."""
    f = length.function
    lows, span = [Variable(f.constant("i64", 0)) for _ in keys], Variable(length + 1)
    with f.forever() as leave_if:
        half = span.get() >> 1
        leave_if(half.eq(0))
        probes = ordered.at(half - 1, keys[0].kind)
        for low, key in zip(lows, keys):
            element = probes.at(low.get(), key.kind).load(key.kind)
            low.set(low.get() + half * is_before(element, key).cast("zext", "i64"))
        span.set(span.get() - half)
    return [low.get() for low in lows]


def _searchsorted(length: Val, count: Val, ordered: Val, keys: Val, out: Val, kind: str, side: str) -> None:
    f, together = length.function, 4
    # NaN sorts last: after all numbers from the left, and after everything from the right.
    for_nan = length
    if kind in FLOATS and side == "left":
        (for_nan,) = _bisected(length, ordered, [f.constant(kind, math.inf)], operator.le)
    with f.loop(0, count, together) as first:
        positions = [f.intrinsic("smin", first + offset, count - 1) for offset in range(together)]
        wanted = [keys.at(position, kind).load(kind) for position in positions]
        found = _bisected(length, ordered, wanted, operator.lt if side == "left" else operator.le)
        for position, key, place in zip(positions, wanted, found):
            out.at(position).store(f.select(key.ne(key), for_nan, place))


def _core_and_batch(node: Node) -> tuple[list[tuple[Any, ...]], list[Dim]]:
    """The shape of one matrix of each operand and result, and how many each has."""
    batch_axes = max(x.ndim for x in node.operands) - 2
    cores = [x.shape[-2:] for x in node.operands] + [x.shape[batch_axes:] or (1, 1) for x in node.results]
    return cores, [product(x.shape[:-2]) for x in node.operands] + [product(x.shape[:batch_axes]) for x in node.results]


def has_routine(node: Node) -> bool:
    name, variables = node.primitive.name, node.operands + node.results
    if any(0 in var.shape for var in variables) or len({x.dtype for x in node.operands}) != 1:
        return False
    if name in ("cumsum", "searchsorted"):
        return node.operands[0].dtype.char in "fdlq"
    if name not in matrices.ROUTINES or node.operands[0].dtype.char not in "fd":
        return False
    cores, counts = _core_and_batch(node)
    if not all(isinstance(dim, int) for core in cores for dim in core) or not set(counts) <= {1, counts[-1]}:
        return False
    return cores[0][0] <= _MAX_ORDER and max(map(math.prod, cores)) <= _MAX_ELEMENTS


@contextmanager
def _subroutine(caller: Function, *arguments: Val) -> Iterator[list[Val]]:
    f = Function(caller.module, "void", [x.kind for x in arguments])
    yield f.parameters
    caller.call(caller.module.internal(f), "void", *arguments)


def call_routine(
    f: Function, node: Node, addresses: Sequence[Val], dim: Callable[[Dim], Operand], meter: Meter | None
) -> None:
    """Emit a node for which `has_routine` holds. `addresses` are those of its operands and results."""
    name, first = node.primitive.name, node.operands[0]
    kind = kind_of(first.dtype)

    def elements(x: Var) -> Val:
        return f.matched(dim(product(x.shape)))[0]

    if name == "searchsorted":
        with _subroutine(f, *map(elements, node.operands), *addresses) as (length, count, ordered, keys, out):
            _searchsorted(length, count, ordered, keys, out, kind, **node.params)
    elif name == "cumsum":
        (row,) = f.matched(dim(first.shape[-1]))
        with (
            f.loop(0, elements(first), row) as start,
            _subroutine(f, row, *(x.at(start, kind) for x in addresses)) as given,
        ):
            _cumsum(given[0], given[1], given[2], kind, **node.params)
    else:
        cores, counts = _core_and_batch(node)
        with f.loop(0, dim(counts[-1])) as index:
            if meter:
                meter.spend(_WORK_AN_ELIMINATION * cores[0][0] * max(map(math.prod, cores)))
            strides = [math.prod(core) * (count != 1) for core, count in zip(cores, counts)]
            with _subroutine(f, *(at.at(index * stride, kind) for at, stride in zip(addresses, strides))) as places:
                matrices.ROUTINES[name](
                    *(matrices.Matrix(at, kind, *core) for at, core in zip(places, cores)), **node.params
                )
