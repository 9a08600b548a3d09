"""Values on their way from the program to pandas, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, wraps
from types import GeneratorType
from typing import Any

import numpy as np
import pandas as pd

from undertow.arrays.array import Array, as_array, unboxed
from undertow.arrays.dispatch import TABLE
from undertow.frontend import contents
from undertow.frontend.kinds import SCALARS
from undertow.frontend.pandas import blocks, column
from undertow.frontend.pandas.blocks import TABLES
from undertow.frontend.pandas.column import Column, ColumnDtype, Element, Origin, bare
from undertow.recording import refusals
from undertow.recording.buffers import SHADOWS
from undertow.recording.transcripts import is_unknown

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_LAZY = (GeneratorType, zip, map)
_END = object()


def is_differentiated(leaf: Any) -> bool:
    """Whether pandas cannot be given an argument as it is. This wakes the tables that the argument refers to."""
    if isinstance(leaf, TABLES):
        return blocks.awake(leaf)
    if isinstance(leaf, Array | Column | Element):
        return True
    if isinstance(leaf, np.ndarray):
        return contents.current(leaf) is not leaf or blocks.holds_elements(leaf)
    if isinstance(leaf, pd.Index):
        data = vars(leaf).get("_data")
        if SHADOWS and blocks.is_shadowed(data):
            raise refusals.would_lose("Using an index whose ndarray has been given differentiated values")
        return type(data) is Column
    return True in [blocks.awake(table) for table in blocks.tables_in(leaf)]


def framed(matrix: Any, index: Any = None, columns: Any = None) -> Any:
    """A frame whose columns are views of an `Array`."""
    if matrix.dtype.kind not in "fc" or not matrix.shape[1]:
        return pd.DataFrame(contents.plain(matrix), index, columns)
    index = pd.RangeIndex(len(matrix)) if index is None else index
    frame = pd.DataFrame(dict(enumerate(map(Column, matrix.T))), index=index, copy=False)
    frame.columns = pd.RangeIndex(matrix.shape[1]) if columns is None else columns
    return frame


def _is_scalar(thing: Any) -> bool:
    if isinstance(thing, Array):
        return not thing.ndim
    return thing is None or (isinstance(thing, int | float | complex | np.number) and type(thing) is not bool)


def inward(thing: Any) -> Any:
    """What pandas is given for one of the program's values."""
    kind = type(thing)
    if kind in SCALARS:
        return thing
    if kind is list and all(map(_is_scalar, thing)) and contents.is_traced(thing):
        return column.stored(column.stacked(thing))
    if kind is list or kind is tuple:
        return kind(map(inward, thing))
    if kind is dict:
        return {key: inward(item) for key, item in thing.items()}
    return contents.mapped(_leaf_inward, thing)


def inward_elements(thing: Any) -> Any:
    """As `inward`, but a list stays a list."""
    return contents.mapped(_leaf_inward, thing)


def _leaf_inward(leaf: Any) -> Any:
    found = contents.current(leaf)
    if not isinstance(found, Array):
        is_differentiated(leaf)
        return blocks.each_object(_leaf_inward, leaf) if blocks.holds_elements(leaf) else leaf
    if found.dtype.kind not in "fc" or not contents.is_traced(found):
        return contents.plain(found)
    if found.ndim > 2:
        raise ValueError(f"Pandas takes arrays of 1 or 2 dimensions, got one of shape {found.shape}.")
    if found.ndim == 2:
        return framed(found)
    return Column(found, None if found is leaf else Origin(leaf)) if found.ndim else Element(unboxed(found))


def outward(thing: Any) -> Any:
    """What the program is given for one of pandas' values."""
    if isinstance(thing, dict) and type(thing) is not dict:
        thing.update({key: outward(item) for key, item in thing.items()})
    return contents.mapped(_leaf_outward, thing)


def _leaf_outward(leaf: Any) -> Any:
    if isinstance(leaf, TABLES):
        blocks.tidy(leaf)
    elif type(leaf) is ColumnDtype:
        return leaf.numpy_dtype
    elif type(leaf) in _LAZY:
        return _stepped(column.THREAD.function, leaf)
    elif blocks.holds_elements(leaf):
        return blocks.each_object(bare, leaf)
    return bare(leaf)


def _stepped(function: Any, iterator: Iterator[Any]) -> Iterator[Any]:
    step = partial(next, iterator, _END)
    while (item := serving(function, step)) is not _END:
        yield item


def serving(function: Any, work: Callable[[], Any]) -> Any:
    """Do some work of pandas' for a call of `function`, which a refusal will name."""
    outer = column.THREAD.function
    try:
        column.THREAD.function = function
        return outward(work())
    finally:
        column.THREAD.function = outer


def converting(function: Any, arguments: Arguments, keywords: Keywords) -> Any:
    """Let pandas make a call with the program's values."""
    return function(*inward_elements(arguments), **inward_elements(keywords))


def _plain_leaf(leaf: Any) -> Any:
    if isinstance(leaf, TABLES):
        return blocks.as_plain(leaf)
    if isinstance(leaf, pd.Index) and type(leaf._values) is Column:
        return pd.Index(leaf._values.plain(), name=leaf.name)
    return contents.plain(bare(leaf))


def plain(thing: Any) -> Any:
    """`thing` with NumPy's own values, for a use that has no gradient."""
    return contents.mapped(_plain_leaf, thing)


def stopped(container: Any) -> Any:
    if not is_differentiated(container):
        return container
    if not isinstance(container, column.LABELLED):
        raise refusals.no_rule(f"ut.stop_gradient of a {type(container).__name__}")
    if isinstance(container, TABLES):
        new = container.copy()
        columns = [block.values for block in blocks.of(new) if type(block.values) is Column]
        if any(is_unknown(each.array._value) for each in columns):  # under `vmap` or `jit` there are no plain values
            if any(blocks.holds_elements(block.values) for block in blocks.of(new)):
                raise refusals.no_rule("ut.stop_gradient of a column of objects")
            for each in columns:
                each.memory = column.constant(each.array)
            blocks.watch(new)
            return new
    return plain_copy(container)


def plain_copy(leaf: Any) -> Any:
    """As `plain`, but sharing no memory with the argument, which may also be an indexer, a grouping or a window."""
    if isinstance(leaf, blocks.INDEXER):
        return getattr(plain_copy(leaf.obj), leaf.name)
    if isinstance(leaf, TABLES) or not blocks.tables_in(leaf):
        found = _plain_leaf(leaf)
        return found.copy() if isinstance(found, (*TABLES, np.ndarray)) else found
    new = object.__new__(type(leaf))
    vars(new).update({key: plain_copy(x) if blocks.tables_in(x) else x for key, x in vars(leaf).items()})
    vars(new).pop("_cache", None)
    return new


def callback(function: Any, buffers: list[np.ndarray], raised: list[Exception]) -> Callable[..., Any]:
    """A function of the program's, for pandas to call while it is reading `buffers`. Its errors go in `raised`."""
    rewritten = TABLE.callee(function)

    @wraps(function, updated=())
    def called(*arguments: Any, **keywords: Any) -> Any:
        outer = column.THREAD.function
        if not SCALARS.issuperset(map(type, arguments)) or keywords:
            arguments, keywords = outward((arguments, keywords))
        try:
            column.THREAD.function = None
            result = rewritten(*arguments, **keywords)
        except Exception as error:
            raised.append(error)
            raise
        finally:
            column.THREAD.function = outer
        if SHADOWS and any(map(blocks.is_shadowed, buffers)):
            raise refusals.no_rule("Storing differentiated values in a table from a function that is applied to it")
        return result if type(result) in SCALARS else inward_elements(result)

    return called


def _matrix(frame: Any) -> Any:
    """None unless the columns are all numeric."""
    columns = [frame._get_column_array(position) for position in range(frame.shape[1])]
    origins = [getattr(each, "origin", None) for each in columns]
    if all(origins) and columns:
        whole = origins[0].values  # type: ignore[union-attr]
        if len(whole) == len(columns) and all(x and x.values is whole and x.row == n for n, x in enumerate(origins)):
            return contents.current(whole.T)
    if not columns or not all(each.dtype.kind in "biufc" for each in columns):
        return None
    parts = [each.array if type(each) is Column else column.operand(each) for each in columns]
    return np.stack([as_array(part) for part in parts]).T


def array(container: Any) -> Any:
    if not is_differentiated(container):
        return container
    if isinstance(container, pd.DataFrame):
        found = _matrix(container)
    else:
        found = bare(container._values if isinstance(container, pd.Series | pd.Index) else container)
    if isinstance(found, Array):
        return found
    if not isinstance(container, TABLES):
        return container
    objects = blocks.each_object(bare, serving(array, lambda: container.to_numpy(object)))
    if not blocks.holds_elements(objects) or not all(map(_is_scalar, objects.flat)):
        return container
    return column.stacked(objects.ravel().tolist()).reshape(objects.shape)


def values_of(thing: Any) -> Any:
    """The `Array` or the ndarray that a Series, a frame or an index holds. Anything else is returned as it is."""
    found = array(thing) if isinstance(thing, (*column.LABELLED, Column)) else thing
    return np.asarray(found) if isinstance(found, column.LABELLED) else found
