"""Run a graph with NumPy, one node at a time. Every pass and back end is tested against this."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from undertow import observing
from undertow.compiler.ordering import readers_first
from undertow.ir import Graph, Kind, Node, Var
from undertow.primitives import views


class _Instruction(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[int, ...]
    results: tuple[int, ...]
    last_uses: tuple[int, ...]
    overwrites: bool


def _references(arrays: list[Any], position: int) -> int:
    return sys.getrefcount(arrays[position])


_ONLY_THE_LIST = _references([object()], 0)


def is_unshared(arrays: list[Any], position: int) -> bool:
    """Whether nothing but this list can see the memory of one of its ndarrays. A view refers to its base."""
    if _references(arrays, position) > _ONLY_THE_LIST:
        return False
    array = arrays[position]
    return type(array) is np.ndarray and array.flags.owndata and array.flags.writeable


def _owned(array: Any) -> Any:
    """`array` as a holder needs it. A view is copied: it would pin its base, which may be the user's."""
    if type(array) is np.ndarray and array.flags.owndata and array.flags.c_contiguous:
        return array
    return np.array(array, order="C")


def _function(node: Node, overwritten: set[Var]) -> Callable[..., Any]:
    function = partial(node.primitive.reference, **node.params) if node.params else node.primitive.reference
    if node.primitive is views.slice and node.operands[0] in overwritten:
        # A view would keep the whole array from being written in place.
        return lambda *operands: function(*operands).copy()
    return function


class Interpreter:
    """A graph with concrete sizes, prepared for running."""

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
                node.primitive.kind is Kind.SCATTER,
            )
            for node in graph.nodes
        ]

    def __call__(self, arrays: list[Any], scalars: Sequence[Any]) -> list[Any]:
        """The outputs. `arrays` is used up, and those that nothing else refers to may be overwritten."""
        arrays += [convert(number) for convert, number in zip(self._scalar_types, scalars)]
        arrays += [None] * (self._registers - len(arrays))
        with np.errstate(all="ignore"):
            for function, operands, results, last_uses, overwrites in self._instructions:
                arguments = [arrays[register] for register in operands]
                for register in last_uses:
                    arrays[register] = None
                if overwrites and not is_unshared(arguments, 0):
                    arguments[0] = np.array(arguments[0], order="C")
                if len(results) == 1:
                    arrays[results[0]] = function(*arguments)
                else:
                    for register, result in zip(results, function(*arguments)):
                        arrays[register] = result
        outputs = [_owned(arrays[register]) for register in self._outputs]
        arrays.clear()
        return outputs
