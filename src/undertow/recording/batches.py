"""The level of a `vmap`. The function runs on values of one example's shape, and each run is rewritten for all.

A batched value never has an array. Its `data` is a `Batch` that holds its *twin*: the value for all examples, along a
new first axis, as the transforms outside see it. The twin may be batched itself, by an outer `vmap`. A value and its
twin have the same origin and level bits, so levels inside the `vmap` tape the example's run and levels outside tape
the rewritten one, with no further bookkeeping.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np

from undertow.autodiff.batching import batch
from undertow.bounded import remember
from undertow.errors import BatchingError
from undertow.holding import Held
from undertow.ir import Var
from undertow.primitives import views
from undertow.primitives.elementwise import identity, where
from undertow.primitives.reductions import summed_to
from undertow.recording.borrowing import adopt
from undertow.recording.order_rules import order_rule
from undertow.recording.recorder import NEVER, THREAD, Batch, live_levels, read, record1, record2
from undertow.recording.steps import Ending
from undertow.recording.trie import ending_of
from undertow.runtime import orders
from undertow.runtime.queue import LOCK
from undertow.runtime.values import Signature, Value, signature_of

Pullback: TypeAlias = Callable[[list[Value | None]], Sequence[Value | None]]

T = TypeVar("T")

_MAX_VARIANTS = 64


def _relabelled(value: Value, shape: tuple[int, ...], ranks: tuple[int, ...], data: Batch | None) -> Value:
    old, order = value.signature, ranks and orders.from_strides(shape, ranks)
    return Value(signature_of(shape, old.dtype, old.levels, old.device, order, old.traits), value.run, value.slot, data)


def _stacked_ranks(example: Signature) -> tuple[int, ...]:
    """In memory, the examples lie one after another."""
    return example.order and (len(example.shape) + 1, *example.order)


@order_rule(lambda shape, count, x: _stacked_ranks(x))
def _repeated(count: int, x: Var) -> Var:
    return views.broadcast(x, shape=(count, *x.shape))


def _total(x: Var) -> Var:
    return summed_to(x, x.shape[1:])


def _tied(mark: Var, x: Var) -> Var:
    return where(mark, x, x)


class Batching:
    """A transform under which runs on the values from `split` are rewritten for `count` examples.

    It is made active again for a Python pullback that was made inside it.

    Attributes:
        failure: What has gone wrong for some examples, and so must not be caught for all.
        seeded: By id, the random generators that the function has seeded itself. None unless the level is a `vmap`'s.
    """

    bit = 0
    start = NEVER
    follows_autograd = has_branched = False

    def __init__(self, count: int) -> None:
        self.count = count
        self.failure: Exception | None = None
        self.seeded: dict[int, Any] | None = None

    def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function with this level active."""
        return THREAD.recorder.within(self, function, *arguments)

    def split(self, twin: Value) -> Value:
        """The value of one example. Call this before `run`."""
        if live_levels(twin):
            # The function may also close over `twin`, and the tracked inputs of a run need origins of their own.
            twin = record1(identity, twin)
        return self._example(twin)

    def _example(self, twin: Value) -> Value:
        return _relabelled(twin, twin.signature.shape[1:], twin.signature.order[1:], Batch(self, twin))

    def joined(self, value: Value) -> Value:
        """The value for all examples. Call this after `run`."""
        return value.data.twin if self.maps(value) else record1((_repeated, self.count), value)

    def maps(self, value: Value) -> bool:
        """Whether a value of a closed block differs between this level's examples."""
        return self in _chain(value)[0]

    def tied(self, value: Value) -> Value:
        """`value`, batched whether or not it differs between examples."""
        return value if self.maps(value) else record2(_tied, self._example(adopt(np.ones(self.count, bool))), value)

    def rewritten(
        self, ending: Ending, inputs: list[Value], results: list[Value]
    ) -> tuple[Ending, list[Value], list[Value]]:
        """The run for all examples, in place of one that has just closed."""
        batched = tuple([type(value.data) is Batch and value.data.level is self for value in inputs])
        if True not in batched:
            return ending, inputs, results
        key = batched, self.count
        if key not in ending.derived:
            graph, outputs = batch(ending.block.concrete(), batched, self.count)
            with Held(LOCK):
                whole = ending_of(graph, ending.inputs, ending.block.devices)
            remember(ending.derived, key, (whole, outputs), _MAX_VARIANTS)
        ending, outputs = ending.derived[key]
        twins = results[:]
        for slot, value in enumerate(results):
            if outputs[slot]:
                example = value.signature
                twins[slot] = _relabelled(value, (self.count, *example.shape), _stacked_ranks(example), None)
                value.data = Batch(self, twins[slot])
        return ending, [value.data.twin if flag else value for value, flag in zip(inputs, batched)], twins

    def lifted(self, pullback: Pullback, operands: Sequence[Value]) -> Pullback:
        """A pullback from batched results, as the levels outside need it."""
        batched = list(map(self.maps, operands))

        def of_twins(cotangents: list[Value | None]) -> list[Value | None]:
            examples = [cotangent and self.split(cotangent) for cotangent in cotangents]
            parts = [part and self.joined(part) for part in self.run(pullback, examples)]
            return [part if flag or not part else record1(_total, part) for part, flag in zip(parts, batched)]

        return of_twins


def _chain(value: Value) -> tuple[list[Batching], Value]:
    """The levels that batch a value, outermost first, and the twin that has an axis for each."""
    levels: list[Batching] = []
    while type(value.data) is Batch:
        levels.insert(0, value.data.level)
        value = value.data.twin
    return levels, value


def is_batched(value: Value) -> bool:
    """Whether `value` differs between the examples of a `vmap`, so that it cannot be read."""
    if value.data is None and THREAD.recorder.batching:
        THREAD.recorder.close()
    return type(value.data) is Batch


def outermost_twin(value: Value) -> Value:
    """The value with a leading axis for each `vmap` that `value` differs under."""
    return _chain(value)[1] if is_batched(value) else value


def note_failure(values: Sequence[Value], error: Exception) -> None:
    """An error is being raised for what `values` hold, perhaps in one example alone."""
    for level in [level for value in values for level in _chain(value)[0]]:
        level.failure = level.failure or error


@contextmanager
def failing_for(values: Sequence[Value]) -> Iterator[None]:
    """A context in which any error is one for what `values` hold."""
    try:
        yield
    except Exception as error:
        note_failure(values, error)
        raise


def every_example(value: Value) -> np.ndarray:
    """As `read`, but a batched value gives the data of all its examples."""
    return read(outermost_twin(value))


def for_all_examples(function: Callable[[np.ndarray], np.ndarray], value: Value) -> Value:
    """Call a function at once on the data of all the examples, whose axes come first. The result has no gradient."""
    with failing_for([value]):
        result = adopt(np.array(function(every_example(value)), order="C"))
    for level in _chain(value)[0]:
        result = level._example(result)
    return result


def for_each_example(function: Callable[..., Sequence[Any]], values: Sequence[Value]) -> list[Value]:
    """Call a function from ndarrays to a list of ndarrays at once, on each example. The results have no gradient."""
    arrays = list(map(every_example, values))
    chains = [_chain(value)[0] for value in values]
    levels = [
        level for level in THREAD.recorder.levels if type(level) is Batching and any(level in chain for chain in chains)
    ]
    for value, chain in zip(values, chains):
        if not set(chain).issubset(levels):
            raise Batch(next(level for level in chain if level not in levels), value).refusal()

    def example(array: np.ndarray, chain: list[Batching], position: tuple[int, ...]) -> np.ndarray:
        index: Any = (*(position[levels.index(level)] for level in chain), ...)
        view = array[index]
        view.flags.writeable = False
        return view

    counts = tuple(level.count for level in levels)
    with failing_for(values):
        found = [function(*(example(*pair, at) for pair in zip(arrays, chains))) for at in np.ndindex(counts)]
        # With no examples, zeros stand in for one, to learn the shapes.
        sample = found or [function(*(np.zeros(value.signature.shape, value.signature.dtype) for value in values))]
        shapes = dict.fromkeys(tuple(map(np.shape, parts)) for parts in sample)
        if len(shapes) > 1:
            raise BatchingError(
                f"vmap: the shape of a result depends on the example: {' and '.join(map(str, list(shapes)[:2]))}. "
                "Keep shapes fixed with np.where, or call the function in a Python loop."
            )
    results = [
        adopt(np.stack(parts)[: len(found)].reshape(counts + np.shape(parts[0])).copy("K")) for parts in zip(*sample)
    ]
    for level in levels:
        results = list(map(level._example, results))
    return results
