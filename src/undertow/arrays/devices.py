"""Where values come from and go to, on a device. The GPU's modules, and so CuPy, are imported when it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from undertow.backends import cuda
from undertow.backends.memory import HOST
from undertow.dtypes import is_number
from undertow.recording.recorder import computed
from undertow.runtime.values import Value, concrete
from undertow.settings import DEVICES

if TYPE_CHECKING:
    from undertow.backends.cuda.memory import DeviceArray
    from undertow.backends.cuda.stream import Stream

GPU = "cuda"
DLPACK_CPU, DLPACK_CUDA, DLPACK_MANAGED = 1, 2, 13


def _stream() -> Stream:
    from undertow.backends.cuda.stream import the_stream

    return the_stream()


def _device_array() -> type[DeviceArray]:
    from undertow.backends.cuda.memory import DeviceArray

    return DeviceArray


def check_device(device: Any) -> None:
    """Raise unless `device` is None, or the name of a device that is there."""
    if device is not None and not (isinstance(device, str) and device in DEVICES):
        raise ValueError(f"Expected the device 'cpu' or 'cuda', got {device!r}.")
    if device == GPU:
        _stream()


def settled(new: Value, device: str | None) -> Value:
    """A value that was just made from an ndarray, with its data on `device`, or else where it belongs.

    Left to its first use, a parameter would be uploaded by every transform, since each tracks a copy of the value.
    """
    order = new.signature.order
    if (device or new.signature.device) == HOST:
        return new if new.signature.device == HOST else concrete(new.data, order=order)
    return concrete(_device_array().uploaded(new.data), 0, GPU, order)


def _resident(value: Value) -> DeviceArray:
    data = computed(value, "read")
    return _device_array().uploaded(data) if isinstance(data, np.ndarray) else data


def dlpack_device(value: Value) -> tuple[int, int]:
    return (DLPACK_CPU, 0) if value.signature.device == HOST else (DLPACK_CUDA, _stream().driver.number)


def exported(value: Value, copy: bool | None, **request: Any) -> Any:
    """A DLPack capsule for a value on the GPU. As on the host, only a consumer that insists shares its memory."""
    array = _resident(value)
    return (array if copy is False else array.copy()).capsule(**request)


def imported(producer: Any) -> Value:
    """A value for what another library's array on the GPU, or in managed memory, holds now."""
    ours, (kind, theirs) = _stream().driver.number, producer.__dlpack_device__()
    if kind == DLPACK_CUDA and ours != theirs:
        raise BufferError(f"from_dlpack: expected an array on GPU {ours}, got one on GPU {theirs}. Move it first.")
    array = _device_array().imported(producer)
    if not is_number(array.dtype):
        raise TypeError(f"from_dlpack: Undertow arrays cannot hold {array.dtype}. Convert it to float32 first.")
    return concrete(array, 0, GPU)


def prefer_gpu(number: int) -> None:
    """Which GPU the process is to use, counting round, unless it has begun to use one."""
    cuda.preferred_gpu = number


class Ranks:
    """An NCCL communicator. `broadcast` gives rank 0's argument on every rank."""

    def __init__(self, size: int, rank: int, broadcast: Callable[[Any], Any]) -> None:
        with _stream().open() as stream:
            identity = broadcast(stream.driver.unique_id() if rank == 0 else None)
            self._communicator = stream.driver.communicator(size, identity, rank)

    def summed(self, value: Value, meet: Callable[[], None]) -> Value:
        """The sum over the ranks. `meet` is called once nothing but the collective itself is left to do."""
        array = _resident(value)
        meet()
        return concrete(array.summed(self._communicator), 0, GPU)
