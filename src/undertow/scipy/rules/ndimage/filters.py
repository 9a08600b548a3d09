"""The kernels of `scipy.ndimage`'s linear filters."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.ndimage import _nd_image

from undertow.numpy.linalg.operands import call
from undertow.primitives import image_filters
from undertow.scipy.rules.ndimage.kernels import MODES, replaces_kernel
from undertow.tracing.array import Array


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
