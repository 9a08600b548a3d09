"""Fourier and cosine transforms. Axes are negative, and `norm` is one of NumPy's three names."""

from typing import Any

import numpy as np

from undertow.ir import Dim, Primitive, Shape, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.library import broadcasting
from undertow.primitives.rules import each
from undertow.primitives.sources import iota, length
from undertow.primitives.views import full

OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _library() -> Any:
    import scipy.fft

    return scipy.fft


def _fft(x: Any, axes: tuple[int, ...], inverse: bool, norm: str) -> Any:
    return (_library().ifftn if inverse else _library().fftn)(x, axes=axes, norm=norm)


# Complex to complex. The matrix of the transform is symmetric, so it is its own rule.
fft: Primitive = broadcasting("fft", _fft, lambda x, **_: x, each(lambda g, _, x, **params: fft(g, **params)))


def _multiplicities(half: Var, n: Dim) -> Var:
    """How often each frequency of a half spectrum stands in the whole one, of length `n`."""
    k = iota(shape=half.shape[-1:])
    return e.where(e.equal(k, 0) | e.equal(k * 2, length(n)), full((), 1, half.dtype), 2)


def _rfft_rule(g: Var, _: Var, x: Var, shape: Shape, norm: str) -> Var:
    return irfft(e.conjugate(g) / _multiplicities(g, x.shape[-1]), shape=x.shape[-1:], norm=OPPOSITE_NORM[norm])


def _irfft_rule(g: Var, _: Var, x: Var, shape: Shape, norm: str) -> Var:
    return e.conjugate(rfft(g, shape=x.shape[-1:], norm=OPPOSITE_NORM[norm])) * _multiplicities(x, g.shape[-1])


# Between n real numbers and n // 2 + 1 complex ones, along the last axis. `shape` holds the result's last length.
rfft: Primitive = broadcasting(
    "rfft",
    lambda x, shape, norm: _library().rfft(x, norm=norm),
    lambda x, shape, norm: Type(x.shape[:-1] + shape, np.promote_types(x.dtype, np.complex64)),
    each(_rfft_rule),
)
irfft: Primitive = broadcasting(
    "irfft",
    lambda x, shape, norm: _library().irfft(x, shape[0], norm=norm),
    lambda x, shape, norm: Type(x.shape[:-1] + shape, e.real_dtype(x.dtype)),
    each(_irfft_rule),
)

INVERSE_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}

# The orthonormal "dct" or "dst" along the last axis. Its transpose is its inverse.
trigonometric: Primitive = broadcasting(
    "trigonometric",
    lambda x, family, type: getattr(_library(), family)(x, type, norm="ortho"),
    lambda x, family, type: x,
    each(lambda g, _, x, family, type: trigonometric(g, family=family, type=INVERSE_TYPE[type])),
)
