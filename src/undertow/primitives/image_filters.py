"""The linear filters of `scipy.ndimage`, and their transposes. Importing this module imports SciPy.

A correlation pairs an image, weights with as many axes, and a result of the image's shape. It is linear in the first
two, so there are three primitives, and each one's rules are the other two. All take the same parameters:

    origins   SciPy's, one for each axis
    mode      a key of `PADDINGS`, or "constant" for zeros outside the image
    uniform   the weights are all equal and lie along one axis, so that a running sum serves
"""

from typing import Any

import numpy as np
from scipy import ndimage

from undertow.ir import Kind, Primitive, Shape, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.library import same_length
from undertow.primitives.reductions import reduce_max
from undertow.primitives.rules import each
from undertow.primitives.stacks import stacking

# What `np.pad` calls each of SciPy's ways to extend an image.
PADDINGS: dict[str, Any] = {"nearest": "edge", "wrap": "wrap", "reflect": "symmetric", "mirror": "reflect"}
# On a line this long, the far end's effect on the recursions of a spline filter is below rounding.
_LONG_LINE = 32


def sources(length: int, margins: Any, mode: str) -> np.ndarray:
    """For each place on a line that is extended by some margins, the place on the line whose value it has."""
    return np.pad(np.arange(length), margins, PADDINGS[mode])


def margins_of(shape: tuple[int, ...], origins: tuple[int, ...]) -> list[tuple[int, int]]:
    """How far weights of this shape reach backwards and forwards along each axis."""
    return [(n // 2 + origin, (n - 1) // 2 - origin) for n, origin in zip(shape, origins)]


def _correlate(x: Any, weights: Any, origins: tuple[int, ...], mode: str, uniform: bool) -> Any:
    axis = int(np.argmax(weights.shape))
    if uniform:
        return ndimage.uniform_filter1d(x, weights.size, axis, mode=mode, origin=origins[axis])
    if weights.shape[axis] == weights.size:
        return ndimage.correlate1d(x, weights.ravel(), axis, mode=mode, origin=origins[axis])
    return ndimage.correlate(x, weights, mode=mode, origin=origins)


def _spread(g: Any, weights: Any, origins: tuple[int, ...], mode: str, uniform: bool) -> Any:
    """Spread each element over the extended image, and add the margins to the places that they were copied from."""
    margins = margins_of(weights.shape, origins)
    mirrored = tuple(after - n // 2 for n, (_, after) in zip(weights.shape, margins))
    if mode == "constant":
        return _correlate(g, np.flip(weights), mirrored, mode, uniform)
    total = _correlate(np.pad(g, margins), np.flip(weights), mirrored, "constant", uniform)
    for axis, (n, (before, after)) in enumerate(zip(g.shape, margins)):
        if before or after:
            lines, places = total.swapaxes(0, axis), sources(n, (before, after), mode)
            outer = np.r_[:before, before + n : len(places)]
            inner = lines[before : before + n]
            np.add.at(inner, places[outer], lines[outer])
            total = inner.swapaxes(0, axis)
    return np.ascontiguousarray(total)


def _overlaps(x: Any, g: Any, shape: tuple[int, ...], origins: tuple[int, ...], mode: str, uniform: bool) -> Any:
    extended = np.pad(x.astype(float, copy=False), margins_of(shape, origins), PADDINGS.get(mode, "constant"))
    result, axes, g = np.empty(shape), list(range(x.ndim)), g.astype(float, copy=False)
    is_finite = np.isfinite(extended).all()
    for tap in np.ndindex(shape):
        window = extended[tuple(slice(start, start + n) for start, n in zip(tap, x.shape))]
        # A NaN in the image does not count where the results that it reaches are masked.
        result[tap] = np.einsum(window if is_finite else np.where(g == 0, 0, window), axes, g, axes, [])
    return result


def _overlaps_type(x: Type, g: Type, shape: Shape, **params: Any) -> Type:
    for lengths in zip(x.shape, g.shape):
        same_length("overlaps", *lengths)
    return Type(shape, np.dtype(float))


def _overlaps_rule(position: int, g: Var, _: Var, *images: Var, shape: Shape, **params: Any) -> Var:
    # SciPy takes weights below 2e-16 for zeros, however small the others are.
    size = e.stop_gradient(reduce_max(e.absolute(g), axes=tuple(range(g.ndim))))
    size = e.where(size > 0, size, 1)
    result = (correlate if position else spread)(images[1 - position], g / size, **params)
    return result * e.cast(size, result.dtype)


def _filter(name: str, reference: Any, *rules: Any) -> Primitive:
    return Primitive(name, Kind.LIBRARY, reference, lambda x, _, **params: x, each(*rules), 4 * e.SLOW)


correlate: Primitive = _filter(
    "image_correlate",
    _correlate,
    lambda g, _, x, weights, **params: spread(g, weights, **params),
    lambda g, _, x, weights, **params: overlaps(x, g, shape=weights.shape, **params),
)
# The transpose of `correlate` in the image.
spread: Primitive = _filter(
    "image_spread",
    _spread,
    lambda g, _, x, weights, **params: correlate(g, weights, **params),
    lambda g, _, x, weights, **params: overlaps(g, x, shape=weights.shape, **params),
)
# The transpose of `correlate` in the weights, which are float64: the product of `g` with each shift of the image.
overlaps: Primitive = Primitive("image_overlaps", Kind.LIBRARY, _overlaps, _overlaps_type, _overlaps_rule, 4 * e.SLOW)


def _spline_filter(x: Any, order: int, axis: int, mode: str, transposed: bool) -> Any:
    def filtered(lines: Any, along: int) -> Any:
        return ndimage.spline_filter1d(lines, order, along, mode=mode)

    if not transposed:
        return filtered(x, axis)
    n = x.shape[axis]
    if n < _LONG_LINE:  # SciPy starts some recursions inexactly, which spoils the symmetry that is used below
        return np.ascontiguousarray(np.moveaxis(np.tensordot(x, filtered(np.eye(n), 0), (axis, 0)), -1, axis))
    if mode in ("reflect", "nearest", "grid-wrap"):
        return filtered(x, axis)
    # In the other modes the line is mirrored about its end points, which then count half as often as the rest.
    counts = np.r_[0.5, np.ones(n - 2), 0.5].reshape(n, *[1] * (x.ndim - 1 - axis))
    return filtered(x / counts, axis) * counts


def _spline_filter_rule(g: Var, _: Var, x: Var, transposed: bool, **params: Any) -> Var:
    return spline_filter(g, transposed=not transposed, **params)


# From float64 samples to the coefficients of the spline through them. The axis is not negative.
spline_filter: Primitive = stacking(
    Primitive("spline_filter", Kind.LIBRARY, _spline_filter, lambda x, **_: x, each(_spline_filter_rule), 4 * e.SLOW)
)
