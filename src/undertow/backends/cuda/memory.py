"""Arrays in the GPU's memory."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from undertow.backends.cuda.driver import Memory
from undertow.backends.cuda.stream import Batch, the_stream
from undertow.backends.memory import Resident
from undertow.errors import FailedRunError
from undertow.ir import DType

_KEPT_BYTES = 1 << 20


class DeviceArray(Resident):
    """Dense and row-major. A run that holds the last reference may take its memory for a new one.

    Attributes:
        batch: The one that computes it, if any.
        is_exported: Another library can see the memory, so no run may take it.
    """

    is_exported = False
    # Small integers and booleans are likely to be indices, whose range is checked on the host at every use.
    _on_host: np.ndarray | None = None

    def __init__(self, memory: Memory, shape: tuple[int, ...], dtype: DType, batch: Batch | None = None) -> None:
        self.memory = memory
        self.shape = shape
        self.dtype = dtype
        self.batch = batch

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_lost(self) -> bool:
        return not (self.batch is None or self.batch.is_launched or self.batch is the_stream().batch)

    @staticmethod
    def uploaded(array: np.ndarray) -> DeviceArray:
        """New memory is in no batch, so this need not wait for the open one."""
        driver = the_stream().driver
        with driver.current():
            new = DeviceArray(driver.upload(array), array.shape, array.dtype)
        new._keep(array, is_own=False)
        return new

    def _keep(self, array: np.ndarray, is_own: bool) -> None:
        if self.dtype.kind in "biu" and array.nbytes <= _KEPT_BYTES:
            self._on_host = array if is_own else array.copy()

    def _launched(self) -> Memory:
        """The memory, once all that writes to it has been launched."""
        the_stream().submit()
        if self.is_lost:
            raise FailedRunError(
                "This value was never computed: the GPU gave an error before its kernels were launched. "
                "Compute it again from its inputs."
            )
        return self.memory

    def downloaded(self) -> np.ndarray:
        if self._on_host is not None:
            return self._on_host
        array = np.empty(self.shape, self.dtype)
        if array.size:
            with the_stream().open() as stream:
                stream.driver.download(self._launched(), array)
        self._keep(array, is_own=True)
        return array

    def copy(self) -> DeviceArray:
        with the_stream().open() as stream:
            return DeviceArray(stream.driver.copy(self._launched(), self.nbytes), self.shape, self.dtype)

    def capsule(self, **request: Any) -> Any:
        """This very memory, for a consumer of DLPack, whose stream is made to wait for it."""
        with the_stream().open() as stream:
            self.is_exported = True
            return stream.driver.exported(self._launched(), self.shape, self.dtype).__dlpack__(**request)

    @staticmethod
    def imported(producer: Any) -> DeviceArray:
        return DeviceArray(*the_stream().driver.imported(producer))

    def summed(self, communicator: Any) -> DeviceArray:
        """Over the ranks of a communicator. The precision is single or double."""
        with the_stream().open() as stream:
            total = stream.driver.summed(communicator, self._launched(), self.nbytes, self.dtype)
            return DeviceArray(total, self.shape, self.dtype)
