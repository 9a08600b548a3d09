"""`scipy.signal`: convolution and correlation in any number of dimensions."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.array_utils import normalize_axis_tuple

from undertow.numpy.shapes import moveaxis
from undertow.numpy.signal import convolved
from undertow.tracing.array import as_array
from undertow.tracing.dispatch import implements

_METHODS = ("auto", "direct", "fft")  # they differ only in rounding
_PADDING = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _convolve(name: str, in1: Any, in2: Any, mode: str, axes: Any = None) -> Any:
    a, b = as_array(in1), as_array(in2)
    if a.ndim != b.ndim:
        raise ValueError(f"{name}: expected operands with equally many axes, got shapes {a.shape} and {b.shape}.")
    if not a.ndim:
        return a * b
    if axes is None:
        return convolved(a, b, a.ndim, mode)
    axes = normalize_axis_tuple(axes, a.ndim)
    last = range(-len(axes), 0)
    return moveaxis(convolved(moveaxis(a, axes, last), moveaxis(b, axes, last), len(axes), mode), last, axes)


def _mirrored(kernel: Any) -> Any:
    kernel = as_array(kernel)
    return np.flip(kernel.conj() if kernel.dtype.kind == "c" else kernel)


@implements(scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve("convolve", in1, in2, mode) if method in _METHODS else NotImplemented


@implements(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return _convolve("correlate", in1, _mirrored(in2), mode) if method in _METHODS else NotImplemented


@implements(scipy.signal.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, b = as_array(in1), as_array(in2)
    if not a.size or not b.size:
        return NotImplemented
    result = _convolve("fftconvolve", a if a.dtype.kind in "fc" else a.astype(float), b, mode, axes)
    if mode != "same" or result.shape == a.shape:
        return result
    # SciPy also crops the axes that were only broadcast.
    return result[tuple(slice((n - m) // 2, (n - m) // 2 + m) for n, m in zip(result.shape, a.shape))]


@implements(scipy.signal.convolve2d)
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    a, b = as_array(in1), as_array(in2)
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"convolve2d: expected two matrices, got shapes {a.shape} and {b.shape}. Use convolve.")
    if boundary not in _PADDING or mode not in ("full", "same", "valid"):
        return NotImplemented
    if mode == "valid":
        return convolved(a, b, 2, mode)
    widths = [(n - 1, n - 1) if mode == "full" else (n // 2, (n - 1) // 2) for n in b.shape]
    options: Any = {"constant_values": fillvalue} if boundary == "fill" else {}
    padded = np.pad(a.astype(np.result_type(a.dtype, b.dtype)), widths, _PADDING[boundary], **options)  # type: ignore[call-overload]
    return convolved(padded, b, 2, "valid")
