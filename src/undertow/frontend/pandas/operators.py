"""Operators and their named forms, such as `add` and `dot`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import pandas as pd

from undertow.arrays.array import Array, as_array, holds_array, unboxed
from undertow.arrays.dispatch import TABLE
from undertow.frontend import contents
from undertow.frontend.pandas import blocks, border, column
from undertow.frontend.pandas.blocks import TABLES
from undertow.frontend.pandas.column import ARITHMETIC, COMPARISONS, LABELLED, Column, Element

_SYNONYMS = ("div", "divide", "multiply", "subtract", "rdiv", "divmod", "rdivmod")
_FORMS = (*ARITHMETIC, *COMPARISONS, *(f"r{name}" for name in ARITHMETIC), *_SYNONYMS)

NAMED = frozenset({*_FORMS, *(f"__{name}__" for name in _FORMS)})
BINARY = frozenset({divmod, *(getattr(operator, name) for name in (*ARITHMETIC, *COMPARISONS))})
IN_PLACE = {getattr(operator, f"i{name}"): getattr(operator, name) for name in (*ARITHMETIC, "matmul")}


def beside(table: Any, other: Any) -> Any:
    """What pandas is given for an operand that goes with `table`. A matrix takes its labels."""
    other = contents.resolved(other)
    if isinstance(other, list | tuple) and holds_array(other):
        other = as_array(other)
    if isinstance(other, Array) and other.ndim == 2:
        if table.ndim != 2:
            raise ValueError(f"Data must be 1-dimensional, got ndarray of shape {other.shape} instead")
        return border.framed(np.broadcast_to(other, table.shape), table.index, table.columns)
    if isinstance(other, Array) and other.shape == (1,) and table.ndim == 1:
        other = other[0]
    return border.inward(other)


def paired(table: Any, other: Any) -> tuple[Any, Any]:
    """Pandas would combine an ndarray with an `Element` as objects, one by one. A `Column` does so at once."""
    other = beside(table, other)
    if isinstance(table, LABELLED) and (type(other) is Element or _meets_elements(table, other)):
        table = blocks.lifted(table, "biufc")
    return table, other


def _meets_elements(table: Any, other: Any) -> bool:
    """Whether `other` has a differentiated number for each column of a frame, or meets one of pandas' own types."""
    if type(other._values if isinstance(other, pd.Series | pd.Index) else other) is not Column:
        return False
    return table.ndim == 2 or not isinstance(table.dtype, np.dtype)


def binary(function: Any, left: Any, right: Any) -> Any:
    if isinstance(left, LABELLED):
        if isinstance(right, pd.DataFrame) and left.ndim == 1:
            right, left = paired(right, left)
        else:
            left, right = paired(left, right)
    elif isinstance(right, LABELLED):
        right, left = paired(right, left)
    else:
        left, right = border.inward_elements((left, right))
    return function(left, right)


def named(function: Any, /, table: Any, other: Any, *arguments: Any, **keywords: Any) -> Any:
    if isinstance(contents.current(keywords.get("fill_value")), Array):
        table, other = (blocks.lifted(x, "iufc") if isinstance(x, TABLES) else x for x in (table, other))
    return border.converting(function, (*paired(table, other), *arguments), keywords)


def in_place(function: Any, target: Any, value: Any) -> Any:
    if function is operator.imatmul:
        return product(target, value)
    if isinstance(target, np.ndarray | Array) and target.ndim:
        # NumPy stores the result in the array, and pandas then puts its labels on that.
        stored = border.values_of(value)
        if TABLE.callee(function)(target, stored) is not target:
            return binary(IN_PLACE[function], target, value)
        return relabelled(contents.current(target), value) if target.shape == value.shape else target
    if not isinstance(target, TABLES):
        return binary(IN_PLACE[function], target, value)
    result = border.outward(binary(IN_PLACE[function], target, value))
    same_dtype = target.ndim == 1 and border.outward(result.dtype) == border.outward(target.dtype)
    if same_dtype and not blocks.copies_on_write() and result.index.equals(target.index):
        # The store is into the memory of the Series, which a frame may share.
        blocks.open_to_store(target, ())
        target._mgr.setitem_inplace(slice(None), result._values)
    else:
        options = {} if blocks.IS_RECENT else {"verify_is_copy": False}  # as pandas' own operators, which do not warn
        target._update_inplace(result.reindex_like(target), **options)
    return target


def relabelled(values: Any, like: Any) -> Any:
    """`values` in a container with the labels of another."""
    if like.ndim == 2:
        return border.framed(as_array(values), like.index, like.columns)
    if isinstance(like, pd.Index):
        return pd.Index(border.inward(values), name=like.name)
    return pd.Series(border.inward(values), like.index, name=like.name, copy=False)


def product(left: Any, right: Any) -> Any:
    """`left @ right`. Two tables are aligned along the axis that is summed over."""
    if isinstance(left, TABLES) and isinstance(right, TABLES) and not left.axes[-1].equals(right.index):
        if len(left.axes[-1].union(right.index)) > min(len(left.axes[-1]), len(right.index)):
            raise ValueError("matrices are not aligned")
        right = right.reindex(left.axes[-1])
    x, y = as_array(border.values_of(left)), as_array(border.values_of(right))
    # As in `column.elementwise`, no gradient rule is to meet a missing value.
    missing = np.isnan(column.constant(x) @ column.constant(y))
    result: Any = np.where(missing, np.nan, np.where(np.isnan(x), 0, x) @ np.where(np.isnan(y), 0, y))
    rows = left.index if isinstance(left, pd.DataFrame) else None
    columns = right.columns if isinstance(right, pd.DataFrame) else None
    if rows is None and columns is None:
        return unboxed(result)
    if result.ndim == 2:
        return border.framed(result, rows, columns)
    name = left.name if isinstance(left, pd.Series) else None
    return pd.Series(border.inward(result), columns if rows is None else rows, name=name, copy=False)
