"""Arithmetic on truncated Taylor series, for the derivatives of special functions that have no closed form."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

# How often a function is differentiated in each of some operands.
Orders: TypeAlias = tuple[int, ...]


def raised(orders: Orders, axis: int, by: int = 1) -> Orders:
    return (*orders[:axis], orders[axis] + by, *orders[axis + 1 :])


class Taylor:
    """A truncated Taylor series for each of many points. `terms` has an axis for each variable, then the points'."""

    __array_ufunc__ = None

    def __init__(self, terms: Any) -> None:
        self.terms = terms

    @staticmethod
    def variables(orders: Sequence[int], values: Sequence[Any]) -> list[Taylor]:
        found = []
        for axis, value in enumerate(values):
            terms = np.zeros((*(order + 1 for order in orders), len(value)))
            terms[(0,) * len(orders)] = value
            if orders[axis]:
                terms[tuple(int(other == axis) for other in range(len(orders)))] = 1
            found.append(Taylor(terms))
        return found

    @property
    def value(self) -> Any:
        return self.terms[(0,) * (self.terms.ndim - 1)]

    def _shifts(self) -> Iterator[tuple[Any, ...]]:
        """Each term's index, where its multiples of another series land, and which terms of that series they take."""
        shape = self.terms.shape[:-1]
        for index in np.ndindex(shape):
            yield index, tuple(slice(i, None) for i in index), tuple(slice(n - i) for i, n in zip(index, shape))

    def __add__(self, other: Any) -> Taylor:
        if isinstance(other, Taylor):
            return Taylor(self.terms + other.terms)
        total = Taylor(self.terms.copy())
        total.value[...] += other
        return total

    def __sub__(self, other: Any) -> Taylor:
        return self + other * -1

    def __mul__(self, other: Any) -> Taylor:
        if not isinstance(other, Taylor):
            return Taylor(self.terms * other)
        product = np.zeros_like(self.terms)
        for index, target, source in self._shifts():
            product[target] += self.terms[index] * other.terms[source]
        return Taylor(product)

    def __truediv__(self, other: Taylor) -> Taylor:
        rest, quotient = self.terms.copy(), np.empty_like(self.terms)
        for index, target, source in self._shifts():
            quotient[index] = rest[index] / other.value
            rest[target] -= quotient[index] * other.terms[source]
        return Taylor(quotient)

    def change(self, derivative: Callable[[int], Any]) -> Taylor:
        """How a function of this series differs from its value, given its derivative of each order there."""
        step, total = self - self.value, self * 0
        for k in range(sum(self.terms.shape[:-1]) - self.terms.ndim + 1, 0, -1):
            total = (total + derivative(k) / math.factorial(k)) * step
        return total

    def exp(self) -> Taylor:
        return (self.change(lambda k: 1.0) + 1) * np.exp(self.value)

    def highest_derivative(self) -> Any:
        orders = [count - 1 for count in self.terms.shape[:-1]]
        return self.terms[tuple(orders)] * math.prod(map(math.factorial, orders))
