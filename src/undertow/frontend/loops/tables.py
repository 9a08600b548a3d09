"""Reading pandas' columns of plain numbers, as a loop over measured data does. Each is an input like any array."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from undertow.frontend.classes import MISSING, member
from undertow.frontend.loops import arrays, indexing, scalars
from undertow.frontend.loops.context import Context
from undertow.frontend.loops.values import Items, Known, Method, NotTaken, Outside, Scalar, Series, Tensor, Value
from undertow.primitives import elementwise as e
from undertow.regions.statements import BOOL, FLOAT, INT

_BY_POSITION, _BY_LABEL = ("iloc", "iat"), ("loc", "at")


def _is_a(name: str, t: Context, value: Value) -> bool:
    return isinstance(value, Outside) and t.type_of(value) is getattr(sys.modules.get("pandas"), name, MISSING)


is_series, _is_frame = partial(_is_a, "Series"), partial(_is_a, "DataFrame")


def is_table(t: Context, value: Value) -> bool:
    """Also one of a table's indexers, such as `iloc`."""
    owner = value.owner if isinstance(value, Method) else value
    return is_series(t, owner) or _is_frame(t, owner)


def _plain_numbers(series: Any) -> Any:
    return series.to_numpy() if any(series.dtype is x for x in (FLOAT, INT, BOOL)) else None


def _is_labelled_by_position(series: Any) -> bool:
    index = series.index
    return type(index) is sys.modules["pandas"].RangeIndex and (index.start, index.step) == (0, 1)


def numbers(t: Context, series: Any) -> Tensor:
    found = t.inputs.at(series.place, _plain_numbers, _plain_numbers) if is_series(t, series) else None
    if not isinstance(found, Tensor):
        raise NotTaken("a table that is not one column of plain numbers")
    return replace(found, is_writable=False)


def _column(t: Context, frame: Any, name: Value) -> Value:
    if not isinstance(name, Known) or type(name.thing) is not str:
        raise NotTaken("a column of a table that is not chosen by its name")
    return t.bound(t.inputs.at(frame.place, (_column, name.thing), itemgetter(name.thing)))


def attribute(t: Context, table: Any, name: str) -> Value:
    if name in (*_BY_POSITION, *_BY_LABEL, "to_numpy"):
        return Method(table, name)
    if name == "values":
        return numbers(t, table)
    kind = type(t.inputs.things[table.place])
    if is_series(t, table) or t.inputs.has_stored(table, name) or member(kind, name) is not MISSING:
        raise NotTaken(f"the attribute {name} of a table")
    return _column(t, table, Known(name))


def item(t: Context, owner: Value, index: Value) -> Value:
    table, indexer = (owner.owner, owner.function) if isinstance(owner, Method) else (owner, None)
    if _is_frame(t, table) and indexer is None:
        return _column(t, table, index)
    if _is_frame(t, table) and indexer in _BY_LABEL and isinstance(index, Items) and index.kind is tuple:
        if len(index.items) != 2:
            raise NotTaken("this index of a table")
        table, index = _column(t, table, index.items[1]), index.items[0]
    column: Tensor = numbers(t, table)
    if not isinstance(index, Scalar) or index.dtype == BOOL or indexer == "to_numpy":
        raise NotTaken("an index of a table that is not one integer")
    if indexer not in _BY_POSITION:
        if not t.inputs.fact(table.place, _is_labelled_by_position):  # type: ignore[union-attr]
            raise NotTaken("a table whose labels are not its positions")
        t.build.check(t.build.apply(e.greater_equal, scalars.index_in(t, index).var, 0), "a table has no such label")
    return indexing.item(t, column, index)


def series(t: Context, table: Value) -> Series:
    """Going through a column gives Python's numbers, though its items are NumPy's."""
    column = numbers(t, table)
    return Series(column.shape[0], lambda n: t.element(arrays.element(t, column, [n]), is_numpy=False))
