"""A stand-in for the parts of CuPy that need a GPU, so that whole programs can run on the device without one.

Use it as `pytest -p simulated`, or call `install`. All of Undertow runs as it is, its driver included. Each source is
compiled by the real NVRTC for `ARCHITECTURES`, and by the host's compiler for `harness.cpp`, which runs it and says
what it checks. The rest follows CuPy's source and NVIDIA's manuals, and raises `Fault` for what they forbid.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
import threading
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import cupy
import numpy as np

from undertow.backends.cuda import driver

ARCHITECTURES = os.environ.get("CUDA_ARCHITECTURES", "sm_80 sm_90").split()
CALLS: Counter[str] = Counter()  # made by the host
CONTEXTS: set[int] = set()  # the GPUs that have one
# Who has all the memory, so that there is none for modules, graphs and cuBLAS.
FULL = SimpleNamespace(by_pool=False, by_others=False)
PINNED: Counter[int] = Counter()  # by size, how many buffers CuPy has for uploads. It never frees them.

HERE = Path(__file__).parent
_FOLDER = Path(tempfile.mkdtemp(prefix="undertow-simulated-"))
_COMPILER = [os.environ.get("CXX", "g++"), "-std=gnu++20", "-shared", "-fPIC", "-pipe", "-ffp-contract=off", "-w"]
_CHECKED = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-fno-exceptions", "-nostdlib"]
_FREE, _UNWRITTEN, _WRITTEN = range(3)
_GRANULE = 512  # of CuPy's pool
_blas, _runtime = cupy.cuda.cublas, cupy.cuda.runtime
nvrtc_compiled = driver.compiled

atexit.register(shutil.rmtree, _FOLDER, ignore_errors=True)


class Fault(BaseException):
    """Not an `Exception`, so that nothing takes it for a reason to fall back."""


def _require(condition, rule):
    if not condition:
        raise Fault(rule)


def _built(source, *options):
    with tempfile.NamedTemporaryFile(dir=_FOLDER) as output:
        command = [*_COMPILER, *options, "-x", "c++", "-", "-o", output.name]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        _require(done.returncode == 0, done.stderr)
        return Path(output.name).read_bytes()


def _loaded(code, mode=ctypes.DEFAULT_MODE):
    descriptor, path = tempfile.mkstemp(".so", dir=_FOLDER)
    with open(descriptor, "wb") as file:
        file.write(code)
    return ctypes.CDLL(path, mode)


def compiled(source, architecture=None):
    for each in ARCHITECTURES:
        _require(nvrtc_compiled(source, each).startswith(b"\x7fELF"), "NVRTC gave no cubin")
        CALLS[each] += 1
    return _built(source, *_CHECKED, "-include", HERE / "harness.h")


_harness = _loaded(_built((HERE / "harness.cpp").read_text(), "-O2", "-U_FORTIFY_SOURCE"), ctypes.RTLD_GLOBAL)
_harness.harness_heap.restype = _harness.harness_states.restype = ctypes.c_void_p
_harness.harness_launch.restype = ctypes.c_char_p
_harness.harness_launch.argtypes = [
    ctypes.c_void_p,
    ctypes.c_uint,
    ctypes.c_uint,
    ctypes.c_size_t,
    *[ctypes.c_void_p] * 2,
]


def _host(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


_BASE, _SIZE = _harness.harness_heap(), _harness.harness_heap_bytes()
_HEAP, _STATES = _host(_BASE, _SIZE), _host(_harness.harness_states(), _SIZE)


def _elements(address, dtype, shape, strides, writing=False):
    """The only way from Python into the GPU's memory. `strides` count elements."""
    if 0 in shape:
        return np.empty(shape, dtype)
    size = np.dtype(dtype).itemsize
    _require(_BASE <= address < _BASE + _SIZE and address % size == 0, "not an aligned address on the GPU")
    steps = [stride * size for stride in strides]
    states = np.ndarray((*shape, size), np.uint8, _STATES, address - _BASE, (*steps, 1))
    _require(states.min() > _FREE, "outside any allocation")
    _require(writing or states.min() == _WRITTEN, "reading what nothing has written")
    states[...] = _WRITTEN
    return np.ndarray(shape, dtype, _HEAP, address - _BASE, steps)


def _bytes(address, nbytes, writing=False):
    return _elements(address, np.uint8, (nbytes,), (1,), writing)


class _PerThread(threading.local):
    def __init__(self):
        self.device, self.has_context = 0, False
        self.streams = defaultdict(lambda: Stream.null)  # the current one of each GPU
        self.entered = []


_thread = _PerThread()
_used: set[int] = set()
_staging: Counter[int] = Counter()  # the pinned buffers that the GPU may not have read yet


def setDevice(device):
    """Since CUDA 12, this makes a context."""
    _thread.device, _thread.has_context = device, True
    CONTEXTS.add(device)


def _on_own_gpu(call):
    setDevice(_thread.device)
    _used.add(_thread.device)
    _require(len(_used) == 1, f"{call} on whichever GPU the thread happens to have")


def get_current_stream():
    return _thread.streams[_thread.device]


def _on_default_stream(call):
    CALLS[call] += 1
    _on_own_gpu(call)
    _require(get_current_stream() is Stream.null, f"{call} on another stream, or in a capture")


def _take_memory_outside_pool(error):
    if FULL.by_pool or FULL.by_others:
        raise error


class CUDADriverError(RuntimeError):
    """CuPy's own needs NVIDIA's driver."""

    def __init__(self, status):
        self.status = status


class Device:
    compute_capability = "00"  # so that the disk cache never offers this code to a GPU

    def __init__(self, device=None):
        self.id = _thread.device if device is None else device

    def __enter__(self):
        self._before = _thread.device
        if self.id != self._before:
            setDevice(self.id)

    def __exit__(self, *exception):
        setDevice(self._before)


class Stream:
    """Work on any but the default stream is done only when something waits for it."""

    ptr = 0

    def __init__(self, non_blocking=False):
        self._is_non_blocking = non_blocking
        self._captured = None
        self._waiting = []

    def use(self):
        _thread.streams[_thread.device] = self

    def __enter__(self):
        _thread.entered.append(self)
        self.use()
        return self

    def __exit__(self, *exception):
        _thread.entered.pop()
        [Stream.null, *_thread.entered][-1].use()

    def _finish(self):
        while self._waiting:
            self._waiting.pop(0)()

    def begin_capture(self):
        _require(self._is_non_blocking and self._captured is None, "this stream cannot begin a capture")
        self._captured = []

    def end_capture(self):
        CALLS["capture"] += 1
        launches, self._captured = self._captured, None
        _take_memory_outside_pool(_runtime.CUDARuntimeError(2))
        return Graph(launches)

    def synchronize(self):
        CALLS["wait"] += 1
        self._finish()


Stream.null = Stream()


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self):
        _on_default_stream("graph")
        for launch in self._launches:
            launch()


class MemoryPointer:
    """As in CuPy's pool, memory that is freed is the next to be handed out. A gap follows each piece."""

    _free: ClassVar = defaultdict(list)
    _top = 0
    _room = 0
    live_bytes = 0

    def __init__(self, size):
        _on_default_stream("allocation")
        self.ptr, room = 0, _GRANULE << (size // _GRANULE).bit_length()
        if size:
            if not self._free[room]:
                if MemoryPointer._top + room > _SIZE:
                    raise MemoryError(f"Out of memory allocating {size} bytes.")
                self._free[room].append(MemoryPointer._top)
                MemoryPointer._top += room
            self._start, self._room = self._free[room].pop(), room
            self.ptr = _BASE + self._start
            _STATES[self._start : self._start + size] = _UNWRITTEN
            MemoryPointer.live_bytes += room

    def __del__(self, states=_STATES, free=_FREE):
        if self._room:
            states[self._start : self._start + self._room] = free
            self._free[self._room].append(self._start)
            type(self).live_bytes -= self._room

    def copy_to_host(self, mem, size):
        _on_default_stream("download")
        _staging.clear()
        if size:
            _host(mem, size)[:] = _bytes(self.ptr, size)

    def copy_from_host(self, mem, size):
        _on_default_stream("upload")
        _staging.clear()
        if size:
            _bytes(self.ptr, size, writing=True)[:] = _host(mem, size)

    def copy_from_device_async(self, src, size):
        _on_default_stream("copy")
        _bytes(self.ptr, size, writing=True)[:] = _bytes(src.ptr, size)


class Module:
    def load(self, cubin):
        _on_own_gpu("loading")
        _take_memory_outside_pool(CUDADriverError(2))
        self._library = _loaded(cubin)

    def get_function(self, name):
        return functools.partial(_launch, name, self._library[name])


def _launch(name, code, grid, block, args, shared_mem=0):
    pointer, *rest = args
    _require(type(pointer) is np.uint64 and all(x.size == 1 for x in rest), "CuPy would not pass these by value")
    words = rest[0].tobytes() if rest else None

    def run():
        fault = _harness.harness_launch(
            ctypes.cast(code, ctypes.c_void_p), *grid, *block, shared_mem, int(pointer), words
        )
        _require(not fault, f"{name}: {fault.decode()}")

    if get_current_stream()._captured is not None:
        get_current_stream()._captured.append(run)
    else:
        _on_default_stream("bind" if rest else "kernel")
        run()


class ndarray:
    _device_type = 2

    def __init__(self, shape, dtype, memptr):
        self.shape, self.dtype, self.data = shape, np.dtype(dtype), memptr

    def get(self):
        nbytes = int(np.prod(self.shape)) * self.dtype.itemsize
        return _bytes(self.data.ptr, nbytes).view(self.dtype).reshape(self.shape).copy()

    def fill(self, value):
        new = np.full(self.shape, value, self.dtype).reshape(-1).view(np.uint8)

        def write():
            _bytes(self.data.ptr, new.size, writing=True)[:] = new

        write() if get_current_stream() is Stream.null else get_current_stream()._waiting.append(write)

    def copy(self, order="C"):
        return _filled(self.get())

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        _require(not copy and dl_device in (None, self.__dlpack_device__()), "CuPy makes no copy on the GPU")
        if stream == 1:  # the default stream waits for the current one
            get_current_stream()._finish()
        return self

    def __dlpack_device__(self):
        return self._device_type, min(_used) if self._device_type == 2 else 0


def _filled(given):
    new = ndarray(given.shape, given.dtype, MemoryPointer(given.nbytes))
    new.fill(given)
    return new


def array(obj):
    _on_default_stream("upload")
    size = max(_GRANULE, 1 << (obj.nbytes - 1).bit_length())
    _staging[size] += 1
    PINNED[size] = max(PINNED[size], _staging[size])
    return _filled(obj)


def from_dlpack(array, *, copy=None):
    _require(array.__dlpack_device__()[0] in (2, 13), "CuPy takes arrays on the GPU, or managed ones, only")
    return array.__dlpack__(
        stream=1 if get_current_stream() is Stream.null else id(get_current_stream()), max_version=(1, 0), copy=copy
    )


_DTYPES = {_runtime.CUDA_R_16F: np.float16, _runtime.CUDA_R_32F: np.float32, _runtime.CUDA_R_64F: np.float64}
_COMPUTED_IN = {_blas.CUBLAS_COMPUTE_32F: np.float32, _blas.CUBLAS_COMPUTE_64F: np.float64}


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB, beta, C, Ctype, ldc,
    strideC, batchCount, computeType, algo,
):  # fmt: skip
    """`C = alpha op(A) op(B) + beta C`, on matrices that are stored column by column."""
    _on_default_stream("gemm")
    dtype, wide = _DTYPES[Ctype], _COMPUTED_IN[computeType]
    _require(Atype == Btype == Ctype and wide == np.promote_types(dtype, np.float32), "cuBLAS lacks these types")
    _require(max(m, n, k, lda, ldb, ldc, batchCount) < 1 << 31, "a length does not fit an int")
    alpha, beta = (_host(address, np.dtype(wide).itemsize).view(wide)[0] for address in (alpha, beta))

    def matrices(address, operation, rows, columns, leading, stride, writing=False):
        if operation == _blas.CUBLAS_OP_T:
            return matrices(address, _blas.CUBLAS_OP_N, columns, rows, leading, stride).mT
        _require(leading >= max(1, rows) and stride >= 0, "a leading dimension or a stride is too small")
        return _elements(address, dtype, (batchCount, rows, columns), (stride, 1, leading), writing)

    a, b = matrices(A, transa, m, k, lda, strideA), matrices(B, transb, k, n, ldb, strideB)
    c = matrices(C, _blas.CUBLAS_OP_N, m, n, ldc, strideC, writing=not beta)
    _require(not (np.shares_memory(c, a) or np.shares_memory(c, b)), "the result overlaps an operand")
    with np.errstate(all="ignore"):
        c[...] = alpha * (a.astype(wide) @ b.astype(wide)) + (beta * c if beta else 0)


class NcclCommunicator:
    """Over MPI, if there are several ranks."""

    def __init__(self, ndev, commId, rank):
        _on_own_gpu("a communicator")
        _require(commId == _UNIQUE_ID and 0 <= rank < ndev, "not a valid communicator")
        self._size = ndev

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        _on_default_stream("collective")
        _require(op == _NCCL.NCCL_SUM and stream == 0, "not a sum on the default stream")
        dtype = {_NCCL.NCCL_FLOAT32: np.float32, _NCCL.NCCL_FLOAT64: np.float64}[datatype]
        total = _elements(sendbuf, dtype, (count,), (1,)).copy()
        if self._size > 1:
            from mpi4py import MPI

            total = MPI.COMM_WORLD.allreduce(total)
        _elements(recvbuf, dtype, (count,), (1,), writing=True)[:] = total


def _constants(module, prefix):
    return {name: getattr(module, name) for name in dir(module) if name.startswith(prefix)}


_UNIQUE_ID = bytes(128)
_NCCL = SimpleNamespace(
    NcclCommunicator=NcclCommunicator, get_unique_id=lambda: _UNIQUE_ID, NCCL_SUM=0, NCCL_FLOAT32=7, NCCL_FLOAT64=8
)
CUPY = SimpleNamespace(
    array=array,
    ndarray=ndarray,
    from_dlpack=from_dlpack,
    get_default_memory_pool=lambda: SimpleNamespace(free_all_blocks=lambda: setattr(FULL, "by_pool", False)),
    cuda=SimpleNamespace(
        Device=Device,
        Stream=Stream,
        Graph=Graph,
        Module=Module,
        MemoryPointer=MemoryPointer,
        alloc=MemoryPointer,
        nvrtc=cupy.cuda.nvrtc,
        nccl=_NCCL,
        get_current_stream=get_current_stream,
        driver=SimpleNamespace(ctxGetCurrent=lambda: int(_thread.has_context), CUDADriverError=CUDADriverError),
        runtime=SimpleNamespace(
            getDeviceCount=lambda: 2,
            getDevice=lambda: _thread.device,
            setDevice=setDevice,
            **_constants(_runtime, "CUDA"),
        ),
        cublas=SimpleNamespace(
            create=lambda: _take_memory_outside_pool(RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")) or 1,
            setMathMode=lambda handle, mode: None,
            gemmStridedBatchedEx=gemmStridedBatchedEx,
            **_constants(_blas, "CUBLAS_"),
        ),
    ),
)


def install():
    driver.cupy, driver.compiled, driver._nccl = CUPY, compiled, lambda: _NCCL


def pytest_configure():
    install()


def pytest_terminal_summary(terminalreporter):
    if not CALLS:  # other processes made them
        return
    terminalreporter.write_line(
        "On the simulated GPU: " + ", ".join(f"{n} {call}" for call, n in sorted(CALLS.items()))
    )


def pytest_ignore_collect(collection_path):
    return collection_path.name == "test_with_pytorch.py" or None
