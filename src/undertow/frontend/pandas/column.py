"""`Column`, the extension array in which pandas keeps an `Array`, and `Element`, in which it passes on a scalar."""

from __future__ import annotations

import numbers
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype
from pandas.api.indexers import check_array_indexer

from undertow.arrays.array import Array, as_array, given_way, unboxed, wrap
from undertow.arrays.numbers import number
from undertow.frontend import contents
from undertow.frontend.pandas import statistics
from undertow.numpy.fallback import name_of
from undertow.primitives.elementwise import stop_gradient
from undertow.recording import borrowing, loans, refusals
from undertow.recording.recorder import live_levels, read, record1
from undertow.recording.transcripts import is_unknown

LABELLED = (pd.Series, pd.DataFrame, pd.Index)
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

_OPTIONS = ("skipna", "min_count", "ddof")
# Their gradient rules multiply by no operand.
_LINEAR = (operator.add, operator.sub, np.add, np.subtract, np.negative, np.positive)


class _PerThread(threading.local):
    # The function of pandas' that the adapter is calling. None if pandas was entered by code that was not rewritten.
    function: Any = None

    def __init__(self) -> None:
        self.stores: dict[int, Stores] = {}  # by the id of a shadow


THREAD = _PerThread()


def refusal(function: Any = None) -> Exception:
    if (function := function or THREAD.function) is None:
        return refusals.would_lose("Converting a column of pandas' to plain numbers")
    return refusals.no_rule(f"pandas' {name_of(function).replace('NDFrame.', '')}")


class Element:
    """A differentiated scalar, while it is in pandas' hands. Pandas and NumPy take an `Array` for a sequence."""

    __slots__ = ("scalar",)
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, scalar: Array) -> None:
        self.scalar = scalar

    def __float__(self) -> float:
        if live_levels(self.scalar._value):
            raise refusal()
        return float(self.scalar)

    def __bool__(self) -> bool:
        return bool(self.scalar)

    def __int__(self) -> int:
        return int(self.scalar)

    def __neg__(self) -> Element:
        return Element(-self.scalar)

    def __abs__(self) -> Element:
        return Element(abs(self.scalar))

    def __repr__(self) -> str:
        return str(self.scalar)


numbers.Number.register(Element)


def _for_pandas(scalar: Array) -> Any:
    """Without the adapter, nothing would take a result out of its `Element` again."""
    return scalar if THREAD.function is None else Element(scalar)


def _as_python(scalar: Array) -> Array:
    return number(scalar._value) if scalar.dtype.char in "dD" else scalar


def bare(thing: Any) -> Any:
    """The `Array` in a `Column` or an `Element`. Anything else is returned as it is."""
    kind = type(thing)
    return thing.array if kind is Column else thing.scalar if kind is Element else thing


def is_missing(thing: Any) -> bool:
    return thing is None or thing is pd.NA


def stacked(items: Sequence[Any]) -> Array:
    """A vector of scalars, which may be differentiated or missing."""
    items = [np.nan if is_missing(item) else bare(item) for item in items]
    arrays = {id(item): item for item in items if isinstance(item, Array)}
    constants = np.array([False if id(item) in arrays else item for item in items])
    if constants.dtype.kind not in "biufc" or constants.ndim != 1:
        raise TypeError(f"A column of differentiated values holds numbers, not {constants.dtype}.")
    if not arrays:
        return as_array(constants)
    values = as_array(list(arrays.values()))
    if len(arrays) == len(items):
        return values
    places = {key: place for place, key in enumerate(arrays)}
    positions = np.array([places.get(id(item), -1) for item in items])
    return as_array(np.where(positions >= 0, values[positions], constants))


def operand(thing: Any) -> Any:
    thing = bare(thing)
    if isinstance(thing, ExtensionArray):  # one of the types that have `pd.NA`
        if not pd.api.types.is_numeric_dtype(thing.dtype):
            raise TypeError(f"Expected numbers beside a column of differentiated values, got {thing.dtype}.")
        thing = thing.to_numpy(float, na_value=np.nan)
    if isinstance(thing, list | tuple) or (isinstance(thing, np.ndarray) and thing.dtype == object):
        return stacked(list(thing))
    if isinstance(thing, np.ndarray) and thing.nbytes > loans.MAX_COPIED_BYTES:
        return wrap(borrowing.copied(thing))  # it cannot be had on loan, since no hook sees pandas write to it
    return np.nan if is_missing(thing) else thing


def constant(x: Any) -> Any:
    return wrap(record1(stop_gradient, x._value)) if isinstance(x, Array) else x


def elementwise(function: Callable[..., Any], *operands: Any, **keywords: Any) -> Any:
    """An elementwise function, whose operands get no gradient where its result is missing.

    Pandas skips NaN, so such an element has the cotangent 0. A gradient rule would multiply that by NaN.
    """
    given = given_way([operand(x) for x in operands])
    followed = [isinstance(x, Array) and live_levels(x._value) for x in given]
    if function in _LINEAR or not any(followed):
        return function(*given, **keywords)
    constants = list(map(constant, given))
    result = function(*constants, **keywords)
    first = result[0] if type(result) is tuple else result
    if first.dtype.kind not in "fc":
        return result
    missing = np.isnan(first)
    masked = [
        np.where(missing, same, x) if is_followed else x for x, same, is_followed in zip(given, constants, followed)
    ]
    return function(*masked, **keywords)


def stored(result: Any) -> Any:
    """What pandas keeps for a vector. Booleans and integers have no gradient, so they are NumPy's own."""
    if type(result) is tuple:
        return tuple(map(stored, result))
    if not isinstance(result, Array):
        return result
    return Column(result) if result.dtype.kind in "fc" else contents.plain(result)


class ColumnDtype(ExtensionDtype):  # type: ignore[misc]
    """It has the name of its NumPy dtype, for printing, but is not equal to it: pandas would expect an ndarray."""

    _metadata = ("numpy_dtype",)
    _is_numeric = True
    na_value = np.nan

    def __init__(self, numpy_dtype: np.dtype[Any]) -> None:
        self.numpy_dtype = numpy_dtype

    name = property(lambda self: self.numpy_dtype.name)
    kind = property(lambda self: self.numpy_dtype.kind)
    itemsize = property(lambda self: self.numpy_dtype.itemsize)
    type = property(lambda self: self.numpy_dtype.type)

    @classmethod
    def construct_array_type(cls) -> Any:
        return Column

    @classmethod
    def construct_from_string(cls, string: str) -> Any:
        raise TypeError(f"Cannot construct a 'ColumnDtype' from '{string}'")

    def _get_common_dtype(self, dtypes: list[Any]) -> ColumnDtype | None:
        plain = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
        is_numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "iufc" for dtype in plain)
        return _dtype_for(np.result_type(*plain)) if is_numeric else None


_dtype_for = cache(ColumnDtype)


class Stores:
    """The stores into a shadow that was made for one column of a block. The block's other columns are still constants.

    That can be told only for as long as each store has come through a `Column`.
    """

    def __init__(self, shadow: Array) -> None:
        self._shadow, self._value = shadow, shadow._value
        self._written: dict[tuple[Any, ...], np.ndarray] = {}

    def are_known(self) -> bool:
        return self._shadow._value is self._value

    def note(self, vector: np.ndarray) -> None:
        self._value = self._shadow._value
        self._written[vector.ctypes.data, vector.shape, vector.strides] = vector

    def have_missed(self, vector: np.ndarray) -> bool:
        return self.are_known() and not any(np.shares_memory(vector, each) for each in self._written.values())


class Origin(NamedTuple):
    """The ndarray whose shadow a `Column` shows. It takes the column's place again when the transform ends.

    Attributes:
        row: Which row of `values` the column is. None if that is a vector.
        sharers: Pandas' record of the objects that share `values`, by which it knows when to copy before a write.
    """

    values: np.ndarray
    row: int | None = None
    sharers: Any = None

    @property
    def vector(self) -> np.ndarray:
        return self.values if self.row is None else self.values[self.row]


class Column(ExtensionArray):  # type: ignore[misc]
    """
    Attributes:
        memory: A vector of floating numbers. Stores go to it, and views are taken of it.
        is_outdated: Tells whether the program has written to a matrix that pandas might have shared with this column.
    """

    __array_priority__ = 1000
    __hash__ = None  # type: ignore[assignment]
    is_outdated: Callable[[], bool] | None = None

    def __init__(self, array: Array, origin: Origin | None = None) -> None:
        self.memory: Any = array
        self.origin = origin

    @property
    def array(self) -> Any:
        """The values, for reading."""
        if self.origin is not None and (stores := self._stores()) and stores.have_missed(self.origin.vector):
            return constant(self.memory)
        return self.memory

    def _stores(self) -> Stores | None:
        return THREAD.stores.get(id(self.memory._base))

    @property
    def dtype(self) -> ColumnDtype:
        return _dtype_for(self.memory.dtype)

    @property
    def nbytes(self) -> int:
        return self.memory.nbytes

    def __len__(self) -> int:
        return self.memory.shape[0]

    # Making

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Column:
        given = scalars.array if isinstance(scalars, pd.Series | pd.Index) else scalars
        array = as_array(operand(given))
        wanted = getattr(dtype, "numpy_dtype", dtype) or np.result_type(array.dtype, 0.0)
        return cls(array.astype(np.result_type(wanted, 0j) if array.dtype.kind == "c" else wanted, copy=copy))

    @classmethod
    def _from_scalars(cls, scalars: Any, *, dtype: Any) -> Column:
        if not any(isinstance(x, Element | Array) for x in scalars):
            raise TypeError("None of the scalars is differentiated.")  # pandas then infers a dtype of its own
        return cls._from_sequence(scalars)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Column]) -> Column:
        return cls(np.concatenate([column.array for column in to_concat]))  # type: ignore[arg-type]

    def copy(self) -> Column:
        return Column(self.array.copy())

    def __deepcopy__(self, memo: Any) -> Column:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self.array,)

    def view(self, dtype: Any = None) -> Column:
        if dtype is not None:
            raise refusal()
        return Column(self.memory, self.origin)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = dtype.numpy_dtype if type(dtype) is ColumnDtype else pd.api.types.pandas_dtype(dtype)
        if isinstance(dtype, np.dtype) and dtype.kind in "fc":
            return self if dtype == self.array.dtype and not copy else Column(self.array.astype(dtype))
        if dtype.kind in "biuSU" or isinstance(dtype, pd.StringDtype):
            return pd.Series(self.plain()).astype(dtype)._values
        return self.__array__(dtype) if isinstance(dtype, np.dtype) else pd.array(self.__array__(), dtype)

    # Elements

    def __getitem__(self, index: Any) -> Any:
        index = self._checked(index)
        if type(index) is slice and index == slice(None):
            return self.view()
        found = (self.memory if type(index) is slice else self.array)[index]
        if found.ndim > 1:
            raise refusal()
        if found.ndim:
            return Column(found)
        # Pandas knows a missing scalar by its type. A lookup by the program need not wait for the value to tell.
        is_inspected = THREAD.function not in (None, operator.getitem) and not is_unknown(self.memory._value)
        if is_inspected and np.isnan(known := read(self.memory._value)[index]):
            return known
        return _for_pandas(found)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(value, str | bytes):
            raise TypeError(f"Invalid value {value!r} for a column of differentiated values")
        new, stores = operand(value.array if isinstance(value, pd.Series | pd.Index) else value), self._stores()
        were_known = stores is not None and stores.are_known()
        self.memory[self._checked(index)] = new
        if stores is not None and were_known and self.origin is not None:
            stores.note(self.origin.vector)

    def _checked(self, index: Any) -> Any:
        if type(index) is tuple:
            parts = [part for part in index if part is not ...] or [slice(None)]
            index = parts[0] if len(parts) == 1 else index
        return int(index) if isinstance(index, np.integer) else check_array_indexer(self, index)

    def __iter__(self) -> Iterator[Any]:
        return (_for_pandas(_as_python(self.array[position])) for position in range(len(self)))

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None, axis: int = 0) -> Column:
        positions = pd.api.extensions.take(np.arange(len(self)), indices, allow_fill=allow_fill, fill_value=-1)
        taken = self.array[positions] if len(self) else as_array(np.zeros(len(positions), self.array.dtype))
        return Column(taken)._where(positions >= 0, fill_value) if (positions < 0).any() else Column(taken)

    def _where(self, mask: Any, value: Any) -> Column:
        return Column(np.where(mask, *given_way([self.array, operand(value)])))

    def shift(self, periods: int = 1, fill_value: Any = None) -> Column:
        positions = np.arange(len(self)) - periods
        positions[(positions < 0) | (positions >= len(self))] = -1
        return self.take(positions, allow_fill=True, fill_value=fill_value)

    def fillna(self, value: Any = None, *arguments: Any, **options: Any) -> Any:
        if value is None or arguments or options.get("limit") is not None or not options.get("copy", True):
            return super().fillna(value, *arguments, **options)
        return self._where(~np.isnan(self.array), value)

    def _pad_or_backfill(self, *, method: str, copy: bool = True, **limits: Any) -> Column:
        positions = pd.Series(np.where(self.isna(), np.nan, np.arange(len(self))))
        fill = positions.ffill if method in ("pad", "ffill") else positions.bfill
        filled = self.take(fill(**limits).fillna(-1).to_numpy(np.intp), allow_fill=True)
        if copy:
            return filled
        self[:] = filled
        return self

    # Reading, for the uses that have no gradient

    def plain(self) -> np.ndarray:
        return np.array(read(self.array._value))

    _values_for_argsort = plain

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not live_levels(self.array._value):
            return np.asarray(self.plain(), dtype)
        if dtype is None or np.dtype(dtype) != object:
            raise refusal()
        objects = np.full(len(self), np.nan, object)  # pandas knows a missing object by its type
        for position in np.flatnonzero(~self.isna()).tolist():
            objects[position] = _for_pandas(_as_python(self.array[position]))
        return objects

    def to_numpy(self, dtype: Any = None, *arguments: Any, **keywords: Any) -> np.ndarray:
        """Pandas asks for this when it takes the rows of a frame. Objects keep their gradients."""
        wanted = object if dtype is None and THREAD.function is not None and contents.is_traced(self.array) else dtype
        return super().to_numpy(wanted, *arguments, **keywords)

    def value_counts(self, dropna: bool = True) -> Any:
        return pd.Series(self.__array__()).value_counts(sort=False, dropna=dropna)

    def _values_for_factorize(self) -> tuple[np.ndarray, float]:
        return self.__array__(), np.nan

    @classmethod
    def _from_factorized(cls, values: np.ndarray, original: Column) -> Column:
        return cls(as_array(values))

    def isna(self) -> np.ndarray:
        return np.isnan(read(self.array._value))

    def isin(self, values: Any) -> np.ndarray:
        return pd.Series(self.plain()).isin(values).to_numpy()

    def searchsorted(self, value: Any, side: Any = "left", sorter: Any = None) -> Any:
        return self.plain().searchsorted(contents.plain(bare(value)), side, sorter)

    def unique(self) -> Column:
        return self[~pd.Series(self.plain()).duplicated().to_numpy()]

    def duplicated(self, keep: Any = "first") -> np.ndarray:
        return pd.Series(self.plain()).duplicated(keep).to_numpy()

    def _rank(self, *, axis: int = 0, **options: Any) -> np.ndarray:
        return pd.Series(self.plain()).rank(**options).to_numpy()

    def _formatter(self, boxed: bool = False) -> Callable[[Any], str]:
        """Pandas chooses the digits for a column as a whole."""
        plain = self.plain()
        texts = dict(zip(plain.tolist(), pd.Series(plain).to_string(index=False).splitlines()))
        return lambda scalar: texts.get(contents.plain(bare(scalar)), "NaN").strip()

    # Computing

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if any(isinstance(x, LABELLED) for x in inputs):
            return NotImplemented
        if method != "__call__" or ufunc.signature or "out" in keywords:
            raise refusal()
        return stored(elementwise(ufunc, *inputs, **keywords))

    def __neg__(self) -> Column:
        return Column(-self.array)

    def __pos__(self) -> Column:
        return self.copy()

    def __abs__(self) -> Column:
        return Column(elementwise(np.absolute, self))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def round(self, decimals: int = 0) -> Column:
        return Column(self.array.round(decimals))

    def _reduce(self, name: str, *, keepdims: bool = False, **options: Any) -> Any:
        if name not in statistics.REDUCTIONS:
            if name not in ("any", "all", "argmin", "argmax"):
                raise refusal()
            found = getattr(pd.Series(self.plain()), name)(**reduction_options(options))
            return np.array([found]) if keepdims else found
        result = statistics.reduced(name, self.array, **reduction_options(options))
        return Column(result.reshape(1)) if keepdims else _for_pandas(unboxed(result))

    def _accumulate(self, name: str, *, skipna: bool = True, **options: Any) -> Column:
        return Column(statistics.scanned(name, self.array, skipna))

    def _quantile(self, qs: np.ndarray, interpolation: str) -> Column:
        found = [statistics.reduced("quantile", self.array, q=q, interpolation=interpolation) for q in qs]
        return Column(as_array(found))

    def _groupby_op(self, *, how: str, has_dropped_na: bool, ngroups: int, ids: np.ndarray, **options: Any) -> Any:
        if how in statistics.SCANS:
            return Column(statistics.of_groups(how, self.array, ids, ngroups, skipna=options.get("skipna", True)))
        if how in statistics.REDUCTIONS:
            return Column(statistics.of_groups(how, self.array, ids, ngroups, **reduction_options(options)))
        if how not in ("any", "all", "rank", "idxmin", "idxmax"):
            raise refusal()
        wrapper = pd.core.groupby.ops.WrappedCythonOp
        kind = {"kind": wrapper.get_kind_from_how(how)} if hasattr(wrapper, "get_kind_from_how") else {}
        operation = wrapper(how=how, has_dropped_na=has_dropped_na, **kind)
        return operation.cython_operation(values=self.plain(), axis=0, comp_ids=ids, ngroups=ngroups, **options)

    def interpolate(self, *, method: str, axis: int, index: Any, copy: bool = True, **options: Any) -> Column:
        if method not in ("linear", "index", "values", "time"):
            raise refusal()
        plain = self.plain()
        wanted = pd.Series(plain, index).interpolate(method, **options).notna().to_numpy()
        places = np.arange(len(self)) if method == "linear" else np.asarray(getattr(index.array, "asi8", index))
        present = np.flatnonzero(~np.isnan(plain))
        present = present[np.argsort(places[present])]
        result = self.copy() if copy else self
        if len(gaps := np.flatnonzero(wanted & np.isnan(plain))):
            result[gaps] = np.interp(places[gaps], places[present], self.array[present])
        return result


def reduction_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _OPTIONS if name in options}


def _column_operator(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Column, Any], Any]:
    def method(self: Column, other: Any) -> Any:
        if isinstance(other, LABELLED):
            return NotImplemented
        if isinstance(other, str) and function in (operator.eq, operator.ne):
            return np.full(len(self), function is operator.ne)
        # In pandas, a NumPy scalar takes the precision of the column beside it, as a Python number does.
        other = _as_python(other.scalar) if type(other) is Element else other
        return stored(elementwise(function, *((other, self) if is_reflected else (self, other))))

    return method


def _element_operator(function: Callable[[Any, Any], Any], is_reflected: bool) -> Callable[[Element, Any], Any]:
    def method(self: Element, other: Any) -> Any:
        if not isinstance(other, numbers.Number | np.bool):
            return NotImplemented
        result = function(bare(other), self.scalar) if is_reflected else function(self.scalar, bare(other))
        return bool(result) if function.__name__ in COMPARISONS else Element(result)

    return method


for _kind, _make in (Column, _column_operator), (Element, _element_operator):
    for _name in (*ARITHMETIC, *COMPARISONS):
        setattr(_kind, f"__{_name}__", _make(getattr(operator, _name), False))
    for _name in ARITHMETIC:
        setattr(_kind, f"__r{_name}__", _make(getattr(operator, _name), True))
