"""The attributes and methods of an ndarray, for `Array`. Nearly all hand on to the NumPy function of the same name."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from undertow.arrays import lenses
from undertow.arrays.dispatch import TABLE
from undertow.arrays.reading import Readable

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")


def _method(function: Any) -> Callable[..., Any]:
    def method(*arguments: Any, **keywords: Any) -> Any:
        return TABLE.call(function, arguments, keywords)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


def _in_place(function: Any) -> Callable[..., None]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> None:
        self[...] = function(self, *arguments, **keywords)

    method.__name__ = function.__name__
    method.__doc__ = f"As `numpy.{function.__name__}`, in place."
    return method


def _unsupported(name: str, remedy: str) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        raise TypeError(f"Array.{name} is not supported: an Array has no memory of its own to reach. Use {remedy}.")

    return method


def _part(function: Any) -> Any:
    def assign(self: Any, new: Any) -> None:
        function(self)[...] = new

    return property(_method(function), assign)


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    owndata: bool
    writeable: bool
    aligned: bool = True

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def fortran(self) -> bool:
        return self.f_contiguous

    def __getitem__(self, name: Any) -> Any:
        short = {"C": "c_contiguous", "F": "f_contiguous", "O": "owndata", "W": "writeable", "A": "aligned"}
        return getattr(self, short.get(name, name.lower()))


class Flat:
    """`x.flat`: the elements in row-major order, to read and to write."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self.base.reshape(-1)[index].copy()

    def __setitem__(self, index: Any, new: Any) -> None:
        np.put(self.base, np.arange(*index.indices(len(self))) if type(index) is slice else self._at(index), new)

    def _at(self, index: Any) -> Any:
        return index if type(index) is int else np.arange(len(self))[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.copy(), dtype)

    def copy(self) -> Any:
        return self.base.flatten()


class Methods(Readable):
    """What `Array` adds must be there: `_base`, `_lenses`, `_skeleton`, `copy` and indexing."""

    __slots__ = ()

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    size: int

    @property
    def device(self) -> str:
        return self._value.signature.device

    @device.setter
    def device(self, new: Any) -> None:
        raise AttributeError("The device of an Array cannot be assigned. Write `x = x.to_device(device)`.")

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self: Any) -> tuple[int, ...]:
        return self._skeleton().strides

    @property
    def base(self: Any) -> Any:
        return self._base if self._lenses else None

    @property
    def flags(self: Any) -> Flags:
        layout = self._skeleton().flags
        return Flags(layout.c_contiguous, layout.f_contiguous, not self._lenses, lenses.is_writable(self._lenses))

    @property
    def flat(self) -> Flat:
        return Flat(self)

    @flat.setter
    def flat(self, new: Any) -> None:
        Flat(self)[:] = new

    all, any, argmax, argmin, argsort = map(_method, (np.all, np.any, np.argmax, np.argmin, np.argsort))
    sum, prod, mean, var, std, max, min = map(_method, (np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min))
    cumsum, cumprod, clip, round, dot = map(_method, (np.cumsum, np.cumprod, np.clip, np.round, np.dot))
    ravel, squeeze, swapaxes, repeat, take = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.repeat, np.take))
    diagonal, trace, nonzero, searchsorted = map(_method, (np.diagonal, np.trace, np.nonzero, np.searchsorted))
    argpartition, choose = map(_method, (np.argpartition, np.choose))
    sort, partition = map(_in_place, (np.sort, np.partition))
    T, mT = (property(_method(function)) for function in (np.transpose, np.matrix_transpose))
    real, imag = map(_part, (np.real, np.imag))
    view, item, tolist = map(_method, (np.ndarray.view, np.ndarray.item, np.ndarray.tolist))

    resize = _unsupported("resize", "x = np.resize(x, shape), or np.pad")
    setflags = _unsupported("setflags", "np.broadcast_to(x, x.shape) for a read-only view")
    byteswap = _unsupported("byteswap", "np.asarray(x).byteswap()")
    getfield, setfield = (_unsupported(name, ".real, .imag or .view") for name in ("getfield", "setfield"))

    def reshape(self, *shape: Any, **keywords: Any) -> Any:
        return TABLE.call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), keywords)

    def transpose(self, *axes: Any) -> Any:
        return TABLE.call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def conjugate(self: Any) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def compress(self: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
        return np.compress(condition, self, axis, out)

    def put(self: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
        np.put(self, indices, values, mode)

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"Expected one of the Array API versions {API_VERSIONS}, got {api_version!r}.")
        return sys.modules["undertow.numpy"]
