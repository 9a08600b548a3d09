"""Indexing entries, and storing into them, by SciPy's own rules.

SciPy does the indexing on a *table*: a matrix of the same class whose elements are not the values but their numbers,
counted from 1. The values lie in one vector, to which a store appends. So the cost of an access grows with the size of
the matrix only as SciPy's own does.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import scipy.sparse

from undertow.arrays.array import as_array
from undertow.frontend.sparse.entries import Entries, taken

_MIN_CAPACITY = 256


@contextmanager
def _quietly() -> Iterator[None]:
    """The plain matrix has given the warnings."""
    with warnings.catch_warnings(action="ignore", category=scipy.sparse.SparseEfficiencyWarning):
        yield


def numbered(numbers: Any, values: Any) -> Entries:
    """The entries that a dense or sparse array of numbers stands for."""
    if scipy.sparse.issparse(numbers):
        listed = numbers.tocoo()
        kept = np.flatnonzero(listed.data)
        shape, coordinates, index = numbers.shape, [axis[kept] for axis in listed.coords], listed.data[kept]
    else:
        numbers = np.asarray(numbers).reshape(-1)
        shape, coordinates, index = numbers.shape, [np.flatnonzero(numbers)], numbers[numbers != 0]
    return Entries(shape, coordinates, taken(values, index.astype(np.int64) - 1))


class Slots:
    def __init__(self, entries: Entries, kind: type) -> None:
        entries = entries.summed()
        self.values, self._count = entries.values.copy(), len(entries)
        with _quietly():
            self._table = kind(self._listed(entries, np.arange(1.0, len(entries) + 1)))

    @staticmethod
    def _listed(entries: Entries, numbers: np.ndarray) -> Any:
        return scipy.sparse.coo_array((numbers, entries.coordinates), shape=entries.shape, copy=True)

    def entries(self) -> Entries:
        return numbered(self._table, self.values)

    def select(self, key: Any) -> Entries:
        return numbered(self._table[key], self.values)

    def element(self, key: tuple[int, int]) -> Any:
        number = int(self._table[key])
        return self.values[number - 1] if number else self.values.dtype.type(0)

    def _reserve(self, count: int) -> int:
        """The index of the first of some new slots."""
        first, self._count = self._count, self._count + count
        if self._count > len(self.values):
            # Few different lengths mean few different programs.
            capacity = max(_MIN_CAPACITY, 1 << self._count.bit_length())
            self.values = np.pad(self.values, (0, capacity - len(self.values)))
        return first

    def _append(self, new: Any) -> Any:
        """The numbers, in the form of `new`: entries, a dense array or a scalar."""
        if isinstance(new, Entries):
            new = new.summed()
            return self._listed(new, self._append(new.values))
        first = self._reserve(new.size)
        self.values[first : first + new.size] = as_array(new).reshape(-1)
        numbers = np.arange(first + 1.0, first + 1 + new.size).reshape(new.shape)
        return numbers * (new != 0) if isinstance(new, np.ndarray) else numbers

    def store(self, key: Any, new: Any) -> None:
        with _quietly():
            self._table[key] = self._append(new)

    def store_diagonal(self, new: Any, offset: int) -> None:
        with _quietly():
            self._table.setdiag(self._append(new), offset)

    def store_row(self, row: int, columns: list[int], new: list[Any]) -> None:
        """For a LIL matrix."""
        numbers = self._append(as_array(new)).tolist() if new else []
        self._table.rows[row], self._table.data[row] = list(columns), numbers

    def store_element(self, key: tuple[int, int], new: Any) -> int:
        """Returns the index of its value."""
        index = self._reserve(1)
        self.values[index] = new
        with nullcontext() if self._table.format in ("lil", "dok") else _quietly():  # those never warn
            self._table[key] = index + 1.0
        return index
