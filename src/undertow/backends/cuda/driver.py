"""Every call to CuPy. Nothing else in Undertow imports it.

All work goes to the legacy default stream, in order, and that is the only synchronisation: memory that is freed to
CuPy's pool is reused by later work on the same stream. A process uses one GPU.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from undertow.backends.cuda.plans import Gemm
from undertow.errors import DeviceError
from undertow.ir import DType

try:
    import cupy
except ImportError as error:
    raise DeviceError(f"The device 'cuda' needs CuPy: pip install 'undertow[cuda]'. ({error})") from error

T = TypeVar("T")
Memory: TypeAlias = Any  # has `ptr`, and goes back to the pool when the last reference to it does

# CuPy's own wrapper of NVRTC flushes subnormals to zero. Without contraction, a value that two kernels both compute has
# the same bits in both, which the gradient of `max` relies on.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "--disable-warnings")

_DISALLOW_REDUCED_PRECISION_REDUCTION = 16  # of cublasMath_t, for which CuPy has no name
_OUT_OF_MEMORY = 2  # as a status of the driver and of the runtime
# CuPy keeps the pinned memory through which it uploads, so no more than this goes that way without a wait.
_MAX_STAGED_BYTES = 16 << 20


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


def _empty_pool() -> None:
    """What does not come from CuPy's pool can have only the memory that the pool has given back."""
    cupy.get_default_memory_pool().free_all_blocks()


def _with_room(make: Callable[[], T]) -> T:
    """Make something that takes memory from outside the pool. Raises `MemoryError` if there is none."""
    for _ in range(2):
        try:
            return make()
        except (cupy.cuda.driver.CUDADriverError, cupy.cuda.runtime.CUDARuntimeError) as error:
            if error.status != _OUT_OF_MEMORY:
                raise
        _empty_pool()
    raise MemoryError("The GPU has no memory left for the code of a block. Free some arrays, or use a smaller batch.")


@contextmanager
def _using(stream: Any) -> Iterator[None]:
    """`with stream` would end by forgetting any stream that the user has chosen with `use`."""
    before = cupy.cuda.get_current_stream()
    try:
        stream.use()
        yield
    finally:
        before.use()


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
        self._staged_bytes = 0
        self._blas: int | None = None

    @contextmanager
    def current(self) -> Iterator[None]:
        """Both are settings of the thread, which the user's own CuPy code may have changed."""
        with self._on_device(), _using(cupy.cuda.Stream.null):
            yield

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        """A thread that has not used CUDA stays on this GPU: going back to GPU 0 would make a context there."""
        runtime = cupy.cuda.runtime
        before = runtime.getDevice() if cupy.cuda.driver.ctxGetCurrent() else self.number
        try:
            runtime.setDevice(self.number)
            yield
        finally:
            if before != self.number:
                runtime.setDevice(before)

    def upload(self, array: np.ndarray) -> Memory:
        """The host may change `array` at once. It waits for the GPU only after it has uploaded much."""
        self._staged_bytes += array.nbytes
        if self._staged_bytes <= _MAX_STAGED_BYTES:
            return cupy.array(array.reshape(-1).view(np.uint8)).data
        memory, dense = self.allocate(array.nbytes), np.ascontiguousarray(array)
        memory.copy_from_host(dense.ctypes.data, dense.nbytes)
        self._staged_bytes = 0
        return memory

    def download(self, memory: Memory, array: np.ndarray) -> None:
        """This waits for the GPU."""
        memory.copy_to_host(array.ctypes.data, array.nbytes)

    def copy(self, memory: Memory, nbytes: int) -> Memory:
        new = self.allocate(nbytes)
        new.copy_from_device_async(memory, nbytes)
        return new

    def load(self, code: bytes, names: Sequence[str]) -> dict[str, Any]:
        """Kernels by name. Each keeps the module loaded."""

        def kernels() -> dict[str, Any]:
            module = cupy.cuda.Module()
            module.load(code)
            return {name: module.get_function(name) for name in names}

        return _with_room(kernels)

    def launch(self, kernel: Any, blocks: int, threads: int, shared_bytes: int, *arguments: np.generic | Any) -> None:
        kernel((blocks,), (threads,), arguments, shared_bytes)

    def captured(self, launches: Callable[[], None]) -> Callable[[], None]:
        """A function that does what `launches` does, as one CUDA graph. Nothing runs now."""

        def capture() -> Callable[[], None]:
            with _using(stream := self._capturing):
                stream.begin_capture()
                try:
                    launches()
                finally:
                    graph = stream.end_capture()
            return graph.launch

        return _with_room(capture)

    @cached_property
    def _capturing(self) -> Any:
        # The default stream cannot be captured, nor used while a stream that blocks on it is.
        return cupy.cuda.Stream(non_blocking=True)

    def start_blas(self) -> None:
        """Make a handle of our own for `multiply`, since the user may have let CuPy's use TF32."""
        if self._blas is None:
            _empty_pool()
            handle = cupy.cuda.cublas.create()
            cupy.cuda.cublas.setMathMode(handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)
            self._blas = handle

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
        """A dense copy of an array that speaks DLPack, on this GPU or in managed memory.

        Call this outside `current`: CuPy, as a producer, takes the current stream for the one that writes its array.
        """
        with self._on_device():
            given = cupy.from_dlpack(producer)
            cupy.cuda.get_current_stream().synchronize()
            with _using(cupy.cuda.Stream.null):
                array = given.copy(order="C")
                # The producer may write to its array, or free it, from another stream as soon as this returns.
                cupy.cuda.Stream.null.synchronize()
        return array.data, array.shape, array.dtype

    def unique_id(self) -> bytes:
        """What the ranks of one communicator must share."""
        return _nccl().get_unique_id()

    def communicator(self, size: int, identity: bytes, rank: int) -> Any:
        _empty_pool()
        return _nccl().NcclCommunicator(size, identity, rank)

    def summed(self, communicator: Any, memory: Memory, nbytes: int, dtype: DType) -> Memory:
        """The sum over the ranks. A complex number is two real ones."""
        nccl, total, real = _nccl(), self.allocate(nbytes), np.finfo(dtype).dtype
        count, kind = nbytes // real.itemsize, {"f": nccl.NCCL_FLOAT32, "d": nccl.NCCL_FLOAT64}[real.char]
        communicator.allReduce(memory.ptr, total.ptr, count, kind, nccl.NCCL_SUM, cupy.cuda.Stream.null.ptr)
        return total
