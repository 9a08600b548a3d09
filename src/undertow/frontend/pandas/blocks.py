"""Putting `Column`s into pandas' objects, and taking them out when the transform ends.

A Series or a frame keeps its data in *blocks*: an ndarray with a row for each of several columns, or one extension
array. Pandas has no public way to change a column's type while the object, and what shares its memory, stay the same.
So this file works on the blocks.

A block whose buffer has a shadow holds marked NaN, which pandas would skip as missing. `awake` replaces such a block by
`Column`s on the shadow, and every object goes through it before pandas sees it.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from undertow.arrays import shadows
from undertow.arrays.array import Array
from undertow.frontend import adapters, contents
from undertow.frontend.pandas import column
from undertow.frontend.pandas.column import Column, Element, Origin, Stores, bare, is_missing, stacked
from undertow.recording import loans, refusals
from undertow.recording.batches import every_example
from undertow.recording.buffers import SHADOWS, shadowed
from undertow.recording.transcripts import is_unknown

TABLES = (pd.Series, pd.DataFrame)
INDEXER = pd.core.indexing.NDFrameIndexerBase  # of `loc` and its kin

IS_RECENT = int(pd.__version__.partition(".")[0]) >= 3
_PLACEMENT = pd._libs.internals.BlockPlacement
_NUMBERS = (Element, Array, float, int, complex, np.number)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # By id, the Series and frames that hold differentiated values.
        self.tables: dict[int, weakref.ref[Any]] = {}


THREAD = _PerThread()


def copies_on_write() -> bool:
    return IS_RECENT or pd.options.mode.copy_on_write is True


def of(table: Any) -> tuple[Any, ...]:
    manager = vars(table).get("_mgr")  # there is none until `__init__` has run
    return () if manager is None else manager.blocks


def tables_in(thing: Any) -> list[Any]:
    """The Series and frames that one of pandas' objects works on: itself, or those of an indexer or a grouping."""
    if isinstance(thing, TABLES):
        return [thing]
    if isinstance(thing, INDEXER):
        return [thing.obj]
    own = getattr(thing, "__dict__", None)
    if not own or isinstance(thing, type) or adapters.of_type(type(thing)) is None:
        return []
    found = [x for x in (*own.values(), *own.get("_cache", {}).values()) if isinstance(x, TABLES)]
    return found + tables_in(own["_groupby"]) if "_groupby" in own else found


def buffers(thing: Any) -> list[np.ndarray]:
    found = [thing._values] if isinstance(thing, pd.Index) else [b.values for x in tables_in(thing) for b in of(x)]
    return [values for values in found if type(values) is np.ndarray]


def is_shadowed(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in "fc" and shadowed(values) is not values


def _block(table: Any, values: Any, positions: Any, sharers: Any = None) -> Any:
    placement = _PLACEMENT(np.array(positions, np.intp) if table.ndim == 2 else slice(0, len(table)))
    if table.ndim == 2 and type(values) is np.ndarray:
        values = np.atleast_2d(values)
    return pd.core.internals.blocks.new_block(values, placement, ndim=table.ndim, refs=sharers)


def _install(table: Any, blocks: list[Any]) -> None:
    manager = table._mgr
    new = type(manager)(tuple(blocks), manager.axes) if table.ndim == 2 else type(manager)(blocks[0], manager.axes[0])
    object.__setattr__(table, "_mgr", new)
    vars(table).get("_item_cache", {}).clear()


def _rows(block: Any) -> Iterable[tuple[int | None, Any]]:
    """For each column of a block of ndarrays: its row there, and its position in the table."""
    return [(None, None)] if block.ndim == 1 else enumerate(block.mgr_locs.as_array[:, None])


def _replace(table: Any, replacement: Callable[[Any], list[Any] | None]) -> None:
    changes = [(block, replacement(block)) for block in of(table)]
    if any(new for _, new in changes):
        _install(table, [each for block, new in changes for each in new or [block]])


def awake(table: Any) -> bool:
    """Make a Series or a frame safe for pandas to read. Returns whether it holds differentiated values."""
    if SHADOWS:
        _replace(table, lambda block: _on_shadow(table, block))
        if any(is_shadowed(vars(axis).get("_data")) for axis in (table.axes if of(table) else ())):
            raise refusals.would_lose("Using an index whose ndarray has been given differentiated values")
    found = False
    for block in of(table):
        if type(values := block.values) is Column:
            found = True
            if values.is_outdated is not None and values.is_outdated():
                raise refusals.no_rule("Using a DataFrame after a store into its .values")
    if found:
        watch(table)
    return found or id(table) in THREAD.tables


def _on_shadow(table: Any, block: Any) -> list[Any] | None:
    if not is_shadowed(block.values):
        return None
    # Columns that had one record of sharers would take each other for a reason to copy.
    array, sharers = shadowed(block.values), block.refs if block.refs.has_reference() else None
    return [
        _block(table, Column(array if row is None else array[row], Origin(block.values, row, block.refs)), at, sharers)
        for row, at in _rows(block)
    ]


def open_to_store(table: Any, positions: Iterable[int], kinds: str = "iufc") -> None:
    """Make `Column`s of the numeric columns at these positions, which are about to get differentiated values."""
    wanted = set(positions) if table.ndim == 2 else None

    def opened(block: Any) -> list[Any] | None:
        values = block.values
        if type(values) is not np.ndarray or values.dtype.kind not in kinds:
            return None
        if wanted is not None and wanted.isdisjoint(block.mgr_locs.as_array.tolist()):
            return None
        is_copied = copies_on_write() and block.refs.has_reference()
        if values.dtype.kind in "fc" and not is_copied:
            if not values.flags.writeable:
                raise ValueError("assignment destination is read-only")
            if not is_shadowed(values):
                shadow = shadows.of(values)._base  # so that whatever shares the buffer sees the store
                column.THREAD.stores[id(shadow)] = Stores(shadow)
            return _on_shadow(table, block)
        return [
            _block(table, Column._from_sequence(values if row is None else values[row]), at)
            if wanted is None or at[0] in wanted
            else _block(table, values[row], at, block.refs)
            for row, at in _rows(block)
        ]

    _replace(table, opened)
    watch(table)


def lifted(table: Any, kinds: str) -> Any:
    """A table with the same labels, whose columns of these kinds of dtype are `Column`s."""
    if isinstance(table, pd.Index):
        is_wanted = type(table._values) is not Column and table.dtype.kind in kinds
        return pd.Index(Column._from_sequence(table._values), name=table.name) if is_wanted else table
    new = table.copy(deep=False)

    def columns(block: Any) -> list[Any] | None:
        values = block.values
        if type(values) is Column or values.dtype.kind not in kinds:
            return None
        if values.ndim == 1:
            return [_block(new, Column._from_sequence(values), block.mgr_locs.as_array)]
        return [_block(new, Column._from_sequence(values[row]), at) for row, at in _rows(block)]

    _replace(new, columns)
    return new


def recall(table: Any) -> None:
    for values in buffers(table):
        loans.recall(values)


def holds_elements(values: Any) -> bool:
    if type(values) is not np.ndarray or values.dtype != object:
        return False
    return any(issubclass(kind, Element | Array | Column) for kind in set(map(type, values.ravel("K"))))


def _is_nan(item: Any) -> bool:
    scalar = bare(item)
    return isinstance(scalar, Array) and not scalar.ndim and not is_unknown(scalar._value) and bool(np.isnan(scalar))


def _of_objects(objects: np.ndarray) -> Any:
    """A `Column`, if the objects are all numbers. Each NaN becomes a constant, which pandas knows as missing."""
    if not holds_elements(objects):
        return objects
    items = objects.tolist()
    if all(is_missing(x) or (isinstance(x, _NUMBERS) and not np.ndim(bare(x)) and type(x) is not bool) for x in items):
        array = stacked(items)
        if not is_unknown(array._value) and (missing := Column(array).isna()).any():
            array = stacked([np.nan if is_nan else item for item, is_nan in zip(items, missing)])
        return Column._from_sequence(array)
    for position, item in enumerate(items):
        if _is_nan(item):
            objects[position] = np.nan
    return objects


def tidy(table: Any) -> None:
    """Pandas keeps `Element`s in columns of objects. Make `Column`s of those, and watch a table that has either."""

    def tidied(block: Any) -> list[Any] | None:
        if type(block.values) is Column:
            watch(table)
        elif holds_elements(block.values):
            watch(table)
            parts = [(_of_objects(block.values if row is None else block.values[row]), at) for row, at in _rows(block)]
            if any(type(part) is Column for part, _ in parts):
                return [_block(table, part, at, None if type(part) is Column else block.refs) for part, at in parts]
        return None

    _replace(table, tidied)


def watch(table: Any) -> None:
    if id(table) not in THREAD.tables and refusals.THREAD.refusals is not None:
        THREAD.tables[id(table)] = weakref.ref(table, partial(THREAD.tables.pop, id(table)))
        if _settle_all not in adapters.THREAD.endings:
            adapters.THREAD.endings.append(_settle_all)


def each_object(function: Callable[[Any], Any], objects: np.ndarray) -> np.ndarray:
    result = np.empty(objects.shape, object)
    for place in np.ndindex(objects.shape):
        result[place] = function(objects[place])
    return result


def as_plain(table: Any) -> Any:
    """A table with NumPy's own values, for a use that has no gradient."""
    new = table.copy(deep=False)

    def plain(block: Any) -> list[Any] | None:
        if type(block.values) is Column:
            return [_block(new, block.values.plain(), block.mgr_locs.as_array)]
        if holds_elements(block.values):
            return [_block(new, each_object(lambda x: contents.plain(bare(x)), block.values), block.mgr_locs.as_array)]
        return None

    _replace(new, plain)
    return new


def _last(array: Array) -> np.ndarray:
    """Of the examples of a `vmap` it is the last that stays, as after a loop."""
    found = every_example(array._value)
    return np.array(found.reshape(-1, *array.shape)[-1]) if found.size else np.full(array.shape, np.nan, array.dtype)


def _settled_object(item: Any) -> Any:
    item = bare(item)
    return contents.in_numpy(item, _last(item)) if isinstance(item, Array) else item


def _settle(table: Any) -> None:
    blocks: list[Any] = []
    returning: dict[int, list[Any]] = {}
    for block in of(table):
        values, at = block.values, block.mgr_locs.as_array
        if type(values) is not Column:
            blocks.append(_block(table, each_object(_settled_object, values), at) if holds_elements(values) else block)
        elif values.origin is None:
            blocks.append(_block(table, _last(values.array), at))
        else:
            returning.setdefault(id(values.origin.values), []).append(block)
    for group in returning.values():
        group.sort(key=lambda block: block.values.origin.row or 0)
        values, _, sharers = group[0].values.origin
        rows = [block.values.origin.row for block in group]
        if table.ndim == 2 and rows == list(range(len(values))):
            blocks.append(_block(table, values, [block.mgr_locs.as_array[0] for block in group], sharers))
        else:
            for block, row in zip(group, rows):
                own = values if row is None else values[row]
                blocks.append(_block(table, own, block.mgr_locs.as_array, sharers or block.refs))
    if blocks:
        _install(table, blocks)


def _settle_all() -> None:
    """Give each table that the program has kept the ordinary columns that it would have without a transform."""
    tables = [reference() for reference in list(THREAD.tables.values())]
    THREAD.tables.clear()
    column.THREAD.stores.clear()
    for table in tables:
        if table is not None:
            _settle(table)
