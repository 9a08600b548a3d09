"""`Array`: a cell that holds an immutable value, or a view of such a cell. A write puts a new value in the cell."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from undertow.arrays import cells, devices, indexing, lenses, ops, swaps
from undertow.arrays.basic import basic
from undertow.arrays.cells import SCALARS, Cell, ViewCell
from undertow.arrays.cells import cell as cell
from undertow.arrays.cells import wrap as wrap
from undertow.arrays.dispatch import TABLE
from undertow.arrays.lenses import PICK, Lens
from undertow.arrays.methods import Flat, Methods
from undertow.arrays.ops import UFUNC_OPS
from undertow.dtypes import is_floating, is_number
from undertow.ir import Primitive
from undertow.primitives.elementwise import identity, rint, where
from undertow.primitives.indexing import scatter
from undertow.recording import borrowing, overwriting
from undertow.recording.buffers import ALIASES
from undertow.recording.operations import Op, ordered
from undertow.recording.recorder import THREAD, live_levels, moved, record, record1, record2
from undertow.runtime import orders
from undertow.runtime.orders import Order
from undertow.runtime.values import Value

_INT64_LIMIT = 1 << 63
_SEQUENCES = (list, tuple)
_NO_ARRAYS = SCALARS | {int, np.ndarray}
_OPERANDS = (np.ndarray, np.generic, int, float, complex, list, tuple, range)
_PYTHON_DATA = frozenset({int, float, complex, list, tuple})
_PLAIN_HANDLER = np.ndarray.__array_ufunc__
_WRITE_FIRST = (lenses.KINDS[lenses.index].write, (PICK,))


def _is_sparse(other: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(other)


def _takes_part(other: Any) -> bool:
    return (isinstance(other, _OPERANDS) or hasattr(other, "__array__")) and not _handles_ufuncs(other)


def _handles_ufuncs(other: Any) -> bool:
    """Whether `other` is a container with labels or units, which converting would lose. It may hold an `Array`."""
    handler = getattr(type(other), "__array_ufunc__", _PLAIN_HANDLER)
    return handler is not _PLAIN_HANDLER and not isinstance(other, Array) and not hasattr(other, "__pandas_priority__")


def _has_labels(other: Any) -> bool:
    return hasattr(type(other), "__pandas_priority__") and hasattr(type(other), "reindex")


@cells.enter
class Array(Methods, Cell):
    """An array that records what is done to it. Make one with `undertow.asarray`.

    It behaves as an ndarray does. Without axes it behaves as a NumPy scalar does, so `+=` gives a new one.
    """

    __slots__ = ()
    __array_priority__ = 2000  # above pandas' Series, so that it defers to our reflected operators
    __pandas_priority__ = 5000  # the same for a DataFrame, and since pandas 2.1
    _is_weak = False  # see `numbers`

    @property
    def _is_scalar(self) -> bool:
        return type(self) is Array and not self._value.signature.shape

    def __iter__(self) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    # The operators are those of `Cell`, which calls the next two for all but the common cases.

    @staticmethod
    def _general_operator(function: Any, ufunc: np.ufunc, left: Any, right: Any) -> Any:
        other = right if isinstance(left, Array) else left
        if ufunc is np.power and other is right and (type(right) is int or type(right) is float):
            if is_floating(left.dtype) and right in ops.CONSTANT_POWERS:
                return wrap(record1(ops.CONSTANT_POWERS[right], left._value))
            if type(right) is int and right == 2 and not (left._is_scalar and left.dtype == bool):
                return call_ufunc(np.square, (left,))  # NumPy gives int8 for this only in arrays
        if _takes_part(other):
            return call_ufunc(ufunc, (left, right))
        return (
            TABLE.with_labels(function, (left, right)) if ufunc is np.matmul and _is_sparse(other) else NotImplemented
        )

    def _store_in_place(self, ufunc: np.ufunc, result: Any) -> Any:
        if not isinstance(result, Array):  # NumPy stores the values of a Series, and the name is left with the Series
            self[...] = TABLE.with_labels(np.asarray, (result,))
            return result
        if (levels := THREAD.recorder.levels) and levels[-1].follows_autograd and live_levels(result._value):
            return result
        self._store(ufunc.__name__, result._value)
        return self

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Array'. Only a scalar can be a key.")
        return hash(self._constant("hash(), for a key of a dict or set,").item())

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._read_for(rint).item()) if digits is None else np.round(self, digits)

    # Dispatch from NumPy

    def _general_ufunc(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if not _KNOWN.issuperset(map(type, inputs)) and any(map(_handles_ufuncs, inputs)):
            return NotImplemented
        if keywords or method != "__call__":
            return TABLE.ufunc_call(ufunc, method, inputs, keywords)
        return call_ufunc(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, arguments: tuple[Any, ...], keywords: Any) -> Any:
        return TABLE.call(function, arguments, keywords)

    # Copies

    def _order_of_copy(self, order: Any, default: str) -> Order:
        if order in ("C", "K") and not self._value.signature.order:
            return orders.C
        return orders.of_copy(self._skeleton(), order, default)

    def copy(self, order: str = "C") -> Array:
        value = ops.in_order(self._value, self._order_of_copy(order, "C"))
        return wrap(value) if type(self) is Array else cell(value)

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        dtype = np.dtype(dtype).newbyteorder("=")
        if dtype == self.dtype:
            return self.copy(order or "K") if copy or not self._lies_in(order) else self
        if not is_number(dtype):
            return self._constant(f"Converting to {dtype}").astype(dtype, casting=casting)
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"astype: cannot cast from {self.dtype} to {dtype} according to the rule {casting!r}.")
        op = ordered, self._order_of_copy(order, "K"), (ops.astype, dtype)
        return (wrap if type(self) is Array else cell)(record1(op, self._value))

    def _lies_in(self, order: Any) -> bool:
        order = orders.letter(order, "K")
        return order == "K" or self.flags["FORC" if order == "A" else order]

    def to_device(self, device: Any, /, *, stream: Any = None) -> Array:
        """This array if it is on the device, or else a copy there, whose gradient comes back here."""
        devices.check_device(device)
        if stream is not None:
            raise ValueError(f"to_device: expected no stream, got {stream!r}. Undertow uses the default stream.")
        if device is None or device == self.device:
            return self
        return (wrap if type(self) is Array else cell)(moved(self._value, device))

    def __copy__(self) -> Array:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Array:
        return self.copy("K")

    def __reduce__(self) -> tuple[Any, ...]:
        data = self._constant("Pickling")
        if self._is_scalar:
            return Array.__getitem__, (asarray(data), ())
        return asarray, (np.asarray(data, order="F" if self.flags.fnc else "C"),)

    # Views and writes

    def _general_item(self, items: tuple[Any, ...]) -> Array:
        """For an index that is not basic."""
        value, shape = self._value, self.shape
        if THREAD.recorder.transcript and (chain := indexing.picks(items, shape)):
            view = self
            for lens in chain:
                view = view._view(lens, lenses.look(view._value, lens))
            return view if view.ndim or any(x is ... for x in items) else wrap(view._value)
        selection = indexing.select(items, shape)
        for lens in selection.lenses:
            value = lenses.look(value, lens)
        value = indexing.gathered(value, selection)
        return wrap(value) if value.signature.shape or not any(x is ... for x in items) else cell(value)

    def _general_store(self, index: Any, new: Any) -> None:
        shape, dtype = self.shape, self.dtype
        is_row = type(index) is int and shape and -shape[0] <= index < shape[0]
        if is_row and type(new) is View and new._base is self._base and swaps.is_second_half(self, index, new):
            new = cell(new._derived)
        if type(new) in _PYTHON_DATA and (not is_floating(dtype) or type(new) is not float) and not holds_array(new):
            new = np.array(new, dtype)  # NumPy checks that the numbers fit
        items = index if type(index) is tuple else (index,)
        lens = basic(items, shape)
        if lens is not None:
            # `x[i] += v` ends by storing in `x[i]` the view that has been written through already.
            is_same = type(new) is View and new._base is self._base and new._lenses == (*self._lenses, lens)
            if not is_same or THREAD.recorder.transcript:  # in a replay, `new` may start elsewhere
                self._write((lens,), operand(new))
            return
        new = operand(new)
        if _is_mask(index, shape) and not (type(new) is Value and new.signature.shape):
            self._write((), record(where, value_of(index), record((ops.astype, dtype), new), self._value))
        else:
            self._scatter(items, new)

    def _scatter(self, items: tuple[Any, ...], new: Any, primitive: Primitive = scatter) -> None:
        selection = indexing.select(items, self.shape)
        value = self._value
        for lens in selection.lenses:
            value = lenses.look(value, lens)
        self._write(selection.lenses, indexing.scattered(value, selection, new, primitive))

    def _store(self, name: str, result: Value) -> None:
        """Overwrite the whole array with the result of an operation, as `out=` does."""
        shape, dtype = result.signature.shape, result.signature.dtype
        if shape != self.shape:
            raise ValueError(
                f"{name}: non-broadcastable output operand with shape {self.shape} doesn't match the result's shape "
                f"{shape}. Assign the result to a name instead of storing it in place."
            )
        if dtype != self.dtype:
            if not np.can_cast(dtype, self.dtype, "same_kind"):
                raise TypeError(
                    f"{name}: cannot cast the result from {dtype} to {self.dtype} with casting rule 'same_kind'. "
                    "Assign the result to a name instead, or convert the target with astype."
                )
            result = record1((ops.astype, self.dtype), result)
        self._write((), result)

    def _write(self, further: Sequence[Lens], new: Any) -> None:
        value = lenses.write(self._value, further, new)
        if THREAD.recorder.largest_value():
            self._before_write()
        self._value = value
        if id(self) in ALIASES:
            ALIASES[id(self)](self, further)

    _before_write = overwriting.before_write
    _lenses: tuple[Lens, ...] = ()

    @property
    def _base(self) -> Array:
        return self

    def _skeleton(self) -> np.ndarray:
        base = self._base._value.signature
        return lenses.skeleton(base.shape, base.dtype, tuple(op for op, _ in self._lenses), base.order)


@cells.enter
class ZeroDimensional(Array):
    """An array without axes that is not a scalar, as `np.zeros(())` is not: `+=` changes it."""

    __slots__ = ()


@cells.enter
class View(ViewCell, Array):
    __slots__ = ()

    def _write(self, further: Sequence[Lens], new: Any) -> None:
        if not lenses.is_writable(self._lenses):
            raise ValueError("assignment destination is read-only, as this view is in NumPy. Write to a .copy() of it.")
        self._base._write((*self._lenses, *further), new)


_KNOWN = _NO_ARRAYS | {Array, View, ZeroDimensional}
_TYPED = (Array, np.ndarray, np.generic)


def boxed(array: Array) -> Array:
    """The result of a function that never gives a scalar. The difference shows in whether a write reaches an alias."""
    return cell(array._value) if array._is_scalar else array


def unboxed(array: Any) -> Any:
    """The result of a function that gives a scalar in place of an array without axes."""
    return array if array.shape else wrap(array._value)


def in_order(array: Array, order: Order) -> Array:
    """The result of a function that is composed from others, as a new array in the order that NumPy gives it."""
    return (wrap if array._is_scalar else cell)(ops.in_order(array._value, order))


def viewed(array: Array, kind: Any, parameter: Any) -> Array:
    """The view of `array` through one of `lenses.KINDS`."""
    lens = (kind, parameter), ()
    return array._view(lens, lenses.look(array._value, lens))


def _is_mask(index: Any, shape: tuple[int, ...]) -> bool:
    return isinstance(index, (Array, np.ndarray)) and index.dtype == bool and index.shape == shape


def holds_array(thing: Any) -> bool:
    """Whether `thing` is an `Array`, or a list or tuple with one at any depth."""
    if isinstance(thing, _SEQUENCES):
        kinds = set(map(type, thing))
        return Array in kinds or (not kinds <= _NO_ARRAYS and any(map(holds_array, thing)))
    return isinstance(thing, (Array, Flat))


def operand(thing: Any) -> Any:
    """What the recorder takes for anything array-like: a `Value`, or a number."""
    if isinstance(thing, Array):
        return thing._value
    kind = type(thing)
    if kind is np.ndarray:
        return thing[()] if not thing.ndim and thing.dtype.type in SCALARS else borrowing.borrow(thing)
    if kind in SCALARS:
        return thing
    if kind is int:
        return thing if -_INT64_LIMIT <= thing < _INT64_LIMIT else float(thing)
    if kind is Flat:
        return thing.copy()._value
    if (whole := put_together(thing)) is not None:
        return whole
    if holds_array(thing):
        return _stacked(list(map(operand, thing)))
    if kind is np.matrix:
        raise TypeError("Expected a plain array, got an np.matrix, for which * means @. Convert it with np.asarray.")
    return _converted(thing)


def put_together(nest: Any) -> Value | None:
    """An array of the floats in a long nest of lists, if a compiled loop has made most of them."""
    if not cells.UNSTACKED or (pieces := cells.pieces_of(nest)) is None:
        return None
    vectors, others, places = pieces
    parts: list[Any] = [*map(cell, vectors), *([as_array(others)] if others else [])]
    return (np.concatenate(parts) if len(parts) > 1 else parts[0])[places]._value


def _stacked(parts: list[Any]) -> Value:
    """Many like parts are written row by row, which serves any number of them. One op would be a program for each."""
    if len(parts) > ops.MANY_PARTS and all(type(part) is Value for part in parts):
        (shape, dtype), *others = {(part.signature.shape, part.signature.dtype) for part in parts}
        if not others:
            rows = record((ops.zeros, (len(parts), *shape), dtype))
            for position, part in enumerate(parts):
                rows = record(_WRITE_FIRST, rows, part, position)
            return rows
    return record(ops.stacked, *parts)


def _converted(thing: Any, dtype: Any = None) -> Value:
    if isinstance(thing, np.ndarray) and hasattr(thing, "mask"):
        raise TypeError(
            "Expected a plain array, got a masked one, whose mask would be lost. Use .filled() or np.where."
        )
    return borrowing.adopt(np.array(thing, dtype))


def value_of(thing: Any) -> Value:
    value = operand(thing)
    return value if type(value) is Value else record(identity, value)


def as_array(thing: Any) -> Array:
    """`thing` as an operand of a function that is composed from others. An `Array` is returned as it is."""
    return thing if isinstance(thing, Array) and not thing._is_weak else wrap(value_of(thing))


def asarray(thing: Any, dtype: Any = None, *, device: str | None = None) -> Array:
    """An `Array` with the contents of `thing`. An ndarray is copied; an `Array` of the right dtype is not.

    `device` is "cpu" or "cuda". By default an `Array` stays where it is, and anything else goes to the configured one.

    >>> asarray([1, 2]) * 0.5
    Array([0.5, 1. ], dtype=float64)
    """
    devices.check_device(device)
    if not holds_array(thing):
        return cell(devices.settled(_converted(thing, dtype), device))
    array = (thing if isinstance(thing, Array) else cell(operand(thing))).to_device(device)
    return array if dtype is None else array.astype(dtype, copy=False)


def apply(op: Op, *things: Any) -> Array:
    """Record an op with one result on anything array-like."""
    return wrap(record(op, *map(operand, things)))


def given_way(operands: Sequence[Any]) -> list[Any]:
    """`operands`, with each that stands for a Python number in the precision of the arrays beside it."""
    weak = [getattr(x, "_is_weak", False) for x in operands]
    strong = [x.dtype for x, is_weak in zip(operands, weak) if not is_weak and isinstance(x, _TYPED)]

    def fitted(number: Array) -> Array:
        dtype = np.result_type(*strong, 0j if number.dtype.kind == "c" else 0.0)
        return as_array(number).astype(dtype, copy=False)

    return [fitted(x) if is_weak else x for x, is_weak in zip(operands, weak)]


def call_ufunc(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Array:
    """A ufunc called without keywords."""
    if not _KNOWN.issuperset(map(type, inputs)) and any(map(_has_labels, inputs)):
        return TABLE.with_labels(ufunc, inputs)
    op = UFUNC_OPS[ufunc]
    if op is None:
        return TABLE.call(ufunc, inputs, {})
    if len(inputs) == 1 and isinstance(inputs[0], Array):
        return wrap(record1(op, inputs[0]._value))
    given = inputs if _KNOWN.issuperset(map(type, inputs)) else given_way(inputs)
    operands: Any = [x if type(x) is int else operand(x) for x in given]
    if len(operands) == 2 and type(operands[0]) is Value is type(operands[1]) and ufunc is not np.power:
        return wrap(record2(op, *operands))
    operands = ops.settled(ufunc, operands)
    if operands is None:
        return TABLE.without_rule(ufunc, inputs, {})
    return wrap(record(op, *operands))
