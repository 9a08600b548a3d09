"""Long lists of like tuples, arrays or objects, which a loop only reads.

Each field that it reads is gathered into an array before the run. Then an item is no more than its position.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from undertow.arrays.array import as_array
from undertow.frontend import contents
from undertow.frontend.loops import indexing
from undertow.frontend.loops.context import MAX_UNROLLED, Context
from undertow.frontend.loops.guards import is_sequence, names_of, placed
from undertow.frontend.loops.values import Items, NotTaken, Outside, Record, Series, Tensor, Value
from undertow.ir import Var

_UNLIKE = "a long list whose items differ"


def itself(thing: Any) -> Any:
    return thing


def _likeness(things: list[Any]) -> tuple[type, int | None] | None:
    """Their one type, with their one length if they are sequences. None unless they have those."""
    if len(kinds := set(map(type, things))) != 1:
        return None
    if not is_sequence(kind := kinds.pop()):
        return kind, None
    return (kind, lengths.pop()) if len(lengths := set(map(len, things))) == 1 else None


def _stacked(things: list[Any]) -> Any:
    """Of arrays, or of lists of floats."""
    if is_sequence(type(things[0])):
        if {type(x) for row in things for x in row} != {float}:
            raise TypeError
        return np.array(things)
    arrays = [found.array for x in things if (found := placed(x))]
    if len(arrays) != len(things) or len({(x.shape, x.dtype) for x in arrays}) != 1:
        raise TypeError
    return as_array(arrays) if contents.has_arrays(arrays) else np.array(arrays)


def are_distinct(things: list[Any]) -> bool:
    return len(set(map(id, things))) == len(things)


def kind_of(t: Context, record: Record) -> type:
    return type(t.inputs.things[record.column][0])


def _entry(t: Context, column: int, position: Var) -> Value:
    inputs = t.inputs
    if (numbers := inputs.numbers(Outside(column))) is not None:
        return indexing.row(t, numbers, position)
    first = next(iter(inputs.things[column]), None)
    kind, length = (None, None) if placed(first) else inputs.fact(column, _likeness) or (None, None)
    if kind is None or (length is not None and length > MAX_UNROLLED):
        stack = inputs.at(column, _stacked, _stacked) if first is not None else None
        if not isinstance(stack, Tensor):
            raise NotTaken(_UNLIKE)
        stack.memory.root.is_gathered = True
        # The stack has lost the order that each array had in memory.
        own = replace(stack, is_writable=False, is_in_c_order=False, listed=None if kind is None else False)
        return indexing.row(t, own, position)
    if length is not None:
        items = tuple(_entry(t, inputs.column(column, n, itemgetter(n)), position) for n in range(length))
        return Items(items, kind)
    if names_of(first) is None:
        raise NotTaken(f"a long list of {kind.__name__}s")
    return Record(column, position)


def series(t: Context, sequence: Outside) -> Series:
    column = t.inputs.column(sequence.place, None, itself)
    count: Any = t.inputs.at(sequence.place, len, len)
    return Series(count.var, partial(_entry, t, column), is_reusable=True)


def field(t: Context, record: Record, name: Any, is_attribute: bool) -> Value:
    getter = attrgetter(name) if is_attribute else itemgetter(name)
    return _entry(t, t.inputs.column(record.column, (name, is_attribute), getter), record.position)
