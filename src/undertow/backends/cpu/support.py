"""Loading the support library, once for the process, and starting its threads."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from undertow.backends.cpu import allocator, linker, runner, stopping, workers
from undertow.backends.cpu.assembler import Module
from undertow.backends.cpu.gemm import gemm_module, gemm_name
from undertow.backends.cpu.products import BLAS_NAMES, BLAS_SET_THREADS
from undertow.backends.cpu.target import Target
from undertow.counters import COUNTERS

# Places in NumPy's table of C functions, which NumPy never changes.
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyDataMem_SetHandler": 304}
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


def _word(address: int, word: int = 0) -> int:
    return ctypes.c_int64.from_address(address + 8 * word).value


def check_layouts() -> None:
    """Raise unless objects are laid out as the runner reads them."""
    array, items, content = np.empty(3), [None, Ellipsis], bytes(range(8))
    is_expected = (
        sys.implementation.name == "cpython"
        and os.name == "posix"
        and object.__basicsize__ == 16
        and ctypes.sizeof(ctypes.c_void_p) == 8
        and _word(id(array), runner.TYPE) == id(np.ndarray)
        and _word(id(array), runner.ARRAY_DATA) == array.ctypes.data
        and _word(id(array), runner.ARRAY_FLAGS) & 0xFFFF == array.flags.num
        and _word(id(items), runner.LIST_LENGTH) == len(items)
        and _word(_word(id(items), runner.LIST_ITEMS), 1) == id(Ellipsis)
        and ctypes.string_at(id(content) + 8 * runner.BYTES_CONTENT, 8) == content
    )
    if not is_expected:
        raise RuntimeError("machine code needs 64-bit CPython with the GIL, on Linux or macOS")


def core_module(target: Target) -> Module:
    module = Module()
    allocator.add_allocator(module, target)
    workers.add_workers(module, target)
    stopping.add_poll(module)
    runner.add_runner(module)
    return module


def _numpy_functions() -> dict[str, int]:
    unwrap = _python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = unwrap(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
    return {name: _word(table, place) for name, place in _NUMPY_FUNCTIONS.items()}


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
    """

    def __init__(self, target: Target, object_code: Callable[[str], bytes]) -> None:
        check_layouts()
        _for_good(linker.LOADED)
        self._target = target
        self._object_code = object_code
        exports = [*allocator.ALLOCATOR, workers.PARALLEL, workers.WORKER, workers.SLEEPERS]
        exports += [runner.RUN_QUEUE, runner.CALL_HOST, runner.CONTEXT, stopping.POLL]
        self._core = core = self._load(core_module(target), _numpy_functions(), exports)
        self._symbols: dict[str, Any] = {
            name: core[name] for name in (workers.PARALLEL, runner.CALL_HOST, stopping.POLL)
        }
        self._workers = 0

        handler = _for_good(_Handler(b"undertow", 1, None, tuple(core[name] for name in allocator.ALLOCATOR)))
        wrap = _python_function("PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
        capsule = _for_good(wrap(ctypes.addressof(handler), _for_good(_CAPSULE_NAME), None))
        counters = (
            ctypes.addressof(COUNTERS) + field.offset
            for field in (type(COUNTERS).native_ops, type(COUNTERS).interpreted_ops)
        )
        context = (ctypes.c_int64 * len(runner.Context)).from_address(core[runner.CONTEXT])
        context[:] = [id(None), id(np.ndarray), id(capsule), *counters]
        self.run_queue = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64)(core[runner.RUN_QUEUE])

    def _load(self, module: Module, imports: dict[str, int], exports: list[str]) -> linker.Library:
        return _for_good(linker.linked(self._object_code(module.text()), imports, exports))

    def symbols(self, products: Iterable[str]) -> dict[str, int]:
        """The addresses that a block's code may call. Each matrix product is loaded when first asked for."""
        for name in sorted(set(products) - self._symbols.keys()):
            if name in (*BLAS_NAMES.values(), BLAS_SET_THREADS):
                self._symbols[name] = ctypes.cast(_for_good(_blas())[name], ctypes.c_void_p).value
            else:
                kind = next(kind for kind in BLAS_NAMES if name == gemm_name(kind))
                self._symbols[name] = self._load(gemm_module(kind, self._target), {}, [name])[name]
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
