"""Single operations: one op as a block of its own, for any lengths.

The trie's keys hold concrete shapes and whole paths, which pays only if those recur. Where they do not, each operation
runs by a *recipe*. Its key has the kinds of the operands, and the op with every integer above 1 taken out. Those
integers, and then the operands' lengths above 1, are the symbols s0, s1, ... of the recipe's formulas. One recipe, and
one piece of machine code, thus serves every call site and every shape.

A recipe is found by running the op on `Length`s.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from undertow.bounded import remember
from undertow.counters import COUNTERS
from undertow.ir import Dim, Graph, Kind, Node, Size, Type, Var
from undertow.ir.generalise import generalise, size_name
from undertow.ir.rewrite import resized, rewrite
from undertow.ir.sizes import product, symbol, symbols_of
from undertow.primitives.indexing import accumulator_dtype
from undertow.recording import operations, order_rules
from undertow.recording.lengths import Length, Tests, example_of, formula_of
from undertow.recording.operations import Application, Op, Operand
from undertow.recording.steps import Ending, Recipe
from undertow.runtime.programs import Block, devices_of, program_of
from undertow.runtime.values import Signature

LENGTH = object()  # what stands for an integer in a key
# By key, the recipes to try. One with no ending says that the operation is for the trie after all.
RECIPES: dict[tuple[Any, ...], tuple[Recipe, ...]] = {}

_MAX_KEYS, _MAX_ALTERNATIVES = 4096, 48
_MAX_ELEMENTS = 1 << 20  # that a single operation goes through. One with more is worth a miss, and has to be stoppable.
_PRODUCTS_AN_ELEMENT = 16


def _operands(parts: Sequence[Any], length: Callable[[int], Any]) -> tuple[list[Operand], list[Operand]]:
    """Those of the op, and the inputs among them."""
    operands: list[Operand] = []
    inputs: list[Operand] = []
    for part in parts:
        if isinstance(part, Signature):
            inputs.append((Var(Type(tuple(length(n) if n > 1 else n for n in part.shape), part.dtype)), part))
            operands.append(inputs[-1])
        else:
            operands.append((operations.scalar_var(part), None) if isinstance(part, type) else inputs[~part])
    return operands, inputs


def _mapped(thing: Any, function: Callable[[Any], Any]) -> Any:
    return tuple(_mapped(item, function) for item in thing) if type(thing) is tuple else function(thing)


def _lengths_in(graph: Graph) -> Iterator[Any]:
    yield from (length for var in graph.variables() for length in var.shape)
    yield from (length for node in graph.nodes for length in node.params.get("shape", ()))


def _at_example(graph: Graph) -> Graph:
    """A length in any parameter but `shape` is thereby fixed."""

    def fixed(thing: Any) -> Any:
        return int(thing) if isinstance(thing, Length) else thing

    def copy(node: Node, operands: list[Var]) -> Sequence[Var]:
        params = {name: _mapped(x, example_of if name == "shape" else fixed) for name, x in node.params.items()}
        return Node(
            node.primitive, tuple(operands), params, [resized(x.type, example_of) for x in node.results]
        ).results

    return rewrite(graph, copy, example_of)


def _elements(node: Node) -> Any:
    """Roughly what a run of it, or of its gradient, goes through, in products."""
    kind, made = node.primitive.kind, sum(product(var.shape) for var in node.results)
    if kind is Kind.GATHER:  # the gradient's precision goes by the lengths, and asking for it adds the tests
        accumulator_dtype(node.operands[0].type, node.result.type, len(node.operands) - 1)
    if kind is Kind.SCATTER:
        if "axes" not in node.params:
            accumulator_dtype(node.result.type, node.operands[1].type, len(node.operands) - 2)
        made = product(node.operands[1].shape)
    if kind is Kind.CONTRACTION:
        return made * node.operands[0].shape[-1]
    read = sum(product(var.shape) for var in node.operands) if kind in (Kind.REDUCTION, Kind.LIBRARY) else 0
    return (made + read) * _PRODUCTS_AN_ELEMENT


class _Trial:
    """One run of an op. With `is_general`, its lengths are free but for what it asks of them."""

    def __init__(self, op: Op, parts: Sequence[Any], is_general: bool) -> None:
        self.tests: Tests = {}
        self._lengths: list[Length] = []
        make = self._length if is_general else lambda example: int(self._length(example))
        op = _mapped(op, lambda x: make(x) if type(x) is int and x > 1 else x)
        self._in_op = self._lengths[:]
        operands, inputs = _operands(parts, make)
        results = operations.results_of(operations.build(op, [var for var, _ in operands]))
        scalars = [var for var, signature in operands if signature is None]
        self._graph = Graph.of([var for var, _ in inputs], scalars, results)
        self._inputs: list[Any] = [signature for _, signature in inputs]

    def _length(self, example: int) -> Length:
        self._lengths.append(Length(symbol(size_name(len(self._lengths))), example, self.tests))
        return self._lengths[-1]

    def recipe(self, concrete: Application) -> Recipe:
        signatures = [signature for _, signature in concrete.results]
        devices = devices_of(*((x.device for x in side) for side in (self._inputs, signatures)))
        costly = [
            node for node in self._graph.nodes if node.primitive.cost or set(node.results) & {*self._graph.outputs}
        ]
        if devices is not None or sum(map(_elements, costly)) > _MAX_ELEMENTS * _PRODUCTS_AN_ELEMENT:
            return Recipe(None, self._needed_tests(), [], [], False, None)

        general, examples = generalise(_at_example(self._graph))
        found: dict[Dim, Any] = {}
        for dim, length in zip(_lengths_in(general), _lengths_in(self._graph), strict=True):
            # Each comparison is made for the test that it adds.
            if not (length == found.setdefault(dim, length) and length > 1 if isinstance(dim, Size) else length == dim):
                raise TypeError("The op's lengths do not follow its type rules.")
        sizes = [formula_of(found[symbol(size_name(n))]) for n in range(len(examples))]
        shapes = [tuple(map(formula_of, var.shape)) for var in self._graph.outputs]
        used = {name for size in sizes for name in symbols_of(size)}
        for length in self._in_op:
            if symbols_of(length.formula)[0] not in used:
                int(length)  # it may decide something besides the graph, such as a memory order
        ending = Ending(Block(program_of(general, len(examples)), examples, is_general=True), self._inputs)
        results = [(signature.kind, shape) for signature, shape in zip(signatures, shapes, strict=True)]
        return Recipe(ending, self._needed_tests(), results, sizes, concrete.gives_tuple, concrete.immediate)

    def _needed_tests(self) -> list[tuple[Dim, str]]:
        """Without those that hold for any lengths above 1."""
        formulas = [length.formula for length in self._lengths]
        given = {(x - n, relation) for x in formulas for n in (0, 1) for relation in "!>"}
        given |= {(x + 1, ">") for x in formulas}
        return [test for test in self.tests if test not in given]


def learn(key: tuple[Any, ...], call: tuple[Any, ...]) -> Recipe | None:
    """Add a recipe that holds for one call, which is described as by a key of the trie. Call this under the lock."""
    known = RECIPES.get(key, ())
    if len(known) >= _MAX_ALTERNATIVES:
        return None
    COUNTERS.misses += 1
    op, *parts = call
    concrete = operations.apply(op, _operands(parts, int)[0])
    has_order = any(x.order for x in (*parts, *(x for _, x in concrete.results)) if isinstance(x, Signature))
    is_general = not (has_order and operations.parts_of(op)[0] in order_rules.BY_LENGTHS)
    try:
        recipe = _Trial(op, parts, is_general).recipe(concrete)
    except (TypeError, AttributeError, AssertionError, OverflowError):  # it needs real integers, or too many formulas
        recipe = Recipe(None, [], [], [], False, None)
    recipe.elements = concrete.elements
    remember(RECIPES, key, (*known, recipe), _MAX_KEYS)
    return recipe
