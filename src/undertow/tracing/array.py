"""`Array`: a cell that holds an immutable value, or a view of such a cell. A write puts a new value in the cell."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from operator import matmul
from typing import Any

import numpy as np

from undertow.dtypes import is_floating, is_number
from undertow.ir import Primitive
from undertow.primitives.elementwise import UFUNC_PRIMITIVES, identity, rint, where
from undertow.primitives.indexing import scatter
from undertow.runtime import queue
from undertow.tracing import borrowing, devices, indexing, lenses, ops, orders, overwriting, strides, swaps
from undertow.tracing.buffers import ALIASES
from undertow.tracing.dispatch import TABLE
from undertow.tracing.lenses import PICK, Lens
from undertow.tracing.methods import Flat, Methods, fixed
from undertow.tracing.ops import UFUNC_OPS
from undertow.tracing.orders import Order
from undertow.tracing.recorder import THREAD, live_levels, moved, record, record1, record2, record_number
from undertow.tracing.trie import Op, ordered
from undertow.tracing.values import Value

# The numbers that travel as scalar inputs. Others, such as float16, travel as 0-d arrays.
_SCALARS = frozenset({bool, float, complex} | {np.dtype(code).type for code in "?bhilqBHIfdFD"})
_INT64_LIMIT = 1 << 63
_SEQUENCES = (list, tuple)
_NO_ARRAYS = _SCALARS | {int, np.ndarray}
_OPERANDS = (np.ndarray, np.generic, int, float, complex, list, tuple, range)
_PYTHON_DATA = frozenset({int, float, complex, list, tuple})
_PLAIN_HANDLER = np.ndarray.__array_ufunc__
_PICK_FIRST = (lenses.index, (PICK,))
_WRITE_FIRST = (lenses.KINDS[lenses.index].write, (PICK,))


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[[Array, Any], Array]:
    op = ops.reflected(UFUNC_OPS[ufunc]) if reflected else UFUNC_OPS[ufunc]

    def operator(self: Array, other: Any) -> Array:
        result, kind = Array(), type(other)
        if kind is Array or kind is View or kind is ZeroDimensional:  # `isinstance` is slow to say no
            result._value = record2(op, self._value, other._value)
        elif kind in _SCALARS:
            result._value = record_number(op, self._value, other)
        elif kind is int and self._value.signature.inexact:
            result._value = record_number(op, self._value, float(other))
        elif kind is np.ndarray and other.ndim:
            result._value = record2(op, self._value, borrowing.borrow(other))
        elif _takes_part(other):
            return call_ufunc(ufunc, (other, self) if reflected else (self, other))
        elif ufunc is np.matmul and _is_sparse(other):
            return TABLE.with_labels(matmul, (other, self) if reflected else (self, other))
        else:
            return NotImplemented
        return result

    return operator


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


def _in_place(name: str, operator: Callable[[Array, Any], Array]) -> Callable[[Array, Any], Array]:
    def in_place(self: Array, other: Any) -> Array:
        result = operator(self, other)
        if result is NotImplemented or (type(self) is Array and not self._value.signature.shape):
            return result
        if not isinstance(result, Array):  # NumPy stores the values of a Series, and the name is left with the Series
            self[...] = TABLE.with_labels(np.asarray, (result,))
            return result
        if (levels := THREAD.recorder.levels) and levels[-1].follows_autograd and live_levels(result._value):
            return result
        self._store(name, result._value)
        return self

    return in_place


# For an `Array` on the left and on the right. `power` and `ldexp` have rules of their own for their second operand.
BINARY_OPERATORS = {
    ufunc: (_operator(ufunc), _operator(ufunc, reflected=True))
    for ufunc in (*UFUNC_PRIMITIVES, np.matmul)
    if ufunc.nin == 2 and ufunc not in (np.power, np.ldexp)
}


def _arithmetic(ufunc: np.ufunc) -> tuple[Callable[[Array, Any], Array], ...]:
    forward, reflected = BINARY_OPERATORS[ufunc]
    return forward, reflected, _in_place(ufunc.__name__, forward)


def _power(base: Array, exponent: Any) -> Array:
    kind = type(exponent)
    if (kind is int or kind is float) and is_floating(base.dtype) and exponent in ops.CONSTANT_POWERS:
        return wrap(record1(ops.CONSTANT_POWERS[exponent], base._value))
    if kind is int and exponent == 2 and not (base._is_scalar and base.dtype == bool):  # NumPy: int8 only in arrays
        return call_ufunc(np.square, (base,))
    return call_ufunc(np.power, (base, exponent)) if _takes_part(exponent) else NotImplemented


def unary(ufunc: np.ufunc) -> Callable[[Array], Array]:
    op = UFUNC_OPS[ufunc]

    def operator(self: Array) -> Array:
        result = Array()
        result._value = record1(op, self._value)
        return result

    return operator


class Array(Methods):
    """An array that records what is done to it. Make one with `undertow.asarray`.

    It behaves as an ndarray does. Without axes it behaves as a NumPy scalar does, so `+=` gives a new one.
    """

    __slots__ = ("__weakref__", "_value")
    __array_priority__ = 2000  # above pandas' Series, so that it defers to our reflected operators
    __pandas_priority__ = 5000  # the same for a DataFrame, and since pandas 2.1
    _is_weak = False  # see `numbers`

    @property
    def _is_scalar(self) -> bool:
        return type(self) is Array and not self._value.signature.shape

    def __len__(self) -> int:
        shape = self.shape
        if not shape:
            raise TypeError("len() of unsized object")
        return shape[0]

    def __iter__(self) -> Iterator[Array]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    # Operators

    __add__, __radd__, __iadd__ = _arithmetic(np.add)
    __sub__, __rsub__, __isub__ = _arithmetic(np.subtract)
    __mul__, __rmul__, __imul__ = _arithmetic(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _arithmetic(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _arithmetic(np.floor_divide)
    __mod__, __rmod__, __imod__ = _arithmetic(np.remainder)
    __matmul__, __rmatmul__, __imatmul__ = _arithmetic(np.matmul)
    __and__, __rand__, __iand__ = _arithmetic(np.bitwise_and)
    __or__, __ror__, __ior__ = _arithmetic(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _arithmetic(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _arithmetic(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _arithmetic(np.right_shift)
    __pow__, __ipow__ = _power, _in_place("power", _power)
    __lt__, __le__, __gt__, __ge__ = map(_operator, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_operator, (np.equal, np.not_equal))  # type: ignore[assignment]
    __neg__, __pos__, __abs__, __invert__ = map(unary, (np.negative, np.positive, np.absolute, np.invert))

    def __hash__(self) -> int:
        if not self._is_scalar:
            raise TypeError("unhashable type: 'Array'. Only a scalar can be a key.")
        return hash(self._constant("hash(), for a key of a dict or set,").item())

    def __rpow__(self, base: Any) -> Array:
        return call_ufunc(np.power, (base, self)) if _takes_part(base) else NotImplemented

    def __divmod__(self, other: Any) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._read_for(rint).item()) if digits is None else np.round(self, digits)

    # Dispatch from NumPy

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords:
            if len(inputs) == 1:
                op = UFUNC_OPS[ufunc]
                return call_ufunc(ufunc, inputs) if op is None else wrap(record1(op, self._value))
            if operators := BINARY_OPERATORS.get(ufunc):
                x, y = inputs
                result = operators[0](x, y) if x is self else operators[1](self, x)
                if result is not NotImplemented:
                    return result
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

    def __getitem__(self, index: Any) -> Array:
        value = self._value
        shape = value.signature.shape
        if type(index) is int and shape and -shape[0] <= index < shape[0]:
            index %= shape[0]
            derived = record_number(_PICK_FIRST, value, index)
            return self._view((_PICK_FIRST, [index]), derived) if len(shape) > 1 else wrap(derived)
        items = index if type(index) is tuple else (index,)
        lens = None if type(index) is np.ndarray else indexing.basic(items, shape)
        if lens is None and THREAD.recorder.transcript and (chain := indexing.picks(items, shape)):
            view = self
            for lens in chain:
                view = view._view(lens, lenses.look(view._value, lens))
            return view if view.ndim or any(x is ... for x in items) else wrap(view._value)
        if lens is None:
            selection = indexing.select(items, shape)
            for lens in selection.lenses:
                value = lenses.look(value, lens)
            value = indexing.gathered(value, selection)
            return wrap(value) if value.signature.shape or not any(x is ... for x in items) else cell(value)
        derived = lenses.look(value, lens)
        return self._view(lens, derived) if derived.signature.shape or any(x is ... for x in items) else wrap(derived)

    def __setitem__(self, index: Any, new: Any) -> None:
        shape = self.shape
        if type(index) is int and shape and -shape[0] <= index < shape[0]:
            if type(new) is Array is type(self) and id(self) not in ALIASES:
                value = record(_WRITE_FIRST, self._value, new._value, index % shape[0])
                if queue.largest or THREAD.recorder.step.largest:
                    overwriting.before_write(self)
                self._value = value
                return
            if type(new) is View and new._base is self._base and swaps.is_second_half(self, index, new):
                new = cell(new._derived)
        dtype = self.dtype
        if type(new) in _PYTHON_DATA and (not is_floating(dtype) or type(new) is not float) and not holds_array(new):
            new = np.array(new, dtype)  # NumPy checks that the numbers fit
        items = index if type(index) is tuple else (index,)
        lens = indexing.basic(items, shape)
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
        if queue.largest or THREAD.recorder.step.largest:
            overwriting.before_write(self)
        self._value = value
        if id(self) in ALIASES:
            ALIASES[id(self)](self, further)

    def _view(self, lens: Lens, derived: Value) -> Array:
        """A view through one more lens, where it shows `derived`."""
        base = self._base
        value = base._value
        view = View()
        view._base = base if value.signature.shape or type(base) is not Array else cell(value)
        view._lenses = chain = (*self._lenses, lens)
        if len(chain) > strides.MAX_LENSES:
            view._lenses = strides.shortened(chain, value.signature.shape, value.signature.dtype, value.signature.order)
        view._derived = derived
        view._base_run = value.run
        view._base_slot = value.slot
        return view

    _lenses: tuple[Lens, ...] = ()

    @property
    def _base(self) -> Array:
        return self

    def _skeleton(self) -> np.ndarray:
        base = self._base._value.signature
        return lenses.skeleton(base.shape, base.dtype, tuple(op for op, _ in self._lenses), base.order)


class ZeroDimensional(Array):
    """An array without axes that is not a scalar, as `np.zeros(())` is not: `+=` changes it."""

    __slots__ = ()


class View(Array):
    """A view of the cell `_base`. It derives its value again when that cell holds another than it last saw."""

    __slots__ = ("_base", "_base_run", "_base_slot", "_derived", "_lenses")
    _base: Array
    _base_run: int
    _base_slot: int
    _derived: Value

    @property
    def _value(self) -> Value:  # type: ignore[override]
        base = self._base._value
        if base.run is not self._base_run or base.slot != self._base_slot:
            derived = base
            for lens in self._lenses:
                derived = lenses.look(derived, lens)
            self._derived, self._base_run, self._base_slot = derived, base.run, base.slot
        return self._derived

    shape = fixed("_derived.signature.shape", "x = x.reshape(shape)")
    dtype = fixed("_derived.signature.dtype", "x = x.view(dtype)")

    def _write(self, further: Sequence[Lens], new: Any) -> None:
        if not lenses.is_writable(self._lenses):
            raise ValueError("assignment destination is read-only, as this view is in NumPy. Write to a .copy() of it.")
        self._base._write((*self._lenses, *further), new)


_KNOWN = _NO_ARRAYS | {Array, View, ZeroDimensional}
_TYPED = (Array, np.ndarray, np.generic)


def wrap(value: Value) -> Array:
    """The result of an operation: a scalar, if it has no axes."""
    array = Array()
    array._value = value
    return array


def cell(value: Value) -> Array:
    """A new array that can be written to, with or without axes."""
    array = Array() if value.signature.shape else ZeroDimensional()
    array._value = value
    return array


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
        return thing[()] if not thing.ndim and thing.dtype.type in _SCALARS else borrowing.borrow(thing)
    if kind in _SCALARS:
        return thing
    if kind is int:
        return thing if -_INT64_LIMIT <= thing < _INT64_LIMIT else float(thing)
    if kind is Flat:
        return thing.copy()._value
    if holds_array(thing):
        return _stacked(list(map(operand, thing)))
    if kind is np.matrix:
        raise TypeError("Expected a plain array, got an np.matrix, for which * means @. Convert it with np.asarray.")
    return _converted(thing)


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
