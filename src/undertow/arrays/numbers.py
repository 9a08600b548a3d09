"""`Number`: a Python `float` or `complex` that a transform is following.

It differs from a NumPy scalar as Python's numbers do. It takes the precision of an array beside it, its comparisons
give a `bool`, dividing by zero raises, and a negative base with a fractional exponent gives a complex number.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.arrays import cells
from undertow.arrays.array import Array, as_array, given_way, wrap
from undertow.arrays.cells import number as number
from undertow.arrays.dispatch import implements
from undertow.recording.batches import every_example, failing_for, is_batched
from undertow.recording.recorder import live_levels, read
from undertow.recording.transcripts import can_branch_on, fails, happens, is_unknown
from undertow.runtime.values import Value

_PYTHON = frozenset({bool, int, float, complex})
_FLOAT, _COMPLEX = np.dtype(float), np.dtype(complex)


def is_followed(value: Value) -> bool:
    """Whether a plain number cannot stand for `value`: it has a gradient, or differs between examples."""
    return bool(live_levels(value)) or is_batched(value)


def is_not_finite(data: np.ndarray) -> bool:
    return not (np.isfinite(data).all() if data.ndim else abs(data.item()) < np.inf)


def _has_zero(data: np.ndarray) -> bool:
    return not data.all()


def on_numbers(function: Callable[..., Any], *operands: Any) -> list[Any]:
    """What a function of Python numbers gives for each example, or raises."""
    columns = [every_example(x._value) if isinstance(x, Array) else np.array(x, object) for x in operands]
    with failing_for([x._value for x in operands if isinstance(x, Array)]):
        return [function(*row) for row in zip(*(x.ravel().tolist() for x in np.broadcast_arrays(*columns)))]


def _is_numerical(thing: Any) -> bool:
    return isinstance(thing, (int, float, complex)) or hasattr(type(thing), "__array__")


def _quotient(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def quotient(x: Any, y: Any) -> Any:
        if fails(y._value, _has_zero) if isinstance(y, Array) else not y:
            on_numbers(function, x, y)
        return function(x, y)

    return quotient


def _power(x: Any, y: Any) -> Any:
    result = x**y
    is_safe = type(y) is int and 0 <= y <= 4
    if not is_safe and happens(result._value, is_not_finite) and complex in map(type, on_numbers(pow, x, y)):
        return (x + 0j) ** y
    return result


_BETWEEN_NUMBERS = {function: _quotient(function) for function in (operator.truediv, operator.floordiv, operator.mod)}
_BETWEEN_NUMBERS[operator.pow] = _power
_COMPARISONS = frozenset({operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne})


@cells.enter
class Number(Array):
    """It keeps the methods of an `Array`, which a function that is only ever called in a transform may use."""

    __slots__ = ()
    _is_scalar = _is_weak = True

    @staticmethod
    def _general_operator(function: Any, ufunc: np.ufunc, left: Any, right: Any) -> Any:
        if not (_is_numerical(left) and _is_numerical(right)):
            return NotImplemented
        are_python = is_number_or_stand_in(left) and is_number_or_stand_in(right)
        if function in _COMPARISONS:
            result = function(*given_way((left, right)))
            return bool(result) if are_python and can_branch_on(result._value) else result
        x, y = (wrap(each._value) if type(each) is Number else each for each in (left, right))
        if are_python:
            return number(_BETWEEN_NUMBERS.get(function, function)(x, y)._value)
        other = right if x is not left else left
        return function(x, y) if getattr(other, "dtype", _FLOAT) is _FLOAT else function(*given_way((left, right)))

    def __round__(self, digits: int | None = None) -> Any:
        if digits is None:
            return super().__round__()
        if not is_unknown(self._value):
            return round(read(self._value).item(), digits)  # Python rounds decimals exactly, and the slope is 0
        return number(as_array(self).round(digits)._value)

    def _general_ufunc(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        operands = given_way(inputs)
        first = next(x for x in operands if isinstance(x, Array))
        return first.__array_ufunc__(ufunc, method, *operands, **keywords)

    def __getitem__(self, index: Any) -> Array:
        if isinstance(index, int | slice):
            raise TypeError(f"'{type(self.dtype.type().item()).__name__}' object is not subscriptable")
        return as_array(self)[index]

    def __copy__(self) -> Array:
        return self

    def __deepcopy__(self, memo: Any) -> Array:
        return self

    def __repr__(self) -> str:
        return repr(read(self._value).item())

    __str__ = __repr__

    @property
    def real(self) -> Array:
        return number(as_array(self).real._value)

    @property
    def imag(self) -> Array:
        return number(as_array(self).imag._value)

    def conjugate(self) -> Array:
        return number(as_array(self).conjugate()._value)

    def copy(self, order: str = "C") -> Array:
        return number(self._value)

    def astype(self, *arguments: Any, **keywords: Any) -> Any:
        return as_array(self).astype(*arguments, **keywords)


def is_number_or_stand_in(thing: Any) -> bool:
    return type(thing) in _PYTHON or type(thing) is Number


def as_number(x: Any) -> Any:
    """An `Array` of one element, as `item` gives it."""
    if not is_followed(x._value) or not x._value.signature.inexact:
        return read(x._value).item()
    if x.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    dtype = _COMPLEX if x.dtype.kind == "c" else _FLOAT
    return number((x.reshape(()) if x.ndim else x).astype(dtype, copy=False)._value)


@implements(np.ndarray.item)
def item(x: Any, *position: Any) -> Any:
    if not position:
        return as_number(x)
    if not is_followed(x._value):
        return read(x._value).item(*position)
    index: Any = position[0] if len(position) == 1 else position
    return as_number(x[index] if type(index) is tuple else x.reshape(-1)[operator.index(index)])


@implements(np.ndarray.tolist)
def tolist(x: Any) -> Any:
    if not is_followed(x._value):
        return read(x._value).tolist()
    return list(map(tolist, x)) if x.ndim else as_number(x)
