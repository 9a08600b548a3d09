"""Storing in a Series or a frame. A plain column becomes a `Column` first, if it is to get differentiated values."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from undertow.arrays.array import Array
from undertow.frontend import contents, escapes
from undertow.frontend.pandas import blocks, border
from undertow.frontend.pandas.blocks import TABLES
from undertow.frontend.pandas.column import Column, Element

_BY_POSITION = ("iloc", "iat")


def _is_followed(value: Any) -> bool:
    """`value` has been through `inward`."""
    return True in map(border.is_differentiated, contents.leaves(value))


def _positions(indexer: Any, key: Any) -> list[int]:
    """Of the columns that a store through `loc` or its kin goes to. A column that is new has none."""
    frame = indexer.obj
    every = list(range(frame.shape[1]))
    if type(key) is not tuple or len(key) != 2:
        return every
    if indexer.name in _BY_POSITION:
        return np.atleast_1d(np.array(every)[key[1]]).tolist()
    if isinstance(frame.index, pd.MultiIndex) and all(map(pd.api.types.is_scalar, key)) and key in frame.index:
        return every
    wanted = key[1]
    if type(wanted) is list and not any(isinstance(label, bool | np.bool) for label in wanted):
        wanted = [label for label in wanted if label in frame.columns]
    try:
        return np.atleast_1d(pd.Series(every, frame.columns).loc[wanted]).tolist()
    except KeyError:
        return []


def _add_column(indexer: Any, key: Any) -> None:
    """Pandas would make a new column of the value's type, and an `Element` has none that it knows."""
    frame = indexer.obj
    if indexer.name not in _BY_POSITION and type(key) is tuple and len(key) == 2 and len(frame.index):
        if isinstance(frame.index, pd.MultiIndex) and all(map(pd.api.types.is_scalar, key)) and key in frame.index:
            return
        for label in key[1] if type(key[1]) is list else [key[1]]:
            if pd.api.types.is_scalar(label) and not isinstance(label, bool) and label not in frame.columns:
                frame[label] = np.nan


def _by_columns(indexer: Any, key: Any, matrix: Array) -> None:
    """Pandas would align a frame, where it takes a matrix by position."""
    rows = key[0] if type(key) is tuple else key
    positions = _positions(indexer, key)
    if matrix.shape[1] != len(positions):
        raise ValueError("Must have equal len keys and value when setting with an ndarray")
    for position, values in zip(positions, matrix.T):
        indexer[rows, position if indexer.name in _BY_POSITION else indexer.obj.columns[position]] = Column(values)


def set_item(owner: Any, key: Any, value: Any) -> None:
    key, given = border.plain(key), border.inward(value)
    table = owner if isinstance(owner, TABLES) else getattr(owner, "obj", None)
    if table is None or not _is_followed(given):
        owner[key] = given
        return
    matrix = contents.current(value)
    is_matrix = isinstance(matrix, Array) and matrix.ndim == 2
    if table.ndim == 1:
        blocks.open_to_store(table, ())
    elif owner is not table:
        _add_column(owner, key)
        positions = _positions(owner, key)
        is_row = pd.api.types.is_scalar(key[0] if type(key) is tuple else key)
        if is_row and type(value) in (list, tuple) and len(value) == len(positions):  # each keeps its own type
            given = border.inward_elements(value)
            positions = [position for position, item in zip(positions, given) if _is_followed(item)]
        blocks.open_to_store(table, positions)
        if is_matrix:
            return _by_columns(owner, key, matrix)
    elif type(key) is slice or pd.core.common.is_bool_indexer(key) or isinstance(key, pd.DataFrame):
        blocks.open_to_store(table, range(table.shape[1]))
        if is_matrix and not isinstance(key, pd.DataFrame):
            return _by_columns(table.iloc if type(key) is slice else table.loc, key, matrix)
        if is_matrix:
            given = border.framed(matrix, table.index, table.columns)
    elif is_matrix:
        given = border.framed(matrix, table.index if len(table.index) else None)
    elif type(given) is Element and pd.api.types.is_scalar(key):
        given = Column(np.broadcast_to(given.scalar, len(table)).copy())  # type: ignore[arg-type]
    owner[key] = given
    blocks.tidy(table)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    is_free = isinstance(owner, TABLES) and not hasattr(type(owner), name) and name not in vars(owner)
    if is_free and blocks.of(owner) and name in owner.axes[-1]:
        return set_item(owner, name, value)
    setattr(owner, name, border.inward(value) if name in ("index", "columns") else value)
    escapes.note(owner, name, value)
