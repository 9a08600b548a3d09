"""Where the plain matrix and the entries are kept, for the object that the program holds.

That object is always of SciPy's own class, and is in one of two states.

- *Closed*, as the result of an operation is. Its values are `Withheld`, so that code with no hooks cannot use them
  unnoticed. Its `Contents` say all there is to say.
- *Open*, as a constant matrix is, and any whose arrays the program may hold and write to. Its `data` may be an `Array`
  or have a shadow. Its `Contents` are a cache, which holds for as long as those arrays are unchanged.

When the outermost transform ends, each becomes an ordinary matrix.
"""

from __future__ import annotations

import threading
import weakref
from functools import partial
from typing import Any, NoReturn

import numpy as np

from undertow.arrays import placing, shadows
from undertow.arrays.array import Array, wrap
from undertow.errors import BatchingError
from undertow.frontend import adapters, contents, reach
from undertow.frontend.operands import real_ndarray
from undertow.frontend.sparse.entries import Coordinates, Entries, taken, totals
from undertow.frontend.sparse.slots import Slots
from undertow.recording import borrowing, loans, recorder, refusals
from undertow.recording.batches import is_batched

# The formats whose values do not lie in one array of numbers.
NESTED = ("lil", "dok")
COMPRESSED = ("csr", "csc")
STRUCTURE = ("indptr", "indices", "coords", "offsets")


def _name_of_values(matrix: Any) -> str:
    return "_dict" if matrix.format == "dok" else "data"


def _values(matrix: Any) -> Any:
    found = vars(matrix).get(_name_of_values(matrix))
    return contents.bare(found)


def share_values(one: Any, other: Any) -> bool:
    return _values(one) is _values(other)


def blank(like: Any) -> Any:
    kind: Any = type(like)
    return kind.__new__(kind)


def _shallow(matrix: Any, **changes: Any) -> Any:
    new = blank(matrix)
    vars(new).update(vars(matrix), **changes)
    return new


def _structure(matrix: Any) -> list[np.ndarray]:
    found = [vars(matrix)[name] for name in STRUCTURE if name in vars(matrix)]
    return [np.asarray(matrix.shape), *(found[0] if matrix.format == "coo" else found)]


def _stored(matrix: Any) -> tuple[Coordinates, np.ndarray | None]:
    """The positions of an open matrix's values, and where each lies in `data` if they are not all of it in order."""
    data, index = vars(matrix)["data"], None
    if matrix.format == "coo":
        coordinates = matrix.coords
    elif matrix.format in COMPRESSED:
        lines = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
        coordinates = (lines, matrix.indices)[-matrix.ndim :][:: 1 if matrix.format == "csr" else -1]
    else:
        listed = _shallow(matrix, data=np.arange(1, data.size + 1).reshape(data.shape)).tocoo()
        coordinates, index = listed.coords, listed.data - 1
    # The program may have changed the arrays since SciPy checked them, and compiled code relies on them.
    for axis, length in zip(coordinates, matrix.shape, strict=True):
        if axis.shape != (data if index is None else index).shape or ((axis < 0) | (axis >= length)).any():
            raise ValueError(
                f"Expected a sparse matrix with an index inside {matrix.shape} for each value, and this "
                f"{type(matrix).__name__} has none for some. Check the arrays that it was made from."
            )
    return tuple(axis.astype(np.int64) for axis in coordinates), index


def numbers(thing: Any) -> Any:
    """The plain values of an `Array`, on which SciPy decides what to store."""
    if isinstance(array := contents.bare(thing), Array) and is_batched(array._value):
        raise BatchingError(
            "vmap: expected a sparse matrix that is the same for all examples, but what it is built from or combined "
            "with differs between them. Only its products and direct solves can be mapped; use a Python loop."
        )
    return contents.plain(thing)


def entries_with(matrix: Any, data: Any) -> Entries:
    """The entries of a matrix that is not nested, if its `data` were this `Array`."""
    coordinates, index = _stored(matrix)
    return Entries(matrix.shape, coordinates, data if index is None else taken(data.reshape(-1), index))


class Contents:
    """
    Attributes:
        shell: The plain matrix, but for the values of the elements that are `unread`.
        unread: By position, the slot of each element that has been stored since the plain matrix was last needed.
        new_rows: By row of a LIL matrix, the list that the program has put in `data`, to go with that in `rows`.
        data: What an open matrix's `data` was. `memory` has its plain values, once they have been asked for.
        has_dropped: The `data` of an open matrix lacks some of its entries.
    """

    def __init__(self, shell: Any, entries: Entries | None = None) -> None:
        self.shell, self._entries = shell, entries
        self.unread: dict[tuple[int, int], int] = {}
        self.new_rows: dict[int, list[Any]] = {}
        self.data: Any = None
        self.memory: Any = None
        self.has_dropped = False
        self._slots: Slots | None = None
        self._stamp: list[Any] = []

    def catch_up(self) -> None:
        """Take in the rows that the program has replaced."""
        if self.new_rows:
            new, self.new_rows = self.new_rows, {}
            for row, values in new.items():
                self.slots_to_change().store_row(row, self.shell.rows[row], values)
                self.shell.data[row] = numbers(values)

    @property
    def plain(self) -> Any:
        self.catch_up()
        if self.unread:
            values = numbers(self.slots.values)
            for position, index in self.unread.items():
                self.shell[position] = values[index]
            self.unread = {}
        if isinstance(self.data, Array) and is_followed(self.shell):
            self.memory = numbers(self.data) if self.memory is None else self.memory
            self.shell.data = self.memory
        return self.shell

    @property
    def entries(self) -> Entries:
        self.catch_up()
        if self._entries is None:
            self._entries = self.first_entries() if self._slots is None else self._slots.entries()
        return self._entries

    @entries.setter
    def entries(self, new: Entries) -> None:
        self._entries, self._slots = new, None

    def first_entries(self) -> Entries:
        """Those of a matrix that is not the result of a rule."""
        if isinstance(self.data, Array):
            return entries_with(self.shell, self.data)
        matrix = self.shell.tocoo() if self.shell.format in NESTED else self.shell
        return entries_with(matrix, wrap(borrowing.copied(matrix.data)))

    def diagonal(self, offset: int) -> Any:
        (height, width), (rows, columns) = self.entries.shape, self.entries.coordinates
        found = self.entries.chosen(columns - rows == offset)
        length = max(min(height + min(offset, 0), width - max(offset, 0)), 0)
        return totals(found.values, np.minimum(*found.coordinates), length)

    @property
    def slots(self) -> Slots:
        self.catch_up()
        if self._slots is None:
            self._slots = Slots(self.entries, type(self.shell))
        return self._slots

    def slots_to_change(self) -> Slots:
        slots, self._entries = self.slots, None
        return slots

    def prepare(self) -> None:
        """Take the entries now, since SciPy is about to change the plain matrix."""
        if self._slots is None:
            self._entries = self.entries

    def listed(self) -> Any:
        """The entries, as the `data` of the plain matrix."""
        data = self.plain.data
        coordinates, index = _stored(self.shell)
        values, self.has_dropped = self.entries.as_listed(coordinates, data if index is None else data.flat[index])
        if index is None:
            return values.copy()
        whole: Any = wrap(borrowing.copied(data.reshape(-1)))
        whole[index] = values
        return whole.reshape(data.shape).copy()

    def keep_dropped(self, earlier: Entries) -> None:
        """The program has written to `data`. What it would have done to the entries that are not there is unknown."""
        own = self.entries
        dropped = earlier.split(own.coordinates)[1].scaled(np.nan)
        if len(dropped):
            values = (dropped.values if own.values.dtype.kind == "c" else dropped.values.real).astype(own.values.dtype)
            self.entries, self.has_dropped = Entries.joined(own.shape, [own, dropped.with_values(values)]), True

    def stamp(self, data: Any) -> None:
        """Note that these are the contents of an open matrix with this `data`."""
        self.data = data
        self._stamp = [data._value if isinstance(data, Array) else data.copy(), *map(np.copy, _structure(self.shell))]

    def has_structure_of(self, matrix: Any) -> bool:
        return all(map(np.array_equal, self._stamp[1:], _structure(matrix)))

    def are_those_of(self, matrix: Any, data: Any) -> bool:
        if isinstance(data, Array) or isinstance(self.data, Array):
            is_same = isinstance(data, Array) and data._value is self._stamp[0]
        else:
            is_same = data.dtype == self._stamp[0].dtype and np.array_equal(data, self._stamp[0])
        return is_same and self.has_structure_of(matrix)


class Withheld:
    """What a closed matrix has in place of its values. It tells only their number and type."""

    def __init__(self, held: Contents) -> None:
        self.contents = held

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise refusals.would_lose("Reading a differentiated sparse matrix in compiled code, or in code with no source")

    __array__ = __reduce__ = __iter__ = __getitem__ = __setitem__ = __delitem__ = __contains__ = _refuse
    __mul__ = __rmul__ = __neg__ = __abs__ = __pow__ = __add__ = __sub__ = _refuse

    def __len__(self) -> int:
        return len(_values(self.contents.shell))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.contents.shell.data, name) if name in ("dtype", "ndim", "shape", "size") else self._refuse()


class _PerThread(threading.local):
    def __init__(self) -> None:
        # By id, each living matrix that has taken part in the transform, and the contents of each open one.
        self.matrices: dict[int, weakref.ref[Any]] = {}
        self.cache: dict[int, Contents] = {}


THREAD = _PerThread()


def _forget(matrices: dict[int, Any], cache: dict[int, Any], key: int, _: Any) -> None:
    matrices.pop(key, None)
    cache.pop(key, None)


def note(matrix: Any) -> None:
    """Make an ordinary matrix of this one when the transform ends."""
    if id(matrix) not in THREAD.matrices:
        if _end not in adapters.THREAD.endings:
            adapters.THREAD.endings.append(_end)
        THREAD.matrices[id(matrix)] = weakref.ref(matrix, partial(_forget, THREAD.matrices, THREAD.cache, id(matrix)))


def _end() -> None:
    """One matrix at a time, so that a failure leaves the others waiting their turn."""
    THREAD.cache.clear()
    if not THREAD.matrices:
        return
    adapters.THREAD.endings.append(_end)
    matrix = THREAD.matrices.popitem()[1]()
    values = None if matrix is None else vars(matrix).get(_name_of_values(matrix))
    if type(values) is Withheld:
        vars(matrix).update(vars(values.contents.plain))
    elif isinstance(values, Array):
        vars(matrix)["data"] = real_ndarray(values)


def is_followed(matrix: Any) -> bool:
    return isinstance(_values(matrix), Array | Withheld)


def closed(matrix: Any) -> Contents | None:
    """The contents of a matrix that is closed."""
    values = vars(matrix).get(_name_of_values(matrix))
    return values.contents if type(values) is Withheld else None


def contents_of(matrix: Any) -> Contents:
    if found := closed(matrix):
        return found
    if matrix.format in NESTED:
        return Contents(matrix)
    data, found = _values(matrix), THREAD.cache.get(id(matrix))
    # To `jit`, the values of an older cache would look like values from outside its function.
    is_cached = refusals.THREAD.refusals is not None and (
        isinstance(data, Array) or recorder.THREAD.recorder.transcript is None
    )
    if found is None or not is_cached or not found.are_those_of(matrix, data):
        earlier, found = found, Contents(matrix)
        found.stamp(data)
        if earlier is not None and earlier.has_dropped and earlier.entries.shape == matrix.shape:
            found.keep_dropped(earlier.entries)
        if is_cached:
            note(matrix)
            THREAD.cache[id(matrix)] = found
    found.shell, found.data = _shallow(matrix), data
    return found


def close(matrix: Any, held: Contents) -> Any:
    if held.shell is matrix:
        held.shell = _shallow(matrix)
    if vars(matrix) and not closed(matrix):
        reach.forget()
    held.data = held.memory = None
    note(matrix)
    THREAD.cache.pop(id(matrix), None)
    matrix.__dict__ = vars(held.shell) | {_name_of_values(matrix): Withheld(held)}
    return matrix


def open_with(matrix: Any, held: Contents, data: Any) -> Any:
    """Give a matrix these contents, with `data` to stand for the plain matrix's."""
    held.memory = held.shell.data
    matrix.__dict__ = vars(held.shell) | {"data": data}
    held.stamp(contents.bare(data))
    note(matrix)
    THREAD.cache[id(matrix)] = held
    return matrix


def expose(matrix: Any) -> None:
    """Open a matrix that is not nested, since the program is about to get at its arrays."""
    if held := closed(matrix):
        open_with(matrix, held, held.listed())


def made(plain: Any, entries: Entries) -> Any:
    """A new matrix for the program."""
    return close(blank(plain), Contents(plain, entries))


def view_in(array: Any, memory: np.ndarray, view: np.ndarray) -> Any:
    """The part of an `Array` that `view` is of `memory`, which has its plain values. None if it is no such part."""
    if view.__array_interface__ == memory.__array_interface__:
        return array
    is_inside = memory.flags.c_contiguous and np.may_share_memory(memory, view)
    return placing.in_array(array, memory, view) if is_inside else None


def update(matrix: Any, held: Contents, is_changed: bool) -> None:
    """SciPy has had the plain matrix. It may have changed that, or just sorted its entries and added up duplicates."""
    shell = held.shell
    if held.data is None:
        if is_changed or closed(matrix):
            close(matrix, held)
        return
    is_constant = not isinstance(held.data, Array)
    if not is_changed and (is_constant or held.has_structure_of(shell)):
        vars(matrix).update(vars(shell), data=shell.data if is_constant else vars(matrix)["data"])
        return
    if not np.may_share_memory(shell.data, held.data if is_constant else held.memory):
        close(matrix, held)
        return
    # It was done in place, so whatever shares the values has to see it.
    new = held.listed()
    if is_constant:
        data, shell.data = shell.data, shell.data.copy()
        shadows.of(data)[...] = new
    else:
        data = view_in(held.data, held.memory, shell.data)
        data[...] = new
    open_with(matrix, held, data)


def recall(matrix: Any) -> None:
    """End the loans of the arrays that SciPy may write to."""
    for each in buffers(matrix):
        loans.recall(each)


def buffers(matrix: Any) -> list[Any]:
    return [each for each in vars(matrix).values() if isinstance(each, np.ndarray) and each.dtype != object]


def array(matrix: Any) -> Any:
    return contents_of(matrix).entries.dense() if is_followed(matrix) else matrix


def stopped(matrix: Any) -> Any:
    return contents_of(matrix).plain.copy() if is_followed(matrix) else matrix
