"""The table of operations: how to write a row, and the sample inputs that rows share.

Each file in `rows/` has a list `ROWS`. A row is a function written against plain NumPy, with calls to try it on:

    row(np.sum, call(reals(3, 5), axis=1), call(integers(7)), reals(0))
    row(lambda x, v: x.__setitem__(0, v), call(reals(3), reals()), name="assign")

NumPy's answer is the expected one, and so is its exception. Every ndarray among the arguments, also in lists, tuples
and keywords, becomes an `Array` unless it is marked `plain`; the inexact ones are differentiated. The first call of a
row should be a typical one in float64: it is the one that always runs as machine code.
"""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_random = np.random.default_rng(0)


class Call(NamedTuple):
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class Plain:
    """An ndarray that is passed as it is, and is not differentiated."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array


class Row(NamedTuple):
    name: str
    function: Callable[..., Any]
    calls: list[Call]
    order: int
    tolerance: float
    covers: tuple[Any, ...]
    maps: bool


def call(*arguments: Any, **keywords: Any) -> Call:
    return Call(arguments, keywords)


def plain(array: Any) -> Plain:
    return Plain(np.asarray(array))


def row(
    function: Callable[..., Any],
    *calls: Any,
    name: str = "",
    order: int = 2,
    tolerance: float = 1,
    covers: Any = (),
    maps: bool = True,
) -> Row:
    """A row of the table.

    Args:
        calls: Each is a `call(...)`, or the only argument.
        name: Needed for a lambda.
        order: The highest derivative to check. Use 0 for samples that sit on a kink or hold NaN.
        tolerance: A factor on every tolerance, for an ill-conditioned operation.
        covers: The NumPy functions that a lambda stands for in the table of supported functions.
        maps: False if `vmap` must refuse the first call, because the operation reads its operands' values.
    """
    samples = [sample if isinstance(sample, Call) else call(sample) for sample in calls]
    covered = (*covers,) if isinstance(covers, tuple | list) else (covers,)
    return Row(name or function.__name__, function, samples, order, tolerance, (function, *covered), maps)


def reals(*shape: int, low: float = -2.0, high: float = 2.0, dtype: Any = np.float64) -> np.ndarray:
    """Values in random order, one from each of as many equal parts of the interval, so that no two are close."""
    size = int(np.prod(shape))
    fractions = (_random.permutation(size) + _random.uniform(0.1, 0.9, size)) / max(size, 1)
    return np.asarray((low + (high - low) * fractions).reshape(shape), dtype)


def positives(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    return reals(*shape, low=0.3, high=2.5, dtype=dtype)


def complexes(*shape: int, low: float = -2.0, high: float = 2.0, dtype: Any = np.complex128) -> np.ndarray:
    return np.asarray(reals(*shape, low=low, high=high) + 1j * reals(*shape, low=low, high=high), dtype)


def integers(*shape: int, low: int = -5, high: int = 6, dtype: Any = np.int64) -> np.ndarray:
    return np.asarray(_random.integers(low, high, shape), dtype)


def booleans(*shape: int) -> np.ndarray:
    return np.asarray(_random.random(shape) < 0.5)


def strided(array: np.ndarray) -> np.ndarray:
    """The same values as every second element of a longer array. The `Array` made from it is such a view too."""
    return np.repeat(array, 2, axis=-1)[..., ::2]


def transposed(array: np.ndarray) -> np.ndarray:
    """The same values in Fortran order. The `Array` made from it is a transposed view."""
    return np.asfortranarray(array)


def assorted(*shape: int, low: float = -2.0, high: float = 2.0, kinds: str = "fcib") -> list[np.ndarray]:
    """Arrays of one shape in several dtypes and layouts. `kinds` holds the wanted values of `dtype.kind`."""
    bounds = {"low": low, "high": high}
    whole = {"low": int(np.ceil(low)), "high": int(high) + 1}
    arrays = [
        reals(*shape, **bounds),
        reals(*shape, **bounds, dtype=np.float32),
        strided(reals(*shape, **bounds)),
        complexes(*shape, **bounds),
        integers(*shape, **whole),
        integers(*shape, **whole, dtype=np.int8),
        booleans(*shape),
    ]
    return [array for array in arrays if array.dtype.kind in kinds]


def each(function: Callable[..., Any], *variants: Any, shape: tuple[int, ...] = (3, 5), **options: Any) -> Row:
    """A row with each variant of the other arguments on one array, then the first on arrays of every kind."""
    calls = [v if isinstance(v, Call) else call(v) for v in variants] or [call()]
    arrays = [*assorted(*shape)[1:], transposed(reals(*shape)), reals(0, *shape[1:]), reals(), reals(7)]
    pairs = [*((reals(*shape), variant) for variant in calls), *((x, calls[0]) for x in arrays)]
    return row(function, *(call(x, *v.arguments, **v.keywords) for x, v in pairs), **options)


def discover() -> dict[str, Row]:
    """Every row, by `family.name`."""
    global _random
    rows: dict[str, Row] = {}
    for path in sorted(Path(__file__).with_name("rows").glob("*.py")):
        # One family's samples do not move when another's change.
        _random = np.random.default_rng(zlib.crc32(path.stem.encode()))
        for found in importlib.import_module(f"operations.rows.{path.stem}").ROWS:
            key = f"{path.stem}.{found.name}"
            if rows.setdefault(key, found) is not found:
                raise ValueError(f"Two rows are named {key}; give one a name.")
    return rows
