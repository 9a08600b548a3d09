"""Taking over the recording of operations, one at a time: for dumps, the NaN finder and replaced gradient rules.

While interceptors are in place, the thread records in a trie of their own, which never gets an edge for an operation
that one of them wants. So they are asked only on a miss, and the hot path knows nothing of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from undertow.bounded import remember
from undertow.ir import Graph, Kind, Type, Var
from undertow.recording import operations
from undertow.recording.operations import Op
from undertow.recording.recorder import THREAD, record
from undertow.runtime.values import Value

_MAX_GRAPHS = 1024
_graphs: dict[Hashable, tuple[Graph, bool]] = {}


class Operation(NamedTuple):
    """
    Attributes:
        graph: What the op builds. Its inputs are the operands that are values, and its scalars the others.
    """

    op: Op
    operands: Sequence[Any]
    graph: Graph
    gives_tuple: bool

    @property
    def name(self) -> str:
        """That of the costliest primitive, the last of equals."""
        primitives = [node.primitive for node in reversed(self.graph.nodes)]
        if not primitives:
            return "identity"
        return max(primitives, key=lambda p: (p.kind is not Kind.SOURCE, p.name != "convert", p.cost)).name

    def recorded(self, operands: Sequence[Any]) -> Sequence[Value]:
        results = record(self.op, *operands)
        return results if self.gives_tuple else [results]


def _operation(op: Op, operands: Sequence[Any]) -> Operation:
    key: Any = op, *[x.signature if type(x) is Value else type(x) for x in operands]
    if key not in _graphs:
        inputs = {
            n: Var(Type(x.signature.shape, x.signature.dtype)) for n, x in enumerate(operands) if type(x) is Value
        }
        scalars = {n: operations.scalar_var(type(x)) for n, x in enumerate(operands) if n not in inputs}
        built = operations.build(op, [(inputs | scalars)[n] for n in range(len(operands))])
        graph = Graph.of(inputs.values(), scalars.values(), [built] if isinstance(built, Var) else built)
        remember(_graphs, key, (graph, not isinstance(built, Var)), _MAX_GRAPHS)
    return Operation(op, operands, *_graphs[key])


class Interceptor(ABC):
    """
    Attributes:
        key: Two interceptors with one key want the same operations. None is for one that wants them all.
    """

    key: Hashable = None

    def wants(self, operation: Operation) -> bool:
        """The answer may depend only on the key, the op and its operands' signatures."""
        return True

    def see_custom_cotangent(self, cotangent: Value, backward: Callable[..., Any]) -> None:  # noqa: B027
        """A rule of the user's has given a cotangent, which need not come from any operation."""

    def see_read(self, value: Value) -> None:  # noqa: B027
        """The program has taken the elements of a value."""

    @abstractmethod
    def record(self, operation: Operation) -> Sequence[Value]:
        """The results. What this records is seen by the other interceptors alone."""


@contextmanager
def intercepted_by(interceptors: tuple[Interceptor, ...]) -> Iterator[None]:
    """Record with these, innermost last, in place of the thread's own."""
    recorder = THREAD.recorder
    before = recorder.interceptors, recorder.mode, recorder.intercept
    recorder.close()
    try:
        recorder.interceptors, recorder.mode = interceptors, tuple([each.key for each in interceptors])
        recorder.intercept = intercept if interceptors else None
        yield
    finally:
        try:
            recorder.close()
        finally:
            recorder.interceptors, recorder.mode, recorder.intercept = before


def intercepting(interceptor: Interceptor) -> Any:
    """The context in which this thread has one more interceptor."""
    return intercepted_by((*THREAD.recorder.interceptors, interceptor))


def intercept(op: Op, operands: Sequence[Any]) -> Any:
    """What `record` is to return, or None if no interceptor wants the operation."""
    if isinstance(op, tuple) and op[0] in (operations.with_levels, operations.placed):  # the engine's own
        return None
    operation, interceptors = _operation(op, operands), THREAD.recorder.interceptors
    for interceptor in reversed(interceptors):
        if interceptor.wants(operation):
            with intercepted_by(tuple([other for other in interceptors if other is not interceptor])):
                results = interceptor.record(operation)
            return tuple(results) if operation.gives_tuple else results[0]
    return None
