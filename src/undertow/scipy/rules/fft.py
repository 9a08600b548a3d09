"""`scipy.fft`: Fourier, cosine and sine transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.fft

from undertow.arrays.array import apply, as_array, boxed
from undertow.arrays.dispatch import implements
from undertow.numpy.fft import transforms
from undertow.numpy.layouts import by_rule
from undertow.numpy.linalg.operands import call
from undertow.primitives import fourier
from undertow.runtime.values import Signature


def _offer(name: str, rule: Callable[..., Any]) -> None:
    implements(getattr(scipy.fft, name))(rule)


def _repeats(x: Any, axes: Any) -> bool:
    """Whether an axis is named twice, which NumPy allows and SciPy does not."""
    named = [axis + as_array(x).ndim if axis < 0 else axis for axis in axes] if np.iterable(axes) else []
    return len(set(named)) < len(named)


def _offer_fourier(stem: str) -> None:
    def along_one(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        *,
        plan: Any = None,
    ) -> Any:
        if plan is not None:
            return NotImplemented
        return transforms.transform(stem, x, transforms.single_length(stem, n), [axis], norm)

    def over(default: Any) -> Callable[..., Any]:
        def along_several(
            x: Any,
            s: Any = None,
            axes: Any = default,
            norm: Any = None,
            overwrite_x: bool = False,
            workers: Any = None,
            *,
            plan: Any = None,
        ) -> Any:
            if plan is not None or _repeats(x, axes):
                return NotImplemented
            return transforms.transform(stem, x, s, axes, norm)

        return along_several

    for suffix, function in ("", along_one), ("2", over((-2, -1))), ("n", over(None)):
        _offer(stem + suffix, function)


# The elements that the orthonormal transform weighs by sqrt(2): of its input, and of its output.
_ENDS: dict[tuple[str, int], tuple[list[int], list[int]]] = {
    ("dct", 1): ([0, -1], [0, -1]),
    ("dct", 2): ([], [0]),
    ("dct", 3): ([0], []),
    ("dst", 2): ([], [-1]),
    ("dst", 3): ([-1], []),
}


def _weighed(x: Any, ends: list[int], weight: float) -> Any:
    weights = np.ones(x.shape[-1], x.dtype)
    weights[ends] = weight
    return x * weights if ends else x


def _trigonometric(family: str, type: int, norm: str, orthogonalize: bool, x: Any) -> Any:
    """Along the last axis."""
    if x.dtype.kind == "c":
        real, imaginary = (_trigonometric(family, type, norm, orthogonalize, part) for part in (x.real, x.imag))
        return real + 1j * imaginary
    period = 2 * (x.shape[-1] + (0 if type != 1 else 1 if family == "dst" else -1))
    if not period:
        raise ValueError("dct: type 1 needs at least two points, got 1.")
    before, after = ([], []) if orthogonalize else _ENDS.get((family, type), ([], []))
    (y,) = call(fourier.trigonometric, _weighed(x, before, math.sqrt(0.5)), family=family, type=type)
    y = _weighed(y, after, math.sqrt(2))
    return y if norm == "ortho" else y * period ** (0.5 if norm == "backward" else -0.5)


@lru_cache(maxsize=1024)
def _trigonometric_strides(
    shape: tuple[int, ...], axes: tuple[int, ...], overwrite_x: bool, x: Signature
) -> tuple[int, ...]:
    """SciPy writes over its operand or a converted copy of it where it can, and so keeps the order of that."""
    small = x.miniature().astype(x.dtype)
    lengths = [small.shape[axis] + 1 if shape[axis] > x.shape[axis] else min(shape[axis], 2) for axis in axes]
    strides: tuple[int, ...] = scipy.fft.dctn(small, s=lengths, axes=axes, overwrite_x=overwrite_x).strides
    return strides


def _offer_trigonometric(stem: str) -> None:
    def along_several(
        x: Any,
        type: int = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: bool | None = None,
    ) -> Any:
        if _repeats(x, axes):
            return NotImplemented
        if type not in fourier.INVERSE_TYPE:
            raise ValueError(f"{stem}: expected type 1, 2, 3 or 4, got {type!r}.")
        given, norm = boxed(as_array(x)), transforms.checked_norm(stem, norm)
        x = given.astype(np.promote_types(given.dtype if given.dtype.kind in "fc" else float, np.float32))
        if stem.startswith("i"):
            type, norm = fourier.INVERSE_TYPE[type], fourier.OPPOSITE_NORM[norm]
        orthogonalize = norm == "ortho" if orthogonalize is None else orthogonalize
        axes, lengths = transforms.axes_and_lengths(stem, x, s, axes)
        for axis, n in zip(axes, lengths):
            rows = apply((transforms.resized, axis, n), x).swapaxes(axis, -1)
            x = _trigonometric(stem[-3:], type, norm, orthogonalize, rows).swapaxes(axis, -1)
        return by_rule(_trigonometric_strides, x, axes, bool(overwrite_x), given)

    def along_one(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
        orthogonalize: bool | None = None,
    ) -> Any:
        return along_several(
            x, type, transforms.single_length(stem, n), [axis], norm, overwrite_x, workers, orthogonalize
        )

    _offer(stem, along_one)
    _offer(stem + "n", along_several)


for _stem in "fft", "ifft", "rfft", "irfft", "hfft", "ihfft":
    _offer_fourier(_stem)
for _stem in "dct", "idct", "dst", "idst":
    _offer_trigonometric(_stem)

_offer("fftshift", transforms.fftshift)
_offer("ifftshift", transforms.ifftshift)
