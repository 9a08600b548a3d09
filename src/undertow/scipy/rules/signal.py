"""`scipy.signal`: convolution and correlation in any number of dimensions."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import scipy.signal
from numpy.lib.array_utils import normalize_axis_tuple

from undertow.arrays.array import as_array, in_order
from undertow.arrays.dispatch import implements
from undertow.numpy.layouts import by_rule
from undertow.numpy.shapes import moveaxis
from undertow.numpy.signal import convolved
from undertow.runtime import orders
from undertow.runtime.values import Signature
from undertow.scipy.rules import recursive_filters  # noqa: F401

_METHODS = ("auto", "direct", "fft")
_PADDING = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}


def _convolve(name: str, in1: Any, in2: Any, mode: str, method: str, axes: Any = None) -> Any:
    a, b = as_array(in1), as_array(in2)
    if a.ndim != b.ndim:
        raise ValueError(f"{name}: expected operands with equally many axes, got shapes {a.shape} and {b.shape}.")
    if not a.ndim:
        return a * b
    if axes is None:
        return convolved(a, b, a.ndim, mode, method)
    axes = normalize_axis_tuple(axes, a.ndim)
    last = range(-len(axes), 0)
    return moveaxis(convolved(moveaxis(a, axes, last), moveaxis(b, axes, last), len(axes), mode, method), last, axes)


def _mirrored(kernel: Any) -> Any:
    kernel = as_array(kernel)
    return np.flip(kernel.conj() if kernel.dtype.kind == "c" else kernel)


@lru_cache(maxsize=1024)
def _fourier_strides(shape: tuple[int, ...], axes: Any, a: Signature, b: Signature) -> tuple[int, ...]:
    """SciPy only multiplies along an axis on which an operand has length 1, so the operands' order may show."""
    strides: tuple[int, ...] = scipy.signal.fftconvolve(a.miniature(), b.miniature(), axes=axes).strides
    return strides


@lru_cache(maxsize=1024)
def _chosen_method(first: tuple[int, ...], second: tuple[int, ...], mode: str) -> str:
    return str(scipy.signal.choose_conv_method(np.broadcast_to(0.0, first), np.broadcast_to(0.0, second), mode))


def _resolved(method: str, a: Any, b: Any, mode: str) -> str:
    """The method that SciPy takes."""
    if method != "auto":
        return method
    if a.dtype == b.dtype == bool or a.ndim != b.ndim or not (a.ndim and a.size and b.size):
        return "direct"
    return _chosen_method(a.shape, b.shape, mode)


def _laid_out(result: Any, a: Any, b: Any, mode: str, method: str, is_swapped: bool = False) -> Any:
    """The result of `convolve` or `correlate`, as it lies in memory after this method of SciPy's."""
    if result.ndim < 2:
        return result
    if method == "fft":
        return by_rule(_fourier_strides, result, None, a, b)
    # Where SciPy exchanges the operands it reverses the result, which is a view unless it has to be conjugated too.
    if (is_swapped or (mode == "full" and b.size > a.size)) and result.dtype.kind != "c":
        return np.flip(in_order(as_array(np.flip(result)), orders.C))
    return in_order(result, orders.C)


@implements(scipy.signal.convolve)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    if method not in _METHODS:
        return NotImplemented
    a, b = as_array(in1), as_array(in2)
    method = _resolved(method, a, b, mode)
    return _laid_out(_convolve("convolve", a, b, mode, method), a, b, mode, method)


@implements(scipy.signal.correlate)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    if method not in _METHODS:
        return NotImplemented
    a, b = as_array(in1), _mirrored(in2)
    is_swapped = method == "direct" and mode == "valid" and b.size > a.size
    method = _resolved(method, a, b, mode)
    return _laid_out(_convolve("correlate", a, b, mode, method), a, b, mode, method, is_swapped)


def _by_fourier(name: str, method: str, in1: Any, in2: Any, mode: str, axes: Any) -> Any:
    a, b = as_array(in1), as_array(in2)
    if not a.size or not b.size:
        return NotImplemented
    result = _convolve(name, a if a.dtype.kind in "fc" else a.astype(float), b, mode, method, axes)
    if mode == "same" and result.shape != a.shape:  # SciPy also crops the axes that were only broadcast
        result = result[tuple(slice((n - m) // 2, (n - m) // 2 + m) for n, m in zip(result.shape, a.shape))]
    axes = axes if axes is None or not a.ndim else normalize_axis_tuple(axes, a.ndim)
    return by_rule(_fourier_strides, result, axes, a, b)


@implements(scipy.signal.fftconvolve)
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    return _by_fourier("fftconvolve", "fft", in1, in2, mode, axes)


@implements(scipy.signal.oaconvolve)
def oaconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    return _by_fourier("oaconvolve", "overlap-add", in1, in2, mode, axes)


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
