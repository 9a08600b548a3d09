"""What a report of a fault, or of a speed, should say of the machine."""

from __future__ import annotations

import os
import platform
from importlib import import_module, metadata

import numpy as np

from undertow import settings
from undertow.backends.cpu import target

_PACKAGES = ("undertow", "numpy", "scipy", "llvmlite", "scipy-openblas32")
_FEATURES = ("sse4.2", "avx", "avx2", "fma", "avx512f", "neon", "sve")


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _gpus() -> str:
    try:
        runtime = import_module("cupy.cuda.runtime")
        names = [runtime.getDeviceProperties(i)["name"].decode() for i in range(runtime.getDeviceCount())]
    except (ImportError, RuntimeError) as error:
        return f"no GPU ({str(error).strip().splitlines()[0]})"
    return ", ".join(f"cuda ({name})" for name in names) or "no GPU"


def facts() -> dict[str, str]:
    from llvmlite import binding

    processor, current = target.host(), settings.current
    features = " ".join(filter(processor.has, _FEATURES))
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]
    variables = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith("UNDERTOW_")]
    return {
        **{package: _version(package) for package in _PACKAGES},
        "LLVM": ".".join(map(str, binding.llvm_version_info)),
        "Python": f"{platform.python_implementation()} {platform.python_version()}",
        "system": platform.platform(),
        "processor": f"{processor.cpu}, {os.cpu_count()} cores, {8 * processor.vector_bytes}-bit vectors ({features})",
        "BLAS": f"scipy-openblas32 in machine code, {blas['name']} {blas.get('version', '')} in NumPy",
        "threads": str(current.threads),
        "devices": f"cpu, {_gpus()}",
        "compile": current.compile,
        "cache": str(current.cache_folder()),
        "environment": " ".join(variables) or "no UNDERTOW_ variable is set",
    }
