"""`dump`: values and their gradients as .npy files, with an index by source line."""

from __future__ import annotations

import csv
import itertools
import linecache
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from undertow.arrays.array import Array
from undertow.dtypes import is_bfloat16
from undertow.ir import Source
from undertow.recording import levels
from undertow.recording.batches import every_example
from undertow.recording.callsites import user_line
from undertow.recording.intercepting import Interceptor, Operation, intercepted_by, intercepting
from undertow.runtime.values import Value
from undertow.transforms import trees

INDEX = "index.csv"

_COLUMNS = ("file", "line", "name", "array", "gradient_of", "shape", "dtype", "code")
_MAX_NAME = 40
_serials = itertools.count()


class _Dumper(Interceptor):
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), open(self._folder / INDEX, "x", newline="", encoding="utf-8") as index:
            csv.writer(index).writerow(_COLUMNS)

    def record(self, operation: Operation) -> Sequence[Value]:
        return [self.dumped(result, operation.name) for result in operation.recorded(operation.operands)]

    def dumped(self, value: Value, name: str) -> Value:
        """Write `value` now. Returns a copy whose gradient is written when the innermost transform finds it."""
        source = user_line()
        written = self._write(every_example(value), source, name, "")
        level = levels.innermost([value])
        if level is None or level.transposed:  # the cotangents of a `jvp` are placeholders
            return value

        def pullback(cotangents: list[Any]) -> Sequence[Value]:
            self._write(every_example(cotangents[0]), source, name, written)
            return []

        with intercepted_by(()):
            return level.attach([], [value], pullback, ())[0]

    def _write(self, data: np.ndarray, source: Source, name: str, gradient_of: str) -> str:
        words = [Path(source.file).stem, str(source.line), name, *["gradient"] * bool(gradient_of)]
        stem = "-".join(re.sub(r"\W+", "_", word, flags=re.ASCII)[:_MAX_NAME] for word in words)
        for serial in _serials:
            path = self._folder / f"{serial:06}-{stem}.npy"
            with suppress(FileExistsError), open(path, "xb") as file:
                np.save(file, data.astype(np.float32) if is_bfloat16(data.dtype) else data)  # .npy has no bfloat16
                break
        with open(self._folder / INDEX, "a", newline="", encoding="utf-8") as index:
            code = linecache.getline(*source).strip()
            csv.writer(index).writerow([*source, name, path.name, gradient_of, data.shape, data.dtype, code])
        return path.name


def dump(folder: str | os.PathLike[str], value: Any = ..., name: str = "value") -> Any:
    """Write values, and their gradients when those are taken, as .npy files in `folder`, listed in its index.csv.

    `with dump(folder):` writes the result of every operation that this thread records inside. `x = dump(folder, x)`
    writes one array, or each in a container; its gradient is that of the uses of the result. No file is overwritten.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = ut.grad(lambda x: 3 * dump(folder, x * x, "square"))(2.0)
    ...     [float(np.load(file)) for file in sorted(Path(folder).glob("*.npy"))]
    [4.0, 3.0]
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"dump: expected a folder first, got {type(folder).__name__}. Write ut.dump(folder, value).")
    dumper = _Dumper(Path(folder))
    if value is ...:
        return intercepting(dumper)
    leaves, structure = trees.flatten(value)
    for position, (leaf, path) in enumerate(zip(leaves, structure.paths())):
        dumped = dumper.dumped(trees.numeric_value("dump", leaf), ".".join(map(str, (name, *path))))
        if isinstance(leaf, Array):
            leaves[position] = trees.array_like(leaf, dumped)
    return structure.unflatten(leaves)
