"""`r_`, `c_`, `mgrid` and `ogrid`: the objects that make arrays when they are indexed."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import as_array, holds_array
from undertow.numpy import ranges
from undertow.numpy.fallback import eagerly


def _items(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _holds_array(key: Any) -> bool:
    return holds_array([(x.start, x.stop, x.step) if isinstance(x, slice) else x for x in _items(key)])


def _range(item: slice) -> Any:
    """The values of a slice. An imaginary step is a number of points."""
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if np.iscomplexobj(step):
        return ranges.linspace(start, item.stop, int(abs(step)))
    return ranges.arange(start, item.stop, step)


class Concatenator:
    """As `numpy.r_` and `numpy.c_`, with an `Array` as the result."""

    def __init__(self, original: Any, axis: int, rank: int, placement: int) -> None:
        self._original = original
        self._settings = axis, rank, placement

    def __getitem__(self, key: Any) -> Any:
        if not _holds_array(key):
            return eagerly(self._original.__getitem__, (key,), {})[0]
        items, settings = _items(key), self._settings
        if isinstance(items[0], str):
            directive, items = items[0], items[1:]
            if directive in ("r", "c"):
                raise TypeError(f"r_: the directive {directive!r} makes an np.matrix of an Array. Use np.atleast_2d.")
            given = tuple(map(int, directive.split(",")))
            settings = given + settings[len(given) :]  # type: ignore[assignment]
        axis, rank, placement = settings
        parts = [_range(x) if isinstance(x, slice) else x if np.isscalar(x) else as_array(x) for x in items]
        raised = [_raised(as_array(part), rank, placement) for part in parts]
        return np.concatenate(raised, axis, dtype=np.result_type(*parts), casting="unsafe")


def _raised(x: Any, rank: int, placement: int) -> Any:
    """`x` with at least `rank` axes, its own beginning at `placement`."""
    extra = max(rank - x.ndim, 0)
    before = placement if placement >= 0 else placement + extra + 1
    before = min(max(before, 0), extra)
    return x.reshape((1,) * before + x.shape + (1,) * (extra - before))


class Grid:
    """As `numpy.mgrid` and `numpy.ogrid`, with `Array`s as the result."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        if not _holds_array(key):
            return eagerly(self._original.__getitem__, (key,), {})[0]
        if not isinstance(key, tuple):
            return _range(key)
        axes, sparse = list(map(_range, key)), self._original.sparse
        grids = ranges.meshgrid(*(x.astype(np.result_type(*axes)) for x in axes), sparse=sparse, indexing="ij")
        return grids if sparse else np.stack(grids)


r_, c_ = Concatenator(np.r_, 0, 1, -1), Concatenator(np.c_, -1, 2, 0)
mgrid, ogrid = Grid(np.mgrid), Grid(np.ogrid)
