"""autograd's convolution, which differs from SciPy's in its arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

__all__ = ["convolve"]


def _kept(mode: str, a: int, b: int) -> range:
    """The positions in the full convolution of lengths `a` and `b` that a mode keeps."""
    spans = {"full": (0, a + b - 1), "same": ((b - 1) // 2, a), "valid": (min(a, b) - 1, abs(a - b) + 1)}
    if mode not in spans:
        raise ValueError(f"convolve: expected a mode among {', '.join(spans)}, got {mode!r}.")
    start, count = spans[mode]
    return range(start, start + count)


def _arranged(x: Any, convolved: Any, summed: Any) -> Any:
    """`x` with its other axes first, then the summed ones, then the convolved ones."""
    named = [*summed, *convolved]
    return np.moveaxis(x, named, range(x.ndim - len(named), x.ndim))


def convolve(A: Any, B: Any, axes: Any = None, dot_axes: Any = None, mode: str = "full") -> Any:
    """Convolve along the pairs of `axes` (by default, all), and sum products along the pairs of `dot_axes`.

    The result has the other axes of `A`, then those of `B`, then the convolved ones.
    """
    axes = (range(A.ndim), range(A.ndim)) if axes is None else axes
    dot_axes = ((), ()) if dot_axes is None else dot_axes
    lengths = [(A.shape[i], B.shape[j]) for i, j in zip(*axes, strict=True)]
    if mode == "valid" and any(a < b for a, b in lengths) and any(a > b for a, b in lengths):
        raise ValueError(f"convolve: mode 'valid' needs one array to be no shorter on any axis, got lengths {lengths}.")
    A, B = _arranged(A, axes[0], dot_axes[0]), _arranged(B, axes[1], dot_axes[1])
    swapped = math.prod(a for a, _ in lengths) < math.prod(b for _, b in lengths)
    signal, kernel = (B, A) if swapped else (A, B)

    # Each convolved axis of the signal becomes two: the position in the kernel, and then that in the result.
    rank, shared = len(lengths), len(lengths) + len(dot_axes[0])
    first, free = signal.ndim - rank, (signal.ndim - shared, kernel.ndim - shared)
    for number, (a, b) in enumerate(lengths):
        kept, axis, width = _kept(mode, a, b), first + number, a if swapped else b
        index = np.add.outer(-np.arange(width), kept)
        margins = [(0, 0)] * signal.ndim
        margins[axis] = max(0, width - 1 - kept.start), max(0, kept.stop - signal.shape[axis])
        windows = np.take(np.pad(signal, margins) if any(margins[axis]) else signal, index + margins[axis][0], axis)
        signal = np.moveaxis(windows, axis + 1, -1)
    result = np.tensordot(kernel, signal, (range(free[1], kernel.ndim), range(free[0], free[0] + shared)))
    return result if swapped else np.moveaxis(result, range(free[1]), range(free[0], sum(free)))
