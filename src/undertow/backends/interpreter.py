"""Run a graph with NumPy, one node at a time. Every pass and back end is tested against this."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from undertow import observing
from undertow.compiler.ordering import readers_first
from undertow.ir import Graph, Kind, Node, Var
from undertow.ir.generalise import named_sizes
from undertow.ir.sizes import Shape, evaluate_shape, symbols_of
from undertow.primitives import indexing, views

_JOURNALLED_BYTES = 16 << 10  # a smaller array is copied in less time than it takes to note a write to it


class _Instruction(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[int, ...]
    results: tuple[int, ...]
    last_uses: tuple[int, ...]
    scatter: Node | None
    shape: Shape | None  # the parameter of that name, if it has symbols


def _references(arrays: list[Any], position: int) -> int:
    return sys.getrefcount(arrays[position])


_ONLY_THE_LIST = _references([object()], 0)


def is_unshared(arrays: list[Any], position: int, known: int = 0) -> bool:
    """Whether nothing but this list and `known` others can see one of its ndarrays. A view refers to its base."""
    if _references(arrays, position) > _ONLY_THE_LIST + known:
        return False
    array = arrays[position]
    return type(array) is np.ndarray and array.flags.owndata and array.flags.writeable


class Journal:
    """What a run has overwritten of its inputs, so that it can begin again after a failure."""

    __slots__ = ("_entries", "_inputs")

    def __init__(self, inputs: list[Any]) -> None:
        """`inputs` is the run's own list of values."""
        self._inputs = inputs
        self._entries: list[tuple[int, Callable[..., Any], list[Any]]] = []

    def allows(self, scatter: Node, arguments: list[Any]) -> bool:
        """Whether a scatter may write in place, to an input that only the run can see. If so, the old part is kept."""
        if arguments[0].nbytes < _JOURNALLED_BYTES or not is_unshared(arguments, 0, known=1):
            return False
        target, part, *where = arguments
        position = next((n for n in range(len(self._inputs)) if self._inputs[n].data is target), None)
        if position is None or _references(self._inputs, position) > _ONLY_THE_LIST:
            return False
        if "steps" in scatter.params:
            old = views.slice.reference(target, *where, shape=part.shape, **scatter.params).copy()
            write = partial(views.update.reference, **scatter.params)
        else:
            old, write = np.array(indexing.gather.reference(target, *where)), partial(indexing.scatter.reference)
        self._entries.append((position, write, [old, *where]))
        return True

    def undo(self) -> None:
        """This can be done again after an interrupt."""
        for position, write, arguments in reversed(self._entries):
            write(self._inputs[position].data, *arguments)


def _owned(array: Any) -> Any:
    """`array` as a value needs it. A view is copied: it would pin its base, which may be the user's."""
    if type(array) is np.ndarray and array.flags.owndata and array.flags.c_contiguous:
        return array
    return np.array(array, order="C")


def _function(node: Node, overwritten: set[Var]) -> Callable[..., Any]:
    function = partial(node.primitive.reference, **node.params) if node.params else node.primitive.reference
    if node.primitive is views.slice and node.operands[0] in overwritten:
        # A view would keep the whole array from being written in place.
        return lambda *operands, **params: function(*operands, **params).copy()
    return function


class Interpreter:
    """A graph, prepared for running."""

    def __init__(self, graph: Graph) -> None:
        graph = readers_first(graph)
        variables = graph.variables()
        register = {var: index for index, var in enumerate(variables)}
        users, outputs = graph.users(), set(graph.outputs)
        overwritten = {node.operands[0] for node in graph.nodes if node.primitive.kind is Kind.SCATTER}
        self._registers = len(variables)
        self._scalar_types = [var.dtype.type for var in graph.scalars]
        self._outputs = [register[var] for var in graph.outputs]
        self._instructions = [
            _Instruction(
                observing.watched(node, _function(node, overwritten)),
                tuple(register[var] for var in node.operands),
                tuple(register[var] for var in node.results),
                tuple({register[var] for var in node.operands if users[var][-1] is node and var not in outputs}),
                node if node.primitive.kind is Kind.SCATTER else None,
                node.params["shape"] if any(map(symbols_of, node.params.get("shape", ()))) else None,
            )
            for node in graph.nodes
        ]

    def __call__(
        self, arrays: list[Any], scalars: Sequence[Any], journal: Journal | None = None, sizes: Sequence[int] = ()
    ) -> list[Any]:
        """The outputs. `arrays` is used up. Those that nothing else refers to, or that `journal` allows, may change."""
        arrays += [convert(number) for convert, number in zip(self._scalar_types, scalars)]
        arrays += [None] * (self._registers - len(arrays))
        with np.errstate(all="ignore"):
            for function, operands, results, last_uses, scatter, shape in self._instructions:
                if shape:
                    function = partial(function, shape=evaluate_shape(shape, named_sizes(sizes)))
                arguments = [arrays[register] for register in operands]
                for register in last_uses:
                    arrays[register] = None
                if scatter and not (is_unshared(arguments, 0) or (journal and journal.allows(scatter, arguments))):
                    arguments[0] = np.array(arguments[0], order="C")
                if len(results) == 1:
                    arrays[results[0]] = function(*arguments)
                else:
                    for register, result in zip(results, function(*arguments)):
                        arrays[register] = result
        outputs = [_owned(arrays[register]) for register in self._outputs]
        arrays.clear()
        return outputs
