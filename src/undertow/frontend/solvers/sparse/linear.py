"""Giving SciPy's solution of a linear system its derivatives.

Let `x` be that solution, as a constant, and `S` the inverse of the plain matrix. Then `x + S (b - A x)` has the same
value, and the first derivative of the true solution. Each further such step makes one more order right. So a backward
pass of any order only ever applies `S` and its transpose to plain numbers, which needs no new factorisation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from undertow.arrays.array import Array, apply, as_array, wrap
from undertow.primitives.elementwise import stop_gradient
from undertow.recording import borrowing, levels, refusals
from undertow.recording.batches import for_each_example
from undertow.recording.recorder import live_levels
from undertow.runtime.values import Value

Function = Callable[[Any], Any]


class Map(NamedTuple):
    """A constant linear map that keeps shape and dtype, and its transpose, as functions of ndarrays."""

    forward: Function
    backward: Function

    @staticmethod
    def hermitian(function: Function) -> Map:
        return Map(function, lambda x: np.conj(function(np.conj(x))))

    def transposed(self) -> Map:
        return Map(self.backward, self.forward)

    def of(self, x: Value) -> Value:
        """The image of a value, differentiated."""

        def image(data: np.ndarray) -> list[np.ndarray]:
            # Forward mode begins with a backward pass on zeros.
            return [np.asarray(self.forward(data) if data.any() else data, data.dtype).reshape(data.shape)]

        return self._attached(x, for_each_example(image, [x])[0])

    def of_residual(self, residual: Array) -> Array:
        """The image of what is 0 but for rounding. Its value is 0, and is not computed."""
        return wrap(self._attached(residual._value, borrowing.adopt(np.zeros(residual.shape, residual.dtype))))

    def _attached(self, x: Value, image: Value) -> Value:
        return levels.attach([x], [image], lambda cotangents: [g and self.transposed().of(g) for g in cotangents])[0]


def order_of(array: Any) -> int:
    """The highest derivative that can be asked of an array: one for each transform that it depends on."""
    return live_levels(array._value).bit_count() if isinstance(array, Array) else 0


def change(x: Any) -> Any:
    """0, with the derivative of `x`."""
    return x - apply(stop_gradient, x)


def probe(like: np.ndarray) -> np.ndarray:
    """A vector in no special direction."""
    return np.random.default_rng(0).standard_normal(like.shape).astype(like.dtype)


def solution(x: Any, product: Function, b: Any, inverse: Map) -> Any:
    """The plain solution `x`, as a function of `b` and of all that the matrix's `product` with a vector depends on."""
    x = as_array(x)
    image = product(x)
    residual = b - image
    for step in range(min(order_of(residual), order_of(image) + 1)):
        residual = b - product(x) if step else residual
        x = x + inverse.of_residual(as_array(residual).astype(x.dtype, copy=False))
    return x


def refuser(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise refusals.noted(message)

    return refuse


def refusing(values: Any, sources: list[Any], refuse: Callable[..., NoReturn]) -> Any:
    """Plain values that depend on some arrays in an unknown way. A gradient that reaches them raises."""
    operands = [source._value for source in sources if order_of(source)]
    return wrap(levels.attach(operands, [as_array(values)._value], refuse)[0]) if operands else values
