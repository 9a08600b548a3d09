"""Iterating over a Series or a frame, while the loop's body may store differentiated values in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from undertow.frontend import contents
from undertow.frontend.pandas import blocks, border, functions
from undertow.recording.buffers import SHADOWS


def guarded(start: Callable[[], Iterator[Any]], table: Any) -> Iterator[Any]:
    """Pandas' iterators read a buffer as they go. Once that has a shadow, a new one takes over at the same place."""
    iterator, buffers = start(), blocks.buffers(table)
    for position in range(len(table)):
        if SHADOWS and any(map(blocks.is_shadowed, buffers)):
            blocks.awake(table)
            iterator, buffers = islice(start(), position, None), blocks.buffers(table)
        yield next(iterator)


def rows(frame: Any, function: Any) -> Iterator[tuple[Any, Any]]:
    """`frame.iterrows()`, whose rows are those of `frame.values`."""
    is_numeric = all(dtype.kind in "iufc" for dtype in frame.dtypes)
    is_differentiated = blocks.awake(frame)
    if not is_numeric or not (is_differentiated or len(blocks.of(frame)) == 1):
        return border.serving(function, frame.iterrows) if is_differentiated else frame.iterrows()
    return _rows_of(functions.values(frame) if is_differentiated else frame.values, frame)


def _rows_of(matrix: Any, frame: Any) -> Iterator[tuple[Any, Any]]:
    own = frame.iterrows()
    for position, label in enumerate(frame.index):
        if isinstance(found := contents.current(matrix), np.ndarray):
            yield next(own)
        else:
            row = pd.Series(border.inward(found[position]), frame.columns, name=label)
            blocks.watch(row)
            yield label, row
