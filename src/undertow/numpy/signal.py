"""Convolution and correlation."""

from __future__ import annotations

from typing import Any

import numpy as np

from undertow.arrays.array import Array, apply, as_array
from undertow.arrays.dispatch import implements
from undertow.arrays.ops import promoted
from undertow.ir import Var
from undertow.primitives import convolution

_MODES = ("valid", "same", "full")


def _convolution(shape: tuple[int, ...], mode: str, method: str, a: Var, b: Var) -> Var:
    return convolution.convolve(*promoted(a, b), shape=shape, mode=mode, method=method)


def convolved(a: Array, b: Array, ndim: int, mode: str, method: str = "direct") -> Array:
    """The convolution over the last `ndim` axes; the others broadcast. With "same" it has the lengths of `a`."""
    if mode not in _MODES:
        raise ValueError(f"convolve: mode must be one of {_MODES}, got {mode!r}.")
    pairs = list(zip(a.shape[-ndim:], b.shape[-ndim:]))
    if any(0 in pair for pair in pairs):
        raise ValueError(f"convolve: operands cannot be empty, got shapes {a.shape} and {b.shape}.")
    if mode == "valid":
        if any(m < n for m, n in pairs):
            if any(m > n for m, n in pairs):
                raise ValueError(
                    f"convolve: for mode 'valid', one operand must be at least as large as the other along every "
                    f"axis, got shapes {a.shape} and {b.shape}. Use mode 'same' or 'full'."
                )
            a, b = b, a
        return apply((_convolution, tuple(abs(m - n) + 1 for m, n in pairs), mode, method), a, b)
    whole = apply((_convolution, tuple(m + n - 1 for m, n in pairs), "full", method), a, b)
    return whole if mode == "full" else whole[..., *(slice((n - 1) // 2, (n - 1) // 2 + m) for m, n in pairs)]


def _vectors(name: str, *things: Any) -> list[Array]:
    arrays = list(map(as_array, things))
    if any(x.ndim != 1 for x in arrays):
        raise ValueError(
            f"{name}: expected vectors, got shapes {[x.shape for x in arrays]}. Use undertow.scipy.signal.{name}."
        )
    return arrays


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    longer, shorter = sorted(
        _vectors("convolve", *(x if np.ndim(x) else as_array(x)[None] for x in (a, v))), key=len, reverse=True
    )
    return convolved(longer, shorter, 1, _MODES[mode] if mode in (0, 1, 2) else mode)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    a, v = _vectors("correlate", a, v)
    v = v.conj() if v.dtype.kind == "c" else v
    # NumPy slides the shorter along the longer, which decides the side that "same" leans to.
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1].copy()
