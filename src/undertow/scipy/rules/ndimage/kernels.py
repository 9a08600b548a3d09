"""What the rules for `scipy.ndimage`'s kernels share: the codes of the modes, and results that go into an argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.ndimage import _ni_support

from undertow.arrays import ops, shadows
from undertow.arrays.array import Array, as_array, cell
from undertow.arrays.dispatch import implements
from undertow.numpy.fallback import values_of
from undertow.recording.recorder import record

MODES = ("nearest", "wrap", "reflect", "mirror", "constant", "grid-wrap", "grid-constant")


def _is_supported(array: Any) -> bool:
    return bool(array.dtype.kind in "biu" or array.dtype.char in "fdFD")


def _with_output(kernel: Any, position: int, *arguments: Any) -> np.ndarray:
    output = arguments[position].copy()
    kernel(*arguments[:position], output, *arguments[position + 1 :])
    return output


def replaces_kernel(kernel: Any, position: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Enter a function that returns what a kernel writes to its argument at `position`. The first is the image."""

    def enter(compute: Callable[..., Any]) -> Callable[..., Any]:
        @implements(kernel)
        def rule(*arguments: Any) -> Any:
            image, output = arguments[0], arguments[position]
            if not (image.size and output.size and _is_supported(image) and _is_supported(output)):
                return NotImplemented
            is_rounded = output.dtype.kind not in "fc"
            if is_rounded:  # so the result has no gradient
                result = values_of(_with_output, kernel, position, *arguments)
            elif (result := compute(as_array(image), *arguments[1:])) is NotImplemented:
                return result
            (output if isinstance(output, Array) or is_rounded else shadows.of(output))[...] = result
            return None

        return compute

    return enter


@implements(_ni_support._get_output)
def new_output(output: Any, image: Any, shape: Any = None, complex_output: bool = False) -> Any:
    """An ndarray would serve too, but would need a shadow, which slows the rest of the program."""
    if isinstance(output, Array | np.ndarray):
        return NotImplemented
    dtype = _ni_support._get_output(output, np.empty(0, image.dtype), None, complex_output).dtype
    shape = image.shape if shape is None else shape
    if dtype.kind not in "fc" or not all(isinstance(n, int | np.integer) for n in shape):
        return NotImplemented
    return cell(record((ops.zeros, tuple(map(int, shape)), dtype)))
