"""Discrete Fourier transforms."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from undertow.arrays.array import Array, apply, as_array, asarray, boxed
from undertow.arrays.dispatch import implements
from undertow.ir import Var
from undertow.numpy.layouts import like
from undertow.numpy.outputs import deliver
from undertow.numpy.shapes import on_last_axis
from undertow.primitives import fourier
from undertow.primitives.elementwise import cast
from undertow.primitives.library import conj
from undertow.primitives.views import full, joined, narrowed


def resized(axis: int, n: int, x: Var) -> Var:
    """`x` cut, or padded with zeros, to length `n` along an axis."""
    (have,) = x.shape[axis : axis + 1]
    if have == n:
        return x
    if have > n:  # type: ignore[operator]
        return narrowed(x, axis, 0, n)
    return joined([x, full((*x.shape[:axis], n - have, *x.shape[axis + 1 :]), 0, x.dtype)], axis)


def _inexact(x: Var, least: type[np.generic]) -> Var:
    return cast(x, np.promote_types(x.dtype if x.dtype.kind in "fc" else float, least))


def _complex(inverse: bool, axes: tuple[int, ...], lengths: tuple[int, ...], norm: str, x: Var) -> Var:
    if len(set(axes)) < len(axes):
        rest = _complex(inverse, axes[1:], lengths[1:], norm, x)
        return _complex(inverse, axes[:1], lengths[:1], norm, rest)
    for axis, n in zip(axes, lengths):
        x = resized(axis, n, x)
    from_end = tuple(axis - x.ndim for axis in axes)
    return fourier.fft(_inexact(x, np.complex64), axes=from_end, inverse=inverse, norm=norm) if axes else x


def _from_real(inverse: bool, axes: tuple[int, ...], lengths: tuple[int, ...], norm: str, x: Var) -> Var:
    if x.dtype.kind == "c":
        raise TypeError(f"rfft: expected real input, got {x.dtype}. Use fft, or take np.real first.")
    x, n = resized(axes[-1], lengths[-1], _inexact(x, np.float32)), lengths[-1]
    norm = fourier.OPPOSITE_NORM[norm] if inverse else norm
    half = on_last_axis(fourier.rfft, axes[-1], x, shape=(n // 2 + 1,), norm=norm)
    spectrum = _complex(False, axes[:-1], lengths[:-1], norm, half)
    return conj(spectrum) if inverse else spectrum


def _to_real(inverse: bool, axes: tuple[int, ...], lengths: tuple[int, ...], norm: str, x: Var) -> Var:
    x, norm = (x, norm) if inverse else (conj(x), fourier.OPPOSITE_NORM[norm])
    x, n = _complex(True, axes[:-1], lengths[:-1], norm, _inexact(x, np.complex64)), lengths[-1]
    return on_last_axis(fourier.irfft, axes[-1], resized(axes[-1], n // 2 + 1, x), shape=(n,), norm=norm)


# By the stem of a name: the op, and whether it runs backwards.
_KINDS = {
    "fft": (_complex, False),
    "ifft": (_complex, True),
    "rfft": (_from_real, False),
    "ihfft": (_from_real, True),
    "irfft": (_to_real, True),
    "hfft": (_to_real, False),
}


def checked_norm(name: str, norm: Any) -> str:
    if norm is not None and norm not in fourier.OPPOSITE_NORM:
        raise ValueError(f"{name}: invalid norm value {norm!r}; expected 'backward', 'ortho' or 'forward'.")
    return norm or "backward"


def axes_and_lengths(name: str, x: Array, s: Any, axes: Any, halved: bool = False) -> tuple[tuple[int, ...], ...]:
    """The axes to transform and their lengths in the signal. With `halved`, the last holds half a spectrum."""
    s, axes = (given if given is None or np.iterable(given) else [given] for given in (s, axes))
    if axes is None:
        axes = range(-(x.ndim if s is None else len(s)), 0)
    axes = tuple(normalize_axis_index(axis, x.ndim) for axis in axes)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"{name}: expected a length for each of the axes {axes}, got {s}.")
    lengths = [
        x.shape[axis] if n in (None, -1) else operator.index(n) for axis, n in zip(axes, s or [None] * len(axes))
    ]
    if halved and (s is None or s[-1] is None):
        lengths[-1] = 2 * (lengths[-1] - 1)
    if any(n < 1 for n in lengths):
        raise ValueError(f"{name}: invalid number of FFT data points {lengths}; each must be at least 1.")
    return axes, tuple(lengths)


def transform(stem: str, a: Any, s: Any, axes: Any, norm: Any) -> Array:
    """The transform of this name over several axes."""
    x, (op, inverse) = as_array(a), _KINDS[stem]
    axes, lengths = axes_and_lengths(stem, x, list(s) if np.iterable(s) else s, axes, op is _to_real)
    return boxed(apply((op, inverse, axes, lengths, checked_norm(stem, norm)), x))


def single_length(name: str, n: Any) -> list[Any]:
    if n is not None and n < 1:
        raise ValueError(f"{name}: invalid number of FFT data points ({n}); expected at least 1.")
    return [n]


def _declare(stem: str) -> None:
    def along_one(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
        x = as_array(a)
        return deliver(stem, like(x, transform(stem, x, single_length(stem, n), [axis], norm)), out)

    def over(default: Sequence[int] | None) -> Callable[..., Any]:
        def along_several(a: Any, s: Any = None, axes: Any = default, norm: Any = None, out: Any = None) -> Any:
            x = as_array(a)
            if stem == "rfft" and not x.ndim and s is None and axes is None:  # there is no axis to transform
                return deliver(stem, boxed(x.copy()), out)
            return deliver(stem, like(x, transform(stem, x, s, axes, norm)), out)

        return along_several

    for suffix, function in ("", along_one), ("2", over((-2, -1))), ("n", over(None)):
        if hasattr(np.fft, stem + suffix):
            implements(getattr(np.fft, stem + suffix))(function)


for _stem in _KINDS:
    _declare(_stem)


def _shifted(x: Any, axes: Any, direction: int) -> Any:
    x = as_array(x)
    axes = tuple(range(x.ndim) if axes is None else axes if np.iterable(axes) else [axes])
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes) if axes else x.copy("K")


@implements(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Any:
    return _shifted(x, axes, -1)


def _frequencies(original: Callable[..., Any], n: int, d: Any, dtype: Any, device: Any) -> Array:
    return asarray(asarray(original(n), device=device) / d, dtype)


def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    """As `numpy.fft.fftfreq`, as an `Array`."""
    return _frequencies(np.fft.fftfreq, n, d, dtype, device)


def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    """As `numpy.fft.rfftfreq`, as an `Array`."""
    return _frequencies(np.fft.rfftfreq, n, d, dtype, device)
