"""Checking gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.dtypes import is_inexact
from undertow.transforms import trees
from undertow.transforms.reverse import vjp

# By the size of the least precise real dtype: the step of the central difference, and the tolerance.
_STEPS = {2: (3e-2, 1e-1), 4: (3e-3, 1e-2), 8: (1e-6, 1e-5)}


def _arrays(tree: Any) -> list[np.ndarray]:
    arrays = map(np.asarray, trees.flatten(tree)[0])
    return [array if is_inexact(array.dtype) else array.astype(np.float64) for array in arrays]


def _random_like(random: np.random.Generator, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    def draw(array: np.ndarray) -> np.ndarray:
        real, imaginary = random.standard_normal((2, *array.shape))
        return np.asarray(real + 1j * imaginary if array.dtype.kind == "c" else real, array.dtype)

    return list(map(draw, arrays))


def _pairing(xs: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> float:
    return float(sum(np.sum(np.asarray(x, np.complex128) * y).real for x, y in zip(xs, ys, strict=True)))


def check_grads(
    function: Callable[..., Any],
    args: Sequence[Any],
    order: int = 1,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise AssertionError unless the derivatives of `function(*args)`, up to `order`, match central differences.

    Each order is checked along one seeded random direction. The defaults suit the least precise dtype of `args`.

    >>> check_grads(np.tanh, (np.array([0.3, -1.0]),), order=2)
    """
    if order < 1:
        raise ValueError(f"check_grads: expected an order of at least 1, got {order}.")
    random = np.random.default_rng(0)
    args = tuple(args)
    for derivative in range(1, order + 1):
        point, structure = _arrays(args), trees.flatten(args)[1]
        result, pullback = vjp(function, *structure.unflatten(point))
        precision = min((min(x.real.itemsize, 8) for x in point + _arrays(result)), default=8)
        step, tolerance = eps or _STEPS[precision][0], _STEPS[precision][1]
        direction, weights = _random_like(random, point), _random_like(random, _arrays(result))
        cotangent = trees.flatten(result)[1].unflatten(weights)

        above, below = (
            _arrays(function(*structure.unflatten(np.asarray(x + h * v) for x, v in zip(point, direction))))
            for h in (step, -step)
        )
        expected = _pairing(weights, [(a - b) / (2 * step) for a, b in zip(above, below)])
        found = _pairing(_arrays(pullback(cotangent)), direction)
        allowed = (tolerance if atol is None else atol) + (tolerance if rtol is None else rtol) * abs(expected)
        if not abs(found - expected) <= allowed:
            raise AssertionError(
                f"check_grads: along a random direction, derivative {derivative} is {found!r} but central differences "
                f"give {expected!r}. If the function has a kink within {step} of these arguments, check elsewhere."
            )
        function, args = _pullback_of(function), (args, cotangent)


def _pullback_of(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda args, cotangent: vjp(function, *args)[1](cotangent)
