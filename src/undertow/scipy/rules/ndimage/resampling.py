"""The kernels of `scipy.ndimage`'s geometric transforms, which evaluate a spline with one coefficient for each pixel.

A mode may jump at the border, and order 0 does so halfway between pixels. So coordinates are computed in the kernels'
own order of operations, and fall on the same side.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.ndimage import _nd_image, affine_transform

from undertow.arrays.array import apply
from undertow.ir import Var
from undertow.primitives import elementwise as e
from undertow.primitives.image_filters import sources
from undertow.primitives.indexing import gather
from undertow.primitives.sources import INDEX, length
from undertow.primitives.views import full
from undertow.scipy.rules.ndimage.kernels import MODES, replaces_kernel
from undertow.scipy.rules.taps import DOUBLE, Taps, any_of, clamped, consecutive, filled, weighted_sum

# How the coefficients go on beyond the border. For "grid-constant" they have been given a frame of the constant.
_EXTENSIONS = {"nearest": "nearest", "grid-constant": "nearest", "reflect": "reflect", "grid-wrap": "wrap"}
_MARGIN = 8  # more than the taps of any order
# Versions differ in when they add an affine map's offset. Added first, this one is lost to rounding.
_OFFSET_COMES_LAST = bool(affine_transform([[0, 0], [1, 1]], [[2.0**60, -(2.0**60)], [0, 0]], (1, 0), order=0)[1, 1])


def _folded(x: Var, n: Var, mode: str) -> Var:
    """The coordinate that `x` stands for on a line of length `n`, within a pixel of that line."""
    period = {"wrap": n - 1, "mirror": n * 2 - 2, "reflect": n * 2, "grid-wrap": n}[mode]
    rest = e.fmod(e.absolute(x), e.maximum(period, 1))
    if mode == "wrap":
        below, above = period - rest, rest
    elif mode == "grid-wrap":
        below, above = e.where(rest < 1, -rest, period - rest), rest
    elif mode == "mirror":
        below, above = e.where(rest >= n - 1, period - rest, rest), e.where(rest >= n, period - rest, rest)
    else:
        below, above = e.where(rest > n, period - rest, rest - 1), e.where(rest >= n, period - rest - 1, rest)
    return e.where((x < 0) | (x > n - 1), e.where(n > 1, e.where(x < 0, below, above), 0), x)


def _weights(fraction: Var, order: int) -> list[Var]:
    """The B-splines on whole numbers, by the recurrence of Cox and de Boor."""
    weights = [full((), 1, DOUBLE)]
    for degree in range(1, order + 1):
        shares = [weight * (1 / degree) for weight in weights]
        falling = [share * ((tap + 1) - fraction) for tap, share in enumerate(shares)]
        rising = [share * (fraction + (degree - 1 - tap)) for tap, share in enumerate(shares)]
        weights = [falling[0], *(a + b for a, b in zip(falling[1:], rising)), rising[-1]]
    return weights


def _taps(x: Var, n: Var, places: Var, order: int, mode: str) -> tuple[Taps, Var]:
    """The taps along one axis, and whether each point gets the constant instead."""
    if mode == "constant":
        is_outside = ~((x >= 0) & (x <= n - 1))
    elif mode in ("nearest", "grid-constant"):
        is_outside = full(x.shape, False, np.dtype(bool))
    else:
        x = _folded(x, n, mode)
        is_outside = e.isnan(x)
    # Further out than this, all taps have one place.
    x = clamped(e.where(is_outside, 0, x), 0.5 - _MARGIN / 2, n + (_MARGIN / 2 - 1.5))
    x = x if order % 2 else x + 0.5
    whole = e.where(e.isnan(x), -_MARGIN / 2, e.floor(x))
    taps = consecutive(e.cast(whole, INDEX) + (_MARGIN - order // 2), _weights(x - whole, order))
    return Taps(gather(places, taps.places), taps.weights), is_outside


def _interpolated(order: int, mode: str, image: Var, cval: Var, *operands: Var) -> Var:
    """The operands are the coordinates along each leading axis, and then each one's places with margins."""
    count, frame = len(operands) // 2, 2 * (mode == "grid-constant")
    taps, outside = zip(
        *(
            _taps(e.cast(x, DOUBLE), e.cast(length(n) - frame, DOUBLE), places, order, mode)
            for x, n, places in zip(operands, image.shape, operands[count:])
        )
    )
    return filled(any_of(outside), cval, weighted_sum(image, taps))


def _sampled(image: Any, coordinates: list[Any], order: int, mode: str, cval: Any) -> Any:
    """Interpolate the leading axes of an image."""
    count, margin = len(coordinates), _MARGIN
    if mode == "grid-constant":
        frame = [(1, 1)] * count + [(0, 0)] * (image.ndim - count)
        image, margin = np.pad(image.astype(float, copy=False), frame, constant_values=cval), margin - 1
    places = [sources(n, margin, _EXTENSIONS.get(mode, "mirror")) for n in image.shape[:count]]
    return apply((_interpolated, int(order), mode), image, cval, *coordinates, *places)


@replaces_kernel(_nd_image.geometric_transform, 5)
def geometric_transform(
    image: Any,
    mapping: Any,
    coordinates: Any,
    matrix: Any,
    offset: Any,
    output: Any,
    order: int,
    code: int,
    cval: Any,
    padding: int,
    *_: Any,
) -> Any:
    if mapping is not None:
        return NotImplemented
    if coordinates is None:
        positions = np.indices(output.shape, float, sparse=True)
        terms = ([position * factor for position, factor in zip(positions, row)] for row in matrix)
        coordinates = [sum(row) + x if _OFFSET_COMES_LAST else sum(row, x) for row, x in zip(terms, offset)]
    coordinates = [x.astype(float, copy=False) + padding for x in coordinates]
    return _sampled(image, coordinates, order, MODES[code], cval)


@replaces_kernel(_nd_image.zoom_shift, 3)
def zoom_shift(
    image: Any, zooms: Any, shifts: Any, output: Any, order: int, code: int, cval: Any, padding: int, grid_mode: bool
) -> Any:
    """Each coordinate depends on one axis alone, so the axes are interpolated in turn."""
    for axis, n in enumerate(output.shape):
        x = np.arange(float(n)) if shifts is None else np.arange(float(n)) + shifts[axis]
        if zooms is not None:
            x = (x + 0.5) * zooms[axis] - 0.5 if grid_mode else x * zooms[axis]
        image = _sampled(image.swapaxes(0, axis), [x + padding], order, MODES[code], cval).swapaxes(0, axis)
    return image
