"""NumPy's functions and SciPy's ufuncs, given a Series or a frame."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
import pandas as pd

from undertow.arrays.array import Array
from undertow.arrays.dispatch import TABLE
from undertow.frontend import contents
from undertow.frontend.pandas import blocks, border, column, operators
from undertow.frontend.pandas.blocks import TABLES
from undertow.frontend.pandas.border import Arguments, Keywords
from undertow.frontend.pandas.column import LABELLED
from undertow.frontend.twins import twin
from undertow.recording import refusals

# Pandas treats these ufuncs as its operators, which matters when a frame meets a Series.
_OPERATORS: dict[Any, Any] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv},
    **{np.floor_divide: operator.floordiv, np.remainder: operator.mod, np.power: operator.pow, np.divmod: divmod},
    **{np.equal: operator.eq, np.not_equal: operator.ne, np.less: operator.lt, np.less_equal: operator.le},
    **{np.greater: operator.gt, np.greater_equal: operator.ge},
}
_REDUCTIONS = {np.add: "sum", np.multiply: "prod", np.maximum: "max", np.minimum: "min"}
# NumPy does not convert the first argument of these. It uses its methods and operators, so pandas' rules hold.
_DELEGATING = frozenset(
    {np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max, np.amin, np.amax, np.cumsum, np.cumprod, np.clip}
    | {np.round, np.around, np.any, np.all, np.argmin, np.argmax, np.argsort, np.take, np.repeat, np.transpose}
    | {np.squeeze, np.flip, np.shape, np.ndim, np.size}
)
CONVERSIONS = frozenset({np.array, np.asarray, np.asanyarray})


def _aligned(operands: Arguments) -> tuple[Any, list[Any]]:
    """The operand whose labels the result takes, and all of them with those labels."""
    tables = [x for x in operands if isinstance(x, TABLES)]
    if not tables:
        return next(x for x in operands if isinstance(x, LABELLED)), list(operands)
    if len({x.ndim for x in tables}) > 1:
        raise NotImplementedError("Cannot apply a ufunc to mixed DataFrame and Series inputs.")
    axes = tables[0].axes
    for table in tables[1:]:
        axes = [axis if axis.equals(other) else axis.union(other) for axis, other in zip(axes, table.axes)]
    labels = dict(zip(("index", "columns"), axes))
    like = tables[0].reindex(**labels) if len(tables) > 1 else tables[0]
    if like.ndim == 1 and any(x.name != like.name for x in tables):
        like = like.rename(None)
    return like, [x.reindex(**labels) if isinstance(x, TABLES) and len(tables) > 1 else x for x in operands]


def _ufunc(ufunc: np.ufunc, operands: Arguments, keywords: Keywords) -> Any:
    if ufunc is np.matmul and not keywords:
        return operators.product(*operands)
    if ufunc in _OPERATORS and not keywords:
        return operators.binary(_OPERATORS[ufunc], *operands)
    like, aligned = _aligned(operands)
    values = [contents.current(border.values_of(x)) for x in aligned]
    if len(operands) > ufunc.nin or "out" in keywords or "where" in keywords or ufunc.signature:
        result = TABLE.callee(ufunc)(*values, **contents.mapped(border.values_of, keywords))
    else:
        result = column.elementwise(ufunc, *values, **keywords)
    if type(result) is tuple:
        return tuple(operators.relabelled(part, like) for part in result)
    return operators.relabelled(contents.current(result), like) if result.shape == like.shape else result


def _ufunc_method(method: Any, arguments: Arguments, keywords: Keywords) -> Any:
    ufunc, name, first = method.__self__, method.__name__, arguments[0]
    if name == "reduce" and ufunc in _REDUCTIONS and isinstance(first, TABLES) and len(arguments) == 1:
        return getattr(first, _REDUCTIONS[ufunc])(skipna=False, **keywords)
    if name in ("at", "outer") or not isinstance(first, LABELLED):
        raise refusals.no_rule(f"{ufunc.__name__}.{name} of a Series or a DataFrame")
    result = _on_values(method, arguments, keywords)
    return operators.relabelled(result, first) if result.shape == first.shape else result


def _on_values(function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    return TABLE.callee(function)(
        *contents.mapped(border.values_of, arguments), **contents.mapped(border.values_of, keywords)
    )


def call(function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    if any(isinstance(x, TABLES) for x in contents.leaves(keywords.get("out"))):
        raise refusals.no_rule("Passing a Series or a DataFrame as out=")
    if type(function) is np.ufunc and any(isinstance(x, LABELLED) for x in arguments):
        return _ufunc(function, arguments, keywords)
    if type(getattr(function, "__self__", None)) is np.ufunc:
        return _ufunc_method(function, arguments, keywords)
    first = arguments[0] if arguments else keywords.get("a")
    if isinstance(first, TABLES):
        if function in _DELEGATING:
            return twin(function._implementation)(*arguments, **keywords)
        if function in CONVERSIONS:
            return TABLE.callee(function)(values(first, function is np.array), *arguments[1:], **keywords)
    return _on_values(function, arguments, keywords)


def values(table: Any, is_copied: bool = False) -> Any:
    """`table.values`."""
    if table.ndim == 2 and not all(dtype.kind in "iufc" for dtype in table.dtypes):
        return border.outward(table.to_numpy(object))
    found = border.array(table) if table.ndim == 2 else getattr(table._values, "memory", None)
    if not isinstance(found, Array):
        return border.outward(table.to_numpy())
    if isinstance(table, pd.DataFrame) and not is_copied and not blocks.copies_on_write():
        _watch_for_stores(table, found)
    return found


def _watch_for_stores(frame: Any, matrix: Array) -> None:
    """A store into `frame.values` changes the frame if pandas holds it in one block, which here it never does."""
    columns = [block.values for block in blocks.of(frame) if type(block.values) is column.Column]
    base, before = matrix._base, matrix._base._value
    if len({each.name for each in frame.dtypes}) == 1:
        for each in columns:
            if each.memory._base is not base:
                each.is_outdated = lambda: base._value is not before
