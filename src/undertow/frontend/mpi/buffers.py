"""Which elements a buffer argument of mpi4py's names: `x`, `[x, type]`, `[x, count, type]` and the rest."""

from __future__ import annotations

from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from undertow.arrays.array import Array, boxed
from undertow.dtypes import is_inexact
from undertow.frontend import contents, items
from undertow.recording import refusals

_WORD = np.dtype(np.uint32)


class Part(NamedTuple):
    """Some elements of a vector that shares the program's memory. `where` is a range or an array of positions."""

    vector: Any
    where: Any

    @property
    def size(self) -> int:
        return len(self.where)

    def _index(self, count: int) -> Any:
        where = self.where[:count]
        return slice(where.start, where.stop) if type(where) is range else where

    def read(self) -> Any:
        """An `Array` or an ndarray, to be used before the next write."""
        vector = contents.current(self.vector)
        is_whole = type(self.where) is range and self.size == len(vector)
        return vector if is_whole else vector[self._index(self.size)]

    def write(self, values: Any) -> None:
        """A message may be shorter than its buffer."""
        if len(values) > self.size:
            raise MPI.Exception(MPI.ERR_TRUNCATE)
        if values.dtype != self.vector.dtype:
            raise TypeError(f"MPI: expected a message of {self.vector.dtype}, like its buffer, got {values.dtype}.")
        if len(values):
            is_plain = not contents.is_traced(values)
            items.store(contents.plain(values) if is_plain else values, self.vector, self._index(len(values)))


class Buffer(NamedTuple):
    vector: Any
    counts: Any
    displacements: Any
    datatype: MPI.Datatype | None

    def whole(self) -> Part:
        return self.blocks(1)[0]

    def blocks(self, count: int) -> list[Part]:
        """Equal parts, one for each rank."""
        start, length = int(self.displacements or 0), self.counts
        if length is None:
            length, rest = divmod(self._capacity() - start, count)
            if rest:
                raise ValueError(f"MPI: expected a buffer that divides into {count} blocks, got {self._capacity()}.")
        return [self._part(start + block * int(length), int(length)) for block in range(count)]

    def varying_blocks(self, count: int) -> list[Part]:
        """The parts for a call whose name ends in v."""
        lengths, starts = self.counts, self.displacements
        if lengths is None:
            lengths = [self._capacity() // count + (self._capacity() % count > block) for block in range(count)]
        lengths = [lengths] * count if np.ndim(lengths) == 0 else lengths
        if starts is None:
            starts = [0, *accumulate(lengths)][:-1]
        starts = [starts * block for block in range(count)] if np.ndim(starts) == 0 else starts
        if not len(lengths) == len(starts) == count:
            raise ValueError(f"MPI: expected {count} counts and displacements, got {len(lengths)} and {len(starts)}.")
        return [self._part(int(start), int(length)) for start, length in zip(starts, lengths)]

    @property
    def has_own_type(self) -> bool:
        """Whether MPI takes the elements for what they are, as arithmetic needs."""
        return self.datatype is None or self.datatype.typestr == self.vector.dtype.str[1:]

    def _extent(self) -> int:
        return self.vector.dtype.itemsize if self.datatype is None else self.datatype.extent

    def _capacity(self) -> int:
        count, rest = divmod(len(self.vector) * self.vector.dtype.itemsize, self._extent())
        if rest:
            raise ValueError(f"MPI: expected a buffer of whole items of {self._extent()} bytes. Give their count.")
        return count

    def _part(self, start: int, count: int) -> Part:
        size, extent = self.vector.dtype.itemsize, self._extent()
        if self.datatype is None or self.datatype.is_predefined:
            first, last = self._elements(start * extent), self._elements((start + count) * extent)
            where: Any = range(first, last)
        else:
            words, width = _words_in(self.datatype), max(1, size // _WORD.itemsize)
            firsts = words[::width] // width
            if size < _WORD.itemsize or not np.array_equal(words, (width * firsts[:, None] + np.arange(width)).ravel()):
                raise self._splitting()
            where = (self._elements(extent) * np.arange(start, start + count)[:, None] + firsts).ravel()
            first, last = where.min(initial=0), where.max(initial=-1) + 1
        if count < 0 or (count and not 0 <= first <= last <= len(self.vector)):
            raise ValueError(f"MPI: elements {first} to {last} do not lie in a buffer of {len(self.vector)}.")
        return Part(self.vector, where)

    def _elements(self, nbytes: int) -> int:
        if nbytes % self.vector.dtype.itemsize:
            raise self._splitting()
        return nbytes // self.vector.dtype.itemsize

    def _splitting(self) -> Exception:
        return refusals.noted(
            f"MPI: expected a message of whole elements of {self.vector.dtype}, got a datatype that splits them. Use "
            "the buffer's own datatype."
        )


@cache
def _key_and_loopback() -> tuple[int, MPI.Intracomm]:
    return MPI.Datatype.Create_keyval(), MPI.COMM_SELF.Dup()


def _words_in(datatype: MPI.Datatype) -> np.ndarray:
    """The positions of the words in one item of a derived type. MPI shows them, by packing their own numbers."""
    key, loopback = _key_and_loopback()
    if (known := datatype.Get_attr(key)) is not None:
        return np.asarray(known)
    if datatype.true_lb < 0:
        raise refusals.noted("MPI: expected a datatype that lies in its buffer, got one with a negative displacement.")
    numbers = np.arange(datatype.true_ub // _WORD.itemsize + 1, dtype=_WORD)
    packed = np.empty(-(-datatype.size // _WORD.itemsize), _WORD)
    loopback.Sendrecv([numbers, 1, datatype], 0, recvbuf=[packed, MPI.PACKED])
    datatype.Set_attr(key, words := packed.astype(np.intp))
    return words


def is_in_place(given: Any) -> bool:
    return given is None or given is MPI.IN_PLACE


def _fields(given: Any, is_varying: bool) -> list[Any]:
    if not isinstance(given, list | tuple):
        return [given, None, None, None]
    if not 2 <= len(given) <= 4:
        raise ValueError(f"MPI: expected a buffer with 1 to 3 further items, got a list of {len(given)}.")
    memory, *rest = given
    if len(rest) == 3:
        return list(given)
    datatype = rest.pop() if len(rest) == 2 or isinstance(rest[0], MPI.Datatype | str) else None
    counts = rest[0] if rest else None
    is_pair = isinstance(counts, tuple) or (isinstance(counts, list) and not is_varying)
    return [memory, *(counts if is_pair else (counts, None)), datatype]  # type: ignore[misc]


def _as_array(memory: Any, datatype: MPI.Datatype | None) -> Any:
    """None for what has no elements that Undertow could have given a gradient."""
    if isinstance(memory, Array):
        return boxed(memory)
    if isinstance(memory, np.ndarray):
        return memory if type(memory) is np.ndarray else np.ndarray.view(memory, np.ndarray)
    if memory is None:
        return None if datatype is None else np.empty(0, datatype.typestr)
    try:
        array = np.asarray(memoryview(memory))
    except (TypeError, ValueError):
        return None
    is_raw = array.itemsize == 1 and datatype is not None and datatype.typestr[0] in "fc"
    return array.reshape(-1).view(datatype.typestr) if datatype and is_raw else array


def floating(given: Any, is_varying: bool = False) -> Buffer | None:
    """None unless the buffer is of floating numbers."""
    memory, counts, displacements, datatype = _fields(given, is_varying)
    datatype = MPI.Datatype.fromcode(datatype) if isinstance(datatype, str) else datatype
    array = _as_array(memory, datatype)
    if array is None or not is_inexact(array.dtype):
        return None
    if not array.flags.forc:
        raise ValueError("ndarray is not contiguous")
    vector = array if array.ndim == 1 else (array if array.flags.c_contiguous else array.T).reshape(-1)
    return Buffer(vector, contents.plain(counts), contents.plain(displacements), datatype)


def like(first: Buffer, given: Any, is_varying: bool = False) -> Buffer:
    """The second buffer of a collective call."""
    if (second := floating(given, is_varying)) is None:
        raise TypeError(f"MPI: expected both buffers to hold {first.vector.dtype}, and one holds no floating numbers.")
    return second
