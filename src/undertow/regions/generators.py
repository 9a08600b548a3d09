"""NumPy's bit generators and samplers, as machine code reaches them: through NumPy's C interface for random numbers."""

from __future__ import annotations

import ctypes
from functools import cache

import numpy as np

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_numpys(generator: object) -> bool:
    """Only of these is `state` known to be all that changes."""
    random = np.random
    return type(generator) in (random.PCG64, random.PCG64DXSM, random.MT19937, random.Philox, random.SFC64)


def copied(generator: np.random.BitGenerator) -> np.random.BitGenerator:
    new = type(generator)(0)
    new.state = generator.state
    return new


def address_of(generator: np.random.BitGenerator) -> int:
    return _pointer_in(generator.capsule, b"BitGenerator")


@cache
def sampler(name: str) -> int | None:
    function = getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value
