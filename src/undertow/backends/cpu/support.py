"""Loading the support library, once for the process, and starting its threads."""

from __future__ import annotations

import ctypes
import importlib.util
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from undertow.backends.cpu import allocator, frames, linker, stopping, workers
from undertow.backends.cpu.assembler import Module, Variable
from undertow.backends.cpu.gemm import gemm_module, gemm_name
from undertow.backends.cpu.products import BLAS_NAMES, BLAS_SET_THREADS
from undertow.backends.cpu.target import Target

_CAPSULE_NAME = b"mem_handler"


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * 4),
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _for_good(thing: Any) -> Any:
    """Keep `thing` even through the interpreter's shutdown: arrays and workers may use it until the very end."""
    _python_function("Py_IncRef", None, ctypes.py_object)(thing)
    return thing


def _add_call_host(module: Module) -> None:
    """It calls `host(words)`, with the words as bytes: which call it is, then the address of each array."""
    with module.function(frames.CALL_HOST, "i1", "ptr", "ptr", "i64") as f:
        host, words, count = f.parameters
        state = f.call("PyGILState_Ensure", "i32")
        argument = f.call("PyBytes_FromStringAndSize", "ptr", words, count * 8)
        result = Variable(argument)
        with f.when(argument.ne(0)):
            result.set(f.call("PyObject_CallOneArg", "ptr", host, argument))
            f.call("Py_DecRef", "void", argument)
        f.call("Py_DecRef", "void", result.get())
        f.call("PyGILState_Release", "void", state)
        f.ret(result.get().ne(0))


def core_module(target: Target) -> Module:
    module = Module()
    allocator.add_allocator(module, target)
    workers.add_workers(module, target)
    stopping.add_poll(module)
    _add_call_host(module)
    return module


def _blas() -> ctypes.CDLL:
    """A copy of OpenBLAS of our own, so that turning its threads off leaves NumPy's copy as it is.

    Importing the package would load the library for all to see, and SciPy's own copy has the same symbols.
    """
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("scipy-openblas32 is not installed")
    return ctypes.CDLL(str(next((Path(spec.origin).parent / "lib").glob("libscipy_openblas*"))))


class Support:
    """
    Args:
        object_code: From LLVM's text to object code, through whatever cache the caller keeps.

    Attributes:
        allocator: NumPy's capsule for it, and the addresses of its `malloc` and `free`.
    """

    def __init__(self, target: Target, object_code: Callable[[str], bytes]) -> None:
        if os.name != "posix" or ctypes.sizeof(ctypes.c_void_p) != 8:
            raise RuntimeError("machine code needs 64-bit Linux or macOS")
        _for_good(linker.LOADED)
        self._target = target
        self._object_code = object_code
        exports = [*allocator.ALLOCATOR, workers.PARALLEL, workers.WORKER, workers.SLEEPERS]
        exports += [frames.CALL_HOST, stopping.POLL]
        self._core = core = self._load(core_module(target), exports)
        self._symbols: dict[str, Any] = {
            name: core[name] for name in (workers.PARALLEL, frames.CALL_HOST, stopping.POLL)
        }
        self._workers = 0

        handler = _for_good(_Handler(b"undertow", 1, None, tuple(core[name] for name in allocator.ALLOCATOR)))
        wrap = _python_function("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        capsule = _for_good(wrap(ctypes.addressof(handler), _for_good(_CAPSULE_NAME), None))
        self.allocator = capsule, core[allocator.MALLOC], core[allocator.FREE]

    def _load(self, module: Module, exports: list[str]) -> linker.Library:
        return _for_good(linker.linked(self._object_code(module.text()), {}, exports))

    def symbols(self, products: Iterable[str]) -> dict[str, int]:
        """The addresses that a block's code may call. Each matrix product is loaded when first asked for."""
        for name in sorted(set(products) - self._symbols.keys()):
            if name in (*BLAS_NAMES.values(), BLAS_SET_THREADS):
                self._symbols[name] = ctypes.cast(_for_good(_blas())[name], ctypes.c_void_p).value
            else:
                kind = next(kind for kind in BLAS_NAMES if name == gemm_name(kind))
                self._symbols[name] = self._load(gemm_module(kind, self._target), [name])[name]
        return self._symbols

    def start_workers(self, threads: int) -> None:
        start = _python_function("PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
        for worker in range(self._workers, threads - 1):
            # A worker must not allocate through Python: under tracemalloc it would wait for the GIL, and crash if
            # tracing had stopped meanwhile.
            if not (lock := _python_function("PyThread_allocate_lock", ctypes.c_void_p)()):
                return
            sleeper = self._core[workers.SLEEPERS] + 8 * workers.SLEEPER_WORDS * worker
            ctypes.c_void_p.from_address(sleeper + 8 * workers.LOCK).value = lock
            self._workers = worker + 1  # first, so that no interrupt can lead to two workers with one lock
            start(self._core[workers.WORKER], sleeper)

    def forget_workers(self) -> None:
        """For the child of a fork, which has none."""
        ctypes.memset(self._core[workers.SLEEPERS], 0, 8 * workers.SLEEPER_WORDS * self._workers)
        self._workers = 0
