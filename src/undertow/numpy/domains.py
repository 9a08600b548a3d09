"""`numpy.emath`: functions whose results turn complex outside their real domains."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from undertow.arrays.array import as_array
from undertow.arrays.dispatch import implements


def _beyond(x: Any, is_outside: Callable[[Any], Any]) -> Any:
    """`x`, made complex if a real function would be given an argument outside its domain."""
    x = as_array(x)
    if x.dtype.kind == "c" or not np.any(is_outside(x)):
        return x
    return x.astype(np.complex64 if x.dtype.char in "bBhHf" else np.complex128)


def _is_negative(x: Any) -> Any:
    return x < 0


def _extended(name: str, is_outside: Callable[[Any], Any]) -> None:
    implements(getattr(np.emath, name))(lambda x: getattr(np, name)(_beyond(x, is_outside)))


for _name in ("sqrt", "log", "log2", "log10"):
    _extended(_name, _is_negative)
for _name in ("arcsin", "arccos", "arctanh"):
    _extended(_name, lambda x: abs(x) > 1)


@implements(np.emath.logn)
def logn(n: Any, x: Any) -> Any:
    return np.log(_beyond(x, _is_negative)) / np.log(_beyond(n, _is_negative))


@implements(np.emath.power)
def power(x: Any, p: Any) -> Any:
    p = as_array(p)
    return np.power(_beyond(x, _is_negative), p * 1.0 if np.any(p < 0) else p)
