"""Every call to CuPy. Nothing else in Undertow imports it.

All work goes to the legacy default stream, in order, and that is the only synchronisation: memory that is freed to
CuPy's pool is reused by later work on the same stream. A process uses one GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from undertow.backends.cuda.plans import Gemm
from undertow.errors import DeviceError
from undertow.ir import DType

try:
    import cupy
except ImportError as error:
    raise DeviceError(f"The device 'cuda' needs CuPy: pip install 'undertow[cuda]'. ({error})") from error

Memory: TypeAlias = Any  # has `ptr`, and goes back to the pool when the last reference to it does

# CuPy's own wrapper of NVRTC flushes subnormals to zero. Without contraction, a value that two kernels both compute has
# the same bits in both, which the gradient of `max` relies on.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--disable-warnings")

_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # of cublasMath_t, for which CuPy has no name


def compiled(source: str, architecture: str) -> bytes:
    """Machine code for an architecture such as "sm_90". This needs no GPU."""
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(source, "undertow.cu", (), ())
    try:
        nvrtc.compileProgram(program, (f"--gpu-architecture={architecture}", *OPTIONS))
        return nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{error}\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


def _nccl() -> Any:
    from cupy.cuda import nccl

    if not nccl.available:
        raise DeviceError("Averaging arrays on the GPU over ranks needs NCCL: pip install nvidia-nccl-cu13.")
    return nccl


class Driver:
    """One GPU. Call its methods inside `with driver.current()`."""

    def __init__(self, preferred: int | None) -> None:
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise DeviceError(
                f"The device 'cuda' needs an NVIDIA GPU and its driver, but CuPy found none ({error}). Use 'cpu'."
            ) from None
        try:
            self.compiler_version = str(cupy.cuda.nvrtc.getVersion())
        except RuntimeError as error:
            raise DeviceError(f"The device 'cuda' needs NVRTC: pip install 'undertow[cuda]'. ({error})") from error
        self._device = cupy.cuda.Device(None if preferred is None else preferred % count)
        self.number: int = self._device.id
        self.architecture = f"sm_{self._device.compute_capability}"
        self.allocate: Callable[[int], Memory] = cupy.cuda.alloc

    @contextmanager
    def current(self) -> Iterator[None]:
        """Both are settings of the thread, which the user's own CuPy code may have changed."""
        with self._device, cupy.cuda.Stream.null:
            yield

    def upload(self, array: np.ndarray) -> Memory:
        """CuPy copies to pinned memory and sends that, so the host does not wait and may change `array` at once."""
        return cupy.array(array.reshape(-1).view(np.uint8)).data

    def download(self, memory: Memory, array: np.ndarray) -> None:
        """The only method that waits."""
        memory.copy_to_host(array.ctypes.data, array.nbytes)

    def copy(self, memory: Memory, nbytes: int) -> Memory:
        new = self.allocate(nbytes)
        new.copy_from_device_async(memory, nbytes)
        return new

    def load(self, code: bytes, names: Sequence[str]) -> dict[str, Any]:
        """Kernels by name. Each keeps the module loaded."""
        module = cupy.cuda.Module()
        module.load(code)
        return {name: module.get_function(name) for name in names}

    def launch(self, kernel: Any, blocks: int, threads: int, shared_bytes: int, *arguments: np.generic | Any) -> None:
        kernel((blocks,), (threads,), arguments, shared_bytes)

    def captured(self, launches: Callable[[], None]) -> Callable[[], None]:
        """A function that does what `launches` does, as one CUDA graph. Nothing runs now."""
        with self._capturing as stream:
            stream.begin_capture()
            try:
                launches()
            finally:
                graph = stream.end_capture()
        return graph.launch

    @cached_property
    def _capturing(self) -> Any:
        # The default stream cannot be captured, nor used while a stream that blocks on it is.
        return cupy.cuda.Stream(non_blocking=True)

    @cached_property
    def _blas(self) -> int:
        """A handle of our own, since the user may have let CuPy's use TF32."""
        handle = cupy.cuda.cublas.create()
        cupy.cuda.cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
        return handle

    def multiply(self, gemm: Gemm, addresses: Sequence[int], scalars: Sequence[Any]) -> None:
        """cuBLAS counts by columns, so it is asked for the transpose: `c.T = b.T @ a.T`."""
        blas, runtime = cupy.cuda.cublas, cupy.cuda.runtime
        kind = {"e": runtime.CUDA_R_16F, "f": runtime.CUDA_R_32F, "d": runtime.CUDA_R_64F}[gemm.dtype.char]
        is_double = gemm.dtype == np.float64
        factors = np.array([1, gemm.onto], np.float64 if is_double else np.float32)
        alpha = factors.ctypes.data
        b, a, c = ((x.address(addresses, scalars), kind, x.leading, x.step) for x in (gemm.b, gemm.a, gemm.c))
        blas.gemmStridedBatchedEx(
            self._blas,
            *(blas.CUBLAS_OP_T if x.is_turned else blas.CUBLAS_OP_N for x in (gemm.b, gemm.a)),
            *(gemm.columns, gemm.rows, gemm.inner),
            *(alpha, *b, *a, alpha + factors.itemsize, *c),
            gemm.batch,
            blas.CUBLAS_COMPUTE_64F if is_double else blas.CUBLAS_COMPUTE_32F,
            blas.CUBLAS_GEMM_DEFAULT,
        )

    def exported(self, memory: Memory, shape: tuple[int, ...], dtype: DType) -> Any:
        """A CuPy array over `memory`, for DLPack."""
        return cupy.ndarray(shape, dtype, memory)

    def imported(self, producer: Any) -> tuple[Memory, tuple[int, ...], DType]:
        """A dense copy of an array on this GPU that speaks DLPack."""
        given = cupy.from_dlpack(producer)
        array = given.copy(order="C")
        # The producer may write to its array, or free it, from another stream as soon as this returns.
        cupy.cuda.Stream.null.synchronize()
        return array.data, array.shape, array.dtype

    def unique_id(self) -> bytes:
        """What the ranks of one communicator must share."""
        return _nccl().get_unique_id()

    def communicator(self, size: int, identity: bytes, rank: int) -> Any:
        return _nccl().NcclCommunicator(size, identity, rank)

    def summed(self, communicator: Any, memory: Memory, nbytes: int, dtype: DType) -> Memory:
        """The sum over the ranks. A complex number is two real ones."""
        nccl, total, real = _nccl(), self.allocate(nbytes), np.finfo(dtype).dtype
        count, kind = nbytes // real.itemsize, {"f": nccl.NCCL_FLOAT32, "d": nccl.NCCL_FLOAT64}[real.char]
        communicator.allReduce(memory.ptr, total.ptr, count, kind, nccl.NCCL_SUM, cupy.cuda.Stream.null.ptr)
        return total
