"""NumPy's bit generators and samplers, as machine code reaches them: through NumPy's C interface for random numbers."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from undertow.regions.gaussians import PAIRED_NORMAL, PairedBits

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


# What a program draws from, or a run from a copy of that.
Source: TypeAlias = "np.random.BitGenerator | np.random.RandomState | PairedBits"


def source_of(generator: np.random.Generator | np.random.RandomState) -> Source:
    return generator.bit_generator if isinstance(generator, np.random.Generator) else generator


def bits_of(source: Source) -> Any:
    """A `RandomState` may share its bit generator with another source."""
    return source._bit_generator if isinstance(source, np.random.RandomState) else source


def is_numpys(source: Source) -> bool:
    """Only of these is the state known to be all that changes."""
    random = np.random
    return type(bits_of(source)) in (random.PCG64, random.PCG64DXSM, random.MT19937, random.Philox, random.SFC64)


def _state_of(source: Source) -> Any:
    return source.get_state(legacy=False) if isinstance(source, np.random.RandomState) else source.state


def copied(source: Source) -> Source:
    state = _state_of(source)
    bits = getattr(np.random, state["bit_generator"])(0)
    new = bits if isinstance(source, np.random.BitGenerator) else PairedBits(bits)
    new.state = state
    return new


def catch_up(source: Source, copy: Source) -> None:
    if isinstance(source, np.random.RandomState):
        source.set_state(_state_of(copy))
    else:
        source.state = _state_of(copy)


def address_of(copy: Any) -> int:
    return copy.address if isinstance(copy, PairedBits) else _pointer_in(copy.capsule, b"BitGenerator")


@cache
def sampler(name: str) -> int | None:
    if name == "paired_normal":
        return PAIRED_NORMAL
    function = getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value
