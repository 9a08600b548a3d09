"""The kernels of `scipy.ndimage`'s linear filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.ndimage import _nd_image

from undertow.arrays.array import Array
from undertow.numpy.linalg.operands import call
from undertow.primitives import image_filters
from undertow.scipy.rules.ndimage.kernels import MODES, replaces_kernel

_GAUSSIAN, _BOX = 0, 1  # SciPy's codes for its filters of a Fourier transform


def _correlated(x: Any, weights: Any, output: Any, code: int, cval: Any, origins: Any, uniform: bool = False) -> Any:
    mode, origins = MODES[code].removeprefix("grid-"), tuple(map(int, origins))
    x = x.astype(x.dtype if x.dtype == output.dtype else float, copy=False)
    inner: Any = ...
    if mode == "constant" and (isinstance(cval, Array) or cval != 0):
        margins = image_filters.margins_of(weights.shape, origins)
        inner = tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, margins))
        x = np.pad(x, margins, constant_values=cval)
    (result,) = call(image_filters.correlate, x, weights, origins=origins, mode=mode, uniform=uniform)
    return result[inner]


def _along(x: Any, weights: Any, axis: int, output: Any, code: int, cval: Any, origin: int, uniform: bool) -> Any:
    shape, origins = [1] * x.ndim, [0] * x.ndim
    shape[axis], origins[axis] = len(weights), origin
    return _correlated(x, weights.reshape(shape), output, code, cval, origins, uniform)


@replaces_kernel(_nd_image.correlate, 2)
def correlate(x: Any, weights: Any, output: Any, code: int, cval: Any, origins: Any) -> Any:
    return _correlated(x, weights, output, code, cval, origins) if x.ndim else NotImplemented


@replaces_kernel(_nd_image.correlate1d, 3)
def correlate1d(x: Any, weights: Any, axis: int, output: Any, code: int, cval: Any, origin: int) -> Any:
    return _along(x, weights, axis, output, code, cval, origin, uniform=False)


@replaces_kernel(_nd_image.uniform_filter1d, 3)
def uniform_filter1d(x: Any, size: int, axis: int, output: Any, code: int, cval: Any, origin: int) -> Any:
    return _along(x, np.full(size, 1 / size), axis, output, code, cval, origin, uniform=True)


@replaces_kernel(_nd_image.spline_filter1d, 3)
def spline_filter1d(x: Any, order: int, axis: int, output: Any, code: int) -> Any:
    options = {"order": int(order), "axis": axis, "mode": MODES[code], "transposed": False}
    return call(image_filters.spline_filter, x.astype(float, copy=False), **options)[0]


def _frequencies(shape: tuple[int, ...], n: int, real_axis: int) -> list[np.ndarray]:
    """Along each axis of a transform. If `n` is not negative, it is the length of the axis that `rfft` has halved."""
    lines = [np.arange(m) / n if n >= 0 and axis == real_axis else np.fft.fftfreq(m) for axis, m in enumerate(shape)]
    return list(np.meshgrid(*lines, indexing="ij", sparse=True))


@replaces_kernel(_nd_image.fourier_filter, 4)
def fourier_filter(x: Any, widths: Any, n: int, axis: int, output: Any, kind: int) -> Any:
    if kind not in (_GAUSSIAN, _BOX):
        return NotImplemented
    for width, f in zip(widths, _frequencies(x.shape, n, axis)):
        if kind == _GAUSSIAN:
            x = x * np.exp(-2 * (np.pi * f * width) ** 2)
        else:  # for a box of no width, SciPy keeps only the mean
            x = x * np.where((width > 0) | (f == 0), np.sinc(f * width), 0)
    return x


@replaces_kernel(_nd_image.fourier_shift, 4)
def fourier_shift(x: Any, shifts: Any, n: int, axis: int, output: Any) -> Any:
    for shift, f in zip(shifts, _frequencies(x.shape, n, axis)):
        x = x * np.exp(-2j * np.pi * f * shift)
    return x
