"""SciPy's functions for `Array`s. Given no `Array`, each is SciPy's own, and so is every name that has no rule here.

The rules are in `rules/`. SciPy's ufuncs, such as `scipy.special.expit`, work on `Array`s without this package. Each
module is imported, together with its part of SciPy, on first use.
"""

import importlib as _importlib
from functools import partial as _partial
from typing import Any as _Any

from undertow.arrays.dispatch import TABLE as _TABLE

__all__ = ["fft", "linalg", "signal", "sparse", "special", "stats"]

for _family in "fft", "interpolate", "linalg", "ndimage", "signal", "spatial", "special", "stats":
    _TABLE.unloaded[_family] = _partial(_importlib.import_module, f"{__name__}.rules.{_family}")


def __getattr__(name: str) -> _Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}; it has {', '.join(__all__)}.")
    return _importlib.import_module(f"{__name__}.{name}")
