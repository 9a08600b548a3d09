"""`numpy.fft`, whose functions here also accept lists of `Array`s. It is the Array API's `fft` extension too."""

from typing import Any as _Any

import numpy.fft as _original

from undertow.numpy import namespace as _namespace
from undertow.numpy.fft import transforms  # noqa: F401

__all__ = list(_original.__all__)


def __getattr__(name: str) -> _Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _namespace.counterpart(getattr(_original, name)))


def __dir__() -> list[str]:
    return __all__
