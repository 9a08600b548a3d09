"""The ways in which an `Array`'s elements leave it. All but `bool`, `int` and printing refuse a gradient."""

from __future__ import annotations

import math
import pickle
import sys
from typing import Any

import numpy as np

from undertow.arrays import devices
from undertow.dtypes import is_bfloat16
from undertow.ir import Primitive
from undertow.primitives import elementwise
from undertow.recording import refusals
from undertow.recording.loans import is_on_loan
from undertow.recording.recorder import THREAD, live_levels, read, record1
from undertow.runtime import orders
from undertow.runtime.values import Value


def _is_asked_by_sparse_product() -> bool:
    """SciPy leaves `sparse @ x` to `x.__rmatmul__` only if converting `x` gives an object scalar."""
    caller = sys._getframe(1).f_back
    return caller is not None and caller.f_code.co_name == "_matmul_dispatch"


class Readable:
    __slots__ = ()
    _value: Value
    _is_scalar: Any

    def _without_gradient(self, action: str) -> Value:
        value = self._value
        if live_levels(value):
            raise refusals.would_lose(action)
        return value

    def _constant(self, action: str) -> np.ndarray:
        """A read-only snapshot, for a use that no gradient can follow."""
        value = self._without_gradient(action)
        data = read(value).copy() if is_on_loan(value) else read(value)
        # Unlike a view, this cannot be made writable again.
        if is_bfloat16(data.dtype):  # which the buffer protocol has no code for
            return np.asarray(data.view(np.uint16).data.toreadonly()).view(data.dtype)
        return np.asarray(data.data.toreadonly())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if live_levels(self._value) and _is_asked_by_sparse_product():
            return np.empty((), object)
        snapshot = self._constant("Converting to an ndarray")
        if copy is False:
            return np.array(snapshot, dtype, copy=False)
        # `ufunc.at` writes even to a read-only array, so the data, which other values share, is not handed out.
        own = np.asarray(orders.arranged(snapshot, self._value.signature.order), dtype)
        own.flags.writeable = copy or own.dtype != snapshot.dtype
        return own

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        value = self._without_gradient("Exporting through DLPack")
        if value.signature.device == devices.GPU:
            if dl_device is None or dl_device[0] != devices.DLPACK_CPU:
                return devices.exported(value, copy, stream=stream, max_version=max_version, dl_device=dl_device)
            if copy is False:
                raise BufferError("DLPack: an array on the GPU cannot be had on the host without a copy.")
        # Some consumers ignore the read-only flag, so the memory is shared only with one that insists.
        snapshot: Any = self._constant("Exporting through DLPack")
        exported = snapshot if copy is False else snapshot.copy()
        return exported.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return devices.dlpack_device(self._value)

    def __float__(self) -> float:
        return float(self._constant("Converting to a float")[()])

    def __complex__(self) -> complex:
        return complex(self._constant("Converting to a complex number")[()])

    def _general_truth(self) -> bool:
        return bool(read(self._value))

    def _read_for(self, rounding: Primitive) -> np.ndarray:
        """The data, for a use that rounds it. A replay then has to agree in the rounded number alone."""
        value = self._value
        is_replayed = THREAD.recorder.transcript is not None and value.signature.dtype.kind == "f"
        return read(record1(rounding, value) if is_replayed else value)

    def __int__(self) -> int:
        return int(self._read_for(elementwise.trunc)[()])

    __trunc__ = __int__

    def __floor__(self) -> int:
        return math.floor(self._read_for(elementwise.floor).item())

    def __ceil__(self) -> int:
        return math.ceil(self._read_for(elementwise.ceil).item())

    def __index__(self) -> int:
        shape, dtype = self._value.signature.shape, self._value.signature.dtype
        if shape or dtype.kind not in "iu":
            raise TypeError(f"only integer scalar arrays can be converted to an index, got {dtype}{list(shape)}")
        return int(self)

    def tobytes(self, order: Any = "C") -> bytes:
        return orders.arranged(self._constant("tobytes()"), self._value.signature.order).tobytes(order)

    def tofile(self, *arguments: Any, **keywords: Any) -> None:
        self._constant("tofile()").tofile(*arguments, **keywords)

    def dump(self, file: Any) -> None:
        self._constant("Pickling").dump(file)

    def dumps(self) -> bytes:
        return pickle.dumps(self)

    @property
    def data(self) -> memoryview:
        """The bytes of a read-only snapshot."""
        return self._constant("Reading .data").data

    def __repr__(self) -> str:
        data = read(self._value)
        if refusals.THREAD.refusals is not None:  # under a transform, the program writes what it would without one
            return repr(data[()] if self._is_scalar else data)
        return f"Array({np.array2string(data, separator=', ', prefix='Array(')}, dtype={data.dtype})"

    def __str__(self) -> str:
        return str(read(self._value))

    def __format__(self, specification: str) -> str:
        return format(read(self._value), specification)
