"""The trie of every sequence of operations recorded so far. This file is what happens on a miss.

An *op* is a function from graph variables to one or several, or a tuple `(function, *parameters)` whose parameters go
first in the call. Parameters are compared with `==`, so they hold structure (axes, shapes, dtypes) and never data. The
function runs once for each edge, and may check shapes and raise. Only its results can be saved for a backward run;
what it makes on the way is computed again.

An edge's key is `(op, *operands)`, with each operand as one of:

    n >= 0       result n of this block
    ~n           input n of this block
    a Signature  a new input
    a class      a new scalar input
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np

from undertow import settings
from undertow.autodiff.inheriting import inherited
from undertow.backends.holder import HOST
from undertow.dtypes import is_inexact
from undertow.ir import Graph, Type, Var, located
from undertow.primitives.elementwise import identity
from undertow.primitives.traits import KINKED, ROOT, STEEP
from undertow.runtime import launches, merging
from undertow.runtime.programs import Block, block_of, devices_of
from undertow.runtime.queue import HEAVY_BYTES
from undertow.tracing import callsites, order_rules
from undertow.tracing.orders import Order
from undertow.tracing.values import Signature, signature_of

Op: TypeAlias = Hashable
Key: TypeAlias = tuple[Any, ...]
Typed: TypeAlias = tuple[Var, Signature]

# The trie starts afresh at this weight: one for each step, and for each node of a block that hangs from it.
MAX_WEIGHT = 250_000
MAX_BLOCK = 256
MAX_AXES, MAX_BYTES = 64, (1 << 63) - 1  # as in NumPy
# A loop body shorter than this is unrolled until it is not: each block costs about as much as a dozen operations.
MIN_LOOP = 12


_NO_CUTS: dict[Key, Step] = {}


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


def _parts(op: Op) -> tuple[Any, ...]:
    return op if isinstance(op, tuple) else (op,)


def build(op: Op, operands: Sequence[Var]) -> Any:
    function, *parameters = _parts(op)
    return function(*parameters, *operands)


def scalar_var(kind: type) -> Var:
    return (Weak if kind in (int, float, complex) else Var)(Type((), np.dtype(kind)))


class Step:
    """A node of the trie: the operations on the path from its root.

    Attributes:
        cuts: The keys at which the block ends instead of going on, each with the root of the next block.
        largest: The bytes of the largest value on the path, views aside, if that is heavy. Otherwise 0.
        slot: The number of the step's first result within the block.
        signature: That of its result, or None if the op gives a tuple.
    """

    __slots__ = (
        "cuts",
        "edges",
        "ending",
        "input_count",
        "inputs",
        "largest",
        "parent",
        "place",
        "results",
        "scalar_count",
        "scalars",
        "signature",
        "slot",
    )

    def __init__(self, parent: Step | None = None, place: int = 0) -> None:
        self.parent = parent
        self.place = place
        self.edges: dict[Key, Step] = {}
        self.cuts: dict[Key, Step] = _NO_CUTS
        self.ending: Ending | None = None
        self.inputs: list[Typed] = []
        self.scalars: list[Var] = []
        self.results: list[Typed] = []
        self.signature: Any = None
        self.slot: int = parent.slot + len(parent.results) if parent else 0
        self.largest: int = parent.largest if parent else 0
        self.input_count: int = parent.input_count if parent else 0
        self.scalar_count: int = parent.scalar_count if parent else 0

    def path(self) -> list[Step]:
        """The steps from the root, which is left out, to this one."""
        steps, step = [], self
        while step.parent is not None:
            steps.append(step)
            step = step.parent
        return steps[::-1]


class Ending:
    """The block that ends at a step.

    Attributes:
        inputs: The signature of each, for its levels and traits.
        rules: For the bit of each level, how the block is taped.
        derived: What `vmap` and `checkpoint` have made of the block.
    """

    __slots__ = ("block", "derived", "inputs", "rules")

    def __init__(self, block: Block, inputs: list[Signature]) -> None:
        self.block = block
        self.inputs = inputs
        self.rules: dict[int, Any] = {}
        self.derived: dict[Hashable, Any] = {}
        weigh(len(block.program.graph.nodes))


def end(step: Step) -> Ending:
    path = step.path()
    inputs = [typed for step in path for typed in step.inputs]
    scalars = [var for step in path for var in step.scalars]
    results = [typed for step in path for typed in step.results]
    graph = Graph.of([var for var, _ in inputs], scalars, [var for var, _ in results])
    block = block_of(graph, devices_of(*((signature.device for _, signature in side) for side in (inputs, results))))
    step.ending = Ending(block, [signature for _, signature in inputs])
    return step.ending


# Each block starts from the root for the user's call site, so that one program does not inherit another's cuts.
# The key holds the id of a code object: should that be reused, the worst that follows is a poor cut.
_ROOTS: dict[Hashable, Step] = {}
_weight = 0


def root(mode: Hashable) -> Step:
    frame = callsites.user_frame()
    site = id(frame.f_code), frame.f_lasti, settings.current.device, mode
    return _ROOTS.get(site) or _ROOTS.setdefault(site, Step())


def forget() -> None:
    """Begin a new trie. Programs and their machine code stay."""
    global _weight
    _weight = 0
    while _ROOTS:
        _ROOTS.popitem()[1].edges = {}  # a loop that is under way still reaches its root through a cut
    launches.LAUNCHES.clear()
    merging.forget()


def weigh(added: int) -> None:
    """Count something that the trie keeps alive. Call this under the lock."""
    global _weight
    _weight += added
    if _weight > MAX_WEIGHT:
        forget()


def extend(step: Step, key: Key, mode: Hashable) -> Step | None:
    """Add the edge for `key` and return its end, or add a cut and return None."""
    path, place = step.path(), callsites.place()
    if len(path) >= MAX_BLOCK or any(earlier.place == place for earlier in path[: 1 - MIN_LOOP]):
        step.cuts = {**step.cuts, key: root(mode)}
        return None

    new = Step(step, place)
    op, *parts = key
    operands = _operands(parts, path, new)
    function, *parameters = _parts(op)
    with located(callsites.user_line()):
        built = build(op, [var for var, _ in operands])
        made = [built] if isinstance(built, Var) else built
        results = [identity(var) if isinstance(var, Weak) else var for var in made]

    levels, traits = _dependence(operands, results)
    added, removed = parameters if function is with_levels else (0, 0)
    for var in results:
        if (nbytes := _checked_bytes(var)) >= HEAVY_BYTES and var.node and var.node.primitive.cost:
            new.largest = max(new.largest, nbytes)
    for var, device, order in zip(results, _devices(function, parameters, operands), _orders(op, operands, built)):
        belongs = levels.get(var, 0) & ~removed | added if is_inexact(var.dtype) else 0
        own = traits.get(var, 0) if belongs else 0
        if function is with_levels:  # what a transform starts or ends with has one cotangent
            own = own & ~(ROOT | KINKED) | (STEEP if own & ROOT else 0)
        new.results.append((var, signature_of(var.shape, var.dtype, belongs, device, order, own)))
    new.signature = new.results[0][1] if isinstance(built, Var) else None

    weigh(1)
    step.edges[key] = new
    return new


def _checked_bytes(var: Var) -> int:
    lengths: Any = var.shape
    if var.ndim > MAX_AXES:
        raise ValueError(f"An array has at most {MAX_AXES} axes, and this result would have {var.ndim}. Merge some.")
    if math.prod(filter(None, lengths)) * var.dtype.itemsize > MAX_BYTES:
        raise ValueError(f"array is too big: {var.type} would take more than 2**63 bytes. Check the operands' shapes.")
    return math.prod(lengths) * var.dtype.itemsize


def _operands(parts: list[Any], path: list[Step], new: Step) -> list[tuple[Var, Signature | None]]:
    """The variable and signature, None for a scalar, of each operand. Those that enter here are added to `new`."""
    results = [typed for step in path for typed in step.results]
    inputs = [typed for step in path for typed in step.inputs]
    operands: list[tuple[Var, Signature | None]] = []
    for part in parts:
        if isinstance(part, type):
            var = scalar_var(part)
            new.scalars.append(var)
            operands.append((var, None))
            continue
        if isinstance(part, Signature):
            new.inputs.append((Var(Type(part.shape, part.dtype)), part))
            inputs.append(new.inputs[-1])
            part = ~(len(inputs) - 1)
        operands.append(results[part] if part >= 0 else inputs[~part])
    new.input_count += len(new.inputs)
    new.scalar_count += len(new.scalars)
    return operands


def _devices(function: Any, parameters: list[Any], operands: list[tuple[Var, Signature | None]]) -> Iterable[str]:
    """The device of each result."""
    if function is placed:
        return parameters[0]
    given = [signature.device for _, signature in operands if signature] or [settings.current.device]
    return given if function is with_levels else repeat(next((device for device in given if device != HOST), HOST))


def _orders(op: Op, operands: list[tuple[Var, Signature | None]], built: Any) -> list[Order]:
    """The memory order of each result."""
    function, *parameters = _parts(op)
    if function is placed:
        return _orders(parameters[1], operands, built)
    typed = [(var, signature or signature_of((), var.dtype)) for var, signature in operands]
    if function is with_levels:
        return [signature.order for _, signature in typed]
    return order_rules.of_results(function, parameters, typed, built)


def _dependence(
    operands: list[tuple[Var, Signature | None]], results: list[Var]
) -> tuple[dict[Var, int], dict[Var, int]]:
    """The levels and the traits of the variables that an op has made."""
    levels = {var: signature.levels for var, signature in operands if signature}
    if not any(levels.values()):
        return levels, {}
    nodes = Graph.of(levels, (), results).nodes
    for node in nodes:
        belongs = 0
        for operand in node.operands if node.primitive.gradient else ():
            belongs |= levels.get(operand, 0)
        levels.update((var, belongs) for var in node.results if is_inexact(var.dtype))
    return levels, inherited(nodes, {var: own.traits for var, own in operands if own and own.levels})
